//! A dense tensor on the host.

use std::fmt;

use half::{bf16, f16};

use super::zeroed;
use crate::backend::MAX_ELEMENTS;
use crate::mlir::{Element, Shaped, Signedness};
use crate::scalar::{Scalar, ScalarType};
use crate::{Result, ensure};

/// Elements in row-major order, with their type and shape.
///
/// ```
/// # use tensel_core::{*, host::*, mlir::*, plan::Options};
/// let tensor = Tensor::new([2, 2], &[1.0_f64, 2.0, 3.0, 4.0])?;
/// assert_eq!((tensor.shape(), tensor.len(), tensor.is_empty()), (&[2, 2][..], 4, false));
/// assert_eq!((tensor.element(), tensor.element_size(), tensor.format(3)), (f64::ELEMENT, 8, "4.0".into()));
/// assert_eq!(tensor.converted(i8::ELEMENT)?.as_slice::<i8>()?, [1, 2, 3, 4]);
///
/// let mut flags = Tensor::zeros(Element::BOOL, vec![3])?;
/// flags.bytes_mut()[1] = 1;
/// assert_eq!(Tensor::from_bytes(Element::BOOL, vec![3], flags.bytes())?.to_string(), "3xi1 = [0, 1, 0]");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct Tensor {
    pub(super) element: Element,
    pub(super) ty: ScalarType,
    pub(super) shape: Vec<usize>,
    /// Words, so that the bytes are aligned for any element.
    pub(super) words: Vec<u64>,
}

/// A Rust type that a [`Tensor`]'s elements can have.
///
/// ```
/// # use tensel_core::{*, host::*, mlir::*, plan::Options};
/// assert_eq!(u16::ELEMENT.to_string(), "ui16");
/// # Ok::<(), Error>(())
/// ```
pub trait Number: bytemuck::Pod {
    /// Its MLIR type.
    const ELEMENT: Element;
}

macro_rules! numbers {
    ($($rust:ty: $element:expr),+) => {$(
        impl Number for $rust {
            const ELEMENT: Element = $element;
        }
    )+};
}
numbers!(i8: Element::int(8), i16: Element::int(16), i32: Element::int(32), i64: Element::int(64));
numbers!(u8: Element::Integer(8, Signedness::Unsigned), u16: Element::Integer(16, Signedness::Unsigned));
numbers!(u32: Element::Integer(32, Signedness::Unsigned), u64: Element::Integer(64, Signedness::Unsigned));
numbers!(f16: Element::Float(ScalarType::F16), bf16: Element::Float(ScalarType::BF16));
numbers!(f32: Element::Float(ScalarType::F32), f64: Element::Float(ScalarType::F64));

/// The elements of a tensor of `shape`, if one may have that many.
pub fn element_count(shape: &[usize]) -> Result<usize> {
    let len = shape.iter().fold(1_usize, |len, &extent| len.saturating_mul(extent));
    ensure!(
        shape.iter().all(|&extent| extent.max(len) <= MAX_ELEMENTS),
        Limit,
        "a tensor of shape {shape:?} has more than the {MAX_ELEMENTS} elements that one may have"
    );
    Ok(len)
}

impl Tensor {
    /// A tensor with a copy of `elements`.
    pub fn new<T: Number>(shape: impl Into<Vec<usize>>, elements: &[T]) -> Result<Self> {
        Self::from_bytes(T::ELEMENT, shape.into(), bytemuck::cast_slice(elements))
    }

    /// A tensor with a copy of its elements' little-endian `bytes`. An `i1` is a byte that is 0 or 1.
    pub fn from_bytes(element: Element, shape: Vec<usize>, bytes: &[u8]) -> Result<Self> {
        let size = element.size()?;
        ensure!(
            bytes.len().is_multiple_of(size),
            Input,
            "{} bytes are not whole elements of {element}",
            bytes.len()
        );
        super::view::check_filled(&shape, bytes.len() / size)?;
        let mut tensor = Self::zeros(element, shape)?;
        tensor.bytes_mut().copy_from_slice(bytes);
        Ok(tensor)
    }

