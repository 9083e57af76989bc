//! A progress bar on a terminal, which appears once a command has taken a second.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const PATIENCE: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);

/// Dropping it clears the bar.
pub struct Progress {
    bar: ProgressBar,
    /// The thread that reveals the bar, and the channel whose closing stops it.
    timer: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Progress {
    pub fn new(steps: u64) -> Self {
        let style = ProgressStyle::with_template("{spinner} [{bar:24}] {elapsed} {msg}")
            .expect("the template is valid");
        let bar = ProgressBar::with_draw_target(Some(steps), ProgressDrawTarget::hidden())
            .with_style(style.progress_chars("=> "));
        let (revealed, terminal, (stop, stopped)) =
            (bar.clone(), ProgressDrawTarget::stderr(), mpsc::channel());
        let is_wanted = !terminal.is_hidden();
        let reveal = move || {
            if stopped.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
                revealed.set_draw_target(terminal);
                revealed.enable_steady_tick(TICK);
            }
        };
        let timer = is_wanted.then(|| std::thread::Builder::new().spawn(reveal).ok()).flatten();
        Self { bar, timer: timer.map(|timer| (stop, timer)) }
    }

    /// Does the next step.
    pub fn step<T>(&self, name: &'static str, work: impl FnOnce() -> T) -> T {
        self.bar.set_message(name);
        let outcome = work();
        self.bar.inc(1);
        outcome
    }

    /// Says that `done` of `all` parts of the last step are done.
    pub fn measure(&self, done: u64, all: u64) {
        self.bar.update(|state| {
            state.set_len(all);
            state.set_pos(done);
        });
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((stop, timer)) = self.timer.take() {
            drop(stop);
            timer.join().ok();
        }
        self.bar.finish_and_clear();
    }
}
