//! Chooses the order of each intermediate tensor's axes in memory.
//!
//! A nest stores its result in the order in which it reads its main input, with the axes that the input
//! lacks last. So elementwise ops and pooling keep a layout, a convolution puts its output channels last,
//! and a network written for NCHW runs in NHWC from its first convolution on.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::compose::{Reindexed, reindex};
use crate::ir::{self, Access, Action, Axis, Function, Index, Loop, Nest, Poly, Source, Store, TensorId};

/// A tensor's shape as its first writer sees it, and those axes in their order in memory.
struct Layout {
    shape: Vec<Poly>,
    order: Vec<usize>,
}

pub(super) fn choose_layouts(function: &mut Function) {
    let (first_of, accesses) = movable_tensors(function);
    let mut constant = vec![false; function.tensors.len()];
    let at_load = function
        .init
        .iter()
        .flat_map(|operation| operation.action.results())
        .filter_map(|result| result.as_tensor());
    at_load
        .chain(function.constants.iter().map(|(tensor, _)| *tensor))
        .for_each(|tensor| constant[tensor.index()] = true);

    let mut layouts: FxHashMap<TensorId, Layout> = FxHashMap::default();
    ir::walk_mut(&mut function.body.operations, &mut |operation| {
        let Action::Nest(nest) = &mut operation.action else { return };
        let loops = nest.loops.clone();
        let laid_out = |layouts: &FxHashMap<TensorId, Layout>, access: &Access| {
            let layout = first_of.get(&access.tensor).and_then(|first| layouts.get(first));
            layout.and_then(|layout| layout.applied(access, &loops)).unwrap_or_else(|| access.clone())
        };
        if !layouts.is_empty() {
            nest.map_sources(|source| source.with_access(|access| laid_out(&layouts, access)));
        }
        for store in &nest.stores {
            let tensor = store.access.place.tensor;
            if let Some(accesses) = accesses.get(&tensor)
                && let Some(layout) = preferred_layout(nest, store, &constant)
                && accesses.iter().all(|(access, loops)| layout.applied(access, loops).is_some())
            {
                layouts.insert(tensor, layout);
            }
        }
        nest.stores.iter_mut().for_each(|store| store.access.place = laid_out(&layouts, &store.access.place));
    });
}

/// An access, with the loops of its nest.
type Use = (Access, Vec<Loop>);

/// Tensors that update each other share a layout. Gives the first of each such chain, and for each first
/// whose chain only nests see, all its accesses.
fn movable_tensors(function: &Function) -> (FxHashMap<TensorId, TensorId>, FxHashMap<TensorId, Vec<Use>>) {
    let (mut first_of, mut accesses) = (FxHashMap::default(), FxHashMap::<TensorId, Vec<Use>>::default());
    let mut pinned: Vec<TensorId> = function.body.yielded_tensors().collect();
    ir::walk(&function.body.operations, &mut |operation| {
        let Action::Nest(nest) = &operation.action else { return pinned.extend(operation.action.own_uses()) };
        for store in &nest.stores {
            let tensor = store.access.place.tensor;
            let first = store
                .access
                .destination
                .map_or(Some(tensor), |destination| first_of.get(&destination).copied());
            first_of.extend(first.filter(|_| !function[tensor].mutable).map(|first| (tensor, first)));
        }
        let searched = nest
            .body
            .sources()
            .filter(|(_, source)| source.access().is_none())
            .filter_map(|(_, source)| source.tensor());
        pinned.extend(searched.chain(nest.segments));
        for access in
            nest.loads().map(|(_, access)| access).chain(nest.stores.iter().map(|store| &store.access.place))
        {
            if let Some(&first) = first_of.get(&access.tensor) {
                accesses.entry(first).or_default().push((access.clone(), nest.loops.clone()));
            }
        }
    });
    pinned.iter().filter_map(|tensor| first_of.get(tensor)).for_each(|first| drop(accesses.remove(first)));
    (first_of, accesses)
}

/// The layout that suits the nest, if that is not the one written.
fn preferred_layout(nest: &Nest, store: &Store, constant: &[bool]) -> Option<Layout> {
    let axes = &store.access.place.axes;
    let loops: Vec<usize> = axes.iter().map(|axis| axis.affine()?.loops().next()).collect::<Option<_>>()?;
    let rank_in = |input: &Access, l: usize| {
        let (d, index) = input.axes.iter().enumerate().rev().find_map(|(d, axis)| {
            Some((d, axis.poly().filter(|index| index.loops().any(|used| used == l))?))
        })?;
        Some((d, Reverse(index.part(Some(l)).as_const().map_or(u64::MAX, i64::unsigned_abs))))
    };
    let term = nest.body.needed_by([nest.folds.first().map_or(store.value, |fold| fold.term)]);
    let inputs: Vec<&Access> =
        term.iter().filter_map(|&node| nest.body.as_source(node).and_then(Source::access)).collect();
    let is_product = !nest.folds.is_empty() && inputs.len() == 2;
    let varying =
        inputs.iter().rev().filter(|input| !constant[input.tensor.index()] && nest.segments.is_none());
    let main = varying.max_by_key(|input| {
        if is_product { 0 } else { loops.iter().filter(|&&l| rank_in(input, l).is_some()).count() }
    })?;

    // An axis that the input lacks is a product's channels, or a broadcast that stays after its neighbour.
    let ranks = loops.iter().scan(None, |previous, &l| {
        *previous = rank_in(main, l).or(if is_product { Some((usize::MAX, Reverse(0))) } else { *previous });
        Some(*previous)
    });
    let (ranks, mut order): (Vec<_>, Vec<usize>) = (ranks.collect(), (0..axes.len()).collect());
    order.sort_by_key(|&d| ranks[d]);

    // Axes that stay together count as one, which lets other nests split them their own way.
    let runs: Vec<&[usize]> = order.chunk_by(|a, b| a + 1 == *b).collect();
    let mut written = runs.clone();
    written.sort_unstable();
    let shape = written.iter().map(|run| Poly::product(run.iter().map(|&d| &axes[d].extent))).collect();
    (runs.len() > 1).then(|| Layout {
        shape,
        order: runs.iter().map(|run| written.partition_point(|other| other < run)).collect(),
    })
}

impl Layout {
    fn applied(&self, access: &Access, loops: &[Loop]) -> Option<Access> {
        let groups = self.grouped(&access.axes).or_else(|| {
            let Reindexed::Indices(indices) = reindex(access, &self.shape, loops)? else { return None };
            Some(
                self.shape
                    .iter()
                    .zip(indices)
                    .map(|(extent, index)| vec![Axis { extent: extent.clone(), index: Index::Affine(index) }])
                    .collect(),
            )
        })?;
        Some(Access { axes: self.order.iter().flat_map(|&d| groups[d].clone()).collect(), ..access.clone() })
    }

    /// The axes that make up each extent of the shape, if none straddles two.
    fn grouped(&self, mut axes: &[Axis]) -> Option<Vec<Vec<Axis>>> {
        let group = |extent: &Poly| {
            let count = (1..=axes.len())
                .find(|&count| Poly::product(axes[..count].iter().map(|axis| &axis.extent)) == *extent)?;
            axes.split_off(..count).map(Vec::from)
        };
        self.shape.iter().map(group).collect::<Option<_>>().filter(|_| axes.is_empty())
    }
}
