//! Matrix products and convolutions.
//!
//! The columns are one loop of the right factor, cut into panels a few vectors wide. The rows are all the
//! loops of the left factor, run together. Every other outer loop picks a separate product: a *group*.

mod factors;
pub mod pack;
pub mod tiles;

use std::cell::Cell;
use std::ops::Range;

use smallvec::smallvec;
use tensel_core::Result;
use tensel_core::kernel::{self, Affine, Nest};
use tensel_core::scalar::ScalarType;

use crate::fused::Target;
use crate::launch::{Launch, Method, Preparation};
use crate::loops::{self, Point, even_part};
use crate::memory::{self, Buffer, Scratch, cast};
use crate::outlet::{Drain, Outlet};
use crate::simd::Steps;
use crate::simd::product::Floats;
use crate::team::{self, Team};
use factors::Factors;
pub use factors::fits_a_word;
use pack::Panel;
use tiles::Multiplication;

/// The bytes of a panel that are used for many rows before the depth goes on. They stay in the
/// second-level cache.
const PANEL_BYTES: usize = 288 << 10;
/// The rows of an unpacked factor that are streamed side by side.
const STREAMS: usize = 48;
/// The work that makes the cost of starting an item negligible.
const ITEM_CYCLES: usize = 50_000;

pub struct Contraction {
    operands: [usize; 2],
    /// Whether each factor may be read past its end, to fill a lane or a vector.
    overruns: [bool; 2],
    extents: Vec<usize>,
    groups: Vec<usize>,
    rows: Vec<usize>,
    column: usize,
    rhs_address: Affine,
    factors: Factors,
    panels: Panels,
    blocking: Blocking,
    outlet: Outlet,
}

/// Where the panels of the right factor come from.
enum Panels {
    /// A constant was packed in advance. This numbers the groups that have panels of their own.
    Packed(Buffer, Affine),
    /// Each thread packs what it needs as it goes.
    Packing,
    /// Too few rows use them to repay packing, so they are read where they lie, this far apart.
    InPlace(usize),
}

/// How a group is divided. An item of work is a block of rows times a span of panels.
#[derive(Clone, Copy)]
struct Blocking {
    /// The lanes across a panel.
    width: usize,
    panels: usize,
    span: usize,
    rows: usize,
    blocks: usize,
    /// The rows of a tile, and of the tallest block.
    tall: usize,
    height: usize,
    steps: usize,
    /// Whether consecutive items share rows, and not panels.
    keeps_rows: bool,
}

impl Contraction {
    pub fn new(
        preparation: &mut Preparation,
        nest: &Nest,
        contraction: &kernel::Contraction,
    ) -> Result<Option<Self>> {
        let kernel::Contraction { lhs, rhs, rows, columns, .. } = contraction;
        let extents = nest.extents.clone();
        let widest = |loops: &[usize]| loops.iter().copied().max_by_key(|&l| extents[l].min(16));
        // Columns should be what the result is contiguous along, unless that wastes a packed constant.
        let width = |loops: &[usize]| {
            widest(loops).map_or(0, |l| extents[l].min(16) + usize::from(l + 1 == nest.outer))
        };
        let is_planar = rows.last().is_some_and(|&l| l + 1 == nest.outer && lhs.access.address.steps[l] == 1);
        let margin = usize::from(preparation.is_constant(rhs.access.operand) && !is_planar) * 4;
        let swaps = lhs.access.guards.is_empty() && width(rows) > width(columns) + margin;
        let (lhs, rhs, rows, columns) =
            if swaps { (rhs, lhs, columns, rows) } else { (lhs, rhs, rows, columns) };
        let Some(column) = widest(columns) else { return Ok(None) };
        let Some(mut factors) = Factors::new(preparation, nest, [lhs, rhs], column)? else { return Ok(None) };

        let (level, steps, row_count) =
            (preparation.level, &rhs.access.address.steps, loops::points(rows, &extents));
        let (lanes, depth) = (level.vector_bytes() / 4, factors.depth.len());
        let is_constant = preparation.is_constant(rhs.access.operand);
        let lies_in_panels = nest.body[rhs.load].ty == ScalarType::F32
            && steps[column] == 1
            && nest.inner().len() == 1
            && steps[nest.outer] > 0;
        let in_place =
            !is_constant && lies_in_panels && (row_count <= 24 || steps[nest.outer] <= 4 * lanes as i64);
        let most = if (7..=8).contains(&row_count) { tiles::widest(level) - 1 } else { tiles::widest(level) };
        let vectors = even_part((extents[column] * factors.lanes).div_ceil(lanes), most.max(2));
        let groups: Vec<usize> = (0..nest.outer).filter(|l| *l != column && !rows.contains(l)).collect();
        let streams = in_place && steps[nest.outer] > 4 * lanes as i64;
        if streams {
            factors.multiply = tiles::multiply::<Floats<true>>;
        }
        let shape = [loops::points(&groups, &extents), row_count, extents[column] * factors.lanes, depth];
        let blocking =
            Blocking::new(shape, [tiles::tallest(level, vectors), vectors * lanes], is_constant, streams);
        let mut contraction = Self {
            operands: [lhs, rhs].map(|factor| factor.access.operand),
            overruns: [factors.staging.is_none() && nest.body[lhs.load].ty != ScalarType::F32, !in_place],
            outlet: Outlet::new(
                preparation,
                nest,
                rows,
                (column, blocking.width / factors.lanes),
                factors.sums,
            )?,
            rows: rows.clone(),
            rhs_address: rhs.access.address.clone(),
            panels: if in_place { Panels::InPlace(steps[nest.outer] as usize) } else { Panels::Packing },
            extents,
            groups,
            column,
            factors,
            blocking,
        };
        if is_constant {
            contraction.pack_in_advance(preparation)?;
        }
        Ok(Some(contraction))
    }

