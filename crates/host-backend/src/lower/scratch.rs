//! The scratch of a kernel whose lengths vary. A shorter length may need more, since it may get another method.

use std::cell::RefCell;
use std::collections::BTreeSet;

use ir_core::{Layout, Variable};
use kernels::{Machine, Spec, View};
use rustc_hash::FxHashMap;

use super::lowered::Operand;

/// The lengths that are tried grow by 1/N. Blocks are cut evenly, so their size swings within every doubling.
const STEPS_PER_DOUBLING: i64 = 4;

/// Planning lowers each op many times, and layers are alike.
#[derive(Default)]
pub(super) struct ScratchCache(RefCell<FxHashMap<(Spec, Vec<Layout>), usize>>);

impl ScratchCache {
    /// The most that it needs over a sample of lengths. A runner has a way out for any other.
    pub(super) fn most(&self, spec: &Spec, inputs: &[Operand], output: &Operand, machine: &Machine) -> usize {
        let operands = || inputs.iter().chain([output]);
        let key = (spec.clone(), operands().map(|operand| operand.layout.clone()).collect());
        *self.0.borrow_mut().entry(key).or_insert_with(|| {
            let variables: BTreeSet<_> =
                operands().flat_map(|operand| operand.layout.shape().variables()).collect();
            let mut samples = BTreeSet::new();
            for &swept in &variables {
                let lens = std::iter::successors(Some(swept.low), |&len| {
                    (len < swept.high).then(|| swept.high.min(len + 1 + len / STEPS_PER_DOUBLING))
                });
                for (len, others) in lens.flat_map(|len| [0, len, i64::MAX].map(|others| (len, others))) {
                    let value =
                        |own: &Variable| if own == swept { len } else { others.clamp(own.low, own.high) };
                    samples.insert(
                        operands().map(|operand| operand.layout.shape().at(&value)).collect::<Vec<_>>(),
                    );
                }
            }
            let needs = samples.iter().filter_map(|shapes| {
                let views: Vec<View> =
                    operands().zip(shapes).map(|(operand, shape)| operand.view_at(shape)).collect();
                Some(spec.plan(&views[..inputs.len()], &views[inputs.len()], machine).ok()?.scratch_bytes())
            });
            let views: Vec<_> = inputs.iter().map(Operand::view).collect();
            needs
                .chain(spec.plan(&views, &output.view(), machine).map(|kernel| kernel.scratch_bytes()))
                .max()
                .unwrap_or(0)
        })
    }
}
