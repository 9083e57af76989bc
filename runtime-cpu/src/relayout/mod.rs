//! Moves elements: pack, unpack, transpose, pad, slice, tile, reverse.
//!
//! The nest is first cut into boxes in which no guard changes, so that nothing is tested as it runs. Each
//! box is a plain strided move, or a fill, and gets the loop order and the kernel that suit its strides.

mod boxes;
mod kernels;
mod transpose;

use tensel_core::kernel::{self, Kernel, Nest, Source};
use tensel_core::scalar::Scalar;

use crate::launch::{Launch, Method};
use crate::loops::even_part;

use crate::memory::{self, LINE};
use crate::simd::stream::outgrows_cache;
use crate::team::Team;
pub use kernels::{Axis, Brick};
use kernels::{Mover, copy_rows, fill_rows, move_elements, reverse_rows};
pub use transpose::{transposed, transposer};

/// The bytes that one call of a kernel moves: both sides of it fit the first-level cache.
const BRICK: usize = 16 << 10;

pub struct Relayout {
    operands: [usize; 2],
    fill: Fill,
    moves: Vec<Move>,
    bricks: usize,
    bytes: usize,
    streams: bool,
}

enum Fill {
    Constant(Scalar),
    Param(usize),
}

/// A box of elements, divided into bricks.
struct Move {
    mover: Mover,
    is_fill: bool,
    /// The byte addresses of the first element in the source and the result.
    origin: [i64; 2],
    /// From the outermost in: each loop over bricks, and for one that cuts a brick's axis, that axis.
    loops: Vec<(Axis, Option<usize>)>,
    /// The axes of the whole box that bricks span, and their lengths in one.
    axes: [Axis; 3],
    brick: [usize; 3],
    size: usize,
    bricks: usize,
}

impl Relayout {
    pub fn new(kernel: &Kernel, nest: &Nest, relayout: &kernel::Relayout) -> Option<Self> {
        let ty = kernel.operands[relayout.to.operand].ty;
        let fill = match relayout.fill.map(|fill| (nest.body.as_source(fill), nest.body.as_const(fill))) {
            Some((Some(&Source::Param(param)), _)) => Fill::Param(param),
            other => Fill::Constant(other.and_then(|(_, constant)| constant).unwrap_or(Scalar::zero(ty))),
        };
        let moves = boxes::unguarded(&nest.extents, relayout)?.into_iter().map(|(trips, is_fill)| {
            let (size, start) = (ty.size() as i64, Vec::from_iter(trips.iter().map(|trips| trips.start)));
            let (from, to) = (&relayout.from.address, &relayout.to.address);
            let source = if is_fill { 0 } else { size };
            let axes = trips.iter().enumerate().map(|(l, trips)| Axis {
                len: trips.len(),
                from: from.steps[l] * source,
                to: to.steps[l] * size,
            });
            Move::new(axes.collect(), [from.at(&start) * source, to.at(&start) * size], ty.size(), is_fill)
        });
        let moves: Vec<Move> = moves.collect();
        let (bricks, bytes) = (moves.iter().map(|one| one.bricks).sum(), nest.outer_points() * ty.size());
        Some(Self {
            operands: [relayout.from.operand, relayout.to.operand],
            fill,
            moves,
            bricks,
            bytes,
            streams: outgrows_cache(kernel, bytes),
        })
    }
}

/// Drops the axes of one trip, and merges neighbours that act as one.
fn merged(axes: Vec<Axis>) -> Vec<Axis> {
    let mut merged: Vec<Axis> = Vec::new();
    for axis in axes.into_iter().filter(|axis| axis.len > 1) {
        let span = axis.len as i64;
        let outer = merged.pop_if(|outer| (outer.from, outer.to) == (axis.from * span, axis.to * span));
        merged.push(Axis { len: axis.len * outer.map_or(1, |outer| outer.len), ..axis });
    }
    merged
}

