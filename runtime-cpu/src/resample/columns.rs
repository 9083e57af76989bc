//! Resamples one row along its length, from tables.
//!
//! Pixels with many channels are read as whole vectors. With few, a vector of results is shuffled out of
//! two vectors of the source, however the pixels fall.

use std::cell::Cell;
use std::ops::Range;

use tensel_core::kernel::{Interpolation, ResampledAxis};
use tensel_core::scalar::ScalarType;

use crate::memory::cast;
use crate::simd::strip::Strip;
use crate::simd::*;

/// How many elements ahead the source of narrow pixels is fetched.
const AHEAD: usize = 384;

/// A type that bilinear samples are computed in.
pub trait Blend: Lane {
    /// Gives the second pixel `weight`, and the first what is left of `whole`.
    fn blend<S: Isa>(
        pixels: [Vector<S, Self>; 2],
        weight: Vector<S, Self>,
        whole: Vector<S, Self>,
    ) -> Vector<S, Self>;
}

impl Blend for f32 {
    #[inline(always)]
    fn blend<S: Isa>([a, b]: [S::f32s; 2], weight: S::f32s, whole: S::f32s) -> S::f32s {
        b.mul_add(weight, a * (whole - weight))
    }
}

impl Blend for i32 {
    #[inline(always)]
    fn blend<S: Isa>([a, b]: [S::i32s; 2], weight: S::i32s, whole: S::i32s) -> S::i32s {
        b * weight + a * (whole - weight)
    }
}

/// The places of the two pixels that a result lies between, and the bits of the second one's weight.
pub type Taps = ([usize; 2], u32);

/// For the nearest pixel, both places are the same.
pub fn taps(axis: &ResampledAxis, coordinate: i64, interpolation: Interpolation, ty: ScalarType) -> Taps {
    let (total, (mut taps, weight)) = (axis.scale.numerator, axis.taps(coordinate));
    if interpolation == Interpolation::Nearest {
        taps = [taps[usize::from(weight >= (total + 1) / 2)]; 2];
    }
    let bits = if ty.is_float() { (weight as f32 / total as f32).to_bits() } else { weight as u32 };
    (taps.map(|tap| (tap as i64 * axis.source.stride) as usize), bits)
}

/// The bits of the sum of both weights.
pub fn whole(axis: &ResampledAxis, ty: ScalarType) -> u32 {
    if ty.is_float() { 1_f32.to_bits() } else { axis.scale.numerator as u32 }
}

/// How some consecutive pixels of a row are made. For the nearest pixel, the elements here are bytes.
pub struct Columns {
    /// The elements of the source row that are read. Places here count from its start.
    pub reach: Range<usize>,

    last_tap: usize,
    channels: usize,
    len: usize,
    whole: u32,
    /// If pixels are read whole.
    pixels: Vec<Taps>,
    /// Otherwise, for each vector: where its results and its source start, and a table of its lanes. That
    /// has an index into the source, or for a blend, both indices and then the weights.
    vectors: Vec<[u32; 2]>,
    lanes: Vec<u8>,
}

impl Columns {
    pub fn new(
        level: Level,
        axis: &ResampledAxis,
        coordinates: impl Iterator<Item = i64>,
        channels: usize,
        interpolation: Interpolation,
        ty: ScalarType,
    ) -> Self {
        let is_nearest = interpolation == Interpolation::Nearest;
        let mut pixels: Vec<Taps> = coordinates.map(|x| taps(axis, x, interpolation, ty)).collect();
        let places = || pixels.iter().flat_map(|(taps, _)| *taps);
        let reach = places().min().unwrap_or(0)..places().max().unwrap_or(0) + channels;
        let (unit, lanes) =
            if is_nearest { (ty.size(), level.vector_bytes()) } else { (1, level.vector_bytes() / 4) };
        pixels.iter_mut().for_each(|(taps, _)| *taps = taps.map(|tap| (tap - reach.start) * unit));
        let channels = channels * unit;
        let is_narrow = 2 * channels <= lanes && axis.source.stride as usize * unit < lanes;
        let (len, whole) = (pixels.len() * channels, whole(axis, ty));
        let mut columns = Self {
            last_tap: reach.len() * unit - channels,
            reach,
            channels,
            len,
            whole,
            pixels,
            vectors: Vec::new(),
            lanes: Vec::new(),
        };
        if is_narrow {
            columns.plan_shuffles(lanes, is_nearest);
        }
        columns
    }

    /// Gives each vector as many results as come from two vectors of the source.
    fn plan_shuffles(&mut self, lanes: usize, is_nearest: bool) {
        let (pixels, channels) = (std::mem::take(&mut self.pixels), self.channels);
        let elements = pixels
            .iter()
            .flat_map(|(taps, weight)| (0..channels).map(move |c| (taps.map(|tap| tap + c), *weight)));
        let (elements, mut first): (Vec<_>, _) = (elements.collect(), 0);
        while first < elements.len() {
            let ([mut low, mut high], mut count) = (elements[first].0, 0);
            for ([a, b], _) in elements[first..].iter().take(lanes) {
                if high.max(*b) - low.min(*a) >= 2 * lanes {
                    break;
                }
                (low, high, count) = (low.min(*a), high.max(*b), count + 1);
            }
            let lanes = (0..lanes).map(|lane| elements[first + lane.min(count - 1)]);
            if is_nearest {
                self.lanes.extend(lanes.map(|([tap, _], _)| (tap - low) as u8));
            } else {
                let indices = lanes.clone().map(|([a, b], _)| (a - low) as u32 | ((b - low) as u32) << 16);
                self.lanes.extend(indices.chain(lanes.map(|(_, weight)| weight)).flat_map(u32::to_ne_bytes));
            }
            self.vectors.push([first as u32, low as u32]);
            first += count;
        }
    }

