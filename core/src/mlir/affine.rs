//! Affine maps, as they are written.

use std::fmt;

use crate::join;

/// `(dimensions)[symbols] -> (results)`
#[derive(Clone, Debug, PartialEq)]
pub struct AffineMap {
    /// How many dimensions it takes.
    pub dimensions: usize,
    /// How many symbols follow them.
    pub symbols: usize,
    /// What it gives.
    pub results: Vec<AffineExpr>,
}

/// One result of an [`AffineMap`].
#[derive(Clone, Debug, PartialEq)]
pub enum AffineExpr {
    /// A dimension or, counted after them, a symbol.
    Input(usize),
    /// A number.
    Constant(i64),
    /// An operation on two expressions.
    Binary(AffineOp, Box<[AffineExpr; 2]>),
}

/// An operation in an [`AffineExpr`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are MLIR's")]
pub enum AffineOp {
    Add,
    Sub,
    Mul,
    FloorDiv,
    CeilDiv,
    Mod,
}

impl AffineOp {
    pub(super) fn spelling(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Sub => "-",
            Self::Mul => "*",
            Self::FloorDiv => "floordiv",
            Self::CeilDiv => "ceildiv",
            Self::Mod => "mod",
        }
    }

    /// The expression `left op right`.
    pub fn of(self, left: AffineExpr, right: AffineExpr) -> AffineExpr {
        AffineExpr::Binary(self, Box::new([left, right]))
    }
}

impl AffineExpr {
    /// Whether input `input` appears in it.
    pub fn uses(&self, input: usize) -> bool {
        match self {
            Self::Input(used) => *used == input,
            Self::Constant(_) => false,
            Self::Binary(_, operands) => operands.iter().any(|operand| operand.uses(input)),
        }
    }
}

impl AffineMap {
    /// The map that picks the listed ones of its `dimensions`.
    pub fn picking(dimensions: usize, picked: impl IntoIterator<Item = usize>) -> Self {
        Self { dimensions, symbols: 0, results: picked.into_iter().map(AffineExpr::Input).collect() }
    }

    /// Whether input `input` appears in a result.
    pub fn uses(&self, input: usize) -> bool {
        self.results.iter().any(|result| result.uses(input))
    }
}

impl fmt::Display for AffineExpr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(input) => write!(f, "d{input}"),
            Self::Constant(value) => write!(f, "{value}"),
            Self::Binary(op, operands) => write!(f, "({} {} {})", operands[0], op.spelling(), operands[1]),
        }
    }
}

impl fmt::Display for AffineMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let inputs = |range: std::ops::Range<usize>| join(range.map(AffineExpr::Input), ", ");
        let (dimensions, all) = (self.dimensions, self.dimensions + self.symbols);
        write!(
            f,
            "({})[{}] -> ({})",
            inputs(0..dimensions),
            inputs(dimensions..all),
            join(&self.results, ", ")
        )
    }
}