    /// The parts of the depth.
    fn slices(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let (depth, steps) = (self.factors.depth.len(), self.blocking.steps);
        Steps::new(depth, steps).map(move |first| first..depth.min(first + steps))
    }

    /// The lanes that one slice of a panel takes, with its row of corrections.
    fn slice_len(&self) -> usize {
        (self.blocking.steps + 1) * self.blocking.width
    }

    fn panel_len(&self) -> usize {
        self.factors.depth.len().div_ceil(self.blocking.steps) * self.slice_len()
    }

    /// The columns of a whole panel.
    fn breadth(&self) -> usize {
        self.blocking.width >> self.factors.lanes.ilog2()
    }

    fn columns(&self, point: &[usize]) -> usize {
        self.breadth().min(self.extents[self.column] - point[self.column])
    }

    fn pack(&self, launch: &Launch, point: &[usize], steps: Range<usize>, to: &[Cell<i32>]) {
        let (from, origin) = (launch.operand(self.operands[1]), self.rhs_address.at(point));
        let panel =
            Panel { from, origin, steps, columns: self.columns(point), to, pitch: self.blocking.width };
        self.factors.packer.pack(launch.level, &panel);
    }

    fn pack_in_advance(&mut self, preparation: &mut Preparation) -> Result<()> {
        let own: Vec<usize> =
            self.groups.iter().copied().filter(|&l| self.rhs_address.steps[l] != 0).collect();
        let (mut numbering, mut count) =
            (Affine { offset: 0, steps: vec![0; self.extents.len()] }, self.blocking.panels);
        for &l in own.iter().rev() {
            (numbering.steps[l], count) = (count as i64, count * self.extents[l]);
        }
        let packed = Buffer::of::<i32>(count * self.panel_len())?;
        preparation.with_constants(|launch, team| {
            team.run(count, count * self.panel_len(), &|_, tasks| {
                let mut point: Point = smallvec![0; self.extents.len()];
                for panel in tasks.flatten() {
                    loops::place(&mut point, &own, &self.extents, panel / self.blocking.panels);
                    point[self.column] = panel % self.blocking.panels * self.breadth();
                    for (slice, steps) in self.slices().enumerate() {
                        self.pack(
                            launch,
                            &point,
                            steps,
                            &packed.cells()[panel * self.panel_len() + slice * self.slice_len()..],
                        );
                    }
                }
            });
        })?;
        self.panels = Panels::Packed(packed, numbering);
        Ok(())
    }
}

