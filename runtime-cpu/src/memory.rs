//! Buffers and scratch memory, seen as slices of cells.
//!
//! Cells let a kernel update an operand in place and let threads write interleaved parts of one result,
//! while every access stays bounds-checked. What they cannot check is the rule that makes sharing them
//! between threads sound: *within one run of a team, no task uses an element that another task writes*.
//! Descriptors promise that of their points, and each method divides whole points among its tasks.

use std::cell::{Cell, OnceCell};
use std::ops::{Deref, Range};
use std::ptr::NonNull;
use std::slice;

use bytemuck::Pod;
use tensel_core::host::{HUGE_PAGE, prefer_huge_pages};
use tensel_core::{Result, error};

/// The size of a cache line and of the widest vector. All memory here is aligned to it.
pub const LINE: usize = 64;

/// The bytes that follow every piece of scratch and every buffer of our own, so that a ragged end can be
/// read as whole vectors. Scratch may be written that way too. A borrowed buffer has none: see [`Padded`].
pub const SLACK: usize = 4 * LINE;

/// Memory for one tensor.
pub struct Buffer {
    /// None if the memory is borrowed.
    allocation: Option<NonNull<[u8]>>,
    start: NonNull<u8>,
    len: usize,
    /// With the slack, if it has any.
    reach: usize,
    /// The length that it was made with.
    capacity: usize,
}

// SAFETY: the buffer owns its allocation, or borrows plain bytes.
unsafe impl Send for Buffer {}
// SAFETY: a `Backend` is never asked to write a buffer that another one is using, and the threads of one
// backend keep the rule at the top of this module.
unsafe impl Sync for Buffer {}

impl Buffer {
    pub(crate) fn zeroed(len: usize) -> Result<Self> {
        let alignment = if len >= HUGE_PAGE / 2 { HUGE_PAGE } else { LINE };
        let padded = len.saturating_add(SLACK + alignment) / alignment * alignment;
        let bytes = bytemuck::try_zeroed_slice_box::<u8>(padded.saturating_add(alignment))
            .map_err(|()| error!(Limit, "out of memory: cannot allocate {len} bytes"))?;
        let skipped = bytes.as_ptr().addr().wrapping_neg() % alignment;
        // The last huge page is worth its memory only if most of it is used.
        prefer_huge_pages(&bytes[skipped..][..padded.min(len + HUGE_PAGE / 4)]);
        let allocation = NonNull::from(Box::leak(bytes));
        // SAFETY: the allocation has `alignment` bytes to spare.
        let start = unsafe { allocation.cast::<u8>().add(skipped) };
        Ok(Self { allocation: Some(allocation), start, len, reach: len + SLACK, capacity: len })
    }

    /// The caller's `bytes` where they lie, if they are aligned for every element.
    ///
    /// # Safety
    ///
    /// Whenever the buffer is used, `bytes` may be read and nothing else writes them. If it is written,
    /// they may be, and nothing else reads them.
    pub unsafe fn borrowing(bytes: NonNull<[u8]>) -> Option<Self> {
        let (start, len) = (bytes.cast::<u8>(), bytes.len());
        start.cast::<u64>().is_aligned().then_some(Self {
            allocation: None,
            start,
            len,
            reach: len,
            capacity: len,
        })
    }

    /// From now on, is the `len` bytes in the middle of its memory. Threads that take a tensor's first and second half
    /// then keep their lines, whatever the size of the tensor that was here before.
    pub(crate) fn use_middle(&mut self, len: usize) {
        let skipped = |len: usize| (self.capacity - len) / 2 / LINE * LINE;
        if len != self.len && len <= self.capacity && self.has_slack() {
            // SAFETY: both starts are inside the capacity, and leave their lengths room in it.
            self.start = unsafe { self.start.sub(skipped(self.len)).add(skipped(len)) };
            (self.len, self.reach) = (len, len + SLACK);
        }
    }

    pub(crate) fn has_slack(&self) -> bool {
        self.allocation.is_some()
    }

    /// The buffer in `slot`, which is replaced if it has less than `len` bytes.
    pub(crate) fn at_least(slot: &mut Option<Self>, len: usize) -> Result<&Self> {
        let kept = slot.take().filter(|buffer| buffer.len >= len);
        Ok(slot.insert(kept.map_or_else(|| Self::zeroed(len), Ok)?))
    }

    /// Zeros for `len` elements.
    pub(crate) fn of<T>(len: usize) -> Result<Self> {
        Self::zeroed(len.saturating_mul(size_of::<T>()))
    }

    /// The elements, and the slack after them.
    #[inline(always)]
    pub(crate) fn cells<T: Pod>(&self) -> &[Cell<T>] {
        // SAFETY: these bytes are allocated and initialized, and a cell of a byte is a byte.
        cast::<u8, T>(unsafe { slice::from_raw_parts(self.start.as_ptr().cast(), self.reach) })
    }

    /// Only for a caller that keeps kernels off the buffer while it holds the bytes.
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: these bytes are allocated and initialized, and nothing writes them meanwhile.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(allocation) = self.allocation {
            // SAFETY: this is the box that `zeroed` leaked.
            drop(unsafe { Box::from_raw(allocation.as_ptr()) });
        }
    }
}

/// The same memory as elements of another type, for which it must be aligned.
#[inline(always)]
pub fn cast<A: Pod, B: Pod>(cells: &[Cell<A>]) -> &[Cell<B>] {
    let start = cells.as_ptr().cast::<Cell<B>>();
    assert!(align_of::<B>() <= align_of::<A>() || start.is_aligned());
    // SAFETY: the new slice is aligned, covers no more bytes, and any bits are valid in both types.
    unsafe { slice::from_raw_parts(start, size_of_val(cells) / size_of::<B>()) }
}

