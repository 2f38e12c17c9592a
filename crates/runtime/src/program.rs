//! A compiled model as plain data.
//!
//! The names of these types' fields and variants are those in a saved file, as are the kernels' and the ops'.
//! So a new field needs a default, and a renamed one keeps its old name for serde.

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;

use kernels::{Machine, Spec, WeightFormat};
use serde::{Deserialize, Serialize};
use tensor::{AxisSlice, Condition, Variable};

use crate::BufferView;

/// Everything that is needed to run a model, except the bytes of its weights.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Program {
    /// The instruction set, threads and cache that it was planned for. Scratch and packed weights depend on them.
    pub machine: Machine,
    /// The size of the arena.
    pub arena_bytes: usize,
    /// How many of its last bytes hold no value, and may be the scratch of any step in any body. A plan has none. They
    /// are added for a kernel that has come to need more scratch than a saved program gives it.
    pub spare_bytes: usize,
    /// What the caller writes before a run. Their shapes give the run's lengths, unless a step measures those.
    /// A run may overwrite any input that is not also an output.
    pub inputs: Vec<Port>,
    /// What a run leaves in the arena, each in row-major order. Writing an input may overwrite them.
    pub outputs: Vec<Port>,
    /// The outputs that lie in an input's place, and so are that input in the next run.
    pub states: Vec<State>,
    /// The weights that the steps read.
    pub weights: Vec<WeightSegment>,
    /// Describes each op that the caller must supply a [kernel](crate::CustomKernel) for.
    pub custom_ops: Vec<String>,
    /// The steps.
    pub main: Block,
}

/// An input or an output.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Port {
    /// Its name in the model.
    pub name: String,
    /// Its value in the main block.
    pub value: ValueId,
}

/// An output that is carried to the next run as an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct State {
    /// The input's position.
    pub input: usize,
    /// The output's position.
    pub output: usize,
}

/// One weight, in the form that its kernel reads.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WeightSegment {
    /// Its size.
    pub bytes: usize,
    /// How it is packed, if it is. An operand in a packed segment has the strides of the weight before packing.
    pub format: Option<WeightFormat>,
    /// Whether it is meant to stay in memory.
    pub residency: Residency,
}

/// Where a weight segment is kept between the steps that read it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Residency {
    /// In memory.
    #[default]
    Resident,
    /// In memory, though it could be streamed. If room is short, those of the highest rank are streamed first.
    Cached(usize),
    /// In a [store](crate::WeightStore), unless there is more room than was planned. Each step that reads it first copies it to the start of its scratch.
    Streamed,
}

/// Instructions that run in order, in static single assignment form: each value is defined once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Block {
    /// The values, which [`ValueId`] numbers.
    pub values: Vec<Value>,
    /// The steps and the aliases between them.
    pub instructions: Vec<Instruction>,
}

/// The position of a value in its block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ValueId(pub usize);

/// A tensor, and where it lies while it is live.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Value {
    /// Its name, for people. Names need not be unique.
    pub name: String,
    /// Its place.
    pub view: BufferView,
}

/// Defines some values.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "most instructions are steps")]
pub enum Instruction {
    /// Computes values.
    Step(Step),
    /// Names elements that are in place already. It does nothing at run time, and tells the checker what is meant.
    Alias(Alias),
    /// Ends a run whose lengths do not suit the model.
    Require(Requirement),
}

/// What must be true of a run's lengths from here on.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Requirement {
    /// How errors refer to the node that needs it.
    pub label: String,
    /// What it needs.
    pub condition: Condition,
}

/// One call of a kernel or of a reference op, or a whole branch or loop.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Step {
    /// How errors refer to it, such as `Conv node "stem"`.
    pub label: String,
    /// What it does.
    pub action: Action,
    /// What it reads, in the order that its action documents.
    pub inputs: Vec<Operand>,
    /// What it writes.
    pub outputs: Vec<Operand>,
    /// The position of the input that its first output replaces, element for element.
    pub in_place: Option<usize>,
    /// The bytes of the arena that it may use for anything, with [room](crate::staging_bytes) for the weights that it streams.
    pub scratch: Range<usize>,
    /// The weight segments that later steps stream, which the store may start to read as this one begins.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub read_ahead: Vec<usize>,
}

/// What a step reads or writes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Operand {
    /// The value, or `None` for a weight.
    pub value: Option<ValueId>,
    /// The value's elements as the action takes them: perhaps reshaped, transposed or broadcast.
    pub view: BufferView,
}

/// What a step does. Only a kernel takes strided operands; the other actions need row-major ones.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Action {
    /// Runs a tuned kernel, which has one output.
    Kernel(Spec),
    /// Runs the simple loops of an op that has no tuned kernel.
    Reference(reference::Op),
    /// Gathers along the first axis of a weight, by `i64` or `i32` indices. Of a weight that is streamed, it reads only
    /// those rows.
    GatherRows,
    /// Runs the caller's kernel for one of the program's [custom ops](Program::custom_ops).
    Custom(usize),
    /// Runs the first body if the first input, a `bool`, is true, and otherwise the second. The bodies' arguments
    /// are the other inputs, and their results are copied to the outputs unless they lie there already.
    If([Body; 2]),
    /// Runs a loop.
    ///
    /// The first `carried` inputs are copied to the first outputs, which then hold them from trip to trip. The body's
    /// arguments are the trip's number as an `i64`, those outputs, and the other inputs. Its first results must lie
    /// in those outputs again. Each further result is copied to the trip's row of a further output.
    Loop {
        /// How often the body runs. With `None`, it runs while the last carried value, a `bool`, is true.
        trips: Option<usize>,
        /// How many values are carried.
        carried: usize,
        /// One trip.
        body: Body,
    },
}

