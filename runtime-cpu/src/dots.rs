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
                vectorized!(launch.level, |simd| multiply(simd, to, scales, starts, runs, len));
                finisher.finish_pixels(&point, count);
            }
        });
    }
}

#[inline(always)]
fn multiply<S: Isa>(
    simd: S,
    to: &[Cell<f32>],
    scales: &[Cell<f32>],
    starts: [&[Cell<u32>]; 2],
    [a, b]: [&[Cell<f32>]; 2],
    len: usize,
) {
    let (lanes, zero, count) = (simd.lanes::<f32>(), simd.splat(0_f32), to.len());
    let (starts, whole) = ([&starts[0][..count], &starts[1][..count]], (len - 1) / lanes * lanes);
    let tail = simd.first::<f32>(len - whole);
    for first in simd.steps::<f32>(count) {
        let sums = <Sum as Reducer<f32>>::across_each(
            simd,
            #[inline(always)]
            |lane| {
                let index = first + lane;
                if index >= count {
                    return zero;
                }
                let (first_a, first_b) = (starts[0][index].get() as usize, starts[1][index].get() as usize);
                let later = (index + LOOKAHEAD).min(count - 1);
                for (run, starts) in [(a, starts[0]), (b, starts[1])] {
                    let ahead = run.as_ptr().wrapping_add(starts[later].get() as usize);
                    unrolled!(line in 4, simd.prefetch(ahead.wrapping_add((16 * line).min(len - 1))));
                }
                let mut sum =
                    tail.select(simd.load(a, first_a + whole) * simd.load(b, first_b + whole), zero);
                let mut at = 0;
                if whole >= 4 * lanes {
                    let mut sums = [zero; 4];
                    while at + 4 * lanes <= whole {
                        let [a, b]: [[S::f32s; 4]; 2] = [
                            simd.load_strided(a, first_a + at, lanes),
                            simd.load_strided(b, first_b + at, lanes),
                        ];
                        unrolled!(vector in 4, sums[vector] = a[vector].mul_add(b[vector], sums[vector]));
                        at += 4 * lanes;
                    }
                    sum += (sums[0] + sums[1]) + (sums[2] + sums[3]);
                }
                unrolled!(vector in 3, if at + vector * lanes < whole {
                    let at = at + vector * lanes;
                    sum = simd.load(a, first_a + at).mul_add(simd.load(b, first_b + at), sum);
                });
                sum
            },
        );
        simd.store_first(to, first, count - first, sums * simd.load(scales, first));
    }
}
