//! Random kernels of every kind. The runtime's tests run them; this crate's compile them.

mod builder;

pub use builder::{Builder, Case, random_scalar};
use fastrand::Rng;
use tensel_core::body::NodeId;
use tensel_core::kernel::{
    Access, Gather, Guard, Interpolation, Resample, ResampledAxis, Scale, Source, Step, Store, Trap, Usage,
    Work,
};
use tensel_core::scalar::BinaryOp::{self, Add, Max, MaxNumber, Min, MinUnsigned, Mul, Sub, Xor};
use tensel_core::scalar::ScalarType::{self, BF16, F16, F32, F64, I1, I8, I16, I32, I64};
use tensel_core::scalar::{Cast, Comparison, Op, Scalar};

pub const TYPES: [ScalarType; 9] = [I1, I8, I16, I32, I64, F16, BF16, F32, F64];

pub type Generator = fn(&mut Rng) -> Case;

pub const KINDS: [(&str, Generator); 13] = [
    ("relayout", relayout),
    ("map", map),
    ("scatter", scatter),
    ("many_operands", many_operands),
    ("resample", resample),
    ("window", window),
    ("contraction", contraction),
    ("reduce", reduce),
    ("staged_rows", staged_rows),
    ("ordered", ordered),
    ("segmented", segmented),
    ("scan", scan),
    ("sort", sort),
];

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// An extent that is as likely to suit vectors as not.
fn extent(rng: &mut Rng, most: usize) -> usize {
    rng.usize(1..=most).next_multiple_of(pick(rng, &[1, 1, 4, 16]))
}

fn builder<'a>(rng: &'a mut Rng, outer: &[usize], inner: &[usize]) -> Builder<'a> {
    let mut builder = Builder::new(rng, outer, inner);
    builder.is_strided = builder.rng.usize(..3) == 0;
    builder
}

fn shuffled(rng: &mut Rng, count: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..count).collect();
    rng.shuffle(&mut order);
    order
}

/// A transpose that may also reverse, pad or crop.
fn relayout(rng: &mut Rng) -> Case {
    let (ty, extents) = (pick(rng, &TYPES), [extent(rng, 5), extent(rng, 40), extent(rng, 40)]);
    let (order, [guarded, reversed]) = (shuffled(rng, 3), [rng.usize(..4), rng.usize(..9)]);
    let mut b = builder(rng, &extents, &[]);
    let shift = pick(b.rng, &[0, 1, 4]);
    let guard = (guarded < 3)
        .then(|| Guard { index: b.affine(-shift, &[(guarded, 1)]), extent: extents[guarded].div_ceil(2) });
    let axes = order.iter().map(|&l| match &guard {
        Some(guard) if l == guarded => (guard.index.clone(), guard.extent),
        _ if l == reversed => (b.affine(extents[l] as i64 - 1, &[(l, -1)]), extents[l]),
        _ => (b.affine(0, &[(l, 1)]), extents[l]),
    });
    let (address, len) = b.address(&axes.collect::<Vec<_>>());
    let pads = b.rng.bool();
    let operand = b.random_operand(ty, len, if pads { Usage::Read } else { Usage::Update });
    let access = Access { guards: guard.into_iter().collect(), ..Access::plain(operand, address) };
    if pads {
        let fill = if b.rng.bool() { b.param(ty) } else { b.nest.body.constant(random_scalar(b.rng, ty)) };
        let value = b.load_from(access.clone(), &[fill][..access.guards.len()]);
        b.result(value);
    } else {
        let value = b.load(ty, &[0, 1, 2]);
        b.nest.stores.push(Store::new(access, value));
    }
    b.finish()
}

