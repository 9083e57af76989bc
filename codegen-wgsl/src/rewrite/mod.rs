//! Says one nest as several that suit the device better. Every piece is again a nest, so these rewrites
//! serve all methods.

mod flatten;
mod separable;
mod split;
mod words;

use tensel_core::Result;
use tensel_core::body::{Body, NodeId};
use tensel_core::kernel::{Access, Affine, Nest, Source, Store};
use tensel_core::scalar::ScalarType;

use crate::planner::Planner;

impl Planner<'_> {
    fn piece(&mut self, nest: Nest, may_split: bool) -> Result<()> {
        let nest = nest.simplified(&self.kernel.operands);
        self.nest(&nest, may_split)
    }
}

/// Numbers the points of `loops`, the last of which moves fastest.
fn row_major(extents: &[usize], loops: impl DoubleEndedIterator<Item = usize>) -> Affine {
    let (mut steps, mut step) = (vec![0; extents.len()], 1);
    for l in loops.rev() {
        steps[l] = step;
        step *= extents[l] as i64;
    }
    Affine { offset: 0, steps }
}

/// The nest with only the folds `kept`. `dropped` adds what stands for the result of any other.
fn with_folds(
    nest: &Nest,
    kept: &[usize],
    dropped: impl Fn(&mut Body<Source>, ScalarType, usize) -> NodeId,
) -> Nest {
    let folds = kept.iter().map(|&k| nest.folds[k]).collect();
    Nest { folds, ..nest.clone() }.rebuilt(|body, id, source, args| {
        let (ty, renumbered) = (nest.body[id].ty, |k: usize| kept.partition_point(|&other| other < k));
        match *source {
            Source::Folded(k) if !kept.contains(&k) => dropped(body, ty, k),
            Source::Folded(k) => body.source(ty, Source::Folded(renumbered(k)), args),
            Source::Accumulator(k) => body.source(ty, Source::Accumulator(renumbered(k)), args),
            _ => body.source(ty, source.clone(), args),
        }
    })
}

/// The folds `members`, which need no others, with no store or trap.
fn only_folds(nest: &Nest, members: &[usize]) -> Nest {
    let bare = Nest { stores: Vec::new(), traps: Vec::new(), ..nest.clone() };
    with_folds(&bare, members, |_, _, _| unreachable!("the first folds use no other's result"))
}

/// The nest storing the result of each fold, and nothing else.
fn storing(mut nest: Nest, results: &[Access]) -> Nest {
    let stores = nest.folds.iter().zip(results).enumerate().map(|(k, (fold, result))| {
        Store::new(result.clone(), nest.body.source(nest.body[fold.init].ty, Source::Folded(k), &[]))
    });
    nest.stores = stores.collect();
    nest
}
