//! The `shape` dialect. Shapes are lists of host scalars, so all of it folds or runs on the host.

use std::rc::Rc;

use super::Lowerer;
use super::num::Num;
use super::tensor::pick;
use super::value::{Results, Value, one};
use crate::ir::{Message, Origin};
use crate::mlir::ops::Shape;
use crate::mlir::{Element, OpKind, Operation, Type};
use crate::scalar::{BinaryOp, Comparison, ScalarType};
use crate::{Result, bail, ensure};

/// A condition without which a `!shape.shape` or `!shape.size` is the error value. It is checked only
/// where the value leaves those types, so a program may compute an error and never use it.
#[derive(Clone)]
pub(super) struct Doubt<'g> {
    holds: Num<'g>,
    message: Rc<str>,
    origin: Origin,
}

impl<'g> Lowerer<'g> {
    fn carries_errors(&self, op: &Operation) -> bool {
        let can_be_error =
            |&result| matches!(self.module.type_of(result), Type::Shape | Type::Size | Type::ValueShape);
        matches!(op.kind, OpKind::Shape(_))
            && op.regions.is_empty()
            && !op.results.is_empty()
            && op.results.iter().all(can_be_error)
    }

    /// Passes the doubts about `op`'s operands on to its results, or checks them if it cannot.
    pub fn settle_doubts(&mut self, op: &Operation) {
        let doubts: Vec<Doubt> =
            op.operands.iter().filter_map(|operand| self.doubts.get(operand)).flatten().cloned().collect();
        op.results.iter().for_each(|result| drop(self.doubts.remove(result)));
        doubts.into_iter().for_each(|doubt| self.doubt(op, doubt));
    }

    fn doubt(&mut self, op: &Operation, doubt: Doubt<'g>) {
        if !self.carries_errors(op) {
            let origin = std::mem::replace(&mut self.origin, doubt.origin);
            self.assert(doubt.holds, || doubt.message.to_string());
            self.origin = origin;
            return;
        }
        for &result in &op.results {
            let doubts = self.doubts.entry(result).or_default();
            if doubts.iter().all(|known| known.holds.id != doubt.holds.id) {
                doubts.push(doubt.clone());
            }
        }
    }

    /// Makes `op`'s result the error value unless `holds`.
    fn error_unless(&mut self, op: &Operation, holds: Num<'g>, cause: String) {
        let message = op
            .string("error")
            .map_or_else(|_| cause.clone(), |own| format!("{}: {cause}", Message::quote(own)));
        self.doubt(op, Doubt { holds, message: message.into(), origin: self.origin });
    }

    /// The list that a shape or an extent tensor holds.
    pub fn list(&mut self, value: &Value<'g>) -> Result<Vec<Num<'g>>> {
        match value {
            Value::Shape(extents) | Value::WithShape(_, extents) => Ok(extents.clone()),
            Value::Array(array) => self.read_list(array),
            _ => bail!(Invalid, "expected a shape"),
        }
    }

    fn list_operand(&mut self, op: &Operation, place: usize) -> Result<Vec<Num<'g>>> {
        self.list(&self.operand(op, place)?)
    }

