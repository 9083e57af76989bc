//! For a nest that loads along one loop and stores along another: a workgroup takes a box of points
//! through workgroup memory, so that both sides move whole cache lines.

use tensel_core::Result;
use tensel_core::body::NodeId;
use tensel_core::kernel::{Kernel, Nest};

use super::schedule::vector_len;
use super::{Method, dividing_tile};
use crate::Target;
use crate::planner::Planner;
use crate::shader::{Outputs, Point, Shader, VECTOR_BYTES, from_words, loop_trips, to_words, word_count};

/// Memory moves in pieces of this many bytes, so longer runs that both sides share need no help.
const SECTOR_BYTES: usize = 32;

pub(crate) struct Transposition {
    /// The load that runs across the stores.
    load: NodeId,
    /// The loops, from the load's slowest to its fastest.
    load_order: Vec<usize>,
    /// The box's length along each loop.
    lengths: Vec<usize>,
    /// What a step along each loop adds to a place in workgroup memory.
    strides: Vec<usize>,
    workgroup_size: usize,
}

impl Transposition {
    pub fn new(kernel: &Kernel, nest: &Nest, target: &Target) -> Option<Self> {
        let store_order: Vec<usize> = (0..nest.outer).collect();
        let (load, load_order, turn) = nest.body.iter().find_map(|(id, node)| {
            let steps = &nest.as_load(id).filter(|load| load.gathers.is_empty())?.address.steps;
            let mut order = store_order.clone();
            order.sort_by_key(|&l| (steps[l] != 0, std::cmp::Reverse(steps[l].unsigned_abs())));
            let shared = order.iter().rev().zip(store_order.iter().rev()).take_while(|(a, b)| a == b).count();
            let turn = nest.outer.checked_sub(shared + 1)?;
            let run: usize = nest.extents[turn + 1..].iter().product();
            (run * node.ty.size() < SECTOR_BYTES && steps[turn] != 0)
                .then(|| (id, order.clone(), order[turn]))
        })?;
        if loop_trips(&nest.body) > 0 {
            return None;
        }

        let words = word_count(nest.body[load].ty);
        let capacity = (target.workgroup_bytes / 8).min(2048) / words;
        let covering = |run: usize| {
            let mut lengths = vec![1; nest.outer];
            for order in [&store_order, &load_order] {
                let mut left = run;
                for &l in order.iter().rev() {
                    let whole = match nest.extents[l] {
                        extent if !kernel.dynamic => extent,
                        ..=8 => 8,
                        _ => capacity,
                    };
                    lengths[l] = lengths[l].max(whole.min(left.next_power_of_two()));
                    left = left.div_ceil(lengths[l]);
                }
            }
            lengths
        };
        let boxes = (1..=capacity.ilog2()).map(|bits| covering(1 << bits));
        let lengths = boxes.take_while(|lengths| lengths.iter().product::<usize>() <= capacity).last()?;

        // An odd stride spreads the load's loop over the banks: all of them, or a quarter if it has vectors of 4.
        let (mut strides, mut stride) = (vec![0; nest.outer], 1);
        for l in (0..nest.outer).rev() {
            strides[l] = stride | usize::from(l == turn);
            stride = strides[l] * lengths[l];
        }
        Some(Self { load, load_order, lengths, strides, workgroup_size: target.workgroup_size().min(128) })
    }

    /// This invocation's points of the box at `corner`, each with its place in workgroup memory, when
    /// neighbours go through the box in `order`.
    fn points(
        &self,
        shader: &mut Shader,
        nest: &Nest,
        corner: &[String],
        order: &[usize],
    ) -> Vec<(Point, String)> {
        let (fastest, mut tile) = (order[order.len() - 1], vec![1; nest.outer]);
        let wanted = vector_len(shader.kernel, nest, fastest)
            .min(VECTOR_BYTES / nest.body[self.load].ty.size().min(4));
        tile[fastest] = dividing_tile(shader.kernel, self.lengths[fastest] | nest.extents[fastest], wanted);
        let radices: Vec<usize> = order.iter().map(|&l| self.lengths[l] / tile[l]).collect();
        let count: usize = radices.iter().product();

        let mut points = Vec::new();
        for first in (0..count).step_by(self.workgroup_size) {
            let number = shader.bind("n", format!("local + {first}u"));
            let (number, inside) = shader.clamp(&number, first + self.workgroup_size, count);
            let (mut start, mut place) = (Point::origin(nest.outer), Vec::new());
            start.conditions.extend(inside);
            for ((&l, digit), &radix) in
                order.iter().zip(shader.fixed_digits(&number, &radices)).zip(&radices)
            {
                let number = if radix == 1 {
                    corner[l].clone()
                } else {
                    shader.bind("n", format!("{} * {radix}u + {digit}", corner[l]))
                };
                start.place(l, &number, nest.extents[l].div_ceil(self.lengths[l]) * radix, tile[l]);
                place.extend((radix > 1).then(|| format!("{digit} * {}u", tile[l] * self.strides[l])));
            }
            let place = shader.bind("at", if place.is_empty() { "0u".into() } else { place.join(" + ") });
            let spread = start.spread([fastest]).into_iter().enumerate();
            points
                .extend(spread.map(|(within, point)| {
                    (point, format!("{place} + {}u", within * self.strides[fastest]))
                }));
        }
        points
    }
}

impl Method for Transposition {
    fn trips(&self) -> usize {
        0
    }

    fn write(&self, planner: &mut Planner, nest: &Nest) -> Result<()> {
        let boxes: Vec<usize> =
            nest.extents.iter().zip(&self.lengths).map(|(extent, length)| extent.div_ceil(*length)).collect();
        planner.dispatch("transposition", [boxes.iter().product(), self.workgroup_size], |shader| {
            let (ty, len) = (nest.body[self.load].ty, self.strides[0] * self.lengths[0]);
            let arrays: Vec<String> =
                (0..word_count(ty)).map(|_| shader.workgroup_array("box", "u32", len)).collect();
            let words =
                |place: &str| arrays.iter().map(|array| format!("{array}[{place}]")).collect::<Vec<_>>();
            let corner = shader.digits("group", &boxes);
            shader.expand(include_str!("transposition.wgsl"), |shader, hole| {
                if hole == "load" {
                    let points = self.points(shader, nest, &corner, &self.load_order);
                    let values: Vec<String> =
                        points.iter().map(|(point, _)| shader.value(nest, point, self.load)).collect();
                    for ((point, place), value) in points.iter().zip(values) {
                        let inside = shader.all_of(&point.conditions);
                        shader.only_if(inside.as_deref(), |shader| {
                            shader.assign_all(&words(place), &to_words(ty, &value))
                        });
                    }
                    return;
                }
                let points = self.points(shader, nest, &corner, &(0..nest.outer).collect::<Vec<_>>());
                let points = points.into_iter().map(|(mut point, place)| {
                    point.known.push((self.load, shader.snapshot("v", from_words(ty, &words(&place)))));
                    point
                });
                let points: Vec<Point> = points.collect();
                shader.output(nest, &Outputs::of(nest, false), &points);
            });
        })
    }
}
