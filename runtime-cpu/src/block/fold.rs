//! Folds a block of terms into accumulators, along its rows or down its columns.

use std::cell::Cell;

use tensel_core::scalar::{BinaryOp, Scalar, ScalarType};

use super::ops::Block;
use super::tile::Area;
use crate::memory::cast;
use crate::simd::reducer::{Greatest, GreatestNumber, Reducer, combine_all, with_reducer};
use crate::simd::*;

/// How many bytes ahead a long run is fetched.
const AHEAD: usize = 2048;

/// One step of a fold.
pub struct Folding<'a> {
    pub terms: Block<'a>,
    pub area: Area,
    /// Whether each row has an accumulator, and not each column.
    pub along_rows: bool,
    pub accumulators: Block<'a>,
    pub identity: Scalar,
    /// For an argmax: where the accumulators' terms were found.
    pub places: &'a [Cell<i32>],
    /// For an argmax: the place of the block's first term, and whether any came before it.
    pub start: usize,
    pub is_first: bool,
}

pub type Folder = fn(Level, &Folding);

pub fn combiner(op: BinaryOp, ty: ScalarType) -> Folder {
    with_reducer!(op, ty, combine)
}

pub fn finder(op: BinaryOp, ty: ScalarType) -> Folder {
    match (ty, op) {
        (ScalarType::F32, BinaryOp::Max) => find::<f32, Greatest>,
        (ScalarType::F32, _) => find::<f32, GreatestNumber>,
        (ScalarType::F64, BinaryOp::Max) => find::<f64, Greatest>,
        (ScalarType::F64, _) => find::<f64, GreatestNumber>,
        (ScalarType::I32, _) => find::<i32, Greatest>,
        _ => find::<i64, Greatest>,
    }
}

/// Sets `count` accumulators.
pub fn fill(accumulators: Block, count: usize, value: Scalar) {
    with_size!(value.ty().size(), |T| cast::<u8, T>(accumulators)[..count]
        .iter()
        .for_each(|cell| cell.set(lane_of(value))))
}

/// Combines `count` partial results into as many accumulators.
pub fn join(level: Level, folder: Folder, identity: Scalar, accumulators: Block, terms: Block, count: usize) {
    let area = Area { rows: 1, columns: count, pitch: count };
    folder(
        level,
        &Folding {
            terms,
            area,
            along_rows: false,
            accumulators,
            identity,
            places: &[],
            start: 0,
            is_first: false,
        },
    );
}

/// Combines `count` terms from `at` on, lane by lane. Lanes that get none hold the identity.
#[inline(always)]
pub fn combine_run<S: Isa, T: Lane, R: Reducer<T>>(
    simd: S,
    terms: &[Cell<T>],
    mut at: usize,
    count: usize,
    identity: Vector<S, T>,
) -> Vector<S, T> {
    let (lanes, end) = (simd.lanes::<T>(), at + count);
    let mut total = identity;
    if count >= 4 * lanes {
        let (first, sets) = (at, count / (4 * lanes));
        let totals = combine_all::<S, T, R, 4>(
            identity,
            sets,
            #[inline(always)]
            |set| {
                let at = first + set * 4 * lanes;
                unrolled!(index in 4, simd.prefetch(terms.as_ptr().wrapping_add(at + index * lanes + AHEAD / size_of::<T>())));
                simd.load_strided(terms, at, lanes)
            },
        );
        at += sets * 4 * lanes;
        total = R::combine::<S>(R::combine::<S>(totals[0], totals[1]), R::combine::<S>(totals[2], totals[3]));
    }
    while at + lanes < end {
        total = R::combine::<S>(total, simd.load(terms, at));
        at += lanes;
    }
    R::combine::<S>(total, simd.first::<T>(end - at).select(simd.load(terms, at), identity))
}

/// The same for a count that is hard to predict: up to two vectors take no branch.
#[inline(always)]
pub fn combine_short_run<S: Isa, T: Lane, R: Reducer<T>>(
    simd: S,
    terms: &[Cell<T>],
    mut at: usize,
    mut count: usize,
    identity: Vector<S, T>,
) -> Vector<S, T> {
    let (lanes, mut total) = (simd.lanes::<T>(), identity);
    while count > 2 * lanes {
        let [low, high] = simd.load_strided(terms, at, lanes);
        total = R::combine::<S>(total, R::combine::<S>(low, high));
        (at, count) = (at + 2 * lanes, count - 2 * lanes);
    }
    let ([low, high], used) = (simd.load_strided(terms, at, lanes), (1_u64 << count) - 1);
    total = simd.mask::<T>(used).select(R::combine::<S>(total, low), total);
    simd.mask::<T>(used >> lanes).select(R::combine::<S>(total, high), total)
}

/// Combines each row into `accumulators`. A few go at a time, so that memory is read nearly in order.
#[inline(always)]
fn combine_rows<S: Isa, T: Lane, R: Reducer<T>>(
    simd: S,
    accumulators: &[Cell<T>],
    terms: &[Cell<T>],
    [rows, columns, pitch]: [usize; 3],
) {
    let join = R::combine::<S>;
    for row in Steps::new(rows - rows % 4, 4) {
        for column in simd.steps::<T>(columns) {
            let (at, ahead) = (row * pitch + column, (4 * pitch).max(AHEAD / size_of::<T>()));
            unrolled!(index in 4, simd.prefetch(terms.as_ptr().wrapping_add(at + index * pitch + ahead)));
            let [a, b, c, d] = simd.load_strided(terms, at, pitch);
            simd.store(
                accumulators,
                column,
                join(simd.load(accumulators, column), join(join(a, b), join(c, d))),
            );
        }
    }
    for row in rows - rows % 4..rows {
        for column in simd.steps::<T>(columns) {
            let term = simd.load(terms, row * pitch + column);
            simd.store(accumulators, column, join(simd.load(accumulators, column), term));
        }
    }
}

