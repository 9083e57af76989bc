//! The common epilogues of products and convolutions, applied to sums that are still in registers.
//!
//! For floats that is `clamp((sum + bias) * scale + shift + addend)`, and for integers a [`Rescale`] of
//! `sum + bias`. Any part may be missing. Only the addend may change from row to row.

use std::cell::Cell;

use tensel_core::Result;
use tensel_core::body::NodeId;
use tensel_core::kernel::{Access, Affine, Nest, Source};
use tensel_core::scalar::{BinaryOp, Scalar, ScalarType};

use crate::block::epilogue::{is_supplied, only_store};
use crate::launch::{Launch, Preparation};
use crate::memory::cast;
use crate::pattern::{self, Rescale};
use crate::prelude::Tables;
use crate::simd::rescale::{Output, Scaler};
use crate::simd::*;
use crate::team::Team;

pub struct Fused {
    store: Rows,
    addend: Option<Rows>,
    finish: Finish,
    /// The bias, then the scale and shift or the multiplier and shift.
    tables: Tables,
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
}

/// Takes an epilogue apart, from its result inwards.
struct Chain<'a> {
    nest: &'a mut Nest,
    node: NodeId,
    from_sum: Vec<bool>,
    by_row: Vec<bool>,
}

impl Chain<'_> {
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
        let mut rest = rest.clone();
        let Some((store, addend, finish, nodes)) = Self::recognize(&mut rest, ty, rows, columns) else {
            return Ok(None);
        };
        Ok(Some(Self { store, addend, finish, tables: Tables::new(preparation, &rest, &nodes, columns)? }))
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
        let (mut chain, mut addend) = (Chain { nest, node, from_sum, by_row }, None);
        let (finish, factor, shift) = if (ty, result) == (ScalarType::F32, ScalarType::F32) {
            let [least, greatest] =
                pattern::peel_clamp(&chain.nest.body, &mut chain.node).map(|bound| bound as f32);
            let shift = chain.peel_terms(zero);
            if let Some(load) = chain.peel(BinaryOp::Add, true) {
                addend = Some(Rows::new(chain.nest, chain.nest.as_load(load)?, rows, columns)?);
            }
            let shift = chain.peel_terms(shift);
            (Finish::Float { least, greatest }, chain.peel(BinaryOp::Mul, false).unwrap_or(one), shift)
        } else if (ty, result) == (ScalarType::I32, ScalarType::I8) {
            let Rescale { args: [value, multiplier, shift], double_round, output } =
                Rescale::find(&chain.nest.body, node)?;
            let is_fixed = |node: NodeId| !chain.from_sum[node.index()] && !chain.by_row[node.index()];
            (is_fixed(multiplier) && is_fixed(shift)).then(|| chain.node = value)?;
            (Finish::Bytes { output, double_round }, multiplier, shift)
        } else {
            (result == ty).then_some((Finish::Plain, one, zero))?
        };
        let bias = chain.peel_terms(zero);
        (is_supplied(chain.nest, chain.node) && chain.nest.body[chain.node].ty == ty).then_some((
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

    /// The target of the rows from `point` on, and of `columns` columns.
    #[inline]
    pub fn target<'a>(&'a self, launch: &Launch<'a>, point: &[usize], columns: usize) -> Target<'a> {
        let (size, at) = (
            if let Finish::Bytes { .. } = self.finish { 1 } else { 4 },
            self.tables.address.at(point) as usize,
        );
        Target {
            finish: self.finish,
            to: &launch.operand(self.store.operand)[self.store.address.at(point) as usize * size..],
            step: self.store.step,
            addend: (self.addend.as_ref())
                .map(|rows| (&launch.operand(rows.operand)[rows.address.at(point) as usize..], rows.step)),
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

    /// What the sums of the columns start from. It may be empty, for zeros.
    pub fn bias(&self) -> &'a [Cell<i32>] {
        self.tables[0]
    }

    /// Finishes `ROWS` by `VECTORS` vectors from `[row, column]` on, of which `rows` rows exist. Only the
    /// last vector of a row may reach past the columns.
    #[inline(always)]
    pub fn store<S: Isa, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        sums: [[S::i32s; VECTORS]; ROWS],
        [first_row, first_column]: [usize; 2],
        rows: usize,
        is_float: bool,
    ) {
        unrolled!(vector in VECTORS, {
            let (column, mut own) = (first_column + vector * simd.lanes::<i32>(), [sums[0][0]; ROWS]);
            unrolled!(row in ROWS, own[row] = sums[row][vector]);
            let count = if vector + 1 < VECTORS { simd.lanes::<i32>() } else { self.columns - column };
            self.column(simd, column, count, is_float).store(own, first_row, rows);
        });
    }

    /// Finishes one vector of columns, asking for the sums of each row in turn.
    #[inline(always)]
    pub fn store_column<S: Isa>(
        &self,
        simd: S,
        column: usize,
        rows: usize,
        is_float: bool,
        mut sum: impl FnMut(usize) -> S::i32s,
    ) {
        let (column, whole) = (self.column(simd, column, self.columns - column, is_float), rows - rows % 4);
        for row in Steps::new(whole, 4) {
            column.store([sum(row), sum(row + 1), sum(row + 2), sum(row + 3)], row, 4);
        }
        for row in whole..rows {
            column.store([sum(row)], row, 1);
        }
    }

    #[inline(always)]
    fn column<S: Isa>(&self, simd: S, first: usize, count: usize, is_float: bool) -> Column<'_, S> {
        let [_, factors, shifts] = self.tables;
        let finish = match self.finish {
            Finish::Float { least, greatest } if is_float => {
                let (scale, shift) =
                    (simd.load(factors, first).bitcast(), simd.load(shifts, first).bitcast());
                Loaded::Float { scale, shift, least: simd.splat(least), greatest: simd.splat(greatest) }
            }
            Finish::Bytes { output, double_round } if !is_float => Loaded::Bytes(Scaler::new(
                simd,
                simd.load(factors, first),
                simd.load(shifts, first),
                double_round,
                output,
            )),
            _ => Loaded::Plain,
        };
        Column { simd, target: self, first, count, finish }
    }
}

