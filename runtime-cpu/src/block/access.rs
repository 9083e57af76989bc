//! Moves a tile's elements between operands and blocks.

use std::cell::Cell;
use std::ops::Range;

use tensel_core::kernel::{Access, Affine};

use super::ops::Block;
use super::tile::Area;
use crate::loops::inside;
use crate::memory::{self, SLACK, cast};
use crate::relayout::{Axis, Brick, transposer};
use crate::simd::*;

/// A function of the loops, and its steps along the sides of a block.
#[derive(Clone, Debug)]
pub struct Linear {
    affine: Affine,
    row_step: i64,
    column_step: i64,
}

/// A [`Linear`] over one tile.
#[derive(Clone, Copy)]
pub struct Plane {
    pub origin: i64,
    pub row_step: i64,
    pub column_step: i64,
}

/// An [`Access`], for blocks of one shape.
#[derive(Clone, Debug)]
pub struct Place {
    pub operand: usize,
    pub address: Linear,
    guards: Vec<(Linear, i64)>,
}

/// What gathered indices add to the addresses of a tile.
#[derive(Clone, Copy)]
pub enum Offsets<'a> {
    None,
    PerRow(&'a [Cell<i32>]),
    PerElement(&'a [Cell<i32>]),
}

/// The elements of an operand that one tile touches.
pub struct Region<'a> {
    pub memory: Block<'a>,
    pub address: Plane,
    pub offsets: Offsets<'a>,
    /// The guards and the tile's first point, if any fails somewhere in the tile.
    guards: &'a [(Linear, i64)],
    point: &'a [usize],
    pub area: Area,
}

impl Linear {
    pub fn new(affine: &Affine, loops: [Option<usize>; 2]) -> Self {
        let [row_step, column_step] = loops.map(|l| l.map_or(0, |l| affine.steps[l]));
        Self { affine: affine.clone(), row_step, column_step }
    }

    #[inline]
    pub fn at(&self, point: &[usize]) -> Plane {
        Plane { origin: self.affine.at(point), row_step: self.row_step, column_step: self.column_step }
    }
}

impl Plane {
    #[inline(always)]
    pub fn row(self, row: usize) -> i64 {
        self.origin + row as i64 * self.row_step
    }

    /// Whether it is within `0..extent` all over `area`.
    fn is_within(self, extent: i64, area: Area) -> bool {
        let reaches = [self.row_step * (area.rows as i64 - 1), self.column_step * (area.columns as i64 - 1)];
        self.origin + reaches[0].min(0) + reaches[1].min(0) >= 0
            && self.origin + reaches[0].max(0) + reaches[1].max(0) < extent
    }
}

impl Place {
    pub fn new(access: &Access, loops: [Option<usize>; 2]) -> Self {
        let guards =
            access.guards.iter().map(|guard| (Linear::new(&guard.index, loops), guard.extent as i64));
        Self {
            operand: access.operand,
            address: Linear::new(&access.address, loops),
            guards: guards.collect(),
        }
    }

    /// Whether its rows are contiguous and unguarded.
    pub fn is_plain_rows(&self) -> bool {
        self.address.column_step == 1 && self.guards.is_empty()
    }

    #[inline(always)]
    pub fn region<'a>(&'a self, memory: Block<'a>, point: &'a [usize], area: Area) -> Region<'a> {
        let all_hold = self.guards.iter().all(|(index, extent)| index.at(point).is_within(*extent, area));
        let guards = if all_hold { &[] } else { &self.guards[..] };
        Region { memory, address: self.address.at(point), offsets: Offsets::None, guards, point, area }
    }
}

impl<'a> Region<'a> {
    /// The elements of a block with the given steps, as they are repeated over a larger one.
    pub fn repeating(memory: Block<'a>, row_step: i64, column_step: i64, area: Area) -> Self {
        let address = Plane { origin: 0, row_step, column_step };
        Self { memory, address, offsets: Offsets::None, guards: &[], point: &[], area }
    }

