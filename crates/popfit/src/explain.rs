//! A plan in the model's own names.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use host_backend::{Plan, PlannedWeight};
use ir_core::TensorType;
use ops::{Function, Signature};
use runtime::Residency;
use serde::{Deserialize, Serialize};
use transforms::{FitReport, LiveSegment, PassLog, PassRecord};

use crate::MemoryUse;
use crate::simulated::Simulated;

/// A model's steps, and where its memory goes.
///
/// Time is counted in program points. Point 0 is before the first step, step `i` runs at point `i + 1`, and one more
/// point follows the last step.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Explanation {
    /// The memory that each instance needs.
    pub arena_bytes: usize,
    /// The size of the weights, resident or streamed.
    pub weight_bytes: usize,
    /// All the memory that it takes. Empty for an IPU.
    pub memory: MemoryUse,
    /// The limit that this keeps to, if there is one.
    pub memory_limit: Option<usize>,
    /// What a saved program streams under a limit that it was not compiled for. The lists of weights are still as compiled.
    #[serde(skip)]
    pub(crate) streamed_under_other_limit: Option<usize>,
    /// The weights by the op that reads them and by their type, the largest first.
    pub weights_by_kind: Vec<WeightGroup>,
    /// The weights by the node that reads them, the largest first. Nodes whose names differ only in numbers are one group.
    pub weights_by_layer: Vec<WeightGroup>,
    /// What it was planned for: the size of the arena depends on it. `None` for an IPU.
    pub machine: Option<kernels::Machine>,
    /// The bytes that are live at each point.
    pub live_bytes: Vec<usize>,
    /// The most bytes that are live at one point. The arena exceeds it only by the gaps between buffers.
    pub peak_live_bytes: usize,
    /// The first point at which that many are live.
    pub peak_point: usize,
    /// The steps, in order.
    pub steps: Vec<StepInfo>,
    /// What lies where in the arena, and when.
    pub buffers: Vec<BufferInfo>,
    /// What was rewritten to make the arena smaller.
    pub fit_report: FitReport,
    /// What each pass of the compiler did. A saved program has none.
    #[serde(skip)]
    pub passes: Vec<PassRecord>,
    /// For an [IPU](crate::Options::ipu), the program. The arena then holds only the inputs and outputs, and there
    /// are no other steps or buffers than the program's.
    #[serde(skip)]
    pub ipu: Option<Arc<ipu_backend::Program>>,
    /// For a [microcontroller](crate::Options::mcu), the program. Each of the steps and buffers is then about one row of a tensor.
    #[serde(skip)]
    pub mcu: Option<Arc<mcu_backend::Program>>,
}

/// Some weights that are alike.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WeightGroup {
    /// What they have in common, such as `MatMul f32` or `/layer.*/query/MatMul`.
    pub name: String,
    /// How many nodes read them.
    pub nodes: usize,
    /// How much of them stays in memory.
    pub resident_bytes: usize,
    /// How much of them is streamed.
    pub streamed_bytes: usize,
}

/// One call of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StepInfo {
    /// The name of the model's node that it mainly comes from.
    pub node: String,
    /// The ops that it does, such as `Conv+Add+Relu`.
    pub op: String,
    /// The type of its result.
    pub result: TensorType,
    /// The name of its kernel, or `reference` if it has none.
    pub method: Cow<'static, str>,
    /// About how many arithmetic operations it takes by the textbook method.
    pub flops: u64,
}

/// A buffer of the arena, or a step's scratch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BufferInfo {
    /// Where it lies.
    pub bytes: Range<usize>,
    /// The program points at which it is live.
    pub live_range: Range<usize>,
    /// Which of those bytes are live when. It is not all of them while the buffer is written or read tile by tile.
    pub segments: Vec<LiveSegment>,
    /// What it holds, side by side or in turn. Nothing, if it is a step's scratch.
    pub tensors: Vec<TensorInfo>,
    /// Why the first of them needed memory of its own, for people. `None` for an input or scratch.
    pub reason: Option<String>,
}

/// An input, or the result of a step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TensorInfo {
    /// Its name in the model.
    pub name: String,
    /// Its type.
    pub ty: TensorType,
    /// The point at which it is defined.
    pub made: usize,
}

impl Explanation {
    pub(crate) fn new(plan: &Plan, memory: MemoryUse, memory_limit: Option<usize>, log: &PassLog) -> Self {
        let graph = plan.graph();
        let steps = plan.steps().map(|step| {
            let node = &graph[step.op];
            let result = graph[node.outputs()[0]].ty().clone();
            StepInfo {
                node: node.name().into(),
                op: node.op().name().into(),
                result,
                method: step.method.into(),
                flops: Signature::of(graph, step.op).map_or(0, |signature| node.op().flops(&signature)),
            }
        });
        let buffers = plan.buffers().into_iter().map(|buffer| {
            let tensors = buffer.tensors.iter().map(|&(made, id)| TensorInfo {
                name: graph[id].name().into(),
                ty: graph[id].ty().clone(),
                made,
            });
            BufferInfo {
                bytes: buffer.bytes,
                live_range: buffer.live_range,
                segments: buffer.segments,
                tensors: tensors.collect(),
                reason: buffer.reason,
            }
        });
        let peak = plan.live_bytes().iter().copied().enumerate().rev().max_by_key(|&(_, bytes)| bytes);
        let (peak_point, peak_live_bytes) = peak.unwrap_or_default();
        Self {
            streamed_under_other_limit: None,
            arena_bytes: plan.arena_bytes(),
            weight_bytes: plan.weight_bytes(),
            memory,
            memory_limit,
            weights_by_kind: groups(plan, kind),
            weights_by_layer: groups(plan, |weight| pattern(weight.node)),
            machine: Some(plan.program().machine.clone()),
            live_bytes: plan.live_bytes().to_vec(),
            peak_live_bytes,
            peak_point,
            steps: steps.collect(),
            buffers: buffers.collect(),
            fit_report: plan.fit_report().clone(),
            passes: log.records().to_vec(),
            ipu: None,
            mcu: None,
        }
    }

