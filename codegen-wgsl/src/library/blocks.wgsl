// Building blocks of contractions and scans.

// Adds a row of four factors times a block of four rows. All come as their bits.
fn add_f32_products(sums: vec4<f32>, row: vec4<u32>, block: array<vec4<u32>, 4>) -> vec4<f32> {
    let a = bitcast<vec4<f32>>(row);
    var total = fma(a.xxxx, bitcast<vec4<f32>>(block[0]), sums);
    total = fma(a.yyyy, bitcast<vec4<f32>>(block[1]), total);
    total = fma(a.zzzz, bitcast<vec4<f32>>(block[2]), total);
    return fma(a.wwww, bitcast<vec4<f32>>(block[3]), total);
}

fn add_i32_products(sums: vec4<i32>, row: vec4<u32>, block: array<vec4<u32>, 4>) -> vec4<i32> {
    return sums + vec4<i32>(row.x * block[0] + row.y * block[1] + row.z * block[2] + row.w * block[3]);
}

fn dot_i8_each(a: u32, b: vec4<u32>) -> vec4<i32> {
    return vec4(dot4I8Packed(a, b.x), dot4I8Packed(a, b.y), dot4I8Packed(a, b.z), dot4I8Packed(a, b.w));
}

// Each word holds four factors.
fn add_i8_products(sums: vec4<i32>, row: vec4<u32>, block: array<vec4<u32>, 4>) -> vec4<i32> {
    let first = sums + dot_i8_each(row.x, block[0]) + dot_i8_each(row.y, block[1]);
    return first + dot_i8_each(row.z, block[2]) + dot_i8_each(row.w, block[3]);
}

var<workgroup> running_sums: array<vec4<u32>, WORKGROUP_SIZE>;

struct PrefixSums {
    before: vec4<u32>,
    total: vec4<u32>,
}

// Sums `value` over the invocations before this one, and over all. The whole workgroup must call it.
fn workgroup_prefix_sums(value: vec4<u32>, local: u32) -> PrefixSums {
    var sum = value;
    running_sums[local] = sum;
    workgroupBarrier();
    for (var distance = 1u; distance < WORKGROUP_SIZE; distance *= 2u) {
        if local >= distance {
            sum += running_sums[local - distance];
        }
        workgroupBarrier();
        running_sums[local] = sum;
        workgroupBarrier();
    }
    let total = running_sums[WORKGROUP_SIZE - 1u];
    workgroupBarrier();
    return PrefixSums(sum - value, total);
}

fn transposed(rows: array<vec4<u32>, 4>) -> array<vec4<u32>, 4> {
    return array(
        vec4(rows[0].x, rows[1].x, rows[2].x, rows[3].x),
        vec4(rows[0].y, rows[1].y, rows[2].y, rows[3].y),
        vec4(rows[0].z, rows[1].z, rows[2].z, rows[3].z),
        vec4(rows[0].w, rows[1].w, rows[2].w, rows[3].w),
    );
}

fn sum_of(a: vec4<u32>) -> u32 {
    return a.x + a.y + a.z + a.w;
}

// For each component, the sum of those before it.
fn sums_before(a: vec4<u32>) -> vec4<u32> {
    return vec4(0u, a.x, a.x + a.y, a.x + a.y + a.z);
}

// Eight counters of 16 bits, with a 1 in the one for `digit` if that is below 8.
fn digit_counter(digit: u32) -> vec4<u32> {
    return select(vec4(0u), vec4(1u << (digit % 2u * 16u)), vec4(digit / 2u) == vec4(0u, 1u, 2u, 3u));
}
