//! 3x3 convolutions of `f32` at stride 1 by Winograd's method, with up to a quarter of the products.
//!
//! The result is cut into square patches. For a block of patches a thread transforms the input, makes one
//! matrix product for each point of the transform, and transforms those back, all within its own cache.

mod shape;
mod transform;

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use smallvec::smallvec;
use tensel_core::Result;
use tensel_core::kernel::{Contraction, Nest};
use tensel_core::scalar::ScalarType;

use crate::contraction::pack::{Packer, Panel};
use crate::contraction::tiles::{self, Depth, Multiplication};
use crate::fused::Target;
use crate::launch::{Launch, Method, Preparation};
use crate::loops::{self, Point, even_part, inside};
use crate::memory::{Buffer, LINE, cast};
use crate::outlet::{Drain, Outlet};
use crate::simd::product::{Floats, Sums};
use crate::simd::*;
use crate::team::Team;
use shape::Shape;
use transform::{Transform, load_line};

/// The patches of a row that are transformed back at a time.
const RUN: usize = 4;
/// Smaller magnitudes stay far from overflow in the transforms, which would spread it beyond a window.
const LIMIT: f32 = 1e18;

pub struct Winograd {
    shape: Shape,
    extents: Vec<usize>,
    /// The side of a patch, and the points of its transform along that side.
    side: usize,
    points: usize,
    /// The patches down and along an image, in all images, and in a block.
    grid: [usize; 2],
    patches: usize,
    height: usize,
    width: usize,
    /// By panel, then point, then input channel.
    filters: Buffer,
    depth: Depth,
    outlet: Outlet,
    /// The length of the image, if it must be searched for extreme values first. Otherwise the input transform
    /// finds them, and the other method starts again.
    scanned: Option<usize>,
    /// For an image with extreme values. It packs the filters at each launch, so it costs little until then.
    direct: crate::contraction::Contraction,
}

/// Calls a method that is generic over the instruction set and the points of the transform.
macro_rules! with_points {
    ($self:ident.$method:ident($level:expr, $($arg:expr),*)) => {
        match $self.points {
            4 => vectorized!($level, |simd| $self.$method::<_, 4>(simd, $($arg),*)),
            _ => vectorized!($level, |simd| $self.$method::<_, 6>(simd, $($arg),*)),
        }
    };
}

/// Whether one of the first `len` elements of an operand is NaN, infinite or huge.
fn has_extremes(launch: &Launch, operand: usize, len: usize) -> bool {
    let elements = &launch.operand::<f32>(operand)[..len];
    vectorized!(launch.level, |simd| {
        let mut is_tame = simd.mask::<f32>(u64::MAX);
        for at in simd.steps::<f32>(len) {
            is_tame &= simd.load_first(elements, at, len - at).abs().simd_lt(LIMIT);
        }
        !is_tame.all_true()
    })
}

impl Winograd {
    pub fn new(
        preparation: &mut Preparation,
        nest: &Nest,
        contraction: &Contraction,
    ) -> Result<Option<Self>> {
        let (level, rhs) = (preparation.level, &contraction.rhs);
        let shape = Shape::of(nest, contraction).filter(|_| preparation.is_constant(rhs.access.operand));
        let lanes = level.vector_bytes() / 4;
        let Some((side, shape)) = shape.and_then(|shape| Some((shape.best_side(lanes)?, shape))) else {
            return Ok(None);
        };
        let (operands, mut is_extreme) = (&preparation.kernel.operands, false);
        let rereads = nest
            .body
            .iter()
            .filter_map(|(node, _)| nest.as_load(node))
            .any(|load| operands[load.operand].usage.is_written());
        preparation.with_constants(|launch, _| {
            is_extreme = has_extremes(launch, rhs.access.operand, operands[rhs.access.operand].len);
        })?;
        let mut constants = preparation.constants.to_vec();
        constants[rhs.access.operand] = None;
        let mut unpacked =
            Preparation { level, kernel: preparation.kernel, constants: &constants, team: preparation.team };
        let Some(direct) =
            crate::contraction::Contraction::new(&mut unpacked, nest, contraction)?.filter(|_| !is_extreme)
        else {
            return Ok(None);
        };
        let (points, grid, (patches, height)) = (side + 2, shape.grid(side), shape.blocks(side));
        let width = even_part(shape.outputs.div_ceil(lanes), tiles::widest(level)) * lanes;
        let panels = shape.outputs.div_ceil(width);
        let winograd = Self {
            extents: nest.extents.clone(),
            side,
            points,
            grid,
            patches,
            height,
            width,
            filters: Buffer::of::<f32>(panels * points * points * shape.inputs * width)?,
            depth: Depth::new((0..shape.inputs as u32).map(|channel| channel * 4).collect()),
            outlet: Outlet::new(preparation, nest, &[shape.along], (shape.column, width), Sums::Float)?,
            scanned: rereads.then_some(operands[shape.operand].len),
            direct,
            shape,
        };
        let (address, shape) = (&rhs.access.address, &winograd.shape);
        let members = loops::offsets(&Vec::from_iter(nest.inner()), &nest.extents, &address.steps);
        let packer =
            Packer::new(rhs, ScalarType::F32, shape.column, members.into_iter().map(Some).collect(), 1, 0);
        preparation.with_constants(|launch, team| {
            team.run(panels, shape.inputs * shape.outputs * 16, &|scratch, tasks| {
                let (from, to, winograd) =
                    (launch.operand(rhs.access.operand), scratch.take(9 * shape.inputs * width), &winograd);
                for panel in tasks.flatten() {
                    let origin = address.offset + (panel * width) as i64 * address.steps[shape.column];
                    packer.pack(
                        level,
                        &Panel {
                            from,
                            origin,
                            steps: 0..9 * shape.inputs,
                            columns: winograd.columns(panel),
                            to,
                            pitch: width,
                        },
                    );
                    with_points!(winograd.transform_filters(level, cast(to), panel));
                }
            });
        })?;
        Ok(Some(winograd))
    }

