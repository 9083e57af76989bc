//! The pooling kernels that there are for each type and operation.

use tensel_core::scalar::{BinaryOp, Cast, ScalarType};

use super::patches::{Patcher, patches};
use super::sweep::{Sweeper, sweep};
use crate::simd::reducer::{Greatest, GreatestNumber, Least, Reducer, Sum};
use crate::simd::widen::{Bf16, F16, Same, Signed, Widen};

#[derive(Clone, Copy)]
pub struct Kernels {
    pub sweep: Sweeper,
    pub patches: Patcher,
    /// The type of their results.
    pub ty: ScalarType,
}

impl Kernels {
    /// Those that combine up to `taps` elements of type `from`.
    pub fn find(op: BinaryOp, from: ScalarType, cast: Cast, taps: usize) -> Option<Self> {
        use BinaryOp::*;
        use ScalarType as T;
        fn of<W: Widen, R: Reducer<W::To>>(ty: ScalarType) -> Option<Kernels> {
            Some(Kernels { sweep: sweep::<W, R>, patches: patches::<W, R>, ty })
        }
        fn floats<W: Widen<To = f32>>(op: BinaryOp) -> Option<Kernels> {
            match op {
                Add => of::<W, Sum>(T::F32),
                Max => of::<W, Greatest>(T::F32),
                Min => of::<W, Least>(T::F32),
                MaxNumber => of::<W, GreatestNumber>(T::F32),
                _ => None,
            }
        }
        match (from, op) {
            _ if cast != Cast::Signed => None,
            (T::F32, _) => floats::<Same<f32>>(op),
            (T::F16, _) => floats::<F16>(op),
            (T::BF16, _) => floats::<Bf16>(op),
            (T::I8, Max) => of::<Same<i8>, Greatest>(T::I8),
            (T::I16, Max) => of::<Same<i16>, Greatest>(T::I16),
            (T::I32, Max) => of::<Same<i32>, Greatest>(T::I32),
            (T::I8, Add) if taps <= 256 => of::<Signed<i8, i16>, Sum>(T::I16),
            (T::I8, Add) => of::<Signed<i8, i32>, Sum>(T::I32),
            (T::I16, Add) => of::<Signed<i16, i32>, Sum>(T::I32),
            (T::I32, Add) => of::<Same<i32>, Sum>(T::I32),
            _ => None,
        }
    }
}
