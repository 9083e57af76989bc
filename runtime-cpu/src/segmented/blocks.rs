//! A sparse matrix of dense blocks times a dense matrix. Each dense row that is read serves several rows of a block.

use std::cell::Cell;
use std::ops::Range;

use smallvec::smallvec;
use tensel_core::kernel::{Access, Fold, Kernel, Nest, Step};
use tensel_core::scalar::{BinaryOp, ScalarType};

use crate::block::values::{Product, Values};
use crate::block::{Epilogue, Tile, epilogue};
use crate::launch::{Launch, Method};
use crate::loops::Point;
use crate::memory::{self, cast};
use crate::pattern;
use crate::simd::*;
use crate::team::Team;

/// The loops: segments, the rows of a block and the result's columns, then entries and the columns of a block.
const ROW: usize = 1;
const COLUMN: usize = 2;
const ENTRY: usize = 3;
const DEPTH: usize = 4;
/// The entries whose dense rows are looked up at a time.
const ENTRIES: usize = 512;
/// The rows whose sums stay in registers.
const ROWS: usize = 4;

pub struct BlockRows {
    extents: [usize; 5],
    positions: usize,
    blocks: Access,
    dense: usize,
    /// Where the dense row for an entry and a column of its block starts.
    starts: Values,
    epilogue: Epilogue,
}

/// Some entries of one segment.
struct Run<'a> {
    of: &'a BlockRows,
    blocks: &'a [Cell<f32>],
    dense: &'a [Cell<f32>],
    entries: Range<usize>,
    /// From the first of these entries on, [`ENTRIES`] apart for each column of a block.
    starts: &'a [Cell<u32>],
    sums: &'a [Cell<f32>],
    is_first: bool,
}

impl BlockRows {
    pub fn new(kernel: &Kernel, nest: &Nest) -> Option<Self> {
        let [Fold { step: Step::Combine(BinaryOp::Add), term, .. }] = nest.folds[..] else { return None };
        let extents: [usize; 5] = nest.extents[..].try_into().ok()?;
        let positions = nest.segments?;
        let is_small = extents[ROW].max(extents[DEPTH]) <= 128;
        (nest.outer == ENTRY
            && is_small
            && nest.traps.is_empty()
            && !nest.stores.iter().any(|store| nest.sweeps(store)))
        .then_some(())?;
        let is_block = |Access { address, gathers, guards, .. }: &&Access| {
            gathers.is_empty()
                && guards.is_empty()
                && address.loops().eq([ROW, ENTRY, DEPTH])
                && address.steps.iter().all(|&step| step >= 0)
        };
        let factors = pattern::binary(&nest.body, term, BinaryOp::Mul)?;
        let blocks = factors.into_iter().find_map(|factor| nest.as_load(factor).filter(is_block))?.clone();
        let Product { nest: with_starts, nodes, operands } = Product::of_runs(nest, term, COLUMN)?;
        let (&[dense], &[_, start]) = (&operands[..], &nodes[..]) else { return None };
        let is_plain = factors.iter().all(|&factor| nest.as_load(factor).is_some());
        let tile = Tile::of_pixels((ROW, extents[ROW]), Some((COLUMN, extents[COLUMN])));
        (is_plain && !with_starts.varying(0..ENTRY)[start.index()]).then(|| Self {
            extents,
            positions,
            blocks,
            dense,
            starts: Values::new(kernel, &with_starts, &[start], (ENTRY, ENTRIES.min(extents[ENTRY]))),
            epilogue: Epilogue::new(kernel, &epilogue::remainder(nest), tile, ScalarType::F32),
        })
    }
}

