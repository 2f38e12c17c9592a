//! The thread pool under ordinary use and under strain.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use kernels::ThreadPool;

fn assert_runs_each_task_once(pool: &ThreadPool, tasks: usize) {
    let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
    let in_use: Vec<_> = (0..pool.threads()).map(|_| AtomicBool::new(false)).collect();
    pool.run(tasks, |task, worker| {
        assert!(!in_use[worker].swap(true, SeqCst), "two tasks share worker {worker}");
        runs[task].fetch_add(1, SeqCst);
        in_use[worker].store(false, SeqCst);
    });
    assert!(runs.iter().all(|count| count.load(SeqCst) == 1));
}

#[test]
fn every_task_runs_once_even_with_far_more_threads_than_cores() {
    for threads in [0, 1, 2, 3, 64] {
        let pool = ThreadPool::new(threads);
        (0..500).for_each(|job| assert_runs_each_task_once(&pool, job % 101));
    }
}

#[test]
fn jobs_may_come_from_several_threads_and_from_tasks() {
    let pool = ThreadPool::new(3);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| (0..200).for_each(|_| pool.run(4, |_, _| assert_runs_each_task_once(&pool, 9))));
        }
    });
}

#[test]
fn a_panic_reaches_the_caller_and_leaves_the_pool_usable() {
    let (pool, both) = (ThreadPool::new(2), Barrier::new(2));
    for culprit in [0, 1] {
        let task = |_, worker| {
            both.wait();
            assert!(worker != culprit, "on purpose");
        };
        let payload = catch_unwind(AssertUnwindSafe(|| pool.run(2, task))).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&"on purpose"));
        assert_runs_each_task_once(&pool, 50);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn an_idle_worker_sleeps_and_wakes() {
    let (pool, both, status) = (ThreadPool::new(2), Barrier::new(2), std::sync::OnceLock::new());
    for _ in 0..2 {
        pool.run(2, |_, worker| {
            both.wait();
            if worker == 1 {
                status.get_or_init(|| std::fs::canonicalize("/proc/thread-self/status").unwrap());
            }
        });
        let falls_asleep = (0..2000).any(|_| {
            std::thread::sleep(std::time::Duration::from_millis(5));
            std::fs::read_to_string(status.get().unwrap()).unwrap().contains("(sleeping)")
        });
        assert!(falls_asleep);
    }
}
