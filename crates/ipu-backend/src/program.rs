//! A compiled program, as plain data.
//!
//! Its parts refer to each other by their numbers in the [`Program`]'s lists. Tiles are numbered through all the
//! IPUs, so tile `t` is on IPU `t / machine.tiles`.

use ir_core::{Data, Layout, TensorType};
use ops::Op;
use smallvec::SmallVec;
use transforms::FitReport;

use crate::{Cycles, Grid, Loop, Options, Peak, TileUse};

/// What each tile of some IPUs holds, runs and sends.
///
/// Stage `s` works on micro-batch `t - s` at tick `t`. In each tick the stages that have work run their bodies, and
/// then they all hand over. Without a pipeline there is one stage, which may use every IPU in turn.
#[derive(Clone, Debug)]
pub struct Program {
    pub(crate) options: Options,
    pub(crate) inputs: Vec<(String, TensorType)>,
    pub(crate) outputs: Vec<(String, TensorType)>,
    pub(crate) stages: Vec<Stage>,
    pub(crate) update: Option<Update>,
    pub(crate) functions: Vec<Vec<Action>>,
    pub(crate) steps: Vec<Step>,
    pub(crate) variables: Vec<Variable>,
    pub(crate) codelets: Vec<Codelet>,
    pub(crate) nests: Vec<Vec<Loop>>,
    pub(crate) tiles: Vec<TileUse>,
    pub(crate) peak: Peak,
    pub(crate) fit_report: FitReport,
}

/// One stage of a pipeline.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stage {
    /// What it does with one micro-batch.
    pub body: Vec<Action>,
    /// The step that copies its results to the next stage.
    pub handover: Option<usize>,
}

/// One line of a stage or a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Runs this step.
    Step(usize),
    /// Runs the steps of this function. Its addresses are fixed, so other steps copy its arguments and results.
    Call(usize),
    /// Runs one of some steps, each of which writes or reads an entry of a [stash](Contents::Stash): for micro-batch
    /// `b`, step `first + b % len`.
    #[non_exhaustive]
    Ring {
        /// The first of them.
        first: usize,
        /// How many there are.
        len: usize,
    },
    /// Runs one of two functions.
    #[non_exhaustive]
    If {
        /// The step that tells all tiles the condition.
        test: usize,
        /// The function for true, and that for false.
        branches: [usize; 2],
    },
    /// Runs a function a fixed number of times.
    #[non_exhaustive]
    Repeat {
        /// How often.
        trips: usize,
        /// The function.
        body: usize,
    },
    /// Runs a function for as long as a condition holds.
    #[non_exhaustive]
    While {
        /// The step that tells all tiles the condition, before each trip.
        test: usize,
        /// The function.
        body: usize,
    },
}

/// A superstep: the tiles sync, exchange and compute. Any of its lists may be empty.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Step {
    /// The name of the model's node that it comes from.
    pub node: String,
    /// What it does, such as `MatMul`.
    pub op: String,
    /// The IPU that does it, or that receives.
    pub ipu: usize,
    /// The variables that are filled from the host or from remote memory, or that a loop is about to fill row by row.
    pub(crate) fills: Vec<usize>,
    /// What moves between tiles.
    pub(crate) messages: Vec<Message>,
    /// What is computed, by at most one vertex on each tile.
    pub(crate) vertices: Vec<Vertex>,
    /// An estimate of how long it takes.
    pub cycles: Cycles,
}

/// Memory on some tiles.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Variable {
    /// The name of the tensor that it holds, or of the node that it serves.
    pub name: String,
    /// Where its bytes come from.
    pub contents: Contents,
    /// The bytes of each element.
    pub element_bytes: usize,
    /// Which elements each share holds. A [buffer](Contents::Buffer) has none.
    pub grid: Option<Grid>,
    /// Its memory on each of its tiles, in the order of the grid's cells.
    pub shares: Vec<Share>,
}

