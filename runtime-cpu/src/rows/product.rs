//! The product of two sparse matrices by Gustavson's method: each row is added up in a dense workspace.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;

use super::{Matrix, Value};
use crate::launch::{Launch, Method};
use crate::memory::{self, Scratch};
use crate::simd::*;
use crate::team::{Tasks, Team};

/// Above this many columns for each entry, a workspace over the columns costs more than it saves.
const COLUMNS_PER_ENTRY: usize = 64;
/// The flags that are read as one word of bits.
const WORD: usize = 64;

/// Counts the entries of each row, or `LISTS` them.
pub struct Product<T, const LISTS: bool> {
    rows: usize,
    columns: usize,
    entries: usize,
    values: PhantomData<T>,
}

impl<T: Value, const LISTS: bool> Method for Product<T, LISTS> {
    fn name(&self) -> &'static str {
        "product by rows"
    }

    fn needs_slack(&self, _: usize) -> bool {
        false
    }

    fn run(&self, launch: &Launch, team: &mut Team) {
        team.run(self.rows, self.rows + 16 * self.entries, &|scratch, tasks| match LISTS {
            _ if self.columns > COLUMNS_PER_ENTRY * self.entries => Self::by_sorting(launch, tasks),
            false => self.count(launch, scratch, tasks),
            true => vectorized!(launch.level, |simd| self.list(simd, launch, scratch, tasks)),
        });
    }
}

/// The entries of the right factor that each entry in a row of the left one meets.
#[inline(always)]
fn meetings([a, b]: [Matrix<'_>; 2], row: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    a.row(row).map(move |entry| (entry, b.row(a.coordinates[entry].get() as usize)))
}

fn zeros<T: Lane>(scratch: &Scratch, len: usize) -> &[Cell<T>] {
    let cells = &scratch.take(len)[..len];
    cells.iter().for_each(|cell| cell.set(T::zeroed()));
    cells
}

/// Appends the places of the flags that are set in the word at `first`, and clears them.
#[inline(always)]
fn take_flags<S: Isa>(simd: S, flags: &[Cell<u8>], first: usize, list: &[Cell<u32>], len: &mut usize) {
    let mut bits = 0;
    for at in simd.steps::<u8>(WORD) {
        bits |= simd.load(flags, first + at).simd_ne(0).to_bitmask() << at;
        simd.store(flags, first + at, simd.splat(0_u8));
    }
    let mut at = *len;
    *len += bits.count_ones() as usize;
    // Eight at a time, whether there are so many or not, which makes the loop easy to predict.
    while bits != 0 {
        for place in &list[at..][..8] {
            place.set(first as u32 + bits.trailing_zeros());
            bits &= bits.wrapping_sub(1);
        }
        at += 8;
    }
}

impl<T: Value, const LISTS: bool> Product<T, LISTS> {
    pub fn new([rows, columns]: [usize; 2], entries: usize) -> Self {
        Self { rows, columns, entries, values: PhantomData }
    }

    fn count(&self, launch: &Launch, scratch: &Scratch, tasks: Tasks) {
        let factors = [0, 2].map(|operand| Matrix::at(launch, operand));
        let last_seen = zeros::<u32>(scratch, self.columns);
        for row in tasks.flatten() {
            let (stamp, mut count) = (row as u32 + 1, 0);
            for (_, entries) in meetings(factors, row) {
                for column in &factors[1].coordinates[entries] {
                    count += u32::from(last_seen[column.get() as usize].replace(stamp) != stamp);
                }
            }
            launch.operand(4)[row].set(count);
        }
    }

    /// A flag for each column, and one for each word of those, finds the columns in order.
    #[inline(always)]
    fn list<S: Isa>(&self, simd: S, launch: &Launch, scratch: &Scratch, tasks: Tasks) {
        let (factors, len) = (
            [Matrix::at(launch, 0), Matrix::at(launch, 2)],
            self.columns.max(1).next_multiple_of(WORD * WORD),
        );
        let (sums, flags, summary) =
            (zeros::<T>(scratch, len), zeros(scratch, len), zeros(scratch, len / WORD));
        let (words, found) = (scratch.take(len / WORD), scratch.take(len));
        let (left, right, values) = (launch.operand::<T>(5), launch.operand::<T>(6), launch.operand::<T>(8));
        for row in tasks.flatten() {
            let (mut least, mut greatest) = (len, 0);
            for (entry, entries) in meetings(factors, row) {
                let (factor, columns) = (left[entry].get(), &factors[1].coordinates[entries.clone()]);
                let (Some(first), Some(last)) = (columns.first(), columns.last()) else { continue };
                (least, greatest) = (least.min(first.get() as usize), greatest.max(last.get() as usize));
                for (column, value) in columns.iter().zip(&right[entries]) {
                    let column = column.get() as usize;
                    sums[column].update(|sum| sum.plus_product(factor, value.get()));
                    flags[column].set(1);
                    summary[column / WORD].set(1);
                }
            }
            let (mut used, mut count) = (0, 0);
            for word in least / (WORD * WORD)..=greatest / (WORD * WORD) {
                take_flags(simd, summary, word * WORD, words, &mut used);
            }
            for word in &words[..used] {
                take_flags(simd, flags, word.get() as usize * WORD, found, &mut count);
            }
            let start = launch.operand::<u32>(4)[row].get() as usize;
            memory::copy(&launch.operand(7)[start..][..count], &found[..count]);
            for (value, column) in values[start..][..count].iter().zip(found) {
                value.set(sums[column.get() as usize].replace(T::zeroed()));
            }
        }
    }

    fn by_sorting(launch: &Launch, tasks: Tasks) {
        let (factors, mut terms) = ([0, 2].map(|operand| Matrix::at(launch, operand)), Vec::new());
        for row in tasks.flatten() {
            terms.clear();
            for (left, entries) in meetings(factors, row) {
                terms.extend(entries.map(|right| (factors[1].coordinates[right].get(), left, right)));
            }
            terms.sort_unstable();
            let (runs, size) = (terms.chunk_by(|a, b| a.0 == b.0), &launch.operand::<u32>(4)[row]);
            if !LISTS {
                size.set(runs.count() as u32);
                continue;
            }
            let [a, b, values] = [5, 6, 8].map(|operand| launch.operand::<T>(operand));
            for (place, run) in (size.get() as usize..).zip(runs) {
                let add = |sum: T, &(_, left, right): &(_, usize, usize)| {
                    sum.plus_product(a[left].get(), b[right].get())
                };
                launch.operand(7)[place].set(run[0].0);
                values[place].set(run.iter().fold(T::zeroed(), add));
            }
        }
    }
}
