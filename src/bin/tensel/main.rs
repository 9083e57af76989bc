//! The `tensel` command.

mod arguments;
mod bench;
mod progress;
mod source;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use tensel::{Device, Error, ErrorKind, Reason, Result, Runtime};
use tensel_core::{ensure, error};

use crate::arguments::{Call, Cli, Command, Emit};
use crate::progress::Progress;
use crate::source::Source;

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

impl Command {
    fn execute(self) -> Result<()> {
        match self {
            Self::Run { call, output, verbose } => run(&call, &output, verbose),
            Self::Bench { call, options } => bench::bench(&call, &options),
            Self::Check { program } => check(&program),
            Self::Compile { call, emit, folder } => compile(&call, emit, folder.as_deref()),
            Self::Devices => Device::list().iter().try_for_each(|(device, about)| match device {
                Device::Cpu => say(format_args!("cpu  {about}")),
                _ => say(format_args!("gpu  {about}")),
            }),
        }
    }
}

fn run(call: &Call, outputs: &[PathBuf], verbose: bool) -> Result<()> {
    let progress = Progress::new(5);
    let source = progress.step("reading the program", || Source::open(&call.program))?;
    let (results, named) = (source.program.signature(call.function())?[1].len(), outputs.len());
    ensure!(named <= results, Input, "the function has {results} results, but {named} outputs were named");
    let function =
        progress.step("compiling", || Runtime::new(&call.device)?.load(&source.program, call.function()))?;
    source.release();
    let inputs = progress.step("reading the inputs", || call.inputs(&source.program))?;
    let results = progress.step("running", || function.call(&inputs));
    let unwritten = progress
        .step("writing", || tensel::files::write_results(outputs, results.as_ref().map_err(Error::clone)?));
    drop(progress);
    match function.choice() {
        choice if matches!(choice.reason(), Reason::GpuFailed(_)) => {
            report("warning", &format_args!("ran on {choice}"))
        }
        choice if verbose => report("device", &choice),
        _ => {}
    }
    unwritten?.iter().try_for_each(say)
}

/// What MLIR accepts but cannot be run gets a warning, and does not fail the check.
fn check(path: &Path) -> Result<()> {
    let problems =
        Progress::new(1).step("checking", || Source::open(path).map(|source| source.program.check()))?;
    let (warnings, mut errors): (Vec<Error>, Vec<Error>) = problems
        .into_iter()
        .partition(|problem| matches!(problem.kind(), ErrorKind::Unsupported | ErrorKind::Undefined));
    warnings.iter().for_each(|warning| report("warning", warning));
    let last = errors.pop();
    errors.iter().for_each(|error| report("error", error));
    last.map_or(Ok(()), Err)
}

/// The name and the text of each file that `emit` makes.
fn emitted(call: &Call, emit: Emit) -> Result<Vec<(String, String)>> {
    let wants_gpu = call.device == Device::Auto && matches!(emit, Emit::Wgsl);
    let runtime = Runtime::new(if wants_gpu { &Device::Gpu } else { &call.device })?;
    let (program, function) = (runtime.specialize(&Source::open(&call.program)?.program), call.function());
    let inputs = if call.input.is_empty() { Vec::new() } else { call.inputs(&program)? };
    Ok(match emit {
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
    })
}

fn compile(call: &Call, emit: Emit, folder: Option<&Path>) -> Result<()> {
    let files = Progress::new(1).step("compiling", || emitted(call, emit))?;
    let Some(folder) = folder else {
        return files.iter().try_for_each(|(_, text)| say(text.trim_end()));
    };
    let write = || {
        std::fs::create_dir_all(folder)?;
        files.iter().try_for_each(|(name, text)| std::fs::write(folder.join(name), text))
    };
    write().map_err(|cause| error!(Io, "cannot write to {}: {cause}", folder.display()))
}
