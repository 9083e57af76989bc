//! Combines shifted copies of a row: the step that both passes of a pooling are made of.

use std::cell::Cell;

use tensel_core::scalar::{BinaryOp, Cast, Scalar, ScalarType};

use crate::memory::cast;
use crate::simd::reducer::{Greatest, GreatestNumber, Least, Reducer, Sum, combine_all};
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
    /// What each pixel of a sum of `f32` is multiplied by: nothing, one factor for all, or one each.
    pub factors: &'a [Cell<f32>],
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
    vectorized!(level, |simd| run::<_, W, R>(simd, *sweep))
}

#[inline(always)]
fn run<S: Isa, W: Widen, R: Reducer<W::To>>(simd: S, sweep: Sweep) {
    let (to, from, lanes) =
        (cast::<u8, W::To>(sweep.to), cast::<u8, W::From>(sweep.from), simd.lanes::<W::To>());
    let (start, len) = (simd.splat(lane_of::<W::To>(sweep.start)), sweep.pixels * sweep.channels);
    macro_rules! combined {
        ($at:expr, $step:expr) => {
            combine_all::<S, W::To, R, GROUP>(
                start,
                sweep.taps.len(),
                #[inline(always)]
                |tap| W::load_strided(simd, from, sweep.taps[tap].get() + $at, $step),
            )
        };
    }
    macro_rules! scaled {
        ($total:expr, $pixel:expr) => {
            match sweep.factors.get($pixel).or(sweep.factors.first()) {
                Some(factor) => ($total.bitcast::<S::f32s>() * factor.get()).bitcast(),
                None => $total,
            }
        };
    }
    let is_one_run = sweep.pixels == 1 || (sweep.step == sweep.channels && sweep.factors.len() <= 1);
    if is_one_run || sweep.channels.next_multiple_of(GROUP * lanes) * 4 <= sweep.channels * 5 {
        let (runs, len) = if is_one_run { (1, len) } else { (sweep.pixels, sweep.channels) };
        for run in 0..runs {
            for first in Steps::new(len, GROUP * lanes) {
                let mut totals = combined!(run * sweep.step + first, lanes);
                unrolled!(index in GROUP, totals[index] = scaled!(totals[index], run));
                if first + GROUP * lanes <= len {
                    simd.store_strided(to, run * len + first, lanes, &totals);
                    continue;
                }
                unrolled!(index in GROUP, if first + index * lanes < len {
                    simd.store_first(to, run * len + first + index * lanes, len - first - index * lanes, totals[index]);
                });
            }
        }
        return;
    }
    // The last group overlaps the one before it, and too few pixels for a group go one by one.
    let (group, step) = if sweep.pixels >= GROUP { (GROUP, sweep.step) } else { (1, 0) };
    for first in Steps::new(sweep.pixels, group) {
        let first = first.min(sweep.pixels - group);
        for channel in simd.steps::<W::To>(sweep.channels) {
            let totals = combined!(first * sweep.step + channel, step);
            unrolled!(index in GROUP, if index < group {
                let at = (first + index) * sweep.channels + channel;
                // A narrow pixel may spill into the next ones, which are stored after it.
                let count = if sweep.channels < lanes { len - at } else { sweep.channels - channel };
                simd.store_first(to, at, count, scaled!(totals[index], first + index));
            });
        }
    }
}
