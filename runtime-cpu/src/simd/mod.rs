//! The choice of instruction set, and vectors of its native width.
//!
//! A kernel is an `#[inline(always)]` function over [`Isa`]. [`vectorized!`] compiles it for each level
//! and picks one as it runs. Closures inside a kernel need that attribute too, or they lose the level.

pub mod gather;
mod isa;
pub mod math;
pub mod product;
pub mod reducer;
pub mod rescale;
pub mod stream;
pub mod strip;
pub mod widen;
#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
mod x86;

use std::cell::Cell;
use std::fmt;

use bytemuck::Pod;
use fearless_simd::SimdElement;
pub use fearless_simd::prelude::*;
pub use isa::Isa;

use crate::memory::Elements;

/// An instruction set that this machine has.
#[derive(Clone, Copy, Debug)]
pub struct Level {
    pub(crate) vectors: fearless_simd::Level,
    /// Whether it has AVX-VNNI, as Intel's laptops do in place of AVX-512.
    has_narrow_vnni: bool,
}

impl Level {
    /// The widest one.
    pub fn best() -> Self {
        Self::available()[0]
    }

    /// All that kernels are compiled for, widest first.
    pub fn available() -> Vec<Self> {
        let plain = |vectors| Self { vectors, has_narrow_vnni: false };
        let mut levels = Vec::new();
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        {
            let best = fearless_simd::Level::new();
            let avx2 = best.as_avx2().map(|simd| plain(simd.level()));
            levels.extend(best.as_avx512().map(|simd| plain(simd.level())));
            levels.extend(
                avx2.filter(|_| is_x86_feature_detected!("avxvnni"))
                    .map(|avx2| Self { has_narrow_vnni: true, ..avx2 }),
            );
            levels.extend(avx2);
        }
        levels.push(plain(fearless_simd::Level::baseline()));
        levels.dedup_by_key(|level| level.to_string());
        levels
    }

    pub(crate) fn vector_bytes(self) -> usize {
        vectorized!(self, |simd| simd.lanes::<u8>())
    }

    pub(crate) fn registers(self) -> usize {
        fn of<S: Isa>(_: S) -> usize {
            S::REGISTERS
        }
        vectorized!(self, |simd| of(simd))
    }

    /// Whether [`Isa::dot_bytes`] may be used.
    pub(crate) fn has_byte_dot(self) -> bool {
        self.has_narrow_vnni || self.vector_bytes() == 64
    }

    /// The available level that displays as `name`, ignoring case and hyphens.
    pub fn named(name: &str) -> Option<Self> {
        let plain = |name: &str| name.replace('-', "").to_lowercase();
        Self::available().into_iter().find(|level| plain(&level.to_string()) == plain(name))
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn name<S: Isa>(_: S) -> &'static str {
            S::NAME
        }
        f.write_str(if self.has_narrow_vnni { "AVX-VNNI" } else { vectorized!(*self, |simd| name(simd)) })
    }
}

/// Evaluates the body with the instructions of a [`Level`], and its token.
macro_rules! vectorized {
    ($level:expr, |$simd:pat_param| $body:expr) => {{
        macro_rules! with {
            ($token:expr) => {{
                let token = $token;
                ::fearless_simd::Simd::vectorize(
                    token,
                    #[inline(always)]
                    move || {
                        let $simd = token;
                        $body
                    },
                )
            }};
        }
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        match $level.vectors {
            ::fearless_simd::Level::Avx512(simd) => with!(simd),
            ::fearless_simd::Level::Avx2(simd) => with!(simd),
            _ => with!($crate::simd::baseline()),
        }
        #[cfg(not(any(target_arch = "x86", target_arch = "x86_64")))]
        {
            let _ = $level;
            with!($crate::simd::baseline())
        }
    }};
}
pub(crate) use vectorized;

/// The instruction set that every machine of this architecture has.
#[inline(always)]
pub fn baseline() -> impl Isa {
    let level = fearless_simd::Level::baseline();
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    let token = level.as_sse2();
    #[cfg(target_arch = "aarch64")]
    let token = level.as_neon();
    #[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
    let token = level.as_wasm_simd128();
    #[cfg(not(any(
        target_arch = "x86",
        target_arch = "x86_64",
        target_arch = "aarch64",
        target_feature = "simd128"
    )))]
    let token = level.is_fallback().then(fearless_simd::Fallback::new);
    token.expect("the target has its baseline")
}

/// A number that vectors are made of.
pub trait Lane: Pod + SimdElement {
    type Vector<S: Isa>: SimdBase<S, Element = Self, ByteVector = S::u8s>;
}

