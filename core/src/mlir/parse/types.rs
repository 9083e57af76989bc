//! Types, affine maps and sparse encodings.

use std::sync::Arc;

use super::{ANGLES, BRACES, BRACKETS, PARENS, Parser};
use crate::mlir::MAX_RANK;
use crate::mlir::{
    AffineExpr, AffineMap, AffineOp, Attribute, Element, Encoding, Level, LevelCoordinate, LevelFormat,
    Shaped, Signedness, Type,
};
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

    /// `(d0, d1)[s0] -> (...)`
    pub(super) fn affine_map(&mut self) -> Result<AffineMap> {
        let mut inputs = self.list(PARENS, |parser| parser.word("a dimension's name"))?;
        let dimensions = inputs.len();
        if self.sees("[") {
            inputs.extend(self.list(BRACKETS, |parser| parser.word("a symbol's name"))?);
        }
        self.expect("->")?;
        let results = self.list(PARENS, |parser| parser.affine_sum(&inputs))?;
        Ok(AffineMap { dimensions, symbols: inputs.len() - dimensions, results })
    }

    fn affine_sum(&mut self, inputs: &[&str]) -> Result<AffineExpr> {
        use AffineOp::{Add, CeilDiv, FloorDiv, Mod, Mul, Sub};
        self.affine_chain(&[Add, Sub], |parser| {
            parser.affine_chain(&[Mul, FloorDiv, CeilDiv, Mod], |parser| parser.affine_operand(inputs))
        })
    }

    fn affine_chain(
        &mut self,
        ops: &[AffineOp],
        operand: impl Fn(&mut Self) -> Result<AffineExpr>,
    ) -> Result<AffineExpr> {
        let depth = self.depth;
        let mut chain = operand(self)?;
        while let Some(op) = ops.iter().find(|op| self.eat(op.spelling())) {
            self.deepen()?;
            chain = op.of(chain, operand(self)?);
        }
        self.depth = depth;
        Ok(chain)
    }

    fn affine_operand(&mut self, inputs: &[&str]) -> Result<AffineExpr> {
        let start = self.start();
        if self.eat("(") {
            let inner = self.nested(|parser| parser.affine_sum(inputs))?;
            return self.expect(")").map(|()| inner);
        }
        if self.eat("-") {
            return Ok(match self.nested(|parser| parser.affine_operand(inputs))? {
                AffineExpr::Constant(value) => AffineExpr::Constant(value.wrapping_neg()),
                other => AffineOp::Mul.of(other, AffineExpr::Constant(-1)),
            });
        }
        if self.sees_number() {
            return self.integer().map(AffineExpr::Constant);
        }
        let name = self.word("an affine expression")?;
        let input = inputs.iter().position(|&input| input == name).map(AffineExpr::Input);
        input.ok_or_else(|| {
            error!(Invalid, "the map has no dimension or symbol `{name}`").at(self.span_from(start))
        })
    }

    /// `<{ map = ..., posWidth = ... }>`, or the fields of MLIR 16 and before.
    pub(super) fn encoding(&mut self) -> Result<Encoding> {
        let mut encoding =
            Encoding { dimensions: 0, levels: Vec::new(), position_width: 0, coordinate_width: 0 };
        let mut order = None;
        self.expect("<")?;
        self.list(BRACES, |parser| {
            if parser.sees("}") {
                return Ok(());
            }
            let key = parser.word("a field of the encoding")?;
            parser.expect("=")?;
            let width = |parser: &mut Self| Ok(u32::try_from(parser.integer()?).unwrap_or(u32::MAX));
            match key {
                "map" => {
                    let names = parser.list(PARENS, Self::encoding_dimension)?;
                    parser.expect("->")?;
                    encoding.dimensions = names.len();
                    encoding.levels = parser.list(PARENS, |parser| parser.level(&names))?;
                }
                "dimLevelType" | "lvlTypes" => {
                    let formats = parser.list(BRACKETS, Self::string)?;
                    encoding.dimensions = formats.len();
                    encoding.levels = formats.iter().enumerate().map(quoted_level).collect::<Result<_>>()?;
                }
                "dimOrdering" | "dimToLvl" => order = parser.attribute()?.as_map().cloned(),
                "posWidth" | "pointerBitWidth" => encoding.position_width = width(parser)?,
                "crdWidth" | "indexBitWidth" => encoding.coordinate_width = width(parser)?,
                "explicitVal" | "implicitVal" => drop(parser.attribute()?),
                _ => bail!(Invalid, "a sparse encoding has no field `{key}`"),
            }
            Ok(())
        })?;
        self.expect(">")?;
        if let Some(order) = order {
            ensure!(
                order.results.len() == encoding.levels.len(),
                Invalid,
                "the ordering must have one result for each level"
            );
            encoding.dimensions = order.dimensions;
            for (level, expr) in encoding.levels.iter_mut().zip(&order.results) {
                (level.dimension, level.coordinate) = level_coordinate(expr)?;
            }
        }
        encoding.verify().map(|()| encoding)
    }

    /// A dimension's name. A slice is stored like any other tensor, so its bounds are not kept.
    fn encoding_dimension(&mut self) -> Result<&'a str> {
        let name = self.word("a dimension's name")?;
        if self.eat(":") {
            self.attribute()?;
        }
        Ok(name)
    }

    fn level(&mut self, dimensions: &[&str]) -> Result<Level> {
        let (dimension, coordinate) = level_coordinate(&self.affine_sum(dimensions)?)?;
        self.expect(":")?;
        let format = match self.word("a level format")? {
            "structured" => match self.list(BRACKETS, Self::integer)?[..] {
                [kept, size] if coordinate == LevelCoordinate::InBlock(size) => LevelFormat::Structured(kept),
                _ => bail!(Invalid, "a structured[n, m] level must index `d mod m`"),
            },
            name => level_format(name)?,
        };
        let mut level = Level { coordinate, ..Level::new(dimension, format) };
        if self.sees("(") {
            self.list(PARENS, |parser| set_property(&mut level, parser.word("a level property")?))?;
        }
        Ok(level)
    }
}

