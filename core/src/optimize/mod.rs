//! The optimizer: fewer kernels, fewer bytes moved, and no work per call that can be done at load.
//!
//! Every rule is about loops and indices, and none about an op or a network. The result of a program is
//! the same, apart from the rounding of a chain of constant scales and shifts after a float sum.

mod clean;
mod compose;
mod constants;
mod fuse;
mod invariant;
mod layout;

use crate::ir::Function;

/// Runs all passes.
pub fn optimize(function: &mut Function) {
    clean::remove_dead_code(function);
    clean::remove_plain_copies(function);
    invariant::hoist_analyses(function);
    fuse::fuse(function);
    clean::remove_plain_copies(function);
    constants::move_to_load_time(function);
    layout::choose_layouts(function);
    clean::remove_dead_code(function);
}

pub use clean::remove_dead_code;
