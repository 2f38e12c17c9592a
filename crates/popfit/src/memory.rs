//! All the memory that a model takes, by parts.

use std::fmt;

use host_backend::Footprint;
use serde::{Deserialize, Serialize};

/// All the memory that a model takes with one instance, in bytes. The arena and the weights are exact, and the other
/// parts are estimates from above.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct MemoryUse {
    /// The process's code, stacks and own heap, if [they count](crate::Options::count_process).
    pub process: usize,
    /// The caller's copy of the inputs if the process counts, and what is [reserved](crate::Options::reserve).
    pub buffers: usize,
    /// The program and its prepared steps.
    pub tables: usize,
    /// The arena.
    pub arena: usize,
    /// The weights that stay in memory.
    pub resident_weights: usize,
}

impl MemoryUse {
    /// The sum of the parts.
    pub fn total(&self) -> usize {
        self.parts().iter().fold(0, |total, (_, bytes)| total.saturating_add(*bytes))
    }

    /// Each part, with its name for people.
    pub(crate) fn parts(&self) -> [(&'static str, usize); 5] {
        [
            ("arena", self.arena),
            ("resident weights", self.resident_weights),
            ("program tables", self.tables),
            ("inputs and other buffers", self.buffers),
            ("code and stacks", self.process),
        ]
    }

    pub(crate) fn with(self, Footprint { arena, resident_weights, tables }: Footprint) -> Self {
        Self { arena, resident_weights, tables, ..self }
    }
}

/// Lists the parts that are not empty.
impl fmt::Display for MemoryUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.parts().into_iter().filter(|&(_, bytes)| bytes > 0);
        f.write_str(
            &Vec::from_iter(
                parts.map(|(name, bytes)| {
                    format!("{name} {}", humansize::format_size(bytes, humansize::BINARY))
                }),
            )
            .join(", "),
        )
    }
}
