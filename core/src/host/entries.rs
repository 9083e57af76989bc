//! A sparse tensor as a list of entries.

use super::Tensor;
use crate::backend::MAX_ELEMENTS;
use crate::scalar::{BinaryOp, Scalar};
use crate::{Result, ensure};

/// Entries in any order. Those with the same coordinates add up.
///
/// ```
/// # use tensel_core::{*, host::*, mlir::*, plan::Options};
/// let entries = Entries { shape: vec![3], coordinates: vec![vec![2, 2]], values: Tensor::new([2], &[4, 5])? };
/// assert_eq!(entries.to_dense()?.as_slice::<i32>()?, [0, 0, 9]);
/// assert_eq!(Entries::of_dense(&entries.to_dense()?)?.coordinates, [[2]]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Entries {
    /// The tensor's extents.
    pub shape: Vec<usize>,
    /// For each dimension, every entry's coordinate.
    pub coordinates: Vec<Vec<u32>>,
    /// Every entry's value: a tensor of rank 1.
    pub values: Tensor,
}

/// A tensor of `shape` with each of `values` at its place among `places`, in which equal ones are neighbours
/// if `is_grouped`.
pub(super) fn scattered(
    shape: Vec<usize>,
    values: &Tensor,
    places: impl Iterator<Item = (usize, usize)>,
    is_grouped: bool,
) -> Result<Tensor> {
    let (mut tensor, size) = (Tensor::zeros(values.element(), shape)?, values.element_size());
    let (mut previous, source, target) = (None, values.bytes(), tensor.bytes_mut());
    for (to, from) in places {
        let (slot, value) = (&mut target[to * size..][..size], &source[from * size..][..size]);
        if previous.replace(to) == Some(to) || (!is_grouped && slot.iter().any(|&byte| byte != 0)) {
            for (part, value) in values.parts(from).enumerate() {
                BinaryOp::Add.eval(Scalar::read(value.ty(), slot, part), value).write(slot, part);
            }
        } else if let (Ok(slot), Ok(value)) = (<&mut [u8; 4]>::try_from(&mut *slot), value.try_into()) {
            // A move of a known size needs no call.
            *slot = value;
        } else {
            slot.copy_from_slice(value);
        }
    }
    Ok(tensor)
}

impl Entries {
    /// The elements of `tensor` that are not zero.
    pub fn of_dense(tensor: &Tensor) -> Result<Self> {
        let kept: Vec<usize> =
            (0..tensor.len()).filter(|&place| tensor.parts(place).any(|part| !part.is_zero())).collect();
        let shape = tensor.shape();
        let along = |d: usize| {
            let stride: usize = shape[d + 1..].iter().product();
            kept.iter().map(|place| (place / stride % shape[d]) as u32).collect()
        };
        let values = scattered(vec![kept.len()], tensor, kept.iter().copied().enumerate(), true)?;
        Ok(Self { shape: shape.into(), coordinates: (0..shape.len()).map(along).collect(), values })
    }

    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        let count = self.values.len();
        let is_complete = self.coordinates.len() == self.shape.len()
            && self.coordinates.iter().all(|list| list.len() == count);
        ensure!(is_complete, Input, "each of the {count} entries needs {} coordinates", self.shape.len());
        for (d, (list, &extent)) in self.coordinates.iter().zip(&self.shape).enumerate() {
            ensure!(
                extent <= MAX_ELEMENTS,
                Limit,
                "an extent of {extent} is past the limit of {MAX_ELEMENTS}"
            );
            if let Some(entry) = list.iter().position(|&coordinate| coordinate as usize >= extent) {
                crate::bail!(
                    Input,
                    "entry {entry} has coordinate {} in dimension {d}, whose extent is {extent}",
                    list[entry]
                );
            }
        }
        Ok(())
    }

    /// Every element, zeros included.
    pub fn to_dense(&self) -> Result<Tensor> {
        self.check()?;
        let place = |entry: usize| {
            self.coordinates
                .iter()
                .zip(&self.shape)
                .fold(0, |place, (list, extent)| place * extent + list[entry] as usize)
        };
        scattered(
            self.shape.clone(),
            &self.values,
            (0..self.values.len()).map(|entry| (place(entry), entry)),
            false,
        )
    }
}
