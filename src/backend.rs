//! The runtimes as one type, so that the device can be picked at run time.

use std::ptr::NonNull;

use smallvec::SmallVec;
use tensel_core::backend::Backend;
use tensel_core::kernel::Kernel;
use tensel_core::plan::Buffer;
use tensel_core::reference::Reference;
use tensel_core::scalar::Scalar;
use tensel_core::{Result, error};

macro_rules! any_backend {
    ($($(#[$enabled:meta])? $name:ident($backend:ty) $own:ident),+) => {
        #[derive(Clone)]
        pub(crate) enum AnyBackend {
            $($(#[$enabled])? $name($backend),)+
        }

        pub(crate) enum AnyBuffer {
            $($(#[$enabled])? $name(<$backend as Backend>::Buffer),)+
        }

        pub(crate) enum AnyPrepared {
            $($(#[$enabled])? $name(Box<<$backend as Backend>::Prepared>),)+
        }

        impl AnyBuffer {
            $($(#[$enabled])? fn $own(&self) -> Result<&<$backend as Backend>::Buffer> {
                #[allow(unreachable_patterns, reason = "a build may have one backend")]
                match self {
                    Self::$name(buffer) => Ok(buffer),
                    _ => Err(error!(Input, "a tensor is on another device")),
                }
            })+
        }

        impl Backend for AnyBackend {
            type Buffer = AnyBuffer;
            type Prepared = AnyPrepared;

            fn allocate(&mut self, bytes: usize) -> Result<AnyBuffer> {
                match self {
                    $($(#[$enabled])? Self::$name(backend) => backend.allocate(bytes).map(AnyBuffer::$name),)+
                }
            }

            fn reuse(&mut self, buffer: &mut AnyBuffer, bytes: usize) {
                #[allow(unreachable_patterns, reason = "a build may have one backend")]
                match (self, buffer) {
                    $($(#[$enabled])? (Self::$name(backend), AnyBuffer::$name(buffer)) => backend.reuse(buffer, bytes),)+
                    _ => {}
                }
            }

            fn write(&mut self, buffer: &AnyBuffer, offset: usize, bytes: &[u8]) -> Result<()> {
                match self {
                    $($(#[$enabled])? Self::$name(backend) => backend.write(buffer.$own()?, offset, bytes),)+
                }
            }

            async fn read(&mut self, buffer: &AnyBuffer, offset: usize, into: &mut [u8]) -> Result<()> {
                match self {
                    $($(#[$enabled])? Self::$name(backend) => backend.read(buffer.$own()?, offset, into).await,)+
                }
            }

            fn prepare(&mut self, kernel: &Kernel, constants: &[Option<&AnyBuffer>], label: &str) -> Result<AnyPrepared> {
                match self {
                    $($(#[$enabled])? Self::$name(backend) => {
                        let constants = constants.iter().map(|constant| constant.map(AnyBuffer::$own).transpose());
                        let prepared = backend.prepare(kernel, &constants.collect::<Result<Vec<_>>>()?, label)?;
                        Ok(AnyPrepared::$name(Box::new(prepared)))
                    })+
                }
            }

            fn launch(&mut self, kernel: &mut AnyPrepared, buffers: &[&AnyBuffer], params: &[Scalar]) -> Result<()> {
                #[allow(unreachable_patterns, reason = "a build may have one backend")]
                match (self, kernel) {
                    $($(#[$enabled])? (Self::$name(backend), AnyPrepared::$name(kernel)) => {
                        let buffers = buffers.iter().map(|buffer| buffer.$own());
                        backend.launch(kernel, &buffers.collect::<Result<SmallVec<[_; 8]>>>()?, params)
                    })+
                    _ => Err(error!(Bug, "a kernel was prepared for another device")),
                }
            }

            fn submit(&mut self) -> Result<()> {
                match self {
                    $($(#[$enabled])? Self::$name(backend) => backend.submit(),)+
                }
            }

            async fn finish(&mut self) -> Result<Option<u32>> {
                match self {
                    $($(#[$enabled])? Self::$name(backend) => backend.finish().await,)+
                }
            }
        }
    };
}

any_backend! {
    Reference(Reference) on_reference,
    #[cfg(feature = "cpu")] Cpu(tensel_runtime_cpu::Cpu) on_cpu,
    #[cfg(feature = "gpu")] Gpu(tensel_runtime_gpu::Gpu) on_gpu
}

impl AnyBackend {
    /// The host's `bytes` as a buffer, if this device can use them where they lie.
    ///
    /// # Safety
    ///
    /// As for `tensel_runtime_cpu::Buffer::borrowing`.
    #[cfg_attr(not(feature = "cpu"), expect(unused_variables, reason = "only the CPU can"))]
    pub unsafe fn borrow(&self, bytes: NonNull<[u8]>) -> Option<Buffer<AnyBuffer>> {
        match self {
            #[cfg(feature = "cpu")]
            Self::Cpu(_) => {
                // SAFETY: the caller promises the same.
                let memory = unsafe { tensel_runtime_cpu::Buffer::borrowing(bytes) }?;
                Some(Buffer::new(AnyBuffer::Cpu(memory), bytes.len()))
            }
            _ => None,
        }
    }
}
