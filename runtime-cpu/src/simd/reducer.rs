//! The operations that a fold may regroup, as types, so that a kernel is compiled for each.

use super::*;

/// An associative and commutative operation on vectors of `T`.
pub trait Reducer<T: Lane> {
    fn combine<S: Isa>(a: Vector<S, T>, b: Vector<S, T>) -> Vector<S, T>;

    /// Whether [`Self::combine_numbers`] is cheaper than [`Self::combine`].
    const MINDS_NAN: bool = false;

    /// The same, if neither is NaN.
    #[inline(always)]
    fn combine_numbers<S: Isa>(a: Vector<S, T>, b: Vector<S, T>) -> Vector<S, T> {
        Self::combine::<S>(a, b)
    }

    /// If it minds NaNs: something that is NaN just if either is, for a probe that started at 0.
    #[inline(always)]
    fn probe<S: Isa>(probe: Vector<S, T>, _term: Vector<S, T>) -> Vector<S, T> {
        probe
    }

    /// All lanes combined, in every lane.
    #[inline(always)]
    fn across<S: Isa>(mut v: Vector<S, T>) -> Vector<S, T> {
        macro_rules! rotations {
            ($($lanes:literal),*) => {$(
                if $lanes < Vector::<S, T>::LEN {
                    v = Self::combine::<S>(v, v.slide::<$lanes>(v));
                }
            )*};
        }
        rotations!(8, 4, 2, 1);
        const { assert!(size_of::<T>() >= 4, "four rotations cover 16 lanes") };
        v
    }

    /// In each lane, all lanes of the vector with that number combined. It costs a third of [`Self::across`] each.
    #[inline(always)]
    fn across_each<S: Isa>(simd: S, mut vector: impl FnMut(usize) -> Vector<S, T>) -> Vector<S, T> {
        let (mut halved, mut count) = ([simd.splat(T::default()); 8], simd.lanes::<T>() / 2);
        for (pair, halved) in halved[..count].iter_mut().enumerate() {
            let (even, odd) = vector(2 * pair).deinterleave(vector(2 * pair + 1));
            *halved = Self::combine::<S>(even, odd);
        }
        unrolled!(_round in 3, if count > 1 {
            count /= 2;
            unrolled!(pair in 4, if pair < count {
                let (even, odd) = halved[2 * pair].deinterleave(halved[2 * pair + 1]);
                halved[pair] = Self::combine::<S>(even, odd);
            });
        });
        halved[0]
    }
}

