//! Reads a table at indices that are checked a vector at a time, and not one by one.
//!
//! Gather instructions are slower than plain loads, which only volatile ones are sure to stay. Their number is the
//! limit, so indices come two at a time.

use std::cell::Cell;

use super::*;

/// Two `u32` that are read at once.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Pair(u64);

/// The elements of `table` at two indices.
///
/// # Safety
///
/// Both indices may be read, and are inside the table.
#[inline(always)]
unsafe fn two(table: *const f32, indices: *const u32) -> [f32; 2] {
    // SAFETY: the caller's promise.
    unsafe {
        let [first, second] = bytemuck::cast::<_, [u32; 2]>(indices.cast::<Pair>().read_volatile().0);
        [table.add(first as usize).read_volatile(), table.add(second as usize).read_volatile()]
    }
}

/// The elements of `table` at the vector of indices from `at` on, if all are inside it.
#[inline(always)]
pub fn gather<S: Isa>(simd: S, table: &[Cell<u32>], indices: &[Cell<u32>], at: usize) -> Option<S::u32s> {
    if simd.load(indices, at).simd_ge(table.len() as u32).any_true() {
        return None;
    }
    let (indices, mut elements) = (indices.checked(at, simd.lanes::<u32>()), [0_f32; 16]);
    unrolled!(pair in 8, if 2 * pair < simd.lanes::<u32>() {
        // SAFETY: the indices are inside their slice, and each was just compared with the table's length.
        [elements[2 * pair], elements[2 * pair + 1]] = unsafe { two(table.as_ptr().cast(), indices.add(2 * pair)) };
    });
    Some(simd.assemble(elements).bitcast())
}
