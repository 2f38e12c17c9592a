//! One of a session's compiled models, with the instances that no thread is using.

use std::ops::Deref;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use ir_core::TensorType;

use super::history::{Input, Scope};
use crate::{Compiled, Error, Instance};

#[derive(Debug)]
pub(super) struct Plan {
    pub(super) compiled: Compiled,
    pub(super) scope: Scope,
    /// The history that this came from.
    history: u64,
    pub(super) max_length: Option<usize>,
    /// The number of its latest run.
    pub(super) last_used: AtomicU64,
    idle: Mutex<Vec<Instance<'static>>>,
}

/// The outputs of one run. It dereferences to the instance that has them, which goes back to its session afterwards.
#[derive(Debug)]
pub struct Outputs {
    plan: Arc<Plan>,
    instance: Option<Instance<'static>>,
}

impl Plan {
    pub(super) fn new(
        compiled: Compiled,
        (scope, history): (Scope, u64),
        max_length: Option<usize>,
        run: u64,
    ) -> Self {
        Self { compiled, scope, history, max_length, last_used: run.into(), idle: Mutex::default() }
    }

    /// Whether it was compiled for just one run's shapes and values, so that what it refuses the model does too.
    pub(super) fn is_exact(&self) -> bool {
        self.scope.varying.is_empty() && !self.scope.shapes.iter().any(|shape| shape.is_ranged())
    }

    /// Whether each input is within its own range. A run finds out if they also suit each other.
    pub(super) fn takes(&self, inputs: &[Input<'_>]) -> bool {
        let find = |name: &str| inputs.iter().find(|input| input.name == name);
        let fits = |(name, ty): (&str, &TensorType)| {
            find(name).is_some_and(|Input { dtype, shape, .. }| {
                let has = |axis: usize| {
                    shape[axis] == ty.shape[axis]
                        || (ty.shape.varies(axis)
                            && ty.shape.size(axis).range().contains(&(shape[axis] as i64)))
                };
                (*dtype, shape.len()) == (ty.dtype, ty.shape.len()) && (0..shape.len()).all(has)
            })
        };
        let (mut free, mut fixed) = (self.compiled.inputs(), self.compiled.fixed_inputs());
        free.len() + fixed.len() == inputs.len()
            && free.all(fits)
            && fixed.all(|(name, value)| {
                fits((name, value.ty())) && find(name).is_some_and(|input| input.bytes == value.bytes())
            })
    }

    /// Whether it takes all that another does.
    pub(super) fn covers(&self, other: &Self) -> bool {
        let encloses = |((a, ours), (b, theirs)): ((&str, &TensorType), (&str, &TensorType))| {
            let has = |(ours, theirs): (ir_core::Extent, ir_core::Extent)| {
                ours.size.low() <= theirs.size.low() && theirs.size.high() <= ours.size.high()
            };
            a == b
                && ours.shape.len() == theirs.shape.len()
                && ours.shape.extents().zip(theirs.shape.extents()).all(has)
        };
        let (ours, theirs) = (&self.compiled, &other.compiled);
        self.history == other.history
            && ours.inputs().len() == theirs.inputs().len()
            && ours.inputs().zip(theirs.inputs()).all(encloses)
            && ours.fixed_inputs().eq(theirs.fixed_inputs())
    }

    /// `number` chooses what its random ops draw.
    pub(super) fn run(self: &Arc<Self>, inputs: &[Input<'_>], number: u64) -> Result<Outputs, Error> {
        self.last_used.store(number, Relaxed);
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let mut outputs = Outputs { plan: Arc::clone(self), instance: None };
        let instance = outputs.instance.insert(idle.map_or_else(|| self.compiled.instance(), Ok)?);
        instance.skip_to_run(number);
        inputs.iter().try_for_each(|input| {
            instance.set_input_bytes(input.name, input.dtype, input.shape, input.bytes)
        })?;
        instance.run().map(|()| outputs)
    }
}

impl Outputs {
    /// The model that ran, which lists the outputs.
    pub fn compiled(&self) -> &Compiled {
        &self.plan.compiled
    }
}

impl Deref for Outputs {
    type Target = Instance<'static>;

    fn deref(&self) -> &Self::Target {
        self.instance.as_ref().expect("it is taken only when this is dropped")
    }
}

impl Drop for Outputs {
    fn drop(&mut self) {
        self.plan.idle.lock().unwrap_or_else(PoisonError::into_inner).extend(self.instance.take());
    }
}
