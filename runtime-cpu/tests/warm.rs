//! A warm call allocates nothing. The count is the whole process's, so this file has one test.

use std::alloc::System;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use pollster::block_on;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tensel_core::host::{HostValue, Split, View};
use tensel_core::mlir::{Module, Type};
use tensel_core::plan::{Console, Executor, Loaded, Options, Parts, Plan};
use tensel_core::{Result, error};
use tensel_runtime_cpu::Cpu;

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

struct Silent;

impl Console for Silent {
    fn print(&mut self, _: &str) -> Result<()> {
        Ok(())
    }

    fn read(&mut self, _: i64, _: &Type) -> Result<HostValue> {
        Err(error!(Input, "there are no files"))
    }
}

/// Waking a helper would allocate its job, so this also shows that small kernels wake none.
#[test]
fn a_warm_call_allocates_nothing() -> Result<()> {
    let module = Module::parse("warm.mlir", include_str!("warm.mlir").into())?;
    let types = module.entry(None)?.region(0)?.arguments.iter().map(|&value| module.type_of(value).clone());
    let plan =
        Arc::new(Plan::compile(&module, module.entry(None)?, &Vec::from_iter(types), Options::default())?);
    let (mut cpu, mut arguments) = (Cpu::new(), Parts::default());
    for (shape, ty) in [vec![1, 8, 8, 16], vec![16, 16]].into_iter().zip(&plan.signature()[0]) {
        let elements = Vec::from_iter((0..shape.iter().product()).map(|index: usize| (index % 3) as f32));
        Split::new(View::new(&shape, &elements)?, ty)?.upload(&mut cpu, &mut arguments)?;
    }
    let mut executor = Executor::new(&block_on(Loaded::new(plan, cpu.clone(), &mut Silent))?, cpu);
    let mut allocations = || {
        let arguments = arguments.clone();
        let before = HEAP.stats();
        // The CPU never makes a call wait, and `block_on` would allocate.
        let call = pin!(executor.call(arguments, &mut Silent)).poll(&mut Context::from_waker(Waker::noop()));
        assert!(matches!(call, Poll::Ready(Ok(_))));
        let change = HEAP.stats() - before;
        change.allocations + change.reallocations
    };
    // The threads of a pool that has just been made allocate as they start.
    rayon::broadcast(|_| ());
    let counts = Vec::from_iter((0..20).map(|_| allocations()));
    assert!(counts[0] > 0 && counts[10..] == [0; 10], "{counts:?}");
    Ok(())
}
