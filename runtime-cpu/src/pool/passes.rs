//! Chooses the passes of a pooling, and their kernels.

use tensel_core::kernel::{Nest, Window};
use tensel_core::scalar::{BinaryOp, Scalar};

use super::kernels::Kernels;
use super::patches::{self, Square};
use super::shape::{Column, Row};
use super::sweep::GROUP;
use crate::simd::Level;

pub struct Passes {
    pub way: Way,
    /// They are the same if there is only one.
    pub first: Kernels,
    pub last: Kernels,
    /// In the last pass's type.
    pub identity: Scalar,
    /// Whether neighbouring windows along a row share their columns in the last sweep.
    pub slides: bool,
}

pub enum Way {
    OnePass,
    Patches(Square, Column),
    /// With a column, the first pass makes a group of rows at once.
    TwoPasses(Option<Column>),
}

impl Passes {
    /// The window is `rows` high, over the loops `down`.
    pub fn new(
        level: Level,
        nest: &Nest,
        window: &Window,
        row: &Row,
        (down, rows): (&[usize], usize),
    ) -> Option<Self> {
        let &Window { combine: op, ref input, .. } = window;
        let (from, taps) = (nest.body[input.load].ty, rows * row.taps);
        // A long reduction of whole rows reads memory in a better order as such.
        let is_reduction =
            rows == 1 && row.taps > 16 && row.stride >= row.taps && input.access.guards.is_empty();
        if is_reduction
            || input.zero_point != 0
            || nest.body[nest.folds[0].term].ty.size() > 4
            || rows > 1 << 16
        {
            return None;
        }
        let pixel_bytes = row.channels * from.size().max(if op == BinaryOp::Add { 2 } else { 1 });
        let slides =
            pixel_bytes >= level.vector_bytes() && row.dilation == 1 && row.taps >= 3 && row.stride == 1;
        let is_small = taps <= 2 * (rows * row.stride + row.taps) && (from.size() > 1 || op != BinaryOp::Add);
        let is_direct =
            is_small && !slides && (row.channels * from.size() >= 32 || row.stride == 1 || taps <= 4);
        let fills_patches = pixel_bytes * row.stride * 4 >= level.vector_bytes() * 3
            && nest.extents[row.along] >= patches::WIDTH;
        let square = Square::new(row.taps, row.stride).filter(|_| fills_patches && row.dilation == 1);
        let way = match (Column::new(nest, input.access, row, down), square) {
            (Some(column), Some(square)) if (column.taps, column.stride) == (row.taps, row.stride) => {
                Way::Patches(square, column)
            }
            _ if rows == 1 || is_direct => Way::OnePass,
            (column, _) => Way::TwoPasses(column.filter(|column| {
                column.taps >= 3 && column.stride == 1 && nest.extents[column.down] >= GROUP
            })),
        };
        let find = |from, taps| Kernels::find(op, from, input.cast, taps);
        let (first, last) = match way {
            Way::TwoPasses(_) => {
                find(from, rows).and_then(|first| Some((first, find(first.ty, row.taps)?)))?
            }
            _ => find(from, taps).map(|only| (only, only))?,
        };
        Some(Self {
            slides: slides && !matches!(way, Way::Patches(..)),
            way,
            identity: op.identity(last.ty)?,
            first,
            last,
        })
    }
}
