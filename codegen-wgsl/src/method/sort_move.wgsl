// Each invocation counts its run of keys by digit: 16 bits for each, digits 0 to 7 apart from 8 to 15.
let first = (group * WORKGROUP_SIZE + local) * KEYS_EACH;
var low = vec4(0u);
var high = vec4(0u);
for (var at = first; at < min(first + KEYS_EACH, count); at++) {
    let digit = (keys_load1(at) >> shift) & 15u;
    low += digit_counter(digit);
    high += digit_counter(digit - 8u);
}
low = workgroup_prefix_sums(low, local).before;
high = workgroup_prefix_sums(high, local).before;
// Equal digits go after those of earlier blocks, earlier invocations and earlier keys.
for (var at = first; at < min(first + KEYS_EACH, count); at++) {
    let key = keys_load1(at);
    let digit = (key >> shift) & 15u;
    let earlier = (select(low, high, digit >= 8u)[digit / 2u % 4u] >> (digit % 2u * 16u)) & 0xffffu;
    let to = starts_load1(digit * block_count + group) + earlier;
    low += digit_counter(digit);
    high += digit_counter(digit - 8u);
    $store
}
