//! Lowering: what each op means, said once in the [IR](crate::ir).
//!
//! This is also where each op's rules are checked. A rule about sizes is written once: it refuses the
//! program if the sizes are known, and becomes a check in the plan if they are not. After every op, its
//! results are checked against their declared types. Calls are inlined, and shapes fold into host scalars.

mod array;
mod build;
mod control;
mod crossing;
mod elements;
mod knowledge;
mod linalg;
mod memref;
mod movement;
mod num;
mod output;
mod scalar;
mod shape;
mod sparse;
mod tensor;
mod tosa;
mod value;

use rustc_hash::FxHashMap;

use self::num::{Graph, Num};
use self::value::Value;
use crate::ir::{self, Origin};
use crate::mlir::ops::{Arith, Cf};
use crate::mlir::{BEFORE_TOSA_1, Module, OpKind, Operation, Region, Type, ValueId};
use crate::{Result, bail, ensure};

/// How deep calls and regions may nest once calls are inlined.
const MAX_DEPTH: usize = 160;
/// How many ops a program may have once calls are inlined and small loops unrolled.
const MAX_OPS: usize = 1 << 24;

/// The state of one lowering. Each dialect adds its methods.
struct Lowerer<'g> {
    module: &'g Module,
    graph: &'g Graph,
    function: ir::Function,
    /// What each MLIR value of the function being inlined stands for.
    values: FxHashMap<ValueId, Value<'g>>,
    /// The checks that must hold for a `!shape` value not to be an error.
    doubts: FxHashMap<ValueId, Vec<shape::Doubt<'g>>>,
    /// The memory of each `memref.global`.
    globals: FxHashMap<&'g str, array::Array<'g>>,
    /// The entries of each dense constant that was written as `sparse<...>`, whose zeros a conversion keeps.
    listed_constants: FxHashMap<ir::TensorId, (array::Array<'g>, sparse::Table<'g>)>,
    /// The block being built.
    operations: Vec<ir::Operation>,
    /// The nest being built, whose nodes are still the graph's.
    nest: ir::Nest,
    /// In the body of a structured op: under what condition the op being lowered is reached.
    predicate: Option<Num<'g>>,
    /// In the body of a structured op: the index of each of its loops.
    point: Vec<Num<'g>>,
    /// In the body of a sparse op: each part of the destination's element, and whether that is stored.
    destination_presence: Vec<(Num<'g>, Num<'g>)>,
    /// What the last `sparse_tensor.reduce` starts from.
    reduction_identity: Option<num::Parts<'g>>,
    /// Whether the device has [row kernels](crate::kernel::RowKernel).
    row_kernels: bool,
    origin: Origin,
    depth: usize,
    op_count: usize,
}

/// Lowers `function` and all that it calls, for arguments of these types. They are its own, or ones that
/// also give the length of a shape.
pub fn lower(
    module: &Module,
    function: &Operation,
    arguments: &[Type],
    row_kernels: bool,
) -> Result<ir::Function> {
    let graph = Graph::default();
    let mut lowerer = Lowerer {
        module,
        graph: &graph,
        function: ir::Function::default(),
        values: FxHashMap::default(),
        doubts: FxHashMap::default(),
        globals: FxHashMap::default(),
        listed_constants: FxHashMap::default(),
        operations: Vec::new(),
        nest: ir::Nest::default(),
        predicate: None,
        point: Vec::new(),
        destination_presence: Vec::new(),
        reduction_identity: None,
        origin: Origin::new(function.kind, function.span),
        row_kernels,
        depth: 0,
        op_count: 0,
    };
    lowerer.entry(function, arguments).map_err(|error| match error.span() {
        Some(_) => error,
        None => error.within(format_args!("@{}", function.symbol_name())).at(function.span),
    })?;
    let Lowerer { function, .. } = lowerer;
    Ok(ir::Function { scalars: graph.take_body(), ..function })
}

impl<'g> Lowerer<'g> {
    fn entry(&mut self, function: &'g Operation, types: &[Type]) -> Result<()> {
        self.allocate_globals()?;
        let arguments = types.iter().map(|ty| self.argument(ty)).collect::<Result<_>>()?;
        for (result, ty) in self.inline(function, arguments)?.into_iter().zip(&function.signature()?[1]) {
            self.result(result, ty)?;
        }
        self.function.body.operations = std::mem::take(&mut self.operations);
        Ok(())
    }

