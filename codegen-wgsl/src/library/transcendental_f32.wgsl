// Transcendental functions of f32. WGSL's own promise only an absolute error, or none at all.

// `a * 2^exponent`, in two steps so that neither factor overflows.
fn f32_scale(a: f32, exponent: i32) -> f32 {
    let whole = clamp(exponent, -252, 254);
    let part = whole >> 1u;
    let partly_scaled = bitcast<f32>(bitcast<i32>(a) + (part << 23u));
    return partly_scaled * bitcast<f32>((whole - part + 127) << 23u);
}

// The upper 12 bits of the significand. The product of two such numbers is exact.
fn f32_upper(a: f32) -> f32 {
    return bitcast<f32>(bitcast<u32>(a) & 0xfffff000u);
}

// `2^(exact + small)`. Taking the whole part from `exact` alone loses nothing.
fn f32_exp2_of_sum(exact: f32, small: f32) -> f32 {
    let twos = round(clamp(exact + small, -300.0, 300.0));
    return f32_scale(exp2(clamp((exact - twos) + small, -1.0, 1.0)), i32(twos));
}

// Within 4 ULP.
fn f32_exp(a: f32) -> f32 {
    let x = clamp(a, -110.0, 90.0);
    let upper = f32_upper(x);
    let power = f32_exp2_of_sum(upper * 1.4423828125, fma(x - upper, 1.4423828125, x * 3.122283890e-4));
    return f32_nan_if(power, f32_is_nan(a));
}

// Splits a positive `a` into `2^k * m` with `m` near 1, and gives `k` and `log(m)`.
fn f32_log_parts(a: f32) -> vec2<f32> {
    let is_subnormal = f32_magnitude(a) < 0x800000u;
    let bits = bitcast<i32>(select(f32_abs(a), f32(f32_magnitude(a)), is_subnormal));
    let twos = (bits - 0x3f3504f3) >> 23u;
    let m = bitcast<f32>(bits - (twos << 23u));
    let s = f32_div(m - 1.0, m + 1.0);
    let z = s * s;
    let series = z * (2.0 / 3.0 + z * (2.0 / 5.0 + z * (2.0 / 7.0 + z * (2.0 / 9.0))));
    return vec2(f32(twos - select(0, 149, is_subnormal)), fma(s, series, s + s));
}

// Within 4 ULP.
fn f32_log(a: f32) -> f32 {
    if f32_magnitude(a) == 0u {
        return f32_from_bits(0xff800000u);
    }
    if bitcast<u32>(a) >= 0x7f800000u {
        return f32_nan_if(a, bitcast<i32>(a) < 0);
    }
    let parts = f32_log_parts(a);
    return fma(parts.x, 0.693147181, parts.y);
}

// `a` to a finite power, for a finite `a` that is not 0. The sign of `a` is ignored.
fn f32_pow_magnitude(a: f32, b: f32) -> f32 {
    if b == trunc(b) && b >= 1.0 && b < 8.0 {
        let square = a * a;
        let factors = select(vec3(1.0), vec3(a, square, square * square), (vec3(u32(b)) & vec3(1u, 2u, 4u)) != vec3(0u));
        return f32_abs(factors.x * factors.y * factors.z);
    }
    let parts = f32_log_parts(a);
    let power = clamp(b, -0x1p40f, 0x1p40f);
    let upper = f32_upper(power);
    return f32_exp2_of_sum(upper * parts.x, fma(power - upper, parts.x, power * (parts.y * 1.442695041)));
}

// As C's, within `4 + 2 * abs(b)` ULP.
fn f32_pow(a: f32, b: f32) -> f32 {
    let one = 0x3f800000u;
    if f32_magnitude(b) == 0u || bitcast<u32>(a) == one {
        return 1.0;
    }
    let is_whole = !f32_is_finite(b) || f32_equal(b, trunc(b));
    var magnitude = 1.0;
    var is_nan = !f32_ordered(a, b);
    if f32_magnitude(a) != 0u && f32_is_finite(a) && f32_is_finite(b) {
        magnitude = f32_pow_magnitude(a, b);
        is_nan = bitcast<i32>(a) < 0 && !is_whole;
    } else if f32_magnitude(a) != one {
        let grows = (f32_magnitude(a) > one) == (bitcast<i32>(b) > 0);
        magnitude = f32_from_bits(select(0u, 0x7f800000u, grows));
    }
    let is_odd = is_whole && f32_magnitude(b) < 0x4b800000u && (i32(b) & 1) == 1;
    return f32_nan_if(f32_copy_sign(magnitude, select(1.0, a, is_odd)), is_nan);
}

