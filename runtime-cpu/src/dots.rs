//! Dot products of contiguous runs that share nothing worth packing: a matrix times a vector, or SDDMM.

use std::cell::Cell;

use smallvec::smallvec;
use tensel_core::kernel::{Fold, Kernel, Nest, Step};
use tensel_core::scalar::{BinaryOp, ScalarType};

use crate::block::values::{Product, Values};
use crate::block::{Epilogue, Tile, epilogue};
use crate::launch::{Launch, Method};
use crate::loops::{self, Point, even_part};
use crate::memory::cast;
use crate::simd::reducer::{Reducer, Sum};
use crate::simd::*;
use crate::team::Team;

/// How many products ahead the start of each run is fetched.
const LOOKAHEAD: usize = 16;
/// Runs of this many vectors or more need a loop.
const LONG: usize = 5;

pub struct Dots {
    extents: Vec<usize>,
    /// The last outer loop, the trips of it that are done at a time, and the other outer loops.
    along: usize,
    chunk: usize,
    others: Vec<usize>,
    operands: [usize; 2],
    /// For each product: a scalar factor, and where both runs start.
    values: Values,
    epilogue: Epilogue,
}

impl Dots {
    pub fn new(kernel: &Kernel, nest: &Nest) -> Option<Self> {
        let [Fold { step: Step::Combine(BinaryOp::Add), term, .. }] = nest.folds[..] else { return None };
        let (along, len) = (nest.outer.checked_sub(1)?, nest.inner_points());
        let is_plain = nest.traps.is_empty() && !nest.stores.iter().any(|store| nest.sweeps(store));
        (is_plain && nest.inner().len() == 1 && len >= 8 && nest.extents[along] >= 8).then_some(())?;
        let product = Product::of_runs(nest, term, nest.outer)?;
        let chunk = even_part(nest.extents[along], ((1 << 15) / len).clamp(2, 1024));
        Some(Self {
            extents: nest.extents.clone(),
            along,
            chunk,
            others: (0..along).collect(),
            operands: product.operands[..].try_into().ok()?,
            values: Values::new(kernel, &product.nest, &product.nodes, (along, chunk)),
            epilogue: Epilogue::new(
                kernel,
                &epilogue::remainder(nest),
                Tile::of_pixels((along, chunk), None),
                ScalarType::F32,
            ),
        })
    }
}

impl Method for Dots {
    fn name(&self) -> &'static str {
        "dot products"
    }

    fn needs_slack(&self, _: usize) -> bool {
        false
    }

    fn run(&self, launch: &Launch, team: &mut Team) {
        let (trips, len, rows) = (
            self.extents[self.along],
            self.extents[self.along + 1],
            loops::points(&self.others, &self.extents),
        );
        let chunks = trips.div_ceil(self.chunk);
        team.run(rows * chunks, (rows * trips).saturating_mul(10 + len / 8), &|scratch, tasks| {
            let (mut evaluator, mut finisher) =
                (self.values.start(launch, scratch), self.epilogue.start(launch, scratch));
            let (runs, mut point): (_, Point) =
                (self.operands.map(|operand| launch.operand(operand)), smallvec![0; self.extents.len()]);
            for item in tasks.flatten() {
                loops::place(&mut point, &self.others, &self.extents, item / chunks);
                point[self.along] = item % chunks * self.chunk;
                let count = self.chunk.min(trips - point[self.along]);
                evaluator.evaluate(&point, count);
                let (to, scales) = (&cast(finisher.block(&point))[..count], cast(evaluator.block(0)));
                let starts = [cast(evaluator.block(1)), cast(evaluator.block(2))];
                let batch = &Batch { to, scales, starts, runs, len };
                match len.div_ceil(launch.level.vector_bytes() / 4) {
                    1 => vectorized!(launch.level, |simd| batch.multiply::<_, 1>(simd)),
                    2 => vectorized!(launch.level, |simd| batch.multiply::<_, 2>(simd)),
                    3 => vectorized!(launch.level, |simd| batch.multiply::<_, 3>(simd)),
                    4 => vectorized!(launch.level, |simd| batch.multiply::<_, 4>(simd)),
                    _ => vectorized!(launch.level, |simd| batch.multiply::<_, LONG>(simd)),
                }
                finisher.finish_pixels(&point, count);
            }
        });
    }
}

/// Some products of runs of one length.
#[derive(Clone, Copy)]
struct Batch<'a> {
    to: &'a [Cell<f32>],
    scales: &'a [Cell<f32>],
    starts: [&'a [Cell<u32>]; 2],
    runs: [&'a [Cell<f32>]; 2],
    len: usize,
}

impl Batch<'_> {
    /// A run takes `VECTORS` vectors, or more if that is [`LONG`].
    #[inline(always)]
    fn multiply<S: Isa, const VECTORS: usize>(self, simd: S) {
        let (Self { to, scales, runs: [a, b], len, .. }, lanes) = (self, simd.lanes::<f32>());
        let (count, zero) = (to.len(), simd.splat(0_f32));
        let (starts, whole) =
            ([&self.starts[0][..count], &self.starts[1][..count]], (len - 1) / lanes * lanes);
        // The last vector of a run overlaps the one before, so that nothing after the run is read.
        let (last, tail, mut sums) = (
            len.saturating_sub(lanes),
            !simd.first::<f32>(if len < lanes { 0 } else { whole + lanes - len }),
            [zero; 16],
        );
        for first in simd.steps::<f32>(count) {
            for (index, sum) in (first..count).zip(&mut sums[..lanes]) {
                let (first_a, first_b) = (starts[0][index].get() as usize, starts[1][index].get() as usize);
                let later = (index + LOOKAHEAD).min(count - 1);
                unrolled!(side in 2, {
                    let ahead = self.runs[side].as_ptr().wrapping_add(starts[side][later].get() as usize);
                    unrolled!(line in VECTORS, simd.prefetch(ahead.wrapping_add(line * lanes)));
                    simd.prefetch(ahead.wrapping_add(len - 1));
                });
                let count = if VECTORS == 1 { len } else { lanes };
                *sum = tail.select(
                    simd.load_first(a, first_a + last, count) * simd.load_first(b, first_b + last, count),
                    zero,
                );
                if VECTORS < LONG {
                    unrolled!(vector in VECTORS - 1, *sum = simd.load(a, first_a + vector * lanes).mul_add(simd.load(b, first_b + vector * lanes), *sum));
                    continue;
                }
                let (mut parts, mut at) = ([zero; 4], 0);
                while at + 4 * lanes <= whole {
                    let [a, b]: [[S::f32s; 4]; 2] = [
                        simd.load_strided(a, first_a + at, lanes),
                        simd.load_strided(b, first_b + at, lanes),
                    ];
                    parts = each!(parts, a, b in 4, a.mul_add(b, parts));
                    at += 4 * lanes;
                }
                unrolled!(vector in 3, if at + vector * lanes < whole {
                    let at = at + vector * lanes;
                    parts[vector] = simd.load(a, first_a + at).mul_add(simd.load(b, first_b + at), parts[vector]);
                });
                parts[3] += *sum;
                *sum = (parts[0] + parts[1]) + (parts[2] + parts[3]);
            }
            let totals = <Sum as Reducer<f32>>::across_each(
                simd,
                #[inline(always)]
                |lane| sums[lane],
            );
            simd.store_first(to, first, count - first, totals * simd.load(scales, first));
        }
    }
}
