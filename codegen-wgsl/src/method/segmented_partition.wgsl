// Counts the segments that end before each block of the path.
let block = group * WORKGROUP_SIZE + local;
if block > block_count {
    return;
}
var low = 0u;
var high = segment_count;
while low < high {
    let middle = (low + high) / 2u;
    if positions_load1(middle + 1u) + middle < block * BLOCK_STEPS {
        low = middle + 1u;
    } else {
        high = middle;
    }
}
starts_store1(block, low);
