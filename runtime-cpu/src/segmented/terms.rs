//! Computes the terms of a run of entries, and reduces them segment by segment.

use std::cell::Cell;
use std::ops::Range;

use smallvec::smallvec;
use tensel_core::body::NodeId;
use tensel_core::kernel::{Kernel, Nest};
use tensel_core::scalar::{BinaryOp, Cast, Scalar};

use super::ENTRIES;
use crate::block::fold::{self, Folder, combine_short_run};
use crate::block::values::{Evaluator, Product, Values};
use crate::block::widened;
use crate::launch::Launch;
use crate::loops::Point;
use crate::memory::{Scratch, cast};

use crate::simd::reducer::{Reducer, with_reducer};
use crate::simd::*;

/// How many entries ahead the rows of dense factors are fetched.
const LOOKAHEAD: usize = 16;

pub struct Terms {
    pub identity: Scalar,
    width: usize,
    entry_loop: usize,
    /// For each entry: its term, or its scalar factor and then where each of its dense rows starts.
    values: Values,
    pub dense: Vec<usize>,
    reduce: fn(Level, &Computed, Batch) -> usize,
    join: Folder,
}

/// [`Terms`] as one thread computes them.
pub struct Computed<'a> {
    terms: &'a Terms,
    launch: &'a Launch<'a>,
    evaluator: Evaluator<'a>,
    point: Point,
}

/// Segments to reduce, as far as the computed terms go.
pub struct Batch<'a> {
    /// The entries that are computed but not yet reduced.
    pub entries: &'a mut Range<usize>,
    pub ends: &'a [Cell<u32>],
    /// Whether entries past the last end are wanted too.
    pub is_last: bool,
    /// What the first segment has so far. It is left with what the next one has.
    pub open: &'a [Cell<u8>],
    pub to: &'a [Cell<u8>],
}

impl Terms {
    pub fn new(kernel: &Kernel, nest: &Nest, op: BinaryOp, term: NodeId) -> Option<Self> {
        let (mut nest, entry_loop) = (nest.clone(), nest.outer);
        let (ty, mut dense) = (widened(nest.body[term].ty), Vec::new());
        let (nodes, reduce): (_, fn(Level, &Computed, Batch) -> usize) = if nest.outer == 1 {
            (vec![nest.body.cast(Cast::Signed, term, ty)], with_reducer!(op, ty, reduce_scalars))
        } else {
            let product = Product::of_runs(&nest, term, 1).filter(|_| op == BinaryOp::Add)?;
            (nest, dense) = (product.nest, product.operands);
            let kernels = [reduce_rows::<1>, reduce_rows::<2>, reduce_rows::<3>];
            (product.nodes, *kernels.get(dense.len().checked_sub(1)?)?)
        };
        Some(Self {
            identity: Cast::Signed.eval(op.identity(nest.body[term].ty)?, ty),
            width: if nest.outer == 1 { 1 } else { nest.extents[1] },
            entry_loop,
            values: Values::new(kernel, &nest, &nodes, (entry_loop, ENTRIES.min(nest.extents[entry_loop]))),
            dense,
            reduce,
            join: fold::combiner(op, ty),
        })
    }

    pub fn start<'a>(&'a self, launch: &'a Launch<'a>, scratch: &'a Scratch) -> Computed<'a> {
        Computed {
            terms: self,
            launch,
            evaluator: self.values.start(launch, scratch),
            point: smallvec![0; self.entry_loop + 1],
        }
    }

    /// Sets one segment's results to the identity.
    pub fn clear(&self, results: &[Cell<u8>]) {
        fold::fill(results, self.width, self.identity);
    }

    /// Combines one segment's `other` results into `results`.
    pub fn join(&self, level: Level, results: &[Cell<u8>], other: &[Cell<u8>]) {
        fold::join(level, self.join, self.identity, results, other, self.width);
    }
}

impl Computed<'_> {
    pub fn compute(&mut self, entries: Range<usize>) {
        self.point[self.terms.entry_loop] = entries.start;
        self.evaluator.evaluate(&self.point, entries.len());
    }

    /// Gives the number of segments that ended.
    pub fn reduce(&self, batch: Batch) -> usize {
        (self.terms.reduce)(self.launch.level, self, batch)
    }

    fn first(&self) -> usize {
        self.point[self.terms.entry_loop]
    }
}

impl Batch<'_> {
    /// Calls `each` with the number and the entries of every segment that ends, and then with `None` and
    /// the entries of one that stays open. Entries count from `first`. It goes on from the given
    /// segment and entry, and gives those that come next.
    #[inline(always)]
    fn walk(
        &self,
        first: usize,
        (mut ended, mut start): (usize, usize),
        mut each: impl FnMut(Option<usize>, Range<usize>),
    ) -> (usize, usize) {
        let limit = self.entries.end;
        loop {
            let end = self.ends.get(ended).map(|end| (end.get() as usize).max(start));
            if end.is_none() && !self.is_last {
                return (ended, start);
            }
            let (segment, end) =
                end.filter(|&end| end <= limit).map_or((None, limit), |end| (Some(ended), end));
            each(segment, if start < end { start - first..end - first } else { 0..0 });
            if segment.is_none() {
                return (ended, limit);
            }
            (start, ended) = (end, ended + 1);
        }
    }
}

