//! What programs written for `mlir-runner` expect of the world: standard output, and `TENSOR0` files.

use std::io::{ErrorKind, Write};

use tensel_core::host::HostValue;
use tensel_core::mlir::Type;
use tensel_core::plan::Console;
use tensel_core::{Result, error};

use crate::files::read_for_program;

pub(crate) struct ProcessConsole;

impl Console for ProcessConsole {
    fn print(&mut self, text: &str) -> Result<()> {
        match std::io::stdout().write_all(text.as_bytes()) {
            Err(cause) if cause.kind() != ErrorKind::BrokenPipe => Err(error!(Io, "cannot print: {cause}")),
            _ => Ok(()),
        }
    }

    fn read(&mut self, file: i64, ty: &Type) -> Result<HostValue> {
        let path = std::env::var_os(format!("TENSOR{file}"));
        let path =
            path.ok_or_else(|| error!(Input, "the environment variable TENSOR{file} must name a file"))?;
        read_for_program(path.as_ref(), ty)
    }
}
