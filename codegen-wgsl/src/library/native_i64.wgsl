// Faster forms for devices that have 64-bit integers.

fn u64_join(a: vec2<u32>) -> u64 {
    return (u64(a.y) << 32u) | u64(a.x);
}

fn u64_halves(a: u64) -> vec2<u32> {
    return vec2(u32(a), u32(a >> 32u));
}

fn u32_mul_wide(a: u32, b: u32) -> vec2<u32> {
    return u64_halves(u64(a) * u64(b));
}

fn i32_mul_wide(a: i32, b: i32) -> vec2<u32> {
    return u64_halves(bitcast<u64>(i64(a) * i64(b)));
}

fn i64_add(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return u64_halves(u64_join(a) + u64_join(b));
}

fn i64_shift_left(a: vec2<u32>, shift: u32) -> vec2<u32> {
    return u64_halves(u64_join(a) << shift);
}

fn u64_shift_right(a: vec2<u32>, shift: u32) -> vec2<u32> {
    return u64_halves(u64_join(a) >> shift);
}

fn i64_shift_right(a: vec2<u32>, shift: u32) -> vec2<u32> {
    return u64_halves(bitcast<u64>(bitcast<i64>(u64_join(a)) >> shift));
}
