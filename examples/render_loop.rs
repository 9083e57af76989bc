//! A render loop that draws each frame and filters it in the same command encoder. It saves the last frame
//! as `render_loop.png`.

use std::error::Error;

use pollster::block_on;
use tensel::{Binding, Program, Runtime, Tensor, wgpu};

const SIZE: wgpu::Extent3d = wgpu::Extent3d { width: 360, height: 240, depth_or_array_layers: 1 };
const FRAMES: u32 = 10;

fn main() -> Result<(), Box<dyn Error>> {
    let adapter = block_on(wgpu::Instance::default().request_adapter(&Default::default()))?;
    let (device, queue) = block_on(adapter.request_device(&Default::default()))?;
    let drawn = device.create_texture(&wgpu::TextureDescriptor {
        label: Some("drawn"),
        size: SIZE,
        mip_level_count: 1,
        sample_count: 1,
        dimension: wgpu::TextureDimension::D2,
        format: wgpu::TextureFormat::Rgba32Float,
        usage: wgpu::TextureUsages::RENDER_ATTACHMENT | wgpu::TextureUsages::COPY_SRC,
        view_formats: &[],
        texture_binding_view_dimension: None,
    });
    // With a window, this would be a second texture.
    let shape = [1, SIZE.height as usize, SIZE.width as usize, 4];
    let filtered = device.create_buffer(&wgpu::BufferDescriptor {
        label: Some("filtered"),
        size: shape.iter().product::<usize>() as u64,
        usage: wgpu::BufferUsages::COPY_DST | wgpu::BufferUsages::MAP_READ,
        mapped_at_creation: false,
    });

    let program = Program::parse("bloom.mlir", include_str!("bloom.mlir"))?;
    let function = Runtime::from_wgpu(device.clone(), queue.clone()).load(&program, None)?;
    let bloom =
        function.prepare(&[Binding::Texture(&drawn)], &[Binding::Buffer(filtered.slice(..), &shape)])?;

    let (rings, view) = (rings(&device, drawn.format()), drawn.create_view(&Default::default()));
    for frame in 0..FRAMES {
        let mut encoder = device.create_command_encoder(&Default::default());
        draw(&mut encoder, &rings, &view, frame);
        bloom.encode(&mut encoder);
        queue.submit([encoder.finish()]);
    }

    filtered.map_async(wgpu::MapMode::Read, .., drop);
    device.poll(wgpu::PollType::wait_indefinitely())?;
    let pixels = Tensor::new::<u8>(shape, &filtered.get_mapped_range(..)?)?;
    Ok(tensel::files::write("render_loop.png", &pixels.into())?)
}

fn rings(device: &wgpu::Device, format: wgpu::TextureFormat) -> wgpu::RenderPipeline {
    let module = &device.create_shader_module(wgpu::include_wgsl!("rings.wgsl"));
    let (compilation_options, targets) =
        (wgpu::PipelineCompilationOptions::default(), &[Some(format.into())]);
    device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
        label: Some("rings"),
        layout: None,
        vertex: wgpu::VertexState {
            module,
            entry_point: None,
            compilation_options: compilation_options.clone(),
            buffers: &[],
        },
        fragment: Some(wgpu::FragmentState { module, entry_point: None, compilation_options, targets }),
        primitive: Default::default(),
        depth_stencil: None,
        multisample: Default::default(),
        multiview_mask: None,
        cache: None,
    })
}

fn draw(
    encoder: &mut wgpu::CommandEncoder,
    rings: &wgpu::RenderPipeline,
    view: &wgpu::TextureView,
    frame: u32,
) {
    let target = wgpu::RenderPassColorAttachment {
        view,
        depth_slice: None,
        resolve_target: None,
        ops: Default::default(),
    };
    let descriptor = wgpu::RenderPassDescriptor { color_attachments: &[Some(target)], ..Default::default() };
    let mut pass = encoder.begin_render_pass(&descriptor);
    pass.set_pipeline(rings);
    pass.draw(0..3, frame..frame + 1);
}
