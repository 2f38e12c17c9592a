//! A saved file, with its index read.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::ops::Range;
use std::io::Read;
use std::path::Path;
use std::sync::Mutex;

use bytes::Bytes;
use kernels::{Pages, ThreadPool};
use mapping::Mapping;
use serde::de::DeserializeOwned;

use super::contents::Contents;
use super::index::{Entry, Index, Section};
use crate::{CheckedProgram, Error, WeightStore};

/// Of CBOR's lists and maps. Each body of a branch or a loop takes eight, and each quotient or clamp in a size five.
const MAX_NESTING: usize = 512;

/// A saved file. Each part's checksum is compared when it is first needed, and all of them before a program is loaded.
///
/// Replacing or deleting the file has no effect on it. If the file is written to or cut short, whatever needs it fails.
#[derive(Debug)]
pub struct ProgramFile {
    pub(super) contents: Arc<Contents>,
    pub(super) index: Index,
    /// The weights that executables have read into memory.
    pub(super) resident: Mutex<Copies>,
}

/// By their offsets in the file, some bytes with where they lie in a block of memory.
pub(super) type Copies = BTreeMap<usize, (Weak<Pages>, Range<usize>)>;

/// One of a file's programs.
#[derive(Debug)]
#[non_exhaustive]
pub struct SavedProgram {
    /// The program.
    pub program: CheckedProgram,
    /// Where each of its weight segments lies in the file.
    pub segments: Vec<Range<usize>>,
}

impl ProgramFile {
    /// Maps a file.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::from_mapping(path.display().to_string(), Mapping::open(path)?)
    }

    /// Takes a file that is mapped already. Errors call it `name`.
    pub fn from_mapping(name: String, mapping: Mapping) -> Result<Self, Error> {
        Self::new(Contents::new(name, mapping.bytes(), Some(mapping))?)
    }

    /// Takes a file that is in memory. Its weights are read where they lie if it starts at a multiple of 8.
    pub fn from_bytes(bytes: Bytes) -> Result<Self, Error> {
        Self::new(Contents::new("the data".into(), bytes, None)?)
    }

    fn new(contents: Contents) -> Result<Self, Error> {
        let index: Index = decode(&contents, &contents.index()?)?;
        if index.entries.is_empty() || index.entries.len() != index.programs.len() {
            return Err(contents.refusal("it lacks a program"));
        }
        Ok(Self { contents: contents.into(), index, resident: Mutex::default() })
    }

    /// The absolute path that it was opened by, if it is a file.
    pub fn path(&self) -> Option<&Path> {
        self.contents.mapping.as_ref().map(Mapping::path)
    }

    /// Its entry points, of which there is at least one.
    pub fn entries(&self) -> &[Entry] {
        &self.index.entries
    }

    /// On Linux, has the next run read from the disk, as it would on a machine with no memory to cache the file.
    pub fn drop_from_cache(&self) {
        self.contents.mapping.iter().for_each(Mapping::drop_from_cache);
    }

    /// Compares every checksum.
    pub fn verify(&self, pool: &ThreadPool) -> Result<(), Error> {
        self.contents.verify(pool, false)
    }

    /// Reads and checks the program of an entry point. This processor need not be able to run it.
    pub fn program(&self, entry: usize) -> Result<SavedProgram, Error> {
        let refusal = |cause: &dyn core::fmt::Display| self.contents.refusal(cause);
        let section = self
            .index
            .programs
            .get(entry)
            .ok_or_else(|| refusal(&format!("it has no entry point {entry}")))?;
        let Section { program, offsets }: Section = decode(&self.contents, section)?;
        if offsets.len() != program.weights.len()
            || self.index.entries[entry].output_count > program.outputs.len()
        {
            return Err(refusal(&"its index does not suit its program"));
        }
        let segments = offsets
            .iter()
            .zip(&program.weights)
            .map(|(&start, segment)| start..start.saturating_add(segment.bytes));
        let segments: Vec<_> = segments.collect();
        segments.iter().try_for_each(|bytes| self.contents.check_bounds(bytes))?;
        Ok(SavedProgram { program: program.check().map_err(|error| refusal(&error))?, segments })
    }

    /// The size of an attachment, if it has one of this name.
    pub fn attachment_len(&self, name: &str) -> Option<usize> {
        self.index.attachments.get(name).map(Range::len)
    }

    /// The bytes of an attachment, if it has one of this name.
    pub fn attachment(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        let read = |bytes: &Range<usize>| {
            self.contents.verify_blocks(bytes)?;
            let mut copy = alloc::vec![0; bytes.len()];
            self.contents.read(bytes.start, &mut copy)?;
            self.contents.check().map(|()| copy)
        };
        self.index.attachments.get(name).map(read).transpose()
    }

    /// A value that was [attached](super::FileWriter::attach_value), if it has one of this name.
    pub fn attached_value<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Error> {
        self.index.attachments.get(name).map(|bytes| decode(&self.contents, bytes)).transpose()
    }
}

fn decode<T: DeserializeOwned>(contents: &Contents, bytes: &Range<usize>) -> Result<T, Error> {
    let mut reader = contents.reader(bytes)?;
    let value = ciborium::de::from_reader_with_recursion_limit(&mut reader as &mut dyn Read, MAX_NESTING);
    contents.check()?;
    value.map_err(|error| match error {
        ciborium::de::Error::Semantic(_, cause) => {
            contents.refusal(format!("it is malformed, or needs a newer popfit: {cause}"))
        }
        _ => contents.refusal("it is malformed"),
    })
}
