//! How a value crosses between the host and a plan: as some scalars, and some arrays.
//!
//! The scalars are a number's or a shape's own, or else a tensor's dynamic extents and then the lengths of
//! a sparse one's arrays. The arrays are a sparse tensor's positions and coordinates, and then its values,
//! of which complex ones are two.

use std::borrow::Cow;

use super::view::Viewed;
use super::{HostValue, SparseTensor, Tensor, View, ViewMut, levels};
use crate::backend::Backend;
use crate::mlir::{Element, Encoding, Shaped, Type};
use crate::plan::{Buffer, Parts};
use crate::scalar::{Scalar, ScalarType};
use crate::{Result, bail, ensure, error, join};

/// An argument, taken apart. It borrows the arrays that needed no conversion.
#[derive(Debug, Default)]
pub struct Split<'a> {
    /// Its scalars.
    pub scalars: Vec<Scalar>,
    /// The bytes of its arrays.
    pub arrays: Vec<Cow<'a, [u8]>>,
}

/// The tensor type that a value of type `ty` is passed as.
pub fn passed_as(ty: &Type) -> Result<Shaped> {
    Ok(match ty {
        Type::Scalar(_) | Type::Size => Shaped::fixed([], ty.element()?),
        Type::Witness => Shaped::fixed([], Element::BOOL),
        Type::Shape => Shaped { shape: Some(vec![None]), element: Element::Index, encoding: None },
        Type::TosaShape(rank) => Shaped::fixed([*rank as i64], Element::Index),
        _ => ty
            .as_shaped()
            .cloned()
            .ok_or_else(|| error!(Unsupported, "a value of type {ty} cannot be passed"))?,
    })
}

/// Checks that a tensor of `shape` and `element` is an `expected`.
pub fn check_fit(shape: &[usize], element: Element, expected: &Shaped) -> Result<()> {
    let fits_shape = expected.shape.as_ref().is_none_or(|extents| {
        extents.len() == shape.len()
            && extents
                .iter()
                .zip(shape)
                .all(|(extent, &found)| extent.is_none_or(|extent| extent == found as i64))
    });
    let fits_element =
        element.storage()? == expected.element.storage()? && element.parts() == expected.element.parts();
    let found = || Shaped::fixed(shape.iter().map(|&extent| extent as i64), element);
    ensure!(
        fits_shape && fits_element,
        Input,
        "expected {}, found {}",
        Shaped { encoding: None, ..expected.clone() },
        found()
    );
    Ok(())
}

/// The extents of `shape` that `ty` leaves open.
pub fn dynamic_extents(ty: &Shaped, shape: &[usize]) -> Result<Vec<Scalar>> {
    let dynamic = ty.extents()?.iter().zip(shape).filter(|(extent, _)| extent.is_none());
    Ok(dynamic.map(|(_, &extent)| (extent as i64).into()).collect())
}

impl<'a> Split<'a> {
    /// Checks `value` and takes it apart, as an argument of type `ty`.
    pub fn new(value: View<'a>, ty: &Type) -> Result<Self> {
        let shaped = passed_as(ty)?;
        check_fit(value.shape(), value.element(), &shaped)?;
        let mut split = Self { scalars: dynamic_extents(&shaped, value.shape())?, arrays: Vec::new() };
        match (value.0, shaped.encoding.as_deref()) {
            (Viewed::Dense { element, bytes, .. }, _) if ty.as_shaped().is_none() => {
                let ty = element.storage()?;
                split.scalars =
                    bytes.chunks_exact(ty.size()).map(|bytes| Scalar::read(ty, bytes, 0)).collect();
            }
            (Viewed::Dense { element, bytes, .. }, None) => split.add_values(element, bytes)?,
            (Viewed::Stored(tensor), Some(encoding)) if tensor.encoding().serves_as(encoding) => {
                let (arrays, values) = (tensor.arrays().iter().map(Vec::as_slice), tensor.values());
                split.add_sparse(arrays, values.element(), values.bytes())?;
            }
            (Viewed::Sparse { element, shape, arrays, values }, Some(encoding))
                if levels::check_arrays(shape, encoding, arrays, values.len() / element.size()?)? =>
            {
                split.add_sparse(arrays.iter().copied(), element, values)?;
            }
            (other, encoding) => {
                let converted = converted(other, encoding)?;
                let Split { scalars, arrays } = Split::new((&converted).into(), ty)?;
                split = Self {
                    scalars,
                    arrays: arrays.into_iter().map(|array| array.into_owned().into()).collect(),
                };
            }
        }
        Ok(split)
    }

    fn add_sparse(
        &mut self,
        arrays: impl Iterator<Item = &'a [u32]>,
        element: Element,
        values: &'a [u8],
    ) -> Result<()> {
        for array in arrays {
            self.scalars.push((array.len() as i64).into());
            self.arrays.push(bytemuck::cast_slice(array).into());
        }
        self.scalars.push(((values.len() / element.size()?) as i64).into());
        self.add_values(element, values)
    }

    fn add_values(&mut self, element: Element, bytes: &'a [u8]) -> Result<()> {
        let scalars = bytes.chunks_exact(element.storage()?.size());
        let plane = |part| scalars.clone().skip(part).step_by(2).flatten().copied().collect();
        match element.parts() {
            1 => self.arrays.push(bytes.into()),
            _ => self.arrays.extend([0, 1].map(plane)),
        }
        Ok(())
    }

    /// Adds a copy of it to `parts`.
    pub fn upload<B: Backend>(&self, backend: &mut B, parts: &mut Parts<B::Buffer>) -> Result<()> {
        parts.scalars.extend(&self.scalars);
        self.arrays
            .iter()
            .try_for_each(|bytes| Buffer::filled(backend, bytes).map(|buffer| parts.buffers.push(buffer)))
    }
}

