//! Calls that are prepared once and encoded into an application's own command encoders.

#![cfg(feature = "gpu")]
#![allow(clippy::unwrap_used, reason = "helpers of tests may fail as tests do")]

use std::io::Write;
use std::task::{Context, Poll, Waker};

use pollster::block_on;
use tensel::wgpu::util::{BufferInitDescriptor, DeviceExt};
use tensel::wgpu::{self, BufferUsages, TextureFormat, TextureUsages};
use tensel::{Binding, ErrorKind, Function, Prepared, Program, Runtime, Tensor};

/// Adds a scalar to a vector in a counted loop, and also returns the sum of the two.
const STEP: &str = "
    func.func @main(%x: tensor<?xi32>, %by: i32) -> (tensor<?xi32>, tensor<?xi32>) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      %moved = scf.for %i = %c0 to %c3 step %c1 iter_args(%y = %x) -> tensor<?xi32> {
        %times = arith.index_cast %i : index to i32
        %step = arith.muli %times, %by : i32
        %next = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = [\"parallel\"]}
            outs(%y : tensor<?xi32>) {
          ^bb0(%old: i32):
            %zero = arith.constant 0 : i32
            %fine = arith.cmpi sge, %old, %zero : i32
            cf.assert %fine, \"an element is negative\"
            %new = arith.addi %old, %step : i32
            linalg.yield %new : i32
        } -> tensor<?xi32>
        scf.yield %next : tensor<?xi32>
      }
      %sum = arith.addi %x, %moved : tensor<?xi32>
      return %moved, %sum : tensor<?xi32>, tensor<?xi32>
    }";

struct Application {
    device: wgpu::Device,
    queue: wgpu::Queue,
    runtime: Runtime,
}

impl Application {
    fn new() -> Option<Self> {
        let Ok(adapter) = block_on(wgpu::Instance::default().request_adapter(&Default::default())) else {
            assert!(std::env::var("TENSEL_REQUIRE_GPU").as_deref() != Ok("1"), "there is no GPU adapter");
            std::io::stderr().write_all(b"SKIPPED: embedding needs a GPU adapter\n").unwrap();
            return None;
        };
        let (device, queue) = block_on(adapter.request_device(&Default::default())).unwrap();
        Some(Self { runtime: Runtime::from_wgpu(device.clone(), queue.clone()), device, queue })
    }

    fn load(&self, text: &str) -> Function {
        self.runtime.load(&Program::parse("test.mlir", text).unwrap(), None).unwrap()
    }

    fn buffer(&self, words: &[i32], usage: BufferUsages) -> wgpu::Buffer {
        self.device.create_buffer_init(&BufferInitDescriptor {
            label: None,
            contents: bytemuck::cast_slice(words),
            usage,
        })
    }

    fn texture(
        &self,
        [width, height]: [u32; 2],
        format: TextureFormat,
        usage: TextureUsages,
    ) -> wgpu::Texture {
        let (size, dimension) =
            (wgpu::Extent3d { width, height, depth_or_array_layers: 1 }, wgpu::TextureDimension::D2);
        let descriptor = wgpu::TextureDescriptor {
            label: None,
            size,
            mip_level_count: 1,
            sample_count: 1,
            dimension,
            format,
            usage,
            view_formats: &[],
            texture_binding_view_dimension: None,
        };
        self.device.create_texture(&descriptor)
    }

    /// Encodes `calls` in one submission, and gives what `buffer` holds after them.
    fn frame(&self, calls: &[&Prepared], buffer: &wgpu::Buffer) -> Vec<i32> {
        let copy = self
            .buffer(&vec![0; buffer.size() as usize / 4], BufferUsages::COPY_DST | BufferUsages::MAP_READ);
        let mut encoder = self.device.create_command_encoder(&Default::default());
        calls.iter().for_each(|call| call.encode(&mut encoder));
        encoder.copy_buffer_to_buffer(buffer, 0, &copy, 0, buffer.size());
        self.queue.submit([encoder.finish()]);
        copy.map_async(wgpu::MapMode::Read, .., Result::unwrap);
        self.device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
        bytemuck::pod_collect_to_vec(&copy.get_mapped_range(..).unwrap())
    }

