//! Turns a nest into a [`Program`] for a given tile.
//!
//! Each value is computed in the smallest shape that holds it, and again only when a loop that it depends
//! on moves. One that changes from inner tile to inner tile is computed anew by each pass that needs it;
//! all others are shared, so a row that fits one tile is read and worked on just once.

use std::collections::HashMap;

use tensel_core::body::{Expr, NodeId};
use tensel_core::kernel::{Access, Fold, Gather, Kernel, Nest, Source, Step, Store, Usage};
use tensel_core::scalar::{BinaryOp, Cast, Op, Scalar, ScalarType};

use super::access::{Linear, Place};
use super::program::{Action, Direction, Instruction, LAUNCH, Program, Stage, Value};
use super::tile::{Shape, Tile, loops_of};
use super::{fold, layout, ops, shortcuts};
use crate::memory::LINE;
use crate::pattern::{self, Rescale};

/// What is known of a value.
#[derive(Clone, Copy)]
pub struct Facts {
    pub ty: ScalarType,
    pub shape: Shape,
    pub loops: u64,
}

pub struct Compiler<'a> {
    kernel: &'a Kernel,
    nest: &'a Nest,
    tile: Tile,
    /// The inner loops that take more than one tile.
    stepping: u64,
    /// For each node, the sides of the tile that it varies along.
    shapes: Vec<Shape>,
    facts: Vec<Facts>,
    nodes: Vec<Option<Value>>,
    expansions: HashMap<(Value, Shape), Value>,
    accumulators: Vec<Value>,
    /// The instructions of the current pass that run once, and those that run at each inner tile.
    once: Vec<Instruction>,
    stepped: Vec<Instruction>,
}

/// The type that folds and rare operations on `ty` are carried out in.
pub fn widened(ty: ScalarType) -> ScalarType {
    if !ty.is_float() && ty.size() < 4 { ScalarType::I32 } else { ty.arithmetic() }
}

fn all_of(loops: std::ops::Range<usize>) -> u64 {
    loops.fold(LAUNCH, |set, l| set | 1 << l)
}

impl<'a> Compiler<'a> {
    pub fn new(kernel: &'a Kernel, nest: &'a Nest, tile: Tile) -> Self {
        let steps =
            |&l: &usize| tile.len(l) < nest.extents[l] || (nest.segments.is_some() && l == nest.outer);
        let [rows, columns] = [tile.rows, tile.columns]
            .map(|side| nest.varying(side.map_or(0..0, |side| side.along..side.along + 1)));
        Self {
            kernel,
            nest,
            tile,
            stepping: nest.inner().filter(steps).fold(0, |set, l| set | 1 << l),
            shapes: rows.into_iter().zip(columns).map(|(rows, columns)| Shape { rows, columns }).collect(),
            facts: Vec::new(),
            nodes: vec![None; nest.body.len()],
            expansions: HashMap::new(),
            accumulators: Vec::new(),
            once: Vec::new(),
            stepped: Vec::new(),
        }
    }

    /// Compiles a nest with no folds whose `Folded(0)` is supplied as a block of `ty`. Gives that value too.
    pub fn compile_epilogue(mut self, ty: ScalarType) -> (Program, Value) {
        let loops = all_of(0..self.nest.outer);
        self.facts.push(Facts { ty, shape: self.tile.shape(loops), loops });
        self.accumulators.push(0);
        (self.compile(), 0)
    }

    /// Compiles just these nodes, each as a whole block. Gives their values too.
    pub fn compile_values(mut self, nodes: &[NodeId]) -> (Program, Vec<Value>) {
        for &node in nodes {
            let value = self.node(node);
            let whole = self.expand(value, self.tile.shape(u64::MAX));
            self.accumulators.push(whole);
        }
        let values = self.accumulators.clone();
        (self.compile(), values)
    }

    pub fn compile(mut self) -> Program {
        let nest = self.nest;
        let stages = nest.folds.chunk_by(|a, b| a.stage == b.stage).map(|folds| self.stage(folds)).collect();
        // Traps come first, so that the last instruction may be aimed at the result.
        for trap in &nest.traps {
            let failed = self.node(trap.failed);
            self.emit(Action::Trap(trap.code), self.facts[failed], &[failed]);
        }
        let (sweeping, single): (Vec<_>, Vec<_>) = nest.stores.iter().partition(|store| nest.sweeps(store));
        let stores = single.into_iter().map(|store| self.store(store, all_of(0..nest.outer))).collect();
        let sweeping = sweeping.into_iter().map(|store| self.store(store, all_of(0..nest.extents.len())));
        let mut sweeping: Vec<_> = sweeping.collect();
        self.stepped.append(&mut sweeping);
        let (results, sweep) = self.end_pass();
        let mut program = Program { tile: self.tile, stages, results, sweep, stores, ..Program::default() };
        self.aim(&mut program);
        layout::assign_homes(&mut program, &self.facts, &self.accumulators);
        program
    }

