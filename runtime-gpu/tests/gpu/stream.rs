//! The order of commands, the reuse of pipelines, and failures.

use fastrand::Rng;
use pollster::block_on;
use tensel_core::ErrorKind;
use tensel_core::backend::Backend;
use tensel_core::kernel::{Kernel, Store, Usage};
use tensel_core::scalar::{BinaryOp, ScalarType};
use tensel_runtime_gpu::{Gpu, Profile, Target, wgpu};

use crate::cases::Builder;
use crate::support::{adapter, download, gpus, upload};

/// Triples each of `len` integers in place, and adds a parameter.
fn triple_and_add(len: usize) -> Kernel {
    let mut rng = Rng::with_seed(1);
    let mut b = Builder::new(&mut rng, &[len], &[]);
    let access = b.tensor(ScalarType::I32, &[0], Usage::Update);
    let (old, three, param) =
        (b.load_from(access.clone(), &[]), b.nest.body.constant(3), b.param(ScalarType::I32));
    let tripled = b.nest.body.apply(BinaryOp::Mul, &[old, three]);
    let new = b.nest.body.apply(BinaryOp::Add, &[tripled, param]);
    b.nest.stores.push(Store::new(access, new));
    b.finish().kernel
}

fn own_device() -> Option<Gpu> {
    Some(block_on(Gpu::open(&adapter()?, Profile::Baseline)).unwrap())
}

/// Launches `triple_and_add` with each of `0..launches`, and checks the result.
fn launch_in_turn(gpu: &mut Gpu, launches: i32) {
    let (buffer, mut kernel) =
        (upload(gpu, &[0; 4]), gpu.prepare(&triple_and_add(1), &[None], "step").unwrap());
    (0..launches).for_each(|param| gpu.launch(&mut kernel, &[&buffer], &[param.into()]).unwrap());
    let expected = (0..launches).fold(0_i32, |old, param| old.wrapping_mul(3).wrapping_add(param));
    assert_eq!(download(gpu, &buffer, 4), expected.to_le_bytes());
}

#[test]
fn each_launch_has_its_own_parameters_on_any_thread() {
    let Some([gpu, _]) = gpus() else { return };
    std::thread::scope(|scope| {
        for launches in [1, 2, 30, 30, 100, 300, 500, 5000] {
            let mut stream = gpu.clone();
            scope.spawn(move || launch_in_turn(&mut stream, launches));
        }
    });
}

#[test]
fn a_warm_launch_only_submits() {
    let Some(mut gpu) = own_device() else { return };
    let (buffer, mut kernel) =
        (upload(&mut gpu, &[0; 4]), gpu.prepare(&triple_and_add(1), &[None], "step").unwrap());
    let requests = [(); 3].map(|()| {
        (0..10).for_each(|param| gpu.launch(&mut kernel, &[&buffer], &[param.into()]).unwrap());
        gpu.submit().unwrap();
        gpu.request_count()
    });
    assert_eq!([requests[1] - requests[0], requests[2] - requests[1]], [1, 1]);
}

#[test]
fn staging_memory_is_not_reused_before_the_device_has_read_it() {
    let Some([mut gpu, _]) = gpus() else { return };
    let contents = |turn: usize| vec![turn as u8; 4 << (turn % 18)];
    let buffers = (0..100).map(|turn| {
        let buffer = upload(&mut gpu, &contents(turn));
        (turn % 3 == 0).then(|| gpu.submit().unwrap());
        buffer
    });
    for (turn, buffer) in buffers.collect::<Vec<_>>().iter().enumerate() {
        assert!(download(&mut gpu, buffer, contents(turn).len()) == contents(turn));
    }
}

#[test]
fn a_write_comes_after_the_launches_before_it() {
    let Some([mut gpu, _]) = gpus() else { return };
    let (buffer, mut kernel) =
        (upload(&mut gpu, &[0; 8]), gpu.prepare(&triple_and_add(2), &[None], "step").unwrap());
    gpu.launch(&mut kernel, &[&buffer], &[1.into()]).unwrap();
    gpu.write(&buffer, 4, &[10, 0, 0, 0]).unwrap();
    gpu.launch(&mut kernel, &[&buffer], &[2.into()]).unwrap();
    assert_eq!(download(&mut gpu, &buffer, 8), [5, 0, 0, 0, 32, 0, 0, 0]);
}