    fn check(&self, call: &mut Prepared) -> tensel::Result<()> {
        std::thread::scope(|scope| {
            let checking = scope.spawn(|| block_on(call.check()));
            while !checking.is_finished() {
                self.device.poll(wgpu::PollType::Poll).ok();
            }
            checking.join().unwrap()
        })
    }

    /// Prepares `STEP` on three elements of `buffer` from `argument` on, with its results at `results`.
    fn step(&self, buffer: &wgpu::Buffer, argument: u64, results: [u64; 2]) -> tensel::Result<Prepared> {
        let function = self.load(STEP);
        let inputs = [Tensor::new([1], &[0]).unwrap().into(), Tensor::new([], &[10]).unwrap().into()];
        let by = function.upload(&inputs).unwrap().remove(1);
        let at = |offset: u64| Binding::Buffer(buffer.slice(offset..), &[3]);
        function.prepare(&[at(argument), Binding::Value(by)], &results.map(at))
    }
}

const COPIES: BufferUsages = BufferUsages::COPY_SRC.union(BufferUsages::COPY_DST);

#[test]
fn a_call_runs_in_place_twice_in_one_submission() {
    let Some(app) = Application::new() else { return };
    let buffer = app.buffer(&[-1, 1, 2, 3, -1, 0, 0, 0], COPIES);
    let mut call = app.step(&buffer, 4, [4, 20]).unwrap();
    let pipelines = app.runtime.pipeline_count();
    assert_eq!(app.frame(&[], &buffer), [-1, 1, 2, 3, -1, 0, 0, 0]);
    assert_eq!(app.frame(&[&call, &call], &buffer), [-1, 61, 62, 63, -1, 92, 94, 96]);
    assert_eq!(app.frame(&[&call], &buffer), [-1, 91, 92, 93, -1, 152, 154, 156]);
    assert_eq!(app.runtime.pipeline_count(), pipelines);
    app.check(&mut call).unwrap();
}

#[test]
fn storage_buffers_are_used_in_place_and_their_neighbours_are_left_alone() {
    let Some(app) = Application::new() else { return };
    let square = app.load(
        "func.func @main(%x: tensor<?xi32>) -> tensor<?xi32> {
           %y = linalg.mul ins(%x, %x : tensor<?xi32>, tensor<?xi32>) outs(%x : tensor<?xi32>) -> tensor<?xi32>
           return %y : tensor<?xi32>
         }",
    );
    // Only a result that fills its last 16 bytes, and only an aligned range, needs no copy.
    for (start, len, copies) in [(64, 8, 0), (64, 7, 1), (1, 8, 2)] {
        let numbers = Vec::from_iter(0..128);
        let [from, to] = [(); 2].map(|()| app.buffer(&numbers, COPIES | BufferUsages::STORAGE));
        let shape = [len];
        let [argument, result] =
            [&from, &to].map(|buffer| [Binding::Buffer(buffer.slice(4 * start as u64..), &shape)]);
        let call = square.prepare(&argument, &result).unwrap();
        assert!(format!("{call:?}").contains(&format!("copies: {copies}")), "{call:?}");
        let mut expected = numbers.clone();
        expected[start..][..len].iter_mut().for_each(|number| *number *= *number);
        assert_eq!([&to, &from].map(|buffer| app.frame(&[&call], buffer)), [expected, numbers]);
    }
}

