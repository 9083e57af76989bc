//! MLIR's types, as far as they matter to what a program computes. A memref's layout does not.

use std::fmt;
use std::sync::Arc;

use super::Encoding;
use crate::scalar::ScalarType;
use crate::{Result, bail, error, join};

/// The type of a value.
///
/// ```
/// # use tensel_core::{*, host::*, mlir::*, plan::Options};
/// let ty = Type::Scalar(Element::Index).with_element(Element::int(8));
/// assert_eq!((ty.to_string(), ty.element()?), ("i8".into(), Element::int(8)));
/// assert!(ty.as_shaped().is_none() && ty.encoding().is_none());
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    /// A number.
    Scalar(Element),
    /// `tensor<...>`
    Tensor(Arc<Shaped>),
    /// `memref<...>`
    MemRef(Arc<Shaped>),
    /// `vector<...>`
    Vector(Arc<Shaped>),
    /// Argument and result types.
    Function(Arc<[Vec<Type>; 2]>),
    /// `!shape.shape`
    Shape,
    /// `!shape.size`
    Size,
    /// `!shape.witness`
    Witness,
    /// `!shape.value_shape`
    ValueShape,
    /// `!tosa.shape<rank>`
    TosaShape(usize),
    /// Any other type, as it was written.
    Opaque(Arc<str>),
}

/// The type of a number.
///
/// ```
/// # use tensel_core::{*, host::*, mlir::*, plan::Options};
/// let element = Element::named("ui4").unwrap();
/// assert!(element.is_integer() && element.is_unsigned() && !element.is_float());
/// assert_eq!((element.bits()?, element.size()?, element.parts()), (4, 1, 1));
/// assert_eq!(Element::int(1), Element::BOOL);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    /// An integer of this many bits.
    Integer(u32, Signedness),
    /// `index`
    Index,
    /// A float.
    Float(ScalarType),
    /// A pair of floats.
    Complex(ScalarType),
    /// A type that cannot be run, by name.
    Other(&'static str),
}

/// Whether an integer type is `i32`, `si32` or `ui32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are MLIR's")]
pub enum Signedness {
    Signless,
    Signed,
    Unsigned,
}

/// What tensors, memrefs and vectors share.
#[derive(Clone, Debug, PartialEq)]
pub struct Shaped {
    /// The extents, with `None` for `?`; or `None` if even the rank is unknown.
    pub shape: Option<Vec<Option<i64>>>,
    /// The element type.
    pub element: Element,
    /// How a sparse tensor is stored.
    pub encoding: Option<Arc<Encoding>>,
}

impl Element {
    /// `i1`
    pub const BOOL: Self = Self::int(1);

    /// The signless integer of `bits` bits.
    pub const fn int(bits: u32) -> Self {
        Self::Integer(bits, Signedness::Signless)
    }

    /// How the number is stored, or each part of a complex one.
    #[doc(hidden)]
    pub fn storage(self) -> Result<ScalarType> {
        Ok(match self {
            Self::Integer(1, _) => ScalarType::I1,
            Self::Integer(2..=8, _) => ScalarType::I8,
            Self::Integer(9..=16, _) => ScalarType::I16,
            Self::Integer(17..=32, _) => ScalarType::I32,
            Self::Integer(33..=64, _) | Self::Index => ScalarType::I64,
            Self::Float(ty) | Self::Complex(ty) => ty,
            _ => bail!(Unsupported, "the type {self} is not supported"),
        })
    }

    /// The bits that the number has, or each part of a complex one.
    pub fn bits(self) -> Result<u32> {
        let storage = self.storage()?;
        Ok(if let Self::Integer(bits, _) = self { bits } else { storage.bits() })
    }

    /// How many scalars make up the number.
    pub fn parts(self) -> usize {
        if matches!(self, Self::Complex(_)) { 2 } else { 1 }
    }

    /// The bytes that one takes in a tensor.
    pub fn size(self) -> Result<usize> {
        Ok(self.storage()?.size() * self.parts())
    }

    /// Whether this is an integer or `index`.
    pub fn is_integer(self) -> bool {
        matches!(self, Self::Integer(..) | Self::Index)
    }

    /// Whether this is a real float.
    pub fn is_float(self) -> bool {
        matches!(self, Self::Float(_))
    }