impl Blocking {
    fn new(
        [groups, rows, columns, depth]: [usize; 4],
        [tall, width]: [usize; 2],
        is_packed: bool,
        streams: bool,
    ) -> Self {
        let (panels, threads) = (columns.div_ceil(width), team::threads());
        let steps = even_part(depth, if streams { STREAMS } else { PANEL_BYTES / 4 / width });
        // A thread that keeps to its rows finds them in its own cache, where the kernel before left them. It needs
        // all of the right factor there too.
        let keeps_rows = is_packed && rows >= 24 * threads && columns * depth * 4 <= PANEL_BYTES;
        let span = match () {
            () if keeps_rows => panels,
            () if streams => even_part(panels, (1024 / width).min(panels.div_ceil(threads))),
            () => 1,
        };
        let cycles = (groups * columns).saturating_mul(rows).saturating_mul(depth + 8) / 32;
        let items = (cycles / (threads * ITEM_CYCLES)).clamp(1, 8) * threads;
        let blocks_wanted = items.div_ceil(groups * panels.div_ceil(span));
        let most = match () {
            () if streams => rows.min(48),
            () if keeps_rows => ((24 << 10) / (4 * depth)).clamp(24, 192).min(rows / blocks_wanted),
            () => (rows / blocks_wanted).min(192),
        };
        let blocks = rows.div_ceil(most.max(tall)).next_multiple_of(if keeps_rows { threads } else { 1 });
        let mut blocking = Self { width, panels, span, rows, blocks, tall, height: 0, steps, keeps_rows };
        blocking.height = (0..blocks).map(|block| blocking.block(block).len()).max().unwrap_or(0);
        blocking
    }

    /// The rows of a block. All but the last have whole tiles, as evenly as that allows. It may be empty.
    fn block(&self, block: usize) -> Range<usize> {
        let first = |block: usize| match block < self.blocks {
            true => {
                ((block * self.rows / self.blocks + self.tall / 2) / self.tall * self.tall).min(self.rows)
            }
            false => self.rows,
        };
        first(block)..first(block + 1)
    }
}

impl Method for Contraction {
    fn name(&self) -> &'static str {
        "tiled product"
    }

    fn workspace(&self) -> usize {
        self.factors.staging.as_ref().map_or(0, |staging| staging.bytes)
    }

    fn needs_slack(&self, operand: usize) -> bool {
        self.outlet.addend() == Some(operand)
            || (0..2).any(|side| self.overruns[side] && self.operands[side] == operand)
    }

    fn run(&self, launch: &Launch, team: &mut Team) {
        self.outlet.refresh(launch, team);
        if let Some(staging) = &self.factors.staging {
            staging.run(launch, team, launch.workspace);
        }
        let Blocking { width, panels, span, rows, blocks, keeps_rows, .. } = self.blocking;
        let (groups, spans) = (loops::points(&self.groups, &self.extents), panels.div_ceil(span));
        let cycles =
            (groups * panels * width).saturating_mul(rows + 8).saturating_mul(self.factors.depth.len() + 16)
                / 32;
        team.run(groups * blocks * spans, cycles, &|scratch, tasks| {
            let mut worker = Worker::new(self, launch, scratch);
            for item in tasks.flatten() {
                let (group, item) = loops::divided(item, blocks * spans);
                let (block, first) = if keeps_rows {
                    loops::divided(item, spans)
                } else {
                    let (first, block) = loops::divided(item, blocks);
                    (block, first)
                };
                worker.multiply(group, block, first * span..panels.min((first + 1) * span));
            }
        });
    }
}

struct Worker<'a> {
    of: &'a Contraction,
    launch: &'a Launch<'a>,
    drain: Drain<'a>,
    point: Point,
    /// The latest block and its rows, with their offsets in the first group and the first of those.
    block: (usize, Range<usize>),
    row_offsets: &'a [Cell<usize>],
    listed_at: i64,
    /// The sums so far, between slices of the depth.
    partial: &'a [Cell<i32>],
    /// The slice of a panel that was packed last, and its origin and first step.
    packed: &'a [Cell<i32>],
    packed_from: Option<(i64, usize, usize)>,
}

impl<'a> Worker<'a> {
    fn new(of: &'a Contraction, launch: &'a Launch<'a>, scratch: &'a Scratch) -> Self {
        let Blocking { width, span, height, steps, .. } = of.blocking;
        Self {
            of,
            launch,
            drain: of.outlet.open(launch, scratch, height),
            point: smallvec![0; of.extents.len()],
            block: (usize::MAX, 0..0),
            row_offsets: scratch.take(height),
            listed_at: 0,
            partial: scratch.take(if steps < of.factors.depth.len() { span * height * width } else { 0 }),
            packed: scratch.take(if let Panels::Packed(..) = of.panels { 0 } else { of.slice_len() }),
            packed_from: None,
        }
    }

