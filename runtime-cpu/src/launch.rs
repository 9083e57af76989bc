//! What every method is given to prepare a kernel and to run it.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::Pod;
use tensel_core::Result;
use tensel_core::kernel::Kernel;
use tensel_core::scalar::Scalar;

use crate::memory::Buffer;
use crate::simd::Level;
use crate::team::Team;

/// Greater than the code of every trap.
pub const NO_TRAP: u64 = u64::MAX;

/// A way to run one kernel, with all that was worked out for it in advance.
pub trait Method: Send + Sync {
    fn name(&self) -> &'static str;

    /// The bytes of [`Launch::workspace`] that it uses.
    fn workspace(&self) -> usize {
        0
    }

    /// Whether it may read into the slack after this operand. If so, a borrowed one is copied whole.
    fn needs_slack(&self, _operand: usize) -> bool {
        true
    }

    fn run(&self, launch: &Launch, team: &mut Team);
}

/// The arguments of one run of a kernel.
#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub level: Level,
    pub buffers: &'a [&'a Buffer],
    pub params: &'a [Scalar],
    /// Memory that all kernels of a stream take turns with, so that it stays in the cache.
    pub workspace: &'a Buffer,
    pub trap: &'a AtomicU64,
}

impl<'a> Launch<'a> {
    #[inline(always)]
    pub fn operand<T: Pod>(&self, operand: usize) -> &'a [Cell<T>] {
        self.buffers[operand].cells()
    }

    pub fn raise(&self, code: u32) {
        self.trap.fetch_min(code.into(), Ordering::Relaxed);
    }
}

/// What is known of a kernel before its launches.
pub struct Preparation<'a> {
    pub level: Level,
    pub kernel: &'a Kernel,
    pub constants: &'a [Option<&'a Buffer>],
    pub team: &'a mut Team,
}

impl Preparation<'_> {
    pub fn is_constant(&self, operand: usize) -> bool {
        self.constants.get(operand).is_some_and(Option::is_some)
    }

    /// Does work that reads only the constant operands.
    pub fn with_constants(&mut self, work: impl FnOnce(&Launch, &mut Team)) -> Result<()> {
        let (empty, trap) = (&Buffer::zeroed(0)?, &AtomicU64::new(NO_TRAP));
        let buffers: Vec<&Buffer> = self.constants.iter().map(|constant| constant.unwrap_or(empty)).collect();
        work(
            &Launch { level: self.level, buffers: &buffers, params: &[], workspace: empty, trap },
            self.team,
        );
        Ok(())
    }
}
