//! One loop over a block for each scalar operation and type.
//!
//! Most are plain loops that the compiler vectorizes. Where there is none for a narrow type, the
//! operation goes through 32 bits.

use std::cell::Cell;

use bytemuck::Pod;
use tensel_core::scalar::ScalarType::{self, *};
use tensel_core::scalar::{BinaryOp, Cast, Comparison, Op, UnaryOp};

use super::tile::Area;
use crate::memory::{self, cast};
use crate::simd::reducer::{Greatest, GreatestNumber, Least, LeastNumber, Reducer};
use crate::simd::*;

/// The elements of a value, and whatever follows them in memory.
pub type Block<'a> = &'a [Cell<u8>];

/// Computes `count` elements of the first block from the others. It may write on to the end of a vector.
pub type Loop = fn(Level, usize, &[Block; 4]);

#[inline(always)]
fn each<A: Pod, B: Pod, C: Pod, R: Pod>(count: usize, blocks: &[Block; 4], f: impl Fn(A, B, C) -> R) {
    let (out, a) = (&cast(blocks[0])[..count], &cast(blocks[1])[..count]);
    let (b, c) = (&cast(blocks[2])[..count], &cast(blocks[3])[..count]);
    for index in 0..count {
        out[index].set(f(a[index].get(), b[index].get(), c[index].get()));
    }
}

/// Where the next tile's elements will be read and written. A slow loop fetches them as it goes, so that
/// memory is not idle while it computes.
#[derive(Clone, Copy, Default)]
pub struct Streams(pub [*const u32; 3]);

impl Streams {
    #[inline(always)]
    pub fn fetch<S: Isa>(self, simd: S, at: usize) {
        unrolled!(stream in 3, simd.prefetch(self.0[stream].wrapping_add(at)));
    }
}

/// A [`Loop`] with one argument that is slow enough to fetch [`Streams`].
pub type SlowLoop = fn(Level, usize, [Block; 2], Streams);

/// The loop for an elementary function of `f32`.
pub fn approximation(op: UnaryOp) -> Option<SlowLoop> {
    macro_rules! of {
        ($group:literal, |$simd:ident, $x:ident| $body:expr) => {
            |level, count, [out, a], streams| vectorized!(level, |$simd| {
                let (out, a, lanes) = (cast::<u8, f32>(out), cast::<u8, f32>(a), $simd.lanes::<f32>());
                let whole = count - count % ($group * lanes);
                for at in Steps::new(whole, $group * lanes) {
                    unrolled!(index in $group, streams.fetch($simd, at + index * lanes));
                    let $x = $simd.load_strided::<f32, $group>(a, at, lanes);
                    $simd.store_strided(out, at, lanes, &$body);
                }
                for at in $simd.steps::<f32>(count - whole) {
                    let $x = [$simd.load(a, whole + at)];
                    $simd.store(out, whole + at, $body[0]);
                }
            })
        };
    }
    Some(match op {
        UnaryOp::Exp => of!(4, |simd, x| math::exp(simd, x)),
        UnaryOp::Tanh => of!(4, |simd, x| math::tanh(simd, x)),
        UnaryOp::Sigmoid => of!(4, |simd, x| math::sigmoid(simd, x)),
        UnaryOp::Erf => of!(4, |simd, x| math::erf(simd, x)),
        UnaryOp::Log => of!(1, |simd, x| [math::log(simd, x[0])]),
        UnaryOp::Sin => of!(1, |simd, x| [math::sin(simd, x[0])]),
        UnaryOp::Cos => of!(1, |simd, x| [math::cos(simd, x[0])]),
        _ => return None,
    })
}

/// A loop from a function of elements.
macro_rules! elements {
    (|$a:ident: $ta:ty| $body:expr) => {
        elements!(|$a: $ta, _b: u8, _c: u8| $body)
    };
    (|$a:ident: $ta:ty, $b:ident: $tb:ty| $body:expr) => {
        elements!(|$a: $ta, $b: $tb, _c: u8| $body)
    };
    (|$a:ident: $ta:ty, $b:ident: $tb:ty, $c:ident: $tc:ty| $body:expr) => {
        |level, count, blocks| {
            vectorized!(level, |_| each(
                count,
                blocks,
                #[inline(always)]
                |$a: $ta, $b: $tb, $c: $tc| $body
            ))
        }
    };
}

