// The first place in `start..end` whose element is not less than `key`, else `end`.
fn search_LOAD(key: i32, start: u32, end: u32) -> i32 {
    var low = min(start, end);
    var high = end;
    while low < high {
        let middle = (low + high) / 2u;
        if i32(LOAD(middle)) < key {
            low = middle + 1u;
        } else {
            high = middle;
        }
    }
    return i32(high);
}
