//! The pieces of custom syntax that a row cannot spell out: mostly those that name a region's arguments.

use std::sync::Arc;

use super::syntax::Draft;
use super::{Name, Operand, PARENS, Parser};
use crate::mlir::ops::{Arith, Linalg};
use crate::mlir::{Attribute, Element, OpKind, Operation, Region, Type};
use crate::{Result, bail};

/// Words that an op may carry, none of which changes what tensel computes.
const FLAGS: &[&str] = &[
    "fastmath",
    "overflow",
    "exact",
    "nneg",
    "to_nearest_even",
    "restrict",
    "writable",
    "read_only",
    "nofold",
    "hasInserts",
    "no_inline",
    "unique",
];

type Arguments<'a> = Vec<(Name<'a>, Type)>;

impl<'a> Parser<'a> {
    pub(super) fn custom_piece(&mut self, name: &str, draft: &mut Draft) -> Result<()> {
        match name {
            "flags" => self.flags(),
            "properties" => self.properties(draft.op),
            "typed_by_value" => typed_by_value(draft),
            "select_types" => self.select_types(draft),
            "buffer_types" | "tensor_of_buffer" => self.buffer_types(name == "buffer_types", draft),
            "module" => self.module(draft),
            "function" => self.function(draft.op),
            "global" => self.global(draft),
            "for" => self.for_loop(draft),
            "forall" => self.forall(draft),
            "while" => self.while_head(draft),
            "cond_if" => self.cond_if(draft),
            "else" => self.region_unless(|parser| !parser.eat("else"), draft.op).map(drop),
            "left_case" => self.binary_case("left_identity", draft.op),
            "right_case" => self.binary_case("right_identity", draft.op),
            "operands" => self.structured_operands(draft),
            "destinations" => {
                let types = draft.groups[1].iter().map(|operand| self.type_of(operand.value));
                draft.results.extend(types.filter(|ty| matches!(ty, Type::Tensor(_))).cloned());
                Ok(())
            }
            "trait" => match self.attribute()? {
                Attribute::Dictionary(fields) => {
                    draft.op.attributes.extend(fields);
                    Ok(())
                }
                _ => bail!(Invalid, "expected a dictionary with indexing_maps and iterator_types"),
            },
            "generic_attrs" if self.eat("attrs") => self.pieces("= attrs", draft),
            "generic_attrs" => Ok(()),
            "kind" if self.eat("kind") => self.pieces("= @kind", draft),
            "kind" => self.pieces("< word@kind >", draft),
            "payload" => self.payload(draft.op),
            "body" => self.short_body(draft),
            _ => unreachable!("a row names the piece #{name}"),
        }
    }

    fn flags(&mut self) -> Result<()> {
        while FLAGS.iter().any(|flag| self.eat(flag)) {
            if self.eat("<") {
                self.skip_to_close()?;
            }
        }
        Ok(())
    }

    /// `axis(1) nan_mode<IGNORE>`, as MLIR 24 writes TOSA's attributes.
    fn properties(&mut self, op: &mut Operation) -> Result<()> {
        while self.sees_word() {
            let name = self.word("an attribute")?;
            let close = if self.eat("<") { ">" } else { self.expect("(").map(|()| ")")? };
            op.set(name, self.attribute()?);
            self.expect(close)?;
        }
        Ok(())
    }

    fn select_types(&mut self, draft: &mut Draft) -> Result<()> {
        let mut ty = self.ty()?;
        if self.eat(",") {
            self.check_type(draft.groups[0][0], &ty)?;
            ty = self.ty()?;
        }
        draft.groups[1..].iter().flatten().try_for_each(|&operand| self.check_type(operand, &ty))?;
        draft.results.push(ty);
        Ok(())
    }

    /// The types of `to_buffer` and `to_tensor`. Up to MLIR 19, only the memref's was written.
    fn buffer_types(&mut self, to_buffer: bool, draft: &mut Draft) -> Result<()> {
        let first = if to_buffer { self.ty()? } else { self.first_type(&draft.groups[0])? };
        let result = match first {
            _ if self.eat("to") => self.check_type(draft.groups[0][0], &first).and_then(|()| self.ty())?,
            Type::MemRef(shaped) if !to_buffer => Type::Tensor(shaped),
            _ => first,
        };
        draft.results.push(result);
        Ok(())
    }