#[test]
fn reads_and_writes_take_any_range() {
    let Some([_, mut gpu]) = gpus() else { return };
    let (mut rng, mut expected) = (Rng::with_seed(1), vec![0; 23]);
    let buffer = upload(&mut gpu, &expected);
    for _ in 0..200 {
        let [write, read] = [(); 2].map(|()| {
            let start = rng.usize(..=expected.len());
            start..rng.usize(start..=expected.len())
        });
        rng.fill(&mut expected[write.clone()]);
        gpu.write(&buffer, write.start, &expected[write]).unwrap();
        let mut got = vec![0; read.len()];
        block_on(gpu.read(&buffer, read.start, &mut got)).unwrap();
        assert_eq!(got, expected[read]);
    }
    gpu.allocate(0).unwrap();
}

#[test]
fn a_thousand_lengths_share_a_few_pipelines() {
    let Some(mut gpu) = own_device() else { return };
    for len in 1..=1000 {
        gpu.clone()
            .prepare(&Kernel { dynamic: true, ..triple_and_add(len) }, &[None], &format!("line {len}"))
            .unwrap();
    }
    assert!(gpu.pipeline_count() <= 8, "{} pipelines", gpu.pipeline_count());
    launch_in_turn(&mut gpu, 3);
}

#[test]
fn a_profile_lists_each_dispatch() {
    let Some([mut gpu, mut baseline]) = gpus() else { return };
    assert_eq!(baseline.start_profile().unwrap_err().kind(), ErrorKind::Unsupported);
    if gpu.wgpu_device().0.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
        gpu.start_profile().unwrap();
        (0..2).for_each(|_| launch_in_turn(&mut gpu, 2));
        let times = block_on(gpu.finish_profile()).unwrap();
        assert_eq!(times.iter().map(|time| &*time.label).collect::<Vec<_>>(), ["step (map)"; 4]);
    }
}

#[test]
fn a_label_stays_in_its_comment() {
    let Some([gpu, _]) = gpus() else { return };
    let shaders = gpu.shaders(&triple_and_add(8), "a\nfn b() {}\u{2028}\0c").unwrap();
    assert_eq!(shaders[0].1.lines().next(), Some("// a fn b() {}  c"));
}

#[test]
fn a_lost_device_is_an_error() {
    let Some(mut gpu) = own_device() else { return };
    let (buffer, mut kernel) =
        (upload(&mut gpu, &[1; 4]), gpu.prepare(&triple_and_add(1), &[None], "step").unwrap());
    gpu.launch(&mut kernel, &[&buffer], &[1.into()]).unwrap();
    gpu.wgpu_device().0.destroy();
    for _ in 0..2 {
        assert_eq!(block_on(gpu.read(&buffer, 0, &mut [0; 4])).unwrap_err().kind(), ErrorKind::Device);
        assert_eq!(block_on(gpu.finish()).unwrap_err().kind(), ErrorKind::Device);
        let written = gpu.write(&buffer, 0, &[1; 4]).and_then(|()| block_on(gpu.finish()));
        assert_eq!(written.unwrap_err().kind(), ErrorKind::Device);
    }
}

#[test]
fn a_shader_that_the_device_refuses_is_an_error() {
    let Some([_, baseline]) = gpus() else { return };
    let mut gpu = baseline.with_target(Target { has_i64: true, ..baseline.target().clone() });
    let mut rng = Rng::with_seed(1);
    let mut b = Builder::new(&mut rng, &[], &[]);
    let terms = [(); 2].map(|()| b.param(ScalarType::I64));
    let sum = b.nest.body.apply(BinaryOp::Add, &terms);
    b.result(sum);
    let case = b.finish();
    let (buffer, mut kernel) =
        (gpu.allocate(8).unwrap(), gpu.prepare(&case.kernel, &[None], "wide sum").unwrap());
    gpu.launch(&mut kernel, &[&buffer], &case.params).unwrap();
    assert!(gpu.submit().unwrap_err().message().starts_with("wide sum"));
    assert!(block_on(gpu.read(&buffer, 0, &mut [0; 8])).is_err() && block_on(gpu.finish()).is_err());
    launch_in_turn(&mut gpu, 3);
}

#[test]
fn the_caller_polls_its_own_device() {
    let Some(owner) = own_device() else { return };
    let (device, queue) = owner.wgpu_device();
    std::thread::scope(|scope| {
        let work = scope.spawn(|| launch_in_turn(&mut Gpu::from_device(device.clone(), queue.clone()), 10));
        while !work.is_finished() {
            device.poll(wgpu::PollType::Poll).unwrap();
            std::thread::yield_now();
        }
    });
}
