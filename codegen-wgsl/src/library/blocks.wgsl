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

// Runs of 16 invocations' values. Each is followed by one more place, which also keeps runs in different banks.
var<workgroup> running_sums: array<vec4<u32>, WORKGROUP_SIZE / 16u * 17u + 1u>;

struct PrefixSums {
    before: vec4<u32>,
    total: vec4<u32>,
}

// Turns `count` running sums into the sums of those before each, and puts their total at `end`.
fn scan_running_sums(first: u32, step: u32, count: u32, end: u32) {
    var sum = vec4(0u);
    for (var at = first; at < first + count * step; at += step) {
        let value = running_sums[at];
        running_sums[at] = sum;
        sum += value;
    }
    running_sums[end] = sum;
}

// Sums `value` over the invocations before this one, and over all. The whole workgroup must call it.
fn workgroup_prefix_sums(value: vec4<u32>, local: u32) -> PrefixSums {
    let runs = WORKGROUP_SIZE / 16u;
    let own = local + local / 16u;
    running_sums[own] = value;
    workgroupBarrier();
    if local < runs {
        scan_running_sums(local * 17u, 1u, 16u, local * 17u + 16u);
    }
    workgroupBarrier();
    if local == 0u {
        scan_running_sums(16u, 17u, runs, runs * 17u);
    }
    workgroupBarrier();
    let sums = PrefixSums(running_sums[local / 16u * 17u + 16u] + running_sums[own], running_sums[runs * 17u]);
    workgroupBarrier();
    return sums;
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

// The component that `index` numbers. Indexing a vector by a variable can put it in memory.
fn component(a: vec4<u32>, index: u32) -> u32 {
    let pair = select(a.xy, a.zw, index >= 2u);
    return select(pair.x, pair.y, index % 2u == 1u);
}

// Sixteen counters of 8 bits, with a 1 in the one for `digit`.
fn digit_counter(digit: u32) -> vec4<u32> {
    return select(vec4(0u), vec4(1u << (digit % 4u * 8u)), vec4(digit / 4u) == vec4(0u, 1u, 2u, 3u));
}

// Counts of the 16 digits, in 16 bits each.
struct DigitCounts {
    even: vec4<u32>,
    odd: vec4<u32>,
}

fn widened_counts(counters: vec4<u32>) -> DigitCounts {
    return DigitCounts(counters & vec4(0x00ff00ffu), (counters >> vec4(8u)) & vec4(0x00ff00ffu));
}

fn count_of(counts: DigitCounts, digit: u32) -> u32 {
    let word = component(select(counts.even, counts.odd, digit % 2u == 1u), digit / 4u);
    return (word >> ((digit & 2u) * 8u)) & 0xffffu;
}
