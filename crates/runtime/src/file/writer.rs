//! Writes a file from start to end, so it needs no seeking and holds no weight.

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;
use std::io::{self, BufWriter, Write};

use serde::Serialize;

use super::contents::{ALIGNMENT, BLOCK_BYTES, MAGIC, VERSION};
use super::index::{Entry, Index, Section};
use crate::Program;

/// Writes a saved program. The same calls give the same bytes.
///
/// To add a weight, call [`align`](Self::align), which gives its offset, and then [write](Write) its bytes.
#[derive(Debug)]
pub struct FileWriter<W: Write> {
    out: BufWriter<W>,
    len: usize,
    /// Those of the full blocks, and of the rest.
    checksums: Vec<u8>,
    checksum: crc32fast::Hasher,
    index: Index,
}

impl<W: Write> FileWriter<W> {
    /// Writes the header.
    pub fn new(out: W) -> io::Result<Self> {
        let out = BufWriter::with_capacity(64 << 10, out);
        let mut own = Self {
            out,
            len: 0,
            checksums: Vec::new(),
            checksum: Default::default(),
            index: Index::default(),
        };
        own.write_all(&MAGIC)?;
        own.write_all(&VERSION.to_le_bytes())?;
        own.align().map(|_| own)
    }

    /// Pads the file for a weight, and gives the offset at which that will start.
    pub fn align(&mut self) -> io::Result<usize> {
        self.write_all(&[0; ALIGNMENT][..self.len.next_multiple_of(ALIGNMENT) - self.len])?;
        Ok(self.len)
    }

    /// Adds an entry point, with the offset of each of its program's weight segments. Entries may share weights.
    pub fn add_entry(&mut self, entry: Entry, program: &Program, offsets: Vec<usize>) -> io::Result<()> {
        let section = self.encode(&Section { program, offsets })?;
        self.index.programs.push(section);
        self.index.entries.push(entry);
        Ok(())
    }

    /// Adds bytes that the runtime only keeps, such as a tokeniser.
    pub fn attach(&mut self, name: impl Into<String>, mut bytes: impl io::Read) -> io::Result<()> {
        let start = self.len;
        io::copy(&mut bytes, self)?;
        self.index.attachments.insert(name.into(), start..self.len);
        Ok(())
    }

    /// The same for a value, which [`ProgramFile::attached_value`](super::ProgramFile::attached_value) reads.
    pub fn attach_value(&mut self, name: impl Into<String>, value: &impl Serialize) -> io::Result<()> {
        let bytes = self.encode(value)?;
        self.index.attachments.insert(name.into(), bytes);
        Ok(())
    }

    fn encode(&mut self, value: &impl Serialize) -> io::Result<Range<usize>> {
        let start = self.len;
        // The encoder writes a few bytes at a time, which is slow to checksum.
        let mut buffered = BufWriter::new(&mut *self as &mut dyn Write);
        ciborium::into_writer(value, &mut buffered).map_err(|error| match error {
            ciborium::ser::Error::Io(cause) => cause,
            ciborium::ser::Error::Value(cause) => io::Error::other(cause),
        })?;
        buffered.into_inner().map_err(io::IntoInnerError::into_error)?;
        Ok(start..self.len)
    }

    /// Writes the index and the checksums.
    pub fn finish(mut self) -> io::Result<W> {
        let index = core::mem::take(&mut self.index);
        let start = self.encode(&index)?.start;
        self.write_all(&(start as u64).to_le_bytes())?;
        if !self.len.is_multiple_of(BLOCK_BYTES) {
            self.end_block();
        }
        self.out.write_all(&self.checksums)?;
        self.out.write_all(&(self.len as u64).to_le_bytes())?;
        self.out.into_inner().map_err(io::IntoInnerError::into_error)
    }

    fn end_block(&mut self) {
        self.checksums.extend(core::mem::take(&mut self.checksum).finalize().to_le_bytes());
    }
}

impl<W: Write> Write for FileWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let part = &bytes[..bytes.len().min(BLOCK_BYTES - self.len % BLOCK_BYTES)];
        self.out.write_all(part)?;
        self.checksum.update(part);
        self.len += part.len();
        if !part.is_empty() && self.len.is_multiple_of(BLOCK_BYTES) {
            self.end_block();
        }
        Ok(part.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
