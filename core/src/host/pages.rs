//! Large allocations on the host.

use crate::{Result, error};

/// The size of a huge page on the usual machines.
pub const HUGE_PAGE: usize = 2 << 20;

/// `len` zeros, for a length that comes from a program or a file.
pub fn zeroed<T: bytemuck::Zeroable>(len: usize) -> Result<Vec<T>> {
    let bytes = len.saturating_mul(size_of::<T>());
    let zeros: Vec<T> = bytemuck::try_zeroed_vec(len)
        .map_err(|()| error!(Limit, "out of memory: cannot allocate {bytes} bytes"))?;
    prefer_huge_pages(&zeros);
    Ok(zeros)
}

/// Asks for huge pages where `memory` covers whole ones. Faulting in small pages takes longer than filling them.
pub fn prefer_huge_pages<T>(memory: &[T]) {
    let skipped = memory.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
    let whole = size_of_val(memory).saturating_sub(skipped) / HUGE_PAGE;
    if whole > 0 {
        #[cfg(target_os = "linux")]
        // SAFETY: the range is inside the slice, and this advice leaves its contents alone.
        unsafe {
            libc::madvise(
                memory.as_ptr().byte_add(skipped).cast_mut().cast(),
                whole * HUGE_PAGE,
                libc::MADV_HUGEPAGE,
            );
        }
    }
}
