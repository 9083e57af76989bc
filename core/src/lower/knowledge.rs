//! What the checks so far have shown about host scalars.
//!
//! Exporters compute one dynamic extent in many ways, and assert that they agree. Using that makes them
//! one symbol, so that nests over it can fuse, and spares the plan from checking anything twice.

use rustc_hash::{FxHashMap, FxHashSet};

use super::num::{Graph, Num};
use crate::body::NodeId;
use crate::scalar::{BinaryOp, Comparison, Op};

#[derive(Default)]
pub(super) struct Knowledge {
    /// For a node, an earlier or constant one with the same value.
    equals: FxHashMap<NodeId, NodeId>,
    /// The keys of `equals`, in the order in which they were learned.
    learned: Vec<NodeId>,
    /// The variables that are a tensor's extent.
    extents: FxHashSet<NodeId>,
}

impl Knowledge {
    pub fn simplest(&self, mut node: NodeId) -> NodeId {
        while let Some(&simpler) = self.equals.get(&node) {
            node = simpler;
        }
        node
    }
}

impl Graph {
    /// From here to the end of the block, `condition` holds.
    pub fn assume(&self, condition: Num) {
        self.equate(condition, self.constant(true));
        match condition.as_apply() {
            Some((Op::Binary(BinaryOp::And), both)) if both[0].id != both[1].id => {
                both.into_iter().for_each(|part| self.assume(part))
            }
            Some((Op::Compare(comparison), sides)) if !sides[0].ty().is_float() => match comparison {
                Comparison::Equal => self.equate(sides[0], sides[1]),
                Comparison::LessEqual => self.equate(sides[1].lt(sides[0]), self.constant(false)),
                _ => {}
            },
            _ => {}
        }
    }

    fn equate(&self, a: Num, b: Num) {
        let mut pair = [a.simplest(), b.simplest()];
        pair.sort_by_key(|number| (number.as_const().is_none(), number.id));
        if pair[0].id != pair[1].id && pair[1].as_const().is_none() {
            let mut knowledge = self.knowledge.borrow_mut();
            knowledge.equals.insert(pair[1].id, pair[0].id);
            knowledge.learned.push(pair[1].id);
        }
    }

    /// A variable that is the extent of a tensor.
    pub fn extent_variable(&self) -> Num<'_> {
        let extent = self.variable(crate::scalar::ScalarType::I64);
        self.knowledge.borrow_mut().extents.insert(extent.id);
        self.assume(extent.ge(0));
        extent
    }

    /// Runs `block`, and forgets what it has learned.
    pub fn scoped<T>(&self, block: impl FnOnce() -> T) -> T {
        let known = self.knowledge.borrow().learned.len();
        let result = block();
        let Knowledge { equals, learned, .. } = &mut *self.knowledge.borrow_mut();
        learned.drain(known..).for_each(|node| _ = equals.remove(&node));
        result
    }
}

impl Num<'_> {
    /// The simplest number that is known to equal it.
    pub fn simplest(self) -> Self {
        Self { id: self.graph.knowledge.borrow().simplest(self.id), ..self }
    }

    /// Whether it is made of extents, whose arithmetic does not wrap.
    pub fn is_size(self) -> bool {
        self.poly().is_some_and(|poly| {
            !self.varies() && poly.scalars().all(|node| self.graph.knowledge.borrow().extents.contains(&node))
        })
    }
}
