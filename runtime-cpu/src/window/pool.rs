//! Pooling in two passes: down the window, into a padded row in the cache, and then along that row.
//!
//! A window costs its height plus its width, not their product. The first pass sees a row of pixels as one
//! run of elements, and so does the second at stride 1, so few channels still fill the vectors.
//!
//! Small windows are bound by memory, which a single pass keeps busier, so they skip the first.

use std::cell::Cell;
use std::ops::Range;

use smallvec::smallvec;
use tensel_core::body::NodeId;
use tensel_core::kernel::{Access, Affine, Guard, Kernel, Nest, Window};
use tensel_core::scalar::{BinaryOp, Scalar, ScalarType};

use super::sweep::{GROUP, Manner, Picks, Sweep, Sweeper, sweeper};
use super::{CACHED_BYTES, Taps};
use crate::block::{Epilogue, Tile, epilogue};
use crate::launch::{Launch, Method};
use crate::loops::{self, Point, even_part, inside};
use crate::memory::{LINE, Padded};
use crate::pattern;
use crate::simd::Level;
use crate::team::Team;

/// The bytes of the row between the passes.
const ROW_BYTES: usize = 16 << 10;
const AHEAD: usize = 32 * LINE;

pub struct Pool {
    operand: usize,
    input_size: usize,
    extents: Vec<usize>,
    row: Row,
    /// The outer loops other than those of the row.
    others: Vec<usize>,
    /// The pixels of the result that are made at a time.
    chunk: usize,
    down: Taps,
    /// The pass down the window, if there is one, and the pass that makes the results.
    first: Option<Sweeper>,
    last: Sweeper,
    /// The size of an element that the first pass makes, or the only one.
    size: usize,
    /// For each count, that many padding elements combined.
    paddings: Vec<Scalar>,
    identity: Scalar,
    /// Whether neighbouring windows can share their columns.
    slides: bool,
    picks: Option<Picks>,
    /// How many rows of a window the row of the result before it has not read, and how far ahead they are fetched.
    fetched: (usize, usize),
    divisor: Option<Divisor>,
    epilogue: Epilogue,
}

/// How the window moves along a row of the image, in pixels.
struct Row {
    along: usize,
    has_channels: bool,
    channels: usize,
    /// The elements from one pixel to the next.
    pitch: usize,
    stride: usize,
    /// The inner loop across the window, its extent and its step.
    across: Option<usize>,
    taps: usize,
    dilation: usize,
    /// Bounds the pixel's index.
    guard: Option<Guard>,
}

/// The count that an average is divided by.
enum Divisor {
    Constant(f32),
    Table(Access),
}

impl Row {
    fn new(nest: &Nest, input: &Access, has_channels: bool) -> Option<Self> {
        let (last, steps) = (nest.outer.checked_sub(1)?, &input.address.steps);
        let along = last.checked_sub(has_channels.into())?;
        let channels = if has_channels { nest.extents[last] } else { 1 };
        if has_channels && (steps[last] != 1 || input.guards.iter().any(|guard| guard.index.steps[last] != 0))
        {
            return None;
        }
        let mut guards = input.guards.iter().filter(|guard| guard.index.steps[along] != 0);
        let guard = guards.next().cloned();
        let pitch = guard.as_ref().map_or(channels as i64, |guard| steps[along] / guard.index.steps[along]);
        // What a loop adds to the pixel's index, if it moves along the row and nothing else.
        let pixels = |l: usize| {
            let step = steps[l].checked_div(pitch).filter(|&step| step > 0 && step * pitch == steps[l])?;
            let expected = |other: &Guard| if Some(other) == guard.as_ref() { step } else { 0 };
            input.guards.iter().all(|other| other.index.steps[l] == expected(other)).then_some(step as usize)
        };
        let (stride, across) =
            (pixels(along)?, nest.inner().last().filter(|&l| pixels(l).is_some_and(|step| step <= 1024)));
        let (taps, dilation) =
            across.map_or((1, 1), |l| (nest.extents[l], steps[l] as usize / pitch as usize));
        let moves_guard = |l: usize| guard.as_ref().is_some_and(|guard| guard.index.steps[l] != 0);
        let is_separable = !nest.inner().any(|l| Some(l) != across && moves_guard(l));
        // The first pass reads all of a row, which is a waste if the windows leave most of it out.
        let is_dense = (channels as i64..=2 * channels as i64).contains(&pitch) && stride <= 4 * taps;
        let pitch = pitch as usize;
        (is_separable && is_dense).then_some(Self {
            along,
            has_channels,
            channels,
            pitch,
            stride,
            across,
            taps,
            dilation,
            guard,
        })
    }

