// IEEE arithmetic on f32. Shader compilers may assume that no float is NaN or infinite, so those cases
// are told by their bits.

// As a function, this accepts NaN and infinity, which a constant expression may not be.
fn f32_from_bits(bits: u32) -> f32 {
    return bitcast<f32>(bits);
}

fn f32_magnitude(a: f32) -> u32 {
    return bitcast<u32>(a) & 0x7fffffffu;
}

fn f32_is_nan(a: f32) -> bool {
    return f32_magnitude(a) > 0x7f800000u;
}

fn f32_is_finite(a: f32) -> bool {
    return f32_magnitude(a) < 0x7f800000u;
}

fn f32_nan_if(a: f32, condition: bool) -> f32 {
    return bitcast<f32>(select(bitcast<u32>(a), 0x7fc00000u, condition));
}

fn f32_neg(a: f32) -> f32 {
    return bitcast<f32>(bitcast<u32>(a) ^ 0x80000000u);
}

fn f32_abs(a: f32) -> f32 {
    return bitcast<f32>(f32_magnitude(a));
}

fn f32_copy_sign(a: f32, signed_like: f32) -> f32 {
    return bitcast<f32>(f32_magnitude(a) | (bitcast<u32>(signed_like) & 0x80000000u));
}

// An integer that orders as the float does, with both zeros equal and every NaN at `nan_rank`.
fn f32_rank(a: f32, nan_rank: i32) -> i32 {
    let magnitude = i32(f32_magnitude(a));
    return select(select(magnitude, -magnitude, bitcast<i32>(a) < 0), nan_rank, f32_is_nan(a));
}

fn f32_from_rank(rank: i32) -> f32 {
    return bitcast<f32>(u32(abs(rank)) | (u32(rank) & 0x80000000u));
}

fn f32_ordered(a: f32, b: f32) -> bool {
    return max(f32_magnitude(a), f32_magnitude(b)) <= 0x7f800000u;
}

fn f32_equal(a: f32, b: f32) -> bool {
    return f32_rank(a, 0x7fffffff) == f32_rank(b, -0x7fffffff);
}

fn f32_less(a: f32, b: f32) -> bool {
    return f32_rank(a, 0x7fffffff) < f32_rank(b, -0x7fffffff);
}

fn f32_less_equal(a: f32, b: f32) -> bool {
    return f32_rank(a, 0x7fffffff) <= f32_rank(b, -0x7fffffff);
}

fn f32_min(a: f32, b: f32) -> f32 {
    return f32_nan_if(min(a, b), !f32_ordered(a, b));
}

fn f32_max(a: f32, b: f32) -> f32 {
    return f32_nan_if(max(a, b), !f32_ordered(a, b));
}

fn f32_min_number(a: f32, b: f32) -> f32 {
    return select(a, b, f32_rank(b, 0x7fffffff) < f32_rank(a, 0x7fffffff));
}

fn f32_max_number(a: f32, b: f32) -> f32 {
    return select(a, b, f32_rank(a, -0x7fffffff) < f32_rank(b, -0x7fffffff));
}

// Hardware multiplies by a rough reciprocal, so that 6 / 3 need not be 2. One Newton step mends that.
fn f32_div(a: f32, b: f32) -> f32 {
    let rough = a / b;
    let correction = fma(-rough, b, a) / b;
    return select(rough, rough + correction, f32_magnitude(correction) < f32_magnitude(rough) && f32_is_finite(rough));
}

fn f32_sqrt(a: f32) -> f32 {
    let rough = sqrt(a);
    let correction = fma(-rough, rough, a) / (rough + rough);
    return select(rough, rough + correction, f32_is_finite(correction));
}

fn f32_rsqrt(a: f32) -> f32 {
    return inverseSqrt(a);
}

fn f32_floor(a: f32) -> f32 {
    return floor(a);
}

fn f32_ceil(a: f32) -> f32 {
    return ceil(a);
}

fn f32_trunc(a: f32) -> f32 {
    return trunc(a);
}

fn f32_round_even(a: f32) -> f32 {
    return round(a);
}

// `%` is `a - b * trunc(a / b)`, which loses every digit when the quotient is large.
fn f32_rem(a: f32, b: f32) -> f32 {
    return f32_from_f64(f64_rem(f64_from_f32(a), f64_from_f32(b)));
}
