//! Every op that the parser knows: one table row each, with its name and its custom syntax.
//!
//! A syntax is a list of these pieces. Operands are in numbered groups, in the generic form's order.
//!
//! | Piece | Reads |
//! | --- | --- |
//! | `%0`, `%0*` | one operand of group 0, or a list |
//! | `t0` | the types of group 0's operands |
//! | `r`, `r*`, `r*?` | a result type; a list, perhaps in parentheses; a list after `->`, if there is one |
//! | `r=0`, `r=element0`, `r=bool0`, `r=TYPE` | nothing: the result has group 0's type, its element's, its shape with `i1`, or that type |
//! | `all` | the one type of every operand |
//! | `fn` | a function type: all operands, then all results |
//! | `@name`, `word@name` | an attribute; a bare word or integer |
//! | `mixed0@name` | `[4, %n]`: numbers go to the attribute, operands to group 0 |
//! | `attrs`, `region` | an attribute dictionary, if there is one; a region |
//! | `<< ... >>` | the pieces inside, if the first, a literal, is there |
//! | `#name` | a piece that has a function of its own, in `parse::custom` |
//! | anything else | itself; an attribute dictionary may come before a `:` |

mod linalg;
mod scalar;
mod structure;
mod tosa;

use std::fmt;
use std::sync::LazyLock;

pub use linalg::{Linalg, NAMED_OPS, NamedBody, NamedOp};
use rustc_hash::FxHashMap;
pub use scalar::{Arith, Complex, Math};
pub use structure::{Affine, Bufferization, Cf, Func, MemRef, Scf, Shape, SparseTensor, Tensor, Vector};
pub use tosa::Tosa;

/// Defines a dialect's enum from rows of `Variant "name" syntax`.
macro_rules! dialect {
    ($dialect:ident $prefix:literal { $($variant:ident $name:literal $syntax:expr,)+ }) => {
        #[doc = concat!("The ops of the `", $prefix, "` dialect.")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $dialect {
            $(#[doc = concat!("`", $prefix, ".", $name, "`")] $variant,)+
        }

        impl $dialect {
            pub(super) const ALL: &[Self] = &[$(Self::$variant,)+];

            pub(super) fn row(self) -> (&'static str, &'static str) {
                match self {
                    $(Self::$variant => (concat!($prefix, ".", $name), $syntax),)+
                }
            }
        }
    };
}
use dialect;

macro_rules! op_kinds {
    ($($dialect:ident),+) => {
        /// Which op an [`Operation`](super::Operation) is.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum OpKind {
            $(#[doc = concat!("One of [`", stringify!($dialect), "`].")] $dialect($dialect),)+
            /// One of linalg's named ops.
            Named(&'static NamedOp),
            /// `builtin.module`
            Module,
            /// An op in the generic form that has no row.
            Unknown,
        }

        impl OpKind {
            /// Every op that has a row.
            pub fn all() -> impl Iterator<Item = Self> {
                let named = NAMED_OPS.iter().map(Self::Named);
                named$(.chain($dialect::ALL.iter().map(|&op| Self::$dialect(op))))+.chain([Self::Module])
            }

            fn row(self) -> (&'static str, &'static str) {
                match self {
                    $(Self::$dialect(op) => op.row(),)+
                    Self::Named(op) => (op.name, linalg::NAMED),
                    Self::Module => ("builtin.module", "#module"),
                    Self::Unknown => ("an unknown op", ""),
                }
            }
        }
    };
}
op_kinds!(
    Affine,
    Arith,
    Bufferization,
    Cf,
    Complex,
    Func,
    Linalg,
    Math,
    MemRef,
    Scf,
    Shape,
    SparseTensor,
    Tensor,
    Tosa,
    Vector
);

impl OpKind {
    /// The op with this full name.
    pub fn named(name: &str) -> Option<Self> {
        static BY_NAME: LazyLock<FxHashMap<&str, OpKind>> =
            LazyLock::new(|| OpKind::all().map(|op| (op.name(), op)).collect());
        BY_NAME.get(name).copied()
    }

    /// Its full name.
    pub fn name(self) -> &'static str {
        self.row().0
    }

    pub(super) fn syntax(self) -> &'static str {
        self.row().1
    }

    /// Whether it ends a region.
    pub fn is_terminator(self) -> bool {
        matches!(
            self,
            Self::Func(Func::Return)
                | Self::Linalg(Linalg::Yield)
                | Self::Scf(Scf::Yield | Scf::Condition | Scf::InParallel)
                | Self::Shape(Shape::Yield | Shape::AssumingYield)
                | Self::SparseTensor(SparseTensor::Yield)
                | Self::Tensor(Tensor::Yield)
                | Self::Tosa(Tosa::Yield)
        )
    }
}

impl fmt::Display for OpKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The syntax of every op that hands values to its parent.
const YIELD: &str = "attrs %0* << : t0 >>";
/// The syntax of a conversion.
const CAST: &str = "%0 #flags : t0 to r";
