//! What every method is given to run a kernel.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::Pod;
use tensel_core::scalar::Scalar;

use crate::memory::Buffer;
use crate::simd::Level;
use crate::team::Team;

/// Greater than the code of every trap.
pub const NO_TRAP: u64 = u64::MAX;

/// A way to run one kernel, with all that was worked out for it in advance.
pub trait Method: Send {
    fn name(&self) -> &'static str;

    fn run(&self, launch: &Launch, team: &mut Team);
}

/// The arguments of one run of a kernel.
#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub level: Level,
    pub buffers: &'a [&'a Buffer],
    pub params: &'a [Scalar],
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