    fn module(&mut self, draft: &mut Draft) -> Result<()> {
        if self.sees("@") {
            self.symbol()?;
        }
        if self.eat("attributes") {
            self.optional_attributes(draft.op)?;
        }
        self.piece("region", draft)
    }

    fn function(&mut self, op: &mut Operation) -> Result<()> {
        if self.sees_word() {
            op.set("sym_visibility", Attribute::String(self.key()?));
        }
        op.set("sym_name", Attribute::String(self.symbol()?));
        let mut named = Vec::new();
        let arguments = self.list(PARENS, |parser| {
            if !parser.sees("%") {
                return parser.annotated_type();
            }
            let (name, ty) = parser.argument()?;
            named.push((name, ty.clone()));
            Ok(ty)
        })?;
        let results = match self.eat("->") {
            true if self.sees("(") => self.list(PARENS, Self::annotated_type)?,
            true => vec![self.ty()?],
            false => Vec::new(),
        };
        op.set("function_type", Attribute::Type(Type::Function(Arc::new([arguments, results]))));
        if self.eat("attributes") {
            self.optional_attributes(op)?;
        }
        let has_body = self.sees("{") && !self.sees("{-#");
        op.regions.push(if has_body { self.region(named)? } else { Region::default() });
        Ok(())
    }

    fn global(&mut self, draft: &mut Draft) -> Result<()> {
        if self.sees("\"") {
            self.piece("@sym_visibility", draft)?;
        }
        if self.eat("constant") {
            draft.op.set("constant", Attribute::Unit);
        }
        self.pieces("@sym_name :", draft)?;
        let ty = self.ty()?;
        if self.eat("=") && !self.eat("uninitialized") {
            let value = self.elements_of_type(Some(Type::Tensor(Arc::new(ty.shaped()?.clone()))))?;
            draft.op.set("initial_value", value);
        }
        draft.op.set("type", Attribute::Type(ty));
        if self.eat("alignment") {
            self.pieces("= word@alignment", draft)?;
        }
        self.optional_attributes(draft.op)
    }

