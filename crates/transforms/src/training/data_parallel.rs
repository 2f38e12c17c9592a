//! One rank's part of the graph for a whole batch.
//!
//! Each op is cut along the examples if it keeps them apart. One that sums over them, as a batch norm or a loss does, sums its own and
//! then exchanges that. Any other runs whole on every rank. So the values are those of one process, whatever the model does with its batch.

use std::ops::Range;
use std::sync::Arc;

use ir_core::{DType, OpId, Source, TensorId};
use ops::Function::{Add, Cast, Div, Mul, Neg, Sub};
use ops::{Builder, Concat, Custom, Graph, OpKind, Reduce, ReduceKind, Scatter, Signature, TiledOp};
use regions::IndexBox;
use rustc_hash::FxHashMap;

use super::all_reduce::{AllReduce, Collective};
use super::backward::LossGraph;
use crate::batch::{BatchSplit, slice_operands};
use crate::{Error, reduction, simplify};

/// How a batch is shared out.
#[derive(Clone)]
#[non_exhaustive]
pub struct BatchShare {
    /// This one's number.
    pub rank: usize,
    /// How many there are. The batch has at least as many examples.
    pub ranks: usize,
    /// The inputs that have the examples along their first axes.
    pub inputs: Vec<TensorId>,
    /// What the ranks exchange tensors by.
    pub collective: Arc<Collective>,
}

impl BatchShare {
    /// See the fields.
    pub fn new(rank: usize, ranks: usize, inputs: Vec<TensorId>, collective: Arc<Collective>) -> Self {
        Self { rank, ranks, inputs, collective }
    }

    /// A rank's part of so many things. The parts differ by at most one.
    pub fn part(count: usize, ranks: usize, rank: usize) -> Range<usize> {
        regions::even_part(count, ranks, rank)
    }
}

impl std::fmt::Debug for BatchShare {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "BatchShare({} of {})", self.rank, self.ranks)
    }
}

/// What a rank has of a tensor.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Held {
    Whole,
    /// Its examples along this axis.
    Share(usize),
    /// A term of the sum over all ranks.
    Term,
}

struct Partitioner<'a> {
    old: &'a Graph,
    new: Graph,
    share: &'a BatchShare,
    split: BatchSplit,
    made: FxHashMap<TensorId, (TensorId, Held)>,
    /// The whole of each share or term, once it is known.
    wholes: FxHashMap<TensorId, TensorId>,
    /// The nodes that need all the examples.
    gathering: Vec<String>,
}

impl LossGraph {
    /// The graph that takes a rank's share of the batch. Its gradients add up, over the ranks, to those of this, and its other outputs
    /// are the same. It also gives the names of the nodes that need all the examples, so that every rank runs them whole.
    ///
    /// Plan it with [`order_exchanges`](crate::order_exchanges).
    pub fn for_rank(&self, share: &BatchShare) -> Result<(Self, Vec<String>), Error> {
        let old = &self.graph;
        let examples =
            share.inputs.first().and_then(|&input| old[input].shape().first().copied()).unwrap_or(0);
        if examples < share.ranks
            || share.inputs.iter().any(|&input| old[input].shape().first() != Some(&examples))
        {
            return Err(Error::Training(format!(
                "a batch of {examples} cannot be shared among {} ranks",
                share.ranks
            )));
        }
        let (split, new) = (BatchSplit { examples, parts: share.ranks }, Graph::new(old.name()));
        let mut own = Partitioner {
            old,
            new,
            share,
            split,
            made: FxHashMap::default(),
            wholes: FxHashMap::default(),
            gathering: Vec::new(),
        };
        own.add_sources()?;
        old.topological_order().into_iter().try_for_each(|op| own.add_op(op))?;
        for (number, output) in old.outputs().iter().enumerate() {
            let is_gradient = (1..=self.trained.len()).contains(&number);
            let tensor = if is_gradient { own.term(output.tensor) } else { own.whole(output.tensor) }?;
            own.new.add_output(&output.name, tensor)?;
        }
        let trained = self.trained.iter().map(|(id, value)| (own.made[id].0, value.clone())).collect();
        // It narrows what is computed whole only to be sliced.
        simplify(&mut own.new)?;
        Ok((Self { graph: own.new, trained, classes: self.classes }, own.gathering))
    }
}

