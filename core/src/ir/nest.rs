//! Loop nests over tensors: the one kind of dense op that the optimizer sees.
//!
//! They mean what [`kernel::Nest`](crate::kernel::Nest)s do, but index each axis by itself, so that views
//! and layouts can be reasoned about, and their extents may be unknown.

use super::{Poly, TensorId};
use crate::body::{Body, NodeId};
use crate::kernel::{self, Fold, Interpolation, Scale, Trap};
use crate::scalar::ScalarType;

/// A scalar body run over a box of points.
#[derive(Clone, Debug, Default)]
pub struct Nest {
    /// Its loops. None has the constant extent 1, except those of `segments`.
    pub loops: Vec<Loop>,
    /// The positions that bound the first inner loop at each trip of the first outer one.
    pub segments: Option<TensorId>,
    /// Every value that it computes.
    pub body: Body<Source>,
    /// Its reductions.
    pub folds: Vec<Fold>,
    /// Its results. Each defines the tensor that it stores to.
    pub stores: Vec<Store>,
    /// Its checks. A code is a place in [`Function::failures`](super::Function::failures).
    pub traps: Vec<Trap>,
}

/// One loop of a [`Nest`].
#[derive(Clone, Debug, PartialEq)]
pub struct Loop {
    /// Its trip count.
    pub extent: Poly,
    /// Whether folds run over it.
    pub inner: bool,
}

/// A result of a [`Nest`].
pub type Store = kernel::Store<Target>;

/// Where a result goes.
#[derive(Clone, Debug)]
pub struct Target {
    /// The element of the result.
    pub place: Access,
    /// The tensor whose elements the result has where nothing is stored. With none, those are undefined.
    /// A mutable tensor is its own.
    pub destination: Option<TensorId>,
}

/// A leaf of a body: `Variable` on the host, the others in a nest.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// A scalar that an argument or an operation sets. The number only tells variables apart.
    Variable(usize),
    /// Only while lowering: an element of a sparse tensor. From whether it is stored, its value if so, and
    /// its value if not, it selects as `Select` does.
    Entry,
    /// A host scalar.
    Host(NodeId),
    /// An element. The arguments are its gathered indices, then, if it has guards, the fill.
    Load(Access),
    /// A sample of an image, two of whose axes are [`Index::Resampled`].
    Resample(Access, Interpolation),
    /// An `I32` function of the loops.
    Index(Poly),
    /// The running value of a fold.
    Accumulator(usize),
    /// The final value of a fold.
    Folded(usize),
    /// A binary search in a tensor, as [`kernel::Source::Search`].
    Search(TensorId),
}

/// An element of a tensor, seen as having some shape. A tensor is only its elements in row-major order,
/// so a reshape costs nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// The tensor.
    pub tensor: TensorId,
    /// The axes, less those of extent 1.
    pub axes: Vec<Axis>,
    /// Pairs `[index, extent]`. Memory is touched only where each index is in `0..extent`.
    pub guards: Vec<[Poly; 2]>,
}

/// One axis of an [`Access`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    /// Its length.
    pub extent: Poly,
    /// The place along it.
    pub index: Index,
}

/// A place along an [`Axis`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Index {
    /// A function of the loops.
    Affine(Poly),
    /// This one of the gathered indices, which the body computes.
    Gathered(usize),
    /// Where a coordinate of the resized image falls.
    Resampled(Poly, Scale),
}

impl Axis {
    /// Its index, if that is affine.
    pub fn affine(&self) -> Option<&Poly> {
        match &self.index {
            Index::Affine(index) => Some(index),
            _ => None,
        }
    }

    /// The function of the loops in its index.
    pub fn poly(&self) -> Option<&Poly> {
        match &self.index {
            Index::Affine(index) | Index::Resampled(index, _) => Some(index),
            Index::Gathered(_) => None,
        }
    }
}

impl Access {
    /// Its indices and guards, as far as they are functions of the loops.
    pub fn indices(&self) -> impl Iterator<Item = &Poly> {
        self.axes.iter().filter_map(Axis::poly).chain(self.guards.iter().map(|[index, _]| index))
    }

