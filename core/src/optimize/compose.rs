//! The mechanics of putting one nest inside another. When to is the matter of [`fuse`](super::fuse).

use crate::body::{Args, Body, NodeId, NodeMap};
use crate::ir::{Access, Axis, Index, Loop, Nest, Poly, Source};

/// A bound on the loops that splitting may give a nest.
const MAX_LOOPS: usize = 16;

/// An access's indices under another shape, or what must happen first.
pub(super) enum Reindexed {
    Indices(Vec<Poly>),
    /// This loop must become two, the inner of this extent.
    Split(usize, Poly),
}

/// Where `access` is if its tensor has `shape`.
pub(super) fn reindex(access: &Access, shape: &[Poly], loops: &[Loop]) -> Option<Reindexed> {
    if access.axes.iter().map(|axis| &axis.extent).eq(shape) {
        return access
            .axes
            .iter()
            .map(|axis| axis.affine().cloned())
            .collect::<Option<_>>()
            .map(Reindexed::Indices);
    }
    let mut rest = access.address().filter(|_| access.volume() == Poly::product(shape))?;
    let Some((_, later)) = shape.split_first() else { return Some(Reindexed::Indices(Vec::new())) };
    let mut indices = Vec::new();
    for extent in later.iter().rev() {
        let [quotient, index] = rest.divided(extent)?;
        if !index.is_inside(extent, loops) {
            let split = |l: usize| {
                let inner = extent.exactly_divided(&index.part(Some(l)))?;
                loops[l]
                    .extent
                    .exactly_divided(&inner)
                    .filter(|outer| !outer.is(1) && !inner.is(1))
                    .map(|_| Reindexed::Split(l, inner))
            };
            return index.loops().find_map(split);
        }
        indices.push(index);
        rest = quotient;
    }
    indices.push(rest);
    indices.reverse();
    Some(Reindexed::Indices(indices))
}

/// Splits `nest`'s loops as far as needed to say where `access`, one of its own, is in a tensor of
/// `shape`. Gives the access as it is then, and its indices.
pub(super) fn align(nest: &mut Nest, mut access: Access, shape: &[Poly]) -> Option<(Access, Vec<Poly>)> {
    loop {
        let (l, inner) = match reindex(&access, shape, &nest.loops)? {
            Reindexed::Indices(indices) => return Some((access, indices)),
            Reindexed::Split(l, inner) => (l, inner),
        };
        let keeps_order = nest.folds.iter().all(|fold| matches!(fold.step, crate::kernel::Step::Combine(_)));
        if nest.segments.is_some() || nest.loops.len() >= MAX_LOOPS || (nest.loops[l].inner && !keeps_order) {
            return None;
        }
        let whole = nest.loops[l].extent.clone();
        let extents = [whole.exactly_divided(&inner)?, inner];
        nest.loops.insert(l, Loop { extent: extents[0].clone(), ..nest.loops[l].clone() });
        nest.loops[l + 1].extent = extents[1].clone();
        let joined = &(&Poly::of_loop(l) * &extents[1]) + &Poly::of_loop(l + 1);
        let renumbered =
            |old: usize| if old == l { joined.clone() } else { Poly::of_loop(old + usize::from(old > l)) };
        let indices: Vec<Poly> = (0..nest.loops.len() - 1).map(renumbered).collect();
        // An axis that the loop ran along by itself splits with it, so a whole store stays one.
        let split = |access: &Access| {
            let mut access = access.substituted(&indices);
            let halves = |axis: Axis| match axis.affine() == Some(&joined) && axis.extent == whole {
                true => (0..2)
                    .map(|k| Axis { extent: extents[k].clone(), index: Index::Affine(Poly::of_loop(l + k)) })
                    .collect(),
                false => vec![axis],
            };
            access.axes = access.axes.into_iter().flat_map(halves).collect();
            access
        };
        nest.map_sources(|source| {
            if source.access().is_some() { source.with_access(split) } else { source.substituted(&indices) }
        });
        nest.stores.iter_mut().for_each(|store| store.access.place = split(&store.access.place));
        access = split(&access);
    }
}

/// Replaces the loads of `consumer` that pass `is_replaced` by the value that `producer` stores, with
/// each of its loops at `indices`. Its folds and traps come along, and its folds run first.
///
/// A guarded load can take only a producer that is itself one load. If that has guards too, the two
/// fills must be the same, or this gives `None`.
pub(super) fn inline(
    consumer: &mut Nest,
    is_replaced: impl Fn(&Access) -> bool,
    producer: &Nest,
    indices: &[Poly],
) -> Option<()> {
    let (value, earlier) = (producer.stores[0].value, producer.folds.len());
    let (mut imported, mut fills_agree): (Option<NodeMap>, bool) = (None, true);
    consumer.rewrite(|body, ty, source, args| match source {
        Source::Load(access) if is_replaced(access) => {
            let map =
                imported.insert(body.import(&producer.body, producer.roots(), |body, id, source, args| {
                    body.source(producer.body[id].ty, source.substituted(indices), args)
                }));
            let guarded = guarded(body, map[value], access, args);
            fills_agree &= guarded.is_some();
            guarded.unwrap_or(map[value])
        }
        Source::Folded(fold) => body.source(ty, Source::Folded(fold + earlier), args),

        _ => body.source(ty, source.clone(), args),
    });
    let map = imported.filter(|_| fills_agree)?;
    let mut brought =
        Nest { folds: producer.folds.clone(), traps: producer.traps.clone(), ..Nest::default() };
    brought.renumber(&|node| map[node]);
    consumer.folds.splice(0..0, brought.folds);
    consumer.traps.append(&mut brought.traps);
    consumer.drop_idle_guards();
    if consumer.folds.len() > earlier && earlier > 0 {
        restage(consumer);
    }
    Some(())
}

/// Puts each fold in the earliest stage that has all the results it uses. Those come before it.
fn restage(nest: &mut Nest) {
    for k in 0..nest.folds.len() {
        let used =
            nest.body.needed_by([nest.folds[k].init, nest.folds[k].term]).into_iter().filter_map(|node| {
                match nest.body.as_source(node)? {
                    Source::Folded(fold) => Some(nest.folds[*fold].stage + 1),
                    _ => None,
                }
            });
        nest.folds[k].stage = used.max().unwrap_or(0);
    }
    let mut order: Vec<usize> = (0..nest.folds.len()).collect();
    order.sort_by_key(|&k| nest.folds[k].stage);
    nest.folds = order.iter().map(|&k| nest.folds[k]).collect();
    nest.map_sources(|source| match source {
        Source::Folded(fold) => Source::Folded(order.iter().position(|old| old == fold).unwrap_or(*fold)),
        _ => source.clone(),
    });
}

/// `value` under the guards of the access that it replaces, whose arguments are `args`.
fn guarded(body: &mut Body<Source>, value: NodeId, outer: &Access, args: &[NodeId]) -> Option<NodeId> {
    let Some(&fill) = args.last().filter(|_| !outer.guards.is_empty()) else { return Some(value) };
    let Source::Load(mut access) = body.as_source(value)?.clone() else { return None };
    let mut args: Args = body[value].args.clone();
    match access.guards.is_empty() {
        true => args.push(fill),
        false if args.last() != Some(&fill) => return None,
        false => {}
    }
    access.guards.extend(outer.guards.iter().cloned());
    Some(body.source(body[value].ty, Source::Load(access), &args))
}
