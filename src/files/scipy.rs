//! The `.npz` archives of `scipy.sparse.save_npz`.

use std::io::{Read, Seek, Write};

use tensel_core::host::{Entries, HostValue, SparseTensor, Tensor};
use tensel_core::mlir::{Element, Encoding, Level, LevelFormat, Signedness};
use tensel_core::{Result, bail, error};
use zip::{ZipArchive, ZipWriter};

use super::{io_error, npy, npz};

struct Archive<R>(ZipArchive<R>);

impl<R: Read + Seek> Archive<R> {
    fn member(&mut self, name: &str) -> Result<zip::read::ZipFile<'_, R>> {
        self.0
            .by_name(&format!("{name}.npy"))
            .map_err(|_| error!(Input, "it has no array `{name}`, so it is not a scipy sparse matrix"))
    }

    fn array(&mut self, name: &str) -> Result<Tensor> {
        npz::array(self.member(name)?)
    }

    fn indices(&mut self, name: &str) -> Result<Vec<u32>> {
        let array = self.array(name)?;
        let array = if array.element() == Element::int(32) {
            array
        } else {
            array.converted(Element::Integer(32, Signedness::Unsigned))?
        };
        Ok(array.as_slice().map_err(|error| error.within(name))?.to_vec())
    }

    fn format(&mut self) -> Result<String> {
        let (mut member, mut bytes) = (self.member("format")?, Vec::new());
        npyz::NpyHeader::from_reader(&mut member)
            .and_then(|_| member.take(64).read_to_end(&mut bytes))
            .map_err(io_error)?;
        Ok(bytes.into_iter().filter(u8::is_ascii_alphabetic).map(char::from).collect())
    }
}

pub(super) fn read(archive: ZipArchive<impl Read + Seek>) -> Result<HostValue> {
    let mut archive = Archive(archive);
    let format = archive.format()?;
    let shape: Vec<usize> = archive.indices("shape")?.into_iter().map(|extent| extent as usize).collect();
    super::check_rank(shape.len())?;
    let values = archive.array("data")?;
    let coordinates = match format.as_str() {
        "csr" | "csc" => {
            let mut encoding = Encoding::csr();
            if shape.len() == 1 {
                (encoding.dimensions, encoding.levels) = (1, vec![Level::new(0, LevelFormat::Compressed)]);
            } else if format == "csc" {
                (encoding.levels[0].dimension, encoding.levels[1].dimension) = (1, 0);
            }
            let arrays = vec![archive.indices("indptr")?, archive.indices("indices")?];
            return SparseTensor::from_arrays(shape, &encoding, arrays, values).map(HostValue::Sparse);
        }
        "coo" if values.is_empty() => vec![Vec::new(); shape.len()],
        "coo" if archive.member("coords").is_ok() => {
            archive.indices("coords")?.chunks(values.len()).map(Vec::from).collect()
        }
        "coo" => vec![archive.indices("row")?, archive.indices("col")?],
        _ => bail!(
            Unsupported,
            "scipy's `{format}` format is not supported; save the matrix as csr, csc or coo"
        ),
    };
    let entries = Entries { shape, coordinates, values };
    entries.check().map(|()| entries.into())
}

pub(super) fn write(out: &mut (impl Write + Seek), entries: &Entries) -> Result<()> {
    let mut archive = ZipWriter::new(out);

    let shape: Vec<i64> = entries.shape.iter().map(|&extent| extent as i64).collect();
    let (count, all) = (entries.values.len(), entries.coordinates.concat());
    let mut arrays = vec![
        ("format", "|S3", vec![], &b"coo"[..]),
        ("shape", "<i8", vec![shape.len()], bytemuck::cast_slice(&shape)),
    ];
    match &entries.coordinates[..] {
        [rows, columns] => arrays.extend(
            [("row", rows), ("col", columns)]
                .map(|(name, list)| (name, "<i4", vec![count], bytemuck::cast_slice(list))),
        ),
        _ => arrays.extend([
            ("coords", "<i4", vec![shape.len(), count], bytemuck::cast_slice(&all)),
            ("_is_array", "|b1", vec![], &[1]),
        ]),
    }
    for (name, descr, shape, bytes) in arrays {
        npz::start(&mut archive, name)?;
        npy::write_raw(&mut archive, descr, &shape, bytes)?;
    }
    npz::start(&mut archive, "data")?;
    npy::write(&mut archive, &entries.values)?;
    archive.finish().map(drop).map_err(npz::zip_error)
}
