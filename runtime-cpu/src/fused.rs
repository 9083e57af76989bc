//! The common epilogues of products and convolutions, applied to sums that are still in registers.
//!
//! For floats that is `clamp((sum + bias) * scale + shift + addend)`, and for integers a [`Rescale`] of
//! `sum + bias`. Any part may be missing. Only the addend may change from row to row. While the results are
//! still in the cache, floats may then go through an activation, and bytes be added to others.

use std::cell::Cell;

use tensel_core::Result;
use tensel_core::body::NodeId;
use tensel_core::kernel::{Access, Affine, Nest, Source};
use tensel_core::scalar::{BinaryOp, Scalar, ScalarType};

use crate::block::epilogue::{is_supplied, only_store};
use crate::chain::Chain;
use crate::launch::{Launch, Preparation};
use crate::memory::cast;
use crate::pattern::{self, Rescale};
use crate::prelude::Tables;
use crate::residual::Residual;
use crate::simd::product::Sums;
use crate::simd::rescale::{Output, Scaler};
use crate::simd::*;
use crate::team::Team;

pub struct Fused {
    store: Rows,
    addend: Option<Rows>,
    finish: Finish,
    sequel: Option<Sequel>,
    /// The bias, then the scale and shift or the multiplier and shift.
    tables: Tables,
}

/// What is done to the stored results.
enum Sequel {
    Activation(Chain),
    Residual(Residual, Rows),
}

impl Sequel {
    /// Also gives the node of what it starts from.
    fn find(rest: &Nest, rows: &[usize], columns: usize) -> Option<(Self, NodeId)> {
        let ((store, result), body) = (only_store(rest)?, &rest.body);
        let from_sum = body.depends_on(|source| matches!(source, Source::Folded(_)));
        let Some((residual, [input, other])) = Residual::find(body, result, |node| from_sum[node.index()])
        else {
            return Chain::find(body, result).map(|(chain, input)| (Self::Activation(chain), input));
        };
        let other = rest.as_load(other).filter(|other| other.operand != store.operand)?;
        Some((Self::Residual(residual, Rows::new(rest, other, rows, columns)?), input))
    }
}

/// An access whose columns are contiguous and whose rows are evenly spaced.
struct Rows {
    operand: usize,
    address: Affine,
    step: usize,
}

#[derive(Clone, Copy)]
enum Finish {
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
    fn size(self) -> usize {
        if let Self::Bytes { .. } = self { 1 } else { 4 }
    }
}

/// Where the sums of some rows and columns go, and what happens to them on the way.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    finish: Finish,
    to: &'a [Cell<u8>],
    step: usize,
    addend: Option<(&'a [Cell<f32>], usize)>,
    tables: [&'a [Cell<i32>]; 3],
    pub columns: usize,
}

impl Rows {
    fn new(nest: &Nest, access: &Access, rows: &[usize], columns: usize) -> Option<Self> {
        let steps = &access.address.steps;
        let is_even =
            rows.windows(2).all(|pair| steps[pair[0]] == steps[pair[1]] * nest.extents[pair[1]] as i64);
        let step = rows.last().map_or(0, |&l| steps[l]).try_into().ok()?;
        (is_even && steps[columns] == 1 && access.guards.is_empty() && access.gathers.is_empty())
            .then(|| Self { operand: access.operand, address: access.address.clone(), step })
    }

    #[inline]
    fn at<'a, T: Lane>(&self, launch: &Launch<'a>, point: &[usize]) -> &'a [Cell<T>] {
        &launch.operand(self.operand)[self.address.at(point) as usize..]
    }
}

/// Takes an epilogue apart, from its result inwards.
struct Peeler<'a> {
    nest: &'a mut Nest,
    node: NodeId,
    from_sum: Vec<bool>,
    by_row: Vec<bool>,
}

impl Peeler<'_> {
    /// If the node applies `op` to something made of the sum and something else, steps inside and gives the
    /// latter, provided that it changes with the rows just as `by_row` says.
    fn peel(&mut self, op: BinaryOp, by_row: bool) -> Option<NodeId> {
        let mut args = pattern::binary(&self.nest.body, self.node, op)?;
        args.sort_by_key(|arg| self.from_sum[arg.index()]);
        let [other, inner] = args;
        (!self.from_sum[other.index()] && self.by_row[other.index()] == by_row).then(|| self.node = inner)?;
        Some(other)
    }

    /// Peels every term that is added and is the same in all rows, and gives their sum with `sum`.
    fn peel_terms(&mut self, mut sum: NodeId) -> NodeId {
        while let Some(term) = self.peel(BinaryOp::Add, false) {
            sum = self.nest.body.apply(BinaryOp::Add, &[term, sum]);
        }
        sum
    }
}

