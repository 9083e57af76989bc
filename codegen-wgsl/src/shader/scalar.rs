//! Scalar values and operations as WGSL expressions.
//!
//! | Type | Held as |
//! | --- | --- |
//! | `I1` | `bool` |
//! | `I8`, `I16`, `I32`, and the bits of `F16` and `BF16` | `i32`, sign-extended |
//! | `F32` | `f32` |
//! | `I64`, and the bits of `F64` | `vec2<u32>`, low half first |

use tensel_core::body::Body;
use tensel_core::kernel::Source;
use tensel_core::scalar::ScalarType::{self, F32, F64, I1, I32, I64};
use tensel_core::scalar::{BinaryOp, Cast, Comparison, Op, Scalar, UnaryOp};

use super::cast::cast;

pub(crate) fn word_count(ty: ScalarType) -> usize {
    ty.size().div_ceil(4)
}

/// The `u32`s that hold a value.
pub(crate) fn to_words(ty: ScalarType, value: &str) -> Vec<String> {
    match ty {
        F32 => vec![format!("bitcast<u32>({value})")],
        I64 | F64 => vec![format!("{value}.x"), format!("{value}.y")],
        _ => vec![format!("u32({value})")],
    }
}

/// The inverse of [`to_words`].
pub(crate) fn from_words(ty: ScalarType, words: &[String]) -> String {
    match ty {
        I1 => format!("({} != 0u)", words[0]),
        F32 => format!("bitcast<f32>({})", words[0]),
        I64 | F64 => format!("vec2({}, {})", words[0], words[1]),
        _ => format!("i32({})", words[0]),
    }
}

/// The narrow value that starts at `first_bit` of a word.
pub(super) fn from_bits(ty: ScalarType, word: &str, first_bit: &str) -> String {
    let value = format!("extractBits(i32({word}), {first_bit}, {}u)", ty.bits());
    if ty == I1 { format!("({value} != 0)") } else { value }
}

pub(super) fn literal(value: Scalar) -> String {
    let (bits, float) = (value.bits(), value.as_f64() as f32);
    match value.ty() {
        I1 => value.is_true().to_string(),
        F32 if float.is_normal() || bits == 0 => format!("{float:?}f"),
        F32 => format!("f32_from_bits({bits:#x}u)"),
        I64 | F64 => format!("vec2({:#x}u, {:#x}u)", bits as u32, bits >> 32),
        I32 if bits == 1 << 31 => "i32(-0x80000000)".into(),
        _ => format!("{}i", value.as_i64()),
    }
}

/// An integer of up to 32 bits, read as signed.
pub(super) fn signed(ty: ScalarType, value: &str) -> String {
    if ty == I1 { format!("(-i32({value}))") } else { value.into() }
}

/// An integer of up to 32 bits, read as unsigned.
pub(super) fn unsigned(ty: ScalarType, value: &str) -> String {
    match ty {
        I1 | I32 => format!("u32({value})"),
        _ => format!("(u32({value}) & {:#x}u)", (1_u32 << ty.bits()) - 1),
    }
}

/// The low bits of an `i32`, as an integer of up to 32 bits.
pub(super) fn wrapped(ty: ScalarType, value: &str) -> String {
    match ty {
        I1 => format!("((({value}) & 1) != 0)"),
        I32 => value.into(),
        _ => format!("extractBits({value}, 0u, {}u)", ty.bits()),
    }
}

/// `op` on `args`, the first of which is an `operand`, giving a `result`.
pub(super) fn apply(op: Op, operand: ScalarType, result: ScalarType, args: &[String]) -> String {
    match op {
        Op::Unary(op) => unary(op, operand, &args[0]),
        Op::Binary(op) => binary(op, operand, &args[0], &args[1]),
        Op::Compare(comparison) => compare(comparison, operand, &args[0], &args[1]),
        Op::Cast(kind) => cast(kind, operand, result, &args[0]),
        Op::Select => format!("select({}, {}, {})", args[2], args[1], args[0]),
        Op::ApplyScale { double_round } => format!("apply_scale({}, {double_round})", args.join(", ")),
    }
}

/// The library's function for an operation: `f32_round_even` for `RoundEven`, `u64_div` for `DivUnsigned`.
fn function(ty: ScalarType, op: impl std::fmt::Debug) -> String {
    let name = format!("{op:?}");
    let (mut function, name) = match name.strip_suffix("Unsigned") {
        Some(name) => (format!("u{}", ty.bits()), name),
        None => (ty.to_string(), name.as_str()),
    };
    for letter in name.chars() {
        function.extend(letter.is_uppercase().then_some('_'));
        function.push(letter.to_ascii_lowercase());
    }
    function
}

