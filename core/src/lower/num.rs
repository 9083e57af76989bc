//! Symbolic numbers, so that a lowering can be written as the arithmetic that it stands for.

use std::cell::{Ref, RefCell};
use std::fmt;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::knowledge::Knowledge;
use crate::body::{Args, Body, Expr, NodeId};
use crate::ir::{Message, Poly, Source};
use crate::scalar::{BinaryOp, Cast, Comparison, Op, Scalar, ScalarType, UnaryOp};

/// Past this, a sum or product is kept as one opaque scalar, and not multiplied out.
const MAX_POLY_COMPLEXITY: usize = 48;

/// All the numbers of one lowering, those of the host and those of nests alike.
#[derive(Default)]
pub(super) struct Graph {
    body: RefCell<Body<Source>>,
    facts: RefCell<Vec<Facts>>,
    pub knowledge: RefCell<Knowledge>,
    /// For a variable that is the only element of a tensor, the load that a nest can use in its place.
    resident: RefCell<FxHashMap<NodeId, Source>>,
}

/// What follows from a node's arguments, worked out once.
#[derive(Clone)]
struct Facts {
    /// Whether only a nest can compute it.
    varies: bool,
    /// Whether it is computed from a resident variable.
    resident: bool,
    poly: Option<Poly>,
}

/// A number that may not be known until the plan runs, or that differs from point to point of a nest.
#[derive(Clone, Copy)]
pub(super) struct Num<'g> {
    pub graph: &'g Graph,
    pub id: NodeId,
}

/// One element: a real number, or the two parts of a complex one.
pub(super) type Parts<'g> = SmallVec<[Num<'g>; 2]>;

impl Graph {
    pub fn take_body(&self) -> Body<Source> {
        self.body.take()
    }

