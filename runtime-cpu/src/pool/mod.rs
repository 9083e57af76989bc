//! Pooling in two passes: down the window, into padded rows in the cache, and then along those rows.
//!
//! A window costs its height plus its width, not their product, and less where neighbouring windows share their
//! middle. The first pass sees a row of pixels as one run of elements, and so does the second at stride 1, so few
//! channels still fill the vectors.
//!
//! Small windows are bound by memory, which a single pass keeps busier, so they skip the first.

mod divisor;
mod kernels;
mod padding;
mod passes;
mod patches;
mod shape;
mod sweep;
mod worker;

use tensel_core::Result;
use tensel_core::kernel::{Access, Nest, Window};
use tensel_core::scalar::{BinaryOp, Scalar, ScalarType};

use crate::block::{Epilogue, Tile, epilogue, fold};
use crate::launch::{Launch, Method, Preparation};
use crate::loops::{self, even_part};
use crate::memory::{Buffer, LINE};
use crate::team::Team;
use crate::window::{CACHED_BYTES, Taps};
use divisor::Divisor;
use padding::Paddings;
use passes::{Passes, Way};
use shape::Row;
use sweep::{GROUP, Picks};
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
    /// The offsets of all taps, if a sweep takes each and none is ever outside the image.
    unguarded: Option<Vec<i64>>,
    passes: Passes,
    /// For the first pass.
    paddings: Paddings,
    /// For patches: a row of padding.
    padded_row: Buffer,
    picks: Option<Picks>,
    fetching: Fetching,
    divisor: Option<Divisor>,
    epilogue: Epilogue,
}

/// How a large image is fetched ahead of its use.
#[derive(Default)]
struct Fetching {
    /// The rows of a window that the row of the result before it has not read.
    rows: usize,
    /// How far ahead sweeps fetch those, in elements, and patches, in pixels.
    elements: usize,
    pixels: usize,
}

impl Fetching {
    fn new(input: &Access, [len, size]: [usize; 2], row: &Row, down: (&[usize], usize), way: &Way) -> Self {
        let steps =
            [row.along.checked_sub(1), down.0.last().copied()].map(|l| l.map(|l| input.address.steps[l]));
        let rows = match steps {
            _ if len * size < CACHED_BYTES => return Self::default(),
            [Some(next @ 1..), Some(row @ 1..)] => (next as usize).div_ceil(row as usize),
            _ => down.1,
        };
        let is_grouped = matches!(way, Way::OnePass) && down.1 * row.taps <= 16;
        let group = if is_grouped { GROUP * row.stride * row.pitch } else { 0 };
        let pixels =
            if len * size >= 8 * CACHED_BYTES { (AHEAD / 2 / (row.pitch * size)).max(2 * GROUP) } else { 0 };
        Self { rows, elements: group.max(AHEAD / rows.max(row.taps).div_ceil(16) / size), pixels }
    }
}

/// The pixels of a row that are made at a time. The last of them are no fewer than a patch has.
fn chunk(row: &Row, [rows, width]: [usize; 2], passes: &Passes) -> usize {
    let room = (ROW_BYTES / (row.pitch * passes.first.ty.size())).saturating_sub(row.span(1)) / row.stride;
    let most = room * if let Way::TwoPasses(_) = passes.way { 1 } else { 4 };
    // A tall window reads much for each pixel.
    let most =
        most.min(8 * ROW_BYTES * GROUP / (rows * row.pitch * passes.first.ty.size())).max(4 * row.span(1));
    let mut candidates = even_part(width, most).next_multiple_of(GROUP)..width;
    candidates.find(|chunk| !(1..patches::WIDTH).contains(&(width % chunk))).unwrap_or(width)
}

