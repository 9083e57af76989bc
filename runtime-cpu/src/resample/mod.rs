//! Resizes images. Each source row is resampled along its length once, and kept while rows of the result
//! are blended from it.

mod columns;

use std::cell::Cell;

use smallvec::smallvec;
use tensel_core::body::NodeId;
use tensel_core::kernel::{Affine, Interpolation, Kernel, Nest, Resample, ResampledAxis};
use tensel_core::scalar::{Cast, Op, ScalarType};

use crate::block::{Epilogue, Tile, epilogue, ops};
use crate::launch::{Launch, Method};
use crate::loops::{self, Point, even_part};
use crate::memory::Padded;
use crate::memory::cast;
use crate::simd::*;
use crate::team::Team;
use columns::{Blend, Columns};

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
    rows: ResampledAxis,
    interpolation: Interpolation,
    chunk: usize,
    channels: usize,
    chunks: Vec<Columns>,
    /// Converts source elements to `ty`.
    convert: Option<ops::Loop>,
    epilogue: Epilogue,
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
        Some(Self {
            operand,
            element,
            ty,
            address: address.clone(),
            extents: nest.extents.clone(),
            down,
            along,
            others: (0..nest.outer).filter(is_other).collect(),
            rows: rows.clone(),
            interpolation,
            chunk,
            channels: count,
            chunks: (0..width).step_by(chunk).map(table).collect(),
            convert: if element == ty { None } else { Some(ops::find(Op::Cast(Cast::Signed), element, ty)?) },
            epilogue: Epilogue::new(
                kernel,
                &epilogue::remainder(nest),
                Tile::of_pixels((along, chunk), channels),
                ty,
            ),
        })
    }

    /// The part of the source row that starts at `address` which `columns` reads.
    #[inline(always)]
    fn source<'a>(
        &self,
        launch: &Launch<'a>,
        address: usize,
        columns: &Columns,
        converted: &'a [Cell<u8>],
    ) -> Padded<'a, u8> {
        let [start, end] =
            [columns.reach.start, columns.reach.end].map(|at| (address + at) * self.element.size());
        let source = Padded::new(launch.operand(self.operand), start..end);
        let Some(convert) = self.convert else { return source };
        convert(launch.level, columns.reach.len(), &[converted, &source, converted, converted]);
        Padded::InPlace(converted)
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
        let (level, height, width) = (launch.level, self.extents[self.down], self.extents[self.along]);
        let rows = loops::points(&self.others, &self.extents) * height;
        team.run(rows, rows * width * self.channels * self.ty.size() / 16, &|scratch, tasks| {
            let mut finisher = self.epilogue.start(launch, scratch);
            let longest = self
                .chunks
                .iter()
                .map(|columns| columns.reach.len())
                .max()
                .filter(|_| self.convert.is_some());
            let converted = scratch.take(longest.unwrap_or(0) * self.ty.size());
            let mut kept =
                [(); 2].map(|()| (None, scratch.take(self.chunk * self.channels * self.ty.size())));
            let mut point: Point = smallvec![0; self.extents.len()];
            for band in tasks
                .flat_map(|rows| rows.clone().step_by(BAND).map(move |row| row..rows.end.min(row + BAND)))
            {
                for (chunk, columns) in self.chunks.iter().enumerate() {
                    point[self.along] = chunk * self.chunk;
                    let pixels = self.chunk.min(width - point[self.along]);
                    for row in band.clone() {
                        loops::place(&mut point, &self.others, &self.extents, row / height);
                        point[self.down] = row % height;
                        let (taps, weight) = self.rows.taps(self.rows.coordinate.at(&point));
                        let taps = taps
                            .map(|y| (self.address.at(&point) + y as i64 * self.rows.source.stride) as usize);
                        let (to, total) = (finisher.block(&point), self.rows.scale.numerator);
                        if self.interpolation == Interpolation::Nearest {
                            let nearest = taps[columns::nearest(weight, total)];
                            columns.run(level, to, &self.source(launch, nearest, columns, converted));
                        } else {
                            if kept[1].0 == Some((chunk, taps[0])) {
                                kept.swap(0, 1);
                            }
                            for ((key, row), tap) in kept.iter_mut().zip(taps) {
                                if key.replace((chunk, tap)) != Some((chunk, tap)) {
                                    columns.run(level, row, &self.source(launch, tap, columns, converted));
                                }
                            }
                            let (rows, len) = ([kept[0].1, kept[1].1], pixels * self.channels);
                            let next = taps[1] + self.rows.source.stride as usize + columns.reach.start;
                            let ahead = launch
                                .operand::<u8>(self.operand)
                                .as_ptr()
                                .wrapping_add(next * self.element.size());
                            let enlarges = self.rows.scale.denominator <= total;
                            let ahead =
                                (ahead, if enlarges { columns.reach.len() * self.element.size() } else { 0 });
                            let weights = [weight, total];
                            vectorized!(level, |simd| match self.ty {
                                ScalarType::F32 => blend::<_, f32>(simd, to, rows, len, weights, ahead),
                                _ => blend::<_, i32>(simd, to, rows, len, weights, ahead),
                            })
                        }
                        finisher.finish_pixels(&point, pixels);
                    }
                }
            }
        });
    }
}

/// Meanwhile it fetches the bytes of `ahead`, as far as it goes itself.
#[inline(always)]
fn blend<S: Isa, T: Blend>(
    simd: S,
    to: &[Cell<u8>],
    rows: [&[Cell<u8>]; 2],
    len: usize,
    [weight, total]: [i32; 2],
    ahead: (*const Cell<u8>, usize),
) {
    let (to, above, below) = (cast::<u8, T>(to), cast::<u8, T>(rows[0]), cast::<u8, T>(rows[1]));
    let (weight, whole) = (simd.splat(T::weight(weight, total)), simd.splat(T::weight(total, total)));
    // The first few elements bring the stores into line with the cache.
    let (lanes, mut at) = (simd.lanes::<T>(), to.as_ptr().align_offset(simd.lanes::<u8>()).min(len));
    simd.store_first(to, 0, at, T::blend::<S>([simd.load(above, 0), simd.load(below, 0)], weight, whole));
    while at + 4 * lanes <= len {
        if at * size_of::<T>() < ahead.1 {
            unrolled!(index in 4, simd.prefetch(ahead.0.cast::<T>().wrapping_add(at + index * lanes)));
        }
        let [above, below]: [[_; 4]; 2] =
            [simd.load_strided(above, at, lanes), simd.load_strided(below, at, lanes)];
        simd.store_strided(
            to,
            at,
            lanes,
            &each!(above, below in 4, T::blend::<S>([above, below], weight, whole)),
        );
        at += 4 * lanes;
    }
    while at < len {
        simd.store_first(
            to,
            at,
            len - at,
            T::blend::<S>([simd.load(above, at), simd.load(below, at)], weight, whole),
        );
        at += lanes;
    }
}
