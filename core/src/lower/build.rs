//! Builds the IR's nests, tensors and checks. Every dialect's lowering is written with these.

use rustc_hash::FxHashMap;

use super::Lowerer;
use super::array::{Array, Contents};
use super::num::{Num, Parts};
use crate::backend::MAX_ELEMENTS;
use crate::body::{Body, NodeId};
use crate::ir::{Action, Loop, Message, Operation, Poly, Source, Store, Target, TensorId};
use crate::kernel::{Fold, Step, Trap};
use crate::mlir::{Blob, Element};
use crate::scalar::{BinaryOp, Op, ScalarType};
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
    fn successor(&mut self, array: &Array<'g>) -> Result<Array<'g>> {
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

    /// The tensor of `blob`'s elements.
    pub fn constant(&mut self, element: Element, shape: &[Num<'g>], blob: &Blob) -> Result<Array<'g>> {
        let mut array = self.unwritten(element, shape)?;
        let (ty, parts) = (array.ty, array.planes.len());
        for (part, &plane) in array.planes.iter().enumerate() {
            let blob =
                if parts == 1 { blob.clone() } else { Blob::of(blob.scalars(ty).skip(part).step_by(parts)) };
            self.function.constants.push((plane, blob));
        }
        if parts == 1 && blob.len() <= MAX_LISTED * ty.size() {
            array.contents = listed(blob.scalars(ty).map(|value| self.graph.constant(value)).collect());
        }
        Ok(array)
    }

    /// The tensor of `elements`, which are host scalars.
    pub fn of_elements(
        &mut self,
        element: Element,
        shape: &[Num<'g>],
        elements: &[Parts<'g>],
    ) -> Result<Array<'g>> {
        if let Some(constants) =
            elements.iter().flatten().map(|part| part.as_const()).collect::<Option<Vec<_>>>()
        {
            return self.constant(element, shape, &Blob::of(constants));
        }
        let mut flat = self.empty(element, &[self.graph.index(elements.len() as i64)])?;
        for (place, value) in elements.iter().enumerate() {
            flat = self.insert(&flat, &[self.graph.index(place as i64)], value)?;
        }
        if element.parts() == 1 {
            flat.contents = listed(elements.iter().map(|parts| parts[0]).collect());
        }
        Ok(flat.reshaped(shape.into()))
    }

    /// A vector of host scalars.
    pub fn of_list(&mut self, element: Element, list: &[Num<'g>]) -> Result<Array<'g>> {
        let elements: Vec<Parts> = list.iter().map(|&item| item.into()).collect();
        self.of_elements(element, &[self.graph.index(list.len() as i64)], &elements)
    }

    /// Fails if the program gets here and `array` has no element `at`.
    pub fn assert_contains(&mut self, array: &Array<'g>, at: &[Num<'g>]) -> Result<()> {
        ensure!(
            at.len() == array.rank(),
            Invalid,
            "there are {} indices for rank {}",
            at.len(),
            array.rank()
        );
        for (axis, (&index, &extent)) in at.iter().zip(&array.shape).enumerate() {
            let (graph, loops) = (self.graph, &self.nest.loops);
            let message =
                || format!("index {index} is out of bounds on axis {axis}, whose extent is {extent}");
            let is_unconditional = self.predicate.is_none_or(|predicate| predicate.is_surely(true));
            match index
                .poly()
                .filter(|_| is_unconditional)
                .and_then(|poly| poly.range(|l| loops[l].extent.clone()))
            {
                // The host can check the two ends, which spares every point a test.
                Some([least, greatest]) if least.is(0) && &greatest + &1.into() == extent.host_poly() => {}
                Some(ends) => {
                    let has_points = graph.all(loops.iter().map(|l| graph.of_poly(&l.extent).gt(0)));
                    let predicate = self.predicate.take();
                    for end in ends.iter().map(|end| graph.of_poly(end)) {
                        let message = || {
                            format!("index {end} is out of bounds on axis {axis}, whose extent is {extent}")
                        };
                        self.assert(!has_points | end.below(extent), message);
                    }
                    self.predicate = predicate;
                }
                None => self.assert(index.below(extent), message),
            }
        }
        Ok(())
    }

    /// `i` for `n == 1 ? 0 : i` where `i` runs up to `n`, as exporters write an axis that may broadcast.
    fn unstretched(&self, index: Num<'g>) -> Option<Num<'g>> {
        let (Op::Select, args) = index.as_apply()? else { return None };
        let extent = self.graph.of_poly(&self.nest.loops.get(args[2].poly()?.as_loop()?)?.extent);
        (args[1].known() == Some(0) && args[0].id == extent.eq(1).id).then_some(args[2])
    }

    /// Element `at`, checked to exist: a load in a nest's body, and a read on the host.
    pub fn extract(&mut self, array: &Array<'g>, at: &[Num<'g>]) -> Result<Parts<'g>> {
        let at = &at.iter().map(|&index| self.unstretched(index).unwrap_or(index)).collect::<Vec<_>>();
        self.assert_contains(array, at)?;
        Ok(match self.predicate {
            Some(_) => array.known_element(at).unwrap_or_else(|| array.load_checked(at)),
            None => self.read(array, at),
        })
    }

    /// Element `at`, which exists, on the host.
    pub fn read(&mut self, array: &Array<'g>, at: &[Num<'g>]) -> Parts<'g> {
        if let Some(element) = array.known_element(at) {
            return element;
        }
        let is_alone = array.view.is_none() && array.len().known() == Some(1);
        let read = |plane| {
            let variable = match is_alone {
                true => {
                    self.graph.resident_variable(array.ty, Source::Load(array.access(plane, at, false).0))
                }
                false => self.graph.variable(array.ty),
            };
            self.push(Action::Extract {
                variable: variable.id,
                tensor: array.planes[plane],
                address: array.address(at).id,
            });
            variable
        };
        (0..array.planes.len()).map(read).collect()
    }

    /// Every element of a short tensor of integers, on the host, as an `index`.
    pub fn read_list(&mut self, array: &Array<'g>) -> Result<Vec<Num<'g>>> {
        ensure!(
            array.element.is_integer(),
            Invalid,
            "expected a list of integers, found one of {}",
            array.element
        );
        let Some(len) = array.len().known().filter(|&len| len <= MAX_LISTED as i64) else {
            bail!(Unsupported, "a list of extents must have a known length of at most {MAX_LISTED}");
        };
        let flat = if array.rank() == 1 { array.clone() } else { array.reshaped(vec![array.len()]) };
        Ok((0..len)
            .map(|place| self.read(&flat, &[self.graph.index(place)])[0].to(ScalarType::I64).simplest())
            .collect())
    }

    /// `array` with `value` at `at`, which exists, written by the host.
    pub fn insert(&mut self, array: &Array<'g>, at: &[Num<'g>], value: &[Num<'g>]) -> Result<Array<'g>> {
        ensure!(
            self.predicate.is_none(),
            Unsupported,
            "writing to memory in the body of another op is not supported"
        );
        let (result, address) = (self.successor(array)?, array.address(at).id);
        for (plane, part) in value.iter().enumerate() {
            self.push(Action::Insert {
                result: result.planes[plane],
                destination: array.planes[plane],
                address,
                value: part.id,
            });
        }
        Ok(result)
    }
}

fn listed<'g>(elements: Vec<Num<'g>>) -> Contents<'g> {
    match elements.first() {
        Some(&first) if elements.iter().all(|element| element.id == first.id) => {
            Contents::Splat(first.into())
        }
        _ => Contents::Listed(elements.into()),
    }
}
