//! Sparse encodings.

use super::{BRACES, BRACKETS, PARENS, Parser};
use crate::mlir::{AffineExpr, AffineOp, Encoding, Level, LevelCoordinate, LevelFormat};
use crate::{Result, bail, ensure};

impl<'a> Parser<'a> {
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