fn combine<T: Lane, R: Reducer<T>>(level: Level, folding: &Folding) {
    #[inline(always)]
    fn run<S: Isa, T: Lane, R: Reducer<T>>(simd: S, folding: &Folding) {
        let (terms, accumulators) = (cast::<u8, T>(folding.terms), cast::<u8, T>(folding.accumulators));
        let Area { rows, columns, pitch } = folding.area;
        let (lanes, identity) = (simd.lanes::<T>(), simd.splat(lane_of::<T>(folding.identity)));
        if folding.along_rows {
            let whole = if columns < 8 * lanes { rows - rows % lanes } else { 0 };
            for first in simd.steps::<T>(whole) {
                let totals = R::across_each(
                    simd,
                    #[inline(always)]
                    |row| combine_short_run::<S, T, R>(simd, terms, (first + row) * pitch, columns, identity),
                );
                simd.store(accumulators, first, R::combine::<S>(simd.load(accumulators, first), totals));
            }
            for (row, accumulator) in accumulators[..rows].iter().enumerate().skip(whole) {
                let total =
                    R::across::<S>(combine_run::<S, T, R>(simd, terms, row * pitch, columns, identity));
                accumulator.set(R::combine::<S>(simd.splat(accumulator.get()), total)[0]);
            }
            return;
        }
        // Narrow rows fill the vectors if many are taken for one, which leaves that many to be combined.
        let mut done = 0;
        if pitch == columns && 2 * columns <= lanes && rows >= 8 * lanes {
            let mut partial = [T::default(); 9 * 16];
            let partial = Cell::from_mut(&mut partial[..]).as_slice_of_cells();
            simd.store_strided(partial, 0, lanes, &[identity; 8]);
            combine_rows::<S, T, R>(simd, partial, terms, [rows / lanes, columns * lanes, columns * lanes]);
            combine_rows::<S, T, R>(simd, accumulators, partial, [lanes, columns, columns]);
            done = rows - rows % lanes;
        }
        combine_rows::<S, T, R>(simd, accumulators, &terms[done * pitch..], [rows - done, columns, pitch]);
    }
    vectorized!(level, |simd| run::<_, T, R>(simd, folding))
}

/// Equality under which all NaNs are alike.
#[inline(always)]
fn alike<S: Isa, V: SimdBase<S>>(a: V, b: V) -> V::Mask {
    a.simd_eq(b) | (a.simd_ne(a) & b.simd_ne(b))
}

fn find<T: Lane, R: Reducer<T>>(level: Level, folding: &Folding) {
    #[inline(always)]
    fn run<S: Isa, T: Lane, R: Reducer<T>>(simd: S, folding: &Folding) {
        let (terms, greatest) = (cast::<u8, T>(folding.terms), cast::<u8, T>(folding.accumulators));
        let &Folding { area: Area { rows, columns, pitch }, places, start, is_first, .. } = folding;
        if folding.along_rows {
            let identity = simd.splat(lane_of::<T>(folding.identity));
            let lanes = simd.lanes::<T>();
            let (is_short, masks) = (
                is_first && columns <= 2 * lanes,
                (simd.first::<T>(columns), simd.first::<T>(columns.saturating_sub(lanes))),
            );
            for (row, (greatest, place)) in greatest[..rows].iter().zip(places).enumerate() {
                if is_short {
                    simd.prefetch(terms.as_ptr().wrapping_add(row * pitch + AHEAD / size_of::<T>()));
                    let ([low, high], filler) =
                        (simd.load_strided(terms, row * pitch, lanes), simd.splat(terms[row * pitch].get()));
                    let (low, high) = (masks.0.select(low, filler), masks.1.select(high, filler));
                    if (low + high).simd_eq(low + high).all_true() {
                        let best = low.max(high).reduce_max();
                        let found = low.simd_eq(best).to_bitmask() | high.simd_eq(best).to_bitmask() << lanes;
                        greatest.set(best);
                        place.set(start as i32 + found.trailing_zeros() as i32);
                        continue;
                    }
                }
                let mut best =
                    R::across::<S>(combine_run::<S, T, R>(simd, terms, row * pitch, columns, identity));
                if !is_first {
                    let before = simd.splat(greatest.get());
                    best = R::combine::<S>(before, best);
                    if alike(best, before).any_true() {
                        continue;
                    }
                }
                greatest.set(best[0]);
                // 64 terms at a time, so that a short row needs no branch that depends on its data.
                let (mut column, mut found) = (0, 0);
                while found == 0 {
                    for lane in simd.steps::<T>((columns - column).min(64)) {
                        found |=
                            alike(simd.load(terms, row * pitch + column + lane), best).to_bitmask() << lane;
                    }
                    column += 64;
                }
                place.set((start + column - 64) as i32 + found.trailing_zeros() as i32);
            }
            return;
        }
        for column in simd.steps::<T>(columns) {
            let (mut best, places) = (simd.load(greatest, column), &places[column..]);
            for row in 0..rows {
                let before = best;
                best = R::combine::<S>(best, simd.load(terms, row * pitch + column));
                let kept = if is_first && row == 0 { 0 } else { alike(best, before).to_bitmask() };
                let kept = S::mask32s::from_bitmask(simd, kept);
                let found = kept.select(simd.load(places, 0), simd.splat((start + row) as i32));
                simd.store_first(places, 0, simd.lanes::<T>(), found);
            }
            simd.store(greatest, column, best);
        }
    }
    vectorized!(level, |simd| run::<_, T, R>(simd, folding))
}
