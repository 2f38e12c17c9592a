//! Bytes for flash, each run of which is held once.

use rustc_hash::FxHashMap;

/// It starts at a multiple of 8.
#[derive(Clone, Debug, Default)]
pub(crate) struct Flash {
    words: Vec<u64>,
    len: usize,
    known: FxHashMap<Vec<u8>, usize>,
}

impl Flash {
    /// Gives the offset, which is a multiple of the alignment.
    pub(crate) fn add(&mut self, bytes: &[u8], alignment: usize) -> usize {
        if let Some(&offset) = self.known.get(bytes).filter(|offset| offset.is_multiple_of(alignment)) {
            return offset;
        }
        let offset = self.len.next_multiple_of(alignment);
        self.len = offset + bytes.len();
        self.words.resize(self.len.div_ceil(8), 0);
        bytemuck::cast_slice_mut(&mut self.words)[offset..self.len].copy_from_slice(bytes);
        self.known.insert(bytes.into(), offset);
        offset
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len]
    }

    /// Without what only adding needs.
    pub(crate) fn finished(self) -> Self {
        Self { known: FxHashMap::default(), ..self }
    }
}
