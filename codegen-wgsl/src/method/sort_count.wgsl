// Counts the keys of a block by one digit.
if local < 16u {
    atomicStore(&histogram[local], 0u);
}
workgroupBarrier();
for (var turn = 0u; turn < KEYS_EACH; turn++) {
    let at = (group * KEYS_EACH + turn) * WORKGROUP_SIZE + local;
    if at < count {
        atomicAdd(&histogram[(keys_load1(at) >> shift) & 15u], 1u);
    }
}
workgroupBarrier();
if local < 16u {
    counts_store1(local * block_count + group, atomicLoad(&histogram[local]));
}
