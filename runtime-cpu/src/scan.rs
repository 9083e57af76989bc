//! Prefix sums: the total of each chunk, then each chunk from the sum of those before it.

use std::cell::Cell;

use tensel_core::Result;

use crate::launch::{Launch, Method};
use crate::memory::Buffer;
use crate::simd::*;
use crate::team::Team;

const CHUNK: usize = 1 << 15;

pub struct Scan {
    len: usize,
    totals: Buffer,
}

impl Scan {
    pub fn new(len: usize) -> Result<Self> {
        Ok(Self { len, totals: Buffer::of::<i32>(len.div_ceil(CHUNK))? })
    }
}

impl Method for Scan {
    fn name(&self) -> &'static str {
        "scan"
    }

    fn run(&self, launch: &Launch, team: &mut Team) {
        let chunks = self.len.div_ceil(CHUNK);
        team.run(chunks.saturating_sub(1), self.len / 8, &|_, tasks| {
            for chunk in tasks.flatten() {
                let counts = &launch.operand::<i32>(0)[chunk * CHUNK..][..CHUNK];
                let total =
                    vectorized!(launch.level, |_| counts.iter().fold(0, |sum, x| x.get().wrapping_add(sum)));
                self.totals.cells()[chunk + 1].set(total);
            }
        });
        for pair in self.totals.cells::<i32>()[..chunks].windows(2) {
            pair[1].set(pair[1].get().wrapping_add(pair[0].get()));
        }
        launch.operand(1)[0].set(0_i32);
        team.run(chunks, self.len / 3, &|_, tasks| {
            for chunk in tasks.flatten() {
                let (start, before) = (chunk * CHUNK, self.totals.cells()[chunk].get());
                let (counts, sums) = (&launch.operand(0)[start..], &launch.operand(1)[start + 1..]);
                vectorized!(launch.level, |simd| accumulate(
                    simd,
                    sums,
                    counts,
                    CHUNK.min(self.len - start),
                    before
                ));
            }
        });
    }
}

/// Sets each of `len` sums to `before` plus the counts up to and including its own.
#[inline(always)]
fn accumulate<S: Isa>(simd: S, sums: &[Cell<i32>], counts: &[Cell<i32>], len: usize, mut before: i32) {
    let lanes = simd.lanes::<i32>();
    for at in simd.steps::<i32>(len) {
        let mut running = simd.load(counts, at);
        macro_rules! doublings {
            ($($distance:literal),*) => {$(
                if $distance < lanes {
                    running += running.shift_elements_right::<$distance>(0);
                }
            )*};
        }
        doublings!(1, 2, 4, 8);
        simd.store_first(sums, at, len - at, running + before);
        before = before.wrapping_add(running[lanes - 1]);
    }
}