    pub fn body(&self) -> Ref<'_, Body<Source>> {
        self.body.borrow()
    }

    fn add(&self, node: impl FnOnce(&mut Body<Source>) -> NodeId) -> Num<'_> {
        let id = node(&mut self.body.borrow_mut());
        Num { graph: self, id }.simplest()
    }

    pub fn constant(&self, value: impl Into<Scalar>) -> Num<'_> {
        self.add(|body| body.constant(value))
    }

    /// A constant of type `index`.
    pub fn index(&self, value: i64) -> Num<'_> {
        self.constant(value)
    }

    pub fn indices(&self, values: &[i64]) -> Vec<Num<'_>> {
        values.iter().map(|&value| self.index(value)).collect()
    }

    pub fn product<'g>(&'g self, factors: &[Num<'g>]) -> Num<'g> {
        factors.iter().fold(self.index(1), |product, &factor| product * factor)
    }

    pub fn all<'g>(&'g self, conditions: impl IntoIterator<Item = Num<'g>>) -> Num<'g> {
        conditions.into_iter().fold(self.constant(true), |all, condition| all & condition)
    }

    pub fn source(&self, ty: ScalarType, source: Source, args: &[Num]) -> Num<'_> {
        self.add(|body| body.source(ty, source, &args.iter().map(|arg| arg.id).collect::<Args>()))
    }

    pub fn variable(&self, ty: ScalarType) -> Num<'_> {
        self.add(|body| body.source(ty, Source::Variable(body.len()), &[]))
    }

    /// A variable that nests need not wait for, because they can `load` it themselves.
    pub fn resident_variable(&self, ty: ScalarType, load: Source) -> Num<'_> {
        let variable = self.variable(ty);
        self.resident.borrow_mut().insert(variable.id, load);
        variable
    }

    /// The index of loop `l`.
    pub fn of_loop(&self, l: usize) -> Num<'_> {
        self.source(ScalarType::I32, Source::Index(Poly::of_loop(l)), &[]).to(ScalarType::I64)
    }

    pub fn of_poly(&self, poly: &Poly) -> Num<'_> {
        poly.fold(
            |constant| self.index(constant),
            |sum, coefficient, along, scalars| {
                let factors =
                    scalars.iter().map(|&id| Num { graph: self, id }).chain(along.map(|l| self.of_loop(l)));
                sum + factors.fold(self.index(coefficient), |product, factor| product * factor)
            },
        )
    }

    fn facts(&self, id: NodeId) -> Ref<'_, Facts> {
        loop {
            let next = self.facts.borrow().len();
            if next > id.index() {
                return Ref::map(self.facts.borrow(), |facts| &facts[id.index()]);
            }
            let facts = self.derive_facts(NodeId::from_index(next));
            self.facts.borrow_mut().push(facts);
        }
    }

    fn derive_facts(&self, id: NodeId) -> Facts {
        let node = self.body()[id].clone();
        let args: SmallVec<[Facts; 3]> = node.args.iter().map(|&arg| self.facts(arg).clone()).collect();
        let in_nest = matches!(&node.expr, Expr::Source(source) if !matches!(source, Source::Variable(_)));
        let varies = in_nest || args.iter().any(|arg| arg.varies);
        let resident = self.resident.borrow().contains_key(&id) || args.iter().any(|arg| arg.resident);
        let poly = |arg: usize| args[arg].poly.as_ref();
        let expanded = || match node.expr {
            Expr::Const(value) => Some(value.as_i64().into()),
            Expr::Apply(Op::Binary(BinaryOp::Add)) => Some(poly(0)? + poly(1)?),
            Expr::Apply(Op::Binary(BinaryOp::Sub)) => Some(poly(0)? - poly(1)?),
            Expr::Apply(Op::Binary(BinaryOp::Mul)) if !(args[0].varies && args[1].varies) => {
                Some(poly(0)? * poly(1)?)
            }
            Expr::Apply(Op::Select) if varies && !args[0].varies => {
                let chosen = Num { graph: self, id: node.args[0] }.unsigned_to(ScalarType::I64);
                Some(poly(2)? + &(&(poly(1)? - poly(2)?) * &Poly::of_scalar(chosen.id)))
            }
            Expr::Apply(Op::Cast(_)) => match self.body().as_source(node.args[0])? {
                Source::Index(index) => index.as_loop().map(Poly::of_loop),
                _ => None,
            },
            _ => None,
        };
        let poly = (node.ty == ScalarType::I64).then(|| {
            let expanded = expanded().filter(|poly: &Poly| poly.complexity() <= MAX_POLY_COMPLEXITY);
            expanded.or((!varies).then(|| Poly::of_scalar(id)))
        });
        Facts { varies, resident, poly: poly.flatten() }
    }

    /// Copies what `roots` need into a nest's own body, with each host scalar as one source.
    pub fn extract(&self, roots: &[NodeId], into: &mut Body<Source>) -> FxHashMap<NodeId, NodeId> {
        let mut copied = FxHashMap::default();
        let mut pending: Vec<NodeId> = roots.iter().rev().copied().collect();
        while let Some(&id) = pending.last() {
            let Facts { varies, resident, .. } = *self.facts(id);
            let node = self.body()[id].clone();
            let missing =
                node.args.iter().rev().filter(|arg| (varies || resident) && !copied.contains_key(*arg));
            pending.extend(missing);
            if pending.last() != Some(&id) {
                continue;
            }
            pending.pop();
            let args = || node.args.iter().map(|arg| copied[arg]).collect::<Args>();
            let copy = match &node.expr {
                Expr::Const(value) => into.constant(*value),
                _ if !varies && !resident => into.source(node.ty, Source::Host(id), &[]),
                Expr::Source(Source::Entry) => into.apply(Op::Select, &args()),
                Expr::Source(source) => {
                    into.source(node.ty, self.resident.borrow().get(&id).unwrap_or(source).clone(), &args())
                }
                Expr::Apply(op) => into.apply_as(*op, node.ty, &args()),
            };
            copied.insert(id, copy);
        }
        copied
    }
}

/// A [`Num`], or a literal that takes the type of the number beside it.
pub(super) trait Beside<'g>: Copy {
    fn beside(self, other: Num<'g>) -> Num<'g>;
}

