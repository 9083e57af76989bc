//! What programs written for `mlir-runner` expect of the world: standard output, and `TENSOR0` files.

use std::io::Write;

use tensel_core::host::HostValue;
use tensel_core::mlir::Type;
use tensel_core::plan::Console;
use tensel_core::{Result, error};

pub(crate) struct ProcessConsole;

impl Console for ProcessConsole {
    fn print(&mut self, text: &str) -> Result<()> {
        std::io::stdout().write_all(text.as_bytes()).map_err(|cause| error!(Io, "cannot print: {cause}"))
    }

    fn read(&mut self, file: i64, ty: &Type) -> Result<HostValue> {
        let path = std::env::var_os(format!("TENSOR{file}"));
        crate::files::read_as(
            path.ok_or_else(|| error!(Input, "the environment variable TENSOR{file} must name a file"))?,
            ty,
        )
    }
}
