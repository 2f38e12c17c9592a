//! The signals that would otherwise end the process with work unsaved.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// Makes a write past `ulimit -f` an error, as one to a full disk is.
pub(crate) fn survive_file_size_limit() {
    #[cfg(unix)]
    let _ = flag::register(signal_hook::consts::SIGXFSZ, Arc::default());
}

/// Whether Ctrl-C, SIGTERM or a hang-up has come.
pub(crate) struct StopRequest(Arc<AtomicBool>);

impl StopRequest {
    /// From now on the first such signal only makes the request. A Ctrl-C or SIGTERM after that ends the process.
    pub(crate) fn listen() -> io::Result<Self> {
        let is_made = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, Arc::clone(&is_made))?;
            flag::register(signal, Arc::clone(&is_made))?;
        }
        // A terminal that closes sends two, one of them through the shell, so the second must not end anything.
        #[cfg(unix)]
        if !ignores_hang_up() {
            flag::register(signal_hook::consts::SIGHUP, Arc::clone(&is_made))?;
        }
        Ok(Self(is_made))
    }

    pub(crate) fn is_made(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Under `nohup` the run is meant to go on. Where the system does not list the ignored signals, the sign of `nohup`
/// is that stderr is no terminal.
#[cfg(unix)]
fn ignores_hang_up() -> bool {
    use std::io::IsTerminal;
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored =
        status.lines().find_map(|line| u128::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.map_or_else(
        || !io::stderr().is_terminal(),
        |mask| mask >> (signal_hook::consts::SIGHUP - 1) & 1 == 1,
    )
}