    /// Whether values are never negative: `i1` and the `ui` types.
    pub fn is_unsigned(self) -> bool {
        matches!(self, Self::Integer(1, _) | Self::Integer(_, Signedness::Unsigned))
    }
}

impl From<ScalarType> for Element {
    fn from(ty: ScalarType) -> Self {
        if ty.is_float() { Self::Float(ty) } else { Self::int(ty.bits()) }
    }
}

impl Shaped {
    /// A dense type whose extents are all known.
    pub fn fixed(shape: impl IntoIterator<Item = i64>, element: Element) -> Self {
        Self { shape: Some(shape.into_iter().map(Some).collect()), element, encoding: None }
    }

    /// The extents of a ranked type.
    pub fn extents(&self) -> Result<&[Option<i64>]> {
        self.shape
            .as_deref()
            .ok_or_else(|| error!(Unsupported, "a tensor of unknown rank is not supported here"))
    }

    /// The extents, if all are known.
    pub fn static_shape(&self) -> Option<Vec<i64>> {
        self.shape.as_ref()?.iter().copied().collect()
    }
}

impl Type {
    /// `index`
    pub const INDEX: Self = Self::Scalar(Element::Index);

    /// The shape and element of a tensor, memref or vector.
    pub fn as_shaped(&self) -> Option<&Shaped> {
        match self {
            Self::Tensor(shaped) | Self::MemRef(shaped) | Self::Vector(shaped) => Some(shaped),
            _ => None,
        }
    }

    /// [`Self::as_shaped`], where nothing else is valid.
    #[doc(hidden)]
    pub fn shaped(&self) -> Result<&Shaped> {
        self.as_shaped().ok_or_else(|| error!(Invalid, "expected a tensor or memref type, found {self}"))
    }

    /// A number's own type, or that of a shaped type's elements.
    pub fn element(&self) -> Result<Element> {
        match self {
            Self::Scalar(element) => Ok(*element),
            Self::Size => Ok(Element::Index),
            _ => Ok(self.shaped()?.element),
        }
    }

    /// How it is stored, if it is a sparse tensor.
    pub fn encoding(&self) -> Option<&Encoding> {
        self.as_shaped()?.encoding.as_deref()
    }

    /// The same shape with other elements.
    pub fn with_element(&self, element: Element) -> Self {
        let replaced = |shaped: &Shaped| Arc::new(Shaped { element, ..shaped.clone() });
        match self {
            Self::Tensor(shaped) => Self::Tensor(replaced(shaped)),
            Self::Vector(shaped) => Self::Vector(replaced(shaped)),
            _ => Self::Scalar(element),
        }
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(bits, Signedness::Signless) => write!(f, "i{bits}"),
            Self::Integer(bits, Signedness::Signed) => write!(f, "si{bits}"),
            Self::Integer(bits, Signedness::Unsigned) => write!(f, "ui{bits}"),
            Self::Index => f.write_str("index"),
            Self::Float(ty) => write!(f, "{ty}"),
            Self::Complex(ty) => write!(f, "complex<{ty}>"),
            Self::Other(name) => f.write_str(name),
        }
    }
}

impl fmt::Display for Shaped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(shape) = &self.shape else { return write!(f, "*x{}", self.element) };
        for extent in shape {
            match extent {
                Some(extent) => write!(f, "{extent}x")?,
                None => f.write_str("?x")?,
            }
        }
        write!(f, "{}", self.element)?;
        self.encoding.as_ref().map_or(Ok(()), |encoding| write!(f, ", {encoding}"))
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(element) => write!(f, "{element}"),
            Self::Tensor(shaped) => write!(f, "tensor<{shaped}>"),
            Self::MemRef(shaped) => write!(f, "memref<{shaped}>"),
            Self::Vector(shaped) => write!(f, "vector<{shaped}>"),
            Self::Function(types) => write!(f, "({}) -> ({})", join(&types[0], ", "), join(&types[1], ", ")),
            Self::Shape => f.write_str("!shape.shape"),
            Self::Size => f.write_str("!shape.size"),
            Self::Witness => f.write_str("!shape.witness"),
            Self::ValueShape => f.write_str("!shape.value_shape"),
            Self::TosaShape(rank) => write!(f, "!tosa.shape<{rank}>"),
            Self::Opaque(text) => f.write_str(text),
        }
    }
}
