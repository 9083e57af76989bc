//! Finds adapters, opens them, and says what a device can do.

use std::fmt;

use tensel_codegen_wgsl::{AdapterClass, Target};
use tensel_core::{Result, error};
use wgpu::Features;

/// The optional features that are used where a device has them.
const USEFUL_FEATURES: Features = Features::SUBGROUP
    .union(Features::SHADER_INT64)
    .union(Features::TIMESTAMP_QUERY)
    .union(Features::PIPELINE_CACHE);

/// An adapter, as plain data.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AdapterDescription {
    /// What its driver calls it.
    pub name: String,
    /// The API that reaches it.
    pub backend: wgpu::Backend,
    /// What kind of device it is.
    pub class: AdapterClass,
}

/// How much of an adapter to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Profile {
    /// Its own limits, and the optional features that help.
    Full,
    /// WebGPU's default limits, and no optional feature.
    Baseline,
}

impl AdapterDescription {
    pub(crate) fn new(info: &wgpu::AdapterInfo) -> Self {
        let class = match info.device_type {
            wgpu::DeviceType::DiscreteGpu => AdapterClass::Discrete,
            wgpu::DeviceType::Cpu => AdapterClass::Software,
            _ => AdapterClass::Integrated,
        };
        Self { name: info.name.clone(), backend: info.backend, class }
    }
}

impl fmt::Display for AdapterDescription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}, {})", self.name, self.backend, format!("{:?}", self.class).to_lowercase())
    }
}

/// The adapters that can run compute shaders, best first. There may be none.
///
/// wgpu's environment variables apply, `WGPU_BACKEND`, `WGPU_ADAPTER_NAME` and `WGPU_POWER_PREF` among them.
pub async fn adapters() -> Vec<AdapterDescription> {
    enumerate().await.into_iter().map(|(description, _)| description).collect()
}

async fn enumerate() -> Vec<(AdapterDescription, wgpu::Adapter)> {
    // Loading the drivers is slow, and some do not survive being loaded by several threads at once.
    static INSTANCE: std::sync::LazyLock<wgpu::Instance> = std::sync::LazyLock::new(|| {
        wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env())
    });
    let wanted = std::env::var("WGPU_ADAPTER_NAME").unwrap_or_default().to_lowercase();
    let mut found: Vec<_> = (INSTANCE.enumerate_adapters(wgpu::Backends::all()).await.into_iter())
        .filter(|adapter| {
            adapter.get_downlevel_capabilities().flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS)
        })
        .map(|adapter| (AdapterDescription::new(&adapter.get_info()), adapter))
        .filter(|(description, _)| description.name.to_lowercase().contains(&wanted))
        .collect();
    let saves_power = wgpu::PowerPreference::from_env() == Some(wgpu::PowerPreference::LowPower);
    found.sort_by_key(|(found, _)| (!(saves_power && found.class == AdapterClass::Integrated), found.class));
    found
}

pub(crate) async fn open(
    description: &AdapterDescription,
    profile: Profile,
) -> Result<(wgpu::Device, wgpu::Queue)> {
    let found = enumerate().await.into_iter().find(|(other, _)| other == description);
    let (_, adapter) = found.ok_or_else(|| error!(Device, "there is no adapter {description}"))?;
    let (required_features, required_limits) = match profile {
        Profile::Full => (adapter.features() & USEFUL_FEATURES, adapter.limits()),
        Profile::Baseline => (Features::empty(), wgpu::Limits::default()),
    };
    let request = wgpu::DeviceDescriptor {
        label: Some("tensel"),
        required_features,
        required_limits,
        ..Default::default()
    };
    adapter
        .request_device(&request)
        .await
        .map_err(|cause| error!(Device, "cannot open {description}: {cause}"))
}

pub(crate) fn target_of(device: &wgpu::Device) -> Target {
    let (info, limits, features) = (device.adapter_info(), device.limits(), device.features());
    // One of the buffers that a shader may have is its uniforms.
    let other_buffers = limits.max_buffers_and_acceleration_structures_per_shader_stage.saturating_sub(1);
    let binding_bytes = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size);
    Target {
        storage_bindings: limits.max_storage_buffers_per_shader_stage.min(other_buffers) as usize,
        binding_bytes: usize::try_from(binding_bytes).unwrap_or(usize::MAX),
        workgroups_per_axis: limits.max_compute_workgroups_per_dimension as usize,
        workgroup_invocations: limits
            .max_compute_invocations_per_workgroup
            .min(limits.max_compute_workgroup_size_x) as usize,
        workgroup_bytes: limits.max_compute_workgroup_storage_size as usize,
        subgroup_size: if features.contains(Features::SUBGROUP) {
            info.subgroup_min_size as usize
        } else {
            1
        },
        declares_subgroups: info.backend == wgpu::Backend::BrowserWebGpu,
        has_i64: features.contains(Features::SHADER_INT64),
        ..Target::baseline(AdapterDescription::new(&info).class)
    }
}
