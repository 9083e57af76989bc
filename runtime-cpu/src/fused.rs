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

/// Evaluates the body once for each kind of finish, with a function from a column and a count to its store.
macro_rules! with_finish {
    ($target:ident, $simd:ident, $is_float:ident, |$finish:ident| $body:expr) => {
        match $target.finish {
            Finish::Float { least, greatest } if $is_float => {
                let $finish = inlined(
                    #[inline(always)]
                    |column, count| $target.floats($simd, column, count, [least, greatest]),
                );
                $body
            }
            Finish::Bytes { output, double_round } if !$is_float => {
                let $finish = inlined(
                    #[inline(always)]
                    |column, count| $target.bytes($simd, column, count, output, double_round),
                );
                $body
            }
            _ => {
                let $finish = inlined(
                    #[inline(always)]
                    |column, count| $target.sums($simd, column, count),
                );
                $body
            }
        }
    };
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
        let lanes = simd.lanes::<i32>();
        with_finish!(self, simd, is_float, |finish| unrolled!(vector in VECTORS, {
            let column = first_column + vector * lanes;
            let store = finish(column, if vector + 1 < VECTORS { lanes } else { self.columns - column });
            unrolled!(row in ROWS, if row < rows {
                store(first_row + row, sums[row][vector]);
            });
        }))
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
        with_finish!(self, simd, is_float, |finish| {
            let store = finish(column, self.columns - column);
            for row in 0..rows {
                store(row, sum(row));
            }
        })
    }

    /// What finishes and stores `count` columns from `column` on, given a row and its sums.
    #[inline(always)]
    fn floats<S: Isa>(
        self,
        simd: S,
        column: usize,
        count: usize,
        bounds: [f32; 2],
    ) -> impl Fn(usize, S::i32s) {
        let (scale, shift) = (
            simd.load(self.tables[1], column).bitcast::<S::f32s>(),
            simd.load(self.tables[2], column).bitcast::<S::f32s>(),
        );
        let (to, least, greatest) = (cast::<u8, f32>(self.to), simd.splat(bounds[0]), simd.splat(bounds[1]));
        inlined(
            #[inline(always)]
            move |row: usize, sum: S::i32s| {
                let mut value = sum.bitcast::<S::f32s>().mul_add(scale, shift);
                if let Some((addend, step)) = self.addend {
                    value += simd.load(addend, row * step + column);
                }
                simd.store_first(
                    to,
                    row * self.step + column,
                    count,
                    simd.at_most(simd.at_least(value, least), greatest),
                );
            },
        )
    }

    #[inline(always)]
    fn bytes<S: Isa>(
        self,
        simd: S,
        column: usize,
        count: usize,
        output: Output,
        double_round: bool,
    ) -> impl Fn(usize, S::i32s) {
        let scaler = Scaler::new(
            simd,
            simd.load(self.tables[1], column),
            simd.load(self.tables[2], column),
            double_round,
            output,
        );
        inlined(
            #[inline(always)]
            move |row: usize, sum: S::i32s| {
                simd.store_narrowed(self.to, row * self.step + column, count, scaler.apply(sum))
            },
        )
    }

    #[inline(always)]
    fn sums<S: Isa>(self, simd: S, column: usize, count: usize) -> impl Fn(usize, S::i32s) {
        let to = cast::<u8, i32>(self.to);
        inlined(
            #[inline(always)]
            move |row: usize, sum: S::i32s| simd.store_first(to, row * self.step + column, count, sum),
        )
    }
}

/// Lets a closure have an attribute, which only an argument may.
#[inline(always)]
fn inlined<F>(closure: F) -> F {
    closure
}
