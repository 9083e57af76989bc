//! Tensor files. The extension names the format: `.npy`, `.mtx` (Matrix Market), `.tns` (FROSTT), or
//! `.npz` (a scipy sparse matrix).

mod frostt;
mod literal;
mod market;
mod npy;
mod npz;
mod text;

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

pub use literal::literal;
use tempfile::NamedTempFile;
use tensel_core::host::{HostValue, passed_as};
use tensel_core::mlir::{Element, Type};
use tensel_core::scalar::ScalarType;
use tensel_core::{Error, Result, bail, error};

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Npy,
    Npz,
    MatrixMarket,
    Frostt,
}

impl Format {
    fn of(path: &Path) -> Result<Self> {
        Ok(match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "npy" => Self::Npy,
            "npz" => Self::Npz,
            "mtx" => Self::MatrixMarket,
            "tns" => Self::Frostt,
            _ => bail!(Input, "the name must end in .npy, .npz, .mtx or .tns, which gives the format"),
        })
    }
}

/// What to make of a Matrix Market file that lists half of a symmetric matrix.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Triangles {
    Both,
    AsListed,
}

fn io_error(cause: io::Error) -> Error {
    error!(Io, "{cause}")
}

/// Reads a file as it is.
pub fn read(path: impl AsRef<Path>) -> Result<HostValue> {
    read_with(path.as_ref(), Triangles::Both)
}

fn read_with(path: &Path, triangles: Triangles) -> Result<HostValue> {
    let read = || match Format::of(path)? {
        Format::Npy => {
            let file = File::open(path).map_err(io_error)?;
            let len = file.metadata().map_err(io_error)?.len();
            npy::read(BufReader::new(file), len).map(HostValue::Dense)
        }
        Format::Npz => npz::read(File::open(path).map_err(io_error)?).map(HostValue::Entries),
        Format::MatrixMarket => market::read(&std::fs::read(path).map_err(io_error)?, triangles),
        Format::Frostt => frostt::read(&std::fs::read(path).map_err(io_error)?).map(HostValue::Entries),
    };
    read().map_err(|error| error.within(path.display()))
}

/// Reads a file for an argument of type `ty`.
///
/// Numbers in text, and numpy's default `float64` and `int64`, fill narrower types: floats round, and an
/// integer that does not fit is refused. So do `float32` for `bf16`, and `int8` for `i4`. A matrix of one
/// row or column fills a vector.
pub fn read_as(path: impl AsRef<Path>, ty: &Type) -> Result<HostValue> {
    read_for(path.as_ref(), ty, Triangles::Both)
}

pub(crate) fn read_for(path: &Path, ty: &Type, triangles: Triangles) -> Result<HostValue> {
    let (expected, mut value) = (passed_as(ty)?, read_with(path, triangles)?);
    let format = Format::of(path)?;
    if format != Format::Npy {
        value = value.with_extents_of(&expected)?;
    }
    let (found, wanted) = (value.element(), expected.element);
    let is_same_kind = found.is_float() == wanted.is_float() && found.parts() == wanted.parts();
    let is_carrier = found.bits()? == 64
        || found.storage()? == wanted.storage()?
        || (found, wanted) == (Element::Float(ScalarType::F32), Element::Float(ScalarType::BF16));
    if matches!(format, Format::MatrixMarket | Format::Frostt) || (is_same_kind && is_carrier) {
        return value.converted(wanted).map_err(|error| error.within(path.display()));
    }
    Ok(value)
}

/// Writes each value to its file. Either all are written whole, or none is touched.
pub fn write_all<'a>(files: impl IntoIterator<Item = (&'a Path, &'a HostValue)>) -> Result<()> {
    let stage = |(path, value): (&Path, _)| {
        Ok((path.to_owned(), staged(path, value).map_err(|error| error.within(path.display()))?))
    };
    let staged: Vec<(PathBuf, NamedTempFile)> = files.into_iter().map(stage).collect::<Result<_>>()?;
    staged.into_iter().try_for_each(|(path, file)| {
        file.persist(&path).map(drop).map_err(|failure| io_error(failure.error).within(path.display()))
    })
}

/// Writes one value, whole or not at all.
pub fn write(path: impl AsRef<Path>, value: &HostValue) -> Result<()> {
    write_all([(path.as_ref(), value)])
}

/// A temporary file beside `path`, with `value` in it.
fn staged(path: &Path, value: &HostValue) -> Result<NamedTempFile> {
    let format = Format::of(path)?;
    if path.is_dir() {
        bail!(Io, "it is a folder");
    }
    // Not tempfile's own way to create it, which would leave the result readable only by its owner.
    let folder = path.parent().unwrap_or(Path::new("."));
    let file = tempfile::Builder::new()
        .prefix(".tensel")
        .make_in(folder, |path| File::create_new(path))
        .map_err(io_error)?;
    let mut out = BufWriter::new(file.as_file());
    match format {
        Format::Npy => npy::write(&mut out, &*value.to_dense()?),
        Format::Npz => npz::write(&mut out, &*value.to_entries()?),
        Format::MatrixMarket => market::write(&mut out, &*value.to_entries()?),
        Format::Frostt => frostt::write(&mut out, &*value.to_entries()?),
    }?;
    out.flush().map_err(io_error)?;
    drop(out);
    Ok(file)
}
