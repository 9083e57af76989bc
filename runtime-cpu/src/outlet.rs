//! Where the sums of a product or a convolution go.

use std::cell::Cell;

use tensel_core::Result;
use tensel_core::kernel::Nest;

use crate::block::{BLOCK, Epilogue, Tile, epilogue};
use crate::fused::{Fused, Target};
use crate::launch::{Launch, Preparation};
use crate::loops;
use crate::memory::{Scratch, cast};
use crate::simd::product::Sums;
use crate::simd::*;
use crate::team::Team;

/// An epilogue for rows of sums, which may run on from one trip of a loop into the next.
pub struct Outlet {
    way: Way,
    rows: Vec<usize>,
    extents: Vec<usize>,
    /// The most columns that come at a time.
    pitch: usize,
    /// The bytes of a sum.
    size: usize,
}

enum Way {
    Registers(Fused),
    Blocks(Epilogue),
}

/// An outlet as one thread uses it.
pub struct Drain<'a> {
    outlet: &'a Outlet,
    launch: &'a Launch<'a>,
    finisher: Option<epilogue::Finisher<'a>>,
    sums: &'a [Cell<u8>],
}

impl Outlet {
    pub fn new(
        preparation: &mut Preparation,
        nest: &Nest,
        rows: &[usize],
        (column, pitch): (usize, usize),
        sums: Sums,
    ) -> Result<Self> {
        let (rest, ty) = (epilogue::remainder(nest), nest.body[nest.folds[0].term].ty);
        let fused =
            if sums == Sums::Plain { None } else { Fused::new(preparation, &rest, ty, rows, column)? };
        let way = match fused {
            Some(fused) => Way::Registers(fused),
            None => {
                let tile = Tile::new(rows.last().map(|&l| (l, Self::height(pitch))), Some((column, pitch)));
                Way::Blocks(Epilogue::of_lent_blocks(preparation.kernel, &rest, tile, ty))
            }
        };
        Ok(Self { way, rows: rows.to_vec(), extents: nest.extents.clone(), pitch, size: ty.size() })
    }

    fn height(pitch: usize) -> usize {
        (BLOCK / pitch).max(1)
    }

    /// The operand that it reads as whole vectors.
    pub fn addend(&self) -> Option<usize> {
        match &self.way {
            Way::Registers(fused) => fused.addend(),
            Way::Blocks(_) => None,
        }
    }

    /// Call this first in each launch.
    pub fn refresh(&self, launch: &Launch, team: &mut Team) {
        if let Way::Registers(fused) = &self.way {
            fused.refresh(launch, team);
        }
    }

    /// For at most `rows` rows at a time.
    pub fn open<'a>(&'a self, launch: &'a Launch<'a>, scratch: &'a Scratch, rows: usize) -> Drain<'a> {
        match &self.way {
            Way::Registers(_) => Drain { outlet: self, launch, finisher: None, sums: &[] },
            Way::Blocks(epilogue) => {
                let (finisher, sums) =
                    (Some(epilogue.start(launch, scratch)), scratch.take(rows * self.pitch * self.size));
                Drain { outlet: self, launch, finisher, sums }
            }
        }
    }
}

impl<'a> Drain<'a> {
    /// Where to store the sums from `point` on.
    #[inline]
    pub fn target(&self, point: &[usize], columns: usize) -> Target<'a> {
        match &self.outlet.way {
            Way::Registers(fused) => fused.target(self.launch, point, columns),
            Way::Blocks(_) => {
                let lanes = self.outlet.size / 4;
                Target::plain(self.sums, self.outlet.pitch * lanes, columns * lanes)
            }
        }
    }

    /// Does what storing them left undone.
    #[inline]
    pub fn flush(&mut self, point: &[usize], rows: usize, columns: usize) {
        match &self.outlet.way {
            Way::Registers(fused) => fused.follow_up(self.launch, point, [rows, columns]),
            Way::Blocks(_) => self.finish_blocks(self.sums, point, rows, columns),
        }
    }

    /// Stores and finishes sums of `f32` that are in memory, with the outlet's pitch and without their bias.
    pub fn deliver(&mut self, sums: &'a [Cell<u8>], point: &[usize], rows: usize, columns: usize) {
        if self.finisher.is_some() {
            return self.finish_blocks(sums, point, rows, columns);
        }
        let (target, sums, pitch) = (self.target(point, columns), cast::<u8, f32>(sums), self.outlet.pitch);
        vectorized!(self.launch.level, |simd| for column in simd.steps::<f32>(columns) {
            let bias = simd.load(cast::<i32, f32>(target.bias()), column);
            target.column(simd, column, Sums::Float).store_rows(
                rows,
                Sums::Float,
                #[inline(always)]
                |row| (simd.load(sums, row * pitch + column) + bias).bitcast(),
            );
        });
        self.flush(point, rows, columns);
    }

    #[inline]
    fn finish_blocks(&mut self, sums: &'a [Cell<u8>], point: &[usize], rows: usize, columns: usize) {
        let (Some(finisher), outlet) = (&mut self.finisher, self.outlet) else { return };
        let (mut point, mut done) = (loops::Point::from(point), 0);
        while done < rows {
            let run = outlet.rows.last().map_or(1, |&l| outlet.extents[l] - point[l]);
            let count = run.min(rows - done).min(Outlet::height(outlet.pitch));
            finisher.finish_lent(&sums[done * outlet.pitch * outlet.size..], &point, [count, columns]);
            loops::advance(&mut point, &outlet.rows, &outlet.extents, count);
            done += count;
        }
    }
}
