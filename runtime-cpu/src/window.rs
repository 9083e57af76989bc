//! What pooling and depthwise convolution share.

use std::cell::Cell;

use tensel_core::kernel::{Access, Affine, Guard, Nest};

use crate::loops;

/// A smaller image is likely to be in the cache already.
pub const CACHED_BYTES: usize = 1 << 20;

/// The points of some inner loops, as they move an access.
pub struct Taps {
    pub address: Affine,
    pub offsets: Vec<i64>,
    /// The guards that stay the same along a row of the result, and what each tap adds to their index.
    guards: Vec<(Guard, Vec<i64>)>,
}

impl Taps {
    pub fn new<'a>(
        nest: &Nest,
        loops: &[usize],
        access: &Access,
        guards: impl IntoIterator<Item = &'a Guard>,
    ) -> Self {
        let offsets = |affine: &Affine| loops::offsets(loops, &nest.extents, &affine.steps);
        let guards = guards.into_iter().map(|guard| (guard.clone(), offsets(&guard.index))).collect();
        Self { address: access.address.clone(), offsets: offsets(&access.address), guards }
    }

    pub fn len(&self) -> usize {
        self.offsets.len()
    }

    /// Lists in `taps` the numbers of those that pass the guards at `point`.
    pub fn inside<'a>(&self, point: &[usize], taps: &'a [Cell<usize>]) -> &'a [Cell<usize>] {
        let mut taps = &taps[..self.len()];
        taps.iter().enumerate().for_each(|(number, tap)| tap.set(number));
        for (guard, offsets) in &self.guards {
            let (index, mut kept) = (guard.index.at(point), 0);
            for tap in taps.iter().map(Cell::get) {
                taps[kept].set(tap);
                kept += usize::from(((index + offsets[tap]) as usize) < guard.extent);
            }
            taps = &taps[..kept];
        }
        taps
    }
}
