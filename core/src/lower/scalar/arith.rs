//! The `arith` dialect.

use super::{Application, Class};
use crate::lower::num::{Num, Parts};
use crate::mlir::Element;
use crate::mlir::ops::Arith;
use crate::scalar::{BinaryOp, Cast, Comparison, ScalarType};
use crate::{Result, bail, ensure};

pub(super) fn apply<'g>(kind: Arith, app: &Application<'_, 'g>) -> Result<Vec<Parts<'g>>> {
    use Class::{Float, Integer};
    let result = match kind {
        Arith::NegF => -app.reals::<1>(Float)?[0],
        Arith::DivSI => app.reals(Integer).map(|[a, b]| a.exact_div(b).unwrap_or_else(|| a / b))?,
        Arith::FloorDivSI => app.reals(Integer).map(|[a, b]| a.floor_div(b))?,
        Arith::CeilDivSI => app.reals(Integer).map(|[a, b]| a.ceil_div(b))?,
        Arith::CeilDivUI => app.reals(Integer).map(|[a, b]| {
            a.binary(BinaryOp::DivUnsigned, b) + a.binary(BinaryOp::RemUnsigned, b).ne(0).unsigned_to(a.ty())
        })?,
        Arith::CmpI => compare_integers(app)?,
        Arith::CmpF => compare_floats(app)?,
        Arith::Select => {
            let ([condition, yes, no], &[Element::BOOL, a, b]) = (app.args, app.arg_types) else {
                bail!(Invalid, "needs an i1 and two values");
            };
            ensure!(a == b, Invalid, "its two values must have one type");
            return Ok(vec![yes.iter().zip(no).map(|(&yes, &no)| condition[0].select(yes, no)).collect()]);
        }
        Arith::AddUIExtended => {
            let [a, b] = app.reals(Integer)?;
            return Ok(vec![(a + b).into(), (a + b).compare(Comparison::LessUnsigned, a).into()]);
        }
        Arith::MulSIExtended | Arith::MulUIExtended => {
            let [a, b] = app.reals(Integer)?;
            let sign = if kind == Arith::MulSIExtended { Cast::Signed } else { Cast::Unsigned };
            return Ok(vec![(a * b).into(), high_product(a, b, sign).into()]);
        }
        _ => match binary(kind) {
            Some((class, op)) => Num::apply(op, &app.reals::<2>(class)?),
            None => cast(kind, app)?,
        },
    };
    Ok(vec![result.into()])
}

fn binary(kind: Arith) -> Option<(Class, BinaryOp)> {
    use BinaryOp::*;
    use Class::{Float, Integer};
    Some(match kind {
        Arith::AddF => (Float, Add),
        Arith::SubF => (Float, Sub),
        Arith::MulF => (Float, Mul),
        Arith::DivF => (Float, Div),
        Arith::RemF => (Float, Rem),
        Arith::MaximumF => (Float, Max),
        Arith::MinimumF => (Float, Min),
        Arith::MaxNumF => (Float, MaxNumber),
        Arith::MinNumF => (Float, MinNumber),
        Arith::AddI => (Integer, Add),
        Arith::SubI => (Integer, Sub),
        Arith::MulI => (Integer, Mul),

        Arith::DivUI => (Integer, DivUnsigned),
        Arith::RemSI => (Integer, Rem),
        Arith::RemUI => (Integer, RemUnsigned),
        Arith::MaxSI => (Integer, Max),
        Arith::MinSI => (Integer, Min),
        Arith::MaxUI => (Integer, MaxUnsigned),
        Arith::MinUI => (Integer, MinUnsigned),
        Arith::AndI => (Integer, And),
        Arith::OrI => (Integer, Or),
        Arith::XOrI => (Integer, Xor),
        Arith::ShLI => (Integer, ShiftLeft),
        Arith::ShRSI => (Integer, ShiftRight),
        Arith::ShRUI => (Integer, ShiftRightUnsigned),
        _ => return None,
    })
}

