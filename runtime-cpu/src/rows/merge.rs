//! Unions and intersections. A sorting network merges a vector of each row at a time, so that nothing
//! branches on the coordinates.

use std::ops::Range;

use tensel_core::kernel::Keep;

use super::Matrix;
use crate::launch::{Launch, Method};
use crate::simd::*;
use crate::team::Team;

/// Counts the entries of each row, or `LISTS` them.
pub struct Merge<const LISTS: bool> {
    pub keep: Keep,
    pub rows: usize,
    pub entries: usize,
}

impl<const LISTS: bool> Method for Merge<LISTS> {
    fn name(&self) -> &'static str {
        "merge of rows"
    }

    fn run(&self, launch: &Launch, team: &mut Team) {
        team.run(self.rows, 30 * self.rows + 3 * self.entries, &|_, tasks| {
            for rows in tasks {
                vectorized!(launch.level, |simd| self.merge(simd, launch, rows));
            }
        });
    }
}

/// The lesser half of the lanes of two sorted vectors, in order.
#[inline(always)]
fn least_half<S: Isa>(simd: S, a: S::u32s, b: S::u32s) -> S::u32s {
    let (mut keys, lane) = (a.min(b.reverse()), simd.lane_numbers());
    unrolled!(round in 4, {
        let distance = 8_u32 >> round;
        if (distance as usize) < simd.lanes::<u32>() {
            let partners = simd.pick([keys; 2], lane ^ distance);
            keys = (lane & distance).simd_eq(0).select(keys.min(partners), keys.max(partners));
        }
    });
    keys
}

impl<const LISTS: bool> Merge<LISTS> {
    #[inline(always)]
    fn merge<S: Isa>(&self, simd: S, launch: &Launch, rows: Range<usize>) {
        let ([a, b], lanes) = ([Matrix::at(launch, 0), Matrix::at(launch, 2)], simd.lanes::<u32>());
        let (absent, sizes) = (simd.splat(u32::MAX), launch.operand::<u32>(4));
        let mut lists = [sizes; 3];
        unrolled!(list in 3, if LISTS {
            lists[list] = launch.operand(5 + list);
        });
        for row in rows {
            let (mut left, mut right) = (a.row(row), b.row(row));
            let mut end = if LISTS { sizes[row].get() as usize } else { 0 };
            loop {
                // The low bit of a key tells its side, and puts the left one of a pair first.
                let keys = least_half(
                    simd,
                    simd.first::<u32>(left.len()).select(simd.load(a.coordinates, left.start) << 1, absent),
                    simd.first::<u32>(right.len())
                        .select(simd.load(b.coordinates, right.start) << 1 | 1, absent),
                );
                let (coordinates, is_left, remaining) =
                    (keys >> 1, (keys & 1).simd_eq(0), left.len() + right.len());
                let opens_pair = is_left & coordinates.simd_eq(coordinates.rotate_elements_left::<1>());
                // The last lane waits for the next round, unless it is known not to open a pair.
                let (pairs, lefts) = (opens_pair.to_bitmask(), is_left.to_bitmask());
                let taken =
                    if remaining <= lanes { remaining } else { lanes - (lefts >> (lanes - 1)) as usize };
                let used = (1 << taken) - 1;
                let kept = if self.keep == Keep::Either { used & !(pairs << 1) } else { pairs };
                let count = kept.count_ones() as usize;
                if LISTS {
                    let in_left = (simd.lane_numbers() + left.start as u32).expand_merge(is_left, absent);
                    let in_right = (simd.lane_numbers() + right.start as u32).expand_merge(!is_left, absent);
                    let values = [
                        coordinates,
                        in_left,
                        opens_pair.select(in_right.rotate_elements_left::<1>(), in_right),
                    ];
                    let kept = S::mask32s::from_bitmask(simd, kept);
                    unrolled!(list in 3, simd.store_at_most(lists[list], end, count, values[list].compress(kept)));
                }
                end += count;
                if remaining <= lanes {
                    break;
                }
                let from_left = (lefts & used).count_ones() as usize;
                (left.start, right.start) = (left.start + from_left, right.start + taken - from_left);
            }
            if !LISTS {
                sizes[row].set(end as u32);
            }
        }
    }
}
