//! What a runtime gives the plan interpreter: memory, and a way to run kernel descriptors.

use crate::Result;
use crate::kernel::Kernel;
use crate::scalar::Scalar;

/// The elements that one tensor may have, so that every address fits a signed 32-bit integer.
pub const MAX_ELEMENTS: usize = i32::MAX as usize;

/// An ordered stream of work on one device.
///
/// Commands take effect in the order of the calls, but a backend may hold them back until `submit`,
/// `read` or `finish`. Backends of one device can use each other's buffers once they have submitted.
pub trait Backend: Send {
    /// Memory on the device. The interpreter pools these, so a warm call allocates none.
    type Buffer: Send + Sync + 'static;
    /// A kernel that is ready to launch, with whatever tables and scratch memory it needs.
    type Prepared: Send + 'static;

    /// At least `bytes` bytes with unspecified contents. Zero is allowed.
    fn allocate(&mut self, bytes: usize) -> Result<Self::Buffer>;

    /// Says that a buffer's contents are no longer needed, and that only `bytes` of it will be used until the next call
    /// of this.
    fn reuse(&mut self, _buffer: &mut Self::Buffer, _bytes: usize) {}

    /// Overwrites part of a buffer and leaves all other bytes alone, whatever the alignment.
    ///
    /// The buffer is not in use by any other backend.
    fn write(&mut self, buffer: &Self::Buffer, offset: usize, bytes: &[u8]) -> Result<()>;

    /// Waits for earlier commands, then copies out part of a buffer, whatever the alignment.
    fn read(
        &mut self,
        buffer: &Self::Buffer,
        offset: usize,
        into: &mut [u8],
    ) -> impl Future<Output = Result<()>> + Send;

    /// Does all the work for `kernel` that does not depend on its changing operands.
    ///
    /// `constants` has an entry for each operand. Where it holds a buffer, every launch passes that
    /// buffer with the contents that it has now. `label` names the kernel's op and line for people.
    fn prepare(
        &mut self,
        kernel: &Kernel,
        constants: &[Option<&Self::Buffer>],
        label: &str,
    ) -> Result<Self::Prepared>;

    /// Runs a kernel, with a large enough buffer for each operand and a value for each parameter.
    ///
    /// A buffer that is written is passed once and is not in use by any other backend. One that is
    /// only read may be passed for several operands.
    fn launch(
        &mut self,
        kernel: &mut Self::Prepared,
        buffers: &[&Self::Buffer],
        params: &[Scalar],
    ) -> Result<()>;

    /// Hands the commands so far to the device, without waiting for them.
    fn submit(&mut self) -> Result<()>;

    /// Waits for all commands. Gives the least code of the traps that fired since the last call.
    fn finish(&mut self) -> impl Future<Output = Result<Option<u32>>> + Send;
}
