//! Keeping to `--max-memory` until a model is loaded. From then on its plan does.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use mapping::LimitedAllocator;
use popfit::{Error, Model, Options};

use crate::output;

#[global_allocator]
static ALLOCATOR: LimitedAllocator = LimitedAllocator;

/// What to do if a model cannot be compiled within its limit.
pub(crate) const COMPILE_FIRST: &str =
    "; compile it first with `popfit compile`, which may take more, and use its file";

/// Opens a model. From then until it is loaded, the process ends with a refusal rather than pass the limit, which is the
/// given one or else that of a saved program. `advice` is for a model that is not compiled yet.
pub(crate) fn open_within<T>(
    given: Option<usize>,
    advice: &'static str,
    open: impl FnOnce() -> Result<T, Error>,
    model_of: fn(&T) -> &Model,
) -> Result<T, Error> {
    let is_saved = Arc::new(AtomicBool::new(false));
    let enforce = |limit: Option<usize>| {
        // No process is within a very low limit. It goes on, to be refused with the least that would do.
        let Some(limit) = limit.filter(|&limit| limit >= Options::LEAST_PROCESS_BYTES) else { return };
        mapping::map_code_in_pieces(Options::CODE_PIECE_BYTES);
        mapping::unmap_code();
        let is_saved = Arc::clone(&is_saved);
        mapping::limit_allocations(limit, move || {
            let advice = if is_saved.load(Relaxed) { "; --max-memory sets that" } else { advice };
            output::note(format_args!(
                "error: preparing the model and its inputs needs more than the limit of {limit} bytes{advice}"
            ));
            std::process::exit(1)
        });
    };
    enforce(given);
    let opened = open()?;
    let entries = model_of(&opened).entries();
    is_saved.store(!entries.is_empty(), Relaxed);
    if given.is_none() {
        // The inputs may choose any entry point.
        enforce(
            entries
                .iter()
                .map(|entry| entry.memory_limit.filter(|_| entry.counts_process))
                .try_fold(0, |most, own| Some(own?.max(most))),
        );
    }
    Ok(opened)
}
