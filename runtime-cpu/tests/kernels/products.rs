//! Matrix products, convolutions and segmented reductions.

use fastrand::Rng;
use tensel_core::body::NodeId;
use tensel_core::kernel::*;
use tensel_core::scalar::BinaryOp::*;
use tensel_core::scalar::ScalarType::{self, *};
use tensel_core::scalar::{Cast, Op, Scalar, UnaryOp};

use crate::images::sliding;
use crate::support::{Case, expect_mostly, pick};

/// Loads an element as a factor: widened, and less a zero point that also pads it.
fn factor(case: &mut Case, access: Access, zero_point: i32) -> NodeId {
    let ty = case.operands[access.operand].ty;
    let zero_point = if let I8 | I32 = ty { zero_point } else { 0 };
    let element = case.load_or(access, Scalar::from_i64(ty, zero_point.into()));
    if ty.is_float() {
        return case.cast(element, ty.arithmetic());
    }
    let cast =
        if ty == I8 && zero_point >= 0 && case.rng.u8(..8) == 0 { Cast::Unsigned } else { Cast::Signed };
    let wide = case.nest.body.cast(cast, element, I32);
    case.with_constant(Sub, wide, zero_point)
}

/// A random formula of `x`, with exact operations only.
fn activation(case: &mut Case, x: NodeId) -> NodeId {
    let (rng, mut nodes) = (&mut case.rng.fork(), vec![x]);
    for _ in 0..rng.usize(1..6) {
        let (last, constant) = (nodes[nodes.len() - 1], case.nest.body.constant(rng.i32(1..5) as f32));
        let mut args = [last, if rng.bool() { constant } else { pick(rng, &nodes) }];
        rng.shuffle(&mut args);
        nodes.push(match rng.u8(..4) {
            0 => case.nest.body.apply(pick(rng, &[UnaryOp::Abs, UnaryOp::Neg]), &[last]),
            1 => case.binary(pick(rng, &[Mul, Div]), pick(rng, &nodes), constant),
            _ => case.binary(pick(rng, &[Add, Sub, Max, Min]), args[0], args[1]),
        });
    }
    nodes[nodes.len() - 1]
}

/// Adds other bytes to these, as quantized networks do.
fn residual(case: &mut Case, bytes: NodeId, stored: &[usize]) -> NodeId {
    let rng = &mut case.rng.fork();
    let (skip, double_round) = (case.load(Usage::Read, I8, stored), rng.bool());
    let scale = |case: &mut Case, value: NodeId, factors: [i32; 2]| {
        let [multiplier, shift] = factors.map(|factor| case.nest.body.constant(factor));
        case.nest.body.apply(Op::ApplyScale { double_round }, &[value, multiplier, shift])
    };
    let mut terms = [bytes, skip].map(|bytes| {
        let wide = case.cast(bytes, I32);
        let centred = case.with_constant(Sub, wide, pick(rng, &[0, -128, 24]));
        match rng.u8(..3) {
            0 => scale(case, centred, [1 << 30, 11]),
            1 => scale(case, centred, [rng.i32(1 << 30..), 12]),
            _ => {
                let shifted = scale(case, centred, [1 << 30, 10]);
                scale(case, shifted, [rng.i32(1 << 30..), 32])
            }
        }
    });
    rng.shuffle(&mut terms);
    let sum = case.binary(Add, terms[0], terms[1]);
    let scaled = scale(case, sum, [rng.i32(1 << 30..), 50]);
    let shifted = case.with_constant(Add, scaled, pick(rng, &[-128, -26]));
    let raised = case.with_constant(Max, shifted, pick(rng, &[-128, -26]));
    let clamped = case.with_constant(Min, raised, 127);
    case.cast(clamped, I8)
}

