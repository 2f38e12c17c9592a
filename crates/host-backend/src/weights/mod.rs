//! The weights that the steps read, each held once in the form that its kernel wants.

mod cache;
mod load;

use ir_core::{Data, TensorId, TensorType};
use ops::{Graph, View};
use rustc_hash::FxHashMap;
use transforms::Weight;

pub use cache::WeightCache;
pub(crate) use load::Weights;

use crate::Plan;
use crate::lower::{Form, WeightSource};

/// A weight up to this size is copied out of its file, which would keep far more than that in memory around it.
const MAX_COPIED_BYTES: usize = 1 << 20;

/// The distinct weights of a plan, before any is read.
#[derive(Debug, Default)]
pub(crate) struct WeightPlan {
    entries: Vec<Entry>,
    /// The entry for each step's arguments that are weights, by part, step and position.
    numbers: FxHashMap<[usize; 3], usize>,
    bytes: usize,
}

#[derive(Debug)]
struct Entry {
    /// Which of the plan's parts the tensor is in.
    part: usize,
    tensor: TensorId,
    form: Form,
    /// The size of its packed form or its copy. `None` if it is read where it lies, as in a mapped file.
    held_bytes: Option<usize>,
}

impl WeightPlan {
    pub(crate) fn new(parts: &[&Plan]) -> Self {
        let mut plan = Self::default();
        let mut seen: FxHashMap<(Root<'_>, Vec<&View>, &Form), usize> = FxHashMap::default();
        let mut read_in_place: FxHashMap<Root<'_>, usize> = FxHashMap::default();
        let steps = parts.iter().enumerate().flat_map(|(part, own)| {
            own.steps.iter().enumerate().map(move |(number, step)| (part, &own.graph, number, step))
        });
        for (part, graph, step_number, step) in steps {
            for (position, argument) in step.lowered.arguments.iter().enumerate() {
                let (tensor, form) = (graph[step.op].inputs()[argument.input], &argument.form);
                let Some(weight) = Weight::of(graph, tensor) else { continue };
                let number = *seen
                    .entry((root(graph, &weight), weight.views.clone(), form))
                    .or_insert(plan.entries.len());
                plan.numbers.insert([part, step_number, position], number);
                if number < plan.entries.len() {
                    continue;
                }
                let held_bytes = match (form, stretch(&weight, form)) {
                    (Form::Packed { format, .. }, _) => Some(format.bytes()),
                    (_, Some(data)) if stays_in_place(&data, form) => {
                        let read = read_in_place.entry(root(graph, &weight)).or_default();
                        *read = (*read + data.bytes().len()).min(weight.data.bytes().len());
                        None
                    }
                    (_, Some(data)) => Some(data.bytes().len()),
                    (_, None) => Some(graph[tensor].ty().byte_len()),
                };
                plan.entries.push(Entry { part, tensor, form: form.clone(), held_bytes });
            }
        }
        let sizes =
            plan.entries.iter().filter_map(|entry| entry.held_bytes).chain(read_in_place.into_values());
        plan.bytes = sizes.fold(0, usize::saturating_add);
        plan
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn number(&self, part: usize, step: usize, position: usize) -> Option<usize> {
        self.numbers.get(&[part, step, position]).copied()
    }
}

/// Tells weights apart: a constant by where its bytes lie, since each body has its own tensor for it, and a
/// parameter by its tensor too.
type Root<'g> = (*const u8, &'g TensorType, Option<TensorId>);

fn root<'g>(graph: &Graph, weight: &Weight<'g>) -> Root<'g> {
    (
        weight.data.bytes().as_ptr(),
        weight.data.ty(),
        graph[weight.root].constant().is_none().then_some(weight.root),
    )
}

/// The bytes of the constant that a form refers to, unless they must first be gathered.
fn stretch(weight: &Weight<'_>, form: &Form) -> Option<Data> {
    let (Form::Weight { source, .. } | Form::Packed { source, .. }) = form else { return None };
    let layout = weight.layout().filter(|layout| *source == WeightSource::Span || layout.is_dense())?;
    weight.data.flat_slice(layout.span())
}

fn stays_in_place(data: &Data, form: &Form) -> bool {
    let is_aligned = data.bytes().as_ptr().addr().is_multiple_of(data.ty().dtype.size());
    data.bytes().len() > MAX_COPIED_BYTES
        && (is_aligned || matches!(form, Form::Weight { aligned: false, .. }))
}
