//! One thread's part of a product, an item at a time.

use std::cell::Cell;
use std::ops::Range;

use smallvec::smallvec;

use super::blocking::Blocking;
use super::factors::Factors;
use super::tiles::Multiplication;
use super::{Contraction, Panels};
use crate::fused::Target;
use crate::launch::Launch;
use crate::loops::{self, Point};
use crate::memory::{self, Scratch, cast};
use crate::outlet::Drain;

pub struct Worker<'a> {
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
    pub fn new(of: &'a Contraction, launch: &'a Launch<'a>, scratch: &'a Scratch) -> Self {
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

    pub fn multiply(&mut self, group: usize, block: usize, panels: Range<usize>) {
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
