//! Turns indexing maps and a body into nests.
//!
//! The iterator types are not needed: a loop is a reduction exactly when it does not index the result.

use super::operand_counts;
use crate::ir::Source;
use crate::kernel::Step;
use crate::lower::Lowerer;
use crate::lower::array::Array;
use crate::lower::build::{Output, require};
use crate::lower::num::{Num, Parts};
use crate::lower::value::{Results, Value};
use crate::mlir::{AffineExpr, AffineMap, Operation, Type};
use crate::scalar::{BinaryOp, Cast, Op, ScalarType};
use crate::{Result, bail, ensure, error};

/// From an element of each operand, destinations included, to an element of each result.
pub(in crate::lower) type BodyFn<'a, 'g> =
    dyn Fn(&mut Lowerer<'g>, &[Parts<'g>]) -> Result<Vec<Parts<'g>>> + 'a;

/// A structured op, whichever way it was written.
pub(in crate::lower) struct Structured<'a, 'g> {
    pub op: &'g Operation,
    /// One for each operand.
    pub maps: Vec<AffineMap>,
    pub body: &'a BodyFn<'a, 'g>,
}

/// A structured op's operands, checked against its maps.
pub(in crate::lower) struct Space<'g> {
    pub operands: Vec<Value<'g>>,
    /// How many of them are inputs.
    pub inputs: usize,
    /// The trip count of each loop.
    pub extents: Vec<Num<'g>>,
}

