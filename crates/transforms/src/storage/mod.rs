//! Deciding where each tensor lies, and in what order the ops run.
//!
//! Ops keep their logical shapes, and a layout is a side table. So a channels-last convolution needs no
//! transposes around it, and no op needs a second form for it.

mod homes;
mod overwrites;
mod pads;
mod peak;
mod reasons;
mod sparse;
mod states;
mod timeline;
mod views;

use std::collections::BTreeMap;
use std::fmt;

use aliases::Aliases;
use ir_core::{Layout, OpId, TensorId};
use ops::{Graph, InPlace, OpKind, View};
use rustc_hash::{FxHashMap, FxHashSet};
use topocons::TopoCons;

pub use states::State;
pub use timeline::{Allocation, LiveSegment};

use crate::{Error, Layouts, Target};
use homes::Homes;
use reasons::Reasons;
use sparse::Sparse;
use timeline::Timeline;

/// Less than one part in this many of a buffer is neither viewed nor overwritten, since it would keep all alive.
const SMALLEST_SHARE: usize = 4;
/// How often a plan is made again with more parts kept out of their concatenations.
const MAX_RETRIES: usize = 4;

/// Where a tensor lies.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorLocation {
    /// Names the buffer by a tensor that fills it exactly.
    pub buffer: TensorId,
    /// Where the elements are in that buffer.
    pub layout: Layout,
}

/// What [`Storage::plan`] must honour besides the graph.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StorageOptions {
    /// Orders that the ops must keep. Make them after the passes that replace ops: one on an op that has left
    /// the graph is an error.
    pub constraints: TopoCons,
    /// Outputs that end up in an input's memory.
    pub states: Vec<State>,
    /// How hard the scheduler tries. By default, for some milliseconds at most.
    pub scheduler: topocons::Options,
}

impl Default for StorageOptions {
    fn default() -> Self {
        Self { constraints: TopoCons::new(), states: Vec::new(), scheduler: topocons::Options::quick() }
    }
}

/// A graph with a home for each tensor but its weights, and an order in which that is safe.
#[derive(Clone, Debug)]
pub struct Storage {
    homes: Homes,
    reasons: Reasons,
    order: Vec<OpId>,
    timeline: Timeline,
    constraints: TopoCons,
    counts: [usize; 3],
}

impl Storage {
    /// Makes every op that only rearranges elements a view, lets ops overwrite what is dead, and orders the
    /// ops so that this is safe and the peak is low. No value changes.
    ///
    /// Where the target cannot take a view, or it would keep too much alive, a [`View::Copy`] is put in.
    /// Afterwards only copies and ops that compute do any work. Outputs are in row-major order. So are
    /// inputs, except one that makes up most of a concatenation: it lies in the result from the start.
    /// Any input that is not also an output may be overwritten.
    ///
    /// An overwrite that the graph already asks for is tried first, and dropped if it is not safe.
    pub fn plan(graph: &mut Graph, target: &dyn Target, options: &StorageOptions) -> Result<Self, Error> {
        ops::verify_types(graph)?;
        // An op that an earlier pass replaced would otherwise lose its constraints without a word.
        for constraint in
            options.constraints.iter().filter(|constraint| constraint.before.graph() == graph.id())
        {
            graph.node(constraint.before).and(graph.node(constraint.after))?;
        }
        State::check(graph, &options.states)?;
        let mut apart = FxHashSet::default();
        let (mut best, mut planned) = Self::attempt(graph.clone(), target, options, &apart)?;
        let mut sparse = Sparse::new(&planned, &best);
        for _ in 0..MAX_RETRIES {
            let mut more = apart.clone();
            more.extend(sparse.parts.iter().filter(|&&part| graph.tensor(part).is_ok()));
            if more.len() == apart.len() {
                break;
            }
            let (other, rewritten) = Self::attempt(graph.clone(), target, options, &more)?;
            let left = Sparse::new(&rewritten, &other);
            if !sparse.repays_copies(&left, best.peak_bytes(), other.peak_bytes()) {
                break;
            }
            (best, planned, apart, sparse) = (other, rewritten, more, left);
        }
        for _ in 0..MAX_RETRIES {
            let known = apart.len();
            apart.extend(
                peak::early_parts(&planned, &best).into_iter().filter(|&part| graph.tensor(part).is_ok()),
            );
            if apart.len() == known {
                break;
            }
            let (other, rewritten) = Self::attempt(graph.clone(), target, options, &apart)?;
            if !peak::repays_copies(best.peak_bytes(), other.peak_bytes()) {
                break;
            }
            (best, planned) = (other, rewritten);
        }
        *graph = planned;
        Ok(best)
    }

