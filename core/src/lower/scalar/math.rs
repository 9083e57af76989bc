//! The `math` dialect.

use std::f64::consts::LOG10_E;

use super::functions;
use super::{Application, Class};
use crate::lower::num::{Num, Parts};
use crate::mlir::ops::Math;
use crate::scalar::{BinaryOp, ScalarType, UnaryOp};
use crate::{Result, bail};

pub(super) fn apply<'g>(kind: Math, app: &Application<'_, 'g>) -> Result<Vec<Parts<'g>>> {
    let on_integer = |op| app.reals(Class::Integer).map(|[x]| x.unary(op));
    let result = match kind {
        Math::AbsI => on_integer(UnaryOp::Abs)?,
        Math::Ctlz => on_integer(UnaryOp::LeadingZeros)?,
        Math::Cttz => on_integer(UnaryOp::TrailingZeros)?,
        Math::CtPop => on_integer(UnaryOp::CountOnes)?,
        Math::IPowI => app.reals(Class::Integer).map(|[base, exponent]| integer_power(base, exponent))?,
        Math::FPowI => {
            let ([base, exponent], &[base_type, exponent_type]) = (app.args, app.arg_types) else {
                bail!(Invalid, "needs two operands");
            };
            Class::Float.require(base_type).and(Class::Integer.require(exponent_type))?;
            float_power(base[0].widened(), exponent[0]).to(base[0].ty())
        }
        Math::PowF => Num::apply(BinaryOp::Pow, &app.reals::<2>(Class::Float)?),
        Math::CopySign => app.reals(Class::Float).map(|[x, sign]| functions::copy_sign(x, sign))?,
        Math::Atan2 => {
            app.reals(Class::Float).map(|[y, x]| functions::atan2(y.widened(), x.widened()).to(x.ty()))?
        }
        Math::ClampF => app.reals(Class::Float).map(|[x, least, greatest]| x.max(least).min(greatest))?,
        Math::Fma => app.reals(Class::Float).map(|[a, b, c]| {
            // The product of two numbers is exact in a type of twice their precision.
            let wide = if a.ty().bits() < 32 { ScalarType::F32 } else { ScalarType::F64 };
            (a.to(wide) * b.to(wide) + c.to(wide)).to(a.ty())
        })?,
        Math::SinCos => {
            let [x] = app.reals(Class::Float)?;
            return Ok(vec![x.unary(UnaryOp::Sin).into(), x.unary(UnaryOp::Cos).into()]);
        }
        Math::IsNan | Math::IsInf | Math::IsFinite | Math::IsNormal => {
            classify(kind, app.reals::<1>(Class::Float)?[0])
        }
        _ => app.reals(Class::Float).map(|[x]| function(kind, x.widened()).to(x.ty()))?,
    };
    Ok(vec![result.into()])
}

fn function(kind: Math, x: Num) -> Num {
    match kind {
        Math::AbsF => x.abs(),
        Math::Ceil => x.unary(UnaryOp::Ceil),
        Math::Cos => x.unary(UnaryOp::Cos),
        Math::Erf => x.unary(UnaryOp::Erf),
        Math::Exp => x.unary(UnaryOp::Exp),
        Math::Floor => x.unary(UnaryOp::Floor),
        Math::Log => x.unary(UnaryOp::Log),
        Math::RoundEven => x.unary(UnaryOp::RoundEven),
        Math::Rsqrt => x.unary(UnaryOp::Rsqrt),
        Math::Sin => x.unary(UnaryOp::Sin),
        Math::Sqrt => x.unary(UnaryOp::Sqrt),
        Math::Tanh => x.unary(UnaryOp::Tanh),
        Math::Trunc => x.unary(UnaryOp::Trunc),
        Math::Tan => x.unary(UnaryOp::Sin) / x.unary(UnaryOp::Cos),
        Math::Log10 => x.unary(UnaryOp::Log) * LOG10_E,
        Math::Acos => functions::atan2(functions::cathetus(x), x),
        Math::Asin => functions::atan2(x, functions::cathetus(x)),
        Math::Atan => functions::atan2(x, x.like(1)),
        Math::Acosh => functions::acosh(x),
        Math::Asinh => functions::asinh(x),
        Math::Atanh => functions::atanh(x),
        Math::Cbrt => functions::cbrt(x),
        Math::Cosh => functions::cosh(x),
        Math::Erfc => functions::erfc(x),
        Math::Exp2 => functions::exp2(x),
        Math::ExpM1 => functions::exp_m1(x),
        Math::Log1p => functions::log_1p(x),
        Math::Log2 => functions::log2(x),
        Math::Round => functions::round(x),
        Math::Sinh => functions::sinh(x),
        _ => unreachable!("{kind:?} is not a function of one float"),
    }
}

/// Tests the bits, since a GPU may assume that no float is special.
fn classify(kind: Math, x: Num) -> Num {
    let magnitude = functions::bits(x) & x.ty().signed_range().1;
    let infinity = functions::bits(x.like(f64::INFINITY));
    match kind {
        Math::IsNan => magnitude.gt(infinity),
        Math::IsInf => magnitude.eq(infinity),
        Math::IsFinite => magnitude.lt(infinity),
        _ => magnitude.lt(infinity) & (magnitude & infinity).ne(0),
    }
}

/// `base` to the power of the low `bits` bits of `exponent`, by squaring.
fn power_by_squaring<'g>(mut base: Num<'g>, exponent: Num<'g>, bits: u32) -> Num<'g> {
    let mut power = base.like(1);
    for bit in 0..i64::from(bits) {
        power = ((exponent >> bit) & 1).ne(0).select(power * base, power);
        base = base * base;
    }
    power
}

fn integer_power<'g>(base: Num<'g>, exponent: Num<'g>) -> Num<'g> {
    let of_unit = (exponent & 1).ne(0).select(base, 1);
    let reciprocal = base.abs().eq(1).select(of_unit, 0);
    exponent.lt(0).select(reciprocal, power_by_squaring(base, exponent, base.ty().bits() - 1))
}

fn float_power<'g>(base: Num<'g>, exponent: Num<'g>) -> Num<'g> {
    const FEW_BITS: u32 = 4;
    if exponent.as_const().is_some_and(|exponent| exponent.bits() < 1 << FEW_BITS) {
        return power_by_squaring(base, exponent, FEW_BITS.min(exponent.ty().bits()));
    }
    // A large exponent loses its parity as a float.
    let magnitude = base.abs().binary(BinaryOp::Pow, exponent.to(base.ty()));
    (exponent & 1).ne(0).select(functions::copy_sign(magnitude, base), magnitude)
}
