//! Deciding where each tensor lies: its buffer, its strides, and what it shares them with.
//!
//! Ops keep their logical shapes, and a layout is a side table. So a channels-last convolution needs no
//! transposes around it, and no op needs a second form for it.

mod homes;
mod overwrites;
mod pads;
mod views;

use std::collections::BTreeMap;
use std::fmt;

use aliases::Aliases;
use ir_core::{Layout, OpId, TensorId};
use ops::{Graph, InPlace, OpKind, View};
use topocons::TopoCons;

use crate::{Error, Layouts, Target};
use homes::Homes;

/// Where a tensor lies.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Home {
    /// Names the buffer by a tensor that fills it exactly.
    pub buffer: TensorId,
    /// Where the elements are in that buffer.
    pub layout: Layout,
}

/// A home for each tensor of a graph but its weights.
#[derive(Clone, Debug)]
pub struct Storage {
    homes: Homes,
    counts: [usize; 3],
}

impl Storage {
    /// Makes every op that only rearranges elements a view, lets ops overwrite what is dead, and adds to
    /// `constraints` the orders that make this safe. No value changes.
    ///
    /// Where the target cannot take a view, a [`View::Copy`] is put in, so afterwards only copies and ops
    /// that compute do any work. Outputs are in row-major order. So are inputs, except one that makes up
    /// most of a concatenation: it lies in the result from the start. Any input that is not also an output
    /// may be overwritten.
    ///
    /// An overwrite that the graph already asks for is tried first, and dropped if it is not safe.
    pub fn assign(graph: &mut Graph, target: &dyn Target, constraints: &mut TopoCons) -> Result<Self, Error> {
        graph.verify()?;
        let requests = overwrites::withdraw(graph)?;
        pads::expand(graph, constraints)?;
        let mut homes = views::lay_out(graph, target)?;
        overwrites::choose(graph, target, &mut homes, constraints, &requests)?;

        let count =
            |wanted: fn(&ops::Op) -> bool| graph.nodes().filter(|(_, node)| wanted(node.op())).count();
        let counts = [
            count(|op| op.in_place() == Some(InPlace::View)),
            count(|op| matches!(op.in_place(), Some(InPlace::Overwrite(_)))),
            count(|op| *op.kind() == OpKind::View(View::Copy)),
        ];
        Ok(Self { homes, counts })
    }

    /// Where a tensor lies. `None` for a weight.
    pub fn home(&self, tensor: TensorId) -> Option<&Home> {
        self.homes.get(tensor)
    }

    /// The layouts that the target agreed to run an op with.
    pub fn layouts(&self, graph: &Graph, op: OpId) -> Result<Layouts, Error> {
        graph.node(op)?;
        Ok(homes::layouts(graph, op, |tensor| self.home(tensor)))
    }

    /// An order of the ops that keeps the constraints and needs little memory, scratch included.
    pub fn schedule(
        &self,
        graph: &Graph,
        target: &dyn Target,
        constraints: &TopoCons,
        options: &topocons::Options,
    ) -> Result<topocons::Schedule<OpId>, Error> {
        let mut storage = topocons::Storage::default();
        let mut tenants: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (tensor, home) in graph.tensors().filter_map(|(tensor, _)| Some((tensor, self.home(tensor)?))) {
            tenants.entry(home.buffer).or_default().push(tensor);
        }
        for (buffer, tensors) in tenants {
            storage.share(tensors, graph.tensor(buffer)?.ty().byte_len() as u64);
        }
        for (op, _) in graph.nodes().filter(|(_, node)| node.op().in_place() != Some(InPlace::View)) {
            storage.set_scratch(
                op,
                target.scratch_bytes(graph, op, &self.layouts(graph, op)?).unwrap_or(0) as u64,
            );
        }
        Ok(topocons::schedule(&Aliases::new(graph)?, constraints, &storage, options)?)
    }
}

impl fmt::Display for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [views, overwrites, copies] = self.counts;
        write!(f, "{views} views, {overwrites} overwrites, {copies} copies")
    }
}
