//! Copies, on the device, between the application's buffers or textures and a call's own.

use tensel_core::backend::Backend;
use tensel_core::body::Body;
use tensel_core::host;
use tensel_core::kernel::{Access, Affine, Kernel, Nest, Operand, Source, Store, Usage, Work};
use tensel_core::mlir::Type;
use tensel_core::scalar::ScalarType;
use tensel_core::{Result, bail, ensure};
use tensel_runtime_gpu::{Buffer, Gpu};

use super::Binding;
use crate::wgpu::{self, BufferUsages, TextureFormat, TextureUsages};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    In,
    Out,
}

pub(super) struct Transfer {
    direction: Direction,
    theirs: Memory,
    ours: (wgpu::Buffer, u64),
}

enum Memory {
    Buffer {
        buffer: wgpu::Buffer,
        offset: u64,
        bytes: u64,
    },
    /// Its rows lie `pitch` bytes apart in our buffer.
    Texture {
        texture: wgpu::Texture,
        pitch: u32,
    },
}

/// The size of a tensor of type `ty`, if that is one plain array.
pub(super) fn tensor_bytes(ty: &Type, shape: &[usize]) -> Result<usize> {
    let is_one_array = host::part_counts(ty)?[1] == 1 && host::passed_as(ty)?.encoding.is_none();
    ensure!(is_one_array, Input, "a buffer or a texture holds a dense tensor of real numbers, not a {ty}");
    Ok(host::element_count(shape)? * ty.element()?.size()?)
}

/// Checks that `bytes` bytes can be copied from or to the start of `slice`.
pub(super) fn check_range(slice: wgpu::BufferSlice, bytes: usize, direction: Direction) -> Result<()> {
    let (offset, size, bytes) = (slice.offset(), slice.size(), bytes.next_multiple_of(4) as u64);
    let (usage, _, name) = direction.usages();
    ensure!(slice.buffer().usage().contains(usage), Input, "add BufferUsages::{name} to its buffer");
    ensure!(offset % 4 == 0, Input, "its range starts at byte {offset}; make that a multiple of 4");
    ensure!(size >= bytes, Input, "its range has {size} bytes; make that at least {bytes}");
    Ok(())
}

/// Whether two bindings, of so many bytes each, share memory.
pub(super) fn overlap((a, a_bytes): (&Binding, usize), (b, b_bytes): (&Binding, usize)) -> bool {
    match (a, b) {
        (Binding::Texture(a), Binding::Texture(b)) => a == b,
        (Binding::Buffer(a, _), Binding::Buffer(b, _)) => {
            let end = (a.offset() + a_bytes as u64).min(b.offset() + b_bytes as u64);
            a.buffer() == b.buffer() && a.offset().max(b.offset()) < end
        }
        _ => false,
    }
}

impl Direction {
    fn usages(self) -> (BufferUsages, TextureUsages, &'static str) {
        match self {
            Self::In => (BufferUsages::COPY_SRC, TextureUsages::COPY_SRC, "COPY_SRC"),
            Self::Out => (BufferUsages::COPY_DST, TextureUsages::COPY_DST, "COPY_DST"),
        }
    }
}

/// The type of each channel of a texture.
fn channel_type(format: TextureFormat) -> Result<ScalarType> {
    use TextureFormat::*;
    Ok(match format {
        Rgba8Unorm | Rgba8UnormSrgb | Rgba8Uint | Rgba8Sint | Bgra8Unorm | Bgra8UnormSrgb => ScalarType::I8,
        Rg16Float | Rgba16Float => ScalarType::F16,
        R32Float | Rg32Float | Rgba32Float => ScalarType::F32,
        _ => {
            bail!(Unsupported, "a texture of {format:?} is not supported; use RGBA8, BGRA8 or a float format")
        }
    })
}

