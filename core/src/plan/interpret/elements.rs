//! Single elements that the host reads and writes, through its own copy of a tensor if they are many.

use super::Executor;
use crate::backend::Backend;
use crate::body::NodeId;
use crate::ir::TensorId;
use crate::scalar::Scalar;
use crate::{Result, ensure};

/// Reading a tensor this small costs a device no more than reading one element.
const SMALL_TENSOR: usize = 1 << 12;

/// The host's copy of a buffer whose elements it reads or writes one by one.
pub(super) struct Mirror {
    pub(super) identity: usize,
    bytes: Vec<u8>,
    is_newer: bool,
}

impl<B: Backend> Executor<B> {
    /// Makes the device's copy of `tensor` the only one.
    pub(super) fn flush(&mut self, tensor: TensorId) -> Result<()> {
        let buffer = self.buffer(tensor).clone();
        let place = self.mirrors.iter().position(|mirror| mirror.identity == buffer.identity());
        match place.map(|place| self.mirrors.swap_remove(place)) {
            Some(mirror) if mirror.is_newer => self.backend.write(buffer.memory(), 0, &mirror.bytes),
            _ => Ok(()),
        }
    }

    /// The place of `tensor`'s mirror, which is made now if it is `wanted`.
    async fn mirror(&mut self, tensor: TensorId, wanted: bool) -> Result<Option<usize>> {
        let (identity, len) = (self.buffer(tensor).identity(), self.bytes(tensor)?);
        let place =
            self.mirrors.iter().position(|mirror| mirror.identity == identity && mirror.bytes.len() >= len);
        if place.is_some() {
            return Ok(place);
        }
        self.flush(tensor)?;
        if !wanted {
            return Ok(None);
        }
        self.check_traps().await?;
        let (buffer, mut bytes) = (self.buffer(tensor).clone(), crate::host::zeroed(len)?);
        self.backend.read(buffer.memory(), 0, &mut bytes).await?;
        self.mirrors.push(Mirror { identity, bytes, is_newer: false });
        Ok(Some(self.mirrors.len() - 1))
    }

    /// The value of `address`. Lowering has checked it, but memory safety should not rest on that.
    fn address(&self, tensor: TensorId, address: NodeId) -> Result<usize> {
        let address = self.scalars[address.index()].bits() as usize;
        ensure!(
            address < self.plan.len(tensor, &self.scalars)?,
            Failed,
            "element {address} is outside its tensor"
        );
        Ok(address)
    }

    pub(super) async fn extract(
        &mut self,
        tensor: TensorId,
        address: NodeId,
        mirrored: bool,
    ) -> Result<Scalar> {
        let (ty, address) = (self.plan.function[tensor].ty, self.address(tensor, address)?);
        if let Some(mirror) = self.mirror(tensor, mirrored || self.bytes(tensor)? <= SMALL_TENSOR).await? {
            return Ok(Scalar::read(ty, &self.mirrors[mirror].bytes, address));
        }
        self.check_traps().await?;
        let (buffer, mut bytes) = (self.buffer(tensor).clone(), [0; 8]);
        self.backend.read(buffer.memory(), address * ty.size(), &mut bytes[..ty.size()]).await?;
        Ok(Scalar::read(ty, &bytes, 0))
    }

    pub(super) async fn insert(
        &mut self,
        tensor: TensorId,
        address: NodeId,
        value: NodeId,
        mirrored: bool,
    ) -> Result<()> {
        let (value, address) = (self.scalars[value.index()], self.address(tensor, address)?);
        if let Some(mirror) = self.mirror(tensor, mirrored).await? {
            value.write(&mut self.mirrors[mirror].bytes, address);
            self.mirrors[mirror].is_newer = true;
            return Ok(());
        }
        let (buffer, size) = (self.buffer(tensor).clone(), value.ty().size());
        self.backend.write(buffer.memory(), address * size, &value.bits().to_le_bytes()[..size])
    }
}