/// A loop from a function of elements that gains nothing from wider instructions.
macro_rules! scalars {
    (|$a:ident: $ty:ty| $body:expr) => {
        |_, count, blocks| each(count, blocks, |$a: $ty, _: u8, _: u8| $body)
    };
    (|$a:ident, $b:ident: $ty:ty| $body:expr) => {
        |_, count, blocks| each(count, blocks, |$a: $ty, $b: $ty, _: u8| $body)
    };
}

/// A loop from a function of vectors.
macro_rules! vectors {
    ($from:ty => $to:ty, |$simd:ident, $($name:ident = $arg:literal),+| $body:expr) => {
        |level, count, blocks| vectorized!(level, |$simd| {
            let out = cast::<u8, $to>(blocks[0]);
            $(let $name = cast::<u8, $from>(blocks[$arg]);)+
            let lanes = $simd.lanes::<$from>();
            let whole = count - count % (4 * lanes);
            for at in Steps::new(whole, 4 * lanes) {
                $(let $name = $simd.load_strided::<$from, 4>($name, at, lanes);)+
                let mut results = [$simd.splat(<$to>::default()); 4];
                unrolled!(index in 4, results[index] = { $(let $name = $name[index];)+ $body });
                $simd.store_strided(out, at, lanes, &results);
            }
            for at in $simd.steps::<$from>(count - whole) {
                $(let $name = $simd.load($name, whole + at);)+
                $simd.store(out, whole + at, $body);
            }
        })
    };
}

/// The loop for `op`, whose last argument is a `from` and whose result is a `to`.
pub fn find(op: Op, from: ScalarType, to: ScalarType) -> Option<Loop> {
    match op {
        Op::Unary(op) => unary(op, from),
        Op::Binary(op) => binary(op, from),
        Op::Compare(comparison) => compare(comparison, from),
        Op::Cast(kind) => convert(kind == Cast::Signed, from, to),
        Op::Select => {
            Some(with_size!(to.size(), |T| elements!(|test: u8, a: T, b: T| if test != 0 { a } else { b })))
        }
        Op::ApplyScale { .. } => None,
    }
}

/// `a * b + c` of `f32`, rounded twice.
pub const MULTIPLY_ADD: Loop = vectors!(f32 => f32, |simd, a = 1, b = 2, c = 3| a * b + c);

fn unary(op: UnaryOp, ty: ScalarType) -> Option<Loop> {
    use UnaryOp::*;
    macro_rules! integers {
        ($t:ty) => {
            match op {
                Neg => elements!(|a: $t| a.wrapping_neg()),
                Abs => elements!(|a: $t| a.wrapping_abs()),
                LeadingZeros => scalars!(|a: $t| a.leading_zeros() as $t),
                TrailingZeros => scalars!(|a: $t| a.trailing_zeros() as $t),
                _ => scalars!(|a: $t| a.count_ones() as $t),
            }
        };
    }
    macro_rules! floats {
        ($t:ty, $($op:ident => $loop:expr),*) => {
            match op {
                Neg => elements!(|a: $t| -a),
                Abs => elements!(|a: $t| a.abs()),
                Floor => elements!(|a: $t| a.floor()),
                Ceil => elements!(|a: $t| a.ceil()),
                Trunc => elements!(|a: $t| a.trunc()),
                RoundEven => elements!(|a: $t| a.round_ties_even()),
                Sqrt => elements!(|a: $t| a.sqrt()),
                Rsqrt => elements!(|a: $t| a.sqrt().recip()),
                $($op => $loop,)*
                _ => return None,
            }
        };
    }
    macro_rules! exact {
        ($op:ident) => {
            scalars!(|a: u64| $op.eval(tensel_core::scalar::Scalar::from_bits(F64, a)).bits())
        };
    }
    Some(match ty {
        I1 if matches!(op, LeadingZeros | TrailingZeros) => scalars!(|a: u8| a ^ 1),
        I1 => scalars!(|a: u8| a),
        I8 => integers!(i8),
        I16 => integers!(i16),
        I32 => integers!(i32),
        I64 => integers!(i64),
        F32 => floats!(f32,),
        F64 => floats!(
            f64, Exp => exact!(Exp), Log => exact!(Log), Tanh => exact!(Tanh), Sigmoid => exact!(Sigmoid),
            Erf => exact!(Erf), Sin => exact!(Sin), Cos => exact!(Cos)
        ),
        F16 | BF16 => return None,
    })
}

