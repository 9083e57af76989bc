//! The small IR that every op is lowered to: nests over tensors, host scalars and control flow.
//!
//! - A tensor is a flat list of elements, defined once and never changed. Only a *mutable* one, which
//!   stands for a memref's memory, is written again.
//! - Host scalars are nodes of one expression graph, with no place among the operations. The plan
//!   computes each where it is first needed.
//! - Calls are inlined; shapes, complex numbers and sparse tensors are taken apart into scalars and tensors.

mod message;
mod nest;
mod poly;
mod print;

pub use message::{Message, Piece};
pub use nest::{Access, Axis, Index, Loop, Nest, Source, Store, Target};
pub use poly::Poly;

use crate::Span;
use crate::body::{Body, NodeId};
use crate::mlir::{Blob, OpKind, Type};
use crate::scalar::ScalarType;

/// A tensor's place in [`Function::tensors`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TensorId(pub u32);

impl TensorId {
    /// Its position, for side tables.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// What is known of a tensor.
#[derive(Clone, Debug)]
pub struct TensorInfo {
    /// The type of its elements.
    pub ty: ScalarType,
    /// How many there are.
    pub len: Poly,
    /// Whether it is a memref's memory.
    pub mutable: bool,
}

/// A whole program, from one entry point.
#[derive(Debug, Default)]
pub struct Function {
    /// The host scalars.
    pub scalars: Body<Source>,
    /// Every tensor.
    pub tensors: Vec<TensorInfo>,
    /// The tensors whose contents the program gives.
    pub constants: Vec<(TensorId, Blob)>,
    /// What computes further constants, once, when the function is loaded.
    pub init: Vec<Operation>,
    /// The types of its arguments and results, each with a known rank or length, and none a memref.
    pub signature: [Vec<Type>; 2],
    /// What a call sets: the parts of its arguments.
    pub arguments: Vec<Value>,
    /// What a call runs, and its results.
    pub body: Block,
    /// What each trap means.
    pub failures: Vec<(Origin, String)>,
}

/// A host scalar or a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    /// A node of [`Function::scalars`]; where it is being set, a variable.
    Scalar(NodeId),
    /// A tensor.
    Tensor(TensorId),
}

/// Operations in order, and the values that they hand on.
#[derive(Debug, Default)]
pub struct Block {
    /// The operations.
    pub operations: Vec<Operation>,
    /// The values.
    pub yields: Vec<Value>,
}

/// The op in the program that something came from.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    /// Which op.
    pub kind: OpKind,
    /// Where.
    pub span: Span,
    /// Whether it only works out the structure of sparse operands, which is safe to do early.
    pub is_analysis: bool,
}

impl Origin {
    /// The op's own work.
    pub fn new(kind: OpKind, span: Span) -> Self {
        Self { kind, span, is_analysis: false }
    }
}

/// One step of a [`Block`].
#[derive(Debug)]
pub struct Operation {
    /// Where it came from.
    pub origin: Origin,
    /// What it does.
    pub action: Action,
}

/// What an [`Operation`] does.
#[derive(Debug)]
pub enum Action {
    /// Defines a tensor whose elements are undefined.
    Empty(TensorId),
    /// Runs a nest.
    Nest(Box<Nest>),
    /// Runs a kernel that is not a nest. `bound` is above all its keys or columns.
    Primitive { kind: Primitive, bound: NodeId, inputs: Vec<TensorId>, outputs: Vec<TensorId> },
    /// Sets `variable` to element `address` of `tensor`.
    Extract { variable: NodeId, tensor: TensorId, address: NodeId },
    /// `result` is `destination` with `value` at `address`.
    Insert { result: TensorId, destination: TensorId, address: NodeId, value: NodeId },
    /// Fails with `message` unless `condition` holds.
    Check { condition: NodeId, message: Message },
    /// Writes to the program's output.
    Print(Message),
    /// Sets `results` to the parts of a `ty` that is read from the file whose number is `file`.
    Read { file: NodeId, ty: Type, results: Vec<Value> },
    /// Sets `results` to the yields of the first arm if `condition` holds, else the second's.
    If { condition: NodeId, arms: Box<[Block; 2]>, results: Vec<Value> },
    /// A loop.
    Loop(Box<WhileLoop>),
}

/// The kernels of [`Work`](crate::kernel::Work) that are not nests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Primitive {
    Scan,
    Sort,
    Rows(crate::kernel::RowKernel),
}

