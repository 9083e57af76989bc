//! Unions, products and scattered sums of sparse matrices, a row at a time.

use std::cell::Cell;
use std::hint::select_unpredictable;
use std::marker::PhantomData;
use std::num::Wrapping;
use std::ops::{Add, Mul, Range};

use bytemuck::Pod;
use tensel_core::kernel::{Kernel, RowKernel};
use tensel_core::scalar::ScalarType;

use crate::launch::{Launch, Method};
use crate::memory::Scratch;
use crate::team::{Team, threads};

/// Above this many columns for each entry, a workspace over the columns costs more than it saves.
const COLUMNS_PER_ENTRY: usize = 64;

trait Value: Pod + Add<Output = Self> + Mul<Output = Self> + Send + Sync {}

impl<T: Pod + Add<Output = T> + Mul<Output = T> + Send + Sync> Value for T {}

struct Rows<T> {
    kind: RowKernel,
    rows: usize,
    columns: usize,
    /// The entries of the matrices that are read.
    entries: usize,
    values: PhantomData<T>,
}

pub fn method(kernel: &Kernel, kind: RowKernel, columns: usize) -> Box<dyn Method> {
    let operands = &kernel.operands;
    let (rows, entries) =
        (operands[0].len - 1, operands[1].len + if kind == RowKernel::Scatter { 0 } else { operands[3].len });
    match operands[operands.len() - 1].ty {
        ScalarType::F32 => Box::new(Rows::<f32> { kind, rows, columns, entries, values: PhantomData }),
        ScalarType::F64 => Box::new(Rows::<f64> { kind, rows, columns, entries, values: PhantomData }),
        _ => Box::new(Rows::<Wrapping<i32>> { kind, rows, columns, entries, values: PhantomData }),
    }
}

#[derive(Clone, Copy)]
struct Matrix<'a> {
    positions: &'a [Cell<u32>],
    coordinates: &'a [Cell<u32>],
}

impl<'a> Matrix<'a> {
    fn at(launch: &Launch<'a>, operand: usize) -> Self {
        Self { positions: launch.operand(operand), coordinates: launch.operand(operand + 1) }
    }

    fn row(&self, row: usize) -> Range<usize> {
        self.positions[row].get() as usize..self.positions[row + 1].get() as usize
    }
}

impl<T: Value> Method for Rows<T> {
    fn name(&self) -> &'static str {
        "rows"
    }

    fn workspace(&self) -> usize {
        if self.kind == RowKernel::Scatter {
            self.scatter_shares() * self.columns * size_of::<T>()
        } else {
            0
        }
    }

    fn needs_slack(&self, _: usize) -> bool {
        false
    }

    fn run(&self, launch: &Launch, team: &mut Team) {
        if self.kind == RowKernel::Scatter {
            return self.scatter(launch, team);
        }
        team.run(self.rows, self.rows + 8 * self.entries, &|scratch, tasks| match self.kind {
            RowKernel::CountUnion | RowKernel::Union => {
                tasks.flatten().for_each(|row| self.union(launch, row))
            }
            _ if self.columns > COLUMNS_PER_ENTRY * self.entries => {
                tasks.flatten().for_each(|row| self.product_by_sorting(launch, row))
            }
            _ => self.product(launch, scratch, tasks.flatten()),
        });
    }
}

/// Calls `each` with every coordinate of two rows, in order, and its place in each or -1.
#[inline(always)]
fn merge([a, b]: [Matrix; 2], row: usize, mut each: impl FnMut(u32, [i32; 2])) {
    let (mut left, mut right) = (a.row(row), b.row(row));
    while !left.is_empty() && !right.is_empty() {
        let (x, y) = (a.coordinates[left.start].get(), b.coordinates[right.start].get());
        each(
            x.min(y),
            [
                select_unpredictable(x <= y, left.start as i32, -1),
                select_unpredictable(y <= x, right.start as i32, -1),
            ],
        );
        left.start += usize::from(x <= y);
        right.start += usize::from(y <= x);
    }
    left.for_each(|place| each(a.coordinates[place].get(), [place as i32, -1]));
    right.for_each(|place| each(b.coordinates[place].get(), [-1, place as i32]));
}

impl<T: Value> Rows<T> {
    fn union(&self, launch: &Launch, row: usize) {
        let matrices = [0, 2].map(|operand| Matrix::at(launch, operand));
        if self.kind == RowKernel::CountUnion {
            let mut count = 0_u32;
            merge(matrices, row, |_, _| count += 1);
            return launch.operand(4)[row].set(count);
        }
        let (result, sources) = (Matrix::at(launch, 4), [6, 7].map(|operand| launch.operand::<i32>(operand)));
        let mut place = result.row(row).start;
        merge(matrices, row, |coordinate, from| {
            result.coordinates[place].set(coordinate);
            sources[0][place].set(from[0]);
            sources[1][place].set(from[1]);
            place += 1;
        });
    }

