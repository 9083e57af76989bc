//! What all the streams of one device share, and the guard around every call into wgpu.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use tensel_codegen_wgsl::{BUFFER_PADDING, Target};
use tensel_core::{Error, Result, ensure, error};
use wgpu::{BufferUsages, ErrorFilter};

use crate::adapter::{AdapterDescription, target_of};
use crate::buffer::{Buffer, WeakBuffer};
use crate::pipeline::Pipelines;

pub(crate) struct Device {
    pub raw: wgpu::Device,
    pub queue: wgpu::Queue,
    pub description: AdapterDescription,
    pub target: Target,
    pub pipelines: Pipelines,
    /// Whether tensel opened the device, and so is the one to poll it.
    pub is_owned: bool,
    pub max_buffer_bytes: u64,
    /// How many times [`Self::checked`] has been called.
    pub requests: AtomicUsize,
    /// The scratch buffers in use, by their size and their number among those of that size.
    scratch: Mutex<HashMap<(usize, usize), WeakBuffer>>,
}

impl Device {
    pub fn new(raw: wgpu::Device, queue: wgpu::Queue, is_owned: bool) -> Self {
        Self {
            description: AdapterDescription::new(&raw.adapter_info()),
            target: target_of(&raw),
            pipelines: Pipelines::default(),
            max_buffer_bytes: raw.limits().max_buffer_size,
            requests: AtomicUsize::new(0),
            scratch: Mutex::default(),
            raw,
            queue,
            is_owned,
        }
    }

    /// Makes calls into wgpu, and gives the error that they raise in place of their result.
    ///
    /// A lost device raises none. It shows when a buffer cannot be [mapped](Self::map).
    pub fn checked<T>(&self, calls: impl FnOnce(&wgpu::Device) -> T) -> Result<T> {
        self.requests.fetch_add(1, Ordering::Relaxed);
        let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| self.raw.push_error_scope(filter));
        let value = calls(&self.raw);
        let mut first = None;
        for scope in scopes.into_iter().rev() {
            first = first.or(pollster::block_on(scope.pop()));
        }
        match first {
            None => Ok(value),
            Some(wgpu::Error::OutOfMemory { .. }) => {
                Err(error!(Limit, "{} is out of memory", self.description))
            }
            Some(cause) => Err(self.failure(cause)),
        }
    }

    pub fn failure(&self, cause: impl std::fmt::Display) -> Error {
        error!(Device, "{} stopped working: {}", self.description, cause.to_string().trim_end())
    }

    pub fn create_buffer(&self, label: &str, bytes: usize, usage: BufferUsages) -> Result<wgpu::Buffer> {
        let (size, most) = (bytes.max(1).next_multiple_of(BUFFER_PADDING) as u64, self.max_buffer_bytes);
        ensure!(
            size <= most,
            Limit,
            "a buffer of {bytes} bytes is needed, but {} allows {most}",
            self.description
        );
        let descriptor =
            wgpu::BufferDescriptor { label: Some(label), size, usage, mapped_at_creation: false };
        self.checked(|device| device.create_buffer(&descriptor))
            .map_err(|error| error.within(format_args!("cannot allocate {bytes} bytes")))
    }

    pub fn allocate(&self, label: &str, bytes: usize) -> Result<Buffer> {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        Ok(Buffer::new(self.create_buffer(label, bytes, usage)?, bytes))
    }

    /// Distinct buffers of at least these sizes. All kernels share them, which is safe because the steps
    /// of a launch always reach the queue together.
    pub fn scratch(&self, sizes: &[usize]) -> Result<Vec<Buffer>> {
        let (mut pool, mut taken) = (self.scratch.lock(), HashMap::new());
        let buffer = |&bytes: &usize| {
            let size = bytes
                .next_power_of_two()
                .clamp(1 << 12, (self.max_buffer_bytes as usize).max(bytes).max(1 << 12));
            let key = (size, *taken.entry(size).and_modify(|count| *count += 1).or_insert(0));
            if let Some(buffer) = pool.get(&key).and_then(WeakBuffer::upgrade) {
                return Ok(buffer);
            }
            let buffer = self.allocate("tensel scratch", size)?;
            pool.insert(key, buffer.downgrade());
            Ok(buffer)
        };
        sizes.iter().map(buffer).collect()
    }
}
