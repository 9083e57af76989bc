//! The one loop that walks a plan, on any backend.

mod elements;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::elements::Mirror;
use super::memory::{Buffer, Pool};
use super::resolve::{Resolution, Resolved};
use super::{Instruction, Plan};
use crate::backend::Backend;
use crate::body::{Expr, NodeId};
use crate::host::{HostValue, Split};
use crate::ir::{TensorId, Value};
use crate::kernel::Usage;
use crate::mlir::{Blob, Type};
use crate::scalar::Scalar;
use crate::{Error, ErrorKind, Result, ensure};

/// Constants are decoded in pieces that stay in the cache.
const UPLOAD_PIECE: usize = 1 << 18;
/// How many shapes a dispatch stays prepared for: few if each has its own copy of the weights.
const SHAPES_KEPT: usize = 1 << 10;
const SHAPES_KEPT_WITH_WEIGHTS: usize = 4;

/// What a program can do to the world outside it.
pub trait Console: Send {
    /// Writes text that the program prints.
    fn print(&mut self, text: &str) -> Result<()>;
    /// Reads the file that the program knows by this number, as a `ty`.
    fn read(&mut self, file: i64, ty: &Type) -> Result<HostValue>;
}

/// Arguments or results, taken apart in the order of [`Split`].
pub struct Parts<M> {
    /// Their scalars, dynamic extents included.
    pub scalars: Vec<Scalar>,
    /// Their buffers.
    pub buffers: Vec<Buffer<M>>,
}

impl<M> Parts<M> {
    /// Puts `others` after these. If these are none, their lists are taken over.
    pub fn append(&mut self, mut others: Self) {
        if self.scalars.is_empty() && self.buffers.is_empty() {
            std::mem::swap(self, &mut others);
        }
        self.scalars.append(&mut others.scalars);
        self.buffers.append(&mut others.buffers);
    }

    /// Removes so many of the first scalars and buffers, and gives them.
    pub fn take_first(&mut self, [scalars, buffers]: [usize; 2]) -> Self {
        let rest =
            Self { scalars: self.scalars.split_off(scalars), buffers: self.buffers.split_off(buffers) };
        std::mem::replace(self, rest)
    }
}

impl<M> Default for Parts<M> {
    fn default() -> Self {
        Self { scalars: Vec::new(), buffers: Vec::new() }
    }
}

impl<M> Clone for Parts<M> {
    fn clone(&self) -> Self {
        Self { scalars: self.scalars.clone(), buffers: self.buffers.clone() }
    }
}

/// A plan whose constants are on a device.
pub struct Loaded<M> {
    plan: Arc<Plan>,
    constants: Vec<Option<Buffer<M>>>,
}

/// Runs a loaded plan, one call at a time, and keeps what makes the next call quick.
pub struct Executor<B: Backend> {
    backend: B,
    plan: Arc<Plan>,
    scalars: Vec<Scalar>,
    tensors: Vec<Option<Buffer<B::Buffer>>>,
    pool: Pool<B::Buffer>,
    /// For each dispatch, what it came to for each of its recent shapes.
    prepared: Vec<FxHashMap<Shape, Prepared<B>>>,
    /// The caller's buffers for results, each with the tensor that is to start out in it.
    destinations: Vec<(TensorId, Buffer<B::Buffer>)>,
    mirrors: Vec<Mirror>,
    /// Whether a kernel that can trap has run since the last look.
    may_have_trapped: bool,
}

/// The values of a dispatch's shape scalars, then which of its operands are one buffer.
type Shape = SmallVec<[i64; 8]>;

enum Prepared<B: Backend> {
    Launch { kernel: B::Prepared, operands: Vec<TensorId>, params: Vec<NodeId>, can_trap: bool },
    Zero(TensorId),
    Nothing,
}

impl Plan {
    /// The host's registers, with the constants in theirs.
    pub(super) fn registers(&self) -> Vec<Scalar> {
        let scalars = &self.function.scalars;
        scalars.iter().map(|(id, node)| scalars.as_const(id).unwrap_or(Scalar::zero(node.ty))).collect()
    }

    pub(super) fn compute(&self, node: NodeId, registers: &mut [Scalar]) {
        let definition = &self.function.scalars[node];
        if let Expr::Apply(op) = definition.expr {
            let args: SmallVec<[Scalar; 3]> =
                definition.args.iter().map(|arg| registers[arg.index()]).collect();
            registers[node.index()] = op.eval(definition.ty, &args);
        }
    }
}

