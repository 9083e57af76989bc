// Transcendental functions of f64: each reduces its argument, and then sums a Taylor series.

const F64_LOG2_E = vec2(0x652b82feu, 0x3ff71547u);

const F64_LN_2 = vec2(0xfefa39efu, 0x3fe62e42u);

// The upper 32 bits of ln 2, whose product with an exponent is exact.
const F64_LN_2_UPPER = vec2(0xfee00000u, 0x3fe62e42u);

const F64_LN_2_REST = vec2(0x35793c76u, 0x3dea39efu);

const F64_HALF_PI = vec2(0x54442d18u, 0x3ff921fbu);

const F64_TWO_OVER_ROOT_PI = vec2(0x50429b6du, 0x3ff20dd7u);

fn f64_from_i32(a: i32) -> vec2<u32> {
    return f64_from_i64(i64_from_i32(a));
}

// `a * 2^exponent`, for a finite `a`.
fn f64_scale(a: vec2<u32>, exponent: i32) -> vec2<u32> {
    let x = f64_unpack(a);
    return f64_pack(x.significand, x.exponent + exponent, a);
}

// `a` with its magnitude cut to `limit`. A NaN is cut too.
fn f64_limited(a: vec2<u32>, limit: f32) -> vec2<u32> {
    return u64_min(f64_abs(a), f64_from_f32(limit)) | (a & F64_SIGN);
}

// The series from 1 whose term k is the one before times `x * p(k) / q(k)`, for the quadratics with these
// coefficients. The sum is kept as a fraction, which needs no table and only one division.
fn f64_series(x: vec2<u32>, p: vec3<i32>, q: vec3<i32>, terms: i32) -> vec2<u32> {
    var above = F64_ONE;
    var below = F64_ONE;
    for (var k = terms; k > 0; k--) {
        let powers = vec3(1, k, k * k);
        below = f64_mul(below, f64_from_i32(dot(q, powers)));
        above = f64_add(below, f64_mul(f64_mul(x, f64_from_i32(dot(p, powers))), above));
    }
    return f64_div(above, below);
}

// `exp(a) - 1`, for an `a` within ln(2) / 2 of 0.
fn f64_small_growth(a: vec2<u32>) -> vec2<u32> {
    return f64_mul(a, f64_series(a, vec3(1, 0, 0), vec3(1, 1, 0), 14));
}

// The number `2^twos * (1 + growth)`.
struct Power {
    twos: i32,
    growth: vec2<u32>,
}

fn f64_exp_parts(a: vec2<u32>) -> Power {
    let x = f64_limited(a, 800.0);
    let twos = f64_round_even(f64_mul(x, F64_LOG2_E));
    let rest = f64_sub(f64_sub(x, f64_mul(twos, F64_LN_2_UPPER)), f64_mul(twos, F64_LN_2_REST));
    return Power(i32(i64_from_f64(twos).x), f64_small_growth(rest));
}

fn f64_exp(a: vec2<u32>) -> vec2<u32> {
    let power = f64_exp_parts(a);
    return select(f64_scale(f64_add(F64_ONE, power.growth), power.twos), a, f64_is_nan(a));
}

// The logarithm of `2^twos * m`, where `m` is near 1 and `rest` is its own.
struct Logarithm {
    twos: vec2<u32>,
    rest: vec2<u32>,
}

// For a finite `a` that is not 0. Its sign is ignored.
fn f64_log_parts(a: vec2<u32>) -> Logarithm {
    let x = f64_unpack(a);
    let point = 52 + i32(x.significand.y > 0x16a09eu);
    let m = f64_pack(x.significand, -point, F64_ONE);
    let s = f64_div(f64_sub(m, F64_ONE), f64_add(m, F64_ONE));
    let series = f64_series(f64_mul(s, s), vec3(-1, 2, 0), vec3(1, 2, 0), 11);
    return Logarithm(f64_from_i32(x.exponent + point), f64_mul(f64_scale(s, 1), series));
}

fn f64_log(a: vec2<u32>) -> vec2<u32> {
    if f64_is_zero(a) {
        return f64_neg(F64_INFINITY);
    }
    if a.y >= F64_INFINITY.y {
        return select(a, F64_NAN, i64_is_negative(a));
    }
    let parts = f64_log_parts(a);
    return f64_add(f64_mul(parts.twos, F64_LN_2), parts.rest);
}

// `a` to a finite power, for a finite `a` that is not 0. The sign of `a` is ignored.
fn f64_pow_magnitude(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    if all(b == f64_trunc(b)) && b.y < f64_from_f32(8.0).y {
        var product = F64_ONE;
        for (var count = i64_from_f64(b).x; count > 0u; count--) {
            product = f64_mul(product, f64_abs(a));
        }
        return product;
    }
    let parts = f64_log_parts(a);
    let power = f64_limited(b, 0x1p70f);
    let upper = power & vec2(0xfffff000u, 0xffffffffu);
    let exact = f64_mul(upper, parts.twos);
    let small = f64_add(f64_mul(f64_sub(power, upper), parts.twos), f64_mul(power, f64_mul(parts.rest, F64_LOG2_E)));
    let twos = f64_round_even(f64_limited(f64_add(exact, small), 1200.0));
    let growth = f64_small_growth(f64_mul(f64_limited(f64_add(f64_sub(exact, twos), small), 0.51), F64_LN_2));
    return f64_scale(f64_add(F64_ONE, growth), i32(i64_from_f64(twos).x));
}