impl<'g> Beside<'g> for Num<'g> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'g> Beside<'g> for i64 {
    fn beside(self, other: Num<'g>) -> Num<'g> {
        other.graph.constant(Scalar::from_i64(other.ty(), self))
    }
}

impl<'g> Beside<'g> for f64 {
    fn beside(self, other: Num<'g>) -> Num<'g> {
        other.graph.constant(Scalar::from_f64(other.ty(), self))
    }
}

impl<'g> Num<'g> {
    pub fn ty(self) -> ScalarType {
        self.graph.body()[self.id].ty
    }

    /// A literal of this number's type.
    pub fn like(self, literal: impl Beside<'g>) -> Self {
        literal.beside(self)
    }

    pub fn as_const(self) -> Option<Scalar> {
        self.graph.body().as_const(self.id)
    }

    /// Its value, if it is an integer that is known now.
    pub fn known(self) -> Option<i64> {
        self.as_const().map(Scalar::as_i64).or_else(|| self.poly()?.as_const())
    }

    /// Whether it is a condition that is known to be `value`.
    pub fn is_surely(self, value: bool) -> bool {
        self.as_const() == Some(value.into())
    }

    /// Its operation and arguments, if it applies one.
    pub fn as_apply(self) -> Option<(Op, SmallVec<[Self; 3]>)> {
        let body = self.graph.body();
        body.as_apply(self.id).map(|(op, args)| (op, args.iter().map(|&id| Self { id, ..self }).collect()))
    }

    /// The arguments of a [`Source::Entry`].
    pub fn as_entry(self) -> Option<[Self; 3]> {
        let body = self.graph.body();
        (*body.as_source(self.id)? == Source::Entry)
            .then(|| std::array::from_fn(|arg| Self { id: body[self.id].args[arg], ..self }))
    }

    /// Whether only a nest can compute it.
    pub fn varies(self) -> bool {
        self.graph.facts(self.id).varies
    }

    /// The nest's sources that it is computed from.
    pub fn sources(self) -> Vec<Source> {
        let mut body = Body::default();
        self.graph.extract(&[self.id], &mut body);
        body.sources().map(|(_, source)| source.clone()).collect()
    }

    /// Itself as a polynomial, if it is an `index` that is linear in the loops.
    pub fn poly(self) -> Option<Poly> {
        self.graph.facts(self.id).poly.clone()
    }

    /// The polynomial of an `index` on the host, such as an extent.
    pub fn host_poly(self) -> Poly {
        self.poly().expect("every host index is a polynomial")
    }

    pub fn apply(op: impl Into<Op>, args: &[Self]) -> Self {
        args[0].graph.add(|body| body.apply(op, &args.iter().map(|arg| arg.id).collect::<Args>()))
    }

    pub fn unary(self, op: UnaryOp) -> Self {
        Self::apply(op, &[self])
    }

    pub fn binary(self, op: BinaryOp, other: impl Beside<'g>) -> Self {
        Self::apply(op, &[self, other.beside(self)])
    }

    pub fn compare(self, comparison: Comparison, other: impl Beside<'g>) -> Self {
        let other = other.beside(self);
        let difference = || (&self.poly()? - &other.poly()?).as_const();
        match (comparison, difference()) {
            (Comparison::Equal | Comparison::NotEqual, Some(difference)) => {
                self.graph.constant((difference == 0) == (comparison == Comparison::Equal))
            }
            (_, Some(0)) => self.graph.constant(comparison.eval(0.into(), 0.into())),
            _ => Self::apply(comparison, &[self, other]),
        }
    }

    pub fn cast(self, cast: Cast, to: ScalarType) -> Self {
        match self.poly().filter(|poly| to == ScalarType::I32 && poly.loops().next().is_some()) {
            Some(index) => self.graph.source(to, Source::Index(index), &[]),
            None => self.graph.add(|body| body.cast(cast, self.id, to)),
        }
    }

