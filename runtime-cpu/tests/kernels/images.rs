//! Relayouts, pooling and resizing.

use fastrand::Rng;
use tensel_core::body::NodeId;
use tensel_core::kernel::*;
use tensel_core::scalar::BinaryOp::*;
use tensel_core::scalar::ScalarType::{self, *};
use tensel_core::scalar::{Op, Scalar};

use crate::support::{Case, expect_mostly, pick, random};

#[test]
fn transposes_pads_and_slices() {
    expect_mostly("relayout", 600, |rng| {
        let (ty, mut room) = (pick(rng, &[I8, I16, F32, I32, I64]), 30_000);
        let extent = |_| {
            let extent = pick(rng, &[2, 3, 4, 5, 8, 11, 16, 33, 64, 150, 700]).min(room).max(1);
            room /= extent;
            extent
        };
        let extents: Vec<usize> = (0..4).map(extent).collect();
        let loops = Vec::from_iter(0..rng.usize(1..=4));
        let mut case = Case::new(rng, &extents[..loops.len()], &[]);
        let mut axes = case.axes(&loops);
        rng.shuffle(&mut axes);
        for (index, extent) in axes.iter_mut().filter(|_| case.rng.u8(..4) == 0) {
            let step = pick(rng, &[1, 1, 1, 0, 2, -1]);
            index.steps.iter_mut().for_each(|own| *own *= step);
            index.offset =
                if step == 0 { 0 } else { rng.i64(-1..=1) + if step < 0 { *extent as i64 - 1 } else { 0 } };
        }
        let from = case.tensor_at(Usage::Read, ty, &axes);
        let value = case.load_or(from, random(rng, ty));
        case.store(value, &loops);
        case.check()
    });
}

#[test]
fn packs_and_unpacks() {
    expect_mostly("relayout", 400, |rng| {
        let (ty, tile) =
            (pick(rng, &[I8, I16, I32, I64]), [(); 2].map(|()| pick(rng, &[1, 2, 3, 4, 8, 16, 32])));
        let plain = [rng.usize(2..100), rng.usize(2..200)];
        let mut case =
            Case::new(rng, &[plain[0].div_ceil(tile[0]), plain[1].div_ceil(tile[1]), tile[0], tile[1]], &[]);
        let plain = [0, 1].map(|d| (case.affine(0, &[(d, tile[d]), (d + 2, 1)]), plain[d]));
        let packed = case.axes(&[pick(rng, &[[0, 1], [1, 0]]), pick(rng, &[[2, 3], [3, 2]])].concat());
        let (from, to) = if rng.bool() { (&plain[..], &packed[..]) } else { (&packed[..], &plain[..]) };
        let (from, to) = (case.tensor_at(Usage::Read, ty, from), case.tensor_at(Usage::Write, ty, to));
        case.params.push(random(rng, ty));
        let fill = (!from.guards.is_empty()).then(|| case.nest.body.source(ty, Source::Param(0), &[]));
        let value = case.nest.body.source(ty, Source::Load(from), fill.as_slice());
        case.nest.stores.push(Store::new(to, value));
        case.check()
    });
}

/// The axis of an image that a window slides along, with random stride, dilation and padding.
pub fn sliding(case: &Case, rng: &mut Rng, position: usize, tap: usize) -> (Affine, usize) {
    let terms = [(position, pick(rng, &[1, 1, 2, 3])), (tap, pick(rng, &[1, 1, 1, 2]))];
    let index = case.affine(-rng.i64(0..=case.nest.extents[tap] as i64 / 2), &terms);
    let extent = index.range(&case.nest.extents).1 + 1 - rng.i64(0..=1);
    (index, extent.max(1) as usize)
}