/// Copies between slices of one length.
#[inline(always)]
pub fn copy<T: Pod>(to: &[Cell<T>], from: &(impl Elements<T> + ?Sized)) {
    let (start, len) = from.raw();
    assert!(len == to.len());
    // SAFETY: both ranges are valid, and cells may be written through a shared reference.
    unsafe { start.copy_to(to.as_ptr().cast_mut().cast(), len) }
}

/// Part of an operand with slack after it: where it lies, or a copy if it ends a borrowed buffer.
pub enum Padded<'a, T> {
    InPlace(&'a [Cell<T>]),
    Copied(Buffer),
}

impl<'a, T: Pod> Padded<'a, T> {
    #[inline(always)]
    pub fn new(operand: &'a [Cell<T>], range: Range<usize>) -> Self {
        match range.end + SLACK / size_of::<T>() <= operand.len() {
            true => Self::InPlace(&operand[range.start..]),
            false => {
                Self::of_parts(operand, [range.start].into_iter(), range.end.min(operand.len()) - range.start)
            }
        }
    }

    /// A copy of `len` elements from each of `starts` on, one part after another.
    #[cold]
    pub fn of_parts(operand: &[Cell<T>], starts: impl ExactSizeIterator<Item = usize>, len: usize) -> Self {
        let buffer = Buffer::of::<T>(starts.len() * len).expect("a task's part of an operand is small");
        for (index, start) in starts.enumerate() {
            copy(&buffer.cells()[index * len..][..len], &operand[start..][..len]);
        }
        Self::Copied(buffer)
    }
}

impl<T: Pod> Deref for Padded<'_, T> {
    type Target = [Cell<T>];

    #[inline(always)]
    fn deref(&self) -> &[Cell<T>] {
        match self {
            Self::InPlace(cells) => cells,
            Self::Copied(buffer) => buffer.cells(),
        }
    }
}

/// A slice of plain elements or of cells.
pub trait Elements<T: Pod> {
    /// Where the elements start, and how many there are.
    fn raw(&self) -> (*const T, usize);

    /// Where `count` elements start at `at`, having checked with one comparison that they are inside.
    #[inline(always)]
    fn checked(&self, at: usize, count: usize) -> *const T {
        let (start, len) = self.raw();
        assert!(at < (len + 1).saturating_sub(count), "a kernel reached outside its buffer");
        start.wrapping_add(at)
    }

    /// The elements from `at` on, as one wider value.
    #[inline(always)]
    fn read<W: Pod>(&self, at: usize) -> W {
        // SAFETY: the bytes are inside the slice, and any bits are a `W`.
        unsafe { self.checked(at, size_of::<W>().div_ceil(size_of::<T>())).cast::<W>().read_unaligned() }
    }
}

impl<T: Pod> Elements<T> for [T] {
    #[inline(always)]
    fn raw(&self) -> (*const T, usize) {
        (self.as_ptr(), self.len())
    }
}

impl<T: Pod> Elements<T> for [Cell<T>] {
    #[inline(always)]
    fn raw(&self) -> (*const T, usize) {
        (self.as_ptr().cast(), self.len())
    }
}

/// Overwrites the elements from `at` on with one wider value.
#[inline(always)]
pub fn write<T: Pod, W: Pod>(cells: &[Cell<T>], at: usize, value: W) {
    let place = cells.checked(at, size_of::<W>().div_ceil(size_of::<T>()));
    // SAFETY: the bytes are inside the slice, cells may be written, and any bits are a `T`.
    unsafe { place.cast_mut().cast::<W>().write_unaligned(value) }
}

/// A thread's working memory for one kernel. It grows to what the largest kernel needs, then stays.
#[derive(Default)]
pub struct Scratch {
    memory: OnceCell<Buffer>,
    used: Cell<usize>,
    overflow: OnceCell<Box<Scratch>>,
}

impl Scratch {
    const FIRST_SIZE: usize = 256 << 10;

    /// At least `len` elements with unspecified values, and slack after them.
    pub fn take<T: Pod>(&self, len: usize) -> &[Cell<T>] {
        cast(self.take_bytes(len * size_of::<T>() + SLACK))
    }

    /// A table of `len` slices, each `value` at first.
    #[expect(clippy::mut_from_ref, reason = "each call gets memory of its own")]
    pub fn references<'a, T>(&'a self, len: usize, value: &'a [T]) -> &'a mut [&'a [T]] {
        let start = self.take_bytes(len * size_of::<&[T]>()).as_ptr().cast_mut().cast::<&[T]>();
        // SAFETY: the memory is aligned, large enough, handed out once, and initialized before use.
        unsafe {
            (0..len).for_each(|index| start.add(index).write(value));
            slice::from_raw_parts_mut(start, len)
        }
    }

    fn take_bytes(&self, len: usize) -> &[Cell<u8>] {
        let (start, len) = (self.used.get(), len.next_multiple_of(LINE));
        self.used.set(start + len);
        let allocate = || Buffer::zeroed((start + len).max(Self::FIRST_SIZE)).expect("scratch is small");
        let memory = self.memory.get_or_init(allocate).cells();
        memory
            .get(start..start + len)
            .unwrap_or_else(|| self.overflow.get_or_init(Box::default).take_bytes(len))
    }

    /// Takes back all that was handed out. If that did not fit in one piece, it will next time.
    pub fn reset(&mut self) {
        let used = self.used.take();
        if self.overflow.take().is_some() {
            self.memory = Buffer::zeroed(used + used / 2).map_or_else(|_| OnceCell::new(), OnceCell::from);
        }
    }
}
