//! Scalar bodies: the expression graphs that say what a kernel computes at one point.
//!
//! A body is generic over its *sources*, the leaves that reach outside it. Its rules:
//!
//! - Every node comes after its arguments, and no two nodes are equal.
//! - An operation on constants is folded, and exact identities such as `x * 1` are gone.
//! - `F16` and `BF16` values are only loaded, stored, selected and cast. Their arithmetic is `F32`
//!   arithmetic between casts.

use std::hash::{Hash, Hasher};
use std::ops::Index;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use crate::scalar::{BinaryOp, Cast, Comparison, Op, Scalar, ScalarType};

/// A node's place in its [`Body`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(u32);

impl NodeId {
    /// The node at a position.
    pub fn from_index(index: usize) -> Self {
        Self(index as u32)
    }

    /// Its position, for side tables.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One value in a [`Body`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node<S> {
    /// The value's type.
    pub ty: ScalarType,
    /// How it is computed.
    pub expr: Expr<S>,
    /// What it is computed from.
    pub args: Args,
}

/// The arguments of a [`Node`].
pub type Args = SmallVec<[NodeId; 4]>;

/// How a [`Node`] is computed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr<S> {
    /// A constant.
    Const(Scalar),
    /// A value from outside the body.
    Source(S),
    /// An operation on the node's arguments.
    Apply(Op),
}

/// An expression graph whose leaves are constants and sources `S`.
#[derive(Clone, Debug)]
pub struct Body<S> {
    nodes: IndexSet<Node<S>, FxBuildHasher>,
}

impl<S> Default for Body<S> {
    fn default() -> Self {
        Self { nodes: IndexSet::default() }
    }
}

impl<S: PartialEq> PartialEq for Body<S> {
    fn eq(&self, other: &Self) -> bool {
        self.nodes.as_slice() == other.nodes.as_slice()
    }
}

impl<S: Eq> Eq for Body<S> {}

impl<S: Hash> Hash for Body<S> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.nodes.as_slice().hash(state);
    }
}

impl<S> Index<NodeId> for Body<S> {
    type Output = Node<S>;

    fn index(&self, id: NodeId) -> &Node<S> {
        &self.nodes[id.index()]
    }
}

impl<S> Body<S> {
    /// The number of nodes.
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Whether there is no node.
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// Every node, arguments first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node<S>)> {
        self.nodes.iter().enumerate().map(|(index, node)| (NodeId(index as u32), node))
    }

    /// Every source, with its node.
    pub fn sources(&self) -> impl Iterator<Item = (NodeId, &S)> {
        self.iter().filter_map(|(id, _)| Some((id, self.as_source(id)?)))
    }

    /// The node's value, if it is a constant.
    pub fn as_const(&self, id: NodeId) -> Option<Scalar> {
        match self[id].expr {
            Expr::Const(value) => Some(value),
            _ => None,
        }
    }

    /// The node's source, if it is one.
    pub fn as_source(&self, id: NodeId) -> Option<&S> {
        match &self[id].expr {
            Expr::Source(source) => Some(source),
            _ => None,
        }
    }

    /// The node's operation and arguments, if it applies one.
    pub fn as_apply(&self, id: NodeId) -> Option<(Op, &[NodeId])> {
        match self[id].expr {
            Expr::Apply(op) => Some((op, &self[id].args)),
            _ => None,
        }
    }

    /// The nodes that `roots` are computed from, themselves included, arguments first.
    pub fn needed_by(&self, roots: impl IntoIterator<Item = NodeId>) -> Vec<NodeId> {
        let mut needed = vec![false; self.len()];
        roots.into_iter().for_each(|root| needed[root.index()] = true);
        for (id, node) in self.iter().rev() {
            if needed[id.index()] {
                node.args.iter().for_each(|arg| needed[arg.index()] = true);
            }
        }
        self.iter().map(|(id, _)| id).filter(|id| needed[id.index()]).collect()
    }

    /// For each node, whether it is computed from a source that passes `test`.
    pub fn depends_on(&self, test: impl Fn(&S) -> bool) -> Vec<bool> {
        let mut depends = Vec::with_capacity(self.len());
        for node in &self.nodes {
            let directly = matches!(&node.expr, Expr::Source(source) if test(source));
            depends.push(directly || node.args.iter().any(|arg| depends[arg.index()]));
        }
        depends
    }
}

