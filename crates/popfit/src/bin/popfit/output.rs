//! What the commands print and write.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Writes to stdout. A reader that has seen enough and gone is no error.
pub(crate) fn print(text: &str) -> Result<()> {
    match writeln!(io::stdout().lock(), "{}", text.trim_end()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to the standard output"),
    }
}

/// Writes a line to stderr, if there is one.
pub(crate) fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Writes a file that appears whole or not at all.
pub(crate) fn write_file(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let attempt = || -> Result<()> {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let mut draft = builder
            .tempfile_in(path.parent().unwrap_or(path))
            .map_err(|error| io::Error::from(error.kind()))?;
        write(draft.as_file_mut())?;
        draft.persist(path).map_err(|refused| refused.error)?;
        Ok(())
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

/// A bar on stderr, if that is a terminal.
pub(crate) fn progress(total: u64) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len}, {eta} left")?;
    Ok(ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear))
}

pub(crate) fn size(bytes: usize) -> String {
    humansize::format_size(bytes, humansize::BINARY)
}

/// A name from a model, with nothing in it that a terminal would act on.
pub(crate) fn plain(name: &str) -> String {
    name.chars().flat_map(|c| if c.is_control() { c.escape_default().collect() } else { vec![c] }).collect()
}
