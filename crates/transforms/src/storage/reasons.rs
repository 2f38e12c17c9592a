//! Why a tensor has memory of its own.

use ir_core::{OpId, TensorId};
use ops::{Graph, OpKind, describe};
use rustc_hash::FxHashMap;

use super::location::TensorLocation;

#[derive(Clone, Copy, Debug)]
pub(super) enum Reason {
    /// It is a copy, in the layout that this op needs.
    CopiedFor(OpId),
    CopiedAsOutput,
    CopiedToFreeBuffer,
    CopiedOutOfState,
    /// Its op could run in place on this input, but that was refused.
    NotInPlace(TensorId, Refusal),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Refusal {
    ReadLaterBy(OpId),
    Returned,
    ReadTwice,
    Repeats,
    State,
    Strides,
    SmallShare,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Reasons(FxHashMap<TensorId, Reason>);

impl Reasons {
    /// Only the first reason for a tensor is kept.
    pub(super) fn record(&mut self, tensor: TensorId, reason: Reason) {
        self.0.entry(tensor).or_insert(reason);
    }

    pub(super) fn explain(
        &self,
        graph: &Graph,
        tensor: TensorId,
        location: &TensorLocation,
    ) -> Option<String> {
        let node = graph
            .node(graph.tensor(tensor).ok()?.producer()?)
            .ok()
            .filter(|node| node.op().in_place().is_none())?;
        let named = |op: OpId| graph.node(op).map_or("another op".into(), |node| describe(graph, node));
        if graph.tensor(location.buffer).ok()?.ty().byte_len() > graph[tensor].ty().byte_len() {
            return Some(format!(
                "it is the first part to be written into the concatenation {:?}",
                graph[location.buffer].name()
            ));
        }
        Some(match self.0.get(&tensor) {
            Some(&Reason::CopiedFor(op)) => {
                format!("it is a copy, because {} cannot take the original's strides", named(op))
            }
            Some(Reason::CopiedAsOutput) => {
                "it is a copy, because outputs are in row-major order in the arena".into()
            }
            Some(Reason::CopiedToFreeBuffer) => {
                "it is a copy of a small slice, so that the rest of that buffer can go".into()
            }
            Some(Reason::CopiedOutOfState) => {
                "it is a copy, because its memory is about to take a state's new value".into()
            }
            Some(&Reason::NotInPlace(input, refusal)) => {
                let why = match refusal {
                    Refusal::ReadLaterBy(op) => format!("{} still needs it", named(op)),
                    Refusal::Returned => "that is an output, or is kept".into(),
                    Refusal::ReadTwice => "the op also reads that memory through another input".into(),
                    Refusal::Repeats => "that repeats its elements".into(),
                    Refusal::State => "that holds a state".into(),
                    Refusal::Strides => "the two need different layouts".into(),
                    Refusal::SmallShare => {
                        "that is a small part of a buffer, all of which would stay alive".into()
                    }
                };
                format!("it cannot overwrite {:?}: {why}", graph.tensor(input).ok()?.name())
            }
            None if matches!(node.op().kind(), OpKind::Function(_)) => {
                "its op has no input of its type to overwrite".into()
            }
            None => "its op cannot work in place".into(),
        })
    }
}
