//! The ways of sharing a kernel's points among invocations.

mod contraction;
mod grid;
mod scan;
mod schedule;
mod segmented;
mod transposition;

pub(crate) use contraction::Contracting;
pub(crate) use grid::Grid;
pub(crate) use scan::{scan, sort};
pub(crate) use schedule::{SHORT_LOOP, vector_len};
pub(crate) use segmented::MergePath;
use tensel_core::Result;
use tensel_core::kernel::{Access, Kernel, Nest};
pub(crate) use transposition::Transposition;

use crate::planner::Planner;

/// A way to run one nest, with its sizes chosen.
pub(crate) trait Method {
    /// A bound on the loop trips of one invocation.
    fn trips(&self) -> usize;

    /// Into how many parts the inner points should be split to keep the device busy.
    fn parts(&self) -> usize {
        1
    }

    /// Adds the dispatches.
    fn write(&self, planner: &mut Planner, nest: &Nest) -> Result<()>;
}

/// Every store of a nest, then every load.
pub(crate) fn accesses(nest: &Nest) -> impl Iterator<Item = &Access> {
    let loads = nest.body.iter().filter_map(|(id, _)| nest.as_load(id));
    nest.stores.iter().map(|store| &store.access).chain(loads)
}

/// The longest tile, up to the power of two `wanted`, that divides a loop. For a dynamic kernel it is all
/// or nothing, since each other choice would be one more shader.
fn dividing_tile(kernel: &Kernel, extent: usize, wanted: usize) -> usize {
    let tile = 1 << (extent | wanted).trailing_zeros();
    if kernel.dynamic && tile < wanted { 1 } else { tile }
}
