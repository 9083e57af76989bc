//! The usual small windows in one pass: a patch of two rows of results stays in registers, and shares its loads.

use std::cell::Cell;
use std::ops::Range;

use tensel_core::scalar::Scalar;

use crate::memory::cast;
use crate::simd::reducer::Reducer;
use crate::simd::rescale::Output;
use crate::simd::strip::Strip;
use crate::simd::widen::Widen;
use crate::simd::*;

/// The rows of a patch, and the most pixels along it.
pub const HEIGHT: usize = 2;
pub const WIDTH: usize = 4;

/// A square window and its stride.
#[derive(Clone, Copy)]
pub enum Square {
    ThreeByOne,
    ThreeByTwo,
    TwoByTwo,
}

impl Square {
    pub fn new(side: usize, stride: usize) -> Option<Self> {
        match (side, stride) {
            (3, 1) => Some(Self::ThreeByOne),
            (3, 2) => Some(Self::ThreeByTwo),
            (2, 2) => Some(Self::TwoByTwo),
            _ => None,
        }
    }
}

/// Some rows of the result, and what lies under them.
pub struct Band<'a> {
    pub square: Square,
    /// It starts with the first pixel that is inside.
    pub image: &'a [Cell<u8>],
    /// The elements from row to row and from pixel to pixel, and the rows and pixels that are inside the image.
    pub steps: [usize; 2],
    pub inside: [Range<usize>; 2],
    /// A row of what is outside, and a whole column of a window of that, combined.
    pub padding: &'a [Cell<u8>],
    pub padded_column: Scalar,

    /// Where the even and the odd rows go, if each is `to_step` bytes after the one before.
    pub to: [&'a [Cell<u8>]; HEIGHT],
    pub to_step: usize,
    pub rows: usize,
    pub pixels: usize,
    pub channels: usize,
    /// If sums are multiplied: the bits of each pixel's factor, and the step from row to row.
    pub factors: Option<(&'a [Cell<u32>], usize)>,
    /// How many pixels ahead the image is fetched, if at all.
    pub ahead: usize,
    /// What makes bytes of words that have been multiplied.
    pub output: Option<Output>,
}

/// Gives whether it met a NaN that matters, which leaves the results to be made again.
pub type Patcher = fn(Level, &Band) -> bool;

pub fn patches<W: Widen, R: Reducer<W::To>>(level: Level, band: &Band) -> bool {
    match band.square {
        Square::ThreeByOne => vectorized!(level, |simd| walk::<_, W, R, 4, 1, WIDTH>(simd, band)),
        Square::ThreeByTwo => vectorized!(level, |simd| walk::<_, W, R, 5, 2, 2>(simd, band)),
        Square::TwoByTwo => vectorized!(level, |simd| walk::<_, W, R, 4, 2, 2>(simd, band)),
    }
}

/// The last pixels and the last channels overlap those before them.
#[inline(always)]
fn walk<S: Isa, W: Widen, R: Reducer<W::To>, const ROWS: usize, const STRIDE: usize, const PIXELS: usize>(
    simd: S,
    band: &Band,
) -> bool {
    let (&Band { steps, inside: [ref rows, ref columns], pixels, channels, .. }, join) =
        (band, R::combine_numbers::<S>);
    let (last, is_three) = (channels.saturating_sub(simd.lanes::<W::To>()), ROWS - STRIDE == 3);
    let outside = simd.splat(lane_of::<W::To>(band.padded_column));
    let mut probes = [R::probe::<S>(simd.splat(W::To::default()), outside); ROWS];
    for top in Steps::new(band.rows, HEIGHT) {
        let (mut memories, mut starts) = ([cast::<u8, W::From>(band.padding); ROWS], [0; ROWS]);
        unrolled!(y in ROWS, if rows.contains(&(top * STRIDE + y)) {
            (memories[y], starts[y]) = (cast(band.image), (top * STRIDE + y - rows.start) * steps[0]);
        });
        let (strip, mut to) =
            (Strip::of_pixels(simd, memories, starts, [steps[1], columns.len(), last]), [None; HEIGHT]);
        unrolled!(y in HEIGHT, if top + y < band.rows {
            let factors = band.factors.map(|(factors, step)| &factors[(top + y) * step..][..pixels]);
            to[y] = Some((&band.to[y][(top + y) * band.to_step..], factors));
        });
        for first in Steps::new(pixels, PIXELS) {
            let first = first.min(pixels - PIXELS);
            for channel in simd.steps::<W::To>(channels) {
                let (channel, mut combined) = (channel.min(last), [[outside; 6]; HEIGHT]);
                if band.ahead > 0 {
                    unrolled!(x in PIXELS * STRIDE, strip.fetch(ROWS - 2 * STRIDE, first * STRIDE + x + band.ahead, channel));
                }
                unrolled!(x in PIXELS * STRIDE + ROWS - 2 * STRIDE, if let Some(narrow) = strip.channels((first * STRIDE + x).wrapping_sub(columns.start), channel) {
                    let mut column = [outside; 5];
                    unrolled!(y in ROWS, column[y] = W::widen(simd, narrow[y]));
                    unrolled!(y in ROWS, probes[y] = R::probe::<S>(probes[y], column[y]));
                    let [a, b, c, d, e] = column;
                    (combined[0][x], combined[1][x]) = match (STRIDE, is_three) {
                        (1, _) => (join(a, join(b, c)), join(join(b, c), d)),
                        (_, true) => (join(join(a, b), c), join(join(d, e), c)),
                        _ => (join(a, b), join(c, d)),
                    };
                });
                unrolled!(y in HEIGHT, if let Some((to, factors)) = to[y] {
                    let mut totals = [outside; PIXELS];
                    unrolled!(pixel in PIXELS, {
                        let window = &combined[y][pixel * STRIDE..];
                        totals[pixel] = if is_three { join(join(window[0], window[1]), window[2]) } else { join(window[0], window[1]) };
                    });
                    finish::<S, W, PIXELS>(simd, band, totals, (to, first * channels + channel), factors.map(|factors| &factors[first..][..PIXELS]));
                });
            }
        }
    }
    let mut are_numbers = true;
    unrolled!(y in ROWS, are_numbers &= probes[y].simd_eq(probes[y]).all_true());
    R::MINDS_NAN && !are_numbers
}

#[inline(always)]
fn finish<S: Isa, W: Widen, const PIXELS: usize>(
    simd: S,
    band: &Band,
    mut totals: [Vector<S, W::To>; PIXELS],
    (to, at): (&[Cell<u8>], usize),
    factors: Option<&[Cell<u32>]>,
) {
    let (channels, lanes) = (band.channels, simd.lanes::<W::To>());
    match (factors, band.output) {
        (Some(factors), Some(Output { zero_point, least, greatest }))
            if size_of::<W::From>() < size_of::<W::To>() && size_of::<W::To>() == 2 =>
        {
            return unrolled!(pixel in PIXELS, {
                let [fraction, offset] = bytemuck::cast::<_, [i16; 2]>(factors[pixel].get());
                let scaled = simd.multiply_fractions(totals[pixel].bitcast::<S::i16s>() - offset, simd.splat(fraction));
                let words = (scaled + zero_point as i16).max(least as i16).min(greatest as i16);
                simd.store_first(to, at + pixel * channels, channels.min(lanes), words.narrow(words).bitcast());
            });
        }
        (Some(factors), _) if size_of::<W::To>() == 4 => unrolled!(pixel in PIXELS, {
            totals[pixel] = (totals[pixel].bitcast::<S::f32s>() * f32::from_bits(factors[pixel].get())).bitcast();
        }),
        _ => {}
    }
    match channels >= lanes {
        true => simd.store_strided(cast::<u8, W::To>(to), at, channels, &totals),
        false => {
            unrolled!(pixel in PIXELS, simd.store_at_most(cast::<u8, W::To>(to), at + pixel * channels, channels, totals[pixel]))
        }
    }
}
