//! Short chains of operations that take one loop over a block and not one each.

use tensel_core::body::{Body, NodeId};
use tensel_core::kernel::Source;
use tensel_core::scalar::ScalarType::{self, *};
use tensel_core::scalar::{BinaryOp, Cast, Op, UnaryOp};

use super::ops::{Loop, MULTIPLY_ADD, saturate};
use super::tile::Shape;
use crate::memory::{self, cast};
use crate::pattern::binary;
use crate::simd::widen::{F16 as Halves, Widen};
use crate::simd::*;

/// The loop for a chain that ends in `node`, and its arguments. `shape` tells how a node varies over the tile.
pub fn find(
    body: &Body<Source>,
    node: NodeId,
    shape: impl Fn(NodeId) -> Shape,
) -> Option<(Loop, Vec<NodeId>)> {
    let Some([left, right]) = binary(body, node, BinaryOp::Add).filter(|_| body[node].ty == F32) else {
        return conversion(body, node);
    };
    // A value for each row has a cheaper loop of its own.
    let is_per_row = |&arg: &NodeId| shape(arg) == Shape { rows: true, columns: false };
    [[left, right], [right, left]].into_iter().find_map(|[product, c]| {
        let [a, b] = binary(body, product, BinaryOp::Mul).filter(|_| shape(product) == shape(node))?;
        (shape(node).columns && ![a, b].iter().any(is_per_row)).then(|| (MULTIPLY_ADD, vec![a, b, c]))
    })
}

fn conversion(body: &Body<Source>, node: NodeId) -> Option<(Loop, Vec<NodeId>)> {
    let cast_from = |node: NodeId, ty: ScalarType| match body.as_apply(node)? {
        (Op::Cast(Cast::Signed), &[from]) if body[from].ty == ty => Some(from),
        _ => None,
    };
    macro_rules! halves {
        ($op:tt) => {
            |level, count, blocks| vectorized!(level, |simd| {
                let ([out, a, b, _], lanes) = (blocks.map(cast::<u8, u16>), simd.lanes::<f32>());
                for at in simd.steps::<f32>(count) {
                    let rounded = simd.round_to_f16(Halves::load(simd, a, at) $op Halves::load(simd, b, at));
                    memory::copy(&out[at..][..lanes], &rounded.as_slice()[..lanes]);
                }
            })
        };
    }
    match (body[node].ty, body.as_apply(cast_from(node, F32)?)?) {
        (I8, (Op::Unary(UnaryOp::RoundEven), &[x])) => {
            Some((saturate::<u8, { i8::MAX as i32 }, true>, vec![x]))
        }
        (I16, (Op::Unary(UnaryOp::RoundEven), &[x])) => {
            Some((saturate::<u16, { i16::MAX as i32 }, true>, vec![x]))
        }
        (F16, (Op::Binary(op), &[a, b])) => {
            let found: Loop = match op {
                BinaryOp::Add => halves!(+),
                BinaryOp::Sub => halves!(-),
                BinaryOp::Mul => halves!(*),
                _ => return None,
            };
            Some((found, vec![cast_from(a, F16)?, cast_from(b, F16)?]))
        }
        _ => None,
    }
}
