if local < 16u {
    counts_store1(local * block_count + group, count_of(DigitCounts(even.total, odd.total), local));
}
