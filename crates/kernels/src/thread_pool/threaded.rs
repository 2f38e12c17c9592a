//! A fork-join thread pool that allocates nothing per job.

use alloc::boxed::Box;
use alloc::format;
use alloc::vec::Vec;
use std::any::Any;
use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// How long an idle worker stays awake: longer than the serial steps between two parallel ones.
const STAY_AWAKE: Duration = Duration::from_micros(500);
/// Polls between two offers of the core to another thread.
const SPINS: usize = 256;

// The fields of `Shared::state`, lowest first.
const JOINED_MASK: u64 = 0xffff;
const OPEN: u64 = 1 << 16;
const EPOCH_SHIFT: u32 = 17;

type Task<'a> = dyn Fn(usize, usize) + Sync + 'a;

/// Threads that share the tasks of one job at a time with the caller.
///
/// Each thread starts on its own consecutive share of the tasks, so that it meets the same data in its
/// cache from job to job, and then takes what the others have not started. The caller never waits for
/// a worker that has not joined in, so a busy machine slows a job down to one thread and no further.
pub struct ThreadPool {
    /// The one that started the workers.
    process: u32,
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    busy: AtomicBool,
}

#[derive(Clone, Copy)]
struct Job {
    task: *const Task<'static>,
    tasks: usize,
    threads: usize,
}

#[repr(align(128))]
#[derive(Default)]
struct CachePadded<T>(T);

struct Shared {
    /// The job's number, whether workers may still join it, and how many are in it.
    state: AtomicU64,
    job: UnsafeCell<Option<Job>>,
    /// The next unclaimed task of each thread's share.
    next: Box<[CachePadded<AtomicUsize>]>,
    asleep: Box<[CachePadded<AtomicBool>]>,
    stop: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

// SAFETY: `job` is written only while it is closed with no worker in it, read only by workers that have
// joined it, and points to a `Sync` closure.
unsafe impl Sync for Shared {}
// SAFETY: as above.
unsafe impl Send for Shared {}

impl ThreadPool {
    /// A pool of this many threads, the caller included; fewer if the system refuses to start them.
    pub fn new(threads: usize) -> Self {
        let threads = threads.clamp(1, Self::MAX_THREADS);
        let shared = Arc::new(Shared {
            state: AtomicU64::new(0),
            job: UnsafeCell::new(None),
            next: (0..threads).map(|_| CachePadded::default()).collect(),
            asleep: (0..threads).map(|_| CachePadded::default()).collect(),
            stop: AtomicBool::new(false),
            panic: Mutex::new(None),
        });
        // Starting a thread allocates, so that must be over before the first job.
        let (started, all_started) = std::sync::mpsc::channel::<()>();
        let spawn = |worker| {
            let (shared, started) = (Arc::clone(&shared), started.clone());
            let serve = move || {
                drop(started);
                shared.serve(worker);
            };
            thread::Builder::new().name(format!("popfit-{worker}")).spawn(serve).ok()
        };
        let workers = (1..threads).map_while(spawn).collect();
        drop(started);
        all_started.iter().for_each(drop);
        Self { process: std::process::id(), shared, workers, busy: AtomicBool::new(false) }
    }

