//! Combines shifted copies of a row: the step that both passes of a pooling are made of.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;

use tensel_core::scalar::Scalar;

use crate::memory::{LINE, cast};
use crate::simd::reducer::Reducer;
use crate::simd::strip::Strip;
use crate::simd::widen::Widen;
use crate::simd::*;

/// Results are made this many vectors at a time, so that each tap's bookkeeping is shared.
pub const GROUP: usize = 4;

/// `to[pixel * pitch + c]` becomes `start` combined with `from[tap + pixel * step + c]` for every tap.
#[derive(Clone, Copy)]
pub struct Sweep<'a> {
    pub to: &'a [Cell<u8>],
    pub from: &'a [Cell<u8>],
    pub taps: &'a [Cell<usize>],
    pub start: Scalar,
    pub pixels: usize,
    pub channels: usize,
    pub step: usize,
    /// It is `channels`, unless the manner slides.
    pub pitch: usize,
    pub manner: Manner<'a>,
    /// What each pixel of a sum of `f32` is multiplied by: nothing, one factor for all, or one each.
    pub factors: &'a [Cell<f32>],
    /// So many of the last taps are fetched this many elements on, ahead of their use.
    pub fetched: (usize, usize),
}

#[derive(Clone, Copy)]
pub enum Manner<'a> {
    Plain,
    /// The only tap stands for `width` neighbouring pixels, three or more, which overlapping windows share. Those
    /// outside a range count as `padding`, unless a whole group shares them: `start` stands for those. There is a group of pixels.
    Sliding {
        width: usize,
        inside: [usize; 2],
        padding: Scalar,
    },
    /// Pixels are so narrow that a vector of them is picked out of two vectors of the source.
    Picking(&'a Picks),
}

/// The bytes of two vectors that make up some pixels.
pub struct Picks {
    pixels: usize,
    bytes: [u8; LINE],
}

impl Picks {
    /// For pixels of `size` bytes that start `step` apart, if more than one can be picked.
    pub fn new(level: Level, size: usize, step: usize) -> Option<Self> {
        let vector = level.vector_bytes();
        let pixels = (vector / size).min((2 * vector).checked_sub(size)? / step + 1);
        let byte = |index: usize| (index.min(pixels * size - 1) / size * step + index % size) as u8;
        (pixels > 1 && step > size).then(|| Self { pixels, bytes: std::array::from_fn(byte) })
    }
}

impl Sweep<'_> {
    /// The elements of the source that are read.
    pub fn reach(&self) -> Range<usize> {
        let [start, end] =
            if let Manner::Sliding { inside, .. } = self.manner { inside } else { [0, self.pixels] };
        let places = |pixel: usize| {
            self.taps
                .iter()
                .filter(move |_| start < end)
                .map(move |tap| tap.get().wrapping_add(pixel * self.step))
        };
        places(start).min().unwrap_or(0)
            ..places(end.saturating_sub(1)).max().map_or(0, |last| last + self.channels)
    }
}

pub type Sweeper = fn(Level, &Sweep);

pub fn sweep<W: Widen, R: Reducer<W::To>>(level: Level, sweep: &Sweep) {
    if vectorized!(level, |simd| Pass::<_, W, R>::new(simd, sweep).run()) {
        redo_nans::<W, R>(level, sweep);
    }
}

/// Sweeps again, in the plainest way and minding NaNs.
#[cold]
fn redo_nans<W: Widen, R: Reducer<W::To>>(level: Level, sweep: &Sweep) {
    let (to, from) = (cast::<u8, W::To>(sweep.to), cast::<u8, W::From>(sweep.from));
    let (width, [start, end], padding) = match sweep.manner {
        Manner::Sliding { width, inside, padding } => (width, inside, padding),
        _ => (1, [0, sweep.pixels], sweep.start),
    };
    vectorized!(level, |simd| for pixel in 0..if R::MINDS_NAN { sweep.pixels } else { 0 } {
        for channel in simd.steps::<W::To>(sweep.channels) {
            let mut total = simd.splat(lane_of::<W::To>(sweep.start));
            for tap in sweep.taps {
                for column in pixel..pixel + width {
                    let term = match (start..end).contains(&column) {
                        true => W::load(simd, from, tap.get().wrapping_add(column * sweep.step + channel)),
                        false => simd.splat(lane_of::<W::To>(padding)),
                    };
                    total = combine::<_, W::To, R>(simd, total, term);
                }
            }
            simd.store_first(to, pixel * sweep.pitch + channel, sweep.channels - channel, total);
        }
    })
}

