//! The loops along a row of a depthwise convolution.

use std::cell::Cell;
use std::ops::Range;

use super::{LONGEST_RUN, PIXELS, Row};
use crate::memory::cast;
use crate::simd::product::{Product, Sums};
use crate::simd::strip::Strip;
use crate::simd::widen::Widen;
use crate::simd::*;

pub fn convolve<W: Widen, P: Product>(level: Level, row: &Row) {
    match &row.of.sliding {
        Some((1, phases)) => vectorized!(level, |simd| if P::suits(simd) {
            slide::<_, W, P, 1>(simd, row, phases)
        }),
        Some((_, phases)) => vectorized!(level, |simd| if P::suits(simd) {
            slide::<_, W, P, 2>(simd, row, phases)
        }),
        None => vectorized!(level, |simd| if P::suits(simd) {
            convolve_row::<_, W, P>(simd, row)
        }),
    }
}

/// Puts a column of bytes into each lane of its first vector, so that one instruction multiplies it.
#[inline(always)]
fn stacked<S: Isa, P: Product>(column: [S::i32s; 3]) -> [S::i32s; 3] {
    if P::PARTS == 4 { [column[0] | column[1] << 8 | column[2] << 16; 3] } else { column }
}

/// Does that to `len` columns of the rows at `starts`. Those that are missing are all padding.
#[inline(always)]
fn stack_rows<S: Isa>(simd: S, row: &Row, starts: [Option<usize>; 3], len: usize) {
    let (to, lanes, padding) =
        (cast::<i32, u8>(row.stacked), simd.lanes::<u8>(), simd.splat(row.of.zero_point as u8));
    for at in simd.steps::<u8>(len) {
        let mut rows = [padding; 3];
        unrolled!(y in 3, if let Some(start) = starts[y] {
            rows[y] = simd.load(row.image, start + at);
        });
        let (outer, middle) = (rows[0].interleave(rows[2]), rows[1].interleave(padding));
        let ((a, b), (c, d)) = (outer.0.interleave(middle.0), outer.1.interleave(middle.1));
        simd.store_strided(to, 4 * at, lanes, &[a, b, c, d]);
    }
}

/// A 3x3 window and its weights stay in registers, and each step along the row loads only the new columns.
#[inline(always)]
fn slide<S: Isa, W: Widen, P: Product, const STRIDE: usize>(simd: S, row: &Row, phases: &[Range<usize>]) {
    for (phase, valid) in phases.iter().enumerate() {
        slide_phase::<S, W, P, STRIDE>(simd, row, valid, [phase, phases.len()]);
    }
}

/// For every so many pixels from the `phase` on.
#[inline(always)]
fn slide_phase<S: Isa, W: Widen, P: Product, const STRIDE: usize>(
    simd: S,
    row: &Row,
    valid: &Range<usize>,
    [phase, dilation]: [usize; 2],
) {
    let (&Row { of, origin, taps, target, .. }, image) = (row, cast::<u8, W::From>(row.image));
    let pixel_step = of.taps.address.steps[of.along];
    let (origin, target) = (origin + phase as i64 * pixel_step, target.every(phase, dilation));
    let (step, height) = (pixel_step as usize * dilation / STRIDE, if P::PARTS == 4 { 1 } else { 3 });
    let (zero, padding) = (simd.splat(0_i32), simd.splat(of.zero_point));
    let (paddings, table, pitch) = (stacked::<S, P>([padding; 3]), row.weights, of.runs[1].weights);
    let (first, columns, width) = (
        valid.start,
        if taps.is_empty() { 0 } else { valid.len() },
        if dilation == 1 { row.pixels.len() } else { (row.pixels.len() - phase).div_ceil(dilation) },
    );
    let skipped = first.wrapping_sub(row.pixels.start * STRIDE);
    let mut rows = [None; 3];
    for tap in taps.iter().step_by(3).map(Cell::get) {
        rows[tap / 3] = Some(((origin + of.taps.offsets[tap]) as usize).wrapping_add(first * step));
    }
    if P::PARTS == 4 && columns > 0 {
        stack_rows(simd, row, rows, (columns - 1) * step + target.columns);
    }
    // A row of the window that is outside the image reads one that is inside, and ignores it.
    let (mut starts, mut is_inside) = ([0; 3], [S::mask32s::splat(simd, false); 3]);
    unrolled!(y in 3, {
        starts[y] = rows[y].or(rows[0]).or(rows[1]).or(rows[2]).unwrap_or(0);
        is_inside[y] = S::mask32s::splat(simd, rows[y].is_some());
    });
    // Each vector of channels fetches its share of the rows that the next row of the result adds.
    let row_step = (of.taps.offsets[3] - of.taps.offsets[0]) as usize;
    let next_rows = image.as_ptr().wrapping_add(starts[2].wrapping_add(row_step));
    for channel in simd.steps::<i32>(target.columns) {
        let strip = Strip::new(simd, &image[channel..], starts, step, if height == 1 { 0 } else { columns });
        let stack = Strip::new(simd, row.stacked, [channel], step, if height == 1 { columns } else { 0 });
        let mut bias = if target.bias().is_empty() { zero } else { simd.load(target.bias(), channel) };
        let (mut weights, mut window) = ([[zero; 3]; 3], [paddings; 3]);
        unrolled!(x in 3, {
            weights[x] = stacked::<S, P>(simd.load_strided(table, x * pitch + channel, 3 * pitch));
            unrolled!(y in 3, if y < height && P::SUMS != Sums::Float {
                bias -= P::add(simd, zero, paddings[y], weights[x][y]);
            });
        });
        macro_rules! column {
            ($index:expr) => {{
                let (index, mut column) = (usize::wrapping_sub($index, skipped), paddings);
                if let Some([lanes]) = stack.column(index) {
                    column[0] = lanes;
                }
                if let Some(narrow) = strip.column(index) {
                    unrolled!(y in 3, column[y] = is_inside[y].select(W::widen(simd, narrow[y]).bitcast::<S::i32s>(), padding));
                }
                column
            }};
        }
        let ahead = next_rows.wrapping_add(channel * width * STRIDE);
        unrolled!(x in 3 - STRIDE, window[x + STRIDE] = column!(x));
        target.column(simd, channel, P::SUMS).store_rows(
            width,
            P::SUMS,
            #[inline(always)]
            |pixel| {
                if of.is_large && height == 3 {
                    let at = ahead.wrapping_add(pixel * STRIDE * simd.lanes::<i32>());
                    unrolled!(line in STRIDE * STRIDE, simd.prefetch_far(at.wrapping_add(row_step.wrapping_mul(line / 2)).wrapping_add( line % 2 * simd.lanes::<i32>())));
                }
                window = match STRIDE {
                    1 => [window[1], window[2], column!(pixel + 2)],
                    _ => [window[2], column!(2 * pixel + 1), column!(2 * pixel + 2)],
                };
                let mut sum = bias;
                unrolled!(x in 3, unrolled!(y in 3, if y < height {
                    sum = P::add(simd, sum, window[x][y], weights[x][y]);
                }));
                sum
            },
        );
    }
}