/// Takes the zero points from a sum of bytes and scales it as TOSA's average does, by a count that changes along loops 1 and 2.
fn average_of_bytes(case: &mut Case, sum: NodeId) -> NodeId {
    let (rng, taps) = (&mut case.rng.fork(), case.nest.inner_points() as i64);
    let counts: Vec<i64> =
        (0..case.nest.extents[1] * case.nest.extents[2]).map(|_| rng.i64(1..=taps)).collect();
    let bits = |count: i64| 64 - (count - 1).leading_zeros();
    let zero_point = pick(rng, &[0, -128, 127, 5]);
    let scales: [&dyn Fn(i64) -> i32; 3] = [
        &|count| ((((1 << 30) + 1) << bits(count)) / count) as i32,
        &|count| 30 + bits(count) as i32,
        &|count| count as i32 * zero_point,
    ];
    let [multiplier, shift, offset] = scales.map(|scale| {
        let table = case.operand(Usage::Constant, counts.iter().map(|&count| scale(count).into()));
        let address = case.affine(0, &[(1, case.nest.extents[2]), (2, 1)]);
        case.load_or(Access::plain(table, address), false.into())
    });
    let sum = if zero_point == 0 { sum } else { case.binary(Sub, sum, offset) };
    let scaled = case.nest.body.apply(Op::ApplyScale { double_round: false }, &[sum, multiplier, shift]);
    let shifted = case.with_constant(Add, scaled, rng.i32(-128..128));
    let raised = case.with_constant(Max, shifted, pick(rng, &[-128, -20]));
    case.with_constant(Min, raised, 127)
}

/// Pools a random image, whose second and third axes are these.
fn pool(mut case: Case, sliding: [(Affine, usize); 2]) -> &'static str {
    let rng = &mut case.rng.fork();
    let (ty, mut axes) = (pick(rng, &[F32, F32, F16, BF16, I8, I8, I8, I16, I32]), case.axes(&[0, 1, 2, 3]));
    [axes[1], axes[2]] = sliding;
    axes[3].1 += pick(rng, &[0, 0, 0, 1]);
    let loops = if rng.u8(..5) == 0 { [0, 3, 1, 2] } else { [0, 1, 2, 3] };
    let image = case.tensor_at(Usage::Read, ty, &loops.map(|l| axes[l].clone()));
    let op = if ty.is_float() { pick(rng, &[Add, Add, Max, Min, MaxNumber]) } else { pick(rng, &[Add, Max]) };
    if ty.is_float() {
        Scalar::from_f64(ty, pick(rng, &[f64::NAN, f64::NAN, f64::INFINITY]))
            .write(&mut case.data[image.operand], rng.usize(..case.operands[image.operand].len));
    }
    let pixel = case.load_or(image, if rng.bool() { op.identity(ty).unwrap() } else { random(rng, ty) });
    let term = case.cast(pixel, if op == Add && !ty.is_float() { I32 } else { ty.arithmetic() });
    let mut result = case.reduce(0, op, term);
    if op == Add && ty.is_float() {
        let (l, constant) = (rng.usize(1..=2), case.nest.body.constant(9_f32));
        let counts = (0..case.nest.extents[l]).map(|x| Scalar::from(x as f32 + 1.0));
        let count = if rng.bool() {
            case.load_values(pick(rng, &[Usage::Constant, Usage::Read]), l, counts)
        } else {
            constant
        };
        result = case.binary(Div, result, count);
    } else if op == Add {
        result =
            if rng.u8(..4) == 0 { case.requantize(result, 2) } else { average_of_bytes(&mut case, result) };
    }
    let result = case.cast(result, ty);
    case.store(result, &loops);
    case.check_within(2e-7)
}

#[test]
fn poolings() {
    expect_mostly("pooling", 400, |rng| {
        let channels = pick(rng, &[1, 3, 8, 16, 37, 130]);
        let outer = [rng.usize(1..3), rng.usize(1..11), rng.usize(2..1000 / channels), channels];
        let window = [rng.usize(1..10), pick(rng, &[2, 3, 3, 3, 4, 5, 9, 13])];
        let case = Case::new(rng, &outer, &window);
        let axes = [sliding(&case, rng, 1, 4), sliding(&case, rng, 2, 5)];
        pool(case, axes)
    });
}

