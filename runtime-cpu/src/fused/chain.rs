//! Activations: any short formula of one `f32` and constants, interpreted on a few vectors that stay in registers.

use std::cell::Cell;

use tensel_core::body::{Body, NodeId};
use tensel_core::kernel::Source;
use tensel_core::scalar::{BinaryOp, Op, ScalarType, UnaryOp};

use crate::simd::reducer::{Greatest, Least, Reducer};
use crate::simd::*;

const MOST_STEPS: usize = 24;
/// The vectors that go through each step together.
const GROUP: usize = 4;

/// Steps that change a value, which starts as the input.
pub struct Chain(Vec<Step>);

#[derive(Clone, Copy)]
enum Step {
    Unary(UnaryOp),
    Binary(BinaryOp, Operand),
    /// With the value on the right.
    Reversed(BinaryOp, Operand),
    /// Puts the value aside, and starts again from the input.
    Stash,
}

#[derive(Clone, Copy)]
enum Operand {
    Input,
    Stashed,
    Constant(f32),
}

impl Chain {
    /// The longest chain that ends in `result`, and its input.
    pub fn find(body: &Body<Source>, result: NodeId) -> Option<(Self, NodeId)> {
        body.iter().take(result.index()).find_map(|(input, node)| {
            let mut chain = Self(Vec::new());
            (node.ty == ScalarType::F32).then(|| chain.compute(body, input, result, 0, true))??;
            Some((chain, input))
        })
    }

    fn compute(
        &mut self,
        body: &Body<Source>,
        input: NodeId,
        node: NodeId,
        depth: usize,
        may_stash: bool,
    ) -> Option<()> {
        use {BinaryOp::*, UnaryOp::*};
        if node == input {
            return Some(());
        }
        let operand = |node: NodeId| match node == input {
            true => Some(Operand::Input),
            false => body.as_const(node).map(|value| Operand::Constant(value.as_f64() as f32)),
        };
        let (inner, step) = match body.as_apply(node).filter(|_| depth + self.0.len() < MOST_STEPS)? {
            (Op::Unary(op @ (Neg | Abs | Exp | Tanh | Sigmoid | Erf)), &[inner]) => (inner, Step::Unary(op)),
            (Op::Binary(op @ (Add | Sub | Mul | Div | Max | Min)), &[a, b]) => match (operand(a), operand(b))
            {
                (None | Some(Operand::Input), Some(other)) => (a, Step::Binary(op, other)),
                (Some(other), _) => (b, Step::Reversed(op, other)),
                _ => {
                    may_stash.then(|| self.compute(body, input, a, depth + 1, true))??;
                    self.0.push(Step::Stash);
                    self.compute(body, input, b, depth + 1, false)?;
                    self.0.push(Step::Reversed(op, Operand::Stashed));
                    return Some(());
                }
            },
            _ => return None,
        };
        self.compute(body, input, inner, depth + 1, may_stash)?;
        self.0.push(step);
        Some(())
    }

    /// Changes `rows` rows of `columns` values where they lie. The rows start `step` apart.
    pub fn apply(&self, level: Level, values: &[Cell<f32>], [rows, columns]: [usize; 2], step: usize) {
        let (rows, columns) = if step == columns { (1, rows * columns) } else { (rows, columns) };
        vectorized!(level, |simd| {
            let lanes = simd.lanes::<f32>();
            let (mut row, mut column) = (0, 0);
            while row < rows {
                let (mut places, mut inputs) = ([(0, 0); GROUP], [simd.splat(0_f32); GROUP]);
                unrolled!(index in GROUP, if row < rows {
                    places[index] = (row * step + column, columns - column);
                    inputs[index] = simd.load_first(values, places[index].0, places[index].1);
                    (row, column) = if column + lanes < columns { (row, column + lanes) } else { (row + 1, 0) };
                });
                let results = self.evaluate(simd, inputs);
                unrolled!(index in GROUP, simd.store_first(values, places[index].0, places[index].1, results[index]));
            }
        })
    }

    #[inline(always)]
    fn evaluate<S: Isa>(&self, simd: S, inputs: [S::f32s; GROUP]) -> [S::f32s; GROUP] {
        let (mut x, mut stashed) = (inputs, inputs);
        for &step in &self.0 {
            x = match step {
                Step::Stash => {
                    stashed = x;
                    inputs
                }
                Step::Unary(UnaryOp::Neg) => each!(x in GROUP, -x),
                Step::Unary(UnaryOp::Abs) => each!(x in GROUP, x.abs()),
                Step::Unary(UnaryOp::Exp) => math::exp(simd, x),
                Step::Unary(UnaryOp::Tanh) => math::tanh(simd, x),
                Step::Unary(UnaryOp::Sigmoid) => math::sigmoid(simd, x),
                Step::Unary(_) => math::erf(simd, x),
                Step::Binary(op, other) | Step::Reversed(op, other) => {
                    let y = match other {
                        Operand::Input => inputs,
                        Operand::Stashed => stashed,
                        Operand::Constant(value) => [simd.splat(value); GROUP],
                    };
                    match (op, matches!(step, Step::Reversed(..))) {
                        (BinaryOp::Add, _) => each!(x, y in GROUP, x + y),
                        (BinaryOp::Mul, _) => each!(x, y in GROUP, x * y),
                        (BinaryOp::Sub, false) => each!(x, y in GROUP, x - y),
                        (BinaryOp::Sub, true) => each!(x, y in GROUP, y - x),
                        (BinaryOp::Div, false) => each!(x, y in GROUP, x / y),
                        (BinaryOp::Div, true) => each!(x, y in GROUP, y / x),
                        (BinaryOp::Max, _) => {
                            each!(x, y in GROUP, <Greatest as Reducer<f32>>::combine::<S>(x, y))
                        }
                        _ => each!(x, y in GROUP, <Least as Reducer<f32>>::combine::<S>(x, y)),
                    }
                }
            };
        }
        x
    }
}
