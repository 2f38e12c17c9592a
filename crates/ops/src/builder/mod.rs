//! The one way to add an op to a graph.

mod control;
mod decompose;
mod fixed_point;
mod known;
mod lengths;
mod linear;
mod packed;
mod phases;
mod random;
mod ranged;
mod shorthand;
mod symbolic;
mod written_out;

use ir_core::{Data, OpId, Placement, TensorId, TensorType};
use reference::{Function, View};

use crate::error::invalid;
use crate::{Builder, Error, Graph, Op, OpKind, Signature, evaluate_op};

pub use control::Trip;
pub use random::RANDOM_KEY;

/// The most elements that a fold makes while building: enough for shape arithmetic and for one value per
/// channel. Larger folds are left to a pass that can weigh them.
const MAX_FOLDED_ELEMENTS: usize = 4096;

impl<'g> Builder<'g> {
    /// Builds ops with no name and no placement.
    pub fn new(graph: &'g mut Graph) -> Self {
        Self {
            graph,
            label: String::new(),
            placement: Placement::default(),
            priority: 0.0,
            adds_conditions: false,
            max_length: None,
        }
    }

    /// Builds ops that stand in for an existing one, with its name, placement and priority.
    pub fn replacing(graph: &'g mut Graph, op: OpId) -> Result<Self, Error> {
        let mut builder = Self::new(graph);
        builder.stand_in_for(op)?;
        Ok(builder)
    }

    /// From now on, as [`replacing`](Self::replacing) this op.
    pub fn stand_in_for(&mut self, op: OpId) -> Result<(), Error> {
        let node = self.graph.node(op)?;
        (self.label, self.placement, self.priority) =
            (node.name().to_owned(), node.placement(), node.priority());
        Ok(())
    }

    /// Names the ops that it builds. Their outputs' names begin with it.
    pub fn with_label(self, label: impl Into<String>) -> Self {
        Self { label: label.into(), ..self }
    }

    /// Places the ops that it builds.
    pub fn with_placement(self, placement: Placement) -> Self {
        Self { placement, ..self }
    }

    /// Gives the ops that it builds a priority. NaN counts as zero.
    pub fn with_priority(self, priority: f32) -> Self {
        Self { priority: if priority.is_nan() { 0.0 } else { priority }, ..self }
    }

    /// Bounds each length that depends on data and has no bound of its own.
    pub fn with_max_length(self, max_length: Option<usize>) -> Self {
        Self { max_length, ..self }
    }

    /// The graph so far.
    pub fn graph(&self) -> &Graph {
        self.graph
    }

    pub(crate) fn graph_mut(&mut self) -> &mut Graph {
        self.graph
    }

    /// The type of a tensor.
    pub fn ty(&self, tensor: TensorId) -> Result<TensorType, Error> {
        Ok(self.graph.tensor(tensor)?.ty().clone())
    }

    /// Adds a constant.
    pub fn constant(&mut self, value: Data) -> TensorId {
        self.graph.add_constant(self.name_for("constant"), value)
    }

    /// Adds an op just as it is given.
    pub fn insert(&mut self, op: impl Into<Op>, inputs: &[TensorId]) -> Result<OpId, Error> {
        let op = op.into();
        let types = self.infer(&op, inputs)?.outputs().to_vec();
        self.insert_typed(op, inputs, types)
    }

    /// Gives an existing op another payload and other inputs, from which it must infer the same outputs.
    pub fn rewrite(&mut self, id: OpId, op: impl Into<Op>, inputs: &[TensorId]) -> Result<(), Error> {
        let op = op.into();
        self.check_outputs(&op, inputs, self.graph.node(id)?.outputs())?;
        self.graph.replace_op(id, op, inputs)?;
        Ok(())
    }

    /// The outputs of an op. An identity gives its input, and a small op on constants gives constants.
    ///
    /// An op that cannot take [ranged](ir_core::Shape::is_ranged) inputs as it is, such as a concatenation with gaps, is
    /// built from others.
    pub fn apply_all(&mut self, op: impl Into<Op>, inputs: &[TensorId]) -> Result<Vec<TensorId>, Error> {
        self.apply_op(op.into(), inputs)
    }

    /// The generic methods only convert their argument, so that the rest is compiled once for all op types.
    fn apply_op(&mut self, op: Op, inputs: &[TensorId]) -> Result<Vec<TensorId>, Error> {
        if self.meets_ranges(&op, inputs) {
            self.apply_to_ranged(op, inputs)
        } else {
            self.apply_as_it_is(op, inputs)
        }
    }

