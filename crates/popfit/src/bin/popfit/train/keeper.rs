//! When checkpoints are saved.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use popfit::Trainer;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

const INTERVAL: Duration = Duration::from_secs(60);

/// Training was stopped by a signal, with its checkpoint saved.
#[derive(Debug, thiserror::Error)]
#[error("interrupted after step {0}; the same command resumes from the checkpoint")]
pub(crate) struct Interrupted(u64);

impl Interrupted {
    /// What a shell reports for Ctrl-C.
    pub(crate) const STATUS: u8 = 130;
}

pub(super) struct Keeper<'a> {
    path: &'a Path,
    every: Option<usize>,
    /// The step that the file holds, if there is a file.
    saved: Option<u64>,
    since: Instant,
    must_stop: Arc<AtomicBool>,
}

impl<'a> Keeper<'a> {
    /// Restores the checkpoint if there is one. From now on a signal lets the step finish, and a second does not.
    pub(super) fn resume(path: &'a Path, every: Option<usize>, trainer: &mut Trainer) -> Result<Self> {
        let saved =
            path.exists().then(|| trainer.restore_checkpoint(path).map(|()| trainer.steps())).transpose()?;
        let must_stop = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, Arc::clone(&must_stop))?;
            flag::register(signal, Arc::clone(&must_stop))?;
        }
        Ok(Self { path, every, saved, since: Instant::now(), must_stop })
    }

    pub(super) fn between_steps(&mut self, trainer: &Trainer) -> Result<()> {
        let must_stop = self.must_stop.load(Ordering::Relaxed);
        let is_due = match self.every {
            Some(every) => trainer.steps().is_multiple_of(every as u64),
            None => self.since.elapsed() >= INTERVAL,
        };
        if is_due || must_stop {
            self.save(trainer)?;
        }
        if must_stop { Err(Interrupted(trainer.steps()).into()) } else { Ok(()) }
    }

    pub(super) fn save(&mut self, trainer: &Trainer) -> Result<()> {
        if self.saved != Some(trainer.steps()) {
            trainer.save_checkpoint(self.path)?;
            (self.saved, self.since) = (Some(trainer.steps()), Instant::now());
        }
        Ok(())
    }

    /// Says what is left after a failure.
    pub(super) fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        match self.saved.filter(|_| !error.is::<Interrupted>()) {
            Some(step) => anyhow::anyhow!("{error:#} ({} still holds step {step})", self.path.display()),
            None => error,
        }
    }
}
