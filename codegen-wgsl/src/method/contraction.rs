//! Matrix products and convolutions.
//!
//! A workgroup computes a tile of rows by columns. It takes the depth in *slabs* through workgroup memory,
//! and each invocation keeps a few blocks of 4 by 4 sums in registers. Rows, columns and depth each stand
//! for several loops, and a factor is whatever the body says at that point: a convolution's image is read
//! in place, padding included.
//!
//! A *quad* is four neighbours along one of the three. Along the depth these are four words, each of which
//! holds one factor, or four of `i8`.

use tensel_core::Result;
use tensel_core::body::NodeId;
use tensel_core::kernel::{Contraction, Factor, Kernel, Nest};
use tensel_core::scalar::{Cast, ScalarType};

use super::{Method, dividing_tile};
use crate::Target;
use crate::planner::Planner;
use crate::shader::{COMPONENTS, FoldGroup, Outputs, Point, Shader, loop_trips, packed, vector};

/// The shape of a workgroup's tile. Pairs are rows, then columns.
#[derive(Clone, Copy)]
struct Tiling {
    invocations: [usize; 2],
    /// The quads of each invocation.
    quads: [usize; 2],
    slab_quads: usize,
    /// Its speed on a large product, in percent of the best.
    speed: usize,
}

const TILINGS: [Tiling; 9] = [
    Tiling { invocations: [16, 16], quads: [2, 2], slab_quads: 4, speed: 100 },
    Tiling { invocations: [16, 16], quads: [2, 2], slab_quads: 2, speed: 95 },
    Tiling { invocations: [16, 8], quads: [2, 2], slab_quads: 4, speed: 94 },
    Tiling { invocations: [8, 16], quads: [2, 1], slab_quads: 4, speed: 80 },
    Tiling { invocations: [16, 16], quads: [1, 1], slab_quads: 4, speed: 70 },
    Tiling { invocations: [16, 8], quads: [1, 1], slab_quads: 4, speed: 62 },
    Tiling { invocations: [8, 8], quads: [1, 1], slab_quads: 4, speed: 55 },
    Tiling { invocations: [32, 4], quads: [1, 1], slab_quads: 2, speed: 45 },
    Tiling { invocations: [2, 32], quads: [1, 1], slab_quads: 4, speed: 35 },
];

/// A part of the depth is not worth its own workgroup with fewer slabs than this.
const LEAST_SLABS: usize = 4;
const ONES: &str = "vec4(0x01010101u)";

/// One factor, with the outer loops that move only it.
struct Side<'a> {
    factor: Factor<'a>,
    /// The factor as it is multiplied.
    node: NodeId,
    loops: Vec<usize>,
    /// Whether its neighbours in memory lie along the depth.
    along_depth: bool,
}

pub(crate) struct Contracting<'a> {
    nest: &'a Nest,
    sides: [Side<'a>; 2],
    batch: Vec<usize>,
    /// The type of the factors in workgroup memory.
    ty: ScalarType,
    tiling: Tiling,
    parts: usize,
}

/// One vector that an invocation brings to workgroup memory.
struct Transfer {
    place: String,
    inside: Option<String>,
    points: Vec<Point>,
}

impl Tiling {
    fn workgroup_size(self) -> usize {
        self.invocations[0] * self.invocations[1]
    }

    fn tile_quads(self, side: usize) -> usize {
        self.invocations[side] * self.quads[side]
    }

    /// The vectors from one line of a side's slab to the next. An odd number keeps lines in different banks.
    fn pitch(self, side: usize) -> usize {
        self.tile_quads(side) | 1
    }

    fn slab_vectors(self, side: usize) -> usize {
        4 * self.slab_quads * self.pitch(side)
    }
}

impl<'a> Contracting<'a> {
    pub fn new(
        kernel: &Kernel,
        nest: &'a Nest,
        Contraction { lhs, rhs, rows, columns, batch }: Contraction<'a>,
        target: &Target,
    ) -> Option<Self> {
        let (term, last) = (nest.folds[0].term, nest.extents.len() - 1);
        let (sum, (_, factors)) = (nest.body[term].ty, nest.body.as_apply(term)?);
        let side = |factor: Factor<'a>, loops: Vec<usize>| {
            let node = *factors.iter().find(|&&node| nest.body.needed_by([node]).contains(&factor.load))?;
            let step = |l: usize| factor.access.address.steps[l].unsigned_abs().wrapping_sub(1);
            Some(Side { factor, node, along_depth: step(last) < step(*loops.last()?), loops })
        };
        let mut sides = [side(lhs, rows)?, side(rhs, columns)?];
        sides.sort_by_key(|side| side.loops.last().copied());
        let are_bytes = sides.iter().all(|side| nest.body[side.factor.load].ty == ScalarType::I8);
        let ty = match sum {
            _ if loop_trips(&nest.body) > 0 => return None,
            ScalarType::I32 if are_bytes => ScalarType::I8,
            ScalarType::I32 | ScalarType::F32 => sum,
            _ => return None,
        };

