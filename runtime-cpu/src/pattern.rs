//! Recognizes the chains of operations that run as one step.

use tensel_core::body::{Body, NodeId};
use tensel_core::kernel::Source;
use tensel_core::scalar::{BinaryOp, Cast, Op, Scalar, ScalarType};

use crate::simd::rescale::Output;

/// The arguments of `node`, if it applies `op`.
pub fn binary(body: &Body<Source>, node: NodeId, op: BinaryOp) -> Option<[NodeId; 2]> {
    body.as_apply(node).filter(|(found, _)| *found == op.into()).map(|(_, args)| [args[0], args[1]])
}

/// If `node` applies `op` to something and a constant, makes it that something and gives the constant.
pub fn peel(body: &Body<Source>, node: &mut NodeId, op: BinaryOp) -> Option<Scalar> {
    let [inner, constant] = binary(body, *node, op)?;
    body.as_const(constant).inspect(|_| *node = inner)
}

/// The factors of a product, taking apart only the nodes that are `open`.
pub fn factors(body: &Body<Source>, product: NodeId, open: &[bool]) -> Vec<NodeId> {
    let (mut factors, mut pending) = (Vec::new(), vec![product]);
    while let Some(node) = pending.pop() {
        match binary(body, node, BinaryOp::Mul)
            .filter(|_| open[node.index()] && factors.len() + pending.len() < 16)
        {
            Some(args) => pending.extend(args),
            None => factors.push(node),
        }
    }
    factors
}

/// Peels any number of clamps to constants that are not NaN, and gives their bounds as one.
pub fn peel_clamp(body: &Body<Source>, node: &mut NodeId) -> [f64; 2] {
    let [mut least, mut greatest] = [f64::NEG_INFINITY, f64::INFINITY];
    loop {
        let mut inner = *node;
        let lower = peel(body, &mut inner, BinaryOp::Max).map(|bound| (bound.as_f64(), true));
        match lower.or_else(|| peel(body, &mut inner, BinaryOp::Min).map(|bound| (bound.as_f64(), false))) {
            Some((bound, true)) if !bound.is_nan() => least = bound.clamp(least, greatest),
            Some((bound, false)) if !bound.is_nan() => greatest = bound.clamp(least, greatest),
            _ => return [least, greatest],
        }
        *node = inner;
    }
}

/// `ApplyScale`, then any of: a zero point, a clamp, a narrowing, another clamp.
#[derive(Clone, Copy, Debug)]
pub struct Rescale {
    /// The value, the multiplier and the shift.
    pub args: [NodeId; 3],
    pub double_round: bool,
    pub output: Output,
}

impl Rescale {
    /// The bits that it shifts left by, if it does nothing else.
    pub fn as_left_shift(&self, body: &Body<Source>) -> Option<i64> {
        let [multiplier, shift] =
            [body.as_const(self.args[1])?, body.as_const(self.args[2])?].map(Scalar::as_i64);
        let is_bare = matches!(self.output, Output { zero_point: 0, least: i32::MIN, greatest: i32::MAX });
        (is_bare && multiplier == 1 << 30 && (1..=30).contains(&shift)).then_some(30 - shift)
    }

    pub fn find(body: &Body<Source>, mut node: NodeId) -> Option<Self> {
        let ty = body[node].ty;
        let mut outer = [f64::NEG_INFINITY, f64::INFINITY];
        if let ScalarType::I8 | ScalarType::I16 = ty {
            outer = peel_clamp(body, &mut node);
            let (Op::Cast(Cast::Signed | Cast::Unsigned), &[wide]) = body.as_apply(node)? else {
                return None;
            };
            node = wide;
        }
        let inner = (body[node].ty == ScalarType::I32).then(|| peel_clamp(body, &mut node))?;
        let (lowest, highest) = ty.signed_range();
        let may_wrap = inner[0] < lowest as f64 || inner[1] > highest as f64;
        if may_wrap && outer.iter().any(|bound| bound.is_finite()) {
            return None;
        }
        let [least, greatest] = inner.map(|bound| bound.clamp(outer[0], outer[1]) as i32);
        let zero_point = peel(body, &mut node, BinaryOp::Add).map_or(0, |constant| constant.as_i64() as i32);
        let (Op::ApplyScale { double_round }, args) = body.as_apply(node)? else { return None };
        Some(Self {
            args: args.try_into().ok()?,
            double_round,
            output: Output { zero_point, least, greatest },
        })
    }
}
