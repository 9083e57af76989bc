//! Tensor files. The extension names the format:
//!
//! | Extension | Format |
//! | --- | --- |
//! | `.npy` | numpy's |
//! | `.npz` | dense arrays from `numpy.savez`, or one matrix from `scipy.sparse.save_npz` |
//! | `.mtx`, `.mtx.gz` | Matrix Market |
//! | `.tns`, `.tns.gz` | FROSTT |
//! | `.png`, `.jpg` | an image of `1 x height x width x channels`, with the feature `images` |

mod frostt;
#[cfg(feature = "images")]
mod image;
mod literal;
mod market;
mod npy;
mod npz;
mod read;
mod scipy;
mod text;
mod write;

use std::io;
use std::path::Path;

pub use literal::literal;
pub(crate) use read::read_for_program;
pub use read::{parse, read, read_arguments, read_as};
use tensel_core::mlir::MAX_RANK;
use tensel_core::{Error, Result, bail, ensure, error};
pub use write::{write, write_all, write_results};

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Npy,
    Npz,
    MatrixMarket,
    Frostt,
    #[cfg(feature = "images")]
    Png,
    #[cfg(feature = "images")]
    Jpeg,
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

impl Format {
    fn of(path: &Path) -> Result<Self> {
        Ok(match extension(path).as_str() {
            "npy" => Self::Npy,
            "npz" => Self::Npz,
            "mtx" => Self::MatrixMarket,
            "tns" => Self::Frostt,
            #[cfg(feature = "images")]
            "png" => Self::Png,
            #[cfg(feature = "images")]
            "jpg" | "jpeg" => Self::Jpeg,
            #[cfg(not(feature = "images"))]
            "png" | "jpg" | "jpeg" => bail!(Unsupported, "an image needs tensel's `images` feature"),
            _ => bail!(
                Input,
                "the name must end in .npy, .npz, .mtx, .tns, .png or .jpg, which gives the format"
            ),
        })
    }
}

/// What to make of a Matrix Market file that lists half of a symmetric matrix.
#[derive(Clone, Copy, PartialEq)]
enum Triangles {
    Both,
    AsListed,
}

fn check_rank(rank: usize) -> Result<()> {
    ensure!(rank <= MAX_RANK, Limit, "a rank of {rank} is past the limit of {MAX_RANK}");
    Ok(())
}

fn io_error(cause: io::Error) -> Error {
    error!(Io, "{cause}")
}