#[inline(always)]
fn combine<S: Isa, T: Lane, R: Reducer<T>>(_: S, a: Vector<S, T>, b: Vector<S, T>) -> Vector<S, T> {
    R::combine::<S>(a, b)
}

/// A sweep that takes every element for a number, and looks out for those that are not.
struct Pass<'a, S: Isa, W: Widen, R> {
    simd: S,
    sweep: Sweep<'a>,
    to: &'a [Cell<W::To>],
    from: &'a [Cell<W::From>],
    start: Vector<S, W::To>,
    probes: [Vector<S, W::To>; GROUP],
    reducer: PhantomData<R>,
}

impl<'a, S: Isa, W: Widen, R: Reducer<W::To>> Pass<'a, S, W, R> {
    #[inline(always)]
    fn new(simd: S, &sweep: &Sweep<'a>) -> Self {
        let (to, from, start) = (cast(sweep.to), cast(sweep.from), simd.splat(lane_of::<W::To>(sweep.start)));
        let probes = [R::probe::<S>(simd.splat(W::To::default()), start); GROUP];
        Self { simd, sweep, to, from, start, probes, reducer: PhantomData }
    }

    /// Gives whether it met a NaN that matters.
    #[inline(always)]
    fn run(mut self) -> bool {
        let Sweep { pixels, channels, step, factors, manner, .. } = self.sweep;
        let group = GROUP * self.simd.lanes::<W::To>();
        match manner {
            Manner::Sliding { width, inside: [start, end], padding } => {
                self.slide(width, start..end, padding)
            }
            _ if pixels == 1 || (step == channels && factors.len() <= 1) => {
                self.along_runs(1, pixels * channels)
            }
            Manner::Picking(picks) if factors.len() <= 1 => self.pick(picks),
            _ if pixels < GROUP || channels.next_multiple_of(group) * 4 <= channels * 5 => {
                self.along_runs(pixels, channels)
            }
            _ => self.across_pixels(),
        }
        let [a, b, c, d] = self.probes;
        R::MINDS_NAN && !(a.simd_eq(a) & b.simd_eq(b) & c.simd_eq(c) & d.simd_eq(d)).all_true()
    }

    /// `N` vectors that start `step` apart, each combined into `totals` for every one of `taps`.
    #[inline(always)]
    fn add<const N: usize>(
        &mut self,
        mut totals: [Vector<S, W::To>; N],
        taps: &[Cell<usize>],
        at: usize,
        step: usize,
    ) -> [Vector<S, W::To>; N] {
        for tap in taps {
            let terms = self.load::<N>(tap.get() + at, step);
            unrolled!(index in N, totals[index] = R::combine_numbers::<S>(totals[index], terms[index]));
        }
        totals
    }

    #[inline(always)]
    fn load<const N: usize>(&mut self, at: usize, step: usize) -> [Vector<S, W::To>; N] {
        let terms = W::load_strided::<S, N>(self.simd, self.from, at, step);
        unrolled!(index in N, self.probes[index % GROUP] = R::probe::<S>(self.probes[index % GROUP], terms[index]));
        terms
    }

    #[inline(always)]
    fn fetch<const N: usize>(&self, at: usize, step: usize) {
        let (taps, (count, distance)) = (self.sweep.taps, self.sweep.fetched);
        for tap in taps.iter().rev().take(count) {
            let first = self.from.as_ptr().wrapping_add(tap.get() + at + distance);
            unrolled!(index in N, self.simd.prefetch(first.wrapping_add(index * step)));
        }
    }

    #[inline(always)]
    fn scaled(&self, total: Vector<S, W::To>, pixel: usize) -> Vector<S, W::To> {
        match self.sweep.factors.get(pixel).or(self.sweep.factors.first()) {
            Some(factor) if !R::MINDS_NAN && size_of::<W::To>() == 4 => {
                (total.bitcast::<S::f32s>() * factor.get()).bitcast()
            }
            _ => total,
        }
    }

    #[inline(always)]
    fn along_runs(&mut self, runs: usize, len: usize) {
        let (simd, lanes) = (self.simd, self.simd.lanes::<W::To>());
        for run in 0..runs {
            for first in Steps::new(len, GROUP * lanes) {
                let (from, to) = (run * self.sweep.step + first, run * len + first);
                self.fetch::<GROUP>(from, lanes);
                let mut totals = self.add([self.start; GROUP], self.sweep.taps, from, lanes);
                unrolled!(index in GROUP, totals[index] = self.scaled(totals[index], run));
                if first + GROUP * lanes <= len {
                    simd.store_strided(self.to, to, lanes, &totals);
                    continue;
                }
                unrolled!(index in GROUP, if first + index * lanes < len {
                    simd.store_first(self.to, to + index * lanes, len - first - index * lanes, totals[index]);
                });
            }
        }
    }

