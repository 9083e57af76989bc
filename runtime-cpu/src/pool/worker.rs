//! One thread's part of a pooling, a band of rows at a time.

use std::cell::Cell;

use smallvec::smallvec;
use tensel_core::scalar::Scalar;

use super::Pool;
use super::passes::Way;
use super::patches::{Band, HEIGHT, Square};
use super::shape::Column;
use super::sweep::{GROUP, Manner, Sweep, Sweeper};
use crate::block::epilogue::Finisher;
use crate::launch::Launch;
use crate::loops::{self, Point};
use crate::memory::{LINE, Padded, SLACK, Scratch};

pub struct Worker<'a> {
    of: &'a Pool,
    launch: &'a Launch<'a>,
    /// Patches need one for each of their rows.
    finishers: [Finisher<'a>; HEIGHT],
    point: Point,
    pixels: usize,
    /// The rows between the passes, and the elements from one to the next.
    between: &'a [Cell<u8>],
    pitch: usize,
    /// Room for the taps down a window, and for all its taps.
    down: &'a [Cell<usize>],
    taps: &'a [Cell<usize>],
}

impl<'a> Worker<'a> {
    pub fn new(of: &'a Pool, launch: &'a Launch<'a>, scratch: &'a Scratch) -> Self {
        let pitch = if let Way::TwoPasses(..) = of.passes.way {
            (of.row.span(of.chunk) * of.row.pitch).next_multiple_of(LINE)
        } else {
            0
        };
        Self {
            of,
            launch,
            finishers: [of.epilogue.start(launch, scratch), of.epilogue.start(launch, scratch)],
            point: smallvec![0; of.extents.len()],
            pixels: 0,
            between: scratch.take(of.height * pitch * of.size()),
            pitch,
            down: scratch.take(of.down.len()),
            taps: scratch.take(of.down.len() * of.row.taps),
        }
    }

    pub fn make(&mut self, band: usize, chunk: usize) {
        let (of, along) = (self.of, self.of.row.along);
        loops::place(&mut self.point, &of.others, &of.bands, band);
        self.point[along] = chunk * of.chunk;
        self.pixels = of.chunk.min(of.extents[along] - self.point[along]);
        let rows = of.others.last().map_or(1, |&down| {
            self.point[down] *= of.height;
            of.height.min(of.extents[down] - self.point[down])
        });
        let is_made = match &of.passes.way {
            Way::OnePass => false,
            Way::Patches(square, column) => !self.patches(*square, column, rows),
            Way::TwoPasses(column) => {
                self.combine_down(of.passes.first.sweep, column.as_ref(), rows);
                false
            }
        };
        if is_made && of.epilogue.is_direct() {
            return;
        }
        for row in 0..rows {
            match &of.passes.way {
                _ if is_made => {}
                Way::TwoPasses(..) => self.combine_across(row),
                _ => self.combine_directly(self.finishers[row % HEIGHT].block(&self.point)),
            }
            self.finishers[row % HEIGHT].finish_pixels(&self.point, self.pixels);
            if row + 1 < rows {
                self.point[along - 1] += 1;
            }
        }
    }

    /// Gives whether it met a NaN that matters.
    fn patches(&self, square: Square, column: &Column, rows: usize) -> bool {
        let (of, steps, point) = (self.of, [column.pitch, self.of.row.pitch], &self.point[..]);
        let inside = [column.inside(point, rows), of.row.inside(point, 0, 1, of.row.span(self.pixels))];
        let (origin, divisor) = (of.down.address.at(point), of.divisor.as_ref());
        let place = |row: usize, pixel: usize| {
            (origin + (row * steps[0] + pixel * steps[1]) as i64) as usize * of.input_size
        };
        let bytes = match &inside {
            [rows, pixels] if rows.is_empty() || pixels.is_empty() => 0..0,
            [rows, pixels] => place(rows.start, pixels.start)..place(rows.end - 1, pixels.end),
        };
        let band = Band {
            square,
            image: &Padded::new(self.launch.operand(of.operand), bytes),
            steps,
            inside,
            padding: of.padded_row.cells(),
            padded_column: of.paddings.of(column.taps),
            to: [self.finishers[0].block(point), self.finishers[1].block(point)],
            to_step: of.epilogue.step(column.down),
            rows,
            ahead: of.fetching.pixels,
            pixels: self.pixels,
            channels: of.row.channels,
            factors: divisor
                .map(|divisor| (divisor.at(point), divisor.factors.address.steps[column.down] as usize)),
            output: divisor.and_then(|divisor| divisor.output),
        };
        (of.passes.first.patches)(self.launch.level, &band)
    }

