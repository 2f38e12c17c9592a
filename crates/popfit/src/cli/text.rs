//! The text files that the commands read.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// A file's bytes: as UTF-8 if a byte-order mark names their encoding, and otherwise as they are.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    let attempt = || -> io::Result<_> {
        let mut text = Vec::new();
        DecodeReaderBytesBuilder::new().strip_bom(true).build(File::open(path)?).read_to_end(&mut text)?;
        Ok(text)
    };
    attempt().with_context(|| format!("cannot read {}", path.display()))
}
