//! The text of a few shaders of each kind, so that a change to the generator shows in review.

#![allow(clippy::unwrap_used, reason = "helpers of tests may fail as tests do")]

#[expect(dead_code, reason = "the random kernels are for other tests")]
mod cases;

use cases::{Builder, Case, image, segments};
use fastrand::Rng;
use tensel_codegen_wgsl::{AdapterClass, Step, Target, generate};
use tensel_core::body::NodeId;
use tensel_core::kernel::Step::Combine;
use tensel_core::scalar::BinaryOp::{self, Add, Div, Max, Mul, Sub};
use tensel_core::scalar::ScalarType::{F32, I8};
use tensel_core::scalar::{Scalar, UnaryOp};

fn shaders(case: &Case) -> String {
    let target = Target { subgroup_size: 32, ..Target::baseline(AdapterClass::Discrete) };
    let texts = generate(&case.kernel, &target).unwrap().steps.into_iter().map(|step| match step {
        Step::Dispatch(dispatch) => {
            format!("// {} {:?}\n{}", dispatch.name, dispatch.workgroups, dispatch.wgsl)
        }
        copy => format!("// {copy:?}\n"),
    });
    texts.collect::<Vec<_>>().join("\n")
}

fn fold(b: &mut Builder, stage: usize, op: BinaryOp, term: NodeId) -> NodeId {
    let init = b.nest.body.constant(op.identity(F32).unwrap());
    b.fold(stage, Combine(op), init, term)
}

fn sum_of_products(mut b: Builder, factors: [NodeId; 2]) -> String {
    let product = b.nest.body.apply(Mul, &factors);
    let sum = fold(&mut b, 0, Add, product);
    b.result(sum);
    shaders(&b.finish())
}

#[test]
fn packs() {
    for (name, ty, extents) in [("pack_f32", F32, [4, 32, 16, 1]), ("pack_i8", I8, [4, 8, 16, 16])] {
        let mut rng = Rng::with_seed(1);
        let mut b = Builder::new(&mut rng, &extents, &[]);
        let value = b.load(ty, &[0, 2, 1, 3]);
        b.result(value);
        insta::assert_snapshot!(name, shaders(&b.finish()));
    }
}

#[test]
fn dynamic_bias() {
    let mut rng = Rng::with_seed(1);
    let mut b = Builder::new(&mut rng, &[10, 64], &[]);
    let terms = [b.load(F32, &[0, 1]), b.load(F32, &[1])];
    let sum = b.nest.body.apply(Add, &terms);
    b.result(sum);
    let mut case = b.finish();
    case.kernel.dynamic = true;
    insta::assert_snapshot!(shaders(&case));
}

#[test]
fn max_pool() {
    let mut rng = Rng::with_seed(1);
    let mut b = Builder::new(&mut rng, &[8, 8, 16], &[2, 2]);
    let pixel = image(&mut b, F32, 2, Scalar::from(f32::NEG_INFINITY));
    let greatest = fold(&mut b, 0, Max, pixel);
    b.result(greatest);
    insta::assert_snapshot!(shaders(&b.finish()));
}

#[test]
fn softmax() {
    let mut rng = Rng::with_seed(1);
    let mut b = Builder::new(&mut rng, &[64, 32], &[]);
    b.nest.outer = 1;
    let value = b.load(F32, &[0, 1]);
    let greatest = fold(&mut b, 0, Max, value);
    let shifted = b.nest.body.apply(Sub, &[value, greatest]);
    let power = b.nest.body.apply(UnaryOp::Exp, &[shifted]);
    let sum = fold(&mut b, 1, Add, power);
    let share = b.nest.body.apply(Div, &[power, sum]);
    b.store(share, &[0, 1]);
    insta::assert_snapshot!(shaders(&b.finish()));
}

#[test]
fn matmul() {
    let mut rng = Rng::with_seed(1);
    let mut b = Builder::new(&mut rng, &[64, 64], &[64]);
    let factors = [b.load(F32, &[0, 2]), b.load(F32, &[2, 1])];
    insta::assert_snapshot!(sum_of_products(b, factors));
}

#[test]
fn sparse_matrix_times_vector() {
    let mut rng = Rng::with_seed(1);
    let mut b = segments(&mut rng, &[100; 1000], &[], &[]);
    let factors = [b.load(F32, &[1]), b.gather(F32, 1000, 1, &[])];
    insta::assert_snapshot!(sum_of_products(b, factors));
}
