// Equal digits go after those of earlier blocks, earlier invocations and earlier keys.
var earlier = DigitCounts(even.before, odd.before);
for (var turn = 0u; turn < VECTORS_EACH; turn++) {
    let places = vec4((first + turn) * 4u) + vec4(0u, 1u, 2u, 3u);
    let key = run[turn];
    $load_origins
    for (var i = 0u; i < 4u; i++) {
        let digit = (key[i] >> shift) & 15u;
        let to = starts_load1(digit * block_count + group) + count_of(earlier, digit);
        let counted = widened_counts(digit_counter(digit));
        earlier = DigitCounts(earlier.even + counted.even, earlier.odd + counted.odd);
        if places[i] < count {
            $store
        }
    }
}
