//! What the commands print and write.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use crate::text::{escape_name, escape_report, format_size};
use crate::{Explanation, Progress};
use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value;

/// Where a command's report goes.
#[derive(Clone, Copy)]
pub(crate) enum Console {
    Stdout,
    Stderr,
}

impl Console {
    /// A report would spoil a file that is written to stdout, so it then goes to stderr.
    pub(crate) fn beside(files: &[&PathBuf]) -> Self {
        if files.iter().any(|file| is_stdout(file).unwrap_or(false)) { Self::Stderr } else { Self::Stdout }
    }

    /// A reader that has seen enough and gone is no error.
    pub(crate) fn print(self, text: &str) -> Result<()> {
        let text = escape_report(text.trim_end());
        if text.is_empty() {
            return Ok(());
        }
        if let Self::Stderr = self {
            let _ = writeln!(io::stderr(), "{text}");
            return Ok(());
        }
        match writeln!(io::stdout().lock(), "{text}") {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            written => written.context("cannot write to the standard output"),
        }
    }
}

/// A terminal or `/dev/null` does not count, as it keeps no file.
#[cfg(unix)]
fn is_stdout(path: &Path) -> io::Result<bool> {
    use std::os::fd::AsFd;
    use std::os::unix::fs::{FileTypeExt, MetadataExt};
    let (file, stdout) =
        (path.metadata()?, File::from(io::stdout().as_fd().try_clone_to_owned()?).metadata()?);
    Ok((file.dev(), file.ino()) == (stdout.dev(), stdout.ino()) && !file.file_type().is_char_device())
}

#[cfg(not(unix))]
fn is_stdout(_path: &Path) -> io::Result<bool> {
    Ok(false)
}

/// Writes a line to stderr, if there is one.
pub(crate) fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", escape_name(&line.to_string()));
}

/// A bar on stderr, if that is a terminal.
pub(crate) fn progress(total: u64) -> Result<ProgressBar> {
    bar(total, "{wide_bar} {pos}/{len}, {eta} left")
}

/// The same, for work whose state says more than its count.
pub(crate) fn progress_with_message(total: u64) -> Result<ProgressBar> {
    bar(total, "{wide_bar} {msg}")
}

pub(crate) fn bar(total: u64, template: &str) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template(template)?;
    Ok(ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear))
}

/// A sign of life on stderr, if that is a terminal, for work that does not report how far it is.
pub(crate) fn spinner(doing: &'static str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_message(doing).with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}

/// Shows a spinner while a search for a smaller arena goes on.
pub(crate) fn search_progress() -> impl Fn(Progress) + Send + Sync {
    let shown = Mutex::new(None);
    move |Progress { plans, bytes, is_done, .. }| {
        let Ok(mut shown) = shown.lock() else { return };
        if is_done {
            *shown = None;
        } else {
            let state = format!("fitting: {} after {plans} plans", format_size(bytes));
            shown.get_or_insert_with(|| spinner("")).set_message(state);
        }
    }
}

/// What a search came to, and how far from the best that can be.
pub(crate) fn against_bound(title: &str, bytes: u64, lower_bound: u64) -> String {
    let row = |title: &str, bytes: u64| {
        format!("{title:<12}{:>12}  ({bytes} bytes)", humansize::format_size(bytes, humansize::BINARY))
    };
    let verdict = if bytes == lower_bound { "proven" } else { "not proven" };
    format!(
        "{}\n{}\nThis {title} is {verdict} to be the lowest.",
        row(title, bytes),
        row("lower bound", lower_bound)
    )
}

/// A command's JSON report, with the figures of an IPU if that is the target.
pub(crate) fn with_simulated_figures(mut report: Value, explanation: &Explanation) -> Value {
    explanation.simulated_figures().into_iter().for_each(|(key, value)| report[key] = value);
    report
}

/// The most that the process has had resident so far, where the system says.
pub(crate) fn peak_resident_bytes() -> Option<usize> {
    mapping::Usage::now().map(|usage| usage.peak)
}
