//! MLIR as it is written: text in, a generic SSA [`Module`] out.
//!
//! The parser checks what can be checked without knowing what an op means: syntax, that values are
//! defined once and before use, and that they are used with their own types. Spellings of other MLIR
//! versions become the current one here. Each op's own rules are checked as it is lowered.

mod affine;
mod attribute;
mod encoding;
pub mod ops;
mod parse;
mod print;
mod types;

use std::sync::Arc;

pub use affine::{AffineExpr, AffineMap, AffineOp};
pub use attribute::{Attribute, Blob, Elements, ElementsData};
pub use encoding::{Encoding, Level, LevelCoordinate, LevelFormat};
pub use ops::OpKind;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
pub use types::{Element, Shaped, Signedness, Type};

use crate::{Error, Result, Span, bail, error};

/// What MLIR stores in a list of static sizes where the size is an operand.
pub const DYNAMIC: i64 = i64::MIN;

/// The most dimensions that a tensor may have.
pub const MAX_RANK: usize = 32;

/// The attribute that marks a TOSA op written as before 1.0, when MLIR did not verify sizes.
pub const BEFORE_TOSA_1: &str = "tensel.before_tosa_1";

/// A program's text, and the name that errors give it.
pub struct Text {
    path: String,
    text: Arc<dyn AsRef<str> + Send + Sync>,
    line_starts: Vec<u32>,
}

impl std::fmt::Debug for Text {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.path)
    }
}

impl Text {
    fn as_str(&self) -> &str {
        (*self.text).as_ref()
    }
    /// Makes `error` quote the line that it points at.
    pub fn explain(&self, error: Error) -> Error {
        error.quoting(&self.path, self.as_str())
    }

    /// The line that `span` starts on, counted from 1.
    pub fn line(&self, span: Span) -> usize {
        self.line_starts.partition_point(|&start| start <= span.start)
    }

    /// The text of `span`.
    pub fn slice(&self, span: Span) -> &str {
        &self.as_str()[span.start as usize..span.end as usize]
    }
}

/// A parsed program.
#[derive(Debug)]
pub struct Module {
    /// What it was parsed from.
    pub text: Arc<Text>,
    /// Its functions and globals, with those of nested modules.
    pub symbols: Vec<Operation>,
    types: Vec<Type>,
    resources: FxHashMap<String, Blob>,
}

/// An SSA value: an op's result or a region's argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ValueId(u32);

/// One operation, in the generic form.
#[derive(Clone, Debug)]
pub struct Operation {
    /// Which op it is.
    pub kind: OpKind,
    /// Its name in the text.
    pub span: Span,
    /// All its operands.
    pub operands: Vec<ValueId>,
    /// How many operands are in each group, for the ops that have several lists of them.
    pub groups: SmallVec<[u32; 6]>,
    /// Its results.
    pub results: SmallVec<[ValueId; 2]>,
    /// Its attributes and properties.
    pub attributes: Vec<(String, Attribute)>,
    /// Its regions.
    pub regions: Vec<Region>,
}

/// A region of one block, or an empty one.
#[derive(Clone, Debug, Default)]
pub struct Region {
    /// The block's arguments.
    pub arguments: Vec<ValueId>,
    /// Its operations, the terminator included where one was written.
    pub operations: Vec<Operation>,
}

impl Module {
    /// The type of a value.
    pub fn type_of(&self, value: ValueId) -> &Type {
        &self.types[value.0 as usize]
    }

    /// The function or global called `name`.
    pub fn symbol(&self, name: &str) -> Result<&Operation> {
        let found = self.symbols.iter().find(|op| op.symbol_name() == name);
        found.ok_or_else(|| error!(Invalid, "there is no @{name}"))
    }

    /// The functions that have a body.
    pub fn functions(&self) -> impl Iterator<Item = &Operation> {
        self.symbols.iter().filter(|op| op.kind == OpKind::Func(ops::Func::Func) && op.has_body())
    }

    /// The function to run: the one named, else `@main`, else the only public one.
    pub fn entry(&self, name: Option<&str>) -> Result<&Operation> {
        let wanted = name.map_or("main", |name| name.trim_start_matches('@'));
        if let Some(function) = self.functions().find(|op| op.symbol_name() == wanted) {
            return Ok(function);
        }
        let is_public = |op: &&Operation| !matches!(op.string("sym_visibility"), Ok("private" | "nested"));
        let public: Vec<&Operation> = self.functions().filter(is_public).collect();
        let names = crate::join(public.iter().map(|op| format!("@{}", op.symbol_name())), ", ");
        match (name, &public[..]) {
            (None, [only]) => Ok(only),
            (_, []) => bail!(Input, "the program has no public function"),
            (None, _) => bail!(Input, "the program has no @main; name one of its functions: {names}"),
            (Some(_), _) => bail!(Input, "the program has no function @{wanted}; it has {names}"),
        }
    }

    /// The bytes of a `dense_resource`.
    pub fn resource(&self, name: &str) -> Result<&Blob> {
        self.resources.get(name).ok_or_else(|| match name {
            "__elided__" => error!(Invalid, "the weights were elided when this file was printed; export it again without a limit on large constants"),
            _ => error!(Invalid, "the file's dialect_resources have no `{name}`"),
        })
    }
}

impl Operation {
    /// The operands of one group.
    pub fn group(&self, group: usize) -> &[ValueId] {
        let start: u32 = self.groups.iter().take(group).sum();
        let count = self.groups.get(group).copied().unwrap_or(0);
        &self.operands[start as usize..][..count as usize]
    }

    /// Operand `index`.
    pub fn operand(&self, index: usize) -> Result<ValueId> {
        let count = self.operands.len();
        self.operands.get(index).copied().ok_or_else(|| error!(Invalid, "needs more than {count} operands"))
    }

    /// Region `index`.
    pub fn region(&self, index: usize) -> Result<&Region> {
        self.regions.get(index).ok_or_else(|| error!(Invalid, "a region is missing"))
    }

    /// Whether its first region has anything in it.
    pub fn has_body(&self) -> bool {
        self.regions.first().is_some_and(|region| !region.operations.is_empty())
    }

    /// The name of a function or global.
    pub fn symbol_name(&self) -> &str {
        self.string("sym_name").unwrap_or_default()
    }

    /// Calls `visit` on this op and every op inside it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Operation)) {
        visit(self);
        self.regions.iter().flat_map(|region| &region.operations).for_each(|op| op.walk(visit));
    }
}
