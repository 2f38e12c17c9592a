//! Work that hands pieces of text to Python as it goes.
//!
//! Python asks for each piece and calls the user's code itself. Were that called from here, the interpreter could end its
//! thread at exit by unwinding through Rust's frames, which aborts the process.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use popfit::Error;
use popfit::generate::{Generated, Stop};
use pyo3::prelude::*;

use crate::detached::{detached, paused, spawn};
use crate::error::{PopfitError, Result};

#[derive(IntoPyObject)]
pub(crate) enum Message {
    Piece(String),
    End(Reply),
}

#[derive(IntoPyObject)]
pub(crate) struct Reply {
    tokens: Vec<u32>,
    stop: &'static str,
    prompt_seconds: f64,
    generate_seconds: f64,
}

impl From<Generated> for Reply {
    fn from(Generated { tokens, stop, prompt_seconds, generate_seconds, .. }: Generated) -> Self {
        let stop = match stop {
            Stop::End => "end",
            Stop::MaxNew => "max_new",
            Stop::ContextFull => "context",
        };
        Self { tokens, stop, prompt_seconds, generate_seconds }
    }
}

/// Hands a piece over, and waits until the next is wanted.
pub(crate) type Show<'a> = &'a dyn Fn(&str) -> Result<()>;

struct Ends {
    wanted: Sender<()>,
    messages: Receiver<Result<Message>>,
    worker: JoinHandle<()>,
}

#[pyclass(frozen, module = "popfit._native")]
pub(crate) struct Stream(Mutex<Option<Ends>>);

impl Stream {
    /// Begins work on what only one call may use at a time.
    pub(crate) fn start<S: Send + 'static>(
        py: Python<'_>,
        state: &Arc<Mutex<S>>,
        work: impl FnOnce(&mut S, Show<'_>) -> Result<Generated> + Send + 'static,
    ) -> Result<Self> {
        let (state, (wanted, requests), (sender, messages)) = (Arc::clone(state), channel(), channel());
        let all = move || {
            let wait = || Ok(paused(|| requests.recv()).map_err(|_| Error::Cancelled)?);
            let show = |piece: &str| {
                drop(sender.send(Ok(Message::Piece(piece.into()))));
                wait()
            };
            let outcome = wait().and_then(|()| {
                work(
                    &mut *state
                        .try_lock()
                        .map_err(|_| PopfitError::new_err("it is in use by another call"))?,
                    &show,
                )
            });
            drop(sender.send(outcome.map(|generated| Message::End(generated.into()))));
        };
        Ok(Self(Some(Ends { wanted, messages, worker: detached(py, || spawn(all))? }).into()))
    }
}

#[pymethods]
impl Stream {
    fn next(&self, py: Python<'_>) -> Result<Message> {
        py.detach(|| {
            let ends = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            let message = ends
                .as_ref()
                .and_then(|ends| ends.wanted.send(()).ok().and_then(|()| ends.messages.recv().ok()));
            message.unwrap_or_else(|| Err(PopfitError::new_err("generating has ended").into()))
        })
    }

    /// Stops the work, and waits until it has.
    fn close(&self, py: Python<'_>) {
        py.detach(|| {
            if let Some(Ends { wanted, worker, .. }) =
                self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
            {
                drop(wanted);
                drop(worker.join());
            }
        });
    }
}
