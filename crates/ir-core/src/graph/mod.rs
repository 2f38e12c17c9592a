//! A graph, and the questions that it answers.

mod edit;
mod history;
mod nested;

use std::ops::Index;
use std::sync::Arc;

use bitvec::bitvec;

pub use history::Revision;

use crate::{Error, GraphId, Node, OpId, Ranking, Source, Tensor, TensorId};

/// A tensor that a graph returns, under a name that outlives rewrites.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Output {
    /// The name that callers know it by.
    pub name: String,
    /// The tensor that holds it.
    pub tensor: TensorId,
}

/// Tensors and the ops that join them, with no cycle. Each tensor has one source.
///
/// Indexing with an id panics if the graph does not hold it, as with a slice; [`node`](Self::node)
/// and [`tensor`](Self::tensor) return an error instead.
#[derive(Clone, Debug)]
pub struct Graph<O> {
    id: GraphId,
    name: String,
    /// Ids are never reused, so after some passes most slots are empty. Clones share a tensor until one edits it.
    tensors: Vec<Option<Arc<Tensor>>>,
    nodes: Vec<Option<Box<Node<O>>>>,
    inputs: Vec<TensorId>,
    outputs: Vec<Output>,
    ranking: Ranking,
    history: history::History,
}

impl<O> Graph<O> {
    /// An empty graph that stands alone, or will be the main graph of an [`Ir`](crate::Ir).
    pub fn new(name: impl Into<String>) -> Self {
        Self::with_id(GraphId::MAIN, name.into())
    }

    pub(crate) fn with_id(id: GraphId, name: String) -> Self {
        let (tensors, nodes, inputs, outputs, ranking, history) = Default::default();
        Self { id, name, tensors, nodes, inputs, outputs, ranking, history }
    }

    /// Its id.
    pub fn id(&self) -> GraphId {
        self.id
    }

    /// A label for people.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The tensors that a caller gives.
    pub fn inputs(&self) -> &[TensorId] {
        &self.inputs
    }

    /// The tensors that it returns. One tensor may be returned under several names.
    pub fn outputs(&self) -> &[Output] {
        &self.outputs
    }

    /// The op with this id.
    #[inline]
    pub fn node(&self, id: OpId) -> Result<&Node<O>, Error> {
        let slot = self.nodes.get(id.index()).filter(|_| id.graph() == self.id);
        let Some(Some(node)) = slot else { return Err(Error::NoSuchOp(id)) };
        Ok(node)
    }

    /// The tensor with this id.
    #[inline]
    pub fn tensor(&self, id: TensorId) -> Result<&Tensor, Error> {
        let slot = self.tensors.get(id.index()).filter(|_| id.graph() == self.id);
        let Some(Some(tensor)) = slot else { return Err(Error::NoSuchTensor(id)) };
        Ok(tensor)
    }

    /// Every op, in id order.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = (OpId, &Node<O>)> {
        let slots = self.nodes.iter().enumerate();
        slots.filter_map(|(index, slot)| Some((OpId::new(self.id, index), slot.as_deref()?)))
    }

    /// Every tensor, in id order.
    pub fn tensors(&self) -> impl DoubleEndedIterator<Item = (TensorId, &Tensor)> {
        let slots = self.tensors.iter().enumerate();
        slots.filter_map(|(index, slot)| Some((TensorId::new(self.id, index), slot.as_deref()?)))
    }

    /// The ops that were added since [`op_bound`](Self::op_bound) was `bound`, in id order.
    pub fn ops_since(&self, bound: usize) -> Vec<OpId> {
        (bound..self.nodes.len())
            .filter(|&index| self.nodes[index].is_some())
            .map(|index| OpId::new(self.id, index))
            .collect()
    }

    /// The tensors that were added since [`tensor_bound`](Self::tensor_bound) was `bound`, in id order.
    pub fn tensors_since(&self, bound: usize) -> Vec<TensorId> {
        (bound..self.tensors.len())
            .filter(|&index| self.tensors[index].is_some())
            .map(|index| TensorId::new(self.id, index))
            .collect()
    }

    /// The length of a side table indexed by [`OpId::index`].
    pub fn op_bound(&self) -> usize {
        self.nodes.len()
    }

    /// The length of a side table indexed by [`TensorId::index`].
    pub fn tensor_bound(&self) -> usize {
        self.tensors.len()
    }

    /// The producers of an op's inputs, once per input. None for an op that is not here.
    pub fn predecessors(&self, op: OpId) -> impl Iterator<Item = OpId> {
        self.node(op).into_iter().flat_map(|node| &node.inputs).filter_map(|&input| self[input].producer())
    }

    /// The readers of an op's outputs, once per read. None for an op that is not here.
    pub fn successors(&self, op: OpId) -> impl Iterator<Item = OpId> {
        let outputs = self.node(op).into_iter().flat_map(|node| &node.outputs);
        outputs.flat_map(|&output| self[output].consumers()).map(|port| port.op)
    }

    /// A number that rises along every data edge, to sort a few ops without ordering them all.
    /// Any edit may change it.
    pub fn rank(&self, op: OpId) -> i128 {
        self.ranking.rank(op)
    }

    /// Every op after its predecessors: in id order, except that an op is brought forward when needed.
    pub fn topological_order(&self) -> Vec<OpId> {
        let mut order = Vec::new();
        let mut seen = bitvec![0; self.op_bound()];
        let mut path = Vec::new();
        for (root, _) in self.nodes() {
            if !seen.replace(root.index(), true) {
                path.push((root, self.predecessors(root)));
            }
            while let Some((op, rest)) = path.last_mut() {
                match rest.find(|before| !seen.replace(before.index(), true)) {
                    Some(before) => path.push((before, self.predecessors(before))),
                    None => {
                        order.push(*op);
                        path.pop();
                    }
                }
            }
        }
        order
    }

    /// Its current revision, which changes when an op is added, removed or reconnected.
    pub fn revision(&self) -> Revision {
        self.history.now()
    }

    /// The ops that were added, removed or given other inputs since `revision`, oldest first.
    /// Every data edge that is new has one of them at an end.
    ///
    /// `None` if the revision is not from this graph's past.
    pub fn edited_since(&self, revision: Revision) -> Option<impl ExactSizeIterator<Item = OpId>> {
        self.history.since(revision)
    }

    /// Checks that every tensor in use has a value. Edits keep up all the other invariants.
    pub fn verify(&self) -> Result<(), Error> {
        match self.tensors().find(|(_, tensor)| matches!(tensor.source, Source::Pending) && tensor.is_used())
        {
            Some((_, tensor)) => Err(Error::Undefined(tensor.name.clone())),
            None => Ok(()),
        }
    }
}

impl<O> Index<OpId> for Graph<O> {
    type Output = Node<O>;

    fn index(&self, id: OpId) -> &Node<O> {
        self.node(id).unwrap_or_else(|error| panic!("{error}"))
    }
}

impl<O> Index<TensorId> for Graph<O> {
    type Output = Tensor;

    fn index(&self, id: TensorId) -> &Tensor {
        self.tensor(id).unwrap_or_else(|error| panic!("{error}"))
    }
}
