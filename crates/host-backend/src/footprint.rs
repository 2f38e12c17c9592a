//! All the memory that a plan takes.

/// All the memory that a plan takes, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// The arena. Under a limit it has room for the weights that each step streams.
    pub arena: usize,
    /// The weights that stay in memory.
    pub resident_weights: usize,
    /// An estimate for [the program and its prepared steps](runtime::Program::table_bytes).
    pub tables: usize,
}

impl Footprint {
    /// Their sum.
    pub fn total(&self) -> usize {
        self.arena.saturating_add(self.resident_weights).saturating_add(self.tables)
    }
}