/// Adds up the products, and stores them through a random epilogue whose parameters follow loop `channel`.
fn sum_of_products(case: &mut Case, [lhs, rhs]: [Access; 2], stored: &[usize], channel: usize) {
    let rng = &mut case.rng.fork();
    let (lhs, rhs) = (factor(case, lhs, rng.i32(-128..128)), factor(case, rhs, pick(rng, &[0, 0, 0, 5])));
    let (term, usage) = (case.binary(Mul, lhs, rhs), pick(rng, &[Usage::Constant, Usage::Read]));
    let ty = case.nest.body[term].ty;
    let init = match rng.u8(..4) {
        0 => case.load(usage, ty, &[channel]),
        1 => case.load(Usage::Read, ty, stored),
        _ => case.nest.body.constant(Scalar::zero(ty)),
    };
    let mut value = case.fold(0, Step::Combine(Add), init, term);
    for (op, loops) in [(Mul, &[channel][..]), (Add, &[channel]), (Add, stored)] {
        if rng.bool() && (ty.is_float() || (op, loops.len()) == (Add, 1)) {
            let other = case.load(usage, ty, loops);
            value = case.binary(op, other, value);
        }
    }
    value = match (rng.u8(..4), ty) {
        (0, _) => value,
        (1, F32) => activation(case, value),
        (1, _) | (_, F64) => case.nest.body.apply(UnaryOp::Abs, &[value]),
        (_, F32) => {
            let raised = case.with_constant(Max, value, 0_f32);
            case.with_constant(Min, raised, 6_f32)
        }
        _ if rng.bool() => case.requantize(value, channel),
        _ => {
            let bytes = case.requantize(value, channel);
            residual(case, bytes, stored)
        }
    };
    case.store(value, stored);
}

fn element(rng: &mut Rng) -> ScalarType {
    pick(rng, &[F32, F32, F32, F16, BF16, I8, I8, I8, I16])
}

#[test]
fn matrix_products() {
    expect_mostly("tiled product", 200, |rng| {
        let [rows, columns, depth] =
            pick(rng, &[[30, 80, 20], [200, 40, 8], [70, 150, 700], [9, 200, 40], [3, 70, 1500]])
                .map(|most| rng.usize(1..=most));
        let (batch, ty) =
            (pick(rng, &[1, 1, 2]), if rng.u8(..4) == 0 { pick(rng, &[F64, I32]) } else { element(rng) });
        let mut case = Case::new(rng, &[batch, rows, columns], &[depth]);
        let lhs = case.tensor(Usage::Read, ty, pick(rng, &[&[0, 1, 3], &[0, 1, 3], &[0, 3, 1]]));
        let rhs = case.tensor(
            pick(rng, &[Usage::Read, Usage::Constant]),
            ty,
            pick(rng, &[&[0, 3, 2][..], &[0, 2, 3], &[3, 2]]),
        );
        sum_of_products(
            &mut case,
            [lhs, rhs],
            pick(rng, &[&[0, 1, 2], &[0, 1, 2], &[0, 2, 1], &[1, 0, 2]]),
            2,
        );
        case.check()
    });
}

#[test]
fn activations_after_products() {
    expect_mostly("tiled product", 30, |rng| {
        let outer = [rng.usize(2..20), rng.usize(2..90)];
        let mut case = Case::new(rng, &outer, &[5]);
        let (lhs, rhs) = (case.load(Usage::Read, F32, &[0, 2]), case.load(Usage::Constant, F32, &[2, 1]));
        let term = case.binary(Mul, lhs, rhs);
        let (sum, one) = (case.reduce(0, Add, term), case.nest.body.constant(1_f32));
        let function = pick(rng, &[UnaryOp::Exp, UnaryOp::Tanh, UnaryOp::Sigmoid, UnaryOp::Erf]);
        let gate = case.nest.body.apply(function, &[sum]);
        let gate = case.with_constant(Add, gate, 2_f32);
        let (gate, half) = (case.binary(Div, one, gate), case.with_constant(Mul, sum, 0.5_f32));
        let value = case.binary(Mul, half, gate);
        case.store(value, &[0, 1]);
        case.check_within(1e-6)
    });
}

#[test]
fn dot_products() {
    expect_mostly("dot products", 80, |rng| {
        let longest = pick(rng, &[70, 300]);
        let (count, len) = (rng.usize(8..200), rng.usize(8..longest));
        let mut case = Case::new(rng, &[count], &[len]);
        let (scale, run) = (case.load(Usage::Read, F32, &[0]), case.load(Usage::Read, F32, &[0, 1]));
        let row = case.load_values(Usage::Read, 0, (0..count).map(|_| Scalar::from(rng.i32(-1..12))));
        let other =
            if rng.bool() { case.gather(F32, row, 10, &[1]) } else { case.load(Usage::Read, F32, &[1]) };
        let run = if rng.bool() { case.binary(Mul, scale, run) } else { run };
        let term = case.binary(Mul, run, other);
        let sum = case.reduce(0, Add, term);
        case.store(sum, &[0]);
        case.check()
    });
}

