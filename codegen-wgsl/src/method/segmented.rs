//! Reductions over segments of any lengths, such as the rows of a sparse matrix.
//!
//! The *merge path* has one step for each entry and one for the end of each segment. Workgroups take equal
//! blocks of it and *walkers* equal parts of a block, so a row of a million entries and a million empty
//! rows are both shared evenly. What a walker or a block holds when it reaches its first end is its *head*,
//! and what it holds when it runs out of steps is its *tail*. Each head is joined with the tails before
//! it in a fixed order, with no atomics.
//!
//! A walker is one invocation for each *column*: each tile of the other outer loops.

use tensel_core::Result;
use tensel_core::kernel::{Kernel, Nest};
use tensel_core::scalar::ScalarType;

use super::schedule::vector_len;
use super::{Method, dividing_tile};
use crate::Target;
use crate::planner::Planner;
use crate::shader::{Action, FoldGroup, Outputs, Point, Shader, State, loop_trips};

pub(crate) struct MergePath<'a> {
    nest: &'a Nest,
    group: FoldGroup<'a>,
    positions: usize,
    tile: Vec<usize>,
    column_count: usize,
    /// The columns and the walkers of a workgroup.
    columns: usize,
    walkers: usize,
    walker_steps: usize,
    /// Whether a workgroup computes all its terms side by side, before it walks.
    shares_terms: bool,
}

impl<'a> MergePath<'a> {
    pub fn new(kernel: &Kernel, nest: &'a Nest, target: &Target) -> Option<Self> {
        let (positions, group) = (nest.segments?, FoldGroup::all(nest).pop()?);
        // Three dispatches cost more than the longest row that a small matrix can have.
        if nest.inner_points() <= target.tuning().saturation / 16 {
            return None;
        }
        let (mut tile, last) = (vec![1; nest.extents.len()], nest.outer - 1);
        if last > 0 {
            tile[last] = dividing_tile(kernel, nest.extents[last], vector_len(kernel, nest, last).min(4));
        }
        let (column_count, size) =
            (nest.outer_points() / nest.extents[0] / tile[last], target.workgroup_size().min(128));
        let columns = column_count.next_power_of_two().min(32);
        let by_segment = nest.varying(0..1);
        let shares_terms =
            nest.extents.len() == 2 && group.words() == 1 && !by_segment[group.terms()[0].index()];
        // An odd number of steps keeps the walkers in different banks.
        let walker_steps = if shares_terms { 7 } else { (4 * columns).clamp(8, 32) - 1 };
        let method = Self {
            nest,
            group,
            positions,
            tile,
            column_count,
            columns,
            walkers: size / columns,
            walker_steps,
            shares_terms,
        };
        (4 * (method.block_steps() + 1 + size * method.words()) <= target.workgroup_bytes).then_some(method)
    }

    fn block_steps(&self) -> usize {
        self.walkers * self.walker_steps
    }

    fn blocks(&self) -> usize {
        (self.nest.extents[0] + self.nest.extents[self.nest.outer]).div_ceil(self.block_steps())
    }

    /// The points of a column.
    fn points(&self) -> usize {
        self.tile[self.nest.outer - 1]
    }

    /// The words in the states of a column's points.
    fn words(&self) -> usize {
        self.points() * self.group.words()
    }

    fn points_per_entry(&self) -> usize {
        self.nest.inner_points() / self.nest.extents[self.nest.outer]
    }

    fn define_path(&self, shader: &mut Shader) {
        shader.constant("BLOCK_STEPS", self.block_steps());
        shader.define("segment_count", self.nest.extents[0]);
        shader.define("block_count", self.blocks());
        shader.expose("positions", self.positions, Action::Load(1));
    }

    /// The points of the skeleton's `segment` and `column`.
    fn outer_points(&self, shader: &mut Shader) -> Vec<Point> {
        let nest = self.nest;
        let (column, inside) =
            shader.clamp("column", self.column_count.next_multiple_of(self.columns), self.column_count);
        let mut start =
            shader.tile_at(&column, &(1..nest.outer).collect::<Vec<_>>(), &nest.extents, &self.tile);
        start.place(0, "segment", nest.extents[0], 1);
        start.conditions.extend(inside);
        start.spread(1..nest.outer)
    }

