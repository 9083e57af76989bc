//! What the library promises beyond right results: reuse, threads, and large programs and data.

mod common;

use std::fmt::Write;

use tensel::{Entries, HostValue, Program, Result, Tensor};

const ROW_SUMS: &str = "
    func.func @main(%a: tensor<?x3xi32>, %start: tensor<?xi32>) -> tensor<?xi32> {
      %squares = arith.muli %a, %a : tensor<?x3xi32>
      %r = linalg.reduce { arith.addi } ins(%squares : tensor<?x3xi32>) outs(%start : tensor<?xi32>) dimensions = [1]
      return %r : tensor<?xi32>
    }";

fn filled(shape: &[usize], value: i32) -> Result<HostValue> {
    Tensor::new(shape, &vec![value; shape.iter().product()]).map(HostValue::from)
}

/// Handles may be shared between threads, and futures may move between them.
const _: fn(&tensel::Runtime, &Program, &tensel::Function, &tensel::DeviceValue) =
    |runtime, program, function, value| {
        fn is_shared<T: Send + Sync>() {}
        fn is_sent(_: impl Send) {}
        is_shared::<(
            tensel::Runtime,
            Program,
            tensel::Function,
            tensel::DeviceValue,
            tensel::Choice,
            tensel::Error,
        )>();
        #[cfg(feature = "gpu")]
        is_shared::<tensel::Prepared>();
        is_sent((tensel::Runtime::new_async(&tensel::Device::Auto), runtime.load_async(program, None)));
        is_sent((function.call_async(&[]), function.upload_async(&[]), function.run_async(Vec::new())));
        is_sent((function.wait_async(), value.download_async()));
    };

#[test]
fn a_thousand_lengths_share_a_few_pipelines() -> Result<()> {
    // A device of its own, so that other tests' pipelines are not counted.
    let has_gpu = common::runtimes().iter().any(|runtime| runtime.is_gpu());
    let runtime =
        tensel::Runtime::new(if has_gpu { &tensel::Device::Gpu } else { &tensel::Device::Reference })?;
    let function = runtime.load(&Program::parse("sums.mlir", ROW_SUMS)?, None)?;
    for len in 0..1000 {
        assert_eq!(function.call(&[filled(&[len, 3], 2)?, filled(&[len], 1)?])?, [filled(&[len], 13)?]);
    }
    assert!(runtime.pipeline_count() <= 12, "{} pipelines", runtime.pipeline_count());
    Ok(())
}

#[test]
fn threads_share_one_function_and_chain_its_results() -> Result<()> {
    for runtime in common::runtimes() {
        let function = &runtime.load(&Program::parse("sums.mlir", ROW_SUMS)?, None)?;
        let work = |thread: i32| {
            let mut arguments = function.upload(&[filled(&[500, 3], thread)?, filled(&[500], 0)?])?;
            for _ in 0..20 {
                arguments[1] = function.run(arguments.clone())?.remove(0);
            }
            assert_eq!(arguments[1].download()?, filled(&[500], 60 * thread * thread)?, "{runtime}");
            Result::<()>::Ok(())
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..8).map(|thread| scope.spawn(move || work(thread))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().unwrap())
        })?;
    }
    Ok(())
}

#[test]
fn a_chain_of_fifty_thousand_ops_needs_no_deep_stack() -> Result<()> {
    let mut text = "func.func @main(%t0: tensor<2xi32>, %s0: i32) -> (tensor<2xi32>, i32) {\n".to_owned();
    for n in 0..25_000 {
        writeln!(
            text,
            "%t{} = arith.addi %t{n}, %t0 : tensor<2xi32>\n%s{0} = arith.addi %s{n}, %s0 : i32",
            n + 1
        )
        .unwrap();
    }
    let program = Program::parse("chain.mlir", text + "return %t25000, %s25000 : tensor<2xi32>, i32 }")?;
    let results = common::runtimes()[0].load(&program, None)?.call(&[filled(&[2], 2)?, filled(&[], 3)?])?;
    assert_eq!(results, [filled(&[2], 50_002)?, filled(&[], 75_003)?]);
    Ok(())
}

