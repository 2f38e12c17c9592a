//! The options of sharding.

use std::collections::BTreeMap;

use ir_core::OpId;

/// How a graph is spread over devices.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sharding {
    /// How many devices there are.
    pub devices: u32,
    /// Whether the stages will run at once, each on a micro-batch of its own.
    pub pipelined: bool,
    /// What each op costs, if that is to be balanced. Otherwise the weights are.
    pub cycles: Option<BTreeMap<OpId, u64>>,
    /// The most bytes of weights that balancing the cycles may put on a device.
    pub weight_limit: usize,
    /// How fast a tensor is copied between devices.
    pub link_bytes_per_cycle: u64,
}

impl Sharding {
    /// Equal shares of the weights on so many devices, with no pipeline.
    pub fn new(devices: u32) -> Self {
        Self { devices, pipelined: false, cycles: None, weight_limit: usize::MAX, link_bytes_per_cycle: 1 }
    }
}
