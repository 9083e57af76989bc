//! Which values of a body are *there*: stored entries, and whatever they make that need not be zero.

use rustc_hash::FxHashMap;

use crate::body::NodeId;
use crate::ir::Source;
use crate::lower::Lowerer;
use crate::lower::linalg::combination;
use crate::lower::num::{Num, Parts};
use crate::lower::value::{Results, Value, one};
use crate::mlir::ops::SparseTensor;
use crate::mlir::{Operation, Type};
use crate::scalar::{BinaryOp, Op, Scalar, ScalarType};
use crate::{Result, ensure};

/// `value` where `present` holds, and `otherwise` elsewhere, marked so that later ops can tell which.
fn marked<'g>(present: Num<'g>, value: Num<'g>, otherwise: Num<'g>) -> Num<'g> {
    value.graph.source(value.ty(), Source::Entry, &[present, value, otherwise])
}

/// An element that is `value` where `present` holds, and an implicit zero elsewhere.
pub(super) fn entry<'g>(present: Num<'g>, value: &[Num<'g>]) -> Parts<'g> {
    value.iter().map(|&part| marked(present, part, part.like(0))).collect()
}

/// Where `present` does not hold, a value is `rest`.
#[derive(Clone, Copy)]
struct Sparsity<'g> {
    present: Num<'g>,
    rest: Scalar,
}

/// Works out the sparsity of the nodes of one body. `None` is a dense value.
struct Analysis<'a, 'g> {
    known: FxHashMap<NodeId, Option<Sparsity<'g>>>,
    destination: &'a [(Num<'g>, Num<'g>)],
}

