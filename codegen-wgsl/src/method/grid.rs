//! The method that runs any nest: each invocation takes a tile of outer points, and either walks all the
//! inner points or shares them with a few others, its *lanes*.
//!
//! With the sizes that `schedule` picks, this is the vectorized map, the resize, the register-tiled
//! pooling window and the row reduction.

use tensel_core::Result;
use tensel_core::body::NodeId;
use tensel_core::kernel::{Nest, Source, Usage};

use super::Method;
use crate::planner::Planner;
use crate::shader::{Action, FoldGroup, Outputs, Point, Shader, State};

/// How many lanes' states each lane merges between two barriers.
const EXCHANGE_RADIX: usize = 16;

pub(crate) struct Grid {
    pub(super) name: &'static str,
    pub(super) workgroup_size: usize,
    /// For each loop, how many neighbouring points an invocation takes at once. Inner ones divide their loop.
    pub(super) tile: Vec<usize>,
    /// How many invocations share the inner points of a tile: a power of two.
    pub(super) lanes: usize,
    /// Whether those are neighbours. If not, neighbours take neighbouring outer tiles.
    pub(super) lanes_adjacent: bool,
    /// How many inner tiles a lane takes in one trip.
    pub(super) unroll: usize,
    pub(super) trips: usize,
    pub(super) parts: usize,
}

impl Method for Grid {
    fn trips(&self) -> usize {
        self.trips
    }

    fn parts(&self) -> usize {
        self.parts
    }

    fn write(&self, planner: &mut Planner, nest: &Nest) -> Result<()> {
        let workgroups = self.tiles(nest, 0..nest.outer).div_ceil(self.workgroup_size / self.lanes);
        planner.dispatch(self.name, [workgroups, self.workgroup_size], |shader| self.main(shader, nest))
    }
}

impl Grid {
    /// How many tiles cover `loops`.
    pub(super) fn tiles(&self, nest: &Nest, loops: std::ops::Range<usize>) -> usize {
        loops.map(|l| nest.extents[l].div_ceil(self.tile[l])).product()
    }

    fn main(&self, shader: &mut Shader, nest: &Nest) {
        let mut points = self.outer_points(shader, nest);
        let groups = FoldGroup::all(nest);
        let words = groups.iter().filter(|_| self.lanes > 1).map(FoldGroup::words).max().unwrap_or(0);
        let exchange = (self.lanes > self.shuffled_lanes(shader))
            .then(|| shader.workgroup_array("exchange", "u32", words * points.len() * self.workgroup_size));
        for group in &groups {
            if group.is_ordered() {
                self.fold_in_order(shader, nest, group, &mut points);
                continue;
            }
            let mut states = self.fold(shader, nest, group, &points);
            self.shuffle(shader, group, &mut states);
            if let Some(exchange) = &exchange {
                self.exchange(shader, group, exchange, &mut states);
            }
            points.iter_mut().zip(states).for_each(|(point, state)| group.finish(shader, point, &state));
        }

        let (sweeping, once) = (Outputs::of(nest, true), Outputs::of(nest, false));
        let updates = nest
            .stores
            .iter()
            .any(|store| shader.kernel.operands[store.access.operand].usage == Usage::Update);
        if !sweeping.is_empty() {
            shader.hoist(nest, &points, once.nodes());
            self.walk(shader, nest, &points, sweeping.nodes(), |shader, starts| {
                let inner: Vec<Point> = starts.iter().flat_map(|start| start.spread(nest.inner())).collect();
                let all = points
                    .iter()
                    .flat_map(|outer| inner.iter().map(|inner| outer.joined(inner, nest.inner())));
                shader.output(nest, &sweeping, &all.collect::<Vec<_>>());
            });
            if updates && self.lanes > 1 && !once.is_empty() {
                shader.line("storageBarrier();");
            }
        }
        if !once.is_empty() {
            shader.only_if((self.lanes > 1).then_some("lane == 0u"), |shader| {
                shader.output(nest, &once, &points)
            });
        }
    }

