//! Depthwise convolution: a vector of channels for several pixels of a row stays in registers while the
//! taps go by.

use std::cell::Cell;
use std::ops::Range;

use smallvec::smallvec;
use tensel_core::Result;
use tensel_core::kernel::{Factor, Guard, Nest};
use tensel_core::scalar::{BinaryOp, Cast, ScalarType};

use crate::contraction::fits_a_word;
use crate::fused::Target;
use crate::launch::{Launch, Method, Preparation};
use crate::loops::{self, Point, inside};
use crate::memory::cast;
use crate::outlet::Outlet;
use crate::prelude::Tables;
use crate::simd::product::{Floats, Product, SignedBytes, Sums, Words};
use crate::simd::strip::Strip;
use crate::simd::widen::{Bf16, F16, Same, Signed, Unsigned, Widen};
use crate::simd::*;
use crate::team::Team;
use crate::window::{CACHED_BYTES, Taps};

const PIXELS: usize = 8;
const LONGEST_RUN: usize = 7;

pub struct Depthwise {
    operand: usize,
    extents: Vec<usize>,
    /// The loop along a row of the result, which the loop over channels follows, and those before it.
    along: usize,
    others: Vec<usize>,
    taps: Taps,
    runs: Vec<Run>,
    /// From one tap of a run to the next, in the weights.
    run_step: usize,
    weights: Tables,
    zero_point: i32,
    /// For a 3x3 window that moves by one or two of its columns: that stride, and the columns in the image.
    sliding: Option<(usize, Range<usize>)>,
    /// Whether the three rows of bytes under such a window are first stacked into one row of lanes.
    stacks: bool,
    /// Whether the image is unlikely to be in any cache.
    is_large: bool,
    kernel: fn(Level, &Row),
    outlet: Outlet,
}

/// The taps, from one on, that each meet the pixel which the tap before meets in the next window.
struct Run {
    /// 0 if the tap is part of an earlier one's run.
    len: usize,
    /// The pixels of a row of the result, and as many more as the run needs, that have this tap inside the image.
    reach: Range<usize>,
    weights: usize,
}

/// One row of the result.
struct Row<'a> {
    of: &'a Depthwise,
    image: &'a [Cell<u8>],
    origin: i64,
    weights: &'a [Cell<i32>],
    taps: &'a [Cell<usize>],
    stacked: &'a [Cell<i32>],
    target: Target<'a>,
}

