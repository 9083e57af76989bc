//! One-shot bufferization: decides for each destination whether it can be overwritten, and frees each
//! buffer after its last use.
//!
//! Slices and transposes are index arithmetic by now, and a reshape is the same tensor, so two tensors
//! share a buffer only where control flow hands one on. That makes the analysis one of ownership. A block
//! owns the tensors that it makes and those that die in it. It may overwrite one that it owns and will not
//! read again; anything else is copied first. A tensor is shared only if neither name is ever written.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Dispatch, Instruction, Job, Plan};
use crate::body::{Expr, NodeId};
use crate::ir::{
    self, Access, Action, Axis, Block, Function, Index, Loop, Nest, Operation, Origin, Poly, Source, Store,
    Target, TensorId, Value, WhileLoop,
};
use crate::mlir::{OpKind, Text, ops};

type Tensors = FxHashSet<TensorId>;

pub(super) fn bufferize(text: Arc<Text>, mut function: Function, in_place: bool) -> Plan {
    let (overwritten, computed) = (function.overwritten(), vec![false; function.scalars.len()]);
    let (init, body) = (std::mem::take(&mut function.init), std::mem::take(&mut function.body.operations));
    let mut constant = vec![false; function.tensors.len()];
    let at_load = init.iter().flat_map(|operation| operation.action.results()).filter_map(Value::as_tensor);
    let given: Tensors = function.constants.iter().map(|(tensor, _)| *tensor).collect();
    at_load.chain(given.iter().copied()).for_each(|tensor| constant[tensor.index()] = true);
    let used: Tensors = body
        .iter()
        .flat_map(|operation| operation.action.uses())
        .chain(function.body.yielded_tensors())
        .collect();

    let plan = Plan {
        text,
        function,
        constant: Vec::new(),
        init: Vec::new(),
        body: Vec::new(),
        dispatches: Vec::new(),
        result_origins: Vec::new(),
    };
    let mut writer = Writer {
        plan,
        code: Vec::new(),
        overwritten,
        undefined: Tensors::default(),
        computed,
        in_scope: Vec::new(),
        in_host_loop: false,
        in_place,
    };
    writer.operations(init, given, &|tensor| used.contains(&tensor));
    writer.plan.init = std::mem::take(&mut writer.code);
    writer.plan.constant = constant;
    writer.function_body(body);
    let Writer { mut plan, code, .. } = writer;
    plan.constant.resize(plan.function.tensors.len(), false);
    Plan { result_origins: super::results::origins(&plan.function, &code), body: code, ..plan }
}

struct Writer {
    plan: Plan,
    code: Vec<Instruction>,
    overwritten: Vec<bool>,
    /// The tensors with nothing in them, which are made anew and never copied.
    undefined: Tensors,
    /// For each host scalar, whether its register is set at this point; and those that are, in order.
    computed: Vec<bool>,
    in_scope: Vec<NodeId>,
    /// Whether this is inside a loop that runs no kernel.
    in_host_loop: bool,
    in_place: bool,
}

/// Tells whether a tensor is still to be read.
type Needed<'a> = &'a dyn Fn(TensorId) -> bool;

impl Writer {
    fn function_body(&mut self, operations: Vec<Operation>) {
        let function = &self.plan.function;
        let arguments: Vec<TensorId> =
            function.arguments.iter().filter_map(|argument| argument.as_tensor()).collect();
        let (results, returned): (_, Tensors) =
            (function.body.yields.clone(), function.body.yielded_tensors().collect());
        let origin = operations
            .first()
            .map_or(Origin::new(OpKind::Func(ops::Func::Func), Default::default()), |first| first.origin);
        for &argument in &arguments {
            if self.is_mutable(argument) {
                let own = self.twin(argument);
                self.take(own, argument, origin);
                self.code.push(Instruction::Assign {
                    pairs: vec![(Value::Tensor(argument), Value::Tensor(own))],
                    released: vec![own],
                });
            }
        }
        self.operations(operations, arguments.into_iter().collect(), &|tensor| returned.contains(&tensor));
        self.compute(results.iter().filter_map(|result| result.as_scalar()));
    }

