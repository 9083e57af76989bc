//! Ways to load elements into vectors of a type that is at least as wide.

use std::cell::Cell;
use std::marker::PhantomData;

use super::*;

pub trait Widen {
    type From: Lane;
    type To: Lane;

    /// Converts the leading lanes.
    fn widen<S: Isa>(simd: S, narrow: Vector<S, Self::From>) -> Vector<S, Self::To>;

    #[inline(always)]
    fn load<S: Isa>(simd: S, from: &[Cell<Self::From>], at: usize) -> Vector<S, Self::To> {
        Self::widen(simd, simd.load(from, at))
    }

    /// `N` vectors that start `step` elements apart.
    #[inline(always)]
    fn load_strided<S: Isa, const N: usize>(
        simd: S,
        from: &[Cell<Self::From>],
        at: usize,
        step: usize,
    ) -> [Vector<S, Self::To>; N] {
        let mut vectors = [simd.splat(Self::To::default()); N];
        for (vector, narrow) in vectors.iter_mut().zip(simd.load_strided::<_, N>(from, at, step)) {
            *vector = Self::widen(simd, narrow);
        }
        vectors
    }
}

pub struct Same<T>(PhantomData<T>);
pub struct Signed<From, To>(PhantomData<(From, To)>);
pub struct Unsigned;
pub struct F16;
pub struct Bf16;

impl<T: Lane> Widen for Same<T> {
    type From = T;
    type To = T;

    #[inline(always)]
    fn widen<S: Isa>(_: S, narrow: Vector<S, T>) -> Vector<S, T> {
        narrow
    }
}

macro_rules! widenings {
    ($($name:ty: $from:ty => $to:ty, |$simd:pat_param, $narrow:ident| $body:expr;)*) => {$(
        impl Widen for $name {
            type From = $from;
            type To = $to;

            #[inline(always)]
            fn widen<S: Isa>($simd: S, $narrow: Vector<S, $from>) -> Vector<S, $to> {
                $body
            }
        }
    )*};
}

widenings! {
    Signed<i8, i16>: i8 => i16, |_, narrow| narrow.widen().0;
    Signed<i8, i32>: i8 => i32, |_, narrow| narrow.widen().0.widen().0;
    Signed<i16, i32>: i16 => i32, |_, narrow| narrow.widen().0;
    Unsigned: u8 => u32, |_, narrow| narrow.widen().0.widen().0;
    F16: u16 => f32, |simd, narrow| simd.widen_f16(narrow);
    Bf16: u16 => f32, |_, narrow| (narrow.widen().0 << 16).bitcast();
}
