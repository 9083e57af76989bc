//! Combines shifted copies of a row: the step that both passes of a pooling are made of.

use std::cell::Cell;
use std::marker::PhantomData;

use tensel_core::scalar::{BinaryOp, Cast, Scalar, ScalarType};

use crate::memory::{LINE, cast};
use crate::simd::reducer::{Greatest, GreatestNumber, Least, Reducer, Sum};
use crate::simd::widen::{Bf16, F16, Same, Signed, Widen};
use crate::simd::*;

/// Results are made this many vectors at a time, so that each tap's bookkeeping is shared.
pub const GROUP: usize = 4;

/// `to[pixel * channels + c]` becomes `start` combined with `from[tap + pixel * step + c]` for every tap.
#[derive(Clone, Copy)]
pub struct Sweep<'a> {
    pub to: &'a [Cell<u8>],
    pub from: &'a [Cell<u8>],
    pub taps: &'a [Cell<usize>],
    pub start: Scalar,
    pub pixels: usize,
    pub channels: usize,
    pub step: usize,
    pub manner: Manner<'a>,
    /// What each pixel of a sum of `f32` is multiplied by: nothing, one factor for all, or one each.
    pub factors: &'a [Cell<f32>],
    /// So many of the last taps are fetched this many elements on, ahead of their use.
    pub fetched: (usize, usize),
}

#[derive(Clone, Copy)]
pub enum Manner<'a> {
    Plain,
    /// Each tap stands for `width` neighbouring pixels, and windows share the columns in which they overlap.
    /// The stride is 1, or 2 for a width of 3. There is a tap, a group of pixels and a vector of channels.
    Sliding {
        width: usize,
        stride: usize,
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
    /// The elements that are read from each tap on.
    pub fn reach(&self) -> usize {
        let window = if let Manner::Sliding { width, stride } = self.manner {
            (width - 1) * self.step / stride
        } else {
            0
        };
        (self.pixels - 1) * self.step + window + self.channels
    }
}

pub type Sweeper = fn(Level, &Sweep);

/// The kernel that combines up to `taps` elements of type `from`, and the type of its results.
pub fn sweeper(op: BinaryOp, from: ScalarType, cast: Cast, taps: usize) -> Option<(Sweeper, ScalarType)> {
    use BinaryOp::*;
    use ScalarType as T;
    macro_rules! floats {
        ($widen:ty) => {
            match op {
                Add => sweep::<$widen, Sum> as Sweeper,
                Max => sweep::<$widen, Greatest>,
                Min => sweep::<$widen, Least>,
                MaxNumber => sweep::<$widen, GreatestNumber>,
                _ => return None,
            }
        };
    }
    Some(match (from, op) {
        _ if cast != Cast::Signed => return None,
        (T::F32, _) => (floats!(Same<f32>), T::F32),
        (T::F16, _) => (floats!(F16), T::F32),
        (T::BF16, _) => (floats!(Bf16), T::F32),
        (T::I8, Max) => (sweep::<Same<i8>, Greatest>, T::I8),
        (T::I16, Max) => (sweep::<Same<i16>, Greatest>, T::I16),
        (T::I32, Max) => (sweep::<Same<i32>, Greatest>, T::I32),
        (T::I8, Add) if taps <= 256 => (sweep::<Signed<i8, i16>, Sum>, T::I16),
        (T::I8, Add) => (sweep::<Signed<i8, i32>, Sum>, T::I32),
        (T::I16, Add) => (sweep::<Signed<i16, i32>, Sum>, T::I32),
        (T::I32, Add) => (sweep::<Same<i32>, Sum>, T::I32),
        _ => return None,
    })
}

fn sweep<W: Widen, R: Reducer<W::To>>(level: Level, sweep: &Sweep) {
    if vectorized!(level, |simd| Pass::<_, W, R>::new(simd, sweep).run()) {
        redo_nans::<W, R>(level, sweep);
    }
}