#[test]
fn poolings_of_usual_squares() {
    expect_mostly("pooling", 400, |rng| {
        let (longest, most_padding) = (pick(rng, &[1500, 1500, 1500, 20_000]), pick(rng, &[1, 1, 4]));
        let (channels, (side, stride)) =
            (pick(rng, &[1, 7, 16, 27, 70, 130]), pick(rng, &[(3, 1), (3, 2), (2, 2)]));
        let outer = [rng.usize(1..3), rng.usize(1..8), rng.usize(2..longest / channels), channels];
        let case = Case::new(rng, &outer, &[side, side]);
        let axes = [1, 2].map(|l| {
            let index = case.affine(-rng.i64(0..=most_padding), &[(l, stride), (l + 3, 1)]);
            let extent = index.range(&case.nest.extents).1 + 1 - rng.i64(0..=1);
            (index, extent.max(1) as usize)
        });
        pool(case, axes)
    });
}

/// Resizes a random image, in an operand that has `spare` elements after it.
fn resize(
    rng: &mut Rng,
    element: ScalarType,
    outer: [usize; 4],
    source: [usize; 2],
    spare: usize,
) -> &'static str {
    let channels = outer[3];
    let mut case = Case::new(rng, &outer, &[]);
    let (planar, image) = (rng.u8(..4) == 0, source[0] * source[1] * channels);
    let (pitch, channel_step) = if planar { (1, image / channels) } else { (channels, 1) };
    let axes = [0, 1].map(|d| {
        let numerator = rng.i32(1..12);
        ResampledAxis {
            coordinate: case.affine(0, &[(d + 1, 1)]),
            source: Gather { stride: (pitch * if d == 0 { source[1] } else { 1 }) as i64, extent: source[d] },
            scale: Scale { numerator, denominator: rng.i32(1..12), offset: rng.i32(-numerator..numerator) },
        }
    });
    let interpolation = pick(rng, &[Interpolation::Nearest, Interpolation::Bilinear]);
    let ty = if interpolation == Interpolation::Nearest {
        element
    } else if element == I8 {
        I32
    } else {
        F32
    };
    let (operand, address) = (
        case.random_operand(Usage::Read, element, outer[0] * image + spare),
        case.affine(0, &[(0, image), (3, channel_step)]),
    );
    let resample = Box::new(Resample { operand, element, address, axes, interpolation });
    let mut value: NodeId = case.nest.body.source(ty, Source::Resample(resample), &[]);
    if rng.bool() && ty != F16 {
        let skip = case.load(Usage::Read, ty, &[1, 3]);
        value = case.binary(Add, value, skip);
    }
    case.store(value, if planar { &[0, 3, 1, 2] } else { &[0, 1, 2, 3] });
    case.check_within(5e-7)
}

#[test]
fn resizes() {
    expect_mostly("resampling by rows", 300, |rng| {
        let (channels, element) =
            (pick(rng, &[1, 2, 3, 8, 12, 16, 21, 37, 64]), pick(rng, &[F32, F32, F16, I8]));
        let (outer, source) = (
            [rng.usize(1..3), rng.usize(2..8), rng.usize(2..3000 / channels), channels],
            [rng.usize(1..9), rng.usize(1..300)],
        );
        resize(rng, element, outer, source, 0)
    });
}

#[test]
fn resizes_that_outgrow_the_cache() {
    expect_mostly("resampling by rows", 8, |rng| resize(rng, F32, [1, 700, 771, 3], [400, 300], 7 << 20));
}

#[test]
fn relayouts_that_outgrow_the_cache() {
    // Dense and scattered tiles, a transposition with and without aligned rows, and short and long runs.
    let cases = [
        ([50, 2, 1000, 8], [0, 1, 3, 2]),
        ([125, 100, 8, 8], [1, 3, 0, 2]),
        ([1, 1, 1000, 800], [0, 1, 3, 2]),
        ([1, 1, 1000, 801], [0, 1, 3, 2]),
        ([100, 125, 8, 8], [0, 2, 1, 3]),
        ([1, 40, 100, 203], [0, 2, 1, 3]),
    ];
    for (extents, order) in cases {
        let mut case = Case::new(&mut Rng::with_seed(1), &extents, &[]);
        let mut axes = case.axes(&order);
        axes[0].1 *= 4;
        let from = case.tensor_at(Usage::Read, I64, &axes);
        let (value, to) = (case.load_or(from, 0_i64.into()), case.tensor(Usage::Write, I64, &[0, 1, 2, 3]));
        case.nest.stores.push(Store::new(to, value));
        assert_eq!(case.check(), "relayout");
    }
}
