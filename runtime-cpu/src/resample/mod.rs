//! Resizes images. Rows of the result that come from the same rows of the source share their work along the row.

mod columns;
mod worker;

use tensel_core::body::NodeId;
use tensel_core::kernel::{Affine, Interpolation, Kernel, Nest, Resample, ResampledAxis};
use tensel_core::scalar::{Cast, Op, ScalarType};

use crate::block::{Epilogue, Tile, epilogue, ops};
use crate::launch::{Launch, Method};
use crate::loops::{self, even_part};
use crate::simd::Level;
use crate::simd::stream::outgrows_cache;
use crate::team::Team;
use columns::{Columns, Taps};
use worker::Worker;

/// The bytes of the piece of a row that is made at a time. Two such, and their tables, stay in the cache.
const ROW_BYTES: usize = 8 << 10;
/// The rows of the result that are made from one piece before the next piece of those rows.
const BAND: usize = 32;

pub struct Resize {
    operand: usize,
    element: ScalarType,
    ty: ScalarType,
    address: Affine,
    extents: Vec<usize>,
    /// The loops down and along the result, and the other outer loops but the channels.
    down: usize,
    along: usize,
    others: Vec<usize>,
    /// For each row of the result. `whole` is the sum of two weights.
    rows: Vec<Taps>,
    whole: u32,
    /// The elements from a row of the source to the next, if all of them are read.
    next_row: Option<usize>,
    interpolation: Interpolation,
    chunk: usize,
    channels: usize,
    chunks: Vec<Columns>,
    /// Converts source elements to `ty`.
    convert: Option<ops::Loop>,
    epilogue: Epilogue,
    streams: bool,
}

impl Resize {
    pub fn new(
        level: Level,
        kernel: &Kernel,
        nest: &Nest,
        node: NodeId,
        resample: &Resample,
    ) -> Option<Self> {
        let Resample { operand, element, ref address, axes: [ref rows, ref columns], interpolation } =
            *resample;
        let only_loop = |axis: &ResampledAxis| match axis.coordinate.loops().collect::<Vec<_>>()[..] {
            [l] if address.steps[l] == 0 => Some(l),
            _ => None,
        };
        let (down, along, last, ty) =
            (only_loop(rows)?, only_loop(columns)?, nest.outer - 1, nest.body[node].ty);
        let channels = (last != along && address.steps[last] == 1).then(|| (last, nest.extents[last]));
        if down == along
            || columns.source.stride <= 0
            || (interpolation == Interpolation::Bilinear && ty.size() != 4)
        {
            return None;
        }
        let (width, count) = (nest.extents[along], channels.map_or(1, |(_, count)| count));
        let chunk = even_part(width, ROW_BYTES / (count * ty.size()));
        let chunk = if chunk > 16 { chunk.next_multiple_of(16).min(width) } else { chunk };
        let table = |first: usize| {
            let coordinate =
                |x: usize| columns.coordinate.offset + x as i64 * columns.coordinate.steps[along];
            Columns::new(
                level,
                columns,
                (first..width.min(first + chunk)).map(coordinate),
                count,
                interpolation,
                ty,
            )
        };
        let is_other = |&l: &usize| l != down && l != along && channels.is_none_or(|(last, _)| l != last);
        let epilogue =
            Epilogue::new(kernel, &epilogue::remainder(nest), Tile::of_pixels((along, chunk), channels), ty);
        Some(Self {
            operand,
            element,
            ty,
            address: address.clone(),
            extents: nest.extents.clone(),
            down,
            along,
            others: (0..nest.outer).filter(is_other).collect(),
            rows: (0..nest.extents[down] as i64)
                .map(|y| {
                    columns::taps(
                        rows,
                        rows.coordinate.offset + y * rows.coordinate.steps[down],
                        interpolation,
                        ty,
                    )
                })
                .collect(),
            whole: columns::whole(rows, ty),
            next_row: (rows.scale.denominator <= rows.scale.numerator).then_some(rows.source.stride as usize),
            interpolation,
            chunk,
            channels: count,
            chunks: (0..width).step_by(chunk).map(table).collect(),
            convert: if element == ty { None } else { Some(ops::find(Op::Cast(Cast::Signed), element, ty)?) },
            streams: epilogue.is_direct() && outgrows_cache(kernel, nest.outer_points() * ty.size()),
            epilogue,
        })
    }
}

impl Method for Resize {
    fn name(&self) -> &'static str {
        "resampling by rows"
    }

    fn needs_slack(&self, _: usize) -> bool {
        false
    }

    fn run(&self, launch: &Launch, team: &mut Team) {
        let (height, width) = (self.extents[self.down], self.extents[self.along]);
        let rows = loops::points(&self.others, &self.extents) * height;
        team.run(rows, rows * width * self.channels * self.ty.size() / 16, &|scratch, tasks| {
            let mut worker = Worker::new(self, launch, scratch);
            for rows in tasks {
                for first in rows.clone().step_by(BAND) {
                    (0..self.chunks.len())
                        .for_each(|chunk| worker.make(first..rows.end.min(first + BAND), chunk));
                }
            }
        });
    }
}
