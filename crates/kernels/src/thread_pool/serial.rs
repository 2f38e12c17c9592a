//! The pool of a build without threads.

/// Runs every task on the caller's thread, since this build has no `std`.
#[derive(Debug)]
#[non_exhaustive]
pub struct ThreadPool;

impl ThreadPool {
    /// A pool of the caller alone, however many threads are asked for.
    pub fn new(_threads: usize) -> Self {
        Self
    }

    /// The number of threads, the caller included.
    pub fn threads(&self) -> usize {
        1
    }

    pub(crate) fn run_on(&self, _threads: usize, tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        (0..tasks).for_each(|index| task(index, 0));
    }
}
