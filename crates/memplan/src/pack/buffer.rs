//! A buffer as the caller describes it, and what can be wrong with one.

use std::ops::Range;

/// Bytes that need a place for a while.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Buffer {
    pub(super) lifetime: Range<i64>,
    pub(super) size: u64,
    pub(super) alignment: u64,
    pub(super) pin: Option<u64>,
    pub(super) hint: Option<u64>,
    /// Times at which only some bytes are held, with those bytes.
    pub(super) windows: Vec<(Range<i64>, Range<u64>)>,
}

impl Buffer {
    /// `size` bytes that are live during `lifetime`, so that `0..3` and `3..9` may share them.
    pub fn new(lifetime: Range<i64>, size: u64) -> Self {
        Self { lifetime, size, alignment: 1, pin: None, hint: None, windows: Vec::new() }
    }

    /// Its offset must be a multiple of `alignment`, which need not be a power of two.
    pub fn aligned(self, alignment: u64) -> Self {
        Self { alignment, ..self }
    }

    /// Its offset must be this one.
    pub fn pinned(self, offset: u64) -> Self {
        Self { pin: Some(offset), ..self }
    }

    /// Suggests an offset, such as the one it had in a packing of a similar problem.
    pub fn hinted(self, offset: u64) -> Self {
        Self { hint: Some(offset), ..self }
    }

    /// It holds no bytes during `times`, a part of its lifetime that no other gap or window meets.
    pub fn with_gap(self, times: Range<i64>) -> Self {
        self.with_window(times, 0..0)
    }

    /// It holds only `bytes`, counted from its offset, during `times`, a part of its lifetime that no
    /// other gap or window meets.
    pub fn with_window(mut self, times: Range<i64>, bytes: Range<u64>) -> Self {
        self.windows.push((times, bytes));
        self
    }
}

/// Why a list of buffers has no packing at any height. Buffers are named by their index in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PackError {
    /// The lifetime ends before it starts.
    #[error("buffer {0} has a lifetime that ends before it starts")]
    BackwardLifetime(usize),
    /// The alignment is 0.
    #[error("buffer {0} has an alignment of 0; use 1 for none")]
    ZeroAlignment(usize),
    /// The pinned offset is no multiple of the alignment.
    #[error("buffer {0} is pinned to an offset that is no multiple of its alignment")]
    MisalignedPin(usize),
    /// A gap or window runs backwards, leaves the lifetime, or meets another.
    #[error("buffer {0} has a gap that runs backwards, leaves its lifetime or meets another gap")]
    BadGap(usize),
    /// The bytes of a window run backwards or past the size.
    #[error("buffer {0} keeps a window of bytes that runs backwards or past its size")]
    BadWindow(usize),
    /// Two pinned buffers share a byte while both are live.
    #[error("buffers {0} and {1} are pinned to the same bytes at the same time")]
    PinsCollide(usize, usize),
    /// With this buffer the sizes, alignments and highest pin add up to 2^60 or more.
    #[error("buffer {0} takes the total of sizes, alignments and pinned offsets to 2^60 or more")]
    TooLarge(usize),
}
