//! Builds the IR's nests, tensors and checks. Every dialect's lowering is written with these.

use rustc_hash::FxHashMap;

use super::Lowerer;
use super::array::{Array, Contents};
use super::num::{Num, Parts};
use crate::backend::MAX_ELEMENTS;
use crate::body::{Body, NodeId};
use crate::ir::{Action, Loop, Message, Operation, Poly, Source, Store, Target, TensorId};
use crate::kernel::{Fold, Step, Trap};
use crate::mlir::Element;
use crate::scalar::{BinaryOp, ScalarType};
use crate::{Result, bail, ensure};

/// The longest tensor whose elements the host keeps track of, as shapes and zero points need.
pub(super) const MAX_LISTED: usize = 64;

/// Checks a rule of the op being lowered: now if its sizes are known, else as the plan runs.
macro_rules! require {
    ($lowerer:expr, $condition:expr, $($message:tt)+) => {
        $lowerer.require($condition, || format!($($message)+))?
    };
}
pub(super) use require;

/// One result of the nest being built.
pub(super) struct Output<'g> {
    /// The result, made by [`Lowerer::unwritten`]; or a memref.
    pub array: Array<'g>,
    pub at: Vec<Num<'g>>,
    pub value: Parts<'g>,
    /// The array that gives the elements which are not stored.
    pub destination: Option<Array<'g>>,
    /// Whether `at` may lie outside the array, and nothing is stored then.
    pub guarded: bool,
    pub condition: Option<Num<'g>>,
}

impl<'g> Output<'g> {
    pub fn new(array: &Array<'g>, at: &[Num<'g>], value: impl Into<Parts<'g>>) -> Self {
        Self {
            array: array.clone(),
            at: at.into(),
            value: value.into(),
            destination: None,
            guarded: false,
            condition: None,
        }
    }
}

impl<'g> Lowerer<'g> {
    pub fn push(&mut self, action: Action) {
        self.operations.push(Operation { origin: self.origin, action });
    }

    /// See [`require!`].
    pub fn require(&mut self, condition: Num<'g>, message: impl FnOnce() -> String) -> Result<()> {
        if condition.is_surely(false) {
            bail!(Invalid, "{}", Message::parse(&message()).render(|_| None));
        }
        self.assert(condition, message);
        Ok(())
    }

    /// Fails if the program gets here and `condition` does not hold.
    pub fn assert(&mut self, condition: Num<'g>, message: impl FnOnce() -> String) {
        let condition = condition.simplest();
        let failed = self.predicate.map_or(!condition, |predicate| predicate & !condition);
        if failed.is_surely(false) {
            return;
        }
        let message = Message::parse(&message());
        if failed.varies() || self.predicate.is_some() {
            self.nest.traps.push(Trap { failed: failed.id, code: self.function.failures.len() as u32 });
            self.function.failures.push((self.origin, message.render(|_| None)));
        } else {
            self.push(Action::Check { condition: condition.id, message });
            self.graph.assume(condition);
        }
    }

    pub fn require_same_shape(&mut self, what: &str, found: &[Num<'g>], expected: &[Num<'g>]) -> Result<()> {
        let ranks = self.graph.constant(found.len() == expected.len());
        let same = ranks & self.graph.all(found.iter().zip(expected).map(|(a, &b)| a.eq(b)));
        require!(self, same, "{what} has shape {found:?}, but must have {expected:?}");
        Ok(())
    }

