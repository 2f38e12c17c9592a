//! The bounds on a search. They count work rather than time, so that the same input gives the same plan.

/// The most steps in any chain.
pub(super) const MAX_CHAIN_STEPS: usize = 48;

/// How widely rewrites are looked for.
#[derive(Clone, Copy, Debug)]
pub(super) struct SearchLimits {
    pub(super) max_chain_steps: usize,
    /// The numbers of tiles to try.
    pub(super) tile_counts: &'static [usize],
    /// A step at which no more bytes than this are live is no reason to split.
    pub(super) floor: usize,
    /// The most time that the rewrites may add.
    pub(super) max_cycles: u64,
    /// The most steps that may be tiled, summed over every chain that is tried. A repeat of a chain is free.
    pub(super) work: usize,
}
