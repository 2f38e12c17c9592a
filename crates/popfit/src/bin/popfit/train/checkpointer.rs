//! When checkpoints are saved.
//!
//! Only the next step's loss shows whether an update was sound. So a checkpoint is written as a draft, and replaces
//! the last one a step later.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use popfit::whole_file::{Draft, Lock};
use popfit::{Error, TrainError, Trainer};

use crate::output;
use crate::signals::StopRequest;

const INTERVAL: Duration = Duration::from_secs(60);

/// Training was stopped by a signal, with its checkpoint saved.
#[derive(Debug, thiserror::Error)]
#[error("interrupted after step {0}; the same command resumes from the checkpoint")]
pub(crate) struct Interrupted(u64);

impl Interrupted {
    /// What a shell reports for Ctrl-C.
    pub(crate) const STATUS: u8 = 130;
}

/// Keeps every other trainer from a checkpoint.
pub(super) fn lock(path: &Path) -> Result<Lock> {
    let lock = Lock::try_new(path).with_context(|| output::cannot_write(path))?;
    lock.with_context(|| {
        format!("{} is in use by another trainer; stop that, or choose another --checkpoint", path.display())
    })
}

pub(super) struct Checkpointer<'a> {
    path: &'a Path,
    every: Option<usize>,
    /// The step that the file holds, if there is a file.
    saved: Option<u64>,
    pending: Option<Pending>,
    /// Whether the last draft was thrown away.
    is_diverging: bool,
    since: Instant,
    stop: StopRequest,
}

/// A checkpoint that waits for the loss of its weights.
struct Pending {
    draft: Draft,
    step: u64,
    /// Whether there was no sign of divergence when it was written.
    looked_sound: bool,
}

impl<'a> Checkpointer<'a> {
    /// Restores the checkpoint if there is one. From now on a signal lets the step finish.
    pub(super) fn resume(path: &'a Path, every: Option<usize>, trainer: &mut Trainer) -> Result<Self> {
        let saved =
            path.exists().then(|| trainer.restore_checkpoint(path).map(|()| trainer.steps())).transpose()?;
        let stop = StopRequest::listen()?;
        Ok(Self { path, every, saved, pending: None, is_diverging: false, since: Instant::now(), stop })
    }

    pub(super) fn between_steps(&mut self, trainer: &Trainer) -> Result<()> {
        let (must_stop, had_draft) = (self.stop.is_made(), self.pending.is_some());
        self.review(trainer)?;
        if must_stop {
            match trainer.check_divergence() {
                Ok(()) => return self.save(trainer).and(Err(Interrupted(trainer.steps()).into())),
                Err(error) if had_draft => return Err(error.into()),
                // One odd batch is not to cost the run its checkpoint, so one more step decides.
                Err(_) => return self.draft(trainer),
            }
        }
        let is_due = match self.every {
            Some(every) => trainer.steps().is_multiple_of(every as u64),
            None => self.since.elapsed() >= INTERVAL,
        };
        if is_due { self.draft(trainer) } else { Ok(()) }
    }

    /// Writes the trainer's state as a draft, unless the file holds it.
    pub(super) fn draft(&mut self, trainer: &Trainer) -> Result<()> {
        if self.saved != Some(trainer.steps()) {
            let (draft, looked_sound) =
                (trainer.draft_checkpoint(self.path)?, trainer.check_divergence().is_ok());
            (self.pending, self.since) =
                (Some(Pending { draft, step: trainer.steps(), looked_sound }), Instant::now());
        }
        Ok(())
    }

    /// Commits the draft from before the last step, or else throws it away. Training may recover, so it goes on.
    pub(super) fn review(&mut self, trainer: &Trainer) -> Result<()> {
        let Some(pending) = self.pending.take() else { return Ok(()) };
        let verdict = trainer.check_divergence();
        let was_diverging = std::mem::replace(&mut self.is_diverging, verdict.is_err());
        match verdict {
            Ok(()) => self.commit(pending)?,
            Err(_) if was_diverging => {}
            Err(error) => output::note(format_args!("note: no checkpoint is saved for now, as {error}")),
        }
        Ok(())
    }

    /// Commits the last draft, if there is one. `probe` takes one more step, for the loss of its weights.
    pub(super) fn finish(
        &mut self,
        trainer: &mut Trainer,
        probe: impl FnOnce(&mut Trainer) -> Result<()>,
    ) -> Result<()> {
        let Some(pending) = self.pending.take() else { return Ok(()) };
        match probe(trainer) {
            Ok(()) => trainer.check_divergence()?,
            Err(error) if is_not_finite(&error) || !pending.looked_sound => return Err(error),
            Err(_) => {}
        }
        self.commit(pending)
    }

    fn commit(&mut self, Pending { draft, step, .. }: Pending) -> Result<()> {
        draft.commit().with_context(|| output::cannot_write(self.path))?;
        self.saved = Some(step);
        Ok(())
    }

    /// Saves with no wait for the next loss.
    fn save(&mut self, trainer: &Trainer) -> Result<()> {
        self.draft(trainer)?;
        self.pending
            .take()
            .filter(|pending| pending.looked_sound)
            .map_or(Ok(()), |pending| self.commit(pending))
    }

    /// Saves what is still good after a failure, and [explains](Self::explain) it.
    pub(super) fn salvage(&mut self, trainer: &Trainer, error: anyhow::Error) -> anyhow::Error {
        if error.is::<Interrupted>() {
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
    pub(super) fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        match self.saved {
            Some(step) => anyhow::anyhow!("{error:#} ({} still holds step {step})", self.path.display()),
            None => error,
        }
    }
}

fn is_not_finite(error: &anyhow::Error) -> bool {
    matches!(
        error.downcast_ref(),
        Some(Error::Train(TrainError::LossNotFinite { .. } | TrainError::WeightNotFinite { .. }))
    )
}
