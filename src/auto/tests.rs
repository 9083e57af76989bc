//! An automatic runtime whose adapter is described as a discrete GPU, whatever it is.

use tensel_runtime_gpu::{AdapterClass, AdapterDescription, Gpu, Profile, Target};

use super::*;
use crate::backend::AnyBackend;
use crate::open::OpenDevice;
use crate::{Device, Function, Program, Runtime, Tensor, block_on};

/// Gathers from a table, and also does a product that is estimated to be huge and never runs.
const PROGRAM: &str = "
    func.func @main(%table: tensor<1x?x1xi32>, %at: tensor<1x2xi32>, %size: tensor<?x0xi8>) -> tensor<1x2x1xi32> {
      %c0 = arith.constant 0 : index
      %n = tensor.dim %size, %c0 : tensor<?x0xi8>
      %never = arith.cmpi eq, %n, %c0 : index
      %found = tosa.gather %table, %at : (tensor<1x?x1xi32>, tensor<1x2xi32>) -> tensor<1x2x1xi32>
      %r = scf.if %never -> tensor<1x2x1xi32> {
        %huge = tensor.empty(%n, %n) : tensor<?x?xi32>
        %square = linalg.matmul ins(%huge, %huge : tensor<?x?xi32>, tensor<?x?xi32>)
            outs(%huge : tensor<?x?xi32>) -> tensor<?x?xi32>
        %corner = tensor.extract %square[%c0, %c0] : tensor<?x?xi32>
        %changed = tensor.insert %corner into %found[%c0, %c0, %c0] : tensor<1x2x1xi32>
        scf.yield %changed : tensor<1x2x1xi32>
      } else {
        scf.yield %found : tensor<1x2x1xi32>
      }
      return %r : tensor<1x2x1xi32>
    }";
const HEAVY: usize = 20_000;
const LIGHT: usize = 1;

fn inputs(table: usize, weight: usize) -> Vec<HostValue> {
    let table = Tensor::new([1, table, 1], &Vec::from_iter(0..table as i32));
    [table, Tensor::new([1, 2], &[7, 3]), Tensor::new::<i8>([weight, 0], &[])]
        .map(|input| input.unwrap().into())
        .into()
}

/// The function, and the GPU if there is an adapter. Without `target`, the GPU cannot be opened.
fn load(target: Option<fn(Target) -> Target>) -> Option<(Function, Gpu)> {
    let Some(adapter) = block_on(tensel_runtime_gpu::adapters()).into_iter().next() else {
        assert!(std::env::var("TENSEL_REQUIRE_GPU").as_deref() != Ok("1"), "there is no GPU adapter");
        return None;
    };
    let (gpu, spare) = (block_on(Gpu::open(&adapter, Profile::Baseline)).unwrap(), SpareGpu::beside(1));
    let described = AdapterDescription { name: "imaginary".into(), class: AdapterClass::Discrete, ..adapter };
    spare.adapters.set(vec![described]).unwrap();
    if let Some(target) = target {
        spare
            .device
            .get_or_init(|| OpenDevice::new(AnyBackend::Gpu(gpu.with_target(target(gpu.target().clone())))));
    }
    let runtime = Runtime { spare: Some(spare.into()), ..Runtime::new(&Device::Cpu).unwrap() };
    Some((runtime.load(&Program::parse("test.mlir", PROGRAM).unwrap(), None).unwrap(), gpu))
}

/// Checks the result of a call, and tells where it ran.
fn call(function: &Function, table: usize, weight: usize) -> Choice {
    let results = function.call(&inputs(table, weight)).unwrap();
    assert_eq!(results[0].to_dense().unwrap().as_slice::<i32>().unwrap(), [7, 3]);
    function.choice()
}

fn failure(choice: &Choice) -> ErrorKind {
    let Reason::GpuFailed(error) = choice.reason() else { unreachable!("it ran on {choice}") };
    assert!(!choice.is_gpu() && choice.to_string().contains(error.message()));
    error.kind()
}

#[test]
fn each_call_is_placed_by_its_work_and_values_follow() {
    let Some((function, _)) = load(Some(|target| target)) else { return };
    assert_eq!(
        [LIGHT, HEAVY, LIGHT].map(|weight| call(&function, 10, weight).is_gpu()),
        [false, true, false]
    );

    let [light, heavy] = [LIGHT, HEAVY].map(|weight| function.upload(&inputs(10, weight)).unwrap());
    assert_eq!([&light, &heavy].map(|arguments| arguments[0].device.is_gpu), [false, true]);
    let mixed = vec![light[0].clone(), heavy[1].clone(), heavy[2].clone()];
    let results = function.run(mixed).unwrap();
    assert!(function.choice().is_gpu());
    assert_eq!(results[0].download().unwrap().to_dense().unwrap().as_slice::<i32>().unwrap(), [7, 3]);
}

#[test]
fn a_gpu_that_cannot_be_opened_is_passed_over() {
    let Some((function, _)) = load(None) else { return };
    assert_eq!(failure(&call(&function, 10, HEAVY)), ErrorKind::Device);
}

#[test]
fn a_lost_gpu_reruns_host_inputs_and_fails_its_own() {
    let Some((function, gpu)) = load(Some(|target| target)) else { return };
    let resident = function.upload(&inputs(10, HEAVY)).unwrap();
    assert!(call(&function, 10, HEAVY).is_gpu());
    gpu.wgpu_device().0.destroy();
    for _ in 0..2 {
        assert_eq!(failure(&call(&function, 10, HEAVY)), ErrorKind::Device);
    }
    assert_eq!(function.run(resident).unwrap_err().kind(), ErrorKind::Device);
}

#[test]
fn only_the_calls_that_are_past_a_limit_are_rerun() {
    let Some((function, _)) = load(Some(|target| Target { binding_bytes: 1024, ..target })) else { return };
    assert_eq!(failure(&call(&function, 100_000, HEAVY)), ErrorKind::Limit);
    assert!(call(&function, 10, HEAVY).is_gpu());
    assert_eq!(failure(&call(&function, 100_000, HEAVY)), ErrorKind::Limit);
}

#[test]
fn a_failed_check_is_not_the_fault_of_the_gpu() {
    let Some((function, _)) = load(Some(|target| target)) else { return };
    assert_eq!(function.call(&inputs(5, HEAVY)).unwrap_err().kind(), ErrorKind::Failed);
    assert!(function.choice().is_gpu());
}