#[test]
fn deep_products() {
    expect_mostly("tiled product", 12, |rng| {
        let (mut case, ty) = (Case::new(rng, &[3, 60], &[5000]), pick(rng, &[F32, I8, F64, I32]));
        let factors = [
            case.tensor(Usage::Read, ty, &[0, 2]),
            case.tensor(pick(rng, &[Usage::Read, Usage::Constant]), ty, &[1, 2]),
        ];
        sum_of_products(&mut case, factors, &[0, 1], 1);
        case.check()
    });
}

#[test]
fn convolutions() {
    expect_mostly("tiled product", 150, |rng| {
        let (outer, inner) =
            ([2, 5, 9, 2, 40].map(|most| rng.usize(1..=most)), [3, 3, 9].map(|most| rng.usize(1..=most)));
        let (mut case, ty) = (Case::new(rng, &outer, &inner), element(rng));
        let mut axes = case.axes(&[0, 1, 2, 3, 7]);
        (axes[1], axes[2]) = (sliding(&case, rng, 1, 5), sliding(&case, rng, 2, 6));
        let image = case.tensor_at(
            Usage::Read,
            ty,
            &pick(rng, &[[0, 1, 2, 3, 4], [0, 3, 4, 1, 2]]).map(|axis| axes[axis].clone()),
        );
        let weights = case.tensor(
            pick(rng, &[Usage::Read, Usage::Constant]),
            ty,
            pick(rng, &[&[3, 4, 5, 6, 7], &[5, 6, 7, 3, 4]]),
        );
        sum_of_products(&mut case, [image, weights], &[0, 1, 2, 3, 4], 4);
        case.check()
    });
}

#[test]
fn winograd_convolutions() {
    expect_mostly("Winograd convolution", 16, |rng| {
        let (least, most) = pick(rng, &[(2, 4), (5, 8), (7, 12)]);
        let outer = [rng.usize(1..3), rng.usize(least..=most), rng.usize(least..=most), rng.usize(24..72)];
        let inputs = rng.usize(20..36);
        let mut case = Case::new(rng, &outer, &[3, 3, inputs]);
        let mut axes = case.axes(&[0, 1, 2, 6]);
        for l in [1, 2] {
            let [before, after] = [(); 2].map(|()| rng.usize(..2));
            axes[l] = (case.affine(-(before as i64), &[(l, 1), (l + 3, 1)]), outer[l] + 2 - before - after);
        }
        let mut layout = || pick(rng, &[[0, 1, 2, 3], [0, 1, 2, 3], [0, 3, 1, 2]]);
        let (read, stored) = (layout(), layout());
        let image = case.tensor_at(Usage::Read, F32, &read.map(|axis| axes[axis].clone()));
        if rng.bool() {
            // It must reach only the results whose windows hold it.
            let (bytes, extreme) =
                (&mut case.data[image.operand], pick(rng, &[f32::NAN, f32::INFINITY, -1e30]));
            let at = 4 * rng.usize(..bytes.len() / 4);
            bytes[at..at + 4].copy_from_slice(&extreme.to_le_bytes());
        }
        let weights = case.tensor(Usage::Constant, F32, pick(rng, &[&[3, 4, 5, 6], &[4, 5, 6, 3]]));
        sum_of_products(&mut case, [image, weights], &stored, 3);
        // The sums are of about 250 terms of magnitude 1.
        case.check_within(3e-4)
    });
}

