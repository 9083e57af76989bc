//! The method for any nest: its body runs operation by operation over blocks that stay in the cache.
//!
//! A block holds one value at every point of a [tile](tile::Tile), so the cost of interpreting an
//! operation is spread over hundreds of elements, and each operation is one tight vector loop.

mod access;
mod compile;
pub mod epilogue;
pub mod fold;
mod layout;
mod machine;
pub mod ops;
mod program;
mod rescale;
mod search;
mod shortcuts;
mod tile;
pub mod values;

use std::ops::Range;

use tensel_core::Result;
use tensel_core::body::Expr;
use tensel_core::kernel::{Kernel, Nest, Step};
use tensel_core::scalar::{Op, UnaryOp};

use crate::launch::{Launch, Method};
use crate::loops::Point;
use crate::memory::{self, Buffer, Scratch};
use crate::team::Team;
use compile::Compiler;
pub use epilogue::Epilogue;

pub use compile::widened;
use machine::Machine;
use program::{Action, Instruction, Program};
use tile::Side;
pub use tile::{BLOCK, Tile};

/// A reduction is split if it has fewer outer tiles than this, into about this many parts in all. The
/// number is fixed so that results do not depend on the threads.
const PARTS: usize = 32;
/// The fewest points that are worth a part, and the terms that make the joining of an accumulator negligible.
const PART_POINTS: usize = 32 * BLOCK;
const PART_TERMS: usize = 256;

/// Any nest.
pub struct Blocked {
    program: Program,
    extents: Vec<usize>,
    outer: usize,
    segments: Option<usize>,
    /// For each loop, the trips in a tile and the number of tiles.
    strides: Vec<usize>,
    counts: Vec<usize>,
    cycles: usize,
    /// The parts that each reduction is split into, and room for their accumulators.
    split: Option<(usize, Buffer)>,
}

/// Roughly the cycles that a nest's body takes for `points` points.
pub fn cycles(nest: &Nest, points: usize) -> usize {
    let sixteenths = nest.body.iter().map(|(_, node)| match node.expr {
        Expr::Const(_) => 0,
        Expr::Source(_) if !node.args.is_empty() => 24,
        Expr::Apply(Op::Unary(UnaryOp::Neg | UnaryOp::Abs)) => 2,
        Expr::Apply(Op::Unary(_) | Op::ApplyScale { .. }) => 12,
        _ => 2,
    });
    points.saturating_mul(sixteenths.sum::<usize>() + 2) / 16
}

impl Blocked {
    pub fn new(kernel: &Kernel, nest: &Nest) -> Result<Self> {
        let nest = &nest.resampling_by_gathers();
        let tile = Tile::choose(nest);
        let program = Compiler::new(kernel, nest, tile).compile();
        let strides: Vec<usize> = (0..nest.extents.len()).map(|l| tile.len(l)).collect();
        let counts: Vec<usize> =
            nest.extents.iter().zip(&strides).map(|(n, stride)| n.div_ceil(*stride)).collect();
        let (outer_tiles, inner_tiles) = counts.split_at(nest.outer);
        let (outer_tiles, inner_tiles) =
            (outer_tiles.iter().product::<usize>(), inner_tiles.iter().product::<usize>());
        let (points, tiles) = match nest.segments {
            Some(_) => {
                (nest.outer_points() / nest.extents[0] * nest.inner_points(), outer_tiles + inner_tiles)
            }
            None => (
                nest.outer_points().saturating_mul(nest.inner_points()),
                outer_tiles.saturating_mul(inner_tiles),
            ),
        };
        let cycles = cycles(nest, points).saturating_add(tiles.saturating_mul(20 * nest.body.len()));

        let worthwhile =
            (points / outer_tiles / PART_POINTS).min((nest.inner_points() / PART_TERMS).max(PARTS / 4));
        let parts = 1 << (PARTS / outer_tiles).min(inner_tiles).min(worthwhile).max(1).ilog2();
        let combines = nest.folds.iter().all(|fold| fold.stage == 0 && matches!(fold.step, Step::Combine(_)));
        let mut blocked = Self {
            program,
            extents: nest.extents.clone(),
            outer: nest.outer,
            segments: nest.segments,
            strides,
            counts,
            cycles,
            split: None,
        };
        if parts > 1 && combines && nest.segments.is_none() && blocked.program.sweep.is_empty() {
            let partials = Buffer::zeroed(outer_tiles * parts * nest.folds.len() * blocked.partial_bytes())?;
            blocked.split = Some((parts, partials));
        }
        Ok(blocked)
    }

