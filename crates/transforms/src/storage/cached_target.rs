//! A cache of the target's answers.
//!
//! A target may plan a kernel to answer. Storage planning asks about most ops several times with the same layouts:
//! in the layout sweep, for the scratch, and again in each retry.

use std::cell::RefCell;

use ir_core::{Layout, OpId, TensorId};
use ops::Graph;

use crate::{Layouts, Target};

/// The most answers of each kind that are kept for one op.
const MAX_ANSWERS: usize = 16;

/// Serves a graph and edited clones of it. Ops that the clones add are not cached, since their ids clash.
pub(super) struct CachedTarget<'a> {
    target: &'a dyn Target,
    scratch: Answers<Layouts, Option<usize>>,
    preferred: Answers<Vec<Layout>, Result<Layouts, ir_core::Error>>,
}

/// By op: its inputs at the time, the query, and the answer.
struct Answers<Q, A>(RefCell<Vec<Vec<Answer<Q, A>>>>);

type Answer<Q, A> = (Vec<TensorId>, Q, A);

impl<Q, A: Clone> Answers<Q, A> {
    fn new(ops: usize) -> Self {
        Self(RefCell::new(std::iter::repeat_with(Vec::new).take(ops).collect()))
    }

    fn get<R>(&self, graph: &Graph, op: OpId, query: &R, ask: impl FnOnce() -> A) -> A
    where
        R: ToOwned<Owned = Q> + ?Sized,
        Q: PartialEq<R>,
    {
        let mut by_op = self.0.borrow_mut();
        let Some(known) = by_op.get_mut(op.index()) else { return ask() };
        let inputs = graph[op].inputs();
        if let Some((.., answer)) = known.iter().rfind(|(own, asked, _)| own == inputs && asked == query) {
            return answer.clone();
        }
        let answer = ask();
        if known.len() == MAX_ANSWERS {
            known.remove(0);
        }
        known.push((inputs.to_vec(), query.to_owned(), answer.clone()));
        answer
    }
}

impl<'a> CachedTarget<'a> {
    pub(super) fn new(target: &'a dyn Target, graph: &Graph) -> Self {
        Self { target, scratch: Answers::new(graph.op_bound()), preferred: Answers::new(graph.op_bound()) }
    }
}

impl Target for CachedTarget<'_> {
    fn preferred_layouts(
        &self,
        graph: &Graph,
        op: OpId,
        inputs: &[Layout],
    ) -> Result<Layouts, ir_core::Error> {
        self.preferred.get(graph, op, inputs, || self.target.preferred_layouts(graph, op, inputs))
    }

    fn scratch_bytes(&self, graph: &Graph, op: OpId, layouts: &Layouts) -> Option<usize> {
        self.scratch.get(graph, op, layouts, || self.target.scratch_bytes(graph, op, layouts))
    }
}
