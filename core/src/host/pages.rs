//! Large allocations on the host.

use crate::{Result, error};

/// `len` zeros, for a length that comes from a program or a file.
pub fn zeroed<T: bytemuck::Zeroable>(len: usize) -> Result<Vec<T>> {
    let bytes = len.saturating_mul(size_of::<T>());
    let zeros: Vec<T> = bytemuck::try_zeroed_vec(len)
        .map_err(|()| error!(Limit, "out of memory: cannot allocate {bytes} bytes"))?;
    // Faulting in small pages takes longer than reading a file into them.
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let skipped = zeros.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        if let whole @ 1.. = bytes.saturating_sub(skipped) / HUGE_PAGE {
            let start = zeros.as_ptr().cast_mut().wrapping_byte_add(skipped);
            // SAFETY: the range is inside the vector, and this advice leaves its contents alone.
            unsafe { libc::madvise(start.cast(), whole * HUGE_PAGE, libc::MADV_HUGEPAGE) };
        }
    }
    Ok(zeros)
}
