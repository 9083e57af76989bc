//! The commands that wait for one submission.
//!
//! A write to a buffer lands before the whole submission, so each dispatch has its own slot in one uniform
//! buffer. A batch whose uniforms equal the last one's uploads nothing.

use std::num::NonZeroU64;
use std::sync::Arc;

use tensel_core::Result;

use crate::device::Device;
use crate::pipeline::{Pipeline, UNIFORM_BYTES};
use crate::profile::Timestamps;
use crate::staging::Staging;

/// The coarsest alignment that a device may ask of a slot, in words.
const SLOT_WORDS: usize = 64;
/// A batch this long goes to the device at once, so that a long loop holds little memory.
const MOST_COMMANDS: usize = 4096;

pub(crate) enum Command {
    Dispatch {
        label: Arc<str>,
        pipeline: Arc<Pipeline>,
        storage: wgpu::BindGroup,
        uniforms: Option<u32>,
        workgroups: [u32; 3],
    },
    Copy {
        from: (wgpu::Buffer, u64),
        to: (wgpu::Buffer, u64),
        bytes: u64,
    },
    Clear(wgpu::Buffer),
}

#[derive(Default)]
pub(crate) struct Batch {
    commands: Vec<Command>,
    uniforms: Vec<u32>,
    slots: Option<Slots>,
    pub staging: Staging,
    /// If dispatches are being timed, each gets a pass of its own.
    pub timestamps: Option<Timestamps>,
}

/// The uniform buffer, and what it holds.
struct Slots {
    buffer: wgpu::Buffer,
    bind_group: wgpu::BindGroup,
    contents: Vec<u32>,
}

impl Batch {
    pub fn is_full(&self) -> bool {
        self.commands.len() >= MOST_COMMANDS
    }

    pub fn push(&mut self, command: Command) {
        self.commands.push(command);
    }

    /// The offset of a new slot that holds `words`, unless there are none.
    pub fn add_uniforms(&mut self, words: impl ExactSizeIterator<Item = u32>) -> Option<u32> {
        (words.len() > 0).then(|| {
            let start = self.uniforms.len().next_multiple_of(SLOT_WORDS);
            self.uniforms.resize(start, 0);
            self.uniforms.extend(words);
            4 * start as u32
        })
    }

    /// Submits the commands. The batch is then empty, even after an error.
    pub fn submit(&mut self, device: &Device) -> Result<()> {
        let mut timestamps = self.timestamps.take();
        let outcome = self.make_ready(device).and_then(|()| {
            device.checked(|raw| {
                let mut encoder =
                    raw.create_command_encoder(&wgpu::CommandEncoderDescriptor { label: Some("tensel") });
                self.encode(device, &mut encoder, timestamps.as_mut());
                self.staging.submit(&device.queue, encoder.finish());
            })
        });
        self.timestamps = timestamps;
        if outcome.is_err() {
            self.staging = Staging::default();
        }
        self.commands.clear();
        self.uniforms.clear();
        outcome
    }

    pub fn is_empty(&self) -> bool {
        self.commands.is_empty()
    }

    /// Builds the pipelines and uploads the uniforms.
    pub fn make_ready(&mut self, device: &Device) -> Result<()> {
        let pipelines = || {
            self.commands.iter().filter_map(|command| match command {
                Command::Dispatch { pipeline, .. } => Some(pipeline),
                _ => None,
            })
        };
        device.build_all(pipelines());
        if let Some(error) = pipelines().find_map(|pipeline| pipeline.built(device).as_ref().err()) {
            return Err(error.clone());
        }
        self.upload_uniforms(device)
    }

    fn upload_uniforms(&mut self, device: &Device) -> Result<()> {
        if self.uniforms.is_empty() {
            return Ok(());
        }
        let bytes = 4 * self.uniforms.len() + UNIFORM_BYTES;
        let slots = match self.slots.take().filter(|slots| slots.buffer.size() >= bytes as u64) {
            Some(slots) => self.slots.insert(slots),
            None => self.slots.insert(Slots::new(device, bytes.next_power_of_two())?),
        };
        if !slots.contents.starts_with(&self.uniforms) {
            slots.contents.clear();
            device.checked(|_| {
                device.queue.write_buffer(&slots.buffer, 0, bytemuck::cast_slice(&self.uniforms))
            })?;
            slots.contents.clone_from(&self.uniforms);
        }
        Ok(())
    }

    /// Records a batch that has been made ready.
    pub fn encode(
        &self,
        device: &Device,
        encoder: &mut wgpu::CommandEncoder,
        mut timestamps: Option<&mut Timestamps>,
    ) {
        let mut open_pass: Option<wgpu::ComputePass<'static>> = None;
        for command in &self.commands {
            if timestamps.is_some() || !matches!(command, Command::Dispatch { .. }) {
                open_pass = None;
            }
            match command {
                Command::Copy { from, to, bytes } => {
                    encoder.copy_buffer_to_buffer(&from.0, from.1, &to.0, to.1, *bytes)
                }
                Command::Clear(buffer) => encoder.clear_buffer(buffer, 0, None),
                Command::Dispatch { label, pipeline, storage, uniforms, workgroups: [x, y, z] } => {
                    let pass = open_pass.get_or_insert_with(|| {
                        let timestamp_writes = timestamps.as_mut().and_then(|stamps| stamps.next(label));
                        encoder
                            .begin_compute_pass(&wgpu::ComputePassDescriptor {
                                label: None,
                                timestamp_writes,
                            })
                            .forget_lifetime()
                    });
                    pipeline.built(device).iter().for_each(|pipeline| pass.set_pipeline(pipeline));
                    pass.set_bind_group(0, storage, &[]);
                    if let Some((offset, slots)) = uniforms.zip(self.slots.as_ref()) {
                        pass.set_bind_group(1, &slots.bind_group, &[offset]);
                    }
                    pass.dispatch_workgroups(*x, *y, *z);
                }
            }
        }
        drop(open_pass);
        timestamps.iter().for_each(|timestamps| timestamps.resolve(encoder));
    }
}

impl Slots {
    fn new(device: &Device, bytes: usize) -> Result<Self> {
        let buffer = device.create_buffer(
            "tensel uniforms",
            bytes,
            wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST,
        )?;
        let slot =
            wgpu::BufferBinding { buffer: &buffer, offset: 0, size: NonZeroU64::new(UNIFORM_BYTES as u64) };
        let entries = &[wgpu::BindGroupEntry { binding: 0, resource: wgpu::BindingResource::Buffer(slot) }];
        let descriptor = wgpu::BindGroupDescriptor {
            label: Some("tensel uniforms"),
            layout: &device.uniforms_layout()?,
            entries,
        };
        let bind_group = device.checked(|device| device.create_bind_group(&descriptor))?;
        Ok(Self { buffer, bind_group, contents: Vec::new() })
    }
}