// With C's special cases.
fn f64_pow(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    if f64_is_zero(b) || all(a == F64_ONE) {
        return F64_ONE;
    }
    let is_whole = all(b == f64_trunc(b));
    var magnitude = F64_ONE;
    var is_nan = f64_is_nan(a) || f64_is_nan(b);
    if !f64_is_zero(a) && f64_is_finite(a) && f64_is_finite(b) {
        magnitude = f64_pow_magnitude(a, b);
        is_nan = i64_is_negative(a) && !is_whole;
    } else if any(f64_abs(a) != F64_ONE) {
        magnitude = select(vec2(0u), F64_INFINITY, u64_less(F64_ONE, f64_abs(a)) != i64_is_negative(b));
    }
    let is_odd = is_whole && (i64_from_f64(f64_limited(b, 0x1p53f)).x & 1u) == 1u;
    return select(magnitude | select(vec2(0u), a & F64_SIGN, is_odd), F64_NAN, is_nan);
}

fn f64_tanh(a: vec2<u32>) -> vec2<u32> {
    let power = f64_exp_parts(f64_scale(f64_abs(f64_limited(a, 20.0)), 1));
    let growth = f64_add(f64_scale(power.growth, power.twos), f64_sub(f64_scale(F64_ONE, power.twos), F64_ONE));
    return select(f64_div(growth, f64_add(growth, f64_from_f32(2.0))) | (a & F64_SIGN), a, f64_is_nan(a));
}

fn f64_sigmoid(a: vec2<u32>) -> vec2<u32> {
    return f64_div(F64_ONE, f64_add(F64_ONE, f64_exp(f64_neg(a))));
}

// With `exp(-a^2)` taken out, the series has no negative term, so nothing cancels.
fn f64_erf(a: vec2<u32>) -> vec2<u32> {
    let x = f64_limited(a, 6.0);
    let z = f64_mul(x, x);
    let ratio = f64_mul(f64_exp(f64_neg(z)), f64_series(z, vec3(2, 0, 0), vec3(1, 2, 0), 100));
    let value = f64_limited(f64_mul(x, f64_mul(ratio, F64_TWO_OVER_ROOT_PI)), 1.0);
    return select(select(F64_ONE | (a & F64_SIGN), value, all(x == a)), a, f64_is_nan(a));
}

// `abs(a) * 2 / pi` modulo 4, with 126 bits after the point, for a finite `a` of at least 1/2.
fn f64_quarter_turns(a: vec2<u32>) -> vec4<u32> {
    var two_over_pi = array(
        0x00000000u, 0x00000000u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u,
        0xfe5163abu, 0xdebbc561u, 0xb7246e3au, 0x424dd2e0u, 0x06492eeau, 0x09d1921cu, 0xfe1deb1cu, 0xb129a73eu,
        0xe88235f5u, 0x2ebb4484u, 0xe99c7026u, 0xb45f7e41u, 0x3991d639u, 0x835339f4u, 0x9c845f8bu, 0xbdf9283bu,
        0x1ff897ffu, 0xde05980fu, 0xef2f118bu, 0x5a0a6d1fu, 0x6d367ecfu, 0x27cb09b7u, 0x4f463f66u, 0x9e5fea2du,
        0x7527bac7u, 0xebe5f17bu, 0x3d0739f7u, 0x8a5292eau, 0x6bfb5fb1u, 0x1f8d5d08u, 0x56033046u, 0xfc7b6babu,
    );
    let x = f64_unpack(a);
    var turns = vec4(0u);
    var carry = vec2(0u);
    for (var place = 5; place >= 0; place--) {
        let first = u32(x.exponent + 62 + 32 * place);
        let word = i64_shift_left(vec2(two_over_pi[first / 32u + 1u], two_over_pi[first / 32u]), first % 32u).y;
        let low = i64_add(u32_mul_wide(word, x.significand.x), vec2(carry.x, 0u));
        carry = i64_add(i64_add(u32_mul_wide(word, x.significand.y), vec2(low.y, 0u)), vec2(carry.y, 0u));
        turns = vec4(turns.yzw, low.x);
    }
    return turns;
}

// `sin(abs(a) + quarters * pi / 2)`, at any size.
fn f64_sin_turned(a: vec2<u32>, quarters: u32) -> vec2<u32> {
    if !f64_is_finite(a) {
        return F64_NAN;
    }
    var angle = f64_abs(a);
    var quadrant = quarters;
    if u64_less(f64_scale(F64_HALF_PI, -1), angle) {
        let turns = f64_quarter_turns(a);
        quadrant += (turns.w + 0x20000000u) >> 30u;
        let fraction = f64_add(f64_from_i64(i64_shift_left(turns.zw, 2u)), f64_scale(f64_from_u64(turns.xy), -62));
        angle = f64_mul(fraction, f64_scale(F64_HALF_PI, -64));
    }
    let is_cosine = (quadrant & 1u) == 1u;
    let series = f64_series(f64_mul(angle, angle), vec3(-1, 0, 0), vec3(0, select(2, -2, is_cosine), 4), 9);
    let value = f64_mul(select(angle, F64_ONE, is_cosine), series);
    return select(value, f64_neg(value), (quadrant & 2u) == 2u);
}

fn f64_sin(a: vec2<u32>) -> vec2<u32> {
    return f64_sin_turned(a, 2u * (a.y >> 31u));
}

fn f64_cos(a: vec2<u32>) -> vec2<u32> {
    return f64_sin_turned(a, 1u);
}
