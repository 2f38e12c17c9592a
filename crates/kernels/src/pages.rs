//! Large blocks of memory, on huge pages where the system has them.

use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

use crate::error::{Error, Result};

const HUGE_PAGE: usize = 2 << 20;

/// Zeroed, page-aligned bytes for packed weights or an arena.
///
/// Huge pages are several times quicker to touch for the first time, and spare the kernels most of their
/// address translations. Only whole ones are asked for, so that no more is resident than was requested.
#[derive(Debug)]
pub struct Pages {
    map: MmapMut,
    start: usize,
    len: usize,
}

impl Pages {
    /// Maps `len` bytes.
    ///
    /// # Errors
    /// If the system refuses.
    pub fn zeroed(len: usize) -> Result<Self> {
        let slack = if len >= HUGE_PAGE { HUGE_PAGE } else { 0 };
        let map = MmapMut::map_anon(len.saturating_add(slack).max(1)).map_err(|_| Error::OutOfMemory(len))?;
        let start = map.as_ptr().addr().wrapping_neg() % slack.max(1);
        #[cfg(target_os = "linux")]
        if slack > 0 {
            // Only a hint: small pages work too.
            let _ = map.advise_range(memmap2::Advice::HugePage, start, len - len % HUGE_PAGE);
        }
        Ok(Self { map, start, len })
    }

    /// Gives the pages from an offset on back to the system. What they held may become zeros.
    pub fn release_from(&mut self, offset: usize) {
        let start = (self.start + offset).next_multiple_of(64 << 10);
        // A start within a page would be rounded down, to bytes that are still in use.
        if start >= self.map.len() {
            return;
        }
        // SAFETY: nothing borrows the bytes, and an anonymous page can still be read afterwards. It is only a hint.
        #[cfg(unix)]
        let _ = unsafe {
            self.map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, self.map.len() - start)
        };
        #[cfg(not(unix))]
        let _ = start;
    }

    /// Gives small pages to bytes that may be used only here and there, so that the rest is never resident.
    pub fn expect_gaps(&self, bytes: std::ops::Range<usize>) {
        #[cfg(target_os = "linux")]
        let _ = self.map.advise_range(memmap2::Advice::NoHugePage, self.start + bytes.start, bytes.len());
        #[cfg(not(target_os = "linux"))]
        let _ = bytes;
    }
}
impl Deref for Pages {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map[self.start..][..self.len]
    }
}

impl DerefMut for Pages {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.map[self.start..][..self.len]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_before_a_released_part_keep_their_values() {
        for len in [1, 100, 4096, 5000, 65536, 70000, HUGE_PAGE + 100] {
            for kept in [len / 2, len - 1, len] {
                let mut pages = Pages::zeroed(len).unwrap();
                pages.fill(7);
                pages.release_from(kept);
                assert!(pages[..kept].iter().all(|&byte| byte == 7), "{kept} of {len}");
            }
        }
    }
}
