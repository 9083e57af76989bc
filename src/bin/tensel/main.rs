//! The `tensel` command.

mod bench;

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand, ValueEnum};
use tensel::{Device, Error, ErrorKind, HostValue, Program, Reason, Result, Runtime};
use tensel_core::{ensure, error, join};

const EXAMPLES: &str = "\
Examples:
  tensel run examples/thumbnail.mlir --input 1x4x4x1xf32=random
  tensel run model.mlir --device gpu --input image.npy --output scores.npy
  tensel bench spmv.mlir --input matrix.mtx --input 1000xf32=1";

/// Runs MLIR tensor programs on a GPU or on the CPU.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a function, and write or print its results
    Run {
        #[command(flatten)]
        call: Call,
        /// A file for the next result: .npy, .mtx, .tns or .npz [default: print it]
        #[arg(long, value_name = "FILE")]
        output: Vec<PathBuf>,
        /// Say which device is used
        #[arg(short, long)]
        verbose: bool,
    },
    /// Time a function, with its inputs kept on the device
    Bench {
        #[command(flatten)]
        call: Call,
        #[command(flatten)]
        options: bench::Options,
    },
    /// Parse and verify a program
    Check {
        /// An MLIR file, or - for standard input
        program: PathBuf,
    },
    /// Show what `run` would do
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
struct Call {
    /// An MLIR file, or - for standard input
    program: PathBuf,
    /// The function [default: @main, or the only public one]
    #[arg(long)]
    function: Option<String>,
    /// auto, cpu, gpu, gpu:baseline, gpu:NAME or reference
    #[arg(long, env = "TENSEL_DEVICE", default_value_t)]
    device: Device,
    /// The next argument: a .npy, .mtx, .tns or .npz file, or values such as 2x2xf32=1,2,3,4 or 8xi8=random
    #[arg(long, value_name = "FILE")]
    input: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Emit {
    /// The optimized loop nests
    Ir,
    /// Allocations, dispatches and control flow, with the reason for each copy
    Plan,
    /// The numbers of dispatches, copies and bytes, as JSON
    Stats,
    /// The shaders
    Wgsl,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    set_environment();
    match cli.command.execute() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            report("error", &error);
            ExitCode::FAILURE
        }
    }
}

fn set_environment() {
    // SAFETY: no other thread has been started, so none can be reading the environment.
    unsafe {
        // It has been read as the default of `--device`, and must not overrule `--device auto`.
        std::env::remove_var("TENSEL_DEVICE");
        // With no desktop, Mesa's layer for picking a display's GPU prints errors that mean nothing.
        if cfg!(target_os = "linux") && std::env::var_os("XDG_RUNTIME_DIR").is_none() {
            std::env::set_var("NODEVICE_SELECT", "1");
        }
    }
}

fn report(level: &str, message: &dyn std::fmt::Display) {
    // There is nowhere left to tell of a failure to write here.
    writeln!(io::stderr(), "{level}: {message}").ok();
}

/// Prints a line. A reader that has seen enough is no failure.
fn say(line: impl std::fmt::Display) -> Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(error!(Io, "cannot print: {cause}")),
        _ => Ok(()),
    }
}

fn open(path: &Path) -> Result<Program> {
    if path != "-" {
        return Program::open(path);
    }
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).map_err(|cause| error!(Io, "cannot read standard input: {cause}"))?;
    Program::from_bytes("<stdin>", bytes)
}

impl Call {
    fn function(&self) -> Option<&str> {
        self.function.as_deref()
    }

    fn inputs(&self, program: &Program) -> Result<Vec<HostValue>> {
        let [types, _] = program.signature(self.function())?;
        let (wanted, given) = (types.len(), self.input.len());
        ensure!(
            wanted == given,
            Input,
            "the function takes {wanted} arguments ({}), but {given} inputs were given",
            join(types, ", ")
        );
        let read = |(place, (input, ty)): (usize, (&String, _))| {
            let value = match input.contains('=') && !Path::new(input).exists() {
                true => tensel::files::literal(input, place as u64).map(HostValue::Dense),
                false => tensel::files::read_as(input, ty),
            };
            value.map_err(|error| error.within(format_args!("argument {place}")))
        };
        self.input.iter().zip(types).enumerate().map(read).collect()
    }
}

