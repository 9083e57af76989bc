$share_first_slab
for (var slab = 1u; slab <= slab_count; slab++) {
    // The next slab is on its way from memory while this one is multiplied.
    let next = min(slab, slab_count - 1u);
    $fetch_next_slab
    workgroupBarrier();
    for (var quad = 0u; quad < SLAB_QUADS; quad++) {
        $multiply
    }
    workgroupBarrier();
    $share_next_slab
}
$finish
