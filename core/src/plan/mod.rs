//! The plan: a bufferized program, as a flat list of instructions for the host.
//!
//! Each tensor of the IR is a register that holds a buffer, and each host scalar one that holds a number.
//! Kernels are the only instructions that touch a whole tensor.

mod bufferize;
mod interpret;
mod memory;
mod print;
mod rehearse;
mod resolve;
mod results;

use std::sync::Arc;

pub use interpret::{Console, Executor, Loaded, Parts};
pub use memory::Buffer;
pub use rehearse::Rehearsal;

use crate::body::NodeId;
use crate::ir::{self, Message, Origin, TensorId, Value};
use crate::mlir::{Module, Operation, Text, Type};
use crate::{Result, lower, optimize};

/// Which of the compiler's cleverer parts to use. The tests turn them off, to compare the results.
///
/// ```
/// # use tensel_core::{*, host::*, mlir::*, plan::Options};
/// let always_copying = Options { in_place: false, ..Options::default() };
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// Whether to fuse, choose layouts and compute constants at load.
    pub optimize: bool,
    /// Whether a result may overwrite its destination, and not always a copy of it.
    pub in_place: bool,
    /// Whether to use [row kernels](crate::kernel::RowKernel). Only the CPU runtime has them.
    pub row_kernels: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { optimize: true, in_place: true, row_kernels: true }
    }
}

/// A compiled function, for any device.
#[derive(Debug)]
pub struct Plan {
    text: Arc<Text>,
    /// The IR, whose operations have become the instructions.
    function: ir::Function,
    /// For each tensor, whether it keeps the contents that it gets at load.
    constant: Vec<bool>,
    init: Vec<Instruction>,
    body: Vec<Instruction>,
    dispatches: Vec<Dispatch>,
    /// For each tensor result, the tensor whose buffer it is sure to end up in, and no other result.
    result_origins: Vec<Option<TensorId>>,
}

#[derive(Debug)]
enum Instruction {
    /// Computes a host scalar from earlier ones.
    Compute(NodeId),
    Allocate(TensorId, Origin),
    Release(TensorId),
    /// Moves a buffer that is about to be overwritten. If the caller still holds it, `copy` runs instead.
    Take {
        to: TensorId,
        from: TensorId,
        copy: usize,
    },
    /// Sets several registers at once, and then empties the sources that are listed.
    Assign {
        pairs: Vec<(Value, Value)>,
        released: Vec<TensorId>,
    },
    Dispatch(usize),
    /// With `mirrored`, the host keeps a copy of the whole tensor for further accesses.
    Extract {
        variable: NodeId,
        tensor: TensorId,
        address: NodeId,
        mirrored: bool,
        origin: Origin,
    },
    Insert {
        tensor: TensorId,
        address: NodeId,
        value: NodeId,
        mirrored: bool,
    },
    Check {
        condition: NodeId,
        message: Message,
        origin: Origin,
    },
    Print(Message),
    Read {
        file: NodeId,
        ty: Type,
        results: Vec<Value>,
        origin: Origin,
    },
    /// Goes to another instruction, unless there is a condition and it holds.
    Jump {
        target: usize,
        unless: Option<NodeId>,
    },
}

/// A kernel whose extents may be host scalars.
#[derive(Debug)]
struct Dispatch {
    origin: Origin,
    job: Job,
    /// Its tensors: those that it reads, then those that it writes.
    operands: Vec<TensorId>,
    /// The scalars that its extents and indices depend on.
    shape_scalars: Vec<NodeId>,
    /// Why bufferization needed it, if it is such a copy.
    copy_reason: Option<String>,
}

#[derive(Debug)]
enum Job {
    Nest(Box<ir::Nest>),
    Primitive { kind: ir::Primitive, bound: NodeId, inputs: usize },
}

/// Checks the rules of every op in `function`, and in those that it calls.
pub fn verify(module: &Module, function: &Operation) -> Result<()> {
    lower::lower(module, function, &function.signature()?[0], false).map(drop)
}

/// The optimized IR of `function` as text, for arguments of the given types.
pub fn print_ir(
    module: &Module,
    function: &Operation,
    arguments: &[Type],
    options: Options,
) -> Result<String> {
    compile_ir(module, function, arguments, options).map(|function| function.to_string())
}

fn compile_ir(
    module: &Module,
    function: &Operation,
    arguments: &[Type],
    options: Options,
) -> Result<ir::Function> {
    let mut function = lower::lower(module, function, arguments, options.row_kernels)
        .map_err(|error| module.text.explain(error))?;
    if options.optimize {
        optimize::optimize(&mut function)
    } else {
        optimize::remove_dead_code(&mut function)
    }
    Ok(function)
}

impl Plan {
    /// Compiles `function`, for arguments of the given types.
    pub fn compile(
        module: &Module,
        function: &Operation,
        arguments: &[Type],
        options: Options,
    ) -> Result<Self> {
        let function = compile_ir(module, function, arguments, options)?;
        Ok(bufferize::bufferize(Arc::clone(&module.text), function, options.in_place))
    }

    /// The types of its arguments and of its results. Memrefs have become tensors, and each shape has a length.
    pub fn signature(&self) -> &[Vec<Type>; 2] {
        &self.function.signature
    }

    /// `op, line 3`
    fn label(&self, origin: Origin) -> String {
        format!("{}, line {}", origin.kind, self.text.line(origin.span))
    }

    fn blame(&self, origin: Origin, error: crate::Error) -> crate::Error {
        self.text.explain(error.within(origin.kind).at(origin.span))
    }
}
