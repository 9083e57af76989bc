// Each invocation counts a run of keys by one digit, and the workgroup adds up the counts.
let first = (group * WORKGROUP_SIZE + local) * VECTORS_EACH;
var run: array<vec4<u32>, VECTORS_EACH>;
var counters = vec4(0u);
for (var turn = 0u; turn < VECTORS_EACH; turn++) {
    run[turn] = keys_load4(min(first + turn, (count - 1u) / 4u));
    let digits = (run[turn] >> vec4(shift)) & vec4(15u);
    for (var i = 0u; i < 4u; i++) {
        counters += select(vec4(0u), digit_counter(digits[i]), (first + turn) * 4u + i < count);
    }
}
let even = workgroup_prefix_sums(widened_counts(counters).even, local);
let odd = workgroup_prefix_sums(widened_counts(counters).odd, local);
