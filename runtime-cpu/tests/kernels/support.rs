//! Builds kernels with random data, and checks what the runtime makes of them.

use fastrand::Rng;
use tensel_core::backend::Backend;
use tensel_core::body::{Body, NodeId};
use tensel_core::kernel::*;
use tensel_core::reference;
use tensel_core::scalar::{BinaryOp, Op, Scalar, ScalarType};
use tensel_runtime_cpu::{Buffer, Cpu, Level};

/// A kernel under construction, with the contents of its operands.
pub struct Case {
    pub rng: Rng,
    pub nest: Nest,
    pub operands: Vec<Operand>,
    pub data: Vec<Vec<u8>>,
    pub params: Vec<Scalar>,
}

/// Runs `test` for each seed below `count`, and names the seed if it fails.
pub fn for_seeds(count: u64, test: impl Fn(&mut Rng)) {
    struct Seed(u64);
    impl Drop for Seed {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("seed {}", self.0);
            }
        }
    }
    (0..count).map(Seed).for_each(|seed| test(&mut Rng::with_seed(seed.0)));
}

/// Runs `test`, which names a method, for each seed below `count`. Most must have used `method`.
pub fn expect_mostly(method: &str, count: u64, test: impl Fn(&mut Rng) -> &'static str) {
    let used = std::cell::Cell::new(0);
    for_seeds(count, |rng| used.set(used.get() + u64::from(test(rng) == method)));
    assert!(used.get() * 2 > count, "only {} of {count} kernels used {method}", used.get());
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Any integer, or a float with so few digits that sums and products are exact in any order.
pub fn random(rng: &mut Rng, ty: ScalarType) -> Scalar {
    match ty.is_float() {
        true => Scalar::from_f64(ty, f64::from(rng.i32(-8..=8)) / 4.0),
        false => Scalar::from_bits(ty, rng.u64(..)),
    }
}

pub fn bytes_of(values: impl IntoIterator<Item = Scalar>) -> Vec<u8> {
    values
        .into_iter()
        .flat_map(|value| value.bits().to_le_bytes().into_iter().take(value.ty().size()))
        .collect()
}

impl Case {
    pub fn new(rng: &mut Rng, outer: &[usize], inner: &[usize]) -> Self {
        let mut nest = Nest::elementwise([outer, inner].concat(), Body::default(), Vec::new());
        nest.outer = outer.len();
        Self { rng: rng.fork(), nest, operands: Vec::new(), data: Vec::new(), params: Vec::new() }
    }

    pub fn operand(&mut self, usage: Usage, values: impl IntoIterator<Item = Scalar>) -> usize {
        let values: Vec<Scalar> = values.into_iter().collect();
        self.operands.push(Operand { ty: values[0].ty(), len: values.len(), usage });
        self.data.push(bytes_of(values));
        self.operands.len() - 1
    }

    pub fn random_operand(&mut self, usage: Usage, ty: ScalarType, len: usize) -> usize {
        let mut rng = self.rng.fork();
        self.operand(usage, (0..len).map(|_| random(&mut rng, ty)))
    }

    /// `offset`, plus each listed loop times its step.
    pub fn affine(&self, offset: i64, terms: &[(usize, usize)]) -> Affine {
        let mut steps = vec![0; self.nest.extents.len()];
        terms.iter().for_each(|&(l, step)| steps[l] += step as i64);
        Affine { offset, steps }
    }

    /// A new random tensor whose axes have these indices and extents, guarded where an index leaves its axis.
    pub fn tensor_at(&mut self, usage: Usage, ty: ScalarType, axes: &[(Affine, usize)]) -> Access {
        let (mut address, mut guards, mut len) = (self.affine(0, &[]), Vec::new(), 1);
        for (index, extent) in axes.iter().rev() {
            address.offset += index.offset * len;
            address.steps.iter_mut().zip(&index.steps).for_each(|(step, own)| *step += own * len);
            let (least, greatest) = index.range(&self.nest.extents);
            if least < 0 || greatest >= *extent as i64 {
                guards.push(Guard { index: index.clone(), extent: *extent });
            }
            len *= *extent as i64;
        }
        Access { guards, ..Access::plain(self.random_operand(usage, ty, len as usize), address) }
    }

    /// The axes of a tensor that the given loops index.
    pub fn axes(&self, loops: &[usize]) -> Vec<(Affine, usize)> {
        loops.iter().map(|&l| (self.affine(0, &[(l, 1)]), self.nest.extents[l])).collect()
    }

    /// A new random tensor with an axis for each listed loop.
    pub fn tensor(&mut self, usage: Usage, ty: ScalarType, loops: &[usize]) -> Access {
        self.tensor_at(usage, ty, &self.axes(loops))
    }

    /// Loads with `fill` wherever a guard fails.
    pub fn load_or(&mut self, access: Access, fill: Scalar) -> NodeId {
        let fill = (!access.guards.is_empty()).then(|| self.nest.body.constant(fill));
        self.nest.body.source(self.operands[access.operand].ty, Source::Load(access), fill.as_slice())
    }

    pub fn load(&mut self, usage: Usage, ty: ScalarType, loops: &[usize]) -> NodeId {
        let access = self.tensor(usage, ty, loops);
        self.load_or(access, Scalar::zero(ty))
    }

    /// Loads `values` in the order of one loop.
    pub fn load_values(
        &mut self,
        usage: Usage,
        l: usize,
        values: impl IntoIterator<Item = Scalar>,
    ) -> NodeId {
        let access = Access::plain(self.operand(usage, values), self.affine(0, &[(l, 1)]));
        self.load_or(access, false.into())
    }

    /// Loads from a new tensor whose first axis is gathered and whose others are the given loops.
    pub fn gather(&mut self, ty: ScalarType, index: NodeId, extent: usize, loops: &[usize]) -> NodeId {
        let axes = [vec![(self.affine(0, &[]), extent)], self.axes(loops)].concat();
        let mut access = self.tensor_at(Usage::Read, ty, &axes);
        access.gathers.push(Gather { stride: (self.operands[access.operand].len / extent) as i64, extent });
        self.nest.body.source(ty, Source::Load(access), &[index])
    }

    pub fn binary(&mut self, op: BinaryOp, a: NodeId, b: NodeId) -> NodeId {
        self.nest.body.apply(op, &[a, b])
    }

    pub fn with_constant(&mut self, op: BinaryOp, a: NodeId, b: impl Into<Scalar>) -> NodeId {
        let b = self.nest.body.constant(b);
        self.binary(op, a, b)
    }

    pub fn cast(&mut self, value: NodeId, to: ScalarType) -> NodeId {
        self.nest.body.cast(tensel_core::scalar::Cast::Signed, value, to)
    }

    /// Scales an `I32` to the range of `I8`, with a multiplier and a shift for each trip of loop `l`.
    pub fn requantize(&mut self, value: NodeId, l: usize) -> NodeId {
        let (mut rng, trips) = (self.rng.fork(), 0..self.nest.extents[l]);
        let shifts = pick(&mut rng, &[(28, 42), (33, 42), (36, 40)]);
        let multiplier =
            self.load_values(Usage::Constant, l, trips.clone().map(|_| rng.i32(1 << 30..).into()));
        let shift = self.load_values(Usage::Constant, l, trips.map(|_| rng.i32(shifts.0..shifts.1).into()));
        let scaled =
            self.nest.body.apply(Op::ApplyScale { double_round: rng.bool() }, &[value, multiplier, shift]);
        let zero_point = rng.i32(-128..20);
        let shifted = self.with_constant(BinaryOp::Add, scaled, zero_point);
        let raised = self.with_constant(BinaryOp::Max, shifted, pick(&mut rng, &[-128, zero_point]));
        let clamped = self.with_constant(BinaryOp::Min, raised, 127);
        self.cast(clamped, ScalarType::I8)
    }

    pub fn fold(&mut self, stage: usize, step: Step, init: NodeId, term: NodeId) -> NodeId {
        self.nest.folds.push(Fold { stage, init, step, term });
        self.nest.body.source(self.nest.body[init].ty, Source::Folded(self.nest.folds.len() - 1), &[])
    }

    /// Folds from the operation's identity.
    pub fn reduce(&mut self, stage: usize, op: BinaryOp, term: NodeId) -> NodeId {
        let init = self.nest.body.constant(op.identity(self.nest.body[term].ty).unwrap());
        self.fold(stage, Step::Combine(op), init, term)
    }

    /// Stores to a new tensor with an axis for each listed loop. It may be a slice of a wider one.
    pub fn store(&mut self, value: NodeId, loops: &[usize]) {
        let (mut axes, mut usage) = (self.axes(loops), Usage::Write);
        if let Some((index, extent)) = axes.last_mut().filter(|_| self.rng.u8(..4) == 0) {
            (index.offset, *extent, usage) = (2, *extent + 3, Usage::Update);
        }
        let access = self.tensor_at(usage, self.nest.body[value].ty, &axes);
        self.nest.stores.push(Store::new(access, value));
    }

    /// Makes the first inner loop, whose extent must be their sum, run over segments of these lengths.
    pub fn segment(&mut self, lengths: &[usize]) {
        let ends = lengths.iter().scan(0, |end, len| {
            *end += *len as i32;
            Some(*end)
        });
        self.nest.segments = Some(self.operand(Usage::Read, [0].into_iter().chain(ends).map(Scalar::from)));
    }

    /// Checks for the reference's results exactly. Gives the name of the method that ran.
    pub fn check(self) -> &'static str {
        self.check_with(|expected, actual| expected.as_f64() == actual.as_f64() && expected.ty().is_float())
    }

    /// Checks for the reference's results, within `bound` times the greater of 1 and their magnitude.
    pub fn check_within(self, bound: f64) -> &'static str {
        self.check_with(|expected, actual| {
            let (is_float, expected, actual) = (expected.ty().is_float(), expected.as_f64(), actual.as_f64());
            is_float && (expected - actual).abs() <= bound * expected.abs().max(1.0)
        })
    }

    pub fn check_with(self, is_close: impl Fn(Scalar, Scalar) -> bool) -> &'static str {
        let (work, params) =
            (Work::Nest(self.nest.simplified(&self.operands)), self.params.iter().map(|p| p.ty()));
        let kernel = Kernel { operands: self.operands, params: params.collect(), dynamic: false, work };
        check(&kernel, &self.data, &self.params, is_close)
    }
}

