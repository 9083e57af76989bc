//! Mapped memory that uploads pass through, and that comes back once the device has copied from it.

use tensel_core::Result;
use wgpu::BufferSize;
use wgpu::util::StagingBelt;

use crate::device::Device;

/// Small uploads share a buffer of this size.
const SHARED_BYTES: u64 = 64 << 10;
/// After a submission with more uploads than this, such as a model's weights, the memory is given back.
const MOST_KEPT_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(crate) struct Staging {
    belt: Option<StagingBelt>,
    /// The bytes that wait for the next submission.
    waiting: usize,
}

impl Staging {
    /// Copies one or more whole words to a place that the next submission can copy from.
    pub fn stage(&mut self, device: &Device, words: &[u8]) -> Result<(wgpu::Buffer, u64)> {
        let size = BufferSize::new(words.len() as u64).expect("an upload is not empty");
        let shared = SHARED_BYTES.min(device.max_buffer_bytes);
        let belt = self.belt.get_or_insert_with(|| StagingBelt::new(device.raw.clone(), shared));
        self.waiting += words.len();
        let staged = device.checked(|_| {
            let slice = belt.allocate(size, BufferSize::MIN);
            slice.get_mapped_range_mut().map(|mut mapped| {
                mapped.copy_from_slice(words);
                (slice.buffer().clone(), slice.offset())
            })
        });
        staged?.map_err(|cause| device.failure(cause))
    }

    /// Submits commands that may copy from what has been staged.
    pub fn submit(&mut self, queue: &wgpu::Queue, commands: wgpu::CommandBuffer) {
        let waiting = std::mem::take(&mut self.waiting);
        let mut belt = self.belt.as_mut().filter(|_| waiting > 0);
        belt.iter_mut().for_each(|belt| belt.finish());
        queue.submit([commands]);
        match belt {
            Some(_) if waiting > MOST_KEPT_BYTES => self.belt = None,
            Some(belt) => {
                belt.discard_free_chunks();
                belt.recall();
            }
            None => {}
        }
    }
}
