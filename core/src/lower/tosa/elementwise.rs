//! TOSA's elementwise ops, whose operands broadcast.

use super::{extrema, saturate, sign, unsupported_type};
use crate::lower::Lowerer;
use crate::lower::array::Array;
use crate::lower::build::require;
use crate::lower::num::Num;
use crate::mlir::ops::Tosa;
use crate::mlir::{Attribute, Element, Operation};
use crate::scalar::{BinaryOp, Cast, Comparison, Op, Scalar, ScalarType, UnaryOp};
use crate::{Result, ensure};

/// Whether an op takes this type.
type Takes = fn(Element) -> bool;

const FLOAT: Takes = Element::is_float;
const INTEGER: Takes = Element::is_integer;
const BOOL: Takes = |element| element == Element::BOOL;
const NUMBER: Takes = |element| element.is_float() || element.is_integer();

/// How many operands broadcast, what types they take, and the primitive that the op is, if it is one.
fn row(kind: Tosa) -> (usize, Takes, Option<Op>) {
    let (unary, binary) =
        (|takes, op| (1, takes, Some(Op::Unary(op))), |takes, op| (2, takes, Some(Op::Binary(op))));
    match kind {
        Tosa::Abs => unary(NUMBER, UnaryOp::Abs),
        Tosa::Ceil => unary(FLOAT, UnaryOp::Ceil),
        Tosa::Clz => unary(INTEGER, UnaryOp::LeadingZeros),
        Tosa::Cos => unary(FLOAT, UnaryOp::Cos),
        Tosa::Erf => unary(FLOAT, UnaryOp::Erf),
        Tosa::Exp => unary(FLOAT, UnaryOp::Exp),
        Tosa::Floor => unary(FLOAT, UnaryOp::Floor),
        Tosa::Log => unary(FLOAT, UnaryOp::Log),
        Tosa::Rsqrt => unary(FLOAT, UnaryOp::Rsqrt),
        Tosa::Sigmoid => unary(FLOAT, UnaryOp::Sigmoid),
        Tosa::Sin => unary(FLOAT, UnaryOp::Sin),
        Tosa::Tanh => unary(FLOAT, UnaryOp::Tanh),
        Tosa::Add => binary(NUMBER, BinaryOp::Add),
        Tosa::Sub => binary(NUMBER, BinaryOp::Sub),
        Tosa::BitwiseAnd => binary(INTEGER, BinaryOp::And),
        Tosa::BitwiseOr => binary(INTEGER, BinaryOp::Or),
        Tosa::BitwiseXor => binary(INTEGER, BinaryOp::Xor),
        Tosa::LogicalAnd => binary(BOOL, BinaryOp::And),
        Tosa::LogicalOr => binary(BOOL, BinaryOp::Or),
        Tosa::LogicalXor => binary(BOOL, BinaryOp::Xor),
        Tosa::LogicalLeftShift => binary(INTEGER, BinaryOp::ShiftLeft),
        Tosa::LogicalRightShift => binary(INTEGER, BinaryOp::ShiftRightUnsigned),
        Tosa::Pow => binary(FLOAT, BinaryOp::Pow),
        Tosa::Equal => (2, NUMBER, Some(Comparison::Equal.into())),
        Tosa::BitwiseNot => (1, INTEGER, None),
        Tosa::LogicalNot => (1, BOOL, None),
        Tosa::Reciprocal => (1, FLOAT, None),
        Tosa::Cast | Tosa::Clamp | Tosa::Negate => (1, NUMBER, None),
        Tosa::ArithmeticRightShift | Tosa::IntDiv => (2, INTEGER, None),
        Tosa::Select => (3, NUMBER, None),
        _ => (2, NUMBER, None),
    }
}