    /// A tensor of zeros.
    pub fn zeros(element: Element, shape: Vec<usize>) -> Result<Self> {
        let (ty, bytes) = (element.storage()?, element_count(&shape)? * element.size()?);
        Ok(Self { element, ty, shape, words: zeroed(bytes.div_ceil(8))? })
    }

    /// A tensor of `scalars`, two for each complex element.
    #[doc(hidden)]
    pub fn from_scalars(
        element: Element,
        shape: Vec<usize>,
        scalars: impl IntoIterator<Item = Scalar>,
    ) -> Result<Self> {
        let mut tensor = Self::zeros(element, shape)?;
        let (count, bytes) = (tensor.len() * element.parts(), tensor.bytes_mut());
        scalars.into_iter().take(count).enumerate().for_each(|(place, scalar)| scalar.write(bytes, place));
        Ok(tensor)
    }

    /// The type of its elements.
    pub fn element(&self) -> Element {
        self.element
    }

    /// Its extents.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.shape.iter().fold(1, |len, &extent| len.saturating_mul(extent))
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its elements, if they have the size and kind of `T`. Signedness is not checked.
    pub fn as_slice<T: Number>(&self) -> Result<&[T]> {
        ensure!(
            T::ELEMENT.storage()?.size() == self.ty.size()
                && (T::ELEMENT.storage()? == self.ty || self.ty == ScalarType::I1),
            Input,
            "the elements are {}, not {}",
            self.element,
            T::ELEMENT
        );
        Ok(bytemuck::cast_slice(self.bytes()))
    }

    /// The bytes of one element.
    pub fn element_size(&self) -> usize {
        self.ty.size() * self.element.parts()
    }

    /// Its elements, little-endian.
    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len() * self.element_size()]
    }

    /// The same, to change. An `i1` must stay 0 or 1.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let len = self.len() * self.element_size();
        &mut bytemuck::cast_slice_mut(&mut self.words)[..len]
    }

    /// The one or two scalars of element `place`.
    #[doc(hidden)]
    pub fn parts(&self, place: usize) -> impl Iterator<Item = Scalar> {
        let parts = self.element.parts();
        (place * parts..(place + 1) * parts)
            .map(|part| Scalar::read(self.ty, bytemuck::cast_slice(&self.words), part))
    }

    /// All its scalars, two for each complex element.
    #[doc(hidden)]
    pub fn scalars(&self) -> impl Iterator<Item = Scalar> {
        self.bytes().chunks_exact(self.ty.size()).map(|bytes| Scalar::read(self.ty, bytes, 0))
    }

    /// Element `place` as text. The parts of a complex one have a space between them.
    pub fn format(&self, place: usize) -> String {
        let unsigned = self.element.is_unsigned();
        crate::join(
            self.parts(place).map(|part| if unsigned { part.bits().to_string() } else { part.to_string() }),
            " ",
        )
    }

    fn write_axis(&self, f: &mut fmt::Formatter<'_>, axis: usize, first: usize) -> fmt::Result {
        const LONGEST_WHOLE: usize = 1000;
        const EDGE: usize = 3;
        let Some(&extent) = self.shape.get(axis) else {
            return if self.element.parts() == 1 {
                f.write_str(&self.format(first))
            } else {
                write!(f, "({})", self.format(first).replace(' ', ", "))
            };
        };
        let separator =
            if axis + 1 == self.shape.len() { ", ".into() } else { format!(",\n{}", " ".repeat(axis + 1)) };
        let hidden = if self.len() > LONGEST_WHOLE && extent > 2 * EDGE { EDGE..extent - EDGE } else { 0..0 };
        f.write_str("[")?;
        for index in (0..hidden.start).chain(hidden.end..extent) {
            f.write_str(if index == 0 { "" } else { &separator })?;
            if index == hidden.end && !hidden.is_empty() {
                write!(f, "...{separator}")?;
            }
            self.write_axis(f, axis + 1, first * extent + index)?;
        }
        f.write_str("]")
    }
}

/// Its type, then its elements in brackets, shortened when they are many.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} ={}",
            Shaped::fixed(self.shape.iter().map(|&extent| extent as i64), self.element),
            if self.shape.len() > 1 { '\n' } else { ' ' }
        )?;
        if self.is_empty() { f.write_str("[]") } else { self.write_axis(f, 0, 0) }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
