//! Moves a brick whose rows are contiguous in the source and whose columns are contiguous in the result.
//!
//! Interleaving the two halves of `N` vectors, `log N` times over, turns `N` runs into one sequence of
//! records with `N` fields. That is a transposition, and undoing it is one too, for any element size and
//! vector width.

use super::kernels::{Axis, Brick, Mover};
use crate::memory::{self, Elements};
use crate::simd::*;

/// The kernel for bricks with these axes.
pub fn transposer(rows: Axis, columns: Axis, size: usize) -> Mover {
    let has_records = |axis: Axis, step: i64| axis.len <= 16 && step == (axis.len * size) as i64;
    let unzips = has_records(rows, columns.from) && !has_records(columns, rows.to) && rows.len * size < 64;
    with_size!(size, |T| {
        macro_rules! of_width {
            ($($most:literal => $fields:literal),*) => {
                match unzips {
                    $(true if rows.len <= $most => |level, brick| vectorized!(level, |simd| unzip::<_, T, $fields>(simd, brick)),
                    false if columns.len <= $most => |level, brick| vectorized!(level, |simd| zip::<_, T, $fields>(simd, brick)),)*
                    true => |level, brick| vectorized!(level, |simd| unzip::<_, T, 16>(simd, brick)),
                    false => |level, brick| vectorized!(level, |simd| zip::<_, T, 16>(simd, brick)),
                }
            };
        }
        of_width!(2 => 2, 4 => 4, 8 => 8)
    })
}

/// One round of interleaving, or its inverse, on the first `count` vectors.
#[inline(always)]
fn shuffle<S: Isa, V: SimdBase<S>, const N: usize>(
    vectors: [V; N],
    count: usize,
    is_inverse: bool,
) -> [V; N] {
    let mut next = vectors;
    for pair in 0..count / 2 {
        if is_inverse {
            (next[pair], next[pair + count / 2]) = vectors[2 * pair].deinterleave(vectors[2 * pair + 1]);
        } else {
            (next[2 * pair], next[2 * pair + 1]) = vectors[pair].interleave(vectors[pair + count / 2]);
        }
    }
    next
}

#[inline(always)]
fn shuffle_fully<S: Isa, V: SimdBase<S>, const N: usize>(
    mut vectors: [V; N],
    count: usize,
    is_inverse: bool,
) -> [V; N] {
    macro_rules! rounds {
        ($($round:literal),*) => {$(
            if $round < count {
                vectors = shuffle(vectors, count, is_inverse);
            }
        )*};
    }
    rounds!(1, 2, 4, 8);
    vectors
}

/// The byte shuffle that turns records `from` bytes apart into records `to` bytes apart.
#[inline(always)]
fn respacing<S: Isa>(simd: S, from: usize, to: usize) -> S::u8s {
    let mut indices = [0_u8; 64];
    for (record, bytes) in indices.chunks_mut(to).enumerate().filter(|_| from != to) {
        bytes
            .iter_mut()
            .enumerate()
            .for_each(|(byte, index)| *index = ((record * from + byte) % simd.lanes::<u8>()) as u8);
    }
    simd.load(&indices[..], 0)
}

