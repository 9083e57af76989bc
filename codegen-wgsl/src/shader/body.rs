//! Computes a nest's body at a point, and carries out its stores and traps.

use tensel_core::body::{Expr, NodeId};
use tensel_core::kernel::{Nest, Source, Store, Trap, Usage};
use tensel_core::scalar::BinaryOp::{DivUnsigned, RemUnsigned};
use tensel_core::scalar::{Op, Scalar, ScalarType};

use super::access::{Fill, Write};
use super::scalar::{apply, from_bits, from_words, literal, word_count};
use super::{Action, Point, Shader};

/// Some of a nest's stores and traps.
pub(crate) struct Outputs<'a> {
    pub stores: Vec<&'a Store>,
    pub traps: Vec<&'a Trap>,
}

impl<'a> Outputs<'a> {
    /// Those that happen at every inner point, or else those that happen once after the folds.
    pub fn of(nest: &'a Nest, sweeping: bool) -> Self {
        let varying = nest.varying(nest.inner());
        Self {
            stores: nest.stores.iter().filter(|store| nest.sweeps(store) == sweeping).collect(),
            traps: nest.traps.iter().filter(|trap| varying[trap.failed.index()] == sweeping).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.stores.is_empty() && self.traps.is_empty()
    }

    pub fn nodes(&self) -> Vec<NodeId> {
        self.stores
            .iter()
            .flat_map(|store| store.nodes())
            .chain(self.traps.iter().map(|trap| trap.failed))
            .collect()
    }
}

impl Shader<'_> {
    /// The values of `roots` at `point`.
    pub fn values(&mut self, nest: &Nest, point: &Point, roots: &[NodeId]) -> Vec<String> {
        let mut values = vec![String::new(); nest.body.len()];
        point.known.iter().for_each(|(id, value)| values[id.index()].clone_from(value));
        let mut needed = vec![false; nest.body.len()];
        roots.iter().for_each(|root| needed[root.index()] = true);
        for (id, node) in nest.body.iter().rev() {
            needed[id.index()] &= values[id.index()].is_empty();
            if needed[id.index()] {
                node.args.iter().for_each(|arg| needed[arg.index()] = true);
            }
        }
        for (id, node) in nest.body.iter().filter(|(id, _)| needed[id.index()]) {
            let args: Vec<String> = node.args.iter().map(|arg| values[arg.index()].clone()).collect();
            values[id.index()] = match &node.expr {
                Expr::Const(value) => self.scalar(*value),
                Expr::Apply(op) => {
                    let value = self.division_by_data(nest, id, &args);
                    self.bind(
                        "v",
                        value.unwrap_or_else(|| apply(*op, nest.body[node.args[0]].ty, node.ty, &args)),
                    )
                }
                Expr::Source(source) => {
                    let value = self.source(nest, id, source, point, &args);
                    self.bind("v", value)
                }
            };
        }
        roots.iter().map(|root| values[root.index()].clone()).collect()
    }

    pub fn value(&mut self, nest: &Nest, point: &Point, node: NodeId) -> String {
        self.values(nest, point, &[node]).concat()
    }

    /// Computes, ahead of the inner loops, the parts of `roots` that they do not change.
    pub fn hoist(&mut self, nest: &Nest, points: &[Point], roots: Vec<NodeId>) {
        let varying = nest.varying(nest.inner());
        let mut invariant = nest.body.needed_by(roots);
        invariant.retain(|node| !varying[node.index()]);
        for point in points {
            self.values(nest, point, &invariant);
        }
    }

    /// The constants of a dynamic kernel may follow from its extents, as a mean's divisor does.
    fn scalar(&self, value: Scalar) -> String {
        if !self.kernel.dynamic || value.ty().size() < 4 {
            return literal(value);
        }
        let halves = [value.bits() as u32, (value.bits() >> 32) as u32];
        let words: Vec<String> =
            halves[..word_count(value.ty())].iter().map(|&w| self.number(w as usize)).collect();
        from_words(value.ty(), &words)
    }

    /// A node that divides an index by one of the constants that a dynamic kernel passes as data.
    fn division_by_data(&mut self, nest: &Nest, node: NodeId, args: &[String]) -> Option<String> {
        let (Op::Binary(op @ (RemUnsigned | DivUnsigned)), &[_, divisor]) = nest.body.as_apply(node)? else {
            return None;
        };
        let divisor = nest.body.as_const(divisor).filter(|divisor| divisor.ty() == ScalarType::I32)?.bits();
        (self.kernel.dynamic && divisor > 1).then(|| {
            let results = self.remainder_and_quotient(&format!("u32({})", args[0]), divisor as u32);
            format!("i32({})", results[usize::from(op == DivUnsigned)])
        })
    }

    fn source(&mut self, nest: &Nest, id: NodeId, source: &Source, point: &Point, args: &[String]) -> String {
        let ty = nest.body[id].ty;
        match source {
            Source::Load(access) => {
                let fill = args
                    .get(access.gathers.len())
                    .map(|value| Fill { value, constant: nest.constant_fill(id) });
                self.load(access, point, args, fill)
            }
            Source::Index(index) => from_words(ScalarType::I32, &[self.index(index, point)]),
            &Source::Param(index) => {
                let halves = [false, true].into_iter().take(word_count(ty));
                let words: Vec<String> = halves.map(|high| self.uniforms.param(index, high)).collect();
                if ty.size() < 4 { from_bits(ty, &words[0], "0u") } else { from_words(ty, &words) }
            }
            &Source::Search(operand) => {
                let load = self.accessor(operand, Action::Load(1), None);
                self.declare(format!("\n{}", include_str!("search.wgsl").trim_end().replace("LOAD", &load)));
                let len = self.number(self.kernel.operands[operand].len);
                format!("search_{load}({}, u32({}), min(u32({}), {len}))", args[0], args[1], args[2])
            }
            Source::Accumulator(_) | Source::Folded(_) => {
                unreachable!("a fold's value is known before its use")
            }
            Source::Resample(_) => unreachable!("resampling was said as gathers"),
        }
    }

    /// Carries out `outputs` at each of `points`. All loads come before the first store.
    pub fn output(&mut self, nest: &Nest, outputs: &Outputs, points: &[Point]) {
        let mut writes: Vec<Vec<Write>> = outputs.stores.iter().map(|_| Vec::new()).collect();
        for point in points {
            let validity = self.validity(point, &nest.extents);
            for (store, writes) in outputs.stores.iter().zip(&mut writes) {
                let gathered = self.values(nest, point, &store.gathered);
                let mut conditions = [validity.clone(), self.guards(&store.access, point)].concat();
                conditions.extend(store.condition.map(|condition| self.value(nest, point, condition)));
                writes.push(Write {
                    address: self.address(&store.access, point, &gathered),
                    condition: self.all_of(&conditions),
                    value: self.value(nest, point, store.value),
                });
            }
            for trap in &outputs.traps {
                let conditions = [validity.clone(), self.values(nest, point, &[trap.failed])].concat();
                let failed = self.all_of(&conditions);
                self.only_if(failed.as_deref(), |shader| {
                    shader.line(format_args!("atomicMax(&status, ~{}u);", trap.code))
                });
                self.bindings.traps = true;
            }
        }
        for (store, writes) in outputs.stores.iter().zip(writes) {
            let may_overrun = self.kernel.operands[store.access.operand].usage == Usage::Write
                && store.access.address.steps == [1]
                && store.access.guards.is_empty()
                && store.nodes().count() == 1;
            self.store(store.access.operand, &writes, may_overrun);
        }
    }
}
