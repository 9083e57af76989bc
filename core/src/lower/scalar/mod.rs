//! Ops on numbers, which also apply to tensors element by element: `arith`, `math`, `complex`, `affine`.

mod arith;
mod complex;
mod functions;
mod math;

use super::Lowerer;
use super::num::{Num, Parts};
use super::value::{Results, Value, one};
use crate::mlir::ops::{Affine, Arith};
use crate::mlir::{AffineExpr, AffineOp, Attribute, Element, OpKind, Operation, Type};
use crate::scalar::{BinaryOp, ScalarType};
use crate::{Result, bail, ensure};

pub(super) use self::arith::convert;

/// One use of a scalar op.
pub(super) struct Application<'a, 'g> {
    pub kind: OpKind,
    /// Where its attributes are.
    pub op: &'a Operation,
    pub args: &'a [Parts<'g>],
    pub arg_types: &'a [Element],
    /// The type of its first result.
    pub result: Element,
}

/// The kinds of type that an op may ask for.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    Integer,
    Float,
    Complex,
}

impl Class {
    fn require(self, element: Element) -> Result<()> {
        let (fits, name) = match self {
            Self::Integer => (element.is_integer(), "integers"),
            Self::Float => (element.is_float(), "floats"),
            Self::Complex => (element.parts() == 2, "complex numbers"),
        };
        ensure!(fits, Invalid, "needs {name}, not {element}");
        Ok(())
    }
}

impl<'g> Application<'_, 'g> {
    /// Its results.
    pub fn apply(&self) -> Result<Vec<Parts<'g>>> {
        match self.kind {
            OpKind::Arith(kind) => arith::apply(kind, self),
            OpKind::Math(kind) => math::apply(kind, self),
            OpKind::Complex(kind) => complex::apply(kind, self).map(|result| vec![result]),
            _ => bail!(Invalid, "{} is not an op on numbers", self.kind),
        }
    }

    /// Its `N` operands, which have one type, of `class`.
    fn alike<const N: usize>(&self, class: Class) -> Result<[&Parts<'g>; N]> {
        ensure!(self.args.len() == N, Invalid, "needs {N} operands, not {}", self.args.len());
        let element = self.arg_types[0];
        ensure!(
            self.arg_types.iter().all(|&other| other == element),
            Invalid,
            "its operands must have one type"
        );
        class.require(element)?;
        if let Element::Integer(bits, _) = element {
            ensure!(
                bits == element.storage()?.bits(),
                Unsupported,
                "arithmetic on {element} is not supported"
            );
        }
        Ok(std::array::from_fn(|place| &self.args[place]))
    }

    fn reals<const N: usize>(&self, class: Class) -> Result<[Num<'g>; N]> {
        Ok(self.alike(class)?.map(|parts| parts[0]))
    }
}

impl<'g> Lowerer<'g> {
    pub fn elementwise(&mut self, op: &'g Operation) -> Results<'g> {
        let (values, types) = (self.values(&op.operands)?, self.types(&op.operands));
        if let Some(constant) = self.complex_constant(op)? {
            return one(constant);
        }
        if op.kind == OpKind::Arith(Arith::Select)
            && matches!(types[..], [Type::Scalar(_), Type::MemRef(_) | Type::Tensor(_), _])
        {
            let condition = values[0].real(ScalarType::I1)?;
            return self.branch(condition, &types[1..2], |_, arm| one(values[1 + arm].clone()));
        }
        let arg_types = &types.iter().map(Type::element).collect::<Result<Vec<_>>>()?;
        let result = self.result_element(op)?;
        let apply = |args: &[Parts<'g>]| Application { kind: op.kind, op, args, arg_types, result }.apply();
        if self.result_type(op, 0)?.as_shaped().is_none() {
            let args = values.iter().map(Value::parts).collect::<Result<Vec<_>>>()?;
            return Ok(apply(&args)?.into_iter().map(Value::Number).collect());
        }
        let arrays = (0..values.len()).map(|place| self.array(op, place)).collect::<Result<Vec<_>>>()?;
        let shape = self.array(op, 0)?.shape;
        arrays.iter().try_for_each(|array| self.require_same_shape("an operand", &array.shape, &shape))?;
        let result = |place| {
            let at = self.outer(&shape);
            let results = apply(&arrays.iter().map(|array| array.get(&at)).collect::<Vec<_>>())?;
            ensure!(results.len() == op.results.len(), Invalid, "must have {} results", results.len());
            let ty = self.result_type(op, place)?;
            let value =
                self.conform(results[place].clone().into(), &Type::Scalar(ty.element()?), "result")?;
            Ok(self.store(ty.element()?, &shape, &at, value.parts()?)?.into())
        };
        (0..op.results.len()).map(result).collect()
    }

    fn complex_constant(&self, op: &Operation) -> Result<Option<Parts<'g>>> {
        if op.kind != OpKind::Complex(crate::mlir::ops::Complex::Constant) {
            return Ok(None);
        }
        let part = |part: &Attribute| {
            if let Attribute::Number(part, _) = part { Some(self.graph.constant(*part)) } else { None }
        };
        op.read("value", "two numbers", |parts| parts.as_array_of(part).filter(|parts| parts.len() == 2))
            .map(|parts| Some(parts.into()))
    }

    pub fn affine(&mut self, kind: Affine, op: &Operation) -> Results<'g> {
        let (map, inputs) =
            (op.read("map", "an affine map", Attribute::as_map)?, self.indices(&op.operands)?);
        let needed = map.dimensions + map.symbols;
        ensure!(inputs.len() == needed, Invalid, "its map takes {needed} operands, not {}", inputs.len());
        let results = map.results.iter().map(|expr| self.evaluate(expr, &inputs, ScalarType::I64));
        ensure!(kind != Affine::Apply || map.results.len() == 1, Invalid, "its map must have one result");
        match results
            .reduce(|a, b| a.binary(if kind == Affine::Min { BinaryOp::Min } else { BinaryOp::Max }, b))
        {
            Some(result) => one(result),
            None => bail!(Invalid, "its map has no result"),
        }
    }

    /// The value of `expr`, with its divisions done in `divide_in`.
    pub fn evaluate(&self, expr: &AffineExpr, inputs: &[Num<'g>], divide_in: ScalarType) -> Num<'g> {
        let (op, operands) = match expr {
            AffineExpr::Input(input) => return inputs[*input],
            AffineExpr::Constant(value) => return self.graph.index(*value),
            AffineExpr::Binary(op, operands) => (op, operands),
        };
        let [a, b] = operands.each_ref().map(|operand| self.evaluate(operand, inputs, divide_in));
        let (dividend, divisor) = (|| a.to(divide_in), || b.to(divide_in));
        let result = match op {
            AffineOp::Add => a + b,
            AffineOp::Sub => a - b,
            AffineOp::Mul => a * b,
            AffineOp::FloorDiv => dividend().floor_div(divisor()),
            AffineOp::CeilDiv => dividend().ceil_div(divisor()),
            AffineOp::Mod => dividend() - dividend().floor_div(divisor()) * divisor(),
        };
        result.to(ScalarType::I64)
    }
}
