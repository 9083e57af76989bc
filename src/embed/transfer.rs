//! Copies, on the device, between the application's buffers or textures and a call's own.

use tensel_core::backend::{Backend, MAX_ELEMENTS};
use tensel_core::body::Body;
use tensel_core::host;
use tensel_core::kernel::{Access, Affine, Kernel, Nest, Operand, Source, Store, Usage, Work};
use tensel_core::mlir::Type;
use tensel_core::scalar::ScalarType;
use tensel_core::{Result, bail, ensure, error};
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
    ours: wgpu::Buffer,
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
    let len = shape.iter().try_fold(1_usize, |len, &extent| len.checked_mul(extent));
    let len = len
        .filter(|&len| len <= MAX_ELEMENTS)
        .ok_or_else(|| error!(Limit, "the shape {shape:?} is too large"))?;
    Ok(len * ty.element()?.storage()?.size())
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
        tensor: &Buffer,
    ) -> Result<Self> {
        let (buffer_usage, texture_usage, usage) = match direction {
            Direction::In => (BufferUsages::COPY_SRC, TextureUsages::COPY_SRC, "COPY_SRC"),
            Direction::Out => (BufferUsages::COPY_DST, TextureUsages::COPY_DST, "COPY_DST"),
        };
        let (bytes, mut ours) = (tensor_bytes(ty, &binding.shape())?, tensor.clone());
        let theirs = match *binding {
            Binding::Buffer(slice, _) => {
                let (offset, size, bytes) = (slice.offset(), slice.size(), bytes.next_multiple_of(4) as u64);
                ensure!(
                    slice.buffer().usage().contains(buffer_usage),
                    Input,
                    "add BufferUsages::{usage} to its buffer"
                );
                ensure!(
                    offset % 4 == 0,
                    Input,
                    "its range starts at byte {offset}; make that a multiple of 4"
                );
                ensure!(size >= bytes, Input, "its range has {size} bytes; make that at least {bytes}");
                Memory::Buffer { buffer: slice.buffer().clone(), offset, bytes }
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
            Binding::Value(_) => bail!(Input, "bind a result to a buffer or a texture"),
        };
        Ok(Self { direction, theirs, ours: ours.raw().clone() })
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        match (&self.theirs, &other.theirs) {
            (Memory::Texture { texture, .. }, Memory::Texture { texture: other, .. }) => texture == other,
            (
                Memory::Buffer { buffer, offset, bytes },
                Memory::Buffer { buffer: other, offset: start, bytes: len },
            ) => buffer == other && offset.max(start) < &(offset + bytes).min(start + len),
            _ => false,
        }
    }

    pub fn encode(&self, encoder: &mut wgpu::CommandEncoder) {
        match (&self.theirs, self.direction) {
            (Memory::Buffer { buffer, offset, bytes }, Direction::In) => {
                encoder.copy_buffer_to_buffer(buffer, *offset, &self.ours, 0, *bytes);
            }
            (Memory::Buffer { buffer, offset, bytes }, Direction::Out) => {
                encoder.copy_buffer_to_buffer(&self.ours, 0, buffer, *offset, *bytes);
            }
            (Memory::Texture { texture, pitch }, direction) => {
                let layout = wgpu::TexelCopyBufferLayout {
                    offset: 0,
                    bytes_per_row: Some(*pitch),
                    rows_per_image: None,
                };
                let (rows, image) =
                    (wgpu::TexelCopyBufferInfo { buffer: &self.ours, layout }, texture.as_image_copy());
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
