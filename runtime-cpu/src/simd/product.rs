//! The ways to add up products in 32-bit lanes.

use super::*;

/// What a lane of each factor holds.
pub trait Product {
    /// How many numbers a lane holds.
    const PARTS: usize;
    /// The lanes that one sum takes.
    const LANES: usize = 1;
    const SUMS: Sums;

    /// Whether the right factor comes from far away, and is used just once.
    const IS_STREAMED: bool = false;

    /// Adds the products of the parts of each lane to that lane of `sums`.
    fn add<S: Isa>(simd: S, sums: S::i32s, lhs: S::i32s, rhs: S::i32s) -> S::i32s;

    /// Adds two vectors of sums.
    #[inline(always)]
    fn join<S: Isa>(a: S::i32s, b: S::i32s) -> S::i32s {
        a + b
    }

    /// Whether the instruction set does it fast enough to be worth compiling.
    fn suits<S: Isa>(_: S) -> bool {
        true
    }
}

/// Which epilogues are compiled for a product.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sums {
    Float,
    /// Integers that may be rescaled.
    Quantized,
    /// None.
    Plain,
}

/// One `f32`.
pub struct Floats<const IS_STREAMED: bool = false>;
/// Half of an `f64`.
pub struct Doubles;
/// One `i32`.
pub struct Integers;
/// Two `i16`.
pub struct Words;
/// Four `i8`. Those on the left count 128 more than they are, since the instruction wants them unsigned.
pub struct SignedBytes;

impl<const IS_STREAMED: bool> Product for Floats<IS_STREAMED> {
    const PARTS: usize = 1;
    const SUMS: Sums = Sums::Float;
    const IS_STREAMED: bool = IS_STREAMED;

    #[inline(always)]
    fn add<S: Isa>(_: S, sums: S::i32s, lhs: S::i32s, rhs: S::i32s) -> S::i32s {
        lhs.bitcast::<S::f32s>().mul_add(rhs.bitcast::<S::f32s>(), sums.bitcast::<S::f32s>()).bitcast()
    }

    #[inline(always)]
    fn join<S: Isa>(a: S::i32s, b: S::i32s) -> S::i32s {
        (a.bitcast::<S::f32s>() + b.bitcast::<S::f32s>()).bitcast()
    }
}

impl Product for Doubles {
    const PARTS: usize = 1;
    const LANES: usize = 2;
    const SUMS: Sums = Sums::Plain;

    #[inline(always)]
    fn add<S: Isa>(_: S, sums: S::i32s, lhs: S::i32s, rhs: S::i32s) -> S::i32s {
        lhs.bitcast::<S::f64s>().mul_add(rhs.bitcast::<S::f64s>(), sums.bitcast::<S::f64s>()).bitcast()
    }

    #[inline(always)]
    fn join<S: Isa>(a: S::i32s, b: S::i32s) -> S::i32s {
        (a.bitcast::<S::f64s>() + b.bitcast::<S::f64s>()).bitcast()
    }
}

impl Product for Integers {
    const PARTS: usize = 1;
    const SUMS: Sums = Sums::Plain;

    #[inline(always)]
    fn add<S: Isa>(_: S, sums: S::i32s, lhs: S::i32s, rhs: S::i32s) -> S::i32s {
        sums + lhs * rhs
    }
}

impl Product for Words {
    const PARTS: usize = 2;
    const SUMS: Sums = Sums::Quantized;

    #[inline(always)]
    fn add<S: Isa>(simd: S, sums: S::i32s, lhs: S::i32s, rhs: S::i32s) -> S::i32s {
        simd.dot_words(sums, lhs.bitcast(), rhs.bitcast())
    }
}

impl Product for SignedBytes {
    const PARTS: usize = 4;
    const SUMS: Sums = Sums::Quantized;

    #[inline(always)]
    fn add<S: Isa>(simd: S, sums: S::i32s, lhs: S::i32s, rhs: S::i32s) -> S::i32s {
        simd.dot_bytes(sums, lhs.bitcast(), rhs.bitcast())
    }

    #[inline(always)]
    fn suits<S: Isa>(_: S) -> bool {
        S::HAS_BYTE_DOT
    }
}
