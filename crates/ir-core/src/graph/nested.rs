//! A graph that is built while another is at hand, as the body of a loop is.

use std::sync::Arc;

use crate::{Graph, GraphId, OpId, Port, Source, TensorId};

impl<O> Graph<O> {
    /// An empty graph that refuses the ids of `outer`, and of the graphs that that one is nested in.
    /// Once it is built, [`standing_alone`](Self::standing_alone) makes it an ordinary one.
    pub fn nested_in(outer: GraphId, name: impl Into<String>) -> Self {
        // No IR has this many graphs.
        const INNERMOST: u32 = 1 << 31;
        let id = if outer.0 > INNERMOST { outer.0 - 1 } else { u32::MAX };
        Self::with_id(GraphId(id), name.into())
    }

    /// The same graph as [`GraphId::MAIN`]. Its ops and tensors keep their indices.
    pub fn standing_alone(mut self) -> Self {
        let tensor = |id: &mut TensorId| *id = TensorId::new(GraphId::MAIN, id.index());
        let port = |port: Port| Port { op: OpId::new(GraphId::MAIN, port.op.index()), ..port };
        for own in self.tensors.iter_mut().flatten().map(Arc::make_mut) {
            own.consumers = own.consumers.iter().copied().map(port).collect();
            if let Source::Op(producer) = &mut own.source {
                *producer = port(*producer);
            }
        }
        let operands =
            self.nodes.iter_mut().flatten().flat_map(|node| node.inputs.iter_mut().chain(&mut node.outputs));
        let outputs = self.outputs.iter_mut().map(|output| &mut output.tensor);
        operands.chain(&mut self.inputs).chain(outputs).for_each(tensor);
        Self { id: GraphId::MAIN, history: Default::default(), ..self }
    }
}
