//! Turns bindings into a call's buffers: in place where that is safe, and otherwise with a copy.

use std::sync::Arc;

use tensel_core::backend::Backend;
use tensel_core::host::{self, ArrayRule, HostValue};
use tensel_core::mlir::Type;
use tensel_core::plan::{Buffer, Console, Executor, Parts};
use tensel_core::scalar::Scalar;
use tensel_core::{Result, bail, ensure, error};
use tensel_runtime_gpu::Gpu;

use super::transfer::{self, Direction, Transfer};
use super::{Binding, Prepared, Stage};
use crate::backend::{AnyBackend, AnyBuffer};
use crate::compiled::{Compiled, Variant};
use crate::program::{about_argument, about_result};
use crate::{Program, wgpu};

pub(super) struct Binder<'a> {
    variant: &'a Variant,
    results: &'a [Binding<'a>],
    /// The stream that records the call itself.
    gpu: Gpu,
    arguments: Parts<AnyBuffer>,
    prepared: Prepared,
}

impl<'a> Binder<'a> {
    pub async fn bind(
        variant: &'a Variant,
        arguments: &[Binding<'_>],
        results: &'a [Binding<'a>],
    ) -> Result<Prepared> {
        let (wanted, given) = (variant.result_types().len(), results.len());
        ensure!(wanted == given, Input, "the function has {wanted} results, but {given} are bound");
        let gpu = as_gpu(&mut variant.device.stream())?.recorder();
        let prepared =
            Prepared { copies_in: Vec::new(), stages: Vec::new(), copies_out: Vec::new(), held: Vec::new() };
        let mut binder = Self { variant, results, gpu, arguments: Parts::default(), prepared };
        for (place, (binding, ty)) in arguments.iter().zip(variant.argument_types()).enumerate() {
            binder.pass(place, binding, ty).await.map_err(|error| about_argument(place, error))?;
        }
        binder.record().await
    }

    /// How many results lie in `buffer`. A kernel cannot read one range of a buffer and write another.
    fn results_in(&self, buffer: &wgpu::Buffer) -> usize {
        self.results
            .iter()
            .filter(|result| matches!(result, Binding::Buffer(slice, _) if slice.buffer() == buffer))
            .count()
    }

    async fn pass(&mut self, place: usize, binding: &Binding<'_>, ty: &Type) -> Result<()> {
        if let Binding::Value(value) = binding {
            value.check_device(&self.variant.device)?;
            self.prepared.held.extend(value.parts.buffers.iter().cloned());
            return value.clone().pass(ty, &mut self.arguments);
        }
        let (shape, expected) = (binding.shape(), host::passed_as(ty)?);
        host::check_fit(&shape, expected.element, &expected)?;
        self.arguments.scalars.extend(host::dynamic_extents(&expected, &shape)?);
        let Binding::Sparse { arrays, values, .. } = binding else {
            let buffer = self.array(binding, ty, transfer::tensor_bytes(ty, &shape)?)?;
            self.arguments.buffers.push(buffer);
            return Ok(());
        };

        let encoding = expected.encoding.as_deref().filter(|_| expected.element.parts() == 1);
        let encoding =
            encoding.ok_or_else(|| error!(Input, "sparse arrays of real numbers do not make a {ty}"))?;
        let lens: Vec<usize> = arrays.iter().map(|array| array.size() as usize / 4).collect();
        let (rules, count) = host::array_rules(&shape, encoding, &lens)?;
        self.arguments.scalars.extend(lens.iter().chain([&count]).map(|&len| Scalar::from(len as i64)));
        for ((&array, len), (_, rule)) in arrays.iter().zip(lens).zip(rules) {
            let given = self.array(&Binding::Buffer(array, &[len]), ty, 4 * len)?;
            let checked = self.check(place, given, len, rule).await?;
            self.arguments.buffers.push(checked);
        }
        let values = self.array(&Binding::Buffer(*values, &[count]), ty, count * expected.element.size()?)?;
        self.arguments.buffers.push(values);
        Ok(())
    }

    /// The buffer in which the call finds `bytes` bytes of an argument.
    fn array(&mut self, binding: &Binding, ty: &Type, bytes: usize) -> Result<Buffer<AnyBuffer>> {
        let in_place = match *binding {
            Binding::Buffer(slice, _) if self.results_in(slice.buffer()) == 0 => {
                transfer::check_range(slice, bytes, Direction::In)?;
                self.gpu.borrow(slice, bytes, false)
            }
            _ => None,
        };
        let Some(theirs) = in_place else {
            let ours = self.gpu.allocate(bytes)?;
            self.prepared.copies_in.push(Transfer::new(
                &mut self.gpu,
                Direction::In,
                binding,
                ty,
                (&ours, bytes),
            )?);
            return Ok(Buffer::new(AnyBuffer::Gpu(ours), bytes));
        };
        // With another holder, it is never overwritten.
        let buffer = Buffer::new(AnyBuffer::Gpu(theirs), bytes);
        self.prepared.held.push(buffer.clone());
        Ok(buffer)
    }