    fn apply_as_it_is(&mut self, op: Op, inputs: &[TensorId]) -> Result<Vec<TensorId>, Error> {
        let signature = self.infer(&op, inputs)?;
        if op.is_identity(&signature) {
            return Ok(inputs[..1].to_vec());
        }
        if let Some(values) = self.fold(&op, inputs, &signature)? {
            let name = self.graph[inputs[0]].name().to_owned();
            return Ok(values.into_iter().map(|value| self.graph.add_constant(&name, value)).collect());
        }
        let types = signature.outputs().to_vec();
        if let Some(values) = self.fold_sizes(&op, inputs, &types) {
            return Ok(vec![self.sizes(types[0].clone(), values)?]);
        }
        let id = self.insert_typed(op, inputs, types)?;
        Ok(self.graph[id].outputs().to_vec())
    }

    /// As [`apply_all`](Self::apply_all), for an op with one output.
    pub fn apply(&mut self, op: impl Into<Op>, inputs: &[TensorId]) -> Result<TensorId, Error> {
        self.apply_single(op.into(), inputs)
    }

    fn apply_single(&mut self, op: Op, inputs: &[TensorId]) -> Result<TensorId, Error> {
        self.apply_op(op, inputs)?.first().copied().ok_or_else(|| invalid!("the op has no output"))
    }

    fn fold(
        &self,
        op: &Op,
        inputs: &[TensorId],
        signature: &Signature<'_>,
    ) -> Result<Option<Vec<Data>>, Error> {
        let constants: Option<Vec<_>> =
            inputs.iter().map(|&input| self.graph[input].constant().cloned()).collect();
        let Some(constants) =
            constants.filter(|constants| !constants.is_empty() && !op.needs_run(signature.outputs()))
        else {
            return Ok(None);
        };
        let is_small = |ty: &TensorType| ty.shape.element_count() <= MAX_FOLDED_ELEMENTS;
        let worthwhile = match op.kind() {
            OpKind::View(View::Reshape(_)) => {
                return Ok(Some(vec![constants[0].reinterpreted(signature.outputs()[0].clone())?]));
            }
            OpKind::Call(_) | OpKind::Control(_) => false,
            OpKind::View(_) | OpKind::Gather(_) => true,
            // Whoever reads even a small matrix may rely on its being integers.
            OpKind::Function(Function::Dequantise) if signature.inputs()[0].shape.len() > 1 => false,
            _ => signature.inputs().iter().copied().all(is_small),
        };
        // What fails is left to run time, since it may be in a branch that is never taken.
        Ok((worthwhile && signature.outputs().iter().all(is_small))
            .then(|| evaluate_op(&**op, &constants).ok())
            .flatten())
    }

    fn infer(&self, op: &Op, inputs: &[TensorId]) -> Result<Signature<'_>, Error> {
        let types = inputs
            .iter()
            .map(|&input| Ok(self.graph.tensor(input)?.ty()))
            .collect::<Result<Vec<_>, Error>>()?;
        let signature = Signature::infer(&**op, types)?;
        match op.in_place() {
            Some(mode) if !op.in_place_modes(&signature).contains(&mode) => {
                Err(invalid!("{op} cannot run in place on {:?}", signature.inputs()))
            }
            _ => Ok(signature),
        }
    }

    fn check_outputs(&self, op: &Op, inputs: &[TensorId], outputs: &[TensorId]) -> Result<(), Error> {
        let expected = outputs.iter().map(|&output| self.ty(output)).collect::<Result<Vec<_>, _>>()?;
        match self.infer(op, inputs)?.outputs() {
            given if given == expected => Ok(()),
            given => Err(invalid!("{op} gives {given:?}, not {expected:?}")),
        }
    }

    fn insert_typed(&mut self, op: Op, inputs: &[TensorId], types: Vec<TensorType>) -> Result<OpId, Error> {
        let name = self.name_for(op.name());
        let id = self.graph.add_op(op, inputs, types.into_iter().map(|ty| (&name, ty)))?;
        self.annotate(id)
    }

    fn annotate(&mut self, id: OpId) -> Result<OpId, Error> {
        self.graph.rename_op(id, &self.label)?;
        self.graph.set_placement(id, self.placement)?;
        self.graph.set_priority(id, self.priority)?;
        Ok(id)
    }

    fn name_for(&self, what: &str) -> String {
        if self.label.is_empty() { what.to_owned() } else { format!("{}/{what}", self.label) }
    }
}
