//! How much memory a program uses on its tiles.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use crate::Machine;

/// The memory that a program needs on one tile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TileUse {
    /// Its variables as they are packed, weights and exchange buffers included. They start at address zero.
    pub data_bytes: usize,
    /// The weights among them that stay on the tile.
    pub weight_bytes: usize,
    /// The most that is alive at one step. The data exceeds it only by the gaps between variables.
    pub live_bytes: usize,
    /// The allowance for code.
    pub code_bytes: usize,
}

/// The fullest tile, at the step where most is alive on it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Peak {
    /// The IPU.
    pub ipu: usize,
    /// The tile, counted on that IPU.
    pub tile: usize,
    /// The step, for people.
    pub step: String,
    /// The weights that stay on the tile.
    pub weight_bytes: usize,
    /// Its allowance for code.
    pub code_bytes: usize,
    /// The name and bytes of everything that is alive there, the largest first.
    pub variables: Vec<(String, usize)>,
}

impl Peak {
    pub(crate) fn new(
        machine: &Machine,
        tile: usize,
        step: String,
        mut variables: Vec<(String, usize)>,
    ) -> Self {
        variables.sort_by_key(|&(_, bytes)| Reverse(bytes));
        Self { ipu: tile / machine.tiles, tile: tile % machine.tiles, step, variables, ..Self::default() }
    }
}

impl fmt::Display for Peak {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LISTED: usize = 4;
        let Self { ipu, tile, step, weight_bytes, code_bytes, variables } = self;
        write!(f, "on tile {tile} of IPU {ipu}, at {step}")?;
        if weight_bytes + code_bytes > 0 {
            write!(f, ". Weights take {weight_bytes} there and code {code_bytes}")?;
        }
        let largest = variables.iter().take(LISTED).map(|(name, bytes)| format!("{name:?} ({bytes})"));
        write!(f, "; the largest tensors are {}", largest.collect::<Vec<_>>().join(", "))
    }
}

/// A tensor that is alive on tiles that overflow, when they are fullest.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Culprit {
    /// Its name.
    pub name: String,
    /// On how many of those tiles.
    pub tiles: usize,
    /// Its bytes on all of them.
    pub bytes: usize,
}

impl Culprit {
    /// The largest first.
    pub(crate) fn among(peaks: impl Iterator<Item = Peak>) -> Vec<Self> {
        let mut totals = BTreeMap::<String, (Self, Option<usize>)>::new();
        for (number, peak) in peaks.enumerate() {
            for (name, bytes) in peak.variables {
                // Several variables of a tile may have one name.
                let (own, last_seen) = totals.entry(name).or_default();
                own.tiles += usize::from(last_seen.replace(number) != Some(number));
                own.bytes += bytes;
            }
        }
        let mut culprits = Vec::from_iter(totals.into_iter().map(|(name, (own, _))| Self { name, ..own }));
        culprits.sort_by_key(|own| Reverse(own.bytes));
        culprits
    }
}
