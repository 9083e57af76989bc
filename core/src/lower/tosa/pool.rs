//! `max_pool2d` and `avg_pool2d`.

use super::{accumulator, at_least, extrema, saturate, sign, unsupported_type};
use crate::lower::Lowerer;
use crate::lower::array::Array;
use crate::lower::num::Num;
use crate::mlir::{Element, Operation};
use crate::scalar::{BinaryOp, Op, ScalarType, UnaryOp};
use crate::{Result, ensure};

/// The loops of a pooling op.
struct Pooling<'g> {
    input: Array<'g>,
    shape: [Num<'g>; 4],
    at: Vec<Num<'g>>,
    /// The input's element at each point of the window.
    from: [Num<'g>; 4],
    /// How many points of the window lie inside the input.
    count: Num<'g>,
}

impl<'g> Lowerer<'g> {
    fn pooling(&mut self, op: &Operation) -> Result<Pooling<'g>> {
        let (input, mut shape) = self.ranked::<4>(op, 0)?;
        (input.element.parts() == 1).then_some(()).ok_or_else(|| unsupported_type(input.element))?;
        let (kernel, stride, pad) =
            (at_least(1, 2, op, "kernel")?, at_least(1, 2, op, "stride")?, at_least(0, 4, op, "pad")?);
        ensure!(
            (0..4).all(|side| pad[side] < kernel[side / 2]),
            Invalid,
            "the padding {pad:?} must be less than the kernel {kernel:?}"
        );
        let window = self.graph.indices(&kernel);
        for d in 0..2 {
            shape[1 + d] =
                self.window_places(shape[1 + d], [pad[2 * d], pad[2 * d + 1]], window[d], stride[d])?;
        }
        let (at, offset) = (self.outer(&shape), self.inner(&window));
        let (mut from, mut count) = ([at[0], at[1], at[2], at[3]], self.graph.constant(1));
        for d in 0..2 {
            let start = at[1 + d] * stride[d] - pad[2 * d];
            from[1 + d] = start + offset[d];
            let [start, end, extent, size] =
                [start, start + window[d], input.shape[1 + d], window[d]].map(|n| n.to(ScalarType::I32));
            count = count * if pad[2 * d..][..2] == [0, 0] { size } else { end.min(extent) - start.max(0) };
        }
        Ok(Pooling { input, shape, at, from, count })
    }

    pub(super) fn max_pool(&mut self, op: &Operation) -> Result<Array<'g>> {
        let Pooling { input, shape, at, from, .. } = self.pooling(op)?;
        let [_, max] = extrema(op, input.element)?;
        let lowest = max.identity(input.ty).map(|lowest| self.graph.constant(lowest));
        let greatest = self.reduce(max, input.get_or(&from, lowest.as_slice())[0]);
        self.store(input.element, &shape, &at, greatest.to(input.ty))
    }

    pub(super) fn average_pool(&mut self, op: &Operation) -> Result<Array<'g>> {
        let element = self.array(op, 0)?.element;
        let (input_zero, output_zero) = (self.zero_point(op, 1, element)?, self.zero_point(op, 2, element)?);
        let Pooling { input, shape, at, from, count } = self.pooling(op)?;
        let wide = accumulator(op, element, Element::int(32))?;
        let sum = self.reduce(BinaryOp::Add, input.get_or(&from, &input.zero())[0].cast(sign(element), wide));
        if element.is_float() {
            return self.store(element, &shape, &at, (sum / count.to(wide)).to(input.ty));
        }
        ensure!(wide == ScalarType::I32, Invalid, "cannot be applied to {element}");
        // The specification's `reciprocal_scale`.
        let bits = count.like(32) - (count - 1).unary(UnaryOp::LeadingZeros);
        let multiplier =
            (self.graph.index((1 << 30) + 1) << bits.to(ScalarType::I64)) / count.to(ScalarType::I64);
        let sum = sum - count * input_zero.cast(sign(element), wide);
        let mean = Num::apply(Op::ApplyScale { double_round: false }, &[sum, multiplier.to(wide), bits + 30]);
        self.store(
            element,
            &shape,
            &at,
            saturate(mean + output_zero.cast(sign(element), wide), element, sign(element))?,
        )
    }
}
