//! Tensors in the host's memory, and how they become a function's arguments and come from its results.

mod convert;
mod dense;
mod entries;
mod levels;
mod pages;
mod passing;
mod sparse;
mod view;

use std::borrow::Cow;
use std::fmt;

pub use dense::{Number, Tensor, element_count};
pub use entries::Entries;
pub use levels::{ArrayRule, array_rules};
pub use pages::{HUGE_PAGE, prefer_huge_pages, zeroed};
pub use passing::{
    Split, check_fit, download, download_into, dynamic_extents, part_counts, passed_as, shape_of,
};
pub use sparse::SparseTensor;
pub use view::{View, ViewMut};

use crate::mlir::{Element, Shaped};
use crate::{Result, join};

/// An argument or a result on the host. A number is a tensor of rank 0, and a shape one of rank 1.
///
/// ```
/// # use tensel_core::{*, host::*, mlir::*, plan::Options};
/// let value = HostValue::from(Tensor::new([3], &[0_i64, 5, 0])?).converted(i32::ELEMENT)?;
/// assert_eq!((value.shape(), value.element()), (&[3][..], i32::ELEMENT));
/// assert_eq!(value.to_dense()?.as_slice::<i32>()?, [0, 5, 0]);
/// assert_eq!(value.to_entries()?.coordinates, [[1]]);
/// # Ok::<(), Error>(())
/// ```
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
            Self::Sparse(tensor) => {
                SparseTensor { values: tensor.values.converted(element)?, ..tensor }.into()
            }
        })
    }

    /// A matrix of one row or column as a vector, if that is `expected`.
    #[doc(hidden)]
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
