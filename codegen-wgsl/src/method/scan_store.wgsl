$block_start
let starts = vec4(block_start) + sums_before(rows.total) + rows.before;
for (var row = 0u; row < 4u; row++) {
    let at = (group * 4u + row) * WORKGROUP_SIZE + local;
    if at * 4u <= count {
        sums_store4(at, vec4(starts[row]) + sums_before(vectors[row]));
    }
}
