//! Finds a block of things in a table: by their indices, or by searching for their keys.

use std::cell::Cell;
use std::hint::select_unpredictable;

use super::ops::{Block, Streams};
use crate::memory::cast;
use crate::simd::gather::gather;
use crate::simd::*;

/// How far a search walks on from the one before it, before it takes the keys for unrelated.
const LONGEST_GALLOP: usize = 64;

/// Sets `count` elements of `size` bytes to the table's at their indices, which are clamped.
pub fn look_up(level: Level, size: usize, count: usize, [out, indices, table]: [Block; 3], streams: Streams) {
    const GROUP: usize = 16;
    with_size!(size, |T| vectorized!(level, |simd| {
        let (out, indices, table) = (cast::<u8, T>(out), cast::<u8, u32>(indices), cast::<u8, T>(table));
        let (last, mut done) = (table[table.len() - 1].get(), 0);
        while size_of::<T>() == 4
            && done < count
            && let Some(elements) = gather(simd, cast(table), indices, done)
        {
            streams.fetch(simd, done);
            simd.store(cast::<T, u32>(out), done, elements);
            done += simd.lanes::<u32>();
        }
        for at in (done..count).step_by(GROUP) {
            streams.fetch(simd, at);
            for (element, index) in out[at..count].iter().zip(&indices[at..][..GROUP]) {
                element.set(table.get(index.get() as usize).map_or_else(|| rarely(last), Cell::get));
            }
        }
    }))
}

/// The same for `f32`, each times its factor: the terms of a sparse product, in one pass.
pub fn look_up_scaled(level: Level, count: usize, [out, indices, factors, table]: [Block; 4]) {
    const AHEAD: usize = 1024;
    vectorized!(level, |simd| {
        let (out, factors) = (cast::<u8, f32>(out), cast::<u8, f32>(factors));
        let (indices, table) = (cast::<u8, u32>(indices), cast::<u8, u32>(table));
        for at in simd.steps::<f32>(count) {
            simd.prefetch(indices.as_ptr().wrapping_add(at + AHEAD));
            simd.prefetch(factors.as_ptr().wrapping_add(at + AHEAD));
            let elements = match gather(simd, table, indices, at) {
                Some(elements) => elements,
                None => simd.load(&clamped(table, &indices[at..])[..], 0),
            };
            let [elements, factors] = [elements.bitcast(), simd.load(factors, at)];
            simd.store(out, at, factors * elements);
        }
    })
}

#[cold]
fn clamped(table: &[Cell<u32>], indices: &[Cell<u32>]) -> [u32; 16] {
    std::array::from_fn(|lane| table[(indices[lane].get() as usize).min(table.len() - 1)].get())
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
    // Each element marks where the keys pass it, and a running maximum spreads the marks.
    let mut place = simd.splat(low as i32);
    for at in simd.steps::<i32>(len) {
        simd.store_first(places, at, len - at, place);
    }
    for (element, after) in sorted[low..high].iter().zip(low as i32 + 1..) {
        if let Some(place) = places.get(element.get().wrapping_sub(first).wrapping_add(1) as usize) {
            place.set(after);
        }
    }
    for at in simd.steps::<i32>(len) {
        let mut marks = simd.load_first(places, at, len - at);
        macro_rules! spread {
            ($($lanes:literal),*) => {$(
                if $lanes < simd.lanes::<i32>() {
                    marks = marks.max(marks.shift_elements_right::<$lanes>(0));
                }
            )*};
        }
        spread!(1, 2, 4, 8);
        simd.store_first(places, at, len - at, marks.max(place));
        place = place.max(marks[simd.lanes::<i32>() - 1]);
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
    vectorized!(level, |simd| if !search_run(simd, sorted, places, [keys, starts, ends]) {
        search_each(simd, sorted, places, [keys, starts, ends]);
    })
}

#[inline(always)]
fn search_each<S: Isa>(
    simd: S,
    sorted: &[Cell<i32>],
    places: &[Cell<i32>],
    [keys, starts, ends]: [&[Cell<i32>]; 3],
) {
    let (lanes, mut last_key, mut last_range, mut last_place) = (simd.lanes::<i32>(), i32::MAX, 0..0, 0);
    for (((place, key), start), end) in places.iter().zip(keys).zip(starts).zip(ends) {
        let (key, range) = (key.get(), self::range(sorted, start.get(), end.get()));
        let (mut low, mut high) = (range.start, range.end);
        if range == last_range && key >= last_key {
            let longest = if key.abs_diff(last_key) <= 1 { usize::MAX } else { LONGEST_GALLOP };
            let mut stride = lanes;
            low = last_place;
            while stride <= longest && low + stride <= high {
                match sorted[low + stride - 1].get() < key {
                    true => (low, stride) = (low + stride, stride * 2),
                    false => high = low + stride - 1,
                }
            }
        }
        while high - low > lanes || (high > low && low + lanes > sorted.len()) {
            let middle = low.midpoint(high);
            (low, high) = select_unpredictable(sorted[middle].get() < key, (middle + 1, high), (low, middle));
        }
        if low + lanes <= sorted.len() {
            let is_less = simd.load(sorted, low).simd_lt(key) & simd.first::<i32>(high - low);
            low += is_less.to_bitmask().count_ones() as usize;
        }
        (last_key, last_range, last_place) = (key, range, low);
        place.set(low as i32);
    }
}
