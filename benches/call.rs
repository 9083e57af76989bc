//! Times `Function::call_into` on the CPU, from and to plain vectors. Prints the median in milliseconds.
//!
//! `cargo bench --bench call -- PROGRAM.mlir INPUT...`

use std::error::Error;
use std::io::Write as _;
use std::path::Path;
use std::time::{Duration, Instant};

use tensel::{
    Device, Function, HostValue, Number, Program, Runtime, SparseTensor, Tensor, View, ViewMut, files,
};

const MEASURED: Duration = Duration::from_millis(500);

fn median(function: &Function, inputs: &[View], outputs: &mut [ViewMut]) -> tensel::Result<Duration> {
    let (started, mut times) = (Instant::now(), Vec::new());
    while times.len() < 5 || started.elapsed() < MEASURED {
        let start = Instant::now();
        function.call_into(inputs, outputs)?;
        times.push(start.elapsed());
    }
    times.sort_unstable();
    Ok(times[times.len() / 2])
}

/// With a vector for the first result, if that holds `T`.
fn median_into<T: Number>(
    function: &Function,
    inputs: &[View],
    result: &Tensor,
) -> Option<tensel::Result<Duration>> {
    let mut elements = result.as_slice::<T>().ok()?.to_vec();
    Some(
        ViewMut::new(result.shape(), &mut elements)
            .and_then(|output| median(function, inputs, &mut [output])),
    )
}

fn main() -> Result<(), Box<dyn Error>> {
    let paths = Vec::from_iter(std::env::args().skip(1).filter(|argument| argument != "--bench"));
    // A bare `cargo bench` has nothing to time here.
    let Some((program, paths)) = paths.split_first() else { return Ok(()) };
    let (program, mut values) = (Program::open(program)?, Vec::new());
    for path in paths {
        values.extend(files::read_arguments(Path::new(path), &program.signature(None)?[0][values.len()..])?);
    }
    for (value, ty) in values.iter_mut().zip(&program.signature(None)?[0]) {
        if let Some(encoding) = ty.as_shaped().and_then(|shaped| shaped.encoding.as_ref()) {
            *value = HostValue::Sparse(SparseTensor::from_entries(&*value.to_entries()?, encoding)?);
        }
    }
    let function = Runtime::new(&Device::Cpu)?.load(&program, None)?;
    let inputs = Vec::from_iter(values.iter().map(View::from));
    let timers = [
        median_into::<f32>,
        median_into::<f64>,
        median_into::<half::f16>,
        median_into::<i8>,
        median_into::<i16>,
        median_into::<i32>,
    ];
    let into_vector = match function.call(&values)?.first() {
        Some(HostValue::Dense(result)) => timers.iter().find_map(|time| time(&function, &inputs, result)),
        _ => None,
    };
    let time = into_vector.unwrap_or_else(|| median(&function, &inputs, &mut []))?;
    Ok(writeln!(std::io::stdout(), "{}", time.as_secs_f64() * 1e3)?)
}
