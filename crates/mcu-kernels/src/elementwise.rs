//! A function of one element from each input.

use super::functions::Function;
use super::nest::Nest;
use super::number::{Domain, Type};
use super::task::{BadValue, Kernel, Task};

/// The operands are the output and three inputs. A function of fewer ignores the last.
#[derive(Clone, Debug)]
pub struct Map<D, F> {
    /// What it computes in.
    pub domain: D,
    /// What it computes.
    pub function: F,
    /// The loops.
    pub nest: Nest<4>,
    /// The operands' types.
    pub types: [Type; 4],
}

impl<D: Domain, F: Function<D>> Kernel for Map<D, F> {
    #[inline(never)]
    unsafe fn run(&self, task: &Task) -> Result<(), BadValue> {
        let ([result, first, second, third], mut outcome) = (self.types, Ok(()));
        self.nest.for_each(task.operands(), |[to, a, b, c]| {
            let b = if F::INPUTS > 1 { D::load(b, second) } else { D::Value::default() };
            let c = if F::INPUTS > 2 { D::load(c, third) } else { D::Value::default() };
            match F::apply(D::load(a, first), b, c) {
                Some(value) => D::store(to, result, value),
                None => outcome = Err(BadValue),
            }
        });
        outcome
    }
}
