//! What the commands print and write.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use popfit::{Progress, whole_file};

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
        let text = escaped(text.trim_end());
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
    let _ = writeln!(io::stderr(), "{}", plain(&line.to_string()));
}

/// Writes a file that appears whole or not at all.
pub(crate) fn write_file(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    whole_file::write(path, write).with_context(|| cannot_write(path))
}

pub(crate) fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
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
            let state = format!("fitting: {} after {plans} plans", size(bytes));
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

pub(crate) fn size(bytes: usize) -> String {
    humansize::format_size(bytes, humansize::BINARY)
}

/// A name from a model, with nothing in it that a terminal would act on.
pub(crate) fn plain(name: &str) -> String {
    name.chars().flat_map(|c| if is_hidden(c) { c.escape_default().collect() } else { vec![c] }).collect()
}

/// A report that is safe to show, whatever names are in it. Its lines stay, and JSON keeps its meaning.
pub(crate) fn escaped(report: &str) -> String {
    let mut text = String::with_capacity(report.len());
    for c in report.chars() {
        if is_hidden(c) && !matches!(c, '\n' | '\t') {
            text.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            text.push(c);
        }
    }
    text
}

/// Whether it is invisible, or acts on the text around it, as U+202E does by turning that round.
fn is_hidden(c: char) -> bool {
    // Behind a letter, an accent is not escaped.
    c.is_control() || !c.is_ascii() && format!("a{c}").escape_debug().count() > 2
}
