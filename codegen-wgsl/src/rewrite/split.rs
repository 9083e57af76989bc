//! Cuts a nest that is too long for one invocation, too narrow to fill the device, or too large to bind.

use std::ops::Range;

use tensel_core::body::Body;
use tensel_core::kernel::{Access, Affine, Fold, Gather, Nest, Source, Step, Store};
use tensel_core::scalar::{BinaryOp, Scalar, ScalarType};
use tensel_core::{Result, ensure};

use super::{only_folds, row_major, storing, with_folds};
use crate::method::accesses;
use crate::planner::Planner;
use crate::shader::{FoldGroup, Outputs, VECTOR_BYTES};

impl Planner<'_> {
    /// Runs a nest in two halves that each reach less memory, unless no loop can be cut.
    pub fn halve(&mut self, nest: &Nest) -> Option<Result<()>> {
        let reach = |l: usize| -> u64 {
            let step = |access: &Access| access.address.steps[l].unsigned_abs();
            accesses(nest).map(step).sum::<u64>() * (nest.extents[l] as u64 - 1)
        };
        let loops = usize::from(nest.segments.is_some())..nest.extents.len();
        let l = loops.filter(|&l| reach(l) > 0).max_by_key(|&l| reach(l))?;
        if l >= nest.outer {
            return Some(self.split(nest, 2));
        }
        let (extent, middle) = (nest.extents[l], chunk_for(nest.extents[l], 2));
        Some(
            [0..middle, middle..extent]
                .into_iter()
                .try_for_each(|half| self.piece(sliced(nest, l, half), true)),
        )
    }

    /// Runs a nest so that no fold has more than about one part in `parts` of its inner points.
    pub fn split(&mut self, nest: &Nest, parts: usize) -> Result<()> {
        let groups = FoldGroup::all(nest);
        if groups.len() > 1 || !Outputs::of(nest, true).is_empty() {
            let results = self.results(nest, &groups[0].members);
            self.piece(storing(only_folds(nest, &groups[0].members), &results), true)?;
            self.remainder(nest, &groups[0].members, &results)
        } else if groups[0].is_ordered() || nest.segments.is_some() {
            self.chain(nest, parts)
        } else {
            self.partial_results(nest, parts)
        }
    }

    /// Scratch memory for the result of each of the folds `members`, at each outer point.
    fn results(&mut self, nest: &Nest, members: &[usize]) -> Vec<Access> {
        let address = row_major(&nest.extents, 0..nest.outer);
        let result = |&k: &usize| {
            Access::plain(
                self.scratch(nest.body[nest.folds[k].init].ty, nest.outer_points()),
                address.clone(),
            )
        };
        members.iter().map(result).collect()
    }

    /// Runs what is left of a nest once the folds `done` have stored their `results`.
    fn remainder(&mut self, nest: &Nest, done: &[usize], results: &[Access]) -> Result<()> {
        let left: Vec<usize> = (0..nest.folds.len()).filter(|k| !done.contains(k)).collect();
        let rest = with_folds(nest, &left, |body, ty, k| {
            let result = &results[done.partition_point(|&other| other < k)];
            body.source(ty, Source::Load(result.clone()), &[])
        });
        if !left.is_empty() {
            return self.piece(rest, true);
        }
        [true, false].into_iter().try_for_each(|sweeping| {
            let Outputs { stores, traps } = Outputs::of(&rest, sweeping);
            let (stores, traps) =
                (stores.into_iter().cloned().collect(), traps.into_iter().copied().collect());
            self.piece(Nest { stores, traps, ..rest.clone() }, true)
        })
    }

    /// Runs the inner points in consecutive pieces, each of which starts from the results of the last.
    fn chain(&mut self, nest: &Nest, parts: usize) -> Result<()> {
        let is_argmax = nest.folds.iter().any(|fold| matches!(fold.step, Step::ArgMax(_)));
        ensure!(
            !is_argmax,
            Limit,
            "an argmax over {} stored entries is too long for the device",
            nest.inner_points()
        );
        let all: Vec<usize> = (0..nest.folds.len()).collect();
        let results = self.results(nest, &all);
        let mut running = only_folds(nest, &all);
        let stores =
            results.iter().zip(&running.folds).map(|(result, fold)| Store::new(result.clone(), fold.init));
        self.piece(Nest { stores: stores.collect(), folds: Vec::new(), ..running.clone() }, false)?;
        for (fold, result) in running.folds.iter_mut().zip(&results) {
            fold.init = running.body.source(running.body[fold.init].ty, Source::Load(result.clone()), &[]);
        }
        let running = storing(running, &results);

        let l = nest.inner().find(|&l| nest.extents[l] > 1).unwrap_or(nest.outer);
        let (extent, chunk) = (nest.extents[l], (nest.extents[l] / parts).max(1));
        let positions = nest.segments.filter(|_| l == nest.outer);
        let clipped = positions.map(|all| (all, self.scratch(ScalarType::I32, nest.extents[0] + 1)));
        // The pieces differ only in their offsets, so as data they all share one shader.
        let was_dynamic = std::mem::replace(&mut self.kernel.dynamic, true);
        let outcome = (0..extent).step_by(chunk).try_for_each(|start| {
            let range = start..extent.min(start + chunk);
            let mut piece = sliced(&running, l, range.clone());
            if let Some((all, clipped)) = clipped {
                self.piece(clipping(all, clipped, nest.extents[0] + 1, range), false)?;
                piece.segments = Some(clipped);
            }
            self.piece(piece, false)
        });
        self.kernel.dynamic = was_dynamic;
        outcome?;
        self.remainder(nest, &all, &results)
    }

    /// Folds chunks of the inner points side by side, then folds their results.
    fn partial_results(&mut self, nest: &Nest, parts: usize) -> Result<()> {
        // The loops before `cut` become outer ones, and `cut` becomes an outer and an inner one.
        let (mut cut, mut whole) = (nest.outer, 1);
        while cut + 1 < nest.extents.len() && whole * nest.extents[cut] <= parts {
            (whole, cut) = (whole * nest.extents[cut], cut + 1);
        }
        let extent = nest.extents[cut];
        let chunk = if parts > whole { chunk_for(extent, parts.div_ceil(whole)) } else { extent };
        let (chunks, outputs) = (extent.div_ceil(chunk), nest.outer_points());

        // An argmax also needs the greatest term of each chunk.
        let mut partial = only_folds(nest, &(0..nest.folds.len()).collect::<Vec<_>>());
        let mut indices = Vec::new();
        for fold in &mut partial.folds {
            let ty = partial.body[fold.term].ty;
            if let Step::ArgMax(op) = fold.step {
                indices.push(Fold { init: partial.body.constant(0), ..*fold });
                fold.step = Step::Combine(if ty.is_float() { op } else { BinaryOp::Max });
            }
            if let Step::Combine(op) = fold.step {
                fold.init = partial.body.constant(op.identity(ty).unwrap_or(Scalar::zero(ty)));
            }
        }
        partial.folds.append(&mut indices);
        let types = partial.folds.iter().map(|fold| partial.body[fold.init].ty);
        let scratch: Vec<usize> = types.map(|ty| self.scratch(ty, chunks * whole * outputs)).collect();

        let full = extent / chunk;
        for (range, count) in [(0..full * chunk, full), (full * chunk..extent, 1)] {
            if range.is_empty() {
                continue;
            }
            let mut piece = sliced(&partial, cut, range.clone())
                .with_affines(|affine| affine.steps.insert(cut, affine.steps[cut] * chunk as i64));
            piece.extents.splice(cut..=cut, [count, range.len() / count]);
            piece.outer = cut + 1;
            let mut address =
                row_major(&piece.extents, [cut].into_iter().chain(nest.outer..cut).chain(0..nest.outer));
            address.offset = (range.start / chunk * whole * outputs) as i64;
            let results: Vec<Access> =
                scratch.iter().map(|&operand| Access::plain(operand, address.clone())).collect();
            self.piece(storing(piece, &results), false)?;
        }
        let total = folding_partial_results(nest, &scratch, chunks * whole, chunk);
        self.piece(total, chunks * whole < nest.inner_points())
    }
}

