//! The x86 forms of the operations in [`Isa`].

#[cfg(target_arch = "x86")]
use std::arch::x86::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
use std::cell::Cell;

use fearless_simd::prelude::*;
use fearless_simd::{Avx2, Avx512, Sse2, kernel};

use super::Isa;

/// Evaluates intrinsics of one level, on arguments that are converted to the given types.
macro_rules! intrinsics {
    ($level:ident, $simd:expr, ($($name:ident: $ty:ty = $value:expr),*) -> $result:ty $body:block) => {{
        kernel!(#[inline(always)] fn run(_simd: $level, $($name: $ty),*) -> $result { $body });
        run($simd, $($value.into()),*).simd_into($simd)
    }};
}

/// One instruction on two vectors, where LLVM would rewrite its intrinsic into something worse.
macro_rules! instruction {
    ($name:literal, $class:ident, $a:expr, $b:expr) => {{
        let (mut a, b) = ($a, $b);
        // SAFETY: it only computes one register from two, with an instruction of the caller's level.
        unsafe {
            std::arch::asm!(
                concat!($name, " {0}, {1}, {2}"),
                lateout($class) a,
                in($class) a,
                in($class) b,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        a
    }};
}

/// What all levels have. x86's `max` and `min` give their second operand if either is NaN.
macro_rules! common {
    ($stream:ident) => {
        #[inline(always)]
        unsafe fn store_past_cache(self, place: *mut Self::u8s, bytes: Self::u8s) {
            // SAFETY: the caller's promise, and `self` proves the instruction set.
            unsafe { $stream(place.cast(), bytes.into()) }
        }

        #[inline(always)]
        fn opaque<T>(self, address: *const T) -> *const T {
            let mut place = address.addr();
            // SAFETY: there is no instruction.
            unsafe { std::arch::asm!("/* {0} */", inout(reg) place, options(pure, nomem, nostack, preserves_flags)) };
            address.with_addr(place)
        }

        #[inline(always)]
        fn fence(self) {
            // SAFETY: every level has SSE.
            unsafe { _mm_sfence() }
        }
        #[inline(always)]
        fn prefetch_far<T>(self, address: *const T) {
            // SAFETY: every level has SSE, and a prefetch never faults.
            unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
        }

        #[inline(always)]
        fn prefetch<T>(self, address: *const T) {
            // SAFETY: as in `prefetch_far`.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        }

        #[inline(always)]
        fn at_least(self, x: Self::f32s, bound: Self::f32s) -> Self::f32s {
            bound.max(x)
        }

        #[inline(always)]
        fn at_most(self, x: Self::f32s, bound: Self::f32s) -> Self::f32s {
            bound.min(x)
        }
    };
}

/// x86 multiplies the even lanes into 64 bits, so the halves are the even lanes and the odd ones.
macro_rules! even_and_odd {
    ($level:ident, $vector:ty, $class:ident) => {
        #[inline(always)]
        fn halves(self, x: Self::u32s) -> (Self::u64s, Self::u64s) {
            (x.bitcast::<Self::u64s>() & u64::from(u32::MAX), x.bitcast::<Self::u64s>() >> 32)
        }

        #[inline(always)]
        fn multiply_halves(self, a: Self::i32s, b: Self::i32s) -> (Self::u64s, Self::u64s) {
            let (odd_a, odd_b) = (self.halves(a.bitcast()).1, self.halves(b.bitcast()).1);
            (
                intrinsics!($level, self, (a: $vector = a, b: $vector = b) -> $vector { instruction!("vpmuldq", $class, a, b) }),
                intrinsics!($level, self, (a: $vector = odd_a, b: $vector = odd_b) -> $vector { instruction!("vpmuldq", $class, a, b) }),
            )
        }
    };
}

impl Isa for Sse2 {
    const NAME: &'static str = "SSE2";

    common!(_mm_stream_si128);
}

impl Isa for Avx2 {
    const NAME: &'static str = "AVX2";
    const HAS_BYTE_DOT: bool = true;

    common!(_mm256_stream_si256);
    even_and_odd!(Avx2, __m256i, ymm_reg);

    #[inline(always)]
    fn multiply_fractions(self, a: Self::i16s, b: Self::i16s) -> Self::i16s {
        intrinsics!(Avx2, self, (a: __m256i = a, b: __m256i = b) -> __m256i { _mm256_mulhrs_epi16(a, b) })
    }

    #[inline(always)]
    fn dot_bytes(self, sums: Self::i32s, a: Self::i8s, b: Self::i8s) -> Self::i32s {
        intrinsics!(Avx2, self, (sums: __m256i = sums, a: __m256i = a, b: __m256i = b) -> __m256i {
            let (mut sums, unsigned) = (sums, instruction!("vpxor", ymm_reg, a, _mm256_set1_epi8(i8::MIN)));
            // SAFETY: it only computes one register from three, and is chosen only for a level with AVX-VNNI.
            unsafe {
                std::arch::asm!(
                    "{{vex}} vpdpbusd {0}, {1}, {2}",
                    inout(ymm_reg) sums,
                    in(ymm_reg) unsigned,
                    in(ymm_reg) b,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            sums
        })
    }

    #[inline(always)]
    fn assemble(self, e: [f32; 16]) -> Self::f32s {
        intrinsics!(Avx2, self, (e: [f32; 16] = e) -> __m256 { _mm256_setr_ps(e[0], e[1], e[2], e[3], e[4], e[5], e[6], e[7]) })
    }

    #[inline(always)]
    fn join_halves(self, even: Self::u64s, odd: Self::u64s) -> Self::i32s {
        intrinsics!(Avx2, self, (even: __m256i = even, odd: __m256i = odd << 32) -> __m256i {
            _mm256_blend_epi32::<0b1010_1010>(even, odd)
        })
    }

    #[inline(always)]
    fn pick(self, [low, high]: [Self::u32s; 2], indices: Self::u32s) -> Self::u32s {
        intrinsics!(Avx2, self, (low: __m256i = low, high: __m256i = high, at: __m256i = indices) -> __m256i {
            let low = _mm256_castsi256_ps(_mm256_permutevar8x32_epi32(low, at));
            let high = _mm256_castsi256_ps(_mm256_permutevar8x32_epi32(high, at));
            _mm256_castps_si256(_mm256_blendv_ps(low, high, _mm256_castsi256_ps(_mm256_slli_epi32::<28>(at))))
        })
    }

    #[inline(always)]
    fn low_bytes(self, x: Self::u32s) -> Self::u8s {
        intrinsics!(Avx2, self, (x: __m256i = x) -> __m256i {
            let quarters = _mm256_shuffle_epi8(x, _mm256_set1_epi32(0x0c08_0400));
            _mm256_permutevar8x32_epi32(quarters, _mm256_set1_epi64x(4 << 32))
        })
    }

    #[inline(always)]
    fn saturated_bytes(self, x: Self::i32s) -> Self::i8s {
        intrinsics!(Avx2, self, (x: __m256i = x) -> __m256i {
            let words = _mm_packs_epi32(_mm256_castsi256_si128(x), _mm256_extracti128_si256::<1>(x));
            _mm256_zextsi128_si256(_mm_packs_epi16(words, words))
        })
    }

    #[inline(always)]
    fn widen_f16(self, bits: Self::u16s) -> Self::f32s {
        intrinsics!(Avx2, self, (x: __m256i = bits) -> __m256 { _mm256_cvtph_ps(_mm256_castsi256_si128(x)) })
    }

    #[inline(always)]
    fn round_to_f16(self, x: Self::f32s) -> Self::u16s {
        intrinsics!(Avx2, self, (x: __m256 = x) -> __m256i {
            _mm256_zextsi128_si256(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(x))
        })
    }
}

impl Isa for Avx512 {
    const NAME: &'static str = "AVX-512";
    const REGISTERS: usize = 32;
    const HAS_BYTE_DOT: bool = true;

    common!(_mm512_stream_si512);
    even_and_odd!(Avx512, __m512i, zmm_reg);

    #[inline(always)]
    fn multiply_fractions(self, a: Self::i16s, b: Self::i16s) -> Self::i16s {
        intrinsics!(Avx512, self, (a: __m512i = a, b: __m512i = b) -> __m512i { _mm512_mulhrs_epi16(a, b) })
    }

    #[inline(always)]
    fn assemble(self, e: [f32; 16]) -> Self::f32s {
        intrinsics!(Avx512, self, (e: [f32; 16] = e) -> __m512 {
            _mm512_setr_ps(
                e[0], e[1], e[2], e[3], e[4], e[5], e[6], e[7], e[8], e[9], e[10], e[11], e[12], e[13], e[14], e[15],
            )
        })
    }

    #[inline(always)]
    fn dot_words(self, sums: Self::i32s, a: Self::i16s, b: Self::i16s) -> Self::i32s {
        intrinsics!(Avx512, self, (sums: __m512i = sums, a: __m512i = a, b: __m512i = b) -> __m512i {
            _mm512_dpwssd_epi32(sums, a, b)
        })
    }

    #[inline(always)]
    fn dot_bytes(self, sums: Self::i32s, a: Self::i8s, b: Self::i8s) -> Self::i32s {
        intrinsics!(Avx512, self, (sums: __m512i = sums, a: __m512i = a, b: __m512i = b) -> __m512i {
            // LLVM 22 never finishes compiling a plain `xor` of a broadcast here.
            let unsigned = instruction!("vpxord", zmm_reg, a, _mm512_set1_epi8(i8::MIN));
            _mm512_dpbusd_epi32(sums, unsigned, b)
        })
    }

    #[inline(always)]
    fn join_halves(self, even: Self::u64s, odd: Self::u64s) -> Self::i32s {
        intrinsics!(Avx512, self, (even: __m512i = even, odd: __m512i = odd) -> __m512i {
            _mm512_mask_shuffle_epi32::<0b1010_0000>(even, 0xaaaa, odd)
        })
    }

    #[inline(always)]
    fn pick(self, [low, high]: [Self::u32s; 2], indices: Self::u32s) -> Self::u32s {
        intrinsics!(Avx512, self, (low: __m512i = low, high: __m512i = high, at: __m512i = indices) -> __m512i {
            _mm512_permutex2var_epi32(low, at, high)
        })
    }

    #[inline(always)]
    fn low_bytes(self, x: Self::u32s) -> Self::u8s {
        intrinsics!(Avx512, self, (x: __m512i = x) -> __m512i { _mm512_castsi128_si512(_mm512_cvtepi32_epi8(x)) })
    }

    #[inline(always)]
    fn saturated_bytes(self, x: Self::i32s) -> Self::i8s {
        intrinsics!(Avx512, self, (x: __m512i = x) -> __m512i { _mm512_castsi128_si512(_mm512_cvtsepi32_epi8(x)) })
    }

    #[inline(always)]
    fn store_bytes(self, to: &[Cell<u8>], bytes: Self::u8s) {
        // SAFETY: `self` proves the instruction set, and the mask keeps the store inside `to`.
        unsafe {
            let mask = if to.len() < 64 { (1 << to.len()) - 1 } else { u64::MAX };
            _mm512_mask_storeu_epi8(to.as_ptr().cast_mut().cast(), mask, bytes.into());
        }
    }

    #[inline(always)]
    fn load_bytes(self, from: &[Cell<u8>]) -> Self::u8s {
        // SAFETY: as in `store_bytes`.
        unsafe { _mm512_maskz_loadu_epi8((1 << (from.len() % 64)) - 1, from.as_ptr().cast()) }.simd_into(self)
    }

    #[inline(always)]
    fn widen_f16(self, bits: Self::u16s) -> Self::f32s {
        intrinsics!(Avx512, self, (x: __m512i = bits) -> __m512 { _mm512_cvtph_ps(_mm512_castsi512_si256(x)) })
    }

    #[inline(always)]
    fn round_to_f16(self, x: Self::f32s) -> Self::u16s {
        intrinsics!(Avx512, self, (x: __m512 = x) -> __m512i {
            _mm512_zextsi256_si512(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(x))
        })
    }

    #[inline(always)]
    fn scale(self, x: Self::f32s, n: Self::f32s) -> Self::f32s {
        intrinsics!(Avx512, self, (x: __m512 = x, n: __m512 = n) -> __m512 { _mm512_scalef_ps(x, n) })
    }
}
