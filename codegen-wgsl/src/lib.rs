//! Turns a kernel descriptor into WGSL compute shaders and their launch sizes, for a [`Target`].
//!
//! [`generate`] is a pure function, in three layers:
//!
//! 1. `planner` picks a method for each nest. A nest that is too long for one invocation, too narrow to
//!    fill the device or too large to bind becomes several nests that pass scratch buffers.
//! 2. `method` shares the points of a nest among invocations, around a skeleton in a `.wgsl` file.
//! 3. `shader` writes what one invocation computes, on the functions in `library`.

mod library;
mod method;
mod planner;
mod program;
mod rewrite;
mod shader;
mod target;

pub use program::{BUFFER_PADDING, Binding, Dispatch, Place, Program, Resource, Step, Word};
pub use target::{AdapterClass, Target};

use tensel_core::Result;
use tensel_core::kernel::Kernel;

/// The steps that run `kernel` on `target`.
///
/// # Errors
///
/// `Limit` if the device cannot bind the operands.
pub fn generate(kernel: &Kernel, target: &Target) -> Result<Program> {
    planner::Planner::new(kernel, target).plan()
}