/// Sets `carried` to `initial`, then runs `head`. While `condition` holds, runs `body`, sets `carried`
/// to its yields, and runs `head` again. The values of the last `head` can be used afterwards.
#[derive(Debug)]
pub struct WhileLoop {
    pub carried: Vec<Value>,
    pub initial: Vec<Value>,
    pub head: Vec<Operation>,
    pub condition: NodeId,
    pub body: Block,
}

impl Value {
    /// The scalar, if it is one.
    pub fn as_scalar(self) -> Option<NodeId> {
        match self {
            Self::Scalar(node) => Some(node),
            Self::Tensor(_) => None,
        }
    }

    /// The tensor, if it is one.
    pub fn as_tensor(self) -> Option<TensorId> {
        match self {
            Self::Tensor(tensor) => Some(tensor),
            Self::Scalar(_) => None,
        }
    }
}

impl Function {
    /// For each tensor, whether an operation would like to overwrite it, perhaps after control flow has
    /// handed it on.
    pub fn overwritten(&self) -> Vec<bool> {
        let (mut pending, mut sources) = (Vec::new(), vec![Vec::new(); self.tensors.len()]);
        walk(&self.body.operations, &mut |operation| {
            pending.extend(operation.action.destinations());
            for (source, target) in operation.action.transfers() {
                target
                    .as_tensor()
                    .into_iter()
                    .for_each(|target| sources[target.index()].extend(source.as_tensor()));
            }
        });
        let mut overwritten = vec![false; self.tensors.len()];
        while let Some(tensor) = pending.pop() {
            overwritten[tensor.index()] = true;
            pending.append(&mut sources[tensor.index()]);
        }
        overwritten
    }

    /// For each tensor, how many operations use it. Being a result counts as a use.
    pub fn users(&self) -> Vec<usize> {
        let mut users = vec![0; self.tensors.len()];
        walk(&self.body.operations, &mut |operation| {
            operation.action.own_uses().iter().for_each(|tensor| users[tensor.index()] += 1)
        });
        self.body.yielded_tensors().for_each(|tensor| users[tensor.index()] += 1);
        users
    }

    /// Adds a tensor for some operation to define.
    pub fn new_tensor(&mut self, ty: ScalarType, len: Poly, mutable: bool) -> TensorId {
        self.tensors.push(TensorInfo { ty, len, mutable });
        TensorId(self.tensors.len() as u32 - 1)
    }
}

impl Block {
    /// The tensors among its yields.
    pub fn yielded_tensors(&self) -> impl Iterator<Item = TensorId> {
        self.yields.iter().filter_map(|value| value.as_tensor())
    }
}

impl std::ops::Index<TensorId> for Function {
    type Output = TensorInfo;

    fn index(&self, tensor: TensorId) -> &TensorInfo {
        &self.tensors[tensor.index()]
    }
}

impl Action {
    /// The values that it defines, apart from those of operations inside it.
    pub fn results(&self) -> Vec<Value> {
        match self {
            Self::Empty(result) | Self::Insert { result, .. } => {
                vec![Value::Tensor(*result)]
            }
            Self::Nest(nest) => {
                nest.stores.iter().map(|store| Value::Tensor(store.access.place.tensor)).collect()
            }
            Self::Primitive { outputs, .. } => outputs.iter().copied().map(Value::Tensor).collect(),
            Self::Extract { variable, .. } => vec![Value::Scalar(*variable)],
            Self::Check { .. } | Self::Print(_) => Vec::new(),
            Self::Read { results, .. } | Self::If { results, .. } => results.clone(),
            Self::Loop(repeat) => repeat.carried.clone(),
        }
    }

    /// The tensors that it would like to overwrite.
    pub fn destinations(&self) -> Vec<TensorId> {
        match self {
            Self::Nest(nest) => nest.stores.iter().filter_map(|store| store.access.destination).collect(),
            Self::Insert { destination, .. } => vec![*destination],
            _ => Vec::new(),
        }
    }

    /// The tensors that it reads, apart from destinations and what operations inside it read.
    pub fn reads(&self) -> Vec<TensorId> {
        match self {
            Self::Nest(nest) => nest.reads().collect(),
            Self::Primitive { inputs, .. } => inputs.clone(),
            Self::Extract { tensor: read, .. } => vec![*read],
            _ => Vec::new(),
        }
    }