    /// Saves the copy from a block to the only result.
    fn aim(&self, program: &mut Program) {
        let (([store], []) | ([], [store])) = (&program.stores[..], &program.sweep[..]) else { return };
        let Action::Store { place, offsets: None, is_conditional: false } = &store.action else { return };
        let Some(last) = program.results.last() else { return };
        let is_result = self.kernel.operands[place.operand].usage == Usage::Write
            && (last.values[0], last.loops) == (store.values[2], store.loops);
        // Gathered rows are copied as whole vectors, so only rows of those may end in the result.
        let gathers_rows = matches!(last.action, Action::Load { offsets: Some(Shape { rows: true, columns: false }), ref place, .. } if place.is_plain_rows())
            && self.tile.columns.is_some_and(|side| (side.len * last.size).is_multiple_of(LINE));
        if is_result
            && (gathers_rows
                || matches!(
                    last.action,
                    Action::Apply(_)
                        | Action::Approximate(_)
                        | Action::ApplyPerRow(_)
                        | Action::Rescale(..)
                        | Action::Lookup { .. }
                ))
        {
            let aim =
                Instruction { action: Action::Aim(place.clone()), values: [last.values[0]; 4], ..*store };
            program.results.insert(program.results.len() - 1, aim);
        }
    }

    fn end_pass(&mut self) -> (Vec<Instruction>, Vec<Instruction>) {
        let is_shared = |value: Value| self.facts[value].loops & self.stepping == 0;
        self.nodes.iter_mut().for_each(|node| *node = node.filter(|&value| is_shared(value)));
        self.expansions.retain(|_, value| is_shared(*value));
        (std::mem::take(&mut self.once), std::mem::take(&mut self.stepped))
    }

    fn stage(&mut self, folds: &[Fold]) -> Stage {
        let (outer, all) = (all_of(0..self.nest.outer), all_of(0..self.nest.extents.len()));
        let (result_shape, term_shape) = (self.tile.shape(outer), self.tile.shape(all));
        let first = self.accumulators.len();
        for fold in folds {
            let mut init = self.node(fold.init);
            if let Step::Combine(_) = fold.step {
                init = self.widen(init, Cast::Signed);
            }
            let accumulator = self.copy(init, result_shape, outer);
            self.accumulators.push(accumulator);
        }
        let mut updates = Vec::new();
        for (index, fold) in folds.iter().enumerate() {
            let (accumulator, term) = (self.accumulators[first + index], self.node(fold.term));
            let (Step::Combine(op) | Step::ArgMax(op)) = fold.step else {
                let term = self.expand(term, term_shape);
                let facts = Facts { loops: all, ..self.facts[term] };
                updates.push(instruction(Action::Copy, facts, accumulator, &[term]));
                continue;
            };
            let term = self.widen(term, Cast::Signed);
            let term = self.expand(term, term_shape);
            let facts = Facts { loops: all, ..self.facts[term] };
            let op = if op == BinaryOp::MaxNumber && !facts.ty.is_float() { BinaryOp::Max } else { op };
            let identity = op.identity(facts.ty).expect("a fold that combines has an identity");
            let direction =
                match (result_shape.rows == term_shape.rows, result_shape.columns == term_shape.columns) {
                    (true, true) => Direction::Neither,
                    (true, false) => Direction::AlongRows,
                    (false, true) => Direction::DownColumns,
                    (false, false) => Direction::Both,
                };
            updates.push(if let Step::ArgMax(_) = fold.step {
                let least = self.constant(identity);
                let greatest = self.copy(least, result_shape, outer);
                let folder = fold::finder(op, facts.ty);
                instruction(
                    Action::Fold { folder, identity, direction },
                    facts,
                    greatest,
                    &[term, accumulator],
                )
            } else {
                let folder = fold::combiner(op, facts.ty);
                instruction(Action::Fold { folder, identity, direction }, facts, accumulator, &[term])
            });
        }
        self.stepped.append(&mut updates);
        let (start, step) = self.end_pass();
        Stage { start, step }
    }