    fn at_entry(&self, point: &Point, entry: &str) -> Point {
        let mut point = point.clone();
        point.place(self.nest.outer, entry, self.nest.extents[self.nest.outer], 1);
        point
    }

    fn take_entry(&self, shader: &mut Shader, running: &[State]) {
        let (nest, group) = (self.nest, &self.group);
        if self.shares_terms {
            return self.add(shader, running, |_| "steps[segments + 1u + entry]".into());
        }
        let (entry, points) = (shader.bind("n", "first_entry + entry".into()), self.outer_points(shader));
        let others: Vec<usize> = nest.inner().skip(1).collect();
        if !others.is_empty() {
            let count = shader.number(self.points_per_entry());
            shader.line(format_args!("for (var trip = 0u; trip < {count}; trip++) {{"));
        }
        let inner = shader.tile_at("trip", &others, &nest.extents, &self.tile);
        for (point, variables) in points.iter().zip(running) {
            let term =
                group.term(shader, &self.at_entry(point, &entry).joined(&inner, others.iter().copied()));
            group.accumulate(shader, variables, &term);
        }
        if !others.is_empty() {
            shader.line("}");
        }
    }

    /// Merges into `variables` the states whose words are `word(0)`, `word(1)` and so on.
    fn add(&self, shader: &mut Shader, variables: &[State], word: impl Fn(usize) -> String) {
        for (point, variables) in variables.iter().enumerate() {
            let state = self.group.read(shader, |index| word(point * self.group.words() + index));
            self.group.accumulate(shader, variables, &state);
        }
    }

    /// Writes `statement(index, value)` for each word of the states in `variables`.
    fn spill(&self, shader: &mut Shader, variables: &[State], statement: impl Fn(usize, String) -> String) {
        let words = variables.iter().flat_map(|state| self.group.to_words(state));
        words.enumerate().for_each(|(index, value)| shader.line(statement(index, value)));
    }

    fn finish(&self, shader: &mut Shader, variables: &[State]) {
        let mut points = self.outer_points(shader);
        for (point, variables) in points.iter_mut().zip(variables) {
            let state = shader.read_all(variables);
            self.group.finish(shader, point, &state);
        }
        shader.output(self.nest, &Outputs::of(self.nest, false), &points);
    }

    fn fresh_states(&self, shader: &mut Shader) -> Vec<State> {
        (0..self.points()).map(|_| shader.variables(&self.group.identity())).collect()
    }

    /// Where a word of a block's head or tail lies in scratch memory.
    fn carried(&self, block: &str, is_tail: bool, word: usize) -> String {
        let row = usize::from(is_tail) * self.words() + word;
        format!("({block} * {}u + {row}u) * column_count + column", 2 * self.words())
    }