impl Depthwise {
    pub fn new(
        preparation: &mut Preparation,
        nest: &Nest,
        input: &Factor,
        weights: &Factor,
    ) -> Result<Option<Self>> {
        let (Some(along), steps) = (nest.outer.checked_sub(2), &input.access.address.steps) else {
            return Ok(None);
        };
        let (channel, term, inner) = (along + 1, nest.folds[0].term, Vec::from_iter(nest.inner()));
        let in_words = fits_a_word(nest, input) && fits_a_word(nest, weights);
        let is_signed_byte =
            |factor: &Factor| nest.body[factor.load].ty == ScalarType::I8 && factor.cast == Cast::Signed;
        let in_bytes = preparation.level.has_byte_dot()
            && is_signed_byte(input)
            && is_signed_byte(weights)
            && weights.zero_point == 0
            && i8::try_from(input.zero_point).is_ok();
        let mask = if in_bytes { 0xff } else { 0xffff };
        let kernel = match (nest.body[term].ty, nest.body[input.load].ty, input.cast) {
            (ScalarType::F32, ScalarType::F32, _) => convolve::<Same<f32>, Floats>,
            (ScalarType::F32, ScalarType::F16, _) => convolve::<F16, Floats>,
            (ScalarType::F32, ScalarType::BF16, _) => convolve::<Bf16, Floats>,
            (ScalarType::I32, ..) if in_bytes => convolve::<Unsigned, SignedBytes>,
            (ScalarType::I32, ScalarType::I8, Cast::Signed) if in_words => convolve::<Signed<i8, i32>, Words>,
            (ScalarType::I32, ScalarType::I8, _) if in_words => convolve::<Unsigned, Words>,
            (ScalarType::I32, _, _) if in_words => convolve::<Signed<i16, i32>, Words>,
            _ => return Ok(None),
        };
        let (across, down): (Vec<&Guard>, Vec<_>) =
            input.access.guards.iter().partition(|guard| guard.index.steps[along] != 0);
        let is_along_row = |guard: &&Guard| guard.index.loops().all(|l| l == along || l >= nest.outer);
        let pads_with_zero = nest
            .constant_fill(input.load)
            .is_none_or(|fill| input.cast.eval(fill, nest.body[term].ty).as_f64() == input.zero_point as f64);
        // In planar images, a row of pixels stands in for the channels, and each plane's weights are repeated along it.
        let repeats_much = (0..along).any(|l| weights.access.varies_with(l))
            && nest.inner_points() > 2 * nest.extents[along];
        let has_channels = steps[channel] == 1
            && steps[along] >= 0
            && down.iter().all(|guard| guard.index.steps[channel] == 0);
        if !(has_channels && pads_with_zero && across.iter().all(is_along_row))
            || weights.access.varies_with(along)
            || repeats_much
        {
            return Ok(None);
        }

        let mut with_weights = nest.clone();
        let mut weight = with_weights.body.cast(weights.cast, weights.load, nest.body[term].ty);
        if in_words {
            // With zeros above it, only the low part of a lane takes part in a product.
            for (op, constant) in [(BinaryOp::Sub, weights.zero_point as i32), (BinaryOp::And, mask)] {
                let constant = with_weights.body.constant(constant);
                weight = with_weights.body.apply(op, &[weight, constant]);
            }
        }
        let weights = Tables::new(preparation, &with_weights, &[weight], channel)?;
        let (places, last) =
            (loops::offsets(&inner, &nest.extents, &weights.address.steps), nest.extents.len() - 1);
        // The taps along a row of the window that it moves by.
        let stride = (1..=nest.extents[last]).find(|&stride| {
            let slides = |steps: &[i64]| steps[along] == steps[last] * stride as i64;
            slides(steps)
                && across.iter().all(|guard| slides(&guard.index.steps))
                && down.iter().all(|guard| guard.index.steps[last] == 0)
        });
        let run = |(tap, &place): (usize, &i64)| {
            let (x, width) = (tap % nest.extents[last], nest.extents[last]);
            let len = match stride {
                Some(stride) if x / stride % LONGEST_RUN != 0 => 0,
                Some(stride) => (width - x).div_ceil(stride).min(LONGEST_RUN),
                None => 1,
            };
            Run { len, reach: 0..nest.extents[along] + len - 1, weights: place as usize }
        };
        let mut runs: Vec<Run> = places.iter().enumerate().map(run).collect();
        for Guard { index, extent } in &across {
            for (run, offset) in runs.iter_mut().zip(loops::offsets(&inner, &nest.extents, &index.steps)) {
                run.reach =
                    inside(index.offset + offset, index.steps[along], *extent as i64, run.reach.clone());
            }
        }
        let is_three_wide = nest.extents[nest.outer..] == [3, 3]
            && places[3] == 3 * places[1]
            && across.iter().all(|guard| guard.index.steps[nest.outer] == 0);
        let sliding = stride.filter(|&stride| is_three_wide && stride <= 2).map(|stride| {
            let within = |all, guard: &&Guard| {
                inside(guard.index.offset, guard.index.steps[last], guard.extent as i64, all)
            };
            (stride, across.iter().fold(0..(nest.extents[along] - 1) * stride + 3, within))
        });
        let sliding = sliding.filter(|_| !in_bytes || steps[last] <= 2 * nest.extents[channel] as i64);
        Ok(Some(Self {
            is_large: preparation.kernel.operands[input.access.operand].len * nest.body[input.load].ty.size()
                >= 16 * CACHED_BYTES,
            stacks: in_bytes && sliding.is_some(),
            sliding,
            operand: input.access.operand,
            extents: nest.extents.clone(),
            along,
            others: (0..along).collect(),
            taps: Taps::new(nest, &inner, input.access, down),
            runs,
            run_step: stride.unwrap_or(0) * weights.address.steps[last] as usize,
            weights,
            zero_point: input.zero_point as i32 & mask,
            kernel,
            outlet: Outlet::new(preparation, nest, &[along], (channel, nest.extents[channel]), Sums::Float)?,
        }))
    }

