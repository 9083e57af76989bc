//! The scalar primitives. [`Op::eval`] defines each; this file names them and gives their types.
//!
//! Where MLIR leaves a result undefined (division by zero, a shift past the width), a runtime may give
//! any value, but must not crash.

use super::{Scalar, ScalarType};

/// A scalar operation. The node or instruction that holds it gives the result type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// One operand, and a result of its type.
    Unary(UnaryOp),
    /// Two operands of one type, and a result of that type.
    Binary(BinaryOp),
    /// Two operands of one type, and an `I1`.
    Compare(Comparison),
    /// One operand, converted to the result type.
    Cast(Cast),
    /// An `I1`, then the values for true and for false.
    Select,
    /// TOSA's `apply_scale_32`: `(value * multiplier + round) >> shift` in 64 bits. The three operands
    /// and the result are `I32`; the shift is in `1..=62`.
    ApplyScale {
        /// Whether shifts above 31 round twice.
        double_round: bool,
    },
}

/// An operation on one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the names are libm's")]
pub enum UnaryOp {
    /// Integers and floats.
    Neg,
    /// Signed integers and floats.
    Abs,
    LeadingZeros,
    TrailingZeros,
    CountOnes,
    Floor,
    Ceil,
    Trunc,
    RoundEven,
    Sqrt,
    Rsqrt,
    Exp,
    Log,
    Tanh,
    Sigmoid,
    Erf,
    Sin,
    Cos,
}

/// An operation on two values of one type. Integer arithmetic wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the names are arith's")]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    /// Floats, or signed integers rounded toward zero.
    Div,
    DivUnsigned,
    /// Floats or signed integers; the result has the dividend's sign.
    Rem,
    RemUnsigned,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    ShiftRightUnsigned,
    /// Signed integers, or floats: NaN if either is.
    Min,
    /// Signed integers, or floats: NaN if either is.
    Max,
    MinUnsigned,
    MaxUnsigned,
    /// Floats: NaN only if both are.
    MinNumber,
    /// Floats: NaN only if both are.
    MaxNumber,
    /// Floats, as C's `pow`.
    Pow,
}

/// A comparison. With a NaN, only `NotEqual` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Comparison {
    Equal,
    NotEqual,
    /// Floats or signed integers.
    Less,
    /// Floats or signed integers.
    LessEqual,
    LessUnsigned,
    LessEqualUnsigned,
}

/// How a conversion reads the integer on either side of it.
///
/// A narrower integer keeps the low bits. A float result is rounded to nearest even. A float becomes an
/// integer by truncation, saturating, with NaN as 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cast {
    /// Integers are signed. Conversions between floats use this too.
    Signed,
    /// Integers are unsigned.
    Unsigned,
    /// The same bits, as another type of that width.
    Bits,
}

impl BinaryOp {
    /// The value that changes nothing, for the operations that are associative and commutative. Float
    /// addition and multiplication count. Only these may be reordered or split in a reduction.
    pub fn identity(self, ty: ScalarType) -> Option<Scalar> {
        let (least, greatest) = ty.signed_range();
        let number = |float, integer| match ty.is_float() {
            true => Scalar::from_f64(ty, float),
            false => Scalar::from_i64(ty, integer),
        };
        Some(match self {
            Self::Add | Self::Or | Self::Xor | Self::MaxUnsigned => Scalar::zero(ty),
            Self::Mul => number(1.0, 1),
            Self::And | Self::MinUnsigned => Scalar::from_bits(ty, u64::MAX),
            Self::Min => number(f64::INFINITY, greatest),
            Self::Max => number(f64::NEG_INFINITY, least),
            Self::MinNumber | Self::MaxNumber => Scalar::from_f64(ty, f64::NAN),
            _ => return None,
        })
    }
}

impl From<UnaryOp> for Op {
    fn from(op: UnaryOp) -> Self {
        Self::Unary(op)
    }
}

impl From<BinaryOp> for Op {
    fn from(op: BinaryOp) -> Self {
        Self::Binary(op)
    }
}

impl From<Comparison> for Op {
    fn from(comparison: Comparison) -> Self {
        Self::Compare(comparison)
    }
}
