//! What `Prepared::encode` costs the host, beside raw wgpu recording the same shaders on as many buffers.
//!
//! `cargo bench --bench encode`

use std::error::Error;
use std::fmt::Write as _;
use std::io::Write as _;
use std::time::{Duration, Instant};

use pollster::block_on;
use tensel::{Binding, HostValue, Program, Runtime, wgpu};

const LAYERS: usize = 60;
const SHAPE: [usize; 4] = [1, 28, 28, 32];
const ROUNDS: usize = 2000;

/// Depthwise and pointwise convolutions in turn, each with weights of its own and a clamp.
fn network() -> Result<(Program, Vec<HostValue>), Box<dyn Error>> {
    let (image, mut arguments, mut body, mut inputs) =
        ("tensor<1x28x28x32xf32>", String::new(), String::new(), Vec::new());
    inputs.push(tensel::files::literal("1x28x28x32xf32=0", 0)?.into());
    for layer in 0..LAYERS {
        let (op, weights, pad) =
            [("depthwise_conv2d", "3x3x32x1xf32", 1), ("conv2d", "32x1x1x32xf32", 0)][layer % 2];
        inputs.push(tensel::files::literal(&format!("{weights}=random"), layer as u64)?.into());
        write!(arguments, ", %w{layer}: tensor<{weights}>")?;
        writeln!(
            body,
            "%y{layer} = tosa.{op} %x{layer}, %w{layer}, %zero, %zero, %zero {{acc_type = f32, stride = array<i64: 1, 1>,
               dilation = array<i64: 1, 1>, pad = array<i64: {pad}, {pad}, {pad}, {pad}>}}
               : ({image}, tensor<{weights}>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>) -> {image}
             %x{} = tosa.clamp %y{layer} {{min_val = 0.0 : f32, max_val = 6.0 : f32}} : ({image}) -> {image}",
            layer + 1
        )?;
    }
    let text = format!(
        "func.func @main(%x0: {image}{arguments}) -> {image} {{
           %zero = arith.constant dense<0.0> : tensor<1xf32>
           {body}
           return %x{LAYERS} : {image}
         }}"
    );
    Ok((Program::parse("network.mlir", text)?, inputs))
}

fn buffer(device: &wgpu::Device) -> wgpu::Buffer {
    let usage = wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST;
    let size = 4 * SHAPE.iter().product::<usize>() as u64;
    device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
}

/// A dispatch as an application would keep it. It reads `from` and its own weights, and writes `to`.
fn raw_dispatch(
    device: &wgpu::Device,
    wgsl: &str,
    [from, to]: [&wgpu::Buffer; 2],
) -> (wgpu::ComputePipeline, wgpu::BindGroup) {
    let source = wgpu::ShaderSource::Wgsl(wgsl.into());
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });
    let weights = buffer(device);
    let entry = |(line, binding): (&str, u32)| {
        let buffer = if line.contains("read_write") { to } else { [from, &weights][binding.min(1) as usize] };
        wgpu::BindGroupEntry { binding, resource: buffer.as_entire_binding() }
    };
    let entries: Vec<_> =
        wgsl.lines().filter(|line| line.starts_with("@group(0)")).zip(0..).map(entry).collect();
    let layout = &pipeline.get_bind_group_layout(0);
    let group =
        device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries });
    (pipeline, group)
}

fn main() -> Result<(), Box<dyn Error>> {
    let adapter = block_on(wgpu::Instance::default().request_adapter(&Default::default()))?;
    let (device, queue) = block_on(adapter.request_device(&Default::default()))?;
    let (runtime, (program, inputs)) = (Runtime::from_wgpu(device.clone(), queue), network()?);
    let function = runtime.load(&program, None)?;
    let images = [buffer(&device), buffer(&device)];
    let [input, output] = images.each_ref().map(|image| Binding::Buffer(image.slice(..), &SHAPE));
    let mut arguments: Vec<_> = function.upload(&inputs)?.into_iter().map(Binding::Value).collect();
    arguments[0] = input;
    let prepared = function.prepare(&arguments, &[output])?;

    let shaders = runtime.shaders(&program, None, &inputs)?;
    let raw: Vec<_> = (shaders.iter().enumerate())
        .map(|(n, (_, wgsl))| raw_dispatch(&device, wgsl, [&images[n % 2], &images[1 - n % 2]]))
        .collect();
    let record_raw = |encoder: &mut wgpu::CommandEncoder| {
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for (pipeline, group) in &raw {
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, group, &[]);
            pass.dispatch_workgroups(1, 1, 1);
        }
    };

    // wgpu does most of its work in `finish`, so that is timed too.
    let time = |record: &dyn Fn(&mut wgpu::CommandEncoder)| {
        let (mut encoder, started) = (device.create_command_encoder(&Default::default()), Instant::now());
        record(&mut encoder);
        let _commands = encoder.finish();
        started.elapsed()
    };
    let (ours, theirs): (Vec<Duration>, Vec<Duration>) =
        (0..ROUNDS).map(|_| (time(&|encoder| prepared.encode(encoder)), time(&record_raw))).unzip();
    let [ours, theirs] = [ours, theirs].map(|mut times| *times.select_nth_unstable(ROUNDS / 2).1);
    let (dispatches, ratio) = (raw.len(), ours.div_duration_f64(theirs));
    Ok(writeln!(
        std::io::stdout(),
        "{dispatches} dispatches on {runtime}\nencode {ours:.1?}, raw wgpu {theirs:.1?}: {ratio:.2} times"
    )?)
}