macro_rules! lanes {
    ($($lane:ty => $vector:ident),*) => {$(
        impl Lane for $lane {
            type Vector<S: Isa> = S::$vector;
        }
    )*};
}
lanes!(u8 => u8s, i8 => i8s, u16 => u16s, i16 => i16s, u32 => u32s, i32 => i32s, u64 => u64s, i64 => i64s);
lanes!(f32 => f32s, f64 => f64s);

/// The low bytes of a scalar.
#[inline(always)]
pub fn lane_of<T: Lane>(value: tensel_core::scalar::Scalar) -> T {
    value.bits().to_le_bytes().read(0)
}

/// The native vector of `T`.
pub type Vector<S, T> = <T as Lane>::Vector<S>;

/// Calls `$body` with `$lane` as the unsigned integer of `$size` bytes.
macro_rules! with_size {
    ($size:expr, |$lane:ident| $body:expr) => {
        match $size {
            1 => {
                type $lane = u8;
                $body
            }
            2 => {
                type $lane = u16;
                $body
            }
            4 => {
                type $lane = u32;
                $body
            }
            _ => {
                type $lane = u64;
                $body
            }
        }
    };
}
pub(crate) use with_size;

/// Repeats a statement for each index below a constant of at most 8. Unlike a loop, it is sure to leave
/// arrays of vectors in registers.
macro_rules! unrolled {
    ($index:ident in $count:expr, $body:expr) => {
        unrolled!($index in $count, $body, 0 1 2 3 4 5 6 7)
    };
    ($index:ident in $count:expr, $body:expr, $($value:literal)*) => {{
        $(if const { $value < $count } {
            // Even the copies that are left out must not name an element past the end.
            let $index: usize = const { if $value < $count { $value } else { 0 } };
            $body;
        })*
    }};
}
pub(crate) use unrolled;

/// Evaluates an expression for each index of some arrays, whose names stand for their elements in it.
///
/// A long formula keeps a core busier when several vectors go through it step by step than one after another.
macro_rules! each {
    ($first:ident $(, $other:ident)* in $count:expr, $body:expr) => {{
        let mut results = $first;
        unrolled!(index in $count, results[index] = {
            let ($first, $($other),*) = ($first[index], $($other[index]),*);
            $body
        });
        results
    }};
}
pub(crate) use each;

/// Vector access to slices, checked against their bounds.
pub trait Vectors: Isa {
    /// How many `T` a vector holds.
    #[inline(always)]
    fn lanes<T: Lane>(self) -> usize {
        Vector::<Self, T>::LEN
    }

    #[inline(always)]
    fn splat<T: Lane>(self, value: T) -> Vector<Self, T> {
        SimdBase::splat(self, value)
    }

    #[inline(always)]
    fn load<T: Lane>(self, from: &(impl Elements<T> + ?Sized), at: usize) -> Vector<Self, T> {
        // SAFETY: the elements are inside the slice, and a vector has the layout of its array.
        unsafe { from.checked(at, self.lanes::<T>()).cast::<Vector<Self, T>>().read_unaligned() }
    }

    /// The first `count` lanes, or all if there are no more. It touches nothing after them.
    #[inline(always)]
    fn load_first<T: Lane>(self, from: &[Cell<T>], at: usize, count: usize) -> Vector<Self, T> {
        match count >= self.lanes::<T>() {
            true => self.load(from, at),
            false => self.load_bytes(crate::memory::cast(&from[at..][..count])).bitcast(),
        }
    }

    /// `N` vectors that start `step` elements apart.
    #[inline(always)]
    fn load_strided<T: Lane, const N: usize>(
        self,
        from: &[Cell<T>],
        at: usize,
        step: usize,
    ) -> [Vector<Self, T>; N] {
        let mut place = from.checked(at, self.span::<T>(step, N));
        let mut vectors = [self.splat(T::default()); N];
        for vector in &mut vectors {
            // SAFETY: as in `load`; the check covers the first vector, the last, and so all between.
            *vector = unsafe { place.cast::<Vector<Self, T>>().read_unaligned() };
            place = if N > 8 { self.opaque(place.wrapping_add(step)) } else { place.wrapping_add(step) };
        }
        vectors
    }

    #[inline(always)]
    fn store<T: Lane>(self, to: &[Cell<T>], at: usize, vector: Vector<Self, T>) {
        // SAFETY: as in `load`, and cells may be written through a shared reference.
        unsafe {
            to.checked(at, self.lanes::<T>()).cast_mut().cast::<Vector<Self, T>>().write_unaligned(vector)
        }
    }

