//! Small tools for walking loops.

use std::ops::Range;

use smallvec::SmallVec;

/// An index for each loop.
pub type Point = SmallVec<[usize; 12]>;

/// Sets the listed loops of `point` to their combination with the given number, in row-major order.
#[inline]
pub fn place(point: &mut [usize], loops: &[usize], extents: &[usize], mut number: usize) {
    for &l in loops.iter().rev() {
        (point[l], number) =
            if number < extents[l] { (number, 0) } else { (number % extents[l], number / extents[l]) };
    }
}

/// How many combinations the listed loops have.
pub fn points(loops: &[usize], extents: &[usize]) -> usize {
    loops.iter().map(|&l| extents[l]).product()
}

/// What the listed loops add to a function with these steps, for each combination in row-major order.
pub fn offsets(loops: &[usize], extents: &[usize], steps: &[i64]) -> Vec<i64> {
    loops.iter().fold(vec![0], |outer, &l| {
        outer.iter().flat_map(|base| (0..extents[l] as i64).map(move |trip| base + trip * steps[l])).collect()
    })
}

/// The length of the equal parts of `extent` that are at most `most` long.
pub fn even_part(extent: usize, most: usize) -> usize {
    extent.div_ceil(extent.div_ceil(most.max(1)))
}

/// The part of `trips` in which `0 <= start + trip * step < extent`.
#[inline]
pub fn inside(start: i64, step: i64, extent: i64, trips: Range<usize>) -> Range<usize> {
    let (start, step) = if step < 0 { (extent - 1 - start, -step) } else { (start, step) };
    let reaching = |bound: i64| match step {
        _ if start >= bound => 0,
        0 => usize::MAX,
        1 => (bound - start) as usize,
        _ => ((bound - start) as usize).div_ceil(step as usize),
    };
    let first = reaching(0).max(trips.start).min(trips.end);
    first..reaching(extent).min(trips.end).max(first)
}