fn level_coordinate(expr: &AffineExpr) -> Result<(usize, LevelCoordinate)> {
    match expr {
        AffineExpr::Input(dimension) => return Ok((*dimension, LevelCoordinate::Whole)),
        AffineExpr::Binary(op, operands) => match (op, &**operands) {
            (AffineOp::FloorDiv, &[AffineExpr::Input(d), AffineExpr::Constant(size)]) => {
                return Ok((d, LevelCoordinate::Block(size)));
            }
            (AffineOp::Mod, &[AffineExpr::Input(d), AffineExpr::Constant(size)]) => {
                return Ok((d, LevelCoordinate::InBlock(size)));
            }
            _ => {}
        },
        AffineExpr::Constant(_) => {}
    }
    bail!(Invalid, "a level must index `d`, `d floordiv n` or `d mod n`, not {expr}")
}

fn level_format(name: &str) -> Result<LevelFormat> {
    Ok(match name {
        "dense" => LevelFormat::Dense,
        "batch" => LevelFormat::Batch,
        "compressed" => LevelFormat::Compressed,
        "loose_compressed" => LevelFormat::LooseCompressed,
        "singleton" => LevelFormat::Singleton,
        _ => bail!(Invalid, "there is no level format `{name}`"),
    })
}

fn set_property(level: &mut Level, property: &str) -> Result<()> {
    match property {
        "nonunique" | "nu" => level.unique = false,
        "nonordered" | "no" => level.ordered = false,
        "soa" => level.separate = true,
        _ => bail!(Invalid, "there is no level property `{property}`"),
    }
    Ok(())
}

/// A level as MLIR 16 wrote it: `"compressed-nu"`.
fn quoted_level((dimension, text): (usize, &String)) -> Result<Level> {
    let mut words = text.split(['-', '_']);
    let mut level = Level::new(dimension, level_format(words.next().unwrap_or_default())?);
    words.try_for_each(|property| set_property(&mut level, property)).map(|()| level)
}
