//! Named ops: their subscripts become indexing maps, and their table row a body.

use super::structured::Structured;
use super::{identity, operand_counts};
use crate::lower::Lowerer;
use crate::lower::num::Parts;
use crate::lower::scalar::{Application, convert};
use crate::lower::value::Results;
use crate::mlir::ops::{Arith, NamedBody, NamedOp};
use crate::mlir::{AffineExpr, AffineMap, AffineOp, Element, OpKind, Operation, Type};
use crate::scalar::Cast;
use crate::{Result, bail, ensure, error};

/// The maps of a product or a pooling op, with an empty one for each of `scalars` zero points.
fn subscript_maps(named: &NamedOp, op: &Operation, scalars: usize) -> Result<Vec<AffineMap>> {
    let operands: Vec<&str> = named.subscripts.split(',').collect();
    let mut loops: Vec<char> = Vec::new();
    for letter in operands[2].chars().chain(operands[1].chars()).chain(operands[0].chars()) {
        if !loops.contains(&letter) {
            loops.push(letter);
        }
    }
    let index =
        |letter: char| AffineExpr::Input(loops.iter().position(|&other| other == letter).unwrap_or_default());
    let windows = operands[0].chars().filter(char::is_ascii_uppercase).count();
    let steps = |name| {
        let steps = if op.has(name) { op.exactly(windows, name)? } else { vec![1; windows] };
        ensure!(steps.iter().all(|&step| step > 0), Invalid, "its {name} must be positive");
        Ok(steps.into_iter().map(AffineExpr::Constant))
    };
    let mut steps = steps("strides")?.zip(steps("dilations")?);
    let mut sliding = |letter: char| match letter.is_ascii_uppercase().then(|| steps.next()).flatten() {
        Some((stride, dilation)) => AffineOp::Add.of(
            AffineOp::Mul.of(index(letter.to_ascii_lowercase()), stride),
            AffineOp::Mul.of(index(letter), dilation),
        ),
        None => index(letter),
    };
    let map = |results| AffineMap { dimensions: loops.len(), symbols: 0, results };
    let mut maps = vec![
        map(operands[0].chars().map(&mut sliding).collect()),
        map(operands[1].chars().map(index).collect()),
    ];
    maps.extend(vec![map(Vec::new()); scalars]);
    maps.push(map(operands[2].chars().map(index).collect()));
    Ok(maps)
}

/// A body at one point: its arguments, their types, and the op that has its attributes.
struct Point<'a, 'g> {
    op: &'a Operation,
    args: &'a [Parts<'g>],
    types: &'a [Element],
    cast: Cast,
}

impl<'g> Point<'_, 'g> {
    fn result(&self) -> Element {
        self.types[self.types.len() - 1]
    }

    /// Argument `place`, converted to the result's type.
    fn converted(&self, place: usize) -> Result<Parts<'g>> {
        convert(&self.args[place], self.types[place], self.result(), self.cast)
    }

    /// Applies the one of `kinds` that is for the result's type.
    fn apply_one_of(
        &self,
        kinds: [Option<OpKind>; 3],
        args: &[Parts<'g>],
        arg_types: &[Element],
    ) -> Result<Parts<'g>> {
        let result = self.result();
        let kind = match kinds[if result.is_float() { 0 } else { result.parts() }] {
            Some(OpKind::Arith(Arith::AddI)) if result == Element::BOOL => OpKind::Arith(Arith::OrI),
            Some(kind) => kind,
            None => bail!(Invalid, "cannot be applied to {result}"),
        };
        Ok(Application { kind, op: self.op, args, arg_types, result }.apply()?.remove(0))
    }

    /// The named op `linalg.{name}`, on values of the result's type.
    fn binary(&self, name: &str, a: Parts<'g>, b: Parts<'g>) -> Result<Parts<'g>> {
        let NamedBody::Elementwise(kinds) = named_op(name)?.body else {
            unreachable!("linalg.{name} is elementwise")
        };
        self.apply_one_of(kinds, &[a, b], &[self.result(); 2])
    }

    fn value(&self, body: NamedBody) -> Result<Parts<'g>> {
        let (inputs, running) = (self.args.len() - 1, self.args[self.args.len() - 1].clone());
        match body {
            NamedBody::MultiplyAdd => {
                let factor = |place| match inputs {
                    4 => self.binary("sub", self.converted(place)?, self.converted(place + 2)?),
                    _ => self.converted(place),
                };
                self.binary("add", running, self.binary("mul", factor(0)?, factor(1)?)?)
            }
            NamedBody::Pool { float, integer } => {
                let kinds = [Some(OpKind::Arith(float)), Some(OpKind::Arith(integer)), None];
                self.apply_one_of(kinds, &[running, self.converted(0)?], &[self.result(); 2])
            }
            NamedBody::Elementwise(kinds) => {
                self.apply_one_of(kinds, &self.args[..inputs], &self.types[..inputs])
            }
            NamedBody::Copy => self.converted(0),
            NamedBody::Square => self.binary("mul", self.converted(0)?, self.converted(0)?),
            NamedBody::Reciprocal => {
                ensure!(self.result().is_float(), Invalid, "needs floats, not {}", self.result());
                self.converted(0).map(|x| (x[0].like(1) / x[0]).into())
            }
        }
    }
}