impl<S: Hash + Eq> Body<S> {
    fn intern(&mut self, ty: ScalarType, expr: Expr<S>, args: &[NodeId]) -> NodeId {
        NodeId(self.nodes.insert_full(Node { ty, expr, args: args.into() }).0 as u32)
    }

    /// Adds a constant.
    pub fn constant(&mut self, value: impl Into<Scalar>) -> NodeId {
        let value = value.into();
        self.intern(value.ty(), Expr::Const(value), &[])
    }

    /// Adds a source.
    pub fn source(&mut self, ty: ScalarType, source: S, args: &[NodeId]) -> NodeId {
        self.intern(ty, Expr::Source(source), args)
    }

    /// Adds an operation whose result type follows from its arguments: any but a cast.
    pub fn apply(&mut self, op: impl Into<Op>, args: &[NodeId]) -> NodeId {
        let op = op.into();
        let ty = match op {
            Op::Compare(_) => ScalarType::I1,
            _ => self[args[args.len() - 1]].ty,
        };
        self.apply_as(op, ty, args)
    }

    /// Adds a conversion.
    pub fn cast(&mut self, cast: Cast, value: NodeId, to: ScalarType) -> NodeId {
        self.apply_as(Op::Cast(cast), to, &[value])
    }

    /// Adds any operation, with a result of type `ty`.
    pub fn apply_as(&mut self, op: Op, ty: ScalarType, args: &[NodeId]) -> NodeId {
        let constants: Option<SmallVec<[Scalar; 3]>> = args.iter().map(|&arg| self.as_const(arg)).collect();
        if let Some(constants) = constants {
            return self.constant(op.eval(ty, &constants));
        }
        if let Some(simpler) = self.simplify(op, ty, args) {
            return simpler;
        }
        let operand = self[args[0]].ty;
        if matches!(op, Op::Unary(_) | Op::Binary(_) | Op::Compare(_)) && operand != operand.arithmetic() {
            let wide: Args = args.iter().map(|&arg| self.cast(Cast::Signed, arg, ScalarType::F32)).collect();
            let result = self.apply(op, &wide);
            return self.cast(Cast::Signed, result, ty);
        }
        self.intern(ty, Expr::Apply(op), args)
    }

    fn simplify(&mut self, op: Op, ty: ScalarType, args: &[NodeId]) -> Option<NodeId> {
        match (op, args) {
            (Op::Cast(_), &[value]) if self[value].ty == ty => Some(value),
            (Op::Cast(cast), &[value]) => self.simplify_cast(cast, value, ty),
            (Op::Select, &[_, a, b]) if a == b => Some(a),
            (Op::Select, &[test, a, b]) => self.as_const(test).map(|test| if test.is_true() { a } else { b }),
            (Op::Binary(op), &[a, b]) => self.simplify_binary(op, a, b),
            (Op::Compare(Comparison::Equal), &[a, b]) if a == b && !self[a].ty.is_float() => {
                Some(self.constant(true))
            }
            (Op::Compare(comparison), &[a, b]) => self.compare_narrower(comparison, a, b),
            _ => None,
        }
    }

    /// Compares a widened `F32` with a constant that is one too, as `F32`s.
    fn compare_narrower(&mut self, comparison: Comparison, a: NodeId, b: NodeId) -> Option<NodeId> {
        let ((Op::Cast(Cast::Signed), &[narrow]), constant) = (self.as_apply(a)?, self.as_const(b)?) else {
            return None;
        };
        let narrowed = Scalar::from_f64(ScalarType::F32, constant.as_f64());
        let is_exact = (self[narrow].ty, constant.ty()) == (ScalarType::F32, ScalarType::F64)
            && narrowed.as_f64() == constant.as_f64();
        let narrowed = is_exact.then(|| self.constant(narrowed))?;
        Some(self.apply(comparison, &[narrow, narrowed]))
    }

