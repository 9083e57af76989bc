let block = group / column_groups;
let column = group % column_groups * COLUMNS + local % COLUMNS;
let walker = local / COLUMNS;
let first_segment = starts_load1(block);
let segments = starts_load1(block + 1u) - first_segment;
let path_steps = segment_count + positions_load1(segment_count);
let block_start = min(block * BLOCK_STEPS, path_steps);
let block_steps = min(path_steps - block_start, BLOCK_STEPS);
let first_entry = block_start - first_segment;
$load_terms
// The step of this block at which each of its segments ends.
for (var i = local; i <= segments; i += WORKGROUP_SIZE) {
    let end = positions_load1(min(first_segment + i + 1u, segment_count)) - first_entry + i;
    steps[i] = select(end, BLOCK_STEPS, i == segments);
}
$share_terms
workgroupBarrier();

let first_step = min(walker * WALKER_STEPS, block_steps);
var ended = 0u;
for (var high = segments; ended < high;) {
    let middle = (ended + high) / 2u;
    if steps[middle] < first_step {
        ended = middle + 1u;
    } else {
        high = middle;
    }
}
let first_ended = ended;
var next_end = steps[ended];
$begin
for (var at = first_step; at < min(first_step + WALKER_STEPS, block_steps); at++) {
    let segment = first_segment + ended;
    if at < next_end {
        let entry = at - ended;
        $take_entry
    } else {
        // The first segment that a walker ends may have begun with others.
        if ended == first_ended {
            $keep_head
        } else {
            $finish_segment
        }
        $restart
        ended++;
        next_end = steps[ended];
    }
}
$share_tail
workgroupBarrier();

// The last walker collects the block's tail.
if walker == WALKERS - 1u {
    let began = select(steps[max(ended, 1u) - 1u] + 1u, 0u, ended == 0u);
    for (var other = began / WALKER_STEPS; other < walker; other++) {
        $add_tail_to_running
    }
    $store_block_tail
}
if ended > first_ended {
    let segment = first_segment + first_ended;
    let began = select(steps[max(first_ended, 1u) - 1u] + 1u, 0u, first_ended == 0u);
    for (var other = began / WALKER_STEPS; other < walker; other++) {
        $add_tail_to_head
    }
    if first_ended == 0u {
        $store_block_head
    } else {
        $finish_head
    }
}
