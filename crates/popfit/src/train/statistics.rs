//! The running statistics of batch norms in training mode.
//!
//! No batch reads them, so they are kept outside the graph, which only gives each batch's own.

use std::ops::Range;

use ir_core::{DType, TensorType};
use onnx_io::RunningStatistic;
use ops::Scalar;

use crate::{Error, Instance};

#[derive(Debug, Default)]
pub(super) struct Statistics {
    pub(super) all: Vec<Statistic>,
    /// Their values after the last whole step.
    pub(super) memory: Vec<u8>,
    /// Their values within a step, which may yet be given up.
    pending: Vec<u8>,
}

#[derive(Debug)]
pub(super) struct Statistic {
    pub(super) source: RunningStatistic,
    /// As it is kept: half precision would round most updates away.
    pub(super) ty: TensorType,
    pub(super) bytes: Range<usize>,
}

impl Statistics {
    pub(super) fn new(sources: Vec<RunningStatistic>) -> Self {
        let mut end = 0;
        let place = |source: RunningStatistic| {
            let TensorType { dtype, shape } = source.initial.ty();
            let ty = TensorType::new(if *dtype == DType::F64 { DType::F64 } else { DType::F32 }, shape);
            end += ty.byte_len();
            Statistic { bytes: end - ty.byte_len()..end, ty, source }
        };
        let all = sources.into_iter().map(place).collect();
        let mut statistics = Self { all, memory: vec![0; end], pending: vec![0; end] };
        statistics.reset();
        statistics
    }

    /// Goes back to the model's own values.
    pub(super) fn reset(&mut self) {
        for Statistic { source, ty, bytes } in &self.all {
            Scalar::fill(ty.dtype, &mut self.memory[bytes.clone()], source.initial.scalars());
        }
    }

    /// The outputs of the model's graph that they are updated from.
    pub(super) fn outputs(&self) -> impl Iterator<Item = &String> {
        self.all.iter().flat_map(|own| &own.source.updates).map(|update| &update.output)
    }

    pub(super) fn begin_step(&mut self) {
        self.pending.copy_from_slice(&self.memory);
    }

    /// Takes in the batch that has just run.
    pub(super) fn update(&mut self, instance: &Instance<'_>) -> Result<(), Error> {
        for Statistic { source, ty, bytes } in &self.all {
            let running = &mut self.pending[bytes.clone()];
            for update in &source.updates {
                let share = (1.0 - update.momentum) * update.correction;
                let blend = |old: f64, batch: f64| update.momentum * old + share * batch;
                if ty.dtype == DType::F64 {
                    for (own, &batch) in
                        running.as_chunks_mut().0.iter_mut().zip(instance.output(&update.output)?)
                    {
                        *own = blend(f64::from_ne_bytes(*own), batch).to_ne_bytes();
                    }
                } else {
                    for (own, &batch) in
                        running.as_chunks_mut().0.iter_mut().zip(instance.output::<f32>(&update.output)?)
                    {
                        *own = (blend(f32::from_ne_bytes(*own).into(), batch.into()) as f32).to_ne_bytes();
                    }
                }
            }
        }
        Ok(())
    }

    pub(super) fn end_step(&mut self) {
        std::mem::swap(&mut self.memory, &mut self.pending);
    }

    /// Each with its present value.
    pub(super) fn values(&self) -> impl Iterator<Item = (&Statistic, &[u8])> {
        self.all.iter().map(|own| (own, &self.memory[own.bytes.clone()]))
    }
}
