//! Conversions between scalar types, by way of the few that the library has.

use tensel_core::scalar::ScalarType::{self, BF16, F16, F32, F64, I32, I64};
use tensel_core::scalar::{Cast, Scalar};

use super::scalar::{literal, signed, unsigned, wrapped};

pub(super) fn cast(kind: Cast, from: ScalarType, to: ScalarType, value: &str) -> String {
    let through = |middle: ScalarType| cast(kind, middle, to, &cast(kind, from, middle, value));
    let sign = if kind == Cast::Unsigned { 'u' } else { 'i' };
    match (from, to) {
        _ if from == to => value.into(),
        (F32, I32) | (I32, F32) if kind == Cast::Bits => format!("bitcast<{to}>({value})"),
        _ if kind == Cast::Bits => value.into(),
        (F16 | BF16, F32) | (F32 | F64, F16 | BF16 | F32 | F64) => format!("{to}_from_{from}({value})"),
        (F16 | BF16, _) => through(F32),
        (F32, I64) => through(F64),
        (F64, I64) => format!("{sign}64_from_f64({value})"),
        (F32 | F64, _) => saturated(kind, from, to, value),
        (I64, F32 | F64) => format!("{to}_from_{sign}64({value})"),
        // These integers have more digits than an `f32`, which would round them twice.
        (I32 | I64, BF16) => through(F64),
        (_, F16 | BF16) => through(F32),
        (_, F64) => through(I64),
        (I64, _) => wrapped(to, &format!("i32({value}.x)")),
        (_, F32) if kind == Cast::Unsigned => format!("f32({})", unsigned(from, value)),
        (_, F32) => format!("f32({})", signed(from, value)),
        (_, I64) if kind == Cast::Unsigned => format!("vec2({}, 0u)", unsigned(from, value)),
        (_, I64) => format!("i64_from_i32({})", signed(from, value)),
        _ if from.bits() > to.bits() => wrapped(to, value),
        _ if kind == Cast::Unsigned => format!("i32({})", unsigned(from, value)),
        _ => signed(from, value),
    }
}

/// A float as an integer of up to 32 bits.
fn saturated(kind: Cast, from: ScalarType, to: ScalarType, value: &str) -> String {
    let ((least, greatest), all_ones) = (to.signed_range(), u32::MAX >> (32 - to.bits()));
    let wide = |bound: i64| literal(Scalar::from(bound));
    let inside = match (from, kind) {
        (F32, Cast::Unsigned) => format!("i32(min(u32_from_f32({value}), {all_ones:#x}u))"),
        (F32, _) if to == I32 => format!("i32_from_f32({value})"),
        (F32, _) => format!("clamp(i32_from_f32({value}), {least}, {greatest})"),
        (_, Cast::Unsigned) => format!("i32(u64_min(u64_from_f64({value}), {}).x)", wide(all_ones.into())),
        _ => format!("i32(i64_min(i64_max(i64_from_f64({value}), {}), {}).x)", wide(least), wide(greatest)),
    };
    wrapped(to, &inside)
}
