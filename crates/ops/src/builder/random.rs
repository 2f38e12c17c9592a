//! Random numbers, as a pure function of a key, the op and each element's position.

use std::hash::BuildHasher;

use ir_core::{DType, Data, GraphId, Shape, TensorId};
use reference::Function::{Add, Mul, Uniform};
use rustc_hash::FxBuildHasher;

use crate::error::invalid;
use crate::op::Built;
use crate::{Builder, Error, OpKind};

/// The name of the input, a `u64` with no axes, that random ops draw from. Give it a new value for each run.
pub const RANDOM_KEY: &str = "popfit.random_key";

/// The name of a loop's first input.
pub(super) const TRIP: &str = "trip";

impl Builder<'_> {
    /// The key of this run and, in a loop, of this trip.
    pub(super) fn random_key(&mut self) -> Result<Option<TensorId>, Error> {
        let inputs = self.graph.inputs();
        let Some(&key) = inputs.iter().find(|&&input| self.graph[input].name() == RANDOM_KEY) else {
            return Ok(None);
        };
        if self.graph.id() == GraphId::MAIN || self.graph[inputs[0]].name() != TRIP {
            return Ok(Some(key));
        }
        // The product keeps the trips of an inner loop apart from those of an outer one.
        let (trip, odd) =
            (self.convert(inputs[0], DType::U64)?, self.constant(Data::scalar(0xd134_2543_de82_ef95u64)));
        self.apply(Mul, &[key, odd]).and_then(|key| self.apply(Add, &[key, trip])).map(Some)
    }

    /// New `f32` numbers between zero and one. `seed` is the model's own for this op.
    pub(crate) fn uniform(&mut self, shape: &Shape, seed: f64) -> Built {
        let key = self.random_key()?.ok_or_else(|| invalid!("a random op needs the input {RANDOM_KEY:?}"))?;
        let earlier =
            self.graph.nodes().filter(|(_, node)| *node.op().kind() == OpKind::Function(Uniform)).count();
        let stream = self.constant(Data::scalar(FxBuildHasher.hash_one((
            &self.label,
            earlier as u64,
            seed.to_bits(),
        ))));
        let inputs = [self.apply(Add, &[key, stream])?, self.iota(shape)?];
        self.apply(Uniform, &inputs)
    }
}