    fn columns(&self, panel: usize) -> usize {
        self.width.min(self.shape.outputs - panel * self.width)
    }

    fn panel(&self, panel: usize, point: usize) -> &[Cell<f32>] {
        &self.filters.cells()[(panel * self.points * self.points + point) * self.shape.inputs * self.width..]
    }

    /// The elements from point to point and from patch to patch, in a block with `channels` at each point.
    /// A patch is one run, which suits the prefetcher, and odd numbers of lines spread it over the cache.
    fn spacing(&self, channels: usize) -> [usize; 2] {
        let lines = channels.div_ceil(LINE / 4) | 1;
        [lines, self.points * self.points * lines + 1].map(|lines| lines * (LINE / 4))
    }

    /// Moves `point` to a patch's first result.
    fn place(&self, point: &mut [usize], patch: usize) {
        let (row, shape) = (patch / self.grid[1], &self.shape);
        loops::place(point, &shape.images, &self.extents, row / self.grid[0]);
        (point[shape.down], point[shape.along]) =
            (row % self.grid[0] * self.side, patch % self.grid[1] * self.side);
    }

    #[inline(always)]
    fn transform_filters<S: Isa, const POINTS: usize>(&self, simd: S, taps: &[Cell<f32>], panel: usize) {
        let (to, tap) = (self.panel(panel, 0), self.shape.inputs * self.width);
        for at in simd.steps::<f32>(tap) {
            Transform::Filter.square::<S, POINTS>(
                simd,
                #[inline(always)]
                |row| load_line::<S, 3>(simd, taps, row * 3 * tap + at, tap),
                (to, at, [POINTS * tap, tap]),
            );
        }
    }

    /// Gives whether all is well below overflow.
    #[inline(always)]
    fn transform_inputs<S: Isa, const POINTS: usize>(
        &self,
        simd: S,
        image: &[Cell<f32>],
        patches: Range<usize>,
        to: &[Cell<f32>],
    ) -> bool {
        let mut is_tame = S::mask32s::splat(simd, true);
        let (shape, [spacing, pitch]) = (&self.shape, self.spacing(self.shape.inputs));
        let [row_step, step] = shape.steps;
        let mut point: Point = smallvec![0; self.extents.len()];
        for (number, patch) in patches.enumerate() {
            self.place(&mut point, patch);
            let origin = shape.address.at(&point) as usize;
            let [rows, columns] = [(0, shape.down), (1, shape.along)].map(|(axis, l)| {
                let Range { start, end } = shape.valid[axis];
                inside(point[l] as i64 - start as i64, 1, (end - start) as i64, 0..POINTS)
            });
            for channel in simd.steps::<f32>(shape.inputs) {
                let to = (to, number * pitch + channel, [POINTS * spacing, spacing]);
                let squares = Transform::Input.square::<S, POINTS>(
                    simd,
                    #[inline(always)]
                    |row| {
                        let (at, mut line) =
                            (origin.wrapping_add(row * row_step + channel), [simd.splat(0_f32); 6]);
                        if rows.contains(&row) && columns.len() == POINTS {
                            line = load_line::<S, POINTS>(simd, image, at, step);
                            // What the patch after the next adds to this row.
                            unrolled!(column in POINTS - 2, simd.prefetch_far(image.as_ptr().wrapping_add(at + (2 * POINTS - 2 + column) * step)));
                        } else if rows.contains(&row) {
                            unrolled!(column in POINTS, if columns.contains(&column) {
                                line[column] = simd.load(image, at.wrapping_add(column * step));
                            });
                        }
                        line
                    },
                    to,
                );
                is_tame &= squares.simd_lt(LIMIT * LIMIT) | !simd.first::<f32>(shape.inputs - channel);
            }
        }
        is_tame.all_true()
    }

