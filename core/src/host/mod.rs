//! Tensors in the host's memory, and how they become a function's arguments and come from its results.

mod dense;
mod sparse;

use std::borrow::Cow;
use std::fmt;

pub use dense::{Number, Tensor};
pub use sparse::{Entries, SparseTensor};

use crate::backend::Backend;
use crate::mlir::{Element, Shaped, Type};
use crate::plan::{Buffer, Parts};
use crate::scalar::{Scalar, ScalarType};
use crate::{Result, bail, ensure, error, join};

/// An argument or a result on the host. A number is a tensor of rank 0, and a shape one of rank 1.
#[derive(Clone, Debug, PartialEq)]
pub enum HostValue {
    /// Every element.
    Dense(Tensor),
    /// The stored entries, in some encoding.
    Sparse(SparseTensor),
    /// A list of entries in no order, as a file has them.
    Entries(Entries),
}

impl From<Tensor> for HostValue {
    fn from(tensor: Tensor) -> Self {
        Self::Dense(tensor)
    }
}

impl From<SparseTensor> for HostValue {
    fn from(tensor: SparseTensor) -> Self {
        Self::Sparse(tensor)
    }
}

impl From<Entries> for HostValue {
    fn from(entries: Entries) -> Self {
        Self::Entries(entries)
    }
}

/// The tensor type that a value of type `ty` is passed as.
pub fn passed_as(ty: &Type) -> Result<Shaped> {
    Ok(match ty {
        Type::Scalar(_) | Type::Size => Shaped::fixed([], ty.element()?),
        Type::Witness => Shaped::fixed([], Element::BOOL),
        Type::Shape => Shaped { shape: Some(vec![None]), element: Element::Index, encoding: None },
        Type::TosaShape(rank) => Shaped::fixed([*rank as i64], Element::Index),
        _ => ty
            .as_shaped()
            .cloned()
            .ok_or_else(|| error!(Unsupported, "a value of type {ty} cannot be passed"))?,
    })
}

/// Checks that a tensor of `shape` and `element` is an `expected`.
pub fn check_fit(shape: &[usize], element: Element, expected: &Shaped) -> Result<()> {
    let fits_shape = expected.shape.as_ref().is_none_or(|extents| {
        extents.len() == shape.len()
            && extents
                .iter()
                .zip(shape)
                .all(|(extent, &found)| extent.is_none_or(|extent| extent == found as i64))
    });
    let fits_element =
        element.storage()? == expected.element.storage()? && element.parts() == expected.element.parts();
    let found = || Shaped::fixed(shape.iter().map(|&extent| extent as i64), element);
    ensure!(
        fits_shape && fits_element,
        Input,
        "expected {}, found {}",
        Shaped { encoding: None, ..expected.clone() },
        found()
    );
    Ok(())
}

impl HostValue {
    /// Its extents.
    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Dense(tensor) => tensor.shape(),
            Self::Sparse(tensor) => tensor.shape(),
            Self::Entries(entries) => &entries.shape,
        }
    }

    /// The type of its elements.
    pub fn element(&self) -> Element {
        match self {
            Self::Dense(values) | Self::Entries(Entries { values, .. }) => values.element(),
            Self::Sparse(tensor) => tensor.values().element(),
        }
    }

    /// Every element, zeros included.
    pub fn to_dense(&self) -> Result<Cow<'_, Tensor>> {
        match self {
            Self::Dense(tensor) => Ok(Cow::Borrowed(tensor)),
            _ => self.to_entries()?.to_dense().map(Cow::Owned),
        }
    }

    /// The stored entries; of a dense tensor, those that are not zero.
    pub fn to_entries(&self) -> Result<Cow<'_, Entries>> {
        Ok(match self {
            Self::Dense(tensor) => Cow::Owned(Entries::of_dense(tensor)?),
            Self::Sparse(tensor) => Cow::Owned(tensor.to_entries()),
            Self::Entries(entries) => Cow::Borrowed(entries),
        })
    }

    /// The same numbers as another type, as [`Tensor::converted`] makes them.
    pub fn converted(self, element: Element) -> Result<Self> {
        Ok(match self {
            Self::Dense(tensor) => tensor.converted(element)?.into(),
            Self::Entries(entries) => {
                Entries { values: entries.values.converted(element)?, ..entries }.into()
            }
            Self::Sparse(tensor) => Self::Entries(tensor.to_entries()).converted(element)?,
        })
    }

    /// A matrix of one row or column as a vector, if that is `expected`.
    pub fn with_extents_of(self, expected: &Shaped) -> Result<Self> {
        let (Some([_]), &[rows, columns]) = (expected.shape.as_deref(), self.shape()) else {
            return Ok(self);
        };
        if rows != 1 && columns != 1 {
            return Ok(self);
        }
        let mut entries = self.to_entries()?.into_owned();
        entries.shape.remove(usize::from(columns == 1));
        entries.coordinates.remove(usize::from(columns == 1));
        Ok(entries.into())
    }

    /// Takes it apart as an argument of type `ty`: calls `buffer` with each array, and gives the scalars.
    pub fn split(&self, ty: &Type, mut buffer: impl FnMut(&[u8]) -> Result<()>) -> Result<Vec<Scalar>> {
        let shaped = passed_as(ty)?;
        check_fit(self.shape(), self.element(), &shaped)?;
        if ty.as_shaped().is_none() {
            return Ok(self.to_dense()?.scalars().collect());
        }
        let dynamic = shaped.extents()?.iter().zip(self.shape()).filter(|(extent, _)| extent.is_none());
        let mut scalars: Vec<Scalar> = dynamic.map(|(_, &extent)| (extent as i64).into()).collect();
        let Some(encoding) = &shaped.encoding else {
            return self.to_dense()?.planes().iter().try_for_each(|plane| buffer(plane)).map(|()| scalars);
        };
        let converted;
        let tensor = match self {
            Self::Sparse(tensor) if tensor.encoding() == &**encoding => tensor,
            _ => {
                converted = SparseTensor::from_entries(&*self.to_entries()?, encoding)?;
                &converted
            }
        };
        scalars.extend(
            tensor
                .arrays()
                .iter()
                .map(Vec::len)
                .chain([tensor.values().len()])
                .map(|len| Scalar::from(len as i64)),
        );
        tensor.arrays().iter().try_for_each(|array| buffer(bytemuck::cast_slice(array)))?;
        tensor.values().planes().iter().try_for_each(|plane| buffer(plane)).map(|()| scalars)
    }

    /// Adds it to `parts` as an argument of type `ty`.
    pub fn upload<B: Backend>(&self, ty: &Type, backend: &mut B, parts: &mut Parts<B::Buffer>) -> Result<()> {
        let scalars = self.split(ty, |bytes| {
            let memory = backend.allocate(bytes.len())?;
            backend.write(&memory, 0, bytes)?;
            parts.buffers.push(Buffer::new(memory, bytes.len()));
            Ok(())
        })?;
        parts.scalars.extend(scalars);
        Ok(())
    }

    /// Reads a value of type `ty` from its `parts`.
    pub async fn download<B: Backend>(ty: &Type, backend: &mut B, parts: &Parts<B::Buffer>) -> Result<Self> {
        let Shaped { element, encoding, .. } = passed_as(ty)?;
        let shape = shape_of(ty, &parts.scalars)?;
        if ty.as_shaped().is_none() {
            return Tensor::from_scalars(element, shape, parts.scalars.iter().copied()).map(Self::Dense);
        }
        let (arrays, planes) = parts.buffers.split_at(parts.buffers.len() - element.parts());
        let Some(encoding) = encoding else {
            return read_planes(element, shape, backend, planes).await.map(Self::Dense);
        };
        let mut lens =
            parts.scalars[parts.scalars.len() - arrays.len() - 1..].iter().map(|len| len.bits() as usize);
        let mut contents = Vec::new();
        for (array, len) in arrays.iter().zip(lens.by_ref()) {
            let mut numbers = vec![0_u32; len];
            backend.read(array.memory(), 0, bytemuck::cast_slice_mut(&mut numbers)).await?;
            contents.push(numbers);
        }
        let values = read_planes(element, lens.collect(), backend, planes).await?;
        Ok(Self::Sparse(SparseTensor::trusted(shape, &encoding, contents, values)))
    }
}

