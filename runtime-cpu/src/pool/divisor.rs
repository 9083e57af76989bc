//! Takes the division of an average out of its epilogue, as a factor for each pixel.

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::RangeInclusive;

use tensel_core::Result;
use tensel_core::body::NodeId;
use tensel_core::kernel::{Nest, Source};
use tensel_core::scalar::{BinaryOp, Op, Scalar, ScalarType};

use super::shape::Row;
use crate::block::epilogue::{is_supplied, only_store};
use crate::launch::Preparation;
use crate::pattern::{self, Rescale};
use crate::prelude::Tables;
use crate::simd::rescale::Output;

pub struct Divisor {
    /// An `f32` for each pixel, or with an output, two words: the fraction, and what is subtracted before it.
    pub factors: Tables,
    pub output: Option<Output>,
    pub is_uniform: bool,
}

fn varies(nest: &Nest, node: NodeId, l: usize) -> bool {
    nest.varying(l..l + 1)[node.index()]
}

/// Whether a node is a constant, or a table with an element for each pixel.
fn is_per_pixel(nest: &Nest, node: NodeId, row: &Row) -> bool {
    let is_table = nest.as_load(node).is_some() && nest.body[node].args.is_empty();
    nest.body.as_const(node).is_some()
        || (is_table && row.channels >= 8 && !varies(nest, node, nest.outer - 1))
}

impl Divisor {
    /// For an epilogue that divides a sum of `f32` and does nothing else.
    pub fn of_floats(preparation: &mut Preparation, rest: &mut Nest, row: &Row) -> Result<Option<Self>> {
        let division =
            only_store(rest).and_then(|(_, value)| pattern::binary(&rest.body, value, BinaryOp::Div));
        let Some([sum, count]) = division.filter(|&[sum, count]| {
            is_supplied(rest, sum)
                && rest.body[sum].ty == ScalarType::F32
                && is_per_pixel(rest, count, row)
                && rest.body.as_const(count).is_none_or(|count| (count.as_f64() as f32).recip().is_normal())
        }) else {
            return Ok(None);
        };
        let one = rest.body.constant(1_f32);
        let factor = rest.body.apply(BinaryOp::Div, &[one, count]);
        rest.stores[0].value = sum;
        let factors = Tables::new(preparation, rest, &[factor], row.along)?;
        Ok(Some(Self { factors, output: None, is_uniform: !varies(rest, count, row.along) }))
    }

    /// For an epilogue that rescales sums of up to `largest` to bytes, if one multiplication of words is as exact.
    pub fn of_words(
        preparation: &mut Preparation,
        rest: &mut Nest,
        row: &Row,
        largest: i32,
    ) -> Result<Option<Self>> {
        let value =
            only_store(rest).map(|(_, value)| value).filter(|&value| rest.body[value].ty == ScalarType::I8);
        let Some(Rescale { args: [scaled, multiplier, shift], double_round, output }) =
            value.and_then(|value| Rescale::find(&rest.body, value))
        else {
            return Ok(None);
        };
        let [sum, offset] =
            pattern::binary(&rest.body, scaled, BinaryOp::Sub).unwrap_or([scaled, rest.body.constant(0)]);
        let nodes = [multiplier, shift, offset];
        if !is_supplied(rest, sum)
            || !nodes.iter().all(|&node| is_per_pixel(rest, node, row))
            || [output.zero_point, output.least, output.greatest]
                .iter()
                .any(|&bound| i8::try_from(bound).is_err())
        {
            return Ok(None);
        }
        let (factors, mut known) = (Tables::new(preparation, rest, &nodes, row.along)?, HashMap::new());
        let replace = |at: usize| {
            let key @ [multiplier, shift, offset] =
                [0, 1, 2].map(|table| factors.get::<i32>(table, at)[0].get());
            let find = || fraction([multiplier, shift], double_round, -largest - offset..=largest - offset);
            let words = |fraction: i32| bytemuck::cast::<_, i32>([fraction as i16, offset as i16]);
            (-largest..=largest).contains(&offset)
                && known
                    .entry(key)
                    .or_insert_with(find)
                    .inspect(|&fraction| factors.get(0, at)[0].set(words(fraction)))
                    .is_some()
        };
        if !factors.are_constant() || !(0..factors.len()).all(replace) {
            return Ok(None);
        }
        rest.stores[0].value = rest.body.source(ScalarType::I8, Source::Folded(0), &[]);
        Ok(Some(Self { factors, output: Some(output), is_uniform: false }))
    }

    /// The factors of the pixels from `point` on.
    #[inline]
    pub fn at<T: bytemuck::Pod>(&self, point: &[usize]) -> &[Cell<T>] {
        self.factors.get(0, self.factors.address.at(point) as usize)
    }
}

/// A multiple of 2^-15 that scales all `sums` just as the multiplier and the shift do.
fn fraction([multiplier, shift]: [i32; 2], double_round: bool, mut sums: RangeInclusive<i32>) -> Option<i32> {
    let fraction = match multiplier {
        0 => return Some(0),
        _ => (multiplier.checked_shr(shift.wrapping_sub(15) as u32)? + 1).clamp(0, i16::MAX.into()),
    };
    let exact = |sum: i32| {
        Op::ApplyScale { double_round }.eval(ScalarType::I32, &[sum, multiplier, shift].map(Scalar::from))
    };
    sums.all(|sum| exact(sum) == ((sum * fraction + (1 << 14)) >> 15).into()).then_some(fraction)
}
