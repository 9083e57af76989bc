//! Moves the analysis of a sparse tensor out of the loops that do not change the tensor.
//!
//! Other work stays where it is: it may rely on a check inside the loop, or the loop may never run.

use rustc_hash::FxHashSet;

use crate::body::{Body, NodeId};
use crate::ir::{Action, Function, Operation, Source, Value};

pub(super) fn hoist_analyses(function: &mut Function) {
    hoist_in(&mut function.body.operations, &function.scalars);
}

fn hoist_in(operations: &mut Vec<Operation>, scalars: &Body<Source>) {
    for mut operation in std::mem::take(operations) {
        operation.action.blocks_mut().into_iter().for_each(|block| hoist_in(block, scalars));
        if let Action::Loop(repeat) = &mut operation.action {
            let mut changing: FxHashSet<Value> = repeat.carried.iter().copied().collect();
            for block in [&mut repeat.head, &mut repeat.body.operations] {
                operations.extend(block.extract_if(.., |inner| {
                    let is_invariant =
                        inner.origin.is_analysis && !uses_any(&inner.action, &changing, scalars);
                    if !is_invariant {
                        crate::ir::walk(std::slice::from_ref(inner), &mut |each| {
                            changing.extend(each.action.results())
                        });
                    }
                    is_invariant
                }));
            }
        }
        operations.push(operation);
    }
}

fn uses_any(action: &Action, values: &FxHashSet<Value>, scalars: &Body<Source>) -> bool {
    let (mut pending, mut seen): (Vec<NodeId>, _) = (action.scalars(), FxHashSet::default());
    while let Some(node) = pending.pop() {
        if seen.insert(Value::Scalar(node)) {
            pending.extend(&scalars[node].args);
        }
    }
    seen.extend(action.own_uses().into_iter().map(Value::Tensor));
    matches!(action, Action::Empty(_) | Action::Check { .. }) || !seen.is_disjoint(values)
}
