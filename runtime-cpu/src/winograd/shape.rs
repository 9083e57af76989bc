//! Recognizes the convolutions that Winograd's method suits, and picks the size of their patches.

use std::ops::Range;

use tensel_core::kernel::{Affine, Contraction, Nest};
use tensel_core::scalar::ScalarType;

use crate::loops::{even_part, inside};
use crate::team;

/// The bytes of a block's transformed input, which must stay in the second-level cache.
const BLOCK_BYTES: usize = 256 << 10;
/// The bytes of filters that a core's own cache keeps, and the rate at which larger ones stream in.
const CACHED_FILTERS: usize = 640 << 10;
const BYTES_PER_CYCLE: usize = 8;

/// A 3x3 convolution at stride 1 of an image whose channels are contiguous.
pub struct Shape {
    pub operand: usize,
    pub address: Affine,
    /// The loops over images, down and along one, and over the result's channels.
    pub images: Vec<usize>,
    pub down: usize,
    pub along: usize,
    pub column: usize,
    /// Down and along: the elements between pixels, and the pixels that are not padding.
    pub steps: [usize; 2],
    pub valid: [Range<usize>; 2],
    pub inputs: usize,
    pub outputs: usize,
    /// The number of images, and the result's height and width.
    size: [usize; 3],
}

impl Shape {
    pub fn of(nest: &Nest, Contraction { lhs, rhs, rows, columns, batch }: &Contraction) -> Option<Self> {
        let (&[ref images @ .., down, along], &[column], []) = (&rows[..], &columns[..], &batch[..]) else {
            return None;
        };
        let (address, extents, first) = (&lhs.access.address, &nest.extents, nest.outer);
        let steps = [down, along].map(|l| address.steps[l].max(0) as usize);
        let inputs = match (&extents[first..], &address.steps[first + 1..]) {
            (&[3, 3, inputs], &[step, 1]) if step == steps[1] as i64 => inputs,
            // Without padding, a row of the window is one run.
            (&[3, run], [1]) if run == 3 * steps[1] => steps[1],
            _ => return None,
        };
        let is_f32 = [lhs.load, rhs.load, nest.folds[0].term]
            .iter()
            .all(|&node| nest.body[node].ty == ScalarType::F32);
        let pads_with_zero = nest.constant_fill(lhs.load).is_none_or(|fill| fill.is_zero());
        (is_f32 && pads_with_zero && address.steps[first] == steps[0] as i64).then_some(())?;
        let mut valid = [down, along].map(|l| 0..extents[l] + 2);
        for guard in &lhs.access.guards {
            let axis = usize::from(guard.index.steps[down] == 0);
            let own = [[down, along][axis], first + axis];
            let slides = guard.index.loops().eq(own)
                && own.iter().all(|&l| guard.index.steps[l] == 1 && (l < first || extents[l] == 3));
            valid[axis] =
                slides.then(|| inside(guard.index.offset, 1, guard.extent as i64, valid[axis].clone()))?;
        }
        Some(Self {
            operand: lhs.access.operand,
            address: address.clone(),
            images: images.to_vec(),
            down,
            along,
            column,
            steps,
            valid,
            inputs,
            outputs: extents[column],
            size: [crate::loops::points(images, extents), extents[down], extents[along]],
        })
    }

    pub fn grid(&self, side: usize) -> [usize; 2] {
        [self.size[1].div_ceil(side), self.size[2].div_ceil(side)]
    }

    /// The patches of this side in all, and in a block.
    pub fn blocks(&self, side: usize) -> (usize, usize) {
        let patches = self.size[0] * self.grid(side).iter().product::<usize>();
        let fitting = BLOCK_BYTES / ((side + 2).pow(2) * (self.inputs + self.outputs.min(64) / 2) * 4);
        let blocks = patches.div_ceil(fitting.clamp(24, 72));
        // Whole tiles of the product, unless that would leave a thread with less to do than another.
        match blocks {
            1 => (patches, patches),
            _ if blocks >= 4 * team::threads() => (patches, (fitting.clamp(24, 72) / 24) * 24),
            _ => (
                patches,
                even_part(
                    patches,
                    patches.div_ceil(blocks.next_multiple_of(team::threads()).min(patches / 12)),
                ),
            ),
        }
    }

    /// The side of the patches that take the least time, unless the plain method takes about as little.
    pub fn best_side(&self, lanes: usize) -> Option<usize> {
        let (filters, channels) =
            (self.inputs * self.outputs.next_multiple_of(lanes), self.inputs + self.outputs);
        let cycles = |rows: usize, points: usize, passes: usize| {
            let bytes = points * filters * 4;
            let streaming = if bytes > CACHED_FILTERS { passes * bytes / BYTES_PER_CYCLE } else { 0 };
            let multiplying = rows * points * filters / (2 * lanes);
            multiplying.max(streaming) + multiplying.min(streaming) / 4
        };
        let cost = |side: usize| {
            // The threads have no say here, so that results do not depend on them.
            let (patches, points) = (self.blocks(side).0, (side + 2).pow(2));
            cycles(patches, points, patches.div_ceil(30)) + 4 * patches * points * channels.div_ceil(lanes)
        };
        let side = if cost(4) < cost(2) { 4 } else { 2 };
        (self.inputs.min(self.outputs) >= 16
            && cost(side) < cycles(self.size.iter().product(), 9, 1) * 9 / 10)
            .then_some(side)
    }
}