    /// Which of `count` pixels of the image lie inside it, if they are `step` apart from `offset` on.
    fn inside(&self, point: &[usize], offset: usize, step: usize, count: usize) -> Range<usize> {
        let within = |guard: &Guard| {
            inside(guard.index.at(point) + offset as i64, step as i64, guard.extent as i64, 0..count)
        };
        self.guard.as_ref().map_or(0..count, within)
    }

    /// The pixels of the image that so many of the result need.
    fn span(&self, pixels: usize) -> usize {
        (pixels - 1) * self.stride + (self.taps - 1) * self.dilation + 1
    }
}

impl Divisor {
    /// Takes the division out of an epilogue that is nothing else.
    fn take(rest: &mut Nest, row: &Row) -> Option<Self> {
        let [sum, count]: [NodeId; 2] =
            pattern::binary(&rest.body, epilogue::only_store(rest)?.1, BinaryOp::Div)?;
        let is_per_pixel = |table: &&Access| {
            table.affines().count() == 1
                && table.gathers.is_empty()
                && row.channels >= 8
                && !table.varies_with(rest.outer - 1)
        };
        let divisor = match rest.body.as_const(count) {
            _ if !epilogue::is_supplied(rest, sum) || rest.body[sum].ty != ScalarType::F32 => return None,
            Some(count) => {
                Self::Constant(Some(count.as_f64() as f32).filter(|count| count.recip().is_normal())?)
            }
            None => Self::Table(rest.as_load(count).filter(is_per_pixel)?.clone()),
        };
        rest.stores[0].value = sum;
        Some(divisor)
    }
}

impl Pool {
    pub fn new(level: Level, kernel: &Kernel, nest: &Nest, window: &Window) -> Option<Self> {
        let (op, input) = (window.combine, window.input.access);
        let (from, to) = (kernel.operands[input.operand].ty, nest.body[nest.folds[0].term].ty);
        let row = Row::new(nest, input, true).or_else(|| Row::new(nest, input, false))?;
        let down: Vec<usize> = nest.inner().filter(|&l| Some(l) != row.across).collect();
        let rows = loops::points(&down, &nest.extents);
        // A long reduction of whole rows reads memory in a better order as such.
        let is_reduction = rows == 1 && row.taps > 16 && row.stride >= row.taps && input.guards.is_empty();
        if is_reduction || window.input.zero_point != 0 || to.size() > 4 || rows > 1 << 16 {
            return None;
        }
        let taps = rows * row.taps;
        let fills_vectors =
            row.channels * from.size().max(if op == BinaryOp::Add { 2 } else { 1 }) >= level.vector_bytes();
        let slides =
            fills_vectors && row.dilation == 1 && matches!((row.taps, row.stride), (3.., 1) | (3, 2));
        let is_small =
            taps <= 2 * (rows * row.stride + row.taps) && (from.size() > 1 || op != BinaryOp::Add || slides);
        let is_direct =
            rows == 1 || (is_small && (row.channels * from.size() >= 32 || row.stride == 1 || taps <= 4));
        let steps = &input.address.steps;
        let new_rows = match (row.along.checked_sub(1).map(|l| steps[l]), down.last().map(|&l| steps[l])) {
            _ if kernel.operands[input.operand].len * from.size() < CACHED_BYTES => 0,
            (Some(next @ 1..), Some(row @ 1..)) => (next as usize).div_ceil(row as usize),
            _ => rows,
        };
        let group = if is_direct && taps <= 16 { GROUP * row.stride * row.pitch } else { 0 };
        let fetched = (new_rows, group.max(AHEAD / new_rows.max(row.taps).div_ceil(16) / from.size()));
        let (first, between) = sweeper(op, from, window.input.cast, if is_direct { taps } else { rows })?;
        let (last, result) =
            if is_direct { (first, between) } else { sweeper(op, between, window.input.cast, row.taps)? };

        let fill = nest.constant_fill(window.input.load).map(|fill| window.input.cast.eval(fill, between));
        let paddings = std::iter::successors(op.identity(between), |&sum| Some(op.eval(sum, fill?)));
        let room = (ROW_BYTES / (row.pitch * between.size())).saturating_sub(row.span(1)) / row.stride;
        let chunk = even_part(
            nest.extents[row.along],
            (room * if is_direct { 4 } else { 1 }).max(2 * row.span(1)).max(GROUP),
        );
        let chunk = chunk.next_multiple_of(GROUP).min(nest.extents[row.along]);
        let mut rest = epilogue::remainder(nest);
        let guards = input.guards.iter().filter(|&guard| Some(guard) != row.guard.as_ref());
        let channels = row.has_channels.then_some((nest.outer - 1, row.channels));
        Some(Self {
            operand: input.operand,
            input_size: from.size(),
            extents: nest.extents.clone(),
            others: (0..row.along).collect(),
            chunk,
            down: Taps::new(nest, &down, input, guards),
            first: (!is_direct).then_some(first),
            last,
            size: between.size(),
            paddings: paddings.take(if is_direct { taps } else { rows } + 1).collect(),
            identity: op.identity(result)?,
            slides,
            picks: Picks::new(level, row.channels * result.size(), row.stride * row.pitch * result.size()),
            fetched,
            divisor: Divisor::take(&mut rest, &row),
            epilogue: Epilogue::new(kernel, &rest, Tile::of_pixels((row.along, chunk), channels), result),
            row,
        })
    }

