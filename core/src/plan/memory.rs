//! Buffers that go back to a pool when their last holder drops them.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::Result;
use crate::backend::Backend;

/// How many calls a free buffer waits for a use before its memory is given back.
const PATIENCE: u64 = 4;

/// A backend's buffer, shared by the tensors that are in it.
pub struct Buffer<M>(Option<Arc<Block<M>>>);

type FreeList<M> = Mutex<Vec<Arc<Block<M>>>>;

struct Block<M> {
    memory: Apart<M>,
    capacity: usize,
    /// Breaks ties, so that every call picks the same buffers.
    serial: u64,
    last_call: u64,
    home: Weak<FreeList<M>>,
}

/// On cache lines of its own. Other threads read it as kernels run, and the counts beside it change all the time.
#[repr(align(64))]
struct Apart<M>(M);

impl<M> Drop for Buffer<M> {
    // If the last two holders let go at the same moment, the memory is simply freed.
    fn drop(&mut self) {
        if let Some(mut block) = self.0.take().filter(|block| Arc::strong_count(block) == 1)
            && let Some(home) = Arc::get_mut(&mut block).and_then(|block| block.home.upgrade())
        {
            home.lock().push(block);
        }
    }
}

impl<M> Clone for Buffer<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M> Buffer<M> {
    /// Wraps `capacity` bytes that belong to no pool.
    pub fn new(memory: M, capacity: usize) -> Self {
        Self(Some(Arc::new(Block {
            memory: Apart(memory),
            capacity,
            serial: u64::MAX,
            last_call: 0,
            home: Weak::new(),
        })))
    }

    /// A new buffer on `backend`, with a copy of `bytes`.
    pub fn filled<B: Backend<Buffer = M>>(backend: &mut B, bytes: &[u8]) -> Result<Self> {
        let memory = backend.allocate(bytes.len())?;
        backend.write(&memory, 0, bytes)?;
        Ok(Self::new(memory, bytes.len()))
    }

    /// The backend's own buffer.
    pub fn memory(&self) -> &M {
        &self.block().memory.0
    }

    /// Its bytes, which may be more than its tensor's.
    pub fn capacity(&self) -> usize {
        self.block().capacity
    }

    fn block(&self) -> &Arc<Block<M>> {
        self.0.as_ref().expect("a buffer holds its block until it is dropped")
    }

    pub(super) fn is_shared(&self) -> bool {
        Arc::strong_count(self.block()) > 1
    }

    /// A number that no other live buffer has.
    pub(super) fn identity(&self) -> usize {
        Arc::as_ptr(self.block()).addr()
    }
}

pub(super) struct Pool<M> {
    free: Arc<FreeList<M>>,
    serial: u64,
    call: u64,
}

impl<M> Default for Pool<M> {
    fn default() -> Self {
        Self { free: Arc::default(), serial: 0, call: 0 }
    }
}

impl<M> Pool<M> {
    /// The smallest free buffer that holds `bytes` without wasting most of itself, or one from `allocate`.
    pub fn lease(&mut self, bytes: usize, allocate: impl FnOnce() -> Result<M>) -> Result<Buffer<M>> {
        let suits = bytes..=bytes.saturating_mul(16).max(1 << 12);
        let mut free = self.free.lock();
        let best = (0..free.len())
            .filter(|&place| suits.contains(&free[place].capacity))
            .min_by_key(|&place| (free[place].capacity, free[place].serial));
        let mut block = match best {
            Some(place) => free.swap_remove(place),
            None => {
                self.serial += 1;
                let (serial, home) = (self.serial, Arc::downgrade(&self.free));
                Arc::new(Block { memory: Apart(allocate()?), capacity: bytes, serial, last_call: 0, home })
            }
        };
        Arc::get_mut(&mut block).expect("nothing else holds a free block").last_call = self.call;
        Ok(Buffer(Some(block)))
    }

    /// [`Self::lease`] on a backend, which is told how much of the buffer will be used.
    pub fn lease_on(&mut self, backend: &mut impl Backend<Buffer = M>, bytes: usize) -> Result<Buffer<M>> {
        let mut buffer = self.lease(bytes, || backend.allocate(bytes))?;
        if let Some(block) = buffer.0.as_mut().and_then(Arc::get_mut) {
            backend.reuse(&mut block.memory.0, bytes);
        }
        Ok(buffer)
    }

    /// Makes a buffer that nothing else holds come back here, and not to a pool that another backend may
    /// draw on before this one has submitted its work.
    pub fn adopt(&self, buffer: &mut Buffer<M>) {
        if !buffer.is_shared()
            && let Some(block) = buffer.0.as_mut().and_then(Arc::get_mut)
        {
            block.home = Arc::downgrade(&self.free);
        }
    }

    /// Marks the end of a call.
    pub fn trim(&mut self) {
        self.call += 1;
        self.free
            .lock()
            .retain(|block| block.last_call + PATIENCE > self.call && block.last_call <= self.call);
    }
}
