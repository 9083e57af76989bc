// Conversions. Floats round once, to nearest even; integers saturate, and take NaN as 0. The 16-bit
// floats are held as their bits, sign-extended.

fn f32_from_f16(a: i32) -> f32 {
    let magnitude = u32(a) & 0x7fffu;
    let normal = (magnitude << 13u) + select(0x38000000u, 0x70000000u, magnitude >= 0x7c00u);
    let subnormal = bitcast<u32>(f32(magnitude) * 0x1p-24f);
    return bitcast<f32>(select(normal, subnormal, magnitude < 0x400u) | (u32(a) & 0x80000000u));
}

fn f16_from_f32(a: f32) -> i32 {
    let magnitude = f32_magnitude(a);
    let normal = min((magnitude - 0x38000000u + 0xfffu + ((magnitude >> 13u) & 1u)) >> 13u, 0x7c00u);
    let subnormal = u32(round(f32_abs(a) * 0x1p24f));
    let bits = select(select(normal, subnormal, magnitude < 0x38800000u), 0x7e00u, f32_is_nan(a));
    return i32(bits) | ((bitcast<i32>(a) >> 31u) << 15u);
}

fn f32_from_bf16(a: i32) -> f32 {
    return bitcast<f32>(u32(a) << 16u);
}

fn bf16_from_f32(a: f32) -> i32 {
    let bits = bitcast<i32>(a);
    return select(bits + 0x7fff + ((bits >> 16u) & 1), bits | 0x400000, f32_is_nan(a)) >> 16u;
}

fn f64_from_f32(a: f32) -> vec2<u32> {
    let bits = bitcast<u32>(a);
    let biased = (bits >> 23u) & 0xffu;
    if biased == 0u {
        return f64_pack(vec2(bits & 0x7fffffu, 0u), -149, vec2(0u, bits));
    }
    let high = (f32_magnitude(a) >> 3u) + select(0x38000000u, 0x70000000u, biased == 0xffu);
    return vec2(bits << 29u, high | (bits & 0x80000000u));
}

// The bits of `a` in a format of `width` bits, sign-extended.
fn f64_narrow(a: vec2<u32>, width: u32, fraction_bits: u32) -> i32 {
    let bias = (1i << (width - fraction_bits - 2u)) - 1;
    let magnitude = float_pack(f64_unpack(a), fraction_bits, bias).x | (u32(f64_is_nan(a)) << (fraction_bits - 1u));
    return i32(magnitude) | ((i32(a.y) >> 31u) << (width - 1u));
}

fn f32_from_f64(a: vec2<u32>) -> f32 {
    return bitcast<f32>(f64_narrow(a, 32u, 23u));
}

fn f16_from_f64(a: vec2<u32>) -> i32 {
    return f64_narrow(a, 16u, 10u);
}

fn bf16_from_f64(a: vec2<u32>) -> i32 {
    return f64_narrow(a, 16u, 7u);
}

fn f32_from_u64(a: vec2<u32>) -> f32 {
    return bitcast<f32>(float_pack(Unpacked(a, 0), 23u, 127).x);
}

fn f32_from_i64(a: vec2<u32>) -> f32 {
    return f32_copy_sign(f32_from_u64(i64_abs(a)), bitcast<f32>(a.y));
}

fn f64_from_u64(a: vec2<u32>) -> vec2<u32> {
    return f64_pack(a, 0, vec2(0u));
}

fn f64_from_i64(a: vec2<u32>) -> vec2<u32> {
    return f64_pack(i64_abs(a), 0, a);
}

fn i32_from_f32(a: f32) -> i32 {
    let inside = i32(clamp(a, -0x1p31f, 0x1.fffffep30f));
    return select(select(inside, 0x7fffffff, bitcast<i32>(a) >= 0x4f000000), 0, f32_is_nan(a));
}

fn u32_from_f32(a: f32) -> u32 {
    let inside = u32(clamp(a, 0.0, 0x1.fffffep31f));
    return select(select(inside, 0xffffffffu, bitcast<i32>(a) >= 0x4f800000), 0u, f32_is_nan(a));
}

fn u64_from_f64(a: vec2<u32>) -> vec2<u32> {
    let x = f64_unpack(a);
    if i64_is_negative(a) || f64_is_nan(a) || x.exponent < -52 {
        return vec2(0u);
    }
    if x.exponent > 11 {
        return vec2(0xffffffffu);
    }
    return u64_shift_right(i64_shift_left(x.significand, 11u), u32(11 - x.exponent));
}

fn i64_from_f64(a: vec2<u32>) -> vec2<u32> {
    let magnitude = u64_from_f64(f64_abs(a));
    return select(u64_min(magnitude, ~F64_SIGN), i64_neg(u64_min(magnitude, F64_SIGN)), i64_is_negative(a));
}
