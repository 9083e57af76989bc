//! Writes files whole or not at all: each is made beside its place, and moved there once all are ready.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::slice;

use tempfile::NamedTempFile;
use tensel_core::host::HostValue;
use tensel_core::{Result, ensure};

use super::{Format, frostt, io_error, market, npy, npz, scipy};

/// Writes one value, whole or not at all. A `.npz` gets a sparse one as scipy's COO.
///
#[doc = crate::example!(files "files::write(&path, &double.call(&inputs)?[0])?;")]
pub fn write(path: impl AsRef<Path>, value: &HostValue) -> Result<()> {
    write_all([(path.as_ref(), value)])
}

/// Writes each value to its file. Either all are written whole, or none is touched.
///
#[doc = crate::example!(files "
let nowhere = path.with_extension(\"txt\");
assert!(files::write_all([(&*path, &inputs[0]), (&*nowhere, &inputs[0])]).is_err());
assert!(!path.exists());
")]
pub fn write_all<'a>(files: impl IntoIterator<Item = (&'a Path, &'a HostValue)>) -> Result<()> {
    write_groups(files.into_iter().map(|(path, value)| (path, slice::from_ref(value))))
}

/// [`write_all`], of the first `results` to `paths`. If the last path is a `.npz` and its result is dense, it
/// gets all that follow too. Gives the results that are left.
///
#[doc = crate::example!(files "
let results = [inputs[0].clone(), double.call(&inputs)?.remove(0)];
assert_eq!(files::write_results(&[&path], &results)?.len(), 1);
assert!(files::write_results(&[path.with_extension(\"npz\")], &results)?.is_empty());
")]
pub fn write_results<'a>(paths: &[impl AsRef<Path>], results: &'a [HostValue]) -> Result<&'a [HostValue]> {
    let (named, count) = (paths.len(), results.len());
    ensure!(named <= count, Input, "there are {count} results, but {named} outputs were named");
    let mut groups: Vec<_> = paths.iter().map(AsRef::as_ref).zip(results.chunks(1)).collect();
    let mut left = &results[named..];
    if let Some((path, values @ [HostValue::Dense(_)])) = groups.last_mut()
        && Format::of(path).is_ok_and(|format| format == Format::Npz)
    {
        (*values, left) = (&results[named - 1..], &[]);
    }
    write_groups(groups).map(|()| left)
}

fn write_groups<'a>(files: impl IntoIterator<Item = (&'a Path, &'a [HostValue])>) -> Result<()> {
    let mut ready: Vec<(PathBuf, NamedTempFile)> = Vec::new();
    for (path, values) in files {
        let stage = || {
            let place = place_of(path)?;
            ensure!(ready.iter().all(|(other, _)| *other != place), Input, "it is named for two results");
            let file = staged(Format::of(path)?, &place, values)?;
            Ok((place, file))
        };
        ready.push(stage().map_err(|error| error.within(path.display()))?);
    }
    ready.into_iter().try_for_each(|(place, file)| {
        file.persist(&place).map(drop).map_err(|failure| io_error(failure.error).within(place.display()))
    })
}

/// The file that `path` names, or will. A link to an existing file is followed, and so kept.
fn place_of(path: &Path) -> Result<PathBuf> {
    ensure!(!path.is_dir(), Io, "it is a folder");
    let path = std::path::absolute(path).map_err(io_error)?;
    let in_folder =
        |_| Ok(path.parent().unwrap_or(&path).canonicalize()?.join(path.file_name().unwrap_or_default()));
    path.canonicalize().or_else(in_folder).map_err(io_error)
}

/// A temporary file beside `place`, with `values` in it. Only an archive gets more than one.
fn staged(format: Format, place: &Path, values: &[HostValue]) -> Result<NamedTempFile> {
    // Not tempfile's own way to create it, which would leave the result readable only by its owner.
    let file = tempfile::Builder::new()
        .prefix(".tensel")
        .make_in(place.parent().unwrap_or(place), |path| File::create_new(path))
        .map_err(io_error)?;
    if let Ok(old) = place.metadata() {
        file.as_file().set_permissions(old.permissions()).map_err(io_error)?;
    }
    let (mut out, value) = (BufWriter::new(file.as_file()), &values[0]);
    let entries = || value.to_entries().and_then(|entries| entries.check().map(|()| entries));
    match format {
        Format::Npy => npy::write(&mut out, &*value.to_dense()?),
        Format::Npz if matches!(value, HostValue::Dense(_)) => npz::write(&mut out, values),
        Format::Npz => scipy::write(&mut out, &*entries()?),
        Format::MatrixMarket => market::write(&mut out, &*entries()?),
        Format::Frostt => frostt::write(&mut out, &*entries()?),
        #[cfg(feature = "images")]
        Format::Png | Format::Jpeg => {
            super::image::write(&mut out, &*value.to_dense()?, format == Format::Jpeg)
        }
    }?;
    out.flush().map_err(io_error)?;
    drop(out);
    Ok(file)
}