impl Fused {
    /// For a [remainder](crate::block::epilogue::remainder) whose sums are of type `ty`.
    pub fn new(
        preparation: &mut Preparation,
        rest: &Nest,
        ty: ScalarType,
        rows: &[usize],
        columns: usize,
    ) -> Result<Option<Self>> {
        let (mut rest, mut sequel) = (rest.clone(), None);
        let found = Self::recognize(&mut rest, ty, rows, columns).or_else(|| {
            let (found, input) = Sequel::find(&rest, rows, columns)?;
            (sequel, rest.stores[0].value) = (Some(found), input);
            Self::recognize(&mut rest, ty, rows, columns)
        });
        let Some((store, addend, finish, nodes)) = found else { return Ok(None) };
        Ok(Some(Self {
            store,
            addend,
            finish,
            sequel,
            tables: Tables::new(preparation, &rest, &nodes, columns)?,
        }))
    }

    fn recognize(
        nest: &mut Nest,
        ty: ScalarType,
        rows: &[usize],
        columns: usize,
    ) -> Option<(Rows, Option<Rows>, Finish, [NodeId; 3])> {
        let (store, node) = only_store(nest)?;
        let store = Rows::new(nest, store, rows, columns)?;
        let result = nest.body[node].ty;
        let from_sum = nest.body.depends_on(|source| matches!(source, Source::Folded(_)));
        let by_row = nest.body.depends_on(|source| {
            source.affines().iter().any(|affine| affine.loops().any(|l| rows.contains(&l)))
        });
        let [zero, one] = [-0.0, 1.0].map(|value| nest.body.constant(Scalar::from_f64(ty, value)));
        let (mut peeler, mut addend) = (Peeler { nest, node, from_sum, by_row }, None);
        let (finish, factor, shift) = if (ty, result) == (ScalarType::F32, ScalarType::F32) {
            let [least, greatest] =
                pattern::peel_clamp(&peeler.nest.body, &mut peeler.node).map(|bound| bound as f32);
            let shift = peeler.peel_terms(zero);
            if let Some(load) = peeler.peel(BinaryOp::Add, true) {
                addend = Some(Rows::new(peeler.nest, peeler.nest.as_load(load)?, rows, columns)?);
            }
            let shift = peeler.peel_terms(shift);
            (Finish::Float { least, greatest }, peeler.peel(BinaryOp::Mul, false).unwrap_or(one), shift)
        } else if (ty, result) == (ScalarType::I32, ScalarType::I8) {
            let Rescale { args: [value, multiplier, shift], double_round, output } =
                Rescale::find(&peeler.nest.body, node)?;
            let is_fixed = |node: NodeId| !peeler.from_sum[node.index()] && !peeler.by_row[node.index()];
            (is_fixed(multiplier) && is_fixed(shift)).then(|| peeler.node = value)?;
            (Finish::Bytes { output, double_round }, multiplier, shift)
        } else {
            (result == ty).then_some((Finish::Plain, one, zero))?
        };
        let bias = peeler.peel_terms(zero);
        (is_supplied(peeler.nest, peeler.node) && peeler.nest.body[peeler.node].ty == ty).then_some((
            store,
            addend,
            finish,
            [bias, factor, shift],
        ))
    }

    pub fn refresh(&self, launch: &Launch, team: &mut Team) {
        self.tables.refresh(launch, team);
    }

    pub fn addend(&self) -> Option<usize> {
        self.addend.as_ref().map(|rows| rows.operand)
    }

    /// Call this once the rows from `point` on have been stored.
    #[inline]
    pub fn follow_up(&self, launch: &Launch, point: &[usize], size: [usize; 2]) {
        match &self.sequel {
            None => {}
            Some(Sequel::Activation(chain)) => {
                chain.apply(launch.level, self.store.at(launch, point), size, self.store.step)
            }
            Some(Sequel::Residual(residual, other)) => {
                let sides = [&self.store, other];
                residual.apply(
                    launch.level,
                    sides.map(|rows| rows.at(launch, point)),
                    size,
                    sides.map(|rows| rows.step),
                );
            }
        }
    }

    /// The target of the rows from `point` on, and of `columns` columns.
    #[inline]
    pub fn target<'a>(&'a self, launch: &Launch<'a>, point: &[usize], columns: usize) -> Target<'a> {
        let (size, at) = (self.finish.size(), self.tables.address.at(point) as usize);
        Target {
            finish: self.finish,
            to: &launch.operand(self.store.operand)[self.store.address.at(point) as usize * size..],
            step: self.store.step,
            addend: (self.addend.as_ref()).map(|rows| (rows.at(launch, point), rows.step)),
            tables: [self.tables.get(0, at), self.tables.get(1, at), self.tables.get(2, at)],
            columns,
        }
    }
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
