//! The rarer functions of a float, built from the scalar primitives, so that they are written once and
//! vectorized on every device. Each takes an `F32` or `F64`, and is within a few ULPs of exact where the
//! primitives are.

use std::f64::consts::{FRAC_2_SQRT_PI, FRAC_PI_2, FRAC_PI_4, LN_2, LOG2_E, PI, SQRT_2};

use crate::lower::num::Num;
use crate::scalar::{BinaryOp, Cast, ScalarType, UnaryOp};

/// Past this, adding 1 to a square changes nothing.
const HUGE: f64 = 1e9;

/// The first for `F32`, the second for `F64`.
fn by_precision<T>(x: Num, single: T, double: T) -> T {
    if x.ty() == ScalarType::F64 { double } else { single }
}

pub(super) fn bits(x: Num) -> Num {
    x.cast(Cast::Bits, x.ty().as_integer())
}

pub(super) fn exp(x: Num) -> Num {
    x.unary(UnaryOp::Exp)
}

pub(super) fn log(x: Num) -> Num {
    x.unary(UnaryOp::Log)
}

pub(super) fn sqrt(x: Num) -> Num {
    x.unary(UnaryOp::Sqrt)
}

pub(super) fn copy_sign<'g>(x: Num<'g>, sign: Num<'g>) -> Num<'g> {
    let (sign_bit, others) = x.ty().signed_range();
    ((bits(x) & others) | (bits(sign) & sign_bit)).cast(Cast::Bits, x.ty())
}

/// Halves round away from zero.
pub(super) fn round(x: Num) -> Num {
    let whole = x.unary(UnaryOp::Trunc);
    (x - whole).abs().ge(0.5).select(whole + copy_sign(x.like(1), x), whole)
}

/// The whole number nearest `x` for which `2^n` and `2^-n` are normal.
fn nearest_exponent(x: Num) -> Num {
    let limit = by_precision(x, 126, 1022);
    x.unary(UnaryOp::RoundEven).binary(BinaryOp::MaxNumber, -limit).min(limit)
}

/// `2^n`, exactly, for a [`nearest_exponent`].
fn power_of_two(n: Num) -> Num {
    let (bias, digits) = by_precision(n, (127, 23), (1023, 52));
    ((n.to(n.ty().as_integer()) + bias) << digits).cast(Cast::Bits, n.ty())
}

pub(super) fn exp2(x: Num) -> Num {
    let n = nearest_exponent(x);
    exp((x - n) * LN_2) * power_of_two(n)
}

pub(super) fn log2(x: Num) -> Num {
    let n = nearest_exponent(log(x) * LOG2_E);
    n + log(x * power_of_two(-n)) * LOG2_E
}

/// `x + x * square / 3 + x * square² / 5 + ...`
fn odd_series<'g>(x: Num<'g>, square: Num<'g>, terms: i32) -> Num<'g> {
    let tail = (1..terms).rev().fold(x.like(0), |tail, k| (tail + 1.0 / f64::from(2 * k + 1)) * square);
    x + x * tail
}

pub(super) fn exp_m1(x: Num) -> Num {
    let half = (x * 0.5).unary(UnaryOp::Tanh);
    x.abs().lt(0.5).select(half * 2 / (x.like(1) - half), exp(x) - 1)
}

pub(super) fn log_1p(x: Num) -> Num {
    let s = x / (x + 2);
    x.abs().lt(0.5).select(odd_series(s, s * s, by_precision(x, 8, 17)) * 2, log(x + 1))
}

/// `e^|x| / 2`, which stays finite for as long as it can.
fn half_exp(x: Num) -> Num {
    let root = exp(x.abs() * 0.5);
    x.abs().lt(80).select(exp(x.abs()) * 0.5, root * 0.5 * root)
}

pub(super) fn cosh(x: Num) -> Num {
    half_exp(x) + x.like(0.25) / half_exp(x)
}

pub(super) fn sinh(x: Num) -> Num {
    let small = exp_m1(x.abs());
    let magnitude =
        x.abs().lt(1).select((small + small / (small + 1)) * 0.5, half_exp(x) - x.like(0.25) / half_exp(x));
    copy_sign(magnitude, x)
}

pub(super) fn asinh(x: Num) -> Num {
    let a = x.abs();
    copy_sign(a.gt(HUGE).select(log(a) + LN_2, log_1p(a + a * a / (sqrt(a * a + 1) + 1))), x)
}

pub(super) fn acosh(x: Num) -> Num {
    let t = x - 1;
    x.gt(HUGE).select(log(x) + LN_2, log_1p(t + sqrt(t) * sqrt(t + 2)))
}

pub(super) fn atanh(x: Num) -> Num {
    let a = x.abs();
    copy_sign(log_1p(a * 2 / (x.like(1) - a)) * 0.5, x)
}

/// `sqrt(1 - x²)`
pub(super) fn cathetus(x: Num) -> Num {
    sqrt((x.like(1) - x) * (x + 1))
}

pub(super) fn atan2<'g>(y: Num<'g>, x: Num<'g>) -> Num<'g> {
    let (near, far) = (y.abs().min(x.abs()), y.abs().max(x.abs()));
    // 0 / 0 is on the axis, and ∞ / ∞ on the diagonal.
    let ratio = near.eq(far).select(far.ne(0).unsigned_to(x.ty()), near / far);
    let is_upper = ratio.gt(SQRT_2 - 1.0);
    let t = is_upper.select((ratio - 1) / (ratio + 1), ratio);
    let angle = odd_series(t, -(t * t), by_precision(x, 9, 21)) + is_upper.select(x.like(FRAC_PI_4), 0);
    let angle = y.abs().gt(x.abs()).select(x.like(FRAC_PI_2) - angle, angle);
    copy_sign(bits(x).lt(0).select(x.like(PI) - angle, angle), y)
}

pub(super) fn cbrt(x: Num) -> Num {
    let guess = x.abs().binary(BinaryOp::Pow, 1.0 / 3.0);
    let refined = guess + (x.abs() / (guess * guess) - guess) * (1.0 / 3.0);
    (x.eq(0) | x.abs().eq(f64::INFINITY)).select(x, copy_sign(refined, x))
}

/// `1 - erf(x)` cancels for large `x`, where Laplace's continued fraction converges quickly.
pub(super) fn erfc(x: Num) -> Num {
    let (start, depth) = by_precision(x, (0.9, 26), (1.5, 56));
    let far = x.min(30);
    let square = far * far;
    let level = |k: i32| square + (f64::from(2 * k) + 0.5);
    let fraction = (1..=depth)
        .rev()
        .fold(level(depth), |below, k| level(k - 1) - x.like(f64::from(k * (2 * k - 1)) / 2.0) / below);
    // The square of a short number is exact, so the exponential does not magnify its rounding.
    let short = (far * 64).unary(UnaryOp::Floor) * (1.0 / 64.0);
    let gaussian = exp(-(short * short)) * exp((short - far) * (short + far));
    x.gt(start).select(far * (FRAC_2_SQRT_PI / 2.0) / fraction * gaussian, x.like(1) - x.unary(UnaryOp::Erf))
}
