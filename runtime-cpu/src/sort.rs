//! A stable radix sort, least significant digit first.

use std::cell::Cell;
use std::ops::Range;

use tensel_core::Result;

use crate::launch::{Launch, Method};
use crate::memory::Buffer;
use crate::simd::{Isa, baseline};
use crate::team::{self, Team};

/// With more buckets than this allows, the lines being filled no longer fit the cache.
const WIDEST_DIGIT: u32 = 11;
const SHORTEST_CHUNK: usize = 1 << 13;

pub struct Sort {
    len: usize,
    passes: u32,
    digit_bits: u32,
    chunks: usize,
    /// For each chunk and digit: how many keys have it, and then where the next one goes.
    buckets: Buffer,
    /// Keys and origins, for the passes that cannot end in the results.
    spare: [Buffer; 2],
}

impl Sort {
    pub fn new(len: usize, bound: u32) -> Result<Self> {
        let bits = (u32::BITS - bound.saturating_sub(1).leading_zeros()).max(1);
        let passes = bits.div_ceil(WIDEST_DIGIT.min(len.max(16).ilog2()));
        let (digit_bits, chunks) = (bits.div_ceil(passes), (len / SHORTEST_CHUNK).clamp(1, team::threads()));
        let spare = || Buffer::of::<u32>(if passes > 1 { len } else { 0 });
        let buckets = Buffer::of::<u32>(chunks << digit_bits)?;
        Ok(Self { len, passes, digit_bits, chunks, buckets, spare: [spare()?, spare()?] })
    }

    fn chunk(&self, chunk: usize) -> (Range<usize>, &[Cell<u32>]) {
        let len = self.len.div_ceil(self.chunks);
        let buckets = &self.buckets.cells()[chunk << self.digit_bits..][..1 << self.digit_bits];
        (chunk * len..self.len.min((chunk + 1) * len), buckets)
    }
}

impl Method for Sort {
    fn name(&self) -> &'static str {
        "radix sort"
    }

    fn needs_slack(&self, _: usize) -> bool {
        false
    }

    fn run(&self, launch: &Launch, team: &mut Team) {
        let pairs = [[launch.buffers[1], launch.buffers[2]], self.spare.each_ref()];
        for pass in 0..self.passes {
            let to = (self.passes - 1 - pass) as usize % 2;
            let ([sorted_keys, sorted_origins], [keys, origins]) = (pairs[to], pairs[1 - to]);
            let keys = if pass == 0 { launch.buffers[0] } else { keys };
            let (shift, mask) = (pass * self.digit_bits, (1 << self.digit_bits) - 1);
            team.run(self.chunks, self.len * 2, &|_, tasks| {
                for (range, counts) in tasks.flatten().map(|chunk| self.chunk(chunk)) {
                    counts.iter().for_each(|count| count.set(0));
                    for key in &keys.cells::<u32>()[range] {
                        counts[(key.get() >> shift & mask) as usize].update(|count| count + 1);
                    }
                }
            });
            let (buckets, mut next) = (self.buckets.cells::<u32>(), 0);
            for digit in 0..=mask as usize {
                (0..self.chunks)
                    .for_each(|chunk| next += buckets[(chunk << self.digit_bits) + digit].replace(next));
            }
            team.run(self.chunks, self.len * 4, &|_, tasks| {
                let (sorted_keys, sorted_origins, origins) =
                    (sorted_keys.cells::<u32>(), sorted_origins.cells(), origins.cells());
                for (range, places) in tasks.flatten().map(|chunk| self.chunk(chunk)) {
                    for (index, key) in range.clone().zip(&keys.cells::<u32>()[range]) {
                        let (key, origin) =
                            (key.get(), if pass == 0 { index as u32 } else { origins[index].get() });
                        let next = &places[(key >> shift & mask) as usize];
                        let place = next.replace(next.get() + 1) as usize;
                        // There are too many buckets for the processor to see where each is going.
                        for list in [sorted_keys, sorted_origins] {
                            baseline().prefetch(list.as_ptr().wrapping_add(place + 32));
                        }
                        sorted_keys[place].set(key);
                        sorted_origins[place].set(origin);
                    }
                }
            });
        }
    }
}