    /// A sweep of one run of elements, with no taps.
    fn run(&self, to: &'a [Cell<u8>], len: usize, start: Scalar) -> Sweep<'a> {
        let (manner, fetched) = (Manner::Plain, (self.of.fetching.rows, self.of.fetching.elements));
        Sweep {
            to,
            from: self.between,
            taps: &[],
            start,
            pixels: 1,
            channels: len,
            step: len,
            pitch: len,
            manner,
            factors: &[],
            fetched,
        }
    }

    /// A sweep that makes the current row's results, with no taps.
    #[inline(always)]
    fn results(&self, to: &'a [Cell<u8>]) -> Sweep<'a> {
        let (of, pixels) = (self.of, self.pixels);
        let factors = (of.divisor.as_ref()).map_or(&[][..], |divisor| {
            &divisor.at(&self.point)[..if divisor.is_uniform { 1 } else { pixels }]
        });
        let (step, manner) = (of.row.stride * of.row.pitch, self.manner(pixels));
        Sweep {
            pixels,
            step,
            manner,
            factors,
            fetched: (0, 0),
            ..self.run(to, of.row.channels, of.passes.identity)
        }
    }

    /// How to make so many pixels at once, from windows that lie inside their row.
    fn manner(&self, pixels: usize) -> Manner<'a> {
        let (of, width) = (self.of, self.of.row.taps);
        match of.passes.slides && pixels >= GROUP {
            true => Manner::Sliding { width, inside: [0, pixels + width - 1], padding: of.passes.identity },
            false => of.picks.as_ref().map_or(Manner::Plain, Manner::Picking),
        }
    }

    /// Fills the rows between the passes with the combined columns of the image that `rows` rows of results need.
    fn combine_down(&self, sweeper: Sweeper, column: Option<&Column>, rows: usize) {
        let (of, point) = (self.of, &self.point[..]);
        let (pitch, span) = (of.row.pitch, of.row.span(self.pixels));
        let (valid, from) = (of.row.inside(point, 0, 1, span), |row: usize, pixel: usize| {
            &self.between[(row * self.pitch + pixel * pitch) * of.size()..]
        });
        for part in [0..valid.start, valid.end..span].into_iter().filter(|part| !part.is_empty()) {
            for row in 0..rows {
                sweeper(
                    self.launch.level,
                    &self.run(from(row, part.start), part.len() * pitch, of.paddings.of(of.down.len())),
                );
            }
        }
        if valid.is_empty() {
            return;
        }
        // The last pixel ends with its channels, which may be before the next would start.
        let run =
            self.run(from(0, valid.start), (valid.len() - 1) * pitch + of.row.channels, of.paddings.of(0));
        let origin = of.down.address.at(point) + (valid.start * pitch) as i64;
        let Some(column) = column else {
            let taps = of.down.inside(point, self.down);
            taps.iter().for_each(|tap| tap.set((origin + of.down.offsets[tap.get()]) as usize));
            return self.sweep_image(
                sweeper,
                Sweep { taps, start: of.paddings.of(of.down.len() - taps.len()), ..run },
            );
        };
        let (inside, padding) = (column.inside(point, rows), of.paddings.of(1));
        let manner = Manner::Sliding { width: column.taps, inside: [inside.start, inside.end], padding };
        let shared = GROUP - 1..column.taps;
        let start =
            of.paddings.of(shared.len() - (inside.start.max(shared.start)..inside.end.min(shared.end)).len());
        self.down[0].set(origin as usize);
        self.sweep_image(
            sweeper,
            Sweep {
                taps: &self.down[..1],
                start,
                pixels: GROUP,
                step: column.pitch,
                pitch: self.pitch,
                manner,
                ..run
            },
        );
    }

    fn combine_across(&self, row: usize) {
        let (of, sweep) = (self.of, self.results(self.finishers[row % HEIGHT].block(&self.point)));
        let taps = &self.taps[..if let Manner::Sliding { .. } = sweep.manner { 1 } else { of.row.taps }];
        taps.iter()
            .enumerate()
            .for_each(|(tap, at)| at.set(row * self.pitch + tap * of.row.dilation * of.row.pitch));
        (of.passes.last.sweep)(self.launch.level, &Sweep { taps, ..sweep });
    }

    /// Runs a sweep whose taps are places in the image. They may be changed.
    #[inline(always)]
    fn sweep_image(&self, sweeper: Sweeper, sweep: Sweep) {
        let (launch, size) = (self.launch, self.of.input_size);
        let image = launch.operand(self.of.operand);
        if launch.buffers[self.of.operand].has_slack() {
            return sweeper(launch.level, &Sweep { from: image, ..sweep });
        }
        let (reach, run) = (sweep.reach(), Sweep { taps: &[Cell::new(0)], ..sweep }.reach());
        let overruns = reach.end * size + SLACK > image.len();
        // Taps that are far apart are copied one by one.
        let from = if overruns && run.start == 0 && 2 * sweep.taps.len() * run.end < reach.len() {
            let starts =
                sweep.taps.iter().enumerate().map(|(index, tap)| tap.replace(index * run.end) * size);
            Padded::of_parts(image, starts, run.end * size)
        } else {
            sweep.taps.iter().for_each(|tap| tap.set(tap.get().wrapping_sub(reach.start)));
            Padded::new(image, reach.start * size..reach.end * size)
        };
        sweeper(launch.level, &Sweep { from: &from, ..sweep });
    }

    /// Makes a row of results from the image: at once where the windows lie inside it, else pixel by pixel.
    fn combine_directly(&self, to: &'a [Cell<u8>]) {
        let (of, point, whole) = (self.of, &self.point[..], self.results(to));
        if let Some(offsets) = &of.unguarded {
            let (origin, taps) = (of.down.address.at(point), &self.taps[..offsets.len()]);
            taps.iter().zip(offsets).for_each(|(tap, offset)| tap.set((origin + offset) as usize));
            let fetched = (of.fetching.rows * of.row.taps, of.fetching.elements);
            return self.sweep_image(of.passes.last.sweep, Sweep { taps, fetched, ..whole });
        }
        let (row, rows, origin) = (&of.row, of.down.inside(point, self.down), of.down.address.at(point));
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
            let start = of.paddings.of(of.down.len() * row.taps - rows.len() * across.len());
            let manner = self.manner(if rows.is_empty() { 1 } else { pixels });
            let across = if let Manner::Sliding { .. } = manner { 0..1 } else { across };
            for down in rows {
                for tap in across.clone() {
                    let along = (pixel * row.stride + tap * row.dilation) * row.pitch;
                    self.taps[count].set((origin + of.down.offsets[down.get()] + along as i64) as usize);
                    count += 1;
                }
            }
            let to = &to[pixel * row.channels * of.size()..];
            let factors =
                if whole.factors.len() > 1 { &whole.factors[pixel..][..pixels] } else { whole.factors };
            let is_uniform = factors.iter().all(|factor| factor.get() == factors[0].get());
            let factors = if is_uniform { &factors[..factors.len().min(1)] } else { factors };
            let (taps, fetched) =
                (&self.taps[..count], (of.fetching.rows * across.len(), of.fetching.elements));
            self.sweep_image(
                of.passes.last.sweep,
                Sweep { to, taps, start, pixels, manner, factors, fetched, ..whole },
            );
            pixel += pixels;
        }
    }
}
