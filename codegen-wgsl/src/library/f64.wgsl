// IEEE arithmetic on f64, as the low and high halves of its bits. Every result is correctly rounded.

const F64_SIGN = vec2(0u, 0x80000000u);

const F64_ONE = vec2(0u, 0x3ff00000u);

const F64_INFINITY = vec2(0u, 0x7ff00000u);

const F64_NAN = vec2(0u, 0x7ff80000u);

// The magnitude `significand * 2^exponent`.
struct Unpacked {
    significand: vec2<u32>,
    exponent: i32,
}

// Unless `a` is zero, the highest set bit of the significand is bit 52.
fn f64_unpack(a: vec2<u32>) -> Unpacked {
    let biased = (a.y >> 20u) & 0x7ffu;
    let significand = vec2(a.x, (a.y & 0xfffffu) | (min(biased, 1u) << 20u));
    let spare = i64_leading_zeros(significand).x - 11u;
    return Unpacked(i64_shift_left(significand, spare), i32(max(biased, 1u)) - 1075 - i32(spare));
}

// The bits of the nearest float in any IEEE format, ties to even.
fn float_pack(value: Unpacked, fraction_bits: u32, bias: i32) -> vec2<u32> {
    if i64_is_zero(value.significand) {
        return vec2(0u);
    }
    let spare = i64_leading_zeros(value.significand).x;
    let biased = value.exponent + 63 - i32(spare) + bias;
    if biased > 2 * bias {
        return i64_shift_left(vec2(u32(2 * bias + 1), 0u), fraction_bits);
    }
    // Two more bits decide the rounding: the half, and whether anything lies below it.
    let excess = 61u - fraction_bits + u32(max(1 - biased, 0));
    let kept = u64_shift_right_sticky(i64_shift_left(value.significand, spare), excess);
    let rounded = u64_shift_right(i64_add(kept, vec2(1u + ((kept.x >> 2u) & 1u), 0u)), 2u);
    return i64_add(rounded, i64_shift_left(vec2(u32(max(biased, 1) - 1), 0u), fraction_bits));
}

fn f64_pack(significand: vec2<u32>, exponent: i32, signed_like: vec2<u32>) -> vec2<u32> {
    return float_pack(Unpacked(significand, exponent), 52u, 1023) | (signed_like & F64_SIGN);
}

fn f64_neg(a: vec2<u32>) -> vec2<u32> {
    return a ^ F64_SIGN;
}

fn f64_abs(a: vec2<u32>) -> vec2<u32> {
    return a & ~F64_SIGN;
}

fn f64_is_zero(a: vec2<u32>) -> bool {
    return i64_is_zero(f64_abs(a));
}

fn f64_is_finite(a: vec2<u32>) -> bool {
    return f64_abs(a).y < F64_INFINITY.y;
}

fn f64_is_nan(a: vec2<u32>) -> bool {
    return u64_less(F64_INFINITY, f64_abs(a));
}

// An integer that orders as the float does, with both zeros equal and every NaN at `nan_rank`.
fn f64_rank(a: vec2<u32>, nan_rank: vec2<u32>) -> vec2<u32> {
    return select(select(a, i64_neg(f64_abs(a)), i64_is_negative(a)), nan_rank, f64_is_nan(a));
}

fn f64_from_rank(rank: vec2<u32>) -> vec2<u32> {
    return i64_abs(rank) | (rank & F64_SIGN);
}

fn f64_equal(a: vec2<u32>, b: vec2<u32>) -> bool {
    return all(f64_rank(a, ~F64_SIGN) == f64_rank(b, F64_SIGN));
}

fn f64_less(a: vec2<u32>, b: vec2<u32>) -> bool {
    return i64_less(f64_rank(a, ~F64_SIGN), f64_rank(b, F64_SIGN));
}

fn f64_less_equal(a: vec2<u32>, b: vec2<u32>) -> bool {
    return !i64_less(f64_rank(b, F64_SIGN), f64_rank(a, ~F64_SIGN));
}

fn f64_min(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return select(a, b, i64_less(f64_rank(b, F64_SIGN), f64_rank(a, F64_SIGN)));
}

fn f64_max(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return select(a, b, i64_less(f64_rank(a, ~F64_SIGN), f64_rank(b, ~F64_SIGN)));
}

fn f64_min_number(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return select(a, b, i64_less(f64_rank(b, ~F64_SIGN), f64_rank(a, ~F64_SIGN)));
}

fn f64_max_number(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return select(a, b, i64_less(f64_rank(a, F64_SIGN), f64_rank(b, F64_SIGN)));
}

fn f64_add(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let swap = u64_less(f64_abs(a), f64_abs(b));
    let larger = select(a, b, swap);
    let smaller = select(b, a, swap);
    if all(a == f64_neg(b)) {
        return select(F64_NAN, vec2(0u), f64_is_finite(a));
    }
    if !f64_is_finite(larger) || f64_is_zero(smaller) {
        return larger;
    }
    let x = f64_unpack(larger);
    let y = f64_unpack(smaller);
    let aligned = u64_shift_right_sticky(i64_shift_left(y.significand, 10u), u32(x.exponent - y.exponent));
    let addend = select(aligned, i64_neg(aligned), i64_is_negative(a ^ b));
    return f64_pack(i64_add(i64_shift_left(x.significand, 10u), addend), x.exponent - 10, larger);
}

