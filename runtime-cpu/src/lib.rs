//! Runs tensel's kernel descriptors on the CPU, with SIMD and threads.
//!
//! [`Cpu::prepare`] picks a method for each kernel. The one in `block` runs any nest; the others are
//! faster for one structure each. `docs/cpu-runtime.md` tells how they work.

mod block;

mod contraction;
mod depthwise;
mod dots;
mod fused;
mod launch;
mod loops;
mod memory;
mod outlet;
mod pattern;
mod pool;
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
mod stage;
mod team;
mod window;
mod winograd;

use std::sync::atomic::AtomicU64;

use smallvec::SmallVec;
use tensel_core::Result;
use tensel_core::backend::Backend;
use tensel_core::kernel::{Kernel, Usage};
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
    /// Where borrowed operands are copied for a method that needs slack.
    stand_ins: Vec<Option<Buffer>>,
}

/// A kernel that is ready to launch.
pub struct Prepared {
    method: Box<dyn Method>,
    /// The operands that need slack after them, and whether each is written.
    padded: Vec<(usize, bool)>,
}

impl Prepared {
    /// The name of the method that was chosen for it, for profiles and tests.
    pub fn method(&self) -> &'static str {
        self.method.name()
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
        Self {
            level,
            team: Team::new(),
            trap: AtomicU64::new(NO_TRAP),
            workspace: None,
            stand_ins: Vec::new(),
        }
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

    fn reuse(&mut self, buffer: &mut Buffer, bytes: usize) {
        buffer.use_middle(bytes);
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
        let method =
            select::method(&mut Preparation { level: self.level, kernel, constants, team: &mut self.team })?;
        let padded = (kernel.operands.iter().enumerate())
            .filter(|(index, operand)| operand.usage != Usage::Write && method.needs_slack(*index))
            .map(|(index, operand)| (index, operand.usage.is_written()));
        Ok(Prepared { padded: padded.collect(), method })
    }

    fn launch(&mut self, kernel: &mut Prepared, buffers: &[&Buffer], params: &[Scalar]) -> Result<()> {
        let borrowed = || kernel.padded.iter().filter(|(index, _)| !buffers[*index].has_slack());
        let mut operands = SmallVec::<[_; 16]>::from_slice(buffers);
        self.stand_ins.resize_with(borrowed().count().max(self.stand_ins.len()), || None);
        for (&(index, _), stand_in) in borrowed().zip(&mut self.stand_ins) {
            let bytes = buffers[index].bytes();
            operands[index] = Buffer::at_least(stand_in, bytes.len())?;
            memory::copy(&operands[index].cells()[..bytes.len()], bytes);
        }
        let workspace = Buffer::at_least(&mut self.workspace, kernel.method.workspace())?;
        let launch = Launch { level: self.level, buffers: &operands, params, workspace, trap: &self.trap };
        kernel.method.run(&launch, &mut self.team);
        for &(index, _) in borrowed().filter(|(_, is_written)| *is_written) {
            let cells = buffers[index].cells();
            memory::copy(cells, &operands[index].bytes()[..cells.len()]);
        }
        Ok(())
    }

    fn submit(&mut self) -> Result<()> {
        Ok(())
    }

    async fn finish(&mut self) -> Result<Option<u32>> {
        Ok(std::mem::replace(self.trap.get_mut(), NO_TRAP).try_into().ok())
    }
}
