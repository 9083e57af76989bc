//! Softmax of contiguous rows of `f32`, in three passes of which only the first waits for memory.

use std::cell::Cell;

use smallvec::smallvec;
use tensel_core::body::NodeId;
use tensel_core::kernel::{Access, Fold, Nest, Source, Step};
use tensel_core::scalar::{BinaryOp, Comparison, Op, Scalar, ScalarType, UnaryOp};

use crate::block::epilogue::only_store;
use crate::block::fold::combine_run;
use crate::launch::{Launch, Method};
use crate::loops::{self, Point};
use crate::memory::{LINE, Padded};
use crate::pattern::binary;
use crate::simd::reducer::{Greatest, Numbers};
use crate::simd::*;
use crate::team::Team;

/// The exponentials that are kept in scratch memory at a time. A longer row keeps them in the result.
const KEPT: usize = 4096;
/// The most rows that go through each pass together, so that none waits for its own maximum or sum.
const BATCH: usize = 4;

pub struct Softmax {
    from: Access,
    to: Access,
    extents: Vec<usize>,
    outer: Vec<usize>,
    /// What the greatest element is taken to be at least.
    floor: f32,
    /// Whether a row that is all -∞ gives zeros, as in PyTorch's attention.
    zeroes_masked_rows: bool,
}

impl Softmax {
    pub fn new(nest: &Nest) -> Option<Self> {
        let (body, (to, mut value)) = (&nest.body, only_store(nest)?);
        let (greatest, masked, sum) = match nest.folds[..] {
            [greatest, sum] => (greatest, None, sum),
            [greatest, masked, sum] => (greatest, Some(masked), sum),
            _ => return None,
        };
        let last = nest.folds.len() - 1;
        let is_folded = |node: NodeId, fold: usize| body.as_source(node) == Some(&Source::Folded(fold));
        let (Op::Unary(UnaryOp::Exp), &[difference]) = body.as_apply(sum.term)? else { return None };
        let [element, subtracted] = binary(body, difference, BinaryOp::Sub)?;
        let is_reciprocal = |node: NodeId| {
            binary(body, node, BinaryOp::Div).is_some_and(|[one, total]| {
                body.as_const(one) == Some(1_f32.into()) && is_folded(total, last)
            })
        };
        if let Some(Fold { init, step, term, .. }) = masked {
            let (Op::Select, &[test, zero, otherwise]) = body.as_apply(value)? else { return None };
            let (Op::Compare(Comparison::Equal), &[compared, bound]) = body.as_apply(term)? else {
                return None;
            };
            let are = |nodes: [NodeId; 3], values: [Scalar; 3]| {
                nodes.map(|node| body.as_const(node)) == values.map(Some)
            };
            let is_test = step == Step::Combine(BinaryOp::And) && compared == element && is_folded(test, 1);
            (is_test && are([init, bound, zero], [true.into(), f32::NEG_INFINITY.into(), 0_f32.into()]))
                .then(|| value = otherwise)?;
        }
        let is_normalized = match body.as_apply(value)? {
            (Op::Binary(BinaryOp::Div), &[term, total]) => term == sum.term && is_folded(total, last),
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
                zeroes_masked_rows: masked.is_some(),
            },
        )
    }

    /// `to` and `from` have the step between rows, and `kept` is room for their exponentials.
    #[inline(always)]
    fn long_rows<S: Isa>(
        &self,
        simd: S,
        [to, from, kept]: [(&[Cell<f32>], usize); 3],
        [rows, len]: [usize; 2],
    ) {
        let (mut greatests, mut scales, lanes) = ([0.0; BATCH], [0.0; BATCH], simd.lanes::<f32>());
        for (row, greatest) in greatests[..rows].iter_mut().enumerate() {
            *greatest = combine_run::<S, f32, Numbers<Greatest>>(
                simd,
                from.0,
                row * from.1,
                len,
                simd.splat(self.floor),
            )
            .reduce_max();
        }
        for (row, scale) in scales[..rows].iter_mut().enumerate() {
            let [to, from, kept] = [to, from, kept].map(|(memory, step)| &memory[row * step..]);
            let ahead = (rows * len).clamp(256, KEPT);
            *scale = if self.is_masked(from, len) {
                kept[..len].iter().for_each(|power| power.set(0.0));
                0.0
            } else {
                exponentials(simd, [to, from, kept], [len, ahead], simd.splat(greatests[row])).recip()
            };
        }
        for (row, &scale) in scales[..rows].iter().enumerate() {
            let (to, kept, whole) =
                (&to.0[row * to.1..][..len], &kept.0[row * kept.1..][..len], len - len % (4 * lanes));
            for at in Steps::new(whole, 4 * lanes) {
                let powers = simd.load_strided::<f32, 4>(kept, at, lanes);
                simd.store_strided(to, at, lanes, &each!(powers in 4, powers * scale));
            }
            for at in simd.steps::<f32>(len - whole).map(|at| whole + at) {
                simd.store_first(to, at, len - at, simd.load_first(kept, at, len - at) * scale);
            }
        }
    }

    #[inline(always)]
    fn is_masked(&self, row: &[Cell<f32>], len: usize) -> bool {
        self.zeroes_masked_rows && row[..len].iter().all(|element| element.get() == f32::NEG_INFINITY)
    }

    /// `to` and `from` are where the first row starts, and the step to the next.
    #[inline(always)]
    fn rows<S: Isa>(
        &self,
        simd: S,
        launch: &Launch,
        [to, from]: [(usize, usize); 2],
        count: usize,
        kept: &[Cell<f32>],
    ) {
        let (len, image, result) = (
            self.extents[self.outer.len()],
            launch.operand(self.from.operand),
            launch.operand(self.to.operand),
        );
        let whole =
            if len <= simd.lanes::<f32>() && !self.zeroes_masked_rows { count - count % 4 } else { 0 };
        for row in Steps::new(whole, 4) {
            let first = from.0 + row * from.1;
            let rows = Padded::new(image, first..first + 3 * from.1 + len);
            self.short_rows(simd, (&result[to.0 + row * to.1..], to.1), (&rows, from.1), len);
        }
        let pitch = len.next_multiple_of(LINE / 4);
        let batch = (KEPT / 2 / pitch).clamp(1, BATCH);
        for row in Steps::new(count - whole, batch).map(|row| whole + row) {
            let (rows, first, to) =
                (batch.min(count - row), from.0 + row * from.1, (&result[to.0 + row * to.1..], to.1));
            let from = (&*Padded::new(image, first..first + (rows - 1) * from.1 + len), from.1);
            self.long_rows(simd, [to, from, if len <= KEPT { (kept, pitch) } else { to }], [rows, len]);
        }
    }

    /// Rows of one vector at most go a few at a time. `to` and `from` have the step between rows.
    #[inline(always)]
    fn short_rows<S: Isa>(
        &self,
        simd: S,
        to: (&[Cell<f32>], usize),
        from: (&[Cell<f32>], usize),
        len: usize,
    ) {
        let (used, floor, zero) = (simd.first::<f32>(len), simd.splat(self.floor), simd.splat(0_f32));
        let rows = simd.load_strided::<f32, 4>(from.0, 0, from.1);
        let powers = math::exp_of_small(
            simd,
            each!(rows in 4, used.select(rows - used.select(rows, floor).max(floor).reduce_max(), zero)),
        );
        let results = each!(powers in 4, powers * used.select(powers, zero).reduce_sum().recip());
        unrolled!(row in 4, simd.store_at_most(to.0, row * to.1, len, results[row]));
    }
}

