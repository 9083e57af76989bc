//! Puts a nest in the form that [`Nest`] promises to runtimes.

use std::cmp::Reverse;

use super::{Access, Guard, Nest, Operand, Source, Step};
use crate::body::{Body, NodeId};
use crate::scalar::{Op, Scalar};

impl Nest {
    /// The same work with the fewest loops and guards. No outer extent may be 0.
    pub fn simplified(self, operands: &[Operand]) -> Self {
        let mut nest = self.without_trivial_folds().without_idle_guards(operands).sorted();
        while let Some(l) = (1..nest.extents.len()).find(|&l| nest.can_merge(l)) {
            nest.extents[l] *= nest.extents[l - 1];
            let others: Vec<usize> = (0..nest.extents.len()).filter(|&other| other != l - 1).collect();
            nest = nest.with_loops(&others);
        }
        nest.with_affines(|_| ())
    }

    /// Keeps the listed loops, in that order. The outer ones come first.
    pub fn with_loops(&self, loops: &[usize]) -> Self {
        let mut nest =
            self.with_affines(|affine| affine.steps = loops.iter().map(|&l| affine.steps[l]).collect());
        nest.extents = loops.iter().map(|&l| self.extents[l]).collect();
        nest.outer = loops.iter().filter(|&&l| l < self.outer).count();
        nest
    }

    fn is_segment_loop(&self, l: usize) -> bool {
        self.segments.is_some() && (l == 0 || l == self.outer)
    }

    /// A fold over no point is its starting value, and one over a single point is one step.
    fn without_trivial_folds(mut self) -> Self {
        let points = self.inner_points();
        if points == 0 {
            let sweeping: Vec<bool> = self.stores.iter().map(|store| self.sweeps(store)).collect();
            let (mut sweeping, varying) = (sweeping.into_iter(), self.varying(self.inner()));
            self.stores.retain(|_| sweeping.next() == Some(false));
            self.traps.retain(|trap| !varying[trap.failed.index()]);
        } else if (points > 1 || self.segments.is_some()) && !self.folds.is_empty() {
            return self;
        }
        let mut body = Body::default();
        let (mut inits, mut results) = (Vec::new(), Vec::new());
        let import = |body: &mut Body<Source>, root: NodeId, inits: &[NodeId], results: &[NodeId]| {
            body.import(&self.body, [root], |body, id, source, args| match *source {
                Source::Accumulator(fold) => inits[fold],
                Source::Folded(fold) => results[fold],
                _ => body.source(self.body[id].ty, source.clone(), args),
            })[root]
        };
        for stage in self.folds.chunk_by(|a, b| a.stage == b.stage) {
            for fold in stage {
                inits.push(import(&mut body, fold.init, &inits, &results));
            }
            for fold in stage {
                let (init, term) = (inits[results.len()], import(&mut body, fold.term, &inits, &results));
                results.push(match fold.step {
                    _ if points == 0 => init,
                    Step::Combine(op) if body.as_const(init) == op.identity(body[init].ty) => term,
                    Step::Combine(op) => body.apply(op, &[init, term]),
                    Step::ArgMax(_) => body.constant(0),
                    Step::Ordered => term,
                });
            }
        }
        let mut nest = Self { folds: Vec::new(), segments: None, ..self.clone() };
        let roots = nest.stores.iter_mut().flat_map(|store| {
            store.gathered.iter_mut().chain([&mut store.value]).chain(&mut store.condition)
        });
        for root in roots.chain(nest.traps.iter_mut().map(|trap| &mut trap.failed)) {
            *root = import(&mut body, *root, &inits, &results);
        }
        nest.body = body;
        // What is left of the inner loops only repeats work, unless a store or a trap sweeps them.
        let varying = nest.varying(nest.inner());
        let swept = nest.stores.iter().any(|store| nest.sweeps(store))
            || nest.traps.iter().any(|trap| varying[trap.failed.index()]);
        if !swept {
            nest.extents[nest.outer..].fill(1);
        }
        nest.outer = nest.extents.len();
        nest
    }

    /// Drops the guards that always hold, and the accesses that never touch memory.
    fn without_idle_guards(mut self, operands: &[Operand]) -> Self {
        let extents = self.extents.clone();
        let always = |guard: &Guard| {
            let (least, greatest) = guard.index.range(&extents);
            least >= 0 && greatest < guard.extent as i64
        };
        let never = |access: &Access| {
            operands[access.operand].len == 0
                || access.guards.iter().any(|guard| {
                    let (least, greatest) = guard.index.range(&extents);
                    greatest < 0 || least >= guard.extent as i64
                })
        };
        self.stores.retain(|store| !never(&store.access));
        self.stores.iter_mut().for_each(|store| store.access.guards.retain(|guard| !always(guard)));
        self.rebuilt(|body, id, source, args| {
            let ty = self.body[id].ty;
            match source {
                Source::Load(access) if never(access) => match args.get(access.gathers.len()) {
                    Some(&fill) => fill,
                    None => body.constant(Scalar::zero(ty)),
                },
                Source::Load(access) => {
                    let mut access = access.clone();
                    access.guards.retain(|guard| !always(guard));
                    let args = &args[..access.gathers.len() + usize::from(!access.guards.is_empty())];
                    body.source(ty, Source::Load(access), args)
                }
                Source::Index(index) if index.range(&extents) == (index.offset, index.offset) => {
                    body.constant(index.offset as i32)
                }
                Source::Search(operand) if operands[*operand].len == 0 => body.constant(0),
                _ => body.source(ty, source.clone(), args),
            }
        })
    }

    /// Drops loops of one trip, and orders the rest so that the last ones take the smallest steps.
    fn sorted(self) -> Self {
        let kept = |l: &usize| self.extents[*l] != 1 || self.is_segment_loop(*l);
        let by_step = |loops: &mut [usize], access: Option<&Access>| {
            let step = |l: usize| access.map_or(0, |access| access.address.steps[l].unsigned_abs());
            // A loop that does not move the address selects by a gather or a guard: it stays outside.
            loops.sort_by_key(|&l| (!self.is_segment_loop(l), step(l) != 0, Reverse(step(l))));
        };
        let mut outer: Vec<usize> = (0..self.outer).filter(kept).collect();
        let mut inner: Vec<usize> = self.inner().filter(kept).collect();
        by_step(&mut outer, self.stores.first().map(|store| &store.access));
        if self.folds.iter().all(|fold| matches!(fold.step, Step::Combine(_))) {
            by_step(&mut inner, self.folds.first().and_then(|fold| self.leading_load(fold.term)));
        }
        outer.append(&mut inner);
        self.with_loops(&outer)
    }

    /// The load that a term is mostly made of: its first operand's, all the way down.
    fn leading_load(&self, mut node: NodeId) -> Option<&Access> {
        while let Some((op, args)) = self.body.as_apply(node) {
            node = args[usize::from(op == Op::Select)];
        }
        self.as_load(node)
    }

    /// Whether loop `l` and the one before it act as a single loop.
    fn can_merge(&self, l: usize) -> bool {
        l != self.outer
            && !self.is_segment_loop(l)
            && !self.is_segment_loop(l - 1)
            && self.affines().all(|affine| affine.steps[l - 1] == affine.steps[l] * self.extents[l] as i64)
    }
}