/// Each tap of a run needs just one pixel that the tap before it did not.
#[inline(always)]
fn convolve_row<S: Isa, W: Widen, P: Product>(simd: S, row: &Row) {
    let (&Row { of, origin, taps, target, weights, .. }, image) = (row, cast::<u8, W::From>(row.image));
    let (Range { start: first_pixel, end }, step) =
        (row.pixels.clone(), of.taps.address.steps[of.along] as usize);
    let (zero, padding) = (simd.splat(0_i32), simd.splat(of.zero_point));
    let (offsets, runs, run_step) = (&of.taps.offsets[..], &of.runs[..], of.run_step);
    for done in Steps::new(end - first_pixel, PIXELS) {
        let first = first_pixel + done;
        for channel in simd.steps::<i32>(target.columns) {
            let bias = if target.bias().is_empty() { zero } else { simd.load(target.bias(), channel) };
            let (mut sums, mut excess) = ([bias; PIXELS], zero);
            for tap in taps {
                let (run, start) = (&runs[tap.get()], (origin + offsets[tap.get()]) as usize);
                if run.len == 1
                    && run.reach.start <= first
                    && first + PIXELS <= run.reach.end
                    && P::SUMS == Sums::Float
                {
                    let pixels = W::load_strided::<S, PIXELS>(
                        simd,
                        image,
                        start.wrapping_add(first * step + channel),
                        step,
                    );
                    let weight = simd.load(weights, run.weights + channel);
                    unrolled!(index in PIXELS, sums[index] = P::add(simd, sums[index], pixels[index].bitcast(), weight));
                    continue;
                }
                let strip = Strip::new(
                    simd,
                    image,
                    [start.wrapping_add(run.reach.start * step + channel)],
                    step,
                    run.reach.len(),
                );
                macro_rules! pixel {
                    ($index:expr) => {
                        match strip.column((first + $index).wrapping_sub(run.reach.start)) {
                            Some([narrow]) => W::widen(simd, narrow).bitcast(),
                            None => padding,
                        }
                    };
                }
                let mut pixels = [padding; PIXELS];
                unrolled!(index in PIXELS - 1, pixels[index] = pixel!(index));
                unrolled!(shift in LONGEST_RUN, {
                    if shift > 0 && shift >= run.len {
                        continue;
                    }
                    let weight = simd.load(weights, run.weights + shift * run_step + channel);
                    pixels[(shift + PIXELS - 1) % PIXELS] = pixel!(shift + PIXELS - 1);
                    unrolled!(index in PIXELS, sums[index] = P::add(simd, sums[index], pixels[(shift + index) % PIXELS], weight));
                    if P::SUMS != Sums::Float {
                        excess = P::add(simd, excess, padding, weight);
                    }
                });
            }
            target.column(simd, channel, P::SUMS).store(
                each!(sums in PIXELS, sums - excess),
                done,
                end - first,
                P::SUMS,
            );
        }
    }
}
