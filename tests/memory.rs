//! What calls allocate. The count is the whole process's, so this file has one test.

mod common;

use std::alloc::System;

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tensel::{Program, Result, Runtime, View, ViewMut};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const ROW_SUMS: &str = "
    func.func @main(%a: tensor<?x?xf32>) -> tensor<?x1xf32> {
      %squares = arith.mulf %a, %a : tensor<?x?xf32>
      %r = tosa.reduce_sum %squares {axis = 1 : i32} : (tensor<?x?xf32>) -> tensor<?x1xf32>
      return %r : tensor<?x1xf32>
    }";

fn held() -> isize {
    let stats = HEAP.stats();
    stats.bytes_allocated as isize - stats.bytes_deallocated as isize
}

fn a_hundred_thousand_calls_hold_memory_flat(runtime: &Runtime) -> Result<()> {
    let function = runtime.load(&Program::parse("sums.mlir", ROW_SUMS)?, None)?;
    let numbers = [2.0_f32; 64];
    let calls = |count: usize| {
        (0..count).try_for_each(|call| {
            let (rows, mut sums) = (1 + call % 16, [0.0_f32; 16]);
            let (from, to) = ([rows, 4], [rows, 1]);
            function.call_into(
                &[View::new(&from, &numbers[..4 * rows])?],
                &mut [ViewMut::new(&to, &mut sums[..rows])?],
            )?;
            assert_eq!(sums[..rows], [16.0; 16][..rows]);
            Result::<()>::Ok(())
        })
    };
    calls(1000)?;
    let before = held();
    calls(100_000)?;
    assert!(held() - before < 50_000, "{runtime} grew by {} bytes", held() - before);
    Ok(())
}

#[cfg(feature = "cpu")]
fn the_cpu_copies_no_slice() -> Result<()> {
    let function = Runtime::new(&tensel::Device::Cpu)?.load(&Program::parse("sums.mlir", ROW_SUMS)?, None)?;
    let (rows, columns) = (2_000_003, 5);
    let (numbers, mut sums) = (vec![2.0_f32; rows * columns], vec![0.0_f32; rows]);
    let before = HEAP.stats().bytes_allocated;
    function
        .call_into(&[View::new(&[rows, columns], &numbers)?], &mut [ViewMut::new(&[rows, 1], &mut sums)?])?;
    // Each thread gets some scratch memory.
    let scratch = std::thread::available_parallelism().map_or(1, usize::from) << 19;
    assert!(HEAP.stats().bytes_allocated - before < scratch.max(4 * rows));
    assert!(sums.iter().all(|&sum| sum == 20.0));
    Ok(())
}

#[test]
fn calls_neither_leak_nor_copy() -> Result<()> {
    #[cfg(feature = "cpu")]
    the_cpu_copies_no_slice()?;
    // The last two runtimes share all their code for memory.
    common::runtimes().iter().take(3).try_for_each(a_hundred_thousand_calls_hold_memory_flat)
}