/// Loads a vector of rows from each of up to `N` columns, and stores a record for each row.
#[inline(always)]
fn zip<S: Isa, T: Lane, const N: usize>(simd: S, brick: &Brick) {
    let brick @ Brick { from, to, axes: [repeats, rows, columns], .. } = *brick;
    let (size, lanes) = (size_of::<T>(), simd.lanes::<T>());
    let fields = N.min(lanes);
    let records = lanes / fields;
    let is_dense = columns.len <= fields && rows.to == (columns.len * size) as i64;
    let closer =
        respacing(simd, fields * size, if is_dense && records > 1 { columns.len } else { fields } * size);
    for repeat in 0..repeats.len as i64 {
        for column in Steps::new(columns.len, fields) {
            // The last columns and rows overlap those before them, since whole squares are quicker.
            let column = column.min(columns.len.saturating_sub(fields));
            let width = fields.min(columns.len - column);
            let from_at = brick.from_at + repeat * repeats.from + column as i64 * columns.from;
            let to_at = brick.to_at + repeat * repeats.to + (column * size) as i64;
            for row in simd.steps::<T>(rows.len) {
                let row = row.min(rows.len.saturating_sub(lanes));
                let (from_at, to_at) = (from_at + (row * size) as i64, to_at + row as i64 * rows.to);
                let mut vectors = [simd.splat(T::default()); N];
                if width == N && columns.from >= 0 {
                    let loaded = simd.load_strided::<u8, N>(from, from_at as usize, columns.from as usize);
                    for (vector, bytes) in vectors.iter_mut().zip(loaded) {
                        *vector = bytes.bitcast();
                    }
                } else {
                    for (field, vector) in vectors[..fields].iter_mut().enumerate() {
                        *vector = simd
                            .load(from, (from_at + field.min(width - 1) as i64 * columns.from) as usize)
                            .bitcast();
                    }
                }
                let (vectors, height) = (shuffle_fully(vectors, fields, false), lanes.min(rows.len - row));
                let place = |record: usize| (to_at + record as i64 * rows.to) as usize;
                if (width, height) == (fields, lanes) && (is_dense || records == 1) && rows.to >= 0 {
                    let mut bytes = [closer; N];
                    for (bytes, vector) in bytes.iter_mut().zip(vectors) {
                        *bytes = vector.to_bytes();
                    }
                    simd.store_strided(to, place(0), records * rows.to as usize, &bytes[..fields]);
                    continue;
                }
                // Whole vectors may spill into the rows after these, which are stored later.
                if is_dense && records > 1 && (rows.len - row - height) * width >= lanes {
                    for (index, vector) in vectors[..fields].iter().enumerate() {
                        simd.store(to, place(index * records), vector.to_bytes().swizzle_dyn(closer));
                    }
                    continue;
                }
                // A copy, so that only this path needs them in memory.
                let mut spilled = [0_u8; 17 * 64];
                for (vector, bytes) in vectors[..fields].iter().zip(spilled.chunks_exact_mut(lanes * size)) {
                    vector.to_bytes().store_slice(bytes);
                }
                if width == fields && !is_dense {
                    for (record, bytes) in spilled.chunks_exact(fields * size).take(height).enumerate() {
                        memory::copy(&to[place(record)..][..fields * size], bytes);
                    }
                    continue;
                }
                for record in Steps::new(height, if is_dense { records } else { 1 }) {
                    let (mut bytes, mut count) =
                        (simd.load(&spilled[..], record * fields * size), width * size);
                    if is_dense && records > 1 {
                        bytes = if width < fields { bytes.swizzle_dyn(closer) } else { bytes };
                        count *= records.min(height - record);
                    }
                    simd.store_first(to, place(record), count, bytes);
                }
            }
        }
    }
}

/// Loads whole records of up to `N` rows, which are contiguous, and stores a vector of columns for each row.
#[inline(always)]
fn unzip<S: Isa, T: Lane, const N: usize>(simd: S, brick: &Brick) {
    let &Brick { from, to, axes: [repeats, rows, columns], .. } = brick;
    let (size, lanes) = (size_of::<T>(), simd.lanes::<T>());
    if N > lanes {
        return super::kernels::move_elements(Level(simd.level()), brick);
    }
    let (record, last) = (columns.from as usize, from.raw().1 - lanes * size);
    let wider = respacing(simd, record, N * size);
    for repeat in 0..repeats.len as i64 {
        for column in simd.steps::<T>(columns.len) {
            let from_at = (brick.from_at + repeat * repeats.from) as usize + column * record;
            let mut vectors = [simd.splat(T::default()); N];
            for (index, vector) in vectors.iter_mut().enumerate() {
                let bytes = simd.load(from, last.min(from_at + index * (lanes / N) * record));
                *vector = if record < N * size { bytes.swizzle_dyn(wider) } else { bytes }.bitcast();
            }
            let to_at = brick.to_at + repeat * repeats.to + (column * size) as i64;
            for (row, vector) in shuffle_fully(vectors, N, true).into_iter().enumerate() {
                if row < rows.len {
                    simd.store_first(
                        to,
                        (to_at + row as i64 * rows.to) as usize,
                        (columns.len - column) * size,
                        vector.to_bytes(),
                    );
                }
            }
        }
    }
}
