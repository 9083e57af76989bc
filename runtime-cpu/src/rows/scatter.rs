//! The product of a sparse matrix's transpose and a dense one. Each thread adds into a result of its own.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;

use super::{Matrix, Value};
use crate::launch::{Launch, Method};
use crate::simd::*;
use crate::team::{Team, threads};

/// The entries whose factors are listed at a time.
const CHUNK: usize = 1024;
/// How many entries ahead the row that one adds to is fetched.
const LOOKAHEAD: usize = 12;

pub struct Scatter<T> {
    rows: usize,
    entries: usize,
    /// The elements of the result, and of one of its rows.
    len: usize,
    width: usize,
    shares: usize,
    values: PhantomData<T>,
}

impl<T: Value> Scatter<T> {
    pub fn new([rows, columns]: [usize; 2], entries: usize, len: usize) -> Self {
        // Only so many results are worth clearing and adding up.
        let shares = (entries / columns.max(1 << 12)).clamp(1, threads());
        Self { rows, entries, len, width: len / columns.max(1), shares, values: PhantomData }
    }

    /// Lists the factor of each entry first, so that no loop over a short row has to be predicted.
    #[inline(always)]
    fn add_scalars<S: Isa>(
        simd: S,
        launch: &Launch,
        rows: Range<usize>,
        sums: &[Cell<T>],
        listed: &[Cell<T>],
    ) {
        let (matrix, values, factors) =
            (Matrix::at(launch, 0), launch.operand::<T>(2), launch.operand::<T>(3));
        let (lanes, mut row) = (simd.lanes::<T>(), rows.start);
        let [start, end] = [rows.start, rows.end].map(|row| matrix.positions[row].get() as usize);
        for first in (start..end).step_by(CHUNK) {
            let (len, mut at) = (CHUNK.min(end - first), 0);
            while at < len {
                let (factor, reach) = (simd.splat(factors[row].get()), matrix.row(row).end - first);
                loop {
                    simd.store_strided(listed, at, lanes, &[factor; 2]);
                    at += 2 * lanes;
                    if at >= reach.min(len) {
                        break;
                    }
                }
                (at, row) = (reach, row + usize::from(reach <= len));
            }
            let (columns, values) = (&matrix.coordinates[first..][..len], &values[first..][..len]);
            for ((columns, values), factors) in columns.chunks(8).zip(values.chunks(8)).zip(listed.chunks(8))
            {
                simd.prefetch(columns.as_ptr().wrapping_add(CHUNK));
                simd.prefetch(values.as_ptr().wrapping_add(CHUNK));
                for ((column, value), factor) in columns.iter().zip(values).zip(factors) {
                    sums[column.get() as usize].update(|sum| sum.plus_product(factor.get(), value.get()));
                }
            }
        }
    }

    #[inline(always)]
    fn add_rows<S: Isa>(&self, simd: S, launch: &Launch, rows: Range<usize>, sums: &[Cell<T>]) {
        let (matrix, values, factors) =
            (Matrix::at(launch, 0), launch.operand::<T>(2), launch.operand::<T>(3));
        let (width, last) = (self.width, self.entries.saturating_sub(1));
        for row in rows {
            for entry in matrix.row(row) {
                let (value, first) = (values[entry].get(), matrix.coordinates[entry].get() as usize * width);
                let ahead = matrix.coordinates[last.min(entry + LOOKAHEAD)].get() as usize * width;
                for at in simd.steps::<T>(width) {
                    simd.prefetch(sums.as_ptr().wrapping_add(ahead + at));
                    let sum = simd.load(sums, first + at)
                        + simd.load(factors, row * width + at) * simd.splat(value);
                    simd.store_first(sums, first + at, width - at, sum);
                }
            }
        }
    }

    /// The elements from one share's result to the next, which a ragged end may read but not reach.
    fn pitch(&self) -> usize {
        self.len.next_multiple_of(16) + 16
    }
}

impl<T: Value> Method for Scatter<T> {
    fn name(&self) -> &'static str {
        "scatter by rows"
    }

    fn workspace(&self) -> usize {
        self.shares * self.pitch() * size_of::<T>()
    }

    fn needs_slack(&self, operand: usize) -> bool {
        operand >= 3
    }

    fn run(&self, launch: &Launch, team: &mut Team) {
        let sums_of = |share: usize| &launch.workspace.cells::<T>()[share * self.pitch()..];
        team.run(self.shares, 2 * self.entries * self.width.div_ceil(4), &|scratch, tasks| {
            let (starts, listed) = (&launch.operand::<u32>(0)[..self.rows], scratch.take(CHUNK));
            let first_row = |share| {
                starts.partition_point(|start| start.get() as usize * self.shares < self.entries * share)
            };
            for share in tasks.flatten() {
                let (sums, rows) = (sums_of(share), first_row(share)..first_row(share + 1));
                sums[..self.len].iter().for_each(|sum| sum.set(T::zeroed()));
                match self.width {
                    1 => {
                        vectorized!(launch.level, |simd| Self::add_scalars(simd, launch, rows, sums, listed))
                    }
                    _ => vectorized!(launch.level, |simd| self.add_rows(simd, launch, rows, sums)),
                }
            }
        });
        team.run(self.len.div_ceil(CHUNK), self.shares * self.len / 4, &|_, tasks| {
            for first in tasks.flatten().map(|chunk| chunk * CHUNK) {
                vectorized!(launch.level, |simd| for at in simd.steps::<T>(CHUNK.min(self.len - first)) {
                    let mut sum = simd.load(launch.operand::<T>(4), first + at);
                    for share in 0..self.shares {
                        sum += simd.load(sums_of(share), first + at);
                    }
                    simd.store_first(launch.operand::<T>(5), first + at, self.len - first - at, sum);
                });
            }
        });
    }
}
