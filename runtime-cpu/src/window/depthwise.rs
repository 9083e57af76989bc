//! Depthwise convolution: a vector of channels for several pixels of a row stays in registers while the
//! taps go by.

use std::cell::Cell;
use std::ops::Range;

use smallvec::smallvec;
use tensel_core::Result;
use tensel_core::kernel::{Factor, Guard, Nest};
use tensel_core::scalar::{BinaryOp, Cast, ScalarType};

use super::Taps;
use crate::contraction::fits_a_word;
use crate::fused::Target;
use crate::launch::{Launch, Method, Preparation};
use crate::loops::{self, Point, inside};
use crate::memory::cast;
use crate::outlet::Outlet;
use crate::prelude::Tables;
use crate::simd::product::{Floats, Product, SignedBytes, Words};
use crate::simd::strip::Strip;
use crate::simd::widen::{Bf16, F16, Same, Signed, Unsigned, Widen};
use crate::simd::*;
use crate::team::Team;

const PIXELS: usize = 8;

pub struct Depthwise {
    operand: usize,
    extents: Vec<usize>,
    /// The loop along a row of the result, which the loop over channels follows, and those before it.
    along: usize,
    others: Vec<usize>,
    taps: Taps,
    /// For each tap: the pixels of a row of the result that have it inside the image, and its weights' place.
    reaches: Vec<(Range<usize>, usize)>,
    weights: Tables,
    zero_point: i32,
    /// For a 3x3 window that moves by one or two of its columns: that stride, and the columns in the image.
    sliding: Option<(usize, Range<usize>)>,
    kernel: fn(Level, &Row),
    outlet: Outlet,
}

