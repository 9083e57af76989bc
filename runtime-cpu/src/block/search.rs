//! Finds a block of things in a table: by their indices, or by searching for their keys.

use std::cell::Cell;

use super::ops::{Block, Streams};
use crate::memory::cast;
use crate::simd::*;

/// How far a search walks on from the one before it, before it takes the keys for unrelated.
const LONGEST_GALLOP: usize = 32;

/// Sets `count` elements of `size` bytes to the table's at their indices, which are clamped.
pub fn look_up(level: Level, size: usize, count: usize, [out, indices, table]: [Block; 3], streams: Streams) {
    const GROUP: usize = 16;
    with_size!(size, |T| vectorized!(level, |simd| {
        let (out, indices, table) = (cast::<u8, T>(out), cast::<u8, u32>(indices), cast::<u8, T>(table));
        let last = table[table.len() - 1].get();
        for at in Steps::new(count, GROUP) {
            streams.fetch(simd, at);
            for (element, index) in out[at..][..GROUP].iter().zip(&indices[at..][..GROUP]) {
                element.set(table.get(index.get() as usize).map_or_else(|| rarely(last), Cell::get));
            }
        }
    }))
}

/// Keeps a clamp a branch, which costs less than a selection when it is never taken.
#[cold]
#[inline(never)]
fn rarely<T>(value: T) -> T {
    std::hint::black_box(value)
}

/// If the keys count up by one in a range that they cover densely, gives each run of them its place.
#[inline(always)]
fn search_run<S: Isa>(
    simd: S,
    sorted: &[Cell<i32>],
    places: &[Cell<i32>],
    [keys, starts, ends]: [&[Cell<i32>]; 3],
) -> bool {
    let (len, first, start, end) = (places.len(), keys[0].get(), starts[0].get(), ends[0].get());
    let others = keys.iter().zip(starts).zip(ends).zip(0..);
    let differences = others.fold(0, |any, (((key, own_start), own_end), index)| {
        any | (key.get() ^ first.wrapping_add(index)) | (own_start.get() ^ start) | (own_end.get() ^ end)
    });
    let (Some(last), 0) = (first.checked_add(len as i32 - 1), differences) else { return false };
    let range = range(sorted, start, end);
    let [low, high] = [first, last]
        .map(|key| range.start + sorted[range.clone()].partition_point(|element| element.get() < key));
    if high < low || high - low > 4 * len {
        return false;
    }
    let mut done = 0;
    for (place, end) in (low..).zip(sorted[low..high].iter().map(Some).chain([None])) {
        let reached =
            end.map_or(len, |end| (end.get().wrapping_sub(first) as usize).saturating_add(1).min(len));
        // Later runs overwrite what this one stores past its end.
        loop {
            simd.store_first(places, done, len - done, simd.splat(place as i32));
            if reached <= done + simd.lanes::<i32>() {
                break;
            }
            done += simd.lanes::<i32>();
        }
        done = reached;
    }
    true
}

fn range(sorted: &[Cell<i32>], start: i32, end: i32) -> std::ops::Range<usize> {
    let end = (end as u32 as usize).min(sorted.len());
    (start as u32 as usize).min(end)..end
}

/// For each `[key, start, end]`, the first place in that range of `sorted` that is not less than the key.
pub fn search(
    level: Level,
    sorted: &[Cell<i32>],
    places: &[Cell<i32>],
    [keys, starts, ends]: [&[Cell<i32>]; 3],
) {
    if vectorized!(level, |simd| search_run(simd, sorted, places, [keys, starts, ends])) {
        return;
    }
    let (mut last_key, mut last_range, mut last_place) = (i32::MAX, 0..0, 0);
    for (((place, key), start), end) in places.iter().zip(keys).zip(starts).zip(ends) {
        let (key, range) = (key.get(), self::range(sorted, start.get(), end.get()));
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