/// Keeps a row's exponentials and gives their sum. Meanwhile it fetches what lies `ahead` in the row and its result.
#[inline(always)]
fn exponentials<S: Isa>(
    simd: S,
    [to, from, kept]: [&[Cell<f32>]; 3],
    [len, ahead]: [usize; 2],
    greatest: S::f32s,
) -> f32 {
    let (mut sums, last) = (simd.splat(0_f32), (len - 1) / simd.lanes::<f32>() * simd.lanes::<f32>());
    let lanes = simd.lanes::<f32>();
    let whole = last - last % (4 * lanes);
    for at in Steps::new(whole, 4 * lanes) {
        // The next rows usually follow these.
        unrolled!(index in 4, {
            simd.prefetch(from.as_ptr().wrapping_add(at + index * lanes + ahead));
            simd.prefetch(to.as_ptr().wrapping_add(at + index * lanes + ahead));
        });
        let elements = simd.load_strided::<f32, 4>(from, at, lanes);
        let powers = math::exp_of_small(simd, each!(elements in 4, elements - greatest));
        simd.store_strided(kept, at, lanes, &powers);
        sums += (powers[0] + powers[1]) + (powers[2] + powers[3]);
    }
    for at in (whole..last).step_by(lanes) {
        simd.prefetch(from.as_ptr().wrapping_add(at + ahead));
        simd.prefetch(to.as_ptr().wrapping_add(at + ahead));
        let [power] = math::exp_of_small(simd, [simd.load(from, at) - greatest]);
        simd.store(kept, at, power);
        sums += power;
    }
    let [power] = math::exp_of_small(simd, [simd.load(from, last) - greatest]);
    simd.store_first(kept, last, len - last, power);
    (sums + simd.first::<f32>(len - last).select(power, simd.splat(0_f32))).reduce_sum()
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
            let (kept, mut point): (_, Point) = (scratch.take(KEPT), smallvec![0; self.extents.len()]);
            for rows in tasks {
                loops::place(&mut point, &self.outer, &self.extents, rows.start);
                let mut left = rows.len();
                while left > 0 {
                    // The rows along the last outer loop are evenly spaced.
                    let along = self
                        .outer
                        .last()
                        .filter(|&&l| self.from.address.steps[l] > 0 && self.to.address.steps[l] > 0);
                    let count = along.map_or(1, |&l| left.min(self.extents[l] - point[l]));
                    let [to, from] = [&self.to, &self.from].map(|Access { address, .. }| {
                        (address.at(&point) as usize, along.map_or(0, |&l| address.steps[l] as usize))
                    });
                    vectorized!(launch.level, |simd| self.rows(simd, launch, [to, from], count, kept));
                    loops::advance(&mut point, &self.outer, &self.extents, count);
                    left -= count;
                }
            }
        });
    }
}