#[test]
fn a_sparse_argument_may_change_in_every_frame_and_is_checked() {
    let Some(app) = Application::new() else { return };
    let spmv = app.load(
        "!csr = tensor<?x3xi32, #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : compressed) }>>
         func.func @main(%a: !csr, %y: tensor<?xi32>) -> tensor<?xi32> {
           %x = arith.constant dense<[1, 10, 100]> : tensor<3xi32>
           %r = linalg.matvec ins(%a, %x : !csr, tensor<3xi32>) outs(%y : tensor<?xi32>) -> tensor<?xi32>
           return %r : tensor<?xi32>
         }",
    );
    let usage = COPIES | BufferUsages::STORAGE;
    let [positions, coordinates, values, zeros, result] =
        [5, 4, 4, 4, 4].map(|len| app.buffer(&vec![0; len], usage));
    let matrix = Binding::Sparse {
        shape: &[4, 3],
        arrays: &[positions.slice(..), coordinates.slice(..)],
        values: values.slice(..),
    };
    let [zeros, product] = [&zeros, &result].map(|buffer| Binding::Buffer(buffer.slice(..), &[4]));
    let mut call = spmv.prepare(&[matrix, zeros], &[product]).unwrap();
    let mut frame = |arrays: [&[i32]; 2]| {
        for (buffer, words) in
            [&positions, &coordinates, &values].into_iter().zip([arrays[0], arrays[1], &[5, 6, 7, 8]])
        {
            app.queue.write_buffer(buffer, 0, bytemuck::cast_slice(words));
        }
        let product = app.frame(&[&call], &result);
        call.wait().map(|()| product).map_err(|error| error.message().to_owned())
    };
    assert_eq!(frame([&[0, 2, 2, 3, 4], &[0, 2, 1, 0]]).unwrap(), [605, 0, 70, 8]);
    for positions in [[0, 3, 2, 3, 4], [1, 2, 2, 3, 4], [0, 2, 2, 3, 3], [0, 2, 2, 3, -1]] {
        let cause = "argument 0: its positions do not rise from 0 to its number of coordinates";
        assert_eq!(frame([&positions, &[0, 2, 1, 0]]).unwrap_err(), cause);
    }
    assert_eq!(
        frame([&[0, 2, 2, 3, 4], &[0, 3, 1, 0]]).unwrap_err(),
        "argument 0: a coordinate is outside its shape"
    );
    assert_eq!(frame([&[0, 0, 1, 1, 4], &[1, 0, 1, 2]]).unwrap(), [0, 50, 0, 876]);
}

#[test]
fn the_application_keeps_its_error_handler_and_a_lost_device_gives_no_results() {
    let Some(app) = Application::new() else { return };
    let (sender, errors) = std::sync::mpsc::channel();
    app.device.on_uncaptured_error(std::sync::Arc::new(move |error| sender.send(error.to_string()).unwrap()));
    let (step, inputs) =
        (app.load(STEP), [Tensor::new([1], &[1]).unwrap().into(), Tensor::new([], &[10]).unwrap().into()]);
    assert_eq!(step.call(&inputs).unwrap()[0], Tensor::new([1], &[31]).unwrap().into());
    app.texture([0, 0], TextureFormat::R32Float, TextureUsages::COPY_SRC);
    assert!(errors.try_iter().count() > 0);
    app.device.destroy();
    assert_eq!(step.call(&inputs).unwrap_err().kind(), ErrorKind::Device);
}

#[test]
fn an_async_download_waits_for_the_application_to_poll() {
    let Some(app) = Application::new() else { return };
    let inputs = [Tensor::new([1], &[1]).unwrap().into(), Tensor::new([], &[10]).unwrap().into()];
    let value = app.load(STEP).upload(&inputs).unwrap().remove(0);
    let (mut download, mut context) =
        (std::pin::pin!(value.download_async()), Context::from_waker(Waker::noop()));
    assert!(download.as_mut().poll(&mut context).is_pending());
    app.device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
    assert!(matches!(download.poll(&mut context), Poll::Ready(Ok(value)) if value == inputs[0]));
}

#[test]
fn failed_checks_and_a_lost_device_are_reported() {
    let Some(app) = Application::new() else { return };
    let buffer = app.buffer(&[1, -50, 3, 0, 0, 0, 0, 0, 0], COPIES);
    let mut call = app.step(&buffer, 0, [12, 24]).unwrap();
    for _ in 0..2 {
        app.frame(&[&call], &buffer);
        assert!(app.check(&mut call).unwrap_err().message().contains("an element is negative"));
    }
    app.check(&mut call).unwrap();
    app.device.destroy();
    assert_eq!(app.check(&mut call).unwrap_err().kind(), ErrorKind::Device);
}

