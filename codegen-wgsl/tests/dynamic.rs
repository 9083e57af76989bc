//! A dynamic kernel's lengths are data, so a thousand of them need only a few shaders.

#![allow(clippy::unwrap_used, reason = "helpers of tests may fail as tests do")]

#[expect(dead_code, reason = "the random kernels are for other tests")]
mod cases;

use std::collections::HashSet;

use cases::Builder;
use fastrand::Rng;
use tensel_codegen_wgsl::{AdapterClass, Step, Target, generate};
use tensel_core::body::NodeId;
use tensel_core::kernel::Step::Combine;
use tensel_core::scalar::BinaryOp::{Add, Mul};
use tensel_core::scalar::ScalarType::F32;

/// How many shaders a kernel needs as the loop `varied` takes a thousand lengths.
fn shader_count(extents: &[usize], outer: usize, varied: usize, term: fn(&mut Builder) -> NodeId) -> usize {
    let (target, mut shaders) = (Target::baseline(AdapterClass::Discrete), HashSet::new());
    for len in 1..=1000 {
        let (mut rng, mut extents) = (Rng::with_seed(1), extents.to_vec());
        extents[varied] = len;
        let mut b = Builder::new(&mut rng, &extents[..outer], &extents[outer..]);
        let mut value = term(&mut b);
        if outer < extents.len() {
            let zero = b.nest.body.constant(0.0);
            value = b.fold(0, Combine(Add), zero, value);
        }
        b.result(value);
        let mut kernel = b.finish().kernel;
        kernel.dynamic = true;
        shaders.extend(generate(&kernel, &target).unwrap().steps.into_iter().filter_map(|step| match step {
            Step::Dispatch(dispatch) => Some(dispatch.wgsl),
            Step::Copy { .. } => None,
        }));
    }
    shaders.len()
}

#[test]
fn a_thousand_lengths_share_a_few_shaders() {
    let product = |b: &mut Builder| {
        let factors = [b.load(F32, &[0, 2]), b.load(F32, &[2, 1])];
        b.nest.body.apply(Mul, &factors)
    };
    let counts = [
        ("broadcast", shader_count(&[5, 0], 2, 1, |b| b.load(F32, &[1]))),
        ("transpose", shader_count(&[48, 0], 2, 1, |b| b.load(F32, &[1, 0]))),
        ("row sums", shader_count(&[5, 0], 1, 1, |b| b.load(F32, &[0, 1]))),
        ("column sums", shader_count(&[48, 0], 1, 1, |b| b.load(F32, &[1, 0]))),
        ("rows of a product", shader_count(&[0, 48, 20], 2, 0, product)),
        ("depth of a product", shader_count(&[48, 20, 0], 2, 2, product)),
    ];
    assert!(counts.iter().all(|(_, count)| *count <= 16), "{counts:?}");
}
