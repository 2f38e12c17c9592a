//! The gradients of a graph's tensors, while a backward pass sums them.

use ir_core::{AxisSlice, TensorId};
use reference::Function;
use rustc_hash::FxHashMap;

use super::parts::assemble;
use crate::error::require;
use crate::gradients::{Part, Sum};
use crate::op::Built;
use crate::{Builder, Error, Gradients, Graph};

impl Gradients {
    /// No gradients yet. They are needed for `wanted`, and for what depends on those through floats alone.
    pub fn new(graph: &Graph, wanted: &[TensorId]) -> Result<Self, Error> {
        let (mut sums, mut pending) = (FxHashMap::default(), wanted.to_vec());
        while let Some(id) = pending.pop() {
            let tensor = graph.tensor(id)?;
            if tensor.dtype().is_float() && sums.insert(id, Sum::default()).is_none() {
                pending.extend(tensor.consumers().flat_map(|port| graph[port.op].outputs()));
            }
        }
        Ok(Self(sums))
    }

    /// Whether a tensor's gradient is needed.
    pub fn wants(&self, tensor: TensorId) -> bool {
        self.0.contains_key(&tensor)
    }

    /// Whether a tensor has been given any gradient.
    pub fn has(&self, tensor: TensorId) -> bool {
        self.0.get(&tensor).is_some_and(|sum| sum.whole.is_some() || !sum.parts.is_empty())
    }

    /// Adds to a tensor's gradient, if that is needed.
    pub fn add(&mut self, b: &mut Builder<'_>, tensor: TensorId, gradient: TensorId) -> Result<(), Error> {
        let (ty, given) = (b.ty(tensor)?, b.ty(gradient)?);
        require!(ty == given, "{:?} is {ty}, but its gradient is {given}", b.graph()[tensor].name());
        if let Some(Sum { whole, .. }) = self.0.get_mut(&tensor) {
            *whole = Some(whole.map_or(Ok(gradient), |sum| b.apply(Function::Add, &[sum, gradient]))?);
        }
        Ok(())
    }

    pub(super) fn add_slice(
        &mut self,
        b: &mut Builder<'_>,
        tensor: TensorId,
        slices: &[AxisSlice],
        gradient: TensorId,
    ) -> Result<(), Error> {
        if slices.is_empty() {
            return self.add(b, tensor, gradient);
        }
        if let Some(sum) = self.0.get_mut(&tensor).filter(|_| slices.iter().all(|slice| slice.len > 0)) {
            sum.parts.push(Part::new(b, tensor, slices, gradient)?);
        }
        Ok(())
    }

    /// The sum of all that a tensor has been given, or `None` for zero.
    pub fn total(&mut self, b: &mut Builder<'_>, tensor: TensorId) -> Result<Option<TensorId>, Error> {
        let Some(sum) = self.0.get_mut(&tensor) else { return Ok(None) };
        for layer in assemble(b, tensor, std::mem::take(&mut sum.parts))? {
            self.add(b, tensor, layer)?;
        }
        Ok(self.0[&tensor].whole)
    }

    /// As [`total`](Self::total), with zero spelled out.
    pub fn total_or_zeros(&mut self, b: &mut Builder<'_>, tensor: TensorId) -> Built {
        self.total(b, tensor)?.map_or_else(|| b.zeros_like(tensor), Ok)
    }

    /// Takes away what has been summed, or else gives zeros.
    pub(super) fn take(&mut self, b: &mut Builder<'_>, tensor: TensorId) -> Built {
        self.0.get_mut(&tensor).and_then(|sum| sum.whole.take()).map_or_else(|| b.zeros_like(tensor), Ok)
    }
}
