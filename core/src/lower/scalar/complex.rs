//! The `complex` dialect, on pairs of reals.

use super::functions::{self, atan2, copy_sign, cosh, exp, log, sinh, sqrt};
use super::{Application, Class};
use crate::Result;
use crate::lower::num::{Num, Parts};
use crate::mlir::ops::Complex;
use crate::scalar::UnaryOp;

type Pair<'g> = [Num<'g>; 2];

pub(super) fn apply<'g>(kind: Complex, app: &Application<'_, 'g>) -> Result<Parts<'g>> {
    if kind == Complex::Create {
        return Ok(app.reals::<2>(Class::Float)?.into());
    }
    let pair = |parts: &Parts<'g>| [parts[0].widened(), parts[1].widened()];
    let result: Parts = match kind {
        Complex::Eq | Complex::Neq => {
            let [[a, b], [c, d]] = app.alike(Class::Complex)?.map(pair);
            let equal = a.eq(c) & b.eq(d);
            return Ok(if kind == Complex::Eq { equal } else { !equal }.into());
        }
        Complex::Add | Complex::Sub | Complex::Mul | Complex::Div => {
            binary(kind, app.alike(Class::Complex)?.map(pair)).into()
        }
        _ => unary(kind, pair(app.alike::<1>(Class::Complex)?[0])),
    };
    Ok(result.into_iter().map(|part| part.to(app.args[0][0].ty())).collect())
}

fn binary<'g>(kind: Complex, [[a, b], [c, d]]: [Pair<'g>; 2]) -> Pair<'g> {
    match kind {
        Complex::Add => [a + c, b + d],
        Complex::Sub => [a - c, b - d],
        Complex::Mul => [a * c - b * d, a * d + b * c],
        _ => {
            // Scaled, so that the divisor's squared length cannot overflow.
            let scale = c.abs().max(d.abs());
            let (unit_c, unit_d) = (c / scale, d / scale);
            let length = c * unit_c + d * unit_d;
            [(a * unit_c + b * unit_d) / length, (b * unit_c - a * unit_d) / length]
        }
    }
}

fn modulus<'g>([a, b]: Pair<'g>) -> Num<'g> {
    let (near, far) = (a.abs().min(b.abs()), a.abs().max(b.abs()));
    let ratio = near.eq(far).select(a.like(1), near / far);
    far * sqrt(ratio * ratio + 1)
}

fn unary<'g>(kind: Complex, z @ [a, b]: Pair<'g>) -> Parts<'g> {
    let (sin, cos) = (|x: Num<'g>| x.unary(UnaryOp::Sin), |x: Num<'g>| x.unary(UnaryOp::Cos));
    let pair = match kind {
        Complex::Re => return a.into(),
        Complex::Im => return b.into(),
        Complex::Abs => return modulus(z).into(),
        Complex::Angle => return atan2(b, a).into(),
        Complex::Neg => [-a, -b],
        Complex::Conj => [a, -b],
        Complex::Exp => [exp(a) * cos(b), exp(a) * sin(b)],
        Complex::ExpM1 => [functions::exp_m1(a) * cos(b) - sin(b * 0.5) * sin(b * 0.5) * 2, exp(a) * sin(b)],
        Complex::Log => [log(modulus(z)), atan2(b, a)],
        Complex::Log1p => {
            let near_zero = functions::log_1p(a * (a + 2) + b * b) * 0.5;
            [modulus(z).lt(0.5).select(near_zero, log(modulus([a + 1, b]))), atan2(b, a + 1)]
        }
        Complex::Sin => [sin(a) * cosh(b), cos(a) * sinh(b)],
        Complex::Cos => [cos(a) * cosh(b), -(sin(a) * sinh(b))],
        Complex::Sqrt => {
            let larger = sqrt((modulus(z) + a.abs()) * 0.5);
            let smaller = larger.eq(0).select(larger, b.abs() / (larger * 2));
            [a.ge(0).select(larger, smaller), copy_sign(a.ge(0).select(smaller, larger), b)]
        }
        Complex::Tanh => {
            let (t, u) = (a.unary(UnaryOp::Tanh), sin(b) / cos(b));
            binary(Complex::Div, [[t, u], [a.like(1), t * u]])
        }
        _ => unreachable!("{kind:?} does not take one complex number"),
    };
    pair.into()
}
