//! Reductions over segments: SpMV, row sums, SpMM, MTTKRP and their kin.
//!
//! The work is cut into shares of equal cost, counting both entries and segments. A share finishes the segments
//! that lie wholly inside it. Only a long segment is cut. Its pieces are put together afterwards, in order, so it
//! is shared and results do not vary.

mod blocks;
mod diagonals;
mod terms;

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use smallvec::smallvec;
use tensel_core::Result;
use tensel_core::kernel::{Fold, Kernel, Nest, Step};
use tensel_core::scalar::BinaryOp;

use crate::block::{Epilogue, Tile, epilogue};
use crate::launch::{Launch, Method};
use crate::loops::Point;
use crate::memory::{self, Buffer, LINE};
use crate::team::Team;
pub use blocks::BlockRows;
use diagonals::Diagonals;
use terms::{Batch, Terms};

/// A segment costs about as much as this many entries.
const SEGMENT_COST: usize = 6;
/// The least cost of a share, in vectors of terms, and the most shares.
const SHARE: usize = 8192;
const MOST_SHARES: usize = u64::BITS as usize;
/// The entries whose terms are computed at a time.
const ENTRIES: usize = 2048;

const FEWEST_DIAGONAL_ROWS: usize = 16;

pub struct Segmented {
    positions: usize,
    segments: usize,
    entries: usize,
    loops: usize,
    /// The bytes of one segment's results.
    bytes: usize,
    /// The segments that are finished at a time.
    height: usize,
    terms: Terms,
    diagonals: Option<Diagonals>,
    shares: usize,
    /// For each share, its part of the segment that it ends and of the one that it leaves open.
    pieces: Buffer,

    epilogue: Epilogue,
}

/// A place in the walk through segments and entries.
#[derive(Clone, Copy)]
struct Cut {
    segment: usize,
    entry: usize,
    /// Whether some of the segment comes before it.
    splits: bool,
}

impl Segmented {
    pub fn new(kernel: &Kernel, nest: &Nest) -> Result<Option<Self>> {
        let ([Fold { step: Step::Combine(op), term, .. }], Some(positions)) =
            (&nest.folds[..], nest.segments)
        else {
            return Ok(None);
        };
        let varying = nest.varying(nest.inner());
        if nest.outer > 2
            || nest.inner().len() > 1
            || nest.varying(0..1)[term.index()]
            || nest.traps.iter().any(|trap| varying[trap.failed.index()])
        {
            return Ok(None);
        }
        let Some(terms) = Terms::new(kernel, nest, *op, *term) else { return Ok(None) };
        let (segments, entries, columns) =
            (nest.extents[0], nest.extents[nest.outer], (nest.outer == 2).then(|| (1, nest.extents[1])));
        let (ty, width) = (terms.identity.ty(), columns.map_or(1, |(_, width)| width));
        let (bytes, height) = (width * ty.size(), (1024 / width).clamp(1, segments));
        let shares = ((entries + segments * SEGMENT_COST) * (1 + width / 4) / SHARE)
            .next_power_of_two()
            .min(MOST_SHARES);
        Ok(Some(Self {
            positions,
            segments,
            entries,
            loops: nest.extents.len(),
            bytes,
            height,
            terms,
            diagonals: Diagonals::new(nest, *term).filter(|_| *op == BinaryOp::Add),
            shares,
            pieces: Buffer::zeroed(2 * shares * bytes.next_multiple_of(LINE))?,

            epilogue: Epilogue::new(
                kernel,
                &epilogue::remainder(nest),
                Tile::of_pixels((0, height), columns),
                ty,
            ),
        }))
    }

    fn piece(&self, share: usize, is_open: bool) -> &[Cell<u8>] {
        &self.pieces.cells()[(2 * share + usize::from(is_open)) * self.bytes.next_multiple_of(LINE)..]
    }