/// Where a variable's bytes come from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Contents {
    /// A step fills it from the host, with a micro-batch of the input of this number.
    Input(usize),
    /// It is written before the first run, with the elements that lie so in this value. Only training changes it.
    Weight(Data, Layout),
    /// A step fills it from remote memory, likewise.
    Streamed(Data, Layout),
    /// It is a tensor that vertices compute or messages bring.
    Tensor,
    /// It is one entry of a ring, in which a tensor waits for a later stage of its micro-batch.
    Stash,
    /// It is where the vertices of one step receive an operand, or their scratch.
    Buffer,
}

/// A variable's memory on one tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Share {
    /// The tile.
    pub tile: u32,
    /// Where it starts there: a multiple of 8.
    pub address: usize,
    /// How long it is.
    pub bytes: usize,
}

/// One share of one variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    /// The variable.
    pub(crate) variable: u32,
    /// Which of its shares.
    pub(crate) share: u32,
}

/// Strided elements of one share, and where they belong in a message or an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Block {
    /// The share.
    pub(crate) place: Place,
    /// The position of the first element in it.
    pub(crate) from: usize,
    /// Where that element belongs.
    pub(crate) to: usize,
    /// Which of the program's nests leads to the others.
    pub(crate) nest: u32,
}

/// Elements that some tiles send once, and that every recipient gets whole.
#[derive(Clone, Debug)]
pub(crate) struct Message {
    /// Its length.
    pub(crate) bytes: usize,
    /// Its parts, which cover it once.
    pub(crate) blocks: Vec<Block>,
    /// Who gets it.
    pub(crate) to: Recipients,
}

/// Who gets a message.
#[derive(Clone, Debug)]
pub(crate) enum Recipients {
    /// It fills each of these shares.
    Tiles(Vec<Place>),
    /// The host, as a micro-batch of the output of this number.
    Output(usize),
    /// The control program of every tile, as the condition of a branch or a loop.
    Control,
}

/// A codelet run on one tile, on that tile's memory.
#[derive(Clone, Debug)]
pub(crate) struct Vertex {
    /// The tile.
    pub(crate) tile: u32,
    /// The codelet.
    pub(crate) codelet: u32,
    /// Where it reads each input. One that is empty is nowhere.
    pub(crate) inputs: SmallVec<[Option<Block>; 2]>,
    /// The share that each output fills, and last that of the scratch, if the codelet needs any.
    pub(crate) outputs: SmallVec<[Place; 2]>,
}

/// Code for operands of fixed types.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Codelet {
    /// What it computes.
    pub(crate) work: Work,
    /// The types of its inputs.
    pub(crate) inputs: Vec<TensorType>,
    /// The types of its outputs. Partial sums of half-precision products are `f32`.
    pub(crate) outputs: Vec<TensorType>,
}

/// What a codelet computes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Work {
    /// An op.
    Op(Op),
    /// A [`Gather`](ops::Gather) from a part of its table. An index that lies in another part gives zeros.
    Lookup {
        /// The axis that is indexed.
        axis: usize,
        /// Where the part starts on it.
        start: usize,
        /// The length of the whole axis.
        len: usize,
        /// Whether each index names one element, as for [`GatherElements`](ops::GatherElements), and not a slice.
        by_element: bool,
    },
    /// A scatter of slices into a part of its tensor. The updates of other parts are left out.
    Scatter {
        /// The op.
        op: Op,
        /// For each axis that is indexed, the part's range on it and the length of the whole axis.
        indexed: Vec<(std::ops::Range<usize>, usize)>,
    },
    /// Writes a trip's result into its row of a part of a stack, if the part has that row. The other rows stay.
    Stack {
        /// The part's first row.
        start: usize,
    },
}

impl Program {
    /// What it was compiled for.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The name and type of each input, with all its micro-batches.
    pub fn inputs(&self) -> &[(String, TensorType)] {
        &self.inputs
    }

    /// The name and type of each output, with all its micro-batches.
    pub fn outputs(&self) -> &[(String, TensorType)] {
        &self.outputs
    }

    /// Its stages.
    pub fn stages(&self) -> &[Stage] {
        &self.stages
    }

    /// What changes its weights, if it trains.
    pub fn update(&self) -> Option<&Update> {
        self.update.as_ref()
    }