impl<M> Loaded<M> {
    /// Uploads `plan`'s constants, and computes those that follow from them.
    pub async fn new<B: Backend<Buffer = M>>(
        plan: Arc<Plan>,
        mut backend: B,
        console: &mut dyn Console,
    ) -> Result<Self> {
        let mut constants: Vec<_> = plan.function.tensors.iter().map(|_| None).collect();
        for (tensor, blob) in &plan.function.constants {
            constants[tensor.index()] = Some(upload(&mut backend, blob)?);
        }
        let mut executor = Executor::new(&Self { plan: Arc::clone(&plan), constants }, backend);
        executor.run(&plan.init, console).await?;
        executor.end_call().await?;
        Ok(Self { plan, constants: executor.tensors })
    }

    /// The plan.
    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }
}

fn upload<B: Backend>(backend: &mut B, blob: &Blob) -> Result<Buffer<B::Buffer>> {
    let (memory, mut piece) = (backend.allocate(blob.len())?, vec![0; UPLOAD_PIECE.min(blob.len())]);
    for offset in (0..blob.len()).step_by(UPLOAD_PIECE) {
        let piece = &mut piece[..UPLOAD_PIECE.min(blob.len() - offset)];
        blob.read(offset, piece);
        backend.write(&memory, offset, piece)?;
    }
    Ok(Buffer::new(memory, blob.len()))
}

impl<B: Backend> Executor<B> {
    /// An executor on `backend`, which is of the device that `loaded` is on.
    pub fn new(loaded: &Loaded<B::Buffer>, backend: B) -> Self {
        let plan = Arc::clone(&loaded.plan);
        let prepared = plan.dispatches.iter().map(|_| FxHashMap::default()).collect();
        let (scalars, tensors) = (plan.registers(), loaded.constants.clone());
        Self {
            backend,
            plan,
            scalars,
            tensors,
            pool: Pool::default(),
            prepared,
            destinations: Vec::new(),
            mirrors: Vec::new(),
            may_have_trapped: false,
        }
    }

    /// Its stream of work.
    pub fn backend(&mut self) -> &mut B {
        &mut self.backend
    }

    /// A buffer from its pool with a copy of `bytes`, to be an argument of its next call.
    pub fn upload(&mut self, bytes: &[u8]) -> Result<Buffer<B::Buffer>> {
        let buffer = self.pool.lease_on(&mut self.backend, bytes.len())?;
        self.backend.write(buffer.memory(), 0, bytes)?;
        Ok(buffer)
    }

    /// Runs the function. The device may still be working when this returns.
    ///
    /// An argument's buffer is overwritten only if nothing else holds it. After an error the executor
    /// must be dropped.
    pub async fn call(
        &mut self,
        mut arguments: Parts<B::Buffer>,
        console: &mut dyn Console,
    ) -> Result<Parts<B::Buffer>> {
        let plan = Arc::clone(&self.plan);
        // The caller's other holders might let go, and the buffer be reused, before this work is submitted.
        let borrowed: SmallVec<[_; 8]> =
            arguments.buffers.iter().filter(|buffer| buffer.is_shared()).cloned().collect();
        self.set(&plan.function.arguments, &mut arguments)?;
        self.run(&plan.body, console).await?;
        // The emptied lists have room, so a warm call need not allocate.
        let mut results = arguments;
        for &result in &plan.function.body.yields {
            match result {
                Value::Scalar(node) => results.scalars.push(self.scalars[node.index()]),
                Value::Tensor(tensor) => {
                    self.flush(tensor)?;
                    results.buffers.push(self.buffer(tensor).clone());
                }
            }
        }
        plan.function
            .body
            .yielded_tensors()
            .filter(|tensor| !plan.constant[tensor.index()])
            .for_each(|tensor| self.tensors[tensor.index()] = None);
        self.end_call().await?;
        drop(borrowed);
        Ok(results)
    }

    /// [`Self::call`], with memory of the caller's for any of the results' buffers, in their order.
    ///
    /// Also tells which of `destinations` hold their result. The others were not touched.
    pub async fn call_into(
        &mut self,
        arguments: Parts<B::Buffer>,
        destinations: Vec<Option<Buffer<B::Buffer>>>,
        console: &mut dyn Console,
    ) -> Result<(Parts<B::Buffer>, Vec<bool>)> {
        let offers = destinations.into_iter().zip(&self.plan.result_origins);
        let offers: Vec<_> = offers.map(|(destination, origin)| origin.zip(destination)).collect();
        let offered: Vec<_> = offers.iter().map(|offer| offer.as_ref().map(|(tensor, _)| *tensor)).collect();
        self.destinations.extend(offers.into_iter().flatten());
        let results = self.call(arguments, console).await;
        let unused = std::mem::take(&mut self.destinations);
        let is_used = |tensor| unused.iter().all(|(other, _)| *other != tensor);
        Ok((results?, offered.into_iter().map(|tensor| tensor.is_some_and(is_used)).collect()))
    }

