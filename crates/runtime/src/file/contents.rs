//! The bytes of a file, and the checksums that cover them.
//!
//! ```text
//! body:     magic, version, padding | weights and sections | index | the index's offset
//! trailer:  a CRC-32 for each block of the body | the body's length
//! ```

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt::Display;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use kernels::ThreadPool;
use mapping::Mapping;

use crate::{Error, WeightStore};

/// As in PNG, a transfer as text changes it.
pub(super) const MAGIC: [u8; 8] = *b"\x89POPFIT\n";
pub(super) const VERSION: u32 = 1;
/// The header is this long, and each weight starts at a multiple of it.
pub(super) const ALIGNMENT: usize = 64;
pub(super) const BLOCK_BYTES: usize = 256 << 10;

/// Whether a file that begins with these bytes is a saved program.
pub fn is_program(start: &[u8]) -> bool {
    start.starts_with(&MAGIC)
}

#[derive(Debug)]
pub(super) struct Contents {
    pub(super) name: String,
    /// All of the file.
    pub(super) bytes: Bytes,
    pub(super) mapping: Option<Mapping>,
    pub(super) body_len: usize,
    checksums: Vec<u8>,
    is_verified: AtomicBool,
}

impl Contents {
    pub(super) fn new(name: String, bytes: Bytes, mapping: Option<Mapping>) -> Result<Self, Error> {
        let len = bytes.len();
        let mut own =
            Self { name, bytes, mapping, body_len: 0, checksums: Vec::new(), is_verified: false.into() };
        if len < MAGIC.len() || own.array(0)? != MAGIC {
            return Err(own.refusal("it is not a saved program"));
        }
        if len < ALIGNMENT + 16 {
            return Err(own.refusal("it is cut off"));
        }
        let version = u32::from_le_bytes(own.array(MAGIC.len())?);
        if version != VERSION {
            return Err(own.refusal(format!(
                "it has version {version} of the format, so it is damaged or needs a newer popfit"
            )));
        }
        let body_len = usize::try_from(u64::from_le_bytes(own.array(len - 8)?)).unwrap_or(usize::MAX);
        if !(ALIGNMENT + 8..len).contains(&body_len)
            || len - body_len != 4 * body_len.div_ceil(BLOCK_BYTES) + 8
        {
            return Err(own.refusal("it is cut off or damaged"));
        }
        let mut checksums = alloc::vec![0; len - 8 - body_len];
        own.read(body_len, &mut checksums)?;
        (own.body_len, own.checksums) = (body_len, checksums);
        Ok(own)
    }

    /// A file that has changed is reported as that.
    pub(super) fn refusal(&self, cause: impl Display) -> Error {
        self.check()
            .err()
            .unwrap_or_else(|| Error::BadFile { file: self.name.clone(), cause: cause.to_string() })
    }

    fn array<const N: usize>(&self, offset: usize) -> Result<[u8; N], Error> {
        let mut bytes = [0; N];
        self.read(offset, &mut bytes).map(|()| bytes)
    }

    /// Where the index lies.
    pub(super) fn index(&self) -> Result<Range<usize>, Error> {
        let end = self.body_len - 8;
        self.verify_blocks(&(end..self.body_len))?;
        Ok(usize::try_from(u64::from_le_bytes(self.array(end)?)).unwrap_or(usize::MAX)..end)
    }

    pub(super) fn check_bounds(&self, bytes: &Range<usize>) -> Result<(), Error> {
        (bytes.start <= bytes.end && bytes.end <= self.body_len)
            .then_some(())
            .ok_or_else(|| self.refusal("a part of it lies outside it"))
    }

    /// Refuses bytes that are outside the body, or whose blocks are damaged.
    pub(super) fn verify_blocks(&self, bytes: &Range<usize>) -> Result<(), Error> {
        self.check_bounds(bytes)?;
        let mut blocks = bytes.start / BLOCK_BYTES..bytes.end.div_ceil(BLOCK_BYTES);
        let is_intact = self.is_verified.load(Relaxed) || blocks.all(|block| self.is_intact(block, false));
        is_intact.then_some(()).ok_or_else(|| self.refusal("it is damaged"))
    }

    /// Refuses a file of which any byte is damaged. With `maps`, its pages are left mapped for the first run.
    pub(super) fn verify(&self, pool: &ThreadPool, maps: bool) -> Result<(), Error> {
        if self.is_verified.load(Relaxed) {
            return self.check();
        }
        let is_intact = AtomicBool::new(true);
        pool.run(self.body_len.div_ceil(BLOCK_BYTES), |block, _| {
            is_intact.fetch_and(is_intact.load(Relaxed) && self.is_intact(block, maps), Relaxed);
        });
        is_intact
            .into_inner()
            .then(|| self.is_verified.store(true, Relaxed))
            .ok_or_else(|| self.refusal("it is damaged"))?;
        self.check()
    }

    fn is_intact(&self, block: usize, maps: bool) -> bool {
        const COPIED: usize = 32 << 10;

        let (bytes, mut checksum) =
            (block * BLOCK_BYTES..self.body_len.min((block + 1) * BLOCK_BYTES), crc32fast::Hasher::new());
        if maps {
            checksum.update(&self.bytes[bytes]);
        } else {
            let mut copy = [0; COPIED];
            for start in bytes.clone().step_by(COPIED) {
                let part = &mut copy[..COPIED.min(bytes.end - start)];
                let Ok(()) = self.read(start, part) else { return false };
                checksum.update(part);
            }
        }
        checksum.finalize().to_le_bytes() == self.checksums[4 * block..][..4]
    }

    /// Some bytes of the body, for a decoder.
    pub(super) fn reader(&self, bytes: &Range<usize>) -> Result<impl std::io::Read, Error> {
        self.verify_blocks(bytes)?;
        Ok(std::io::BufReader::with_capacity(32 << 10, Reader { contents: self, rest: bytes.clone() }))
    }
}

struct Reader<'a> {
    contents: &'a Contents,
    rest: Range<usize>,
}

impl std::io::Read for Reader<'_> {
    fn read(&mut self, to: &mut [u8]) -> std::io::Result<usize> {
        let len = to.len().min(self.rest.len());
        self.contents.read(self.rest.start, &mut to[..len]).map_err(std::io::Error::other)?;
        self.rest.start += len;
        Ok(len)
    }
}

impl WeightStore for Contents {
    fn read(&self, offset: usize, to: &mut [u8]) -> Result<(), Error> {
        match &self.mapping {
            Some(mapping) => mapping.read_at(offset, to)?,
            None => to.copy_from_slice(&self.bytes[offset..][..to.len()]),
        }
        Ok(())
    }

    fn read_ahead(&self, bytes: Range<usize>) {
        self.mapping.iter().for_each(|mapping| mapping.read_ahead(bytes.clone()));
    }

    fn check(&self) -> Result<(), Error> {
        Ok(self.mapping.iter().try_for_each(Mapping::check)?)
    }
}
