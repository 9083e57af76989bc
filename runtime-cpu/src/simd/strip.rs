//! A strip of an image that is checked against its buffer once, and then read column by column.

use std::cell::Cell;
use std::marker::PhantomData;

use super::*;

/// `ROWS` rows of pixels.
pub struct Strip<'a, S, T, const ROWS: usize> {
    simd: S,
    rows: [*const T; ROWS],
    step: usize,
    columns: usize,
    /// Where the last vector of a pixel starts.
    last: usize,
    memory: PhantomData<&'a [Cell<T>]>,
}

impl<'a, S: Isa, T: Lane, const ROWS: usize> Strip<'a, S, T, ROWS> {
    /// Rows that begin at `starts`, each with `columns` vectors `step` elements apart.
    #[inline(always)]
    pub fn new(simd: S, memory: &'a [Cell<T>], starts: [usize; ROWS], step: usize, columns: usize) -> Self {
        Self::of_pixels(simd, [memory; ROWS], starts, [step, columns, 0])
    }

    /// The same for rows that each have a memory of their own, and pixels whose last vector starts at `last`.
    #[inline(always)]
    pub fn of_pixels(
        simd: S,
        memories: [&'a [Cell<T>]; ROWS],
        starts: [usize; ROWS],
        [step, columns, last]: [usize; 3],
    ) -> Self {
        let (mut rows, span) = ([std::ptr::null(); ROWS], simd.span::<T>(step, columns).saturating_add(last));
        if columns > 0 {
            unrolled!(row in ROWS, rows[row] = memories[row].checked(starts[row], span));
        }
        Self { simd, rows, step, columns, last, memory: PhantomData }
    }

    /// Starts to fetch what [`Self::channels`] gives, from row `top` down. Any column will do.
    #[inline(always)]
    pub fn fetch(&self, top: usize, index: usize, first: usize) {
        unrolled!(row in ROWS, if row >= top {
            self.simd.prefetch(self.rows[row].wrapping_add(index * self.step + first));
        });
    }

    /// A column, if the strip has it.
    #[inline(always)]
    pub fn column(&self, index: usize) -> Option<[Vector<S, T>; ROWS]> {
        self.channels(index, 0)
    }

    /// The vectors of a column that start at `first`, or its last ones.
    #[inline(always)]
    pub fn channels(&self, index: usize, first: usize) -> Option<[Vector<S, T>; ROWS]> {
        if index >= self.columns {
            return None;
        }
        let (mut column, at) =
            ([self.simd.splat(T::default()); ROWS], index * self.step + first.min(self.last));
        // SAFETY: as in `Vectors::load`; each row was checked up to the end of its last column.
        unrolled!(row in ROWS, column[row] = unsafe { self.rows[row].add(at).cast::<Vector<S, T>>().read_unaligned() });
        Some(column)
    }
}
