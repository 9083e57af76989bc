//! Elementary functions of `f32` vectors.
//!
//! Each states its greatest distance from the correctly rounded result. All give C's results for NaN,
//! infinities, zeros and subnormals. The `f32` polynomials are minimax fits, the `f64` ones Taylor series.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};
use std::f64::consts as wide;

use super::*;

/// ln 2 in two parts. The first has few enough bits to be multiplied by any exponent exactly.
const LN_2: [f32; 2] = [0.693_145_75, 1.428_606_8e-6];
/// Adding this rounds a smaller number to an integer, which is left in the low bits.
const ROUNDER: f32 = (3 << 22) as f32;
const WIDE_ROUNDER: f64 = (3_u64 << 51) as f64;

/// Horner's rule, from the highest power down.
#[inline(always)]
fn polynomial<S: Isa, V: SimdFloat<S>>(simd: S, x: V, coefficients: &[V::Element]) -> V {
    let mut sum = V::splat(simd, coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, V::splat(simd, coefficient));
    }
    sum
}

/// Vectors that go through a function together.
type Group<S, const N: usize> = [<S as Simd>::f32s; N];

#[inline(always)]
fn polynomials<S: Isa, const N: usize>(simd: S, x: Group<S, N>, coefficients: &[f32]) -> Group<S, N> {
    let mut sum = [simd.splat(coefficients[0]); N];
    for &coefficient in &coefficients[1..] {
        sum = each!(sum, x in N, sum.mul_add(x, coefficient));
    }
    sum
}

/// `[n, r, q]` such that `e^x = 2^n * (1 + r * q)`.
#[inline(always)]
fn exp_parts<S: Isa, const N: usize>(simd: S, x: Group<S, N>) -> [Group<S, N>; 3] {
    let n = each!(x in N, x.mul_add(LOG2_E, ROUNDER));
    let n = each!(n in N, n - ROUNDER);
    let r = each!(n, x in N, n.mul_add(-LN_2[0], x));
    let r = each!(n, r in N, n.mul_add(-LN_2[1], r));
    [n, r, polynomials(simd, r, &[0.001_388_251, 0.008_366_58, 0.041_667_2, 0.166_665_43, 0.499_999_97, 1.0])]
}

/// [`exp`] of a number from -105 to 89.
#[inline(always)]
fn exp_in_range<S: Isa, const N: usize>(simd: S, x: Group<S, N>) -> Group<S, N> {
    let [n, r, q] = exp_parts(simd, x);
    let fraction = each!(q, r in N, q.mul_add(r, 1.0));
    each!(fraction, n in N, simd.scale(fraction, n))
}

/// [`exp`] of a number that is at most 89.
#[inline(always)]
pub fn exp_of_small<S: Isa, const N: usize>(simd: S, x: Group<S, N>) -> Group<S, N> {
    exp_in_range(simd, each!(x in N, simd.at_least(x, simd.splat(-105_f32))))
}

/// Within 1 ULP.
#[inline(always)]
pub fn exp<S: Isa, const N: usize>(simd: S, x: Group<S, N>) -> Group<S, N> {
    exp_of_small(simd, each!(x in N, simd.at_most(x, simd.splat(89_f32))))
}

/// Within 3 ULP.
#[inline(always)]
pub fn sigmoid<S: Isa, const N: usize>(simd: S, x: Group<S, N>) -> Group<S, N> {
    let small = exp_of_small(simd, each!(x in N, -x.abs()));
    each!(x, small in N, x.simd_lt(0.0).select(small, simd.splat(1_f32)) / (small + 1.0))
}

/// Within 3 ULP.
#[inline(always)]
pub fn tanh<S: Isa, const N: usize>(simd: S, x: Group<S, N>) -> Group<S, N> {
    let [n, r, q] = exp_parts(simd, each!(x in N, simd.at_least(x.abs() * -2.0, simd.splat(-20_f32))));
    let power = each!(n in N, simd.scale(simd.splat(1_f32), n));
    let exp_minus_one = each!(power, r, q in N, (power * r).mul_add(q, power - 1.0));
    each!(exp_minus_one, x in N, (exp_minus_one / (exp_minus_one + 2.0)).copysign(x))
}

/// Within 1 ULP.
#[inline(always)]
pub fn erf<S: Isa, const N: usize>(simd: S, x: Group<S, N>) -> Group<S, N> {
    const NEAR_ZERO: [f32; 7] = [
        7.889_123e-5,
        -0.000_802_084_2,
        0.005_189_535_7,
        -0.026_854_444,
        0.112_836,
        -0.376_126_26,
        0.128_379_17,
    ];
    const LOG_OF_REST: [f32; 7] = [
        0.000_185_574_03,
        -0.002_939_607_5,
        0.021_805_318,
        -0.103_037_37,
        -0.638_225_7,
        -1.127_04,
        -0.000_353_719_3,
    ];
    let size = each!(x in N, simd.at_most(x.abs(), simd.splat(4_f32)));
    let rest = exp_in_range(simd, polynomials(simd, size, &LOG_OF_REST));
    let near = polynomials(simd, each!(size in N, size * size), &NEAR_ZERO);
    each!(x, size, rest, near in N, size.simd_ge(1.0).select(simd.splat(1_f32) - rest, near.mul_add(size, size)).copysign(x))
}

