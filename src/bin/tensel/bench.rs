//! `tensel bench`.

use std::time::{Duration, Instant};

use clap::Args;
use tensel::{KernelProfile, Result, Runtime};

use crate::{Call, Progress, Source, say};

/// A GPU gets this many calls at once, which hides the gap between submissions.
const GPU_BATCH: u32 = 20;
const WARM_UP: Duration = Duration::from_millis(50);
const MEASURED: Duration = Duration::from_millis(500);
const FEWEST_RUNS: usize = 5;

#[derive(Args)]
pub struct Options {
    /// How many times to measure [default: as many as fit in half a second]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    runs: Option<u32>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// List the time of each kernel instead
    #[arg(long, conflicts_with_all = ["runs", "json"])]
    profile: bool,
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

pub fn bench(call: &Call, options: &Options) -> Result<()> {
    let (progress, runtime) = (Progress::new(5), Runtime::new(&call.device)?);
    let started = Instant::now();
    let source = progress.step("reading the program", || Source::open(&call.program))?;
    let function = progress.step("compiling", || runtime.load(&source.program, call.function()))?;
    let loading = started.elapsed();
    let arguments =
        progress.step("reading the inputs", || function.upload(&call.inputs(&source.program)?))?;
    source.release();
    let choice = function.choice();
    if options.profile {
        let kernels = progress.step("profiling", || function.profile(arguments))?;
        drop(progress);
        return print_profile(&kernels);
    }
    let time = |calls: u32| {
        let started = Instant::now();
        (0..calls).try_for_each(|_| function.run(arguments.clone()).map(drop))?;
        if choice.is_gpu() {
            function.wait()?;
        }
        Ok(started.elapsed() / calls)
    };
    // The first call builds the shaders and packs the weights.
    let (first, warming) = (progress.step("timing", || time(1))?, Instant::now());
    while warming.elapsed() + first < WARM_UP {
        time(1)?;
    }

    let (batch, started, mut times) =
        (if choice.is_gpu() { GPU_BATCH } else { 1 }, Instant::now(), Vec::new());
    while options
        .runs
        .map_or(times.len() < FEWEST_RUNS || started.elapsed() < MEASURED, |runs| times.len() < runs as usize)
    {
        times.push(time(batch)?);
        progress.measure(times.len() as u64, options.runs.map_or(FEWEST_RUNS as u64, u64::from));
    }
    drop(progress);
    times.sort_unstable();
    let (runs, median) = (times.len(), times[times.len() / 2]);
    let [compile_ms, median_ms, min_ms] =
        [loading + first.saturating_sub(median), median, times[0]].map(milliseconds);
    if options.json {
        let device = choice.device();
        return say(
            serde_json::json!({ "device": device, "compile_ms": compile_ms, "runs": runs, "median_ms": median_ms, "min_ms": min_ms }),
        );
    }
    say(format_args!(
        "{choice}\ncompiled in {compile_ms:.1} ms\nmedian {median_ms:.4} ms, least {min_ms:.4} ms, over {runs} runs"
    ))
}

fn print_profile(kernels: &[KernelProfile]) -> Result<()> {
    let total: Duration = kernels.iter().map(|kernel| kernel.time).sum();
    say("       ms   share     GB/s  GFLOP/s  kernel")?;
    for KernelProfile { label, time, bytes, operations, .. } in kernels {
        let [bandwidth, rate] = [bytes, operations].map(|&count| count as f64 / time.as_secs_f64() / 1e9);
        let share = 100.0 * time.div_duration_f64(total);
        say(format_args!("{:9.4}  {share:5.1}%  {bandwidth:7.1}  {rate:7.1}  {label}", milliseconds(*time)))?;
    }
    say(format_args!("{:9.4}  in all", milliseconds(total)))
}