    /// Calls `each` with the column and the value of every term of a row of the product.
    #[inline(always)]
    fn terms(&self, launch: &Launch, row: usize, mut each: impl FnMut(usize, T)) {
        let [a, b] = [0, 2].map(|operand| Matrix::at(launch, operand));
        for entry in a.row(row) {
            let inner = b.row(a.coordinates[entry].get() as usize);
            let columns = b.coordinates[inner.clone()].iter().map(|column| column.get() as usize);
            if self.kind == RowKernel::CountProduct {
                columns.for_each(|column| each(column, T::zeroed()));
            } else {
                let factor = launch.operand::<T>(5)[entry].get();
                columns
                    .zip(&launch.operand::<T>(6)[inner])
                    .for_each(|(column, value)| each(column, factor * value.get()));
            }
        }
    }

    /// Stores a row of the product from its entries in order, or only their number.
    #[inline(always)]
    fn store_row(&self, launch: &Launch, row: usize, entries: impl Iterator<Item = (usize, T)>) {
        if self.kind == RowKernel::CountProduct {
            return launch.operand(4)[row].set(entries.count() as u32);
        }
        let (start, columns, values) =
            (launch.operand::<u32>(4)[row].get() as usize, launch.operand(7), launch.operand(8));
        entries.enumerate().for_each(|(offset, (column, value))| {
            columns[start + offset].set(column as u32);
            values[start + offset].set(value);
        });
    }

    /// Gustavson's method. A bit for each column, and one for each word of those, finds the columns in order.
    fn product(&self, launch: &Launch, scratch: &Scratch, rows: impl Iterator<Item = usize>) {
        let (words, sums) = (scratch.take::<u64>(self.columns.div_ceil(64)), scratch.take::<T>(self.columns));
        let summary = &scratch.take::<u64>(self.columns.div_ceil(64 * 64))[..self.columns.div_ceil(64 * 64)];
        words.iter().chain(summary).for_each(|word| word.set(0));
        sums.iter().for_each(|sum| sum.set(T::zeroed()));
        let mark = |words: &[Cell<u64>], bit: usize| words[bit / 64].update(|word| word | 1 << (bit % 64));
        let has_values = self.kind == RowKernel::Product;
        for row in rows {
            self.terms(launch, row, |column, term| {
                mark(words, column);
                mark(summary, column / 64);
                if has_values {
                    sums[column].update(|sum| sum + term);
                }
            });
            let used = (0..summary.len()).flat_map(|word| take_bits(summary, word));
            if has_values {
                let columns = used.flat_map(|word| take_bits(words, word));
                self.store_row(
                    launch,
                    row,
                    columns.map(|column| (column, sums[column].replace(T::zeroed()))),
                );
            } else {
                launch.operand(4)[row].set(used.map(|word| words[word].take().count_ones()).sum::<u32>());
            }
        }
    }

    fn product_by_sorting(&self, launch: &Launch, row: usize) {
        let mut terms = Vec::new();
        self.terms(launch, row, |column, term| terms.push((column, term)));
        terms.sort_by_key(|&(column, _)| column);
        let sum = |run: &[(usize, T)]| (run[0].0, run.iter().fold(T::zeroed(), |sum, &(_, term)| sum + term));
        self.store_row(launch, row, terms.chunk_by(|a, b| a.0 == b.0).map(sum));
    }

    /// How many private copies of the result are worth clearing and adding up.
    fn scatter_shares(&self) -> usize {
        (self.entries / self.columns.max(1 << 12)).clamp(1, threads())
    }

    fn scatter(&self, launch: &Launch, team: &mut Team) {
        let shares = self.scatter_shares();
        let sums_of = |share: usize| &launch.workspace.cells::<T>()[share * self.columns..][..self.columns];
        team.run(shares, 2 * self.entries, &|_, tasks| {
            let (matrix, values, factors) =
                (Matrix::at(launch, 0), launch.operand::<T>(2), launch.operand::<T>(3));
            let first_row = |share| {
                matrix.positions[..self.rows]
                    .partition_point(|start| start.get() as usize * shares < self.entries * share)
            };
            for share in tasks.flatten() {
                let sums = sums_of(share);
                sums.iter().for_each(|sum| sum.set(T::zeroed()));
                for (row, factor) in factors[..first_row(share + 1)].iter().enumerate().skip(first_row(share))
                {
                    let (entries, factor) = (matrix.row(row), factor.get());
                    for (column, value) in matrix.coordinates[entries.clone()].iter().zip(&values[entries]) {
                        sums[column.get() as usize].update(|sum| sum + factor * value.get());
                    }
                }
            }
        });
        team.run(self.columns, shares * self.columns / 2, &|_, tasks| {
            for columns in tasks {
                let result = &launch.operand::<T>(5)[columns.clone()];
                result
                    .iter()
                    .zip(&launch.operand::<T>(4)[columns.clone()])
                    .for_each(|(sum, start)| sum.set(start.get()));
                for share in 0..shares {
                    result
                        .iter()
                        .zip(&sums_of(share)[columns.clone()])
                        .for_each(|(sum, part)| sum.set(sum.get() + part.get()));
                }
            }
        });
    }
}

/// The numbers of the set bits of one of `words`, which is left clear.
#[inline(always)]
fn take_bits(words: &[Cell<u64>], word: usize) -> impl Iterator<Item = usize> {
    let mut bits = words[word].take();
    (0..bits.count_ones()).map(move |_| {
        let bit = bits.trailing_zeros() as usize;
        bits &= bits - 1;
        word * 64 + bit
    })
}