impl Method for BlockRows {
    fn name(&self) -> &'static str {
        "product of blocks"
    }

    fn needs_slack(&self, operand: usize) -> bool {
        operand == self.dense && !self.extents[COLUMN].is_multiple_of(memory::LINE / 4)
    }

    fn run(&self, launch: &Launch, team: &mut Team) {
        let [segments, rows, width, entries, depth] = self.extents;
        let cycles = (segments + entries * depth).saturating_mul(rows * width.div_ceil(16));
        team.run(segments, cycles, &|scratch, tasks| {
            let (mut evaluator, mut finisher) =
                (self.starts.start(launch, scratch), self.epilogue.start(launch, scratch));
            let (starts, mut known, mut point): (_, _, Point) =
                (scratch.take::<u32>(depth * ENTRIES), 0..0, smallvec![0; 5]);
            let position =
                |segment: usize| (launch.operand::<u32>(self.positions)[segment].get() as usize).min(entries);
            for segment in tasks.flatten() {
                let (mut first, end, mut is_first) = (position(segment), position(segment + 1), true);
                point[0] = segment;
                while is_first || first < end {
                    if first < end && !known.contains(&first) {
                        known = first..entries.min(first + ENTRIES);
                        for column in 0..depth {
                            evaluator.evaluate(&[0, 0, 0, first, column], known.len());
                            memory::copy(
                                &starts[column * ENTRIES..][..known.len()],
                                &cast(evaluator.block(0))[..known.len()],
                            );
                        }
                    }
                    let (entries, starts) = if first < end {
                        (first..end.min(known.end), &starts[first - known.start..])
                    } else {
                        (end..end, starts)
                    };
                    let (blocks, dense) = (launch.operand(self.blocks.operand), launch.operand(self.dense));
                    let run = Run {
                        of: self,
                        blocks,
                        dense,
                        entries,
                        starts,
                        sums: cast(finisher.block(&point)),
                        is_first,
                    };
                    run.multiply(launch.level);
                    (first, is_first) = (run.entries.end, false);
                }
                finisher.finish_pixels(&point, rows);
            }
        });
    }
}

impl Run<'_> {
    fn multiply(&self, level: Level) {
        let (lanes, [_, rows, width, ..]) = (level.vector_bytes() / 4, self.of.extents);
        for row in Steps::new(rows, ROWS) {
            for column in Steps::new(width, 2 * lanes) {
                match width - column > lanes {
                    true => vectorized!(level, |simd| self.add::<_, 2>(simd, row, column)),
                    false => vectorized!(level, |simd| self.add::<_, 1>(simd, row, column)),
                }
            }
        }
    }

    /// Rows that the block lacks repeat its last.
    #[inline(always)]
    fn add<S: Isa, const VECTORS: usize>(&self, simd: S, top: usize, left: usize) {
        let (lanes, [_, rows, width, _, depth], address) =
            (simd.lanes::<f32>(), self.of.extents, &self.of.blocks.address);
        let ([row_step, entry_step, step], count) =
            ([ROW, ENTRY, DEPTH].map(|l| address.steps[l] as usize), self.entries.len());
        let mut sums = [[simd.splat(0_f32); VECTORS]; ROWS];
        for column in 0..if count == 0 { 0 } else { depth } {
            let (first, mut factors) = (
                address.offset as usize + self.entries.start * entry_step + column * step,
                [self.blocks; ROWS],
            );
            unrolled!(row in ROWS, factors[row] = &self.blocks[first + (top + row).min(rows - 1) * row_step..][..(count - 1) * entry_step + 1]);
            for (entry, start) in self.starts[column * ENTRIES..][..count].iter().enumerate() {
                let dense = simd.load_strided::<f32, VECTORS>(self.dense, start.get() as usize + left, lanes);
                unrolled!(row in ROWS, {
                    let (factor, own) = (simd.splat(factors[row][entry * entry_step].get()), sums[row]);
                    sums[row] = each!(own, dense in VECTORS, dense.mul_add(factor, own));
                });
            }
        }
        unrolled!(row in ROWS, unrolled!(vector in VECTORS, if top + row < rows {
            let (at, count) = ((top + row) * width + left + vector * lanes, width - left - vector * lanes);
            let sum = if self.is_first { sums[row][vector] } else { sums[row][vector] + simd.load_first(self.sums, at, count) };
            simd.store_first(self.sums, at, count, sum);
        }));
    }
}
