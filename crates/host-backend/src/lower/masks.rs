//! Which keys a constant mask leaves each query, so that attention can skip the others.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use ir_core::{Layout, TensorId};
use ops::{Graph, Mask};
use rustc_hash::FxHashMap;
use transforms::Weight;

/// A score that is lowered by this much has no weight beside one that is not.
const HUGE: f32 = -1e30;

/// What a constant mask leaves each query.
pub(super) struct Visibility {
    /// From the first key that it sees to the last.
    pub(super) keys: Vec<Range<usize>>,
    /// Whether the mask does nothing more than that.
    pub(super) is_all: bool,
}

/// Each mask is read once, though planning lowers an op many times and every layer shares the mask.
#[derive(Default)]
pub(super) struct MaskCache(RefCell<FxHashMap<MaskUse, Option<Rc<Visibility>>>>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct MaskUse {
    pub(super) tensor: TensorId,
    pub(super) mask: Mask,
    /// The numbers of queries and keys.
    pub(super) size: [usize; 2],
    /// With other masks, a score that is merely lowered a long way may still be its row's highest.
    pub(super) is_alone: bool,
}

impl MaskCache {
    /// `None` unless the mask is a constant that hides the same keys from every head.
    pub(super) fn visibility(&self, graph: &Graph, used: MaskUse) -> Option<Rc<Visibility>> {
        let read = || {
            let weight =
                Weight::of(graph, used.tensor).filter(|weight| graph[weight.root].constant().is_some())?;
            visibility(&weight, used).map(Rc::new)
        };
        self.0.borrow_mut().entry(used).or_insert_with(read).clone()
    }
}

/// `None` if the mask differs between heads or examples, or hides nothing.
fn visibility(weight: &Weight<'_>, used: MaskUse) -> Option<Visibility> {
    let layout = weight.layout()?;
    let (leading, last) = layout.shape().split_at(layout.shape().len().saturating_sub(2));
    (!layout.shape().is_ranged()).then_some(())?;
    let matrix = (0..leading.len()).try_fold(layout.clone(), |layout, axis| {
        layout.sliced(axis, (0..1).into()).filter(|_| layout.strides()[axis] == 0)
    });
    let matrix: Layout = matrix?.reshaped(last)?.broadcast(used.size)?;

    // What the mask adds to a score, where replacing it by a huge number counts as adding that.
    let (numbers, flags) = (weight.data.values::<f32>(), weight.data.values::<u8>());
    let added = |position: usize| match used.mask {
        Mask::Replace { when, fill } if (flags.as_ref()?[position] != 0) == when => {
            Some(Some(fill.to_f64() as f32).filter(|&fill| fill <= HUGE).unwrap_or(1.0))
        }
        Mask::Replace { .. } => Some(0.0),
        _ => Some(numbers.as_ref()?[position]),
    };
    let (mut keys, mut is_all) = (Vec::new(), true);
    for query in 0..used.size[0] {
        let row = matrix
            .sliced(0, (query..query + 1).into())?
            .positions()
            .map(added)
            .collect::<Option<Vec<_>>>()?;
        let floor = if used.is_alone && row.iter().any(|&value| value > HUGE / 1e10) {
            HUGE
        } else {
            f32::NEG_INFINITY
        };
        let is_seen = |value: &f32| *value > floor || value.is_nan();
        let seen = row.iter().position(is_seen).unwrap_or(0)
            ..row.iter().rposition(is_seen).map_or(0, |last| last + 1);
        is_all &= row[seen.clone()].iter().all(|&value| value == 0.0);
        keys.push(seen);
    }
    keys.iter().any(|seen| seen.len() < used.size[1]).then_some(Visibility { keys, is_all })
}