    fn lists(&mut self, op: &Operation) -> Result<Vec<Vec<Num<'g>>>> {
        op.operand(0)?;
        (0..op.operands.len()).map(|place| self.list_operand(op, place)).collect()
    }

    /// `extents` as a shape or an extent tensor, whichever `ty` is.
    fn of_extents(&mut self, extents: Vec<Num<'g>>, ty: &Type) -> Result<Value<'g>> {
        Ok(if ty.as_shaped().is_some() {
            self.of_list(Element::Index, &extents)?.into()
        } else {
            Value::Shape(extents)
        })
    }

    /// The shape that all of `shapes` stretch to, and whether they can.
    pub fn broadcast(&self, shapes: &[Vec<Num<'g>>]) -> (Vec<Num<'g>>, Num<'g>) {
        let rank = shapes.iter().map(Vec::len).max().unwrap_or(0);
        let (mut whole, mut possible) = (vec![self.graph.index(1); rank], self.graph.constant(true));
        for shape in shapes {
            for (so_far, &extent) in whole[rank - shape.len()..].iter_mut().zip(shape) {
                possible = possible & (so_far.eq(extent) | so_far.eq(1) | extent.eq(1));
                let is_settled = extent.known().is_some_and(|extent| extent != 1);
                *so_far =
                    if is_settled { extent } else { (so_far.eq(1) & extent.ne(1)).select(extent, *so_far) };
            }
        }
        (whole, possible)
    }

    fn all_equal(&self, shapes: &[Vec<Num<'g>>]) -> Num<'g> {
        let equal = |pair: &[Vec<Num<'g>>]| {
            self.graph.constant(pair[0].len() == pair[1].len())
                & self.graph.all(pair[0].iter().zip(&pair[1]).map(|(a, &b)| a.eq(b)))
        };
        self.graph.all(shapes.windows(2).map(equal))
    }

    pub fn shape(&mut self, kind: Shape, op: &'g Operation) -> Results<'g> {
        let graph = self.graph;
        match kind {
            Shape::Rank
            | Shape::GetExtent
            | Shape::NumElements
            | Shape::ToExtentTensor
            | Shape::FromExtentTensor
                if matches!(self.operand(op, 0)?, Value::Array(list) if list.rank() == 1 && list.len().known().is_none()) =>
            {
                self.of_unknown_rank(kind, op)
            }
            Shape::ConstSize => one(graph.index(op.integer("value")?)),
            Shape::IndexToSize | Shape::SizeToIndex | Shape::DebugPrint => one(self.operand(op, 0)?),
            Shape::Add => one(self.index(op, 0)? + self.index(op, 1)?),
            Shape::Mul => one(self.index(op, 0)? * self.index(op, 1)?),
            Shape::Div => {
                let (dividend, divisor) = (self.index(op, 0)?, self.index(op, 1)?);
                self.error_unless(op, divisor.ne(0), format!("{dividend} is divided by zero"));
                one(dividend.floor_div(divisor))
            }
            Shape::Rank => one(graph.index(self.list_operand(op, 0)?.len() as i64)),
            Shape::NumElements => one(graph.product(&self.list_operand(op, 0)?)),
            Shape::GetExtent => {
                self.list_operand(op, 0).and_then(|shape| one(self.dim(&shape, self.index(op, 1)?)?))
            }
            Shape::Dim => one(self.dim(&self.operand(op, 0)?.extents()?, self.index(op, 1)?)?),
            Shape::IsBroadcastable => self.lists(op).and_then(|shapes| one(self.broadcast(&shapes).1)),
            Shape::ShapeEq => self.lists(op).and_then(|shapes| one(self.all_equal(&shapes))),
            Shape::WithShape => {
                one(Value::WithShape(Box::new(self.operand(op, 0)?), self.list_operand(op, 1)?))
            }
            Shape::ValueOf => {
                let mut value = self.operand(op, 0)?;
                while let Value::WithShape(inner, shape) = value {
                    let found = inner.extents()?;
                    self.assert(self.all_equal(&[found.clone(), shape.clone()]), || {
                        format!("the value has shape {found:?}, not {shape:?}")
                    });
                    value = *inner;
                }
                one(value)
            }
            Shape::Reduce => {
                let mut carried = self.values(op.operands.get(1..).unwrap_or_default())?;
                for (extent, axis) in self.list_operand(op, 0)?.into_iter().zip(0..) {
                    carried = self.region(
                        op.region(0)?,
                        [graph.index(axis).into(), extent.into()].into_iter().chain(carried).collect(),
                    )?;
                }
                Ok(carried)
            }
            Shape::SplitAt => self.split_at(op),
            Shape::Assuming
            | Shape::AssumingAll
            | Shape::ConstWitness
            | Shape::CstrBroadcastable
            | Shape::CstrEq
            | Shape::CstrRequire => self.witness(kind, op),
            _ => {
                let (extents, ty) = (self.extents_op(kind, op)?, self.result_type(op, 0)?);
                match (ty, &extents[..]) {
                    (Type::Size | Type::Scalar(_), &[size]) => one(size),
                    _ => one(self.of_extents(extents, ty)?),
                }
            }
        }
    }

    fn split_at(&mut self, op: &Operation) -> Results<'g> {
        let (shape, given) = (self.list_operand(op, 0)?, self.index(op, 1)?);
        let rank = shape.len() as i64;
        self.error_unless(
            op,
            given.ge(-rank) & given.le(rank),
            format!("{shape:?} cannot be split at {given}"),
        );
        let at = given.lt(0).select(given + rank, given).max(0).min(rank);
        let mut part = |start: Num<'g>, end: Num<'g>, place| match (start.known(), end.known()) {
            (Some(start), Some(end)) => {
                self.of_extents(shape[start as usize..end as usize].into(), self.result_type(op, place)?)
            }
            // A shape whose rank is not known yet is kept as an extent tensor.
            _ => Ok(self.generate(Element::Index, &[end - start], |at| pick(&shape, start + at[0]))?.into()),
        };
        Ok(vec![part(at.like(0), at, 0)?, part(at, at.like(rank), 1)?])
    }

    /// The ops that need not know how long their shape is.
    fn of_unknown_rank(&mut self, kind: Shape, op: &Operation) -> Results<'g> {
        let list = self.array(op, 0)?;
        let (rank, one_index) = (list.len(), self.graph.index(1));
        match kind {
            Shape::Rank => one(rank),
            Shape::GetExtent => one(self.extract(&list, &[self.index(op, 1)?])?),
            Shape::NumElements => self.counted_loop(
                [rank.like(0), rank, one_index],
                Comparison::Less,
                &[Type::INDEX],
                vec![one_index.into()],
                |this, axis, so_far| {
                    one(so_far[0].real(ScalarType::I64)? * this.read(&list, &[axis])[0].to(ScalarType::I64))
                },
            ),
            _ => one(list),
        }
    }

    /// The ops that give a shape. Some also take sizes, as lists of one.
    fn extents_op(&mut self, kind: Shape, op: &Operation) -> Result<Vec<Num<'g>>> {
        Ok(match kind {
            Shape::ConstShape => self.graph.indices(&op.integers("shape")?),
            Shape::ShapeOf => self.operand(op, 0)?.extents()?,
            Shape::FromExtents => self.indices(&op.operands)?,
            Shape::Any | Shape::FromExtentTensor | Shape::ToExtentTensor | Shape::ValueAsShape => {
                self.list_operand(op, 0)?
            }
            Shape::Concat => self.lists(op)?.concat(),
            Shape::Broadcast => {
                let shapes = self.lists(op)?;
                let (whole, possible) = self.broadcast(&shapes);
                self.error_unless(op, possible, format!("the shapes {shapes:?} do not broadcast"));
                whole
            }
            _ => {
                let both = if let Ok(sizes) = self.indices(&op.operands) {
                    sizes.into_iter().map(|size| vec![size]).collect()
                } else {
                    self.lists(op)?
                };
                let [a, b] = &both[..] else { bail!(Invalid, "needs two operands") };
                if kind == Shape::Meet {
                    self.error_unless(op, self.all_equal(&both), format!("{a:?} and {b:?} differ"));
                    return Ok(a.clone());
                }
                self.error_unless(
                    op,
                    self.graph.constant(a.len() == b.len()),
                    format!("{a:?} and {b:?} have different ranks"),
                );
                let pick = if kind == Shape::Max { BinaryOp::Max } else { BinaryOp::Min };
                a.iter().zip(b).map(|(a, &b)| a.binary(pick, b)).collect()
            }
        })
    }

    /// A constraint is checked where it stands, so only a constant witness can be false.
    fn witness(&mut self, kind: Shape, op: &'g Operation) -> Results<'g> {
        let graph = self.graph;
        let condition = |this: &Self, place| this.operand(op, place)?.real(ScalarType::I1);
        match kind {
            Shape::ConstWitness => return one(graph.constant(op.flag("passing"))),
            Shape::AssumingAll => {
                return one(graph.all(
                    (0..op.operands.len()).map(|place| condition(self, place)).collect::<Result<Vec<_>>>()?,
                ));
            }
            Shape::Assuming => {
                self.assert(condition(self, 0)?, || "its witness is false".into());
                return self.region(op.region(0)?, Vec::new());
            }
            Shape::CstrRequire => {
                let message = op.string("msg")?;
                self.assert(condition(self, 0)?, || Message::quote(message));
            }
            _ => {
                ensure!(
                    op.operands.len() >= 2 || kind == Shape::CstrEq,
                    Invalid,
                    "needs at least two shapes"
                );
                let shapes = self.lists(op)?;
                match kind {
                    Shape::CstrEq => self
                        .assert(self.all_equal(&shapes), || format!("the shapes {shapes:?} are not equal")),
                    _ => self.assert(self.broadcast(&shapes).1, || {
                        format!("the shapes {shapes:?} do not broadcast")
                    }),
                }
            }
        }
        one(graph.constant(true))
    }
}