    pub(crate) fn update_steps(&self) -> impl Iterator<Item = usize> {
        self.update.iter().flat_map(|update| &update.steps).copied()
    }

    /// The outlined functions, and the bodies of branches and loops.
    pub fn functions(&self) -> &[Vec<Action>] {
        &self.functions
    }

    /// Its distinct steps: those of a function are here once, however often it is called.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// Its variables.
    pub fn variables(&self) -> &[Variable] {
        &self.variables
    }

    /// The memory that it needs on each tile.
    pub fn tiles(&self) -> &[TileUse] {
        &self.tiles
    }

    /// The most data on any tile.
    pub fn max_tile_bytes(&self) -> usize {
        self.tiles.iter().map(|tile| tile.data_bytes).max().unwrap_or(0)
    }

    /// The fullest tile, and what fills it.
    pub fn peak(&self) -> &Peak {
        &self.peak
    }

    /// What was rewritten to make it fit. Its sizes are those of all the tiles together.
    pub fn fit_report(&self) -> &FitReport {
        &self.fit_report
    }

    /// The bytes of weights that each micro-batch loads from remote memory.
    pub fn streamed_bytes(&self) -> usize {
        self.variables.iter().map(Variable::streamed_bytes).sum()
    }

    /// For each tick, the stages that have a micro-batch.
    pub(crate) fn ticks(&self) -> impl Iterator<Item = std::ops::Range<usize>> + use<> {
        let (stages, batches) = (self.stages.len(), self.options.micro_batches);
        (1..batches + stages).map(move |ticks| ticks.saturating_sub(batches)..ticks.min(stages))
    }

    pub(crate) fn share(&self, place: Place) -> Share {
        self.variables[place.variable as usize].shares[place.share as usize]
    }

    pub(crate) fn element_bytes(&self, block: &Block) -> usize {
        self.variables[block.place.variable as usize].element_bytes
    }
}

impl Step {
    /// The tiles that compute in it.
    pub fn tiles(&self) -> impl ExactSizeIterator<Item = u32> {
        self.vertices.iter().map(|vertex| vertex.tile)
    }

    /// How messages refer to it.
    pub(crate) fn describe(&self) -> String {
        format!("{} node {:?}", self.op, self.node)
    }
}

impl Variable {
    pub(crate) fn streamed_bytes(&self) -> usize {
        let shares = self.shares.iter().filter(|_| matches!(self.contents, Contents::Streamed(..)));
        shares.map(|share| share.bytes).sum()
    }
}

impl Message {
    /// The shares that it fills.
    pub(crate) fn places(&self) -> &[Place] {
        match &self.to {
            Recipients::Tiles(places) => places,
            Recipients::Output(_) | Recipients::Control => &[],
        }
    }
}

impl Codelet {
    /// Whether it writes only a part of its output.
    pub(crate) fn updates_output(&self) -> bool {
        matches!(self.work, Work::Stack { .. })
    }

    /// The bytes of all its operands.
    pub(crate) fn bytes(&self) -> usize {
        self.inputs.iter().chain(&self.outputs).fold(0, |sum, ty| sum.saturating_add(ty.byte_len()))
    }
}

/// The part of a program that changes its weights.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Update {
    /// Its steps, which end by setting the sums to zero.
    pub steps: Vec<usize>,
    /// The tensors that it trains.
    pub tensors: Vec<Trained>,
    /// How many classes there are, if the labels are class numbers.
    pub classes: Option<usize>,
    /// The variables that the host puts the optimiser's rates in.
    pub(crate) rates: Vec<usize>,
}

/// A tensor that is trained where it lies on the tiles.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trained {
    /// Its name.
    pub name: String,
    /// Its first value.
    pub initial: Data,
    /// Itself, each of its moments, and the sum of its gradients.
    pub(crate) parts: Vec<Part>,
}

#[derive(Clone, Debug)]
pub(crate) struct Part {
    /// A weight has one on each IPU that reads it.
    pub(crate) variables: Vec<usize>,
    /// What brings it to the host.
    pub(crate) download: Message,
}