    /// Stores vectors `step` elements apart.
    #[inline(always)]
    fn store_strided<T: Lane>(self, to: &[Cell<T>], at: usize, step: usize, vectors: &[Vector<Self, T>]) {
        let start = to.checked(at, self.span::<T>(step, vectors.len())).cast_mut();
        for (index, &vector) in vectors.iter().enumerate() {
            // SAFETY: as in `store`; the check covers the first vector, the last, and so all between.
            unsafe { start.add(index * step).cast::<Vector<Self, T>>().write_unaligned(vector) };
        }
    }

    /// The elements that `count` vectors cover if they start `step` apart.
    #[inline(always)]
    fn span<T: Lane>(self, step: usize, count: usize) -> usize {
        step.saturating_mul(count.saturating_sub(1)).saturating_add(self.lanes::<T>())
    }

    /// Stores the first `count` lanes, or all if there are no more.
    #[inline(always)]
    fn store_first<T: Lane>(self, to: &[Cell<T>], at: usize, count: usize, vector: Vector<Self, T>) {
        match count >= self.lanes::<T>() {
            true => self.store(to, at, vector),
            false => self.store_bytes(crate::memory::cast(&to[at..][..count]), vector.to_bytes()),
        }
    }

    /// The same, for a count that is hard to predict. It is at most the lanes.
    #[inline(always)]
    fn store_at_most<T: Lane>(self, to: &[Cell<T>], at: usize, count: usize, vector: Vector<Self, T>) {
        self.store_bytes(crate::memory::cast(&to[at..][..count]), vector.to_bytes());
    }

    /// 0, 1, 2 and so on.
    #[inline(always)]
    fn lane_numbers(self) -> Self::u32s {
        self.load(&[0_u32, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15][..], 0)
    }

    /// The low bytes of each lane, in the leading lanes of the result.
    #[inline(always)]
    fn narrowed<T: Lane>(self, vector: Self::i32s) -> Vector<Self, T> {
        let wide = vector.bitcast::<Self::u32s>();
        match size_of::<T>() {
            1 => self.low_bytes(wide).bitcast(),
            2 => wide.narrow(wide).bitcast(),
            _ => wide.bitcast(),
        }
    }

    /// Stores as many leading lanes as a vector has `i32`, `step` elements apart from vector to vector.
    #[inline(always)]
    fn store_narrowed_rows<T: Lane, const N: usize>(
        self,
        to: &[Cell<T>],
        at: usize,
        step: usize,
        vectors: [Vector<Self, T>; N],
    ) {
        let start = to.checked(at, self.span::<i32>(step, N)).cast_mut();
        unrolled!(index in N, {
            let narrow = vectors[index];
            // SAFETY: as in `store_strided`, and a narrow vector has at least this many lanes.
            unsafe { start.add(index * step).copy_from_nonoverlapping(narrow.as_slice().as_ptr(), self.lanes::<i32>()) }
        });
    }

    /// Copies `count` elements. It reads whole vectors, but writes no more than it should.
    #[inline(always)]
    fn copy<T: Lane>(self, to: &[Cell<T>], to_at: usize, from: &[Cell<T>], from_at: usize, count: usize) {
        for lane in self.steps::<T>(count) {
            self.store_first(to, to_at + lane, count - lane, self.load(from, from_at + lane));
        }
    }

    /// Where each vector of `count` elements starts.
    #[inline(always)]
    fn steps<T: Lane>(self, count: usize) -> Steps {
        Steps::new(count, self.lanes::<T>())
    }

    /// Which lanes are among the first `count`.
    #[inline(always)]
    fn first<T: Lane>(self, count: usize) -> <Vector<Self, T> as SimdBase<Self>>::Mask {
        self.mask::<T>(if count >= 64 { u64::MAX } else { (1 << count) - 1 })
    }

    /// The lanes whose bits are set.
    #[inline(always)]
    fn mask<T: Lane>(self, bits: u64) -> <Vector<Self, T> as SimdBase<Self>>::Mask {
        SimdMask::from_bitmask(self, bits)
    }
}

impl<S: Isa> Vectors for S {}

/// `(next..end).step_by(step)`, in a form that compiles to a plain loop.
pub struct Steps {
    next: usize,
    end: usize,
    step: usize,
}

impl Steps {
    #[inline(always)]
    pub fn new(end: usize, step: usize) -> Self {
        Self { next: 0, end, step }
    }
}

impl Iterator for Steps {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let current = self.next;
        self.next += self.step;
        (current < self.end).then_some(current)
    }
}