    /// Whether pixels are stored as whole vectors without much overlap.
    pub fn are_wide(&self, level: Level) -> bool {
        let lanes = level.vector_bytes() / 4;
        !self.pixels.is_empty() && (self.channels >= 2 * lanes || self.channels == lanes)
    }

    /// Stores what `make` gives for the same channels of a pixel's taps in each row of the source, with its weight.
    /// The last channels overlap those before them.
    #[inline(always)]
    fn for_pixels<S: Isa, T: Lane, const FROM: usize, const TO: usize>(
        &self,
        simd: S,
        to: [&[Cell<T>]; TO],
        from: [&[Cell<T>]; FROM],
        make: impl Fn([[Vector<S, T>; FROM]; 2], u32) -> [Vector<S, T>; TO],
    ) {
        let (channels, lanes) = (self.channels, simd.lanes::<T>());
        let (last, mut to) = (channels.saturating_sub(lanes), to);
        unrolled!(row in TO, to[row] = &to[row][..self.len]);
        let strip = Strip::of_pixels(simd, from, [0; FROM], [1, self.last_tap + 1, last]);
        for (pixel, &([left, right], weight)) in self.pixels.iter().enumerate() {
            macro_rules! results {
                ($channel:expr) => {
                    match (strip.channels(left, $channel), strip.channels(right, $channel)) {
                        (Some(left), Some(right)) => make([left, right], weight),
                        _ => unreachable!("the strip ends with the last tap"),
                    }
                };
            }
            let (first, ending) = (pixel * channels, results!(last));
            if last == 0 {
                // A narrow pixel spills into the next, which is stored later.
                unrolled!(row in TO, simd.store_first(to[row], first, self.len - first, ending[row]));
                continue;
            }
            for channel in simd.steps::<T>(last) {
                let results = results!(channel);
                unrolled!(row in TO, simd.store(to[row], first + channel, results[row]));
            }
            unrolled!(row in TO, simd.store(to[row], first + last, ending[row]));
        }
    }

    /// Makes rows that are alike, of the nearest pixels.
    #[inline(always)]
    pub fn copy<S: Isa, const TO: usize>(&self, simd: S, to: [&[Cell<u8>]; TO], from: &[Cell<u8>]) {
        let (lanes, len) = (simd.lanes::<u8>(), self.len);
        if !self.pixels.is_empty() {
            return self.for_pixels(
                simd,
                to,
                [from],
                #[inline(always)]
                |[[pixel], _], _| [pixel; TO],
            );
        }
        for (&[at, start], indices) in self.vectors.iter().zip(self.lanes.chunks_exact(lanes)) {
            let ([low, high], at) = (simd.load_strided(from, start as usize, lanes), at as usize);
            let picked = low.concat_swizzle_dyn(high, simd.load(indices, 0));
            unrolled!(row in TO, simd.store_first(to[row], at, len - at, picked));
        }
    }

    /// Makes rows of wide pixels that lie between two of the source, each with a weight of its own out of `total`.
    #[inline(always)]
    pub fn blend_between<S: Isa, T: Blend, const TO: usize>(
        &self,
        simd: S,
        to: [(&[Cell<u8>], u32); TO],
        from: [&[Cell<u8>]; 2],
        total: u32,
    ) {
        let (across, down) = (simd.splat(self.whole).bitcast(), simd.splat(total).bitcast());
        let (mut rows, mut weights) = ([&[][..]; TO], [down; TO]);
        unrolled!(row in TO, (rows[row], weights[row]) = (cast(to[row].0), simd.splat(to[row].1).bitcast()));
        self.for_pixels(simd, rows, [cast::<u8, T>(from[0]), cast(from[1])], #[inline(always)] |[left, right], weight| {
            let sides = each!(left, right in 2, T::blend::<S>([left, right], simd.splat(weight).bitcast(), across));
            each!(weights in TO, T::blend::<S>(sides, weights, down))
        });
    }

    /// Resamples a row of narrow pixels. `to` has slack.
    #[inline(always)]
    pub fn blend<S: Isa, T: Blend>(&self, simd: S, to: &[Cell<u8>], from: &[Cell<u8>]) {
        let (to, from) = (cast::<u8, T>(to), cast::<u8, T>(from));
        let (bytes, whole) = (simd.lanes::<u8>(), simd.splat(self.whole).bitcast());
        if !self.pixels.is_empty() {
            return self.for_pixels(
                simd,
                [to],
                [from],
                #[inline(always)]
                |[[left], [right]], weight| {
                    [T::blend::<S>([left, right], simd.splat(weight).bitcast(), whole)]
                },
            );
        }
        for (&[at, start], table) in self.vectors.iter().zip(self.lanes.chunks_exact(2 * bytes)) {
            let (window, at) =
                (simd.load_strided(cast::<T, u32>(from), start as usize, bytes / 4), at as usize);
            unrolled!(line in 2, simd.prefetch(from.as_ptr().wrapping_add(start as usize + AHEAD + 16 * line)));
            let indices: S::u32s = simd.load(table, 0).bitcast();
            let pixels = [simd.pick(window, indices).bitcast(), simd.pick(window, indices >> 16).bitcast()];
            simd.store(to, at, T::blend::<S>(pixels, simd.load(table, bytes).bitcast(), whole));
        }
    }
}
