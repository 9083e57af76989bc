//! One thread's part of a resize, a piece of some rows at a time.

use std::cell::Cell;
use std::ops::Range;

use smallvec::smallvec;
use tensel_core::kernel::Interpolation;

use super::Resize;
use super::columns::{Blend, Columns};
use crate::block::epilogue::Finisher;
use crate::launch::Launch;
use crate::loops::{self, Point};
use crate::memory::{LINE, Padded, Scratch, cast};
use crate::simd::stream::{stream, stream_copy};
use crate::simd::*;

pub struct Worker<'a> {
    of: &'a Resize,
    launch: &'a Launch<'a>,
    /// One for each of the rows that are made at once.
    finishers: [Finisher<'a>; 2],
    /// Room for two rows of the source, in the type of the result.
    converted: [&'a [Cell<u8>]; 2],
    kept: [Kept<'a>; 2],
    point: Point,
}

/// A row that has been resampled along its length.
struct Kept<'a> {
    /// Its chunk, and its address in the source.
    from: Option<[usize; 2]>,
    row: &'a [Cell<u8>],
}

impl<'a> Worker<'a> {
    pub fn new(of: &'a Resize, launch: &'a Launch<'a>, scratch: &'a Scratch) -> Self {
        let longest =
            of.chunks.iter().map(|columns| columns.reach.len()).max().filter(|_| of.convert.is_some());
        let take = |len: usize| scratch.take(len * of.ty.size());
        Self {
            of,
            launch,
            finishers: [of.epilogue.start(launch, scratch), of.epilogue.start(launch, scratch)],
            converted: [(); 2].map(|()| take(longest.unwrap_or(0))),
            kept: [(); 2].map(|()| Kept { from: None, row: take(of.chunk * of.channels) }),
            point: smallvec![0; of.extents.len()],
        }
    }

    /// Makes one chunk of some rows, which may run on from one image into the next.
    pub fn make(&mut self, mut rows: Range<usize>, chunk: usize) {
        let (of, height) = (self.of, self.of.extents[self.of.down]);
        self.point[of.along] = chunk * of.chunk;
        let pixels = of.chunk.min(of.extents[of.along] - self.point[of.along]);
        while !rows.is_empty() {
            loops::place(&mut self.point, &of.others, &of.extents, rows.start / height);
            let (first, image) = (rows.start % height, of.address.at(&self.point));
            let end = height.min(first + rows.len());
            let mut all_taps = of.rows[first..end].iter().copied().peekable();
            self.point[of.down] = first;
            while let Some((taps, weight)) = all_taps.next() {
                let second = all_taps.next_if(|(others, _)| *others == taps);
                let (to, taps) =
                    (self.finishers[0].block(&self.point), taps.map(|tap| tap.wrapping_add(image as usize)));
                let count = match second {
                    Some((_, next)) => {
                        let other = &self.finishers[1].block(&self.point)[of.epilogue.step(of.down)..];
                        self.make_rows([(to, weight), (other, next)], taps, chunk, pixels)
                    }
                    None => self.make_rows([(to, weight)], taps, chunk, pixels),
                };
                for finisher in &mut self.finishers[..count] {
                    finisher.finish_pixels(&self.point, pixels);
                    self.point[of.down] += 1;
                }
            }
            rows.start += end - first;
        }
    }

    /// Makes rows from the same taps, each with its weight. Gives their number.
    #[inline]
    fn make_rows<const TO: usize>(
        &mut self,
        to: [(&[Cell<u8>], u32); TO],
        taps: [usize; 2],
        chunk: usize,
        pixels: usize,
    ) -> usize {
        let (of, level, columns) = (self.of, self.launch.level, &self.of.chunks[chunk]);
        match (of.interpolation, of.ty.is_float()) {
            (Interpolation::Nearest, _) if of.streams => {
                let (from, row) = (&*self.source(taps[0], columns, 0), self.kept[0].row);
                vectorized!(level, |simd| {
                    columns.copy(simd, [row], from);
                    unrolled!(index in TO, stream_copy(simd, to[index].0, 0, row, 0, pixels * of.channels * of.ty.size()));
                })
            }
            (Interpolation::Nearest, _) => {
                let (from, to) = (&*self.source(taps[0], columns, 0), to.map(|(row, _)| row));
                vectorized!(level, |simd| columns.copy(simd, to, from))
            }
            (_, true) => self.blend_rows::<f32, TO>(to, taps, chunk, pixels),
            (_, false) => self.blend_rows::<i32, TO>(to, taps, chunk, pixels),
        }
        TO
    }

    fn blend_rows<T: Blend, const TO: usize>(
        &mut self,
        to: [(&[Cell<u8>], u32); TO],
        taps: [usize; 2],
        chunk: usize,
        pixels: usize,
    ) {
        let (of, level, columns) = (self.of, self.launch.level, &self.of.chunks[chunk]);

        if columns.are_wide(level) {
            let from = [&*self.source(taps[0], columns, 0), &*self.source(taps[1], columns, 1)];
            return vectorized!(level, |simd| columns.blend_between::<_, T, TO>(simd, to, from, of.whole));
        }
        if self.kept[1].from == Some([chunk, taps[0]]) {
            self.kept.swap(0, 1);
        }
        for (side, tap) in taps.into_iter().enumerate() {
            if self.kept[side].from.replace([chunk, tap]) != Some([chunk, tap]) {
                let (row, from) = (self.kept[side].row, &*self.source(tap, columns, 0));
                vectorized!(level, |simd| columns.blend::<_, T>(simd, row, from));
            }
        }
        let (rows, len, size) =
            ([self.kept[0].row, self.kept[1].row], pixels * of.channels, of.element.size());
        let next = taps[1].wrapping_add(of.next_row.unwrap_or(0) + columns.reach.start);
        let ahead = self.launch.operand::<u8>(of.operand).as_ptr().wrapping_add(next * size);
        let fetched = of.next_row.map_or(0, |_| columns.reach.len() * size);
        let (whole, streams) = (of.whole, of.streams);
        vectorized!(level, |simd| for (index, (to, weight)) in to.into_iter().enumerate() {
            blend::<_, T>(
                simd,
                to,
                rows,
                len,
                [weight, whole],
                (ahead, if index == 0 { fetched } else { 0 }),
                streams,
            );
        })
    }

    /// The part of the source row that starts at `address` which `columns` reads.
    #[inline(always)]
    fn source(&self, address: usize, columns: &Columns, side: usize) -> Padded<'a, u8> {
        let [start, end] =
            [columns.reach.start, columns.reach.end].map(|at| (address + at) * self.of.element.size());
        let (source, converted) =
            (Padded::new(self.launch.operand(self.of.operand), start..end), self.converted[side]);
        let Some(convert) = self.of.convert else { return source };
        convert(self.launch.level, columns.reach.len(), &[converted, &source, converted, converted]);
        Padded::InPlace(converted)
    }
}

