//! The part of one allocation that a tensor views.

use std::sync::{Arc, OnceLock};

use ir_core::TensorId;
use regions::{Region, RegionMap};

/// The elements of one allocation that a tensor views.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    allocation: TensorId,
    map: RegionMap,
    region: Region,
}

impl Origin {
    pub(crate) fn new(allocation: TensorId, map: RegionMap) -> Self {
        Self { allocation, region: map.domain(), map }
    }

    /// The tensor that the memory was allocated for. If that tensor is partly a view, as a pad may
    /// be, the allocation is only the rest of it.
    pub fn allocation(&self) -> TensorId {
        self.allocation
    }

    /// From the elements of the allocation to those of the tensor.
    pub fn map(&self) -> &RegionMap {
        &self.map
    }

    /// The elements of the allocation that are viewed.
    pub fn region(&self) -> &Region {
        &self.region
    }
}

/// The cached origins of a tensor. If it is visited, so is every tensor that it views.
#[derive(Clone, Debug, Default)]
pub(crate) struct OriginCache {
    pub(crate) visited: OnceLock<()>,
    pub(crate) origins: OnceLock<Arc<[Origin]>>,
}

impl OriginCache {
    pub(crate) fn is_visited(&self) -> bool {
        self.visited.get().is_some()
    }
}
