//! Finishes sums as they leave the registers.

use std::cell::Cell;

use crate::memory::cast;
use crate::simd::product::Sums;
use crate::simd::rescale::{Output, Scaler};
use crate::simd::*;

#[derive(Clone, Copy)]
pub enum Finish {
    /// Stores the sums as they are.
    Plain,
    Float {
        least: f32,
        greatest: f32,
    },
    Bytes {
        output: Output,
        double_round: bool,
    },
}

impl Finish {
    /// The bytes of a result.
    #[inline(always)]
    pub fn size(self) -> usize {
        if let Self::Bytes { .. } = self { 1 } else { 4 }
    }
}

/// Where the sums of some rows and columns go, and what happens to them on the way.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub(super) finish: Finish,
    pub(super) to: &'a [Cell<u8>],
    pub(super) step: usize,
    pub(super) addend: Option<(&'a [Cell<f32>], usize)>,
    pub(super) tables: [&'a [Cell<i32>]; 3],
    pub columns: usize,
}

impl<'a> Target<'a> {
    /// Rows of 32-bit sums, `step` apart, with nothing done to them.
    pub fn plain(to: &'a [Cell<u8>], step: usize, columns: usize) -> Self {
        Self { finish: Finish::Plain, to, step, addend: None, tables: [&[]; 3], columns }
    }

    /// Every so many of its rows, from `first` on.
    #[inline(always)]
    pub fn every(self, first: usize, every: usize) -> Self {
        let addend = self.addend.map(|(rows, step)| (&rows[first * step..], step * every));
        Self {
            to: &self.to[first * self.step * self.finish.size()..],
            step: self.step * every,
            addend,
            ..self
        }
    }

    /// What the sums of the columns start from. It may be empty, for zeros.
    pub fn bias(&self) -> &'a [Cell<i32>] {
        self.tables[0]
    }

    /// `VECTORS` vectors of columns from `first` on. Only the last may reach past the columns.
    #[inline(always)]
    pub fn vectors<S: Isa, const VECTORS: usize>(
        &self,
        simd: S,
        first: usize,
        sums: Sums,
    ) -> [Column<'a, S>; VECTORS] {
        let lanes = simd.lanes::<i32>();
        let mut columns = [self.column(simd, first + (VECTORS - 1) * lanes, sums); VECTORS];
        unrolled!(vector in VECTORS - 1, columns[vector] = self.column(simd, first + vector * lanes, sums));
        columns
    }

    /// The vector of columns from `first` on.
    #[inline(always)]
    pub fn column<S: Isa>(&self, simd: S, first: usize, sums: Sums) -> Column<'a, S> {
        let count = simd.lanes::<i32>().min(self.columns - first);
        let [_, factors, shifts] = self.tables;
        let finish = match self.finish {
            Finish::Float { least, greatest } if sums == Sums::Float => {
                let (scale, shift) =
                    (simd.load(factors, first).bitcast(), simd.load(shifts, first).bitcast());
                Loaded::Float { scale, shift, least: simd.splat(least), greatest: simd.splat(greatest) }
            }
            Finish::Bytes { output, double_round } if sums == Sums::Quantized => Loaded::Bytes(Scaler::new(
                simd,
                [simd.load(factors, first), simd.load(shifts, first)],
                count,
                double_round,
                output,
            )),
            _ => Loaded::Plain,
        };
        Column { simd, to: self.to, step: self.step, addend: self.addend, first, count, finish }
    }
}

/// One vector of a target's columns.
#[derive(Clone, Copy)]
pub struct Column<'a, S: Isa> {
    simd: S,
    to: &'a [Cell<u8>],
    step: usize,
    addend: Option<(&'a [Cell<f32>], usize)>,
    first: usize,
    count: usize,
    finish: Loaded<S>,
}

/// A [`Finish`], with its parameters in registers.
#[derive(Clone, Copy)]
enum Loaded<S: Isa> {
    Plain,
    Float { scale: S::f32s, shift: S::f32s, least: S::f32s, greatest: S::f32s },
    Bytes(Scaler<S>),
}

impl<S: Isa> Column<'_, S> {
    /// Finishes the first `rows` rows, asking for the sums of each in turn.
    #[inline(always)]
    pub fn store_rows(&self, rows: usize, kind: Sums, mut sum: impl FnMut(usize) -> S::i32s) {
        for row in Steps::new(rows - rows % 4, 4) {
            self.store([sum(row), sum(row + 1), sum(row + 2), sum(row + 3)], row, 4, kind);
        }
        for row in rows - rows % 4..rows {
            self.store([sum(row)], row, 1, kind);
        }
    }

    /// Finishes the sums of the rows from `first_row` on, of which `rows` exist.
    #[inline(always)]
    pub fn store<const ROWS: usize>(
        &self,
        mut sums: [S::i32s; ROWS],
        first_row: usize,
        rows: usize,
        kind: Sums,
    ) {
        let simd = self.simd;
        match &self.finish {
            &Loaded::Float { scale, shift, least, greatest } if kind == Sums::Float => {
                let mut values = [scale; ROWS];
                unrolled!(row in ROWS, values[row] = sums[row].bitcast::<S::f32s>().mul_add(scale, shift));
                if let Some((addend, step)) = self.addend {
                    unrolled!(row in ROWS, values[row] += simd.load(addend, (first_row + row.min(rows - 1)) * step + self.first));
                }
                unrolled!(row in ROWS, sums[row] = simd.at_most(simd.at_least(values[row], least), greatest).bitcast());
                self.write::<i32, ROWS>(sums, first_row, rows);
            }
            Loaded::Bytes(scaler) if kind == Sums::Quantized => {
                self.write::<u8, ROWS>(scaler.apply::<u8, ROWS>(sums), first_row, rows)
            }
            _ => self.write::<i32, ROWS>(sums, first_row, rows),
        }
    }

    #[inline(always)]
    fn write<T: Lane, const ROWS: usize>(&self, values: [Vector<S, T>; ROWS], first_row: usize, rows: usize) {
        let (simd, to, step) = (self.simd, cast::<u8, T>(self.to), self.step);
        let at = first_row * step + self.first;
        if rows >= ROWS && self.count >= simd.lanes::<i32>() {
            return simd.store_narrowed_rows(to, at, step, values);
        }
        unrolled!(row in ROWS, if row < rows {
            simd.store_at_most(to, at + row * step, self.count, values[row]);
        });
    }
}
