//! Shares a kernel's tasks between the calling thread and helpers that stay awake.
//!
//! Waking a sleeping thread takes longer than most kernels of a network. So a helper is a job on rayon's
//! pool that spins between kernels, and gives its thread back only after a while without work. The caller
//! never waits for a helper to arrive: it does every task that nobody else has taken.
//!
//! A cache line can take 200 ns to pass between cores, so few do. Each thread has a share of the tasks, and
//! finds their data where it left them. It steals only from a thread that is well behind, and from the far end.

use std::cell::{RefCell, UnsafeCell};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use crate::memory::Scratch;
use crate::simd::stream;

/// The least work, in cycles, that gains from a second thread.
const WORTH_SHARING: usize = 12_000;
/// The work, in cycles, that makes the cost of taking a task negligible.
const TASK_CYCLES: usize = 6_000;
/// More tasks than this for each thread balance the load no better.
const TASKS_PER_THREAD: usize = 16;
/// The work at the end of a share that its owner does sooner than a thief could fetch its data, in cycles and in tasks.
const LEFT_CYCLES: usize = 200_000;
const MOST_LEFT: usize = 2;
const STAY_AWAKE: Duration = Duration::from_micros(500);

thread_local!(static SCRATCH: RefCell<Scratch> = RefCell::default());

/// How many threads a kernel can use, the caller's included.
pub fn threads() -> usize {
    rayon::current_num_threads()
}

type Work<'a> = dyn Fn(&Scratch, Tasks) + Sync + 'a;

/// The threads of one stream.
pub struct Team {
    shared: Arc<Shared>,
    jobs: u64,
}

struct Shared {
    notice: Notice,
    members: Box<[Member]>,
}

/// The cache line that idle helpers watch.
#[repr(align(128))]
struct Notice {
    number: AtomicU64,
    job: UnsafeCell<Option<(Division, *const Work<'static>)>>,
}

// SAFETY: the caller writes the job only while no helper is inside one, and the work is `Sync`.
unsafe impl Sync for Notice {}
// SAFETY: as above.
unsafe impl Send for Notice {}

/// The caller, or a helper. Each has cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Member {
    /// Twice the number of the job that it is inside, or one more once it has left or been shut out.
    presence: AtomicU64,
    /// A job's number, then a byte each for the tasks of its share that thieves and the owner have taken.
    taken: AtomicU64,
    is_awake: AtomicBool,
    panicked: AtomicBool,
}

/// How a job is cut into tasks.
#[derive(Clone, Copy)]
struct Division {
    job: u64,
    items: usize,
    tasks: usize,
    /// The tasks of a share that are not stolen from an owner at work.
    left: usize,
}

/// The ranges of items that one thread gets to do.
pub struct Tasks<'a> {
    division: Division,
    members: &'a [Member],
    member: usize,
    /// The members whose shares may have tasks left, modulo their number.
    shares: Range<usize>,
}

impl Tasks<'_> {
    fn take_from(&self, share: usize) -> Option<usize> {
        let (Division { job, tasks, left, .. }, owner) = (self.division, &self.members[share]);
        let [first, end] = [share, share + 1].map(|share| share * tasks / self.members.len());
        let is_own = share == self.member;
        let takes_all = is_own || (self.member == 0 && owner.presence.load(Relaxed) < 2 * job);
        let left = if takes_all { 0 } else { left };
        let takeable = (end - first).checked_sub(left + 1)?;
        let counts = |taken: u64| if taken >> 16 == job { (taken as u16).to_le_bytes() } else { [0; 2] };
        let take = |taken: u64| {
            let mut counts = counts(taken);
            (usize::from(counts[0] + counts[1]) <= takeable).then(|| {
                counts[usize::from(is_own)] += 1;
                job << 16 | u64::from(u16::from_le_bytes(counts))
            })
        };
        let [stolen, own] = counts(owner.taken.fetch_update(Relaxed, Relaxed, take).ok()?).map(usize::from);
        let place = if is_own { own } else { end - first - 1 - stolen };
        Some(first + place)
    }
}

impl Iterator for Tasks<'_> {
    type Item = Range<usize>;

    fn next(&mut self) -> Option<Range<usize>> {
        let Division { items, tasks, .. } = self.division;
        if self.members.is_empty() {
            return self.shares.next().map(|_| 0..items);
        }
        while !self.shares.is_empty() {
            if let Some(task) = self.take_from(self.shares.start % self.members.len()) {
                let item = |task: usize| (task as u64 * items as u64 / tasks as u64) as usize;
                return Some(item(task)..item(task + 1));
            }
            self.shares.start += 1;
        }
        None
    }
}