    /// How much of the weights is streamed.
    pub fn streamed_weight_bytes(&self) -> usize {
        let planned = self
            .weights_by_kind
            .iter()
            .fold(0, |total: usize, group| total.saturating_add(group.streamed_bytes));
        self.streamed_under_other_limit.unwrap_or(planned)
    }

    pub(crate) fn of_mcu(program: &Arc<mcu_backend::Program>, log: &PassLog) -> Self {
        let mut shares = vec![0; program.layers().len()];
        program.steps().iter().for_each(|step| shares[step.layer] += 1);
        let steps = program.steps().iter().map(|step| {
            let mcu_backend::Layer { node, op, result, flops, .. } = program.layers()[step.layer].clone();
            StepInfo {
                node,
                op,
                result,
                method: program.kernel_name(step).into(),
                flops: flops / shares[step.layer],
            }
        });
        let buffers = program.buffers().iter().cloned().map(
            |mcu_backend::Buffer { bytes, live_range, tensor, .. }| {
                let tensors =
                    Vec::from_iter(tensor.map(|(name, ty)| TensorInfo { name, ty, made: live_range.start }));
                BufferInfo {
                    segments: vec![LiveSegment::new(bytes.clone(), live_range.clone())],
                    bytes,
                    live_range,
                    tensors,
                    reason: None,
                }
            },
        );
        let (buffers, live_bytes) = (buffers.collect(), program.live_bytes());
        let (peak_point, peak_live_bytes) =
            live_bytes.iter().copied().enumerate().rev().max_by_key(|&(_, bytes)| bytes).unwrap_or_default();
        Self {
            arena_bytes: program.arena_bytes(),
            weight_bytes: program.weight_bytes(),
            live_bytes,
            peak_live_bytes,
            peak_point,
            steps: steps.collect(),
            buffers,
            passes: log.records().to_vec(),
            mcu: Some(Arc::clone(program)),
            ..Self::default()
        }
    }

    pub(crate) fn simulated(model: &Simulated, log: &PassLog) -> Self {
        Self {
            arena_bytes: model.arena_bytes,
            weight_bytes: model.weight_bytes(),
            peak_live_bytes: model.arena_bytes,
            passes: log.records().to_vec(),
            fit_report: model.program.fit_report().clone(),
            ipu: Some(Arc::clone(&model.program)),
            ..Self::default()
        }
    }
}

fn kind(weight: &PlannedWeight<'_>) -> String {
    let anchor = weight.op.split('+').find(|op| !Function::NAMES.contains(op));
    format!("{} {}", anchor.unwrap_or("elementwise"), weight.dtype)
}

/// A name with a star for each number in it.
fn pattern(name: &str) -> String {
    let mut letters: Vec<_> = name.chars().map(|c| if c.is_ascii_digit() { '*' } else { c }).collect();
    letters.dedup_by(|a, b| (*a, *b) == ('*', '*'));
    letters.into_iter().collect()
}

/// A group of one node keeps that node's name, if its own comes from it.
fn groups(plan: &Plan, name: impl Fn(&PlannedWeight<'_>) -> String) -> Vec<WeightGroup> {
    let mut groups = BTreeMap::<String, (BTreeSet<&str>, [usize; 2])>::new();
    for weight in plan.weights() {
        let (nodes, bytes) = groups.entry(name(&weight)).or_default();
        nodes.insert(weight.node);
        bytes[usize::from(weight.residency == Residency::Streamed)] += weight.bytes;
    }
    let group =
        |(name, (nodes, [resident_bytes, streamed_bytes])): (String, (BTreeSet<&str>, [usize; 2]))| {
            let only = nodes.first().filter(|only| nodes.len() == 1 && pattern(only) == name);
            WeightGroup {
                name: only.map_or(name, |&only| only.into()),
                nodes: nodes.len(),
                resident_bytes,
                streamed_bytes,
            }
        };
    let mut groups: Vec<_> = groups.into_iter().map(group).collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.resident_bytes + group.streamed_bytes));
    groups
}

impl BufferInfo {
    /// How many of its bytes are live at a point.
    pub fn live_bytes_at(&self, point: usize) -> usize {
        LiveSegment::live_bytes_at(&self.segments, point)
    }
}
