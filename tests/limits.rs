//! Programs that are past a limit of the device, against the CPU's results.

#![cfg(all(feature = "cpu", feature = "gpu"))]
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests may fail as tests do")]

mod common;

use std::time::Duration;

use fastrand::Rng;
use pollster::block_on;
use tensel::{Device, ErrorKind, HostValue, Program, Runtime, Tensor, Type, wgpu};
use tensel_core::join;

const BY_ROWS: &str = include_str!("limits/rows.mlir");
/// These take just over the 128 MiB that WebGPU promises of a binding.
const MANY_ROWS: usize = 33_000;

fn gpus() -> Vec<Runtime> {
    common::runtimes().iter().filter(|runtime| runtime.is_gpu()).cloned().collect()
}

/// A device with the proportions of WebGPU's baseline, whose binding shows 64 rows.
fn small_gpu() -> Option<Runtime> {
    gpus().first()?;
    let required_limits = wgpu::Limits {
        max_storage_buffer_binding_size: 256 << 10,
        max_buffer_size: 512 << 10,
        max_compute_workgroups_per_dimension: 12,
        ..Default::default()
    };
    let adapter = block_on(wgpu::Instance::default().request_adapter(&Default::default())).unwrap();
    let request = wgpu::DeviceDescriptor { required_limits, ..Default::default() };
    let (device, queue) = block_on(adapter.request_device(&request)).unwrap();
    let runtime = Runtime::from_wgpu(device.clone(), queue);
    std::thread::spawn(move || {
        while device.poll(wgpu::PollType::Poll).is_ok() {
            std::thread::sleep(Duration::from_millis(1));
        }
    });
    Some(runtime)
}

fn functions(text: &str) -> impl Iterator<Item = &str> {
    text.split("func.func @").skip(1).filter_map(|rest| rest.split('(').next())
}

/// Whole numbers from -2 to 2, whose sums are exact in any order. A dynamic extent becomes `rows`.
fn random(ty: &Type, rows: usize, rng: &mut Rng) -> HostValue {
    let shaped = ty.as_shaped().unwrap();
    let shape: Vec<usize> = shaped.shape.iter().flatten().map(|n| n.map_or(rows, |n| n as usize)).collect();
    let choices = Tensor::new([5], &[-2_i32, -1, 0, 1, 2]).unwrap().converted(shaped.element).unwrap();
    let (mut tensor, size) = (Tensor::zeros(shaped.element, shape).unwrap(), choices.element_size());
    for element in tensor.bytes_mut().chunks_exact_mut(size) {
        element.copy_from_slice(&choices.bytes()[size * rng.usize(..5)..][..size]);
    }
    tensor.into()
}

fn is_near(found: &HostValue, expected: &HostValue) -> bool {
    found == expected || {
        let (found, expected) = (found.to_dense().unwrap(), expected.to_dense().unwrap());
        let mut pairs = found.as_slice::<f32>().unwrap().iter().zip(expected.as_slice::<f32>().unwrap());
        found.shape() == expected.shape() && pairs.all(|(a, b)| (a - b).abs() <= 1e-5 * b.abs())
    }
}

fn check(gpus: &[Runtime], text: &str, function: &str, rows: usize) {
    let (program, rng) = (Program::parse("limits.mlir", text).unwrap(), &mut Rng::with_seed(1));
    let types = &program.signature(Some(function)).unwrap()[0];
    let inputs: Vec<HostValue> = types.iter().map(|ty| random(ty, rows, rng)).collect();
    let call = |runtime: &Runtime| {
        let results = runtime.load(&program, Some(function)).and_then(|loaded| loaded.call(&inputs));
        results.unwrap_or_else(|error| panic!("@{function} on {runtime}: {error}")).remove(0)
    };
    let expected = call(&Runtime::new(&Device::Cpu).unwrap());
    for gpu in gpus {
        assert!(is_near(&call(gpu), &expected), "@{function} is wrong on {gpu}");
    }
}

fn check_rows<'a>(gpus: &[Runtime], functions: impl IntoIterator<Item = &'a str>, rows: usize) {
    let text = BY_ROWS.replace("ROWS", &rows.to_string());
    functions.into_iter().for_each(|function| check(gpus, &text, function, rows));
}

#[test]
fn every_kind_past_a_small_binding_and_few_workgroups() {
    let gpus = Vec::from_iter(small_gpu());
    check_rows(&gpus, functions(BY_ROWS), 67);
    functions(BY_ROWS).for_each(|function| check(&gpus, &BY_ROWS.replace("ROWS", "?"), function, 67));
}

#[test]
fn some_kinds_past_128_mib() {
    check_rows(&gpus(), ["elementwise", "transpose", "gather"], MANY_ROWS);
}

#[test]
#[ignore = "takes minutes on a software adapter"]
fn every_kind_past_128_mib() {
    let only = std::env::var("TENSEL_KIND").unwrap_or_default();
    check_rows(&gpus(), functions(BY_ROWS).filter(|function| function.contains(&only)), MANY_ROWS);
}

#[test]
fn empty_tensors() {
    // TOSA has none.
    let kinds = || functions(BY_ROWS).filter(|function| !function.starts_with("tosa"));
    check_rows(&gpus(), kinds(), 0);
    kinds().for_each(|function| check(&gpus(), &BY_ROWS.replace("ROWS", "?"), function, 0));
}

#[test]
fn long_loops_and_many_batches() {
    let text = include_str!("limits/long.mlir");
    functions(text).for_each(|function| check(&gpus(), text, function, 0));
}

#[test]
fn seventy_operands() {
    let each = |text: fn(usize) -> String| join((0..70).map(text), ", ");
    let (arguments, names) = (each(|n| format!("%a{n}: !part")), each(|n| format!("%a{n}")));
    let sums: String = (1..70).map(|n| format!("%s{n} = arith.addi %s{}, %a{n} : !part\n", n - 1)).collect();
    for element in ["i32", "i8"] {
        let text = format!(
            "!part = tensor<5x3x{element}>
            !whole = tensor<5x210x{element}>
            func.func @concat({arguments}) -> !whole {{
              %r = tosa.concat {names} {{axis = 1 : i32}} : ({}) -> !whole
              return %r : !whole
            }}
            func.func @sum({arguments}) -> !part {{
              %s0 = arith.muli %a0, %a0 : !part
              {sums}
              return %s69 : !part
            }}",
            each(|_| "!part".into())
        );
        functions(&text).for_each(|function| check(&gpus(), &text, function, 0));
    }
}

#[test]
fn what_cannot_be_held_is_refused_with_the_bytes_needed_and_allowed() {
    let Some(gpu) = small_gpu() else { return };
    let program = Program::parse("limits.mlir", BY_ROWS.replace("ROWS", "200")).unwrap();
    let input = Tensor::new([200, 1024], &[0.0_f32; 200 * 1024]).unwrap();
    let error =
        gpu.load(&program, Some("softmax")).and_then(|loaded| loaded.call(&[input.into()])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Limit);
    assert!(error.message().contains("819200") && error.message().contains("524288"), "{error}");
}