/// Meanwhile it fetches the bytes of `ahead`, as far as it goes itself.
#[inline(always)]
fn blend<S: Isa, T: Blend>(
    simd: S,
    to: &[Cell<u8>],
    rows: [&[Cell<u8>]; 2],
    len: usize,
    [weight, whole]: [u32; 2],
    ahead: (*const Cell<u8>, usize),
    streams: bool,
) {
    let (to, above, below) = (cast::<u8, T>(to), cast::<u8, T>(rows[0]), cast::<u8, T>(rows[1]));
    let (weight, whole) = (simd.splat(weight).bitcast(), simd.splat(whole).bitcast());
    // The first few elements bring the stores into line with the cache.
    let (lanes, mut at) = (simd.lanes::<T>(), to.as_ptr().align_offset(LINE).min(len));
    macro_rules! finish {
        ($range:expr) => {
            let Range { start, end } = $range;
            for at in simd.steps::<T>(end - start).map(|at| start + at) {
                simd.store_first(
                    to,
                    at,
                    end - at,
                    T::blend::<S>([simd.load(above, at), simd.load(below, at)], weight, whole),
                );
            }
        };
    }
    finish!(0..at);
    while at + 4 * lanes <= len {
        if at * size_of::<T>() < ahead.1 {
            unrolled!(index in 4, simd.prefetch(ahead.0.cast::<T>().wrapping_add(at + index * lanes)));
        }
        let [above, below]: [[_; 4]; 2] =
            [simd.load_strided(above, at, lanes), simd.load_strided(below, at, lanes)];
        let blended = each!(above, below in 4, T::blend::<S>([above, below], weight, whole));
        match streams {
            true => stream(simd, to, at, lanes, &blended),
            false => simd.store_strided(to, at, lanes, &blended),
        }
        at += 4 * lanes;
    }
    finish!(at..len);
}