    fn outer_points(&self, shader: &mut Shader, nest: &Nest) -> Vec<Point> {
        let (tiles, per_group) = (self.tiles(nest, 0..nest.outer), self.workgroup_size / self.lanes);
        let (mut number, mut inside) = ("tile".to_owned(), None);
        if self.lanes == 1 {
            shader.line("let tile = group * WORKGROUP_SIZE + local;");
            shader.return_unless_below("tile", tiles);
        } else {
            let (radix, [slot, lane]) =
                if self.lanes_adjacent { (self.lanes, ['/', '%']) } else { (per_group, ['%', '/']) };
            shader.line(format_args!("let tile = group * {per_group}u + local {slot} {radix}u;"));
            shader.line(format_args!("let lane = local {lane} {radix}u;"));
            // Invocations with nothing to do must still reach the barriers.
            (number, inside) = shader.clamp("tile", tiles.next_multiple_of(per_group), tiles);
        }
        let mut start =
            shader.tile_at(&number, &(0..nest.outer).collect::<Vec<_>>(), &nest.extents, &self.tile);
        start.conditions.extend(inside);
        start.spread(0..nest.outer)
    }

    fn needs_loop(&self, shader: &Shader, nest: &Nest) -> bool {
        nest.segments.is_some() || shader.checks(self.tiles(nest, nest.inner()) > self.lanes * self.unroll)
    }

    /// Writes the loop over this lane's inner tiles. `trip` gets the first point of each tile of one trip.
    fn walk(
        &self,
        shader: &mut Shader,
        nest: &Nest,
        points: &[Point],
        roots: Vec<NodeId>,
        trip: impl FnOnce(&mut Shader, &[Point]),
    ) {
        let (tiles, stride, loops) =
            (self.tiles(nest, nest.inner()), self.lanes * self.unroll, self.needs_loop(shader, nest));
        let mut first = if self.lanes > 1 { "lane" } else { "0u" }.to_owned();
        let mut end = String::new();
        if loops {
            shader.hoist(nest, points, roots);
            end = shader.number(tiles);
            if let Some(positions) = nest.segments {
                shader.expose("positions", positions, Action::Load(1));
                let per_entry = shader.number(tiles / nest.extents[nest.outer]);
                let segment = points[0].coordinates[0].number.as_deref().unwrap_or("0u");
                first = format!("positions_load1({segment}) * {per_entry} + {first}");
                end = shader.bind("end", format!("positions_load1({segment} + 1u) * {per_entry}"));
            }
            shader.line(format_args!("for (var trip = {first}; trip < {end}; trip += {stride}u) {{"));
            first = "trip".into();
        }
        let inner: Vec<usize> = nest.inner().collect();
        let starts = (0..self.unroll).map(|turn| {
            let number = if turn == 0 {
                first.clone()
            } else {
                shader.bind("n", format!("{first} + {}u", turn * self.lanes))
            };
            let bound = match loops {
                false => (turn + 1) * self.lanes,
                true if turn == 0 || (nest.segments.is_none() && tiles.is_multiple_of(stride)) => tiles,
                true => usize::MAX,
            };
            let (clamped, mut inside) = shader.clamp(&number, bound, tiles);
            if nest.segments.is_some() && turn > 0 {
                inside = Some(shader.bind("ok", format!("{number} < {end}")));
            }
            let mut start = shader.tile_at(&clamped, &inner, &nest.extents, &self.tile);
            start.conditions.extend(inside);
            start
        });
        let starts: Vec<Point> = starts.collect();
        trip(shader, &starts);
        if loops {
            shader.line("}");
        }
    }