impl Command {
    fn execute(self) -> Result<()> {
        match self {
            Self::Run { call, output, verbose } => run(&call, &output, verbose),
            Self::Bench { call, options } => bench::bench(&call, &options),
            Self::Check { program } => check(&open(&program)?),
            Self::Compile { call, emit, folder } => compile(&call, emit, folder.as_deref()),
            Self::Devices => Device::list().iter().try_for_each(|(device, about)| match device {
                Device::Cpu => say(format_args!("cpu  {about}")),
                _ => say(format_args!("gpu  {about}")),
            }),
        }
    }
}

fn run(call: &Call, outputs: &[PathBuf], verbose: bool) -> Result<()> {
    let program = open(&call.program)?;
    let (results, named) = (program.signature(call.function())?[1].len(), outputs.len());
    ensure!(named <= results, Input, "the function has {results} results, but {named} outputs were named");
    let function = Runtime::new(&call.device)?.load(&program, call.function())?;
    let results = function.call(&call.inputs(&program)?);
    let choice = function.choice();
    if matches!(choice.reason(), Reason::GpuFailed(_)) {
        report("warning", &format_args!("ran on {choice}"));
    } else if verbose {
        report("device", &choice);
    }
    let results = results?;
    tensel::files::write_all(outputs.iter().map(PathBuf::as_path).zip(&results))?;
    results[named..].iter().try_for_each(say)
}

/// What MLIR accepts but cannot be run gets a warning, and does not fail the check.
fn check(program: &Program) -> Result<()> {
    let (warnings, mut errors): (Vec<Error>, Vec<Error>) = program
        .check()
        .into_iter()
        .partition(|problem| matches!(problem.kind(), ErrorKind::Unsupported | ErrorKind::Undefined));
    warnings.iter().for_each(|warning| report("warning", warning));
    let last = errors.pop();
    errors.iter().for_each(|error| report("error", error));
    last.map_or(Ok(()), Err)
}

fn compile(call: &Call, emit: Emit, folder: Option<&Path>) -> Result<()> {
    let wants_gpu = call.device == Device::Auto && matches!(emit, Emit::Wgsl);
    let runtime = Runtime::new(if wants_gpu { &Device::Gpu } else { &call.device })?;
    let (program, function) = (runtime.specialize(&open(&call.program)?), call.function());
    let inputs = if call.input.is_empty() { Vec::new() } else { call.inputs(&program)? };
    let files = match emit {
        Emit::Ir => vec![("ir.txt".into(), program.ir(function, &inputs)?)],
        Emit::Plan => vec![("plan.txt".into(), program.plan(function, &inputs)?)],
        Emit::Stats => {
            let tensel::Stats { dispatches, copies, peak_bytes, .. } = program.stats(function, &inputs)?;
            vec![(
                "stats.json".into(),
                serde_json::json!({ "dispatches": dispatches, "copies": copies, "peak_bytes": peak_bytes })
                    .to_string(),
            )]
        }
        Emit::Wgsl => {
            let shaders = runtime.shaders(&program, function, &inputs)?.into_iter().enumerate();
            shaders.map(|(place, (name, source))| (format!("{place:03}_{name}.wgsl"), source)).collect()
        }
    };
    let Some(folder) = folder else {
        return files.iter().try_for_each(|(_, text): &(String, String)| say(text.trim_end()));
    };
    let write = || {
        std::fs::create_dir_all(folder)?;
        files.iter().try_for_each(|(name, text)| std::fs::write(folder.join(name), text))
    };
    write().map_err(|cause| error!(Io, "cannot write to {}: {cause}", folder.display()))
}
