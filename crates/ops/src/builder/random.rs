//! Random numbers, as a pure function of a key, the op and each element's position.

use std::hash::BuildHasher;

use ir_core::{DType, Data, GraphId, Shape, TensorId};
use reference::Function::{Add, Drop, Mul, Uniform};
use rustc_hash::FxBuildHasher;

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

    /// A key for one more op. `seed` is the model's own for it.
    fn stream_key(&mut self, seed: f64) -> Built {
        let key = self.random_key()?.ok_or(Error::NoRandomKey)?;
        let draws = |kind: &OpKind| matches!(kind, OpKind::Function(Uniform | Drop(_)));
        let earlier = self.graph.nodes().filter(|(_, node)| draws(node.op().kind())).count();
        let stream = self.constant(Data::scalar(FxBuildHasher.hash_one((
            &self.label,
            earlier as u64,
            seed.to_bits(),
        ))));
        self.apply(Add, &[key, stream])
    }

    /// New `f32` numbers between zero and one.
    pub(crate) fn uniform(&mut self, shape: &Shape, seed: f64) -> Built {
        let inputs = [self.stream_key(seed)?, self.iota(shape)?];
        self.apply(Uniform, &inputs)
    }

    /// Tensors of one shape, with zeros at the same new places. Those are `ratio` of all.
    pub(crate) fn dropped<const N: usize>(
        &mut self,
        mut tensors: [TensorId; N],
        ratio: f64,
        seed: f64,
    ) -> Result<[TensorId; N], Error> {
        let (shape, mut keys) = (self.shape_of(tensors[0])?, self.stream_key(seed)?);
        let mut counters = self.constant(Data::scalar(0i64));
        if let Some(last) = shape.len().checked_sub(1) {
            let lines = self.iota(&shape.with(last, 1)).and_then(|lines| self.convert(lines, DType::U64))?;
            (keys, counters) = (self.apply(Add, &[keys, lines])?, self.iota(&shape.select([last]))?);
        }
        for x in &mut tensors {
            *x = self.apply(Drop((ratio * 2f64.powi(32)) as u32), &[*x, keys, counters])?;
        }
        Ok(tensors)
    }
}
