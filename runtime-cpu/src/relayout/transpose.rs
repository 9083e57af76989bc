//! Moves a brick whose rows are contiguous in the source and whose columns are contiguous in the result.
//!
//! Interleaving the two halves of `N` vectors, `log N` times over, turns `N` runs into one sequence of
//! records with `N` fields. That is a transposition, and undoing it is one too, for any element size and
//! vector width.

use std::cell::Cell;

use super::kernels::{Axis, Brick, Mover};
use crate::memory::{self, Elements, LINE};
use crate::simd::stream::stream;
use crate::simd::*;

/// The kernel for bricks with these axes.
pub fn transposer(rows: Axis, columns: Axis, size: usize) -> Mover {
    let has_records = |axis: Axis, step: i64| axis.len <= 16 && step == (axis.len * size) as i64;
    let unzips = has_records(rows, columns.from) && !has_records(columns, rows.to) && rows.len * size < 64;
    with_size!(size, |T| {
        macro_rules! of_width {
            ($($most:literal => $fields:literal),*) => {
                match unzips {
                    $(true if rows.len <= $most => |level, brick| vectorized!(level, |simd| unzip::<_, T, $fields>(simd, level, brick)),
                    false if columns.len <= $most => zip::<T, $fields>,)*
                    true => |level, brick| vectorized!(level, |simd| unzip::<_, T, 16>(simd, level, brick)),
                    false => zip::<T, 16>,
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

/// The columns of a square whose rows start `step` apart, in the leading vectors.
#[inline(always)]
pub fn transposed<S: Isa, T: Lane>(simd: S, from: &[Cell<T>], at: usize, step: usize) -> [Vector<S, T>; 16] {
    let mut rows = [simd.splat(T::default()); 16];
    match simd.lanes::<T>() {
        16 => rows = simd.load_strided(from, at, step),
        8 => rows[..8].copy_from_slice(&simd.load_strided::<T, 8>(from, at, step)),
        lanes => rows[..lanes].iter_mut().enumerate().for_each(
            #[inline(always)]
            |(row, to)| *to = simd.load(from, at + row * step),
        ),
    }
    shuffle_fully(rows, simd.lanes::<T>(), false)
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
fn zip<T: Lane, const N: usize>(level: Level, brick: &Brick) {
    let ([_, rows, columns], lanes) = (brick.axes, level.vector_bytes() / size_of::<T>());
    let fields = N.min(lanes);
    let stores_vectors = fields == lanes || (columns.len == N && rows.to == (N * size_of::<T>()) as i64);
    let is_whole =
        stores_vectors && rows.len >= lanes && columns.len >= fields && columns.from.min(rows.to) >= 0;
    match (is_whole, brick.streams) {
        (true, true) => vectorized!(level, |simd| zip_whole::<_, T, N, true>(simd, brick)),
        (true, false) => vectorized!(level, |simd| zip_whole::<_, T, N, false>(simd, brick)),
        _ if rows.len.min(columns.len) >= lanes && fields < lanes && columns.from.min(rows.to) >= 0 => {
            zip_narrow::<T>(level, brick)
        }
        _ => vectorized!(level, |simd| zip_ragged::<_, T, N>(simd, brick)),
    }
}

/// Transposes narrow elements in two steps: neighbouring columns are zipped into 32 bits, which then move as one.
fn zip_narrow<T: Lane>(level: Level, brick: &Brick) {
    const SIDE: usize = 2 * LINE;
    #[repr(align(64))]
    struct Square([u8; SIDE * SIDE]);
    let (&Brick { axes: [repeats, rows, columns], .. }, mut square) = (brick, Square([0; SIDE * SIDE]));
    let (size, between) = (size_of::<T>() as i64, Cell::from_mut(&mut square.0[..]).as_slice_of_cells());
    let (fields, height) = (4 / size, rows.len.min(SIDE));
    let (width, step) = (columns.len.min(SIDE / size as usize) / fields as usize, 4 * height as i64);
    for repeat in 0..repeats.len as i64 {
        for column in (0..columns.len).step_by(width * fields as usize) {
            for row in (0..rows.len).step_by(height) {
                let (row, column) = (
                    row.min(rows.len - height) as i64,
                    column.min(columns.len - width * fields as usize) as i64,
                );
                let from_at = brick.from_at + repeat * repeats.from + row * size + column * columns.from;
                let axes = [
                    Axis { len: width, from: fields * columns.from, to: step },
                    Axis { len: height, from: size, to: 4 },
                    Axis { len: fields as usize, ..columns },
                ];
                let first = Brick { to: between, from_at, to_at: 0, axes, streams: false, ..*brick };
                if size == 1 {
                    zip::<u8, 4>(level, &first)
                } else {
                    zip::<u16, 2>(level, &first)
                }
                let to_at = brick.to_at + repeat * repeats.to + row * rows.to + column * size;
                let axes = [
                    Axis::SINGLE,
                    Axis { len: height, from: 4, to: rows.to },
                    Axis { len: width, from: step, to: 4 },
                ];
                zip::<u32, 16>(level, &Brick { from: between, from_at: 0, to_at, axes, size: 4, ..*brick });
            }
        }
    }
}

/// For records that fill vectors. The last columns and rows overlap those before them.
#[inline(always)]
fn zip_whole<S: Isa, T: Lane, const N: usize, const STREAMS: bool>(simd: S, brick: &Brick) {
    let brick @ Brick { from, to, axes: [repeats, rows, columns], .. } = *brick;
    let (size, lanes, line) = (size_of::<T>(), simd.lanes::<T>(), simd.lanes::<u8>());
    let (fields, from_step) = (N.min(lanes), columns.from as usize);

    let to_step = lanes / fields * rows.to as usize;
    for repeat in 0..repeats.len as i64 {
        for column in Steps::new(columns.len, fields) {
            let column = column.min(columns.len - fields);
            let from_at = (brick.from_at + repeat * repeats.from) as usize + column * from_step;
            let to_at = (brick.to_at + repeat * repeats.to) as usize + column * size;
            for row in simd.steps::<T>(rows.len) {
                let row = row.min(rows.len - lanes);
                let (from_at, to_at) = (from_at + row * size, to_at + row * rows.to as usize);
                let (mut bytes, mut vectors) = ([simd.splat(0_u8); N], [simd.splat(T::default()); N]);
                match fields == N {
                    true => bytes = simd.load_strided(from, from_at, from_step),
                    false => (0..fields).for_each(
                        #[inline(always)]
                        |field| bytes[field] = simd.load(from, from_at + field * from_step),
                    ),
                }
                for field in 0..N {
                    vectors[field] = bytes[field].bitcast();
                }
                let vectors = shuffle_fully(vectors, fields, false);
                for field in 0..N {
                    bytes[field] = vectors[field].to_bytes();
                }
                match to_step == line {
                    true if STREAMS => stream(simd, to, to_at, line, &bytes[..fields]),
                    true => simd.store_strided(to, to_at, line, &bytes[..fields]),
                    false if STREAMS && line == LINE => stream(simd, to, to_at, to_step, &bytes[..fields]),
                    false => simd.store_strided(to, to_at, to_step, &bytes[..fields]),
                }
            }
        }
    }
}

#[inline(always)]
fn zip_ragged<S: Isa, T: Lane, const N: usize>(simd: S, brick: &Brick) {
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
                // Whole vectors may spill into the rows after these, which are stored later.
                if is_dense && records > 1 && (rows.len - row - height) * width >= lanes {
                    for (index, vector) in vectors[..fields].iter().enumerate() {
                        let bytes = vector.to_bytes();
                        simd.store(
                            to,
                            place(index * records),
                            if width < fields { bytes.swizzle_dyn(closer) } else { bytes },
                        );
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
fn unzip<S: Isa, T: Lane, const N: usize>(simd: S, level: Level, brick: &Brick) {
    let &Brick { from, to, axes: [repeats, rows, columns], .. } = brick;
    let (size, lanes) = (size_of::<T>(), simd.lanes::<T>());
    if N > lanes {
        return super::kernels::move_elements(level, brick);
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
