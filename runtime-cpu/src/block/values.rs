//! Computes some nodes of a nest along one loop, for a method that takes it from there.

use tensel_core::body::NodeId;
use tensel_core::kernel::{Access, Affine, Kernel, Nest, Source};
use tensel_core::scalar::{BinaryOp, ScalarType};

use super::compile::Compiler;
use super::machine::Machine;
use super::ops::Block;
use super::program::{Program, Value};
use super::tile::Tile;
use crate::launch::Launch;
use crate::memory::Scratch;
use crate::pattern;

pub struct Values {
    program: Program,
    loops: usize,
    results: Vec<Value>,
}

/// [`Values`] as one thread computes them.
pub struct Evaluator<'a> {
    values: &'a Values,
    machine: Machine<'a>,
}

impl Values {
    /// For at most `len` trips of loop `along` at a time. No node depends on a fold.
    pub fn new(kernel: &Kernel, nest: &Nest, nodes: &[NodeId], (along, len): (usize, usize)) -> Self {
        let plain = Nest::elementwise(nest.extents.clone(), nest.body.clone(), Vec::new());
        let (program, results) =
            Compiler::new(kernel, &plain, Tile::new(None, Some((along, len)))).compile_values(nodes);
        Self { program, loops: nest.extents.len(), results }
    }

    pub fn start<'a>(&'a self, launch: &'a Launch<'a>, scratch: &'a Scratch) -> Evaluator<'a> {
        Evaluator { values: self, machine: Machine::new(&self.program, self.loops, launch, scratch) }
    }
}

impl<'a> Evaluator<'a> {
    /// Computes `len` trips from `point` on.
    pub fn evaluate(&mut self, point: &[usize], len: usize) {
        let moved = self.machine.move_to(point, [1, len]);
        self.machine.run(&self.values.program.results, moved);
    }

    /// The values of the node with this index.
    pub fn block(&self, index: usize) -> Block<'a> {
        self.machine.blocks[self.values.results[index]]
    }
}

/// A product of `f32`, as runs that are contiguous along some loop, times a scalar that it does not change.
pub struct Product {
    /// The nest, with these nodes added: the scalar, then where each run starts.
    pub nest: Nest,
    pub nodes: Vec<NodeId>,
    /// The operand of each run.
    pub operands: Vec<usize>,
}

impl Product {
    pub fn of_runs(nest: &Nest, product: NodeId, l: usize) -> Option<Self> {
        (nest.body[product].ty == ScalarType::F32).then_some(())?;
        let (varying, mut nest, mut operands) = (nest.varying(l..l + 1), nest.clone(), Vec::new());
        let mut nodes = vec![nest.body.constant(1_f32)];
        for factor in pattern::factors(&nest.body, product, &varying) {
            if varying[factor.index()] {
                let (operand, start) = start_of_run(&mut nest, factor, l)?;
                operands.push(operand);
                nodes.push(start);
            } else {
                nodes[0] = nest.body.apply(BinaryOp::Mul, &[factor, nodes[0]]);
            }
        }
        Some(Self { nest, nodes, operands })
    }
}

/// If `load` reads a contiguous run along loop `l`, adds a node for where the run starts.
fn start_of_run(nest: &mut Nest, load: NodeId, l: usize) -> Option<(usize, NodeId)> {
    let (Access { operand, address, gathers, guards }, indices) =
        (nest.as_load(load)?.clone(), nest.body[load].args.clone());
    let varying = nest.varying(l..l + 1);
    if address.steps[l] != 1 || !guards.is_empty() || indices.iter().any(|index| varying[index.index()]) {
        return None;
    }
    let (body, mut steps) = (&mut nest.body, address.steps);
    steps[l] = 0;
    let mut start = match steps.iter().all(|&step| step == 0) {
        true => body.constant(address.offset as i32),
        false => body.source(ScalarType::I32, Source::Index(Affine { offset: address.offset, steps }), &[]),
    };
    for (gather, index) in gathers.iter().zip(indices) {
        let [last, stride] =
            [gather.extent as i32 - 1, gather.stride as i32].map(|value| body.constant(value));
        let index = body.apply(BinaryOp::MinUnsigned, &[index, last]);
        let offset = body.apply(BinaryOp::Mul, &[index, stride]);
        start = body.apply(BinaryOp::Add, &[offset, start]);
    }
    Some((operand, start))
}