/// `value` in `encoding`, or dense if there is none.
fn converted(value: Viewed, encoding: Option<&Encoding>) -> Result<HostValue> {
    let entries = match value {
        Viewed::Entries(entries) => Cow::Borrowed(entries),
        Viewed::Stored(tensor) => Cow::Owned(tensor.to_entries()),
        Viewed::Dense { element, shape, bytes } => {
            Cow::Owned(super::Entries::of_dense(&Tensor::from_bytes(element, shape.into(), bytes)?)?)
        }
        Viewed::Sparse { element, shape, arrays, values } => {
            let encoding =
                encoding.ok_or_else(|| error!(Input, "it is dense, but sparse arrays were given"))?;
            let values = Tensor::from_bytes(element, vec![values.len() / element.size()?], values)?;
            let arrays = arrays.iter().map(|array| array.to_vec()).collect();
            return SparseTensor::from_arrays(shape.into(), encoding, arrays, values).map(HostValue::Sparse);
        }
    };
    match encoding {
        Some(encoding) => SparseTensor::from_entries(&entries, encoding).map(HostValue::Sparse),
        None => entries.to_dense().map(HostValue::Dense),
    }
}

/// Reads a value of type `ty` from its `parts`.
pub async fn download<B: Backend>(ty: &Type, backend: &mut B, parts: &Parts<B::Buffer>) -> Result<HostValue> {
    let Shaped { element, encoding, .. } = passed_as(ty)?;
    let shape = shape_of(ty, &parts.scalars)?;
    if ty.as_shaped().is_none() {
        return Tensor::from_scalars(element, shape, parts.scalars.iter().copied()).map(HostValue::Dense);
    }
    let (arrays, planes) = parts.buffers.split_at(parts.buffers.len() - element.parts());
    let Some(encoding) = encoding else {
        return read_planes(element, shape, backend, planes).await.map(HostValue::Dense);
    };
    let mut lens =
        parts.scalars[parts.scalars.len() - arrays.len() - 1..].iter().map(|len| len.bits() as usize);
    let mut contents = Vec::new();
    for (array, len) in arrays.iter().zip(lens.by_ref()) {
        let mut numbers = super::zeroed::<u32>(len)?;
        backend.read(array.memory(), 0, bytemuck::cast_slice_mut(&mut numbers)).await?;
        contents.push(numbers);
    }
    let values = read_planes(element, lens.collect(), backend, planes).await?;
    Ok(HostValue::Sparse(SparseTensor::trusted(shape, &encoding, contents, values)))
}

/// Reads a dense value of type `ty` into the caller's memory, unless its buffer `is_there` already.
pub async fn download_into<B: Backend>(
    ty: &Type,
    backend: &mut B,
    parts: &Parts<B::Buffer>,
    (view, is_there): (&mut ViewMut<'_>, bool),
) -> Result<()> {
    let Shaped { element, encoding, .. } = passed_as(ty)?;
    ensure!(encoding.is_none(), Input, "it is sparse, so it cannot go into a slice");
    let shape = shape_of(ty, &parts.scalars)?;
    check_fit(
        view.shape(),
        view.element,
        &Shaped::fixed(shape.iter().map(|&extent| extent as i64), element),
    )?;
    match &parts.buffers[..] {
        [] => parts.scalars.iter().enumerate().for_each(|(place, scalar)| scalar.write(view.bytes, place)),
        [buffer, ..] if !is_there => backend.read(buffer.memory(), 0, view.bytes).await?,
        _ => {}
    }
    Ok(())
}

async fn read_planes<B: Backend>(
    element: Element,
    shape: Vec<usize>,
    backend: &mut B,
    planes: &[Buffer<B::Buffer>],
) -> Result<Tensor> {
    let mut tensors = Vec::new();
    for plane in planes {
        let mut tensor = Tensor::zeros(
            if planes.len() == 1 { element } else { element.storage()?.into() },
            shape.clone(),
        )?;
        backend.read(plane.memory(), 0, tensor.bytes_mut()).await?;
        tensors.push(tensor);
    }
    match &tensors[..] {
        [real, imaginary] => Tensor::from_scalars(
            element,
            shape,
            real.scalars().zip(imaginary.scalars()).flat_map(<[_; 2]>::from),
        ),
        _ => Ok(tensors.remove(0)),
    }
}

/// How many scalars and how many buffers a value of type `ty` is taken apart into.
pub fn part_counts(ty: &Type) -> Result<[usize; 2]> {
    let shaped = passed_as(ty)?;
    let planes = shaped.element.parts();
    if ty.as_shaped().is_none() {
        let Some(shape) = shaped.static_shape() else { bail!(Bug, "the length of {ty} is unknown") };
        return Ok([shape.iter().product::<i64>() as usize * planes, 0]);
    }
    let dynamic = shaped.extents()?.iter().filter(|extent| extent.is_none()).count();
    Ok(shaped.encoding.map_or([dynamic, planes], |encoding| {
        [dynamic + encoding.array_count() + 1, encoding.array_count() + planes]
    }))
}

/// The extents of a value of type `ty`, whose scalars these are.
pub fn shape_of(ty: &Type, scalars: &[Scalar]) -> Result<Vec<usize>> {
    let mut dynamic =
        scalars.iter().filter(|scalar| scalar.ty() == ScalarType::I64).map(|scalar| scalar.as_i64());
    let shape: Option<Vec<usize>> = passed_as(ty)?
        .extents()?
        .iter()
        .map(|extent| Some(extent.or_else(|| dynamic.next())? as usize))
        .collect();
    shape.ok_or_else(|| error!(Bug, "the scalars {} do not give the shape of {ty}", join(scalars, ", ")))
}
