//! The parser: the file, its regions, its values, and ops in the generic form.

mod affine;
mod attributes;
mod cursor;
mod custom;
mod encoding;
mod spelling;
mod syntax;
mod types;
mod unknown;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::ops::{Func, MemRef};
use super::{Attribute, Blob, Module, OpKind, Operation, Region, Text, Type, ValueId};
use crate::{Result, Span, bail, ensure, error};

const PARENS: [&str; 2] = ["(", ")"];
const BRACKETS: [&str; 2] = ["[", "]"];
const BRACES: [&str; 2] = ["{", "}"];
const ANGLES: [&str; 2] = ["<", ">"];

/// The bytes at the start of a resource that give its alignment.
const RESOURCE_HEADER: u32 = 4;

struct Parser<'a> {
    source: &'a Arc<Text>,
    text: &'a str,
    position: usize,
    depth: usize,
    type_aliases: FxHashMap<&'a str, Type>,
    attribute_aliases: FxHashMap<&'a str, Attribute>,
    /// The values in scope, by name: several for `%name:2`.
    scope: FxHashMap<&'a str, SmallVec<[ValueId; 2]>>,
    /// Those names in order of definition, to forget them as regions end.
    names: Vec<&'a str>,
    types: Vec<Type>,
    /// The values of constant ops, which older spellings use where attributes are now.
    constants: FxHashMap<ValueId, Attribute>,
    resources: FxHashMap<String, Blob>,
}

/// A name that is about to be given to a value.
#[derive(Clone, Copy)]
struct Name<'a> {
    text: &'a str,
    span: Span,
}

/// A use of a value.
#[derive(Clone, Copy)]
struct Operand {
    value: ValueId,
    span: Span,
}

impl Module {
    /// Parses a program. `path` is what errors call it.
    pub fn parse(path: &str, text: String) -> Result<Self> {
        Self::parse_shared(path, Arc::new(text))
    }

    /// The same, of text that something else holds.
    pub fn parse_shared(path: &str, shared: Arc<dyn AsRef<str> + Send + Sync>) -> Result<Self> {
        let text = (*shared).as_ref();
        ensure!(u32::try_from(text.len()).is_ok(), Limit, "{path} is larger than 4 GiB");
        let breaks = memchr::memchr_iter(b'\n', text.as_bytes()).map(|at| at as u32 + 1);
        let line_starts = [0].into_iter().chain(breaks).collect();
        let source = &Arc::new(Text { path: path.into(), text: shared, line_starts });
        let mut parser = Parser {
            source,
            text: source.as_str(),
            position: 0,
            depth: 0,
            type_aliases: FxHashMap::default(),
            attribute_aliases: FxHashMap::default(),
            scope: FxHashMap::default(),
            names: Vec::new(),
            types: Vec::new(),
            constants: FxHashMap::default(),
            resources: FxHashMap::default(),
        };
        let symbols =
            parser.file().map_err(|error| source.explain(error.at(parser.span_from(parser.position))))?;
        Ok(Self { text: Arc::clone(source), symbols, types: parser.types, resources: parser.resources })
    }
}

/// Gathers the functions and globals among `operations`, and those of the modules among them.
fn collect_symbols(operations: Vec<Operation>, symbols: &mut Vec<Operation>) -> Result<()> {
    for op in operations {
        match op.kind {
            OpKind::Module => {
                op.regions.into_iter().try_for_each(|body| collect_symbols(body.operations, symbols))?
            }
            OpKind::Func(Func::Func) | OpKind::MemRef(MemRef::Global) | OpKind::Unknown => symbols.push(op),
            kind => return Err(error!(Unsupported, "{kind} is not supported outside a function").at(op.span)),
        }
    }
    Ok(())
}

impl<'a> Parser<'a> {
    fn file(&mut self) -> Result<Vec<Operation>> {
        self.eat("\u{feff}");
        let mut operations = Vec::new();
        while !self.rest().is_empty() {
            if self.sees("#") {
                let name = self.name("#")?;
                let attribute = self.expect("=").and_then(|()| self.attribute())?;
                self.attribute_aliases.insert(name, attribute);
            } else if self.sees("!") {
                let name = self.name("!")?;
                self.expect("=")?;
                self.eat("type");
                let ty = self.ty()?;
                self.type_aliases.insert(name, ty);
            } else if self.eat("{-#") {
                self.separated(|parser| parser.metadata(false))?;
                self.expect("#-}")?;
            } else {
                self.operation(&mut operations)?;
            }
        }
        let mut symbols = Vec::new();
        collect_symbols(operations, &mut symbols).map(|()| symbols)
    }

