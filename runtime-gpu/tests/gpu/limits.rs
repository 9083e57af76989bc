//! Work that is past the real limits of WebGPU's baseline, or of lavapipe's loops.

use fastrand::Rng;
use tensel_core::ErrorKind;
use tensel_core::backend::Backend;
use tensel_core::kernel::{Access, Step, Usage};
use tensel_core::scalar::ScalarType::{F32, I8, I32};
use tensel_core::scalar::{BinaryOp, Scalar};
use tensel_runtime_gpu::Target;

use crate::cases::{Builder, image, ordered_folds, segments};
use crate::support::{check, gpus, run};

fn store_sum(mut b: Builder, term: tensel_core::body::NodeId) -> crate::cases::Case {
    let zero = b.nest.body.constant(Scalar::zero(b.nest.body[term].ty));
    let sum = b.fold(0, Step::Combine(BinaryOp::Add), zero, term);
    b.result(sum);
    b.finish()
}

#[test]
fn long_folds() {
    let Some(mut gpus) = gpus() else { return };
    let rng = &mut Rng::with_seed(1);

    let mut b = Builder::new(rng, &[], &[20_000_003]);
    let term = b.load(I8, &[0]);
    check(&mut gpus, &store_sum(b, term), "a sum of 20 million");

    let mut b = Builder::new(rng, &[3, 5], &[300_000]);
    let factors = [b.load(F32, &[0, 2]), b.load(F32, &[2, 1])];
    let term = b.nest.body.apply(BinaryOp::Mul, &factors);
    check(&mut gpus, &store_sum(b, term), "a product 300,000 deep");

    let mut b = Builder::new(rng, &[2, 2, 4], &[400, 400]);
    let term = image(&mut b, F32, 2, Scalar::zero(F32));
    check(&mut gpus, &store_sum(b, term), "a window of 400 by 400");

    for is_ordered in [false, true] {
        let mut b = segments(rng, &[0, 0, 400_000, 0, 3, 0], &[], &[]);
        let term = b.load(I32, &[1]);
        if is_ordered {
            ordered_folds(&mut b, term);
        }
        check(&mut gpus, &store_sum(b, term), "a row of 400,000 entries");
    }
}

#[test]
fn a_transpose_larger_than_a_binding() {
    let Some([_, mut baseline]) = gpus() else { return };
    let ([rows, columns], rng) = ([5800_usize, 5804], &mut Rng::with_seed(1));
    let mut b = Builder::new(rng, &[columns, rows], &[]);
    let [from, to] = [Usage::Read, Usage::Write].map(|usage| b.random_operand(I32, 1, usage));
    let value = b.load_from(Access::plain(from, b.affine(0, &[(0, 1), (1, columns as i64)])), &[]);
    let to = Access::plain(to, b.affine(0, &[(0, rows as i64), (1, 1)]));
    b.nest.stores.push(tensel_core::kernel::Store::new(to, value));
    let mut case = b.finish();
    case.kernel.operands.iter_mut().for_each(|operand| operand.len = rows * columns);
    case.buffers = vec![bytemuck::cast_slice(&(0..(rows * columns) as u32).collect::<Vec<_>>()).to_vec(); 2];
    assert!(case.buffers[0].len() > baseline.target().binding_bytes);

    let got: Vec<u32> = bytemuck::pod_collect_to_vec(&run(&mut baseline, &case, "transpose").0[1]);
    assert!(got.iter().enumerate().all(|(at, &value)| value as usize == at % rows * columns + at / rows));
}

#[test]
fn what_cannot_fit_is_refused_with_its_size() {
    let Some([_, mut baseline]) = gpus() else { return };
    let error = baseline.allocate(300_000_000).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Limit);
    assert!(error.message().contains("300000000") && error.message().contains("268435456"), "{error}");

    let mut small = baseline.with_target(Target { binding_bytes: 256, ..baseline.target().clone() });
    let mut rng = Rng::with_seed(1);
    let mut b = Builder::new(&mut rng, &[64], &[]);
    let value = b.gather(F32, 10_000, 0, &[]);
    b.result(value);
    let kernel = b.finish().kernel;
    let error = small.prepare(&kernel, &[None; 3], "gather").err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Limit);
    assert!(error.message().contains("8 buffers of 256 bytes"), "{error}");
}
