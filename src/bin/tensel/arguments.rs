//! The command line.

use std::path::{Path, PathBuf};

use clap::{Args, Parser, Subcommand, ValueEnum};
use tensel::{Device, HostValue, Program, Result, files};
use tensel_core::{ensure, join};

const RUN: &str = "\
Examples:
  tensel run model.mlir --input image.npy --output scores.npy
  tensel run half.mlir --input photo.jpg --output small.png --device gpu
  tensel run step.mlir --input arguments.npz --output results.npz
  tensel run add.mlir --input 2x2xf32=1,2,3,4 --input 2x2xf32=random";
const BENCH: &str = "\
Examples:
  tensel bench spmv.mlir --input matrix.mtx --input 1000xf32=1
  tensel bench model.mlir --input 1x224x224x3xf32=random --profile";
const CHECK: &str = "\
Example:
  mlir-opt model.mlirbc | tensel check -";
const COMPILE: &str = "\
Examples:
  tensel compile model.mlir --emit plan
  tensel compile model.mlir --emit wgsl -o shaders";

/// Runs MLIR tensor programs on a GPU or on the CPU.
#[derive(Parser)]
#[command(version, after_help = RUN)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a function, and write or print its results
    #[command(after_help = RUN)]
    Run {
        #[command(flatten)]
        call: Call,
        /// A file for the next result: .npy, .mtx, .tns, .png or .jpg, or a .npz for all that are left [default: print it]
        #[arg(long, value_name = "FILE")]
        output: Vec<PathBuf>,
        /// Say which device is used, and why
        #[arg(short, long)]
        verbose: bool,
    },
    /// Time a function, with its inputs kept on the device
    #[command(after_help = BENCH)]
    Bench {
        #[command(flatten)]
        call: Call,
        #[command(flatten)]
        options: crate::bench::Options,
    },
    /// Parse and verify a program
    #[command(after_help = CHECK)]
    Check {
        /// An MLIR file, or - for standard input
        program: PathBuf,
    },
    /// Show what `run` would do
    #[command(after_help = COMPILE)]
    Compile {
        #[command(flatten)]
        call: Call,
        /// What to show
        #[arg(long)]
        emit: Emit,
        /// Write files to this folder [default: print them]
        #[arg(short = 'o', value_name = "DIR")]
        folder: Option<PathBuf>,
    },
    /// List the devices of this machine
    Devices,
}

#[derive(Args)]
pub struct Call {
    /// An MLIR file, or - for standard input
    pub program: PathBuf,
    /// The function [default: @main, or the only public one]
    #[arg(long)]
    function: Option<String>,
    /// auto, cpu, gpu, gpu:baseline, gpu:NAME or reference
    #[arg(long, env = "TENSEL_DEVICE", default_value_t)]
    pub device: Device,
    /// The next argument: a .npy, .mtx, .tns, .png or .jpg file, or values such as 2x2xf32=1,2,3,4 or 8xi8=random. A .npz may hold several
    #[arg(long, value_name = "FILE")]
    pub input: Vec<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Emit {
    /// The optimized loop nests
    Ir,
    /// Allocations, dispatches and control flow, with the reason for each copy
    Plan,
    /// The numbers of dispatches, copies and bytes, as JSON
    Stats,
    /// The shaders
    Wgsl,
}

impl Call {
    pub fn function(&self) -> Option<&str> {
        self.function.as_deref()
    }

    pub fn inputs(&self, program: &Program) -> Result<Vec<HostValue>> {
        let ([types, _], mut values) = (program.signature(self.function())?, Vec::new());
        let expect_count = |is_right: bool, given: usize| {
            let (wanted, types) = (types.len(), join(types, ", "));
            ensure!(
                is_right,
                Input,
                "the function takes {wanted} arguments ({types}), but {given} inputs were given"
            );
            Ok(())
        };
        for (taken, input) in self.input.iter().enumerate() {
            let place = values.len();
            expect_count(place < types.len(), place + self.input.len() - taken)?;
            let read = match as_literal(input) {
                Some(text) => files::literal(text, place as u64).map(|tensor| vec![tensor.into()]),
                None => files::read_arguments(input, &types[place..]),
            };
            values.extend(read.map_err(|error| error.within(format_args!("argument {place}")))?);
        }
        expect_count(values.len() == types.len(), values.len()).map(|()| values)
    }
}

fn as_literal(input: &Path) -> Option<&str> {
    input.to_str().filter(|text| text.contains('=') && !input.exists())
}