macro_rules! reducers {
    ($($(#[$doc:meta])* $name:ident { $($($lane:ty),+: |$a:ident, $b:ident| $body:expr $(, or $numbers:ident)?;)+ })*) => {$(
        $(#[$doc])*
        pub struct $name;
        $(reducers!(@lanes $name, [$($lane),+], $a, $b, $body, [$($numbers)?]);)+
    )*};
    (@lanes $name:ident, [$($lane:ty),+], $a:ident, $b:ident, $body:expr, $numbers:tt) => {
        $(reducers!(@impl $name, $lane, $a, $b, $body, $numbers);)+
    };
    (@impl $name:ident, $lane:ty, $a:ident, $b:ident, $body:expr, [$($numbers:ident)?]) => {
        impl Reducer<$lane> for $name {
            #[inline(always)]
            fn combine<S: Isa>($a: Vector<S, $lane>, $b: Vector<S, $lane>) -> Vector<S, $lane> {
                $body
            }
            $(
                const MINDS_NAN: bool = true;

                #[inline(always)]
                fn combine_numbers<S: Isa>(a: Vector<S, $lane>, b: Vector<S, $lane>) -> Vector<S, $lane> {
                    a.$numbers(b)
                }

                // Multipliers are idle otherwise.
                #[inline(always)]
                fn probe<S: Isa>(probe: Vector<S, $lane>, term: Vector<S, $lane>) -> Vector<S, $lane> {
                    term.mul_add(term, probe)
                }
            )?
        }
    };
}

reducers! {
    Sum { i16, i32, i64, f32, f64: |a, b| a + b; }
    Product { i32, i64, f32, f64: |a, b| a * b; }
    /// NaN if either is.
    Greatest {
        i8, i16, i32, i64, u32, u64: |a, b| a.max(b);
        f32: |a, b| b.is_nan().select(b, a.token().at_least(a, b)), or max;
        f64: |a, b| (a.simd_lt(b) | b.is_nan()).select(b, a);
    }
    /// NaN if either is.
    Least {
        i32, i64, u32, u64: |a, b| a.min(b);
        f32: |a, b| b.is_nan().select(b, a.token().at_most(a, b)), or min;
        f64: |a, b| (a.simd_gt(b) | b.is_nan()).select(b, a);
    }
    /// NaN only if both are.
    GreatestNumber { f32, f64: |a, b| a.max_precise(b); }
    /// NaN only if both are.
    LeastNumber { f32, f64: |a, b| a.min_precise(b); }
    All { i32, i64: |a, b| a & b; }
    Any { i32, i64: |a, b| a | b; }
    Parity { i32, i64: |a, b| a ^ b; }
}

/// A reducer that takes every term for a number.
pub struct Numbers<R>(std::marker::PhantomData<R>);

impl<T: Lane, R: Reducer<T>> Reducer<T> for Numbers<R> {
    #[inline(always)]
    fn combine<S: Isa>(a: Vector<S, T>, b: Vector<S, T>) -> Vector<S, T> {
        R::combine_numbers::<S>(a, b)
    }
}

/// Combines `count` sets of vectors into `start`, each with its own. `terms` may be asked for a set twice.
#[inline(always)]
pub fn combine_all<S: Isa, T: Lane, R: Reducer<T>, const N: usize>(
    start: Vector<S, T>,
    count: usize,
    terms: impl Fn(usize) -> [Vector<S, T>; N],
) -> [Vector<S, T>; N] {
    if R::MINDS_NAN {
        let zero = start.token().splat(T::default());
        let (mut totals, mut probes) = ([start; N], [R::probe::<S>(zero, start); N]);
        for set in 0..count {
            let terms = terms(set);
            unrolled!(index in N, {
                totals[index] = R::combine_numbers::<S>(totals[index], terms[index]);
                probes[index] = R::probe::<S>(probes[index], terms[index]);
            });
        }
        let mut probe = zero;
        unrolled!(index in N, probe += probes[index]);
        if probe.simd_eq(probe).all_true() {
            return totals;
        }
    }
    let mut totals = [start; N];
    for set in 0..count {
        let terms = terms(set);
        unrolled!(index in N, totals[index] = R::combine::<S>(totals[index], terms[index]));
    }
    totals
}

/// Evaluates `$pick::<T, R>` for the reducer of a [`BinaryOp`](tensel_core::scalar::BinaryOp) on a type of
/// 32 or 64 bits.
macro_rules! with_reducer {
    ($op:expr, $ty:expr, $pick:ident) => {{
        use tensel_core::scalar::{BinaryOp as B, ScalarType as T};
        use $crate::simd::reducer::*;
        macro_rules! floats {
            ($float:ty) => {
                match $op {
                    B::Add => $pick::<$float, Sum>,
                    B::Mul => $pick::<$float, Product>,
                    B::Max => $pick::<$float, Greatest>,
                    B::Min => $pick::<$float, Least>,
                    B::MaxNumber => $pick::<$float, GreatestNumber>,
                    _ => $pick::<$float, LeastNumber>,
                }
            };
        }
        macro_rules! integers {
            ($signed:ty, $unsigned:ty) => {
                match $op {
                    B::Add => $pick::<$signed, Sum>,
                    B::Mul => $pick::<$signed, Product>,
                    B::Max | B::MaxNumber => $pick::<$signed, Greatest>,
                    B::Min | B::MinNumber => $pick::<$signed, Least>,
                    B::MaxUnsigned => $pick::<$unsigned, Greatest>,
                    B::MinUnsigned => $pick::<$unsigned, Least>,
                    B::And => $pick::<$signed, All>,
                    B::Or => $pick::<$signed, Any>,
                    _ => $pick::<$signed, Parity>,
                }
            };
        }
        match $ty {
            T::F32 => floats!(f32),
            T::F64 => floats!(f64),
            T::I32 => integers!(i32, u32),
            _ => integers!(i64, u64),
        }
    }};
}
pub(crate) use with_reducer;
