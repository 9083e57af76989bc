//! The driver's compiled pipelines, which last from one run to the next if the user names a folder for them.

use std::path::PathBuf;

use crate::device::Device;

pub(crate) struct Cache {
    pub raw: wgpu::PipelineCache,
    file: Option<PathBuf>,
}

impl Cache {
    /// The cache of a device that offers one.
    pub fn open(device: &Device) -> Option<Self> {
        let offered = device.raw.features().contains(wgpu::Features::PIPELINE_CACHE);
        let name = wgpu::util::pipeline_cache_key(&device.raw.adapter_info()).filter(|_| offered)?;
        let folder = std::env::var_os("TENSEL_PIPELINE_CACHE").filter(|folder| !folder.is_empty());
        let file = folder.map(|folder| PathBuf::from(folder).join(name));
        let data = file.as_ref().and_then(|file| std::fs::read(file).ok());
        let descriptor =
            wgpu::PipelineCacheDescriptor { label: Some("tensel"), data: data.as_deref(), fallback: true };
        // SAFETY: the user vouches for the folder, where `save` writes only whole files. wgpu ignores
        // data from another adapter, driver or version.
        let raw = device.checked(|device| unsafe { device.create_pipeline_cache(&descriptor) }).ok()?;
        Some(Self { raw, file })
    }

    /// A cache only saves time, so it is no error if it cannot be written.
    pub fn save(&self) -> Option<()> {
        let (file, data) = (self.file.as_ref()?, self.raw.get_data()?);
        let writer = format!("{}-{:?}", std::process::id(), std::thread::current().id());
        let unfinished = file.with_extension(writer);
        std::fs::create_dir_all(file.parent()?).ok()?;
        let saved = std::fs::write(&unfinished, data).and_then(|()| std::fs::rename(&unfinished, file));
        saved.or_else(|_| std::fs::remove_file(unfinished)).ok()
    }
}