impl Move {
    fn new(axes: Vec<Axis>, origin: [i64; 2], mut size: usize, is_fill: bool) -> Self {
        // Elements that are streamed need no room in the cache, and longer runs of them cost less to start.
        let streamed =
            (axes.iter().map(|axis| axis.len).product::<usize>() * size / (32 * BRICK)).clamp(1, 16);
        let mut outer = merged(axes);
        // A short run that is contiguous on both sides moves as one wider element.
        let is_run = |axis: &Axis, size: usize| (axis.from, axis.to) == (size as i64, size as i64);
        if let Some(run) = outer.pop_if(|last| is_run(last, size) && matches!(last.len * size, 2 | 4 | 8)) {
            size *= run.len;
        }
        let columns = outer.pop().unwrap_or(Axis::SINGLE);
        let mut take = |choose: &dyn Fn(&[Axis]) -> Option<usize>| {
            choose(&outer).map_or(Axis::SINGLE, |index| outer.remove(index))
        };
        let last = |axes: &[Axis]| axes.len().checked_sub(1);
        let nearest =
            |axes: &[Axis]| (0..axes.len()).rev().min_by_key(|&index| axes[index].from.unsigned_abs());
        // Elements this close together are picked out of whole vectors.
        let spacing = (columns.from / size as i64) as usize;
        let is_close = columns.to == size as i64
            && (2..=4).contains(&spacing)
            && columns.from % size as i64 == 0
            && columns.len >= 16;
        let crossing = match columns.to == size as i64
            && (columns.from != 0 || columns.len <= 8)
            && !is_run(&columns, size)
        {
            true => take(&|axes| {
                axes.iter().rposition(|axis| axis.from == size as i64 && (!is_close || axis.len == spacing))
            }),
            false => Axis::SINGLE,
        };
        let (mut elements, is_dense) = (BRICK / size, crossing.to == (columns.len * size) as i64);
        let (mover, axes, most) = if crossing.len > 1 {
            // The third axis lengthens the shorter of the two contiguous runs.
            let repeats = take(if is_dense || crossing.len <= columns.len { &nearest } else { &last });
            elements *= if is_dense && columns.len <= 16 { streamed } else { 1 };
            let side = (elements / crossing.len).max(LINE / size * 2);
            (
                transposer(crossing, columns, size),
                [repeats, crossing, columns],
                [side, elements / side.min(columns.len)],
            )
        } else if is_close {
            let picker = transposer(Axis { len: spacing, from: size as i64, to: 0 }, columns, size);
            (picker, [take(&last), Axis::SINGLE, columns], [elements / spacing, 1])
        } else {
            let mover = match columns {
                _ if is_run(&columns, size) => copy_rows,
                Axis { from: 0, to, .. } if to == size as i64 => fill_rows,
                Axis { from, to, .. } if (-from, to) == (size as i64, size as i64) => reverse_rows,
                _ => move_elements,
            };
            let rows = take(&last);
            let repeats = take(if rows.from.unsigned_abs() > 4 * LINE as u64 { &nearest } else { &last });
            let room = elements / columns.len;
            (mover, [repeats, rows, columns], [elements, room / repeats.len.min(room.isqrt()).max(1)])
        };
        // Whole cache lines, so that vectors stay aligned and threads do not share lines.
        let cut = |axis: Axis, most: usize| match even_part(axis.len, most) {
            part if part >= LINE / size => part.next_multiple_of(LINE / size).min(axis.len),
            part => part,
        };
        let (width, height) = (cut(axes[2], most[0]), cut(axes[1], most[1]));
        let brick = [even_part(axes[0].len, elements / (width * height)), height, width];
        let mut loops: Vec<_> = outer.into_iter().map(|axis| (axis, None)).collect();
        for (index, (axis, len)) in
            axes.into_iter().zip(brick).enumerate().filter(|(_, (axis, len))| *len < axis.len)
        {
            let step = len as i64;
            loops.push((
                Axis { len: axis.len.div_ceil(len), from: axis.from * step, to: axis.to * step },
                Some(index),
            ));
        }
        // Reading in order matters more than writing in order, unless a transposition writes short runs.
        let follows_source = crossing.len == 1 || is_dense;
        loops.sort_by_key(|(axis, _)| {
            std::cmp::Reverse([axis.from * i64::from(follows_source), axis.to].map(i64::unsigned_abs))
        });
        let bricks = loops.iter().map(|(axis, _)| axis.len).product();
        Self { mover, is_fill, origin, loops, axes, brick, size, bricks }
    }

    fn run(&self, launch: &Launch, memory: [&[std::cell::Cell<u8>]; 2], mut number: usize, streams: bool) {
        let ([from, to], [mut from_at, mut to_at]) = (memory, self.origin);
        let mut axes = [0, 1, 2].map(|index| Axis { len: self.brick[index], ..self.axes[index] });
        for (axis, cuts) in self.loops.iter().rev() {
            let trip = number % axis.len;
            number /= axis.len;
            (from_at, to_at) = (from_at + trip as i64 * axis.from, to_at + trip as i64 * axis.to);
            if let &Some(index) = cuts {
                axes[index].len = self.brick[index].min(self.axes[index].len - trip * self.brick[index]);
            }
        }
        Brick { from, to, from_at, to_at, axes, size: self.size, streams }.move_by(launch.level, self.mover);
    }
}

impl Method for Relayout {
    fn name(&self) -> &'static str {
        "relayout"
    }

    fn needs_slack(&self, _: usize) -> bool {
        false
    }

    fn run(&self, launch: &Launch, team: &mut Team) {
        team.run(self.bricks, self.bytes / 12, &|scratch, tasks| {
            let ([from, to], fill) =
                (self.operands.map(|operand| launch.operand(operand)), scratch.take(size_of::<u64>()));
            let value = match self.fill {
                Fill::Constant(value) => value,
                Fill::Param(param) => launch.params[param],
            };
            memory::write(fill, 0, value.bits().to_le_bytes());
            for bricks in tasks {
                let mut first = 0;
                for one in &self.moves {
                    for brick in bricks.start.max(first)..bricks.end.min(first + one.bricks) {
                        one.run(
                            launch,
                            [if one.is_fill { fill } else { from }, to],
                            brick - first,
                            self.streams,
                        );
                    }
                    first += one.bricks;
                }
            }
        });
    }
}
