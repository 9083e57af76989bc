//! Turns indexing maps and a body into nests.
//!
//! The iterator types are not needed: a loop is a reduction exactly when it does not index the result.

use super::operand_counts;
use super::reduction::Reduction;
use crate::lower::Lowerer;
use crate::lower::array::Array;
use crate::lower::build::{Output, require};
use crate::lower::num::{Num, Parts};
use crate::lower::value::{Results, Value};
use crate::mlir::{AffineExpr, AffineMap, Operation, Type};
use crate::scalar::{Comparison, ScalarType};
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
#[derive(Clone)]
pub(in crate::lower) struct Space<'g> {
    pub operands: Vec<Value<'g>>,
    /// How many of them are inputs.
    pub inputs: usize,
    /// The trip count of each loop.
    pub extents: Vec<Num<'g>>,
    /// The trips of the first loops, which the host runs.
    fixed: Vec<Num<'g>>,
}

impl<'g> Lowerer<'g> {
    pub(in crate::lower) fn structured(&mut self, structured: &Structured<'_, 'g>) -> Results<'g> {
        let space = self.space(structured)?;
        self.structured_from(structured, space)
    }

    /// Leaves the first loops to the host, for as long as several points of the others could meet in one
    /// element of a result.
    fn structured_from(&mut self, structured: &Structured<'_, 'g>, space: Space<'g>) -> Results<'g> {
        if !structured.maps[space.inputs..].iter().all(|map| self.keeps_points_apart(map, &space)) {
            return self.next_loop_on_host(structured, space);
        }
        let is_bufferized =
            matches!(&space.operands[space.inputs], Value::Array(Array { view: Some(_), .. }));
        let outputs: Vec<usize> = (0..space.operands.len() - space.inputs).collect();
        if is_bufferized {
            return self.dense_nest(structured, &space, &outputs).map(|_| Vec::new());
        }
        if space.fixed.is_empty() && space.operands.iter().any(|operand| matches!(operand, Value::Sparse(_)))
        {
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
        Ok(Space { operands, inputs, extents, fixed: Vec::new() })
    }

    /// Whether each index of `map` tells the trips of all its loops, as `4 * i + j` does for `j < 4`.
    fn keeps_points_apart(&self, map: &AffineMap, space: &Space<'g>) -> bool {
        let point: Vec<Num> = (0..space.extents.len())
            .map(|l| space.fixed.get(l).map_or(self.graph.of_loop(l), |index| index.like(0)))
            .collect();
        let tells = |(expr, index): (&AffineExpr, Num)| {
            let index = index.poly()?;
            let loops = (space.fixed.len()..point.len()).filter(|&l| expr.uses(l));
            let mut steps = loops
                .map(|l| Some((index.part(Some(l)).as_const()?.unsigned_abs(), l)))
                .collect::<Option<Vec<_>>>()?;
            steps.sort_unstable();
            let mut reach = Some(0_u64);
            for (step, l) in steps {
                let below = reach.filter(|&reach| reach < step)?;
                reach = space.extents[l]
                    .known()
                    .map(|extent| below.saturating_add(step.saturating_mul(extent.max(1) as u64 - 1)));
            }
            Some(())
        };
        map.results.iter().zip(self.mapped(map, &point)).all(|result| tells(result).is_some())
    }

    fn next_loop_on_host(&mut self, structured: &Structured<'_, 'g>, space: Space<'g>) -> Results<'g> {
        let (trips, op) = (space.extents[space.fixed.len()], structured.op);
        let carried = space.operands[space.inputs..].iter().take(op.results.len()).cloned().collect();
        self.counted_loop(
            [trips.like(0), trips, trips.like(1)],
            Comparison::Less,
            &self.types(&op.results),
            carried,
            |this, trip, carried| {
                let mut space = space.clone();
                space.operands.splice(space.inputs..space.inputs + carried.len(), carried);
                space.fixed.push(trip);
                this.structured_from(structured, space)
            },
        )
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
        let free = space.extents.iter().zip(&outer).skip(space.fixed.len()).map(add_loop);
        let point: Vec<Num> = space.fixed.iter().copied().chain(free).collect();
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
            outputs.push(self.structured_output(destination, map, &point, value, space.fixed.is_empty())?);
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
        has_all_loops: bool,
    ) -> Result<Output<'g>> {
        let at = self.mapped(map, point);
        let is_own_loop = |(d, expr): (usize, &AffineExpr)| {
            matches!(expr, AffineExpr::Input(_)) && !map.results[..d].contains(expr)
        };
        let is_whole = map
            .results
            .iter()
            .enumerate()
            .all(|result| is_own_loop(result) || destination.shape[result.0].known() == Some(1));
        if !is_whole || !has_all_loops || destination.view.is_some() {
            return self.update_of(destination, &at, value);
        }
        let mut array = self.unwritten(destination.element, &destination.shape)?;
        array.note_if_splat(&value);
        Ok(Output::new(&array, &at, value))
    }
}