    /// The process's one pool, with a thread for each core that it may use. A child gets its own after a fork.
    pub fn shared() -> &'static Self {
        static POOL: AtomicPtr<ThreadPool> = AtomicPtr::new(std::ptr::null_mut());
        loop {
            let known = POOL.load(Acquire);
            // SAFETY: what is stored there is never freed. A parent's pool could not be, since its threads cannot be joined.
            if let Some(pool) = unsafe { known.as_ref() }.filter(|pool| pool.process == std::process::id()) {
                return pool;
            }
            let cores = thread::available_parallelism().map_or(1, core::num::NonZero::get);
            let new = Box::into_raw(Box::new(Self::new(cores)));
            if POOL.compare_exchange(known, new, SeqCst, SeqCst).is_err() {
                // SAFETY: no one else has seen it.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }

    /// The number of threads, the caller included.
    pub fn threads(&self) -> usize {
        self.workers.len() + 1
    }

    /// Like [`run`](Self::run), on the first `threads` threads only.
    pub(crate) fn run_on(&self, threads: usize, tasks: usize, task: &Task<'_>) {
        let threads = threads.min(self.threads()).min(tasks);
        if threads <= 1 || self.busy.swap(true, Acquire) {
            return (0..tasks).for_each(|index| task(index, 0));
        }
        let shared = &*self.shared;
        // SAFETY: only the lifetime changes, and no worker holds the pointer once this call returns.
        let task = unsafe { std::mem::transmute::<*const Task<'_>, *const Task<'static>>(task) };
        let job = Job { task, tasks, threads };
        // SAFETY: `busy` keeps other callers out, and the last job is closed and empty.
        unsafe { *shared.job.get() = Some(job) };
        for (thread, next) in shared.next[..threads].iter().enumerate() {
            next.0.store(job.share_start(thread), Relaxed);
        }
        shared.state.fetch_add((1 << EPOCH_SHIFT) | OPEN, SeqCst);
        for (worker, asleep) in self.workers.iter().zip(&shared.asleep[1..threads]) {
            if asleep.0.load(SeqCst) && asleep.0.swap(false, SeqCst) {
                worker.thread().unpark();
            }
        }

        shared.work(job, 0);
        shared.state.fetch_and(!OPEN, SeqCst);
        while !spin_until(|| shared.state.load(Acquire) & JOINED_MASK == 0) {
            thread::yield_now();
        }
        let panic = shared.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        self.busy.store(false, Release);
        if let Some(payload) = panic {
            resume_unwind(payload);
        }
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        // The child of a fork has none of the threads.
        if self.process != std::process::id() {
            return std::mem::forget(std::mem::take(&mut self.workers));
        }
        self.shared.stop.store(true, SeqCst);
        self.workers.iter().for_each(|worker| worker.thread().unpark());
        // Workers catch the panics of tasks, so there is no error to pass on.
        self.workers.drain(..).for_each(|worker| drop(worker.join()));
    }
}

impl std::fmt::Debug for ThreadPool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ThreadPool").field("threads", &self.threads()).finish()
    }
}

impl Job {
    fn share_start(&self, thread: usize) -> usize {
        self.tasks / self.threads * thread + thread.min(self.tasks % self.threads)
    }
}

impl Shared {
    fn serve(&self, worker: usize) {
        let mut seen = 0;
        let mut last_needed = Instant::now();
        while !self.stop.load(SeqCst) {
            let has_news = move || self.state.load(SeqCst) >> EPOCH_SHIFT != seen;
            if spin_until(has_news) {
                let joined = self.state.fetch_update(SeqCst, SeqCst, |state| {
                    seen = state >> EPOCH_SHIFT;
                    (state & OPEN != 0).then_some(state + 1)
                });
                if joined.is_ok() {
                    // SAFETY: the job is not rewritten until every worker that joined has left.
                    if let Some(job) = unsafe { *self.job.get() }.filter(|job| worker < job.threads) {
                        self.work(job, worker);
                    }
                    self.state.fetch_sub(1, Release);
                }
                last_needed = Instant::now();
            } else if last_needed.elapsed() < STAY_AWAKE {
                thread::yield_now();
            } else {
                self.asleep[worker].0.store(true, SeqCst);
                if !has_news() {
                    thread::park();
                }
                self.asleep[worker].0.store(false, SeqCst);
            }
        }
    }

    fn work(&self, job: Job, worker: usize) {
        // SAFETY: the caller of `run_on` keeps the closure alive until all threads have left the job.
        let task = unsafe { &*job.task };
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for owner in (worker..job.threads).chain(0..worker) {
                let end = job.share_start(owner + 1);
                let claims = std::iter::repeat_with(|| self.next[owner].0.fetch_add(1, Relaxed));
                claims.take_while(|&index| index < end).for_each(|index| task(index, worker));
            }
        }));
        if let Err(payload) = outcome {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(payload);
        }
    }
}

fn spin_until(done: impl Fn() -> bool) -> bool {
    (0..SPINS).any(|_| {
        let done = done();
        if !done {
            std::hint::spin_loop();
        }
        done
    })
}