/// Broadcasts, a gather, an index and a parameter, in place or not, with a check.
fn map(rng: &mut Rng) -> Case {
    let (ty, extents) = (pick(rng, &TYPES), [extent(rng, 60), extent(rng, 70)]);
    let mut b = builder(rng, &extents, &[]);
    let updated = b.tensor(ty, &[0, 1], Usage::Update);
    let mut value = b.load_from(updated.clone(), &[]);
    for _ in 0..b.rng.usize(1..4) {
        let other = match b.rng.usize(..5) {
            0 => b.param(ty),
            1 => b.gather(ty, 9, 0, &[1]),
            2 => {
                let index = b.nest.body.source(I32, Source::Index(b.affine(-7, &[(0, 3), (1, -1)])), &[]);
                b.nest.body.cast(Cast::Signed, index, ty)
            }
            _ => {
                let loops = pick(b.rng, &[&[0][..], &[1], &[1, 0], &[0, 1]]);
                b.load(ty, loops)
            }
        };
        value = b.nest.body.apply(pick(b.rng, &[Add, Max, Sub]), &[value, other]);
    }
    b.nest.stores.push(Store::new(updated, value));
    let converted = b.nest.body.cast(Cast::Signed, value, pick(b.rng, &TYPES));
    b.result(converted);
    for code in [7, 3] {
        let wanted = b.param(ty);
        let failed = b.nest.body.apply(Comparison::Equal, &[value, wanted]);
        b.nest.traps.extend(b.rng.bool().then_some(Trap { failed, code }));
    }
    b.finish()
}

/// Stores the results of searches through gathered indices, under a condition.
fn scatter(rng: &mut Rng) -> Case {
    let (ty, rows, width) = (pick(rng, &TYPES), extent(rng, 200), extent(rng, 9));
    let mut b = Builder::new(rng, &[rows, width], &[]);
    let places: Vec<Scalar> = shuffled(b.rng, rows).into_iter().map(|row| (row as i32).into()).collect();
    let (row, condition) = (b.column(0, &places), b.load(I1, &[0]));
    let sorted: Vec<Scalar> = (0..90).map(|place| (place / 2 * 5 - 20).into()).collect();
    let (sorted, start, end) =
        (b.operand(Usage::Read, &sorted), b.nest.body.constant(b.rng.i32(0..9)), b.param(I8));
    let end = b.nest.body.cast(Cast::Unsigned, end, I32);
    let found = b.nest.body.source(I32, Source::Search(sorted), &[row, start, end]);
    let value = b.nest.body.cast(Cast::Signed, found, ty);
    let mut access = Access::plain(b.random_operand(ty, rows * width, Usage::Update), b.affine(0, &[(1, 1)]));
    access.gathers.push(Gather { stride: width as i64, extent: rows });
    b.nest.stores.push(Store {
        gathered: [row].into_iter().collect(),
        condition: Some(condition),
        ..Store::new(access, value)
    });
    b.finish()
}

fn many_operands(rng: &mut Rng) -> Case {
    let (ty, len, count) = (pick(rng, &[I8, F32, I64]), extent(rng, 900), pick(rng, &[9, 20, 70]));
    let mut b = builder(rng, &[len], &[]);
    let mut sum = b.load(ty, &[0]);
    for index in 1..count {
        let term = b.load(ty, &[0]);
        sum = b.nest.body.apply(Add, &[sum, term]);
        if index % 7 == 0 || index + 1 == count {
            b.result(sum);
        }
    }
    b.finish()
}

/// The numerators are powers of two, so that blending floats is exact.
fn resample(rng: &mut Rng) -> Case {
    let (element, extents) = (pick(rng, &[I8, I16, F32]), [extent(rng, 20), extent(rng, 20), extent(rng, 5)]);
    let (interpolation, source) =
        (pick(rng, &[Interpolation::Nearest, Interpolation::Bilinear]), extent(rng, 12));
    let mut b = builder(rng, &extents, &[]);
    let axes = [(0, source * extents[2]), (1, extents[2])].map(|(l, stride)| ResampledAxis {
        coordinate: b.affine(0, &[(l, 1)]),
        source: Gather { stride: stride as i64, extent: source },
        scale: Scale {
            numerator: pick(b.rng, &[2, 4, 8]),
            denominator: b.rng.i32(1..6),
            offset: b.rng.i32(-2..3),
        },
    });
    let operand = b.random_operand(element, source * source * extents[2], Usage::Read);
    let ty = match (interpolation, element) {
        (Interpolation::Bilinear, I8) => I32,
        (Interpolation::Bilinear, I16) => I64,
        _ => element,
    };
    let resample = Resample { operand, element, address: b.affine(0, &[(2, 1)]), axes, interpolation };
    let value = b.nest.body.source(ty, Source::Resample(Box::new(resample)), &[]);
    b.result(value);
    b.finish()
}