    /// `key: { ... }` or `key: value`, keeping the blobs that are under `builtin`.
    fn metadata(&mut self, is_blob: bool) -> Result<()> {
        let key = self.key()?;
        self.expect(":")?;
        if self.sees("{") {
            self.list(BRACES, |parser| parser.metadata(key == "builtin"))?;
        } else if is_blob {
            let blob = self.hex(RESOURCE_HEADER)?;
            self.resources.insert(key, blob);
        } else {
            self.attribute()?;
        }
        Ok(())
    }

    /// Parses one op, and adds it to `block` in the current spelling.
    fn operation(&mut self, block: &mut Vec<Operation>) -> Result<()> {
        let mut names = Vec::new();
        if self.sees("%") {
            names = self.separated(|parser| {
                Ok((parser.new_name()?, if parser.eat(":") { parser.integer()?.max(0) as usize } else { 1 }))
            })?;
            self.expect("=")?;
        }
        let start = self.start();
        let is_generic = self.sees("\"");
        let name = if is_generic {
            self.raw_string()?
        } else {
            self.word("an op").map(|_| self.span_from(start))?
        };
        let kind = spelling::op_named(self.source.slice(name));
        let mut op = Operation::new(kind.unwrap_or(OpKind::Unknown), name);
        let result_types = match kind {
            _ if is_generic => self.generic_form(&mut op),
            Some(_) => self.custom_form(&mut op),
            None if self.rest().is_empty() => Err(error!(Invalid, "the file ends in the middle of an op")),
            None => Err(self.source.unknown_op(name).with_note(self.source.other_unknown_ops(name))),
        };
        op.results =
            result_types.map_err(|error| error.at(name))?.into_iter().map(|ty| self.new_value(ty)).collect();
        self.location()?;

        let (named, count) =
            (names.iter().fold(0_usize, |sum, (_, n)| sum.saturating_add(*n)), op.results.len());
        if named != count && !names.is_empty() {
            return Err(error!(Invalid, "{} has {count} results, but {named} are named", op.kind).at(name));
        }
        let mut results = op.results.iter().copied();
        for (name, count) in names {
            self.define(name, results.by_ref().take(count).collect())?;
        }
        self.respell(&mut op, block).map_err(|error| error.within(op.kind).at(name))?;
        block.push(op);
        Ok(())
    }

    fn generic_form(&mut self, op: &mut Operation) -> Result<Vec<Type>> {
        let operands = self.list(PARENS, Self::operand)?;
        ensure!(
            !self.sees("["),
            Unsupported,
            "branches between blocks are not supported; use the scf dialect"
        );
        if self.eat("<") {
            op.attributes = self.dictionary()?;
            self.expect(">")?;
        }
        if self.sees("(") {
            op.regions = self.list(PARENS, |parser| parser.region(Vec::new()))?;
        }
        self.optional_attributes(op)?;
        op.operands = operands.iter().map(|operand| operand.value).collect();
        let sizes = op.take("operandSegmentSizes").or_else(|| op.take("operand_segment_sizes"));
        if let Some(sizes) = sizes.as_ref().and_then(Attribute::as_integers) {
            op.groups = sizes.iter().map(|&size| u32::try_from(size).unwrap_or(u32::MAX)).collect();
            let total: u64 = op.groups.iter().map(|&size| u64::from(size)).sum();
            ensure!(
                total == operands.len() as u64,
                Invalid,
                "operandSegmentSizes does not add up to the operands"
            );
        }
        self.expect(":")?;
        self.function_type(&operands)
    }

    /// Reads a function type whose arguments are those of `operands`, and gives its results.
    fn function_type(&mut self, operands: &[Operand]) -> Result<Vec<Type>> {
        let written = self.list(PARENS, Self::ty)?;
        let (count, types) = (operands.len(), written.len());
        ensure!(count == types, Invalid, "there are {count} operands, but {types} operand types");
        operands.iter().zip(&written).try_for_each(|(&operand, ty)| self.check_type(operand, ty))?;
        self.expect("->")?;
        self.result_types()
    }

