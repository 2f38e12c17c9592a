//! The ops that move a tensor between memories.

use ir_core::TensorType;
use ops::{Custom, Evaluator, Op, OpKind, Operator, Signature};
use regions::Reads;

/// Brings its one input, unchanged, to the device that it is placed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Transfer {
    /// From another device, or from the stage before in a pipeline.
    Copy,
    /// From an earlier stage on the same device, where it has waited in a stash.
    Restore,
    /// A weight, from remote memory.
    Load,
}

impl Transfer {
    /// The transfer that an op is, if it is one.
    pub fn of(op: &Op) -> Option<Self> {
        match op.kind() {
            OpKind::Custom(custom) => custom.get().copied(),
            _ => None,
        }
    }
}

impl From<Transfer> for Op {
    fn from(transfer: Transfer) -> Self {
        Custom::new(transfer).into()
    }
}

impl Operator for Transfer {
    fn name(&self) -> &str {
        match self {
            Self::Copy => "DeviceCopy",
            Self::Restore => "Restore",
            Self::Load => "RemoteLoad",
        }
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, ops::Error> {
        match inputs {
            &[input] => Ok(vec![input.clone()]),
            _ => Err(ops::Error::Invalid(format!("it takes 1 input, but has {}", inputs.len()))),
        }
    }

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, ops::Error> {
        Ok(Evaluator::new(signature, |_| Ok(())).updating(0).bytewise())
    }

    fn reads(&self, _signature: &Signature<'_>, _input: usize, axis: usize) -> Option<Reads> {
        Some(Reads::Same(axis))
    }

    fn flops(&self, _signature: &Signature<'_>) -> u64 {
        0
    }
}
