//! The graph for one micro-batch of a pipeline.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use ir_core::{OpId, Shape, Source, TensorId};
use ops::{Builder, Graph, Signature, TiledOp, View, describe, evaluate_op};

use crate::Error;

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
    let order = graph.topological_order();
    let mut varying: BTreeSet<_> = graph.inputs().iter().copied().collect();
    for node in order.iter().map(|&op| &graph[op]) {
        if node.inputs().iter().any(|input| varying.contains(input)) {
            varying.extend(node.outputs());
        }
    }
    let mut cutter = Cutter { graph, count, varying, needs: BTreeMap::new(), pieces: BTreeMap::new() };
    let inputs = graph.inputs().iter().map(|&input| ("input", graph[input].name(), input));
    let outputs = graph.outputs().iter().map(|output| ("output", &*output.name, output.tensor));
    for (kind, name, tensor) in inputs.chain(outputs) {
        if !graph[tensor].shape().first().is_some_and(|&len| len > 0 && len.is_multiple_of(count)) {
            return Err(cutter.refusal(format!(
                "the first axis of {kind} {name:?}, {}, does not divide",
                graph[tensor].ty()
            )));
        }
        cutter.needs.entry(tensor).or_default().insert(Some(0));
    }
    order.iter().rev().try_for_each(|&op| cutter.trace(op))?;
    cutter.build(&order)
}

struct Cutter<'g> {
    graph: &'g Graph,
    count: usize,
    /// The tensors that depend on the inputs, and so differ between micro-batches.
    varying: BTreeSet<TensorId>,
    needs: BTreeMap<TensorId, BTreeSet<Part>>,
    /// For each part of an op's result, the first micro-batch's piece and the part of each input that it reads.
    pieces: BTreeMap<OpId, Vec<(Part, TiledOp, Vec<Part>)>>,
}

impl Cutter<'_> {
    fn refusal(&self, why: String) -> Error {
        Error::MicroBatch { count: self.count, why }
    }

    fn window(&self, shape: &Shape, part: Part, batch: usize) -> Vec<Range<usize>> {
        let share = |len: usize| batch * (len / self.count)..(batch + 1) * (len / self.count);
        shape
            .iter()
            .enumerate()
            .map(|(axis, &len)| if part == Some(axis) { share(len) } else { 0..len })
            .collect()
    }

    /// Passes what is needed of an op's outputs on to its inputs.
    fn trace(&mut self, op: OpId) -> Result<(), Error> {
        let (graph, node) = (self.graph, &self.graph[op]);
        let parts = node.outputs().iter().filter_map(|output| self.needs.get(output)).flatten();
        for part in parts.copied().collect::<BTreeSet<_>>() {
            let why = || format!("{} does not keep them apart", describe(graph, node));
            let (piece, reads) = self.cut(op, part).ok_or_else(|| self.refusal(why()))?;
            for (&input, &read) in node.inputs().iter().zip(&reads) {
                let is_input = matches!(graph[input].source(), Source::Input);
                if (self.varying.contains(&input) && read.is_none()) || (is_input && read != Some(0)) {
                    return Err(self.refusal(why()));
                }
                self.needs.entry(input).or_default().insert(read);
            }
            self.pieces.entry(op).or_default().push((part, piece, reads));
        }
        Ok(())
    }

    /// The piece that every micro-batch runs, with what it reads.
    fn cut(&self, op: OpId, part: Part) -> Option<(TiledOp, Vec<Part>)> {
        let (node, signature) = (&self.graph[op], Signature::of(self.graph, op).ok()?);
        let Some(axis) = part else {
            let inputs = signature.inputs().iter().map(|ty| ty.shape.whole_box()).collect();
            return Some((TiledOp::new(node.op().clone(), inputs), vec![None; node.inputs().len()]));
        };
        let shape = &signature.outputs().first()?.shape;
        let piece = |batch| node.op().cut(&signature, &self.window(shape, Some(axis), batch));
        let (first, last) = (piece(0)?, piece(self.count - 1)?);
        let moving =
            |(first, last): (&Vec<_>, &Vec<_>)| (0..first.len()).find(|&axis| first[axis] != last[axis]);
        let reads: Vec<Part> = first.inputs.iter().zip(&last.inputs).map(moving).collect();
        let is_alike = |batch: usize| {
            let mut expected = first.clone();
            for ((taken, ty), &read) in expected.inputs.iter_mut().zip(signature.inputs()).zip(&reads) {
                let Some(axis) = read else { continue };
                ty.shape[axis].is_multiple_of(self.count).then_some(())?;
                taken[axis] = self.window(&ty.shape, read, batch)[axis].clone();
            }
            (piece(batch)? == expected).then_some(())
        };
        (0..self.count).try_for_each(is_alike)?;
        Some((first, reads))
    }

    fn build(&self, order: &[OpId]) -> Result<Graph, Error> {
        let (mut cut, mut made) = (Graph::new(self.graph.name()), BTreeMap::new());
        for &input in self.graph.inputs() {
            let mut ty = self.graph[input].ty().clone();
            ty.shape[0] /= self.count;
            made.insert((input, Some(0)), cut.add_input(self.graph[input].name(), ty)?);
        }
        for (&id, parts) in &self.needs {
            for &part in parts {
                made.extend(self.weight(&mut cut, id, part)?.map(|weight| ((id, part), weight)));
            }
        }
        for (op, node) in order.iter().map(|&op| (op, &self.graph[op])) {
            for (part, piece, reads) in self.pieces.get(&op).into_iter().flatten() {
                let mut builder = Builder::new(&mut cut)
                    .with_label(node.name())
                    .with_placement(node.placement())
                    .with_priority(node.priority());
                let mut inputs = Vec::new();
                for ((&input, &read), taken) in node.inputs().iter().zip(reads).zip(&piece.inputs) {
                    inputs.push(builder.apply(View::window(taken), &[made[&(input, read)]])?);
                }
                let copy = builder.insert(piece.op.clone(), &inputs)?;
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
            (Source::Constant(value), Some(_)) => {
                let share = |batch| {
                    let view = View::window(&self.window(tensor.shape(), part, batch));
                    evaluate_op(&view, std::slice::from_ref(value)).map(|mut shares| shares.remove(0))
                };
                let first = share(0)?;
                if !(1..self.count).all(|batch| share(batch).is_ok_and(|other| other == first)) {
                    return Err(differs());
                }
                cut.add_constant(tensor.name(), first)
            }
            (Source::Parameter(_), Some(_)) => return Err(differs()),
            _ => return Ok(None),
        }))
    }
}