impl Transfer {
    /// Checks `binding` for a `ty`. Any kernel that the transfer needs is launched on `gpu`.
    pub fn new(
        gpu: &mut Gpu,
        direction: Direction,
        binding: &Binding,
        ty: &Type,
        (tensor, bytes): (&Buffer, usize),
    ) -> Result<Self> {
        let ((_, texture_usage, usage), mut ours) = (direction.usages(), tensor.clone());
        let theirs = match *binding {
            Binding::Buffer(slice, _) => {
                check_range(slice, bytes, direction)?;
                let bytes = bytes.next_multiple_of(4) as u64;
                Memory::Buffer { buffer: slice.buffer().clone(), offset: slice.offset(), bytes }
            }
            Binding::Texture(texture) => {
                let (format, element) = (texture.format(), ty.element()?);
                let is_plain = texture.dimension() == wgpu::TextureDimension::D2
                    && (texture.depth_or_array_layers(), texture.sample_count()) == (1, 1);
                ensure!(is_plain, Input, "use a 2D texture with one layer and one sample");
                ensure!(
                    texture.usage().contains(texture_usage),
                    Input,
                    "add TextureUsages::{usage} to its texture"
                );
                let channel = channel_type(format)?;
                ensure!(
                    channel == element.storage()?,
                    Input,
                    "a texture of {format:?} holds {channel}, not {element}"
                );
                let rows = texture.height() as usize;
                let (row, pitch) = (
                    bytes / rows,
                    (bytes / rows).next_multiple_of(wgpu::COPY_BYTES_PER_ROW_ALIGNMENT as usize),
                );
                if pitch != row {
                    ours = gpu.allocate(rows * pitch)?;
                    let mut sides = [(&ours, pitch), (tensor, row)];
                    if direction == Direction::Out {
                        sides.reverse();
                    }
                    let kernel = copying_rows(rows, row / 4, sides.map(|(_, pitch)| pitch / 4));
                    let mut kernel = gpu.prepare(&kernel, &[None; 2], "texture rows")?;
                    gpu.launch(&mut kernel, &sides.map(|(buffer, _)| buffer), &[])?;
                }
                Memory::Texture { texture: texture.clone(), pitch: pitch as u32 }
            }
            Binding::Value(_) | Binding::Sparse { .. } => {
                bail!(Input, "bind a result to a buffer or a texture")
            }
        };
        Ok(Self { direction, theirs, ours: ours.at(0) })
    }

    pub fn encode(&self, encoder: &mut wgpu::CommandEncoder) {
        let (ours, start) = (&self.ours.0, self.ours.1);
        match (&self.theirs, self.direction) {
            (Memory::Buffer { buffer, offset, bytes }, Direction::In) => {
                encoder.copy_buffer_to_buffer(buffer, *offset, ours, start, *bytes);
            }
            (Memory::Buffer { buffer, offset, bytes }, Direction::Out) => {
                encoder.copy_buffer_to_buffer(ours, start, buffer, *offset, *bytes);
            }
            (Memory::Texture { texture, pitch }, direction) => {
                let layout = wgpu::TexelCopyBufferLayout {
                    offset: start,
                    bytes_per_row: Some(*pitch),
                    rows_per_image: None,
                };
                let (rows, image) =
                    (wgpu::TexelCopyBufferInfo { buffer: ours, layout }, texture.as_image_copy());
                match direction {
                    Direction::In => encoder.copy_texture_to_buffer(image, rows, texture.size()),
                    Direction::Out => encoder.copy_buffer_to_texture(rows, image, texture.size()),
                }
            }
        }
    }
}

/// A kernel that copies `rows` rows of `words` words, between buffers in which they lie `pitches` apart.
fn copying_rows(rows: usize, words: usize, pitches: [usize; 2]) -> Kernel {
    let [from, to] =
        [0, 1].map(|side| Access::plain(side, Affine { offset: 0, steps: vec![pitches[side] as i64, 1] }));
    let operand = |(pitch, usage)| Operand { ty: ScalarType::I32, len: rows * pitch, usage };
    let operands: Vec<Operand> = pitches.into_iter().zip([Usage::Read, Usage::Write]).map(operand).collect();
    let mut body = Body::default();
    let stores = vec![Store::new(to, body.source(ScalarType::I32, Source::Load(from), &[]))];
    let nest = Nest::elementwise(vec![rows, words], body, stores);
    Kernel { work: Work::Nest(nest.simplified(&operands)), operands, params: Vec::new(), dynamic: false }
}
