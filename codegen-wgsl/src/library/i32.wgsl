// Integers of up to 32 bits. The narrow ones are held sign-extended.

// As functions, these accept a divisor that is the constant 0, which the operators refuse to compile.
fn i32_div(a: i32, b: i32) -> i32 {
    return a / b;
}

// Some drivers get `%` wrong for negative operands.
fn i32_rem(a: i32, b: i32) -> i32 {
    return select(a - a / b * b, 0, b == 0);
}

fn u32_div(a: u32, b: u32) -> u32 {
    return a / b;
}

fn u32_rem(a: u32, b: u32) -> u32 {
    return a % b;
}

// Division by an invariant integer, after Granlund and Montgomery. The divisor is at least 2.
fn u32_div_by_reciprocal(a: u32, reciprocal: u32, shift: u32) -> u32 {
    let high = u32_mul_wide(a, reciprocal).y;
    return (high + ((a - high) >> 1u)) >> shift;
}

fn u32_mul_wide(a: u32, b: u32) -> vec2<u32> {
    let low = (a & 0xffffu) * (b & 0xffffu);
    let middle = (a >> 16u) * (b & 0xffffu) + (low >> 16u);
    let other_middle = (a & 0xffffu) * (b >> 16u) + (middle & 0xffffu);
    return vec2(a * b, (a >> 16u) * (b >> 16u) + (middle >> 16u) + (other_middle >> 16u));
}

fn i32_mul_wide(a: i32, b: i32) -> vec2<u32> {
    let product = u32_mul_wide(u32(a), u32(b));
    return vec2(product.x, product.y - u32((a >> 31u) & b) - u32((b >> 31u) & a));
}

// TOSA's apply_scale_32.
fn apply_scale(value: i32, multiplier: i32, any_shift: i32, double_round: bool) -> i32 {
    let shift = u32(clamp(any_shift, 1, 63));
    let nudge = select(0, select(-0x40000000, 0x40000000, value >= 0), double_round && shift > 31u);
    let rounding = i64_add(i64_shift_left(vec2(1u, 0u), shift - 1u), i64_from_i32(nudge));
    return i32(i64_shift_right(i64_add(i32_mul_wide(value, multiplier), rounding), shift).x);
}