    /// This lane's state for each of `points`.
    fn fold(&self, shader: &mut Shader, nest: &Nest, group: &FoldGroup, points: &[Point]) -> Vec<State> {
        let loops = self.needs_loop(shader, nest);
        let running: Vec<State> =
            points.iter().filter(|_| loops).map(|_| shader.variables(&group.identity())).collect();
        let mut states = Vec::new();
        self.walk(shader, nest, points, group.terms(), |shader, starts| {
            let last = nest.extents.len() - 1;
            for point in points {
                // Row by row, since a row's total is shared by the windows above and below.
                let rows = starts.iter().flat_map(|start| start.spread(nest.outer..last)).map(|row| {
                    let valid = shader.all_of(&row.conditions);
                    let terms = row
                        .spread([last])
                        .into_iter()
                        .map(|inner| group.term(shader, &point.joined(&inner, nest.inner())));
                    let terms = terms.collect();
                    let total = group.merge_all(shader, terms);
                    group.masked(shader, total, valid.as_deref())
                });
                let rows = rows.collect();
                states.push(group.merge_all(shader, rows));
            }
            running
                .iter()
                .zip(&states)
                .for_each(|(variables, state)| group.accumulate(shader, variables, state));
        });
        if loops { running.iter().map(|variables| shader.read_all(variables)).collect() } else { states }
    }

    fn fold_in_order(&self, shader: &mut Shader, nest: &Nest, group: &FoldGroup, points: &mut [Point]) {
        let inits: Vec<NodeId> = group.folds().map(|fold| fold.init).collect();
        let running = points.iter().map(|point| {
            let inits = shader.values(nest, point, &inits);
            shader.variables(&inits)
        });
        let running: Vec<State> = running.collect();
        self.walk(shader, nest, points, group.terms(), |shader, starts| {
            for (point, variables) in points.iter().zip(&running) {
                let mut state = shader.read_all(variables);
                for inner in starts[0].spread(nest.inner()) {
                    let mut point = point.joined(&inner, nest.inner());
                    group.make_known(&mut point, &state, Source::Accumulator);
                    state = shader.values(nest, &point, &group.terms());
                }
                shader.assign_all(variables, &state);
            }
        });
        for (point, variables) in points.iter_mut().zip(&running) {
            group.make_known(point, &shader.read_all(variables), Source::Folded);
        }
    }

    /// How many lanes can merge their states with no barrier.
    fn shuffled_lanes(&self, shader: &Shader) -> usize {
        if self.lanes_adjacent { self.lanes.min(shader.target.subgroup_size) } else { 1 }
    }

    fn shuffle(&self, shader: &mut Shader, group: &FoldGroup, states: &mut [State]) {
        for round in 0..self.shuffled_lanes(shader).ilog2() {
            for state in &mut *states {
                let words = group.to_words(state);
                let other = group
                    .read(shader, |word| format!("subgroupShuffleXor({}, {}u)", words[word], 1 << round));
                *state = group.merge(shader, state, &other);
            }
        }
    }

    /// Merges the states of all lanes through workgroup memory. Every lane gets the same bits.
    fn exchange(&self, shader: &mut Shader, group: &FoldGroup, array: &str, states: &mut [State]) {
        let spacing = if self.lanes_adjacent { 1 } else { self.workgroup_size / self.lanes };
        let place = |point: usize, word: usize| (point * group.words() + word) * self.workgroup_size;
        let mut merged = self.shuffled_lanes(shader);
        while merged < self.lanes {
            let (radix, distance) = (EXCHANGE_RADIX.min(self.lanes / merged), merged * spacing);
            if merged > self.shuffled_lanes(shader) || group.members[0] > 0 {
                shader.line("workgroupBarrier();");
            }
            for (point, state) in states.iter().enumerate() {
                for (word, value) in group.to_words(state).iter().enumerate() {
                    shader.line(format_args!("{array}[local + {}u] = {value};", place(point, word)));
                }
            }
            shader.line("workgroupBarrier();");
            let first = shader.bind("n", format!("local & ~{}u", (radix - 1) * distance));
            for (point, state) in states.iter_mut().enumerate() {
                let read = |peer| {
                    group.read(shader, |word| {
                        format!("{array}[{first} + {}u]", place(point, word) + peer * distance)
                    })
                };
                let peers = (0..radix).map(read).collect();
                *state = group.merge_all(shader, peers);
            }
            merged *= radix;
        }
    }
}