    async fn end_call(&mut self) -> Result<()> {
        self.mirrors.clear();
        self.pool.trim();
        self.backend.submit()?;
        self.check_traps().await
    }

    /// Waits for the backend, and fails if a trap has fired on it.
    pub async fn check(&mut self) -> Result<()> {
        self.may_have_trapped = true;
        self.check_traps().await
    }

    async fn check_traps(&mut self) -> Result<()> {
        if std::mem::take(&mut self.may_have_trapped)
            && let Some(code) = self.backend.finish().await?
        {
            let (origin, message) = &self.plan.function.failures[code as usize];
            return Err(self.plan.blame(*origin, Error::new(ErrorKind::Failed, message)));
        }
        Ok(())
    }

    fn set(&mut self, registers: &[Value], parts: &mut Parts<B::Buffer>) -> Result<()> {
        ensure!(
            parts.scalars.len() + parts.buffers.len() == registers.len(),
            Bug,
            "the arguments were split wrongly"
        );
        let (scalars, tensors) = (
            registers.iter().filter_map(|value| value.as_scalar()),
            registers.iter().filter_map(|value| value.as_tensor()),
        );
        scalars.zip(parts.scalars.drain(..)).for_each(|(node, value)| self.scalars[node.index()] = value);
        for (tensor, mut buffer) in tensors.zip(parts.buffers.drain(..)) {
            self.pool.adopt(&mut buffer);
            self.tensors[tensor.index()] = Some(buffer);
        }
        Ok(())
    }

    fn buffer(&self, tensor: TensorId) -> &Buffer<B::Buffer> {
        self.tensors[tensor.index()].as_ref().expect("bufferization keeps a tensor until its last use")
    }

    async fn run(&mut self, code: &[Instruction], console: &mut dyn Console) -> Result<()> {
        let mut next = 0;
        while let Some(instruction) = code.get(next) {
            next += 1;
            match instruction {
                Instruction::Compute(node) => self.plan.compute(*node, &mut self.scalars),
                Instruction::Jump { target, unless } => {
                    if !unless.is_some_and(|condition| self.scalars[condition.index()].is_true()) {
                        next = *target;
                    }
                }
                Instruction::Allocate(tensor, origin) => {
                    self.allocate(*tensor).map_err(|error| self.plan.blame(*origin, error))?
                }
                Instruction::Release(tensor) => self.release(*tensor),
                Instruction::Take { to, from, copy } if self.buffer(*from).is_shared() => {
                    self.allocate(*to)?;
                    self.dispatch(*copy)?;
                    self.release(*from);
                }
                Instruction::Take { to, from, .. } => {
                    self.tensors[to.index()] = self.tensors[from.index()].take()
                }
                Instruction::Assign { pairs, released } => self.assign(pairs, released),
                Instruction::Dispatch(dispatch) => self.dispatch(*dispatch)?,
                Instruction::Extract { variable, tensor, address, mirrored, origin } => {
                    let value = self.extract(*tensor, *address, *mirrored).await;
                    let blame = |error: Error| {
                        if error.span().is_some() { error } else { self.plan.blame(*origin, error) }
                    };
                    self.scalars[variable.index()] = value.map_err(blame)?;
                }
                Instruction::Insert { tensor, address, value, mirrored } => {
                    self.insert(*tensor, *address, *value, *mirrored).await?
                }
                Instruction::Check { condition, message, origin } => {
                    if !self.scalars[condition.index()].is_true() {
                        self.check_traps().await?;
                        let message = message.render(|node| Some(self.scalars[node.index()]));
                        return Err(self.plan.blame(*origin, Error::new(ErrorKind::Failed, message)));
                    }
                }
                Instruction::Print(message) => {
                    self.check_traps().await?;
                    console.print(&message.render(|node| Some(self.scalars[node.index()])))?;
                }
                Instruction::Read { file, ty, results, origin } => {
                    let mut parts = Parts::default();
                    let read = console.read(self.scalars[file.index()].as_i64(), ty).and_then(|value| {
                        Split::new((&value).into(), ty)?.upload(&mut self.backend, &mut parts)
                    });
                    read.and_then(|()| self.set(results, &mut parts))
                        .map_err(|error| self.plan.blame(*origin, error))?;
                }
            }
        }
        Ok(())
    }

    fn bytes(&self, tensor: TensorId) -> Result<usize> {
        Ok(self.plan.len(tensor, &self.scalars)? * self.plan.function[tensor].ty.size())
    }