fn f64_sub(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return f64_add(a, f64_neg(b));
}

fn f64_mul(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    if !f64_is_finite(a) || !f64_is_finite(b) {
        let is_nan = f64_is_nan(a) || f64_is_nan(b) || f64_is_zero(a) || f64_is_zero(b);
        return select(F64_INFINITY | ((a ^ b) & F64_SIGN), F64_NAN, is_nan);
    }
    let x = f64_unpack(a);
    let y = f64_unpack(b);
    let p = i64_shift_left(x.significand, 10u);
    let q = i64_shift_left(y.significand, 10u);
    let low = u32_mul_wide(p.x, q.x);
    let middle = i64_add(i64_add(u32_mul_wide(p.x, q.y), u32_mul_wide(p.y, q.x)), vec2(low.y, 0u));
    let high = i64_add(u32_mul_wide(p.y, q.y), vec2(middle.y, 0u));
    return f64_pack(high | vec2(u32((low.x | middle.x) != 0u), 0u), x.exponent + y.exponent + 44, a ^ b);
}

// The low bits of `a * 2^shift / b`, then twice the remainder. Both significands are unpacked ones.
fn f64_long_division(a: vec2<u32>, b: vec2<u32>, shift: i32) -> vec4<u32> {
    var quotient = vec2(0u);
    var rest = a;
    for (var bit = 0; bit <= shift; bit++) {
        let fits = !u64_less(rest, b);
        rest = i64_shift_left(select(rest, i64_sub(rest, b), fits), 1u);
        quotient = i64_shift_left(quotient, 1u) | vec2(u32(fits), 0u);
    }
    return vec4(quotient, rest);
}

fn f64_div(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    if f64_is_zero(b) || !f64_is_finite(b) {
        let reciprocal = select(b ^ F64_INFINITY, F64_NAN, f64_is_nan(b));
        return f64_mul(a, reciprocal);
    }
    if !f64_is_finite(a) {
        return a ^ (b & F64_SIGN);
    }
    let x = f64_unpack(a);
    let y = f64_unpack(b);
    let parts = f64_long_division(x.significand, y.significand, 56);
    return f64_pack(parts.xy | vec2(u32(!i64_is_zero(parts.zw)), 0u), x.exponent - y.exponent - 56, a ^ b);
}

fn f64_rem(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    if !f64_is_finite(a) || f64_is_nan(b) || f64_is_zero(b) {
        return F64_NAN;
    }
    if u64_less(f64_abs(a), f64_abs(b)) {
        return a;
    }
    let x = f64_unpack(a);
    let y = f64_unpack(b);
    return f64_pack(f64_long_division(x.significand, y.significand, x.exponent - y.exponent).zw, y.exponent - 1, a);
}

fn f64_sqrt(a: vec2<u32>) -> vec2<u32> {
    if f64_is_zero(a) || i64_is_negative(a) || !f64_is_finite(a) {
        return select(a, F64_NAN, i64_is_negative(a) && !f64_is_zero(a));
    }
    let x = f64_unpack(a);
    var digits = i64_shift_left(x.significand, 10u + u32(x.exponent & 1));
    var root = vec2(0u);
    var rest = vec2(0u);
    for (var bit = 0; bit < 56; bit++) {
        rest = i64_shift_left(rest, 2u) | vec2(digits.y >> 30u, 0u);
        digits = i64_shift_left(digits, 2u);
        let trial = i64_shift_left(root, 2u) | vec2(1u, 0u);
        let fits = !u64_less(rest, trial);
        rest = select(rest, i64_sub(rest, trial), fits);
        root = i64_shift_left(root, 1u) | vec2(u32(fits), 0u);
    }
    return f64_pack(root | vec2(u32(!i64_is_zero(rest)), 0u), (x.exponent >> 1u) - 29, a);
}

fn f64_rsqrt(a: vec2<u32>) -> vec2<u32> {
    return f64_div(F64_ONE, f64_sqrt(a));
}

fn f64_trunc(a: vec2<u32>) -> vec2<u32> {
    let fraction_bits = 1075 - i32(f64_abs(a).y >> 20u);
    return a & i64_shift_left(vec2(0xffffffffu), u32(select(max(fraction_bits, 0), 63, fraction_bits > 52)));
}

fn f64_floor(a: vec2<u32>) -> vec2<u32> {
    let whole = f64_trunc(a);
    return select(whole, f64_sub(whole, F64_ONE), i64_is_negative(a) && any(whole != a));
}

fn f64_ceil(a: vec2<u32>) -> vec2<u32> {
    return f64_neg(f64_floor(f64_neg(a)));
}

// From 2^52 on there is no fraction, so adding that much rounds.
fn f64_round_even(a: vec2<u32>) -> vec2<u32> {
    let large = vec2(0u, 0x43300000u);
    return select(a, f64_sub(f64_add(f64_abs(a), large), large) | (a & F64_SIGN), u64_less(f64_abs(a), large));
}