    /// Where a share starts.
    fn cut(&self, positions: &[Cell<u32>], share: usize) -> Cut {
        let position = |segment: usize| (positions[segment].get() as usize).min(self.entries);
        let cost = |segment: usize| position(segment) + segment * SEGMENT_COST;
        let (wanted, mut range) = (cost(self.segments) * share / self.shares, 0..self.segments);
        while !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            range = if cost(middle + 1) <= wanted { middle + 1..range.end } else { range.start..middle };
        }
        let segment = range.start;
        let [first, end] = [segment, self.segments.min(segment + 1)].map(position);
        let entry = (wanted - segment * SEGMENT_COST).min(end);
        let splits = entry > first + cost(self.segments) / self.shares / 8;
        Cut { segment, entry: if splits { entry } else { first }, splits }
    }
}

impl Method for Segmented {
    fn name(&self) -> &'static str {
        "segmented reduction"
    }

    fn needs_slack(&self, operand: usize) -> bool {
        self.terms.dense.contains(&operand) && !self.bytes.is_multiple_of(LINE)
    }

    fn run(&self, launch: &Launch, team: &mut Team) {
        let cycles = if self.shares > 1 { self.shares * SHARE * 2 } else { 0 };
        // A bit for each share that ends inside a segment.
        let splitting = AtomicU64::new(0);
        team.run(self.shares, cycles, &|scratch, tasks| {
            let (positions, mut terms) =
                (launch.operand::<u32>(self.positions), self.terms.start(launch, scratch));
            let (mut finisher, mut point): (_, Point) =
                (self.epilogue.start(launch, scratch), smallvec![0; self.loops]);
            for share in tasks.flatten() {
                let [start, end] = [share, share + 1].map(|share| self.cut(positions, share));
                let (mut computed, open) = (start.entry..start.entry, self.piece(share, true));
                self.terms.clear(open);
                if end.splits {
                    splitting.fetch_or(1 << share, Relaxed);
                }
                // Ends the segments in order, and leaves in `open` what has been read of the next.
                let mut reduce = |to: &[Cell<u8>], segments: Range<usize>| {
                    if let Some(diagonals) =
                        self.diagonals.as_ref().filter(|_| segments.len() >= FEWEST_DIAGONAL_ROWS)
                        && diagonals.multiply(
                            launch,
                            &positions[segments.start..=self.segments],
                            segments.len(),
                            self.entries,
                            memory::cast(to),
                        )
                    {
                        let next = (positions[segments.end].get() as usize)
                            .clamp(computed.start, end.entry.max(computed.start));
                        computed = next..next.max(computed.end);
                        return;
                    }
                    let (mut ends, mut to) = (&positions[segments.start + 1..=segments.end], to);
                    let is_last = segments.is_empty();
                    loop {
                        let ended = terms.reduce(Batch { entries: &mut computed, ends, is_last, open, to });
                        (ends, to) = (&ends[ended..], &to[ended * self.bytes..]);
                        if (ends.is_empty() && !is_last) || computed.end >= end.entry {
                            return;
                        }
                        computed = computed.end..end.entry.min(computed.end + ENTRIES);
                        terms.compute(computed.clone());
                    }
                };
                let mut first = start.segment;
                if start.splits && first < end.segment {
                    reduce(self.piece(share, false), first..first + 1);
                    first += 1;
                }
                for first in (first..end.segment).step_by(self.height) {
                    let count = self.height.min(end.segment - first);
                    point[0] = first;
                    reduce(finisher.block(&point), first..first + count);
                    finisher.finish_pixels(&point, count);
                }
                reduce(&open[..0], 0..0);
            }
        });
        let splitting = splitting.into_inner();
        if splitting != 0 {
            team.run(1, 0, &|scratch, _| {
                let (positions, mut finisher) =
                    (launch.operand(self.positions), self.epilogue.start(launch, scratch));
                let mut point: Point = smallvec![0; self.loops];
                for share in (1..self.shares).filter(|share| splitting >> (share - 1) & 1 == 1) {
                    let [start, end] = [share, share + 1].map(|share| self.cut(positions, share).segment);
                    let piece = self.piece(share, start == end);
                    self.terms.join(launch.level, piece, self.piece(share - 1, true));
                    if start < end {
                        point[0] = start;
                        memory::copy(&finisher.block(&point)[..self.bytes], &piece[..self.bytes]);
                        finisher.finish_pixels(&point, 1);
                    }
                }
            });
        }
    }
}