fn join(work: &Work, division: Division, members: &[Member], member: usize) {
    SCRATCH.with_borrow_mut(|scratch| {
        work(scratch, Tasks { division, members, member, shares: member..member + members.len().max(1) });
        stream::fence();
        scratch.reset();
    });
}

impl Team {
    pub fn new() -> Self {
        let members = (0..threads()).map(|_| Member::default()).collect();
        Self {
            shared: Arc::new(Shared { notice: Notice { number: 0.into(), job: None.into() }, members }),
            jobs: 0,
        }
    }

    /// Calls `work` on one or more threads, whose tasks together cover `0..items` once. `cycles` is a rough
    /// cost of all the items. Results must not depend on how the items are divided.
    pub fn run(&mut self, items: usize, cycles: usize, work: &Work) {
        let (shared, threads) = (&*self.shared, self.shared.members.len());
        if cycles < WORTH_SHARING || items < 2 || threads < 2 {
            return join(work, Division { job: 0, items, tasks: 1, left: 0 }, &[], 0);
        }
        let tasks =
            (cycles / TASK_CYCLES).clamp(1, threads * TASKS_PER_THREAD).next_multiple_of(threads).min(items);
        let left = (LEFT_CYCLES * tasks / cycles).min(MOST_LEFT);
        self.jobs += 1;
        let division = Division { job: self.jobs, items, tasks, left };
        for (index, member) in shared.members.iter().enumerate().skip(1) {
            let has_tasks = index * division.tasks / threads < (index + 1) * division.tasks / threads;
            if has_tasks && !member.is_awake.load(Relaxed) {
                member.is_awake.store(true, Relaxed);
                let shared = Arc::clone(&self.shared);
                rayon::spawn(move || shared.help(index));
            }
        }
        // SAFETY: no helper is inside a job, and `OpenJob` sees them all out before `work` goes away.
        unsafe {
            *shared.notice.job.get() =
                Some((division, std::mem::transmute::<*const Work, *const Work<'static>>(work)));
        }
        shared.notice.number.store(division.job, Release);
        let open = OpenJob { helpers: &shared.members[1..], job: division.job };
        join(work, division, &shared.members, 0);
        drop(open);
        let panicked =
            |helper: &&Member| helper.panicked.load(Relaxed) && helper.panicked.swap(false, Relaxed);
        assert!(shared.members.iter().filter(panicked).count() == 0, "a kernel panicked on another thread");
    }
}

/// When dropped, waits for the helpers inside and shuts out the others, even if the caller's part panicked.
struct OpenJob<'a> {
    helpers: &'a [Member],
    job: u64,
}

impl Drop for OpenJob<'_> {
    fn drop(&mut self) {
        let inside = 2 * self.job;
        let shut_out = |presence: u64| (presence < inside).then_some(inside + 1);
        for helper in self.helpers {
            while !spin_until(|| helper.presence.fetch_update(Acquire, Acquire, shut_out) != Err(inside)) {}
        }
    }
}

impl Shared {
    fn help(&self, member: usize) {
        let (own, members) = (&self.members[member], &self.members[..]);
        let (mut job, mut idle_since) = (0, Instant::now());
        while idle_since.elapsed() < STAY_AWAKE {
            let last = job;
            if !spin_until(|| {
                job = self.notice.number.load(Acquire);
                job != last
            }) {
                continue;
            }
            if own.presence.fetch_max(2 * job, Acquire) < 2 * job {
                // SAFETY: this helper is inside the job, which `OpenJob` keeps as it is until the helper has left.
                let (division, work) =
                    unsafe { (*self.notice.job.get()).map(|(division, work)| (division, &*work)) }
                        .expect("a job was announced");
                if catch_unwind(AssertUnwindSafe(|| join(work, division, members, member))).is_err() {
                    own.panicked.store(true, Relaxed);
                }
                own.presence.store(2 * job + 1, Release);
            }
            idle_since = Instant::now();
        }
        own.is_awake.store(false, Relaxed);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_item_is_done_once_by_any_number_of_threads() {
        for threads in [1, 2, 3, 7] {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().expect("threads start");
            pool.install(|| {
                let (mut team, mut rng) = (Team::new(), fastrand::Rng::with_seed(1));
                for _ in 0..2000 {
                    let visits = Vec::from_iter((0..rng.usize(..150)).map(|_| AtomicU64::new(0)));
                    team.run(visits.len(), 1 << rng.u8(10..24), &|_, tasks| {
                        for item in tasks.flatten() {
                            visits[item].fetch_add(1, Relaxed);
                            if item % 64 == 1 {
                                std::thread::yield_now();
                            }
                        }
                    });
                    assert!(visits.iter().all(|count| count.load(Relaxed) == 1), "{visits:?}");
                }
            });
        }
    }
}