/// One vector of a target's columns.
struct Column<'a, S: Isa> {
    simd: S,
    target: &'a Target<'a>,
    first: usize,
    count: usize,
    finish: Loaded<S>,
}

/// A [`Finish`], with its parameters in registers.
enum Loaded<S: Isa> {
    Plain,
    Float { scale: S::f32s, shift: S::f32s, least: S::f32s, greatest: S::f32s },
    Bytes(Scaler<S>),
}

impl<S: Isa> Column<'_, S> {
    /// Finishes the sums of the rows from `first_row` on, of which `rows` exist.
    #[inline(always)]
    fn store<const ROWS: usize>(&self, mut sums: [S::i32s; ROWS], first_row: usize, rows: usize) {
        let simd = self.simd;
        match &self.finish {
            Loaded::Plain => self.write::<i32, ROWS>(sums, first_row, rows),
            &Loaded::Float { scale, shift, least, greatest } => {
                let mut values = [scale; ROWS];
                unrolled!(row in ROWS, values[row] = sums[row].bitcast::<S::f32s>().mul_add(scale, shift));
                if let Some((addend, step)) = self.target.addend {
                    unrolled!(row in ROWS, values[row] += simd.load(addend, (first_row + row.min(rows - 1)) * step + self.first));
                }
                unrolled!(row in ROWS, sums[row] = simd.at_most(simd.at_least(values[row], least), greatest).bitcast());
                self.write::<i32, ROWS>(sums, first_row, rows);
            }
            Loaded::Bytes(scaler) => self.write::<u8, ROWS>(scaler.apply(sums), first_row, rows),
        }
    }

    #[inline(always)]
    fn write<T: Lane, const ROWS: usize>(&self, values: [S::i32s; ROWS], first_row: usize, rows: usize) {
        let (simd, to, step) = (self.simd, cast::<u8, T>(self.target.to), self.target.step);
        let at = first_row * step + self.first;
        if rows >= ROWS && self.count >= simd.lanes::<i32>() {
            return simd.store_narrowed_rows(to, at, step, values);
        }
        unrolled!(row in ROWS, if row < rows {
            simd.store_first(to, at + row * step, self.count.min(simd.lanes::<i32>()), simd.narrowed::<T>(values[row]));
        });
    }
}