    /// The byte at which the tile starts, if it is laid out in memory as a block is.
    #[inline(always)]
    pub fn as_block(&self, size: usize) -> Option<usize> {
        let (Plane { origin, row_step, column_step }, area) = (self.address, self.area);
        let is_dense =
            (column_step == 1 || area.columns == 1) && (area.rows == 1 || row_step == area.pitch as i64);
        (is_dense && self.guards.is_empty() && matches!(self.offsets, Offsets::None))
            .then(|| origin as usize * size)
    }

    /// The same, if the slack that operations expect after a block is there too.
    #[inline(always)]
    pub fn in_place(&self, size: usize) -> Option<usize> {
        self.as_block(size).filter(|start| start + self.area.span() * size + SLACK <= self.memory.len())
    }

    /// The columns of a row that pass the guards, and the address of column 0.
    #[inline(always)]
    fn row(&self, row: usize) -> (Range<usize>, i64) {
        let mut columns = 0..self.area.columns;
        for (index, extent) in self.guards {
            let index = index.at(self.point);
            columns = inside(index.row(row), index.column_step, *extent, columns);
        }
        let offset = if let Offsets::PerRow(offsets) = self.offsets { offsets[row].get() } else { 0 };
        (columns, self.address.row(row) + i64::from(offset))
    }

    /// The rows and columns, as they move from memory to a block, if the rows are contiguous in memory.
    fn transposed_axes(&self, size: usize) -> Option<[Axis; 2]> {
        let (Area { rows, columns, pitch }, size) = (self.area, size as i64);
        let is_plain = self.guards.is_empty() && matches!(self.offsets, Offsets::None);
        (is_plain
            && self.address.row_step == 1
            && self.address.column_step >= rows as i64
            && rows.min(columns) > 1
            && rows * columns >= 64)
            .then_some([
                Axis { len: rows, from: size, to: pitch as i64 * size },
                Axis { len: columns, from: self.address.column_step * size, to: size },
            ])
    }

    /// Fills `block`, with the elements of `fill` where a guard fails.
    pub fn load(&self, level: Level, size: usize, block: Block, fill: Block) {
        if let Some(start) = self.as_block(size) {
            let bytes = self.area.span() * size;
            return memory::copy(&block[..bytes], &self.memory[start..][..bytes]);
        }
        if let Some([rows, columns]) = self.transposed_axes(size) {
            let (from_at, axes) = (self.address.origin * size as i64, [Axis::SINGLE, rows, columns]);
            if (from_at + columns.len as i64 * columns.from) as usize + SLACK <= self.memory.len() {
                let brick =
                    Brick { from: self.memory, to: block, from_at, to_at: 0, axes, size, streams: false };
                return transposer(rows, columns, size)(level, &brick);
            }
        }
        with_size!(size, |T| vectorized!(level, |simd| self.load_as::<_, T>(simd, cast(block), cast(fill))))
    }