    fn allocate(&mut self, tensor: TensorId) -> Result<()> {
        let bytes = self.bytes(tensor)?;
        self.release(tensor);
        let offered =
            self.destinations.iter().position(|(to, buffer)| *to == tensor && buffer.capacity() == bytes);
        self.tensors[tensor.index()] = Some(match offered {
            Some(place) => self.destinations.swap_remove(place).1,
            None => self.pool.lease_on(&mut self.backend, bytes)?,
        });
        Ok(())
    }

    fn release(&mut self, tensor: TensorId) {
        if let Some(buffer) = self.tensors[tensor.index()].take().filter(|buffer| !buffer.is_shared()) {
            self.mirrors.retain(|mirror| mirror.identity != buffer.identity());
        }
    }

    fn assign(&mut self, pairs: &[(Value, Value)], released: &[TensorId]) {
        let scalars: SmallVec<[Scalar; 8]> =
            pairs.iter().filter_map(|(_, source)| Some(self.scalars[source.as_scalar()?.index()])).collect();
        let buffers: SmallVec<[_; 8]> =
            pairs.iter().filter_map(|(_, source)| Some(self.buffer(source.as_tensor()?).clone())).collect();
        released.iter().for_each(|&tensor| self.release(tensor));
        pairs
            .iter()
            .filter_map(|(target, _)| target.as_scalar())
            .zip(scalars)
            .for_each(|(node, value)| self.scalars[node.index()] = value);
        for (tensor, buffer) in pairs.iter().filter_map(|(target, _)| target.as_tensor()).zip(buffers) {
            self.release(tensor);
            self.tensors[tensor.index()] = Some(buffer);
        }
    }

    fn dispatch(&mut self, index: usize) -> Result<()> {
        if !self.mirrors.is_empty() {
            let plan = Arc::clone(&self.plan);
            plan.dispatches[index].operands.iter().try_for_each(|&tensor| self.flush(tensor))?;
        }
        self.launch(index).map_err(|error| self.plan.blame(self.plan.dispatches[index].origin, error))
    }

    fn launch(&mut self, index: usize) -> Result<()> {
        let Self { backend, plan, scalars, tensors, prepared, .. } = self;
        let (dispatch, prepared) = (&plan.dispatches[index], &mut prepared[index]);
        let buffer = |tensor: &TensorId| {
            tensors[tensor.index()].as_ref().expect("bufferization keeps a tensor until its last use")
        };
        let mut aliases = SmallVec::<[usize; 8]>::new();
        if dispatch.operands.iter().any(|&tensor| plan.function[tensor].mutable) {
            let first = |tensor| {
                dispatch
                    .operands
                    .iter()
                    .position(|other| buffer(other).identity() == buffer(tensor).identity())
            };
            aliases.extend(dispatch.operands.iter().filter_map(first));
        }
        let shape: Shape = dispatch
            .shape_scalars
            .iter()
            .map(|node| scalars[node.index()].as_i64())
            .chain(aliases.iter().map(|&first| first as i64))
            .collect();

        if !prepared.contains_key(&shape) {
            let has_weights = dispatch.operands.iter().any(|tensor| plan.constant[tensor.index()]);
            if prepared.len() >= if has_weights { SHAPES_KEPT_WITH_WEIGHTS } else { SHAPES_KEPT } {
                prepared.clear();
            }
            let ready = match plan.resolve(dispatch, scalars, &aliases)? {
                Resolution::Launch(resolved) => {
                    let Resolved { kernel, operands, params } = *resolved;
                    let constant = |(tensor, operand): (_, &crate::kernel::Operand)| {
                        (operand.usage == Usage::Constant).then(|| buffer(tensor).memory())
                    };
                    let constants: Vec<_> = operands.iter().zip(&kernel.operands).map(constant).collect();
                    let can_trap =
                        matches!(&kernel.work, crate::kernel::Work::Nest(nest) if !nest.traps.is_empty());
                    Prepared::Launch {
                        kernel: backend.prepare(&kernel, &constants, &plan.label(dispatch.origin))?,
                        operands,
                        params,
                        can_trap,
                    }
                }
                Resolution::Zero(tensor) => Prepared::Zero(tensor),
                Resolution::Nothing => Prepared::Nothing,
            };
            prepared.insert(shape.clone(), ready);
        }
        match prepared.get_mut(&shape) {
            Some(Prepared::Launch { kernel, operands, params, can_trap }) => {
                let buffers: SmallVec<[&B::Buffer; 8]> =
                    operands.iter().map(|tensor| buffer(tensor).memory()).collect();
                let params: SmallVec<[Scalar; 8]> = params.iter().map(|node| scalars[node.index()]).collect();
                self.may_have_trapped |= *can_trap;
                backend.launch(kernel, &buffers, &params)
            }
            Some(Prepared::Zero(tensor)) => backend.write(buffer(tensor).memory(), 0, &[0; 4]),
            _ => Ok(()),
        }
    }
}