    fn tiles(&self, loops: Range<usize>) -> usize {
        self.counts[loops].iter().product()
    }

    /// The accumulators that one fold has in a tile.
    fn accumulators(&self) -> usize {
        self.strides[..self.outer].iter().product()
    }

    fn partial_bytes(&self) -> usize {
        (self.accumulators() * size_of::<u64>()).next_multiple_of(memory::LINE)
    }
}

impl Method for Blocked {
    fn name(&self) -> &'static str {
        "blocks"
    }

    fn needs_slack(&self, _: usize) -> bool {
        false
    }

    fn run(&self, launch: &Launch, team: &mut Team) {
        let tiles = self.tiles(0..self.outer);
        if let Some((parts, partials)) = &self.split {
            team.run(tiles * parts, self.cycles, &|scratch, tasks| {
                let mut walk = Walk::new(self, launch, scratch);
                tasks.flatten().for_each(|part| walk.fold_part(part, *parts, partials));
            });
        }
        let cycles = if self.split.is_some() { 0 } else { self.cycles };
        team.run(tiles, cycles, &|scratch, tasks| {
            let mut walk = Walk::new(self, launch, scratch);
            for tiles in tasks {
                let mut moved = walk.seek(0..self.outer, tiles.start);
                for tile in tiles {
                    walk.outer_tile(tile, moved);
                    moved = walk.advance(0..self.outer);
                }
            }
        });
    }
}

/// One thread's way through the tiles.
struct Walk<'a> {
    nest: &'a Blocked,
    launch: &'a Launch<'a>,
    machine: Machine<'a>,
    /// The bounds of each loop, which a segment narrows.
    starts: Point,
    ends: Point,
}

impl<'a> Walk<'a> {
    fn new(nest: &'a Blocked, launch: &'a Launch<'a>, scratch: &'a Scratch) -> Self {
        let machine = Machine::new(&nest.program, nest.extents.len(), launch, scratch);
        Self { nest, launch, starts: machine.point.clone(), ends: nest.extents[..].into(), machine }
    }

    /// Goes to the tile with the given number. Gives the set of loops that may have moved: all.
    fn seek(&mut self, loops: Range<usize>, mut tile: usize) -> u64 {
        for l in loops.rev() {
            self.machine.point[l] = self.starts[l];
            if tile != 0 {
                self.machine.point[l] += tile % self.nest.counts[l] * self.nest.strides[l];
                tile /= self.nest.counts[l];
            }
        }
        self.cut_tile();
        u64::MAX
    }

    /// Goes to the next tile, or from the last to the first. Gives the set of loops that moved.
    #[inline]
    fn advance(&mut self, loops: Range<usize>) -> u64 {
        let mut moved = 0;
        for l in loops.rev() {
            let next = self.machine.point[l] + self.nest.strides[l];
            let next = if next < self.ends[l] { next } else { self.starts[l] };
            moved |= u64::from(next != self.machine.point[l]) << l;
            self.machine.point[l] = next;
            if next != self.starts[l] {
                break;
            }
        }
        self.cut_tile();
        moved
    }

