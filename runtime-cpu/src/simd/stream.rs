//! Stores that go past the cache. They spare a large result the reading of its old contents, and leave the cache to
//! the inputs.

use std::cell::Cell;

use tensel_core::kernel::Kernel;

use super::*;
use crate::memory::LINE;

/// What a usual shared cache keeps.
const CACHE_BYTES: usize = 30 << 20;

/// Whether a kernel that writes so many bytes would push its own data out of the cache.
pub fn outgrows_cache(kernel: &Kernel, written: usize) -> bool {
    let operands = kernel.operands.iter().map(|operand| operand.len * operand.ty.size());
    written >= CACHE_BYTES / 5 && operands.sum::<usize>() >= CACHE_BYTES
}

/// [`Vectors::store_strided`] of vectors that are adjacent or a line each, past the cache if they are whole lines.
/// A thread's work must end with [`fence`].
#[inline(always)]
pub fn stream<S: Isa, T: Lane>(simd: S, to: &[Cell<T>], at: usize, step: usize, vectors: &[Vector<S, T>]) {
    let start = to.checked(at, simd.span::<T>(step, vectors.len()));
    if !(start.addr() | size_of_val(vectors)).is_multiple_of(LINE) || !step.is_multiple_of(simd.lanes::<T>())
    {
        return simd.store_strided(to, at, step, vectors);
    }
    for (index, vector) in vectors.iter().enumerate() {
        // SAFETY: the vectors are inside the slice and aligned, and cells may be written through a shared reference.
        unsafe { simd.store_past_cache(start.add(index * step).cast_mut().cast(), vector.to_bytes()) }
    }
}

/// Copies the bytes of one line.
#[inline(always)]
pub fn stream_line<S: Isa>(simd: S, to: &[Cell<u8>], to_at: usize, from: &[Cell<u8>], from_at: usize) {
    match simd.lanes::<u8>() {
        LINE => stream(simd, to, to_at, LINE, &[simd.load(from, from_at)]),
        32 => stream(simd, to, to_at, 32, &simd.load_strided::<u8, 2>(from, from_at, 32)),
        _ => stream(simd, to, to_at, 16, &simd.load_strided::<u8, 4>(from, from_at, 16)),
    }
}

/// [`Vectors::copy`], past the cache for all whole lines of the result.
#[inline(always)]
pub fn stream_copy<S: Isa>(
    simd: S,
    to: &[Cell<u8>],
    to_at: usize,
    from: &[Cell<u8>],
    from_at: usize,
    count: usize,
) {
    let mut done = to[to_at..].as_ptr().align_offset(LINE).min(count);
    simd.copy(to, to_at, from, from_at, done);
    while done + LINE <= count {
        stream_line(simd, to, to_at + done, from, from_at + done);
        done += LINE;
    }
    simd.copy(to, to_at + done, from, from_at + done, count - done);
}

/// Orders this thread's streamed stores before whatever it does next.
#[inline]
pub fn fence() {
    baseline().fence();
}
