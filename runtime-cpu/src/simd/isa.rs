//! The operations that `fearless_simd` lacks. Each has a portable form here, which an instruction set
//! replaces where it has a better one.

use std::cell::Cell;

use fearless_simd::prelude::*;
use half::f16;

use crate::memory::{self, Elements};

/// An instruction set that kernels are compiled for.
pub trait Isa: Simd {
    const NAME: &'static str;
    const REGISTERS: usize = 16;
    /// Whether [`Self::dot_bytes`] is one instruction, which only some [levels](super::Level::has_byte_dot) may have.
    const HAS_BYTE_DOT: bool = false;

    /// Starts to fetch a line into the second-level cache. Any address will do.
    #[inline(always)]
    fn prefetch_far<T>(self, _address: *const T) {}

    /// The same, into the first level.
    #[inline(always)]
    fn prefetch<T>(self, _address: *const T) {}

    /// The same address, as far as the compiler can tell a new one. It then keeps one pointer that steps on, and not
    /// one for each step.
    #[inline(always)]
    fn opaque<T>(self, address: *const T) -> *const T {
        address
    }

    /// Stores without reading the line first or keeping it, where the instruction set can.
    ///
    /// # Safety
    ///
    /// The place may be written and is aligned for a vector. No other thread uses it before a [`Self::fence`].
    #[inline(always)]
    unsafe fn store_past_cache(self, place: *mut Self::u8s, bytes: Self::u8s) {
        // SAFETY: the caller's promise.
        unsafe { place.write_unaligned(bytes) }
    }

    /// Orders such stores before all later ones.
    #[inline(always)]
    fn fence(self) {}

    /// Adds to each lane the two products of the words in it.
    #[inline(always)]
    fn dot_words(self, sums: Self::i32s, a: Self::i16s, b: Self::i16s) -> Self::i32s {
        sums + a.pairwise_dot_product(b)
    }

    /// Adds to each lane the four products of the bytes in it, counting each of `a` as 128 more than it is.
    #[inline(always)]
    fn dot_bytes(self, sums: Self::i32s, a: Self::i8s, b: Self::i8s) -> Self::i32s {
        let (a, b) = (a.bitcast::<Self::u16s>() ^ 0x8080, b.bitcast::<Self::i16s>());
        self.dot_words(self.dot_words(sums, (a & 0xff).bitcast(), (b << 8) >> 8), (a >> 8).bitcast(), b >> 8)
    }

    /// The products over 2^15, with halves rounded up.
    #[inline(always)]
    fn multiply_fractions(self, a: Self::i16s, b: Self::i16s) -> Self::i16s {
        let (low, high) = a.widening_mul(b);
        ((low + (1 << 14)) >> 15).narrow((high + (1 << 14)) >> 15)
    }

    /// Stores as many leading bytes as `to` holds, which is at most a vector's.
    #[inline(always)]
    fn store_bytes(self, to: &[Cell<u8>], bytes: Self::u8s) {
        let (from, len) = (bytes.as_slice(), to.len());
        // Two overlapping moves cover any length up to twice their size.
        macro_rules! both_ends {
            ($size:literal) => {{
                memory::write(to, 0, from.read::<[u8; $size]>(0));
                memory::write(to, len - $size, from.read::<[u8; $size]>(len - $size));
            }};
        }
        match len {
            16.. => both_ends!(16),
            8.. => both_ends!(8),
            4.. => both_ends!(4),
            2.. => both_ends!(2),
            1 => to[0].set(from[0]),
            0 => {}
        }
    }

    /// Loads the bytes of `from`, which are fewer than a vector's, and zeros after them.
    #[inline(always)]
    fn load_bytes(self, from: &[Cell<u8>]) -> Self::u8s {
        let mut bytes = Self::u8s::splat(self, 0);
        memory::copy(&Cell::from_mut(bytes.as_mut_slice()).as_slice_of_cells()[..from.len()], from);
        bytes
    }