    /// The host scalars that it uses, apart from the lengths of tensors and from values handed on.
    pub fn scalars(&self) -> Vec<NodeId> {
        match self {
            Self::Empty(_) => Vec::new(),
            Self::Nest(nest) => nest.params().chain(nest.shape_scalars()).collect(),
            Self::Primitive { bound: node, .. } | Self::Extract { address: node, .. } => vec![*node],
            Self::Read { file: node, .. } | Self::If { condition: node, .. } => vec![*node],
            Self::Insert { address, value, .. } => vec![*address, *value],
            Self::Check { condition, message } => message.scalars().chain([*condition]).collect(),
            Self::Print(message) => message.scalars().collect(),
            Self::Loop(repeat) => vec![repeat.condition],
        }
    }

    /// Each value that control flow hands on, and the value that it becomes.
    pub fn transfers(&self) -> Vec<(Value, Value)> {
        let (sources, targets) = match self {
            Self::If { arms, results, .. } => ([&arms[0].yields, &arms[1].yields], results),
            Self::Loop(repeat) => ([&repeat.initial, &repeat.body.yields], &repeat.carried),
            _ => return Vec::new(),
        };
        sources.into_iter().flat_map(|source| source.iter().copied().zip(targets.iter().copied())).collect()
    }

    /// Makes it use other tensors. Operations inside it are left alone.
    pub fn rename_uses(&mut self, renamed: &impl Fn(TensorId) -> TensorId) {
        match self {
            Self::Nest(nest) => {
                nest.rename_reads(renamed);
                nest.stores
                    .iter_mut()
                    .for_each(|store| store.access.destination = store.access.destination.map(renamed));
            }
            Self::Primitive { inputs, .. } => inputs.iter_mut().for_each(|used| *used = renamed(*used)),
            Self::Extract { tensor: used, .. } | Self::Insert { destination: used, .. } => {
                *used = renamed(*used)
            }
            Self::If { arms, .. } => arms.iter_mut().for_each(|arm| rename_values(&mut arm.yields, renamed)),
            Self::Loop(repeat) => {
                rename_values(&mut repeat.initial, renamed);
                rename_values(&mut repeat.body.yields, renamed);
            }
            Self::Empty(_) | Self::Check { .. } | Self::Print(_) | Self::Read { .. } => {}
        }
    }

    /// The tensors that it uses itself: reads, destinations, and those that it hands on.
    pub fn own_uses(&self) -> Vec<TensorId> {
        let mut uses = [self.reads(), self.destinations()].concat();
        uses.extend(self.transfers().into_iter().filter_map(|(source, _)| source.as_tensor()));
        uses.sort_unstable();
        uses.dedup();
        uses
    }

    /// The lists of operations inside it.
    pub fn blocks(&self) -> Vec<&Vec<Operation>> {
        match self {
            Self::If { arms, .. } => arms.iter().map(|arm| &arm.operations).collect(),
            Self::Loop(repeat) => vec![&repeat.head, &repeat.body.operations],
            _ => Vec::new(),
        }
    }

    /// [`Self::blocks`], to change.
    pub fn blocks_mut(&mut self) -> Vec<&mut Vec<Operation>> {
        match self {
            Self::If { arms, .. } => arms.iter_mut().map(|arm| &mut arm.operations).collect(),
            Self::Loop(repeat) => vec![&mut repeat.head, &mut repeat.body.operations],
            _ => Vec::new(),
        }
    }

    /// Every tensor that it or an operation inside it uses; one may come several times.
    pub fn uses(&self) -> Vec<TensorId> {
        let mut uses = self.own_uses();
        uses.extend(self.blocks().into_iter().flatten().flat_map(|inner| inner.action.uses()));
        uses
    }
}

/// Replaces the tensors among `values`.
pub fn rename_values(values: &mut [Value], renamed: &impl Fn(TensorId) -> TensorId) {
    values
        .iter_mut()
        .for_each(|value| *value = value.as_tensor().map_or(*value, |tensor| Value::Tensor(renamed(tensor))));
}

/// Calls `visit` on each operation, and then on those inside it.
pub fn walk<'a>(operations: &'a [Operation], visit: &mut impl FnMut(&'a Operation)) {
    for operation in operations {
        visit(operation);
        operation.action.blocks().into_iter().for_each(|block| walk(block, visit));
    }
}

/// [`walk`], to change them.
pub fn walk_mut(operations: &mut [Operation], visit: &mut impl FnMut(&mut Operation)) {
    for operation in operations {
        visit(operation);
        operation.action.blocks_mut().into_iter().for_each(|block| walk_mut(block, visit));
    }
}
