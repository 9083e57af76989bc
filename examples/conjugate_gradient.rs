//! Solves a sparse linear system: heat along a rod that is warmed evenly and held at 0 at both ends.
//!
//! `cargo run --release --example conjugate_gradient`

use std::io::Write;

use tensel::{Device, Entries, Program, Runtime, Tensor};

const POINTS: usize = 99;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (mut rows, mut columns, mut values) = (Vec::new(), Vec::new(), Vec::new());
    for row in 0..POINTS as u32 {
        for column in row.saturating_sub(1)..(row + 2).min(POINTS as u32) {
            rows.push(row);
            columns.push(column);
            values.push(if row == column { 2.0_f64 } else { -1.0 });
        }
    }
    let matrix = Entries {
        shape: vec![POINTS; 2],
        coordinates: vec![rows, columns],
        values: Tensor::new([values.len()], &values)?,
    };

    let program = Program::parse("conjugate_gradient.mlir", include_str!("conjugate_gradient.mlir"))?;
    let solve = Runtime::new(&Device::Auto)?.load(&program, None)?;
    let (heat, tolerance, limit) = (
        Tensor::new([POINTS], &[1.0_f64; POINTS])?,
        Tensor::new([], &[1e-20_f64])?,
        Tensor::new([], &[1000_i64])?,
    );
    let results = solve.call(&[matrix.into(), heat.into(), tolerance.into(), limit.into()])?;

    let (middle, steps) =
        (results[0].to_dense()?.as_slice::<f64>()?[POINTS / 2], results[1].to_dense()?.as_slice::<i64>()?[0]);
    let exact = (POINTS + 1).pow(2) as f64 / 8.0;
    writeln!(
        std::io::stdout(),
        "the middle is at {middle:.6} after {steps} steps; exactly, it is at {exact}"
    )?;
    if (middle - exact).abs() < 1e-6 { Ok(()) } else { Err("the solution is wrong".into()) }
}
