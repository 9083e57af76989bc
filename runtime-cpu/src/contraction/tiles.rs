//! The inner kernel of every product: a tile of sums stays in registers while the depth goes by.
//!
//! The left factor is read where it lies. An element's address is its row's offset plus its depth's, both
//! from tables, which makes a convolution a matrix product without copying its windows.

use std::cell::Cell;
use std::ops::Range;

use crate::fused::Target;
use crate::memory::{Elements, LINE};
use crate::simd::product::Product;
use crate::simd::*;

/// The byte offsets along the depth, with their greatest.
pub struct Depth {
    offsets: Vec<u32>,
    greatest: usize,
}

impl Depth {
    pub fn new(offsets: Vec<u32>) -> Self {
        Self { greatest: offsets.iter().max().map_or(0, |&offset| offset as usize), offsets }
    }

    pub fn len(&self) -> usize {
        self.offsets.len()
    }
}

/// Some rows of the left factor, times a panel: a few vectors of columns of the right one.
pub struct Multiplication<'a> {
    pub lhs: &'a [Cell<u8>],
    /// The byte offset of each row, and what is added to them all, with wrapping.
    pub rows: &'a [Cell<usize>],
    pub offset: usize,
    pub depth: &'a Depth,
    /// The part of the depth to go through, whose first step is the panel's first row.
    pub steps: Range<usize>,
    pub panel: &'a [Cell<i32>],
    pub panel_pitch: usize,
    /// How far on the panel that is used next lies, or 0.
    pub ahead: usize,
    /// What the sums start from, in rows that are `start_pitch` apart. Empty for zeros.
    pub start: &'a [Cell<i32>],
    pub start_pitch: usize,
    /// Added to every row's start, unless it is empty.
    pub correction: &'a [Cell<i32>],
    pub target: Target<'a>,
}

pub type Multiplier = fn(Level, &Multiplication);

/// The most vectors of columns in a panel.
pub fn widest(level: Level) -> usize {
    level.registers() / 8
}

/// The rows of a whole tile that is `vectors` wide.
pub fn tallest(level: Level, vectors: usize) -> usize {
    if vectors == widest(level) { 6 } else { 8 }
}

pub fn multiply<P: Product>(level: Level, job: &Multiplication) {
    let lanes = level.vector_bytes() / 4;
    let vectors = (job.target.columns + lanes - 1) >> lanes.ilog2();
    macro_rules! shapes {
        ($tall:literal, $vectors:literal) => {{
            // A shorter tile pays only if it saves more work than it loses in speed.
            let (all, left) = (job.rows.len(), job.rows.len() % $tall);
            let whole = if left <= 4 { all - left } else { all };
            if whole > 0 {
                tiles::<P, $tall, $vectors>(level, job, 0..whole);
            }
            match all - whole {
                0 => {}
                1 => tiles::<P, 1, $vectors>(level, job, whole..all),
                2 => tiles::<P, 2, $vectors>(level, job, whole..all),
                _ => tiles::<P, 4, $vectors>(level, job, whole..all),
            }
        }};
    }
    match (vectors, tallest(level, vectors)) {
        (1, _) => shapes!(8, 1),
        (2, 6) => shapes!(6, 2),
        (2, _) => shapes!(8, 2),
        (3, _) => shapes!(8, 3),
        _ => shapes!(6, 4),
    }
}

fn tiles<P: Product, const ROWS: usize, const VECTORS: usize>(
    level: Level,
    job: &Multiplication,
    rows: Range<usize>,
) {
    #[inline(always)]
    fn run<S: Isa, P: Product, const ROWS: usize, const VECTORS: usize>(
        simd: S,
        job: &Multiplication,
        rows: Range<usize>,
    ) {
        // Leaves out the shapes that this instruction set is never asked for.
        if const { VECTORS <= S::REGISTERS / 8 && (ROWS == 6) == (ROWS > 4 && VECTORS == S::REGISTERS / 8) }
            && P::suits(simd)
        {
            let columns = job.target.vectors::<S, VECTORS>(simd, 0, P::SUMS);
            for (number, first) in Steps::new(rows.len(), ROWS).enumerate() {
                let tile = rows.start + first..rows.end.min(rows.start + first + ROWS);
                let sums = tile_sums::<S, P, ROWS, VECTORS>(simd, job, tile.clone(), number);
                unrolled!(vector in VECTORS, {
                    let mut own = [sums[0][0]; ROWS];
                    unrolled!(row in ROWS, own[row] = sums[row][vector]);
                    columns[vector].store(own, tile.start, tile.len(), P::SUMS);
                });
            }
        }
    }
    vectorized!(level, |simd| run::<_, P, ROWS, VECTORS>(simd, job, rows))
}

/// Rows that the tile lacks repeat its last.
#[inline(always)]
fn tile_sums<S: Isa, P: Product, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    job: &Multiplication,
    rows: Range<usize>,
    number: usize,
) -> [[S::i32s; VECTORS]; ROWS] {
    let (lanes, offsets, zeros) =
        (simd.lanes::<i32>(), &job.depth.offsets[job.steps.clone()], [simd.splat(0_i32); VECTORS]);
    let mut shared =
        if job.correction.is_empty() { zeros } else { simd.load_strided(job.correction, 0, lanes) };
    if job.start_pitch == 0 && !job.start.is_empty() {
        unrolled!(vector in VECTORS, shared[vector] += simd.load(job.start, vector * lanes));
    }
    let (mut sums, mut starts) = ([shared; ROWS], [std::ptr::null(); ROWS]);
    unrolled!(row in ROWS, {
        let index = (rows.start + row).min(rows.end - 1);
        starts[row] = job.lhs.checked(job.rows[index].get().wrapping_add(job.offset), job.depth.greatest + 4 * P::LANES);
    });
    let mut panel = job.panel.checked(0, (offsets.len() - 1) * job.panel_pitch + VECTORS * lanes);
    // The first few tiles fetch what comes next between them, each its own line of every row.
    let ahead = job.ahead + number % VECTORS * (LINE / 4);
    for &offset in offsets {
        let mut columns = zeros;
        // SAFETY: the panel was checked up to the end of its last row.
        unrolled!(vector in VECTORS, columns[vector] = unsafe { panel.cast::<S::i32s>().add(vector).read_unaligned() });
        unrolled!(row in ROWS, {
            // SAFETY: each row was checked up to the greatest offset.
            let element = unsafe {
                let place = starts[row].add(offset as usize);
                match P::LANES {
                    1 => simd.splat(place.cast::<i32>().read_unaligned()),
                    _ => simd.splat(place.cast::<u64>().read_unaligned()).bitcast(),
                }
            };
            unrolled!(vector in VECTORS, sums[row][vector] = P::add(simd, sums[row][vector], element, columns[vector]));
        });
        if P::IS_STREAMED {
            unrolled!(vector in VECTORS, simd.prefetch_far(panel.wrapping_add(job.ahead + vector * lanes)));
        } else if VECTORS > 1 {
            simd.prefetch_far(panel.wrapping_add(ahead));
        }
        panel = panel.wrapping_add(job.panel_pitch);
    }
    // Added last, so that rounding errors grow with the length of a slice and not with the whole depth.
    if job.start_pitch != 0 {
        unrolled!(row in ROWS, {
            let earlier = simd.load_strided::<i32, VECTORS>(job.start, (rows.start + row).min(rows.end - 1) * job.start_pitch, lanes);
            unrolled!(vector in VECTORS, sums[row][vector] = P::join::<S>(sums[row][vector], earlier[vector]));
        });
    }
    sums
}