    /// The same with each loop's index replaced.
    pub fn substituted(&self, loops: &[Poly]) -> Self {
        let mut access = self.clone();
        for axis in &mut access.axes {
            if let Index::Affine(index) | Index::Resampled(index, _) = &mut axis.index {
                *index = index.substituted(loops);
            }
        }
        access.guards.iter_mut().for_each(|[index, _]| *index = index.substituted(loops));
        access
    }

    /// The element's place in row-major order, if all its indices are affine.
    pub fn address(&self) -> Option<Poly> {
        self.axes
            .iter()
            .try_fold(Poly::default(), |address, axis| Some(&(&address * &axis.extent) + axis.affine()?))
    }

    /// How many elements its shape has.
    pub fn volume(&self) -> Poly {
        Poly::product(self.axes.iter().map(|axis| &axis.extent))
    }

    /// Whether it is a plain function of the loops, with no guard.
    pub fn is_plain(&self) -> bool {
        self.guards.is_empty() && self.axes.iter().all(|axis| axis.affine().is_some())
    }

    fn scalars(&self) -> impl Iterator<Item = NodeId> {
        let extents =
            self.axes.iter().map(|axis| &axis.extent).chain(self.guards.iter().map(|[_, extent]| extent));
        extents.chain(self.indices()).flat_map(Poly::scalars)
    }
}

impl Source {
    /// The access of a load or a sample.
    pub fn access(&self) -> Option<&Access> {
        match self {
            Self::Load(access) | Self::Resample(access, _) => Some(access),
            _ => None,
        }
    }

    /// The tensor that it reads.
    pub fn tensor(&self) -> Option<TensorId> {
        match self {
            Self::Search(tensor) => Some(*tensor),
            _ => self.access().map(|access| access.tensor),
        }
    }

    /// The same with its access, if it has one, changed.
    pub fn with_access(&self, change: impl FnOnce(&Access) -> Access) -> Self {
        match self {
            Self::Load(access) => Self::Load(change(access)),
            Self::Resample(access, interpolation) => Self::Resample(change(access), *interpolation),
            other => other.clone(),
        }
    }

    /// The same with each loop's index replaced.
    pub fn substituted(&self, loops: &[Poly]) -> Self {
        match self {
            Self::Index(index) => Self::Index(index.substituted(loops)),
            _ => self.with_access(|access| access.substituted(loops)),
        }
    }

    /// Whether a loop that passes `test` changes it directly.
    pub fn varies_with(&self, test: impl Fn(usize) -> bool) -> bool {
        match self {
            Self::Index(index) => index.loops().any(test),
            _ => self.access().is_some_and(|access| access.indices().flat_map(Poly::loops).any(test)),
        }
    }
}

impl Nest {
    /// The tensors that its body and segments read; one may come several times.
    pub fn reads(&self) -> impl Iterator<Item = TensorId> {
        self.body.sources().filter_map(|(_, source)| source.tensor()).chain(self.segments)
    }

    /// Its loads and samples.
    pub fn loads(&self) -> impl Iterator<Item = (NodeId, &Access)> {
        self.body.sources().filter_map(|(id, source)| Some((id, source.access()?)))
    }

    /// The host scalars in its extents and indices.
    pub fn shape_scalars(&self) -> Vec<NodeId> {
        let mut scalars: Vec<NodeId> = self.loops.iter().flat_map(|l| l.extent.scalars()).collect();
        scalars.extend(self.stores.iter().flat_map(|store| store.access.place.scalars()));
        for (_, source) in self.body.sources() {
            match source {
                Source::Index(index) => scalars.extend(index.scalars()),
                _ => scalars.extend(source.access().into_iter().flat_map(Access::scalars)),
            }
        }
        scalars
    }

    /// The host scalars that its body takes as values.
    pub fn params(&self) -> impl Iterator<Item = NodeId> {
        self.body.sources().filter_map(|(_, source)| match source {
            Source::Host(node) => Some(*node),
            _ => None,
        })
    }

    /// The nodes that its folds, stores and traps use.
    pub fn roots(&self) -> Vec<NodeId> {
        let folds = self.folds.iter().flat_map(|fold| [fold.init, fold.term]);
        folds
            .chain(self.stores.iter().flat_map(Store::nodes))
            .chain(self.traps.iter().map(|trap| trap.failed))
            .collect()
    }

