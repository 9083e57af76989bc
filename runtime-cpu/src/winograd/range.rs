//! Finds the values that Winograd's transforms would spread beyond the windows that hold them.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::launch::Launch;
use crate::simd::*;
use crate::team::Team;

/// Smaller magnitudes stay far from overflow in the transforms.
const LIMIT: f32 = 1e18;
const CHUNK: usize = 4096;

/// Whether one of the first `len` elements of an operand is NaN, infinite or huge.
pub fn has_extremes(launch: &Launch, team: &mut Team, operand: usize, len: usize) -> bool {
    let found = AtomicBool::new(false);
    team.run(len.div_ceil(CHUNK), len / 4, &|_, tasks| {
        let bits = &launch.operand::<u32>(operand)[..len];
        for chunks in tasks {
            let part = &bits[chunks.start * CHUNK..len.min(chunks.end * CHUNK)];
            let largest = vectorized!(launch.level, |_simd| largest_magnitude(part));
            found.fetch_or(largest >= LIMIT.to_bits(), Relaxed);
        }
    });
    found.into_inner()
}

#[inline(always)]
fn largest_magnitude(bits: &[Cell<u32>]) -> u32 {
    let mut largest = 0;
    for value in bits {
        largest = largest.max(value.get() & (u32::MAX >> 1));
    }
    largest
}
