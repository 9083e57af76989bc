//! Tensors in memory that the caller keeps.

use super::{HostValue, Number, SparseTensor, Tensor, element_count};
use crate::mlir::Element;
use crate::{Result, ensure};

/// An argument that is borrowed for a call. On the CPU, kernels read it where it lies.
///
/// ```
/// # use tensel_core::host::{Tensor, View};
/// let pixels = [0.5_f32; 12];
/// let image = View::new(&[1, 3, 4, 1], &pixels)?;
/// assert_eq!(image.shape(), [1, 3, 4, 1]);
///
/// let tensor = Tensor::new([2], &[1, 2])?;
/// assert_eq!(View::from(&tensor).shape(), [2]);
/// # Ok::<(), tensel_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct View<'a>(pub(super) Viewed<'a>);

#[derive(Clone, Copy, Debug)]
pub(super) enum Viewed<'a> {
    Dense { element: Element, shape: &'a [usize], bytes: &'a [u8] },
    Sparse { element: Element, shape: &'a [usize], arrays: &'a [&'a [u32]], values: &'a [u8] },
    Stored(&'a SparseTensor),
    Entries(&'a super::Entries),
}

/// The caller's memory for a dense result. On the CPU, the kernel that makes the result writes it there.
///
/// ```
/// # use tensel_core::host::ViewMut;
/// let mut scores = [0.0_f32; 1000];
/// assert_eq!(ViewMut::new(&[1, 1000], &mut scores)?.shape(), [1, 1000]);
/// # Ok::<(), tensel_core::Error>(())
/// ```
#[derive(Debug)]
pub struct ViewMut<'a> {
    pub(super) element: Element,
    shape: &'a [usize],
    pub(super) bytes: &'a mut [u8],
}

pub(super) fn check_filled(shape: &[usize], len: usize) -> Result<()> {
    ensure!(element_count(shape)? == len, Input, "{len} elements do not fill the shape {shape:?}");
    Ok(())
}

impl<'a> View<'a> {
    /// A dense tensor, whose `elements` are in row-major order.
    pub fn new<T: Number>(shape: &'a [usize], elements: &'a [T]) -> Result<Self> {
        check_filled(shape, elements.len())?;
        Ok(Self(Viewed::Dense { element: T::ELEMENT, shape, bytes: bytemuck::cast_slice(elements) }))
    }

    /// A sparse tensor in the encoding of the argument that it is passed for. `arrays` are each level's
    /// positions and coordinates, where it has them.
    ///
    /// Every call checks the arrays. If entries repeat or are out of order, it works on a sorted copy.
    ///
    /// ```
    /// # use tensel_core::host::View;
    /// // [[5, 0, 6], [0, 7, 0]]
    /// let (rows, columns, values) = ([0, 0, 1], [0, 2, 1], [5.0_f32, 6.0, 7.0]);
    /// let (csr, coo): ([&[u32]; 2], [&[u32]; 3]) = ([&[0, 2, 3], &columns], [&[0, 3], &rows, &columns]);
    /// let (for_csr, for_coo) = (View::sparse(&[2, 3], &csr, &values), View::sparse(&[2, 3], &coo, &values));
    /// assert_eq!(for_csr.shape(), for_coo.shape());
    /// ```
    pub fn sparse<T: Number>(shape: &'a [usize], arrays: &'a [&'a [u32]], values: &'a [T]) -> Self {
        Self(Viewed::Sparse { element: T::ELEMENT, shape, arrays, values: bytemuck::cast_slice(values) })
    }

    /// Its extents.
    pub fn shape(&self) -> &'a [usize] {
        match self.0 {
            Viewed::Dense { shape, .. } | Viewed::Sparse { shape, .. } => shape,
            Viewed::Stored(tensor) => tensor.shape(),
            Viewed::Entries(entries) => &entries.shape,
        }
    }

    pub(super) fn element(&self) -> Element {
        match self.0 {
            Viewed::Dense { element, .. } | Viewed::Sparse { element, .. } => element,
            Viewed::Stored(tensor) => tensor.values().element(),
            Viewed::Entries(entries) => entries.values.element(),
        }
    }
}

impl<'a> From<&'a Tensor> for View<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self(Viewed::Dense { element: tensor.element(), shape: tensor.shape(), bytes: tensor.bytes() })
    }
}

impl<'a> From<&'a HostValue> for View<'a> {
    fn from(value: &'a HostValue) -> Self {
        match value {
            HostValue::Dense(tensor) => tensor.into(),
            HostValue::Sparse(tensor) => Self(Viewed::Stored(tensor)),
            HostValue::Entries(entries) => Self(Viewed::Entries(entries)),
        }
    }
}

impl<'a> ViewMut<'a> {
    /// Room for a result of this shape, in row-major order.
    pub fn new<T: Number>(shape: &'a [usize], elements: &'a mut [T]) -> Result<Self> {
        check_filled(shape, elements.len())?;
        Ok(Self { element: T::ELEMENT, shape, bytes: bytemuck::cast_slice_mut(elements) })
    }

    /// Its extents.
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }

    #[doc(hidden)]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.bytes
    }
}
