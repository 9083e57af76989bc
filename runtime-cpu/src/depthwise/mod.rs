//! Depthwise convolution: a vector of channels for several pixels of a row stays in registers while the
//! taps go by.

mod kernels;
pub mod narrow;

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
use crate::memory::Padded;
use crate::outlet::Outlet;
use crate::prelude::Tables;
use crate::simd::Level;
use crate::simd::product::{Floats, SignedBytes, Sums, Words};
use crate::simd::widen::{Bf16, F16, Same, Signed, Unsigned};
use crate::team::{self, Team};
use crate::window::{CACHED_BYTES, Taps};
use kernels::convolve;

const PIXELS: usize = 8;
const LONGEST_RUN: usize = 7;

pub struct Depthwise {
    operand: usize,
    /// The bytes of an element, and where those that a row of the result reads start and end.
    size: usize,
    reach: [i64; 2],
    extents: Vec<usize>,
    /// The loop along a row of the result, which the loop over channels follows, and those before it.
    along: usize,
    others: Vec<usize>,
    /// The pixels of a row that are made at a time.
    chunk: usize,
    taps: Taps,
    runs: Vec<Run>,
    /// From one tap of a run to the next, in the weights.
    run_step: usize,
    weights: Tables,
    zero_point: i32,
    /// For a 3x3 window that moves by one or two of its columns: that stride, and the columns in the image.
    /// A dilated window has those for each pixel up to its dilation.
    sliding: Option<(usize, Vec<Range<usize>>)>,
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
pub struct Row<'a> {
    of: &'a Depthwise,
    image: &'a [Cell<u8>],
    origin: i64,
    weights: &'a [Cell<i32>],
    taps: &'a [Cell<usize>],
    stacked: &'a [Cell<i32>],
    /// The pixels to make, of which the first is the target's.
    pixels: Range<usize>,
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
        // At stride 1, every so many pixels of a dilated window's row slide as neighbours do.
        let dilation = (2..=nest.extents[along] / 4).find(|&dilation| {
            let is_dilated = |steps: &[i64]| steps[last] == steps[along] * dilation as i64;
            is_three_wide
                && !in_bytes
                && stride.is_none()
                && is_dilated(steps)
                && across.iter().all(|guard| is_dilated(&guard.index.steps))
                && down.iter().all(|guard| guard.index.steps[last] == 0)
        });
        let sliding =
            stride.or(dilation.and(Some(1))).filter(|&stride| is_three_wide && stride <= 2).map(|stride| {
                let dilation = dilation.unwrap_or(1);
                let columns = |phase: usize| {
                    let within = |all, &Guard { index, extent }: &&Guard| {
                        inside(
                            index.offset + phase as i64 * index.steps[along],
                            index.steps[last],
                            *extent as i64,
                            all,
                        )
                    };
                    across
                        .iter()
                        .fold(0..((nest.extents[along] - phase).div_ceil(dilation) - 1) * stride + 3, within)
                };
                (stride, (0..dilation).map(columns).collect())
            });
        let sliding = sliding.filter(|_| !in_bytes || steps[last] <= 2 * nest.extents[channel] as i64);
        // One large plane has too few rows to share out.
        let (others, width) = (Vec::from_iter(0..along), nest.extents[along]);
        let is_cut = loops::points(&others, &nest.extents) < 2 * team::threads() + 2
            && !in_bytes
            && dilation.is_none();
        let chunk =
            if is_cut { width.div_ceil(8 * team::threads()).next_multiple_of(2 * PIXELS) } else { width };
        let in_row = Vec::from_iter(
            nest.extents.iter().enumerate().map(|(l, &extent)| if l < along { 1 } else { extent }),
        );
        let (least, greatest) = input.access.address.range(&in_row);
        Ok(Some(Self {
            size: nest.body[input.load].ty.size(),
            reach: [least, greatest + 1].map(|address| address - input.access.address.offset),
            is_large: preparation.kernel.operands[input.access.operand].len * nest.body[input.load].ty.size()
                >= 16 * CACHED_BYTES,
            stacks: in_bytes && sliding.is_some(),
            sliding,
            operand: input.access.operand,
            extents: nest.extents.clone(),
            along,
            others,
            chunk,
            taps: Taps::new(nest, &inner, input.access, down),
            runs,
            run_step: stride.unwrap_or(0) * weights.address.steps[last] as usize,
            weights,
            zero_point: input.zero_point as i32 & mask,
            kernel,
            outlet: Outlet::new(preparation, nest, &[along], (channel, nest.extents[channel]), Sums::Float)?,
        }))
    }

    /// The part of the image under the row at `point`, and the address of that point in it.
    #[inline(always)]
    fn image<'a>(&self, launch: &Launch<'a>, point: &[usize]) -> (Padded<'a, u8>, i64) {
        let (image, origin, size) =
            (launch.operand(self.operand), self.taps.address.at(point), self.size as i64);
        if launch.buffers[self.operand].has_slack() {
            return (Padded::InPlace(image), origin);
        }
        let [first, end] = self.reach.map(|offset| ((origin + offset) * size).clamp(0, image.len() as i64));
        (Padded::new(image, first as usize..end as usize), origin - first / size)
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

    fn needs_slack(&self, operand: usize) -> bool {
        self.outlet.addend() == Some(operand)
    }

    fn run(&self, launch: &Launch, team: &mut Team) {
        self.weights.refresh(launch, team);
        self.outlet.refresh(launch, team);
        let (rows, width, channels) = (
            loops::points(&self.others, &self.extents),
            self.extents[self.along],
            self.extents[self.along + 1],
        );
        let chunks = width.div_ceil(self.chunk);
        team.run(
            rows * chunks,
            rows * width * channels.div_ceil(16) * (self.taps.len() + 2),
            &|scratch, tasks| {
                let (mut drain, taps) =
                    (self.outlet.open(launch, scratch, self.chunk), scratch.take(self.taps.len()));
                let stacked = scratch.take(if self.stacks { (2 * width + 1) * 2 * channels + 64 } else { 0 });
                let mut point: Point = smallvec![0; self.extents.len()];
                for (row, chunk) in tasks.flatten().map(|item| loops::divided(item, chunks)) {
                    loops::place(&mut point, &self.others, &self.extents, row);
                    point[self.along] = 0;
                    let (image, origin) = self.image(launch, &point);
                    let image = &*image;
                    let taps = self.taps.inside(&point, taps);
                    let taps = if self.sliding.is_some() { taps } else { self.first_of_runs(taps) };
                    let weights = self.weights.get(0, self.weights.address.at(&point) as usize);
                    point[self.along] = chunk * self.chunk;
                    let (pixels, target) = (
                        point[self.along]..width.min(point[self.along] + self.chunk),
                        drain.target(&point, channels),
                    );
                    let row = Row { of: self, image, origin, weights, taps, stacked, pixels, target };
                    (self.kernel)(launch.level, &row);
                    drain.flush(&point, row.pixels.len(), channels);
                }
            },
        );
    }
}