    /// Makes its folds, stores and traps use the nodes of another body.
    pub fn renumber(&mut self, map: &impl Fn(NodeId) -> NodeId) {
        self.folds.iter_mut().for_each(|fold| fold.renumber(map));
        self.stores.iter_mut().for_each(|store| store.renumber(map));
        self.traps.iter_mut().for_each(|trap| trap.failed = map(trap.failed));
    }

    /// Replaces each source by what `source` adds, given its type and arguments. Drops unused nodes.
    pub fn rewrite(
        &mut self,
        mut source: impl FnMut(&mut Body<Source>, ScalarType, &Source, &[NodeId]) -> NodeId,
    ) {
        let (old, roots) = (std::mem::take(&mut self.body), self.roots());
        let map = self.body.import(&old, roots, |body, id, leaf, args| source(body, old[id].ty, leaf, args));
        self.renumber(&|node| map[node]);
    }

    /// Replaces each source by another, and drops unused nodes.
    pub fn map_sources(&mut self, change: impl Fn(&Source) -> Source) {
        self.rewrite(|body, ty, source, args| body.source(ty, change(source), args));
    }

    /// Replaces the nodes for which `replace`, given the old body and the new arguments, adds another.
    pub fn replace(
        &mut self,
        mut replace: impl FnMut(&mut Body<Source>, &Body<Source>, NodeId, &[NodeId]) -> Option<NodeId>,
    ) {
        let (old, roots) = (std::mem::take(&mut self.body), self.roots());
        let map = self.body.import_replacing(&old, roots, |body, id, args| {
            replace(body, &old, id, args)
                .or_else(|| Some(body.source(old[id].ty, old.as_source(id)?.clone(), args)))
        });
        self.renumber(&|node| map[node]);
        self.map_sources(Source::clone);
    }

    /// Makes it read other tensors.
    pub fn rename_reads(&mut self, renamed: &impl Fn(TensorId) -> TensorId) {
        if self.reads().any(|tensor| renamed(tensor) != tensor) {
            self.segments = self.segments.map(renamed);
            self.map_sources(|source| match source {
                Source::Search(tensor) => Source::Search(renamed(*tensor)),
                _ => source.with_access(|access| Access { tensor: renamed(access.tensor), ..access.clone() }),
            });
        }
    }

    /// The numbers of its inner or its outer loops.
    pub fn loops_that_are(&self, inner: bool) -> Vec<usize> {
        (0..self.loops.len()).filter(|&l| self.loops[l].inner == inner).collect()
    }

    /// If `store` writes each element of its tensor from a point of its own: the loop of each axis.
    pub fn whole_store(&self, store: &Store) -> Option<Vec<usize>> {
        let place = &store.access.place;
        let along = |axis: &Axis| axis.affine()?.as_loop().filter(|&l| self.loops[l].extent == axis.extent);
        let loops: Vec<usize> = place.axes.iter().map(along).collect::<Option<_>>()?;
        let is_distinct = loops.iter().enumerate().all(|(d, l)| !loops[..d].contains(l));
        let has_all = self.loops_that_are(false).iter().all(|l| loops.contains(l));
        (is_distinct && has_all && place.guards.is_empty() && store.condition.is_none()).then_some(loops)
    }

    /// Whether `store` can write over `tensor`, because each point reads only the element that it stores.
    pub fn can_overwrite(&self, store: &Store, tensor: TensorId) -> bool {
        let stored = store.access.place.address();
        let is_own = |source: &Source| matches!(source, Source::Load(load) if stored.is_some() && load.address() == stored);
        self.segments != Some(tensor)
            && self.body.sources().all(|(_, source)| source.tensor() != Some(tensor) || is_own(source))
    }

    /// Drops the guards of loads that always hold.
    pub fn drop_idle_guards(&mut self) {
        if self.loads().all(|(_, access)| access.guards.is_empty()) {
            return;
        }
        let loops = self.loops.clone();
        self.rewrite(|body, ty, source, args| match source {
            Source::Load(access) if !access.guards.is_empty() => {
                let mut access = access.clone();
                access.guards.retain(|[index, extent]| !index.is_inside(extent, &loops));
                let args = &args[..args.len() - usize::from(access.guards.is_empty())];
                body.source(ty, Source::Load(access), args)
            }
            _ => body.source(ty, source.clone(), args),
        });
    }
}