/// `(e, m)` such that a positive `x = 2^e * m`, with `m` between √½ and √2.
#[inline(always)]
fn log_parts<S: Isa>(simd: S, x: S::f32s) -> (S::f32s, S::f32s) {
    let is_subnormal = x.simd_lt(f32::MIN_POSITIVE);
    let bits: S::i32s = is_subnormal.select(x * (1 << 23) as f32, x).bitcast();
    let exponent = (bits - FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let shift = is_subnormal.select(simd.splat(23_f32), simd.splat(0_f32));
    (exponent.to_float::<S::f32s>() - shift, (bits - (exponent << 23)).bitcast())
}

/// Within 1 ULP.
#[inline(always)]
pub fn log<S: Isa>(simd: S, x: S::f32s) -> S::f32s {
    let (exponent, mantissa) = log_parts(simd, x);
    // log(1 + f) = 2 atanh(s), and 2s = f - sf.
    let f = mantissa - 1.0;
    let s = f / (f + 2.0);
    let series = polynomial(simd, s * s, &[0.298_745_96, 0.399_774_43, 0.666_667_76]).mul_sub(s * s, f);
    let result = exponent.mul_add(LN_2[0], s.mul_add(series, exponent * LN_2[1]) + f);
    let at_zero_or_below = x.simd_eq(0.0).select(simd.splat(f32::NEG_INFINITY), simd.splat(f32::NAN));
    x.simd_le(0.0).select(at_zero_or_below, x.simd_lt(f32::INFINITY).select(result, x))
}

/// `sin(x + turns * π)` for `turns` of 0 or ½.
#[inline(always)]
fn shifted_sine<S: Isa>(simd: S, x: S::f64s, turns: f64) -> S::f64s {
    const PI: [f64; 2] = [3.141_592_651_605_606, 1.984_187_159_361_081e-9];
    const SERIES: [f64; 7] = [
        1.0 / 6_227_020_800.0,
        -1.0 / 39_916_800.0,
        1.0 / 362_880.0,
        -1.0 / 5040.0,
        1.0 / 120.0,
        -1.0 / 6.0,
        1.0,
    ];
    let rounded = x.mul_add(wide::FRAC_1_PI, turns) + WIDE_ROUNDER;
    let n = rounded - WIDE_ROUNDER - turns;
    let r = x - n * PI[0] - n * PI[1];
    ((polynomial(simd, r * r, &SERIES) * r).bitcast::<S::u64s>() ^ (rounded.bitcast::<S::u64s>() << 63))
        .bitcast()
}

#[inline(always)]
fn periodic<S: Isa>(simd: S, x: S::f32s, turns: f64, exact: fn(f64) -> f64) -> S::f32s {
    let (low, high) = x.widen();
    let result = shifted_sine(simd, low, turns).narrow(shifted_sine(simd, high, turns));
    // Two parts of π are too few for large angles.
    patched(result, x.abs().simd_gt(1e6).to_bitmask(), |lane| exact(x[lane].into()) as f32)
}

/// Within 1 ULP.
#[inline(always)]
pub fn sin<S: Isa>(simd: S, x: S::f32s) -> S::f32s {
    periodic(simd, x, 0.0, f64::sin)
}

/// Within 1 ULP.
#[inline(always)]
pub fn cos<S: Isa>(simd: S, x: S::f32s) -> S::f32s {
    periodic(simd, x, 0.5, f64::cos)
}

/// `(2^exponent * mantissa)^y`, with enough digits that the logarithm's error is not magnified.
#[inline(always)]
fn wide_power<S: Isa>(simd: S, exponent: S::f64s, mantissa: S::f64s, y: S::f64s) -> S::f64s {
    const ATANH: [f64; 7] = [2.0 / 13.0, 2.0 / 11.0, 2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0];
    const EXP: [f64; 9] =
        [1.0 / 40320.0, 1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let s = (mantissa - 1.0) / (mantissa + 1.0);
    let log2 = (polynomial(simd, s * s, &ATANH) * s).mul_add(wide::LOG2_E, exponent);
    let power = (log2 * y).max(-200.0).min(200.0);
    let rounded = power + WIDE_ROUNDER;
    let fraction = polynomial(simd, (power - (rounded - WIDE_ROUNDER)) * wide::LN_2, &EXP);
    (fraction.bitcast::<S::u64s>() + (rounded.bitcast::<S::u64s>() << 52)).bitcast()
}

/// Within 1 ULP.
#[inline(always)]
pub fn pow<S: Isa>(simd: S, x: S::f32s, y: S::f32s) -> S::f32s {
    let (exponent, mantissa) = log_parts(simd, x.abs());
    let (e, m, p) = (exponent.widen(), mantissa.widen(), y.widen());
    let size = wide_power(simd, e.0, m.0, p.0).narrow(wide_power(simd, e.1, m.1, p.1));
    let whole: S::i32s = y.to_int();
    let result = (size.bitcast::<S::i32s>() | (x.bitcast::<S::i32s>() & (whole << 31))).bitcast();
    let has_real_result = x.simd_gt(0.0) | (x.simd_lt(0.0) & whole.to_float::<S::f32s>().simd_eq(y));
    let is_ordinary = has_real_result & x.abs().simd_lt(f32::INFINITY) & y.abs().simd_lt(1e9);
    patched(result, (!is_ordinary).to_bitmask(), |lane| f64::from(x[lane]).powf(y[lane].into()) as f32)
}

/// Replaces the lanes whose bits are set.
#[inline(always)]
fn patched<S: Isa, V: SimdBase<S>>(mut vector: V, mut lanes: u64, exact: impl Fn(usize) -> V::Element) -> V {
    while lanes != 0 {
        let lane = lanes.trailing_zeros() as usize;
        vector[lane] = exact(lane);
        lanes &= lanes - 1;
    }
    vector
}
