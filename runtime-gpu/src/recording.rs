//! Work that is recorded once, and then added to the caller's command encoders any number of times.

use std::sync::Arc;

use tensel_core::Result;

use crate::batch::Batch;
use crate::device::Device;
use crate::stream::Gpu;

/// Commands whose pipelines are built and whose bind groups and uniforms are in place.
pub struct Recording {
    device: Arc<Device>,
    batch: Batch,
}

impl Gpu {
    /// A new stream that keeps its commands for [`Self::finish_recording`], and cannot read until then.
    #[must_use]
    pub fn recorder(&self) -> Self {
        let mut stream = self.clone();
        stream.is_recording = true;
        stream
    }

    /// Takes the commands so far. The stream is then an ordinary one, whose `finish` reports their traps.
    ///
    /// # Errors
    ///
    /// If a pipeline cannot be built.
    pub fn finish_recording(&mut self) -> Result<Recording> {
        self.is_recording = false;
        let mut batch = std::mem::take(&mut *self.batch);
        batch.make_ready(&self.device)?;
        Ok(Recording { device: self.device.clone(), batch })
    }
}

impl Recording {
    /// Adds the commands to `encoder`. It creates nothing on the device, and neither submits nor waits.
    pub fn encode(&self, encoder: &mut wgpu::CommandEncoder) {
        self.batch.encode(&self.device, encoder, None);
    }
}