/// A [`Loop`] whose second argument has one element for each row of the area.
pub type RowLoop = fn(Level, Area, &[Block; 4]);

/// The loop for arithmetic with a value of each row, such as a softmax's maximum.
pub fn per_row(op: BinaryOp, ty: ScalarType) -> Option<RowLoop> {
    macro_rules! of {
        ($t:ty, $op:tt) => {
            |level, area, blocks| vectorized!(level, |simd| {
                let (out, a, b) = (cast::<u8, $t>(blocks[0]), cast::<u8, $t>(blocks[1]), cast::<u8, $t>(blocks[2]));
                for (row, b) in b[..area.rows].iter().enumerate() {
                    let (out, a, b) = (&out[row * area.pitch..], &a[row * area.pitch..], simd.splat(b.get()));
                    for at in simd.steps::<$t>(area.columns) {
                        simd.store_first(out, at, area.columns - at, simd.load(a, at) $op b);
                    }
                }
            })
        };
    }
    Some(match (op, ty) {
        (BinaryOp::Sub, F32) => of!(f32, -),
        (BinaryOp::Mul, F32) => of!(f32, *),
        (BinaryOp::Div, F32) => of!(f32, /),
        (BinaryOp::Sub, F64) => of!(f64, -),
        (BinaryOp::Mul, F64) => of!(f64, *),
        _ => return None,
    })
}

fn combining<T: Lane, R: Reducer<T>>(level: Level, count: usize, blocks: &[Block; 4]) {
    #[inline(always)]
    fn combine<S: Isa, T: Lane, R: Reducer<T>>(simd: S, count: usize, blocks: &[Block; 4]) {
        let (out, a, b) = (cast::<u8, T>(blocks[0]), cast::<u8, T>(blocks[1]), cast::<u8, T>(blocks[2]));
        for at in simd.steps::<T>(count) {
            simd.store(out, at, R::combine::<S>(simd.load(a, at), simd.load(b, at)));
        }
    }
    vectorized!(level, |simd| combine::<_, T, R>(simd, count, blocks))
}

