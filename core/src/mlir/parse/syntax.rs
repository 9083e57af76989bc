//! Reads an op's custom form by following its row's syntax, which [`ops`](crate::mlir::ops) describes.

use super::types::dialect_type;
use super::{BRACKETS, Operand, Parser};
use crate::Result;
use crate::mlir::{Attribute, DYNAMIC, Element, Operation, Type};

/// An op while its custom form is being read.
pub(super) struct Draft<'op> {
    pub op: &'op mut Operation,
    pub groups: [Vec<Operand>; 5],
    pub results: Vec<Type>,
}

/// Splits `mixed1` into its name and its group.
fn with_group(piece: &str) -> (&str, Option<usize>) {
    let name = piece.trim_end_matches(|last: char| last.is_ascii_digit());
    (name, piece[name.len()..].parse().ok())
}

impl Parser<'_> {
    /// Fills in `op`, and gives its result types.
    pub(super) fn custom_form(&mut self, op: &mut Operation) -> Result<Vec<Type>> {
        let mut pieces = op.kind.syntax().split(' ').peekable();
        let mut draft = Draft { op, groups: Default::default(), results: Vec::new() };
        while let Some(piece) = pieces.next() {
            if piece != "<<" {
                self.piece(piece, &mut draft)?;
            } else if !pieces.peek().is_some_and(|first| self.sees(first)) {
                pieces.find(|&piece| piece == ">>");
            }
        }
        draft.op.groups = draft.groups.iter().map(|group| group.len() as u32).collect();
        draft.op.operands = draft.groups.iter().flatten().map(|operand| operand.value).collect();
        Ok(draft.results)
    }

    pub(super) fn piece(&mut self, piece: &str, draft: &mut Draft) -> Result<()> {
        if let Some(name) = piece.strip_prefix('#') {
            return self.custom_piece(name, draft);
        }
        if let Some((kind, name)) = piece.split_once('@') {
            let attribute = match with_group(kind) {
                ("mixed", Some(group)) => self.mixed_list(BRACKETS, &mut draft.groups[group])?,
                ("word", _) if self.sees_number() => Attribute::integer(self.integer()?),
                ("word", _) => Attribute::String(self.key()?),
                _ => self.attribute()?,
            };
            draft.op.set(name, attribute);
            return Ok(());
        }
        if let Some(derived) = piece.strip_prefix("r=") {
            draft.results.push(self.derived_type(derived, draft)?);
            return Ok(());
        }
        match (with_group(piece.trim_end_matches('*')), piece) {
            (("%", Some(group)), _) if piece.ends_with('*') => self.operand_list(&mut draft.groups[group])?,
            (("%", Some(group)), _) => draft.groups[group].push(self.operand()?),
            (("t", Some(group)), _) => self.types_of(&draft.groups[group])?,
            (_, "r") => draft.results.push(self.ty()?),
            (_, "r*") => draft.results.extend(self.result_types()?),
            (_, "r*?") if self.eat("->") => draft.results.extend(self.arrow_types()?),
            (_, "r*?" | ">>") => {}
            (_, "all") => {
                let ty = self.ty()?;
                draft.groups.iter().flatten().try_for_each(|&operand| self.check_type(operand, &ty))?;
            }
            (_, "fn") => draft.results = self.function_type(&draft.groups.concat())?,
            (_, "attrs") => self.optional_attributes(draft.op)?,
            (_, "region") => draft.op.regions.push(self.region(Vec::new())?),
            (_, ":") => self.optional_attributes(draft.op).and_then(|()| self.expect(":"))?,
            (_, literal) => self.expect(literal)?,
        }
        Ok(())
    }

    /// Follows several pieces.
    pub(super) fn pieces(&mut self, pieces: &str, draft: &mut Draft) -> Result<()> {
        pieces.split(' ').try_for_each(|piece| self.piece(piece, draft))
    }

    fn derived_type(&self, derived: &str, draft: &Draft) -> Result<Type> {
        let named =
            derived.strip_prefix('!').and_then(dialect_type).or(Element::named(derived).map(Type::Scalar));
        if let Some(ty) = named {
            return Ok(ty);
        }
        let (how, group) = with_group(derived);
        let ty = self.first_type(&draft.groups[group.unwrap_or(0)])?;
        Ok(match (how, &ty) {
            ("bool", _) => ty.with_element(Element::BOOL),
            ("element", Type::Scalar(Element::Complex(part))) => Type::Scalar(Element::Float(*part)),
            ("element", _) => Type::Scalar(ty.element()?),
            _ => ty,
        })
    }

    /// The types after `->`. Structured ops allow several without parentheses.
    fn arrow_types(&mut self) -> Result<Vec<Type>> {
        if self.sees("(") { self.result_types() } else { self.separated(Self::ty) }
    }

    /// Operands with commas between them, or none.
    pub(super) fn operand_list(&mut self, group: &mut Vec<Operand>) -> Result<()> {
        if self.sees("%") {
            group.extend(self.separated(Self::operand)?);
        }
        Ok(())
    }

    /// The types of `operands`, with commas between them.
    pub(super) fn types_of(&mut self, operands: &[Operand]) -> Result<()> {
        for (index, &operand) in operands.iter().enumerate() {
            if index > 0 {
                self.expect(",")?;
            }
            let ty = self.ty()?;
            self.check_type(operand, &ty)?;
        }
        Ok(())
    }

    /// A list of numbers and operands. The operands go to `group`, and leave [`DYNAMIC`] in the list.
    pub(super) fn mixed_list(&mut self, brackets: [&str; 2], group: &mut Vec<Operand>) -> Result<Attribute> {
        let numbers = self.list(brackets, |parser| {
            if !parser.sees("%") {
                return parser.integer();
            }
            group.push(parser.operand()?);
            Ok(DYNAMIC)
        })?;
        Ok(Attribute::integers(numbers))
    }
}