impl Pool {
    pub fn new(preparation: &mut Preparation, nest: &Nest, window: &Window) -> Result<Option<Self>> {
        let (level, kernel, op, input) =
            (preparation.level, preparation.kernel, window.combine, window.input.access);
        let Some(row) = Row::new(nest, input, true).or_else(|| Row::new(nest, input, false)) else {
            return Ok(None);
        };
        let down: Vec<usize> = nest.inner().filter(|&l| Some(l) != row.across).collect();
        let (rows, image) = (loops::points(&down, &nest.extents), &kernel.operands[input.operand]);
        let Some(passes) = Passes::new(level, nest, window, &row, (&down, rows)) else { return Ok(None) };
        let Some(identity) = op.identity(passes.first.ty) else { return Ok(None) };
        let (chunk, taps, ty) =
            (chunk(&row, [rows, nest.extents[row.along]], &passes), rows * row.taps, passes.last.ty);

        let mut rest = epilogue::remainder(nest);

        let divisor = match (op, ty, &passes.way) {
            (BinaryOp::Add, ScalarType::I16, Way::Patches(..)) => {
                Divisor::of_words(preparation, &mut rest, &row, 128 * taps as i32)?
            }
            (BinaryOp::Add, ..) => Divisor::of_floats(preparation, &mut rest, &row)?,
            _ => None,
        };
        let result = if let Some(Divisor { output: Some(_), .. }) = divisor { ScalarType::I8 } else { ty };
        let channels = row.has_channels.then_some((nest.outer - 1, row.channels));
        let epilogue = Epilogue::new(kernel, &rest, Tile::of_pixels((row.along, chunk), channels), result);

        let height = match passes.way {
            // Short rows go many at a time, if nothing is done after each.
            Way::Patches(..) if epilogue.is_direct() => {
                (BAND_BYTES / (chunk * row.channels * ty.size() * patches::HEIGHT)).max(1) * patches::HEIGHT
            }
            Way::Patches(..) => patches::HEIGHT,
            Way::TwoPasses(Some(_)) => GROUP,
            _ => 1,
        };
        let mut bands = nest.extents[..row.along].to_vec();
        bands.iter_mut().rev().take(1).for_each(|rows| *rows = rows.div_ceil(height));
        let padded_len = if let Way::Patches(..) = passes.way { row.span(chunk) * row.pitch } else { 0 };
        let padded_row = Buffer::zeroed(padded_len * image.ty.size())?;
        fold::fill(
            padded_row.cells(),
            padded_len,
            nest.constant_fill(window.input.load).unwrap_or(Scalar::zero(image.ty)),
        );
        let paddings = Paddings::new(
            nest,
            window,
            identity,
            if let Way::TwoPasses(_) = passes.way { rows } else { taps },
        );
        Ok(Some(Self {
            operand: input.operand,
            input_size: image.ty.size(),
            extents: nest.extents.clone(),
            others: (0..row.along).collect(),
            bands,
            height,
            chunk,
            down: Taps::new(
                nest,
                &down,
                input,
                input.guards.iter().filter(|&guard| Some(guard) != row.guard.as_ref()),
            ),
            padded_row,
            unguarded: (input.guards.is_empty() && !passes.slides && matches!(passes.way, Way::OnePass))
                .then(|| loops::offsets(&Vec::from_iter(nest.inner()), &nest.extents, &input.address.steps)),
            paddings,
            picks: Picks::new(level, row.channels * ty.size(), row.stride * row.pitch * ty.size()),
            fetching: Fetching::new(input, [image.len, image.ty.size()], &row, (&down, rows), &passes.way),
            passes,
            divisor,
            epilogue,
            row,
        }))
    }

    /// The size of an element that the first pass makes.
    fn size(&self) -> usize {
        self.passes.first.ty.size()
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
            * (pitch * self.size() * (stride * self.down.len() + self.height * (taps + 4))).div_ceil(64);
        team.run(bands * chunks, cycles, &|scratch, tasks| {
            let mut worker = Worker::new(self, launch, scratch);
            for item in tasks.flatten() {
                let (band, chunk) = loops::divided(item, chunks);
                worker.make(band, chunk);
            }
        });
    }
}
