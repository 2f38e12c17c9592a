//! Ensembles of decision trees.

use reference::TreeEnsemble;
use regions::Reads;

use super::forward::forward_to_reference;
use crate::{Operator, Signature};

impl Operator for TreeEnsemble {
    forward_to_reference!();

    fn reads(&self, _signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        Some(if (input, axis) == (0, 0) { Reads::Same(0) } else { Reads::All })
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        let [rows, trees] = [0, 1].map(|input| signature.inputs()[input].shape[0] as u64);
        rows.saturating_mul(trees).saturating_mul(self.depth as u64 + 1)
    }
}
