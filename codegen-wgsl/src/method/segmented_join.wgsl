// Finishes the first segment that ends in each block, which may have begun in earlier ones.
let block = (group * WORKGROUP_SIZE + local) / column_count;
let column = (group * WORKGROUP_SIZE + local) % column_count;
if block >= block_count {
    return;
}
let segment = starts_load1(block);
if starts_load1(block + 1u) == segment {
    return;
}
$load_block_head
for (var other = (positions_load1(segment) + segment) / BLOCK_STEPS; other < block; other++) {
    $add_block_tail
}
$finish_head
