//! Builds kernels by hand, with random operands.

use fastrand::Rng;
use tensel_core::body::{Body, NodeId};
use tensel_core::kernel::{
    Access, Affine, Fold, Gather, Kernel, Nest, Operand, Source, Step, Store, Usage, Work,
};
use tensel_core::scalar::{Scalar, ScalarType};

/// A kernel with the arguments of one launch.
#[derive(Clone)]
pub struct Case {
    pub kernel: Kernel,
    pub buffers: Vec<Vec<u8>>,
    pub params: Vec<Scalar>,
}

pub struct Builder<'a> {
    pub rng: &'a mut Rng,
    pub nest: Nest,
    /// Whether rows may be padded and offset, as those of a slice are.
    pub is_strided: bool,
    case: Case,
}

/// Floats are small whole numbers, so that sums are exact in any order.
pub fn random_scalar(rng: &mut Rng, ty: ScalarType) -> Scalar {
    if ty.is_float() { Scalar::from_i64(ty, rng.i64(-4..=4)) } else { Scalar::from_bits(ty, rng.u64(..)) }
}

impl Case {
    pub fn new(work: Work) -> Self {
        let kernel = Kernel { operands: Vec::new(), params: Vec::new(), dynamic: false, work };
        Self { kernel, buffers: Vec::new(), params: Vec::new() }
    }

    pub fn operand(&mut self, usage: Usage, values: &[Scalar]) -> usize {
        let (ty, len) = (values[0].ty(), values.len());
        let mut bytes = vec![0; len * ty.size()];
        values.iter().enumerate().for_each(|(index, value)| value.write(&mut bytes, index));
        self.kernel.operands.push(Operand { ty, len, usage });
        self.buffers.push(bytes);
        self.buffers.len() - 1
    }
}

impl<'a> Builder<'a> {
    pub fn new(rng: &'a mut Rng, outer: &[usize], inner: &[usize]) -> Self {
        let mut nest = Nest::elementwise([outer, inner].concat(), Body::default(), Vec::new());
        nest.outer = outer.len();
        Self { rng, nest, is_strided: false, case: Case::new(Work::Scan) }
    }

    pub fn operand(&mut self, usage: Usage, values: &[Scalar]) -> usize {
        self.case.operand(usage, values)
    }

    pub fn random_operand(&mut self, ty: ScalarType, len: usize, usage: Usage) -> usize {
        let values: Vec<Scalar> = (0..len).map(|_| random_scalar(self.rng, ty)).collect();
        self.operand(usage, &values)
    }

    /// `offset + Σ step * loop`, from pairs of a loop and its step.
    pub fn affine(&self, offset: i64, terms: &[(usize, i64)]) -> Affine {
        let mut steps = vec![0; self.nest.extents.len()];
        terms.iter().for_each(|&(l, step)| steps[l] += step);
        Affine { offset, steps }
    }

    /// The address in a tensor whose axes have these indices and lengths, and its number of elements.
    pub fn address(&mut self, axes: &[(Affine, usize)]) -> (Affine, usize) {
        let (mut address, mut stride) = (self.affine(0, &[]), 1);
        for (index, len) in axes.iter().rev() {
            address.offset += index.offset * stride;
            address.steps.iter_mut().zip(&index.steps).for_each(|(step, by)| *step += by * stride);
            let margin = if self.is_strided { [0, 0, 1, 4][self.rng.usize(..4)] } else { 0 };
            address.offset += margin * stride;
            stride *= *len as i64 + margin;
        }
        (address, stride as usize)
    }

    /// A new operand with one axis for each of `loops`.
    pub fn tensor(&mut self, ty: ScalarType, loops: &[usize], usage: Usage) -> Access {
        let axes: Vec<_> = loops.iter().map(|&l| (self.affine(0, &[(l, 1)]), self.nest.extents[l])).collect();
        let (address, len) = self.address(&axes);
        Access::plain(self.random_operand(ty, len, usage), address)
    }

    pub fn load_from(&mut self, access: Access, args: &[NodeId]) -> NodeId {
        self.nest.body.source(self.case.kernel.operands[access.operand].ty, Source::Load(access), args)
    }

    pub fn load(&mut self, ty: ScalarType, loops: &[usize]) -> NodeId {
        let access = self.tensor(ty, loops, Usage::Read);
        self.load_from(access, &[])
    }

    /// Loads the given values along loop `l`.
    pub fn column(&mut self, l: usize, values: &[Scalar]) -> NodeId {
        let access = Access::plain(self.operand(Usage::Read, values), self.affine(0, &[(l, 1)]));
        self.load_from(access, &[])
    }

    /// Loads from one of `rows` rows, picked at random along loop `by`. Some picks are out of range.
    pub fn gather(&mut self, ty: ScalarType, rows: usize, by: usize, loops: &[usize]) -> NodeId {
        let picks: Vec<Scalar> =
            (0..self.nest.extents[by]).map(|_| self.rng.i32(-1..=rows as i32).into()).collect();
        let pick = self.column(by, &picks);
        let axes: Vec<_> = loops.iter().map(|&l| (self.affine(0, &[(l, 1)]), self.nest.extents[l])).collect();
        let (address, len) = self.address(&axes);
        let mut access = Access::plain(self.random_operand(ty, rows * len, Usage::Read), address);
        access.gathers.push(Gather { stride: len as i64, extent: rows });
        self.load_from(access, &[pick])
    }

    pub fn param(&mut self, ty: ScalarType) -> NodeId {
        self.case.params.push(random_scalar(self.rng, ty));
        self.case.kernel.params.push(ty);
        self.nest.body.source(ty, Source::Param(self.case.params.len() - 1), &[])
    }

    pub fn fold(&mut self, stage: usize, step: Step, init: NodeId, term: NodeId) -> NodeId {
        self.nest.folds.push(Fold { stage, init, step, term });
        self.nest.body.source(self.nest.body[init].ty, Source::Folded(self.nest.folds.len() - 1), &[])
    }

    pub fn store(&mut self, value: NodeId, loops: &[usize]) {
        let usage = if self.is_strided { Usage::Update } else { Usage::Write };
        let access = self.tensor(self.nest.body[value].ty, loops, usage);
        self.nest.stores.push(Store::new(access, value));
    }

    /// Stores `value` at each outer point.
    pub fn result(&mut self, value: NodeId) {
        self.store(value, &(0..self.nest.outer).collect::<Vec<_>>());
    }

    pub fn finish(mut self) -> Case {
        self.case.kernel.work = Work::Nest(self.nest.simplified(&self.case.kernel.operands));
        self.case
    }
}
