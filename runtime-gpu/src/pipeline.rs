//! Compute pipelines: one for each distinct shader, built side by side just before their first use.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tensel_codegen_wgsl::Dispatch;
use tensel_core::Result;

use crate::cache::Cache;
use crate::device::Device;

/// The most bytes of uniforms that a shader may have.
pub(crate) const UNIFORM_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct Pipelines {
    by_source: Mutex<HashMap<Arc<str>, Arc<Pipeline>>>,
    uniforms_layout: OnceLock<Result<wgpu::BindGroupLayout>>,
    cache: OnceLock<Option<Cache>>,
}

pub(crate) struct Pipeline {
    source: Arc<str>,
    /// That of the first kernel to need it.
    label: String,
    pub storage_layout: wgpu::BindGroupLayout,
    has_uniforms: bool,
    built: OnceLock<Result<wgpu::ComputePipeline>>,
}

fn layout_entry(binding: usize, ty: wgpu::BufferBindingType) -> wgpu::BindGroupLayoutEntry {
    let has_dynamic_offset = ty == wgpu::BufferBindingType::Uniform;
    let ty = wgpu::BindingType::Buffer { ty, has_dynamic_offset, min_binding_size: None };
    wgpu::BindGroupLayoutEntry {
        binding: binding as u32,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty,
        count: None,
    }
}

impl Device {
    fn bind_group_layout(&self, entries: &[wgpu::BindGroupLayoutEntry]) -> Result<wgpu::BindGroupLayout> {
        self.checked(|device| {
            device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries })
        })
    }

    pub fn uniforms_layout(&self) -> Result<wgpu::BindGroupLayout> {
        let create = || self.bind_group_layout(&[layout_entry(0, wgpu::BufferBindingType::Uniform)]);
        self.pipelines.uniforms_layout.get_or_init(create).clone()
    }

    fn cache(&self) -> Option<&Cache> {
        self.pipelines.cache.get_or_init(|| Cache::open(self)).as_ref()
    }

    /// The pipeline for a shader, which need not be built yet.
    pub fn pipeline(&self, dispatch: &Dispatch, label: &str) -> Result<Arc<Pipeline>> {
        let mut by_source = self.pipelines.by_source.lock();
        if let Some(pipeline) = by_source.get(dispatch.wgsl.as_str()) {
            return Ok(pipeline.clone());
        }
        let entries = dispatch.bindings.iter().enumerate().map(|(index, binding)| {
            layout_entry(index, wgpu::BufferBindingType::Storage { read_only: !binding.writable })
        });
        let pipeline = Arc::new(Pipeline {
            source: dispatch.wgsl.as_str().into(),
            label: label.into(),
            storage_layout: self.bind_group_layout(&entries.collect::<Vec<_>>())?,
            has_uniforms: !dispatch.uniforms.is_empty(),
            built: OnceLock::new(),
        });
        by_source.insert(pipeline.source.clone(), pipeline.clone());
        Ok(pipeline)
    }

    /// Builds those of `pipelines` that are not built, on as many threads as help.
    pub fn build_all<'a>(&self, pipelines: impl Iterator<Item = &'a Arc<Pipeline>>) {
        let mut unbuilt: Vec<_> = pipelines.filter(|pipeline| pipeline.built.get().is_none()).collect();
        if unbuilt.is_empty() {
            return;
        }
        unbuilt.sort_by_key(|pipeline| (std::cmp::Reverse(pipeline.source.len()), Arc::as_ptr(pipeline)));
        unbuilt.dedup_by_key(|pipeline| Arc::as_ptr(pipeline));
        let next = AtomicUsize::new(0);
        let work = || {
            while let Some(pipeline) = unbuilt.get(next.fetch_add(1, Ordering::Relaxed)) {
                pipeline.built(self);
            }
        };
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(unbuilt.len());
        std::thread::scope(|scope| {
            // If a thread cannot start, the others do its share.
            (1..threads).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, work)));
            work();
        });
        self.cache().and_then(Cache::save);
    }
}

impl Pipelines {
    pub fn len(&self) -> usize {
        self.by_source.lock().len()
    }
}

impl Pipeline {
    /// Builds it, unless that has been done.
    pub fn built(&self, device: &Device) -> &Result<wgpu::ComputePipeline> {
        self.built.get_or_init(|| self.build(device).map_err(|error| error.within(&self.label)))
    }

    fn build(&self, device: &Device) -> Result<wgpu::ComputePipeline> {
        let (label, uniforms) = (Some(self.label.as_str()), device.uniforms_layout()?);
        let groups = [Some(&self.storage_layout), Some(&uniforms)];
        let bind_group_layouts = &groups[..1 + usize::from(self.has_uniforms)];
        // While wgpu validates, a fault in the generator shows as a wrong result and does no harm.
        let checked = wgpu::InstanceFlags::from_env_or_default().contains(wgpu::InstanceFlags::VALIDATION);
        let cache = device.cache().map(|cache| &cache.raw);
        let checks = wgpu::ShaderRuntimeChecks {
            bounds_checks: checked,
            force_loop_bounding: checked,
            ..wgpu::ShaderRuntimeChecks::checked()
        };
        device.checked(|device| {
            let source = wgpu::ShaderSource::Wgsl((*self.source).into());
            // SAFETY: the generator clamps every index that its descriptor does not prove to be in range,
            // and each of its loops counts up to a bound.
            let module = unsafe {
                device.create_shader_module_trusted(wgpu::ShaderModuleDescriptor { label, source }, checks)
            };
            let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                label,
                bind_group_layouts,
                immediate_size: 0,
            });
            device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label,
                layout: Some(&layout),
                module: &module,
                entry_point: Some("main"),
                compilation_options: wgpu::PipelineCompilationOptions {
                    constants: &[],
                    zero_initialize_workgroup_memory: checked,
                },
                cache,
            })
        })
    }
}