/// A padded image under windows: loops 0 and 1 move them, and the first two inner loops move within one.
pub fn image(b: &mut Builder, ty: ScalarType, channel: usize, fill: Scalar) -> NodeId {
    let (stride, pad, channels) = (b.rng.i64(1..3), b.rng.i64(0..2), b.nest.extents[channel]);
    let guards = [0, 1].map(|axis| {
        let index = b.affine(-pad, &[(axis, stride), (b.nest.outer + axis, 1)]);
        Guard { extent: (index.range(&b.nest.extents).1 + 1 - pad).max(1) as usize, index }
    });
    let [rows, columns] = guards.clone().map(|guard| (guard.index, guard.extent));
    let (address, len) = b.address(&[rows, columns, (b.affine(0, &[(channel, 1)]), channels)]);
    let access =
        Access { guards: guards.into(), ..Access::plain(b.random_operand(ty, len, Usage::Read), address) };
    let fill = b.nest.body.constant(fill);
    b.load_from(access, &[fill])
}

/// A load as it enters a sum: widened, and less a zero point if it is an integer.
fn factor(b: &mut Builder, load: NodeId) -> NodeId {
    if b.nest.body[load].ty.is_float() {
        let ty = b.nest.body[load].ty.arithmetic();
        return b.nest.body.cast(Cast::Signed, load, ty);
    }
    let wide = b.nest.body.cast(pick(b.rng, &[Cast::Signed, Cast::Signed, Cast::Unsigned]), load, I32);
    let zero_point = b.nest.body.constant(pick(b.rng, &[0, -128, 5]));
    b.nest.body.apply(Sub, &[wide, zero_point])
}

/// Folds `term` from a start that is its identity or a load.
fn combine(b: &mut Builder, stage: usize, op: BinaryOp, term: NodeId) -> NodeId {
    let (ty, last) = (b.nest.body[term].ty, b.nest.outer - 1);
    let init =
        if b.rng.bool() { b.load(ty, &[last]) } else { b.nest.body.constant(op.identity(ty).unwrap()) };
    b.fold(stage, Step::Combine(op), init, term)
}

fn window(rng: &mut Rng) -> Case {
    let (ty, size) = (pick(rng, &[I8, I16, F16, F32, F32]), pick(rng, &[2, 3, 3, 5, 7, 12]));
    let extents = [extent(rng, 24), extent(rng, 24), extent(rng, 12)];
    let mut b = builder(rng, &extents, &[size, size]);
    let (op, fill) = (pick(b.rng, &[Max, Add, Mul]), random_scalar(b.rng, ty));
    let mut term = image(&mut b, ty, 2, fill);
    if op != Max {
        term = factor(&mut b, term);
    }
    if op == Mul {
        let weights = b.load(ty, &[3, 4, 2]);
        let weights = factor(&mut b, weights);
        term = b.nest.body.apply(Mul, &[term, weights]);
    }
    let total = combine(&mut b, 0, if op == Max { Max } else { Add }, term);
    b.result(total);
    b.finish()
}

