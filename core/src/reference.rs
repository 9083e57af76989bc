//! The naive evaluator of kernel descriptors: one point at a time, on [`Scalar`]s.
//!
//! It is slow and plainly right, and the real runtimes are tested against it.

use parking_lot::Mutex;

use crate::Result;
use crate::backend::Backend;
use crate::body::{Expr, NodeId};
use crate::kernel::{Access, Fold, Kernel, Nest, Source, Step, Work};
use crate::scalar::{BinaryOp, Comparison, Scalar, ScalarType};

/// Runs `kernel` on the bytes of its operands. Gives the least code of the traps that fired.
///
/// It takes no row kernel: those are compared with the nests that can do their work.
pub fn evaluate(kernel: &Kernel, buffers: &mut [Vec<u8>], params: &[Scalar]) -> Option<u32> {
    let element = |buffer: &[u8], index| Scalar::read(ScalarType::I32, buffer, index).as_i64() as i32;
    let inputs = || (0..kernel.operands[0].len).map(|index| element(&buffers[0], index));
    let outputs: Vec<Vec<i32>> = match &kernel.work {
        Work::Nest(nest) => {
            let nest = &nest.resampling_by_gathers();
            return Evaluator::new(kernel, nest, buffers, params).run();
        }
        Work::Rows { .. } => unreachable!("the evaluator takes no row kernel"),
        Work::Scan => {
            let mut sums = vec![0_i32];
            inputs().for_each(|count| sums.push(sums[sums.len() - 1].wrapping_add(count)));
            vec![sums]
        }
        Work::Sort { .. } => {
            let mut pairs: Vec<(i32, i32)> = inputs().zip(0..).collect();
            pairs.sort_unstable();
            <[_; 2]>::from(pairs.into_iter().unzip()).into()
        }
    };
    for (buffer, output) in buffers[1..].iter_mut().zip(outputs) {
        buffer[..output.len() * 4].copy_from_slice(bytemuck::cast_slice(&output));
    }
    None
}

struct Evaluator<'a> {
    kernel: &'a Kernel,
    nest: &'a Nest,
    buffers: &'a mut [Vec<u8>],
    params: &'a [Scalar],
    point: Vec<usize>,
    values: Vec<Scalar>,
    folds: Vec<Scalar>,
    trap: Option<u32>,
}

impl<'a> Evaluator<'a> {
    fn new(kernel: &'a Kernel, nest: &'a Nest, buffers: &'a mut [Vec<u8>], params: &'a [Scalar]) -> Self {
        let (point, unset) = (vec![0; nest.extents.len()], Scalar::from(false));
        let (values, folds) = (vec![unset; nest.body.len()], vec![unset; nest.folds.len()]);
        Self { kernel, nest, buffers, params, point, values, folds, trap: None }
    }

    fn run(mut self) -> Option<u32> {
        let nest = self.nest;
        let needs = |roots: Vec<NodeId>| nest.body.needed_by(roots);
        let stages: Vec<_> = (nest.folds.chunk_by(|a, b| a.stage == b.stage))
            .map(|folds| {
                let nodes = |pick: fn(&Fold) -> NodeId| needs(folds.iter().map(pick).collect());
                (folds, nodes(|fold| fold.init), nodes(|fold| fold.term))
            })
            .collect();
        let varying = nest.varying(nest.inner());
        let stores: Vec<_> = nest
            .stores
            .iter()
            .map(|store| (store, nest.sweeps(store), needs(store.nodes().collect())))
            .collect();
        let traps: Vec<_> = nest.traps.iter().map(|trap| (trap, needs(vec![trap.failed]))).collect();

        for outer in 0..nest.outer_points() {
            self.move_to(0..nest.outer, outer);
            let mut first = 0;
            for (folds, inits, terms) in &stages {
                self.fold(first, folds, inits, terms);
                first += folds.len();
            }
            // A store may overwrite what another reads at this point, so all are computed first.
            let mut writes = Vec::new();
            for (store, sweeps, nodes) in &stores {
                for inner in if *sweeps { self.inner_points() } else { 0..1 } {
                    self.compute_at(inner, nodes);
                    if store.condition.is_none_or(|condition| self.value(condition).is_true()) {
                        let address = self.address(&store.access, &store.gathered);
                        writes.extend(address.map(|at| (store.access.operand, at, self.value(store.value))));
                    }
                }
            }
            for (trap, nodes) in &traps {
                for inner in if varying[trap.failed.index()] { self.inner_points() } else { 0..1 } {
                    self.compute_at(inner, nodes);
                    if self.value(trap.failed).is_true() {
                        self.trap = Some(self.trap.map_or(trap.code, |code| code.min(trap.code)));
                    }
                }
            }
            writes.into_iter().for_each(|(operand, at, value)| value.write(&mut self.buffers[operand], at));
        }
        self.trap
    }

    fn fold(&mut self, first: usize, folds: &[Fold], inits: &[NodeId], terms: &[NodeId]) {
        self.compute_at(0, inits);
        for (k, fold) in folds.iter().enumerate() {
            self.folds[first + k] = self.value(fold.init);
        }
        let mut greatest: Vec<Option<Scalar>> = vec![None; folds.len()];
        for inner in self.inner_points() {
            self.compute_at(inner, terms);
            for (k, fold) in folds.iter().enumerate() {
                let (running, term) = (self.folds[first + k], self.value(fold.term));
                self.folds[first + k] = match fold.step {
                    Step::Combine(op) => op.eval(running, term),
                    Step::Ordered => term,
                    Step::ArgMax(op) if greatest[k].is_none_or(|best| beats(op, term, best)) => {
                        greatest[k] = Some(term);
                        Scalar::from(inner as i32)
                    }
                    Step::ArgMax(_) => running,
                };
            }
        }
    }

