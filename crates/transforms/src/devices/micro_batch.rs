//! The graph for one micro-batch of a pipeline.

use std::collections::{BTreeMap, BTreeSet};

use ir_core::{OpId, Source, TensorId};
use ops::{Builder, Graph, OpKind, Signature, TiledOp, View, describe, evaluate_op};
use regions::IndexBox;

use crate::Error;
use crate::batch::{BatchSplit, slice_operands};

/// Which part of a tensor a micro-batch needs: its own share of this axis, or else all of it.
type Part = Option<usize>;

/// The graph that computes a share of each output's first axis from the same share of each input's, where those
/// axes are cut into `count` equal shares.
///
/// Each op is [cut](ops::Op::cut) for every share, which proves that the shares are computed alike and apart.
///
/// # Errors
/// [`Error::MicroBatch`] if a first axis does not divide, or some op or constant does not treat the shares so.
pub fn micro_batch(graph: &Graph, count: usize) -> Result<Graph, Error> {
    ops::verify_types(graph)?;
    if count == 1 {
        return Ok(graph.clone());
    }
    if graph.inputs().iter().any(|&input| graph[input].name() == ops::RANDOM_KEY) {
        return Err(Error::MicroBatch {
            count,
            why: "it draws random values, as dropout does, for the whole batch at once".into(),
        });
    }
    let order = graph.topological_order();
    let mut varying: BTreeSet<_> = graph.inputs().iter().copied().collect();
    for node in order.iter().map(|&op| &graph[op]) {
        if node.inputs().iter().any(|input| varying.contains(input)) {
            varying.extend(node.outputs());
        }
    }
    let mut tracer = Tracer {
        graph,
        split: BatchSplit { examples: count, parts: count },
        varying,
        needs: BTreeMap::new(),
        tiles: BTreeMap::new(),
    };
    let inputs = graph.inputs().iter().map(|&input| ("input", graph[input].name(), input));
    let outputs = graph.outputs().iter().map(|output| ("output", &*output.name, output.tensor));
    for (kind, name, tensor) in inputs.chain(outputs) {
        if !graph[tensor].shape().first().is_some_and(|&len| len > 0 && len.is_multiple_of(count)) {
            return Err(tracer.refusal(format!(
                "the first axis of {kind} {name:?}, {}, does not divide",
                graph[tensor].ty()
            )));
        }
        tracer.needs.entry(tensor).or_default().insert(Some(0));
    }
    order.iter().rev().try_for_each(|&op| tracer.trace(op))?;
    tracer.build(&order)
}

struct Tracer<'g> {
    graph: &'g Graph,
    split: BatchSplit,
    /// The tensors that depend on the inputs, and so differ between micro-batches.
    varying: BTreeSet<TensorId>,
    needs: BTreeMap<TensorId, BTreeSet<Part>>,
    /// For each part of an op's result, the first micro-batch's tile and the part of each input that it reads.
    tiles: BTreeMap<OpId, Vec<(Part, TiledOp, Vec<Part>)>>,
}

