//! Finds where each result's buffer is allocated, so that the caller's memory can take its place.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Instruction;
use crate::ir::{Function, TensorId};

/// For each tensor that `function` returns, the first to hold its buffer. There is none if control flow
/// hands the buffer on, or if it is an earlier result's.
pub(super) fn origins(function: &Function, code: &[Instruction]) -> Vec<Option<TensorId>> {
    let (mut taken_from, mut barred) = (FxHashMap::default(), FxHashSet::default());
    for instruction in code {
        match instruction {
            Instruction::Take { to, from, .. } => taken_from.extend([(*to, *from)]),
            Instruction::Assign { pairs, .. } => barred
                .extend(pairs.iter().flat_map(|(to, from)| [to, from]).filter_map(|value| value.as_tensor())),
            _ => {}
        }
    }
    let origin = |mut tensor| {
        while barred.insert(tensor) {
            match taken_from.get(&tensor) {
                Some(&earlier) => tensor = earlier,
                None => return Some(tensor),
            }
        }
        None
    };
    function.body.yielded_tensors().map(origin).collect()
}
