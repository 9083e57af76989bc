//! Relayouts, pooling and resizing.

use fastrand::Rng;
use tensel_core::body::NodeId;
use tensel_core::kernel::*;
use tensel_core::scalar::BinaryOp::*;
use tensel_core::scalar::Scalar;
use tensel_core::scalar::ScalarType::*;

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

#[test]
fn poolings() {
    expect_mostly("pooling", 400, |rng| {
        let channels = pick(rng, &[1, 3, 8, 16, 37, 130]);
        let (outer, window) = (
            [rng.usize(1..3), rng.usize(1..5), rng.usize(2..1500 / channels), channels],
            [rng.usize(1..7), pick(rng, &[2, 3, 3, 3, 4, 5, 9])],
        );
        let (mut case, ty) =
            (Case::new(rng, &outer, &window), pick(rng, &[F32, F32, F16, BF16, I8, I8, I16, I32]));
        let mut axes = case.axes(&[0, 1, 2, 3]);
        (axes[1], axes[2]) = (sliding(&case, rng, 1, 4), sliding(&case, rng, 2, 5));
        axes[3].1 += pick(rng, &[0, 0, 0, 1]);
        let loops = if rng.u8(..5) == 0 { [0, 3, 1, 2] } else { [0, 1, 2, 3] };
        let image = case.tensor_at(Usage::Read, ty, &loops.map(|l| axes[l].clone()));
        let op =
            if ty.is_float() { pick(rng, &[Add, Add, Max, Min, MaxNumber]) } else { pick(rng, &[Add, Max]) };
        if ty.is_float() {
            Scalar::from_f64(ty, pick(rng, &[f64::NAN, f64::NAN, f64::INFINITY]))
                .write(&mut case.data[image.operand], rng.usize(..case.operands[image.operand].len));
        }
        let pixel = case.load_or(image, if rng.bool() { op.identity(ty).unwrap() } else { random(rng, ty) });
        let term = case.cast(pixel, if op == Add && !ty.is_float() { I32 } else { ty.arithmetic() });
        let mut result = case.reduce(0, op, term);
        if op == Add && ty.is_float() {
            let counts = (0..outer[2]).map(|x| Scalar::from(x as f32 + 1.0));
            let count = if rng.bool() {
                case.load_values(Usage::Constant, 2, counts)
            } else {
                case.nest.body.constant(9_f32)
            };
            result = case.binary(Div, result, count);
        } else if op == Add {
            result = case.requantize(result, 2);
        }
        let result = case.cast(result, ty);
        case.store(result, &loops);
        case.check_within(2e-7)
    });
}

#[test]
fn resizes() {
    expect_mostly("resampling by rows", 300, |rng| {
        let (channels, element) = (pick(rng, &[1, 2, 3, 8, 21, 64]), pick(rng, &[F32, F32, F16, I8]));
        let (outer, source) = (
            [rng.usize(1..3), rng.usize(2..8), rng.usize(2..3000 / channels), channels],
            [rng.usize(1..9), rng.usize(1..300)],
        );
        let mut case = Case::new(rng, &outer, &[]);
        let (planar, image) = (rng.u8(..4) == 0, source[0] * source[1] * channels);
        let (pitch, channel_step) = if planar { (1, image / channels) } else { (channels, 1) };
        let axes = [0, 1].map(|d| {
            let numerator = rng.i32(1..12);
            ResampledAxis {
                coordinate: case.affine(0, &[(d + 1, 1)]),
                source: Gather {
                    stride: (pitch * if d == 0 { source[1] } else { 1 }) as i64,
                    extent: source[d],
                },
                scale: Scale {
                    numerator,
                    denominator: rng.i32(1..12),
                    offset: rng.i32(-numerator..numerator),
                },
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
            case.random_operand(Usage::Read, element, outer[0] * image),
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
    });
}
