//! Picks the sizes of a [`Grid`] from the strides of a nest.

use tensel_core::kernel::{Access, Kernel, Nest, Structure};

use super::{Grid, accesses, dividing_tile, knob};
use crate::Target;
use crate::shader::{FoldGroup, VECTOR_BYTES, loop_trips};

/// An odd loop up to this long, such as over the colours of a pixel, goes into a tile whole.
const SHORT_LOOP: usize = 7;
/// A window of more points than this is shared among lanes.
const LARGEST_WINDOW: usize = 1024;
/// A second dispatch costs about as much as this many trips of a lane.
const TRIPS_WORTH_SPLITTING: usize = 32;

/// How many points along loop `l` fill the vectors of the accesses that it moves through in order.
pub(super) fn vector_len(kernel: &Kernel, nest: &Nest, l: usize) -> usize {
    let size = |access: &Access| {
        (access.address.steps[l].abs() == 1).then(|| kernel.operands[access.operand].ty.size())
    };
    let filling_widest = accesses(nest).filter_map(size).max().map_or(1, |widest| VECTOR_BYTES / widest);
    let filling_words = nest.stores.iter().filter_map(|store| size(&store.access)).map(|size| 4 / size);
    filling_words.fold(filling_widest, usize::max)
}

impl Grid {
    pub fn new(kernel: &Kernel, nest: &Nest, target: &Target) -> Self {
        let mut grid = Self {
            name: "map",
            workgroup_size: knob("K_WG", target.workgroup_size()),
            tile: vec![1; nest.extents.len()],
            lanes: 1,
            lanes_adjacent: true,
            unroll: 1,
            trips: 0,
            parts: 1,
        };
        let sizes = Sizes { kernel, nest, target };
        match kernel.structure(nest) {
            Structure::Relayout(_) => sizes.map(&mut grid, "relayout"),
            Structure::Map | Structure::Resample(..) => sizes.map(&mut grid, "map"),
            Structure::Ordered => grid.name = "ordered",
            Structure::Window(_) if sizes.is_plain_window() => sizes.window(&mut grid),
            _ => sizes.reduce(&mut grid),
        }
        let walks = FoldGroup::all(nest).len() + 1;
        let per_trip = 1 + grid.points() * grid.unroll * loop_trips(&nest.body);
        grid.trips = walks * per_trip * grid.tiles(nest, nest.inner()).div_ceil(grid.lanes * grid.unroll);
        grid
    }

    /// The points in a tile.
    fn points(&self) -> usize {
        self.tile.iter().product()
    }
}

struct Sizes<'a> {
    kernel: &'a Kernel,
    nest: &'a Nest,
    target: &'a Target,
}

