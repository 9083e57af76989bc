//! A kernel that is ready to launch: its pipelines, its scratch memory and its recent bind groups.

use std::num::NonZeroU64;
use std::sync::Arc;

use tensel_codegen_wgsl::{Binding, Dispatch, Place, Program, Resource, Step, Word};
use tensel_core::scalar::Scalar;
use tensel_core::{Result, ensure};

use crate::batch::{Batch, Command};
use crate::buffer::{Buffer, WeakBuffer};
use crate::device::Device;
use crate::pipeline::{Pipeline, UNIFORM_BYTES};

/// How many sets of buffers a dispatch remembers, for loops that take turns among several.
const REMEMBERED_BIND_GROUPS: usize = 32;

/// A kernel that is ready to launch on any stream of its device.
pub struct Prepared {
    steps: Vec<PreparedStep>,
    scratch: Vec<Buffer>,
}

enum PreparedStep {
    Dispatch(PreparedDispatch),
    Copy { from: Place, to: Place, bytes: usize },
}

struct PreparedDispatch {
    label: Arc<str>,
    pipeline: Arc<Pipeline>,
    bindings: Vec<Binding>,
    uniforms: Vec<Word>,
    workgroups: [u32; 3],
    /// Each with the buffer of every binding, oldest first.
    bind_groups: Vec<(Vec<WeakBuffer>, wgpu::BindGroup)>,
}

impl Prepared {
    pub(crate) fn new(device: &Device, program: Program, label: &str) -> Result<Self> {
        let step = |step| match step {
            Step::Copy { from, to, bytes } => Ok(PreparedStep::Copy { from, to, bytes }),
            Step::Dispatch(dispatch) => {
                let label: Arc<str> = format!("{label} ({})", dispatch.name).into();
                let pipeline = device.pipeline(&dispatch, &label)?;
                let Dispatch { bindings, uniforms, workgroups, .. } = dispatch;
                ensure!(
                    4 * uniforms.len() <= UNIFORM_BYTES,
                    Limit,
                    "a kernel has {} parameters",
                    uniforms.len()
                );
                Ok(PreparedStep::Dispatch(PreparedDispatch {
                    label,
                    pipeline,
                    bindings,
                    uniforms,
                    workgroups,
                    bind_groups: Vec::new(),
                }))
            }
        };
        let steps = program.steps.into_iter().map(step).collect::<Result<_>>()?;
        Ok(Self { steps, scratch: device.scratch(&program.scratch)? })
    }

    /// Adds one launch to `batch`.
    pub(crate) fn launch(
        &mut self,
        device: &Device,
        batch: &mut Batch,
        buffers: &[&Buffer],
        status: &Buffer,
        params: &[Scalar],
    ) -> Result<()> {
        let buffer = |resource| match resource {
            Resource::Operand(index) => buffers[index],
            Resource::Scratch(index) => &self.scratch[index],
            Resource::Status => status,
        };
        for step in &mut self.steps {
            let command = match step {
                PreparedStep::Copy { from, to, bytes } => {
                    let [from, to] = [from, to].map(|place| buffer(place.resource).at(place.offset));
                    Command::Copy { from, to, bytes: *bytes as u64 }
                }
                PreparedStep::Dispatch(dispatch) => Command::Dispatch {
                    storage: dispatch.bind_group(device, buffer)?,
                    uniforms: batch.add_uniforms(dispatch.uniforms.iter().map(|word| match *word {
                        Word::Number(number) => number,
                        Word::Param { index, high } => {
                            (params[index].bits() >> (32 * u32::from(high))) as u32
                        }
                    })),
                    label: dispatch.label.clone(),
                    pipeline: dispatch.pipeline.clone(),
                    workgroups: dispatch.workgroups,
                },
            };
            batch.push(command);
        }
        Ok(())
    }
}

impl PreparedDispatch {
    fn bind_group<'a>(
        &mut self,
        device: &Device,
        buffer: impl Fn(Resource) -> &'a Buffer,
    ) -> Result<wgpu::BindGroup> {
        let buffers = || self.bindings.iter().map(|binding| buffer(binding.resource));
        let known =
            self.bind_groups.iter().find(|(bound, _)| bound.iter().zip(buffers()).all(|(a, b)| a.is(b)));
        if let Some((_, group)) = known {
            return Ok(group.clone());
        }
        let entries = self.bindings.iter().zip(buffers()).enumerate().map(
            |(index, (Binding { bytes, .. }, buffer))| {
                let range = wgpu::BufferBinding {
                    buffer: buffer.raw(),
                    offset: buffer.at(bytes.start).1,
                    size: NonZeroU64::new(bytes.len() as u64),
                };
                wgpu::BindGroupEntry { binding: index as u32, resource: wgpu::BindingResource::Buffer(range) }
            },
        );
        let (label, layout) = (Some(&*self.label), &self.pipeline.storage_layout);
        let entries = &entries.collect::<Vec<_>>();
        let group = device.checked(|device| {
            device.create_bind_group(&wgpu::BindGroupDescriptor { label, layout, entries })
        })?;
        // A bind group keeps its buffers' memory, so those whose buffers were dropped must go.
        self.bind_groups.retain(|(bound, _)| bound.iter().all(|buffer| buffer.upgrade().is_some()));
        if self.bind_groups.len() == REMEMBERED_BIND_GROUPS {
            self.bind_groups.remove(0);
        }
        self.bind_groups.push((buffers().map(Buffer::downgrade).collect(), group.clone()));
        Ok(group)
    }
}