fn binary(op: BinaryOp, ty: ScalarType) -> Option<Loop> {
    use BinaryOp::*;
    macro_rules! integers {
        ($t:ty, $($op:pat => $loop:expr),*) => {
            match op {
                Add => vectors!($t => $t, |simd, a = 1, b = 2| a + b),
                Sub => vectors!($t => $t, |simd, a = 1, b = 2| a - b),
                And => vectors!($t => $t, |simd, a = 1, b = 2| a & b),
                Or => vectors!($t => $t, |simd, a = 1, b = 2| a | b),
                Xor => vectors!($t => $t, |simd, a = 1, b = 2| a ^ b),
                Min | MinNumber => vectors!($t => $t, |simd, a = 1, b = 2| a.min(b)),
                Max | MaxNumber => vectors!($t => $t, |simd, a = 1, b = 2| a.max(b)),
                $($op => $loop,)*
                _ => return None,
            }
        };
    }
    macro_rules! wide_integers {
        ($t:ty, $u:ty, $divide:expr, $divide_unsigned:expr) => {
            integers!($t,
                Mul => vectors!($t => $t, |simd, a = 1, b = 2| a * b),
                Div => $divide,
                DivUnsigned => $divide_unsigned,
                ShiftLeft => elements!(|a: $t, b: $t| a.wrapping_shl(b as u32)),
                ShiftRight => elements!(|a: $t, b: $t| a.wrapping_shr(b as u32)),
                ShiftRightUnsigned => elements!(|a: $u, b: $u| a.wrapping_shr(b as u32)),
                MinUnsigned => combining::<$u, Least>,
                MaxUnsigned => combining::<$u, Greatest>
            )
        };
    }
    macro_rules! floats {
        ($t:ty, $pow:expr) => {
            match op {
                Add => vectors!($t => $t, |simd, a = 1, b = 2| a + b),
                Sub => vectors!($t => $t, |simd, a = 1, b = 2| a - b),
                Mul => vectors!($t => $t, |simd, a = 1, b = 2| a * b),
                Div => vectors!($t => $t, |simd, a = 1, b = 2| a / b),
                Rem => scalars!(|a, b: $t| a % b),
                Min => combining::<$t, Least>,
                Max => combining::<$t, Greatest>,
                MinNumber => combining::<$t, LeastNumber>,
                MaxNumber => combining::<$t, GreatestNumber>,
                Pow => $pow,
                _ => return None,
            }
        };
    }
    Some(match ty {
        I1 if matches!(op, And | Or | Xor) => return binary(op, I8),
        I8 => integers!(i8,),
        I16 => integers!(i16,),
        I32 => wide_integers!(
            i32,
            u32,
            elements!(|a: i32, b: i32| quotient(a.into(), b.into())),
            elements!(|a: u32, b: u32| quotient(a.into(), b.into()))
        ),
        I64 => wide_integers!(
            i64,
            u64,
            scalars!(|a, b: i64| a.checked_div(b).unwrap_or(a)),
            scalars!(|a, b: u64| a.checked_div(b).unwrap_or(a))
        ),
        F32 => floats!(f32, power),
        F64 => floats!(f64, scalars!(|a, b: f64| a.powf(b))),
        I1 | F16 | BF16 => return None,
    })
}

fn power(level: Level, count: usize, &[out, a, b, _]: &[Block; 4]) {
    let [out, a, b] = [out, a, b].map(cast::<u8, f32>);
    vectorized!(level, |simd| for at in simd.steps::<f32>(count) {
        simd.store(out, at, math::pow(simd, simd.load(a, at), simd.load(b, at)));
    })
}

/// Divides 32-bit integers exactly, with the only division that vectors have.
#[inline(always)]
fn quotient(a: f64, b: f64) -> u32 {
    ((a / if b == 0.0 { 1.0 } else { b }).trunc() + (3_u64 << 51) as f64).to_bits() as u32
}

fn compare(comparison: Comparison, ty: ScalarType) -> Option<Loop> {
    use Comparison::*;
    macro_rules! comparisons {
        ($t:ty $(, $u:ty)?) => {
            match comparison {
                Equal => elements!(|a: $t, b: $t| u8::from(a == b)),
                NotEqual => elements!(|a: $t, b: $t| u8::from(a != b)),
                $(LessUnsigned => elements!(|a: $u, b: $u| u8::from(a < b)),
                LessEqualUnsigned => elements!(|a: $u, b: $u| u8::from(a <= b)),)?
                Less => elements!(|a: $t, b: $t| u8::from(a < b)),
                _ => elements!(|a: $t, b: $t| u8::from(a <= b)),
            }
        };
    }
    Some(match ty {
        I32 => comparisons!(i32, u32),
        I64 => comparisons!(i64, u64),
        F32 => comparisons!(f32),
        F64 => comparisons!(f64),
        _ => return None,
    })
}