#[test]
fn textures_go_in_and_out_at_any_width() {
    let Some(app) = Application::new() else { return };
    for (format, channels, words) in
        [(TextureFormat::Rgba8Unorm, "4xi8", 1), (TextureFormat::Rg32Float, "2xf32", 2)]
    {
        let ty = format!("tensor<1x?x?x{channels}>");
        let flip = app.load(&format!(
            "func.func @main(%x: {ty}) -> {ty} {{
               %y = tosa.reverse %x {{axis = 1 : i32}} : ({ty}) -> {ty}
               return %y : {ty}
             }}"
        ));
        for width in [5, 64] {
            let texture = app.texture([width, 3], format, TextureUsages::COPY_SRC | TextureUsages::COPY_DST);
            let texels: Vec<i32> = (0..3 * width as i32 * words).map(|word| 0x3f80_0000 + word).collect();
            let [from, to] = [&texels, &vec![0; texels.len()]].map(|words| app.buffer(words, COPIES));
            let shape = [1, 3, width as usize, format.components().into()];
            let [from_buffer, to_buffer] =
                [&from, &to].map(|buffer| [Binding::Buffer(buffer.slice(..), &shape)]);
            let image = [Binding::Texture(&texture)];
            let calls = [(&from_buffer, &image), (&image, &image), (&image, &to_buffer)];
            let calls = calls.map(|(argument, result)| flip.prepare(argument, result).unwrap());
            let flipped: Vec<i32> = texels.rchunks(texels.len() / 3).flatten().copied().collect();
            assert_eq!(app.frame(&calls.each_ref(), &to), flipped);
        }
    }
}

#[test]
fn a_wrong_binding_says_what_to_change() {
    let Some(app) = Application::new() else { return };
    let refusal = |usage, argument, results| {
        app.step(&app.buffer(&[0; 8], usage), argument, results).unwrap_err().message().to_owned()
    };
    for (message, advice) in [
        (refusal(BufferUsages::COPY_DST, 0, [0, 12]), "add BufferUsages::COPY_SRC to its buffer"),
        (refusal(BufferUsages::COPY_SRC, 0, [0, 12]), "add BufferUsages::COPY_DST to its buffer"),
        (refusal(COPIES, 2, [0, 12]), "starts at byte 2; make that a multiple of 4"),
        (refusal(COPIES, 0, [0, 24]), "has 8 bytes; make that at least 12"),
        (refusal(COPIES, 0, [0, 8]), "result 1: it overlaps result 0"),
    ] {
        assert!(message.contains(advice), "{message}");
    }
    let identity = app.load(
        "func.func @main(%x: tensor<1x2x2x4xf32>) -> tensor<1x2x2x4xf32> { return %x : tensor<1x2x2x4xf32> }",
    );
    for (size, format, advice) in [
        (2, TextureFormat::Rgba8Unorm, "holds i8, not f32"),
        (3, TextureFormat::Rgba32Float, "expected"),
        (2, TextureFormat::Rgba32Float, "add TextureUsages::COPY_DST"),
    ] {
        let texture = app.texture([size; 2], format, TextureUsages::COPY_SRC);
        let image = [Binding::Texture(&texture)];
        let error = identity.prepare(&image, &image).unwrap_err();
        assert!(error.message().contains(advice), "{error}");
    }
}

#[test]
fn a_readback_is_refused_with_its_op() {
    let Some(app) = Application::new() else { return };
    let function = app.load(
        "func.func @main(%x: tensor<4xi32>) -> tensor<?xi32> {
           %c0 = arith.constant 0 : index
           %first = tensor.extract %x[%c0] : tensor<4xi32>
           %len = arith.index_cast %first : i32 to index
           %y = tensor.extract_slice %x[0] [%len] [1] : tensor<4xi32> to tensor<?xi32>
           return %y : tensor<?xi32>
         }",
    );
    let buffer = app.buffer(&[4; 4], COPIES);
    let all = [Binding::Buffer(buffer.slice(..), &[4])];
    let error = function.prepare(&all, &all).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("%first = tensor.extract"), "{error}");
}
