//! Moves what depends only on constants, whole nests and parts of bodies alike, to load time.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::body::{Expr, NodeId};
use crate::ir::{
    self, Access, Action, Axis, Function, Index, Loop, Nest, Operation, Poly, Source, Store, Target,
};
use crate::kernel::Trap;
use crate::scalar::{BinaryOp, Op, Scalar};

/// For each tensor, whether it is worth computing once, at load.
pub(super) fn constant_tensors(function: &Function) -> Vec<bool> {
    let known = known_at_load(function, &vec![false; function.tensors.len()]);
    let mut is_owned = function.overwritten();
    function.body.yielded_tensors().for_each(|tensor| is_owned[tensor.index()] = true);
    // A call need not own what only becomes part of a constant that it reads, as in a concatenation.
    let users = function.users();
    for operation in function.body.operations.iter().rev() {
        let Action::Nest(nest) = &operation.action else { continue };
        for Target { place, destination } in nest.stores.iter().map(|store| &store.access) {
            if let Some(destination) = destination.filter(|destination| users[destination.index()] == 1)
                && known[place.tensor.index()]
            {
                is_owned[destination.index()] = is_owned[place.tensor.index()];
            }
        }
    }
    known_at_load(function, &is_owned)
}

/// For each tensor, whether constants alone decide it, other than by a fill that a call must own.
fn known_at_load(function: &Function, is_owned: &[bool]) -> Vec<bool> {
    let mut constant = vec![false; function.tensors.len()];
    function.constants.iter().for_each(|(tensor, _)| constant[tensor.index()] = true);
    for top in &function.body.operations {
        ir::walk(std::slice::from_ref(top), &mut |operation| {
            let action = &operation.action;
            let results: Vec<_> =
                action.results().into_iter().filter_map(|result| result.as_tensor()).collect();
            let is_pure = match action {
                // A trap may go off at load only if every call would set it off.
                Action::Nest(nest) => nest.traps.is_empty() || std::ptr::eq(operation, top),
                _ => matches!(action, Action::Primitive { .. }),
            };
            let uses = action.own_uses();
            // Filling a tensor anew is cheaper than copying one that was filled at load.
            let is_fill = uses.is_empty() && results.iter().any(|result| is_owned[result.index()]);
            let is_fixed = |tensor: &ir::TensorId| {
                !function[*tensor].mutable && function[*tensor].len.as_const().is_some()
            };
            if is_pure
                && !is_fill
                && results.iter().all(is_fixed)
                && uses.iter().all(|used| constant[used.index()])
                && action.scalars().iter().all(|&scalar| function.scalars.as_const(scalar).is_some())
            {
                results.iter().for_each(|result| constant[result.index()] = true);
            }
        });
    }
    constant
}

pub(super) fn move_to_load_time(function: &mut Function) {
    let constant = constant_tensors(function);
    let mut operations = std::mem::take(&mut function.body.operations);
    Hoister { function, constant }.block(&mut operations, true);
    function.body.operations = operations;
}

struct Hoister<'a> {
    function: &'a mut Function,
    constant: Vec<bool>,
}