    /// A slice of the panel at the current point, and the distance between its rows.
    fn panel(&mut self, number: usize, slice: usize, steps: Range<usize>) -> (&'a [Cell<i32>], usize) {
        let (of, point) = (self.of, &self.point);
        match &of.panels {
            Panels::Packed(buffer, groups) => (
                &buffer.cells()
                    [(groups.at(point) as usize + number) * of.panel_len() + slice * of.slice_len()..],
                of.blocking.width,
            ),
            &Panels::InPlace(pitch) => {
                let start = of.rhs_address.at(point) as usize + steps.start * pitch;
                let (panel, width) = (&self.launch.operand(of.operands[1])[start..], of.blocking.width);
                if (steps.len() - 1) * pitch + width <= panel.len() {
                    return (panel, pitch);
                }
                // Whole vectors would run past the end of a borrowed operand.
                let columns = of.columns(point);
                for row in 0..steps.len() {
                    memory::copy(&self.packed[row * width..][..columns], &panel[row * pitch..][..columns]);
                }
                (self.packed, width)
            }
            Panels::Packing => {
                let key = (of.rhs_address.at(point), number, slice);
                if self.packed_from.replace(key) != Some(key) {
                    of.pack(self.launch, point, steps, self.packed);
                }
                (self.packed, of.blocking.width)
            }
        }
    }

    fn multiply(&mut self, group: usize, block: usize, panels: Range<usize>) {
        let (of, launch) = (self.of, self.launch);
        let (Factors { multiply, staging, row_address, depth, packer, .. }, width) =
            (&of.factors, of.blocking.width);
        if self.block.0 != block {
            self.block = (block, of.blocking.block(block));
            loops::place(&mut self.point, &of.groups, &of.extents, 0);
            loops::place(&mut self.point, &of.rows, &of.extents, self.block.1.start);
            loops::list(
                &self.row_offsets[..self.block.1.len()],
                row_address,
                &self.point,
                &of.rows,
                &of.extents,
            );
            self.listed_at = row_address.at(&self.point);
        }
        let (rows, lhs) = (
            self.block.1.clone(),
            if staging.is_some() { launch.workspace.cells() } else { launch.operand(of.operands[0]) },
        );
        if rows.is_empty() {
            return;
        }
        loops::place(&mut self.point, &of.groups, &of.extents, group);
        let (row_offsets, group_offset) =
            (&self.row_offsets[..rows.len()], (row_address.at(&self.point) - self.listed_at) as usize);
        let ahead = match of.panels {
            Panels::Packed(..) => of.slice_len(),
            Panels::InPlace(_) => width,
            Panels::Packing => 0,
        };
        for (slice, steps) in of.slices().enumerate() {
            for number in panels.clone() {
                self.point[of.column] = number * of.breadth();
                let ((panel, panel_pitch), columns) =
                    (self.panel(number, slice, steps.clone()), of.columns(&self.point));
                let (is_first, is_last) = (steps.start == 0, steps.end == depth.len());
                let partial = if is_first && is_last {
                    &[]
                } else {
                    &self.partial[(number - panels.start) * rows.len() * width..]
                };
                let plain = || {
                    Target::plain(
                        cast(partial),
                        width,
                        (columns * of.factors.lanes).next_multiple_of(launch.level.vector_bytes() / 4),
                    )
                };
                let outlet =
                    if is_first || is_last { self.drain.target(&self.point, columns) } else { plain() };
                let (start, start_pitch) = if is_first { (outlet.bias(), 0) } else { (partial, width) };
                let correction = if packer.excess == 0 { &[] } else { &panel[steps.len() * width..] };
                let (target, steps) = (if is_last { outlet } else { plain() }, steps.clone());
                multiply(
                    launch.level,
                    &Multiplication {
                        lhs,
                        rows: row_offsets,
                        offset: group_offset,
                        depth,
                        steps,
                        panel,
                        panel_pitch,
                        ahead,
                        start,
                        start_pitch,
                        correction,
                        target,
                    },
                );
                if is_last {
                    self.drain.flush(&self.point, rows.len(), columns);
                }
            }
        }
    }
}