    /// Writes the code for a block that owns `owned`. Gives what it owns at its end, all of it `needed`.
    fn operations(&mut self, operations: Vec<Operation>, mut owned: Tensors, needed: Needed) -> Tensors {
        let uses: Vec<Vec<TensorId>> = operations.iter().map(|operation| operation.action.uses()).collect();
        let last_use: FxHashMap<TensorId, usize> = uses
            .iter()
            .enumerate()
            .flat_map(|(place, uses)| uses.iter().map(move |&used| (used, place)))
            .collect();
        let unused = owned
            .iter()
            .copied()
            .filter(|tensor| !last_use.contains_key(tensor) && !needed(*tensor))
            .collect();
        self.release(&mut owned, unused);
        for (place, (operation, mut touched)) in operations.into_iter().zip(uses).enumerate() {
            let needed_later =
                |tensor| last_use.get(&tensor).is_some_and(|&last| last > place) || needed(tensor);
            let dying: Tensors = touched
                .iter()
                .copied()
                .filter(|&tensor| owned.contains(&tensor) && !needed_later(tensor))
                .collect();
            let made = self.operation(operation, dying, &needed_later);
            touched.extend(&made);
            owned.extend(made);
            touched.retain(|&tensor| !needed_later(tensor));
            self.release(&mut owned, touched);
        }
        owned
    }

    fn release(&mut self, owned: &mut Tensors, mut tensors: Vec<TensorId>) {
        tensors.sort_unstable();
        self.code.extend(tensors.into_iter().filter(|tensor| owned.remove(tensor)).map(Instruction::Release));
    }

    /// Writes the code for one operation, which is the last to use `dying`. Gives the tensors that it makes.
    fn operation(
        &mut self,
        Operation { origin, action }: Operation,
        dying: Tensors,
        needed: Needed,
    ) -> Vec<TensorId> {
        let written_again = action.destinations();
        let mut made: Vec<TensorId> = action.results().into_iter().filter_map(Value::as_tensor).collect();
        made.retain(|tensor| !written_again.contains(tensor));
        if !matches!(action, Action::Loop(_)) {
            self.compute(action.scalars());
        }
        let mirrored = self.in_host_loop;
        match action {
            Action::Empty(tensor) => {
                self.allocate(tensor, origin);
                self.undefined.insert(tensor);
            }
            Action::Nest(nest) => self.nest(nest, dying, origin),
            Action::Primitive { kind, bound, inputs, outputs } => {
                outputs.iter().for_each(|&tensor| self.allocate(tensor, origin));
                let job = Job::Primitive { kind, bound, inputs: inputs.len() };
                let dispatch = self.dispatch(job, [inputs, outputs].concat(), origin, None);
                self.code.push(Instruction::Dispatch(dispatch));
            }
            Action::Extract { variable, tensor, address } => {
                self.compute_len(tensor);
                self.code.push(Instruction::Extract { variable, tensor, address, mirrored, origin });
            }
            Action::Insert { result, destination, address, value } => {
                self.prepare_destination(result, destination, self.why_kept(destination, &dying), origin);
                self.compute_len(result);
                self.code.push(Instruction::Insert { tensor: result, address, value, mirrored });
            }
            Action::Check { condition, message } => {
                self.code.push(Instruction::Check { condition, message, origin })
            }
            Action::Print(message) => self.code.push(Instruction::Print(message)),
            Action::Read { file, ty, results } => {
                self.code.push(Instruction::Read { file, ty, results, origin })
            }
            Action::If { condition, arms, results } => {
                let [first, second] = *arms;
                let skip_first = self.jump(Some(condition));
                self.block(first, dying.clone(), &results, origin);
                let skip_second = self.jump(None);
                self.land(skip_first);
                self.block(second, dying, &results, origin);
                self.land(skip_second);
            }
            Action::Loop(repeat) => return self.repeat(*repeat, dying, needed, origin),
        }
        made
    }

    fn nest(&mut self, mut nest: Box<Nest>, mut dying: Tensors, origin: Origin) {
        for place in 0..nest.stores.len() {
            let store = &nest.stores[place];
            let result = store.access.place.tensor;
            let Some(destination) = store.access.destination else {
                self.allocate(result, origin);
                continue;
            };
            let is_shared =
                nest.stores[place + 1..].iter().any(|other| other.access.destination == Some(destination));
            let reason = self
                .why_kept(destination, &dying)
                .or(is_shared.then_some("is the destination of two results"))
                .or((!nest.can_overwrite(store, destination))
                    .then_some("is also read, at other places, by the same op"));
            if self.prepare_destination(result, destination, reason, origin) {
                nest.rename_reads(&|tensor| if tensor == destination { result } else { tensor });
                dying.remove(&destination);
            }
        }
        let mut operands: Vec<TensorId> = Vec::new();
        for tensor in nest.reads().chain(nest.stores.iter().map(|store| store.access.place.tensor)) {
            if !operands.contains(&tensor) {
                operands.push(tensor);
            }
        }
        let dispatch = self.dispatch(Job::Nest(nest), operands, origin, None);
        self.code.push(Instruction::Dispatch(dispatch));
    }