    /// The inner points of the current outer point, numbered in row-major order.
    fn inner_points(&self) -> std::ops::Range<usize> {
        let nest = self.nest;
        let Some(positions) = nest.segments else { return 0..nest.inner_points() };
        let per_entry = nest.inner_points() / nest.extents[nest.outer];
        let position =
            |s| Scalar::read(ScalarType::I32, &self.buffers[positions], s).bits() as usize * per_entry;
        position(self.point[0])..position(self.point[0] + 1)
    }

    fn move_to(&mut self, loops: std::ops::Range<usize>, mut number: usize) {
        for l in loops.rev() {
            self.point[l] = number % self.nest.extents[l];
            number /= self.nest.extents[l];
        }
    }

    fn value(&self, node: NodeId) -> Scalar {
        self.values[node.index()]
    }

    fn compute_at(&mut self, inner: usize, nodes: &[NodeId]) {
        self.move_to(self.nest.inner(), inner);
        for &id in nodes {
            let node = &self.nest.body[id];
            self.values[id.index()] = match &node.expr {
                Expr::Const(value) => *value,
                Expr::Source(source) => self.source(source, node.ty, &node.args),
                Expr::Apply(op) => {
                    let args: smallvec::SmallVec<[Scalar; 3]> =
                        node.args.iter().map(|&arg| self.value(arg)).collect();
                    op.eval(node.ty, &args)
                }
            };
        }
    }

    fn source(&self, source: &Source, ty: ScalarType, args: &[NodeId]) -> Scalar {
        match source {
            Source::Load(access) => match self.address(access, args) {
                Some(address) => Scalar::read(ty, &self.buffers[access.operand], address),
                None => self.value(args[access.gathers.len()]),
            },
            Source::Index(index) => Scalar::from_i64(ty, index.at(&self.point)),
            Source::Param(param) => self.params[*param],
            Source::Accumulator(fold) | Source::Folded(fold) => self.folds[*fold],
            Source::Search(operand) => {
                let place = |arg: usize| {
                    (self.value(args[arg]).bits() as usize).min(self.kernel.operands[*operand].len)
                };
                let (key, mut start, mut end) =
                    (self.value(args[0]).as_i64(), place(1).min(place(2)), place(2));
                while start < end {
                    let middle = start.midpoint(end);
                    match Scalar::read(ty, &self.buffers[*operand], middle).as_i64() < key {
                        true => start = middle + 1,
                        false => end = middle,
                    }
                }
                Scalar::from(end as i32)
            }
            Source::Resample(_) => unreachable!("resampling was said as gathers"),
        }
    }

    fn address(&self, access: &Access, gathered: &[NodeId]) -> Option<usize> {
        let inside =
            access.guards.iter().all(|guard| (0..guard.extent as i64).contains(&guard.index.at(&self.point)));
        let gathered = (access.gathers.iter().zip(gathered)).map(|(gather, &index)| {
            gather.stride * self.value(index).bits().min(gather.extent as u64 - 1) as i64
        });
        inside.then(|| (access.address.at(&self.point) + gathered.sum::<i64>()) as usize)
    }
}

/// Whether `term` replaces `best` in an argmax.
fn beats(op: BinaryOp, term: Scalar, best: Scalar) -> bool {
    match (term.as_f64().is_nan(), best.as_f64().is_nan()) {
        (false, false) => Comparison::Less.eval(best, term),
        (true, true) => false,
        (term_is_nan, _) => term_is_nan == (op == BinaryOp::Max),
    }
}

/// [`evaluate`] as a [`Backend`].
#[derive(Clone, Debug, Default)]
pub struct Reference {
    trap: Option<u32>,
}

impl Backend for Reference {
    type Buffer = Mutex<Vec<u8>>;
    type Prepared = Kernel;

    fn allocate(&mut self, bytes: usize) -> Result<Self::Buffer> {
        // Not zeros, so that reading what was never written shows.
        Ok(Mutex::new(vec![0x55; bytes]))
    }

    fn write(&mut self, buffer: &Self::Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        buffer.lock()[offset..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    async fn read(&mut self, buffer: &Self::Buffer, offset: usize, into: &mut [u8]) -> Result<()> {
        into.copy_from_slice(&buffer.lock()[offset..][..into.len()]);
        Ok(())
    }

    fn prepare(&mut self, kernel: &Kernel, _: &[Option<&Self::Buffer>], _: &str) -> Result<Kernel> {
        crate::ensure!(
            !matches!(kernel.work, Work::Rows { .. }),
            Bug,
            "only the CPU runtime has row kernels"
        );
        Ok(kernel.clone())
    }

    fn launch(&mut self, kernel: &mut Kernel, buffers: &[&Self::Buffer], params: &[Scalar]) -> Result<()> {
        let mut contents: Vec<Vec<u8>> = buffers.iter().map(|buffer| buffer.lock().clone()).collect();
        self.trap = self.trap.into_iter().chain(evaluate(kernel, &mut contents, params)).min();
        for ((buffer, bytes), operand) in buffers.iter().zip(contents).zip(&kernel.operands) {
            if operand.usage.is_written() {
                *buffer.lock() = bytes;
            }
        }
        Ok(())
    }

    fn submit(&mut self) -> Result<()> {
        Ok(())
    }

    async fn finish(&mut self) -> Result<Option<u32>> {
        Ok(self.trap.take())
    }
}
