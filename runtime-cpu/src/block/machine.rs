//! Runs a program's instructions on one thread.

use std::cell::Cell;

use smallvec::smallvec;
use tensel_core::scalar::Scalar;

use super::access::{Offsets, Plane, Region};
use super::fold::Folding;
use super::ops::{Block, Streams};
use super::program::{Action, Direction, Instruction, Program};
use super::search::{look_up, look_up_scaled, search};
use super::tile::{Area, Shape};
use crate::launch::Launch;
use crate::loops::Point;
use crate::memory::{self, LINE, Scratch, cast};
use crate::simd::*;

/// The fewest elements of a load that count as a stream.
const LONG_RUN: usize = 256;

pub struct Machine<'a> {
    program: &'a Program,
    launch: &'a Launch<'a>,
    memory: Block<'a>,
    /// Where each value is now: at its home, or in an operand.
    pub blocks: &'a mut [Block<'a>],
    /// The tile's first point.
    pub point: Point,
    pub areas: [Area; 4],
    whole_areas: [Area; 4],
    /// The rows and columns that [`Self::move_to`] was last given.
    size: [usize; 2],
    streams: Streams,
    /// For an argmax: the index of its loop, and whether this is the first tile along it.
    pub fold_start: (usize, bool),
}

impl<'a> Machine<'a> {
    pub fn new(program: &'a Program, loops: usize, launch: &'a Launch<'a>, scratch: &'a Scratch) -> Self {
        let memory = scratch.take(program.bytes);
        let blocks = scratch.references(program.homes.len(), memory);
        blocks.iter_mut().zip(&program.homes).for_each(|(block, &home)| *block = &memory[home..]);
        let areas = program.tile.whole_areas();
        Self {
            program,
            launch,
            memory,
            blocks,
            point: smallvec![0; loops],
            areas,
            whole_areas: areas,
            size: [0; 2],
            streams: Streams::default(),
            fold_start: (0, true),
        }
    }

    /// Goes to the tile at `point`, of which `size` rows and columns are in use. Gives the loops that moved.
    pub fn move_to(&mut self, point: &[usize], size: [usize; 2]) -> u64 {
        let (tile, mut moved) = (&self.program.tile, if self.size == [0; 2] { u64::MAX } else { 0 });
        for (l, (old, &new)) in self.point.iter_mut().zip(point).enumerate() {
            moved |= u64::from(std::mem::replace(old, new) != new) << l;
        }
        for (index, side) in [tile.rows, tile.columns].into_iter().enumerate() {
            moved |= side.map_or(0, |side| u64::from(size[index] != self.size[index]) << side.along);
        }
        (self.size, self.areas) = (size, tile.areas(size[0], size[1]));
        moved
    }

    /// Runs the instructions that depend on a loop in the set `moved`.
    pub fn run(&mut self, instructions: &[Instruction], moved: u64) {
        for instruction in instructions {
            if instruction.loops & moved != 0 {
                self.execute(instruction);
            }
        }
    }