/// Sweeps again, in the plainest way and minding NaNs.
#[cold]
fn redo_nans<W: Widen, R: Reducer<W::To>>(level: Level, sweep: &Sweep) {
    let (to, from) = (cast::<u8, W::To>(sweep.to), cast::<u8, W::From>(sweep.from));
    let (width, stride) =
        if let Manner::Sliding { width, stride } = sweep.manner { (width, stride) } else { (1, 1) };
    vectorized!(level, |simd| for pixel in 0..if R::MINDS_NAN { sweep.pixels } else { 0 } {
        for channel in simd.steps::<W::To>(sweep.channels) {
            let mut total = simd.splat(lane_of::<W::To>(sweep.start));
            for tap in sweep.taps {
                for column in pixel * stride..pixel * stride + width {
                    let at = tap.get() + column * (sweep.step / stride) + channel;
                    total = combine::<_, W::To, R>(simd, total, W::load(simd, from, at));
                }
            }
            simd.store_first(to, pixel * sweep.channels + channel, sweep.channels - channel, total);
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
            Manner::Sliding { width, stride: 1 } => self.slide_by_one(width),
            Manner::Sliding { .. } => self.slide_by_two(),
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

    /// `N` columns of a sliding window, without `start`.
    #[inline(always)]
    fn columns<const N: usize>(&mut self, at: usize, step: usize) -> [Vector<S, W::To>; N] {
        let first = self.load(self.sweep.taps[0].get() + at, step);
        // The usual height gets a loop of its own, which is unrolled.
        match &self.sweep.taps[1..] {
            others @ [_, _] => self.add(first, &others[..2], at, step),
            others => self.add(first, others, at, step),
        }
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

    /// Stores what `make` gives for the same vector of channels in `N` pixels, from where the first is read.
    /// The last pixels and the last channels overlap those before them.
    #[inline(always)]
    fn for_pixels<const N: usize>(
        &mut self,
        mut make: impl FnMut(&mut Self, usize) -> [Vector<S, W::To>; N],
    ) {
        let (simd, Sweep { pixels, channels, step, .. }) = (self.simd, self.sweep);
        let lanes = simd.lanes::<W::To>();
        for first in Steps::new(pixels, N) {
            let first = first.min(pixels - N);
            for channel in simd.steps::<W::To>(channels) {
                let channel = channel.min(channels.saturating_sub(lanes));
                let (mut totals, to) = (make(self, first * step + channel), first * channels + channel);
                if !self.sweep.factors.is_empty() {
                    unrolled!(index in N, totals[index] = self.scaled(totals[index], first + index));
                }
                match channels >= lanes {
                    true => simd.store_strided(self.to, to, channels, &totals),
                    false => {
                        unrolled!(index in N, simd.store_at_most(self.to, to + index * channels, channels, totals[index]))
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
            |pass, at| {
                pass.fetch::<GROUP>(at, step);
                pass.add([pass.start; GROUP], taps, at, step)
            },
        );
    }

    #[inline(always)]
    fn slide_by_one(&mut self, width: usize) {
        let (Sweep { taps, step, .. }, join) = (self.sweep, R::combine_numbers::<S>);
        self.for_pixels(
            #[inline(always)]
            |pass, at| {
                pass.fetch::<4>(at, step);
                let ([a, b, c], [x, y, z]) = (pass.columns(at, step), pass.columns(at + width * step, step));
                let mut shared = pass.start;
                for column in 3..width {
                    [shared] = pass.add([shared], taps, at + column * step, 0);
                }
                let (c, xy) = (join(c, shared), join(x, y));
                let bc = join(b, c);
                [join(a, bc), join(bc, x), join(c, xy), join(join(shared, z), xy)]
            },
        );
    }

    #[inline(always)]
    fn slide_by_two(&mut self) {
        let (step, join) = (self.sweep.step / 2, R::combine_numbers::<S>);
        self.for_pixels(
            #[inline(always)]
            |pass, at| {
                pass.fetch::<6>(at, step);
                let (columns, mut totals) = (pass.columns::<7>(at, step), [pass.start; 3]);
                unrolled!(index in 3, {
                    let sides = join(columns[2 * index], columns[2 * index + 2]);
                    totals[index] = join(join(totals[index], columns[2 * index + 1]), sides);
                });
                totals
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