    /// Lowers a region into the block being built, and gives the operands of its terminator.
    fn region(&mut self, region: &'g Region, arguments: Vec<Value<'g>>) -> Result<Vec<Value<'g>>> {
        let (expected, found) = (arguments.len(), region.arguments.len());
        ensure!(expected == found, Invalid, "its region must take {expected} arguments, not {found}");
        ensure!(
            self.depth < MAX_DEPTH,
            Limit,
            "calls and regions nest over {MAX_DEPTH} deep; a function that calls itself must end within that, whatever its data"
        );
        self.bind(&region.arguments, arguments, "region argument")?;
        self.depth += 1;
        let yields = self.operations_of(region);
        self.depth -= 1;
        yields
    }

    fn operations_of(&mut self, region: &'g Region) -> Result<Vec<Value<'g>>> {
        let origin = self.origin;
        let mut yields = Vec::new();
        for (place, op) in region.operations.iter().enumerate() {
            self.origin = Origin::new(op.kind, op.span);
            let is_last = place + 1 == region.operations.len();
            yields = self.operation(op, is_last).map_err(|error| match error.span() {
                Some(_) => error,
                None if op.has(BEFORE_TOSA_1) => error.unchecked_by_mlir().within(op.kind).at(op.span),
                None => error.within(op.kind).at(op.span),
            })?;
        }
        self.origin = origin;
        Ok(yields)
    }

    /// Lowers one op. A terminator gives the values that it hands on.
    fn operation(&mut self, op: &'g Operation, is_last: bool) -> Result<Vec<Value<'g>>> {
        self.op_count += 1;
        ensure!(
            self.op_count <= MAX_OPS,
            Limit,
            "the program has over {MAX_OPS} ops once its calls are inlined"
        );
        self.settle_doubts(op);
        if op.kind.is_terminator() {
            ensure!(is_last, Invalid, "must be the last op of its region");
            return self.terminator(op);
        }
        let works_on_arrays =
            op.results.iter().any(|&result| self.module.type_of(result).as_shaped().is_some());
        let is_constant = op.kind == OpKind::Arith(Arith::Constant);
        let is_structured = matches!(op.kind, OpKind::Named(_))
            || (matches!(op.kind, OpKind::Linalg(_)) && !op.operands.is_empty());
        if self.predicate.is_some() && (works_on_arrays || is_structured) && !is_constant {
            bail!(Unsupported, "making a tensor in the body of another op is not supported");
        }
        let results = match op.kind {
            OpKind::Affine(kind) => self.affine(kind, op),
            OpKind::Arith(Arith::Constant) => self.constant_op(op, "value"),
            OpKind::Arith(_) | OpKind::Math(_) | OpKind::Complex(_) => self.elementwise(op),
            OpKind::Bufferization(kind) => self.bufferization(kind, op),
            OpKind::Cf(Cf::Assert) => self.assertion(op),
            OpKind::Func(kind) => self.func(kind, op),
            OpKind::Linalg(kind) => self.linalg(kind, op),
            OpKind::MemRef(kind) => self.memref(kind, op),
            OpKind::Named(named) => self.named(named, op),
            OpKind::Scf(kind) => self.scf(kind, op),
            OpKind::Shape(kind) => self.shape(kind, op),
            OpKind::SparseTensor(kind) => self.sparse_tensor(kind, op),
            OpKind::Vector(kind) => self.vector(kind, op),
            OpKind::Tensor(kind) => self.tensor(kind, op),
            OpKind::Tosa(kind) => self.tosa(kind, op),
            OpKind::Module => bail!(Unsupported, "a module inside a function is not supported"),
            OpKind::Unknown => Err(self.module.text.unknown_op(op.span)),
        }?;
        let (expected, found) = (results.len(), op.results.len());
        ensure!(expected == found, Invalid, "must have {expected} results, not {found}");
        self.bind(&op.results, results, "result").map(|()| Vec::new())
    }

    fn bind(&mut self, names: &[ValueId], values: Vec<Value<'g>>, role: &str) -> Result<()> {
        for (&name, value) in names.iter().zip(values) {
            let value = self.conform(value, self.module.type_of(name), role)?;
            self.values.insert(name, value);
        }
        Ok(())
    }
}