    #[inline(always)]
    fn execute(&mut self, instruction: &Instruction) {
        let &Instruction { shape, size, values, .. } = instruction;
        let (level, area) = (self.launch.level, self.areas[shape.index()]);
        let blocks =
            [self.blocks[values[0]], self.blocks[values[1]], self.blocks[values[2]], self.blocks[values[3]]];
        let [result, first, second, third] = blocks;
        match &instruction.action {
            Action::Apply(apply) => apply(level, area.span(), &blocks),
            Action::Rescale(rescale, scales) => {
                super::rescale::run(level, rescale, *scales, size, area, &blocks, self.streams)
            }
            Action::Approximate(apply) => apply(level, area.span(), [result, first], self.streams),
            Action::Lookup { operand, start, len, is_scaled } => {
                let table = &self.launch.operand(*operand)[start.at(&self.point).origin as usize * size..]
                    [..len * size];
                match is_scaled {
                    true => look_up_scaled(level, area.span(), [result, first, second, table]),
                    false => look_up(level, size, area.span(), [result, first, table], self.streams),
                }
            }
            Action::ApplyPerRow(apply) => apply(level, area, &blocks),
            Action::Constant(value) => set(result, *value),
            Action::Param(param) => set(result, self.launch.params[*param]),
            Action::Index(index) => count(level, cast(result), index.at(&self.point), area),
            Action::Expand(from) => self.expand(result, first, *from, instruction),
            Action::Copy => memory::copy(&result[..area.span() * size], &first[..area.span() * size]),
            Action::Load { place, offsets, may_borrow } => {
                let operand = self.launch.operand(place.operand);
                let mut region = place.region(operand, &self.point, area);
                add_offsets(&mut region, first, *offsets, shape);
                // A load of gathered rows is never borrowed, so its block is its home or was aimed.
                let is_gathered = matches!(region.offsets, Offsets::PerRow(_));
                let home = if is_gathered { result } else { &self.memory[self.program.homes[values[0]]..] };
                self.blocks[values[0]] = match region.in_place(size).filter(|_| *may_borrow) {
                    Some(start) => {
                        if area.span() >= LONG_RUN {
                            self.streams.0 =
                                [after(operand, start, area, size), self.streams.0[0], self.streams.0[2]];
                        }
                        &operand[start..]
                    }
                    None => {
                        region.load(level, size, home, second);
                        home
                    }
                };
            }
            Action::Search { operand, len } => {
                let sorted = &self.launch.operand(*operand)[..*len];
                for start in (0..area.rows).map(|row| row * area.pitch) {
                    let [places, args @ ..] = blocks.map(|block| &cast(block)[start..][..area.columns]);
                    search(level, sorted, places, args);
                }
            }
            Action::Aim(place) => {
                let operand = self.launch.operand(place.operand);
                let region = place.region(operand, &self.point, area);
                let is_whole_vectors =
                    area.span() == area.rows * area.columns && area.span().is_multiple_of(LINE / size.min(4));
                let home = &self.memory[self.program.homes[values[0]]..];
                self.blocks[values[0]] = region
                    .in_place(size)
                    .filter(|_| is_whole_vectors)
                    .map_or(home, |start| &operand[start..]);
            }
            Action::Store { place, offsets, is_conditional } => {
                let mut region = place.region(self.launch.operand(place.operand), &self.point, area);
                add_offsets(&mut region, first, *offsets, shape);
                let start = region.as_block(size);
                if let Some(start) = start {
                    self.streams.0[2] = after(region.memory, start, area, size);
                }
                if start.is_none_or(|to| region.memory[to..].as_ptr() != second.as_ptr()) {
                    region.store(level, size, second, is_conditional.then_some(third));
                }
            }
            Action::Trap(code) => {
                let row = |row: usize| {
                    first[row * area.pitch..][..area.columns].iter().fold(0, |any, x| any | x.get())
                };
                if (0..area.rows).any(|index| row(index) != 0) {
                    self.launch.raise(*code);
                }
            }
            &Action::Fold { folder, identity, direction } => {
                let flat = Area { rows: 1, columns: area.span(), pitch: area.span() };
                let (start, is_first) = self.fold_start;
                let folding = Folding {
                    terms: first,
                    area: if let Direction::Neither | Direction::Both = direction { flat } else { area },
                    along_rows: matches!(direction, Direction::AlongRows | Direction::Both),
                    accumulators: result,
                    identity,
                    places: cast(second),
                    start,
                    is_first,
                };
                folder(level, &folding);
            }
        }
    }

    /// The new sides are filled whole, since the result is kept while the tile moves along them.
    fn expand(&self, to: Block, block: Block, from: Shape, instruction: &Instruction) {
        let index = instruction.shape.index();
        let (now, whole) = (self.areas[index], self.whole_areas[index]);
        let region = match from {
            Shape { rows: true, .. } => Region::repeating(block, 1, 0, Area { rows: now.rows, ..whole }),
            Shape { columns: true, .. } => {
                Region::repeating(block, 0, 1, Area { columns: now.columns, ..whole })
            }
            _ => Region::repeating(block, 0, 0, Area { rows: 1, columns: whole.span(), ..whole }),
        };
        region.load(self.launch.level, instruction.size, to, to);
    }
}

/// Where the next tile starts, if it follows on from the one at `start`.
fn after(operand: Block, start: usize, area: Area, size: usize) -> *const u32 {
    operand.as_ptr().wrapping_add(start + area.span() * size).cast()
}

fn set(block: Block, value: Scalar) {
    memory::write(block, 0, value.bits().to_le_bytes());
}

#[inline(always)]
fn add_offsets<'a>(region: &mut Region<'a>, offsets: Block<'a>, of_shape: Option<Shape>, shape: Shape) {
    match of_shape {
        None => {}
        Some(Shape { rows: false, columns: false }) => {
            region.address.origin += i64::from(cast::<u8, i32>(offsets)[0].get())
        }
        Some(own) if own == shape => region.offsets = Offsets::PerElement(cast(offsets)),
        Some(_) => region.offsets = Offsets::PerRow(cast(offsets)),
    }
}

fn count(level: Level, block: &[Cell<u32>], index: Plane, area: Area) {
    vectorized!(level, |simd| {
        let ramp = simd.lane_numbers() * index.column_step as u32;
        for row in 0..area.rows {
            for column in simd.steps::<i32>(area.columns) {
                let first = index.row(row) + column as i64 * index.column_step;
                simd.store(block, row * area.pitch + column, ramp + first as u32);
            }
        }
    })
}
