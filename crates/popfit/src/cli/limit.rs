//! Keeping to `--max-memory` until a model is loaded. From then on its plan does.

use mapping::AllocationLimit;

use crate::cli::output;
use crate::{Model, Options};

/// What to do if a model cannot be compiled within its limit.
pub(crate) const COMPILE_FIRST: &str =
    "; compile it first with `popfit compile`, which may take more, and use its file";
const RAISE: &str = "; --max-memory sets that";

/// Ends the process with a refusal rather than let it pass a limit.
#[derive(Clone, Copy, Default)]
pub(crate) struct Guard {
    limit: Option<usize>,
    /// For a model that needs too much.
    advice: &'static str,
}

impl Guard {
    /// Begins, before the model is opened.
    pub(crate) fn new(limit: Option<usize>, can_compile_first: bool) -> Self {
        let own = Self { limit, advice: if can_compile_first { COMPILE_FIRST } else { RAISE } };
        own.watch_model();
        own
    }

    /// Goes on for a model that is now open. A saved program may have a limit of its own.
    pub(crate) fn for_model(self, model: &Model) -> Self {
        // The inputs may choose any entry point.
        let limits = model.entries().iter().map(|entry| entry.memory_limit.filter(|_| entry.counts_process));
        match limits.reduce(|a, b| Some(a?.max(b?))) {
            Some(saved) => Self::new(self.limit.or(saved), false),
            None => self,
        }
    }

    /// Does work that compiling first would not spare.
    pub(crate) fn reading<T>(self, what: &'static str, read: impl FnOnce() -> T) -> T {
        self.watch(what, RAISE, false);
        let outcome = read();
        self.watch_model();
        outcome
    }

    fn watch_model(self) {
        self.watch("preparing the model", self.advice, true);
    }

    fn watch(self, what: &'static str, advice: &'static str, copies_mapped_files: bool) {
        let Some(limit) = self.limit else { return };
        // No process is within a very low limit. It goes on, to be refused with the least that would do.
        let bytes = if limit < Options::LEAST_PROCESS_BYTES { usize::MAX } else { limit };
        mapping::map_code_in_pieces(Options::CODE_PIECE_BYTES);
        mapping::unmap_code();
        let refuse = Box::new(move |needed| {
            output::note(format_args!(
                "error: {what} needs at least {needed} bytes, which is more than the limit of {limit} bytes{advice}"
            ));
            std::process::exit(1)
        });
        mapping::limit_allocations(AllocationLimit { bytes, copies_mapped_files, refuse });
    }
}
