//! Memory on the device.

use std::sync::{Arc, Weak};

use tensel_codegen_wgsl::BUFFER_PADDING;
use wgpu::BufferUsages;

use crate::stream::Gpu;

/// A storage buffer, or part of an application's.
#[derive(Clone, Debug)]
pub struct Buffer(Arc<Allocation>);

#[derive(Debug)]
struct Allocation {
    raw: wgpu::Buffer,
    /// The bytes of `raw` before it, which are the application's.
    start: u64,
    /// The bytes that were asked for. The rest is padding.
    len: usize,
}

/// Names a [`Buffer`] without keeping it.
pub(crate) struct WeakBuffer(Weak<Allocation>);

impl Buffer {
    pub(crate) fn new(raw: wgpu::Buffer, len: usize) -> Self {
        Self::within(raw, 0, len)
    }

    fn within(raw: wgpu::Buffer, start: u64, len: usize) -> Self {
        Self(Arc::new(Allocation { raw, start, len }))
    }

    /// Its byte `offset`, as wgpu knows it.
    pub fn at(&self, offset: usize) -> (wgpu::Buffer, u64) {
        (self.0.raw.clone(), self.0.start + offset as u64)
    }

    /// The buffer as wgpu knows it, which can be bound as storage and copied from and to.
    pub fn raw(&self) -> &wgpu::Buffer {
        &self.0.raw
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len
    }

    pub(crate) fn downgrade(&self) -> WeakBuffer {
        WeakBuffer(Arc::downgrade(&self.0))
    }
}

impl Gpu {
    /// The first `len` bytes of an application's `slice`, if kernels can use them where they lie.
    ///
    /// No kernel may write a wgpu buffer that it also sees as another operand.
    pub fn borrow(&self, slice: wgpu::BufferSlice, len: usize, is_written: bool) -> Option<Buffer> {
        let mut usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC;
        usage.set(BufferUsages::COPY_DST, is_written);
        let (raw, start, padded) =
            (slice.buffer(), slice.offset(), len.max(1).next_multiple_of(BUFFER_PADDING));
        // Shaders read the padding, and may overwrite it.
        let has_room = start + padded as u64 <= raw.size() && (padded == len || !is_written);
        let is_aligned =
            start.is_multiple_of(self.device.raw.limits().min_storage_buffer_offset_alignment.into());
        (raw.usage().contains(usage) && has_room && is_aligned)
            .then(|| Buffer::within(raw.clone(), start, len))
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
