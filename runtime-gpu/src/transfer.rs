//! Moves bytes between the host and a buffer. wgpu moves only whole words; these take any range.

use tensel_core::backend::Backend;
use tensel_core::body::Body;
use tensel_core::kernel::{Access, Affine, Gather, Kernel, Nest, Operand, Source, Store, Usage, Work};
use tensel_core::scalar::{Scalar, ScalarType};
use tensel_core::{Result, ensure};

use crate::batch::Command;
use crate::buffer::Buffer;
use crate::stream::Gpu;

/// The most bytes that pass through staging memory at once.
const CHUNK_BYTES: usize = 32 << 20;

fn check_range(buffer: &Buffer, offset: usize, len: usize) -> Result<()> {
    let inside = offset.checked_add(len).is_some_and(|end| end <= buffer.len());
    ensure!(inside, Bug, "{len} bytes at {offset} are outside a buffer of {}", buffer.len());
    Ok(())
}

impl Gpu {
    pub(crate) fn upload(&mut self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        check_range(buffer, offset, bytes.len())?;
        let (head, rest) = bytes.split_at((offset.next_multiple_of(4) - offset).min(bytes.len()));
        let (words, mut tail) = rest.split_at(rest.len() / 4 * 4);
        let (start, end) = (offset + head.len(), offset + head.len() + words.len());
        let mut chunks = words.chunks(CHUNK_BYTES).zip((start..).step_by(CHUNK_BYTES));
        chunks.try_for_each(|(chunk, at)| self.upload_words(buffer, at, chunk))?;
        if !tail.is_empty() && end + tail.len() == buffer.len() {
            let mut padded = [0; 4];
            padded[..tail.len()].copy_from_slice(std::mem::take(&mut tail));
            self.upload_words(buffer, end, &padded)?;
        }
        if head.is_empty() && tail.is_empty() {
            return Ok(());
        }
        let mut kernel = self.prepare(&byte_store(buffer.len()), &[None], "write")?;
        (offset..).zip(head).chain((end..).zip(tail)).try_for_each(|(at, &byte)| {
            self.launch(
                &mut kernel,
                &[buffer],
                &[(at as i32).into(), Scalar::from_bits(ScalarType::I8, byte.into())],
            )
        })
    }

    fn upload_words(&mut self, buffer: &Buffer, offset: usize, words: &[u8]) -> Result<()> {
        let from = if self.is_recording {
            // A recording must write again each time that it runs, so it keeps the words in a buffer of their own.
            let kept = self.allocate(words.len())?.at(0);
            self.device.checked(|_| self.device.queue.write_buffer(&kept.0, 0, words)).map(|()| kept)?
        } else {
            self.batch.staging.stage(&self.device, words)?
        };
        self.batch.push(Command::Copy { from, to: buffer.at(offset), bytes: words.len() as u64 });
        self.flush_if_full()
    }

    pub(crate) async fn download(&mut self, buffer: &Buffer, offset: usize, into: &mut [u8]) -> Result<()> {
        check_range(buffer, offset, into.len())?;
        ensure!(
            !self.is_recording,
            Unsupported,
            "it needs a tensor's value on the host, so it cannot be prepared for a command encoder"
        );
        let most = CHUNK_BYTES.min(self.device.max_buffer_bytes as usize / 2);
        for (chunk, at) in into.chunks_mut(most).zip((offset..).step_by(most)) {
            let (skipped, bytes) = (at % 4, (at % 4 + chunk.len()).next_multiple_of(4));
            // It is put back only after a success: a failed or abandoned read may leave it mapped.
            let staging = match self.readback.take().filter(|staging| staging.size() >= bytes as u64) {
                Some(staging) => staging,
                None => {
                    let usage = wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST;
                    self.device.create_buffer(
                        "tensel staging",
                        bytes.next_power_of_two().min(most + 4).max(bytes),
                        usage,
                    )?
                }
            };
            let (from, bytes) = (buffer.at(at - skipped), bytes as u64);
            self.batch.push(Command::Copy { from, to: (staging.clone(), 0), bytes });
            self.flush()?;
            self.device.map(&staging, wgpu::MapMode::Read, bytes).await?;
            let mapped = staging.get_mapped_range(..bytes).map_err(|cause| self.device.failure(cause))?;
            chunk.copy_from_slice(&mapped[skipped..][..chunk.len()]);
            drop(mapped);
            self.device.checked(|_| staging.unmap())?;
            self.readback = Some(staging);
        }
        Ok(())
    }
}

/// A kernel that stores its second parameter at the byte that its first one numbers.
fn byte_store(len: usize) -> Kernel {
    let (mut body, params) = (Body::default(), vec![ScalarType::I32, ScalarType::I8]);
    let [at, byte] = [0, 1].map(|index| body.source(params[index], Source::Param(index), &[]));
    let mut store = Store::new(Access::plain(0, Affine { offset: 0, steps: Vec::new() }), byte);
    store.access.gathers.push(Gather { stride: 1, extent: len });
    store.gathered.push(at);
    let nest = Nest::elementwise(Vec::new(), body, vec![store]);
    let operands = vec![Operand { ty: ScalarType::I8, len, usage: Usage::Update }];
    Kernel { operands, params, dynamic: true, work: Work::Nest(nest) }
}
