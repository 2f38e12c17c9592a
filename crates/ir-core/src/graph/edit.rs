//! Edits. Each checks everything first, and so succeeds or changes nothing.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use tensor::TensorType;

use crate::{Data, Error, Graph, Node, OpId, Output, Placement, Port, Source, Tensor, TensorId};

impl<O> Graph<O> {
    /// Adds a tensor that the caller gives.
    pub fn add_input(&mut self, name: impl Into<String>, ty: TensorType) -> Result<TensorId, Error> {
        ty.check()?;
        let id = self.push_tensor(name.into(), ty, Source::Input);
        self.inputs.push(id);
        Ok(id)
    }

    /// Adds a tensor whose value never changes.
    pub fn add_constant(&mut self, name: impl Into<String>, value: Data) -> TensorId {
        self.push_tensor(name.into(), value.ty().clone(), Source::Constant(value))
    }

    /// Adds a tensor that training changes.
    pub fn add_parameter(&mut self, name: impl Into<String>, initial: Data) -> TensorId {
        self.push_tensor(name.into(), initial.ty().clone(), Source::Parameter(initial))
    }

    /// Adds a tensor with no source, for [`add_op_into`](Self::add_op_into) to produce later.
    pub fn add_pending(&mut self, name: impl Into<String>, ty: TensorType) -> Result<TensorId, Error> {
        ty.check()?;
        Ok(self.push_tensor(name.into(), ty, Source::Pending))
    }

    /// Returns `tensor` to the caller under `name`.
    pub fn add_output(&mut self, name: impl Into<String>, tensor: TensorId) -> Result<(), Error> {
        let name = name.into();
        self.tensor(tensor)?;
        if self.outputs.iter().any(|output| output.name == name) {
            return Err(Error::DuplicateOutput(name));
        }
        let position = self.outputs.len();
        self.tensor_mut(tensor).outputs.push(position);
        self.outputs.push(Output { name, tensor });
        Ok(())
    }

    /// Returns another tensor, of the same type, under an existing output's name.
    pub fn set_output(&mut self, name: &str, tensor: TensorId) -> Result<(), Error> {
        let found = self.outputs.iter().position(|output| output.name == name);
        let position = found.ok_or_else(|| Error::NoSuchOutput(name.into()))?;
        self.check_same_type(self.outputs[position].tensor, tensor)?;
        let old = mem::replace(&mut self.outputs[position].tensor, tensor);
        self.tensor_mut(old).outputs.retain(|&other| other != position);
        self.tensor_mut(tensor).outputs.push(position);
        Ok(())
    }

    /// Returns nothing any more, until outputs are added again.
    pub fn clear_outputs(&mut self) {
        for output in mem::take(&mut self.outputs) {
            self.tensor_mut(output.tensor).outputs.clear();
        }
    }

    /// Adds an op, and a new tensor for each of its outputs' names and types.
    pub fn add_op<N: Into<String>>(
        &mut self,
        op: O,
        inputs: &[TensorId],
        outputs: impl IntoIterator<Item = (N, TensorType)>,
    ) -> Result<OpId, Error> {
        let outputs: Vec<_> = outputs.into_iter().collect();
        self.check_tensors(inputs)?;
        outputs.iter().try_for_each(|(_, ty)| ty.check())?;
        let outputs: Vec<_> = outputs
            .into_iter()
            .map(|(name, ty)| self.push_tensor(name.into(), ty, Source::Pending))
            .collect();
        self.add_op_into(op, inputs, &outputs)
    }

    /// Adds an op as the producer of pending tensors, which other ops may already read.
    pub fn add_op_into(&mut self, op: O, inputs: &[TensorId], outputs: &[TensorId]) -> Result<OpId, Error> {
        self.check_tensors(inputs)?;
        let mut distinct = BTreeSet::new();
        for &output in outputs {
            if !matches!(self.tensor(output)?.source, Source::Pending) || !distinct.insert(output) {
                return Err(Error::AlreadyDefined(self[output].name.clone()));
            }
        }
        let id = OpId::new(self.id, self.nodes.len());
        if inputs.iter().any(|input| distinct.contains(input)) {
            return Err(Error::Cycle(vec![id]));
        }

        // The op is joined to its inputs while the edges to its readers are tried.
        let (name, placement) = (String::new(), Placement::default());
        self.nodes.push(Some(Box::new(Node {
            op,
            name,
            inputs: Vec::new(),
            outputs: Vec::new(),
            placement,
            priority: 0.0,
        })));
        self.connect(id, inputs);
        let producers: Vec<_> = self.predecessors(id).collect();
        self.ranking.place(id, producers);
        let readers: Vec<_> = outputs.iter().flat_map(|&output| self[output].consumers()).collect();
        if let Err(cycle) = readers.iter().try_for_each(|reader| self.admit(id, reader.op)) {
            self.connect(id, &[]);
            self.nodes.pop();
            return Err(cycle);
        }

        self.node_mut(id)?.outputs = outputs.to_vec();
        for (index, &output) in outputs.iter().enumerate() {
            self.tensor_mut(output).source = Source::Op(Port { op: id, index });
        }
        self.history.record(id, (inputs, outputs));
        Ok(id)
    }