impl<'g> Lowerer<'g> {
    pub(in crate::lower) fn structured(&mut self, structured: &Structured<'_, 'g>) -> Results<'g> {
        let space = self.space(structured)?;
        let is_bufferized =
            matches!(&space.operands[space.inputs], Value::Array(Array { view: Some(_), .. }));
        let outputs: Vec<usize> = (0..space.operands.len() - space.inputs).collect();
        if is_bufferized {
            return self.dense_nest(structured, &space, &outputs).map(|_| Vec::new());
        }
        if space.operands.iter().any(|operand| matches!(operand, Value::Sparse(_))) {
            return outputs
                .iter()
                .map(|&output| self.sparse_structured(structured, &space, output))
                .collect();
        }
        // A nest for each result lets an unused one go, and each of the others fuse its own way.
        outputs
            .iter()
            .map(|&output| Ok(self.dense_nest(structured, &space, &[output])?.remove(0).into()))
            .collect()
    }

    fn space(&mut self, Structured { op, maps, .. }: &Structured<'_, 'g>) -> Result<Space<'g>> {
        let ([inputs, _], operands) = (operand_counts(op)?, self.values(&op.operands)?);
        ensure!(
            maps.len() == operands.len(),
            Invalid,
            "has {} indexing maps for {} operands",
            maps.len(),
            operands.len()
        );
        let loops = maps[0].dimensions;
        let shapes: Vec<Vec<Num>> =
            operands.iter().map(|operand| operand.extents().unwrap_or_default()).collect();
        let mut extents: Vec<Option<Num>> = vec![None; loops];
        for (place, (map, shape)) in maps.iter().zip(&shapes).enumerate() {
            ensure!(
                map.dimensions == loops && map.symbols == 0,
                Invalid,
                "each indexing map must take {loops} loops and no symbol"
            );
            let (rank, results) = (shape.len(), map.results.len());
            ensure!(
                rank == results,
                Invalid,
                "operand {place} has rank {rank}, but its indexing map has {results} results"
            );
            for (expr, &extent) in map.results.iter().zip(shape) {
                let &AffineExpr::Input(l) = expr else { continue };
                let first = *extents[l].get_or_insert(extent);
                require!(
                    self,
                    first.eq(extent),
                    "loop {l} has {first} trips, but operand {place}, of shape {shape:?}, needs {extent}"
                );
                extents[l] = Some(if extent.known().is_some() { extent } else { first });
            }
        }
        let extents: Vec<Num> = extents
            .into_iter()
            .collect::<Option<_>>()
            .ok_or_else(|| error!(Invalid, "each loop must index some axis by itself"))?;

        let (graph, point) = (self.graph, (0..loops).map(|l| self.graph.of_loop(l)).collect::<Vec<_>>());
        let is_empty = !graph.all(extents.iter().map(|extent| extent.gt(0)));
        for (place, (map, shape)) in maps.iter().zip(&shapes).enumerate() {
            for (expr, &extent) in
                map.results.iter().zip(shape).filter(|(expr, _)| !matches!(expr, AffineExpr::Input(_)))
            {
                let ends = self
                    .evaluate(expr, &point, ScalarType::I32)
                    .poly()
                    .and_then(|index| index.range(|l| extents[l].host_poly()));
                for end in ends.iter().flatten().map(|end| graph.of_poly(end)) {
                    require!(
                        self,
                        is_empty | end.below(extent),
                        "the indexing map of operand {place} reaches index {end} in the shape {shape:?}"
                    );
                }
            }
        }
        Ok(Space { operands, inputs, extents })
    }

    /// The indices that `map` gives at `point`.
    pub(in crate::lower) fn mapped(&self, map: &AffineMap, point: &[Num<'g>]) -> Vec<Num<'g>> {
        map.results.iter().map(|expr| self.evaluate(expr, point, ScalarType::I32)).collect()
    }

    /// The element of an operand at `point`.
    pub(in crate::lower) fn operand_element(
        &mut self,
        operand: &Value<'g>,
        map: &AffineMap,
        point: &[Num<'g>],
    ) -> Result<Parts<'g>> {
        let Ok(shape) = operand.extents() else { return operand.parts() };
        let at = self.mapped(map, point);
        for ((expr, index), &extent) in map.results.iter().zip(&at).zip(&shape) {
            if index.poly().is_none() && !matches!(expr, AffineExpr::Input(_)) {
                self.assert(index.below(extent), || {
                    format!("the indexing map reaches past an extent of {extent}")
                });
            }
        }
        match operand {
            Value::Array(array) => Ok(array.get(&at)),
            Value::Sparse(sparse) => Ok(sparse.locate(&at)),
            _ => operand.parts(),
        }
    }

    /// Runs the body at `point`. In a reduction, the `args` after the `inputs` become running values.
    pub(in crate::lower) fn run_step(
        &mut self,
        structured: &Structured<'_, 'g>,
        point: &[Num<'g>],
        args: &mut [Parts<'g>],
        inputs: usize,
        is_reduction: bool,
    ) -> Result<(Reduction<'g>, Vec<Parts<'g>>)> {
        self.destination_presence.clear();
        let is_sparse = self.module.type_of(structured.op.operands[inputs]).shaped()?.encoding.is_some();
        let had_entry = if is_sparse { self.presence(&args[inputs]) } else { self.graph.constant(true) };
        let mut reduction = Reduction::new(&mut args[inputs..], is_reduction);
        self.destination_presence = args[inputs].iter().map(|&part| (part, had_entry)).collect();
        let yields = self.run_body(structured, point, args)?;
        // As in MLIR, a custom reduction to one number does not start from its destination.
        if let Some(identity) = self.reduction_identity.take() {
            reduction.start_from(
                had_entry & self.graph.constant(!structured.maps[inputs].results.is_empty()),
                &identity,
            );
        }
        Ok((reduction, yields))
    }

    /// What the body yields, checked against the destinations' types.
    fn run_body(
        &mut self,
        structured: &Structured<'_, 'g>,
        point: &[Num<'g>],
        args: &[Parts<'g>],
    ) -> Result<Vec<Parts<'g>>> {
        let outside = std::mem::replace(&mut self.point, point.into());
        let yields = self.in_body(self.graph.constant(true), |this| (structured.body)(this, args))?;
        self.point = outside;
        let destinations = structured.op.group(1);
        ensure!(
            yields.len() == destinations.len(),
            Invalid,
            "its body must yield {} values, not {}",
            destinations.len(),
            yields.len()
        );
        let conform = |(parts, &destination): (Parts<'g>, _)| {
            let ty = Type::Scalar(self.module.type_of(destination).element()?);
            self.conform(parts.into(), &ty, "yielded value")?.parts()
        };
        yields.into_iter().zip(destinations).map(conform).collect()
    }

    /// One nest that computes the `wanted` results, and whatever others they depend on.
    pub(in crate::lower) fn dense_nest(
        &mut self,
        structured: &Structured<'_, 'g>,
        space: &Space<'g>,
        wanted: &[usize],
    ) -> Result<Vec<Array<'g>>> {
        let output_maps = &structured.maps[space.inputs..];
        let is_outer = |map: &AffineMap| (0..space.extents.len()).map(|l| map.uses(l)).collect::<Vec<_>>();
        let outer = is_outer(&output_maps[wanted[0]]);
        let add_loop = |(&extent, &outer): (&Num<'g>, &bool)| {
            if outer { self.outer(&[extent])[0] } else { self.inner(&[extent])[0] }
        };
        let point: Vec<Num> = space.extents.iter().zip(&outer).map(add_loop).collect();
        let is_reduction = self.nest.loops.iter().any(|l| l.inner);

        let mut args = Vec::new();
        for (operand, map) in space.operands.iter().zip(&structured.maps) {
            args.push(self.operand_element(operand, map, &point)?);
        }
        let (mut reduction, yields) =
            self.run_step(structured, &point, &mut args, space.inputs, is_reduction)?;
        let results = reduction.finish(self, &yields, wanted);
        let is_aligned = |output: &usize| is_outer(&output_maps[*output]) == outer;
        ensure!(
            reduction.used_outputs().all(|output| is_aligned(&output)) && wanted.iter().all(is_aligned),
            Unsupported,
            "results that depend on each other must be indexed by the same loops"
        );

        let mut outputs = Vec::new();
        for (&output, value) in wanted.iter().zip(results) {
            let (Value::Array(destination), map) =
                (&space.operands[space.inputs + output], &output_maps[output])
            else {
                bail!(Invalid, "its `outs` must be tensors or memrefs");
            };
            outputs.push(self.structured_output(destination, map, &point, value)?);
        }
        let arrays = outputs.iter().map(|output| output.array.clone()).collect();
        self.emit(outputs);
        Ok(arrays)
    }

    fn structured_output(
        &mut self,
        destination: &Array<'g>,
        map: &AffineMap,
        point: &[Num<'g>],
        value: Parts<'g>,
    ) -> Result<Output<'g>> {
        let at = self.mapped(map, point);
        let loops_in = |expr: &AffineExpr| (0..point.len()).filter(|&l| expr.uses(l)).count();
        let is_distinct = map.results.iter().zip(&at).all(|(expr, index)| {
            matches!(expr, AffineExpr::Input(_)) || (loops_in(expr) <= 1 && index.poly().is_some())
        });
        ensure!(
            is_distinct,
            Unsupported,
            "a result whose indexing map may give one element for several points is not supported"
        );
        let is_own_loop = |(d, expr): (usize, &AffineExpr)| {
            matches!(expr, AffineExpr::Input(_)) && !map.results[..d].contains(expr)
        };
        let is_whole = map
            .results
            .iter()
            .enumerate()
            .all(|result| is_own_loop(result) || destination.shape[result.0].known() == Some(1));
        if !is_whole || destination.view.is_some() {
            return self.update_of(destination, &at, value);
        }
        let mut array = self.unwritten(destination.element, &destination.shape)?;
        array.note_if_splat(&value);
        Ok(Output::new(&array, &at, value))
    }
}

/// The running values of a body's destinations, and the folds that they turn out to be.
pub(in crate::lower) struct Reduction<'g> {
    /// For each part of each destination: which destination, its starting value, and its running value.
    parts: Vec<(usize, Num<'g>, Num<'g>)>,
    /// The parts that the wanted results are computed from.
    used: Vec<usize>,
}

impl<'g> Reduction<'g> {
    /// If `is_reduction`, replaces each of `destinations`' elements by a running value.
    fn new(destinations: &mut [Parts<'g>], is_reduction: bool) -> Self {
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
    fn start_from(&mut self, had_entry: Num<'g>, identity: &[Num<'g>]) {
        for ((_, init, _), &identity) in
            self.parts.iter_mut().zip(identity).filter(|(part, identity)| part.1.ty() == identity.ty())
        {
            *init = had_entry.select(*init, identity);
        }
    }

    fn used_outputs(&self) -> impl Iterator<Item = usize> {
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
