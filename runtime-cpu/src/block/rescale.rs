//! Runs a [`Rescale`] as one loop over a block.

use std::cell::Cell;

use super::ops::{Block, Streams};
use super::tile::{Area, Shape};
use crate::memory::cast;
use crate::pattern::Rescale;
use crate::simd::rescale::Scaler;
use crate::simd::*;

/// `scales` is the shape of the multipliers and shifts, where that is smaller than the values'.
pub fn run(
    level: Level,
    rescale: &Rescale,
    scales: Option<Shape>,
    size: usize,
    area: Area,
    blocks: &[Block; 4],
    streams: Streams,
) {
    let flat = Area { rows: 1, columns: area.span(), pitch: 0 };
    let (area, per_row) = match scales {
        None => (flat, false),
        Some(Shape { rows: false, columns: false }) => (flat, true),
        Some(shape) => (area, shape.rows),
    };
    let task = Task {
        rescale,
        area,
        per_row,
        streams,
        result: blocks[0],
        args: [cast(blocks[1]), cast(blocks[2]), cast(blocks[3])],
    };
    match size {
        1 => vectorized!(level, |simd| task.run::<_, u8>(simd)),
        2 => vectorized!(level, |simd| task.run::<_, u16>(simd)),
        _ => vectorized!(level, |simd| task.run::<_, u32>(simd)),
    }
}

#[derive(Clone, Copy)]
struct Task<'a> {
    rescale: &'a Rescale,
    area: Area,
    per_row: bool,
    streams: Streams,
    result: Block<'a>,
    args: [&'a [Cell<i32>]; 3],
}

impl Task<'_> {
    #[inline(always)]
    fn run<S: Isa, T: Lane>(self, simd: S) {
        let (Area { rows, columns, pitch }, [values, multipliers, shifts]) = (self.area, self.args);
        let (result, &Rescale { double_round, output, .. }) = (cast::<u8, T>(self.result), self.rescale);
        let lanes = simd.lanes::<i32>();
        // `count` vectors that start `step` apart, each with `width(index)` lanes in use.
        macro_rules! rescale {
            ($scaler:expr, $at:expr, $count:expr, $step:expr, $width:expr) => {{
                let whole = if $width($count - 1) >= lanes { $count } else if $width(0) >= lanes { $count - 1 } else { 0 } / 4 * 4;
                for at in Steps::new(whole, 4).map(|index| $at + index * $step) {
                    unrolled!(index in 4, simd.prefetch(self.streams.0[0].wrapping_add(at + index * $step)));
                    simd.store_narrowed_rows(result, at, $step, $scaler.apply::<T, 4>(simd.load_strided(values, at, $step)));
                }
                for index in whole..$count {
                    let [scaled] = $scaler.apply::<T, 1>([simd.load(values, $at + index * $step)]);
                    simd.store_first(result, $at + index * $step, lanes.min($width(index)), scaled);
                }
            }};
        }
        if self.per_row {
            for row in 0..rows {
                let scaler = Scaler::new(
                    simd,
                    [simd.splat(multipliers[row].get()), simd.splat(shifts[row].get())],
                    lanes,
                    double_round,
                    output,
                );
                rescale!(scaler, row * pitch, columns.div_ceil(lanes), lanes, |index: usize| columns
                    - index * lanes);
            }
        } else {
            for column in simd.steps::<i32>(columns) {
                let scaler = Scaler::new(
                    simd,
                    [simd.load(multipliers, column), simd.load(shifts, column)],
                    columns - column,
                    double_round,
                    output,
                );
                rescale!(scaler, column, rows, pitch, |_| columns - column);
            }
        }
    }
}