    /// Fills `row` with the combined columns of the image that `pixels` results from `point` on need.
    fn combine_down(
        &self,
        sweep: Sweeper,
        launch: &Launch,
        point: &[usize],
        pixels: usize,
        row: &[Cell<u8>],
        taps: &[Cell<usize>],
    ) {
        let (pitch, span) = (self.row.pitch, self.row.span(pixels));
        let valid = self.row.inside(point, 0, 1, span);
        let (taps, origin) =
            (self.down.inside(point, taps), self.down.address.at(point) + (valid.start * pitch) as i64);
        taps.iter().for_each(|tap| tap.set((origin + self.down.offsets[tap.get()]) as usize));
        // The last pixel ends with its channels, which may be before the next would start.
        let parts = [
            (0..valid.start, &[][..], 0),
            (valid.end..span, &[], 0),
            (valid, taps, pitch - self.row.channels),
        ];
        for (part, taps, gap) in parts.into_iter().filter(|(part, ..)| !part.is_empty()) {
            let to = &row[part.start * pitch * self.size..];
            let (start, len) = (self.paddings[self.down.len() - taps.len()], part.len() * pitch - gap);
            self.sweep_image(
                sweep,
                launch,
                Sweep {
                    to,
                    from: &[],
                    taps,
                    start,
                    pixels: 1,
                    channels: len,
                    step: len,
                    manner: Manner::Plain,
                    factors: &[],
                    fetched: self.fetched,
                },
            );
        }
    }

    /// Runs a sweep whose taps are places in the image. They may be changed.
    #[inline(always)]
    fn sweep_image(&self, sweeper: Sweeper, launch: &Launch, sweep: Sweep) {
        let (image, taps) = (launch.operand(self.operand), || sweep.taps.iter().map(Cell::get));
        if launch.buffers[self.operand].has_slack() {
            return sweeper(launch.level, &Sweep { from: image, ..sweep });
        }
        let (first, last) = (taps().min().unwrap_or(0), taps().max().unwrap_or(0));
        let end = last + sweep.reach();
        sweep.taps.iter().for_each(|tap| tap.set(tap.get() - first));
        let from = &Padded::new(image, first * self.input_size..end * self.input_size);
        sweeper(launch.level, &Sweep { from, ..sweep });
    }