impl<'g> Analysis<'_, 'g> {
    fn sparsity(&mut self, value: Num<'g>) -> Option<Sparsity<'g>> {
        if let Some(&known) = self.known.get(&value.id) {
            return known;
        }
        let found = self.derive(value);
        self.known.insert(value.id, found);
        found
    }

    fn derive(&mut self, value: Num<'g>) -> Option<Sparsity<'g>> {
        use BinaryOp::*;
        let (graph, zero) = (value.graph, Scalar::zero(value.ty()));
        if let Some(&(_, present)) = self.destination.iter().find(|(running, _)| running.id == value.id) {
            return Some(Sparsity { present, rest: zero });
        }
        if let Some(rest) = value.as_const() {
            return Some(Sparsity { present: graph.constant(false), rest });
        }
        if let Some([present, _, otherwise]) = value.as_entry() {
            return self.sparsity(otherwise).map(|rest| Sparsity { present: present | rest.present, ..rest });
        }
        let (op, args) = value.as_apply()?;
        let args: Vec<Option<Sparsity>> = args.iter().map(|&arg| self.sparsity(arg)).collect();
        let absorbing = match op {
            Op::Binary(Mul | And) => &args[..],
            Op::Binary(Div | DivUnsigned | Rem | RemUnsigned)
                if args[1].is_some_and(|divisor| divisor.rest.is_zero()) =>
            {
                &[]
            }
            Op::Binary(
                Div | DivUnsigned | Rem | RemUnsigned | ShiftLeft | ShiftRight | ShiftRightUnsigned,
            ) => &args[..1],
            _ => &[],
        };
        let zeros: Vec<Num> =
            absorbing.iter().flatten().filter(|arg| arg.rest.is_zero()).map(|arg| arg.present).collect();
        if !zeros.is_empty() {
            return Some(Sparsity { present: graph.all(zeros), rest: zero });
        }
        let any =
            |args: &[Sparsity<'g>]| args.iter().fold(graph.constant(false), |any, arg| any | arg.present);
        if let (Op::Select, &[_, Some(yes), Some(no)]) = (op, &args[..])
            && yes.rest == no.rest
        {
            return Some(Sparsity { present: any(&[yes, no]), rest: yes.rest });
        }
        let args: Vec<Sparsity> = args.into_iter().collect::<Option<_>>()?;
        Some(Sparsity {
            present: any(&args),
            rest: op.eval(value.ty(), &args.iter().map(|arg| arg.rest).collect::<Vec<_>>()),
        })
    }
}

impl<'g> Lowerer<'g> {
    /// Whether `element` is there, and not an implicit zero.
    pub(in crate::lower) fn presence(&self, element: &[Num<'g>]) -> Num<'g> {
        let mut analysis = Analysis { known: FxHashMap::default(), destination: &self.destination_presence };
        let is_absent = |&part: &Num<'g>| {
            analysis
                .sparsity(part)
                .filter(|found| found.rest.is_zero())
                .map_or(self.graph.constant(false), |found| !found.present)
        };
        !self.graph.all(element.iter().map(is_absent))
    }

    /// Whether a step of a reduction, from `running` to `next`, takes in anything that is there.
    pub(super) fn takes_in(&self, next: &[Num<'g>], running: &[Num<'g>]) -> Num<'g> {
        let is_idle =
            |(&next, &running): (&Num<'g>, &Num<'g>)| match (next.as_entry(), combination(next, running)) {
                _ if next.id == running.id => self.graph.constant(true),
                (Some([present, _, otherwise]), _) if otherwise.id == running.id => !present,
                (_, Some((op, term))) if op.identity(term.ty()).is_some_and(Scalar::is_zero) => {
                    !self.presence(&[term])
                }
                _ => self.graph.constant(false),
            };
        !self.graph.all(next.iter().zip(running).map(is_idle))
    }

    /// `unary`, `binary`, `select` and `reduce`, which say what to do for each case of presence.
    pub(super) fn semiring(&mut self, kind: SparseTensor, op: &'g Operation) -> Results<'g> {
        ensure!(self.predicate.is_some(), Invalid, "belongs in the body of a linalg.generic");
        let operand = |place| self.operand(op, place)?.parts();
        let (a, b) = (operand(0)?, operand(usize::from(op.operands.len() > 1))?);
        let (has_a, has_b) = (self.presence(&a), self.presence(&b));
        let cases = match kind {
            SparseTensor::Unary => vec![(has_a, vec![a]), (!has_a, vec![])],
            SparseTensor::Binary => vec![
                (has_a & has_b, vec![a.clone(), b.clone()]),
                (has_a & !has_b, vec![a]),
                (!has_a & has_b, vec![b]),
            ],
            SparseTensor::Select => {
                let keeps =
                    self.case(op, 0, has_a, std::slice::from_ref(&a), &Type::Scalar(ScalarType::I1.into()))?
                        [0];
                return one(entry(has_a & keeps, &unmarked(&a)));
            }
            _ => {
                // The operand that is not the running value is the term.
                let is_swapped = self.destination_presence.iter().any(|(running, _)| running.id == b[0].id);
                let (running, has_term) = if is_swapped { (&b, has_a) } else { (&a, has_b) };
                let next = self.case(op, 0, has_term, &[a.clone(), b.clone()], self.result_type(op, 0)?)?;
                self.reduction_identity = Some(self.operand(op, 2)?.parts()?);
                return one(next
                    .iter()
                    .zip(running)
                    .map(|(&next, &running)| marked(has_term, next, running))
                    .collect::<Parts>());
            }
        };
        let ty = self.result_type(op, 0)?;
        let (mut present, mut value) = (self.graph.constant(false), self.zero(ty.element()?)?);
        for (region, (applies, args)) in cases.into_iter().enumerate() {
            let result = match op.region(region)?.operations.is_empty() {
                false => self.case(op, region, applies, &args, ty)?,
                true if region > 0 && op.flag(["left_identity", "right_identity"][region - 1]) => {
                    self.conform(unmarked(&args.concat()).into(), ty, "result")?.parts()?
                }
                true => continue,
            };
            value = result
                .iter()
                .zip(value)
                .map(
                    |(&result, other)| {
                        if present.is_surely(false) { result } else { applies.select(result, other) }
                    },
                )
                .collect();
            present = present | applies;
        }
        one(entry(present, &value))
    }

    /// What region `region` yields for `args`, where it `applies`.
    fn case(
        &mut self,
        op: &'g Operation,
        region: usize,
        applies: Num<'g>,
        args: &[Parts<'g>],
        ty: &Type,
    ) -> Result<Parts<'g>> {
        let reached = self.predicate.map_or(applies, |reached| reached & applies);
        let args = args.iter().map(|arg| Value::Number(unmarked(arg))).collect();
        let yields = self.in_body(reached, |this| this.region(op.region(region)?, args))?;
        ensure!(yields.len() == 1, Invalid, "each of its regions must yield one value");
        self.conform(yields[0].clone(), ty, "yielded value")?.parts()
    }
}

/// An element as it is where it is present.
fn unmarked<'g>(element: &[Num<'g>]) -> Parts<'g> {
    element
        .iter()
        .map(|&part| {
            part.as_entry()
                .filter(|[.., otherwise]| otherwise.as_const().is_some())
                .map_or(part, |[_, value, _]| value)
        })
        .collect()
}