/// The nest with its folds run over the results of `parts` chunks, which lie part by part in `scratch`.
fn folding_partial_results(nest: &Nest, scratch: &[usize], parts: usize, chunk: usize) -> Nest {
    let mut total = nest.clone();
    total.folds.iter_mut().for_each(|fold| fold.term = fold.init);
    total = total.with_affines(|affine| affine.steps.splice(nest.outer.., [0]).for_each(drop));
    total.extents.splice(nest.outer.., [parts]);
    let address = row_major(&total.extents, [nest.outer].into_iter().chain(0..nest.outer));
    for ((fold, original), &operand) in total.folds.iter_mut().zip(&nest.folds).zip(scratch) {
        let load = Source::Load(Access::plain(operand, address.clone()));
        fold.term = total.body.source(nest.body[original.term].ty, load, &[]);
    }
    let argmaxes: Vec<usize> =
        (0..nest.folds.len()).filter(|&k| matches!(nest.folds[k].step, Step::ArgMax(_))).collect();
    total.rebuilt(|body, id, source, args| {
        let value = body.source(total.body[id].ty, source.clone(), args);
        let Some(nth) = argmaxes.iter().position(|&k| *source == Source::Folded(k)) else { return value };
        let mut within =
            Access::plain(scratch[nest.folds.len() + nth], row_major(&total.extents, 0..nest.outer));
        within.gathers.push(Gather { stride: nest.outer_points() as i64, extent: parts });
        let (within, chunk) =
            (body.source(ScalarType::I32, Source::Load(within), &[value]), body.constant(chunk as i32));
        let start = body.apply(BinaryOp::Mul, &[value, chunk]);
        body.apply(BinaryOp::Add, &[start, within])
    })
}

/// About `extent / parts`, and less than `extent`. It leaves no remainder and keeps vectors whole if it can.
fn chunk_for(extent: usize, parts: usize) -> usize {
    let most = extent.div_ceil(parts);
    let grain = 1 << (extent | VECTOR_BYTES).trailing_zeros().min(most.ilog2());
    let rounded = most / grain * grain;
    (most.div_ceil(2)..=rounded)
        .rev()
        .step_by(grain)
        .find(|chunk| extent.is_multiple_of(*chunk))
        .unwrap_or(rounded)
}

/// The nest with loop `l` running over `range` only.
fn sliced(nest: &Nest, l: usize, range: Range<usize>) -> Nest {
    let mut slice = nest.with_affines(|affine| affine.offset += affine.steps[l] * range.start as i64);
    slice.extents[l] = range.len();
    slice
}

/// A nest that turns `count` positions into those of the same segments cut to the entries in `range`.
fn clipping(positions: usize, clipped: usize, count: usize, range: Range<usize>) -> Nest {
    let (mut body, address) = (Body::default(), Affine { offset: 0, steps: vec![1] });
    let mut value =
        body.source(ScalarType::I32, Source::Load(Access::plain(positions, address.clone())), &[]);
    for (op, bound) in
        [(BinaryOp::Min, range.end), (BinaryOp::Max, range.start), (BinaryOp::Sub, range.start)]
    {
        let bound = body.constant(bound as i32);
        value = body.apply(op, &[value, bound]);
    }
    let stores = vec![Store::new(Access::plain(clipped, address), value)];
    Nest::elementwise(vec![count], body, stores)
}
