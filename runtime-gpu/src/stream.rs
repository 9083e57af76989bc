//! The [`Backend`] itself.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tensel_codegen_wgsl::{Step, Target, generate};
use tensel_core::backend::Backend;
use tensel_core::kernel::Kernel;
use tensel_core::scalar::Scalar;
use tensel_core::{Error, Result};

use crate::adapter::{self, AdapterDescription, Profile};
use crate::batch::{Batch, Command};
use crate::buffer::Buffer;
use crate::device::Device;
use crate::prepared::Prepared;

/// An ordered stream of work on a wgpu device. A clone is a new stream that shares the pipelines.
pub struct Gpu {
    pub(crate) device: Arc<Device>,
    target: Target,
    pub(crate) batch: Box<Batch>,
    /// The word that traps write to.
    status: Option<Buffer>,
    /// The mappable buffer that reads go through.
    pub(crate) readback: Option<wgpu::Buffer>,
    /// Why some work was lost. Nothing can be read until `finish` has reported it.
    failure: Option<Error>,
    /// Whether the batch is kept for a recording, and never submitted.
    pub(crate) is_recording: bool,
}

impl Gpu {
    /// Opens a device of tensel's own on one of the [`adapters`](crate::adapters).
    ///
    /// # Errors
    ///
    /// If the adapter is gone or refuses.
    pub async fn open(adapter: &AdapterDescription, profile: Profile) -> Result<Self> {
        let (device, queue) = adapter::open(adapter, profile).await?;
        Ok(Self::on(Arc::new(Device::new(device, queue, true))))
    }

    /// Runs on the caller's device, with whatever features and limits that has.
    ///
    /// The caller keeps its error handler. Outside [`block_on`](crate::block_on), it also does the polling:
    /// a read completes once the device is polled.
    pub fn from_device(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        Self::on(Arc::new(Device::new(device, queue, false)))
    }

    fn on(device: Arc<Device>) -> Self {
        Self {
            target: device.target.clone(),
            device,
            batch: Box::default(),
            status: None,
            readback: None,
            failure: None,
            is_recording: false,
        }
    }

    /// A new stream that writes its shaders for `target`, which must ask no more than the device offers.
    #[must_use]
    pub fn with_target(&self, target: Target) -> Self {
        Self { target, ..Self::on(self.device.clone()) }
    }

    /// What this stream writes its shaders for.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The adapter that the device is on.
    pub fn description(&self) -> &AdapterDescription {
        &self.device.description
    }

    /// The device and its queue.
    pub fn wgpu_device(&self) -> (&wgpu::Device, &wgpu::Queue) {
        (&self.device.raw, &self.device.queue)
    }

    /// How many distinct shaders the streams of this device have needed.
    pub fn pipeline_count(&self) -> usize {
        self.device.pipelines.len()
    }

    /// How many times the streams of this device have created, written, mapped or submitted something.
    pub fn request_count(&self) -> usize {
        self.device.requests.load(Ordering::Relaxed)
    }

    /// The method's name and the WGSL of each dispatch that runs `kernel`, under a comment with `label`.
    ///
    /// # Errors
    ///
    /// If the device cannot run the kernel.
    pub fn shaders(&self, kernel: &Kernel, label: &str) -> Result<Vec<(String, String)>> {
        let label = harmless(label);
        let shaders = generate(kernel, &self.target)?.steps.into_iter().filter_map(|step| match step {
            Step::Dispatch(dispatch) => {
                Some((dispatch.name.to_owned(), format!("// {label}\n\n{}", dispatch.wgsl)))
            }
            Step::Copy { .. } => None,
        });
        Ok(shaders.collect())
    }

    /// Submits the batch, even if it is empty.
    pub(crate) fn flush(&mut self) -> Result<()> {
        if !self.is_recording
            && let Err(error) = self.batch.submit(&self.device)
        {
            self.failure.get_or_insert(error);
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn flush_if_full(&mut self) -> Result<()> {
        if self.batch.is_full() { self.flush() } else { Ok(()) }
    }

    fn status(&mut self) -> Result<Buffer> {
        let status = self.status.take().map_or_else(|| self.device.allocate("tensel status", 4), Ok)?;
        Ok(self.status.insert(status).clone())
    }
}

/// A label holds text from the program, which must not end a WGSL comment or a C string.
fn harmless(label: &str) -> String {
    label.chars().map(|c| if c.is_ascii_graphic() { c } else { ' ' }).collect()
}

impl Clone for Gpu {
    fn clone(&self) -> Self {
        self.with_target(self.target.clone())
    }
}

impl std::fmt::Debug for Gpu {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Gpu").field(self.description()).finish()
    }
}

impl Backend for Gpu {
    type Buffer = Buffer;
    type Prepared = Prepared;

    fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        self.device.allocate("tensel tensor", bytes)
    }

    fn write(&mut self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        self.upload(buffer, offset, bytes)
    }

    async fn read(&mut self, buffer: &Buffer, offset: usize, into: &mut [u8]) -> Result<()> {
        self.download(buffer, offset, into).await
    }

    fn prepare(&mut self, kernel: &Kernel, _constants: &[Option<&Buffer>], label: &str) -> Result<Prepared> {
        Prepared::new(&self.device, generate(kernel, &self.target)?, &harmless(label))
    }

    fn launch(&mut self, kernel: &mut Prepared, buffers: &[&Buffer], params: &[Scalar]) -> Result<()> {
        let status = self.status()?;
        kernel.launch(&self.device, &mut self.batch, buffers, &status, params)?;
        self.flush_if_full()
    }

    fn submit(&mut self) -> Result<()> {
        if self.batch.is_empty() { Ok(()) } else { self.flush() }
    }

    async fn finish(&mut self) -> Result<Option<u32>> {
        if self.is_recording {
            return Ok(None);
        }
        // Reading the status is also the one sure way to learn that the device has been lost.
        let (status, mut word) = (self.status()?, [0; 4]);
        let outcome = self.download(&status, 0, &mut word).await;
        self.failure = None;
        if word != [0; 4] || outcome.is_err() {
            self.batch.push(Command::Clear(status.raw().clone()));
            self.batch.submit(&self.device)?;
        }
        outcome.map(|()| Some(!u32::from_le_bytes(word)).filter(|&code| code != u32::MAX))
    }
}