fn reduce_scalars<T: Lane, R: Reducer<T>>(level: Level, computed: &Computed, batch: Batch) -> usize {
    #[inline(always)]
    fn run<S: Isa, T: Lane, R: Reducer<T>>(simd: S, computed: &Computed, batch: &Batch) -> (usize, usize) {
        let (terms, to, open) = (
            cast::<u8, T>(computed.evaluator.block(0)),
            cast::<u8, T>(batch.to),
            &cast::<u8, T>(batch.open)[0],
        );
        let identity = simd.splat(lane_of::<T>(computed.terms.identity));
        let before = open.replace(identity[0]);
        let (lanes, first, limit) = (simd.lanes::<T>(), computed.first(), batch.entries.end);
        let (mut start, mut ended) = (batch.entries.start, 0);
        while start < limit
            && let Some(ends) = batch.ends[ended..].get(..lanes)
            && ends[lanes - 1].get() as usize <= limit
        {
            let totals = R::across_each(
                simd,
                #[inline(always)]
                |segment| {
                    let (at, count) = (start - first, (ends[segment].get() as usize).saturating_sub(start));
                    start += count;
                    combine_short_run::<S, T, R>(simd, terms, at, count, identity)
                },
            );
            simd.store(to, ended, totals);
            ended += lanes;
        }
        let walked = batch.walk(
            first,
            (ended, start),
            #[inline(always)]
            |segment, entries| {
                let total = R::across::<S>(combine_short_run::<S, T, R>(
                    simd,
                    terms,
                    entries.start,
                    entries.len(),
                    identity,
                ));
                segment.map_or(open, |segment| &to[segment]).set(total[0]);
            },
        );
        let first = if walked.0 > 0 { &to[0] } else { open };
        first.set(R::combine::<S>(simd.splat(before), simd.splat(first.get()))[0]);
        walked
    }
    let shared = &batch;
    let (ended, next) = vectorized!(level, |simd| run::<_, T, R>(simd, computed, shared));
    batch.entries.start = next;
    ended
}

fn reduce_rows<const DENSE: usize>(level: Level, computed: &Computed, batch: Batch) -> usize {
    let (lanes, width, shared, mut walked) = (level.vector_bytes() / 4, computed.terms.width, &batch, (0, 0));
    for column in (0..width).step_by(4 * lanes) {
        walked = match (width - column).div_ceil(lanes) {
            1 => vectorized!(level, |simd| reduce_columns::<_, DENSE, 1>(simd, computed, shared, column)),
            2 => vectorized!(level, |simd| reduce_columns::<_, DENSE, 2>(simd, computed, shared, column)),
            3 => vectorized!(level, |simd| reduce_columns::<_, DENSE, 3>(simd, computed, shared, column)),
            _ => vectorized!(level, |simd| reduce_columns::<_, DENSE, 4>(simd, computed, shared, column)),
        };
    }
    batch.entries.start = walked.1;
    walked.0
}

#[inline(always)]
fn reduce_columns<S: Isa, const DENSE: usize, const VECTORS: usize>(
    simd: S,
    computed: &Computed,
    batch: &Batch,
    column: usize,
) -> (usize, usize) {
    let (lanes, width, count) = (
        simd.lanes::<f32>(),
        computed.terms.width,
        batch.entries.end.saturating_sub(computed.first()).min(ENTRIES),
    );
    let (to, open, scales) = (
        cast::<u8, f32>(batch.to),
        cast::<u8, f32>(batch.open),
        cast::<u8, f32>(computed.evaluator.block(0)),
    );
    let count = if batch.entries.start < batch.entries.end { count } else { 0 };
    let (scales, mut starts, mut rows) = (&scales[..count], [&[][..]; DENSE], [&[][..]; DENSE]);
    unrolled!(factor in DENSE, {
        starts[factor] = &cast::<u8, u32>(computed.evaluator.block(factor + 1))[..count];
        rows[factor] = &computed.launch.operand::<f32>(computed.terms.dense[factor])[column..];
    });
    let last = (width - column).min(VECTORS * lanes) - 1;
    let mut sums: [S::f32s; VECTORS] = simd.load_strided(open, column, lanes);
    unrolled!(vector in VECTORS, simd.store(open, column + vector * lanes, simd.splat(0_f32)));
    batch.walk(computed.first(), (0, batch.entries.start), #[inline(always)] |segment, entries| {
        for entry in entries {
            let mut products = [simd.splat(scales[entry].get()); VECTORS];
            unrolled!(factor in DENSE, {
                let row: [S::f32s; VECTORS] = simd.load_strided(rows[factor], starts[factor][entry].get() as usize, lanes);
                let ahead = rows[factor].as_ptr().wrapping_add(starts[factor][(entry + LOOKAHEAD).min(count - 1)].get() as usize);
                simd.prefetch(ahead.wrapping_add(last));
                unrolled!(vector in VECTORS, {
                    simd.prefetch(ahead.wrapping_add(vector * lanes));
                    match factor + 1 < DENSE {
                        true => products[vector] *= row[vector],
                        false => sums[vector] = products[vector].mul_add(row[vector], sums[vector]),
                    }
                });
            });
        }
        let (to, at) = segment.map_or((open, column), |segment| (to, segment * width + column));
        unrolled!(vector in VECTORS, simd.store_first(to, at + vector * lanes, width - column - vector * lanes, sums[vector]));
        sums = [simd.splat(0_f32); VECTORS];
    })
}
