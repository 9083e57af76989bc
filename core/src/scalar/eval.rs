//! What each scalar operation means. Constant folding, the host interpreter and the reference evaluator
//! all come here.

use super::{BinaryOp, Cast, Comparison, Op, Scalar, ScalarType, UnaryOp};

impl Op {
    /// The result, of type `ty`, for well-typed `args`.
    pub fn eval(self, ty: ScalarType, args: &[Scalar]) -> Scalar {
        match self {
            Self::Unary(op) => op.eval(args[0]),
            Self::Binary(op) => op.eval(args[0], args[1]),
            Self::Compare(comparison) => comparison.eval(args[0], args[1]).into(),
            Self::Cast(cast) => cast.eval(args[0], ty),
            Self::Select => args[if args[0].is_true() { 1 } else { 2 }],
            Self::ApplyScale { double_round } => {
                let (value, shift) = (args[0].as_i64(), args[2].as_i64().clamp(1, 63));
                let mut round = 1 << (shift - 1);
                if double_round && shift > 31 {
                    round += if value >= 0 { 1 << 30 } else { -(1 << 30) };
                }
                Scalar::from_i64(ty, (value * args[1].as_i64()).wrapping_add(round) >> shift)
            }
        }
    }
}

impl UnaryOp {
    /// The result for a value of a type that the operation takes.
    pub fn eval(self, value: Scalar) -> Scalar {
        let ty = value.ty();
        let float = |function: fn(f64) -> f64| Scalar::from_f64(ty, function(value.as_f64()));
        let count = |bits: u32| Scalar::from_bits(ty, bits.into());
        let sign = 1 << (ty.bits() - 1);
        match self {
            Self::Neg if ty.is_float() => Scalar::from_bits(ty, value.bits() ^ sign),
            Self::Abs if ty.is_float() => Scalar::from_bits(ty, value.bits() & !sign),
            Self::Neg => Scalar::from_i64(ty, value.as_i64().wrapping_neg()),
            Self::Abs => Scalar::from_i64(ty, value.as_i64().wrapping_abs()),
            Self::LeadingZeros => count(value.bits().leading_zeros() - (64 - ty.bits())),
            Self::TrailingZeros => count(value.bits().trailing_zeros().min(ty.bits())),
            Self::CountOnes => count(value.bits().count_ones()),
            Self::Floor => float(f64::floor),
            Self::Ceil => float(f64::ceil),
            Self::Trunc => float(f64::trunc),
            Self::RoundEven => float(f64::round_ties_even),
            Self::Sqrt => float(f64::sqrt),
            Self::Rsqrt => float(|x| x.sqrt().recip()),
            Self::Exp => float(f64::exp),
            Self::Log => float(f64::ln),
            Self::Tanh => float(f64::tanh),
            Self::Sigmoid => float(|x| (1.0 + (-x).exp()).recip()),
            Self::Erf => float(libm::erf),
            Self::Sin => float(f64::sin),
            Self::Cos => float(f64::cos),
        }
    }
}

impl BinaryOp {
    /// The result for two values of a type that the operation takes.
    pub fn eval(self, a: Scalar, b: Scalar) -> Scalar {
        let ty = a.ty();
        if ty.is_float() {
            // f64 has over twice f32's digits, so rounding twice gives what rounding once would.
            return Scalar::from_f64(ty, self.eval_float(a.as_f64(), b.as_f64()));
        }
        let (x, y, unsigned_x, unsigned_y) = (a.as_i64(), b.as_i64(), a.bits(), b.bits());
        let shift = (unsigned_y % u64::from(ty.bits())) as u32;
        let result = match self {
            Self::Add => x.wrapping_add(y),
            Self::Sub => x.wrapping_sub(y),
            Self::Mul => x.wrapping_mul(y),
            Self::Div => x.checked_div(y).unwrap_or(x),
            Self::Rem => x.checked_rem(y).unwrap_or(0),
            Self::DivUnsigned => unsigned_x.checked_div(unsigned_y).unwrap_or(unsigned_x) as i64,
            Self::RemUnsigned => unsigned_x.checked_rem(unsigned_y).unwrap_or(0) as i64,
            Self::And => x & y,
            Self::Or => x | y,
            Self::Xor => x ^ y,
            Self::ShiftLeft => x << shift,
            Self::ShiftRight => x >> shift,
            Self::ShiftRightUnsigned => (unsigned_x >> shift) as i64,
            Self::Min | Self::MinNumber => x.min(y),
            Self::Max | Self::MaxNumber => x.max(y),
            Self::MinUnsigned => unsigned_x.min(unsigned_y) as i64,
            Self::MaxUnsigned => unsigned_x.max(unsigned_y) as i64,
            Self::Pow => unreachable!("integer powers are lowered to products"),
        };
        Scalar::from_i64(ty, result)
    }

    fn eval_float(self, x: f64, y: f64) -> f64 {
        match self {
            Self::Add => x + y,
            Self::Sub => x - y,
            Self::Mul => x * y,
            Self::Div => x / y,
            Self::Rem => x % y,
            Self::Min | Self::Max if x.is_nan() || y.is_nan() => f64::NAN,
            Self::Min | Self::MinNumber => x.min(y),
            Self::Max | Self::MaxNumber => x.max(y),
            Self::Pow => x.powf(y),
            _ => unreachable!("{self:?} takes integers"),
        }
    }
}

impl Comparison {
    /// Whether the comparison holds.
    pub fn eval(self, a: Scalar, b: Scalar) -> bool {
        let order = match self {
            Self::LessUnsigned | Self::LessEqualUnsigned => Some(a.bits().cmp(&b.bits())),
            _ if a.ty().is_float() => a.as_f64().partial_cmp(&b.as_f64()),
            _ => Some(a.as_i64().cmp(&b.as_i64())),
        };
        order.map_or(self == Self::NotEqual, |order| match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less | Self::LessUnsigned => order.is_lt(),
            Self::LessEqual | Self::LessEqualUnsigned => order.is_le(),
        })
    }
}

impl Cast {
    /// `value` as a `to`.
    pub fn eval(self, value: Scalar, to: ScalarType) -> Scalar {
        match (self, value.ty().is_float(), to.is_float()) {
            (Self::Bits, ..) | (Self::Unsigned, false, false) => Scalar::from_bits(to, value.bits()),
            (Self::Signed, false, _) => Scalar::from_i64(to, value.as_i64()),
            (Self::Unsigned, false, true) if to == ScalarType::F32 => (value.bits() as f32).into(),
            (Self::Unsigned, false, true) => Scalar::from_f64(to, value.bits() as f64),
            (_, true, true) => Scalar::from_f64(to, value.as_f64()),
            (Self::Signed, true, false) => {
                let (least, greatest) = to.signed_range();
                Scalar::from_i64(to, (value.as_f64() as i64).clamp(least, greatest))
            }
            (Self::Unsigned, true, false) => {
                Scalar::from_bits(to, (value.as_f64() as u64).min(u64::MAX >> (64 - to.bits())))
            }
        }
    }
}