    /// Does a whole sweep from the image: at once where the windows lie inside it, else pixel by pixel.
    fn combine_directly(
        &self,
        launch: &Launch,
        point: &[usize],
        whole: Sweep,
        [rows, taps]: [&[Cell<usize>]; 2],
    ) {
        let (row, rows, origin) = (&self.row, self.down.inside(point, rows), self.down.address.at(point));
        let [left, right] =
            [0, row.span(1) - 1].map(|offset| row.inside(point, offset, row.stride, whole.pixels));
        let mut pixel = 0;
        while pixel < whole.pixels {
            let pixels = if left.contains(&pixel) && right.contains(&pixel) {
                right.end.min(left.end) - pixel
            } else {
                1
            };
            let (across, mut count) = (row.inside(point, pixel * row.stride, row.dilation, row.taps), 0);
            let start = self.paddings[self.down.len() * row.taps - rows.len() * across.len()];
            let manner = self.manner(if rows.is_empty() { 1 } else { pixels });
            let across = if let Manner::Sliding { .. } = manner { 0..1 } else { across };
            for down in rows {
                for tap in across.clone() {
                    let along = (pixel * row.stride + tap * row.dilation) * row.pitch;
                    taps[count].set((origin + self.down.offsets[down.get()] + along as i64) as usize);
                    count += 1;
                }
            }
            let to = &whole.to[pixel * row.channels * self.size..];
            let factors =
                if whole.factors.len() > 1 { &whole.factors[pixel..][..pixels] } else { whole.factors };
            let is_uniform = factors.iter().all(|factor| factor.get() == factors[0].get());
            let factors = if is_uniform { &factors[..factors.len().min(1)] } else { factors };
            let fetched = (self.fetched.0 * across.len(), self.fetched.1);
            self.sweep_image(
                self.last,
                launch,
                Sweep { to, taps: &taps[..count], start, pixels, manner, factors, fetched, ..whole },
            );
            pixel += pixels;
        }
    }

    /// How to make so many pixels at once.
    fn manner(&self, pixels: usize) -> Manner<'_> {
        match self.slides && pixels >= GROUP {
            true => Manner::Sliding { width: self.row.taps, stride: self.row.stride },
            false => self.picks.as_ref().map_or(Manner::Plain, Manner::Picking),
        }
    }

    fn factors<'a>(&self, launch: &Launch, point: &[usize], factors: &'a [Cell<f32>]) -> &'a [Cell<f32>] {
        match &self.divisor {
            None => &[],
            Some(Divisor::Constant(count)) => {
                factors[0].set(count.recip());
                &factors[..1]
            }
            Some(Divisor::Table(Access { operand, address, .. })) => {
                let (counts, first, step) = (
                    launch.operand::<f32>(*operand),
                    Affine::at(address, point),
                    address.steps[self.row.along],
                );
                factors.iter().zip(0..).for_each(|(factor, pixel)| {
                    factor.set(counts[(first + pixel * step) as usize].get().recip())
                });
                factors
            }
        }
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
        let (&Row { along, channels, pitch, stride, .. }, width) = (&self.row, self.extents[self.row.along]);
        let (rows, chunks) = (loops::points(&self.others, &self.extents), width.div_ceil(self.chunk));
        let cycles =
            rows * width * (pitch * self.size * (stride * self.down.len() + self.row.taps + 4)).div_ceil(64);
        team.run(rows * chunks, cycles, &|scratch, tasks| {
            let mut finisher = self.epilogue.start(launch, scratch);
            let row = scratch.take(self.first.map_or(0, |_| self.row.span(self.chunk) * pitch * self.size));
            let (down, factors) = (scratch.take(self.down.len()), scratch.take(self.chunk));
            let all = scratch.take(self.down.len() * self.row.taps);
            let across = &scratch.take(self.row.taps)[..self.row.taps];
            across.iter().enumerate().for_each(|(tap, offset)| offset.set(tap * self.row.dilation * pitch));
            let mut point: Point = smallvec![0; self.extents.len()];
            for item in tasks.flatten() {
                let (number, chunk) = if chunks == 1 { (item, 0) } else { (item / chunks, item % chunks) };
                loops::place(&mut point, &self.others, &self.extents, number);
                point[along] = chunk * self.chunk;
                let pixels = self.chunk.min(width - point[along]);

                let (to, factors) =
                    (finisher.block(&point), self.factors(launch, &point, &factors[..pixels]));
                let (start, step) = (self.identity, stride * pitch);
                let manner = self.manner(pixels);
                let taps = if let Manner::Sliding { .. } = manner { &across[..1] } else { across };
                let sweep = Sweep {
                    to,
                    from: row,
                    taps,
                    start,
                    pixels,
                    channels,
                    step,
                    manner,
                    factors,
                    fetched: (0, 0),
                };
                if let Some(first) = self.first {
                    self.combine_down(first, launch, &point, pixels, row, down);
                    (self.last)(launch.level, &sweep);
                } else {
                    self.combine_directly(launch, &point, sweep, [down, all]);
                }
                finisher.finish_pixels(&point, pixels);
            }
        });
    }
}