impl Sizes<'_> {
    /// Whether a body is cheap enough to be written out for `points` points.
    fn affords(&self, points: usize) -> bool {
        let budget = knob("K_UNROLL", self.target.tuning().unrolled_terms);
        points <= budget
            && points * self.nest.body.len() <= 64 * budget
            && points * loop_trips(&self.nest.body) < self.target.loop_trips / 16
    }

    /// Gives each invocation whole vectors of the last outer loop.
    fn vectorize(&self, grid: &mut Grid) {
        let (nest, fixed) = (self.nest, usize::from(self.nest.segments.is_some()));
        let Some(last) = nest.outer.checked_sub(1).filter(|&last| last >= fixed) else { return };
        let (extent, wanted) = (nest.extents[last], vector_len(self.kernel, nest, last));
        if !self.affords(wanted) {
            return;
        }
        grid.tile[last] = if nest.extents.len() == 1 && extent > wanted && !self.kernel.dynamic {
            wanted
        } else {
            dividing_tile(self.kernel, extent, wanted)
        };
        if grid.tile[last] < wanted && extent <= knob("K_SHORT", SHORT_LOOP) && !self.kernel.dynamic {
            grid.tile[last] = extent;
            if last > fixed {
                let filling =
                    knob("K_FILL", wanted.min(4)) / dividing_tile(self.kernel, extent, wanted.min(4));
                grid.tile[last - 1] = dividing_tile(self.kernel, nest.extents[last - 1], filling.max(1));
            }
        }
    }

    /// Doubles the tile along loop `l` up to `most`, while enough invocations are left to fill the device.
    fn widen(&self, grid: &mut Grid, l: usize, most: usize) {
        let invocations = |grid: &Grid| grid.tiles(self.nest, 0..self.nest.outer);
        while 2 * grid.tile[l] <= most.min(self.nest.extents[l])
            && invocations(grid) >= knob("K_SAT", self.target.tuning().saturation)
            && self.affords(2 * grid.points())
            && !self.kernel.dynamic
        {
            grid.tile[l] *= 2;
        }
    }

    fn map(&self, grid: &mut Grid, name: &'static str) {
        grid.name = name;
        self.vectorize(grid);
        // Narrow accesses need more of them in flight, and gathers share their indices along other loops.
        let gathers = accesses(self.nest).any(|access| !access.gathers.is_empty());
        if let Some(l) = (0..self.nest.outer.saturating_sub(1)).rfind(|&l| grid.tile[l] == 1) {
            let most = knob("K_MAP", if gathers { 8 } else { 4 }) / grid.points();
            self.widen(grid, l, most);
        }
    }

    fn is_plain_window(&self) -> bool {
        let (outputs, terms) = (self.nest.outer_points(), self.nest.inner_points());
        terms <= LARGEST_WINDOW && (terms <= 32 || outputs >= self.target.tuning().saturation / 8)
    }

    /// Unrolls the window, and gives each invocation several outputs along the loops where windows overlap.
    fn window(&self, grid: &mut Grid) {
        let nest = self.nest;
        grid.name = "window";
        self.vectorize(grid);
        for l in nest.inner().rev() {
            if !self.affords(grid.points() * nest.extents[l]) || (self.kernel.dynamic && nest.extents[l] > 3)
            {
                break;
            }
            grid.tile[l] = nest.extents[l];
        }
        let Some(image) = self.leading_load() else { return };
        let steps = &image.address.steps;
        let slides = |l: usize, along: usize| {
            steps[l] != 0
                && steps[along] != 0
                && steps[l] % steps[along] == 0
                && (steps[l] / steps[along]).unsigned_abs() < grid.tile[along] as u64
        };
        let sliding: Vec<usize> =
            (0..nest.outer - 1).filter(|&l| nest.inner().any(|along| slides(l, along))).collect();
        for most in [2, 4, 8].into_iter().take(knob("K_SLIDE", 3)) {
            sliding.iter().for_each(|&l| {
                if grid.tile[..nest.outer].iter().product::<usize>() < knob("K_OUTS", 32) {
                    self.widen(grid, l, most)
                }
            });
        }
    }

    /// The load in the folds' terms that reaches the most memory.
    fn leading_load(&self) -> Option<&Access> {
        let nest = self.nest;
        let nodes = nest.body.needed_by(nest.folds.iter().map(|fold| fold.term));
        let loads = nodes.into_iter().filter_map(|node| nest.as_load(node));
        loads.filter(|load| nest.inner().any(|l| load.varies_with(l))).max_by_key(|load| {
            let gathered = load.gathers.iter().map(|gather| gather.extent);
            load.address.loops().map(|l| nest.extents[l]).chain(gathered).fold(1, usize::saturating_mul)
        })
    }

    /// Lanes lie along whichever of the outer and inner loops moves through memory in smaller steps.
    fn reduce(&self, grid: &mut Grid) {
        let (nest, tuning, last) = (self.nest, self.target.tuning(), self.nest.extents.len() - 1);
        grid.name = "reduce";
        let step = |l: usize| self.leading_load().map_or(0, |load| load.address.steps[l].unsigned_abs());
        let across = nest.outer > 0 && step(nest.outer - 1) != 0 && step(nest.outer - 1) < step(last);
        grid.lanes_adjacent = !across;
        if across {
            self.vectorize(grid);
        } else if nest.segments.is_none() || last > nest.outer {
            let wanted = vector_len(self.kernel, nest, last);
            grid.tile[last] =
                dividing_tile(self.kernel, nest.extents[last], if self.affords(wanted) { wanted } else { 1 });
        }

        let (outputs, groups) = (grid.tiles(nest, 0..nest.outer), FoldGroup::all(nest));
        let tiles = grid.tiles(nest, nest.inner());
        let state_bytes = 4
            * groups.iter().map(FoldGroup::words).max().unwrap_or(1)
            * grid.tile[..nest.outer].iter().product::<usize>();
        let most_lanes = match across {
            _ if state_bytes * grid.workgroup_size > self.target.workgroup_bytes || tuning.coalesced == 1 => {
                1
            }
            true => grid.workgroup_size / outputs.next_power_of_two().min(knob("K_WIDTH", 8)),
            false => grid.workgroup_size,
        };
        let unroll = knob("K_RU", 4);
        while 2 * grid.lanes <= most_lanes && 2 * grid.lanes <= tiles {
            let each = tiles.div_ceil(grid.lanes);
            let is_scattered = !across
                && grid.lanes < tuning.coalesced
                && (each > knob("K_EACH", 4) || (each > 1 && grid.lanes < 4 && grid.points() > 1));
            // A row that fits the lanes' registers is loaded once for all stages.
            let is_reloaded = groups.len() > 1 && !across && each > unroll;
            let is_idle = outputs * grid.lanes < knob("K_SAT", tuning.saturation) && each > 2;
            if !(is_scattered || is_reloaded || is_idle) {
                break;
            }
            grid.lanes *= 2;
        }
        if self.kernel.dynamic {
            grid.lanes = 1 << (grid.lanes.ilog2() / 4 * 4);
        }
        let each = tiles.div_ceil(grid.lanes);
        if !self.kernel.dynamic && self.affords(grid.points() * unroll) {
            grid.unroll = each.min(if each <= 2 * unroll && self.affords(grid.points() * each) {
                each
            } else {
                unroll
            });
        }
        if each > TRIPS_WORTH_SPLITTING && nest.segments.is_none() {
            grid.parts = (2 * knob("K_SAT", tuning.saturation) / (outputs * grid.lanes)).clamp(1, each / 8);
            if grid.parts < 4 {
                grid.parts = 1;
            }
        }
    }
}
