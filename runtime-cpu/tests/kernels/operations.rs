//! Every scalar operation on every type that it takes.

use fastrand::Rng;
use tensel_core::kernel::Usage;
use tensel_core::scalar::ScalarType::{self, *};
use tensel_core::scalar::{BinaryOp, Cast, Comparison, Op, Scalar, UnaryOp};

use crate::support::{Case, pick};

const INTEGERS: [ScalarType; 5] = [I1, I8, I16, I32, I64];
const FLOATS: [ScalarType; 4] = [F16, BF16, F32, F64];

/// A value of any magnitude, and often one at an edge.
fn awkward(rng: &mut Rng, ty: ScalarType) -> Scalar {
    let sign = pick(rng, &[-1.0, 1.0]);
    let (least, greatest) = ty.signed_range();
    match (rng.u8(..8), ty.is_float()) {
        (0, true) => {
            Scalar::from_f64(ty, sign * pick(rng, &[0.0, 0.5, 1.0, 2.0, 3.0, 1e-40, f64::INFINITY, f64::NAN]))
        }
        (1..4, true) => Scalar::from_f64(ty, sign * rng.f64() * 4.0),
        (4..6, true) => Scalar::from_f64(ty, sign * 2_f64.powf(rng.f64() * 40.0 - 16.0)),
        (0, false) => Scalar::from_i64(ty, pick(rng, &[0, 1, -1, least, greatest])),
        (1..6, false) => Scalar::from_i64(ty, rng.i64(..) >> rng.u32(..64)),
        _ => Some(Scalar::from_bits(ty, rng.u64(..)))
            .filter(|x| !x.as_f64().is_nan())
            .unwrap_or(Scalar::zero(ty)),
    }
}

/// Applies `op` to `count` sets of arguments, the last of which `last` adjusts.
fn case(op: Op, args: &[ScalarType], to: ScalarType, count: usize, last: impl Fn(Scalar) -> Scalar) -> Case {
    let rng = &mut Rng::with_seed(1);
    let mut case = Case::new(rng, &[count], &[]);
    let load = |(index, &ty)| {
        let values = (0..count).map(|_| awkward(rng, ty));
        case.load_values(
            Usage::Read,
            0,
            values.map(|value| if index + 1 == args.len() { last(value) } else { value }),
        )
    };
    let args: Vec<_> = args.iter().enumerate().map(load).collect();
    let result = case.nest.body.apply_as(op, to, &args);
    case.store(result, &[0]);
    case
}

fn check(op: impl Into<Op>, args: &[ScalarType], to: ScalarType) {
    case(op.into(), args, to, 1001, |value| value).check();
}

#[test]
fn integer_operations_are_exact() {
    use BinaryOp::*;
    use UnaryOp::*;
    for ty in INTEGERS {
        [Neg, Abs, LeadingZeros, TrailingZeros, CountOnes].into_iter().for_each(|op| check(op, &[ty], ty));
        for op in [Add, Sub, Mul, Div, DivUnsigned, And, Or, Xor, Min, Max, MinUnsigned, MaxUnsigned] {
            check(op, &[ty, ty], ty);
        }
        for op in [Rem, RemUnsigned] {
            case(op.into(), &[ty, ty], ty, 1001, |by| Scalar::from_bits(ty, by.bits().max(1))).check();
        }
        for op in [ShiftLeft, ShiftRight, ShiftRightUnsigned] {
            case(op.into(), &[ty, ty], ty, 1001, |by| {
                Scalar::from_bits(ty, by.bits() % u64::from(ty.bits()))
            })
            .check();
        }
        [Comparison::LessUnsigned, Comparison::LessEqualUnsigned]
            .into_iter()
            .for_each(|op| check(op, &[ty, ty], I1));
    }
    for double_round in [false, true] {
        let shift = |shift: Scalar| Scalar::from_bits(I32, shift.bits() % 62 + 1);
        case(Op::ApplyScale { double_round }, &[I32; 3], I32, 5001, shift).check();
    }
}

#[test]
fn float_arithmetic_is_exact() {
    use BinaryOp::*;
    use UnaryOp::*;
    for ty in FLOATS {
        [Neg, Abs, Floor, Ceil, Trunc, RoundEven, Sqrt].into_iter().for_each(|op| check(op, &[ty], ty));
        [Add, Sub, Mul, Div, Rem, Min, Max, MinNumber, MaxNumber]
            .into_iter()
            .for_each(|op| check(op, &[ty, ty], ty));
    }
    [Rsqrt, Exp, Log, Tanh, Sigmoid, Erf, Sin, Cos].into_iter().for_each(|op| check(op, &[F64], F64));
    check(Pow, &[F64, F64], F64);
}

#[test]
fn comparisons_selections_and_casts_are_exact() {
    use Comparison::*;
    let types = || INTEGERS.into_iter().chain(FLOATS);
    for from in types() {
        [Equal, NotEqual, Less, LessEqual].into_iter().for_each(|op| check(op, &[from, from], I1));
        check(Op::Select, &[I1, from, from], from);
        for to in types() {
            check(Op::Cast(Cast::Signed), &[from], to);
            check(Op::Cast(Cast::Unsigned), &[from], to);
        }
        check(Op::Cast(Cast::Bits), &[from], from.as_integer());
    }
}

/// The reference is rounded too, so results `n` floats apart are within `n + ½` ULP of the truth.
#[test]
fn approximations_keep_their_bounds() {
    use UnaryOp::*;
    let unary = [(Rsqrt, 1), (Exp, 1), (Log, 1), (Erf, 1), (Sin, 1), (Cos, 1), (Tanh, 3), (Sigmoid, 3)];
    let unary = unary.map(|(op, floats)| (Op::from(op), &[F32][..], floats));
    for (op, args, floats) in unary.into_iter().chain([(BinaryOp::Pow.into(), &[F32, F32][..], 1)]) {
        case(op, args, F32, 200_000, |value| value).check_with(|expected, actual| {
            expected.bits().abs_diff(actual.bits()) <= floats
                && expected.as_f64().is_finite() == actual.as_f64().is_finite()
        });
    }
}