    fn add_loops(&mut self, extents: &[Num<'g>], inner: bool) -> Vec<Num<'g>> {
        let index = |&extent: &Num<'g>| {
            if extent.known() == Some(1) { extent.like(0) } else { self.add_loop(extent, inner) }
        };
        extents.iter().map(index).collect()
    }

    /// Adds a loop to the nest being built, whatever its extent, and gives its index.
    pub fn add_loop(&mut self, extent: Num<'g>, inner: bool) -> Num<'g> {
        self.nest.loops.push(Loop { extent: extent.host_poly(), inner });
        self.graph.of_loop(self.nest.loops.len() - 1)
    }

    /// Adds parallel loops to the nest being built, and gives their indices.
    pub fn outer(&mut self, extents: &[Num<'g>]) -> Vec<Num<'g>> {
        self.add_loops(extents, false)
    }

    /// Adds loops for its folds to run over.
    pub fn inner(&mut self, extents: &[Num<'g>]) -> Vec<Num<'g>> {
        self.add_loops(extents, true)
    }

    /// Adds a fold, and gives its result.
    pub fn fold(&mut self, init: Num<'g>, step: Step, term: Num<'g>) -> Num<'g> {
        self.nest.folds.push(Fold { stage: 0, init: init.id, step, term: term.id });
        self.graph.source(init.ty(), Source::Folded(self.nest.folds.len() - 1), &[])
    }

    /// Combines `term` over the inner loops, in the type that its arithmetic is done in.
    pub fn reduce(&mut self, op: BinaryOp, term: Num<'g>) -> Num<'g> {
        let term = term.widened();
        let identity = op.identity(term.ty()).expect("only operations with an identity are reduced");
        self.fold(self.graph.constant(identity), Step::Combine(op), term)
    }

    /// Ends the nest being built.
    pub fn emit(&mut self, outputs: impl IntoIterator<Item = Output<'g>>) {
        let mut nest = std::mem::take(&mut self.nest);
        for Output { array, at, value, destination, guarded, condition } in outputs {
            let destination = destination.filter(|array| !matches!(array.contents, Contents::Undefined));
            for (plane, part) in value.iter().enumerate() {
                let (mut place, gathered) = array.access(plane, &at, guarded);
                place.guards.retain(|[index, extent]| !index.is_inside(extent, &nest.loops));
                nest.stores.push(Store {
                    access: Target {
                        place,
                        destination: destination.as_ref().map(|array| array.planes[plane]),
                    },
                    gathered: gathered.iter().map(|index| index.id).collect(),
                    value: part.id,
                    condition: condition
                        .filter(|condition| !condition.is_surely(true))
                        .map(|condition| condition.id),
                });
            }
        }
        let mut body = Body::default();
        let copied: FxHashMap<NodeId, NodeId> = self.graph.extract(&nest.roots(), &mut body);
        nest.renumber(&|node| copied[&node]);
        nest.body = body;
        nest.drop_idle_guards();
        self.push(Action::Nest(Box::new(nest)));
    }

    pub fn new_tensor(&mut self, ty: ScalarType, shape: &[Num<'g>], mutable: bool) -> Result<TensorId> {
        let known = shape.iter().try_fold(1_i64, |count, extent| Some(count.saturating_mul(extent.known()?)));
        let fits = known.is_none_or(|count| count <= MAX_ELEMENTS as i64);
        ensure!(
            fits,
            Limit,
            "a tensor of shape {shape:?} has more than the {MAX_ELEMENTS} elements that one may have"
        );
        let extents: Vec<Poly> = shape.iter().map(|extent| extent.host_poly()).collect();
        Ok(self.function.new_tensor(ty, Poly::product(&extents), mutable))
    }

    /// A new tensor, for the caller to define.
    pub fn unwritten(&mut self, element: impl Into<Element>, shape: &[Num<'g>]) -> Result<Array<'g>> {
        let (element, graph) = (element.into(), self.graph);
        let ty = element.storage()?;
        let planes =
            (0..element.parts()).map(|_| self.new_tensor(ty, shape, false)).collect::<Result<_>>()?;
        Ok(Array { graph, element, ty, shape: shape.into(), planes, view: None, contents: Contents::Unknown })
    }

    /// Ends the nest being built with one result, all of which it stores.
    pub fn store(
        &mut self,
        element: impl Into<Element>,
        shape: &[Num<'g>],
        at: &[Num<'g>],
        value: impl Into<Parts<'g>>,
    ) -> Result<Array<'g>> {
        let (mut array, value) = (self.unwritten(element, shape)?, value.into());
        array.note_if_splat(&value);
        self.emit([Output::new(&array, at, value)]);
        Ok(array)
    }

    /// The output that stores `value` into `destination`, and keeps its other elements.
    pub fn update_of(
        &mut self,
        destination: &Array<'g>,
        at: &[Num<'g>],
        value: impl Into<Parts<'g>>,
    ) -> Result<Output<'g>> {
        let array = self.successor(destination)?;
        Ok(Output { destination: Some(destination.clone()), ..Output::new(&array, at, value) })
    }

    /// What `array` is after a write: a new tensor, or the same memref.
    pub(super) fn successor(&mut self, array: &Array<'g>) -> Result<Array<'g>> {
        if array.view.is_none() {
            return self.unwritten(array.element, &array.shape);
        }
        ensure!(self.function[array.planes[0]].mutable, Invalid, "it writes to a constant global");
        Ok(array.clone())
    }

    /// Ends the nest being built with one output, and gives its result.
    pub fn emit_one(&mut self, output: Output<'g>) -> Array<'g> {
        let array = output.array.clone();
        self.emit([output]);
        array
    }

    /// Ends the nest being built by storing `value` into `destination`.
    pub fn update(
        &mut self,
        destination: &Array<'g>,
        at: &[Num<'g>],
        value: impl Into<Parts<'g>>,
    ) -> Result<Array<'g>> {
        let output = self.update_of(destination, at, value)?;
        Ok(self.emit_one(output))
    }

    /// The tensor whose element `at` is `value(at)`.
    pub fn generate<V: Into<Parts<'g>>>(
        &mut self,
        element: impl Into<Element>,
        shape: &[Num<'g>],
        value: impl FnOnce(&[Num<'g>]) -> V,
    ) -> Result<Array<'g>> {
        let at = self.outer(shape);
        self.store(element, shape, &at, value(&at))
    }

    /// A tensor with the elements that `array` has now.
    pub fn snapshot(&mut self, array: &Array<'g>) -> Result<Array<'g>> {
        self.generate(array.element, &array.shape, |at| array.get(at))
    }

    pub fn require_extents(&mut self, shape: &[Num<'g>]) -> Result<()> {
        let valid = self.graph.all(shape.iter().map(|extent| extent.ge(0)));
        require!(self, valid, "the shape {shape:?} has a negative extent");
        Ok(())
    }

    pub fn empty(&mut self, element: impl Into<Element>, shape: &[Num<'g>]) -> Result<Array<'g>> {
        let array = self.unwritten(element, shape)?;
        array.planes.iter().for_each(|&plane| self.push(Action::Empty(plane)));
        Ok(Array { contents: Contents::Undefined, ..array })
    }
}