/// One row of the result.
struct Row<'a> {
    of: &'a Depthwise,
    image: &'a [Cell<u8>],
    origin: i64,
    weights: &'a [Cell<i32>],
    taps: &'a [Cell<usize>],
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
        let places = loops::offsets(&inner, &nest.extents, &weights.address.steps);
        let mut reaches: Vec<_> =
            places.into_iter().map(|place| (0..nest.extents[along], place as usize)).collect();
        for Guard { index, extent } in &across {
            for ((reach, _), offset) in
                reaches.iter_mut().zip(loops::offsets(&inner, &nest.extents, &index.steps))
            {
                *reach = inside(index.offset + offset, index.steps[along], *extent as i64, reach.clone());
            }
        }
        let is_three_wide = nest.extents[nest.outer..] == [3, 3]
            && reaches[3].1 == 3 * reaches[1].1
            && across.iter().all(|guard| guard.index.steps[nest.outer] == 0);
        let is_stride = |&stride: &usize| {
            let slides = |steps: &[i64]| steps[along] == steps[nest.outer + 1] * stride as i64;
            is_three_wide && slides(steps) && across.iter().all(|guard| slides(&guard.index.steps))
        };
        let sliding = [1, 2]
            .into_iter()
            .find(is_stride)
            .filter(|_| down.iter().all(|guard| guard.index.steps[nest.outer + 1] == 0));
        let sliding = sliding.map(|stride| {
            let within = |all, guard: &&Guard| {
                inside(guard.index.offset, guard.index.steps[nest.outer + 1], guard.extent as i64, all)
            };
            (stride, across.iter().fold(0..(nest.extents[along] - 1) * stride + 3, within))
        });
        Ok(Some(Self {
            sliding,
            operand: input.access.operand,
            extents: nest.extents.clone(),
            along,
            others: (0..along).collect(),
            taps: Taps::new(nest, &inner, input.access, down),
            reaches,
            weights,
            zero_point: input.zero_point as i32 & mask,
            kernel,
            outlet: Outlet::new(preparation, nest, &[along], (channel, nest.extents[channel]))?,
        }))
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
            let mut point: Point = smallvec![0; self.extents.len()];
            for row in tasks.flatten() {
                loops::place(&mut point, &self.others, &self.extents, row);
                let (image, origin) = (launch.operand(self.operand), self.taps.address.at(&point));
                let (taps, target) = (self.taps.inside(&point, taps), drain.target(&point, channels));
                let weights = self.weights.get(0, self.weights.address.at(&point) as usize);
                (self.kernel)(launch.level, &Row { of: self, image, origin, weights, taps, target });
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

/// A 3x3 window and its weights stay in registers, and each step along the row loads only the new columns.
#[inline(always)]
fn slide<S: Isa, W: Widen, P: Product, const STRIDE: usize>(simd: S, row: &Row, valid: &Range<usize>) {
    let (&Row { of, origin, taps, target, .. }, image) = (row, cast::<u8, W::From>(row.image));
    let (step, height) =
        (of.taps.address.steps[of.along] as usize / STRIDE, if P::PARTS == 4 { 1 } else { 3 });
    let (zero, padding) = (simd.splat(0_i32), simd.splat(of.zero_point));
    let (paddings, table, pitch) = (stacked::<S, P>([padding; 3]), row.weights, of.reaches[1].1);
    // A row of the window that is outside the image reads one that is inside, and ignores it.
    let start =
        |tap: &Cell<usize>| ((origin + of.taps.offsets[tap.get()]) as usize).wrapping_add(valid.start * step);
    let (mut starts, mut is_inside) =
        ([taps.first().map_or(0, start); 3], [S::mask32s::splat(simd, false); 3]);
    unrolled!(y in 3, if let Some(tap) = taps.iter().step_by(3).find(|tap| tap.get() == 3 * y) {
        (starts[y], is_inside[y]) = (start(tap), S::mask32s::splat(simd, true));
    });
    let (first, columns, width) =
        (valid.start, if taps.is_empty() { 0 } else { valid.len() }, of.extents[of.along]);
    for channel in simd.steps::<i32>(target.columns) {
        let strip = Strip::new(simd, &image[channel..], starts, step, columns);
        let mut bias = if target.bias().is_empty() { zero } else { simd.load(target.bias(), channel) };
        let (mut weights, mut window) = ([[zero; 3]; 3], [paddings; 3]);
        unrolled!(x in 3, {
            weights[x] = stacked::<S, P>(simd.load_strided(table, x * pitch + channel, 3 * pitch));
            unrolled!(y in 3, if y < height && !P::IS_FLOAT {
                bias -= P::add(simd, zero, paddings[y], weights[x][y]);
            });
        });
        macro_rules! column {
            ($index:expr) => {
                match strip.column(usize::wrapping_sub($index, first)) {
                    None => paddings,
                    Some(narrow) => {
                        let mut column = paddings;
                        unrolled!(y in 3, column[y] = is_inside[y].select(W::widen(simd, narrow[y]).bitcast::<S::i32s>(), padding));
                        stacked::<S, P>(column)
                    }
                }
            };
        }
        unrolled!(x in 3 - STRIDE, window[x + STRIDE] = column!(x));
        target.store_column(
            simd,
            channel,
            width,
            P::IS_FLOAT,
            #[inline(always)]
            |pixel| {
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

#[inline(always)]
fn convolve_row<S: Isa, W: Widen, P: Product>(simd: S, row: &Row) {
    let (&Row { of, origin, taps, target, .. }, image) = (row, cast::<u8, W::From>(row.image));
    let (width, step, weights) =
        (of.extents[of.along], of.taps.address.steps[of.along] as usize, row.weights);
    let (zero, padding, offsets, reaches) =
        (simd.splat(0_i32), simd.splat(of.zero_point), &of.taps.offsets[..], &of.reaches[..]);
    for first in Steps::new(width, PIXELS) {
        for channel in simd.steps::<i32>(target.columns) {
            let bias = if target.bias().is_empty() { zero } else { simd.load(target.bias(), channel) };
            let (mut sums, mut excess) = ([[bias]; PIXELS], zero);
            for tap in taps {
                let ((reach, place), at) = (
                    &reaches[tap.get()],
                    ((origin + offsets[tap.get()]) as usize).wrapping_add(first * step + channel),
                );
                let weight = simd.load(weights, place + channel);
                if reach.start <= first && first + PIXELS <= reach.end {
                    let pixels = W::load_strided::<S, PIXELS>(simd, image, at, step);
                    unrolled!(pixel in PIXELS, sums[pixel][0] = P::add(simd, sums[pixel][0], pixels[pixel].bitcast(), weight));
                } else {
                    unrolled!(pixel in PIXELS, {
                        let is_inside = reach.contains(&(first + pixel));
                        let input = if is_inside { W::load(simd, image, at.wrapping_add(pixel * step)).bitcast() } else { padding };
                        sums[pixel][0] = P::add(simd, sums[pixel][0], input, weight);
                    });
                }
                if !P::IS_FLOAT {
                    excess = P::add(simd, excess, padding, weight);
                }
            }
            unrolled!(pixel in PIXELS, sums[pixel][0] -= excess);
            target.store(simd, sums, [first, channel], width - first, P::IS_FLOAT);
        }
    }
}