    /// Leaves only the taps that start a run.
    fn first_of_runs<'a>(&self, taps: &'a [Cell<usize>]) -> &'a [Cell<usize>] {
        let mut kept = 0;
        for tap in taps.iter().map(Cell::get) {
            taps[kept].set(tap);
            kept += usize::from(self.runs[tap].len > 0);
        }
        &taps[..kept]
    }
}

impl Method for Depthwise {
    fn name(&self) -> &'static str {
        "depthwise convolution"
    }

    fn run(&self, launch: &Launch, team: &mut Team) {
        self.weights.refresh(launch, team);
        self.outlet.refresh(launch, team);
        let (rows, width, channels) = (
            loops::points(&self.others, &self.extents),
            self.extents[self.along],
            self.extents[self.along + 1],
        );
        team.run(rows, rows * width * channels.div_ceil(16) * (self.taps.len() + 2), &|scratch, tasks| {
            let (mut drain, taps) = (self.outlet.open(launch, scratch, width), scratch.take(self.taps.len()));
            let stacked = scratch.take(if self.stacks { (2 * width + 1) * 2 * channels + 64 } else { 0 });
            let mut point: Point = smallvec![0; self.extents.len()];
            for row in tasks.flatten() {
                loops::place(&mut point, &self.others, &self.extents, row);
                let (image, origin) = (launch.operand(self.operand), self.taps.address.at(&point));
                let (taps, target) = (self.taps.inside(&point, taps), drain.target(&point, channels));
                let taps = if self.sliding.is_some() { taps } else { self.first_of_runs(taps) };
                let weights = self.weights.get(0, self.weights.address.at(&point) as usize);
                (self.kernel)(launch.level, &Row { of: self, image, origin, weights, taps, stacked, target });
                drain.flush(&point, width, channels);
            }
        });
    }
}

fn convolve<W: Widen, P: Product>(level: Level, row: &Row) {
    match &row.of.sliding {
        Some((1, valid)) => vectorized!(level, |simd| if P::suits(simd) {
            slide::<_, W, P, 1>(simd, row, valid)
        }),
        Some((_, valid)) => vectorized!(level, |simd| if P::suits(simd) {
            slide::<_, W, P, 2>(simd, row, valid)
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
fn slide<S: Isa, W: Widen, P: Product, const STRIDE: usize>(simd: S, row: &Row, valid: &Range<usize>) {
    let (&Row { of, origin, taps, target, .. }, image) = (row, cast::<u8, W::From>(row.image));
    let (step, height) =
        (of.taps.address.steps[of.along] as usize / STRIDE, if P::PARTS == 4 { 1 } else { 3 });
    let (zero, padding) = (simd.splat(0_i32), simd.splat(of.zero_point));
    let (paddings, table, pitch) = (stacked::<S, P>([padding; 3]), row.weights, of.runs[1].weights);
    let (first, columns, width) =
        (valid.start, if taps.is_empty() { 0 } else { valid.len() }, of.extents[of.along]);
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
                let (index, mut column) = (usize::wrapping_sub($index, first), paddings);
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
    let (width, step) = (of.extents[of.along], of.taps.address.steps[of.along] as usize);
    let (zero, padding) = (simd.splat(0_i32), simd.splat(of.zero_point));
    let (offsets, runs, run_step) = (&of.taps.offsets[..], &of.runs[..], of.run_step);
    for first in Steps::new(width, PIXELS) {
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
                first,
                width - first,
                P::SUMS,
            );
        }
    }
}
