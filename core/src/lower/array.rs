//! Dense tensors and memrefs as a lowering sees them: a shape over the IR's flat tensors.

use std::rc::Rc;

use smallvec::SmallVec;

use super::num::{Graph, Num, Parts};
use crate::ir::{Access, Axis, Index, Source, TensorId};
use crate::mlir::Element;
use crate::scalar::ScalarType;

/// A dense tensor, or a memref.
#[derive(Clone)]
pub(super) struct Array<'g> {
    pub graph: &'g Graph,
    pub element: Element,
    pub ty: ScalarType,
    pub shape: Vec<Num<'g>>,
    /// One tensor for each part of an element.
    pub planes: SmallVec<[TensorId; 2]>,
    /// Where a memref's elements are in its memory. Tensors have none.
    pub view: Option<View<'g>>,
    /// What the host knows of a tensor's elements without reading it.
    pub contents: Contents<'g>,
}

#[derive(Clone)]
pub(super) struct View<'g> {
    pub capacity: Num<'g>,
    pub offset: Num<'g>,
    pub strides: Vec<Num<'g>>,
}

#[derive(Clone)]
pub(super) enum Contents<'g> {
    Unknown,
    /// Nothing was ever stored.
    Undefined,
    /// Every element is this one.
    Splat(Parts<'g>),
    /// A short list of real numbers.
    Listed(Rc<[Num<'g>]>),
}

/// A rectangle of elements, taken at regular steps.
pub(super) struct Slice<'g> {
    pub offsets: Vec<Num<'g>>,
    pub sizes: Vec<Num<'g>>,
    pub steps: Vec<Num<'g>>,
}

impl<'g> Slice<'g> {
    /// The slice whose elements are next to each other.
    pub fn contiguous(offsets: Vec<Num<'g>>, sizes: &[Num<'g>]) -> Self {
        Self { steps: offsets.iter().map(|offset| offset.like(1)).collect(), offsets, sizes: sizes.into() }
    }

    /// Where its element `at` is in the whole.
    pub fn locate(&self, at: &[Num<'g>]) -> Vec<Num<'g>> {
        (0..at.len()).map(|d| self.offsets[d] + at[d] * self.steps[d]).collect()
    }
}

/// The strides of `shape` in row-major order.
pub(super) fn row_major<'g>(graph: &'g Graph, shape: &[Num<'g>]) -> Vec<Num<'g>> {
    (1..=shape.len()).map(|d| graph.product(&shape[d..])).collect()
}

impl<'g> Array<'g> {
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn len(&self) -> Num<'g> {
        self.graph.product(&self.shape)
    }

    /// The same elements of a tensor under another shape.
    pub fn reshaped(&self, shape: Vec<Num<'g>>) -> Self {
        Self { shape, ..self.clone() }
    }

    /// Remembers `value`, which is stored to every element, if it is the same for all.
    pub fn note_if_splat(&mut self, value: &Parts<'g>) {
        if !value.iter().any(|part| part.varies()) {
            self.contents = Contents::Splat(value.clone());
        }
    }

    /// Where element `at` is in its flat tensor.
    pub fn address(&self, at: &[Num<'g>]) -> Num<'g> {
        let (offset, strides) = match &self.view {
            Some(view) => (view.offset, view.strides.clone()),
            None => (self.graph.index(0), row_major(self.graph, &self.shape)),
        };
        at.iter()
            .zip(strides)
            .fold(offset, |address, (index, stride)| address + index.to(ScalarType::I64) * stride)
    }

    /// Whether element `at` exists.
    pub fn contains(&self, at: &[Num<'g>]) -> Num<'g> {
        self.graph.all(at.iter().zip(&self.shape).map(|(index, &extent)| index.below(extent)))
    }

    /// The access to element `at` of one plane, and its gathered indices. With `guarded`, each affine
    /// index is checked against its extent.
    pub fn access(&self, plane: usize, at: &[Num<'g>], guarded: bool) -> (Access, Vec<Num<'g>>) {
        let mut axes: Vec<(Num, Num)> = at.iter().copied().zip(self.shape.iter().copied()).collect();
        let guard =
            |(index, extent): &(Num, Num)| Some([index.poly().filter(|_| guarded)?, extent.host_poly()]);
        let guards = axes.iter().filter_map(guard).collect();
        if let Some(view) = &self.view {
            axes = vec![(self.address(at), view.capacity)];
        }
        let mut gathered = Vec::new();
        let axes = axes.into_iter().filter(|(_, extent)| extent.known() != Some(1)).map(|(index, extent)| {
            let index = index.poly().map(Index::Affine).unwrap_or_else(|| {
                gathered.push(index.to(ScalarType::I32));
                Index::Gathered(gathered.len() - 1)
            });
            Axis { extent: extent.host_poly(), index }
        });
        (Access { tensor: self.planes[plane], axes: axes.collect(), guards }, gathered)
    }

    /// Element `at`, which must exist unless its index is gathered.
    pub fn get(&self, at: &[Num<'g>]) -> Parts<'g> {
        self.known_element(at)
            .unwrap_or_else(|| (0..self.planes.len()).map(|plane| self.load(plane, at, None)).collect())
    }

    /// [`Self::get`] for real elements.
    pub fn at(&self, at: &[Num<'g>]) -> Num<'g> {
        self.get(at)[0]
    }

    /// Element `at`, or `fill` where there is none.
    pub fn get_or(&self, at: &[Num<'g>], fill: &[Num<'g>]) -> Parts<'g> {
        let gathered = at.iter().zip(&self.shape).filter(|(index, _)| index.poly().is_none());
        let inside = self.graph.all(gathered.map(|(index, &extent)| index.below(extent)));
        (fill.iter().enumerate())
            .map(|(plane, &fill)| inside.select(self.load(plane, at, Some(fill)), fill))
            .collect()
    }

    /// Element `at`, where a check beside the load fails if there is none. Until then it must be harmless.
    pub fn load_checked(&self, at: &[Num<'g>]) -> Parts<'g> {
        self.zero().into_iter().enumerate().map(|(plane, zero)| self.load(plane, at, Some(zero))).collect()
    }

    /// The element, if the host knows it.
    pub fn known_element(&self, at: &[Num<'g>]) -> Option<Parts<'g>> {
        match &self.contents {
            Contents::Unknown => None,
            Contents::Undefined => Some(self.zero()),
            Contents::Splat(element) => Some(element.clone()),
            Contents::Listed(elements) => {
                Some((*elements.get(usize::try_from(self.address(at).known()?).ok()?)?).into())
            }
        }
    }

    pub fn zero(&self) -> Parts<'g> {
        self.planes.iter().map(|_| self.graph.constant(crate::scalar::Scalar::zero(self.ty))).collect()
    }

    fn load(&self, plane: usize, at: &[Num<'g>], fill: Option<Num<'g>>) -> Num<'g> {
        let (access, mut args) = self.access(plane, at, fill.is_some());
        args.extend(fill.filter(|_| !access.guards.is_empty()));
        self.graph.source(self.ty, Source::Load(access), &args)
    }
}
