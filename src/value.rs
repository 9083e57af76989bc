//! A value that lives on a device.

use std::fmt;
use std::sync::Arc;

use tensel_core::host::{self, HostValue, ViewMut};
use tensel_core::mlir::Type;
use tensel_core::plan::Parts;
use tensel_core::{Result, ensure};

use crate::backend::AnyBuffer;
use crate::block_on;
use crate::open::OpenDevice;

/// An argument or a result on a device. Cloning one shares its memory.
///
#[doc = crate::example!("
let arguments = double.upload(&[Tensor::new([3], &[1, 2, 3])?.into()])?;
let doubled = double.run(arguments)?.remove(0);
assert_eq!(doubled.shape(), [3]);
")]
#[derive(Clone)]
pub struct DeviceValue {
    pub(crate) device: Arc<OpenDevice>,
    pub(crate) ty: Type,
    pub(crate) parts: Parts<AnyBuffer>,
}

impl DeviceValue {
    /// Its extents.
    ///
    #[doc = crate::example!("assert_eq!(double.run(double.upload(&inputs)?)?[0].shape(), [3]);")]
    pub fn shape(&self) -> Vec<usize> {
        host::shape_of(&self.ty, &self.parts.scalars).unwrap_or_default()
    }

    /// Waits for it, and copies it to the host.
    ///
    #[doc = crate::example!("
let doubled = double.run(double.upload(&inputs)?)?[0].download()?;
assert_eq!(doubled.to_dense()?.as_slice::<i32>()?, [2, 4, 6]);
")]
    pub fn download(&self) -> Result<HostValue> {
        block_on(self.download_async())
    }

    /// [`Self::download`], without blocking.
    ///
    #[doc = crate::example!(async "
let uploaded = double.upload_async(&inputs).await?;
assert_eq!(uploaded[0].download_async().await?, inputs[0]);
")]
    pub async fn download_async(&self) -> Result<HostValue> {
        self.device.transfer(async |stream| host::download(&self.ty, stream, &self.parts).await).await
    }

    /// Waits for it, and copies it to the caller's memory, which has its shape.
    ///
    #[doc = crate::example!("
let mut doubled = [0; 3];
double.run(double.upload(&inputs)?)?[0].download_into(ViewMut::new(&[3], &mut doubled)?)?;
assert_eq!(doubled, [2, 4, 6]);
")]
    pub fn download_into(&self, view: ViewMut) -> Result<()> {
        block_on(self.download_into_async(view))
    }

    /// [`Self::download_into`], without blocking.
    ///
    #[doc = crate::example!(async "
let (uploaded, mut copy) = (double.upload_async(&inputs).await?, [0; 3]);
uploaded[0].download_into_async(ViewMut::new(&[3], &mut copy)?).await?;
assert_eq!(copy, [1, 2, 3]);
")]
    pub async fn download_into_async(&self, mut view: ViewMut<'_>) -> Result<()> {
        let into = (&mut view, false);
        self.device
            .transfer(async |stream| host::download_into(&self.ty, stream, &self.parts, into).await)
            .await
    }

    /// Adds it to `arguments` as an `expected`, which may know other extents than its own type does.
    pub(crate) fn pass(mut self, expected: &Type, arguments: &mut Parts<AnyBuffer>) -> Result<()> {
        if self.ty != *expected {
            let (found, wanted, shape) =
                (host::passed_as(&self.ty)?, host::passed_as(expected)?, self.shape());
            host::check_fit(&shape, found.element, &wanted)?;
            let is_alike = found.encoding == wanted.encoding
                && self.ty.as_shaped().is_some() == expected.as_shaped().is_some();
            ensure!(is_alike, Input, "expected {expected}, found {}", self.ty);
            let own = found.extents()?.iter().filter(|extent| extent.is_none()).count();
            self.parts.scalars.splice(..own, host::dynamic_extents(&wanted, &shape)?);
        }
        arguments.append(self.parts);
        Ok(())
    }

    pub(crate) fn check_device(&self, device: &Arc<OpenDevice>) -> Result<()> {
        ensure!(Arc::ptr_eq(&self.device, device), Input, "it belongs to another runtime");
        Ok(())
    }
}

impl fmt::Debug for DeviceValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of shape {:?} on {}", self.ty, self.shape(), self.device.description)
    }
}
