//! Reads a file, and fits what it holds to the arguments that it is for.

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read, Seek};
use std::path::Path;

use tensel_core::host::{HostValue, passed_as, zeroed};
use tensel_core::mlir::{Element, Shaped, Type};
use tensel_core::scalar::ScalarType;
use tensel_core::{Result, bail, ensure};

use super::{Format, Triangles, extension, frostt, io_error, market, npy, npz};

/// Reads a file of one tensor, as it is.
///
#[doc = crate::example!(files "
files::write(&path, &inputs[0])?;
assert_eq!(files::read(&path)?, inputs[0]);
")]
pub fn read(path: impl AsRef<Path>) -> Result<HostValue> {
    Request::new(path.as_ref(), None).open().and_then(|values| only(path.as_ref(), values))
}

/// [`read`], of a file called `name` whose `bytes` are in memory.
///
/// ```
/// let vector = tensel::files::parse("vector.tns", b"1 0.5\n3 1.5\n")?;
/// assert_eq!(vector.to_dense()?.as_slice::<f64>()?, [0.5, 0.0, 1.5]);
/// # Ok::<(), tensel::Error>(())
/// ```
pub fn parse(name: &str, bytes: &[u8]) -> Result<HostValue> {
    let values = Request::new(name.as_ref(), None).decode(Cursor::new(bytes), bytes.len() as u64);
    only(name.as_ref(), values.map_err(|error| error.within(name))?)
}

/// Reads a file of one tensor, for an argument of type `ty`.
///
/// Numbers in text, and numpy's default `float64` and `int64`, fill narrower types: floats round, and an
/// integer that does not fit is refused. So do `float32` for `bf16`, and `int8` for `i4`. A matrix of one
/// row or column fills a vector. An image gets the argument's channels and range.
///
#[doc = crate::example!(files "
files::write(&path, &Tensor::new([3], &[1_i64, 2, 3])?.into())?;
assert_eq!(files::read_as(&path, &program.signature(None)?[0][0])?, inputs[0]);
")]
pub fn read_as(path: impl AsRef<Path>, ty: &Type) -> Result<HostValue> {
    Request::new(path.as_ref(), Some(ty)).one_for(ty)
}

/// [`read_as`], for as many of the first of `types` as the file has tensors. Only a `.npz` has several.
///
#[doc = crate::example!(files "
files::write(&path, &inputs[0])?;
assert_eq!(files::read_arguments(&path, &program.signature(None)?[0])?, inputs);
")]
pub fn read_arguments(path: impl AsRef<Path>, types: &[Type]) -> Result<Vec<HostValue>> {
    let request = Request::new(path.as_ref(), types.first());
    let (values, path) = (request.open()?, request.path.display());
    let (held, wanted) = (values.len(), types.len());
    ensure!(held <= wanted, Input, "{path} has {held} arrays, but only {wanted} arguments are left to fill");
    let fit = |(place, (value, ty))| {
        let fitted = request.fit(value, ty);
        fitted.map_err(|error| {
            if held > 1 { error.within(format_args!("{path}, array {place}")) } else { error.within(&path) }
        })
    };
    values.into_iter().zip(types).enumerate().map(fit).collect()
}

/// For `sparse_tensor.new`. MLIR's own reader takes a symmetric file's entries as they are listed.
pub(crate) fn read_for_program(path: &Path, ty: &Type) -> Result<HostValue> {
    Request { triangles: Triangles::AsListed, ..Request::new(path, Some(ty)) }.one_for(ty)
}

fn only(path: &Path, mut values: Vec<HostValue>) -> Result<HostValue> {
    ensure!(values.len() == 1, Input, "{} has {} arrays, not one", path.display(), values.len());
    Ok(values.remove(0))
}

struct Request<'a> {
    path: &'a Path,
    /// The type of the first argument that the file fills.
    #[cfg_attr(not(feature = "images"), expect(dead_code, reason = "only an image is decoded for its type"))]
    expected: Option<Shaped>,
    triangles: Triangles,
}

impl<'a> Request<'a> {
    fn new(path: &'a Path, ty: Option<&Type>) -> Self {
        Self { path, expected: ty.and_then(|ty| passed_as(ty).ok()), triangles: Triangles::Both }
    }

    fn is_gzipped(&self) -> bool {
        extension(self.path) == "gz"
    }

    fn format(&self) -> Result<Format> {
        Format::of(&self.path.with_extension(if self.is_gzipped() {
            String::new()
        } else {
            extension(self.path)
        }))
    }

    fn open(&self) -> Result<Vec<HostValue>> {
        let read = || {
            let file = self.format().and_then(|_| File::open(self.path).map_err(io_error))?;
            let metadata = file.metadata().map_err(io_error)?;
            self.decode(BufReader::new(file), if metadata.is_file() { metadata.len() } else { u64::MAX })
        };
        read().map_err(|error| error.within(self.path.display()))
    }

    /// What is in `file`, which has at most `len` bytes.
    fn decode(&self, file: impl BufRead + Seek, len: u64) -> Result<Vec<HostValue>> {
        let value = match self.format()? {
            Format::MatrixMarket => self.with_text(file, len, |text| market::read(text, self.triangles))?,
            Format::Frostt => self.with_text(file, len, frostt::read)?.into(),
            _ if self.is_gzipped() => {
                bail!(Input, "only .mtx and .tns files are read through gzip; unpack it")
            }
            Format::Npy => npy::read(file, len)?.into(),
            Format::Npz => return npz::read(file),
            #[cfg(feature = "images")]
            Format::Png | Format::Jpeg => super::image::read(file, self.expected.as_ref())?.into(),
        };
        Ok(vec![value])
    }

    fn with_text<T>(
        &self,
        mut file: impl BufRead,
        len: u64,
        parse: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<T> {
        let mut bytes = zeroed(len.saturating_add(1) as usize).unwrap_or_default();
        bytes.clear();
        match self.is_gzipped() {
            true => flate2::bufread::MultiGzDecoder::new(file).read_to_end(&mut bytes),
            false => file.read_to_end(&mut bytes),
        }
        .map_err(io_error)?;
        ensure!(!bytes.is_empty(), Input, "it is empty");
        parse(encoding_rs::UTF_8.decode(&bytes).0.as_bytes())
    }

    fn one_for(&self, ty: &Type) -> Result<HostValue> {
        self.fit(only(self.path, self.open()?)?, ty).map_err(|error| error.within(self.path.display()))
    }

    /// Converts what is sure to mean an argument of type `ty`. Anything else is left for the call to refuse.
    fn fit(&self, mut value: HostValue, ty: &Type) -> Result<HostValue> {
        let (expected, is_text) =
            (passed_as(ty)?, matches!(self.format()?, Format::MatrixMarket | Format::Frostt));
        if is_text || !matches!(value, HostValue::Dense(_)) {
            value = value.with_extents_of(&expected)?;
        }
        let (found, wanted) = (value.element(), expected.element);
        let is_same_kind = found.is_float() == wanted.is_float() && found.parts() == wanted.parts();
        let is_carrier = found.bits()? == 64
            || found.storage()? == wanted.storage()?
            || (found, wanted) == (Element::Float(ScalarType::F32), Element::Float(ScalarType::BF16));
        // numpy makes int64 of `[1, 2, 3]`, whatever it is for.
        let is_whole_for_float = found == Element::int(64) && wanted.is_float();
        if is_text || is_whole_for_float || (is_same_kind && is_carrier) {
            value.converted(wanted)
        } else {
            Ok(value)
        }
    }
}
