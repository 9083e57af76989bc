//! `.npz`: a zip archive of `.npy` files.

use std::io::{Read, Seek, Write};

use tensel_core::host::{HostValue, Tensor};
use tensel_core::{Error, Result, ensure, error};
use zip::read::ZipFile;
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{io_error, npy, scipy};

pub(super) fn zip_error(cause: ZipError) -> Error {
    match cause {
        ZipError::Io(cause) => io_error(cause),
        _ => error!(Input, "not a .npz archive: {cause}"),
    }
}

/// Its arrays in the order in which they were saved, or the one sparse matrix that they make.
pub(super) fn read(file: impl Read + Seek) -> Result<Vec<HostValue>> {
    let mut archive = ZipArchive::new(file).map_err(zip_error)?;
    if ["format.npy", "shape.npy", "data.npy"].iter().all(|name| archive.index_for_name(name).is_some()) {
        return Ok(vec![scipy::read(archive)?]);
    }
    ensure!(!archive.is_empty(), Input, "it has no arrays");
    (0..archive.len())
        .map(|index| array(archive.by_index(index).map_err(zip_error)?).map(HostValue::Dense))
        .collect()
}

pub(super) fn array(mut member: ZipFile<impl Read>) -> Result<Tensor> {
    let (name, size) = (member.name().escape_debug().to_string(), member.size());
    let mut read = || {
        let tensor = npy::read(&mut member, size)?;
        // The checksum is compared only at the end.
        std::io::copy(&mut member, &mut std::io::sink()).map_err(io_error).map(|_| tensor)
    };
    read().map_err(|error| error.within(name))
}

/// Starts the member that numpy will know as `name`.
pub(super) fn start(archive: &mut ZipWriter<impl Write + Seek>, name: &str) -> Result<()> {
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    archive.start_file(format!("{name}.npy"), options).map_err(zip_error)
}

/// Names the arrays as `numpy.savez` does.
pub(super) fn write(out: &mut (impl Write + Seek), values: &[HostValue]) -> Result<()> {
    let mut archive = ZipWriter::new(out);
    for (place, value) in values.iter().enumerate() {
        start(&mut archive, &format!("arr_{place}"))?;
        npy::write(&mut archive, &*value.to_dense()?)?;
    }
    archive.finish().map(drop).map_err(zip_error)
}
