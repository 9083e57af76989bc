//! Affine maps.

use super::{BRACKETS, PARENS, Parser};
use crate::mlir::{AffineExpr, AffineMap, AffineOp};
use crate::{Result, error};

impl<'a> Parser<'a> {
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

    pub(super) fn affine_sum(&mut self, inputs: &[&str]) -> Result<AffineExpr> {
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
}
