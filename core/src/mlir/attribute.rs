//! Attributes, and the typed ways to read an op's.

use std::fmt;
use std::sync::Arc;

use super::{AffineMap, Element, Encoding, Operation, Text, Type};
use crate::scalar::{Scalar, ScalarType};
use crate::{Result, Span, error};

/// A constant attached to an op.
#[derive(Clone, Debug)]
pub enum Attribute {
    /// Only its presence says anything.
    Unit,
    /// An integer, float or boolean.
    Number(Scalar, Element),
    /// A string, a symbol's name, or a case of an enum.
    String(String),
    /// A type.
    Type(Type),
    /// `[...]` or `array<...>`.
    Array(Vec<Attribute>),
    /// `{...}`, or a dialect attribute of named fields.
    Dictionary(Vec<(String, Attribute)>),
    /// The contents of a tensor.
    Elements(Arc<Elements>),
    /// An affine map.
    AffineMap(Arc<AffineMap>),
    /// A sparse tensor's encoding.
    Encoding(Arc<Encoding>),
    /// Any other attribute, as it was written.
    Opaque(String),
}

/// `dense<...>`, `sparse<...>` or `dense_resource<...>`.
#[derive(Debug)]
pub struct Elements {
    /// A shaped type whose extents are all known.
    pub ty: Type,
    /// The values. The parts of a complex number are next to each other.
    pub data: ElementsData,
}

/// The values of [`Elements`].
#[derive(Debug)]
pub enum ElementsData {
    /// One element that stands for all.
    Splat(Blob),
    /// Every element, in row-major order.
    Dense(Blob),
    /// The same, in the module's resource of this name.
    Resource(String),
    /// The elements that are not zero.
    Sparse {
        /// The coordinates of each, one after another.
        coordinates: Vec<i64>,
        /// The value of each.
        values: Blob,
    },
}

/// Constant bytes. Hexadecimal ones stay in the program's text until a device needs them.
#[derive(Clone)]
pub enum Blob {
    /// The bytes themselves.
    Bytes(Arc<[u8]>),
    /// An even number of hexadecimal digits.
    Hex(Arc<Text>, Span),
}

impl Blob {
    /// The bytes of `values`.
    pub fn of(values: impl IntoIterator<Item = Scalar>) -> Self {
        let bytes = values
            .into_iter()
            .flat_map(|value| value.bits().to_le_bytes().into_iter().take(value.ty().size()));
        Self::Bytes(bytes.collect())
    }

    /// How many bytes there are.
    pub fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Hex(_, span) => (span.end - span.start) as usize / 2,
        }
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Copies out the bytes from `offset` on.
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        match self {
            Self::Bytes(bytes) => into.copy_from_slice(&bytes[offset..][..into.len()]),
            Self::Hex(text, span) => {
                let digits = &text.slice(*span)[2 * offset..][..2 * into.len()];
                const_hex::decode_to_slice(digits, into).expect("the parser checked the digits");
            }
        }
    }

    /// Element `index`, where the bytes are elements of `ty`.
    pub fn get(&self, ty: ScalarType, index: usize) -> Scalar {
        let mut bytes = [0; 8];
        self.read(index * ty.size(), &mut bytes[..ty.size()]);
        Scalar::read(ty, &bytes, 0)
    }

    /// All its elements of `ty`.
    pub fn scalars(&self, ty: ScalarType) -> impl Iterator<Item = Scalar> {
        (0..self.len() / ty.size()).map(move |index| self.get(ty, index))
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.len())
    }
}

impl Attribute {
    /// An `i64`.
    pub fn integer(value: i64) -> Self {
        Self::Number(value.into(), Element::int(64))
    }

    /// An array of `i64`.
    pub fn integers(values: impl IntoIterator<Item = i64>) -> Self {
        Self::Array(values.into_iter().map(Self::integer).collect())
    }

    /// Its value, if it is an integer or a boolean.
    pub fn as_integer(&self) -> Option<i64> {
        match self {
            Self::Number(value, element) if element.is_unsigned() => Some(value.bits() as i64),
            Self::Number(value, element) if element.is_integer() => Some(value.as_i64()),
            _ => None,
        }
    }

