//! numpy's `.npy`.

use std::io::{Read, Write};

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};
use tensel_core::host::Tensor;
use tensel_core::mlir::{Element, Signedness};
use tensel_core::scalar::ScalarType::{BF16, F16, F32, F64};
use tensel_core::{Result, bail, ensure, error, join};

use super::{check_rank, io_error};

/// Reads an array from at most `limit` bytes.
pub(super) fn read(mut reader: impl Read, limit: u64) -> Result<Tensor> {
    let header =
        NpyHeader::from_reader(&mut reader).map_err(|cause| error!(Input, "not a .npy file: {cause}"))?;
    let DType::Plain(dtype) = header.dtype() else { bail!(Input, "its elements are records, not numbers") };
    let element = match (dtype.type_char(), dtype.size_field()) {
        (TypeChar::Bool, _) => Element::BOOL,
        (TypeChar::Int, size) => Element::int(8 * size as u32),
        (TypeChar::Uint, size) => Element::Integer(8 * size as u32, Signedness::Unsigned),
        (TypeChar::Float, 2) => Element::Float(F16),
        (TypeChar::Float, 4) => Element::Float(F32),
        (TypeChar::Float, 8) => Element::Float(F64),
        (TypeChar::Complex, 8) => Element::Complex(F32),
        (TypeChar::Complex, 16) => Element::Complex(F64),
        _ => bail!(Input, "its elements are `{dtype}`, which is not a type of number that tensel has"),
    };
    check_rank(header.shape().len())?;
    let needed =
        header.shape().iter().fold(dtype.size_field(), |bytes, &extent| bytes.saturating_mul(extent));
    let too_short =
        || error!(Input, "it ends before the {needed} bytes that its shape {:?} needs", header.shape());
    (needed <= limit).then_some(()).ok_or_else(too_short)?;
    let mut tensor = Tensor::zeros(element, header.shape().iter().map(|&extent| extent as usize).collect())?;
    reader.read_exact(tensor.bytes_mut()).map_err(|cause| {
        if cause.kind() == std::io::ErrorKind::UnexpectedEof { too_short() } else { io_error(cause) }
    })?;
    ensure!(
        element != Element::BOOL || tensor.bytes().iter().all(|&byte| byte <= 1),
        Input,
        "a bool in it is neither 0 nor 1"
    );
    if dtype.endianness() == Endianness::Big {
        tensor.bytes_mut().chunks_exact_mut(element.storage()?.size()).for_each(<[u8]>::reverse);
    }
    Ok(if header.order() == Order::Fortran { from_column_major(&tensor) } else { tensor })
}

/// The tensor whose elements `stored` has with the first axis running fastest.
pub(super) fn from_column_major(stored: &Tensor) -> Tensor {
    fn reorder<const SIZE: usize>(to: &mut [[u8; SIZE]], from: &[[u8; SIZE]], shape: &[usize], step: usize) {
        let Some((&extent, inner)) = shape.split_first().filter(|_| !to.is_empty()) else { return };
        if inner.is_empty() {
            return to.iter_mut().zip(from.iter().step_by(step)).for_each(|(to, from)| *to = *from);
        }
        for (index, part) in to.chunks_exact_mut(to.len() / extent).enumerate() {
            reorder(part, &from[index * step..], inner, step * extent);
        }
    }
    fn with_size<const SIZE: usize>(to: &mut Tensor, from: &Tensor) {
        reorder::<SIZE>(to.bytes_mut().as_chunks_mut().0, from.bytes().as_chunks().0, from.shape(), 1);
    }
    let mut tensor = stored.clone();
    [with_size::<1>, with_size::<2>, with_size::<4>, with_size::<8>, with_size::<16>]
        [stored.element_size().ilog2() as usize](&mut tensor, stored);
    tensor
}

pub(super) fn write(out: &mut impl Write, tensor: &Tensor) -> Result<()> {
    let kind = match tensor.element() {
        Element::Float(BF16) => return write(out, &tensor.clone().converted(Element::Float(F32))?),
        Element::Complex(F16 | BF16) => return write(out, &tensor.clone().converted(Element::Complex(F32))?),
        Element::BOOL => 'b',
        Element::Float(_) => 'f',
        Element::Complex(_) => 'c',
        element if element.is_unsigned() => 'u',
        _ => 'i',
    };
    write_raw(out, &format!("<{kind}{}", tensor.element_size()), tensor.shape(), tensor.bytes())
}

/// Writes an array whose elements are already bytes of numpy's type `descr`.
pub(super) fn write_raw(out: &mut impl Write, descr: &str, shape: &[usize], bytes: &[u8]) -> Result<()> {
    const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";
    let shape = join(shape.iter().map(|extent| format!("{extent},")), " ");
    let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({shape}), }}");
    let width = (MAGIC.len() + 2 + header.len() + 1).next_multiple_of(64) - MAGIC.len() - 2;
    let header = format!("{header:0$}\n", width - 1);
    [MAGIC, &(width as u16).to_le_bytes(), header.as_bytes(), bytes]
        .iter()
        .try_for_each(|part| out.write_all(part))
        .map_err(io_error)
}
