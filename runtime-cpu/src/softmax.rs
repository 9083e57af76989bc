//! Softmax of contiguous rows of `f32`, in three passes of which only the first waits for memory.

use std::cell::Cell;

use smallvec::smallvec;
use tensel_core::body::NodeId;
use tensel_core::kernel::{Access, Fold, Nest, Source, Step};
use tensel_core::scalar::{BinaryOp, Op, ScalarType, UnaryOp};

use crate::block::epilogue::only_store;
use crate::block::fold::combine_run;
use crate::launch::{Launch, Method};
use crate::loops::{self, Point};
use crate::memory::Padded;
use crate::pattern::binary;
use crate::simd::reducer::Greatest;
use crate::simd::*;
use crate::team::Team;

/// The longest row whose exponentials are kept in scratch memory, and not in the result.
const KEPT: usize = 4096;

pub struct Softmax {
    from: Access,
    to: Access,
    extents: Vec<usize>,
    outer: Vec<usize>,
    /// What the greatest element is taken to be at least.
    floor: f32,
}

impl Softmax {
    pub fn new(nest: &Nest) -> Option<Self> {
        let (body, [greatest, sum]) = (&nest.body, <[Fold; 2]>::try_from(&nest.folds[..]).ok()?);
        let is_folded = |node: NodeId, fold: usize| body.as_source(node) == Some(&Source::Folded(fold));
        let (Op::Unary(UnaryOp::Exp), &[difference]) = body.as_apply(sum.term)? else { return None };
        let [element, subtracted] = binary(body, difference, BinaryOp::Sub)?;
        let is_reciprocal = |node: NodeId| {
            binary(body, node, BinaryOp::Div)
                .is_some_and(|[one, total]| body.as_const(one) == Some(1_f32.into()) && is_folded(total, 1))
        };
        let (to, value) = only_store(nest)?;
        let is_normalized = match body.as_apply(value)? {
            (Op::Binary(BinaryOp::Div), &[term, total]) => term == sum.term && is_folded(total, 1),
            (Op::Binary(BinaryOp::Mul), &[a, b]) => {
                (a == sum.term && is_reciprocal(b)) || (b == sum.term && is_reciprocal(a))
            }
            _ => false,
        };
        // Whichever way the maximum treats a NaN, the sum spreads it over the row.
        let has_steps = matches!(greatest.step, Step::Combine(BinaryOp::Max | BinaryOp::MaxNumber))
            && sum.step == Step::Combine(BinaryOp::Add);
        let (from, floor) = (nest.as_load(element)?, body.as_const(greatest.init)?.as_f64() as f32);
        let is_contiguous = |access: &Access| {
            access.address.steps[nest.outer..] == [1] && access.guards.is_empty() && access.gathers.is_empty()
        };
        let starts_well = body.as_const(sum.init)?.is_zero()
            && !(floor.is_nan() && greatest.step == Step::Combine(BinaryOp::Max));
        let is_softmax =
            is_normalized && has_steps && starts_well && element == greatest.term && is_folded(subtracted, 0);
        (is_softmax && body[value].ty == ScalarType::F32 && is_contiguous(from) && is_contiguous(to)).then(
            || Self {
                from: from.clone(),
                to: to.clone(),
                extents: nest.extents.clone(),
                outer: (0..nest.outer).collect(),
                floor: floor.max(f32::NEG_INFINITY),
            },
        )
    }

    /// `kept` is room for the row's exponentials.
    #[inline(always)]
    fn row<S: Isa>(&self, simd: S, to: &[Cell<f32>], from: &[Cell<f32>], kept: &[Cell<f32>], len: usize) {
        let greatest = simd
            .splat(combine_run::<S, f32, Greatest>(simd, from, 0, len, simd.splat(self.floor)).reduce_max());
        let (mut sums, last) = (simd.splat(0_f32), (len - 1) / simd.lanes::<f32>() * simd.lanes::<f32>());
        for at in simd.steps::<f32>(last) {
            // The next row usually follows this one.
            simd.prefetch(from.as_ptr().wrapping_add(at + len.clamp(256, 4096)));
            simd.prefetch(to.as_ptr().wrapping_add(at + len.clamp(256, 4096)));
            let power = math::exp_of_small(simd, simd.load(from, at) - greatest);
            simd.store(kept, at, power);
            sums += power;
        }
        let power = math::exp_of_small(simd, simd.load(from, last) - greatest);
        let scale =
            (sums + simd.first::<f32>(len - last).select(power, simd.splat(0_f32))).reduce_sum().recip();
        for at in simd.steps::<f32>(last) {
            simd.store(to, at, simd.load(kept, at) * scale);
        }
        simd.store_first(to, last, len - last, power * scale);
    }
}

impl Method for Softmax {
    fn name(&self) -> &'static str {
        "softmax"
    }

    fn needs_slack(&self, _: usize) -> bool {
        false
    }

    fn run(&self, launch: &Launch, team: &mut Team) {
        let (rows, len) = (loops::points(&self.outer, &self.extents), self.extents[self.outer.len()]);
        team.run(rows, rows * (len / 2 + 60), &|scratch, tasks| {
            let (kept, mut point): (_, Point) =
                (scratch.take(len.min(KEPT)), smallvec![0; self.extents.len()]);
            for rows in tasks {
                loops::place(&mut point, &self.outer, &self.extents, rows.start);
                for _ in rows {
                    let [to, from] = [&self.to, &self.from].map(|access| access.address.at(&point) as usize);
                    let from = &*Padded::new(launch.operand(self.from.operand), from..from + len);
                    let to = &launch.operand(self.to.operand)[to..];
                    vectorized!(launch.level, |simd| self.row(
                        simd,
                        to,
                        from,
                        if len <= KEPT { kept } else { to },
                        len
                    ));
                    loops::advance(&mut point, &self.outer, &self.extents, 1);
                }
            }
        });
    }
}
