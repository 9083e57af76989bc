//! Turns the spellings of other MLIR versions into MLIR 22's, so that nothing later sees them.

use std::sync::Arc;

use super::Parser;
use crate::mlir::ops::{Arith, Linalg, Tosa};
use crate::mlir::{
    Attribute, BEFORE_TOSA_1, Blob, Element, Elements, ElementsData, OpKind, Operation, Shaped, Type,
};
use crate::scalar::Scalar;
use crate::{Result, error};

/// The op that `name` means in any version.
pub(super) fn op_named(name: &str) -> Option<OpKind> {
    OpKind::named(match name {
        "module" => "builtin.module",
        "func" | "builtin.func" => "func.func",
        "return" | "std.return" => "func.return",
        "call" | "std.call" => "func.call",
        "constant" | "std.constant" => "arith.constant",
        "arith.maxf" => "arith.maximumf",
        "arith.minf" => "arith.minimumf",
        "math.abs" => "math.absf",
        "bufferization.to_memref" => "bufferization.to_buffer",
        "tensor.pack" => "linalg.pack",
        "tensor.unpack" => "linalg.unpack",
        "tosa.div" | "tosa.int_div" => "tosa.intdiv",
        "tosa.reduce_prod" => "tosa.reduce_product",
        current => current,
    })
}

/// An op being rewritten, and the block that takes the constants it now needs.
struct Upgrade<'a, 'text> {
    parser: &'a mut Parser<'text>,
    op: &'a mut Operation,
    block: &'a mut Vec<Operation>,
}

impl Parser<'_> {
    pub(super) fn respell(&mut self, op: &mut Operation, block: &mut Vec<Operation>) -> Result<()> {
        let count = op.operands.len() as u32;
        match op.kind {
            OpKind::Tosa(kind) => Upgrade { parser: self, op, block }.tosa(kind)?,
            // These ops' generic form has no operandSegmentSizes.
            OpKind::Linalg(Linalg::Reduce) if op.groups.is_empty() => op.groups.extend([count / 2; 2]),
            OpKind::Linalg(Linalg::Unpack) if op.groups.is_empty() && count >= 2 => {
                op.groups.extend([1, 1, count - 2])
            }
            OpKind::Linalg(Linalg::Map | Linalg::Transpose | Linalg::Broadcast | Linalg::Softmax)
                if op.groups.is_empty() && count >= 1 =>
            {
                op.groups.extend([count - 1, 1]);
            }
            _ => {}
        }
        if let (OpKind::Arith(Arith::Constant) | OpKind::Tosa(Tosa::Const), &[result]) =
            (op.kind, &op.results[..])
            && let Some(value @ Attribute::Elements(_)) = op.attribute("values").or(op.attribute("value"))
        {
            self.constants.insert(result, value.clone());
        }
        Ok(())
    }
}

impl Upgrade<'_, '_> {
    /// Before TOSA 1.0, shapes, zero points and scales were attributes, and not operands.
    fn tosa(&mut self, kind: Tosa) -> Result<()> {
        match (kind, self.op.operands.len()) {
            (Tosa::Const | Tosa::ConstShape, _) => self.rename("value", "values"),
            (Tosa::Clamp, _) if self.op.has("min_int") => {
                let suffix = if self.element(0)?.is_float() { "fp" } else { "int" };
                self.rename(&format!("min_{suffix}"), "min_val");
                self.rename(&format!("max_{suffix}"), "max_val");
            }
            (
                Tosa::Conv2d
                | Tosa::Conv3d
                | Tosa::DepthwiseConv2d
                | Tosa::TransposeConv2d
                | Tosa::FullyConnected,
                3,
            ) => {
                self.zero_points([("input_zp", 0), ("weight_zp", 1)])?;
            }
            (Tosa::MatMul, 2) => self.zero_points([("a_zp", 0), ("b_zp", 1)])?,
            (Tosa::AvgPool2d | Tosa::Negate, 1) => self.zero_points([("input_zp", 0), ("output_zp", 0)])?,
            (Tosa::Mul, 2) => self.push_tensor(Element::int(8), &[self.op.integer("shift").unwrap_or(0)])?,
            (Tosa::Reshape, 1) => self.push_shapes(&["new_shape"])?,
            (Tosa::Slice, 1) => self.push_shapes(&["start", "size"])?,
            (Tosa::Tile, 1) => self.push_shapes(&["multiples"])?,
            (Tosa::Resize, 1) => self.push_shapes(&["scale", "offset", "border"])?,
            (Tosa::Pad, 2) => self.zero_points([("input_zp", 0)])?,
            (Tosa::Transpose, 2) => {
                let perms = self.op.operands.pop().and_then(|perms| self.parser.constants.get(&perms));
                self.op.set(
                    "perms",
                    perms
                        .cloned()
                        .ok_or_else(|| error!(Unsupported, "the permutation must be a constant"))?,
                );
            }
            (Tosa::Rescale, 1) => self.rescale()?,
            _ => {}
        }
        self.op.groups.clear();
        Ok(())
    }