    #[inline(always)]
    fn load_as<S: Isa, T: Lane>(&self, simd: S, block: &[Cell<T>], fill: &[Cell<T>]) {
        let (memory, step, area) = (cast::<u8, T>(self.memory), self.address.column_step, self.area);
        if step == 0 && self.guards.is_empty() && matches!(self.offsets, Offsets::None) {
            for row in 0..area.rows {
                let repeated = simd.splat(memory[self.address.row(row) as usize].get());
                for lane in simd.steps::<T>(area.columns) {
                    simd.store(block, row * area.pitch + lane, repeated);
                }
            }
            return;
        }
        let (Plane { origin, row_step, .. }, mut done) = (self.address, 0);
        if let (Offsets::PerRow(offsets), 1, []) = (self.offsets, step, self.guards) {
            let (offsets, reach) = (&offsets[..area.rows], area.columns + simd.lanes::<T>());
            let start =
                |row: usize| (origin + row as i64 * row_step + i64::from(offsets[row].get())) as usize;
            while area.columns <= simd.lanes::<T>() && done < area.rows && start(done) + reach <= memory.len()
            {
                simd.store(block, done * area.pitch, simd.load(memory, start(done)));
                done += 1;
            }
            while done < area.rows && start(done) + reach <= memory.len() {
                let ahead = memory.as_ptr().wrapping_add(start((done + 8).min(area.rows - 1)));
                for lane in simd.steps::<T>(area.columns) {
                    simd.prefetch(ahead.wrapping_add(lane));
                    simd.store(block, done * area.pitch + lane, simd.load(memory, start(done) + lane));
                }
                done += 1;
            }
        }
        for row in done..area.rows {
            let (first, (columns, start)) = (row * area.pitch, self.row(row));
            let (at, start) = (first + columns.start, start + columns.start as i64 * step);
            // Whole vectors may run over into the next row, which is filled after this one.
            match (self.offsets, step) {
                _ if columns.is_empty() => {}
                (Offsets::PerElement(offsets), _) => {
                    for (column, (to, offset)) in
                        block[at..][..columns.len()].iter().zip(&offsets[at..]).enumerate()
                    {
                        to.set(
                            memory[(start + column as i64 * step + i64::from(offset.get())) as usize].get(),
                        );
                    }
                }
                (_, 0) => {
                    let repeated = simd.splat(memory[start as usize].get());
                    for lane in simd.steps::<T>(columns.len()) {
                        simd.store(block, at + lane, repeated);
                    }
                }
                (_, 1) if start as usize + columns.len() + simd.lanes::<T>() <= memory.len() => {
                    for lane in simd.steps::<T>(columns.len()) {
                        simd.store(block, at + lane, simd.load(memory, start as usize + lane));
                    }
                }
                (_, 1) => {
                    memory::copy(&block[at..][..columns.len()], &memory[start as usize..][..columns.len()])
                }
                _ => {
                    for (column, to) in block[at..][..columns.len()].iter().enumerate() {
                        to.set(memory[(start + column as i64 * step) as usize].get());
                    }
                }
            }
            if columns.len() < area.columns {
                simd.copy(block, first, fill, first, columns.start);
                simd.copy(block, first + columns.end, fill, first + columns.end, area.columns - columns.end);
            }
        }
    }

    /// Stores the elements of `block` whose `conditions` hold.
    pub fn store(&self, level: Level, size: usize, block: Block, conditions: Option<Block>) {
        if let (Some(axes), None) = (self.transposed_axes(size), conditions) {
            let [columns, rows] = axes.map(|Axis { len, from, to }| Axis { len, from: to, to: from });
            let (to_at, axes) = (self.address.origin * size as i64, [Axis::SINGLE, rows, columns]);
            let brick = Brick { from: block, to: self.memory, from_at: 0, to_at, axes, size, streams: false };
            return transposer(rows, columns, size)(level, &brick);
        }
        with_size!(size, |T| vectorized!(level, |simd| self.store_as::<_, T>(simd, cast(block), conditions)))
    }

    #[inline(always)]
    fn store_as<S: Isa, T: Lane>(&self, simd: S, block: &[Cell<T>], conditions: Option<Block>) {
        let (memory, step, area) = (cast::<u8, T>(self.memory), self.address.column_step, self.area);
        if let (Some(to), None) = (self.as_block(size_of::<T>()), conditions)
            && area.span() == area.rows * area.columns
        {
            return simd.copy(cast(&self.memory[to..]), 0, block, 0, area.span());
        }
        let offsets = if let Offsets::PerElement(offsets) = self.offsets { Some(offsets) } else { None };
        for row in 0..area.rows {
            let (first, (columns, start)) = (row * area.pitch, self.row(row));
            if step == 1 && offsets.is_none() && conditions.is_none() {
                simd.copy(
                    memory,
                    (start + columns.start as i64) as usize,
                    block,
                    first + columns.start,
                    columns.len(),
                );
                continue;
            }
            // A store that is skipped goes here instead, since conditions are hard to predict.
            let sink = Cell::new(T::default());
            for column in columns {
                let offset = offsets.map_or(0, |offsets| offsets[first + column].get());
                let to =
                    memory.get((start + column as i64 * step + i64::from(offset)) as usize).unwrap_or(&sink);
                let is_stored = conditions.is_none_or(|conditions| conditions[first + column].get() != 0);
                std::hint::select_unpredictable(is_stored, to, &sink).set(block[first + column].get());
            }
        }
    }
}
