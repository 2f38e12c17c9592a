//! The reason for a dead end.

/// What a nogood assumes of one item.
#[derive(Clone, Copy, Debug)]
pub(super) struct Assumption {
    pub item: usize,
    /// Its offset is at least this.
    pub at_least: i64,
    /// It lies above an item that does not nest in it.
    pub waits: bool,
}

/// Unplaced items that cannot be packed under these assumptions, even with all other items gone.
#[derive(Clone)]
pub(super) struct Nogood {
    assumptions: Vec<Assumption>,
    /// For each item, its index in `assumptions`.
    slots: Vec<Option<u32>>,
}

impl Nogood {
    pub(super) fn new(items: usize) -> Self {
        Self { assumptions: Vec::new(), slots: vec![None; items] }
    }

    pub(super) fn assumptions(&self) -> &[Assumption] {
        &self.assumptions
    }

    pub(super) fn get(&mut self, item: usize) -> Option<&mut Assumption> {
        self.slots[item].map(|slot| &mut self.assumptions[slot as usize])
    }

    /// The assumption about `item`, if it is that the offset is above `offset`.
    pub(super) fn beyond(&mut self, item: usize, offset: i64) -> Option<&mut Assumption> {
        self.get(item).filter(|assumption| assumption.at_least > offset)
    }

    pub(super) fn assume(&mut self, item: usize, at_least: i64) -> &mut Assumption {
        let slot = *self.slots[item].get_or_insert_with(|| {
            self.assumptions.push(Assumption { item, at_least, waits: false });
            self.assumptions.len() as u32 - 1
        });
        let assumption = &mut self.assumptions[slot as usize];
        assumption.at_least = assumption.at_least.max(at_least);
        assumption
    }

    /// Empties it.
    pub(super) fn drain(&mut self) -> impl Iterator<Item = Assumption> {
        self.assumptions.iter().for_each(|assumption| self.slots[assumption.item] = None);
        self.assumptions.drain(..)
    }
}
