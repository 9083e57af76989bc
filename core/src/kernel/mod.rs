//! Kernel descriptors: all that a runtime is told about the work to do.
//!
//! A descriptor is plain, hashable data in which every extent and stride is a number. Almost all are
//! loop [`Nest`]s, which any runtime can run point by point. [`Kernel::structure`] recognizes the nests
//! that have a faster method, so a structure only ever buys speed.

mod affine;
mod nest;
mod resample;
mod rows;
mod simplify;
mod structure;

pub use affine::Affine;
pub use nest::{Access, Fold, Gather, Guard, Nest, Source, Step, Store, Trap};
pub use resample::{Interpolation, Resample, ResampledAxis, Scale};
pub use rows::{Keep, RowKernel};
pub use structure::{Contraction, Factor, Relayout, Structure, Window};

use crate::scalar::ScalarType;

/// One unit of work for a device.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// The buffers that a launch passes, in order. Only a row kernel's may be empty.
    pub operands: Vec<Operand>,
    /// The types of the scalars that a launch passes, in order.
    pub params: Vec<ScalarType>,
    /// Whether the same kernel will come again with other extents, strides and offsets. If so, a
    /// runtime that compiles code should pass those as data and share the code.
    pub dynamic: bool,
    /// What to compute.
    pub work: Work,
}

/// A buffer as a kernel sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    /// The type of its elements.
    pub ty: ScalarType,
    /// How many elements it has. No access reaches past them.
    pub len: usize,
    /// What the kernel does with them.
    pub usage: Usage,
}

/// What a kernel does with an [`Operand`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Usage {
    /// Only reads it.
    Read,
    /// Only reads it, and it holds the same values at every launch.
    Constant,
    /// Never reads it. Elements that the kernel does not store may be overwritten with anything.
    Write,
    /// May read it, and must keep the elements that it does not store. A point reads only elements
    /// that no other point stores.
    Update,
}

impl Usage {
    /// Whether the kernel stores to the operand.
    pub fn is_written(self) -> bool {
        matches!(self, Self::Write | Self::Update)
    }
}

/// What a [`Kernel`] computes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Work {
    /// A loop nest.
    Nest(Nest),
    /// Prefix sums of `I32`: element `i` of operand 1 becomes the sum of the first `i` of operand 0.
    /// Operand 1 is one longer, and ends with the total.
    Scan,
    /// A stable sort of the `I32` keys in operand 0, each in `0..bound`. Operand 1 gets the sorted keys,
    /// and operand 2 the place that each came from.
    Sort {
        /// A number above every key.
        bound: u32,
    },
    /// A sparse kernel for a CPU.
    Rows {
        /// Which one.
        kind: RowKernel,
        /// A number above every coordinate of its result.
        columns: usize,
    },
}