    /// One plan, in which the tensors in `apart` share no larger buffer: they are copied into it, or out of it.
    fn attempt(
        mut graph: Graph,
        target: &dyn Target,
        options: &StorageOptions,
        apart: &FxHashSet<TensorId>,
    ) -> Result<(Self, Graph), Error> {
        let (mut constraints, mut reasons) = (options.constraints.clone(), Reasons::default());
        let requests = overwrites::withdraw(&mut graph)?;
        pads::expand(&mut graph, &mut constraints)?;
        let fixed: FxHashSet<_> = options.states.iter().map(|state| state.input).collect();
        let mut homes =
            views::lay_out(&mut graph, target, &views::Limits { apart, fixed: &fixed }, &mut reasons)?;
        let wishes = overwrites::Wishes {
            requests,
            towards_state: states::updates(&graph, &options.states)?,
            states: fixed,
            apart,
        };
        overwrites::choose(&mut graph, target, &wishes, &mut homes, &mut constraints, &mut reasons)?;
        states::write_back(&mut graph, &options.states, &mut homes, &mut constraints, &mut reasons)?;

        let count =
            |wanted: fn(&ops::Op) -> bool| graph.nodes().filter(|(_, node)| wanted(node.op())).count();
        let counts = [
            count(|op| op.in_place() == Some(InPlace::View)),
            count(|op| matches!(op.in_place(), Some(InPlace::Overwrite(_)))),
            count(|op| *op.kind() == OpKind::View(View::Copy)),
        ];
        let scratch = scratch(&graph, target, &homes)?;
        let learned =
            options.states.iter().filter(|state| state.is_learned).map(|state| state.input).collect();
        let sizes = sizes(&graph, &homes, &learned, &scratch);
        let order =
            topocons::schedule(&Aliases::new(&graph)?, &constraints, &sizes, &options.scheduler)?.order;
        let timeline = Timeline::new(&graph, &homes.without(&learned), &order, &scratch);
        Ok((Self { homes, reasons, order, timeline, constraints, counts }, graph))
    }

    /// Where a tensor lies. `None` for a weight.
    pub fn location(&self, tensor: TensorId) -> Option<&TensorLocation> {
        self.homes.get(tensor)
    }

    /// The layouts that the target agreed to run an op with.
    pub fn layouts(&self, graph: &Graph, op: OpId) -> Result<Layouts, Error> {
        graph.node(op)?;
        Ok(homes::layouts(graph, op, |tensor| self.location(tensor)))
    }

    /// Every op, views too, in the order to run them.
    pub fn order(&self) -> &[OpId] {
        &self.order
    }

    /// The ops that do work, which is all but the views, in that order.
    pub fn steps(&self) -> &[OpId] {
        &self.timeline.steps
    }

    /// The buffers and the scratch, each with the moments when it is needed.
    pub fn allocations(&self) -> &[Allocation] {
        &self.timeline.allocations
    }

    /// The bytes that they need at each moment.
    pub fn live_bytes(&self) -> &[usize] {
        &self.timeline.live_bytes
    }

    /// The constraints that were given, and those that make the overwrites safe. Any order must keep them.
    pub fn constraints(&self) -> &TopoCons {
        &self.constraints
    }

    /// The most bytes that are needed at once.
    pub fn peak_bytes(&self) -> usize {
        self.timeline.peak().1
    }

    /// Why an op's result begins a buffer of its own, for people. `None` if it does not.
    pub fn why_unshared(&self, graph: &Graph, tensor: TensorId) -> Option<String> {
        self.reasons.explain(graph, tensor, self.location(tensor)?)
    }
}

/// The scratch of each op that does work.
fn scratch(graph: &Graph, target: &dyn Target, homes: &Homes) -> Result<FxHashMap<OpId, usize>, Error> {
    let working = graph.nodes().filter(|(_, node)| node.op().in_place() != Some(InPlace::View));
    let ask = |(op, node)| {
        let bytes = target.scratch_bytes(graph, op, &homes::layouts(graph, op, |tensor| homes.get(tensor)));
        Ok((op, bytes.ok_or_else(|| Error::Unrunnable(ops::describe(graph, node)))?))
    };
    working.map(ask).collect()
}

/// The buffers and the scratch, as the scheduler counts them.
fn sizes(
    graph: &Graph,
    homes: &Homes,
    learned: &FxHashSet<TensorId>,
    scratch: &FxHashMap<OpId, usize>,
) -> topocons::Sizes {
    let mut sizes = topocons::Sizes::default();
    let mut tenants: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (tensor, home) in graph.tensors().filter_map(|(tensor, _)| Some((tensor, homes.get(tensor)?))) {
        tenants.entry(home.buffer).or_default().push(tensor);
    }
    for (buffer, tensors) in tenants {
        sizes
            .share(tensors, if learned.contains(&buffer) { 0 } else { graph[buffer].ty().byte_len() as u64 });
    }
    scratch.iter().for_each(|(&op, &bytes)| sizes.set_scratch(op, bytes as u64));
    sizes
}

impl fmt::Display for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([views, overwrites, copies], constraints) = (self.counts, self.constraints.iter().count());
        write!(f, "{views} views, {overwrites} overwrites, {copies} copies, {constraints} constraints, ")?;
        write!(f, "a peak of {} bytes", self.peak_bytes())
    }
}
