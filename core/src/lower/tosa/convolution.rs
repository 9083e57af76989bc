//! Convolutions and matrix products: sums of products of values less their zero points.

use super::{accumulator, at_least, sign};
use crate::lower::Lowerer;
use crate::lower::array::Array;
use crate::lower::build::require;
use crate::lower::num::Num;
use crate::mlir::{Element, Operation};
use crate::scalar::{BinaryOp, Cast, ScalarType};
use crate::{Result, bail, ensure};

/// The most positions within a stride for which a transposed convolution gets a nest each.
const MAX_PHASES: i64 = 1 << 12;

/// The two factors of a sum of products.
struct Factors<'g> {
    arrays: [Array<'g>; 2],
    zero_points: [Num<'g>; 2],
    /// The type of the sum.
    wide: ScalarType,
    result: Element,
}

impl<'g> Factors<'g> {
    /// The product of two elements. The first may lie in the padding, which adds nothing.
    fn term(&self, at: [&[Num<'g>]; 2]) -> Num<'g> {
        let elements = [self.arrays[0].get_or(at[0], &self.zero_points[..1])[0], self.arrays[1].at(at[1])];
        let [a, b] = [0, 1].map(|k| {
            let widen = |value: Num<'g>| value.cast(sign(self.arrays[k].element), self.wide);
            widen(elements[k]) - widen(self.zero_points[k])
        });
        a * b
    }
}

struct Sliding<'g> {
    /// The result's extent along each sliding axis.
    places: Vec<Num<'g>>,
    pad: Vec<i64>,
    stride: Vec<i64>,
    dilation: Vec<i64>,
}

impl<'g> Sliding<'g> {
    /// The input's indices, for a place and an offset in the window.
    fn locate(&self, at: &[Num<'g>], offset: &[Num<'g>]) -> Vec<Num<'g>> {
        (0..self.places.len())
            .map(|d| at[d] * self.stride[d] + offset[d] * self.dilation[d] - self.pad[2 * d])
            .collect()
    }
}

impl<'g> Lowerer<'g> {
    /// Operands 0 and 1, whose zero points are the operands from `zero_points` on.
    fn factors(&mut self, op: &Operation, zero_points: usize) -> Result<Factors<'g>> {
        let (arrays, result) = ([self.array(op, 0)?, self.array(op, 1)?], self.result_element(op)?);
        let elements = [arrays[0].element, arrays[1].element, result];
        let is_uniform = elements.iter().all(|element| element.is_float())
            || elements.iter().all(|element| element.is_integer());
        ensure!(is_uniform, Invalid, "its operands and result must be all floats or all integers");
        let zero_points = [
            self.zero_point(op, zero_points, elements[0])?,
            self.zero_point(op, zero_points + 1, elements[1])?,
        ];
        let wide = accumulator(op, elements[0], Element::int(48))?.max(result.storage()?.arithmetic());
        Ok(Factors { arrays, zero_points, wide, result })
    }

    /// Operand 2: one bias for each of `channels`, or one for all.
    fn bias(
        &mut self,
        op: &Operation,
        factors: &Factors<'g>,
        channels: Num<'g>,
    ) -> Result<impl Fn(Num<'g>) -> Num<'g> + use<'g>> {
        let ((bias, [count]), wide) = (self.ranked(op, 2)?, factors.wide);
        ensure!(
            bias.element.is_float() == wide.is_float(),
            Invalid,
            "a result of {} cannot have a bias of {}",
            factors.result,
            bias.element
        );
        require!(
            self,
            count.eq(channels) | count.eq(1),
            "{count} biases do not fit {channels} output channels"
        );
        Ok(move |channel: Num<'g>| {
            bias.at(&[count.eq(1).select(channel.like(0), channel)]).cast(Cast::Signed, wide)
        })
    }

    /// How a window of `window` slides over `extents`.
    fn sliding(&mut self, op: &Operation, extents: &[Num<'g>], window: &[Num<'g>]) -> Result<Sliding<'g>> {
        let axes = extents.len();
        let attribute =
            |least, count, name| if axes == 0 { Ok(Vec::new()) } else { at_least(least, count, op, name) };
        let (pad, stride, dilation) =
            (attribute(0, 2 * axes, "pad")?, attribute(1, axes, "stride")?, attribute(1, axes, "dilation")?);
        let places = (0..axes).map(|d| {
            self.window_places(
                extents[d],
                [pad[2 * d], pad[2 * d + 1]],
                (window[d] - 1) * dilation[d] + 1,
                stride[d],
            )
        });
        Ok(Sliding { places: places.collect::<Result<_>>()?, pad, stride, dilation })
    }

    /// A convolution whose tensors have this rank, which leaves `RANK - 2` axes to slide along.
    pub(super) fn convolution<const RANK: usize>(&mut self, op: &Operation) -> Result<Array<'g>> {
        let ((_, input), (_, weights), last) =
            (self.ranked::<RANK>(op, 0)?, self.ranked::<RANK>(op, 1)?, RANK - 1);
        require!(
            self,
            input[last].eq(weights[last]),
            "its input has {} channels, but its weights take {}",
            input[last],
            weights[last]
        );
        let factors = self.factors(op, 3)?;
        let bias = self.bias(op, &factors, weights[0])?;
        let sliding = self.sliding(op, &input[1..last], &weights[1..last])?;
        let shape = [&input[..1], &sliding.places, &weights[..1]].concat();
        let (at, tap) = (self.outer(&shape), self.inner(&weights[1..]));
        let from = [&at[..1], &sliding.locate(&at[1..], &tap), &tap[last - 1..]].concat();
        let sum = self.reduce(BinaryOp::Add, factors.term([&from, &[&at[last..], &tap].concat()]));
        self.store(factors.result, &shape, &at, (sum + bias(at[last])).to(factors.result.storage()?))
    }

    pub(super) fn depthwise_convolution(&mut self, op: &Operation) -> Result<Array<'g>> {
        let ((_, input), (_, weights @ [_, _, channels, multiplier])) =
            (self.ranked::<4>(op, 0)?, self.ranked(op, 1)?);
        require!(
            self,
            input[3].eq(channels),
            "its input has {} channels, but its weights take {channels}",
            input[3]
        );
        let factors = self.factors(op, 3)?;
        let bias = self.bias(op, &factors, channels * multiplier)?;
        let sliding = self.sliding(op, &input[1..3], &weights[..2])?;
        let shape = [input[0], sliding.places[0], sliding.places[1], channels, multiplier];
        let (at, tap) = (self.outer(&shape), self.inner(&weights[..2]));
        let from = [&at[..1], &sliding.locate(&at[1..], &tap), &at[3..4]].concat();
        let sum = self.reduce(BinaryOp::Add, factors.term([&from, &[&tap, &at[3..]].concat()]));
        let result = self.store(
            factors.result,
            &shape,
            &at,
            (sum + bias(at[3] * multiplier + at[4])).to(factors.result.storage()?),
        )?;
        Ok(result.reshaped([&shape[..3], &[channels * multiplier]].concat()))
    }

    pub(super) fn matmul(&mut self, op: &Operation) -> Result<Array<'g>> {
        let ((_, [batches, rows, depth]), (_, right @ [_, _, columns])) =
            (self.ranked(op, 0)?, self.ranked(op, 1)?);
        self.require_same_shape("its second operand", &right, &[batches, depth, columns])?;
        let (factors, shape) = (self.factors(op, 2)?, [batches, rows, columns]);
        let (at, k) = (self.outer(&shape), self.inner(&[depth])[0]);
        let sum = self.reduce(BinaryOp::Add, factors.term([&[at[0], at[1], k], &[at[0], k, at[2]]]));
        self.store(factors.result, &shape, &at, sum.to(factors.result.storage()?))
    }

    /// The outputs at one position within the stride all meet the same taps, so each position is an
    /// ordinary convolution, and no product with an inserted zero is computed.
    pub(super) fn transposed_convolution(&mut self, op: &Operation) -> Result<Array<'g>> {
        let ((_, input), (_, weights)) = (self.ranked::<4>(op, 0)?, self.ranked::<4>(op, 1)?);
        require!(
            self,
            input[3].eq(weights[3]),
            "its input has {} channels, but its weights take {}",
            input[3],
            weights[3]
        );
        let factors = self.factors(op, 3)?;
        let (bias, ty) = (self.bias(op, &factors, weights[0])?, factors.result.storage()?);
        let (stride, pad) =
            (at_least(1, 2, op, "stride")?, at_least(-i64::from(i32::MAX), 4, op, "out_pad")?);
        let (Some(height), Some(width)) = (weights[1].known(), weights[2].known()) else {
            bail!(Unsupported, "a kernel whose size is not constant is not supported");
        };
        let kernel = [height, width];
        ensure!(
            (0..4).all(|side| pad[side] > -kernel[side / 2]),
            Invalid,
            "`out_pad` {pad:?} must be more than minus the kernel {kernel:?}"
        );
        let phases = [0, 1].map(|d| stride[d].min(kernel[d]));
        ensure!(
            phases[0] * phases[1] <= MAX_PHASES,
            Limit,
            "a stride and a kernel of over {MAX_PHASES} positions are too large"
        );
        let extent = |d: usize| (input[1 + d] - 1) * stride[d] + pad[2 * d] + pad[2 * d + 1] + kernel[d];
        let shape = [input[0], extent(0), extent(1), weights[0]];
        self.require_extents(&shape)?;

        let mut result = match phases[..] == stride[..] {
            true => self.empty(factors.result, &shape)?,
            false => self.generate(factors.result, &shape, |at| bias(at[3]).to(ty))?,
        };
        for phase in (0..phases[0]).flat_map(|y| (0..phases[1]).map(move |x| [y, x])) {
            // Input `i` and tap `phase + stride * j` reach output `stride * (i + j) + phase + pad`.
            let first = [0, 1].map(|d| (phase[d] + pad[2 * d]).rem_euclid(stride[d]));
            let places = [0, 1].map(|d| (shape[1 + d] - first[d]).max(0).ceil_div(stride[d]));
            let taps = [0, 1].map(|d| self.graph.index(kernel[d] - phase[d]).ceil_div(stride[d]));
            let (at, tap) = (
                self.outer(&[shape[0], places[0], places[1], shape[3]]),
                self.inner(&[taps[0], taps[1], input[3]]),
            );
            // The taps run backwards, so that the window moves forwards through the input.
            let j = [0, 1].map(|d| taps[d] - 1 - tap[d]);
            let [y, x] = [0, 1].map(|d| at[1 + d] - (phase[d] + pad[2 * d]).div_euclid(stride[d]) - j[d]);
            let [ky, kx] = [0, 1].map(|d| j[d] * stride[d] + phase[d]);
            let [oy, ox] = [0, 1].map(|d| at[1 + d] * stride[d] + first[d]);
            let sum =
                self.reduce(BinaryOp::Add, factors.term([&[at[0], y, x, tap[2]], &[at[3], ky, kx, tap[2]]]));
            result = self.update(&result, &[at[0], oy, ox, at[3]], (sum + bias(at[3])).to(ty))?;
        }
        Ok(result)
    }
}