        let fits = |tiling: &Tiling| {
            tiling.workgroup_size() <= target.workgroup_invocations
                && 16 * (tiling.slab_vectors(0) + tiling.slab_vectors(1)) <= target.workgroup_bytes
                && (!kernel.dynamic || tiling.invocations == [16, 16])
        };
        let mut method = Self { nest, sides, batch, ty, tiling: TILINGS[0], parts: 1 };
        let choices = TILINGS.into_iter().filter(fits).map(|tiling| {
            method.tiling = tiling;
            (method.estimate(target), tiling)
        });
        ((_, method.parts), method.tiling) = choices.min_by_key(|((cost, _), _)| *cost)?;
        if kernel.dynamic && method.parts < 8 {
            method.parts = 1;
        }
        Some(method)
    }

    /// A measure of the time that the current tiling takes, and into how many parts to split the depth.
    fn estimate(&self, target: &Target) -> (usize, usize) {
        let (tiling, slabs) = (self.tiling, self.slabs());
        let invocations = self.tiles().iter().product::<usize>() * tiling.workgroup_size();
        let busy = target.tuning().saturation / 4;
        let parts = (busy / invocations).clamp(1, (slabs / LEAST_SLABS).max(1));
        let products = slabs.div_ceil(parts) * tiling.slab_quads * tiling.quads[0] * tiling.quads[1];
        let second_pass = if parts > 1 { 16 * busy } else { 0 };
        ((invocations * parts).next_multiple_of(busy) * products * 100 / tiling.speed + second_pass, parts)
    }

    fn len(&self, loops: &[usize]) -> usize {
        loops.iter().map(|&l| self.nest.extents[l]).product()
    }

    /// How many batches there are, and how many tiles along the rows and the columns.
    fn tiles(&self) -> [usize; 3] {
        let along =
            |side: usize| self.len(&self.sides[side].loops).div_ceil(4 * self.tiling.tile_quads(side));
        [self.len(&self.batch), along(0), along(1)]
    }

    fn per_word(&self) -> usize {
        4 / self.ty.size()
    }

    fn slabs(&self) -> usize {
        self.nest.inner_points().div_ceil(4 * self.tiling.slab_quads * self.per_word())
    }

    /// Run `number` out of `bound`, where the points of `loops` are cut into runs of `len`.
    fn run(
        &self,
        shader: &mut Shader,
        loops: &[usize],
        number: &str,
        bound: usize,
        len: usize,
    ) -> Vec<Point> {
        let (extents, last) = (&self.nest.extents, loops[loops.len() - 1]);
        let mut tile = vec![1; extents.len()];
        tile[last] = dividing_tile(shader.kernel, extents[last], len);
        let (pieces, count) = (len / tile[last], self.len(loops) / tile[last]);
        let points = (0..pieces).flat_map(|piece| {
            let number = shader.bind(
                "n",
                if pieces == 1 { number.into() } else { format!("({number}) * {pieces}u + {piece}u") },
            );
            let (number, inside) = shader.clamp(&number, bound * pieces, count);
            let mut start = shader.tile_at(&number, loops, extents, &tile);
            start.conditions.extend(inside);
            start.spread([last])
        });
        points.collect()
    }

    /// This invocation's share of one side of a slab. In workgroup memory, each block of 4 by 4 words is
    /// four vectors that lie as they did in the operand.
    fn transfers(&self, shader: &mut Shader, batch: &Point, side: usize, slab: &str) -> Vec<Transfer> {
        let (Side { loops, along_depth, .. }, tiling) = (&self.sides[side], self.tiling);
        let (quads, depth_quads, size) =
            (tiling.tile_quads(side), tiling.slab_quads, tiling.workgroup_size());
        let (count, inner) = (4 * quads * depth_quads, self.nest.inner().collect::<Vec<_>>());
        let bounds = [self.tiles()[1 + side] * quads, self.slabs() * depth_quads];
        let transfer = |first: usize| {
            let number = shader.bind("n", format!("local + {first}u"));
            let (number, inside) = shader.clamp(&number, first + size, count);
            let mut digits = shader.fixed_digits(
                &number,
                &if *along_depth { [quads, 4, depth_quads] } else { [depth_quads, 4, quads] },
            );
            if !along_depth {
                digits.reverse();
            }
            let (quad, line, depth_quad) = (&digits[0], &digits[1], &digits[2]);
            let (across, depth) = (
                format!("tile{side} * {quads}u + {quad}"),
                format!("{slab} * {depth_quads}u + {depth_quad}"),
            );
            let (across, depth) = match along_depth {
                true => (
                    self.run(shader, loops, &format!("({across}) * 4u + {line}"), 4 * bounds[0], 1),
                    self.run(shader, &inner, &depth, bounds[1], 4 * self.per_word()),
                ),
                false => (
                    self.run(shader, loops, &across, bounds[0], 4),
                    self.run(
                        shader,
                        &inner,
                        &format!("({depth}) * 4u + {line}"),
                        4 * bounds[1],
                        self.per_word(),
                    ),
                ),
            };
            let points = across.iter().flat_map(|across| {
                // A row past the end is never stored, so only the depth's conditions matter.
                let start = Point { conditions: Vec::new(), ..batch.joined(across, loops.iter().copied()) };
                depth.iter().map(move |depth| start.joined(depth, self.nest.inner()))
            });
            let place = format!("({line} * SLAB_QUADS + {depth_quad}) * {}u + {quad}", tiling.pitch(side));
            Transfer { place, inside, points: points.collect() }
        };
        (0..count).step_by(size).map(transfer).collect()
    }

    fn share(&self, shader: &mut Shader, side: usize, transfer: &Transfer) {
        let Side { factor, node, .. } = self.sides[side];
        let values = transfer.points.iter().map(|point| {
            let mut value =
                shader.value(self.nest, point, if self.ty == ScalarType::I8 { factor.load } else { node });
            if self.ty == ScalarType::I8 && factor.cast == Cast::Unsigned {
                value = shader.bind("v", format!("{value} ^ 0x80"));
            }
            let inside = shader.all_of(&point.conditions);
            inside.map_or(value.clone(), |inside| shader.bind("v", format!("select(0, {value}, {inside})")))
        });
        let values: Vec<String> = values.collect();
        let words = vector(&packed(self.ty, &values.iter().map(String::as_str).collect::<Vec<_>>()));
        shader.only_if(transfer.inside.as_deref(), |shader| {
            shader.line(format_args!("slab{side}[{}] = {words};", transfer.place))
        });
    }

    /// What must be taken from each byte of a side, once it is read as signed. Other types come without.
    fn zero_point(&self, side: usize) -> i32 {
        let Factor { zero_point, cast, .. } = self.sides[side].factor;
        let flipped = if cast == Cast::Unsigned { 128 } else { 0 };
        if self.ty == ScalarType::I8 { (zero_point - flipped) as i32 } else { 0 }
    }

    /// The variables `sum{row}_{quad}` for every row and quad of columns. To apply zero points afterwards,
    /// a row and a quad of ones follow those, where needed.
    fn sums(&self) -> impl Iterator<Item = (usize, usize)> {
        let rows = 4 * self.tiling.quads[0] + usize::from(self.zero_point(0) != 0);
        let quads = self.tiling.quads[1] + usize::from(self.zero_point(1) != 0);
        (0..rows).flat_map(move |row| (0..quads).map(move |quad| (row, quad)))
    }

    fn multiply(&self, shader: &mut Shader) {
        let tiling = self.tiling;
        let [rows, columns] = [0, 1].map(|side| {
            let block = |own: usize| {
                let first = format!(
                    "quad * {}u + own{side} + {}u",
                    tiling.pitch(side),
                    own * tiling.invocations[side]
                );
                let first = shader.bind("at", first);
                let lines = (0..4).map(|line| {
                    format!("slab{side}[{first} + {}u]", line * tiling.slab_quads * tiling.pitch(side))
                });
                let block = format!("array({})", lines.collect::<Vec<_>>().join(", "));
                let is_turned = self.sides[side].along_depth == (side == 1);
                shader.snapshot("block", if is_turned { format!("transposed({block})") } else { block })
            };
            (0..tiling.quads[side]).map(block).collect::<Vec<_>>()
        });
        for (row, quad) in self.sums() {
            let factors = rows.get(row / 4).map_or(ONES.into(), |block| format!("{block}[{}]", row % 4));
            let block =
                columns.get(quad).cloned().unwrap_or(format!("array({ONES}, {ONES}, {ONES}, {ONES})"));
            shader.line(format_args!(
                "sum{row}_{quad} = add_{}_products(sum{row}_{quad}, {factors}, {block});",
                self.ty
            ));
        }
    }

    /// The sums of one row and quad of columns, less what the zero points add.
    fn total(&self, shader: &mut Shader, row: usize, quad: usize) -> String {
        let [lhs, rhs] = [0, 1].map(|side| self.zero_point(side));
        let mut total = format!("sum{row}_{quad}");
        if lhs != 0 {
            total += &format!(" - i32({lhs}) * sum{}_{quad}", 4 * self.tiling.quads[0]);
        }
        if rhs != 0 {
            let both =
                shader.number(lhs.wrapping_mul(rhs).wrapping_mul(self.nest.inner_points() as i32) as usize);
            total += &format!(" - i32({rhs}) * sum{row}_{} + i32({both})", self.tiling.quads[1]);
        }
        shader.bind("total", total)
    }

    fn finish(&self, shader: &mut Shader, batch: &Point) {
        let (nest, tiling, groups) = (self.nest, self.tiling, FoldGroup::all(self.nest));
        let [rows, columns] = [0, 1].map(|side| {
            let (quads, loops) = (tiling.tile_quads(side), &self.sides[side].loops);
            let quad = |own: usize| {
                format!("tile{side} * {quads}u + own{side} + {}u", own * tiling.invocations[side])
            };
            let run = |own| self.run(shader, loops, &quad(own), self.tiles()[1 + side] * quads, 4);
            (0..tiling.quads[side]).map(run).collect::<Vec<_>>()
        });
        for (row, at_row) in rows.concat().iter().enumerate() {
            let (start, mut points) = (batch.joined(at_row, self.sides[0].loops.iter().copied()), Vec::new());
            for (quad, at_columns) in columns.iter().enumerate() {
                let total = self.total(shader, row, quad);
                for (at_column, component) in at_columns.iter().zip(COMPONENTS) {
                    let mut point = start.joined(at_column, self.sides[1].loops.iter().copied());
                    groups[0].finish(shader, &mut point, &[format!("{total}.{component}")]);
                    points.push(point);
                }
            }
            shader.output(nest, &Outputs::of(nest, false), &points);
        }
    }

    fn main(&self, shader: &mut Shader) {
        let (nest, tiling) = (self.nest, self.tiling);
        shader.constant("SLAB_QUADS", tiling.slab_quads);
        shader.define("slab_count", self.slabs());
        let (tile, own) =
            (shader.digits("group", &self.tiles()), shader.fixed_digits("local", &tiling.invocations));
        for side in 0..2 {
            shader.workgroup_array("slab", "vec4<u32>", tiling.slab_vectors(side));
            shader.line(format_args!("let tile{side} = {};", tile[1 + side]));
            shader.line(format_args!("let own{side} = {};", own[side]));
        }
        let batch = shader.tile_at(&tile[0], &self.batch, &nest.extents, &vec![1; nest.extents.len()]);
        for (row, quad) in self.sums() {
            shader.line(format_args!("var sum{row}_{quad} = vec4<{}>();", nest.body[nest.folds[0].term].ty));
        }
        shader.expand(include_str!("contraction.wgsl"), |shader, hole| match hole {
            "multiply" => self.multiply(shader),
            "finish" => self.finish(shader, &batch),
            _ => {
                let slab = if hole == "share_first_slab" { "0u" } else { "next" };
                let transfers = [0, 1].map(|side| self.transfers(shader, &batch, side, slab));
                let each = || {
                    transfers
                        .iter()
                        .enumerate()
                        .flat_map(|(side, all)| all.iter().map(move |one| (side, one)))
                };
                for (side, transfer) in each() {
                    transfer
                        .points
                        .iter()
                        .for_each(|point| drop(shader.fetch(self.sides[side].factor.access, point, &[])));
                }
                if hole != "fetch_next_slab" {
                    each().for_each(|(side, transfer)| self.share(shader, side, transfer));
                }
            }
        });
    }
}

impl Method for Contracting<'_> {
    fn trips(&self) -> usize {
        self.slabs() * (self.tiling.slab_quads + 2)
    }

    fn parts(&self) -> usize {
        self.parts
    }

    fn write(&self, planner: &mut Planner, _: &Nest) -> Result<()> {
        let launch = [self.tiles().iter().product(), self.tiling.workgroup_size()];
        planner.dispatch("contraction", launch, |shader| self.main(shader))
    }
}
