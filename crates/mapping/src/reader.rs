//! Reading through a mapped file without keeping it resident.

use bytes::{Buf, Bytes};

use crate::file::Mapping;

/// How far a reader goes before it drops the pages behind it.
const STRIDE: usize = 1 << 20;

struct Reader {
    mapping: Mapping,
    rest: Bytes,
    /// The pages before this offset have been dropped.
    evicted: usize,
}

impl Mapping {
    /// Its bytes for a decoder. Slices that are taken from it are not copied.
    pub fn reader(&self) -> impl Buf + use<> {
        Reader { mapping: self.clone(), rest: self.bytes(), evicted: 0 }
    }
}

impl Reader {
    fn evict_behind(&mut self) {
        let (whole, at) = (self.mapping.as_ref(), self.mapping.as_ref().len() - self.rest.len());
        if at - self.evicted >= STRIDE {
            self.mapping.evict(&whole[std::mem::replace(&mut self.evicted, at)..at]);
        }
    }
}

impl Buf for Reader {
    fn remaining(&self) -> usize {
        self.rest.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.rest
    }

    fn advance(&mut self, count: usize) {
        self.rest.advance(count);
        self.evict_behind();
    }

    fn copy_to_bytes(&mut self, len: usize) -> Bytes {
        let taken = self.rest.split_to(len);
        self.evict_behind();
        taken
    }
}
