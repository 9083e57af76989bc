//! Reads the program. A network's file is mostly weights, so it is mapped rather than copied.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use memmap2::Mmap;
use tensel::{Program, Result};
use tensel_core::error;

/// A smaller file is quicker to read.
const WORTH_MAPPING: u64 = 1 << 20;

pub struct Source {
    pub program: Program,
    mapped: Option<Arc<MappedText>>,
}

/// A file that has been checked to be UTF-8.
struct MappedText(Mmap);

impl MappedText {
    fn new(path: &Path) -> Option<Self> {
        path.metadata().ok().filter(|metadata| metadata.len() >= WORTH_MAPPING)?;
        // SAFETY: as for any compiler, the source must not be rewritten while the command runs.
        let map = unsafe { Mmap::map(&File::open(path).ok()?) }.ok()?;
        str::from_utf8(&map).is_ok().then_some(Self(map))
    }
}

impl AsRef<str> for MappedText {
    fn as_ref(&self) -> &str {
        // SAFETY: `new` has checked it.
        unsafe { str::from_utf8_unchecked(&self.0) }
    }
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            let mut bytes = Vec::new();
            io::stdin()
                .read_to_end(&mut bytes)
                .map_err(|cause| error!(Io, "cannot read standard input: {cause}"))?;
            return Ok(Self { program: Program::from_bytes("<stdin>", bytes)?, mapped: None });
        }
        let mapped = MappedText::new(path).map(Arc::new);
        let program = match mapped.clone() {
            Some(text) => Program::from_shared(&path.display().to_string(), text)?,
            None => Program::open(path)?,
        };
        Ok(Self { program, mapped })
    }

    /// Gives back the text's memory, once its constants are on a device.
    pub fn release(&self) {
        #[cfg(unix)]
        if let Some(text) = &self.mapped {
            // SAFETY: the pages are a file's and unchanged, so they come back the same if they are read.
            unsafe { text.0.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) }.ok();
        }
    }
}
