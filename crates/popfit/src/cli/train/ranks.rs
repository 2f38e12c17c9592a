//! How one of several ranks reports and ends.

use std::time::Duration;

use crate::World;

/// How long the first rank has to report a fault that all ranks share, and to end the job.
const GRACE: Duration = Duration::from_secs(3);

/// Whether this process prints and writes.
pub(crate) fn is_first() -> bool {
    World::joined().is_none_or(|world| world.rank() == 0)
}

/// What a message about a fault starts with, once it is clear that this rank must give it.
pub(crate) fn before_fault() -> String {
    let Some(world) = World::joined().filter(|_| !is_first()) else { return String::new() };
    std::thread::sleep(GRACE);
    format!("rank {}: ", world.rank())
}

/// Gives the exit status. After a fault the others may be waiting for this rank, so it ends them all.
pub(crate) fn end(status: u8, is_fault: bool) -> u8 {
    match World::joined() {
        Some(world) if is_fault || world.leave().is_err() => world.abort(status.max(1)),
        _ => status,
    }
}
