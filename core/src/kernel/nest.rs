//! Loop nests: the meaning of every dense kernel, and of segmented sparse reductions.

use std::ops::Range;

use super::{Affine, Resample};
use crate::body::{Args, Body, NodeId};
use crate::scalar::{BinaryOp, Scalar};

/// A scalar body run over a box of points.
///
/// The first `outer` loops are parallel. At each of their points:
///
/// 1. The `folds` run over all points of the inner loops, one stage after another.
/// 2. The `stores` and `traps` happen: once, or, for one that [varies](Nest::varying) with an inner
///    loop, at every inner point.
///
/// Nests come simplified. No extent is 0, and apart from the two loops of `segments` none is 1. Outer
/// loops are ordered so that the last moves the first store least, and neighbours that act as one loop
/// are merged. There are inner loops exactly when there are folds. The body has no unused node, no
/// guard always holds, and every address that passes its guards lies in its operand.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Nest {
    /// The trip count of each loop: the outer ones, then the inner ones.
    pub extents: Vec<usize>,
    /// How many loops are outer.
    pub outer: usize,
    /// The `I32` operand `positions` that makes this a segmented reduction. Where loop 0 is at `s`, the
    /// first inner loop runs over `positions[s]..positions[s + 1]` only; its extent bounds them all.
    /// Positions start at 0 and never decrease, all folds are of stage 0, and no store sweeps.
    pub segments: Option<usize>,
    /// Every value that the nest computes.
    pub body: Body<Source>,
    /// The reductions, in order of stage.
    pub folds: Vec<Fold>,
    /// The results.
    pub stores: Vec<Store>,
    /// The checks.
    pub traps: Vec<Trap>,
}

/// A leaf of a nest's body.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// An element of an operand. The node's arguments are an `I32` for each of the access's gathers,
    /// then, if it has guards, the value to take where one fails.
    Load(Access),
    /// A function of the loops, as an `I32`.
    Index(Affine),
    /// A scalar that the launch passes.
    Param(usize),
    /// The running value of a fold. Only the [`Step::Ordered`] folds of its stage use it.
    Accumulator(usize),
    /// The final value of a fold.
    Folded(usize),
    /// An image sampled between its pixels. [`Nest::resampling_by_gathers`] says it with plain loads.
    Resample(Box<Resample>),
    /// A binary search in this `I32` operand. From the `I32` arguments `key`, `start` and `end`, the first
    /// place in `start..end` whose element is not less than `key`, else `end`. The range is in order,
    /// and is cut to the operand's length.
    Search(usize),
}

/// Where in an operand a point loads or stores.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// Which of the kernel's operands.
    pub operand: usize,
    /// The element's place, before gathered indices are added.
    pub address: Affine,
    /// The axes whose index the body computes.
    pub gathers: Vec<Gather>,
    /// Memory is touched only where all of these hold.
    pub guards: Vec<Guard>,
}

/// An axis whose index is data. The index is read as unsigned and clamped to `extent - 1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Gather {
    /// What one step along the axis adds to the address.
    pub stride: i64,
    /// The length of the axis.
    pub extent: usize,
}

/// The condition `0 <= index < extent`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Guard {
    /// The index along an axis.
    pub index: Affine,
    /// The length of that axis.
    pub extent: usize,
}

/// A reduction over the inner loops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fold {
    /// A fold may use the results of earlier stages, as a softmax's sum uses its maximum.
    pub stage: usize,
    /// The starting value, whose type is the result's. It does not vary with the inner loops.
    pub init: NodeId,
    /// What each inner point does.
    pub step: Step,
    /// The node that `step` speaks of.
    pub term: NodeId,
}

/// How a [`Fold`] takes in one inner point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// Combines the term in, with an operation that has an [identity](BinaryOp::identity): in any
    /// order and grouping. A product that is then added may be fused.
    Combine(BinaryOp),
    /// Finds the first greatest term of the one inner loop, and gives its index as an `I32`. The
    /// operation is `Max`, for which a NaN is greatest, or `MaxNumber`, for which it is least.
    ArgMax(BinaryOp),
    /// Replaces the accumulator with the term, visiting the points in order. The folds of a stage all
    /// see the accumulators of the point before.
    Ordered,
}

/// A result of a nest. No two points store to one element.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Store<A = Access> {
    /// Where.
    pub access: A,
    /// The `I32` index for each gathered axis.
    pub gathered: Args,
    /// What.
    pub value: NodeId,
    /// An `I1` that must be true for anything to be stored.
    pub condition: Option<NodeId>,
}

/// A check. The kernel runs to its end either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Trap {
    /// An `I1` that is true where the check fails.
    pub failed: NodeId,
    /// What [`Backend::finish`](crate::backend::Backend::finish) then reports.
    pub code: u32,
}

impl Access {
    /// An access with no gathers and no guards.
    pub fn plain(operand: usize, address: Affine) -> Self {
        Self { operand, address, gathers: Vec::new(), guards: Vec::new() }
    }

    /// The address, then the index of each guard.
    pub fn affines(&self) -> impl Iterator<Item = &Affine> {
        std::iter::once(&self.address).chain(self.guards.iter().map(|guard| &guard.index))
    }

    /// Whether loop `l` moves the address or a guard.
    pub fn varies_with(&self, l: usize) -> bool {
        self.affines().any(|affine| affine.steps[l] != 0)
    }

