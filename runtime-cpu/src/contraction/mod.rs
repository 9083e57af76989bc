//! Matrix products and convolutions.
//!
//! The columns are one loop of the right factor, cut into panels a few vectors wide. The rows are all the
//! loops of the left factor, run together. Every other outer loop picks a separate product: a *group*.

mod blocking;
mod factors;
pub mod pack;
pub mod tiles;
mod worker;

use std::cell::Cell;
use std::ops::Range;

use smallvec::smallvec;
use tensel_core::Result;
use tensel_core::kernel::{self, Affine, Nest};
use tensel_core::scalar::ScalarType;

use crate::launch::{Launch, Method, Preparation};
use crate::loops::{self, Point, even_part};
use crate::memory::Buffer;
use crate::outlet::Outlet;
use crate::simd::Steps;
use crate::simd::product::Floats;
use crate::team::Team;
use blocking::Blocking;
use factors::Factors;
pub use factors::fits_a_word;
use pack::Panel;
use worker::Worker;

pub struct Contraction {
    operands: [usize; 2],
    /// Whether the left factor may be read past its end, to fill a lane.
    overruns: bool,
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
            overruns: factors.staging.is_none() && factors.packer.has_gaps(),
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

impl Method for Contraction {
    fn name(&self) -> &'static str {
        "tiled product"
    }

    fn workspace(&self) -> usize {
        self.factors.staging.as_ref().map_or(0, |staging| staging.bytes)
    }

    fn needs_slack(&self, operand: usize) -> bool {
        self.outlet.addend() == Some(operand) || (self.overruns && self.operands[0] == operand)
    }

    fn run(&self, launch: &Launch, team: &mut Team) {
        self.outlet.refresh(launch, team);
        if let Some(staging) = &self.factors.staging {
            staging.run(launch, team, launch.workspace);
        }
        let Blocking { width, panels, rows, .. } = self.blocking;
        let (groups, items) = (loops::points(&self.groups, &self.extents), self.blocking.items());
        let cycles =
            (groups * panels * width).saturating_mul(rows + 8).saturating_mul(self.factors.depth.len() + 16)
                / 32;
        team.run(groups * items, cycles, &|scratch, tasks| {
            let mut worker = Worker::new(self, launch, scratch);
            for item in tasks.flatten() {
                let (group, item) = loops::divided(item, items);
                let (block, panels) = self.blocking.item(item);
                worker.multiply(group, block, panels);
            }
        });
    }
}