// Within 6 ULP. Near 0, the Taylor series.
fn f32_tanh(a: f32) -> f32 {
    let x = min(f32_abs(a), 10.0);
    let z = x * x;
    let tail = 0.0218694885 + z * (-0.00886323553 + z * (0.00359212804 - z * 0.00145583439));
    let near = fma(x * z, -0.333333333 + z * (0.133333333 + z * (-0.0539682540 + z * tail)), x);
    let far = 1.0 - 2.0 / (exp2(x * 2.885390082) + 1.0);
    return f32_nan_if(f32_copy_sign(select(far, near, x < 0.55), a), f32_is_nan(a));
}

// Within 6 ULP.
fn f32_sigmoid(a: f32) -> f32 {
    let small = f32_exp(f32_neg(f32_abs(a)));
    return select(1.0, small, bitcast<i32>(a) < 0) / (1.0 + small);
}

// Within 6 ULP. Near 0, the Taylor series; further out, formula 7.1.26 of Abramowitz and Stegun.
fn f32_erf(a: f32) -> f32 {
    let x = min(f32_abs(a), 4.0);
    let z = x * x;
    let tail = -8.54832702e-4 + z * (1.20553330e-4 + z * (-1.49256504e-5 + z * (1.64621144e-6 - z * 1.63658447e-7)));
    let near = x * (1.12837917 + z * (-0.376126389 + z * (0.112837917 + z * (-0.0268661706 + z * (0.00522397763 + z * tail)))));
    let t = 1.0 / (1.0 + 0.3275911 * x);
    let ratio = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    return f32_nan_if(f32_copy_sign(select(1.0 - ratio * exp(-z), near, x < 1.0), a), f32_is_nan(a));
}

// 32 bits of 2 / pi, from `first` bits after the place of 2^31.
fn two_over_pi_bits(first: u32) -> u32 {
    var words = array(0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu);
    return i64_shift_left(vec2(words[first / 32u + 1u], words[first / 32u]), first % 32u).y;
}

// `sin(abs(a) + quarters * pi / 2)`, within 4 ULP. The angle is reduced in integers, exactly at any size.
fn f32_sin_turned(a: f32, quarters: u32) -> f32 {
    var angle = f32_abs(a);
    var quadrant = quarters;
    if f32_magnitude(a) > 0x3f490fdbu {
        let significand = (f32_magnitude(a) & 0x7fffffu) | 0x800000u;
        let first = (f32_magnitude(a) >> 23u) - 120u;
        let upper = i64_mul(vec2(significand, 0u), vec2(two_over_pi_bits(first + 32u), two_over_pi_bits(first)));
        let turns = i64_add(upper, vec2(u32_mul_wide(significand, two_over_pi_bits(first + 64u)).y, 0u));
        quadrant += (turns.y + 0x20000000u) >> 30u;
        angle = f32_from_i64(i64_shift_left(turns, 2u)) * 8.51530395e-20;
    }
    let z = angle * angle;
    let sine = fma(angle * z, -1.0 / 6.0 + z * (1.0 / 120.0 + z * (-1.0 / 5040.0 + z / 362880.0)), angle);
    let cosine = 1.0 + z * (-0.5 + z * (1.0 / 24.0 + z * (-1.0 / 720.0 + z * (1.0 / 40320.0 - z / 3628800.0))));
    let value = select(sine, cosine, (quadrant & 1u) == 1u);
    return f32_nan_if(select(value, f32_neg(value), (quadrant & 2u) == 2u), !f32_is_finite(a));
}

fn f32_sin(a: f32) -> f32 {
    return f32_sin_turned(a, 2u * (bitcast<u32>(a) >> 31u));
}

fn f32_cos(a: f32) -> f32 {
    return f32_sin_turned(a, 1u);
}