    /// Gives an op another payload and other inputs. Its id, outputs, name and placement stay.
    pub fn replace_op(&mut self, id: OpId, op: O, inputs: &[TensorId]) -> Result<O, Error> {
        self.node(id)?;
        self.check_tensors(inputs)?;
        inputs.iter().try_for_each(|&input| self.admit_read(input, id))?;
        self.connect(id, inputs);
        self.history.record(id, inputs);
        Ok(mem::replace(self.op_mut(id)?, op))
    }

    /// Makes one input of an op read another tensor of the same type.
    pub fn set_input(&mut self, port: Port, tensor: TensorId) -> Result<(), Error> {
        let old =
            self.node(port.op)?.inputs.get(port.index).ok_or(Error::NoSuchInput(port.op, port.index))?;
        self.check_same_type(*old, tensor)?;
        self.admit_read(tensor, port.op)?;
        self.reconnect(port, tensor)
    }

    /// Makes every reader of `old`, and every output that returns it, use `new`, of the same type.
    pub fn replace_uses(&mut self, old: TensorId, new: TensorId) -> Result<(), Error> {
        self.check_same_type(old, new)?;
        let readers: Vec<_> = self[old].consumers().collect();
        readers.iter().try_for_each(|reader| self.admit_read(new, reader.op))?;
        readers.into_iter().try_for_each(|reader| self.reconnect(reader, new))?;
        for position in mem::take(&mut self.tensor_mut(old).outputs) {
            self.outputs[position].tensor = new;
            self.tensor_mut(new).outputs.push(position);
        }
        Ok(())
    }

    /// Removes an op and its outputs, which must be unused.
    pub fn remove_op(&mut self, id: OpId) -> Result<O, Error> {
        let outputs = self.node(id)?.outputs.clone();
        if let Some(&used) = outputs.iter().find(|&&output| self[output].is_used()) {
            return Err(Error::InUse(self[used].name.clone()));
        }
        let op = self.detach_op(id)?;
        outputs.into_iter().for_each(|output| self.tensors[output.index()] = None);
        Ok(op)
    }

    /// Removes an op and leaves its outputs pending, for another op to produce.
    pub fn detach_op(&mut self, id: OpId) -> Result<O, Error> {
        for output in mem::take(&mut self.node_mut(id)?.outputs) {
            self.tensor_mut(output).source = Source::Pending;
        }
        self.connect(id, &[]);
        self.history.record(id, ());
        self.nodes[id.index()].take().map(|node| node.op).ok_or(Error::NoSuchOp(id))
    }

    /// Makes the op that produces `old` produce the pending tensor `new` instead, and removes `old`,
    /// whose readers go over to `new`.
    pub fn redirect_output(&mut self, old: TensorId, new: TensorId) -> Result<(), Error> {
        self.check_same_type(new, old)?;
        let Source::Op(port) = self[old].source else { return Err(Error::Undefined(self[old].name.clone())) };
        if !matches!(self[new].source, Source::Pending) {
            return Err(Error::AlreadyDefined(self[new].name.clone()));
        }
        let readers: Vec<_> = self[new].consumers().collect();
        readers.iter().try_for_each(|reader| self.admit(port.op, reader.op))?;
        self.tensor_mut(new).source = Source::Op(port);
        self.node_mut(port.op)?.outputs[port.index] = new;
        self.history.record(port.op, (port.index, new));
        self.replace_uses(old, new)?;
        self.tensors[old.index()] = None;
        Ok(())
    }

    /// Removes a constant or a pending tensor, which must be unused.
    pub fn remove_tensor(&mut self, id: TensorId) -> Result<(), Error> {
        if !self.tensor(id)?.is_dead() {
            return Err(Error::InUse(self[id].name.clone()));
        }
        self.tensors[id.index()] = None;
        Ok(())
    }