/// A convolution, or a batch of matrix products in any layout.
fn contraction(rng: &mut Rng) -> Case {
    let ty = pick(rng, &[I8, I8, I16, F16, F32, F32, F32, F64]);
    let (mut b, factors);
    if rng.bool() {
        let (outer, depth) = ([extent(rng, 6), extent(rng, 9), extent(rng, 20)], extent(rng, 12));
        b = builder(rng, &outer, &[3, 2, depth]);
        let fill = random_scalar(b.rng, ty);
        factors = [image(&mut b, ty, 5, fill), b.load(ty, &[2, 3, 4, 5])];
    } else {
        let sizes = pick(rng, &[[140, 140, 20], [20, 20, 300], [3, 200, 100], [200, 3, 100]]);
        let ([rows, columns, depth], batch) = (sizes.map(|most| extent(rng, most)), rng.usize(1..3));
        b = builder(rng, &[batch, rows, columns], &[depth]);
        factors = [1, 2].map(|l| if b.rng.bool() { b.load(ty, &[0, l, 3]) } else { b.load(ty, &[0, 3, l]) });
    }
    let factors = factors.map(|load| factor(&mut b, load));
    let product = b.nest.body.apply(Mul, &factors);
    let (sum, residual) = (combine(&mut b, 0, Add, product), b.load(I8, &[0, 1, 2]));
    let sum = b.nest.body.cast(Cast::Signed, sum, I32);
    let residual = b.nest.body.cast(Cast::Signed, residual, I32);
    let value = b.nest.body.apply(Xor, &[sum, residual]);
    let value = b.nest.body.cast(Cast::Signed, value, pick(b.rng, &[I8, I32]));
    b.result(value);
    b.finish()
}

/// One or two folds of `term`, which may be split, and their stores.
fn splittable_folds(b: &mut Builder, term: NodeId) {
    let ty = b.nest.body[term].ty;
    for _ in 0..b.rng.usize(1..3) {
        let result = if b.nest.inner().len() == 1 && b.rng.usize(..4) == 0 {
            let (op, init) =
                (if ty.is_float() { pick(b.rng, &[Max, MaxNumber]) } else { Max }, b.nest.body.constant(0));
            b.fold(0, Step::ArgMax(op), init, term)
        } else {
            let op = pick(
                b.rng,
                if ty.is_float() {
                    &[Add, Add, Max, Min, MaxNumber]
                } else {
                    &[Add, Add, Max, MinUnsigned, Xor]
                },
            );
            let term = b.nest.body.cast(Cast::Signed, term, ty.arithmetic());
            combine(b, 0, op, term)
        };
        b.result(result);
    }
}

fn reduce(rng: &mut Rng) -> Case {
    let sizes = pick(rng, &[[1, 1, 40_000, 1], [3, 20, 900, 1], [30, 40, 25, 1], [2, 9, 40, 40]]);
    let (ty, [a, b, c, d]) =
        (pick(rng, &TYPES), sizes.map(|most| if most > 1 { extent(rng, most) } else { 1 }));
    let order = shuffled(rng, 4);
    let mut b = builder(rng, &[a, b], &[c, d][..1 + usize::from(d > 1)]);
    let loops: Vec<usize> = order.into_iter().filter(|&l| l < b.nest.extents.len()).collect();
    let mut term = b.load(ty, &loops);
    if ty.is_float() && b.rng.bool() {
        let (rare, nan) = (b.load(I8, &[1, 2]), b.nest.body.constant(Scalar::from_f64(ty, f64::NAN)));
        let zero = b.nest.body.constant(Scalar::zero(I8));
        let is_nan = b.nest.body.apply(Comparison::Equal, &[rare, zero]);
        term = b.nest.body.apply(Op::Select, &[is_nan, nan, term]);
    }
    splittable_folds(&mut b, term);
    b.finish()
}

/// The shape of a softmax, in place, with arithmetic that is exact.
fn staged_rows(rng: &mut Rng) -> Case {
    let [rows, len] = pick(rng, &[[2, 20_000], [40, 600], [300, 20]]).map(|most| extent(rng, most));
    let (ty, loops) = (pick(rng, &[F32, F32, I16, F64]), shuffled(rng, 2));
    let mut b = builder(rng, &[rows], &[len]);
    let access = b.tensor(ty, &loops, Usage::Update);
    let value = b.load_from(access.clone(), &[]);
    let greatest = combine(&mut b, 0, Max, value);
    let shifted = b.nest.body.apply(Sub, &[value, greatest]);
    let sum = combine(&mut b, 1, Add, shifted);
    let scaled = b.nest.body.apply(Mul, &[shifted, sum]);
    b.nest.stores.push(Store::new(access, scaled));
    b.result(sum);
    b.finish()
}