fn named_op(name: &str) -> Result<&'static NamedOp> {
    match OpKind::named(&format!("linalg.{name}")) {
        Some(OpKind::Named(named)) => Ok(named),
        _ => Err(error!(Invalid, "there is no elementwise kind `{name}`")),
    }
}

impl<'g> Lowerer<'g> {
    pub(in crate::lower) fn named(&mut self, named: &NamedOp, op: &'g Operation) -> Results<'g> {
        let [inputs, _] = operand_counts(op)?;
        let is_quantized = named.name.contains("quantized") || named.name.ends_with("_q");
        let maps = match named.subscripts {
            _ if op.has("indexing_maps") && !is_quantized => op.maps("indexing_maps")?,
            "" => {
                let rank = self.operand(op, inputs)?.extents()?.len();
                let is_scalar =
                    |ty: &Type| ty.as_shaped().is_none_or(|shaped| shaped.shape == Some(Vec::new()));
                self.types(&op.operands)
                    .iter()
                    .map(|ty| if is_scalar(ty) { AffineMap::picking(rank, []) } else { identity(rank) })
                    .collect()
            }
            _ => subscript_maps(named, op, if is_quantized { 2 } else { 0 })?,
        };
        self.named_body(named.body, named.name.ends_with("unsigned"), op, maps)
    }

    pub(super) fn contract(&mut self, op: &'g Operation) -> Results<'g> {
        self.named_body(NamedBody::MultiplyAdd, false, op, op.maps("indexing_maps")?)
    }

    /// `linalg.elementwise`, whose kind is a named op's.
    pub(super) fn elementwise_kind(&mut self, op: &'g Operation) -> Results<'g> {
        let unsigned = |float, integer| {
            NamedBody::Elementwise([Some(OpKind::Arith(float)), Some(OpKind::Arith(integer)), None])
        };
        let body = match op.string("kind")? {
            "max_unsigned" => unsigned(Arith::MaximumF, Arith::MaxUI),
            "min_unsigned" => unsigned(Arith::MinimumF, Arith::MinUI),
            kind => named_op(kind.trim_end_matches("_signed"))?.body,
        };
        self.named(&NamedOp { name: "", subscripts: "", body }, op)
    }

    fn named_body(
        &mut self,
        body: NamedBody,
        is_unsigned: bool,
        op: &'g Operation,
        maps: Vec<AffineMap>,
    ) -> Results<'g> {
        let needed = match body {
            NamedBody::MultiplyAdd | NamedBody::Pool { .. } => 2,
            _ => 1,
        };
        let [inputs, outputs] = operand_counts(op)?;
        ensure!(inputs >= needed && outputs == 1, Invalid, "needs {needed} inputs and one destination");
        let types = &self.types(&op.operands).iter().map(Type::element).collect::<Result<Vec<_>>>()?;
        let cast = if is_unsigned || op.string("cast").is_ok_and(|cast| cast == "cast_unsigned") {
            Cast::Unsigned
        } else {
            Cast::Signed
        };
        let body = |_: &mut Self, args: &[Parts<'g>]| Ok(vec![Point { op, args, types, cast }.value(body)?]);
        self.structured(&Structured { op, maps, body: &body })
    }
}
