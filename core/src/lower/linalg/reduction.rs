//! Finds out what kind of fold a body's use of its destination is.

use crate::ir::Source;
use crate::kernel::Step;
use crate::lower::Lowerer;
use crate::lower::num::{Num, Parts};
use crate::scalar::{BinaryOp, Cast, Op, ScalarType};

/// The running values of a body's destinations, and the folds that they turn out to be.
pub(in crate::lower) struct Reduction<'g> {
    /// For each part of each destination: which destination, its starting value, and its running value.
    parts: Vec<(usize, Num<'g>, Num<'g>)>,
    /// The parts that the wanted results are computed from.
    used: Vec<usize>,
}

impl<'g> Reduction<'g> {
    /// If `is_reduction`, replaces each of `destinations`' elements by a running value.
    pub(super) fn new(destinations: &mut [Parts<'g>], is_reduction: bool) -> Self {
        let mut parts = Vec::new();
        for (output, element) in destinations.iter_mut().enumerate().filter(|_| is_reduction) {
            for part in element {
                let running = part.graph.source(part.ty(), Source::Accumulator(parts.len()), &[]);
                parts.push((output, std::mem::replace(part, running), running));
            }
        }
        Self { parts, used: Vec::new() }
    }

    /// Makes the running values start from `identity`, unless the destination `had_entry`.
    pub(super) fn start_from(&mut self, had_entry: Num<'g>, identity: &[Num<'g>]) {
        for ((_, init, _), &identity) in
            self.parts.iter_mut().zip(identity).filter(|(part, identity)| part.1.ty() == identity.ty())
        {
            *init = had_entry.select(*init, identity);
        }
    }

    pub(super) fn used_outputs(&self) -> impl Iterator<Item = usize> {
        self.used.iter().map(|&part| self.parts[part].0)
    }

    /// Adds the folds for the `wanted` ones of `yields`, and gives their results.
    pub fn finish(
        &mut self,
        lowerer: &mut Lowerer<'g>,
        yields: &[Parts<'g>],
        wanted: &[usize],
    ) -> Vec<Parts<'g>> {
        if self.parts.is_empty() {
            return wanted.iter().map(|&output| yields[output].clone()).collect();
        }
        let next: Vec<Num> = yields.concat();
        let checks: Vec<Num> =
            lowerer.nest.traps.iter().map(|trap| Num { graph: lowerer.graph, id: trap.failed }).collect();
        self.used = (0..next.len()).filter(|&part| wanted.contains(&self.parts[part].0)).collect();
        let combined: Option<Vec<_>> =
            self.used.iter().map(|&part| combination(next[part], self.parts[part].2)).collect();
        let mut results = vec![None; next.len()];
        match combined.filter(|_| checks.iter().all(|check| accumulators(*check).is_empty())) {
            Some(combined) => {
                for (&part, (op, term)) in self.used.iter().zip(combined) {
                    let init = self.parts[part].1;
                    results[part] =
                        Some(lowerer.fold(init.to(term.ty()), Step::Combine(op), term).to(init.ty()));
                }
            }
            None => {
                let mut pending: Vec<Num> =
                    self.used.iter().map(|&part| next[part]).chain(checks.iter().copied()).collect();
                while let Some(value) = pending.pop() {
                    let new: Vec<usize> =
                        accumulators(value).into_iter().filter(|part| !self.used.contains(part)).collect();
                    pending.extend(new.iter().map(|&part| next[part]));
                    self.used.extend(new);
                }
                // Running values are numbered by part, so every part gets a fold; an unused one does nothing.
                for (part, &(_, init, running)) in self.parts.iter().enumerate() {
                    let (init, term) =
                        if self.used.contains(&part) { (init, next[part]) } else { (init.like(0), running) };
                    results[part] = Some(lowerer.fold(init, Step::Ordered, term));
                }
                for (trap, check) in checks.into_iter().enumerate() {
                    let so_far = lowerer.graph.source(
                        ScalarType::I1,
                        Source::Accumulator(lowerer.nest.folds.len()),
                        &[],
                    );
                    lowerer.nest.traps[trap].failed =
                        lowerer.fold(check.like(0), Step::Ordered, so_far | check).id;
                }
            }
        }
        let of_output = |&output: &usize| {
            self.parts
                .iter()
                .zip(&results)
                .filter(|(part, _)| part.0 == output)
                .filter_map(|(_, result)| *result)
                .collect()
        };
        wanted.iter().map(of_output).collect()
    }
}

/// The running values that `value` is computed from.
fn accumulators(value: Num) -> Vec<usize> {
    value
        .sources()
        .into_iter()
        .filter_map(|source| if let Source::Accumulator(part) = source { Some(part) } else { None })
        .collect()
}

/// `value` before it was rounded to a 16-bit float and widened again. A sum need not round each step.
fn unrounded(value: Num) -> Num {
    let inner = |value: Num<'_>| match value.as_apply()? {
        (Op::Cast(Cast::Signed), args) if args[0].ty().is_float() => Some(args[0].id),
        _ => None,
    };
    let narrow =
        if value.ty().bits() == 16 { Some(value) } else { inner(value).map(|id| Num { id, ..value }) };
    let wide = narrow
        .filter(|narrow| narrow.ty().is_float() && narrow.ty().bits() == 16)
        .and_then(inner)
        .map(|id| Num { id, ..value });
    wide.filter(|wide| wide.ty() == ScalarType::F32).unwrap_or(value)
}

/// The `op` and `term` for which `next` is `running op term`, if the order of terms does not matter.
pub(in crate::lower) fn combination<'g>(next: Num<'g>, running: Num<'g>) -> Option<(BinaryOp, Num<'g>)> {
    if let Some([present, stepped, _]) = next.as_entry().filter(|[.., otherwise]| otherwise.id == running.id)
    {
        let (op, term) = combination(stepped, running).filter(|_| accumulators(present).is_empty())?;
        return Some((op, present.select(term, term.graph.constant(op.identity(term.ty())?))));
    }
    let (Op::Binary(op), args) = unrounded(next).as_apply()? else { return None };
    let (op, left, right) =
        if op == BinaryOp::Sub { (BinaryOp::Add, args[0], -args[1]) } else { (op, args[0], args[1]) };
    op.identity(left.ty())?;
    let (carried, term) = if accumulators(right).is_empty() { (left, right) } else { (right, left) };
    let term = if op == BinaryOp::Add { unrounded(term) } else { term };
    if !accumulators(term).is_empty() {
        return None;
    }
    if carried.id == running.widened().id {
        return Some((op, term));
    }
    combination(carried, running)
        .filter(|(inner, _)| *inner == op)
        .map(|(_, earlier)| (op, earlier.binary(op, term)))
}