    /// Turns the products of some neighbouring patches into rows of pixels.
    #[inline(always)]
    fn transform_outputs<S: Isa, const POINTS: usize>(
        &self,
        simd: S,
        products: &[Cell<f32>],
        count: usize,
        to: &[Cell<f32>],
    ) {
        let (width, [spacing, pitch], side) = (self.width, self.spacing(self.width), POINTS - 2);
        for patch in 0..count {
            for column in simd.steps::<f32>(width) {
                let at = patch * pitch + column;
                Transform::Output.square::<S, POINTS>(
                    simd,
                    #[inline(always)]
                    |row| load_line::<S, POINTS>(simd, products, row * POINTS * spacing + at, spacing),
                    (to, patch * side * width + column, [RUN * side * width, width]),
                );
            }
        }
    }

    fn finish<'a>(
        &self,
        level: Level,
        drain: &mut Drain<'a>,
        mut patches: Range<usize>,
        panel: usize,
        [mut products, pixels]: [&'a [Cell<f32>]; 2],
    ) {
        let (shape, mut point): (_, Point) = (&self.shape, smallvec![0; self.extents.len()]);
        point[shape.column] = panel * self.width;
        while !patches.is_empty() {
            let count = RUN.min(patches.len()).min(self.grid[1] - patches.start % self.grid[1]);
            with_points!(self.transform_outputs(level, products, count, pixels));
            self.place(&mut point, patches.start);
            let len = (count * self.side).min(self.extents[shape.along] - point[shape.along]);
            for row in 0..self.side.min(self.extents[shape.down] - point[shape.down]) {
                drain.deliver(
                    cast(&pixels[row * RUN * self.side * self.width..]),
                    &point,
                    len,
                    self.columns(panel),
                );
                point[shape.down] += 1;
            }
            (patches.start, products) =
                (patches.start + count, &products[count * self.spacing(self.width)[1]..]);
        }
    }
}

impl Method for Winograd {
    fn name(&self) -> &'static str {
        "Winograd convolution"
    }

    fn workspace(&self) -> usize {
        self.direct.workspace()
    }

    fn needs_slack(&self, operand: usize) -> bool {
        let is_ragged = !self.shape.inputs.is_multiple_of(LINE / 4);
        (is_ragged && operand == self.shape.operand)
            || self.outlet.addend() == Some(operand)
            || self.direct.needs_slack(operand)
    }

    fn run(&self, launch: &Launch, team: &mut Team) {
        if self.scanned.is_some_and(|len| has_extremes(launch, self.shape.operand, len)) {
            return self.direct.run(launch, team);
        }
        self.outlet.refresh(launch, team);
        let (level, shape, width, points) =
            (launch.level, &self.shape, self.width, self.points * self.points);
        let (panels, [input_spacing, input_pitch], [spacing, pitch]) =
            (shape.outputs.div_ceil(width), self.spacing(shape.inputs), self.spacing(width));
        let gave_up = AtomicBool::new(false);
        let cycles = self.patches * points * shape.inputs * shape.outputs / 32;
        team.run(self.patches.div_ceil(self.height) * panels, cycles, &|scratch, tasks| {
            let (inputs, products) =
                (scratch.take(self.height * input_pitch), scratch.take(self.height * pitch));
            let (pixels, rows) =
                (scratch.take(RUN * self.side * self.side * width), scratch.take(self.height));
            rows.iter().enumerate().for_each(|(row, offset)| offset.set(row * input_pitch * 4));
            let (mut drain, mut transformed, image) =
                (self.outlet.open(launch, scratch, 0), 0..0, launch.operand(shape.operand));
            for item in tasks.flatten() {
                let (first, panel) = (item / panels * self.height, item % panels);
                let patches = first..self.patches.min(first + self.height);
                if std::mem::replace(&mut transformed, patches.clone()) != patches {
                    let patches = patches.clone();
                    if !with_points!(self.transform_inputs(level, image, patches, inputs)) {
                        return gave_up.store(true, Relaxed);
                    }
                }
                for point in 0..points {
                    tiles::multiply::<Floats>(
                        level,
                        &Multiplication {
                            lhs: cast(&inputs[point * input_spacing..]),
                            rows: &rows[..patches.len()],
                            offset: 0,
                            depth: &self.depth,
                            steps: 0..shape.inputs,
                            panel: cast(self.panel(panel, point)),
                            panel_pitch: width,
                            ahead: shape.inputs * width,
                            start: &[],
                            start_pitch: 0,
                            correction: &[],
                            target: Target::plain(
                                cast(&products[point * spacing..]),
                                pitch,
                                self.columns(panel).next_multiple_of(level.vector_bytes() / 4),
                            ),
                        },
                    );
                }
                self.finish(level, &mut drain, patches, panel, [products, pixels]);
            }
        });
        if gave_up.into_inner() {
            self.direct.run(launch, team);
        }
    }
}
