//! Every scalar operation on every type, at its edges and at random.

use fastrand::Rng;
use tensel_core::scalar::BinaryOp::*;
use tensel_core::scalar::Comparison::*;
use tensel_core::scalar::ScalarType::{self, F32, F64, I32};
use tensel_core::scalar::UnaryOp::*;
use tensel_core::scalar::{Cast, Op, Scalar};
use tensel_runtime_gpu::Gpu;

use crate::cases::{Builder, Case, TYPES};
use crate::support::{check, check_with, gpus, same};

const RANDOM_VALUES: usize = 3000;

fn edges(ty: ScalarType) -> Vec<Scalar> {
    if !ty.is_float() {
        let (least, greatest) = ty.signed_range();
        let values = [0, 1, -1, 2, -7, 31, 32, 33, 63, 1 << 24 | 1, 1 << 32, least, least + 1, greatest];
        return values.map(|value| Scalar::from_i64(ty, value)).into();
    }
    let magnitudes = [0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 127.5, 65519.9, 65520.0, 6e-8, 1e30, 2e-310, 1e308];
    let powers = [31, 32, 52, 63, 64].map(|power| 2_f64.powi(power));
    let magnitudes = magnitudes.into_iter().chain(powers).chain([f64::INFINITY, f64::NAN]);
    magnitudes.flat_map(|value| [value, -value]).map(|value| Scalar::from_f64(ty, value)).collect()
}

fn random(rng: &mut Rng, ty: ScalarType) -> Scalar {
    match (rng.bool(), ty.is_float()) {
        (true, _) => Scalar::from_bits(ty, rng.u64(..)),
        (false, true) => Scalar::from_f64(ty, (rng.f64() - 0.5) * 2_f64.powi(rng.i32(-3..8))),
        (false, false) => Scalar::from_i64(ty, rng.i64(..) >> rng.u32(..64)),
    }
}

/// Three columns of arguments, with every pair of edges in the first two.
fn arguments(ty: ScalarType) -> [Vec<Scalar>; 3] {
    let (edges, mut rng) = (edges(ty), Rng::with_seed(1));
    let count = edges.len();
    [1, count, 3].map(|period| {
        let pairs = (0..count * count).map(|index| edges[index / period % count]);
        pairs.chain((0..RANDOM_VALUES).map(|_| random(&mut rng, ty))).collect()
    })
}

/// A kernel whose operands are three columns of arguments, then the result of each operation.
fn applying(columns: &[Vec<Scalar>; 3], ops: &[(Op, ScalarType)]) -> Case {
    let mut rng = Rng::with_seed(1);
    let mut b = Builder::new(&mut rng, &[columns[0].len()], &[]);
    let args = columns.each_ref().map(|values| b.column(0, values));
    for &(op, ty) in ops {
        let count = match op {
            Op::Unary(_) | Op::Cast(_) => 1,
            Op::Binary(_) | Op::Compare(_) => 2,
            _ => 3,
        };
        let value = b.nest.body.apply_as(op, ty, &args[..count]);
        b.result(value);
    }
    b.finish()
}

/// The error that an operation that gives a `ty` may have, in units of the last place.
fn allowed_ulps(op: Op, ty: ScalarType, second: f64) -> f64 {
    match op {
        Op::Binary(Div) | Op::Unary(Sqrt | Rsqrt) if ty == F64 => 0.0,
        Op::Unary(Erf) if ty == F64 => 32.0,
        Op::Binary(Div) | Op::Unary(Sqrt) => 1.0,
        Op::Unary(Rsqrt) => 2.0,
        Op::Unary(Exp | Log | Sin | Cos) => 4.0,
        Op::Unary(Tanh | Sigmoid | Erf) => 6.0,
        Op::Binary(Pow) => 4.0 + 2.0 * second.abs(),
        _ => 0.0,
    }
}

