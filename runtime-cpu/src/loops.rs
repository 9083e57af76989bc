//! Small tools for walking loops.

use std::cell::Cell;
use std::ops::Range;

use smallvec::SmallVec;
use tensel_core::kernel::Affine;

/// An index for each loop.
pub type Point = SmallVec<[usize; 12]>;

/// Sets the listed loops of `point` to their combination with the given number, in row-major order.
#[inline]
pub fn place(point: &mut [usize], loops: &[usize], extents: &[usize], mut number: usize) {
    for &l in loops.iter().rev() {
        (number, point[l]) = divided(number, extents[l]);
    }
}

/// The quotient and the remainder, without a division where they are plain to see.
#[inline]
pub fn divided(number: usize, divisor: usize) -> (usize, usize) {
    match divisor {
        _ if number < divisor => (0, number),
        1 => (number, 0),
        _ => (number / divisor, number % divisor),
    }
}

/// Moves the listed loops of `point` on by `count`, which takes the last of them to its end at most.
#[inline]
pub fn advance(point: &mut [usize], loops: &[usize], extents: &[usize], mut count: usize) {
    for &l in loops.iter().rev() {
        point[l] += count;
        if point[l] < extents[l] {
            return;
        }
        (point[l], count) = (0, 1);
    }
}

/// Fills `values` with what `function` is at `point` and at the combinations of the listed loops after it.
pub fn list(
    mut values: &[Cell<usize>],
    function: &Affine,
    point: &[usize],
    loops: &[usize],
    extents: &[usize],
) {
    let mut point = Point::from(point);
    while !values.is_empty() {
        let (left, step) = loops.last().map_or((1, 0), |&l| (extents[l] - point[l], function.steps[l]));
        let ((run, rest), first) = (values.split_at(left.min(values.len())), function.at(&point));
        run.iter().zip(0..).for_each(|(value, trip)| value.set((first + trip * step) as usize));
        advance(&mut point, loops, extents, run.len());
        values = rest;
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