    /// A vector of the leading elements.
    #[inline(always)]
    fn assemble(self, elements: [f32; 16]) -> Self::f32s {
        Self::f32s::from_fn(self, |lane| elements[lane])
    }

    /// Widens the 16-bit floats in the first half of `bits`.
    #[inline(always)]
    fn widen_f16(self, bits: Self::u16s) -> Self::f32s {
        Self::f32s::from_fn(self, |lane| f16::from_bits(bits[lane]).to_f32())
    }

    /// For each lane, the element of the two vectors at its index, modulo their number.
    #[inline(always)]
    fn pick(self, [low, high]: [Self::u32s; 2], indices: Self::u32s) -> Self::u32s {
        let bytes = (indices & (2 * Self::u32s::LEN as u32 - 1)) * 0x0404_0404 + 0x0302_0100;
        low.concat_swizzle_dyn(high, bytes.to_bytes())
    }

    /// The low byte of each lane, in the first quarter of the result.
    #[inline(always)]
    fn low_bytes(self, x: Self::u32s) -> Self::u8s {
        x.narrow(x).narrow(x.narrow(x))
    }

    /// Each lane clamped to a signed byte, in the first quarter of the result.
    #[inline(always)]
    fn saturated_bytes(self, x: Self::i32s) -> Self::i8s {
        x.saturating_narrow(x).saturating_narrow(x.saturating_narrow(x))
    }

    /// Widens the lanes and deals them to two vectors, in whatever order is cheapest.
    #[inline(always)]
    fn halves(self, x: Self::u32s) -> (Self::u64s, Self::u64s) {
        x.widen()
    }

    /// The bits of the full signed products, in the order of [`Self::halves`].
    #[inline(always)]
    fn multiply_halves(self, a: Self::i32s, b: Self::i32s) -> (Self::u64s, Self::u64s) {
        let (low, high) = a.widening_mul(b);
        (low.bitcast(), high.bitcast())
    }

    /// Undoes [`Self::halves`], keeping the low bits.
    #[inline(always)]
    fn join_halves(self, first: Self::u64s, second: Self::u64s) -> Self::i32s {
        first.narrow(second).bitcast()
    }

    /// Rounds to 16-bit floats, which fill the first half of the result.
    #[inline(always)]
    fn round_to_f16(self, x: Self::f32s) -> Self::u16s {
        Self::u16s::from_fn(self, |lane| x.as_slice().get(lane).map_or(0, |&x| f16::from_f32(x).to_bits()))
    }

    /// `x * 2^n` for whole `n` of magnitude below 250.
    #[inline(always)]
    fn scale(self, x: Self::f32s, n: Self::f32s) -> Self::f32s {
        // Two factors reach the subnormals and infinity, which one exponent field cannot.
        let n: Self::i32s = n.to_int();
        let half = n >> 1;
        x * ((half + 127) << 23).bitcast::<Self::f32s>() * ((n - half + 127) << 23).bitcast::<Self::f32s>()
    }

    /// The greater of two, and `x` if that is NaN. `bound` is not.
    #[inline(always)]
    fn at_least(self, x: Self::f32s, bound: Self::f32s) -> Self::f32s {
        x.simd_lt(bound).select(bound, x)
    }

    /// The lesser of two, and `x` if that is NaN. `bound` is not.
    #[inline(always)]
    fn at_most(self, x: Self::f32s, bound: Self::f32s) -> Self::f32s {
        x.simd_gt(bound).select(bound, x)
    }
}

#[cfg(target_arch = "aarch64")]
impl Isa for fearless_simd::Neon {
    const NAME: &'static str = "NEON";
    const REGISTERS: usize = 32;
}

#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
impl Isa for fearless_simd::WasmSimd128 {
    const NAME: &'static str = "SIMD128";
}

#[cfg(not(any(
    target_arch = "x86",
    target_arch = "x86_64",
    target_arch = "aarch64",
    target_feature = "simd128"
)))]
impl Isa for fearless_simd::Fallback {
    const NAME: &'static str = "scalar";
}