/// Checks that each element has the reference's bits, is NaN as that is, or is close enough.
pub fn check(
    kernel: &Kernel,
    data: &[Vec<u8>],
    params: &[Scalar],
    is_close: impl Fn(Scalar, Scalar) -> bool,
) -> &'static str {
    let mut results = data.to_vec();
    let trap = reference::evaluate(kernel, &mut results, params);
    compare(kernel, data, params, (&results, trap), is_close)
}

/// The same, for the given contents of the operands afterwards and the given trap.
pub fn compare(
    kernel: &Kernel,
    data: &[Vec<u8>],
    params: &[Scalar],
    (results, trap): (&[Vec<u8>], Option<u32>),
    is_close: impl Fn(Scalar, Scalar) -> bool,
) -> &'static str {
    let methods = Level::available().into_iter().map(|level| {
        let mut cpu = Cpu::with_level(level);
        let buffers: Vec<_> = data.iter().map(|bytes| cpu.allocate(bytes.len()).unwrap()).collect();
        let buffers: Vec<_> = buffers.iter().collect();
        let fill = |cpu: &mut Cpu, buffers: &[&Buffer]| buffers.iter().zip(data).for_each(|(to, bytes)| cpu.write(to, 0, bytes).unwrap());
        fill(&mut cpu, &buffers);
        let constants = buffers.iter().zip(&kernel.operands);
        let constants: Vec<_> = constants.map(|(&buffer, o)| (o.usage == Usage::Constant).then_some(buffer)).collect();
        let mut prepared = cpu.prepare(kernel, &constants, "test").unwrap();
        // The second launch is on borrowed memory, which has no slack after it.
        let mut words: Vec<_> = data.iter().map(|bytes| vec![0_u64; bytes.len().div_ceil(8)]).collect();
        let borrowed = words.iter_mut().zip(data).map(|(words, bytes)| {
            // SAFETY: nothing else uses the words, and they outlive the buffer.
            unsafe { Buffer::borrowing((&mut bytemuck::cast_slice_mut(words)[..bytes.len()]).into()) }.unwrap()
        });
        let borrowed: Vec<_> = borrowed.collect();
        let borrowed = borrowed.iter().zip(&constants).map(|(own, constant)| constant.unwrap_or(own));
        let [first, second] = [buffers, borrowed.collect()].map(|buffers| {
            fill(&mut cpu, &buffers);
            cpu.launch(&mut prepared, &buffers, params).unwrap();
            assert_eq!(pollster::block_on(cpu.finish()).unwrap(), trap, "{level}: {kernel:?}");
            buffers.iter().map(|buffer| cpu.view(buffer).to_vec()).collect::<Vec<_>>()
        });
        assert!(first == second, "{level}: a second launch gave other bits: {kernel:?}");
        for (operand, Operand { ty, len, .. }) in kernel.operands.iter().enumerate() {
            for index in 0..if results[operand] == first[operand] { 0 } else { *len } {
                let [expected, actual] = [results, &first].map(|all| Scalar::read(*ty, &all[operand], index));
                let both_nan = expected.as_f64().is_nan() && actual.as_f64().is_nan();
                assert!(
                    expected == actual || both_nan || is_close(expected, actual),
                    "{level}, {}: element {index} of operand {operand} is {actual:?}, not {expected:?}: {kernel:?}",
                    prepared.method()
                );
            }
        }
        prepared.method()
    });
    methods.collect::<Vec<_>>()[0]
}