/// Its type and its elements or entries, shortened when they are many.
impl fmt::Display for HostValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 20;
        if let Self::Dense(tensor) = self {
            return tensor.fmt(f);
        }
        let Entries { shape, coordinates, values } = &*self.to_entries().map_err(|_| fmt::Error)?;
        write!(
            f,
            "{} with {} entries",
            Shaped::fixed(shape.iter().map(|&extent| extent as i64), values.element()),
            values.len()
        )?;
        for entry in 0..values.len().min(SHOWN) {
            write!(
                f,
                "\n({}) = {}",
                join(coordinates.iter().map(|list| list[entry]), ", "),
                values.format(entry)
            )?;
        }
        f.write_str(if values.len() > SHOWN { "\n..." } else { "" })
    }
}

async fn read_planes<B: Backend>(
    element: Element,
    shape: Vec<usize>,
    backend: &mut B,
    planes: &[Buffer<B::Buffer>],
) -> Result<Tensor> {
    let mut tensors = Vec::new();
    for plane in planes {
        let mut tensor = Tensor::zeros(
            if planes.len() == 1 { element } else { element.storage()?.into() },
            shape.clone(),
        )?;
        backend.read(plane.memory(), 0, tensor.bytes_mut()).await?;
        tensors.push(tensor);
    }
    match &tensors[..] {
        [real, imaginary] => Tensor::from_scalars(
            element,
            shape,
            real.scalars().zip(imaginary.scalars()).flat_map(<[_; 2]>::from),
        ),
        _ => Ok(tensors.remove(0)),
    }
}

/// How many scalars and how many buffers a value of type `ty` is taken apart into.
pub fn part_counts(ty: &Type) -> Result<[usize; 2]> {
    let shaped = passed_as(ty)?;
    let planes = shaped.element.parts();
    if ty.as_shaped().is_none() {
        let Some(shape) = shaped.static_shape() else { bail!(Bug, "the length of {ty} is unknown") };
        return Ok([shape.iter().product::<i64>() as usize * planes, 0]);
    }
    let dynamic = shaped.extents()?.iter().filter(|extent| extent.is_none()).count();
    Ok(shaped.encoding.map_or([dynamic, planes], |encoding| {
        [dynamic + encoding.array_count() + 1, encoding.array_count() + planes]
    }))
}

/// The extents of a value of type `ty`, whose scalars these are.
pub fn shape_of(ty: &Type, scalars: &[Scalar]) -> Result<Vec<usize>> {
    let mut dynamic =
        scalars.iter().filter(|scalar| scalar.ty() == ScalarType::I64).map(|scalar| scalar.as_i64());
    let shape: Option<Vec<usize>> = passed_as(ty)?
        .extents()?
        .iter()
        .map(|extent| Some(extent.or_else(|| dynamic.next())? as usize))
        .collect();
    shape.ok_or_else(|| error!(Bug, "the scalars {} do not give the shape of {ty}", join(scalars, ", ")))
}
