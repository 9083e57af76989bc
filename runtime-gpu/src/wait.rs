//! Waits for the device. wgpu completes a mapping only while some thread polls.
//!
//! | Caller | Who polls |
//! | --- | --- |
//! | inside [`block_on`] | its own thread, which would otherwise sleep |
//! | async, on a device that tensel opened | a thread that lasts for this wait |
//! | async, on the application's device | the application |

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures_intrusive::channel::shared::oneshot_channel;
use tensel_core::Result;

use crate::device::Device;

thread_local!(static MAY_BLOCK: Cell<bool> = const { Cell::new(false) });

/// Runs `future` on this thread, which polls a device whenever the future waits for one.
pub fn block_on<F: Future>(future: F) -> F::Output {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            MAY_BLOCK.set(self.0);
        }
    }
    let _restore = Restore(MAY_BLOCK.replace(true));
    pollster::block_on(future)
}

/// Whether the device finished what had been submitted. wgpu panics if it is lost during the wait.
fn poll(device: &wgpu::Device) -> bool {
    let polled = catch_unwind(AssertUnwindSafe(|| device.poll(wgpu::PollType::wait_indefinitely())));
    matches!(polled, Ok(Ok(_)))
}

impl Device {
    /// Waits for the submitted work on `buffer`, then maps its first `bytes` bytes.
    pub async fn map(&self, buffer: &wgpu::Buffer, mode: wgpu::MapMode, bytes: u64) -> Result<()> {
        let (sender, is_mapped) = oneshot_channel();
        let sender = Arc::new(sender);
        let (mapper, device) = (Arc::clone(&sender), self.raw.clone());
        self.checked(|_| buffer.map_async(mode, ..bytes, move |outcome| drop(mapper.send(outcome.is_ok()))))?;
        let wait = move || {
            if !poll(&device) {
                sender.send(false).ok();
            }
        };
        // A browser needs no polling, and has no threads.
        match (MAY_BLOCK.get(), self.is_owned && !cfg!(target_family = "wasm")) {
            (true, _) => wait(),
            (_, true) => drop(std::thread::Builder::new().spawn(wait).map_err(|cause| self.failure(cause))?),
            _ => drop(wait),
        }
        match is_mapped.receive().await {
            Some(true) => Ok(()),
            _ => Err(self.failure("the device was lost")),
        }
    }
}
