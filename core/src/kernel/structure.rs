//! Recognizes the nests that have a faster method than running point by point.
//!
//! A structure only gives names to parts of its nest. What the stores make of the folded or resampled
//! value is the *epilogue*, and can be any body. A runtime that has no fast path for some structure, type
//! or stride runs the nest as it stands.

use super::{Access, Fold, Kernel, Nest, Resample, Source, Step, Usage};
use crate::body::NodeId;
use crate::scalar::{BinaryOp, Cast, Op};

/// A reduction over more points than this is worth splitting among workers, unlike a pooling window.
const LARGEST_PLAIN_WINDOW: usize = 256;

/// What kind of work a [`Nest`] is.
#[derive(Clone, Debug)]
pub enum Structure<'a> {
    /// Moves elements: pack, unpack, transpose, pad, slice, tile, reverse.
    Relayout(Relayout<'a>),
    /// No folds, and one resampled value: that node.
    Resample(NodeId, &'a Resample),
    /// Any other nest with no folds.
    Map,
    /// Pooling or a depthwise convolution.
    Window(Window<'a>),
    /// A matrix product or a convolution.
    Contraction(Contraction<'a>),
    /// A reduction over segments whose folds can be split.
    Segmented,
    /// Any other nest whose folds can be split: sums, argmax, and rows in stages, such as softmax.
    Reduce,
    /// Folds that must visit their points in order.
    Ordered,
}

/// One load that is stored unchanged. Either may have guards; neither gathers.
#[derive(Clone, Copy, Debug)]
pub struct Relayout<'a> {
    /// The load.
    pub from: &'a Access,
    /// The store.
    pub to: &'a Access,
    /// What is stored where a guard of the load fails: a constant or a parameter.
    pub fill: Option<NodeId>,
}

/// A load as it enters a fold: converted to the fold's type, less a constant.
#[derive(Clone, Copy, Debug)]
pub struct Factor<'a> {
    /// The load's node. If it has guards, it has a [constant fill](Nest::constant_fill).
    pub load: NodeId,
    /// Its access, which does not gather.
    pub access: &'a Access,
    /// How it is widened, if the fold's type is not its own.
    pub cast: Cast,
    /// What is subtracted after that; 0 for floats.
    pub zero_point: i64,
}

/// The only fold combines `input`, or adds up `input * weights`, over a small window.
#[derive(Clone, Copy, Debug)]
pub struct Window<'a> {
    /// How terms are combined.
    pub combine: BinaryOp,
    /// The image.
    pub input: Factor<'a>,
    /// A depthwise filter, which has no guards and varies with no loop that the image does not.
    pub weights: Option<Factor<'a>>,
}

/// The only fold adds up `lhs * rhs`.
#[derive(Clone, Debug)]
pub struct Contraction<'a> {
    /// The factor that may have guards: a convolution's image.
    pub lhs: Factor<'a>,
    /// The other, which has none. If just one factor is constant, it is this one.
    pub rhs: Factor<'a>,
    /// The outer loops that move only `lhs`.
    pub rows: Vec<usize>,
    /// The outer loops that move only `rhs`.
    pub columns: Vec<usize>,
    /// The remaining outer loops.
    pub batch: Vec<usize>,
}

