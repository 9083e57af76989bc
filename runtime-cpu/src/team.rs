//! Shares a kernel's tasks between the calling thread and helpers that stay awake.
//!
//! Waking a sleeping thread takes longer than most kernels of a network. So a helper is a job on rayon's
//! pool that spins between kernels, and gives its thread back only after a while without work. The caller
//! never waits for a helper to arrive: it does every task that nobody else has taken.
//!
//! Each thread starts on its own share of the tasks and then steals from the others'. Successive kernels
//! therefore find much of their input in the cache of the core that wrote it.

use std::cell::RefCell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use crate::memory::Scratch;

/// The least work, in cycles, that gains from a second thread.
const WORTH_SHARING: usize = 12_000;
/// The work, in cycles, that makes the cost of taking a task negligible.
const TASK_CYCLES: usize = 6_000;
/// More tasks than this for each thread balance the load no better.
const TASKS_PER_THREAD: usize = 16;
const STAY_AWAKE: Duration = Duration::from_micros(500);

/// The parts of [`Shared::state`]: a count of the helpers inside the job, whether more may enter, and the
/// job's number.
const INSIDE: u64 = OPEN - 1;
const OPEN: u64 = 1 << 16;
const NEXT_JOB: u64 = OPEN << 1;

thread_local!(static SCRATCH: RefCell<Scratch> = RefCell::default());

/// How many threads a kernel can use, the caller's included.
pub fn threads() -> usize {
    rayon::current_num_threads()
}

/// The threads of one stream.
pub struct Team(Arc<Shared>);

struct Shared {
    state: AtomicU64,
    job: AtomicPtr<()>,
    panicked: AtomicBool,
    members: Box<[Member]>,
}

/// The caller, or a helper. Each has cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Member {
    /// How many tasks of its share have been taken.
    taken: AtomicUsize,
    is_awake: AtomicBool,
}

struct Job<'a> {
    items: usize,
    tasks: usize,
    work: &'a (dyn Fn(&Scratch, Tasks) + Sync),
}

/// The ranges of items that one thread gets to do.
pub struct Tasks<'a> {
    job: &'a Job<'a>,
    members: &'a [Member],
    /// The members whose shares may have tasks left, modulo their number.
    shares: Range<usize>,
}

impl Iterator for Tasks<'_> {
    type Item = Range<usize>;

    fn next(&mut self) -> Option<Range<usize>> {
        let (&Job { items, tasks, .. }, members) = (self.job, self.members.len());
        if members == 0 {
            return self.shares.next().map(|_| 0..items);
        }
        while !self.shares.is_empty() {
            let share = self.shares.start % members;
            let task = share * tasks / members + self.members[share].taken.fetch_add(1, Relaxed);
            if task < (share + 1) * tasks / members {
                let item = |task: usize| (task as u64 * items as u64 / tasks as u64) as usize;
                return Some(item(task)..item(task + 1));
            }
            self.shares.start += 1;
        }
        None
    }
}

impl Job<'_> {
    fn join(&self, members: &[Member], member: usize) {
        SCRATCH.with_borrow_mut(|scratch| {
            (self.work)(scratch, Tasks { job: self, members, shares: member..member + members.len().max(1) });
            scratch.reset();
        });
    }
}

impl Team {
    pub fn new() -> Self {
        let members = (0..threads()).map(|_| Member::default()).collect();
        Self(Arc::new(Shared { state: 0.into(), job: AtomicPtr::default(), panicked: false.into(), members }))
    }

    /// Calls `work` on one or more threads, whose tasks together cover `0..items` once. `cycles` is a rough
    /// cost of all the items. Results must not depend on how the items are divided.
    pub fn run(&mut self, items: usize, cycles: usize, work: &(dyn Fn(&Scratch, Tasks) + Sync)) {
        let (shared, threads) = (&*self.0, self.0.members.len());
        if cycles < WORTH_SHARING || items < 2 || threads < 2 {
            return Job { items, tasks: 1, work }.join(&[], 0);
        }
        let tasks = (cycles / TASK_CYCLES).min(threads * TASKS_PER_THREAD).next_multiple_of(threads);
        let job = Job { items, tasks: tasks.min(items), work };
        for (index, member) in shared.members.iter().enumerate() {
            member.taken.store(0, Relaxed);
            if (1..job.tasks).contains(&index) && !member.is_awake.load(Relaxed) {
                member.is_awake.store(true, Relaxed);
                let shared = Arc::clone(&self.0);
                rayon::spawn(move || shared.help(index));
            }
        }
        shared.job.store((&raw const job).cast_mut().cast(), Relaxed);
        shared.state.fetch_add(NEXT_JOB | OPEN, Release);
        let open = OpenJob(shared);
        job.join(&shared.members, 0);
        drop(open);
        assert!(!shared.panicked.swap(false, Relaxed), "a kernel panicked on another thread");
    }
}

/// Closes the job when dropped and waits for the helpers inside, even if the caller's part panicked.
struct OpenJob<'a>(&'a Shared);

impl Drop for OpenJob<'_> {
    fn drop(&mut self) {
        self.0.state.fetch_and(!OPEN, Relaxed);
        while !spin_until(|| self.0.state.load(Acquire) & INSIDE == 0) {}
    }
}

impl Shared {
    fn help(&self, member: usize) {
        let (mut last_job, mut idle_since) = (0, Instant::now());
        while idle_since.elapsed() < STAY_AWAKE {
            let enter = |state: u64| (state & OPEN != 0 && state / NEXT_JOB != last_job).then_some(state + 1);
            if !spin_until(|| self.state.fetch_update(AcqRel, Relaxed, enter).is_ok()) {
                continue;
            }
            last_job = self.state.load(Relaxed) / NEXT_JOB;
            // SAFETY: the job was open when this helper counted itself in, and `OpenJob` keeps it alive
            // until the count is back at 0.
            let job = unsafe { &*self.job.load(Relaxed).cast::<Job>() };
            if catch_unwind(AssertUnwindSafe(|| job.join(&self.members, member))).is_err() {
                self.panicked.store(true, Relaxed);
            }
            self.state.fetch_sub(1, Release);
            idle_since = Instant::now();
        }
        self.members[member].is_awake.store(false, Relaxed);
    }
}

/// Spins for some microseconds at most. If that was not enough, lets other threads have the core.
fn spin_until(mut condition: impl FnMut() -> bool) -> bool {
    for _ in 0..1000 {
        if condition() {
            return true;
        }
        std::hint::spin_loop();
    }
    std::thread::yield_now();
    false
}
