// A block is four rows of one vector for each invocation.
var vectors: array<vec4<u32>, 4>;
var sums: vec4<u32>;
for (var row = 0u; row < 4u; row++) {
    let at = (group * 4u + row) * WORKGROUP_SIZE + local;
    let inside = vec4(at * 4u) + vec4(0u, 1u, 2u, 3u) < vec4(count);
    vectors[row] = select(vec4(0u), values_load4(min(at, (count - 1u) / 4u)), inside);
    sums[row] = sum_of(vectors[row]);
}
let rows = workgroup_prefix_sums(sums, local);