    /// Its values, if it is an array or a short tensor of integers.
    pub fn as_integers(&self) -> Option<Vec<i64>> {
        const LONGEST_SPLAT: i64 = 1 << 10;
        let Self::Elements(elements) = self else { return self.as_array_of(Self::as_integer) };
        let shaped = elements.ty.as_shaped().filter(|shaped| shaped.element.is_integer())?;
        let ty = shaped.element.storage().ok()?;
        match (&elements.data, shaped.static_shape()?.iter().product()) {
            (ElementsData::Splat(blob), count @ ..=LONGEST_SPLAT) => {
                Some(vec![blob.get(ty, 0).as_i64(); count as usize])
            }
            (ElementsData::Dense(blob), _) => Some(blob.scalars(ty).map(Scalar::as_i64).collect()),
            _ => None,
        }
    }

    /// Its text, if it is a string.
    pub fn as_string(&self) -> Option<&str> {
        match self {
            Self::String(string) => Some(string),
            _ => None,
        }
    }

    /// The map, if it is one.
    pub fn as_map(&self) -> Option<&AffineMap> {
        match self {
            Self::AffineMap(map) => Some(map),
            _ => None,
        }
    }

    /// Its items, if it is an array and `item` takes them all.
    pub fn as_array_of<'a, T>(&'a self, item: impl Fn(&'a Self) -> Option<T>) -> Option<Vec<T>> {
        match self {
            Self::Array(items) => items.iter().map(item).collect(),
            _ => None,
        }
    }
}

impl Operation {
    /// The attribute called `name`.
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|(key, _)| key == name).map(|(_, attribute)| attribute)
    }

    /// Whether there is an attribute called `name`.
    pub fn has(&self, name: &str) -> bool {
        self.attribute(name).is_some()
    }

    /// The attribute `name` as `read` takes it; `expected` says what that is.
    pub fn read<'a, T>(
        &'a self,
        name: &str,
        expected: &str,
        read: impl Fn(&'a Attribute) -> Option<T>,
    ) -> Result<T> {
        let attribute =
            self.attribute(name).ok_or_else(|| error!(Invalid, "the attribute `{name}` is missing"))?;
        read(attribute).ok_or_else(|| error!(Invalid, "the attribute `{name}` must be {expected}"))
    }

    /// An integer attribute.
    pub fn integer(&self, name: &str) -> Result<i64> {
        self.read(name, "an integer", Attribute::as_integer)
    }

    /// A boolean or unit attribute, which is false when absent.
    pub fn flag(&self, name: &str) -> bool {
        self.attribute(name).is_some_and(|flag| flag.as_integer() != Some(0))
    }

    /// A list of integers.
    pub fn integers(&self, name: &str) -> Result<Vec<i64>> {
        self.read(name, "a list of integers", Attribute::as_integers)
    }

    /// A list of `count` integers.
    pub fn exactly(&self, count: usize, name: &str) -> Result<Vec<i64>> {
        let read = |list: &Attribute| list.as_integers().filter(|list| list.len() == count);
        self.read(name, &format!("a list of {count} integers"), read)
    }

    /// A string attribute.
    pub fn string(&self, name: &str) -> Result<&str> {
        self.read(name, "a string", Attribute::as_string)
    }

    /// An enum attribute, written as one of `cases` or as its place among them.
    pub fn case<'a>(&self, name: &str, cases: &[&'a str]) -> Result<&'a str> {
        self.read(name, &format!("one of {}", cases.join(", ")), |attribute| match attribute {
            Attribute::String(case) => cases.iter().find(|known| *known == case).copied(),
            _ => cases.get(usize::try_from(attribute.as_integer()?).ok()?).copied(),
        })
    }

    /// A list of affine maps.
    pub fn maps(&self, name: &str) -> Result<Vec<AffineMap>> {
        self.read(name, "a list of affine maps", |list| list.as_array_of(|map| map.as_map().cloned()))
    }

    /// A function's argument and result types.
    pub fn signature(&self) -> Result<&[Vec<Type>; 2]> {
        self.read("function_type", "a function type", |attribute| match attribute {
            Attribute::Type(Type::Function(types)) => Some(&**types),
            _ => None,
        })
    }

    pub(super) fn set(&mut self, name: &str, attribute: Attribute) {
        self.take(name);
        self.attributes.push((name.into(), attribute));
    }

    pub(super) fn take(&mut self, name: &str) -> Option<Attribute> {
        let place = self.attributes.iter().position(|(key, _)| key == name)?;
        Some(self.attributes.remove(place).1)
    }
}