    /// Converted, with integers read as signed.
    pub fn to(self, ty: ScalarType) -> Self {
        self.cast(Cast::Signed, ty)
    }

    pub fn unsigned_to(self, ty: ScalarType) -> Self {
        self.cast(Cast::Unsigned, ty)
    }

    /// In the type that its arithmetic is done in.
    pub fn widened(self) -> Self {
        self.to(self.ty().arithmetic())
    }

    /// `yes` where this condition holds, else `no`.
    pub fn select(self, yes: Self, no: impl Beside<'g>) -> Self {
        Self::apply(Op::Select, &[self, yes, no.beside(yes)])
    }

    pub fn eq(self, other: impl Beside<'g>) -> Self {
        self.compare(Comparison::Equal, other)
    }

    pub fn ne(self, other: impl Beside<'g>) -> Self {
        self.compare(Comparison::NotEqual, other)
    }

    pub fn lt(self, other: impl Beside<'g>) -> Self {
        self.compare(Comparison::Less, other)
    }

    pub fn le(self, other: impl Beside<'g>) -> Self {
        self.compare(Comparison::LessEqual, other)
    }

    pub fn gt(self, other: impl Beside<'g>) -> Self {
        other.beside(self).lt(self)
    }

    pub fn ge(self, other: impl Beside<'g>) -> Self {
        other.beside(self).le(self)
    }

    /// Whether this integer is in `0..extent`.
    pub fn below(self, extent: Self) -> Self {
        let ty = self.ty().max(ScalarType::I32);
        self.to(ty).compare(Comparison::LessUnsigned, extent.to(ty))
    }

    pub fn is_nan(self) -> Self {
        self.ne(self)
    }

    pub fn min(self, other: impl Beside<'g>) -> Self {
        self.binary(BinaryOp::Min, other)
    }

    pub fn max(self, other: impl Beside<'g>) -> Self {
        self.binary(BinaryOp::Max, other)
    }

    pub fn abs(self) -> Self {
        self.unary(UnaryOp::Abs)
    }

    /// Signed division, rounded down.
    pub fn floor_div(self, divisor: impl Beside<'g>) -> Self {
        let divisor = divisor.beside(self);
        let rest = self % divisor;
        self.exact_div(divisor)
            .unwrap_or_else(|| self / divisor - (rest.ne(0) & (rest ^ divisor).lt(0)).unsigned_to(self.ty()))
    }

    /// Signed division, rounded up.
    pub fn ceil_div(self, divisor: impl Beside<'g>) -> Self {
        let divisor = divisor.beside(self);
        let rest = self % divisor;
        self.exact_div(divisor)
            .unwrap_or_else(|| self / divisor + (rest.ne(0) & (rest ^ divisor).ge(0)).unsigned_to(self.ty()))
    }

    /// The quotient, if `divisor` can be seen to go evenly into this extent.
    pub fn exact_div(self, divisor: Self) -> Option<Self> {
        (self.is_size() && divisor.is_size()).then_some(())?;
        Some(self.graph.of_poly(&self.poly()?.exactly_divided(&divisor.poly()?)?))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),+) => {$(
        impl<'g, T: Beside<'g>> std::ops::$trait<T> for Num<'g> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(BinaryOp::$op, other)
            }
        }
    )+};
}
operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem, BitAnd bitand And, BitOr bitor Or);
operators!(BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRight);

impl std::ops::Neg for Num<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(UnaryOp::Neg)
    }
}

impl std::ops::Not for Num<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self ^ -1
    }
}

impl<'g> From<Num<'g>> for Parts<'g> {
    fn from(real: Num<'g>) -> Self {
        [real].into_iter().collect()
    }
}

/// As it appears in a [`Message`].
impl fmt::Display for Num<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_const() {
            Some(value) if !value.ty().is_float() => write!(f, "{}", value.as_i64()),
            _ => f.write_str(&Message::placeholder(self.id)),
        }
    }
}

impl fmt::Debug for Num<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
