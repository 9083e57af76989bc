//! Merges, products and scattered sums of sparse matrices, a row at a time.

mod merge;
mod product;
mod scatter;

use std::cell::Cell;
use std::ops::Range;

use tensel_core::kernel::{Kernel, RowKernel};
use tensel_core::scalar::ScalarType;

use crate::launch::{Launch, Method};
use crate::simd::Lane;
use merge::Merge;
use product::Product;
use scatter::Scatter;

pub fn method(kernel: &Kernel, kind: RowKernel, columns: usize) -> Box<dyn Method> {
    fn of<T: Value>(kernel: &Kernel, kind: RowKernel, columns: usize) -> Box<dyn Method> {
        let len = |operand: usize| kernel.operands[operand].len;
        let (rows, entries) = (len(0) - 1, len(1) + len(3));
        match kind {
            RowKernel::Scatter => Box::new(Scatter::<T>::new([rows, columns], len(1), len(4))),
            RowKernel::CountProduct => Box::new(Product::<T, false>::new([rows, columns], entries)),
            RowKernel::Product => Box::new(Product::<T, true>::new([rows, columns], entries)),
            RowKernel::CountMerge(keep) => Box::new(Merge::<false> { keep, rows, entries }),
            RowKernel::Merge(keep) => Box::new(Merge::<true> { keep, rows, entries }),
        }
    }
    match kernel.operands[kernel.operands.len() - 1].ty {
        ScalarType::F32 => of::<f32>(kernel, kind, columns),
        ScalarType::F64 => of::<f64>(kernel, kind, columns),
        _ => of::<i32>(kernel, kind, columns),
    }
}

/// The type of a matrix's entries.
trait Value: Lane + Send + Sync {
    fn plus_product(self, a: Self, b: Self) -> Self;
}

macro_rules! values {
    ($($ty:ty: |$sum:ident, $a:ident, $b:ident| $body:expr;)*) => {$(
        impl Value for $ty {
            #[inline(always)]
            fn plus_product(self, $a: Self, $b: Self) -> Self {
                let $sum = self;
                $body
            }
        }
    )*};
}

values! {
    f32: |sum, a, b| sum + a * b;
    f64: |sum, a, b| sum + a * b;
    i32: |sum, a, b| sum.wrapping_add(a.wrapping_mul(b));
}

#[derive(Clone, Copy)]
struct Matrix<'a> {
    positions: &'a [Cell<u32>],
    coordinates: &'a [Cell<u32>],
}

impl<'a> Matrix<'a> {
    #[inline(always)]
    fn at(launch: &Launch<'a>, operand: usize) -> Self {
        Self { positions: launch.operand(operand), coordinates: launch.operand(operand + 1) }
    }

    #[inline(always)]
    fn row(&self, row: usize) -> Range<usize> {
        self.positions[row].get() as usize..self.positions[row + 1].get() as usize
    }
}