impl Kernel {
    /// What kind of work `nest`, which is this kernel's, is.
    pub fn structure<'a>(&self, nest: &'a Nest) -> Structure<'a> {
        if nest.folds.is_empty() {
            return relayout(nest).or_else(|| resample(nest)).unwrap_or(Structure::Map);
        }
        if nest.folds.iter().any(|fold| fold.step == Step::Ordered) {
            return Structure::Ordered;
        }
        if nest.segments.is_some() {
            return Structure::Segmented;
        }
        self.window_or_contraction(nest).unwrap_or(Structure::Reduce)
    }

    fn window_or_contraction<'a>(&self, nest: &'a Nest) -> Option<Structure<'a>> {
        let [Fold { step: Step::Combine(combine), term, .. }] = nest.folds[..] else { return None };
        if !nest.traps.is_empty() || nest.stores.iter().any(|store| nest.sweeps(store)) {
            return None;
        }
        let last = nest.outer.checked_sub(1)?;
        let is_window = |input: &Factor| {
            let along_row = nest.inner().any(|l| input.access.address.steps[l] == 1);
            let is_small = nest.inner_points() <= LARGEST_PLAIN_WINDOW;
            !input.access.guards.is_empty() || (is_small && (!along_row || nest.inner().len() > 1))
        };
        if let Some(input) = factor(nest, term) {
            return is_window(&input).then_some(Structure::Window(Window { combine, input, weights: None }));
        }
        let (Op::Binary(BinaryOp::Mul), &[a, b]) = nest.body.as_apply(term)? else { return None };
        let mut factors = [factor(nest, a)?, factor(nest, b)?];
        factors.sort_by_key(|Factor { access, .. }| {
            let is_constant = self.operands[access.operand].usage == Usage::Constant;
            (access.guards.is_empty(), is_constant, access.varies_with(last))
        });
        let [lhs, rhs] = factors;
        if combine != BinaryOp::Add || !rhs.access.guards.is_empty() {
            return None;
        }
        let moving = |moves: fn(bool, bool) -> bool| -> Vec<usize> {
            (0..nest.outer).filter(|&l| moves(lhs.access.varies_with(l), rhs.access.varies_with(l))).collect()
        };
        let (rows, columns) = (moving(|lhs, rhs| lhs && !rhs), moving(|lhs, rhs| rhs && !lhs));
        let batch = moving(|lhs, rhs| lhs == rhs);
        if columns.is_empty() && is_window(&lhs) {
            return Some(Structure::Window(Window { combine, input: lhs, weights: Some(rhs) }));
        }
        let reuses_a_factor = !(rows.is_empty() && columns.is_empty());
        reuses_a_factor.then_some(Structure::Contraction(Contraction { lhs, rhs, rows, columns, batch }))
    }
}

fn relayout(nest: &Nest) -> Option<Structure<'_>> {
    let [store] = &nest.stores[..] else { return None };
    let from = nest.as_load(store.value)?;
    let fill = nest.body[store.value].args.first().copied();
    let is_uniform = |fill| {
        nest.body.as_const(fill).is_some() || matches!(nest.body.as_source(fill), Some(Source::Param(_)))
    };
    let is_plain = from.gathers.is_empty() && store.gathered.is_empty() && store.condition.is_none();
    (is_plain && nest.traps.is_empty() && fill.is_none_or(is_uniform))
        .then_some(Structure::Relayout(Relayout { from, to: &store.access, fill }))
}

fn resample(nest: &Nest) -> Option<Structure<'_>> {
    let mut found = nest.body.sources().filter_map(|(node, source)| match source {
        Source::Resample(resample) => Some(Structure::Resample(node, resample)),
        _ => None,
    });
    found.next().filter(|_| found.next().is_none() && nest.traps.is_empty())
}

fn factor(nest: &Nest, mut node: NodeId) -> Option<Factor<'_>> {
    let (mut cast, mut zero_point) = (Cast::Signed, 0);
    if let Some((Op::Binary(BinaryOp::Sub), &[value, constant])) = nest.body.as_apply(node)
        && !nest.body[node].ty.is_float()
    {
        (node, zero_point) = (value, nest.body.as_const(constant)?.as_i64());
    }
    if let Some((Op::Cast(kind @ (Cast::Signed | Cast::Unsigned)), &[value])) = nest.body.as_apply(node) {
        let (from, to) = (nest.body[value].ty, nest.body[node].ty);
        if from.is_float() == to.is_float() && from.bits() < to.bits() {
            (node, cast) = (value, kind);
        }
    }
    let access = nest.as_load(node)?;
    (access.gathers.is_empty() && (access.guards.is_empty() || nest.constant_fill(node).is_some()))
        .then_some(Factor { load: node, access, cast, zero_point })
}
