//! Reductions along one axis.

use super::{extrema, sign, unsupported_type};
use crate::Result;
use crate::kernel::Step;
use crate::lower::Lowerer;
use crate::lower::array::Array;
use crate::lower::num::Num;
use crate::lower::tensor::axis;
use crate::mlir::ops::Tosa;
use crate::mlir::{Element, Operation};
use crate::scalar::{BinaryOp, Cast, ScalarType};

impl<'g> Lowerer<'g> {
    /// The tensor of `shape`, with an extent of 1 on `axis`, that `fold` gives for indices whose `axis`
    /// is the inner loop.
    pub(in crate::lower) fn reduce_axis(
        &mut self,
        shape: &[Num<'g>],
        axis: usize,
        element: impl Into<Element>,
        fold: impl FnOnce(&mut Self, &[Num<'g>]) -> Num<'g>,
    ) -> Result<Array<'g>> {
        let mut reduced = shape.to_vec();
        reduced[axis] = self.graph.index(1);
        let at = self.outer(&reduced);
        let mut from = at.clone();
        from[axis] = self.inner(&shape[axis..=axis])[0];
        let value = fold(self, &from);
        self.store(element, &reduced, &at, value)
    }

    pub(super) fn reduction(&mut self, kind: Tosa, op: &Operation) -> Result<Array<'g>> {
        let input = self.array(op, 0)?;
        let (element, [min, max]) = (input.element, extrema(op, input.element)?);
        let combine = match kind {
            _ if element.parts() > 1 => return Err(unsupported_type(element)),
            Tosa::ReduceAll | Tosa::ReduceAny if element != Element::BOOL => {
                return Err(unsupported_type(element));
            }
            Tosa::ReduceAll => BinaryOp::And,
            Tosa::ReduceAny => BinaryOp::Or,
            Tosa::ReduceMin => min,
            Tosa::ReduceMax => max,
            Tosa::ReduceProduct => BinaryOp::Mul,
            _ => BinaryOp::Add,
        };
        if input.rank() == 0 && op.integer("axis")? == 0 {
            return Ok(input);
        }
        let axis = axis(op, "axis", input.rank())?;
        self.reduce_axis(&input.shape, axis, element, |this, at| {
            this.reduce(combine, input.at(at)).to(input.ty)
        })
    }

    pub(super) fn argmax(&mut self, op: &Operation) -> Result<Array<'g>> {
        let (input, result) = (self.array(op, 0)?, self.result_element(op)?);
        result
            .is_integer()
            .then_some(())
            .ok_or_else(|| crate::error!(Invalid, "its result must be of integers, not {result}"))?;
        let (axis, ty) = (axis(op, "axis", input.rank())?, result.storage()?);
        let max = if extrema(op, input.element)?[1] == BinaryOp::MaxNumber {
            BinaryOp::MaxNumber
        } else {
            BinaryOp::Max
        };
        let mut places = self.reduce_axis(&input.shape, axis, result, |this, at| {
            let mut value = input.at(at).widened();
            if sign(input.element) == Cast::Unsigned {
                // With its top bit flipped, an unsigned number has its place in the signed order.
                value = value ^ input.ty.signed_range().0;
            }
            this.fold(this.graph.index(0).to(ScalarType::I32), Step::ArgMax(max), value).to(ty)
        })?;
        places.shape.remove(axis);
        Ok(places)
    }
}
