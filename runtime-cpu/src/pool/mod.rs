//! Pooling in two passes: down the window, into padded rows in the cache, and then along those rows.
//!
//! A window costs its height plus its width, not their product, and less where neighbouring windows share their
//! middle. The first pass sees a row of pixels as one run of elements, and so does the second at stride 1, so few
//! channels still fill the vectors.
//!
//! Small windows are bound by memory, which a single pass keeps busier, so they skip the first.

mod divisor;
mod kernels;
mod patches;
mod shape;
mod sweep;
mod worker;

use tensel_core::Result;
use tensel_core::kernel::{Nest, Window};
use tensel_core::scalar::{BinaryOp, Scalar, ScalarType};

use crate::block::{Epilogue, Tile, epilogue, fold};
use crate::launch::{Launch, Method, Preparation};
use crate::loops::{self, even_part};
use crate::memory::{Buffer, LINE};
use crate::team::Team;
use crate::window::{CACHED_BYTES, Taps};
use divisor::Divisor;
use kernels::Kernels;
use patches::{Patcher, Square};
use shape::{Column, Row};
use sweep::{GROUP, Picks, Sweeper};
use worker::Worker;

/// The bytes of a row between the passes.
const ROW_BYTES: usize = 16 << 10;
/// The bytes of results that are worth the start of a band.
const BAND_BYTES: usize = 16 << 10;
const AHEAD: usize = 32 * LINE;

pub struct Pool {
    operand: usize,
    input_size: usize,
    extents: Vec<usize>,
    row: Row,
    /// The outer loops other than those of the row, and the bands that each has.
    others: Vec<usize>,
    bands: Vec<usize>,
    /// The rows and the pixels of the result that are made at a time.
    height: usize,
    chunk: usize,
    down: Taps,
    way: Way,
    /// The pass that makes the results.
    last: Sweeper,
    /// The size of an element that the first pass makes, or the only one.
    size: usize,
    /// For each count, that many padding elements combined.
    paddings: Vec<Scalar>,
    /// A whole column of a window of them.
    padded_column: Scalar,
    /// What each result starts from: the identity, less the zero points.
    start: Scalar,
    /// Whether neighbouring windows share their columns.
    slides: bool,
    picks: Option<Picks>,
    /// How many rows of a window the row of the result before it has not read, and how far ahead they are fetched.
    fetched: (usize, usize),
    /// How far ahead patches fetch the image, if at all.
    pixels_ahead: usize,
    divisor: Option<Divisor>,
    epilogue: Epilogue,
}

enum Way {
    OnePass,
    /// With a row of padding.
    Patches(Patcher, Square, Column, Buffer),
    /// With a column, the first pass makes a group of rows at once.
    TwoPasses(Sweeper, Option<Column>),
}