fn convert(is_signed: bool, from: ScalarType, to: ScalarType) -> Option<Loop> {
    macro_rules! rounded {
        ($from:ty) => {
            match to {
                F16 => {
                    scalars!(|a: $from| tensel_core::scalar::Scalar::from_f64(F16, a as f64).bits() as u16)
                }
                BF16 => {
                    scalars!(|a: $from| tensel_core::scalar::Scalar::from_f64(BF16, a as f64).bits() as u16)
                }
                F32 => elements!(|a: $from| a as f32),
                _ => elements!(|a: $from| a as f64),
            }
        };
    }
    Some(match (from, to, is_signed) {
        (I1, I32, true) => elements!(|a: u8| -i32::from(a)),
        (I8, I32, true) => elements!(|a: i8| i32::from(a)),
        (I16, I32, true) => elements!(|a: i16| i32::from(a)),
        (I32, I64, true) => elements!(|a: i32| i64::from(a)),
        (I1 | I8, I32, false) => elements!(|a: u8| u32::from(a)),
        (I16, I32, false) => elements!(|a: u16| u32::from(a)),
        (I32, I64, false) => elements!(|a: u32| u64::from(a)),
        (I32, I1, _) => elements!(|a: u32| a as u8 & 1),
        (I32, I8, _) => elements!(|a: u32| a as u8),
        (I32, I16, _) => elements!(|a: u32| a as u16),
        (I64, I32, _) => elements!(|a: u64| a as u32),
        // Any integer that `f32` rounds is infinite as an `f16`, so that goes through `f32`.
        (I32, BF16 | F32 | F64, true) => rounded!(i32),
        (I32, BF16 | F32 | F64, false) => rounded!(u32),
        (I64, F16 | BF16 | F32 | F64, true) => rounded!(i64),
        (I64, F16 | BF16 | F32 | F64, false) => rounded!(u64),
        (F64, F16 | BF16 | F32, _) => rounded!(f64),
        (F32, F64, _) => elements!(|a: f32| f64::from(a)),
        (F32, I32, true) => vectors!(f32 => i32, |simd, a = 1| a.to_int_precise()),
        (F32, I8, true) => saturate::<u8, { i8::MAX as i32 }, false>,
        (F32, I16, true) => saturate::<u16, { i16::MAX as i32 }, false>,
        (F32, I32, false) => vectors!(f32 => u32, |simd, a = 1| a.to_int_precise()),
        (F64, I32, true) => scalars!(|a: f64| a as i32),
        (F64, I32, false) => scalars!(|a: f64| a as u32),
        (F64, I64, true) => vectors!(f64 => i64, |simd, a = 1| a.to_int_precise()),
        (F64, I64, false) => vectors!(f64 => u64, |simd, a = 1| a.to_int_precise()),
        (BF16, F32, _) => elements!(|a: u16| u32::from(a) << 16),
        (F32, BF16, _) => elements!(|a: f32| round_to_bf16(a)),
        (F16, F32, _) => |level, count, &[out, a, ..]| {
            vectorized!(level, |simd| for at in simd.steps::<f32>(count) {
                simd.prefetch(a.as_ptr().wrapping_add(2 * (at + count)));
                simd.store(cast::<u8, f32>(out), at, simd.widen_f16(simd.load(cast::<u8, u16>(a), at)));
            })
        },
        (F32, F16, _) => |level, count, &[out, a, ..]| {
            vectorized!(level, |simd| for at in simd.steps::<f32>(count) {
                let rounded = simd.round_to_f16(simd.load(cast::<u8, f32>(a), at));
                memory::copy(
                    &cast::<u8, u16>(out)[at..][..simd.lanes::<f32>()],
                    &rounded.as_slice()[..simd.lanes::<f32>()],
                );
            })
        },
        _ => return None,
    })
}

/// Converts `f32` to a narrow signed integer whose greatest value is `MAX`. Unless it `ROUNDS`, it truncates.
pub fn saturate<T: Lane, const MAX: i32, const ROUNDS: bool>(
    level: Level,
    count: usize,
    &[out, a, ..]: &[Block; 4],
) {
    let (out, a) = (cast::<u8, T>(out), cast::<u8, f32>(a));
    vectorized!(level, |simd| for at in simd.steps::<f32>(count) {
        let x = if ROUNDS { simd.load(a, at).round_ties_even() } else { simd.load(a, at) };
        let x = x.is_nan().select(simd.splat(0_f32), x.max(-1.0 - MAX as f32).min(MAX as f32));
        simd.store_narrowed_rows(out, at, 0, [simd.narrowed::<T>(x.to_int())]);
    })
}

#[inline(always)]
fn round_to_bf16(x: f32) -> u16 {
    let bits = x.to_bits();
    let rounded = if x.is_nan() { bits | (1 << 22) } else { bits + 0x7fff + ((bits >> 16) & 1) };
    (rounded >> 16) as u16
}