    fn store(&mut self, store: &Store, loops: u64) -> Instruction {
        let shape = self.tile.shape(loops);
        let gathered: Vec<Value> = store.gathered.iter().map(|&index| self.node(index)).collect();
        let offsets = self.offsets(&store.access, &gathered).map(|offsets| self.fit_offsets(offsets, shape));
        let [value, condition] = [store.value, store.condition.unwrap_or(store.value)].map(|node| {
            let value = self.node(node);
            self.expand(value, shape)
        });
        let action = Action::Store {
            place: Place::new(&store.access, self.tile.loops(shape)),
            offsets: offsets.map(|offsets| self.facts[offsets].shape),
            is_conditional: store.condition.is_some(),
        };
        let facts = Facts { ty: self.nest.body[store.value].ty, shape, loops };
        instruction(action, facts, value, &[offsets.unwrap_or(value), value, condition])
    }

    /// The value of a node, which is compiled now with all it needs, unless the pass already has it.
    fn node(&mut self, root: NodeId) -> Value {
        let (body, mut pending) = (&self.nest.body, vec![root]);
        while let Some(&id) = pending.last() {
            let rescale = Rescale::find(body, id);
            let scaled = self.scaled_lookup(id);
            let shortcut = shortcuts::find(body, id, |node| self.shapes[node.index()]);
            let fused = rescale
                .as_ref()
                .map(|rescale| &rescale.args[..])
                .or(scaled.as_ref().map(|(_, args)| &args[..]))
                .or(shortcut.as_ref().map(|(_, args)| &args[..]));
            let args = fused.unwrap_or(&body[id].args);
            if self.nodes[id.index()].is_some() {
                pending.pop();
            } else if let Some(&missing) = args.iter().find(|arg| self.nodes[arg.index()].is_none()) {
                pending.push(missing);
            } else {
                let args: Vec<Value> = args.iter().filter_map(|arg| self.nodes[arg.index()]).collect();
                self.nodes[id.index()] = Some(match (&body[id].expr, rescale, scaled, shortcut) {
                    (_, Some(rescale), ..) => self.rescale(rescale, body[id].ty, &args),
                    (.., Some((access, _)), _) => self.lookup(access, ScalarType::F32, &args),
                    (.., Some((found, _))) => {
                        let facts = self.joined(Facts { ty: body[id].ty, ..self.facts[args[0]] }, &args);
                        self.emit_expanded(Action::Apply(found), facts, &args)
                    }
                    (Expr::Const(value), ..) => self.constant(*value),
                    (Expr::Source(source), ..) => self.source(source, body[id].ty, &args),
                    (Expr::Apply(op), ..) => self.apply(*op, body[id].ty, &args),
                });
            }
        }
        self.nodes[root.index()].expect("it was just compiled")
    }

    fn rescale(&mut self, rescale: Rescale, ty: ScalarType, args: &[Value]) -> Value {
        if let Some(shift) = rescale.as_left_shift(&self.nest.body).filter(|_| ty == ScalarType::I32) {
            return self.with_constant(BinaryOp::ShiftLeft, args[0], shift);
        }
        let facts = self.joined(Facts { ty, ..self.facts[args[0]] }, args);
        let scales = self.facts[args[1]].shape.union(self.facts[args[2]].shape);
        let args =
            [self.expand(args[0], facts.shape), self.expand(args[1], scales), self.expand(args[2], scales)];
        self.emit(Action::Rescale(rescale, (scales != facts.shape).then_some(scales)), facts, &args)
    }

    /// Whether it reads a table that starts at the same place all over the tile.
    fn is_lookup(&self, access: &Access) -> bool {
        matches!((&access.gathers[..], &access.guards[..]), ([Gather { stride: 1, .. }], []))
            && access.address.loops().all(|l| self.tile.shape(1 << l) == Shape::default())
    }

    /// If the node multiplies a plain load by a lookup: the lookup, its index and the plain load.
    fn scaled_lookup(&self, node: NodeId) -> Option<(&'a Access, [NodeId; 2])> {
        let nest = self.nest;
        let [a, b] = pattern::binary(&nest.body, node, BinaryOp::Mul)
            .filter(|_| nest.body[node].ty == ScalarType::F32)?;
        [[a, b], [b, a]].into_iter().find_map(|[table, factor]| {
            let (access, index) =
                (nest.as_load(table).filter(|access| self.is_lookup(access))?, nest.body[table].args[0]);
            // Both loads follow the same loops, so no element is looked up for several factors.
            let same_loops = nest.as_load(index)?.address.loops().eq(nest.as_load(factor)?.address.loops());
            (same_loops && nest.body[factor].args.is_empty()).then_some((access, [index, factor]))
        })
    }

