//! Picks the method for a kernel.

use tensel_core::Result;
use tensel_core::kernel::{Kernel, Nest, Structure, Work};

use crate::block::Blocked;
use crate::launch::Method;
use crate::relayout::Relayout;
use crate::resample::Resize;
use crate::scan::Scan;
use crate::simd::Level;
use crate::sort::Sort;
use crate::window::Pool;

pub fn method(level: Level, kernel: &Kernel) -> Result<Box<dyn Method>> {
    Ok(match &kernel.work {
        Work::Nest(nest) => match tuned(level, kernel, nest) {
            Some(method) => method,
            None => Box::new(Blocked::new(kernel, nest)?),
        },
        Work::Scan => Box::new(Scan::new(kernel.operands[0].len)?),
        Work::Sort { bound } => Box::new(Sort::new(kernel.operands[0].len, *bound)?),
    })
}

/// The method for the nest's structure, if there is one and it takes these types and strides.
fn tuned(level: Level, kernel: &Kernel, nest: &Nest) -> Option<Box<dyn Method>> {
    Some(match kernel.structure(nest) {
        Structure::Relayout(relayout) => Box::new(Relayout::new(kernel, nest, &relayout)?),
        Structure::Resample(node, resample) => Box::new(Resize::new(level, kernel, nest, node, resample)?),
        Structure::Window(window) if window.weights.is_none() => Box::new(Pool::new(kernel, nest, &window)?),
        _ => return None,
    })
}
