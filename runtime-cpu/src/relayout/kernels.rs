//! Moves a brick whose fast axis is the same on both sides.

use std::cell::Cell;

use crate::memory::{self, Elements, LINE, Padded, SLACK};
use crate::simd::stream::{stream_copy, stream_line};
use crate::simd::*;

/// A loop, with the bytes that it steps in the source and in the result.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub len: usize,
    pub from: i64,
    pub to: i64,
}

impl Axis {
    pub const SINGLE: Self = Self { len: 1, from: 0, to: 0 };
}

/// Elements of `size` bytes along three axes: repeats, rows and columns.
#[derive(Clone, Copy)]
pub struct Brick<'a> {
    pub from: &'a [Cell<u8>],
    pub to: &'a [Cell<u8>],
    pub from_at: i64,
    pub to_at: i64,
    pub axes: [Axis; 3],
    pub size: usize,
    /// Whether whole lines of the result should go past the cache.
    pub streams: bool,
}

pub type Mover = fn(Level, &Brick);

impl Brick<'_> {
    /// Runs a mover that may read whole vectors past the last element, even if the source has no slack.
    #[inline]
    pub fn move_by(&self, level: Level, mover: Mover) {
        let reach = self.axes.map(|axis| (axis.len as i64 - 1) * axis.from);
        let [first, last] = [i64::min, i64::max]
            .map(|side| (self.from_at + reach.iter().map(|&reach| side(reach, 0)).sum::<i64>()) as usize);
        let (end, [_, rows, columns]) = (last + self.size, self.axes);
        // A transposition of long rows reads nothing else.
        let is_exact = rows.from == self.size as i64
            && rows.len * self.size >= LINE
            && columns.from > 4 * self.size as i64;
        let bytes = self.axes.iter().map(|axis| axis.len).product::<usize>() * self.size;
        match () {
            () if end + SLACK <= self.from.len() || is_exact => mover(level, self),
            () if end - first > 16 * bytes => move_elements(level, self),
            () => mover(
                level,
                &Brick {
                    from: &Padded::new(self.from, first..end),
                    from_at: self.from_at - first as i64,
                    ..*self
                },
            ),
        }
    }

    /// Calls `each` with the start of every row on both sides.
    #[inline(always)]
    fn for_rows(&self, mut each: impl FnMut(usize, usize)) {
        let [repeats, rows, _] = self.axes;
        for repeat in 0..repeats.len as i64 {
            let (from, to) = (self.from_at + repeat * repeats.from, self.to_at + repeat * repeats.to);
            for row in 0..rows.len as i64 {
                each((from + row * rows.from) as usize, (to + row * rows.to) as usize);
            }
        }
    }
}

/// Columns are contiguous on both sides.
pub fn copy_rows(level: Level, brick: &Brick) {
    let (brick @ Brick { from, to, .. }, bytes) = (*brick, brick.axes[2].len * brick.size);
    macro_rules! fixed {
        ($bytes:literal) => {
            vectorized!(level, |_| brick.for_rows(
                #[inline(always)]
                |from_at, to_at| memory::write(to, to_at, from.read::<[u8; $bytes]>(from_at))
            ))
        };
    }
    match bytes {
        LINE if brick.streams => vectorized!(level, |simd| brick.for_rows(
            #[inline(always)]
            |from_at, to_at| stream_line(simd, to, to_at, from, from_at)
        )),
        _ if brick.streams && (bytes.is_multiple_of(LINE) || bytes >= 8 * LINE) => {
            vectorized!(level, |simd| brick.for_rows(
                #[inline(always)]
                |from_at, to_at| stream_copy(simd, to, to_at, from, from_at, bytes)
            ))
        }
        16 => fixed!(16),
        32 => fixed!(32),
        64 => fixed!(64),
        128 => fixed!(128),
        _ => vectorized!(level, |simd| brick.for_rows(
            #[inline(always)]
            |from_at, to_at| simd.copy(to, to_at, from, from_at, bytes)
        )),
    }
}

/// Each row of the result repeats one element.
pub fn fill_rows(level: Level, brick: &Brick) {
    let (&Brick { from, to, .. }, bytes) = (brick, brick.axes[2].len * brick.size);
    with_size!(brick.size, |T| vectorized!(level, |simd| brick.for_rows(
        #[inline(always)]
        |from_at, to_at| {
            let repeated = simd.splat(from.read::<T>(from_at)).to_bytes();
            for at in simd.steps::<u8>(bytes) {
                simd.store_first(to, to_at + at, bytes - at, repeated);
            }
        }
    )));
}

/// Columns are contiguous on both sides, but run backwards in the source.
pub fn reverse_rows(level: Level, brick: &Brick) {
    let (&Brick { from, to, size, .. }, bytes) = (brick, brick.axes[2].len * brick.size);
    with_size!(size, |T| vectorized!(level, |simd| brick.for_rows(
        #[inline(always)]
        |from_at, to_at| {
            let (end, whole) = (from_at + size, bytes - bytes % simd.lanes::<u8>());
            for at in simd.steps::<u8>(whole) {
                simd.store(
                    to,
                    to_at + at,
                    reversed::<_, T>(simd, simd.load(from, end - at - simd.lanes::<u8>())),
                );
            }
            for at in Steps::new(bytes - whole, size) {
                memory::write(to, to_at + whole + at, from.read::<T>(from_at - whole - at));
            }
        }
    )));
}

#[inline(always)]
fn reversed<S: Isa, T: Lane>(_: S, bytes: S::u8s) -> S::u8s {
    bytes.bitcast::<Vector<S, T>>().reverse().to_bytes()
}

/// Any strides.
pub fn move_elements(_: Level, brick: &Brick) {
    let &Brick { from, to, axes: [.., columns], .. } = brick;
    with_size!(brick.size, |T| brick.for_rows(|from_at, to_at| {
        for column in 0..columns.len as i64 {
            let element: T = from.read((from_at as i64 + column * columns.from) as usize);
            memory::write(to, (to_at as i64 + column * columns.to) as usize, element);
        }
    }));
}