    pub(super) fn affines_mut(&mut self) -> impl Iterator<Item = &mut Affine> {
        std::iter::once(&mut self.address).chain(self.guards.iter_mut().map(|guard| &mut guard.index))
    }
}

impl Source {
    /// Every function of the loops in it.
    pub fn affines(&self) -> Vec<&Affine> {
        match self {
            Self::Load(access) => access.affines().collect(),
            Self::Index(index) => vec![index],
            Self::Resample(resample) => {
                vec![&resample.address, &resample.axes[0].coordinate, &resample.axes[1].coordinate]
            }
            _ => Vec::new(),
        }
    }

    pub(super) fn affines_mut(&mut self) -> Vec<&mut Affine> {
        match self {
            Self::Load(access) => access.affines_mut().collect(),
            Self::Index(index) => vec![index],
            Self::Resample(resample) => {
                let Resample { address, axes: [y, x], .. } = &mut **resample;
                vec![address, &mut y.coordinate, &mut x.coordinate]
            }
            _ => Vec::new(),
        }
    }
}

impl Fold {
    pub(crate) fn renumber(&mut self, map: &impl Fn(NodeId) -> NodeId) {
        (self.init, self.term) = (map(self.init), map(self.term));
    }
}

impl<A> Store<A> {
    /// A store that always happens, with no gathered axis.
    pub fn new(access: A, value: NodeId) -> Self {
        Self { access, gathered: Args::new(), value, condition: None }
    }

    /// The nodes that it needs.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.gathered.iter().copied().chain([self.value]).chain(self.condition)
    }

    pub(crate) fn renumber(&mut self, map: &impl Fn(NodeId) -> NodeId) {
        let nodes = self.gathered.iter_mut().chain([&mut self.value]).chain(&mut self.condition);
        nodes.for_each(|node| *node = map(*node));
    }
}

impl Nest {
    /// A nest with only outer loops, and no checks.
    pub fn elementwise(extents: Vec<usize>, body: Body<Source>, stores: Vec<Store>) -> Self {
        let outer = extents.len();
        Self { extents, outer, segments: None, body, folds: Vec::new(), stores, traps: Vec::new() }
    }

    /// The numbers of the inner loops.
    pub fn inner(&self) -> Range<usize> {
        self.outer..self.extents.len()
    }

    /// How many points the outer loops have.
    pub fn outer_points(&self) -> usize {
        self.extents[..self.outer].iter().product()
    }

    /// How many points the inner loops have.
    pub fn inner_points(&self) -> usize {
        self.extents[self.outer..].iter().product()
    }

    /// The access of a node that is a load.
    pub fn as_load(&self, node: NodeId) -> Option<&Access> {
        match self.body.as_source(node)? {
            Source::Load(access) => Some(access),
            _ => None,
        }
    }

    /// The constant that a guarded load gives where a guard fails.
    pub fn constant_fill(&self, load: NodeId) -> Option<Scalar> {
        let gathers = self.as_load(load)?.gathers.len();
        self.body.as_const(*self.body[load].args.get(gathers)?)
    }

    /// For each node, whether any of `loops` changes it. Accumulators change with every loop, and the
    /// results of folds with every outer one.
    pub fn varying(&self, loops: Range<usize>) -> Vec<bool> {
        self.body.depends_on(|source| match source {
            Source::Accumulator(_) => !loops.is_empty(),
            Source::Folded(_) => loops.clone().any(|l| l < self.outer),
            _ => source.affines().iter().any(|affine| affine.loops().any(|l| loops.contains(&l))),
        })
    }

    /// Whether a store happens at every inner point, as a softmax's does, and not once after them.
    pub fn sweeps(&self, store: &Store) -> bool {
        let varying = self.varying(self.inner());
        self.inner().any(|l| store.access.varies_with(l)) || store.nodes().any(|node| varying[node.index()])
    }

    /// The same nest with each source replaced by what `source` adds, and unused nodes dropped.
    pub fn rebuilt(
        &self,
        source: impl FnMut(&mut Body<Source>, NodeId, &Source, &[NodeId]) -> NodeId,
    ) -> Self {
        let folds = self.folds.iter().flat_map(|fold| [fold.init, fold.term]);
        let roots = folds.chain(self.stores.iter().flat_map(Store::nodes));
        let mut nest = Self { body: Body::default(), ..self.clone() };
        let map =
            nest.body.import(&self.body, roots.chain(self.traps.iter().map(|trap| trap.failed)), source);
        nest.folds.iter_mut().for_each(|fold| fold.renumber(&|node| map[node]));
        nest.stores.iter_mut().for_each(|store| store.renumber(&|node| map[node]));
        nest.traps.iter_mut().for_each(|trap| trap.failed = map[trap.failed]);
        nest
    }

    /// The same nest with `change` applied to every function of the loops in it.
    pub fn with_affines(&self, change: impl Fn(&mut Affine)) -> Self {
        let mut nest = self.rebuilt(|body, id, source, args| {
            let mut source = source.clone();
            source.affines_mut().into_iter().for_each(&change);
            body.source(self.body[id].ty, source, args)
        });
        nest.stores.iter_mut().flat_map(|store| store.access.affines_mut()).for_each(&change);
        nest
    }

    /// Every function of the loops in the nest.
    pub fn affines(&self) -> impl Iterator<Item = &Affine> {
        let stores = self.stores.iter().flat_map(|store| store.access.affines());
        stores.chain(self.body.sources().flat_map(|(_, source)| source.affines()))
    }
}