/// The body of a branch or a loop. It writes only to its step's outputs and scratch.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Body {
    /// The values that are defined when it starts.
    pub arguments: Vec<ValueId>,
    /// Its steps. Their operands are addressed like those of the main block.
    pub block: Block,
    /// One value for each output of its step.
    pub results: Vec<ValueId>,
}

/// Says that a value consists of elements of others, where those lie.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Alias {
    /// The value that it defines.
    pub result: ValueId,
    /// One value, or the parts of a concatenation.
    pub sources: Vec<ValueId>,
    /// Which elements the result stands for.
    pub kind: AliasKind,
}

/// How the elements of an [`Alias`] follow from those of its sources. The result's shape completes the description.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum AliasKind {
    /// The same elements in row-major order.
    Reshape,
    /// The result's axis `i` is the source's axis `axes[i]`.
    Transpose(Vec<usize>),
    /// These indices of each axis.
    Slice(Vec<AxisSlice>),
    /// The first indices of each axis. Where lengths vary, earlier [requirements](Requirement) must show that they exist.
    Truncate,
    /// The source, broadcast by NumPy's rule.
    Broadcast,
    /// The sources side by side along this axis.
    Concat(usize),
}

impl Program {
    /// A program with no ports, weights or steps yet.
    pub fn new(machine: Machine, arena_bytes: usize) -> Self {
        Self {
            machine,
            arena_bytes,
            spare_bytes: 0,
            inputs: Vec::new(),
            outputs: Vec::new(),
            states: Vec::new(),
            weights: Vec::new(),
            custom_ops: Vec::new(),
            main: Block::default(),
        }
    }

    /// The main block, and those of all bodies.
    pub fn blocks(&self) -> Vec<&Block> {
        let (mut blocks, mut next) = (Vec::from([&self.main]), 0);
        while let Some(&block) = blocks.get(next) {
            blocks.extend(block.steps().flat_map(|step| step.action.bodies()).map(|body| &body.block));
            next += 1;
        }
        blocks
    }

    /// The lengths that may differ from run to run, in the order of their keys.
    pub fn variables(&self) -> Vec<&Variable> {
        let values = self.blocks().into_iter().flat_map(|block| &block.values);
        let mut found: Vec<_> = values.flat_map(|value| value.view.shape.variables()).collect();
        found.sort_unstable();
        found.dedup();
        found
    }

    /// Where an input or an output lies.
    ///
    /// # Panics
    /// If the port names no value of the main block, which [`check`](Self::check) rules out.
    pub fn view(&self, port: &Port) -> &BufferView {
        &self.main.values[port.value.0].view
    }
}

impl Block {
    /// Adds a value, which an instruction, an input or an argument must then define.
    pub fn add_value(&mut self, name: impl Into<String>, view: BufferView) -> ValueId {
        self.values.push(Value { name: name.into(), view });
        ValueId(self.values.len() - 1)
    }

    /// One of its values as an operand, with its own shape.
    ///
    /// # Panics
    /// If the block has no such value.
    pub fn operand(&self, value: ValueId) -> Operand {
        Operand { value: Some(value), view: self.values[value.0].view.clone() }
    }

    /// The steps, to be changed.
    pub fn steps_mut(&mut self) -> impl Iterator<Item = &mut Step> {
        self.instructions.iter_mut().filter_map(|instruction| match instruction {
            Instruction::Step(step) => Some(step),
            Instruction::Alias(_) | Instruction::Require(_) => None,
        })
    }

    /// The steps, in order.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.instructions.iter().filter_map(|instruction| match instruction {
            Instruction::Step(step) => Some(step),
            Instruction::Alias(_) | Instruction::Require(_) => None,
        })
    }
}

impl WeightSegment {
    /// So many bytes, which are not packed and stay in memory.
    pub fn plain(bytes: usize) -> Self {
        Self { bytes, format: None, residency: Residency::Resident }
    }
}

impl Step {
    /// A step that needs no scratch and overwrites no input.
    pub fn new(
        label: impl Into<String>,
        action: Action,
        inputs: Vec<Operand>,
        outputs: Vec<Operand>,
    ) -> Self {
        Self {
            label: label.into(),
            action,
            inputs,
            outputs,
            in_place: None,
            scratch: 0..0,
            read_ahead: Vec::new(),
        }
    }
}

impl Action {
    /// The two bodies of a branch, or the one of a loop.
    pub fn bodies(&self) -> &[Body] {
        match self {
            Self::If(bodies) => bodies,
            Self::Loop { body, .. } => core::slice::from_ref(body),
            _ => &[],
        }
    }
}