    /// Removes every op and tensor that no output depends on, and says how many ops went.
    /// Inputs and parameters stay, since callers know of them.
    pub fn prune(&mut self) -> usize {
        let removed =
            self.topological_order().into_iter().rev().filter_map(|op| self.remove_op(op).ok()).count();
        for slot in &mut self.tensors {
            slot.take_if(|tensor| tensor.is_dead());
        }
        removed
    }

    /// An op's payload, to change without changing its connections.
    pub fn op_mut(&mut self, id: OpId) -> Result<&mut O, Error> {
        Ok(&mut self.node_mut(id)?.op)
    }

    /// Labels an op.
    pub fn rename_op(&mut self, id: OpId, name: impl Into<String>) -> Result<(), Error> {
        self.node_mut(id)?.name = name.into();
        Ok(())
    }

    /// Labels a tensor.
    pub fn rename_tensor(&mut self, id: TensorId, name: impl Into<String>) -> Result<(), Error> {
        self.tensor(id)?;
        self.tensor_mut(id).name = name.into();
        Ok(())
    }

    /// Says where and when an op runs.
    pub fn set_placement(&mut self, id: OpId, placement: Placement) -> Result<(), Error> {
        self.node_mut(id)?.placement = placement;
        Ok(())
    }

    /// Sets an op's [`priority`](Node::priority).
    pub fn set_priority(&mut self, id: OpId, priority: f32) -> Result<(), Error> {
        if priority.is_nan() {
            return Err(Error::BadPriority(id));
        }
        self.node_mut(id)?.priority = priority;
        Ok(())
    }

    fn check_tensors(&self, ids: &[TensorId]) -> Result<(), Error> {
        ids.iter().try_for_each(|&id| self.tensor(id).map(drop))
    }

    fn check_same_type(&self, old: TensorId, new: TensorId) -> Result<(), Error> {
        let (old, new) = (&self.tensor(old)?.ty, &self.tensor(new)?.ty);
        if old == new { Ok(()) } else { Err(Error::TypeMismatch(new.clone().into(), old.clone().into())) }
    }

    fn admit_read(&mut self, tensor: TensorId, reader: OpId) -> Result<(), Error> {
        self[tensor].producer().map_or(Ok(()), |producer| self.admit(producer, reader))
    }

    /// Several edges may be admitted before any is made, so long as they share an end.
    fn admit(&mut self, before: OpId, after: OpId) -> Result<(), Error> {
        let mut ranking = mem::take(&mut self.ranking);
        let verdict = ranking.admit(before, after, |op| self.predecessors(op), |op| self.successors(op));
        self.ranking = ranking;
        verdict.map_err(Error::Cycle)
    }

    fn push_tensor(&mut self, name: String, ty: TensorType, source: Source) -> TensorId {
        self.tensors.push(Some(Arc::new(Tensor {
            name,
            ty,
            source,
            consumers: BTreeSet::new(),
            outputs: Vec::new(),
        })));
        TensorId::new(self.id, self.tensors.len() - 1)
    }

    fn connect(&mut self, op: OpId, inputs: &[TensorId]) {
        let node = self.node_mut(op).expect("the op was checked");
        for (index, old) in mem::replace(&mut node.inputs, inputs.to_vec()).into_iter().enumerate() {
            self.tensor_mut(old).consumers.remove(&Port { op, index });
        }
        for (index, &new) in inputs.iter().enumerate() {
            self.tensor_mut(new).consumers.insert(Port { op, index });
        }
    }

    fn reconnect(&mut self, port: Port, new: TensorId) -> Result<(), Error> {
        let old = mem::replace(&mut self.node_mut(port.op)?.inputs[port.index], new);
        self.tensor_mut(old).consumers.remove(&port);
        self.tensor_mut(new).consumers.insert(port);
        self.history.record(port.op, (port.index, new));
        Ok(())
    }

    fn node_mut(&mut self, id: OpId) -> Result<&mut Node<O>, Error> {
        let slot = self.nodes.get_mut(id.index()).filter(|_| id.graph() == self.id);
        slot.and_then(Option::as_deref_mut).ok_or(Error::NoSuchOp(id))
    }

    fn tensor_mut(&mut self, id: TensorId) -> &mut Tensor {
        Arc::make_mut(self.tensors[id.index()].as_mut().expect("the tensor was checked"))
    }
}
