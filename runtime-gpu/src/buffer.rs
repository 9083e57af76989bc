//! Memory on the device.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

/// A storage buffer.
#[derive(Clone, Debug)]
pub struct Buffer(Arc<Allocation>);

#[derive(Debug)]
struct Allocation {
    raw: wgpu::Buffer,
    /// The bytes that were asked for. The rest is padding.
    len: usize,
    /// The latest batch that has used it.
    batch: AtomicU64,
}

/// Names a [`Buffer`] without keeping it.
pub(crate) struct WeakBuffer(Weak<Allocation>);

impl Buffer {
    pub(crate) fn new(raw: wgpu::Buffer, len: usize) -> Self {
        Self(Arc::new(Allocation { raw, len, batch: AtomicU64::new(0) }))
    }

    /// The buffer as wgpu knows it, which can be bound as storage and copied from and to.
    pub fn raw(&self) -> &wgpu::Buffer {
        &self.0.raw
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len
    }

    pub(crate) fn mark_used_by(&self, batch: u64) {
        self.0.batch.fetch_max(batch, Ordering::Relaxed);
    }

    /// Whether `batch` or a later one has used it.
    pub(crate) fn is_used_since(&self, batch: u64) -> bool {
        self.0.batch.load(Ordering::Relaxed) >= batch
    }

    pub(crate) fn downgrade(&self) -> WeakBuffer {
        WeakBuffer(Arc::downgrade(&self.0))
    }
}

impl WeakBuffer {
    pub fn upgrade(&self) -> Option<Buffer> {
        self.0.upgrade().map(Buffer)
    }

    pub fn is(&self, buffer: &Buffer) -> bool {
        std::ptr::eq(self.0.as_ptr(), Arc::as_ptr(&buffer.0))
    }
}
