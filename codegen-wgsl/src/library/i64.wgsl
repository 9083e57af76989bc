// 64-bit integers, as their low and high halves. Shifts are in 0..64.

fn i64_from_i32(a: i32) -> vec2<u32> {
    return vec2(u32(a), u32(a >> 31u));
}

fn i64_is_zero(a: vec2<u32>) -> bool {
    return (a.x | a.y) == 0u;
}

fn i64_is_negative(a: vec2<u32>) -> bool {
    return i32(a.y) < 0;
}

fn u64_less(a: vec2<u32>, b: vec2<u32>) -> bool {
    return select((a.y < b.y), (a.x < b.x), a.y == b.y);
}

fn i64_less(a: vec2<u32>, b: vec2<u32>) -> bool {
    return select((i32(a.y) < i32(b.y)), (a.x < b.x), a.y == b.y);
}

fn i64_add(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let low = a.x + b.x;
    return vec2(low, a.y + b.y + u32(low < a.x));
}

fn i64_sub(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return vec2(a.x - b.x, a.y - b.y - u32(a.x < b.x));
}

fn i64_neg(a: vec2<u32>) -> vec2<u32> {
    return i64_sub(vec2(0u), a);
}

fn i64_abs(a: vec2<u32>) -> vec2<u32> {
    return select(a, i64_neg(a), i64_is_negative(a));
}

fn i64_mul(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return u32_mul_wide(a.x, b.x) + vec2(0u, a.x * b.y + a.y * b.x);
}

fn i64_shift_left(a: vec2<u32>, shift: u32) -> vec2<u32> {
    let part = shift & 31u;
    let near = vec2(a.x << part, (a.y << part) | ((a.x >> 1u) >> (31u - part)));
    return select(near, vec2(0u, near.x), shift >= 32u);
}

fn u64_shift_right(a: vec2<u32>, shift: u32) -> vec2<u32> {
    let part = shift & 31u;
    let near = vec2((a.x >> part) | ((a.y << 1u) << (31u - part)), a.y >> part);
    return select(near, vec2(near.y, 0u), shift >= 32u);
}

fn i64_shift_right(a: vec2<u32>, shift: u32) -> vec2<u32> {
    let signs = vec2(u32(i32(a.y) >> 31u));
    return u64_shift_right(a ^ signs, shift) ^ signs;
}

// Shifts by any amount, and sets the lowest bit if a set bit fell off.
fn u64_shift_right_sticky(a: vec2<u32>, shift: u32) -> vec2<u32> {
    let kept = select(u64_shift_right(a, shift & 63u), vec2(0u), shift >= 64u);
    return kept | vec2(u32(any(i64_shift_left(kept, shift & 63u) != a)), 0u);
}

fn i64_leading_zeros(a: vec2<u32>) -> vec2<u32> {
    return vec2(select(countLeadingZeros(a.y), 32u + countLeadingZeros(a.x), a.y == 0u), 0u);
}

fn i64_trailing_zeros(a: vec2<u32>) -> vec2<u32> {
    return vec2(select(countTrailingZeros(a.x), 32u + countTrailingZeros(a.y), a.x == 0u), 0u);
}

fn i64_count_ones(a: vec2<u32>) -> vec2<u32> {
    return vec2(countOneBits(a.x) + countOneBits(a.y), 0u);
}

// The quotient, then the remainder.
fn u64_long_division(a: vec2<u32>, b: vec2<u32>) -> vec4<u32> {
    if i64_is_zero(b) {
        return vec4(a, 0u, 0u);
    }
    if (a.y | b.y) == 0u {
        return vec4(a.x / b.x, 0u, a.x % b.x, 0u);
    }
    var quotient = vec2(0u);
    var rest = a;
    for (var bit = i32(i64_leading_zeros(b).x) - i32(i64_leading_zeros(a).x); bit >= 0; bit--) {
        let multiple = i64_shift_left(b, u32(bit));
        let fits = !u64_less(rest, multiple);
        rest = select(rest, i64_sub(rest, multiple), fits);
        quotient = i64_shift_left(quotient, 1u) | vec2(u32(fits), 0u);
    }
    return vec4(quotient, rest);
}

fn u64_div(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return u64_long_division(a, b).xy;
}

fn u64_rem(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return u64_long_division(a, b).zw;
}

fn i64_div(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let quotient = u64_div(i64_abs(a), i64_abs(b));
    return select(quotient, i64_neg(quotient), i64_is_negative(a ^ b));
}

fn i64_rem(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let rest = u64_rem(i64_abs(a), i64_abs(b));
    return select(rest, i64_neg(rest), i64_is_negative(a));
}

fn i64_min(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return select(b, a, i64_less(a, b));
}

fn i64_max(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return select(a, b, i64_less(a, b));
}

fn u64_min(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return select(b, a, u64_less(a, b));
}

fn u64_max(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return select(a, b, u64_less(a, b));
}