impl Tracer<'_> {
    fn refusal(&self, why: String) -> Error {
        Error::MicroBatch { count: self.split.parts, why }
    }

    /// Passes what is needed of an op's outputs on to its inputs.
    fn trace(&mut self, op: OpId) -> Result<(), Error> {
        let (graph, node) = (self.graph, &self.graph[op]);
        let parts = node.outputs().iter().filter_map(|output| self.needs.get(output)).flatten();
        for part in parts.copied().collect::<BTreeSet<_>>() {
            let why = || match node.op().kind() {
                OpKind::Control(_) => format!(
                    "{} is a branch or a loop, as a long recurrent layer is, and those are not divided",
                    describe(graph, node)
                ),
                _ => format!("{} does not keep them apart", describe(graph, node)),
            };
            let (tile, reads) = self.cut(op, part).ok_or_else(|| self.refusal(why()))?;
            for (&input, &read) in node.inputs().iter().zip(&reads) {
                let is_input = matches!(graph[input].source(), Source::Input);
                if (self.varying.contains(&input) && read.is_none()) || (is_input && read != Some(0)) {
                    return Err(self.refusal(why()));
                }
                self.needs.entry(input).or_default().insert(read);
            }
            self.tiles.entry(op).or_default().push((part, tile, reads));
        }
        Ok(())
    }

    /// The tile that every micro-batch runs, with what it reads.
    fn cut(&self, op: OpId, part: Part) -> Option<(TiledOp, Vec<Part>)> {
        let (node, signature) = (&self.graph[op], Signature::of(self.graph, op).ok()?);
        let Some(axis) = part else {
            let inputs = signature.inputs().iter().map(|ty| IndexBox::full(&ty.shape)).collect();
            return Some((TiledOp::new(node.op().clone(), inputs), vec![None; node.inputs().len()]));
        };
        let mut tiles = self.split.tiles(node.op(), &signature, axis, &|_, _| true)?;
        let (first, last) = (tiles.first()?, tiles.last()?);
        let moving =
            |(first, last): (&IndexBox, &IndexBox)| (0..first.len()).find(|&axis| first[axis] != last[axis]);
        let reads: Vec<Part> = first.inputs.iter().zip(&last.inputs).map(moving).collect();
        // Each tile must be the first one, moved to its own share of the inputs.
        for (batch, tile) in tiles.iter().enumerate() {
            let mut expected = first.clone();
            for ((taken, ty), &read) in expected.inputs.iter_mut().zip(signature.inputs()).zip(&reads) {
                let Some(axis) = read else { continue };
                self.split.divides(ty.shape[axis]).then_some(())?;
                taken[axis] = self.split.range(ty.shape[axis], batch);
            }
            (*tile == expected).then_some(())?;
        }
        Some((tiles.swap_remove(0), reads))
    }

    fn build(&self, order: &[OpId]) -> Result<Graph, Error> {
        let (mut cut, mut made) = (Graph::new(self.graph.name()), BTreeMap::new());
        for &input in self.graph.inputs() {
            let mut ty = self.graph[input].ty().clone();
            ty.shape[0] /= self.split.parts;
            made.insert((input, Some(0)), cut.add_input(self.graph[input].name(), ty)?);
        }
        for (&id, parts) in &self.needs {
            for &part in parts {
                made.extend(self.weight(&mut cut, id, part)?.map(|weight| ((id, part), weight)));
            }
        }
        for (op, node) in order.iter().map(|&op| (op, &self.graph[op])) {
            for (part, tile, reads) in self.tiles.get(&op).into_iter().flatten() {
                let mut builder = Builder::new(&mut cut)
                    .with_label(node.name())
                    .with_placement(node.placement())
                    .with_priority(node.priority());
                let sources = node.inputs().iter().zip(reads).map(|(&input, &read)| made[&(input, read)]);
                let inputs = slice_operands(&mut builder, sources.zip(tile.inputs.iter().cloned()))?;
                let copy = builder.insert(tile.op.clone(), &inputs)?;
                for (&old, new) in node.outputs().iter().zip(cut[copy].outputs().to_vec()) {
                    cut.rename_tensor(new, self.graph[old].name())?;
                    made.insert((old, *part), new);
                }
            }
        }
        for output in self.graph.outputs() {
            cut.add_output(&output.name, made[&(output.tensor, Some(0))])?;
        }
        Ok(cut)
    }

    /// Adds a part of a tensor if that is a weight, which must be the same for every micro-batch.
    fn weight(&self, cut: &mut Graph, id: TensorId, part: Part) -> Result<Option<TensorId>, Error> {
        let tensor = &self.graph[id];
        let differs = || self.refusal(format!("the weight {:?} is not the same for each", tensor.name()));
        Ok(Some(match (tensor.source(), part) {
            (Source::Constant(value), None) => cut.add_constant(tensor.name(), value.clone()),
            (Source::Parameter(value), None) => cut.add_parameter(tensor.name(), value.clone()),
            (Source::Constant(value), Some(axis)) => {
                let share = |batch| {
                    let view = View::window(&self.split.window(tensor.shape(), axis, batch));
                    evaluate_op(&view, std::slice::from_ref(value)).map(|mut shares| shares.remove(0))
                };
                let first = share(0)?;
                if !(1..self.split.parts).all(|batch| share(batch).is_ok_and(|other| other == first)) {
                    return Err(differs());
                }
                cut.add_constant(tensor.name(), first)
            }
            (Source::Parameter(_), Some(_)) => return Err(differs()),
            _ => return Ok(None),
        }))
    }
}