    /// `args` are the indices, and perhaps factors.
    fn lookup(&mut self, access: &Access, ty: ScalarType, args: &[Value]) -> Value {
        let loops = access.address.loops().fold(LAUNCH, |set, l| set | 1 << l);
        let facts = self.joined(Facts { ty, shape: Shape::default(), loops }, args);
        let (start, len) = (Linear::new(&access.address, [None; 2]), access.gathers[0].extent);
        self.emit_expanded(
            Action::Lookup { operand: access.operand, start, len, is_scaled: args.len() > 1 },
            facts,
            args,
        )
    }

    fn source(&mut self, source: &Source, ty: ScalarType, args: &[Value]) -> Value {
        let loops = LAUNCH | loops_of(source);
        let facts = self.joined(Facts { ty, shape: self.tile.shape(loops), loops }, args);
        let sides = self.tile.loops(facts.shape);
        match *source {
            Source::Load(ref access) if self.is_lookup(access) => self.lookup(access, ty, args),
            Source::Load(ref access) => {
                let offsets =
                    self.offsets(access, args).map(|offsets| self.fit_offsets(offsets, facts.shape));
                let fill = args.get(access.gathers.len()).map(|&fill| self.expand(fill, facts.shape));
                let action = Action::Load {
                    place: Place::new(access, sides),
                    offsets: offsets.map(|offsets| self.facts[offsets].shape),
                    may_borrow: !self.kernel.operands[access.operand].usage.is_written(),
                };
                let itself = self.facts.len();
                self.emit(action, facts, &[offsets.unwrap_or(itself), fill.unwrap_or(itself)])
            }
            Source::Index(ref index) => self.emit(Action::Index(Linear::new(index, sides)), facts, &[]),
            Source::Param(param) => self.emit(Action::Param(param), facts, &[]),
            Source::Search(operand) => self.emit_expanded(
                Action::Search { operand, len: self.kernel.operands[operand].len },
                facts,
                args,
            ),
            // A copy, since all folds of a stage see the accumulators of the point before.
            Source::Accumulator(fold) => {
                let loops = all_of(0..self.nest.extents.len());
                self.emit(
                    Action::Copy,
                    Facts { ty, shape: self.tile.shape(loops), loops },
                    &[self.accumulators[fold]],
                )
            }
            Source::Folded(fold) => self.apply(Op::Cast(Cast::Signed), ty, &[self.accumulators[fold]]),
            Source::Resample(_) => unreachable!("resampling was said as gathers"),
        }
    }

    /// What the gathered indices add to an address.
    fn offsets(&mut self, access: &Access, indices: &[Value]) -> Option<Value> {
        let mut sum = None;
        for (gather, &index) in access.gathers.iter().zip(indices) {
            let mut offset = self.with_constant(BinaryOp::MinUnsigned, index, gather.extent as i64 - 1);
            if gather.stride != 1 {
                offset = self.with_constant(BinaryOp::Mul, offset, gather.stride);
            }
            sum = Some(
                sum.map_or(offset, |sum| self.apply(BinaryOp::Add.into(), ScalarType::I32, &[sum, offset])),
            );
        }
        sum
    }

    /// Offsets that are the same along a row stay narrow, so that the row is moved as a whole.
    fn fit_offsets(&mut self, offsets: Value, shape: Shape) -> Value {
        match self.facts[offsets].shape.columns {
            true => self.expand(offsets, shape),
            false => offsets,
        }
    }

    fn apply(&mut self, op: Op, ty: ScalarType, args: &[Value]) -> Value {
        let (last, from) = (args[args.len() - 1], self.facts[args[args.len() - 1]].ty);
        let facts = self.joined(Facts { ty, ..self.facts[last] }, args);
        match op {
            Op::Cast(_) if from == ty => return last,
            Op::Binary(op) if facts.shape.columns && self.facts[args[0]].shape == facts.shape => {
                let Facts { shape, loops, .. } = self.facts[last];
                if let Some(found) = ops::per_row(op, ty)
                    .filter(|_| shape == Shape { columns: false, ..facts.shape } && loops != LAUNCH)
                {
                    return self.emit(Action::ApplyPerRow(found), facts, args);
                }
            }
            Op::Unary(op) if ty == ScalarType::F32 => {
                if let Some(found) = ops::approximation(op) {
                    return self.emit(Action::Approximate(found), facts, args);
                }
            }
            Op::Cast(Cast::Bits) => return self.emit(Action::Copy, facts, args),
            _ => {}
        }
        if let Some(found) = ops::find(op, from, ty) {
            return self.emit_expanded(Action::Apply(found), facts, args);
        }
        use BinaryOp::*;
        match op {
            Op::Cast(kind) => self.cast_in_steps(kind, last, ty),
            Op::Binary(op @ (Rem | RemUnsigned)) if from == widened(from) => {
                let quotient = self.apply(if op == Rem { Div } else { DivUnsigned }.into(), ty, args);
                let multiple = self.apply(Mul.into(), ty, &[quotient, last]);
                self.apply(Sub.into(), ty, &[args[0], multiple])
            }
            _ => {
                assert!(from != widened(from), "{op:?} does not take {from}");
                let kind = match op {
                    Op::Binary(DivUnsigned | RemUnsigned | ShiftRightUnsigned) => Cast::Unsigned,
                    _ => Cast::Signed,
                };
                let args: Vec<Value> = args.iter().map(|&arg| self.widen(arg, kind)).collect();
                let wide = self.apply(op, if let Op::Compare(_) = op { ty } else { widened(ty) }, &args);
                self.apply(Op::Cast(Cast::Signed), ty, &[wide])
            }
        }
    }

