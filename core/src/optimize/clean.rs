//! Removes work that changes nothing.

use rustc_hash::FxHashMap;

use crate::body::{Body, NodeId};
use crate::ir::{self, Action, Function, Nest, Operation, Poly, Source, TensorId, TensorInfo, Value};

/// Removes the operations and constants whose results nothing uses.
pub fn remove_dead_code(function: &mut Function) {
    let Function { scalars, tensors, body, init, constants, .. } = function;
    let mut live = Liveness {
        used_scalars: vec![false; scalars.len()],
        used_tensors: vec![false; tensors.len()],
        scalars,
        tensors,
    };
    body.yields.iter().for_each(|&value| live.mark(value));
    live.sweep(&mut body.operations);
    live.sweep(init);
    constants.retain(|(tensor, _)| live.used_tensors[tensor.index()]);
}

struct Liveness<'a> {
    scalars: &'a Body<Source>,
    tensors: &'a [TensorInfo],
    used_scalars: Vec<bool>,
    used_tensors: Vec<bool>,
}

impl Liveness<'_> {
    fn mark(&mut self, value: Value) {
        let mut pending: Vec<NodeId> = match value {
            Value::Scalar(node) => vec![node],
            Value::Tensor(tensor) => {
                self.used_tensors[tensor.index()] = true;
                self.tensors[tensor.index()].len.scalars().collect()
            }
        };
        while let Some(node) = pending.pop() {
            if !std::mem::replace(&mut self.used_scalars[node.index()], true) {
                pending.extend(&self.scalars[node].args);
            }
        }
    }

    /// A write to a memref may be read through any other.
    fn is_needed(&self, value: Value) -> bool {
        match value {
            Value::Scalar(node) => self.used_scalars[node.index()],
            Value::Tensor(tensor) => {
                self.used_tensors[tensor.index()] || self.tensors[tensor.index()].mutable
            }
        }
    }

    fn sweep(&mut self, operations: &mut Vec<Operation>) {
        operations.reverse();
        operations.retain_mut(|operation| self.keeps(&mut operation.action));
        operations.reverse();
    }

    fn keeps(&mut self, action: &mut Action) -> bool {
        let has_effect = match action {
            Action::Nest(nest) => {
                let stores = nest.stores.len();
                nest.stores.retain(|store| self.is_needed(Value::Tensor(store.access.place.tensor)));
                if nest.stores.len() < stores {
                    nest.map_sources(Source::clone);
                }
                !nest.traps.is_empty()
            }
            Action::Check { .. }
            | Action::Print(_)
            | Action::Read { .. }
            | Action::If { .. }
            | Action::Loop(_) => true,
            _ => false,
        };
        let results = action.results();
        if !has_effect && !results.iter().any(|&result| self.is_needed(result)) {
            return false;
        }
        let uses = action
            .own_uses()
            .into_iter()
            .map(Value::Tensor)
            .chain(action.scalars().into_iter().map(Value::Scalar));
        uses.chain(results)
            .chain(action.transfers().into_iter().map(|(source, _)| source))
            .for_each(|value| self.mark(value));
        action.blocks_mut().into_iter().rev().for_each(|block| self.sweep(block));
        true
    }
}

/// Makes a view of each tensor that is another's elements in the same order, such as a pack that only
/// reshapes; and forgets the destination of a store that leaves nothing of it.
pub fn remove_plain_copies(function: &mut Function) {
    let mut originals: FxHashMap<TensorId, TensorId> = FxHashMap::default();
    let tensors = &function.tensors;
    ir::walk_mut(&mut function.body.operations, &mut |operation| {
        operation.action.rename_uses(&|tensor| originals.get(&tensor).copied().unwrap_or(tensor));
        let Action::Nest(nest) = &mut operation.action else { return };
        let is_mutable = |tensor: TensorId| tensors[tensor.index()].mutable;
        for place in 0..nest.stores.len() {
            let store = &nest.stores[place];
            if nest.whole_store(store).is_some() && !is_mutable(store.access.place.tensor) {
                nest.stores[place].access.destination = None;
            }
        }
        originals
            .extend(plain_copy(nest).filter(|&(copy, original)| !is_mutable(copy) && !is_mutable(original)));
    });
    // Control flow hands on what the operations inside it made, which the walk came to after it.
    let original = |tensor| originals.get(&tensor).copied().unwrap_or(tensor);
    ir::walk_mut(&mut function.body.operations, &mut |operation| operation.action.rename_uses(&original));
    ir::rename_values(&mut function.body.yields, &original);
    remove_dead_code(function);
}

/// The copy and its original.
fn plain_copy(nest: &Nest) -> Option<(TensorId, TensorId)> {
    let [store] = &nest.stores[..] else { return None };
    let (Source::Load(from), to) = (nest.body.as_source(store.value)?, &store.access.place) else {
        return None;
    };
    let points = Poly::product(nest.loops.iter().map(|l| &l.extent));
    let is_copy = nest.folds.is_empty()
        && store.condition.is_none()
        && from.is_plain()
        && to.is_plain()
        && from.address() == to.address();
    (is_copy && from.volume() == points && to.volume() == points).then_some((to.tensor, from.tensor))
}