impl Pool {
    pub fn new(preparation: &mut Preparation, nest: &Nest, window: &Window) -> Result<Option<Self>> {
        let (level, kernel) = (preparation.level, preparation.kernel);
        let (op, input, cast, zero_point) =
            (window.combine, window.input.access, window.input.cast, window.input.zero_point);
        let (from, to) = (kernel.operands[input.operand].ty, nest.body[nest.folds[0].term].ty);
        let Some(row) = Row::new(nest, input, true).or_else(|| Row::new(nest, input, false)) else {
            return Ok(None);
        };
        let down: Vec<usize> = nest.inner().filter(|&l| Some(l) != row.across).collect();
        let (rows, width) = (loops::points(&down, &nest.extents), nest.extents[row.along]);
        // A long reduction of whole rows reads memory in a better order as such.
        let is_reduction = rows == 1 && row.taps > 16 && row.stride >= row.taps && input.guards.is_empty();
        let has_zero_point = zero_point != 0;
        let takes_zero_point = op == BinaryOp::Add && from == ScalarType::I8 && zero_point.abs() <= 128;
        if is_reduction || (has_zero_point && !takes_zero_point) || to.size() > 4 || rows > 1 << 16 {
            return Ok(None);
        }
        let (taps, column) = (rows * row.taps, Column::new(nest, input, &row, &down));
        let pixel_bytes = row.channels * from.size().max(if op == BinaryOp::Add { 2 } else { 1 });
        let slides =
            pixel_bytes >= level.vector_bytes() && row.dilation == 1 && row.taps >= 3 && row.stride == 1;
        let square = column.as_ref().and_then(|column| {
            let is_square = (column.taps, column.stride, 1) == (row.taps, row.stride, row.dilation);
            let fills_vectors = pixel_bytes * row.stride * 4 >= level.vector_bytes() * 3;
            Square::new(row.taps, row.stride)
                .filter(|_| is_square && fills_vectors && width >= patches::WIDTH)
        });
        let is_small = taps <= 2 * (rows * row.stride + row.taps) && (from.size() > 1 || op != BinaryOp::Add);
        let is_direct = rows == 1
            || square.is_some()
            || (is_small && !slides && (row.channels * from.size() >= 32 || row.stride == 1 || taps <= 4));
        // A byte less its zero point may be twice as large.
        let find = |from, taps: usize| Kernels::find(op, from, cast, taps << usize::from(has_zero_point));
        let Some(first) = find(from, if is_direct { taps } else { rows }) else { return Ok(None) };
        let Some(last) = (if is_direct { Some(first) } else { find(first.ty, row.taps) }) else {
            return Ok(None);
        };
        let Some(identity) = op.identity(last.ty) else { return Ok(None) };
        let start =
            if has_zero_point { Scalar::from_i64(last.ty, -zero_point * taps as i64) } else { identity };

        let fill = nest.constant_fill(window.input.load);
        let paddings = std::iter::successors(
            Some(if is_direct { start } else { op.identity(first.ty).unwrap_or(start) }),
            |&sum| Some(op.eval(sum, cast.eval(fill?, first.ty))),
        );
        let padded_column = std::iter::repeat_n(fill.map_or(identity, |fill| cast.eval(fill, last.ty)), rows)
            .fold(identity, |a, b| op.eval(a, b));
        let room = (ROW_BYTES / (row.pitch * first.ty.size())).saturating_sub(row.span(1)) / row.stride;
        let most = (room * if is_direct { 4 } else { 1 }).max(4 * row.span(1)).max(GROUP);
        // The last chunk must not be narrower than a patch.
        let chunk = (even_part(width, most).next_multiple_of(GROUP)..width)
            .find(|chunk| !(1..patches::WIDTH).contains(&(width % chunk)))
            .unwrap_or(width);
        let (way, height) = match (column, square) {
            (Some(column), Some(square)) => {
                let len = row.span(chunk) * row.pitch;
                let padding = Buffer::zeroed(len * from.size())?;
                fold::fill(padding.cells(), len, fill.unwrap_or(Scalar::zero(from)));
                (Way::Patches(first.patches, square, column, padding), patches::HEIGHT)
            }
            _ if is_direct => (Way::OnePass, 1),
            (Some(column @ Column { taps: 3.., stride: 1, .. }), _) if nest.extents[column.down] >= GROUP => {
                (Way::TwoPasses(first.sweep, Some(column)), GROUP)
            }
            _ => (Way::TwoPasses(first.sweep, None), 1),
        };
        let (steps, image_bytes) = (&input.address.steps, kernel.operands[input.operand].len * from.size());
        let new_rows = match (row.along.checked_sub(1).map(|l| steps[l]), down.last().map(|&l| steps[l])) {
            _ if image_bytes < CACHED_BYTES => 0,
            (Some(next @ 1..), Some(row @ 1..)) => (next as usize).div_ceil(row as usize),
            _ => rows,
        };
        let group = if is_direct && taps <= 16 { GROUP * row.stride * row.pitch } else { 0 };
        let mut rest = epilogue::remainder(nest);
        let divisor = match last.ty {
            ScalarType::I16 if square.is_some() && op == BinaryOp::Add => Divisor::of_words(
                preparation,
                &mut rest,
                &row,
                (128 + zero_point.abs() as i32) * taps as i32,
            )?,
            _ if op == BinaryOp::Add => Divisor::of_floats(preparation, &mut rest, &row)?,
            _ => None,
        };
        let result =
            if let Some(Divisor { output: Some(_), .. }) = divisor { ScalarType::I8 } else { last.ty };
        let guards = input.guards.iter().filter(|&guard| Some(guard) != row.guard.as_ref());
        let channels = row.has_channels.then_some((nest.outer - 1, row.channels));
        let epilogue = Epilogue::new(kernel, &rest, Tile::of_pixels((row.along, chunk), channels), result);
        // Short rows go many at a time, if nothing is done after each.
        let is_tall = square.is_some() && epilogue.is_direct();
        let height = height
            * if is_tall {
                (BAND_BYTES / (chunk * row.channels * first.ty.size() * height)).max(1)
            } else {
                1
            };
        let mut bands = nest.extents[..row.along].to_vec();
        bands.iter_mut().rev().take(1).for_each(|rows| *rows = rows.div_ceil(height));
        Ok(Some(Self {
            operand: input.operand,
            input_size: from.size(),
            extents: nest.extents.clone(),
            others: (0..row.along).collect(),
            bands,
            height,
            chunk,
            down: Taps::new(nest, &down, input, guards),
            way,
            last: last.sweep,
            size: first.ty.size(),
            paddings: paddings.take(if is_direct { taps } else { rows } + 1).collect(),
            padded_column,
            start,
            slides: slides && (!is_direct || rows == 1),
            picks: Picks::new(level, row.channels * last.ty.size(), row.stride * row.pitch * last.ty.size()),
            fetched: (new_rows, group.max(AHEAD / new_rows.max(row.taps).div_ceil(16) / from.size())),
            pixels_ahead: if image_bytes >= 8 * CACHED_BYTES {
                (AHEAD / 2 / (row.pitch * from.size())).max(2 * GROUP)
            } else {
                0
            },
            divisor,
            epilogue,
            row,
        }))
    }
}

impl Method for Pool {
    fn name(&self) -> &'static str {
        "pooling"
    }

    fn needs_slack(&self, _: usize) -> bool {
        false
    }

    fn run(&self, launch: &Launch, team: &mut Team) {
        if let Some(divisor) = &self.divisor {
            divisor.factors.refresh(launch, team);
        }
        let (&Row { pitch, stride, taps, .. }, width) = (&self.row, self.extents[self.row.along]);
        let (bands, chunks) = (self.bands.iter().product::<usize>(), width.div_ceil(self.chunk));
        let cycles = bands
            * width
            * (pitch * self.size * (stride * self.down.len() + self.height * (taps + 4))).div_ceil(64);
        team.run(bands * chunks, cycles, &|scratch, tasks| {
            let mut worker = Worker::new(self, launch, scratch);
            for item in tasks.flatten() {
                let (band, chunk) = loops::divided(item, chunks);
                worker.make(band, chunk);
            }
        });
    }
}