    /// A conversion that has no loop of its own, through a type that loses nothing on the way.
    fn cast_in_steps(&mut self, kind: Cast, value: Value, to: ScalarType) -> Value {
        let from = self.facts[value].ty;
        let through = match (widened(from), widened(to)) {
            (wide, _) if wide != from => wide,
            (_, wide) if wide != to => wide,
            _ => ScalarType::F64,
        };
        let mut value = self.apply(Op::Cast(kind), through, &[value]);
        if from.is_float() && !through.is_float() {
            let (least, greatest) = to.signed_range();
            value = match kind {
                Cast::Unsigned => self.with_constant(BinaryOp::MinUnsigned, value, greatest - least),
                _ => {
                    let value = self.with_constant(BinaryOp::Max, value, least);
                    self.with_constant(BinaryOp::Min, value, greatest)
                }
            };
        }
        self.apply(Op::Cast(kind), to, &[value])
    }

    fn widen(&mut self, value: Value, kind: Cast) -> Value {
        self.apply(Op::Cast(kind), widened(self.facts[value].ty), &[value])
    }

    fn with_constant(&mut self, op: BinaryOp, value: Value, constant: i64) -> Value {
        let constant = self.constant(Scalar::from(constant as i32));
        self.apply(op.into(), ScalarType::I32, &[value, constant])
    }

    fn constant(&mut self, value: Scalar) -> Value {
        self.emit(
            Action::Constant(value),
            Facts { ty: value.ty(), shape: Shape::default(), loops: LAUNCH },
            &[],
        )
    }

    /// A block of its own that is set to `value` whenever one of `loops` moves.
    fn copy(&mut self, value: Value, shape: Shape, loops: u64) -> Value {
        let value = self.expand(value, shape);
        self.emit(Action::Copy, Facts { loops, ..self.facts[value] }, &[value])
    }

    fn expand(&mut self, value: Value, shape: Shape) -> Value {
        let facts = self.facts[value];
        if facts.shape == shape {
            return value;
        }
        if !self.expansions.contains_key(&(value, shape)) {
            let expanded = self.emit(Action::Expand(facts.shape), Facts { shape, ..facts }, &[value]);
            self.expansions.insert((value, shape), expanded);
        }
        self.expansions[&(value, shape)]
    }

    fn joined(&self, facts: Facts, args: &[Value]) -> Facts {
        args.iter().map(|&arg| self.facts[arg]).fold(facts, |facts, arg| Facts {
            shape: facts.shape.union(arg.shape),
            loops: facts.loops | arg.loops,
            ..facts
        })
    }

    fn emit_expanded(&mut self, action: Action, facts: Facts, args: &[Value]) -> Value {
        let args: Vec<Value> = args.iter().map(|&arg| self.expand(arg, facts.shape)).collect();
        self.emit(action, facts, &args)
    }

    fn emit(&mut self, action: Action, facts: Facts, args: &[Value]) -> Value {
        let pass = if facts.loops & self.stepping == 0 { &mut self.once } else { &mut self.stepped };
        pass.push(instruction(action, facts, self.facts.len(), args));
        self.facts.push(facts);
        self.facts.len() - 1
    }
}

fn instruction(action: Action, facts: Facts, result: Value, args: &[Value]) -> Instruction {
    let mut values = [result; 4];
    values[1..=args.len()].copy_from_slice(args);
    Instruction { action, loops: facts.loops, shape: facts.shape, size: facts.ty.size(), values }
}
