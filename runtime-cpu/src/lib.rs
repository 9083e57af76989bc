//! Runs tensel's kernel descriptors on the CPU, with SIMD and threads.
//!
//! [`Cpu::prepare`] picks a method for each kernel. The one in `block` runs any nest; the others are
//! faster for one structure each. `docs/cpu-runtime.md` tells how they work.

mod block;
mod contraction;
mod dots;
mod fused;
mod launch;
mod loops;
mod memory;
mod outlet;
mod pattern;
mod prelude;
mod relayout;
mod resample;
mod rows;
mod scan;
mod segmented;
mod select;
mod simd;
mod softmax;
mod sort;
mod team;
mod window;
mod winograd;

use std::sync::atomic::AtomicU64;

use tensel_core::Result;
use tensel_core::backend::Backend;
use tensel_core::kernel::Kernel;
use tensel_core::scalar::Scalar;

use launch::{Launch, Method, NO_TRAP, Preparation};
pub use memory::Buffer;
pub use simd::Level;
use team::Team;

/// A stream of work on the CPU. A kernel has run by the time that its launch returns.
///
/// Work is shared with the threads of rayon's global pool, so `RAYON_NUM_THREADS` limits them. A clone
/// is a new stream on the same threads.
pub struct Cpu {
    level: Level,
    team: Team,
    trap: AtomicU64,
    workspace: Option<Buffer>,
}

/// A kernel that is ready to launch.
pub struct Prepared(Box<dyn Method>);

impl Prepared {
    /// The name of the method that was chosen for it, for profiles and tests.
    pub fn method(&self) -> &'static str {
        self.0.name()
    }
}

impl Cpu {
    /// A stream that uses the best instruction set of this machine, or the one that the environment
    /// variable `TENSEL_SIMD` names, if the machine has it.
    pub fn new() -> Self {
        let wanted = std::env::var("TENSEL_SIMD").ok().and_then(|name| Level::named(&name));
        Self::with_level(wanted.unwrap_or_else(Level::best))
    }

    /// A stream that uses the given instruction set.
    pub fn with_level(level: Level) -> Self {
        Self { level, team: Team::new(), trap: AtomicU64::new(NO_TRAP), workspace: None }
    }

    /// The instruction set and the threads, for people: "AVX-512, 8 threads".
    pub fn description(&self) -> String {
        let threads = team::threads();
        format!("{}, {threads} thread{}", self.level, if threads == 1 { "" } else { "s" })
    }

    /// A buffer's bytes, without a copy. As for a write, no other stream may be using the buffer.
    pub fn view<'a>(&'a self, buffer: &'a Buffer) -> &'a [u8] {
        buffer.bytes()
    }
}

impl Default for Cpu {
    fn default() -> Self {
        Self::new()
    }
}

impl Clone for Cpu {
    fn clone(&self) -> Self {
        Self::with_level(self.level)
    }
}

impl Backend for Cpu {
    type Buffer = Buffer;
    type Prepared = Prepared;

    fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        Buffer::zeroed(bytes)
    }

    fn write(&mut self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        memory::copy(&buffer.cells()[offset..][..bytes.len()], bytes);
        Ok(())
    }

    async fn read(&mut self, buffer: &Buffer, offset: usize, into: &mut [u8]) -> Result<()> {
        into.copy_from_slice(&self.view(buffer)[offset..][..into.len()]);
        Ok(())
    }

    fn prepare(&mut self, kernel: &Kernel, constants: &[Option<&Buffer>], _: &str) -> Result<Prepared> {
        select::method(&mut Preparation { level: self.level, kernel, constants, team: &mut self.team })
            .map(Prepared)
    }

    fn launch(&mut self, kernel: &mut Prepared, buffers: &[&Buffer], params: &[Scalar]) -> Result<()> {
        let needed = kernel.0.workspace();
        let workspace = self.workspace.take().filter(|workspace| workspace.bytes().len() >= needed);
        let workspace = self.workspace.insert(workspace.map_or_else(|| Buffer::zeroed(needed), Ok)?);
        kernel
            .0
            .run(&Launch { level: self.level, buffers, params, workspace, trap: &self.trap }, &mut self.team);
        Ok(())
    }

    fn submit(&mut self) -> Result<()> {
        Ok(())
    }

    async fn finish(&mut self) -> Result<Option<u32>> {
        Ok(std::mem::replace(self.trap.get_mut(), NO_TRAP).try_into().ok())
    }
}
