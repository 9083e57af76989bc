//! Scalar types, values and operations: the vocabulary of kernel bodies and of the host interpreter.

mod eval;
mod op;

use std::fmt;

use half::{bf16, f16};
pub use op::{BinaryOp, Cast, Comparison, Op, UnaryOp};

/// How an element is stored. Integers have no sign: each operation says how it reads them.
///
/// `I1` takes one byte, which is 0 or 1. MLIR's `index` and `i48` are `I64`, and `i4` is `I8`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the names are MLIR's")]
pub enum ScalarType {
    I1,
    I8,
    I16,
    I32,
    I64,
    F16,
    BF16,
    F32,
    F64,
}

impl ScalarType {
    /// The bits that a value has.
    #[inline]
    pub const fn bits(self) -> u32 {
        match self {
            Self::I1 => 1,
            Self::I8 => 8,
            Self::I16 | Self::F16 | Self::BF16 => 16,
            Self::I32 | Self::F32 => 32,
            Self::I64 | Self::F64 => 64,
        }
    }

    /// The bytes that an element takes in a buffer.
    #[inline]
    pub const fn size(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    /// Whether this is a floating-point type.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// The type that arithmetic on this one is carried out in: `F32` for the 16-bit floats.
    pub const fn arithmetic(self) -> Self {
        match self {
            Self::F16 | Self::BF16 => Self::F32,
            other => other,
        }
    }

    /// The integer type of the same width.
    pub const fn as_integer(self) -> Self {
        match self {
            Self::F16 | Self::BF16 => Self::I16,
            Self::F32 => Self::I32,
            Self::F64 => Self::I64,
            integer => integer,
        }
    }

    /// The least and greatest values of an integer type read as signed.
    pub const fn signed_range(self) -> (i64, i64) {
        let shift = 64 - self.bits();
        (i64::MIN >> shift, i64::MAX >> shift)
    }
}

impl fmt::Display for ScalarType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BF16 => f.write_str("bf16"),
            _ => write!(f, "{}{}", if self.is_float() { 'f' } else { 'i' }, self.bits()),
        }
    }
}

/// One value of a [`ScalarType`]. Two are equal when their bits are.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Scalar {
    ty: ScalarType,
    bits: u64,
}

impl Scalar {
    /// The value whose bits are the low ones of `bits`.
    #[inline]
    pub const fn from_bits(ty: ScalarType, bits: u64) -> Self {
        Self { ty, bits: bits & (u64::MAX >> (64 - ty.bits())) }
    }

    /// `value` as a number of any type: integers wrap, floats round.
    pub fn from_i64(ty: ScalarType, value: i64) -> Self {
        match ty {
            ScalarType::F32 => (value as f32).into(),
            _ if ty.is_float() => Self::from_f64(ty, value as f64),
            _ => Self::from_bits(ty, value as u64),
        }
    }

    /// `value` as a number of any type: floats round, integers truncate.
    pub fn from_f64(ty: ScalarType, value: f64) -> Self {
        let bits = match ty {
            ScalarType::F16 => f16::from_f32(round_to_odd(value)).to_bits().into(),
            ScalarType::BF16 => bf16::from_f32(round_to_odd(value)).to_bits().into(),
            ScalarType::F32 => (value as f32).to_bits().into(),
            ScalarType::F64 => value.to_bits(),
            _ => value as i64 as u64,
        };
        Self::from_bits(ty, bits)
    }

    /// The zero of `ty`.
    pub const fn zero(ty: ScalarType) -> Self {
        Self { ty, bits: 0 }
    }

    /// Element `index` of a buffer of `ty`.
    #[inline]
    pub fn read(ty: ScalarType, buffer: &[u8], index: usize) -> Self {
        let mut bytes = [0; 8];
        bytes[..ty.size()].copy_from_slice(&buffer[index * ty.size()..][..ty.size()]);
        Self::from_bits(ty, u64::from_le_bytes(bytes))
    }

    /// Overwrites element `index` of a buffer of this value's type.
    #[inline]
    pub fn write(self, buffer: &mut [u8], index: usize) {
        let size = self.ty.size();
        buffer[index * size..][..size].copy_from_slice(&self.bits.to_le_bytes()[..size]);
    }

    /// Its type.
    #[inline]
    pub const fn ty(self) -> ScalarType {
        self.ty
    }

    /// Its bits, extended with zeros: an integer read as unsigned.
    #[inline]
    pub const fn bits(self) -> u64 {
        self.bits
    }

    /// An integer read as signed, so that `true` is -1.
    #[inline]
    pub const fn as_i64(self) -> i64 {
        let unused = 64 - self.ty.bits();
        ((self.bits << unused) as i64) >> unused
    }

    /// A float, or an integer read as signed.
    pub fn as_f64(self) -> f64 {
        match self.ty {
            ScalarType::F16 => f16::from_bits(self.bits as u16).to_f64(),
            ScalarType::BF16 => bf16::from_bits(self.bits as u16).to_f64(),
            ScalarType::F32 => f32::from_bits(self.bits as u32).into(),
            ScalarType::F64 => f64::from_bits(self.bits),
            _ => self.as_i64() as f64,
        }
    }

    /// Whether any bit is set.
    #[inline]
    pub const fn is_true(self) -> bool {
        self.bits != 0
    }

    /// Whether this is 0, or a float zero of either sign.
    pub fn is_zero(self) -> bool {
        self.as_f64() == 0.0
    }
}

/// Narrows so that a second rounding, to 16 bits, gives what one rounding from `value` would.
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if !nearest.is_finite() || f64::from(nearest) == value {
        return nearest;
    }
    let rounded_away = f64::from(nearest).abs() > value.abs();
    f32::from_bits((nearest.to_bits() - u32::from(rounded_away)) | 1)
}

impl From<bool> for Scalar {
    fn from(value: bool) -> Self {
        Self::from_bits(ScalarType::I1, value.into())
    }
}

impl From<i32> for Scalar {
    fn from(value: i32) -> Self {
        Self::from_bits(ScalarType::I32, value as u64)
    }
}

impl From<i64> for Scalar {
    fn from(value: i64) -> Self {
        Self::from_bits(ScalarType::I64, value as u64)
    }
}

impl From<f32> for Scalar {
    fn from(value: f32) -> Self {
        Self::from_bits(ScalarType::F32, value.to_bits().into())
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ty {
            ScalarType::I1 => write!(f, "{}", self.is_true()),
            ScalarType::F64 => write!(f, "{:?}", self.as_f64()),
            ty if ty.is_float() => write!(f, "{:?}", self.as_f64() as f32),
            _ => write!(f, "{}", self.as_i64()),
        }
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}:{}", self.ty)
    }
}
