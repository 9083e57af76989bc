//! Every shader of `tests/programs` passes through the compilers of every back end. It needs no adapter.

#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests may fail as tests do")]

#[path = "../codegen-wgsl/tests/compilers/mod.rs"]
mod compilers;

use std::collections::HashSet;
use std::sync::Arc;

use tensel_core::backend::Backend;
use tensel_core::host::HostValue;
use tensel_core::kernel::Kernel;
use tensel_core::mlir::{Module, Type};
use tensel_core::plan::{Console, Executor, Loaded, Options, Parts, Plan};
use tensel_core::reference::Reference;
use tensel_core::scalar::Scalar;
use tensel_core::{Result, bail};

type Buffer = <Reference as Backend>::Buffer;

/// Runs a program to collect its kernels, since some have sizes that follow from the data.
struct Collector<'a>(Reference, &'a mut HashSet<Kernel>);

impl Backend for Collector<'_> {
    type Buffer = Buffer;
    type Prepared = Kernel;

    fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        self.0.allocate(bytes)
    }

    fn write(&mut self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        self.0.write(buffer, offset, bytes)
    }

    async fn read(&mut self, buffer: &Buffer, offset: usize, into: &mut [u8]) -> Result<()> {
        self.0.read(buffer, offset, into).await
    }

    fn prepare(&mut self, kernel: &Kernel, _: &[Option<&Buffer>], _: &str) -> Result<Kernel> {
        self.1.insert(kernel.clone());
        Ok(kernel.clone())
    }

    fn launch(&mut self, kernel: &mut Kernel, buffers: &[&Buffer], params: &[Scalar]) -> Result<()> {
        self.0.launch(kernel, buffers, params)
    }

    fn submit(&mut self) -> Result<()> {
        Ok(())
    }

    async fn finish(&mut self) -> Result<Option<u32>> {
        self.0.finish().await
    }
}

struct Silence;

impl Console for Silence {
    fn print(&mut self, _: &str) -> Result<()> {
        Ok(())
    }

    fn read(&mut self, _: i64, _: &Type) -> Result<HostValue> {
        bail!(Input, "there are no files")
    }
}

async fn collect(case: &str, kernels: &mut HashSet<Kernel>) -> Result<()> {
    let module = Module::parse("case.mlir", case.into())?;
    let (function, options) = (module.entry(None)?, Options { row_kernels: false, ..Options::default() });
    let (mut types, mut arguments) = (function.signature()?[0].clone(), Parts::default());
    let inputs = case.lines().filter_map(|line| line.strip_prefix("// input: "));
    for (input, ty) in inputs.zip(&mut types) {
        let input = tensel::files::literal(input, 0)?;
        if *ty == Type::Shape {
            *ty = Type::TosaShape(input.len());
        }
        tensel_core::host::Split::new((&input).into(), ty)?
            .upload(&mut Reference::default(), &mut arguments)?;
    }
    let plan = Arc::new(Plan::compile(&module, function, &types, options)?);
    let loaded = Loaded::new(plan, Collector(Reference::default(), kernels), &mut Silence).await?;
    let mut executor = Executor::new(&loaded, Collector(Reference::default(), kernels));
    executor.call(arguments, &mut Silence).await.map(drop)
}

#[test]
fn every_shader_of_the_test_programs_compiles() {
    let mut kernels = HashSet::new();
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs")).unwrap() {
        for case in std::fs::read_to_string(file.unwrap().path()).unwrap().split("// -----") {
            let outcome = pollster::block_on(collect(case, &mut kernels));
            assert!(outcome.is_ok() || case.contains("// error: "), "{outcome:?} in {case}");
        }
    }
    for (number, kernel) in kernels.iter().enumerate() {
        for (profile, target) in ["baseline", "full"].into_iter().zip(compilers::hardware_targets()) {
            compilers::compile_kernel(&format!("program-{number}-{profile}"), kernel, &target, usize::MAX);
        }
    }
}