    fn check_type(&self, operand: Operand, written: &Type) -> Result<()> {
        let (name, defined) = (self.source.slice(operand.span), self.type_of(operand.value));
        match defined == written {
            true => Ok(()),
            false => {
                Err(error!(Invalid, "{name} is used as {written}, but its type is {defined}")
                    .at(operand.span))
            }
        }
    }

    fn optional_attributes(&mut self, op: &mut Operation) -> Result<()> {
        if self.sees("{") {
            op.attributes.extend(self.dictionary()?);
        }
        Ok(())
    }

    fn location(&mut self) -> Result<()> {
        if self.eat("loc") {
            self.expect("(")?;
            self.skip_to_close()?;
        }
        Ok(())
    }

    /// A region whose arguments are either given, or written after a block label.
    fn region(&mut self, mut arguments: Vec<(Name<'a>, Type)>) -> Result<Region> {
        self.expect("{")?;
        if self.sees("^") {
            self.name("^")?;
            if self.sees("(") {
                ensure!(arguments.is_empty(), Invalid, "this region's arguments are already named");
                arguments = self.list(PARENS, Self::argument)?;
            }
            self.expect(":")?;
        }
        let outer_names = self.names.len();
        let mut region = Region::default();
        for (name, ty) in arguments {
            let value = self.new_value(ty);
            region.arguments.push(value);
            self.define(name, [value].into_iter().collect())?;
        }
        while !self.eat("}") {
            ensure!(
                !self.sees("^"),
                Unsupported,
                "a region with several blocks is not supported; use the scf dialect"
            );
            if self.rest().is_empty() {
                return Err(self.expected("`}` to close the region"));
            }
            self.nested(|parser| parser.operation(&mut region.operations))?;
        }
        for name in self.names.drain(outer_names..) {
            self.scope.remove(name);
        }
        Ok(region)
    }

    /// `%name: type`
    fn argument(&mut self) -> Result<(Name<'a>, Type)> {
        let name = self.new_name()?;
        self.expect(":")?;
        Ok((name, self.annotated_type()?))
    }

    /// A type in a signature, with the attributes and location that may follow it.
    fn annotated_type(&mut self) -> Result<Type> {
        let ty = self.ty()?;
        if self.sees("{") {
            self.dictionary()?;
        }
        self.location().map(|()| ty)
    }

    fn new_name(&mut self) -> Result<Name<'a>> {
        let start = self.start();
        Ok(Name { text: self.name("%")?, span: self.span_from(start) })
    }

    fn new_value(&mut self, ty: Type) -> ValueId {
        self.types.push(ty);
        ValueId(self.types.len() as u32 - 1)
    }

    fn define(&mut self, name: Name<'a>, values: SmallVec<[ValueId; 2]>) -> Result<()> {
        if self.scope.insert(name.text, values).is_some() {
            return Err(error!(Invalid, "%{} is defined twice", name.text).at(name.span));
        }
        self.names.push(name.text);
        Ok(())
    }

    fn operand(&mut self) -> Result<Operand> {
        let start = self.start();
        let name = self.name("%")?;
        let mut index = 0;
        if self.text[self.position..].starts_with('#') {
            self.position += 1;
            index = self.integer()? as usize;
        }
        let span = self.span_from(start);
        match self.scope.get(name).and_then(|values| values.get(index)) {
            Some(&value) => Ok(Operand { value, span }),
            None => Err(error!(Invalid, "{} is not defined here", self.source.slice(span)).at(span)),
        }
    }

    fn type_of(&self, value: ValueId) -> &Type {
        &self.types[value.0 as usize]
    }

    fn first_type(&self, operands: &[Operand]) -> Result<Type> {
        let Some(first) = operands.first() else { bail!(Invalid, "an operand is missing") };
        Ok(self.type_of(first.value).clone())
    }
}

impl Operation {
    fn new(kind: OpKind, span: Span) -> Self {
        let (groups, results) = Default::default();
        Self {
            kind,
            span,
            operands: Vec::new(),
            groups,
            results,
            attributes: Vec::new(),
            regions: Vec::new(),
        }
    }
}
