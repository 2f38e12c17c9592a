//! What runs a kernel's tasks: worker threads with `std`, and the caller alone without it.

#[cfg(not(feature = "std"))]
mod serial;
#[cfg(feature = "std")]
mod threaded;

#[cfg(not(feature = "std"))]
pub use serial::ThreadPool;
#[cfg(feature = "std")]
pub use threaded::ThreadPool;

impl ThreadPool {
    /// The most threads that a pool has.
    pub const MAX_THREADS: usize = 1024;

    /// Calls `task(index, worker)` for each index below `tasks`, and returns when all are done.
    ///
    /// Tasks of one call that run at the same time have different `worker`s, each below
    /// [`threads`](Self::threads). If the pool is in use, the caller does all the tasks itself.
    ///
    /// # Panics
    /// If a task panics, once no other is running. The pool stays usable.
    pub fn run(&self, tasks: usize, task: impl Fn(usize, usize) + Sync) {
        self.run_on(usize::MAX, tasks, &task);
    }
}
