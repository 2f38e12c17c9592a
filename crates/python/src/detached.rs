//! Work that goes on without the GIL: it may be interrupted, and a fork waits for it.

use std::cell::Cell;
use std::panic::resume_unwind;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use popfit::{Error, Options};
use pyo3::prelude::*;

use crate::error::{PopfitError, Result};

/// How often a waiting caller looks for signals.
const SIGNAL_PERIOD: Duration = Duration::from_millis(20);
/// As much as a program's main thread usually has, since importing nested graphs recurses.
const STACK_BYTES: usize = 8 << 20;

static WORKING: AtomicUsize = AtomicUsize::new(0);
static FORKING: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// This thread's share of [`WORKING`], as when a signal's handler forks.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// While one exists the process does not fork, so no child starts with a lock that another thread holds.
struct Working;

impl Working {
    fn begin() -> Self {
        WORKING.fetch_add(1, SeqCst);
        while FORKING.load(SeqCst) > 0 && DEPTH.get() == 0 {
            WORKING.fetch_sub(1, SeqCst);
            thread::sleep(Duration::from_millis(1));
            WORKING.fetch_add(1, SeqCst);
        }
        DEPTH.set(DEPTH.get() + 1);
        Self
    }

    /// For a thread that works for one which has begun.
    fn handed_over() -> impl FnOnce() -> Self + Send {
        WORKING.fetch_add(1, SeqCst);
        || {
            DEPTH.set(1);
            Self
        }
    }
}

impl Drop for Working {
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
        WORKING.fetch_sub(1, SeqCst);
    }
}

#[pyfunction]
pub(crate) fn before_fork(py: Python<'_>) {
    FORKING.fetch_add(1, SeqCst);
    let own = DEPTH.get();
    // Work may begin again until this thread has the GIL back, but then backs off at once.
    py.detach(|| {
        while WORKING.load(SeqCst) > own {
            thread::sleep(Duration::from_micros(200));
        }
    });
}

#[pyfunction]
pub(crate) fn after_fork(is_child: bool) {
    if is_child {
        WORKING.store(DEPTH.get(), SeqCst);
        FORKING.store(0, SeqCst);
    } else {
        FORKING.fetch_sub(1, SeqCst);
    }
}

/// Does some work without the GIL.
pub(crate) fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> T + Send) -> T {
    py.detach(|| {
        let _working = Working::begin();
        work()
    })
}

/// The same on what only one thread may use at a time.
pub(crate) fn exclusively<S: Send, T: Send>(
    py: Python<'_>,
    state: &Mutex<S>,
    work: impl FnOnce(&mut S) -> Result<T> + Send,
) -> Result<T> {
    detached(py, || {
        work(&mut *state.try_lock().map_err(|_| PopfitError::new_err("it is in use by another call"))?)
    })
}

/// Refuses a call from the handler of a signal that came while this thread was compiling.
pub(crate) fn refuse_nesting() -> PyResult<()> {
    (DEPTH.get() == 0).then_some(()).ok_or_else(|| {
        PopfitError::new_err("a signal's handler cannot run a session while its thread is compiling")
    })
}

/// Starts work on a thread of its own. Call it from [`detached`] work.
pub(crate) fn spawn(
    work: impl FnOnce() + Send + 'static,
) -> std::result::Result<thread::JoinHandle<()>, Error> {
    let begin = Working::handed_over();
    let worker = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let _working = begin();
        work();
    });
    worker.map_err(|cause| {
        WORKING.fetch_sub(1, SeqCst);
        Error::BadValue(format!("cannot start a thread: {cause}"))
    })
}

/// Lets the process fork while [spawned](spawn) work waits for Python.
pub(crate) fn paused<T>(wait: impl FnOnce() -> T) -> T {
    drop(Working);
    let outcome = wait();
    std::mem::forget(Working::begin());
    outcome
}

/// Compiles on a thread of its own, so that a signal's exception can end the wait. The search for a plan then stops at its
/// next try. Call it from [`detached`] work.
pub(crate) fn interruptible<T: Send + 'static>(
    options: Options,
    compile: impl FnOnce(Options) -> std::result::Result<T, Error> + Send + 'static,
) -> std::result::Result<T, Error> {
    let (is_cancelled, (sender, outcome)) = (Arc::new(AtomicBool::new(false)), mpsc::channel());
    let flag = Arc::clone(&is_cancelled);
    // Unlike a panic, this prints nothing.
    let options = options.on_progress(move |_| {
        if flag.load(SeqCst) {
            resume_unwind(Box::new(()))
        }
    });
    let worker = spawn(move || drop(sender.send(compile(options))))?;
    loop {
        match outcome.recv_timeout(SIGNAL_PERIOD) {
            Ok(compiled) => return compiled,
            Err(mpsc::RecvTimeoutError::Disconnected) => {
                resume_unwind(worker.join().expect_err("it sends unless it panics"))
            }
            Err(mpsc::RecvTimeoutError::Timeout) => {
                if Python::try_attach(|py| py.check_signals().map_err(|error| error.restore(py)))
                    == Some(Err(()))
                {
                    is_cancelled.store(true, SeqCst);
                    return Err(Error::Cancelled);
                }
            }
        }
    }
}
