//! Moving between quantized scales: `rescale`, `apply_scale` and `table`.

use super::saturate;
use crate::lower::Lowerer;
use crate::lower::array::Array;
use crate::lower::build::require;
use crate::lower::num::Num;
use crate::lower::value::{Results, Value, one};
use crate::mlir::{Element, Operation};
use crate::scalar::{Cast, Op, ScalarType};
use crate::{Result, bail, ensure};

fn double_rounds(op: &Operation) -> Result<bool> {
    Ok(op.case("rounding_mode", &["SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND"])? == "DOUBLE_ROUND")
}

/// `value * multiplier / 2^shift`, rounded, as an `I32`.
fn scaled<'g>(value: Num<'g>, multiplier: Num<'g>, shift: Num<'g>, double_round: bool) -> Num<'g> {
    let ty = value.ty().max(ScalarType::I32);
    let [value, multiplier, shift] = [value, multiplier, shift].map(|operand| operand.to(ty));
    if ty == ScalarType::I32 {
        return Num::apply(Op::ApplyScale { double_round }, &[value, multiplier, shift]);
    }
    let second_round = (shift.gt(31) & value.graph.constant(double_round))
        .select(value.ge(0).select(value.like(1 << 30), -1 << 30), 0);
    ((value * multiplier + (value.like(1) << (shift - 1)) + second_round) >> shift).to(ScalarType::I32)
}

impl<'g> Lowerer<'g> {
    pub(super) fn rescale(&mut self, op: &Operation) -> Result<Array<'g>> {
        let (input, result) = (self.array(op, 0)?, self.result_element(op)?);
        ensure!(
            input.element.is_integer() && result.is_integer(),
            Invalid,
            "its input and its result must be integers"
        );
        let ((multipliers, [multiplier_count]), (shifts, [shift_count])) =
            (self.ranked(op, 1)?, self.ranked(op, 2)?);
        let (scale32, double_round) = (op.flag("scale32"), double_rounds(op)?);
        let expected = Element::int(if scale32 { 32 } else { 16 });
        ensure!(
            multipliers.element == expected,
            Invalid,
            "with scale32 = {scale32}, multipliers must be {expected}, not {}",
            multipliers.element
        );
        ensure!(shifts.element == Element::int(8), Invalid, "shifts must be i8, not {}", shifts.element);
        let per_channel = op.flag("per_channel");
        ensure!(input.rank() > 0 || !per_channel, Invalid, "a tensor of rank 0 has no channels");
        let channels = if per_channel { input.shape[input.rank() - 1] } else { self.graph.index(1) };
        require!(
            self,
            multiplier_count.eq(channels) & shift_count.eq(channels),
            "needs {channels} multipliers and shifts, not {multiplier_count} and {shift_count}"
        );

        let sign = |flag, element: Element| {
            if op.flag(flag) || element.is_unsigned() { Cast::Unsigned } else { Cast::Signed }
        };
        let (input_sign, output_sign) =
            (sign("input_unsigned", input.element), sign("output_unsigned", result));
        let is_wide =
            input.ty == ScalarType::I64 || (input.ty == ScalarType::I32 && input_sign == Cast::Unsigned);
        let wide = if is_wide { ScalarType::I64 } else { ScalarType::I32 };
        let input_zero = self.rescale_zero_point(op, 3, input.element, input_sign)?.cast(input_sign, wide);
        let output_zero =
            self.rescale_zero_point(op, 4, result, output_sign)?.cast(output_sign, ScalarType::I32);

        let at = self.outer(&input.shape);
        let channel = [if per_channel { at[at.len() - 1] } else { channels.like(0) }];
        let value = input.at(&at).cast(input_sign, wide) - input_zero;
        let value = scaled(value, multipliers.at(&channel), shifts.at(&channel), double_round && scale32)
            + output_zero;
        self.store(result, &input.shape, &at, saturate(value, result, output_sign)?)
    }

    fn rescale_zero_point(
        &mut self,
        op: &Operation,
        place: usize,
        element: Element,
        sign: Cast,
    ) -> Result<Num<'g>> {
        if element.bits()? != 16 || sign == Cast::Signed {
            return self.zero_point(op, place, element);
        }
        let (value, _) = self.single(op, place)?;
        ensure!(
            value.ty() == ScalarType::I16,
            Invalid,
            "the zero point of {element} values must have 16 bits"
        );
        require!(
            self,
            value.eq(0) | value.eq(1 << 15),
            "the zero point of unsigned 16-bit values must be 0 or 32768"
        );
        Ok(value)
    }

    pub(super) fn apply_scale(&mut self, op: &Operation) -> Results<'g> {
        let integers = self.types(&op.operands).iter().all(|ty| ty.element().is_ok_and(Element::is_integer));
        ensure!(integers && op.operands.len() == 3, Invalid, "needs three integer operands");
        let double_round = if op.has("rounding_mode") { double_rounds(op)? } else { op.flag("double_round") };
        if let [Value::Number(value), Value::Number(multiplier), Value::Number(shift)] =
            &self.values(&op.operands)?[..]
        {
            return one(scaled(value[0], multiplier[0], shift[0], double_round));
        }
        let arrays = [self.array(op, 0)?, self.array(op, 1)?, self.array(op, 2)?];
        let (shape, at) = self.broadcast_operands(op, &arrays)?;
        let [value, multiplier, shift] = [0, 1, 2].map(|place| arrays[place].at(&at[1 + place]));
        one(self.store(ScalarType::I32, &shape, &at[0], scaled(value, multiplier, shift, double_round))?)
    }

    pub(super) fn table(&mut self, op: &Operation) -> Result<Array<'g>> {
        let (input, (table, [len])) = (self.array(op, 0)?, self.ranked(op, 1)?);
        ensure!(
            table.element == input.element,
            Invalid,
            "its input and its table must have one element type"
        );
        let entry = |place: Num<'g>| table.at(&[place]);
        match input.ty {
            ScalarType::I8 => {
                require!(self, len.ge(256), "a table for i8 needs 256 entries, not {len}");
                self.generate(input.element, &input.shape, |at| entry(input.at(at).to(ScalarType::I32) + 128))
            }
            ScalarType::I16 => {
                require!(self, len.eq(513), "a table for i16 needs 513 entries, not {len}");
                self.generate(ScalarType::I32, &input.shape, |at| {
                    let value = input.at(at).to(ScalarType::I32) + 32768;
                    let [base, next] = [0, 1].map(|step| entry((value >> 7) + step).to(ScalarType::I32));
                    (base << 7) + (next - base) * (value & 127)
                })
            }
            _ => bail!(Invalid, "cannot be applied to {}", input.element),
        }
    }
}