    fn rescale(&mut self) -> Result<()> {
        let multiplier = Element::int(if self.op.flag("scale32") { 32 } else { 16 });
        self.push_tensor(multiplier, &self.op.integers("multiplier")?)?;
        self.push_tensor(Element::int(8), &self.op.integers("shift")?)?;
        let output = self.op.results.first().ok_or_else(|| error!(Invalid, "the result is missing"))?;
        let output = self.parser.type_of(*output).element()?;
        self.push_tensor(self.element(0)?, &[self.op.integer("input_zp")?])?;
        self.push_tensor(output, &[self.op.integer("output_zp")?])?;
        let mode = if self.op.flag("double_round") { "DOUBLE_ROUND" } else { "SINGLE_ROUND" };
        self.op.set("rounding_mode", Attribute::String(mode.into()));
        Ok(())
    }

    fn element(&self, operand: usize) -> Result<Element> {
        self.parser.type_of(self.op.operand(operand)?).element()
    }

    fn rename(&mut self, old: &str, new: &str) {
        if let Some(attribute) = self.op.take(old) {
            self.op.set(new, attribute);
        }
    }

    /// Adds each field of `quantization_info` as an operand, with the element type of another.
    fn zero_points<const N: usize>(&mut self, fields: [(&str, usize); N]) -> Result<()> {
        let info = match self.op.take("quantization_info") {
            Some(Attribute::Dictionary(info)) => info,
            _ => Vec::new(),
        };
        fields.into_iter().try_for_each(|(name, like)| {
            let value = info.iter().find(|(key, _)| key == name).and_then(|(_, value)| value.as_integer());
            self.push_tensor(self.element(like)?, &[value.unwrap_or(0)])
        })
    }

    fn push_shapes(&mut self, names: &[&str]) -> Result<()> {
        names.iter().try_for_each(|name| {
            let extents = self.op.integers(name)?;
            self.op.take(name);
            self.push_constant(Tosa::ConstShape, Element::Index, &extents)
        })
    }

    fn push_tensor(&mut self, element: Element, values: &[i64]) -> Result<()> {
        self.push_constant(Tosa::Const, element, values)
    }

    fn push_constant(&mut self, kind: Tosa, element: Element, values: &[i64]) -> Result<()> {
        let storage = element.storage()?;
        let data =
            ElementsData::Dense(Blob::of(values.iter().map(|&value| Scalar::from_i64(storage, value))));
        let ty = Type::Tensor(Arc::new(Shaped::fixed([values.len() as i64], element)));
        let result = self.parser.new_value(if kind == Tosa::Const {
            ty.clone()
        } else {
            Type::TosaShape(values.len())
        });
        let mut constant = Operation::new(OpKind::Tosa(kind), self.op.span);
        constant.set("values", Attribute::Elements(Arc::new(Elements { ty, data })));
        constant.results.push(result);
        self.block.push(constant);
        self.op.operands.push(result);
        self.op.set(BEFORE_TOSA_1, Attribute::Unit);
        Ok(())
    }
}