#[test]
fn depthwise_convolutions() {
    expect_mostly("depthwise convolution", 400, |rng| {
        let (outer, inner) = (
            pick(rng, &[[2, 4, 30, 50], [2, 4, 30, 50], [1, 4, 80, 4], [1, 40, 60, 8]])
                .map(|most| rng.usize(1..=most)),
            [3, 17].map(|most| pick(&mut rng.fork(), &[1, 2, 3, 3, 3, most / 2, most])),
        );
        let (mut case, ty) = (Case::new(rng, &outer, &inner), element(rng));
        let mut axes = case.axes(&[0, 1, 2, 3]);
        (axes[1], axes[2]) = (sliding(&case, rng, 1, 4), sliding(&case, rng, 2, 5));
        let order = pick(rng, &[[0, 1, 2, 3], [0, 1, 2, 3], [0, 1, 2, 3], [0, 3, 1, 2]]);
        if order[3] == 2 && rng.bool() {
            axes[2] = (case.affine(0, &[(2, 1), (5, 1)]), outer[2] + inner[1] - 1);
        }
        let image = case.tensor_at(Usage::Read, ty, &order.map(|axis| axes[axis].clone()));
        let weights =
            case.tensor(pick(rng, &[Usage::Read, Usage::Constant]), ty, pick(rng, &[&[4, 5, 3], &[3, 4, 5]]));
        sum_of_products(&mut case, [image, weights], &order, 3);
        case.check()
    });
}

#[test]
fn convolutions_of_small_groups() {
    expect_mostly("depthwise convolution", 60, |rng| {
        let outer = [rng.usize(1..4), rng.usize(2..12), rng.usize(8..30), rng.usize(2..=8)];
        let inner = [3, 3, pick(rng, &[1, 1, 4])];
        let (mut case, ty) = (Case::new(rng, &outer, &inner), element(rng));
        let mut axes = case.axes(&[0, 1, 2, 6]);
        (axes[0], axes[1]) = (sliding(&case, rng, 0, 4), sliding(&case, rng, 1, 5));
        let image = case.tensor_at(Usage::Read, ty, &axes);
        let weights = case.tensor(pick(rng, &[Usage::Read, Usage::Constant]), ty, &[4, 5, 6, 2, 3]);
        let (lhs, rhs) = (factor(&mut case, image, rng.i32(-128..128)), factor(&mut case, weights, 0));
        let term = case.binary(Mul, lhs, rhs);
        let bias = case.load(Usage::Constant, case.nest.body[term].ty, &[2, 3]);
        let sum = case.fold(0, Step::Combine(Add), bias, term);
        case.store(sum, &[0, 1, 2, 3]);
        case.check()
    });
}

/// A gathered row of a matrix, as a gathered column of the same memory.
fn transposed(case: &mut Case, row: NodeId) -> NodeId {
    let (mut access, index) = (case.nest.as_load(row).unwrap().clone(), case.nest.body[row].args[0]);
    (access.address.steps[1], access.gathers[0].stride) = (access.gathers[0].extent as i64, 1);
    case.nest.body.source(F32, Source::Load(access), &[index])
}

#[test]
fn sparse_products_with_even_rows() {
    expect_mostly("segmented reduction", 30, |rng| {
        let (usual, columns) = (rng.usize(1..30), rng.i32(1..100));
        let length = |_| if rng.u8(..40) == 0 { pick(rng, &[0, 3, 50, 5000]) } else { usual };
        let lengths = Vec::from_iter((0..1500).map(length));
        let entries = lengths.iter().sum();
        let mut case = Case::new(rng, &[lengths.len()], &[entries]);
        case.segment(&lengths);
        let value = case.load(Usage::Read, F32, &[1]);
        // It must not reach the row before its own.
        Scalar::from(f32::NAN).write(&mut case.data[1], rng.usize(..entries));
        let column = |_| Scalar::from(if rng.u16(..2000) == 0 { -1 } else { rng.i32(0..columns) });
        let column = case.load_values(Usage::Read, 1, (0..entries).map(column));
        let element = case.gather(F32, column, columns as usize, &[]);
        let term = case.binary(Mul, value, element);
        let sum = case.reduce(0, Add, term);
        case.store(sum, &[0]);
        case.check()
    });
}

