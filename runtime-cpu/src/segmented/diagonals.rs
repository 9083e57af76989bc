//! A sparse matrix times a vector, where rows repeat the row before them one column on, as in stencils and bands.
//!
//! Such rows take a lane each. Their values are transposed, and the vector is read as it lies, with no gather.

use std::cell::Cell;
use std::ops::Range;

use tensel_core::body::NodeId;
use tensel_core::kernel::{Access, Gather, Nest};
use tensel_core::scalar::{BinaryOp, ScalarType};

use crate::launch::Launch;
use crate::pattern;
use crate::relayout::transposed;
use crate::simd::strip::Strip;
use crate::simd::*;

/// Fewer rows are not worth a transposition.
const FEWEST_ROWS: usize = 4;
const AHEAD: usize = 1024;

/// The operands of the coordinates, the values and the vector, and the vector's length.
pub struct Diagonals {
    operands: [usize; 3],
    len: usize,
}

#[derive(Clone, Copy)]
struct Product<'a> {
    positions: &'a [Cell<u32>],
    coordinates: &'a [Cell<u32>],
    values: &'a [Cell<f32>],
    vector: &'a [Cell<f32>],
}

impl Diagonals {
    /// For a sum of `term` over segments, with nothing else in the loops.
    pub fn new(nest: &Nest, term: NodeId) -> Option<Self> {
        let load = |node: NodeId, steps: [i64; 2]| {
            nest.as_load(node).filter(|Access { address, guards, .. }| {
                address.offset == 0 && address.steps == steps && guards.is_empty()
            })
        };
        let of_entries =
            |node| load(node, [0, 1]).filter(|access| access.gathers.is_empty()).map(|access| access.operand);
        let [a, b] = pattern::binary(&nest.body, term, BinaryOp::Mul)
            .filter(|_| nest.body[term].ty == ScalarType::F32)?;
        [[a, b], [b, a]].into_iter().find_map(|[value, element]| {
            let vector = load(element, [0, 0])?;
            let [Gather { stride: 1, extent }] = vector.gathers[..] else { return None };
            Some(Self {
                operands: [of_entries(nest.body[element].args[0])?, of_entries(value)?, vector.operand],
                len: extent,
            })
        })
    }

    /// Computes a result for `rows` rows, unless samples of them have no diagonals.
    pub fn multiply(
        &self,
        launch: &Launch,
        positions: &[Cell<u32>],
        rows: usize,
        entries: usize,
        to: &[Cell<f32>],
    ) -> bool {
        let [coordinates, values, vector] = self.operands;
        let product = Product {
            positions,
            coordinates: &launch.operand(coordinates)[..entries],
            values: &launch.operand(values)[..entries],
            vector: &launch.operand(vector)[..self.len],
        };
        vectorized!(launch.level, |simd| product.multiply(simd, &to[..rows]))
    }
}

impl Product<'_> {
    #[inline(always)]
    fn row(&self, row: usize) -> Range<usize> {
        let end = (self.positions[row + 1].get() as usize).min(self.values.len());
        (self.positions[row].get() as usize).min(end)..end
    }

    /// How many rows from this one on can be taken together, if that is enough.
    #[inline(always)]
    fn alike<S: Isa>(&self, simd: S, row: usize) -> Option<usize> {
        let (lanes, entries) = (simd.lanes::<u32>(), self.row(row));
        // Whole vectors are read, in all lanes.
        let positions = self.positions.get(row..=row + lanes)?;
        let (len, coordinates) =
            (entries.len(), self.coordinates[entries.start..].get(..(entries.len() + 1) * lanes)?);
        let is_as_long = (simd.load(positions, 1) - simd.load(positions, 0)).simd_eq(len as u32);
        let mut rows = is_as_long.to_bitmask().trailing_ones() as usize;
        let compared = rows.checked_sub(1).filter(|_| rows >= FEWEST_ROWS && len > 0)? * len;
        let strip = Strip::new(simd, coordinates, [0, len], lanes, compared.div_ceil(lanes));
        // Nearly all rows of one length are alike, so only the last vector is expected to show a difference.
        let (mut index, mut breaks) = (0, simd.splat(0_u32));
        while index + 1 < compared.div_ceil(lanes)
            && let Some([above, below]) = strip.column(index)
        {
            (index, breaks) = (index + 1, breaks | (below - above) ^ 1);
        }
        index = if breaks.simd_ne(0).any_true() { 0 } else { index };
        while let Some([above, below]) = strip.column(index) {
            let breaks = (below - above).simd_ne(1).to_bitmask();
            if breaks != 0 && index * lanes + (breaks.trailing_zeros() as usize) < compared {
                rows = (index * lanes + breaks.trailing_zeros() as usize) / len + 1;
                break;
            }
            index += 1;
        }
        (rows >= FEWEST_ROWS).then_some(rows)
    }

    /// The results of a vector of rows from this one on, as if they were alike. Fails near the vector's end.
    #[inline(always)]
    fn together<S: Isa>(&self, simd: S, entries: Range<usize>) -> Option<S::f32s> {
        let (lanes, len, zero) = (simd.lanes::<f32>(), entries.len(), simd.splat(0_f32));
        let vector = Strip::new(simd, self.vector, [0], 1, (self.vector.len() + 1).saturating_sub(lanes));
        let (mut sums, mut ahead) = ([zero; 2], entries.start + AHEAD);
        for (columns, at) in self.coordinates[entries.clone()].chunks(lanes).zip(entries.step_by(lanes)) {
            for (column, values) in columns.iter().zip(&transposed(simd, self.values, at, len)) {
                let [elements] = vector.column(column.get() as usize)?;
                sums = [sums[1], values.mul_add(elements, sums[0])];
                simd.prefetch(self.values.as_ptr().wrapping_add(ahead));
                simd.prefetch(self.coordinates.as_ptr().wrapping_add(ahead));
                ahead += lanes;
            }
        }
        Some(sums[0] + sums[1])
    }

    #[inline(always)]
    fn alone(&self, entries: Range<usize>) -> f32 {
        let Some(last) = self.vector.len().checked_sub(1) else { return 0.0 };
        let element = |column: &Cell<u32>| self.vector[(column.get() as usize).min(last)].get();
        let terms = self.values[entries.clone()].iter().zip(&self.coordinates[entries]);
        terms.fold(0.0, |sum, (value, column)| sum + value.get() * element(column))
    }

    #[inline(always)]
    fn multiply<S: Isa>(self, simd: S, to: &[Cell<f32>]) -> bool {
        let mut samples = 0;
        for sample in 0..4 {
            samples += usize::from(self.alike(simd, to.len() * sample / 5).is_some());
        }
        let mut row = 0;
        while samples >= 2 && row < to.len() {
            if let Some(rows) = self.alike(simd, row)
                && let Some(sums) = self.together(simd, self.row(row))
            {
                simd.store_first(to, row, to.len() - row, sums);
                row += rows;
            } else {
                to[row].set(self.alone(self.row(row)));
                row += 1;
            }
        }
        samples >= 2
    }
}