fn cast<'g>(kind: Arith, app: &Application<'_, 'g>) -> Result<Num<'g>> {
    use Class::{Float, Integer};
    let ([value], &[from]) = (app.args, app.arg_types) else { bail!(Invalid, "needs one operand") };
    let to = app.result;
    let (from_bits, to_bits) = (from.bits()?, to.bits()?);
    let (from_class, to_class, how, fits) = match kind {
        Arith::ExtF => (Float, Float, Cast::Signed, from_bits < to_bits),
        Arith::TruncF => (Float, Float, Cast::Signed, from_bits > to_bits),
        Arith::ExtSI => (Integer, Integer, Cast::Signed, from_bits < to_bits),
        Arith::ExtUI => (Integer, Integer, Cast::Unsigned, from_bits < to_bits),
        Arith::TruncI => (Integer, Integer, Cast::Signed, from_bits > to_bits),
        Arith::IndexCast => {
            (Integer, Integer, Cast::Signed, (from == Element::Index) != (to == Element::Index))
        }
        Arith::IndexCastUI => {
            (Integer, Integer, Cast::Unsigned, (from == Element::Index) != (to == Element::Index))
        }
        Arith::SIToFp => (Integer, Float, Cast::Signed, true),
        Arith::UIToFp => (Integer, Float, Cast::Unsigned, true),
        Arith::FpToSI => (Float, Integer, Cast::Signed, true),
        Arith::FpToUI => (Float, Integer, Cast::Unsigned, true),
        _ => {
            let class = |element: Element| if element.is_float() { Float } else { Integer };
            (class(from), class(to), Cast::Bits, from_bits == to_bits)
        }
    };
    from_class.require(from)?;
    to_class.require(to)?;
    ensure!(fits, Invalid, "cannot convert {from} to {to}");
    Ok(convert(value, from, to, how)?[0])
}

/// `value` as a `to`. Integers such as `i4`, which are stored with their sign extended, stay so.
pub(in crate::lower) fn convert<'g>(
    value: &[Num<'g>],
    from: Element,
    to: Element,
    how: Cast,
) -> Result<Parts<'g>> {
    ensure!(from.parts() == to.parts(), Invalid, "cannot convert {from} to {to}");
    let spare_bits =
        |element: Element| Ok::<_, crate::Error>(i64::from(element.storage()?.bits() - element.bits()?));
    let (spare_before, spare_after, ty) = (spare_bits(from)?, spare_bits(to)?, to.storage()?);
    let convert = |&(mut part): &Num<'g>| {
        if how == Cast::Unsigned && spare_before > 0 {
            part = (part << spare_before).binary(BinaryOp::ShiftRightUnsigned, spare_before);
        }
        part = part.cast(how, ty);
        if spare_after > 0 { (part << spare_after) >> spare_after } else { part }
    };
    Ok(value.iter().map(convert).collect())
}

fn compare_integers<'g>(app: &Application<'_, 'g>) -> Result<Num<'g>> {
    let [a, b] = app.reals(Class::Integer)?;
    Ok(
        match app
            .op
            .case("predicate", &["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"])?
        {
            "eq" => a.eq(b),
            "ne" => a.ne(b),
            "slt" => a.lt(b),
            "sle" => a.le(b),
            "sgt" => a.gt(b),
            "sge" => a.ge(b),
            "ult" => a.compare(Comparison::LessUnsigned, b),
            "ule" => a.compare(Comparison::LessEqualUnsigned, b),
            "ugt" => b.compare(Comparison::LessUnsigned, a),
            _ => b.compare(Comparison::LessEqualUnsigned, a),
        },
    )
}

fn compare_floats<'g>(app: &Application<'_, 'g>) -> Result<Num<'g>> {
    const PREDICATES: [&str; 16] = [
        "false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord", "ueq", "ugt", "uge", "ult", "ule", "une",
        "uno", "true",
    ];
    let [a, b] = app.reals(Class::Float)?;
    Ok(match app.op.case("predicate", &PREDICATES)? {
        "oeq" => a.eq(b),
        "ogt" => a.gt(b),
        "oge" => a.ge(b),
        "olt" => a.lt(b),
        "ole" => a.le(b),
        "one" => a.lt(b) | a.gt(b),
        "ord" => a.eq(a) & b.eq(b),
        "ueq" => !(a.lt(b) | a.gt(b)),
        "ugt" => !a.le(b),
        "uge" => !a.lt(b),
        "ult" => !a.ge(b),
        "ule" => !a.gt(b),
        "une" => a.ne(b),
        "uno" => a.is_nan() | b.is_nan(),
        always => a.graph.constant(always == "true"),
    })
}

/// The upper half of the double-width product.
fn high_product<'g>(a: Num<'g>, b: Num<'g>, sign: Cast) -> Num<'g> {
    let ty = a.ty();
    if ty != ScalarType::I64 {
        let wide = if ty == ScalarType::I32 { ScalarType::I64 } else { ScalarType::I32 };
        return ((a.cast(sign, wide) * b.cast(sign, wide)) >> i64::from(ty.bits())).to(ty);
    }
    let (high, low) = (|x: Num<'g>| x.binary(BinaryOp::ShiftRightUnsigned, 32), |x: Num<'g>| x & 0xFFFF_FFFF);
    let middle = high(a) * low(b) + high(low(a) * low(b));
    let unsigned = high(a) * high(b) + high(middle) + high(low(a) * high(b) + low(middle));
    if sign == Cast::Signed { unsigned - ((a >> 63) & b) - ((b >> 63) & a) } else { unsigned }
}
