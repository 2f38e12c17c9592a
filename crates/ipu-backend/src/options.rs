//! What a program is compiled for.

use transforms::Budget;

use crate::{Error, Machine};

/// The most tiles of all IPUs together, and the most memory of each.
const MAX_TILES: usize = 1 << 17;
const MAX_TILE_BYTES: usize = 1 << 30;

/// The IPUs that a program is compiled for, and how it may use them.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// Each IPU.
    pub machine: Machine,
    /// How many there are. The graph is sharded over them.
    pub ipus: usize,
    /// The first axis of every input and output is cut into so many shares, which are computed in turn.
    pub micro_batches: usize,
    /// Whether the IPUs work on different micro-batches at once.
    pub pipeline: bool,
    /// Whether repeated blocks share their code.
    pub outline: bool,
    /// Whether weights may be streamed from remote memory, phase by phase. They are if they do not fit, or if the
    /// ops have execution phases.
    pub phases: bool,
    /// A limit on the data of each tile, weights included.
    pub budget: Budget,
}

impl Options {
    /// One IPU and one batch, with outlining and with the weights on the chip.
    pub fn new(machine: Machine) -> Self {
        Self {
            machine,
            ipus: 1,
            micro_batches: 1,
            pipeline: true,
            outline: true,
            phases: false,
            budget: Budget::FullSpeed,
        }
    }

    pub(crate) fn is_pipelined(&self) -> bool {
        self.pipeline && self.micro_batches > 1 && self.ipus > 1
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let machine = &self.machine;
        let rates = [
            machine.matrix_flops_per_cycle,
            machine.memory_bytes_per_cycle,
            machine.exchange_bytes_per_cycle,
        ];
        let speeds = [machine.clock_hertz, machine.link_bytes_per_second, machine.remote_bytes_per_second];
        let why = if !(1..=MAX_TILES).contains(&machine.tiles.saturating_mul(self.ipus)) {
            format!("the IPUs must have from 1 to {MAX_TILES} tiles in all")
        } else if !(1..=MAX_TILE_BYTES).contains(&machine.tile_bytes) {
            format!("a tile must have from 1 to {MAX_TILE_BYTES} bytes")
        } else if rates.contains(&0) || !speeds.iter().all(|speed| speed.is_finite() && *speed > 0.0) {
            "the machine's speeds must be above zero".into()
        } else if self.micro_batches == 0 {
            "there must be at least one micro-batch".into()
        } else {
            return Ok(());
        };
        Err(Error::BadOptions(why))
    }
}