#[test]
fn sparse_products() {
    expect_mostly("segmented reduction", 120, |rng| {
        let width = pick(rng, &[1, 1, 1, 5, 32, 70]);
        let mut lengths: Vec<usize> =
            (0..rng.usize(1..5000 / width)).map(|_| pick(rng, &[0, 0, 0, 1, 2, 3, 17])).collect();
        lengths.insert(rng.usize(..=lengths.len()), pick(rng, &[1, 40_000 / width]));
        let (entries, ty) = (
            lengths.iter().sum::<usize>() + pick(rng, &[0, 9]),
            if width == 1 { pick(rng, &[F32, F32, F64, I16, I64]) } else { F32 },
        );
        let mut case = Case::new(rng, &[lengths.len(), width], &[entries]);
        case.segment(&lengths);
        let mut term = case.load(Usage::Read, ty, &[2]);
        for _ in 0..rng.usize(..3) {
            let coordinate =
                case.load_values(Usage::Read, 2, (0..entries).map(|_| Scalar::from(rng.i32(-1..52))));
            let dense = case.gather(ty, coordinate, 50, &[1]);
            let dense = if width > 1 && rng.u8(..4) == 0 { transposed(&mut case, dense) } else { dense };
            term = case.binary(Mul, term, dense);
        }
        let (op, init) =
            (if width == 1 { pick(rng, &[Add, Add, Max]) } else { Add }, case.load(Usage::Read, ty, &[0, 1]));
        let total =
            if rng.bool() { case.reduce(0, op, term) } else { case.fold(0, Step::Combine(op), init, term) };
        case.store(total, &[0, 1]);
        case.check()
    });
}

#[test]
fn sparse_products_along_diagonals() {
    expect_mostly("segmented reduction", 60, |rng| {
        let (rows, len, usual_run) =
            (rng.usize(16..2500), pick(rng, &[1, 5, 16, 27, 40]), pick(rng, &[6, 50, 3000]));
        let (mut lengths, mut columns, mut row) = (Vec::new(), Vec::new(), Vec::new());
        for number in 0..rows as i32 {
            row.iter_mut().for_each(|column| *column += 1);
            // A run of rows ends with another length or with one entry astray, which may be outside the vector.
            if number == 0 || rng.usize(..usual_run) == 0 {
                row.resize_with(pick(rng, &[len, len, len, len + 1, 0]), || number + rng.i32(-1..60));
                let stray = rng.usize(..=len);
                row.get_mut(stray).into_iter().for_each(|column| *column = rng.i32(-1..=number));
            }
            lengths.push(row.len());
            columns.extend(row.iter().copied().map(Scalar::from));
        }
        columns.push(0.into());
        let mut case = Case::new(rng, &[rows], &[columns.len()]);
        case.segment(&lengths);
        let value = case.load(Usage::Read, F32, &[1]);
        // It must not reach the rows beside its own.
        Scalar::from(f32::NAN).write(&mut case.data[1], rng.usize(..columns.len()));
        let column = case.load_values(Usage::Read, 1, columns);
        let element = case.gather(F32, column, rows + pick(rng, &[0, 60]), &[]);
        let term = case.binary(Mul, value, element);
        let init =
            if rng.bool() { case.load(Usage::Read, F32, &[0]) } else { case.nest.body.constant(0_f32) };
        let sum = case.fold(0, Step::Combine(Add), init, term);
        case.store(sum, &[0]);
        case.check()
    });
}

#[test]
fn sparse_blocks_times_dense_matrices() {
    expect_mostly("product of blocks", 60, |rng| {
        let lengths = Vec::from_iter((0..rng.usize(2..30)).map(|_| pick(rng, &[0, 0, 1, 3, 9, 20, 20, 600])));
        let (entries, width) = (lengths.iter().sum::<usize>() + 2, pick(rng, &[3, 16, 21, 32, 50]));
        let [rows, depth] = [(); 2].map(|()| pick(rng, &[2, 3, 4, 6]));
        let mut case = Case::new(rng, &[lengths.len(), rows, width], &[entries, depth]);
        case.segment(&lengths);
        let value = case.load(Usage::Read, F32, pick(rng, &[&[3, 1, 4], &[3, 4, 1]]));
        let block = case.load_values(Usage::Read, 3, (0..entries).map(|_| Scalar::from(rng.i32(-1..11))));
        let first = case.with_constant(Mul, block, depth as i32);
        let within = Source::Index(case.affine(0, &[(4, 1)]));
        let within = case.nest.body.source(I32, within, &[]);
        let row = case.binary(Add, first, within);
        let dense = case.gather(F32, row, 10 * depth, &[2]);
        let term = case.binary(Mul, value, dense);
        let init =
            if rng.bool() { case.load(Usage::Read, F32, &[0, 1, 2]) } else { case.nest.body.constant(0_f32) };
        let sum = case.fold(0, Step::Combine(Add), init, term);
        case.store(sum, &[0, 1, 2]);
        case.check()
    });
}