#[test]
fn a_long_scalar_loop_runs_on_the_host() -> Result<()> {
    let program = Program::parse(
        "scan.mlir",
        "
        func.func @main(%a: tensor<200001xi32>) -> tensor<200001xi32> {
          %one = arith.constant 1 : index
          %end = arith.constant 200001 : index
          %r = scf.for %i = %one to %end step %one iter_args(%t = %a) -> tensor<200001xi32> {
            %before = arith.subi %i, %one : index
            %x = tensor.extract %t[%before] : tensor<200001xi32>
            %y = tensor.extract %t[%i] : tensor<200001xi32>
            %sum = arith.addi %x, %y : i32
            %next = tensor.insert %sum into %t[%i] : tensor<200001xi32>
            scf.yield %next : tensor<200001xi32>
          }
          return %r : tensor<200001xi32>
        }",
    )?;
    assert_eq!(program.stats(None, &[])?.dispatches, 0);
    let expected = Tensor::new([200_001], &Vec::from_iter(1..=200_001_i32))?;
    for runtime in common::runtimes() {
        assert_eq!(
            runtime.load(&program, None)?.call(&[filled(&[200_001], 1)?])?,
            [expected.clone().into()],
            "{runtime}"
        );
    }
    Ok(())
}

#[test]
fn one_very_long_row_among_empty_ones_sums_exactly() -> Result<()> {
    const ENTRIES: usize = 400_000;
    let program = Program::parse(
        "rows.mlir",
        "
        !csr = tensor<?x?xf32, #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : compressed) }>>
        func.func @main(%a: !csr, %zeros: tensor<?xf32>) -> tensor<?xf32> {
          %r = linalg.reduce { arith.addf } ins(%a : !csr) outs(%zeros : tensor<?xf32>) dimensions = [1]
          return %r : tensor<?xf32>
        }",
    )?;
    let coordinates = vec![vec![2; ENTRIES], (0..ENTRIES as u32).collect()];
    let matrix = Entries {
        shape: vec![5, ENTRIES],
        coordinates,
        values: Tensor::new([ENTRIES], &vec![1.0_f32; ENTRIES])?,
    };
    let inputs = [matrix.into(), Tensor::new([5], &[0.0_f32; 5])?.into()];
    for runtime in common::runtimes() {
        let sums = runtime.load(&program, None)?.call(&inputs)?;
        assert_eq!(sums[0].to_dense()?.as_slice::<f32>()?, [0.0, 0.0, ENTRIES as f32, 0.0, 0.0], "{runtime}");
    }
    Ok(())
}

#[cfg(feature = "cpu")]
#[test]
fn a_deep_product_keeps_its_small_terms() -> Result<()> {
    const DEPTH: usize = 200_000;
    let program = Program::parse(
        "deep.mlir",
        "
        func.func @main(%a: tensor<32x?xf32>, %b: tensor<?x32xf32>) -> tensor<32x32xf32> {
          %zeros = arith.constant dense<0.0> : tensor<32x32xf32>
          %r = linalg.matmul ins(%a, %b : tensor<32x?xf32>, tensor<?x32xf32>) outs(%zeros : tensor<32x32xf32>) -> tensor<32x32xf32>
          return %r : tensor<32x32xf32>
        }",
    )?;
    let inputs = [([32, DEPTH], 0.1_f32), ([DEPTH, 32], 1.0)]
        .map(|(shape, value)| Tensor::new(shape, &vec![value; 32 * DEPTH]).unwrap().into());
    let product = tensel::Runtime::new(&tensel::Device::Cpu)?.load(&program, None)?.call(&inputs)?;
    // Adding them one by one in `f32` is off by 40.
    assert!(product[0].to_dense()?.as_slice::<f32>()?.iter().all(|sum| (sum - 20_000.0).abs() < 4.0));
    Ok(())
}
