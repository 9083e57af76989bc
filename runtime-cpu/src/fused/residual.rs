//! The sum of two quantized tensors, as it ends a residual block: each is scaled, and their sum is made bytes again.

use std::cell::Cell;

use tensel_core::body::{Body, NodeId};
use tensel_core::kernel::Source;
use tensel_core::scalar::{BinaryOp, Cast, Op, ScalarType};

use crate::pattern::{self, Rescale};
use crate::simd::rescale::{Output, Scaler};
use crate::simd::widen::{Signed, Widen};
use crate::simd::*;

#[derive(Clone, Copy)]
pub struct Residual {
    terms: [Term; 2],
    scale: Scale,
}

/// A byte, less a zero point, shifted left, and perhaps scaled.
#[derive(Clone, Copy)]
struct Term {
    zero_point: i32,
    shift: u32,
    scale: Option<Scale>,
}

/// A [`Rescale`] by constants.
#[derive(Clone, Copy)]
struct Scale {
    factors: [i32; 2],
    double_round: bool,
    output: Output,
}

impl Scale {
    /// If `node` is one, makes it what is scaled.
    fn peel(body: &Body<Source>, node: &mut NodeId) -> Option<Self> {
        let Rescale { args: [value, multiplier, shift], double_round, output } = Rescale::find(body, *node)?;
        let factors =
            [body.as_const(multiplier)?, body.as_const(shift)?].map(|factor| factor.as_i64() as i32);
        *node = value;
        Some(Self { factors, double_round, output })
    }

    #[inline(always)]
    fn load<S: Isa>(self, simd: S) -> Scaler<S> {
        let factors = [simd.splat(self.factors[0]), simd.splat(self.factors[1])];
        Scaler::new(simd, factors, simd.lanes::<i32>(), self.double_round, self.output)
    }
}

impl Term {
    /// Also gives the node of its byte.
    fn find(body: &Body<Source>, mut node: NodeId) -> Option<(Self, NodeId)> {
        let left_shift =
            |node| Rescale::find(body, node).and_then(|it| Some((it.as_left_shift(body)?, it.args[0])));
        let scale = if left_shift(node).is_some() { None } else { Scale::peel(body, &mut node) };
        let (shift, mut node) = left_shift(node).unwrap_or((0, node));
        let zero_point = pattern::peel(body, &mut node, BinaryOp::Sub).map_or(0, |zero| zero.as_i64() as i32);
        let (Op::Cast(Cast::Signed), &[byte]) = body.as_apply(node)? else { return None };
        (body[byte].ty == ScalarType::I8).then_some((Self { zero_point, shift: shift as u32, scale }, byte))
    }
}

impl Residual {
    /// Also gives the nodes of its two bytes, with one that `is_first` first.
    pub fn find(
        body: &Body<Source>,
        mut node: NodeId,
        is_first: impl Fn(NodeId) -> bool,
    ) -> Option<(Self, [NodeId; 2])> {
        (body[node].ty == ScalarType::I8).then_some(())?;
        let scale = Scale::peel(body, &mut node)?;
        let [a, b] = pattern::binary(body, node, BinaryOp::Add)?;
        let mut terms = [Term::find(body, a)?, Term::find(body, b)?];
        terms.sort_by_key(|(_, byte)| !is_first(*byte));
        Some((Self { terms: terms.map(|(term, _)| term), scale }, terms.map(|(_, byte)| byte)))
    }

    /// Replaces `rows` rows of `columns` of the first bytes by the results. The rows of each start `steps` apart.
    pub fn apply(
        &self,
        level: Level,
        bytes: [&[Cell<i8>]; 2],
        [rows, columns]: [usize; 2],
        steps: [usize; 2],
    ) {
        let [rows, columns] = if steps == [columns; 2] { [1, rows * columns] } else { [rows, columns] };
        vectorized!(level, |simd| self.add(simd, bytes, [rows, columns], steps))
    }

    #[inline(always)]
    fn add<S: Isa>(self, simd: S, bytes: [&[Cell<i8>]; 2], [rows, columns]: [usize; 2], steps: [usize; 2]) {
        let (lanes, last, mut scalers) = (simd.lanes::<i32>(), self.scale.load(simd), [None; 2]);
        unrolled!(side in 2, if let Some(scale) = self.terms[side].scale {
            scalers[side] = Some(scale.load(simd));
        });
        // So many vectors from a column on, each with `count` lanes in use.
        macro_rules! add {
            ($vectors:literal, $row:expr, $column:expr, $count:expr) => {{
                let mut sums = [simd.splat(0_i32); $vectors];
                unrolled!(side in 2, {
                    let (Term { zero_point, shift, .. }, mut terms) = (self.terms[side], sums);
                    unrolled!(index in $vectors, {
                        let narrow = simd.load_first(bytes[side], $row * steps[side] + $column + index * lanes, $count);
                        terms[index] = (Signed::<i8, i32>::widen(simd, narrow) - zero_point) << shift;
                    });
                    if let Some(scaler) = &scalers[side] {
                        terms = scaler.apply::<i32, $vectors>(terms);
                    }
                    sums = each!(sums, terms in $vectors, sums + terms);
                });
                let results = last.apply::<i8, $vectors>(sums);
                unrolled!(index in $vectors, simd.store_at_most(bytes[0], $row * steps[0] + $column + index * lanes, $count, results[index]));
            }};
        }
        let whole = columns - columns % (4 * lanes);
        for row in 0..rows {
            for column in Steps::new(whole, 4 * lanes) {
                add!(4, row, column, lanes);
            }
            for column in simd.steps::<i32>(columns - whole) {
                add!(1, row, whole + column, lanes.min(columns - whole - column));
            }
        }
    }
}
