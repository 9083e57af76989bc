//! The sparse row kernels. The reference evaluator has none, so they are compared with ordered maps.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use tensel_core::kernel::*;
use tensel_core::scalar::Scalar;
use tensel_core::scalar::ScalarType::{self, *};

use crate::support::{bytes_of, compare, for_seeds, pick};

/// The values of each row, by column.
struct Matrix(Vec<BTreeMap<i32, i32>>);

type Array = (ScalarType, Vec<i32>);

impl Matrix {
    fn random(rng: &mut Rng, rows: usize, columns: usize) -> Self {
        let row = |_| {
            let most = pick(rng, &[0, 3, 9, 17, 40, 300]);
            // Most entries are near one end or the other, so that rows meet however wide they are.
            let near = [0, columns.saturating_sub(200), rng.usize(..columns)];
            let entry = |_| ((pick(rng, &near) + rng.usize(..200)).min(columns - 1) as i32, rng.i32(-4..5));
            (0..most).map(entry).collect()
        };
        Self((0..rows).map(row).collect())
    }

    fn counts(&self) -> Array {
        (I32, self.0.iter().map(|row| row.len() as i32).collect())
    }

    fn positions(&self) -> Array {
        let ends =
            self.0.iter().scan(0, |end, row| Some(*end + row.len() as i32).inspect(|next| *end = *next));
        (I32, [0].into_iter().chain(ends).collect())
    }

    fn coordinates(&self) -> Array {
        (I32, self.0.iter().flat_map(|row| row.keys().copied()).collect())
    }

    fn values(&self, ty: ScalarType) -> Array {
        (ty, self.0.iter().flat_map(|row| row.values().copied()).collect())
    }

    /// The place that each entry of `other` has here, or -1.
    fn places_of(&self, other: &Self) -> Array {
        let rows = self.0.iter().zip(self.positions().1).zip(&other.0);
        let places = rows.flat_map(|((own, start), other)| {
            other.keys().map(move |column| {
                own.keys().position(|own| own == column).map_or(-1, |place| start + place as i32)
            })
        });
        (I32, places.collect())
    }
}

fn check(kind: RowKernel, columns: usize, inputs: &[Array], outputs: &[Array]) {
    let bytes =
        |(ty, values): &Array| bytes_of(values.iter().map(|&value| Scalar::from_f64(*ty, value.into())));
    let operand = |usage| move |(ty, values): &Array| Operand { ty: *ty, len: values.len(), usage };
    let operands =
        inputs.iter().map(operand(Usage::Read)).chain(outputs.iter().map(operand(Usage::Write))).collect();
    let kernel = Kernel { operands, params: Vec::new(), dynamic: false, work: Work::Rows { kind, columns } };
    let results = Vec::from_iter(inputs.iter().chain(outputs).map(bytes));
    let mut data = results.clone();
    data[inputs.len()..].iter_mut().for_each(|bytes| bytes.fill(0x55));
    compare(&kernel, &data, &[], (&results, None), |expected, actual| expected.as_f64() == actual.as_f64());
}

fn patterns(a: &Matrix, b: &Matrix) -> Vec<Array> {
    vec![a.positions(), a.coordinates(), b.positions(), b.coordinates()]
}

#[test]
fn merges() {
    for_seeds(40, |rng| {
        let (rows, columns) = (rng.usize(..150), pick(rng, &[1, 20, 500, i32::MAX as usize]));
        let ([a, b], keep) =
            ([(); 2].map(|()| Matrix::random(rng, rows, columns)), pick(rng, &[Keep::Either, Keep::Both]));
        let merge = |(a, b): (&BTreeMap<i32, i32>, &BTreeMap<i32, i32>)| {
            let [a, b] = [a, b].map(|row| BTreeSet::from_iter(row.keys().copied()));
            (if keep == Keep::Either { &a | &b } else { &a & &b })
                .into_iter()
                .map(|column| (column, 0))
                .collect()
        };
        let (merged, mut inputs) = (Matrix(a.0.iter().zip(&b.0).map(merge).collect()), patterns(&a, &b));
        check(RowKernel::CountMerge(keep), columns, &inputs, &[merged.counts()]);
        inputs.push(merged.positions());
        check(
            RowKernel::Merge(keep),
            columns,
            &inputs,
            &[merged.coordinates(), a.places_of(&merged), b.places_of(&merged)],
        );
    });
}

#[test]
fn products() {
    for_seeds(30, |rng| {
        let (rows, depth, columns) =
            (rng.usize(..40), rng.usize(1..60), pick(rng, &[1, 70, 4096, 20_000, 1 << 30]));
        let (a, b, ty) = (
            Matrix::random(rng, rows, depth),
            Matrix::random(rng, depth, columns),
            pick(rng, &[F32, F64, I32]),
        );
        let mut product = Matrix(vec![BTreeMap::new(); rows]);
        for (sums, row) in product.0.iter_mut().zip(&a.0) {
            for (&inner, left) in row {
                b.0[inner as usize]
                    .iter()
                    .for_each(|(&column, right)| *sums.entry(column).or_default() += left * right);
            }
        }
        let mut inputs = patterns(&a, &b);
        check(RowKernel::CountProduct, columns, &inputs, &[product.counts()]);
        inputs.extend([product.positions(), a.values(ty), b.values(ty)]);
        check(RowKernel::Product, columns, &inputs, &[product.coordinates(), product.values(ty)]);
    });
}

#[test]
fn scatters() {
    for_seeds(40, |rng| {
        let (rows, columns, width) =
            (rng.usize(..400), rng.usize(1..3000), pick(rng, &[1, 1, 1, 0, 3, 16, 21]));
        let (matrix, ty) = (Matrix::random(rng, rows, columns), pick(rng, &[F32, F64, I32]));
        let [factors, start] =
            [rows, columns].map(|len| Vec::from_iter((0..len * width).map(|_| rng.i32(-4..5))));
        let mut sums = start.clone();
        for (row, entries) in matrix.0.iter().enumerate() {
            for (&column, value) in entries {
                (0..width)
                    .for_each(|k| sums[column as usize * width + k] += value * factors[row * width + k]);
            }
        }
        let inputs =
            [matrix.positions(), matrix.coordinates(), matrix.values(ty), (ty, factors), (ty, start)];
        check(RowKernel::Scatter, columns, &inputs, &[(ty, sums)]);
    });
}