/// Two folds of `term` that feed each other, so that any change of order shows.
pub fn ordered_folds(b: &mut Builder, term: NodeId) {
    let ty = b.nest.body[term].ty;
    let [first, second] = [0, 1].map(|k| b.nest.body.source(ty, Source::Accumulator(k), &[]));
    let mixed = b.nest.body.apply(Xor, &[second, term]);
    for next in [mixed, b.nest.body.apply(Sub, &[mixed, first])] {
        let init = b.load(ty, &[0]);
        let result = b.fold(0, Step::Ordered, init, next);
        b.result(result);
    }
}

fn ordered(rng: &mut Rng) -> Case {
    let (ty, [rows, a, c]) = (pick(rng, &[I8, I32, I64]), [30, 20, 90].map(|most| extent(rng, most)));
    let mut b = builder(rng, &[rows], &[a, c]);
    let loops = shuffled(b.rng, 3);
    let term = b.load(ty, &loops);
    ordered_folds(&mut b, term);
    let sum = combine(&mut b, 0, Add, term);
    b.result(sum);
    b.finish()
}

/// Segments of these lengths, with other loops of the given extents after the outer and the inner one.
pub fn segments<'a>(rng: &'a mut Rng, lengths: &[usize], columns: &[usize], block: &[usize]) -> Builder<'a> {
    let mut positions = vec![Scalar::from(0)];
    lengths.iter().for_each(|&len| {
        positions.push((positions[positions.len() - 1].as_i64() as i32 + len as i32).into())
    });
    let entries = lengths.iter().sum::<usize>() + rng.usize(1..3);
    let mut b = Builder::new(rng, &[&[lengths.len()], columns].concat(), &[&[entries], block].concat());
    b.nest.segments = Some(b.operand(Usage::Read, &positions));
    b
}

/// Mostly short and empty rows, with a few long ones.
fn segmented(rng: &mut Rng) -> Case {
    let (rows, ty) = (pick(rng, &[1, 20, 300, 1500]), pick(rng, &[F32, F32, F32, I8, I64]));
    let length = |_| if rng.usize(..rows) < 3 { rng.usize(..6000) } else { pick(rng, &[0, 0, 1, 2, 9]) };
    let lengths: Vec<usize> = (0..rows).map(length).collect();
    let (columns, block) =
        (pick(rng, &[&[][..], &[], &[3], &[8], &[37]]), pick(rng, &[&[][..], &[], &[], &[2]]));
    let mut b = segments(rng, &lengths, columns, block);
    let (entry, inner) = (b.nest.outer, b.nest.inner().collect::<Vec<_>>());
    let factors = [b.load(ty, &inner), b.gather(ty, 50, entry, &(1..entry).collect::<Vec<_>>())];
    let mut term = b.nest.body.apply(Mul, &factors);
    if b.rng.usize(..4) == 0 {
        let by_row = b.load(ty, &[0]);
        term = b.nest.body.apply(Add, &[term, by_row]);
    }
    if !ty.is_float() && b.rng.bool() {
        ordered_folds(&mut b, term)
    } else {
        splittable_folds(&mut b, term)
    }
    b.finish()
}

fn over_keys(rng: &mut Rng, work: Work, bound: u32, extra: &[usize]) -> Case {
    let (most, mut case) = (pick(rng, &[9, 4096, 30_000]), Case::new(work));
    let keys: Vec<Scalar> = (0..extent(rng, most)).map(|_| (rng.u32(..bound) as i32).into()).collect();
    case.operand(Usage::Read, &keys);
    for extra in extra {
        case.operand(Usage::Write, &vec![Scalar::from(-1); keys.len() + extra]);
    }
    case
}

fn scan(rng: &mut Rng) -> Case {
    over_keys(rng, Work::Scan, 1000, &[1])
}

fn sort(rng: &mut Rng) -> Case {
    let bound = pick(rng, &[1, 16, 17, 5000, i32::MAX as u32]);
    over_keys(rng, Work::Sort { bound }, bound, &[0, 0])
}
