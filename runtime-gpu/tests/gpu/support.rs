//! Opens the adapter, and runs a case beside the reference evaluator.

use std::io::Write;
use std::sync::{LazyLock, Mutex};

use pollster::block_on;
use tensel_core::backend::Backend;
use tensel_core::reference::evaluate;
use tensel_core::scalar::Scalar;
use tensel_runtime_gpu::{AdapterDescription, Buffer, Gpu, Profile, adapters};

use crate::cases::Case;

/// The best adapter, if there is one.
pub fn adapter() -> Option<AdapterDescription> {
    let found = block_on(adapters()).into_iter().next();
    if found.is_none() {
        assert!(std::env::var("TENSEL_REQUIRE_GPU").as_deref() != Ok("1"), "there is no GPU adapter");
        // Not `eprintln!`, whose output a passing test would swallow.
        std::io::stderr().write_all(b"SKIPPED: this test needs a GPU adapter, and there is none\n").unwrap();
    }
    found
}

/// A stream with the full profile, then one with the baseline.
pub fn gpus() -> Option<[Gpu; 2]> {
    static OPENED: LazyLock<Mutex<Option<[Gpu; 2]>>> = LazyLock::new(Mutex::default);
    let adapter = adapter()?;
    let open =
        || [Profile::Full, Profile::Baseline].map(|profile| block_on(Gpu::open(&adapter, profile)).unwrap());
    Some(OPENED.lock().unwrap().get_or_insert_with(open).clone())
}

pub fn upload(gpu: &mut Gpu, bytes: &[u8]) -> Buffer {
    let buffer = gpu.allocate(bytes.len()).unwrap();
    gpu.write(&buffer, 0, bytes).unwrap();
    buffer
}

pub fn download(gpu: &mut Gpu, buffer: &Buffer, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    block_on(gpu.read(buffer, 0, &mut bytes)).unwrap();
    bytes
}

/// The bytes of every operand after a launch, and the trap that fired.
pub fn run(gpu: &mut Gpu, case: &Case, label: &str) -> (Vec<Vec<u8>>, Option<u32>) {
    let buffers: Vec<Buffer> = case.buffers.iter().map(|bytes| upload(gpu, bytes)).collect();
    let launched = gpu.prepare(&case.kernel, &vec![None; buffers.len()], label).and_then(|mut kernel| {
        gpu.launch(&mut kernel, &buffers.iter().collect::<Vec<_>>(), &case.params)?;
        block_on(gpu.finish())
    });
    let trap = launched.unwrap_or_else(|error| panic!("{label}: {error}"));
    (
        buffers.iter().zip(&case.buffers).map(|(buffer, bytes)| download(gpu, buffer, bytes.len())).collect(),
        trap,
    )
}

/// Whether two results are the same number. All NaNs are, and so are the zeros.
pub fn same(got: Scalar, expected: Scalar) -> bool {
    let (a, b) = (got.as_f64(), expected.as_f64());
    got == expected || (got.ty().is_float() && (a == b || (a.is_nan() && b.is_nan())))
}

/// Runs `case` on each stream. `accepts` gets an operand, an index, the element there and the reference's.
pub fn check_with(
    gpus: &mut [Gpu],
    case: &Case,
    label: &str,
    accepts: impl Fn(usize, usize, Scalar, Scalar) -> bool,
) {
    let mut expected = case.buffers.clone();
    let expected_trap = evaluate(&case.kernel, &mut expected, &case.params);
    for gpu in gpus {
        let (got, trap) = run(gpu, case, label);
        assert_eq!(trap, expected_trap, "{label}: the trap");
        for (number, operand) in
            case.kernel.operands.iter().enumerate().filter(|(n, _)| got[*n] != expected[*n])
        {
            for index in 0..operand.len {
                let [got, expected] =
                    [&got, &expected].map(|buffers| Scalar::read(operand.ty, &buffers[number], index));
                let context = || format!("{label}: operand {number} at {index}, with {:?}", gpu.target());
                assert!(
                    accepts(number, index, got, expected),
                    "{}: got {got:?}, not {expected:?}",
                    context()
                );
            }
        }
    }
}

pub fn check(gpus: &mut [Gpu], case: &Case, label: &str) {
    check_with(gpus, case, label, |_, _, got, expected| same(got, expected));
}
