//! The result of packing, and the state of a packing under way.

/// How far the packer has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The height of the best packing so far.
    pub height: u64,
    /// No packing is lower than this.
    pub lower_bound: u64,
    /// The work done, in the units of [`Options::work_limit`](super::Options::work_limit).
    pub work: u64,
}

/// A legal offset for every buffer, and what is known of how good that is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packing {
    pub(super) offsets: Vec<u64>,
    pub(super) capacity: Option<u64>,
    pub(super) progress: Progress,
}

impl Packing {
    /// The offsets, in the order of the buffers.
    pub fn offsets(&self) -> &[u64] {
        &self.offsets
    }

    /// The largest `offset + size`.
    pub fn height(&self) -> u64 {
        self.progress.height
    }

    /// No packing is lower than this: the most bytes live at one time, or more if that is proven.
    pub fn lower_bound(&self) -> u64 {
        self.progress.lower_bound
    }

    /// Whether it is proven that no packing is lower.
    pub fn is_optimal(&self) -> bool {
        self.height() == self.lower_bound()
    }

    /// Whether the height is within the capacity, if one was given.
    pub fn fits(&self) -> bool {
        self.capacity.is_none_or(|capacity| self.height() <= capacity)
    }

    /// Whether it is proven that no packing is within the capacity.
    pub fn cannot_fit(&self) -> bool {
        self.capacity.is_some_and(|capacity| self.lower_bound() > capacity)
    }

    /// The work done, in the units of [`Options::work_limit`](super::Options::work_limit).
    pub fn work(&self) -> u64 {
        self.progress.work
    }
}
