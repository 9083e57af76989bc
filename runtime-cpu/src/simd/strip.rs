//! A strip of an image that is checked against its buffer once, and then read column by column.

use std::cell::Cell;
use std::marker::PhantomData;

use super::*;

/// `ROWS` rows of vectors.
pub struct Strip<'a, S, T, const ROWS: usize> {
    simd: S,
    rows: [*const T; ROWS],
    step: usize,
    columns: usize,
    memory: PhantomData<&'a [Cell<T>]>,
}

impl<'a, S: Isa, T: Lane, const ROWS: usize> Strip<'a, S, T, ROWS> {
    /// Rows that begin at `starts`, each with `columns` vectors `step` elements apart.
    #[inline(always)]
    pub fn new(simd: S, memory: &'a [Cell<T>], starts: [usize; ROWS], step: usize, columns: usize) -> Self {
        let (mut rows, span) = ([std::ptr::null(); ROWS], simd.span::<T>(step, columns));
        if columns > 0 {
            unrolled!(row in ROWS, rows[row] = memory.checked(starts[row], span));
        }
        Self { simd, rows, step, columns, memory: PhantomData }
    }

    /// A column, if the strip has it.
    #[inline(always)]
    pub fn column(&self, index: usize) -> Option<[Vector<S, T>; ROWS]> {
        if index >= self.columns {
            return None;
        }
        let mut column = [self.simd.splat(T::default()); ROWS];
        // SAFETY: as in `Vectors::load`; each row was checked up to the end of its last column.
        unrolled!(row in ROWS, column[row] = unsafe { self.rows[row].add(index * self.step).cast::<Vector<S, T>>().read_unaligned() });
        Some(column)
    }
}
