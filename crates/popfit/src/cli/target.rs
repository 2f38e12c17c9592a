//! The options that choose a target.

use crate::ipu::{Machine, Options};
use crate::text::parse_size;
use anyhow::{Result, ensure};

use crate::cli::parse::Choice;

const HEADING: &str = "Options for an IPU";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Target {
    Host,
    Mcu,
    IpuMk1,
    IpuMk2,
    IpuBow,
}

#[derive(clap::Args)]
pub(crate) struct TargetArgs {
    /// What to compile for. A microcontroller's program runs here too. IPUs are simulated, and their cycles are estimates [default: host]
    #[arg(long, value_parser = Choice::<Target>::new())]
    target: Option<Target>,
    #[command(flatten)]
    ipu: Option<IpuArgs>,
}

#[derive(Default, clap::Args)]
#[group(requires = "target")]
struct IpuArgs {
    /// How many IPUs to shard the model over [default: 1]
    #[arg(long, help_heading = HEADING, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    ipus: Option<u32>,
    /// The tiles of each IPU [default: the target's]
    #[arg(long, help_heading = HEADING, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    tiles: Option<u32>,
    /// The memory of each tile, such as 64KiB [default: the target's]
    #[arg(long, help_heading = HEADING, value_name = "SIZE", value_parser = parse_size)]
    tile_bytes: Option<usize>,
    /// Cut the inputs' first axis into N shares, which are pipelined [default: 1]
    #[arg(long, help_heading = HEADING, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    micro_batches: Option<u32>,
    /// Take each micro-batch through all the IPUs before the next starts
    #[arg(long, help_heading = HEADING)]
    no_pipeline: bool,
    /// Give repeated blocks code of their own, instead of calling one copy
    #[arg(long, help_heading = HEADING)]
    no_outline: bool,
    /// Allow weights to be streamed from remote memory, phase by phase
    #[arg(long, help_heading = HEADING)]
    phases: bool,
}

impl TargetArgs {
    pub(crate) fn is_given(&self) -> bool {
        self.target.is_some()
    }

    pub(crate) fn is_host(&self) -> bool {
        self.target.is_none_or(|target| target == Target::Host)
    }

    pub(crate) fn is_mcu(&self) -> bool {
        self.target == Some(Target::Mcu)
    }

    /// `None` unless it is an IPU.
    pub(crate) fn ipu_options(&self) -> Result<Option<Options>> {
        let mut machine = match self.target {
            None | Some(Target::Host | Target::Mcu) => {
                ensure!(self.ipu.is_none(), "the options for an IPU need an IPU as --target");
                return Ok(None);
            }
            Some(Target::IpuMk1) => Machine::MK1,
            Some(Target::IpuMk2) => Machine::MK2,
            Some(Target::IpuBow) => Machine::BOW,
        };
        let defaults = IpuArgs::default();
        let given = self.ipu.as_ref().unwrap_or(&defaults);
        machine.tiles = given.tiles.map_or(machine.tiles, |tiles| tiles as usize);
        machine.tile_bytes = given.tile_bytes.unwrap_or(machine.tile_bytes);
        let mut options = Options::new(machine);
        options.ipus = given.ipus.unwrap_or(1) as usize;
        options.micro_batches = given.micro_batches.unwrap_or(1) as usize;
        (options.pipeline, options.outline, options.phases) =
            (!given.no_pipeline, !given.no_outline, given.phases);
        Ok(Some(options))
    }
}
