//! Binary searches for a block of keys.

use std::cell::Cell;

/// How far a search walks on from the one before it, before it takes the keys for unrelated.
const LONGEST_GALLOP: usize = 32;

/// For each `[key, start, end]`, the first place in that range of `sorted` that is not less than the key.
pub fn search(sorted: &[Cell<i32>], places: &[Cell<i32>], [keys, starts, ends]: [&[Cell<i32>]; 3]) {
    let cut = |bound: &Cell<i32>| (bound.get() as u32 as usize).min(sorted.len());
    let (mut last_key, mut last_range, mut last_place) = (i32::MAX, 0..0, 0);
    for (((place, key), start), end) in places.iter().zip(keys).zip(starts).zip(ends) {
        let (key, range) = (key.get(), cut(start).min(cut(end))..cut(end));
        let (mut low, mut high) = (range.start, range.end);
        if range == last_range && key >= last_key {
            low = last_place;
            let mut stride = 1;
            while stride <= LONGEST_GALLOP && low + stride <= high {
                match sorted[low + stride - 1].get() < key {
                    true => (low, stride) = (low + stride, stride * 2),
                    false => high = low + stride - 1,
                }
            }
        }
        last_place = low + sorted[low..high].partition_point(|element| element.get() < key);
        (last_key, last_range) = (key, range);
        place.set(last_place as i32);
    }
}
