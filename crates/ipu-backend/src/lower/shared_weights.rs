//! A large weight that several ops read, as an embedding and the projection that is tied to it do.

use ir_core::{OpId, Port, Subgraphs, TensorType};
use ops::{Graph, Op, OpKind, Signature};
use transforms::{Transfer, Weight};

use super::value::ValueId;
use super::{Lowering, ipu_of};
use crate::Error;
use crate::plan::{Residency, SecondReader, Task};

/// A weight of less than this part of a tile is cheap enough to move.
const SMALL_SHARE: usize = 8;

/// The next reader of a weight that an op is about to place.
pub(super) struct SharedWeight {
    /// Which input of the op being lowered the weight is.
    own: usize,
    op: Op,
    types: Vec<TensorType>,
    /// Which input of the other op it is.
    input: usize,
    /// For each axis that the op being lowered sees, the axis that the other op sees.
    axes: Vec<Option<usize>>,
}

impl SharedWeight {
    pub(super) fn second_reader(&self, first: &Task<'_>) -> Result<SecondReader<'_>, Error> {
        let task = Task::new(&self.op, &self.types)?;
        let (ours, theirs) = (first.axes_of(self.own), task.axes_of(self.input));
        let shared = |axis| theirs[self.axes[ours.iter().position(|&own| own == Some(axis))?]?];
        let axes = (0..first.shape.len()).map(shared).collect();
        let residency = |input| if input == self.input { Residency::Local } else { Residency::Remote };
        Ok(SecondReader { residencies: (0..self.types.len()).map(residency).collect(), task, axes })
    }
}

impl Lowering<'_> {
    /// The busiest other reader of the largest weight that this op will place, if that is worth planning for.
    pub(super) fn shared_weight(
        &mut self,
        graph: &Graph,
        op: OpId,
        inputs: &[ValueId],
    ) -> Option<SharedWeight> {
        let unplaced = (0..inputs.len()).filter(|&input| self.is_unplaced(inputs[input]));
        let own = unplaced.max_by_key(|&input| self[inputs[input]].ty.byte_len())?;
        let weight = Weight::of(graph, graph[op].inputs()[own])?;
        if weight.data.bytes().len() < self.machine().tile_bytes / SMALL_SHARE {
            return None;
        }
        let (ipu, mut views, mut readers) = (ipu_of(graph[op].placement()), vec![weight.root], Vec::new());
        while let Some(tensor) = views.pop() {
            for (port, node) in graph[tensor].consumers().map(|port| (port, &graph[port.op])) {
                let computes = Transfer::of(node.op()).is_none() && node.op().subgraphs().is_empty();
                match node.op().kind() {
                    OpKind::View(_) => {
                        views.extend(node.outputs().iter().filter(|&&view| Weight::of(graph, view).is_some()))
                    }
                    _ => readers.extend(
                        (computes && port.op != op && ipu_of(node.placement()) == ipu).then_some(port),
                    ),
                }
            }
        }
        let flops = |port: &Port| {
            Signature::of(graph, port.op).map_or(0, |signature| graph[port.op].op().flops(&signature))
        };
        let port = readers.into_iter().max_by_key(flops)?;
        let node = &graph[port.op];
        let seen = self.value(graph, node.inputs()[port.index], ipu).ok()?;
        let ((root, ours), (their_root, theirs)) = (self.root(inputs[own]), self.root(seen));
        (root == their_root).then(|| SharedWeight {
            own,
            op: node.op().clone(),
            types: node.inputs().iter().map(|&input| graph[input].ty().clone()).collect(),
            input: port.index,
            axes: ours
                .iter()
                .map(|&axis| theirs.iter().position(|&own| own.is_some() && own == axis))
                .collect(),
        })
    }
}