    #[inline]
    fn cut_tile(&mut self) {
        let tile = &self.nest.program.tile;
        let left = |side: Side| side.len.min(self.ends[side.along] - self.machine.point[side.along]).max(1);
        self.machine.areas = tile.areas(tile.rows.map_or(1, left), tile.columns.map_or(1, left));
    }

    fn outer_tile(&mut self, tile: usize, moved: u64) {
        let (nest, program) = (self.nest, &self.nest.program);
        let mut inner_tiles = nest.tiles(nest.outer..nest.extents.len());
        if let Some(positions) = nest.segments {
            let (l, positions) =
                (nest.outer, &self.launch.operand::<u32>(positions)[self.machine.point[0]..]);
            self.ends[l] = (positions[1].get() as usize).min(nest.extents[l]);
            self.starts[l] = (positions[0].get() as usize).min(self.ends[l]);
            self.seek(l..nest.extents.len(), 0);
            inner_tiles = (self.ends[l] - self.starts[l]).div_ceil(nest.strides[l])
                * nest.tiles(l + 1..nest.extents.len());
        }
        for stage in &program.stages {
            self.machine.run(&stage.start, moved);
            match &nest.split {
                Some((parts, partials)) => self.join_parts(tile, *parts, partials),
                None => self.inner_tiles(&stage.step, inner_tiles),
            }
        }
        self.machine.run(&program.results, moved);
        if !program.sweep.is_empty() {
            self.inner_tiles(&program.sweep, inner_tiles);
        }
        self.machine.run(&program.stores, moved);
    }

    fn inner_tiles(&mut self, instructions: &[Instruction], count: usize) {
        let (inner, mut moved) = (self.nest.outer..self.nest.extents.len(), u64::MAX);
        for tile in 0..count {
            self.machine.fold_start = (self.machine.point[inner.start], tile == 0);
            self.machine.run(instructions, moved);
            moved = self.advance(inner.clone());
        }
    }

    /// Each fold of a split reduction, with its partial results in one part.
    fn partials(
        &self,
        part: usize,
        partials: &'a Buffer,
    ) -> impl Iterator<Item = (&'a Instruction, ops::Block<'a>)> + use<'a> {
        let (steps, bytes) = (&self.nest.program.stages[0].step, self.nest.partial_bytes());
        let folds = steps.iter().filter(|step| matches!(step.action, Action::Fold { .. }));
        let first = part * folds.clone().count();
        folds.enumerate().map(move |(index, fold)| (fold, &partials.cells()[(first + index) * bytes..]))
    }

    fn fold_part(&mut self, part: usize, parts: usize, partials: &'a Buffer) {
        let (nest, stage) = (self.nest, &self.nest.program.stages[0]);
        let inner = nest.outer..nest.extents.len();
        let [first, end] = [0, 1].map(|next| (part % parts + next) * nest.tiles(inner.clone()) / parts);
        self.seek(0..nest.outer, part / parts);
        let moved = self.seek(inner, first);
        self.machine.run(&stage.start, moved);
        for (fold, _) in self.partials(part, partials) {
            if let Action::Fold { identity, .. } = fold.action {
                fold::fill(self.machine.blocks[fold.values[0]], nest.accumulators(), identity);
            }
        }
        self.inner_tiles(&stage.step, end - first);
        for (fold, partial) in self.partials(part, partials) {
            let bytes = nest.accumulators() * fold.size;
            memory::copy(&partial[..bytes], &self.machine.blocks[fold.values[0]][..bytes]);
        }
    }

    fn join_parts(&mut self, tile: usize, parts: usize, partials: &'a Buffer) {
        let count = self.nest.accumulators();
        for (fold, terms) in (tile * parts..(tile + 1) * parts).flat_map(|part| self.partials(part, partials))
        {
            if let Action::Fold { folder, identity, .. } = fold.action {
                fold::join(
                    self.launch.level,
                    folder,
                    identity,
                    self.machine.blocks[fold.values[0]],
                    terms,
                    count,
                );
            }
        }
    }
}
