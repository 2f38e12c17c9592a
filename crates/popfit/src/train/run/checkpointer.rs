//! When checkpoints are saved.
//!
//! Only the next step's loss shows whether an update was sound. So a checkpoint is written as a draft, and replaces
//! the last one a step later.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::Error;
use crate::atomic_file::{Draft, Lock};
use crate::train::error::TrainError;
use crate::train::files;
use crate::train::trainer::Trainer;

const INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Checkpointer {
    path: PathBuf,
    _lock: Lock,
    every: Option<u64>,
    /// The step that the file holds, if there is a file.
    saved: Option<u64>,
    pending: Option<Pending>,
    /// Whether the last draft was thrown away.
    is_diverging: bool,
    since: Instant,
}

/// A checkpoint that waits for the loss of its weights.
struct Pending {
    draft: Draft,
    step: u64,
    /// Whether there was no sign of divergence when it was written.
    looked_sound: bool,
}

impl Checkpointer {
    /// Keeps every other trainer from the checkpoint, for as long as it lives.
    pub(super) fn lock(path: &Path, every: Option<u64>) -> Result<Self, Error> {
        let lock = Lock::try_new(path).map_err(|cause| Error::cannot_write(path, cause))?;
        let _lock = lock.ok_or_else(|| TrainError::CheckpointInUse(path.into()))?;
        Ok(Self {
            path: path.into(),
            _lock,
            every,
            saved: None,
            pending: None,
            is_diverging: false,
            since: Instant::now(),
        })
    }

    /// Restores the checkpoint if there is one.
    pub(super) fn resume(&mut self, trainer: &mut Trainer) -> Result<(), Error> {
        if self.path.exists() {
            trainer.restore_checkpoint(&self.path)?;
            self.saved = Some(trainer.steps());
        }
        self.since = Instant::now();
        Ok(())
    }

    /// Whether a draft waits for the next step's loss.
    pub(super) fn has_draft(&self) -> bool {
        self.pending.is_some()
    }

    /// Writes a draft if one is due, or saves and stops. `had_draft` is from before this step's [review](Self::review).
    pub(super) fn between_steps(
        &mut self,
        trainer: &Trainer,
        must_stop: bool,
        had_draft: bool,
    ) -> Result<(), Error> {
        if must_stop {
            match trainer.check_divergence() {
                Ok(()) => {
                    return self.save(trainer).and(Err(TrainError::Interrupted(trainer.steps()).into()));
                }
                Err(error) if had_draft => return Err(error),
                // One odd batch is not to cost the run its checkpoint, so one more step decides.
                Err(_) => return self.draft(trainer),
            }
        }
        let is_due = match self.every {
            Some(every) => trainer.steps().is_multiple_of(every),
            None => self.since.elapsed() >= INTERVAL,
        };
        if is_due { self.draft(trainer) } else { Ok(()) }
    }

    /// Writes the trainer's state as a draft, unless the file holds it.
    pub(super) fn draft(&mut self, trainer: &Trainer) -> Result<(), Error> {
        if self.saved != Some(trainer.steps()) {
            let (draft, looked_sound) =
                (trainer.draft_checkpoint(&self.path)?, trainer.check_divergence().is_ok());
            (self.pending, self.since) =
                (Some(Pending { draft, step: trainer.steps(), looked_sound }), Instant::now());
        }
        Ok(())
    }

    /// Commits the draft from before the last step, or else throws it away. Training may recover, so it goes on.
    ///
    /// Gives the reason when it begins to throw drafts away.
    pub(super) fn review(&mut self, trainer: &Trainer) -> Result<Option<Error>, Error> {
        let Some(pending) = self.pending.take() else { return Ok(None) };
        let verdict = trainer.check_divergence();
        let was_diverging = std::mem::replace(&mut self.is_diverging, verdict.is_err());
        match verdict {
            Ok(()) => self.commit(pending).map(|()| None),
            Err(error) => Ok((!was_diverging).then_some(error)),
        }
    }

    /// Commits the last draft, if there is one. `probed` is the outcome of one more step, for the loss of its weights.
    pub(super) fn finish(&mut self, trainer: &Trainer, probed: Result<(), Error>) -> Result<(), Error> {
        let Some(pending) = self.pending.take() else { return Ok(()) };
        match probed {
            Ok(()) => trainer.check_divergence()?,
            Err(error) if is_not_finite(&error) || !pending.looked_sound => return Err(error),
            Err(_) => {}
        }
        self.commit(pending)
    }

    fn commit(&mut self, Pending { draft, step, .. }: Pending) -> Result<(), Error> {
        files::commit(&self.path, draft)?;
        self.saved = Some(step);
        Ok(())
    }

    /// Saves with no wait for the next loss.
    fn save(&mut self, trainer: &Trainer) -> Result<(), Error> {
        self.draft(trainer)?;
        self.pending
            .take()
            .filter(|pending| pending.looked_sound)
            .map_or(Ok(()), |pending| self.commit(pending))
    }

    /// Saves what is still good after a failure, and [explains](Self::explain) it.
    pub(super) fn salvage(&mut self, trainer: &Trainer, error: Error) -> Error {
        if matches!(error, Error::Train(TrainError::Interrupted(_))) {
            return error;
        }
        // The first failure is the one to report, and the message says how far these have got.
        if let Some(pending) =
            self.pending.take().filter(|pending| pending.looked_sound && !is_not_finite(&error))
        {
            let _ = self.commit(pending);
        }
        let _ = self.save(trainer);
        self.explain(error)
    }

    /// Says what is left after a failure.
    pub(super) fn explain(&self, error: Error) -> Error {
        match self.saved {
            Some(step) => {
                error.with_context("", format!(" ({} still holds step {step})", self.path.display()))
            }
            None => error,
        }
    }
}

fn is_not_finite(error: &Error) -> bool {
    matches!(
        error.root_cause(),
        Error::Train(TrainError::LossNotFinite { .. } | TrainError::WeightNotFinite { .. })
    )
}
