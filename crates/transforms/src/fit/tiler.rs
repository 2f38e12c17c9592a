//! What a tile of an op reads, and how long it takes.
//!
//! A search asks this millions of times, mostly about tiles that it has seen, and [`Op::cut`](ops::Op::cut) builds
//! and checks a new op each time. So the answers are cached, and ops that are equal share the cache.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use ir_core::{OpId, TensorType};
use ops::{Graph, Op, OpKind, ReductionAxes, Signature, TiledOp};
use regions::{IndexBox, Reads};
use rustc_hash::FxHashMap;

use super::costs::Costs;
use crate::reduction;

/// An op's cache is emptied at this size, to bound the memory of a search.
const MAX_CACHED_TILES: usize = 1 << 10;

#[derive(Debug)]
pub(super) struct Tile {
    /// The box that it reads of each input.
    pub(super) inputs: Vec<IndexBox>,
    pub(super) cycles: u64,
}

/// Serves every op with one payload and the same input types. Each method is given one of those ops.
#[derive(Debug, Default)]
pub(super) struct Tiler {
    whole_cycles: OnceCell<u64>,
    /// For an elementwise op, the rule for each axis of each input.
    rules: OnceCell<Option<Vec<Vec<Reads>>>>,
    reduction_axes: OnceCell<Option<ReductionAxes>>,
    /// By the box of the result. `None` where the op cannot be cut so.
    tiles: RefCell<FxHashMap<IndexBox, Option<Rc<Tile>>>>,
    /// By the range of the reduction axis.
    partials: RefCell<FxHashMap<Range<usize>, Rc<Tile>>>,
}

/// The tiler of each op, by its index.
pub(super) fn tilers(graph: &Graph) -> Vec<Rc<Tiler>> {
    let mut shared = FxHashMap::<(&Op, Vec<&TensorType>), Rc<Tiler>>::default();
    let mut tilers = vec![Rc::default(); graph.op_bound()];
    for (op, node) in graph.nodes() {
        tilers[op.index()] = match node.op().kind() {
            // Their bodies would be slow to hash.
            OpKind::Control(_) => Rc::default(),
            _ => {
                let types = node.inputs().iter().map(|&input| graph[input].ty()).collect();
                Rc::clone(shared.entry((node.op(), types)).or_default())
            }
        };
    }
    tilers
}

impl Tiler {
    pub(super) fn whole_cycles(&self, graph: &Graph, op: OpId, costs: &Costs<'_>) -> u64 {
        *self.whole_cycles.get_or_init(|| costs.of_op(graph, op))
    }

    /// The rules of an elementwise op. Any box can be cut from it, and [`IndexBox::preimage`] is cheaper than the cache.
    pub(super) fn elementwise_rules(&self, graph: &Graph, op: OpId) -> Option<&[Vec<Reads>]> {
        let rules = || {
            let payload = graph[op].op();
            matches!(payload.kind(), OpKind::Function(_)).then_some(())?;
            let signature = Signature::of(graph, op).ok()?;
            let of_input = |(input, ty): (usize, &&TensorType)| {
                (0..ty.shape.len()).map(|axis| payload.reads(&signature, input, axis)).collect()
            };
            signature.inputs().iter().enumerate().map(of_input).collect()
        };
        self.rules.get_or_init(rules).as_deref()
    }

    /// The best of the op's reduction axes, if it can be tiled along any.
    pub(super) fn reduction_axes(&self, graph: &Graph, op: OpId) -> Option<&ReductionAxes> {
        self.reduction_axes.get_or_init(|| reduction::axes(graph, op).into_iter().next()).as_ref()
    }

    /// The tile that computes a box of the result.
    pub(super) fn tile(
        &self,
        graph: &Graph,
        op: OpId,
        result: &IndexBox,
        costs: &Costs<'_>,
    ) -> Option<Rc<Tile>> {
        let mut tiles = self.tiles.borrow_mut();
        if let Some(known) = tiles.get(result) {
            return known.clone();
        }
        let signature = Signature::of(graph, op).ok()?;
        let tile = graph[op].op().cut(&signature, result).map(|tiled| Tile::new(tiled, &signature, costs));
        if tiles.len() == MAX_CACHED_TILES {
            tiles.clear();
        }
        tiles.insert(result.clone(), tile.clone());
        tile
    }

    /// The tile that reduces over a range of the [reduction axes](Self::reduction_axes).
    pub(super) fn partial(
        &self,
        graph: &Graph,
        op: OpId,
        range: Range<usize>,
        costs: &Costs<'_>,
    ) -> Option<Rc<Tile>> {
        let mut partials = self.partials.borrow_mut();
        if let Some(known) = partials.get(&range) {
            return Some(Rc::clone(known));
        }
        let tiled = reduction::partial(graph, op, self.reduction_axes(graph, op)?, range.clone())?;
        let tile = Tile::new(tiled, &Signature::of(graph, op).ok()?, costs);
        partials.insert(range, Rc::clone(&tile));
        Some(tile)
    }
}

impl Tile {
    fn new(tiled: TiledOp, whole: &Signature<'_>, costs: &Costs<'_>) -> Rc<Self> {
        let cycles = if rearranges(&tiled.op) { 0 } else { costs.of_tile(&tiled, whole) };
        let mut inputs = tiled.inputs;
        inputs.shrink_to_fit();
        Rc::new(Self { inputs, cycles })
    }
}

/// Whether an op only rearranges elements, so that its result can alias its inputs.
pub(super) fn rearranges(op: &Op) -> bool {
    match op.kind() {
        OpKind::View(view) => *view != ops::View::Copy,
        kind => matches!(kind, OpKind::Concat(_) | OpKind::Pad(_)),
    }
}