    /// Stores what `make` gives for the same vector of channels in `N` pixels, from the first of each.
    /// The last pixels and the last channels overlap those before them.
    #[inline(always)]
    fn for_pixels<const N: usize>(
        &mut self,
        mut make: impl FnMut(&mut Self, usize, usize) -> [Vector<S, W::To>; N],
    ) {
        let (simd, Sweep { pixels, channels, pitch, .. }) = (self.simd, self.sweep);
        let lanes = simd.lanes::<W::To>();
        for first in Steps::new(pixels, N) {
            let first = first.min(pixels - N);
            for channel in simd.steps::<W::To>(channels) {
                let channel = channel.min(channels.saturating_sub(lanes));
                let (mut totals, to) = (make(self, first, channel), first * pitch + channel);
                if !self.sweep.factors.is_empty() {
                    unrolled!(index in N, totals[index] = self.scaled(totals[index], first + index));
                }
                match channels >= lanes {
                    true => simd.store_strided(self.to, to, pitch, &totals),
                    false => {
                        unrolled!(index in N, simd.store_at_most(self.to, to + index * pitch, channels, totals[index]))
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn across_pixels(&mut self) {
        let Sweep { taps, step, .. } = self.sweep;
        self.for_pixels(
            #[inline(always)]
            |pass, first, channel| {
                let at = first * step + channel;
                pass.fetch::<GROUP>(at, step);
                pass.add([pass.start; GROUP], taps, at, step)
            },
        );
    }

    #[inline(always)]
    fn slide(&mut self, width: usize, inside: Range<usize>, padding: Scalar) {
        let (simd, Sweep { taps, step, channels, .. }, join) =
            (self.simd, self.sweep, R::combine_numbers::<S>);
        let (first_inside, last) =
            (taps[0].get().wrapping_add(inside.start * step), channels.saturating_sub(simd.lanes::<W::To>()));
        let strip = Strip::of_pixels(simd, [self.from], [first_inside], [step, inside.len(), last]);
        let padding = simd.splat(lane_of::<W::To>(padding));
        self.for_pixels(
            #[inline(always)]
            |pass, first, channel| {
                let (first, mut probes) = (first as isize - inside.start as isize, pass.probes);
                macro_rules! pixel {
                    ($index:expr) => {{
                        let mut pixel = padding;
                        if let Some([narrow]) = strip.channels($index, channel) {
                            pixel = W::widen(simd, narrow);
                        }
                        probes = [probes[1], probes[2], probes[3], R::probe::<S>(probes[0], pixel)];
                        pixel
                    }};
                }
                let (mut before, mut after, mut shared) = ([padding; 3], [padding; 3], pass.start);
                unrolled!(index in 3, before[index] = pixel!((first + index as isize) as usize));
                let middle =
                    [3, width].map(|index| ((first + index as isize).max(0) as usize).min(inside.len()));
                let mut index = middle[0];

                unrolled!(index in 3, after[index] = pixel!((first + (width + index) as isize) as usize));
                while index + 4 <= middle[1] {
                    let four = [pixel!(index), pixel!(index + 1), pixel!(index + 2), pixel!(index + 3)];
                    shared = join(shared, join(join(four[0], four[1]), join(four[2], four[3])));
                    index += 4;
                }
                unrolled!(offset in 3, if index + offset < middle[1] {
                    shared = join(shared, pixel!(index + offset));
                });
                pass.probes = probes;
                let ([a, b, c], [x, y, z]) = (before, after);
                let (c, xy) = (join(c, shared), join(x, y));
                let bc = join(b, c);
                [join(a, bc), join(bc, x), join(c, xy), join(join(shared, z), xy)]
            },
        );
    }

    #[inline(always)]
    fn pick(&mut self, picks: &Picks) {
        let (simd, Sweep { taps, pixels, channels, step, .. }) = (self.simd, self.sweep);
        let (lanes, indices) = (simd.lanes::<W::To>(), simd.load(&picks.bytes[..], 0));
        for first in Steps::new(pixels, picks.pixels) {
            self.fetch::<2>(first * step, lanes);
            let [low, high] = self.add([self.start; 2], taps, first * step, lanes);
            // What spills into the next pixels is overwritten by them.
            let picked = self.scaled(low.concat_swizzle_dyn(high, indices), 0);
            simd.store_first(self.to, first * channels, (pixels - first) * channels, picked);
        }
    }
}
