//! The common epilogues of products and convolutions, applied to sums that are still in registers.
//!
//! For floats that is `clamp((sum + bias) * scale + shift + addend)`, and for integers a [`Rescale`] of
//! `sum + bias`. Any part may be missing. Only the addend may change from row to row. While the results are
//! still in the cache, floats may then go through an activation, and bytes be added to others.

mod chain;
mod residual;
mod target;

use std::cell::Cell;

use tensel_core::Result;
use tensel_core::body::NodeId;
use tensel_core::kernel::{Access, Affine, Nest, Source};
use tensel_core::scalar::{BinaryOp, Scalar, ScalarType};

use crate::block::epilogue::{is_supplied, only_store};
use crate::launch::{Launch, Preparation};
use crate::pattern::{self, Rescale};
use crate::prelude::Tables;
use crate::simd::Lane;
use crate::team::Team;
use chain::Chain;
use residual::Residual;
use target::Finish;
pub use target::Target;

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