impl Hoister<'_> {
    fn block(&mut self, operations: &mut Vec<Operation>, always_runs: bool) {
        for mut operation in std::mem::take(operations) {
            if operation
                .action
                .results()
                .first()
                .and_then(|result| result.as_tensor())
                .is_some_and(|result| self.constant[result.index()])
            {
                self.function.init.push(operation);
                continue;
            }
            operation.action.blocks_mut().into_iter().for_each(|block| self.block(block, false));
            if let Action::Nest(nest) = &mut operation.action {
                self.merge_scales(nest);
                for table in self.tables(nest, always_runs) {
                    self.function
                        .init
                        .push(Operation { origin: operation.origin, action: Action::Nest(Box::new(table)) });
                }
            }
            operations.push(operation);
        }
    }

    /// For each node, whether a call can change it.
    fn changing(&self, nest: &Nest) -> Vec<bool> {
        let is_fixed = |poly: &Poly| poly.scalars().next().is_none();
        nest.body.depends_on(|source| match source {
            Source::Load(access) => {
                let extents = access
                    .axes
                    .iter()
                    .map(|axis| &axis.extent)
                    .chain(access.guards.iter().map(|[_, extent]| extent));
                !self.constant[access.tensor.index()] || !access.indices().chain(extents).all(is_fixed)
            }
            Source::Index(index) => !is_fixed(index),
            _ => true,
        })
    }

    /// Makes one scale and one shift of a longer chain of them after a float sum, as a batch norm is.
    fn merge_scales(&self, nest: &mut Nest) {
        if nest.folds.len() != 1 {
            return;
        }
        let changing = self.changing(nest);
        // For each node of the chain: the sum, its scale and shift so far, and how many ops made them.
        let mut chain: FxHashMap<NodeId, ([NodeId; 3], usize)> = FxHashMap::default();
        nest.replace(|body, old, id, args| {
            let ty = old[id].ty;
            if matches!(old.as_source(id), Some(Source::Folded(_))) && ty.is_float() {
                let [one, zero] = [1.0, -0.0].map(|value| body.constant(Scalar::from_f64(ty, value)));
                chain.insert(id, ([body.source(ty, Source::Folded(0), &[]), one, zero], 0));
            }
            let (Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul)), operands) =
                old.as_apply(id)?
            else {
                return None;
            };
            let side = usize::from(!chain.contains_key(&operands[0]) && op != BinaryOp::Sub);
            let (&([sum, scale, shift], length), other) = (
                chain.get(&operands[side]).filter(|_| !changing[operands[1 - side].index()])?,
                args[1 - side],
            );
            let (scale, shift) = match op {
                BinaryOp::Mul if body.as_const(shift).is_some_and(Scalar::is_zero) => {
                    (body.apply(op, &[scale, other]), shift)
                }
                BinaryOp::Mul => (body.apply(op, &[scale, other]), body.apply(op, &[shift, other])),
                _ => (scale, body.apply(op, &[shift, other])),
            };
            chain.insert(id, ([sum, scale, shift], length + 1));
            let scaled = (length >= 2).then(|| body.apply(BinaryOp::Mul, &[sum, scale]))?;
            Some(body.apply(BinaryOp::Add, &[scaled, shift]))
        });
    }

    /// Replaces each constant part of `nest` that many points share by a load, and gives the nests that
    /// fill those tables. Checks on constants go with them.
    fn tables(&mut self, nest: &mut Nest, always_runs: bool) -> Vec<Nest> {
        let (changing, has_load) =
            (self.changing(nest), nest.body.depends_on(|source| source.tensor().is_some()));
        let varying: Vec<Vec<bool>> = (0..nest.loops.len())
            .map(|l| nest.body.depends_on(|source| source.varies_with(|other| other == l)))
            .collect();
        let loops_of =
            |node: NodeId| (0..nest.loops.len()).filter(|&l| varying[l][node.index()]).collect::<Vec<_>>();
        let is_fixed = |loops: &[usize]| loops.iter().all(|&l| nest.loops[l].extent.as_const().is_some());

        let mut tables = Vec::new();
        let (early, traps): (Vec<Trap>, _) = nest.traps.iter().partition(|trap| {
            always_runs && !changing[trap.failed.index()] && is_fixed(&Vec::from_iter(0..nest.loops.len()))
        });
        for trap in early {
            tables.push(part_of(nest, &loops_of(trap.failed), Nest { traps: vec![trap], ..Nest::default() }));
        }
        let mut outermost: FxHashSet<NodeId> = nest.roots().into_iter().collect();
        outermost.extend(
            nest.body
                .iter()
                .filter(|(id, _)| changing[id.index()])
                .flat_map(|(_, node)| node.args.iter().copied()),
        );
        let mut loads = FxHashMap::default();
        for (id, node) in nest.body.iter().filter(|(id, _)| outermost.contains(id) && !changing[id.index()]) {
            let loops = loops_of(id);
            let is_shared =
                loops.len() < nest.loops_that_are(false).len() && loops.iter().all(|&l| !nest.loops[l].inner);
            let is_work =
                matches!(node.expr, Expr::Apply(_)) && (has_load[id.index()] || !nest.folds.is_empty());
            if is_shared && is_work && is_fixed(&loops) && nest.segments.is_none() {
                let axis = |&l: &usize| Axis {
                    extent: nest.loops[l].extent.clone(),
                    index: Index::Affine(Poly::of_loop(l)),
                };
                let axes: Vec<Axis> = loops.iter().map(axis).collect();
                let tensor = self.function.new_tensor(
                    node.ty,
                    Poly::product(axes.iter().map(|axis| &axis.extent)),
                    false,
                );
                let place = Access { tensor, axes, guards: Vec::new() };
                let store = Store::new(Target { place: place.clone(), destination: None }, id);
                tables.push(part_of(nest, &loops, Nest { stores: vec![store], ..Nest::default() }));
                loads.insert(id, place);
            }
        }
        self.constant.resize(self.function.tensors.len(), true);
        if !tables.is_empty() {
            nest.traps = traps;
            nest.replace(|body, old, id, _| {
                Some(body.source(old[id].ty, Source::Load(loads.get(&id)?.clone()), &[]))
            });
        }
        tables
    }
}

/// `results`, whose stores and traps are in terms of `nest`'s body, run over only `loops`.
fn part_of(nest: &Nest, loops: &[usize], results: Nest) -> Nest {
    let renumbered = |old| loops.iter().position(|&l| l == old).map_or(Poly::default(), Poly::of_loop);
    let indices: Vec<Poly> = (0..nest.loops.len()).map(renumbered).collect();
    let loops = loops.iter().map(|&l| Loop { extent: nest.loops[l].extent.clone(), inner: false }).collect();
    let mut part = Nest { loops, body: nest.body.clone(), ..results };
    part.map_sources(|source| source.substituted(&indices));
    part.stores.iter_mut().for_each(|store| store.access.place = store.access.place.substituted(&indices));
    part
}