fn unary(op: UnaryOp, ty: ScalarType, a: &str) -> String {
    if ty.is_float() || ty == I64 {
        return format!("{}({a})", function(ty, op));
    }
    let (x, bits, width) = (signed(ty, a), unsigned(ty, a), ty.bits());
    let result = match op {
        UnaryOp::Neg => format!("-{x}"),
        UnaryOp::Abs => format!("abs({x})"),
        UnaryOp::LeadingZeros => format!("i32(countLeadingZeros({bits})) - {}", 32 - width),
        UnaryOp::TrailingZeros => format!("i32(min(countTrailingZeros({bits}), {width}u))"),
        UnaryOp::CountOnes => format!("i32(countOneBits({bits}))"),
        _ => unreachable!("{op:?} takes floats"),
    };
    wrapped(ty, &result)
}

pub(super) fn binary(op: BinaryOp, ty: ScalarType, a: &str, b: &str) -> String {
    use BinaryOp::*;
    let symbol = match op {
        Add => "+",
        Sub => "-",
        Mul => "*",
        And => "&",
        Or => "|",
        Xor if ty == I1 => "!=",
        Xor => "^",
        _ => "",
    };
    match (op, ty) {
        (And | Or | Xor, _) | (Add | Sub | Mul, F32 | I32) => return format!("{a} {symbol} {b}"),
        (ShiftLeft | ShiftRight | ShiftRightUnsigned, I64) => {
            return format!("{}({a}, {b}.x % 64u)", function(ty, op));
        }
        (_, F32 | F64 | I64) => return format!("{}({a}, {b})", function(ty, op)),
        _ => {}
    }
    let (x, y, p, q) = (signed(ty, a), signed(ty, b), unsigned(ty, a), unsigned(ty, b));
    let shift = format!("({q} % {}u)", ty.bits());
    let result = match op {
        Min | MinNumber if ty != I1 => return format!("min({a}, {b})"),
        Max | MaxNumber if ty != I1 => return format!("max({a}, {b})"),
        Min | MinNumber => format!("min({x}, {y})"),
        Max | MaxNumber => format!("max({x}, {y})"),
        MinUnsigned => format!("i32(min({p}, {q}))"),
        MaxUnsigned => format!("i32(max({p}, {q}))"),
        Div | Rem => format!("{}({x}, {y})", function(I32, op)),
        DivUnsigned | RemUnsigned => format!("i32({}({p}, {q}))", function(I32, op)),
        ShiftLeft => format!("{x} << {shift}"),
        ShiftRight => format!("{x} >> {shift}"),
        ShiftRightUnsigned => format!("i32({p} >> {shift})"),
        _ => format!("{x} {symbol} {y}"),
    };
    wrapped(ty, &result)
}

/// The result needs no parentheses around it.
pub(super) fn compare(comparison: Comparison, ty: ScalarType, a: &str, b: &str) -> String {
    use Comparison::*;
    match (comparison, ty) {
        (NotEqual, F32 | F64 | I64) => format!("!{}", compare(Equal, ty, a, b)),
        (Equal, I64) => format!("all({a} == {b})"),
        (LessEqual, I64) => format!("!{}", compare(Less, ty, b, a)),
        (LessEqualUnsigned, I64) => format!("!{}", compare(LessUnsigned, ty, b, a)),
        (_, F32 | F64 | I64) => format!("{}({a}, {b})", function(ty, comparison)),
        (Equal, _) => format!("({a} == {b})"),
        (NotEqual, _) => format!("({a} != {b})"),
        (Less, _) => format!("({} < {})", signed(ty, a), signed(ty, b)),
        (LessEqual, _) => format!("({} <= {})", signed(ty, a), signed(ty, b)),
        (LessUnsigned, _) => format!("({} < {})", unsigned(ty, a), unsigned(ty, b)),
        (LessEqualUnsigned, _) => format!("({} <= {})", unsigned(ty, a), unsigned(ty, b)),
    }
}

/// A value in the type that its arithmetic is carried out in.
pub(super) fn widened(ty: ScalarType, value: &str) -> String {
    cast(Cast::Signed, ty, ty.arithmetic(), value)
}

/// A bound on the trips that the library's loops make for one point of `body`.
pub(crate) fn loop_trips(body: &Body<Source>) -> usize {
    use BinaryOp::{Div, DivUnsigned, Rem, RemUnsigned};
    use UnaryOp::{Cos, Erf, Exp, Log, Sigmoid, Sin, Tanh};
    let trips = body.iter().map(|(id, node)| match (body.as_apply(id).map(|(op, _)| op), node.ty) {
        (Some(Op::Binary(Rem)), F64) => 2100,
        (Some(Op::Binary(Rem)), F32) => 280,
        (Some(Op::Unary(Exp | Log | Tanh | Sigmoid | Erf | Sin | Cos) | Op::Binary(BinaryOp::Pow)), F64) => {
            240
        }
        (Some(Op::Unary(UnaryOp::Sqrt | UnaryOp::Rsqrt)), F64) => 120,
        (Some(Op::Binary(Div | DivUnsigned | Rem | RemUnsigned)), I64 | F64) => 66,
        _ if matches!(body.as_source(id), Some(Source::Search(_))) => 33,
        _ => 0,
    });
    trips.sum()
}
