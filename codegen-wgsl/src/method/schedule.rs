//! Picks the sizes of a [`Grid`] from the strides of a nest.

use tensel_core::kernel::{Access, Kernel, Nest, Structure};

use super::{Grid, accesses, dividing_tile};
use crate::Target;
use crate::shader::{FoldGroup, VECTOR_BYTES, loop_trips};

/// An odd loop up to this long, such as over the colours of a pixel, goes into a tile whole.
pub(crate) const SHORT_LOOP: usize = 7;
/// A window of more points than this is shared among lanes.
const LARGEST_WINDOW: usize = 1024;
/// The outputs of overlapping windows that one invocation keeps in registers.
const MOST_WINDOW_OUTPUTS: usize = 32;
/// The inner tiles that a lane loads at once, to keep enough of them on their way from memory.
const TILES_IN_FLIGHT: usize = 4;
/// When lanes lie across the rows, at least this many neighbours still take neighbouring columns.
const LEAST_COLUMNS: usize = 8;
/// A second dispatch costs about as much as this many trips of a lane.
const TRIPS_WORTH_SPLITTING: usize = 32;

/// How many points along loop `l` fill the vectors of the accesses that it moves through in order.
pub(crate) fn vector_len(kernel: &Kernel, nest: &Nest, l: usize) -> usize {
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
            workgroup_size: target.workgroup_size(),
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

    /// The outer points in a tile.
    fn outputs(&self, nest: &Nest) -> usize {
        self.tile[..nest.outer].iter().product()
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
        let budget = self.target.tuning().unrolled_terms;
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
        if grid.tile[last] < wanted && extent <= SHORT_LOOP && !self.kernel.dynamic {
            grid.tile[last] = extent;
            if last > fixed {
                // Enough of the loop before it to fill whole vectors again.
                let filling = wanted.min(4) / dividing_tile(self.kernel, extent, wanted.min(4));
                grid.tile[last - 1] = dividing_tile(self.kernel, nest.extents[last - 1], filling);
            }
        }
    }

    /// Doubles the tile along loop `l` up to `most`, while enough invocations are left to fill the device.
    fn widen(&self, grid: &mut Grid, l: usize, most: usize) {
        let invocations = |grid: &Grid| grid.tiles(self.nest, 0..self.nest.outer);
        while 2 * grid.tile[l] <= most.min(self.nest.extents[l])
            && invocations(grid) >= self.target.tuning().saturation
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
            let most = if gathers { 8 } else { 4 } / grid.points();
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
        for (most, &l) in [2, 4, 8].into_iter().flat_map(|most| sliding.iter().map(move |l| (most, l))) {
            if grid.outputs(nest) < MOST_WINDOW_OUTPUTS {
                self.widen(grid, l, most);
            }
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
        let (nest, last) = (self.nest, self.nest.extents.len() - 1);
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
        grid.lanes = self.lanes(grid);

        let each = grid.tiles(nest, nest.inner()).div_ceil(grid.lanes);
        let unrolls =
            [each, TILES_IN_FLIGHT].into_iter().filter(|&unroll| unroll <= each.min(2 * TILES_IN_FLIGHT));
        let affordable =
            unrolls.filter(|unroll| !self.kernel.dynamic && self.affords(grid.points() * unroll));
        grid.unroll = affordable.max().unwrap_or(1);
        let idle = self.target.tuning().saturation / (grid.tiles(nest, 0..nest.outer) * grid.lanes);
        if each > TRIPS_WORTH_SPLITTING && idle >= 2 && nest.segments.is_none() {
            grid.parts = (2 * idle).min(each / (2 * TILES_IN_FLIGHT));
        }
    }

    /// Doubles the lanes for as long as there is a reason to.
    fn lanes(&self, grid: &Grid) -> usize {
        let (nest, tuning, groups) = (self.nest, self.target.tuning(), FoldGroup::all(self.nest));
        let (outputs, tiles) = (grid.tiles(nest, 0..nest.outer), grid.tiles(nest, nest.inner()));
        let words = groups.iter().map(FoldGroup::words).max().unwrap_or(1) * grid.outputs(nest);
        if tuning.coalesced == 1 || 4 * words * grid.workgroup_size > self.target.workgroup_bytes {
            return 1;
        }
        let columns = if grid.lanes_adjacent { 1 } else { outputs.next_power_of_two().min(LEAST_COLUMNS) };
        let wants_more = |lanes: usize| {
            let each = tiles.div_ceil(lanes);
            let is_long = each > TILES_IN_FLIGHT;
            let is_scattered = lanes < tuning.coalesced && (is_long || (lanes < 4 && grid.points() > 1));
            // A row that fits the lanes' registers is loaded once for all stages.
            let is_reloaded = is_long && groups.len() > 1;
            let is_idle = outputs * lanes < tuning.saturation && each > 2;
            is_idle || (grid.lanes_adjacent && (is_scattered || is_reloaded))
        };
        let mut lanes = 1;
        while 2 * lanes <= tiles.min(grid.workgroup_size / columns) && wants_more(lanes) {
            lanes *= 2;
        }
        // A dynamic kernel has only a few size classes.
        if self.kernel.dynamic { 1 << (lanes.ilog2() / 4 * 4) } else { lanes }
    }
}