    /// Why `tensor` must keep its contents, if it must.
    fn why_kept(&self, tensor: TensorId, dying: &Tensors) -> Option<&'static str> {
        match dying.contains(&tensor) {
            true if self.in_place => None,
            true => Some("is never overwritten, as was asked"),
            false if self.plan.constant.get(tensor.index()) == Some(&true) => Some("is a constant"),
            false => Some("is used again later"),
        }
    }

    /// Gives `result` the contents of `destination`, and tells whether that is by taking its buffer.
    fn prepare_destination(
        &mut self,
        result: TensorId,
        destination: TensorId,
        reason: Option<&str>,
        origin: Origin,
    ) -> bool {
        match reason {
            _ if result == destination => return false,
            Some(reason) => self.copy(result, destination, reason, origin),
            None => self.take(result, destination, origin),
        }
        reason.is_none()
    }

    /// Writes the code for an arm or a loop's body, which ends by setting `targets` to its yields.
    fn block(&mut self, block: Block, owned: Tensors, targets: &[Value], origin: Origin) {
        let (scope, yielded): (_, Tensors) = (self.in_scope.len(), block.yielded_tensors().collect());
        let owned = self.operations(block.operations, owned, &|tensor| yielded.contains(&tensor));
        self.assign(targets, &block.yields, &owned, origin);
        self.in_scope.drain(scope..).for_each(|node| self.computed[node.index()] = false);
    }

    fn repeat(
        &mut self,
        repeat: WhileLoop,
        mut dying: Tensors,
        needed: Needed,
        origin: Origin,
    ) -> Vec<TensorId> {
        let WhileLoop { carried, initial, head, condition, body } = repeat;
        let in_body: Tensors = body
            .operations
            .iter()
            .flat_map(|operation| operation.action.uses())
            .chain(body.yielded_tensors())
            .collect();
        let in_head: Tensors = head.iter().flat_map(|operation| operation.action.uses()).collect();
        dying.retain(|tensor| !in_body.contains(tensor) && !in_head.contains(tensor));
        self.assign(&carried, &initial, &dying, origin);

        let mut runs_kernels = false;
        for operations in [&head, &body.operations] {
            ir::walk(operations, &mut |inner| {
                runs_kernels |= matches!(inner.action, Action::Nest(_) | Action::Primitive { .. })
            });
        }
        let (outside, start) = (std::mem::replace(&mut self.in_host_loop, !runs_kernels), self.code.len());
        let carried_tensors = carried.iter().filter_map(|value| value.as_tensor()).collect();
        let owned =
            self.operations(head, carried_tensors, &|tensor| in_body.contains(&tensor) || needed(tensor));
        self.compute([condition]);
        let exit = self.jump(Some(condition));
        self.block(body, owned.clone(), &carried, origin);
        self.code.push(Instruction::Jump { target: start, unless: None });
        self.land(exit);
        self.in_host_loop = outside;
        owned.into_iter().collect()
    }

    /// Hands `sources` on to `targets`. Those that are `dying` move.
    fn assign(&mut self, targets: &[Value], sources: &[Value], dying: &Tensors, origin: Origin) {
        self.compute(sources.iter().filter_map(|source| source.as_scalar()));
        let (mut pairs, mut released) = (Vec::new(), Vec::new());
        for (place, (&target, &source)) in targets.iter().zip(sources).enumerate() {
            let mut handed = source;
            if let Value::Tensor(tensor) = source {
                let is_repeated = sources[place + 1..].contains(&source);
                let reason = self.why_kept(tensor, dying).or(is_repeated.then_some("is handed on twice"));
                let is_memref = target.as_tensor().is_some_and(|target| self.is_mutable(target));
                if let Some(reason) = reason.filter(|_| self.overwritten[tensor.index()] && !is_memref) {
                    let own = self.twin(tensor);
                    self.copy(own, tensor, reason, origin);
                    released.push(own);
                    handed = Value::Tensor(own);
                }
                released.extend(dying.get(&tensor));
            }
            pairs.push((target, handed));
        }
        self.code.push(Instruction::Assign { pairs, released });
    }

    fn is_mutable(&self, tensor: TensorId) -> bool {
        self.plan.function[tensor].mutable
    }

    /// A new register for a tensor like this one.
    fn twin(&mut self, tensor: TensorId) -> TensorId {
        let info = self.plan.function[tensor].clone();
        self.plan.function.new_tensor(info.ty, info.len, false)
    }

    fn allocate(&mut self, tensor: TensorId, origin: Origin) {
        self.compute_len(tensor);
        self.code.push(Instruction::Allocate(tensor, origin));
    }

    fn copy(&mut self, to: TensorId, from: TensorId, reason: &str, origin: Origin) {
        self.allocate(to, origin);
        if !self.undefined.contains(&from) {
            let copy = self.copy_dispatch(to, from, origin, Some(format!("{from} {reason}")));
            self.code.push(Instruction::Dispatch(copy));
        }
    }

    fn take(&mut self, to: TensorId, from: TensorId, origin: Origin) {
        let copy = self.copy_dispatch(to, from, origin, None);
        self.code.push(Instruction::Take { to, from, copy });
    }

    fn copy_dispatch(
        &mut self,
        to: TensorId,
        from: TensorId,
        origin: Origin,
        reason: Option<String>,
    ) -> usize {
        let ir::TensorInfo { ty, len, .. } = self.plan.function[to].clone();
        let element = |tensor| Access {
            tensor,
            axes: vec![Axis { extent: len.clone(), index: Index::Affine(Poly::of_loop(0)) }],
            guards: Vec::new(),
        };
        let mut nest = Nest { loops: vec![Loop { extent: len.clone(), inner: false }], ..Nest::default() };
        let value = nest.body.source(ty, Source::Load(element(from)), &[]);
        nest.stores.push(Store::new(Target { place: element(to), destination: None }, value));
        self.dispatch(Job::Nest(Box::new(nest)), vec![from, to], origin, reason)
    }

    fn dispatch(
        &mut self,
        job: Job,
        operands: Vec<TensorId>,
        origin: Origin,
        copy_reason: Option<String>,
    ) -> usize {
        let mut shape_scalars = match &job {
            Job::Nest(nest) => nest.shape_scalars(),
            Job::Primitive { bound, .. } => vec![*bound],
        };
        shape_scalars.extend(operands.iter().flat_map(|&tensor| self.plan.function[tensor].len.scalars()));
        shape_scalars.retain(|&node| self.plan.function.scalars.as_const(node).is_none());
        shape_scalars.sort_unstable();
        shape_scalars.dedup();
        self.compute(shape_scalars.clone());
        self.plan.dispatches.push(Dispatch { origin, job, operands, shape_scalars, copy_reason });
        self.plan.dispatches.len() - 1
    }

    fn compute_len(&mut self, tensor: TensorId) {
        self.compute(self.plan.function[tensor].len.scalars().collect::<Vec<_>>());
    }

    /// Writes the code for those of `nodes`, and of their arguments, that are not yet computed here.
    fn compute(&mut self, nodes: impl IntoIterator<Item = NodeId>) {
        let (scalars, first) = (&self.plan.function.scalars, self.in_scope.len());
        let mut pending: Vec<NodeId> = nodes.into_iter().collect();
        while let Some(node) = pending.pop() {
            if matches!(scalars[node].expr, Expr::Apply(_))
                && !std::mem::replace(&mut self.computed[node.index()], true)
            {
                self.in_scope.push(node);
                pending.extend(&scalars[node].args);
            }
        }
        self.in_scope[first..].sort_unstable();
        self.code.extend(self.in_scope[first..].iter().map(|&node| Instruction::Compute(node)));
    }

    /// Adds a forward jump, whose target [`Self::land`] fills in.
    fn jump(&mut self, unless: Option<NodeId>) -> usize {
        self.code.push(Instruction::Jump { target: 0, unless });
        self.code.len() - 1
    }

    fn land(&mut self, jump: usize) {
        let here = self.code.len();
        if let Instruction::Jump { target, .. } = &mut self.code[jump] {
            *target = here;
        }
    }
}