impl<'g> Lowerer<'g> {
    pub(super) fn tosa_elementwise(&mut self, kind: Tosa, op: &Operation) -> Result<Array<'g>> {
        let (count, takes, primitive) = row(kind);
        let arrays = (0..count).map(|place| self.array(op, place)).collect::<Result<Vec<_>>>()?;
        let (element, declared) = (arrays[count - 1].element, self.result_element(op)?);
        let values = &arrays[usize::from(kind == Tosa::Select)..];
        ensure!(
            values.iter().all(|array| array.element == element),
            Invalid,
            "its operands must have one element type"
        );
        ensure!(
            kind != Tosa::Select || arrays[0].element == Element::BOOL,
            Invalid,
            "its condition must be of i1"
        );
        takes(element).then_some(()).ok_or_else(|| unsupported_type(element))?;

        let counts_bits = matches!(kind, Tosa::Clz | Tosa::LogicalLeftShift | Tosa::LogicalRightShift);
        ensure!(
            !counts_bits || element.bits()? == element.storage()?.bits(),
            Unsupported,
            "{element} is not supported"
        );

        let (shape, at) = self.broadcast_operands(op, &arrays)?;
        let args: Vec<Num> = arrays.iter().zip(&at[1..]).map(|(array, at)| array.at(at)).collect();
        let value = match primitive {
            Some(primitive) => Num::apply(primitive, &args),
            None => self.tosa_value(kind, op, &args, element, declared)?,
        };
        let result = match kind {
            Tosa::Equal | Tosa::Greater | Tosa::GreaterEqual => Element::BOOL,
            Tosa::Cast | Tosa::Mul => declared,
            _ => element,
        };
        self.store(result, &shape, &at[0], value)
    }

    /// Adds the loops of the result. Gives its shape, then its index and each operand's.
    pub(super) fn broadcast_operands(
        &mut self,
        op: &Operation,
        arrays: &[Array<'g>],
    ) -> Result<(Vec<Num<'g>>, Vec<Vec<Num<'g>>>)> {
        let shapes: Vec<_> = arrays.iter().map(|array| array.shape.clone()).collect();
        ensure!(
            shapes.iter().all(|shape| shape.len() == shapes[0].len()),
            Undefined,
            "its operands must have one rank"
        );
        let (shape, possible) = self.broadcast(&shapes);
        require!(self, possible, "the shapes {shapes:?} do not broadcast");
        let shape = self.conform_shape(&shape, self.result_type(op, 0)?.shaped()?, "result")?;
        let at = self.outer(&shape);
        let stretched = |own: &Vec<Num<'g>>| {
            (0..at.len()).map(|d| (own[d].eq(1) & own[d].ne(shape[d])).select(at[d].like(0), at[d])).collect()
        };
        let indices = [at.clone()].into_iter().chain(shapes.iter().map(stretched)).collect();
        Ok((shape, indices))
    }

    fn tosa_value(
        &mut self,
        kind: Tosa,
        op: &Operation,
        args: &[Num<'g>],
        element: Element,
        result: Element,
    ) -> Result<Num<'g>> {
        let (a, b) = (args[0], args[args.len() - 1]);
        let by_sign = |signed: Op, unsigned: Op| if element.is_unsigned() { unsigned } else { signed };
        Ok(match kind {
            Tosa::BitwiseNot | Tosa::LogicalNot => !a,
            Tosa::Reciprocal => a.like(1) / a,
            Tosa::Select => a.select(args[1], b),
            Tosa::Minimum => a.binary(extrema(op, element)?[0], b),
            Tosa::Maximum => a.binary(extrema(op, element)?[1], b),
            Tosa::IntDiv => Num::apply(by_sign(BinaryOp::Div.into(), BinaryOp::DivUnsigned.into()), args),
            Tosa::Greater => {
                Num::apply(by_sign(Comparison::Less.into(), Comparison::LessUnsigned.into()), &[b, a])
            }
            Tosa::GreaterEqual => Num::apply(
                by_sign(Comparison::LessEqual.into(), Comparison::LessEqualUnsigned.into()),
                &[b, a],
            ),
            Tosa::ArithmeticRightShift if op.flag("round") => {
                (a >> b) + b.gt(0).select((a >> (b - 1)) & 1, 0)
            }
            Tosa::ArithmeticRightShift => a >> b,
            Tosa::Cast => cast(a, element, result)?,
            Tosa::Clamp => clamp(op, a, element)?,
            Tosa::Negate => {
                let (input_zero, output_zero) =
                    (self.zero_point(op, 1, element)?, self.zero_point(op, 2, element)?);
                if element.is_float() {
                    return Ok(-a);
                }
                let wide = |value: Num<'g>| value.cast(sign(element), a.ty().max(ScalarType::I32));
                saturate(wide(input_zero) + wide(output_zero) - wide(a), element, sign(element))?
            }
            _ => self.multiply(op, [a, b], element, result)?,
        })
    }

    fn multiply(
        &mut self,
        op: &Operation,
        factors: [Num<'g>; 2],
        element: Element,
        result: Element,
    ) -> Result<Num<'g>> {
        let widens = element.is_integer() && result.is_integer() && result.bits()? >= element.bits()?;
        ensure!(widens || result == element, Invalid, "the product of {element} values cannot be {result}");
        let ((shift, _), ty) = (self.single(op, 2)?, result.storage()?);
        ensure!(!shift.ty().is_float(), Invalid, "its shift must be an integer");
        let [a, b] = factors.map(|factor| factor.cast(sign(element), ty));
        if ty != ScalarType::I32 {
            require!(
                self,
                shift.eq(0),
                "only a product of i32 may have a shift, but this one of {element} has {shift}"
            );
            return Ok(a * b);
        }
        require!(self, shift.below(shift.like(64)), "its shift is {shift}, but must be in 0 to 63");
        Ok(shift
            .eq(0)
            .select(a * b, Num::apply(Op::ApplyScale { double_round: false }, &[a, b, shift.to(ty).max(1)])))
    }
}