    /// `(%name = %initial, ...)`: the operands go to `group`, and the names are for a region.
    fn carried(&mut self, group: &mut Vec<Operand>) -> Result<Arguments<'a>> {
        self.list(PARENS, |parser| {
            let name = parser.new_name()?;
            parser.expect("=")?;
            let initial = parser.operand()?;
            group.push(initial);
            Ok((name, parser.type_of(initial.value).clone()))
        })
    }

    fn for_loop(&mut self, draft: &mut Draft) -> Result<()> {
        if self.eat("unsigned") {
            draft.op.set("unsignedCmp", Attribute::Unit);
        }
        let counter = self.new_name()?;
        self.pieces("= %0 to %0 step %0", draft)?;
        let mut arguments = vec![(counter, self.first_type(&draft.groups[0])?)];
        if self.eat("iter_args") {
            arguments.extend(self.carried(&mut draft.groups[1])?);
            self.pieces("-> r*", draft)?;
        }
        let counter_type = if self.eat(":") { self.ty()? } else { Type::INDEX };
        draft.groups[0].iter().try_for_each(|&bound| self.check_type(bound, &counter_type))?;
        draft.op.regions.push(self.region(arguments)?);
        Ok(())
    }

    fn forall(&mut self, draft: &mut Draft) -> Result<()> {
        let counters = self.list(PARENS, Self::new_name)?;
        let all = |value| Attribute::integers(vec![value; counters.len()]);
        let [lower, upper, step, shared, _] = &mut draft.groups;
        let bounds = if self.eat("in") {
            [all(0), self.mixed_list(PARENS, upper)?, all(1)]
        } else {
            let mut after = |word, group| self.expect(word).and_then(|()| self.mixed_list(PARENS, group));
            [after("=", lower)?, after("to", upper)?, after("step", step)?]
        };
        let mut arguments: Arguments = counters.into_iter().map(|name| (name, Type::INDEX)).collect();
        if self.eat("shared_outs") {
            arguments.extend(self.carried(shared)?);
            self.pieces("-> r*", draft)?;
        }
        for (name, bound) in ["staticLowerBound", "staticUpperBound", "staticStep"].into_iter().zip(bounds) {
            draft.op.set(name, bound);
        }
        draft.op.regions.push(self.region(arguments)?);
        Ok(())
    }

    fn while_head(&mut self, draft: &mut Draft) -> Result<()> {
        let arguments = if self.sees("(") { self.carried(&mut draft.groups[0])? } else { Vec::new() };
        self.pieces(": fn", draft)?;
        draft.op.regions.push(self.region(arguments)?);
        Ok(())
    }

    /// `(%a = %x) : tensor<i1> (T) -> R {...} else {...}`; older versions leave out parts of it.
    fn cond_if(&mut self, draft: &mut Draft) -> Result<()> {
        let arguments = if self.sees("(") { self.carried(&mut draft.groups[1])? } else { Vec::new() };
        if self.eat(":") {
            self.types_of(&draft.groups[0])?;
        }
        match self.sees("(") {
            true => draft.results = self.function_type(&draft.groups[1])?,
            false => self.piece("r*?", draft)?,
        }
        for word in ["", "else"] {
            self.expect(word)?;
            let start = self.position;
            let is_labelled = self.eat("{") && self.sees("^");
            self.position = start;
            draft.op.regions.push(self.region(if is_labelled { Vec::new() } else { arguments.clone() })?);
        }
        Ok(())
    }

    /// Adds a region, or an empty one if `absent` says so, and tells which.
    fn region_unless(&mut self, absent: impl FnOnce(&mut Self) -> bool, op: &mut Operation) -> Result<bool> {
        let absent = absent(self);
        op.regions.push(if absent { Region::default() } else { self.region(Vec::new())? });
        Ok(absent)
    }

    fn binary_case(&mut self, flag: &str, op: &mut Operation) -> Result<()> {
        if self.region_unless(|parser| parser.eat("identity"), op)? {
            op.set(flag, Attribute::Unit);
        }
        Ok(())
    }

    /// `ins(...) outs(...)`
    fn structured_operands(&mut self, draft: &mut Draft) -> Result<()> {
        for (word, group) in ["ins", "outs"].into_iter().zip(&mut draft.groups) {
            if self.eat(word) {
                self.expect("(")?;
                self.operand_list(group)?;
                if self.eat(":") {
                    self.types_of(group)?;
                }
                self.expect(")")?;
            }
        }
        Ok(())
    }

    /// `{ arith.addf }`: a body of one op, kept without operands until they are known.
    fn payload(&mut self, op: &mut Operation) -> Result<()> {
        if self.eat("{") {
            let start = self.start();
            let (name, span) = (self.word("an op")?, self.span_from(start));
            let mut payload =
                Operation::new(OpKind::named(name).ok_or_else(|| self.source.unknown_op(span))?, span);
            self.optional_attributes(&mut payload)?;
            op.regions.push(Region { arguments: Vec::new(), operations: vec![payload] });
            self.expect("}")?;
        }
        Ok(())
    }

    /// The body of `linalg.map` or `linalg.reduce`: written out, or made from the payload.
    fn short_body(&mut self, draft: &mut Draft) -> Result<()> {
        self.optional_attributes(draft.op)?;
        let Some(Region { arguments, operations }) = draft.op.regions.first_mut() else {
            let arguments = self.list(PARENS, Self::argument)?;
            draft.op.regions.push(self.region(arguments)?);
            return Ok(());
        };
        for operand in draft.groups.iter().flatten() {
            let element = self.type_of(operand.value).element()?;
            arguments.push(self.new_value(Type::Scalar(element)));
        }
        let (inputs, outputs) = arguments.split_at(draft.groups[0].len());
        let payload = &mut operations[0];
        let is_reduce = draft.op.kind == OpKind::Linalg(Linalg::Reduce);
        payload.operands = if is_reduce { [outputs, inputs].concat() } else { inputs.into() };
        let element = match payload.kind {
            OpKind::Arith(Arith::CmpF | Arith::CmpI) => Element::BOOL,
            _ => self.first_type(&draft.groups[1])?.element()?,
        };
        payload.results.push(self.new_value(Type::Scalar(element)));
        let operands = payload.results.to_vec();
        operations
            .push(Operation { operands, ..Operation::new(OpKind::Linalg(Linalg::Yield), draft.op.span) });
        Ok(())
    }
}

fn typed_by_value(draft: &mut Draft) -> Result<()> {
    draft.results.push(match draft.op.attribute("value") {
        Some(Attribute::Number(_, element)) => Type::Scalar(*element),
        Some(Attribute::Elements(elements)) => elements.ty.clone(),
        _ => bail!(Invalid, "a constant must be a number or a tensor"),
    });
    Ok(())
}