impl Partitioner<'_> {
    fn add_sources(&mut self) -> Result<(), Error> {
        for &input in self.old.inputs() {
            let (mut ty, is_shared) = (self.old[input].ty().clone(), self.share.inputs.contains(&input));
            if is_shared {
                ty.shape[0] = self.split.range(ty.shape[0], self.share.rank).len();
            }
            let copy = self.new.add_input(self.old[input].name(), ty)?;
            self.made.insert(input, (copy, if is_shared { Held::Share(0) } else { Held::Whole }));
        }
        for (id, tensor) in self.old.tensors() {
            let copy = match tensor.source() {
                Source::Constant(value) => self.new.add_constant(tensor.name(), value.clone()),
                Source::Parameter(value) => self.new.add_parameter(tensor.name(), value.clone()),
                _ => continue,
            };
            self.made.insert(id, (copy, Held::Whole));
        }
        Ok(())
    }

    fn held(&self, tensor: TensorId) -> Held {
        self.made[&tensor].1
    }

    /// A rank's box of a tensor that is shared.
    fn window(&self, tensor: TensorId, rank: usize) -> Option<IndexBox> {
        let Held::Share(axis) = self.held(tensor) else { return None };
        Some(self.split.window(self.old[tensor].shape(), axis, rank))
    }

    fn add_op(&mut self, op: OpId) -> Result<(), Error> {
        let node = &self.old[op];
        let has_shares = node.inputs().iter().any(|&input| matches!(self.held(input), Held::Share(_)));
        if let (OpKind::Scatter(Scatter::Slices { combine: Some(Add), .. }), &[base, indices, updates]) =
            (node.op().kind(), node.inputs())
            && [indices, updates].map(|own| self.held(own)) == [Held::Share(0); 2]
            && self.old[indices].shape().len() > 1
            && is_summable(self.old[base].dtype())
        {
            // The gradient of an embedding: each rank adds the rows of its own examples.
            let inputs = [self.term(base)?, self.made[&indices].0, self.made[&updates].0];
            let sum =
                Builder::new(&mut self.new).with_label(node.name()).apply(node.op().clone(), &inputs)?;
            return self.define(node.outputs()[0], sum, Held::Term);
        }
        if has_shares && let Some((tile, held)) = self.own_tile(op) {
            let operand = |(&input, read): (&TensorId, IndexBox)| match self.window(input, self.share.rank) {
                Some(window) => Ok((self.made[&input].0, read.relative_to(&window))),
                None => Ok((self.whole(input)?, read)),
            };
            let boxes =
                node.inputs().iter().zip(tile.inputs).map(operand).collect::<Result<Vec<_>, Error>>()?;
            let b = &mut Builder::new(&mut self.new).with_label(node.name());
            let mut result =
                slice_operands(b, boxes.into_iter()).and_then(|inputs| b.apply(tile.op, &inputs))?;
            if let Some(divisor) = reduction::divisor(self.old, op).filter(|_| held == Held::Term) {
                result = b.with_size(Div, result, divisor)?;
            }
            return self.define(node.outputs()[0], result, held);
        }
        self.gathering.extend(has_shares.then(|| node.name().to_owned()));
        let linear = if has_shares { 0..0 } else { self.linear_inputs(op) };
        let operand = |(number, &input): (usize, &TensorId)| {
            if linear.contains(&number) { self.term(input) } else { self.whole(input) }
        };
        let inputs = node.inputs().iter().enumerate().map(operand).collect::<Result<Vec<_>, _>>()?;
        let copy = Builder::new(&mut self.new).with_label(node.name()).insert(node.op().clone(), &inputs)?;
        let shared_axis = node
            .inputs()
            .iter()
            .find_map(|&input| if let Held::Share(axis) = self.held(input) { Some(axis) } else { None });
        for (&old, new) in node.outputs().iter().zip(self.new[copy].outputs().to_vec()) {
            self.define(old, new, if linear.is_empty() { Held::Whole } else { Held::Term })?;
            // What follows it can be shared again. Any axis would be right, and this one is likely to have the examples.
            let shape = self.old[old].shape();
            let axis = shared_axis.and_then(|own| {
                [own]
                    .into_iter()
                    .chain(0..shape.len())
                    .find(|&axis| shape.get(axis) == Some(&self.split.examples))
            });
            if let Some(axis) = axis {
                let part = Builder::new(&mut self.new).with_label(node.name()).slice(
                    new,
                    axis,
                    self.split.range(shape[axis], self.share.rank),
                )?;
                self.made.insert(old, (part, Held::Share(axis)));
                self.wholes.insert(old, new);
            }
        }
        Ok(())
    }

    fn define(&mut self, old: TensorId, new: TensorId, held: Held) -> Result<(), Error> {
        if self.new[new].producer().is_some() {
            self.new.rename_tensor(new, self.old[old].name())?;
        }
        self.made.insert(old, (new, held));
        Ok(())
    }

    /// The op on this rank's examples, if each rank's needs no others. All ranks then come to the same answer.
    fn own_tile(&self, op: OpId) -> Option<(TiledOp, Held)> {
        let (node, signature, split) = (&self.old[op], Signature::of(self.old, op).ok()?, self.split);
        let [result] = signature.outputs() else { return None };
        let is_local = |tile: &TiledOp, rank: usize| {
            let mut reads = node.inputs().iter().zip(&tile.inputs);
            reads.all(|(&input, read)| self.window(input, rank).is_none_or(|window| window.encloses(read)))
        };
        let along = |axis| Some((split.tiles(node.op(), &signature, axis, &is_local)?, Held::Share(axis)));
        let summed = || {
            let sums = reduction::axes(self.old, op).into_iter().filter(|axes| {
                matches!(axes.merge, ReduceKind::Sum | ReduceKind::Mean) && is_summable(result.dtype)
            });
            sums.into_iter().find_map(|axes| {
                let len = Some(reduction::parts(self.old, op, &axes))
                    .filter(|&len| len > 0 && split.divides(len))?;
                let tile = |rank| {
                    reduction::partial(self.old, op, &axes, split.range(len, rank))
                        .filter(|tile| is_local(tile, rank))
                };
                Some(((0..split.parts).map(tile).collect::<Option<_>>()?, Held::Term))
            })
        };
        let (mut tiles, held): (Vec<_>, _) = (0..result.shape.len()).find_map(along).or_else(summed)?;
        Some((tiles.swap_remove(self.share.rank), held))
    }

    /// The inputs that an op may take as terms, so that a gradient is exchanged only when it is finished.
    fn linear_inputs(&self, op: OpId) -> Range<usize> {
        let (inputs, outputs) = (self.old[op].inputs(), self.old[op].outputs());
        let is_term =
            |&input: &TensorId| self.held(input) == Held::Term && self.old[input].consumers().len() == 1;
        let (Some(first), &[result]) = (inputs.iter().position(is_term), outputs) else { return 0..0 };
        let [from, to] = [inputs[first], result].map(|own| self.old[own].ty());
        match self.old[op].op().kind() {
            _ if !is_summable(to.dtype) => 0..0,
            OpKind::Concat(_) => 0..inputs.len(),
            _ if to.byte_len() > from.byte_len() => 0..0,
            OpKind::Function(Add | Sub) => 0..2,
            OpKind::Function(Mul) => first..first + 1,
            OpKind::Function(Neg | Div | Cast(_))
            | OpKind::View(_)
            | OpKind::Reduce(Reduce { kind: ReduceKind::Sum, .. })
                if first == 0 =>
            {
                0..1
            }
            _ => 0..0,
        }
    }

    fn term(&mut self, tensor: TensorId) -> Result<TensorId, Error> {
        if self.held(tensor) == Held::Term {
            return Ok(self.made[&tensor].0);
        }
        let whole = self.whole(tensor)?;
        let zeros = crate::Weight::of(&self.new, whole)
            .filter(|own| self.new[own.root].constant().is_some())
            .and_then(|own| own.data.splat_value());
        if zeros.is_some_and(|own| own.to_f64() == 0.0) {
            return Ok(whole);
        }
        Ok(Builder::new(&mut self.new).with_label(self.old[tensor].name()).with_scalar(
            Div,
            whole,
            self.share.ranks as f64,
        )?)
    }

    fn whole(&mut self, tensor: TensorId) -> Result<TensorId, Error> {
        let ((mut own, held), shape) = (self.made[&tensor], self.old[tensor].shape());
        if let Some(&whole) = self.wholes.get(&tensor).or((held == Held::Whole).then_some(&own)) {
            return Ok(whole);
        }
        let b = &mut Builder::new(&mut self.new).with_label(self.old[tensor].name());
        if let Held::Share(axis) = held {
            let (range, zero) = (self.split.range(shape[axis], self.share.rank), b.scalar_like(0, own)?);
            let [before, after] =
                [range.start, shape[axis] - range.end].map(|len| b.expand(zero, shape.with(axis, len)));
            own = b.apply(Concat { axis }, &[before?, own, after?])?;
        }
        let exchange = AllReduce {
            number: self.wholes.len(),
            is_sum: held == Held::Term,
            collective: Arc::clone(&self.share.collective),
        };
        let whole = b.apply(Custom::new(exchange), &[own])?;
        self.wholes.insert(tensor, whole);
        Ok(whole)
    }
}

fn is_summable(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F64)
}