fn check_ops(gpus: &mut [Gpu], ty: ScalarType, ops: &[(Op, ScalarType)]) {
    let columns = arguments(ty);
    check_with(
        gpus,
        &applying(&columns, ops),
        &format!("operations on {ty}"),
        |operand, index, got, expected| {
            let (op, args) = (ops[operand - 3].0, [columns[0][index], columns[1][index]]);
            // WGSL lets arithmetic take a subnormal `f32` for zero.
            let is_subnormal = |value: Scalar| value.ty() == F32 && (value.as_f64() as f32).is_subnormal();
            let may_flush = matches!(op, Op::Unary(_) | Op::Binary(_))
                && args.into_iter().chain([expected]).any(is_subnormal);
            let ulps = got.bits().abs_diff(expected.bits()) as f64;
            let is_close =
                matches!(ty, F32 | F64) && got.ty() == ty && ulps <= allowed_ulps(op, ty, args[1].as_f64());
            let is_right = same(got, expected) || is_close || may_flush;
            assert!(is_right, "{op:?} of {args:?} gave {got:?}, not {expected:?}");
            is_right
        },
    );
}

fn typed<T: Into<Op> + Copy>(ops: &[T], ty: ScalarType) -> Vec<(Op, ScalarType)> {
    ops.iter().map(|&op| (op.into(), ty)).collect()
}

#[test]
fn integers() {
    let Some(mut gpus) = gpus() else { return };
    for ty in TYPES.into_iter().filter(|ty| !ty.is_float()) {
        let ops = [
            typed(&[Neg, Abs, LeadingZeros, TrailingZeros, CountOnes], ty),
            typed(&[Add, Sub, Mul, Div, DivUnsigned, Rem, RemUnsigned, And, Or, Xor], ty),
            typed(&[ShiftLeft, ShiftRight, ShiftRightUnsigned, Min, Max, MinUnsigned, MaxUnsigned], ty),
            typed(&[Equal, NotEqual, Less, LessEqual, LessUnsigned, LessEqualUnsigned], ScalarType::I1),
        ];
        check_ops(&mut gpus, ty, &ops.concat());
    }
    check_ops(&mut gpus, I32, &[false, true].map(|double_round| (Op::ApplyScale { double_round }, I32)));
}

#[test]
fn floats() {
    let Some(mut gpus) = gpus() else { return };
    for ty in [F32, F64] {
        check_ops(&mut gpus, ty, &typed(&[Neg, Abs, Floor, Ceil, Trunc, RoundEven, Sqrt], ty));
        check_ops(&mut gpus, ty, &typed(&[Add, Sub, Mul, Div, Rem, Min, Max, MinNumber, MaxNumber], ty));
        check_ops(&mut gpus, ty, &typed(&[Equal, NotEqual, Less, LessEqual], ScalarType::I1));
    }
}

#[test]
fn transcendental_functions() {
    let Some(mut gpus) = gpus() else { return };
    for ty in [F32, F64] {
        let ops = [typed(&[Rsqrt, Exp, Log, Tanh, Sigmoid, Erf, Sin, Cos], ty), typed(&[Pow], ty)];
        check_ops(&mut gpus, ty, &ops.concat());
    }
}

#[test]
fn conversions() {
    let Some([_, mut baseline]) = gpus() else { return };
    for from in TYPES {
        let casts = TYPES.into_iter().filter(|&to| to != from).flat_map(|to| {
            let kinds = [Cast::Signed, Cast::Unsigned, Cast::Bits];
            kinds
                .into_iter()
                .take(2 + usize::from(from.bits() == to.bits()))
                .map(move |kind| (Op::Cast(kind), to))
        });
        check_ops(std::slice::from_mut(&mut baseline), from, &casts.collect::<Vec<_>>());
    }
}

#[test]
fn division_by_the_constants_of_a_dynamic_kernel() {
    let Some(mut gpus) = gpus() else { return };
    let ([dividends, divisors, _], mut rng) = (arguments(I32), Rng::with_seed(1));
    for divisors in divisors.chunks(8).step_by(5) {
        let mut b = Builder::new(&mut rng, &[dividends.len()], &[]);
        let dividend = b.column(0, &dividends);
        for (&divisor, op) in divisors.iter().zip([DivUnsigned, RemUnsigned].into_iter().cycle()) {
            let divisor = b.nest.body.constant(divisor);
            let result = b.nest.body.apply(op, &[dividend, divisor]);
            b.result(result);
        }
        let mut case = b.finish();
        case.kernel.dynamic = true;
        check(&mut gpus, &case, &format!("division by {divisors:?}"));
    }
}
