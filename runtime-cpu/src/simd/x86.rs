//! The x86 forms of the operations in [`Isa`].

#[cfg(target_arch = "x86")]
use std::arch::x86::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
use std::cell::Cell;

use fearless_simd::prelude::*;
use fearless_simd::{Avx2, Avx512, Sse2, kernel};

use super::Isa;
use crate::memory::Elements;

/// Evaluates intrinsics of one level, on arguments that are converted to the given types.
macro_rules! intrinsics {
    ($level:ident, $simd:expr, ($($name:ident: $ty:ty = $value:expr),*) -> $result:ty $body:block) => {{
        kernel!(#[inline(always)] fn run(_simd: $level, $($name: $ty),*) -> $result { $body });
        run($simd, $($value.into()),*).simd_into($simd)
    }};
}

/// x86's `max` and `min` give their second operand if either is NaN.
macro_rules! bounds {
    () => {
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

impl Isa for Sse2 {
    const NAME: &'static str = "SSE2";

    bounds!();
}

impl Isa for Avx2 {
    const NAME: &'static str = "AVX2";

    bounds!();

    #[inline(always)]
    fn load_f16(self, from: &[Cell<u16>], at: usize) -> Self::f32s {
        intrinsics!(Avx2, self, (x: __m128i = from.read::<__m128i>(at)) -> __m256 { _mm256_cvtph_ps(x) })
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

    bounds!();

    #[inline(always)]
    fn store_bytes(self, to: &[Cell<u8>], bytes: Self::u8s) {
        // SAFETY: `self` proves the instruction set, and the mask keeps the store inside `to`.
        unsafe {
            let mask = (1_u64 << (to.len() % 64)) - 1;
            _mm512_mask_storeu_epi8(to.as_ptr().cast_mut().cast(), mask, bytes.into());
        }
    }

    #[inline(always)]
    fn load_f16(self, from: &[Cell<u16>], at: usize) -> Self::f32s {
        intrinsics!(Avx512, self, (x: __m256i = from.read::<__m256i>(at)) -> __m512 { _mm512_cvtph_ps(x) })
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
