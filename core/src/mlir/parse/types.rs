//! Types.

use std::sync::Arc;

use super::{ANGLES, PARENS, Parser};
use crate::mlir::MAX_RANK;
use crate::mlir::{Attribute, Element, Shaped, Signedness, Type};
use crate::scalar::ScalarType;
use crate::{Result, bail, ensure, error};

const OTHER_FLOATS: &[&str] = &[
    "f80",
    "f128",
    "tf32",
    "f8E5M2",
    "f8E4M3",
    "f8E4M3FN",
    "f8E5M2FNUZ",
    "f8E4M3FNUZ",
    "f8E4M3B11FNUZ",
    "f8E3M4",
    "f8E8M0FNU",
    "f6E2M3FN",
    "f6E3M2FN",
    "f4E2M1FN",
];

impl Element {
    /// The real type that MLIR calls `name`.
    pub fn named(name: &str) -> Option<Element> {
        let integer = |prefix, sign| Some(Element::Integer(name.strip_prefix(prefix)?.parse().ok()?, sign));
        match name {
            "index" => Some(Element::Index),
            "f16" => Some(Element::Float(ScalarType::F16)),
            "bf16" => Some(Element::Float(ScalarType::BF16)),
            "f32" => Some(Element::Float(ScalarType::F32)),
            "f64" => Some(Element::Float(ScalarType::F64)),
            _ => (integer("i", Signedness::Signless))
                .or_else(|| integer("si", Signedness::Signed))
                .or_else(|| integer("ui", Signedness::Unsigned))
                .or_else(|| {
                    OTHER_FLOATS.iter().find(|&&other| other == name).map(|other| Element::Other(other))
                }),
        }
    }
}

pub(super) fn dialect_type(name: &str) -> Option<Type> {
    match name {
        "shape.shape" => Some(Type::Shape),
        "shape.size" => Some(Type::Size),
        "shape.witness" => Some(Type::Witness),
        "shape.value_shape" => Some(Type::ValueShape),
        _ => None,
    }
}

impl<'a> Parser<'a> {
    pub(super) fn ty(&mut self) -> Result<Type> {
        let start = self.start();
        self.nested(|parser| parser.any_type(start)).map_err(|error| error.at(self.span_from(start)))
    }

    fn any_type(&mut self, start: usize) -> Result<Type> {
        if self.sees("(") {
            let arguments = self.list(PARENS, Self::ty)?;
            self.expect("->")?;
            return Ok(Type::Function(Arc::new([arguments, self.result_types()?])));
        }
        if self.sees("!") {
            return self.named_type(start);
        }
        match self.word("a type")? {
            "tensor" => self.shaped(true).map(Type::Tensor),
            "memref" => self.shaped(false).map(Type::MemRef),
            "vector" => self.shaped(false).map(Type::Vector),
            "complex" => Ok(Type::Scalar(match self.list(ANGLES, Self::ty)?[..] {
                [Type::Scalar(Element::Float(part))] => Element::Complex(part),
                _ => Element::Other("complex<i32>"),
            })),
            "tuple" | "none" => self.opaque_type(start),
            name => Element::named(name)
                .map(Type::Scalar)
                .ok_or_else(|| error!(Invalid, "there is no type `{name}`")),
        }
    }

    fn named_type(&mut self, start: usize) -> Result<Type> {
        let name = self.name("!")?;
        if name == "tosa.shape" {
            let [rank @ (0..)] = self.list(ANGLES, Self::integer)?[..] else {
                bail!(Invalid, "expected one rank")
            };
            return Ok(Type::TosaShape(rank as usize));
        }
        match dialect_type(name).or_else(|| self.type_aliases.get(name).cloned()) {
            Some(ty) => Ok(ty),
            None if name.contains('.') => self.opaque_type(start),
            None => bail!(Invalid, "there is no type alias `!{name}`"),
        }
    }

    fn opaque_type(&mut self, start: usize) -> Result<Type> {
        if self.eat("<") {
            self.skip_to_close()?;
        }
        Ok(Type::Opaque(self.source.slice(self.span_from(start)).into()))
    }

    /// One type, or any number in parentheses.
    pub(super) fn result_types(&mut self) -> Result<Vec<Type>> {
        if self.sees("(") { self.list(PARENS, Self::ty) } else { Ok(vec![self.ty()?]) }
    }

    fn shaped(&mut self, has_encoding: bool) -> Result<Arc<Shaped>> {
        self.expect("<")?;
        let mut shape = Some(Vec::new());
        while let Some(extents) = &mut shape {
            if self.eat("*") {
                shape = None;
            } else if self.eat("?") {
                extents.push(None);
            } else if self.sees_number() {
                extents.push(Some(self.integer()?));
            } else {
                break;
            }
            if !self.rest().starts_with('x') {
                return Err(self.expected("`x`"));
            }
            self.position += 1;
        }
        let extents = shape.as_deref().unwrap_or_default();
        ensure!(extents.len() <= MAX_RANK, Limit, "a tensor may have at most {MAX_RANK} dimensions");
        ensure!(extents.iter().flatten().all(|&extent| extent >= 0), Invalid, "an extent cannot be negative");
        let count =
            extents.iter().flatten().try_fold(1_i64, |count, &extent| count.checked_mul(extent.max(1)));
        let element = match self.ty()? {
            Type::Scalar(element) => element,
            Type::Opaque(text) if text.starts_with("!quant") => Element::Other("!quant.uniform"),
            _ => Element::Other("!other.element"),
        };
        let mut encoding = None;
        if !self.eat(",") {
            self.expect(">")?;
        } else if has_encoding {
            if let Attribute::Encoding(sparse) = self.attribute()? {
                let (rank, dimensions) = (extents.len(), sparse.dimensions);
                ensure!(
                    dimensions == rank,
                    Invalid,
                    "the encoding has rank {dimensions}, but the tensor has rank {rank}"
                );
                encoding = Some(sparse);
            }
            self.expect(">")?;
        } else {
            self.skip_to_close()?;
        }
        ensure!(
            count.is_some() || encoding.is_some(),
            Limit,
            "the product of these extents overflows 64 bits"
        );
        Ok(Arc::new(Shaped { shape, element, encoding }))
    }
}