fn cast(value: Num, from: Element, to: Element) -> Result<Num> {
    NUMBER(to).then_some(()).ok_or_else(|| unsupported_type(to))?;
    Ok(match (from.is_float(), to.is_float()) {
        _ if to == Element::BOOL => value.ne(0),
        (true, false) => {
            saturate(value.widened().unary(UnaryOp::RoundEven).cast(sign(to), to.storage()?), to, sign(to))?
        }
        _ => crate::lower::scalar::convert(&[value], from, to, sign(from))?[0],
    })
}

fn clamp<'g>(op: &Operation, value: Num<'g>, element: Element) -> Result<Num<'g>> {
    let ty = value.ty();
    let bound = |name| {
        op.read(name, &format!("a value of {element}"), |bound| match bound {
            Attribute::Number(bound, kind) if kind.is_float() && element.is_float() => {
                Some(Cast::Signed.eval(*bound, ty))
            }
            Attribute::Number(bound, kind) if *kind == element => Some(*bound),
            // Before TOSA 1.0 the bounds were i64, and could lie outside the type.
            _ if element.is_integer() => {
                let (least, greatest) = ty.signed_range();
                let shift = if element.is_unsigned() { least } else { 0 };
                Some(Scalar::from_i64(
                    ty,
                    bound.as_integer()?.clamp(least.wrapping_sub(shift), greatest.saturating_sub(shift)),
                ))
            }
            _ => None,
        })
    };
    let (least, greatest, [min, max]) = (bound("min_val")?, bound("max_val")?, extrema(op, element)?);
    let in_order = if element.is_unsigned() { Comparison::LessEqualUnsigned } else { Comparison::LessEqual };
    ensure!(in_order.eval(least, greatest), Invalid, "its minimum {least} exceeds its maximum {greatest}");
    let [least, greatest] = [least, greatest].map(|bound| value.graph.constant(bound).widened());
    Ok(value.widened().binary(max, least).binary(min, greatest).to(ty))
}