    fn walk(&self, shader: &mut Shader) {
        let size = self.walkers * self.columns;
        shader.constant("COLUMNS", self.columns);
        shader.constant("WALKERS", self.walkers);
        shader.constant("WALKER_STEPS", self.walker_steps);
        shader.define("column_groups", self.column_count.div_ceil(self.columns));
        shader.declare("var<workgroup> steps: array<u32, BLOCK_STEPS + 1u>;".into());
        let tails = shader.workgroup_array("tails", "u32", size * self.words());
        let tail = |walker: &str, word: usize| {
            format!("{tails}[{walker} * COLUMNS + local % COLUMNS + {}u]", word * size)
        };
        let carry = |shader: &mut Shader, states: &[State], is_tail: bool| {
            let store =
                |word, value| format!("carried_store1({}, {value});", self.carried("block", is_tail, word));
            shader.only_if(Some("column < column_count"), |shader| self.spill(shader, states, store));
        };
        let (mut running, mut head, mut terms) = (Vec::new(), Vec::new(), Vec::new());
        shader.expand(include_str!("segmented_walk.wgsl"), |shader, hole| match hole {
            "load_terms" => terms = self.load_terms(shader),
            "share_terms" => {
                for (turn, term) in terms.iter().enumerate() {
                    let place = shader.bind("at", format!("segments + local + {}u", 1 + turn * size));
                    let share = |shader: &mut Shader| {
                        shader.assign_all(&[format!("steps[{place}]")], &self.group.to_words(term))
                    };
                    shader.only_if(Some(&format!("{place} <= BLOCK_STEPS")), share);
                }
            }
            "begin" => (running, head) = (self.fresh_states(shader), self.fresh_states(shader)),
            "take_entry" => self.take_entry(shader, &running),
            "keep_head" => shader.assign_all(&head.concat(), &running.concat()),
            "finish_segment" => self.finish(shader, &running),
            "restart" => {
                running.iter().for_each(|variables| shader.assign_all(variables, &self.group.identity()))
            }
            "share_tail" => {
                self.spill(shader, &running, |word, value| format!("{} = {value};", tail("walker", word)))
            }
            "add_tail_to_running" => self.add(shader, &running, |word| tail("other", word)),
            "add_tail_to_head" => self.add(shader, &head, |word| tail("other", word)),
            "store_block_tail" => carry(shader, &running, true),
            "store_block_head" => carry(shader, &head, false),
            _ => self.finish(shader, &head),
        });
    }

    /// This invocation's share of the block's terms, with neighbours loading neighbouring entries.
    fn load_terms(&self, shader: &mut Shader) -> Vec<State> {
        let turns = if self.shares_terms { self.walker_steps } else { 0 };
        let term = |turn: usize| {
            let last = shader.number(self.nest.extents[1] - 1);
            let last = shader.bind("n", format!("min(first_entry + block_steps - segments, {last})"));
            let entry =
                shader.bind("n", format!("min(first_entry + local + {}u, {last})", turn * self.walkers));
            self.group.term(shader, &self.at_entry(&Point::origin(2), &entry))
        };
        (0..turns).map(term).collect()
    }

    fn join(&self, shader: &mut Shader) {
        let mut head = Vec::new();
        shader.expand(include_str!("segmented_join.wgsl"), |shader, hole| match hole {
            "load_block_head" => {
                head = self.fresh_states(shader);
                self.add(shader, &head, |word| {
                    format!("carried_load1({})", self.carried("block", false, word))
                });
            }
            "add_block_tail" => self
                .add(shader, &head, |word| format!("carried_load1({})", self.carried("other", true, word))),
            _ => self.finish(shader, &head),
        });
    }
}

impl Method for MergePath<'_> {
    fn trips(&self) -> usize {
        let per_step = 2 + self.points_per_entry() * (1 + self.points() * loop_trips(&self.nest.body));
        let longest_join = self.nest.extents[self.nest.outer] / self.block_steps();
        longest_join.max(self.walker_steps * per_step + 2 * self.walkers + 32)
    }

    fn write(&self, planner: &mut Planner, _: &Nest) -> Result<()> {
        let (blocks, size) = (self.blocks(), self.walkers * self.columns);
        let starts = planner.scratch(ScalarType::I32, blocks + 1);
        let carried = planner.scratch(ScalarType::I32, blocks * 2 * self.words() * self.column_count);
        planner.dispatch("segmented_partition", [(blocks + 1).div_ceil(size), size], |shader| {
            self.define_path(shader);
            shader.expose("starts", starts, Action::Store(1));
            shader.expand(include_str!("segmented_partition.wgsl"), |_, _| ());
        })?;
        let define = |shader: &mut Shader| {
            self.define_path(shader);
            shader.define("column_count", self.column_count);
            shader.expose("starts", starts, Action::Load(1));
        };
        planner.dispatch(
            "segmented_walk",
            [blocks * self.column_count.div_ceil(self.columns), size],
            |shader| {
                define(shader);
                shader.expose("carried", carried, Action::Store(1));
                self.walk(shader);
            },
        )?;
        planner.dispatch("segmented_join", [(blocks * self.column_count).div_ceil(size), size], |shader| {
            define(shader);
            shader.expose("carried", carried, Action::Load(1));
            self.join(shader);
        })
    }
}
