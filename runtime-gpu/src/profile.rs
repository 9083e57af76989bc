//! Times each dispatch on the device, with timestamp queries.

use std::sync::Arc;
use std::time::Duration;

use tensel_core::{Result, ensure};
use wgpu::{BufferUsages, Features, QUERY_SET_MAX_QUERIES, QUERY_SIZE};

use crate::buffer::Buffer;
use crate::stream::Gpu;

/// How long one dispatch took on the device.
#[derive(Clone, Debug)]
pub struct DispatchTime {
    /// The label of its kernel, and its method.
    pub label: Arc<str>,
    /// From its start to its end.
    pub duration: Duration,
}

/// A pair of timestamps for each dispatch since profiling began.
pub(crate) struct Timestamps {
    queries: wgpu::QuerySet,
    resolved: Buffer,
    labels: Vec<Arc<str>>,
}

impl Timestamps {
    /// What the pass of one more dispatch writes, unless all queries are taken.
    pub fn next(&mut self, label: &Arc<str>) -> Option<wgpu::ComputePassTimestampWrites<'_>> {
        let start = Some(self.taken()).filter(|&taken| taken < QUERY_SET_MAX_QUERIES)?;
        self.labels.push(label.clone());
        Some(wgpu::ComputePassTimestampWrites {
            query_set: &self.queries,
            beginning_of_pass_write_index: Some(start),
            end_of_pass_write_index: Some(start + 1),
        })
    }

    pub fn resolve(&self, encoder: &mut wgpu::CommandEncoder) {
        encoder.resolve_query_set(&self.queries, 0..self.taken(), self.resolved.raw(), 0);
    }

    fn taken(&self) -> u32 {
        2 * self.labels.len() as u32
    }
}

impl Gpu {
    /// Times the next 2,048 dispatches of this stream, until [`Self::finish_profile`].
    ///
    /// # Errors
    ///
    /// If the device has no timestamp queries.
    pub fn start_profile(&mut self) -> Result<()> {
        let has_timestamps = self.device.raw.features().contains(Features::TIMESTAMP_QUERY);
        ensure!(has_timestamps, Unsupported, "{} has no timestamp queries", self.description());
        self.flush()?;
        let (count, usage) = (QUERY_SET_MAX_QUERIES, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC);
        let descriptor = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count };
        let queries = self.device.checked(|device| device.create_query_set(&descriptor))?;
        let bytes = (count * QUERY_SIZE) as usize;
        let resolved = Buffer::new(self.device.create_buffer("tensel timestamps", bytes, usage)?, bytes);
        self.batch.timestamps = Some(Timestamps { queries, resolved, labels: Vec::new() });
        Ok(())
    }

    /// Waits for the dispatches since [`Self::start_profile`], and gives their times in order.
    ///
    /// # Errors
    ///
    /// If the device fails.
    pub async fn finish_profile(&mut self) -> Result<Vec<DispatchTime>> {
        self.flush()?;
        let Some(Timestamps { resolved, labels, .. }) = self.batch.timestamps.take() else {
            return Ok(Vec::new());
        };
        let mut ticks = vec![[0_u64; 2]; labels.len()];
        self.download(&resolved, 0, bytemuck::cast_slice_mut(&mut ticks)).await?;
        let period = f64::from(self.device.queue.get_timestamp_period());
        let time = |(label, [start, end]): (Arc<str>, [u64; 2])| DispatchTime {
            label,
            duration: Duration::from_nanos((end.saturating_sub(start) as f64 * period) as u64),
        };
        Ok(labels.into_iter().zip(ticks).map(time).collect())
    }
}
