//! Buffers that go back to a pool when their last holder drops them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::Result;
use crate::backend::Backend;

/// How many calls a free buffer waits for a use before its memory is given back.
const PATIENCE: u64 = 4;

/// A backend's buffer, shared by the tensors that are in it.
pub struct Buffer<M>(Arc<Lease<M>>);

struct Lease<M> {
    block: Option<Block<M>>,
    home: Weak<Mutex<Vec<Block<M>>>>,
}

struct Block<M> {
    memory: M,
    capacity: usize,
    /// Breaks ties, so that every call picks the same buffers.
    serial: u64,
    last_call: u64,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<M> Drop for Lease<M> {
    fn drop(&mut self) {
        if let Some(home) = self.home.upgrade() {
            lock(&home).extend(self.block.take());
        }
    }
}

impl<M> Clone for Buffer<M> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<M> Buffer<M> {
    /// Wraps `capacity` bytes that belong to no pool.
    pub fn new(memory: M, capacity: usize) -> Self {
        Self(Arc::new(Lease {
            block: Some(Block { memory, capacity, serial: u64::MAX, last_call: 0 }),
            home: Weak::new(),
        }))
    }

    /// A new buffer on `backend`, with a copy of `bytes`.
    pub fn filled<B: Backend<Buffer = M>>(backend: &mut B, bytes: &[u8]) -> Result<Self> {
        let memory = backend.allocate(bytes.len())?;
        backend.write(&memory, 0, bytes)?;
        Ok(Self::new(memory, bytes.len()))
    }

    /// The backend's own buffer.
    pub fn memory(&self) -> &M {
        &self.block().memory
    }

    /// Its bytes, which may be more than its tensor's.
    pub fn capacity(&self) -> usize {
        self.block().capacity
    }

    fn block(&self) -> &Block<M> {
        self.0.block.as_ref().expect("a lease holds its block until it is dropped")
    }

    pub(super) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// A number that no other live buffer has.
    pub(super) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

pub(super) struct Pool<M> {
    free: Arc<Mutex<Vec<Block<M>>>>,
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
        let mut free = lock(&self.free);
        let best = (0..free.len())
            .filter(|&place| suits.contains(&free[place].capacity))
            .min_by_key(|&place| (free[place].capacity, free[place].serial));
        let mut block = match best {
            Some(place) => free.swap_remove(place),
            None => {
                self.serial += 1;
                Block { memory: allocate()?, capacity: bytes, serial: self.serial, last_call: 0 }
            }
        };
        block.last_call = self.call;
        Ok(Buffer(Arc::new(Lease { block: Some(block), home: Arc::downgrade(&self.free) })))
    }

    /// Makes a buffer that nothing else holds come back here, and not to a pool that another backend may
    /// draw on before this one has submitted its work.
    pub fn adopt(&self, buffer: &mut Buffer<M>) {
        if let Some(lease) = Arc::get_mut(&mut buffer.0) {
            lease.home = Arc::downgrade(&self.free);
        }
    }

    /// Marks the end of a call.
    pub fn trim(&mut self) {
        self.call += 1;
        lock(&self.free)
            .retain(|block| block.last_call + PATIENCE > self.call && block.last_call <= self.call);
    }
}