    /// Skips a widening that is followed by another conversion.
    fn simplify_cast(&mut self, outer: Cast, value: NodeId, to: ScalarType) -> Option<NodeId> {
        let (Op::Cast(inner), &[origin]) = self.as_apply(value)? else { return None };
        let (from, through) = (self[origin].ty, self[value].ty);
        if outer == Cast::Bits || inner == Cast::Bits {
            return (outer == inner).then(|| self.cast(outer, origin, to));
        }
        let widened = from.is_float() == through.is_float() && from.bits() < through.bits();
        let narrows_again = !to.is_float() && to.bits() <= through.bits();
        match from.is_float() {
            true if widened => Some(self.cast(outer, origin, to)),
            false if widened && (narrows_again || inner == outer || inner == Cast::Unsigned) => {
                Some(self.cast(inner, origin, to))
            }
            _ => None,
        }
    }

    fn simplify_binary(&mut self, op: BinaryOp, a: NodeId, b: NodeId) -> Option<NodeId> {
        use BinaryOp::*;
        let ty = self[a].ty;
        if self.as_const(a).is_some() && op.identity(ty).is_some() {
            // Constants go on the right, so that patterns need look only there.
            return Some(self.apply(op, &[b, a]));
        }
        let right = self.as_const(b)?;
        if op == Pow && right.as_f64() == 2.0 {
            return Some(self.apply(Mul, &[a, a]));
        }
        let neutral = match op {
            Add if ty.is_float() => Some(Scalar::from_f64(ty, -0.0)),
            Sub | ShiftLeft | ShiftRight | ShiftRightUnsigned => Some(Scalar::zero(ty)),
            Div | DivUnsigned | Pow => Some(Scalar::from_i64(ty, 1)),
            _ => op.identity(ty),
        };
        let absorbing = match op {
            And | Mul if !ty.is_float() => Some(Scalar::zero(ty)),
            Or => Some(Scalar::from_bits(ty, u64::MAX)),
            _ => None,
        };
        (neutral == Some(right)).then_some(a).or((absorbing == Some(right)).then_some(b))
    }

    /// Adds the part of `other` that `roots` need. `source` adds what stands for each source node, given
    /// its translated arguments.
    pub fn import<T>(
        &mut self,
        other: &Body<T>,
        roots: impl IntoIterator<Item = NodeId>,
        mut source: impl FnMut(&mut Self, NodeId, &T, &[NodeId]) -> NodeId,
    ) -> NodeMap {
        self.import_replacing(other, roots, |body, id, args| {
            Some(source(body, id, other.as_source(id)?, args))
        })
    }

    /// [`Self::import`], where `replace` may also stand in for other nodes. It must for every source.
    pub fn import_replacing<T>(
        &mut self,
        other: &Body<T>,
        roots: impl IntoIterator<Item = NodeId>,
        mut replace: impl FnMut(&mut Self, NodeId, &[NodeId]) -> Option<NodeId>,
    ) -> NodeMap {
        let mut map = NodeMap(vec![None; other.len()]);
        self.nodes.reserve(other.len() + 1);
        for id in other.needed_by(roots) {
            let node = &other[id];
            let args: Args = node.args.iter().map(|&arg| map[arg]).collect();
            map.0[id.index()] = replace(self, id, &args).or_else(|| match node.expr {
                Expr::Const(value) => Some(self.constant(value)),
                Expr::Apply(op) => Some(self.apply_as(op, node.ty, &args)),
                Expr::Source(_) => None,
            });
        }
        map
    }
}

/// Where [`Body::import`] put each node.
#[derive(Clone, Debug)]
pub struct NodeMap(Vec<Option<NodeId>>);

impl Index<NodeId> for NodeMap {
    type Output = NodeId;

    fn index(&self, id: NodeId) -> &NodeId {
        self.0[id.index()].as_ref().expect("the node was imported")
    }
}