    /// Adds a stage that checks an array of sparse argument `place`. Gives the array for the call to use.
    async fn check(
        &mut self,
        place: usize,
        given: Buffer<AnyBuffer>,
        len: usize,
        rule: ArrayRule,
    ) -> Result<Buffer<AnyBuffer>> {
        let (name, bound) = match rule {
            ArrayRule::Positions(entries) => ("positions", entries),
            ArrayRule::Coordinates(_) if len == 0 => return Ok(given),
            ArrayRule::Coordinates(size) => ("coordinates", size),
        };
        let checks = Program::parse("sparse.mlir", include_str!("sparse.mlir"))?;
        let compiled = Compiled::new(Arc::clone(&self.variant.device), &checks, Some(name)).await?;
        let variant = compiled.variant(&[(); 2], |()| Vec::new()).await?;
        let mut executor = Executor::new(&variant.loaded, AnyBackend::Gpu(self.gpu.recorder()));
        let arguments =
            Parts { scalars: vec![(len as i64).into(), (bound as i32).into()], buffers: vec![given.clone()] };
        let checked = executor.call(arguments, &mut NoConsole).await?.buffers.remove(0);
        let recording = as_gpu(executor.backend())?.finish_recording()?;
        self.prepared.stages.push(Stage { recording, executor, checks_argument: Some(place) });
        self.prepared.held.extend([given.clone(), checked.clone()]);
        Ok(if let ArrayRule::Positions(_) = rule { checked } else { given })
    }

    /// The application's memory for result `place`, if kernels can write it in place.
    fn destination(&self, place: usize, ty: &Type) -> Result<Option<Buffer<AnyBuffer>>> {
        let binding = &self.results[place];
        let bytes = transfer::tensor_bytes(ty, &binding.shape())?;
        if let Some(other) =
            self.results[..place].iter().zip(self.variant.result_types()).position(|(other, other_ty)| {
                transfer::overlap(
                    (binding, bytes),
                    (other, transfer::tensor_bytes(other_ty, &other.shape()).unwrap_or(0)),
                )
            })
        {
            bail!(Input, "it overlaps result {other}; bind each to memory of its own");
        }
        let &Binding::Buffer(slice, _) = binding else { return Ok(None) };
        transfer::check_range(slice, bytes, Direction::Out)?;
        let theirs = self.gpu.borrow(slice, bytes, true).filter(|_| self.results_in(slice.buffer()) == 1);
        Ok(theirs.map(|theirs| Buffer::new(AnyBuffer::Gpu(theirs), bytes)))
    }

    async fn record(self) -> Result<Prepared> {
        let destination =
            |(place, ty)| self.destination(place, ty).map_err(|error| about_result(place, error));
        let destinations =
            self.variant.result_types().iter().enumerate().map(destination).collect::<Result<Vec<_>>>()?;

        let Self { variant, results, gpu, arguments, mut prepared } = self;
        let mut executor = Executor::new(&variant.loaded, AnyBackend::Gpu(gpu));
        let (returned, are_there) = executor.call_into(arguments, destinations, &mut NoConsole).await?;

        let gpu = as_gpu(executor.backend())?;
        for (place, (binding, (ty, parts))) in results.iter().zip(variant.results(returned)).enumerate() {
            let mut deliver = || {
                let (shape, bound) = (host::shape_of(ty, &parts.scalars)?, binding.shape());
                ensure!(
                    shape == bound,
                    Input,
                    "it has the shape {shape:?}, but is bound to one of {bound:?}"
                );
                if !are_there[place] {
                    let AnyBuffer::Gpu(ours) = parts.buffers[0].memory() else {
                        bail!(Bug, "it is on another device")
                    };
                    let ours = (ours, transfer::tensor_bytes(ty, &shape)?);
                    prepared.copies_out.push(Transfer::new(gpu, Direction::Out, binding, ty, ours)?);
                }
                Ok(())
            };
            deliver().map_err(|error| about_result(place, error))?;
        }
        let recording = gpu.finish_recording()?;
        prepared.stages.push(Stage { recording, executor, checks_argument: None });
        Ok(prepared)
    }
}

fn as_gpu(stream: &mut AnyBackend) -> Result<&mut Gpu> {
    match stream {
        AnyBackend::Gpu(gpu) => Ok(gpu),
        _ => {
            bail!(Input, "only a runtime from `Runtime::from_wgpu` can prepare a call for a command encoder")
        }
    }
}

/// A recorded call runs with no host beside it.
struct NoConsole;

impl Console for NoConsole {
    fn print(&mut self, _: &str) -> Result<()> {
        bail!(Unsupported, "a program that prints cannot be prepared for a command encoder")
    }

    fn read(&mut self, _: i64, _: &Type) -> Result<HostValue> {
        bail!(Unsupported, "a program that reads a file cannot be prepared for a command encoder")
    }
}
