//! The weights that the steps read, each held once in the form that its kernel wants.

mod cache;
mod load;

use ir_core::{Data, TensorId, TensorType};
use ops::{Graph, View};
use rustc_hash::FxHashMap;
use transforms::{HeldWeight, Weight};

pub use cache::WeightCache;
pub(crate) use load::Weights;

use crate::lower::{Form, WeightSource};
use crate::{Plan, Step};

/// A weight up to this size is copied out of its file, which would keep far more than that in memory around it.
const MAX_COPIED_BYTES: usize = 1 << 20;

/// The distinct weights of a plan, before any is read.
#[derive(Debug, Default)]
pub(crate) struct WeightPlan {
    entries: Vec<Entry>,
    /// The entry for each step's arguments that are weights, by part, step and position.
    numbers: FxHashMap<[usize; 3], usize>,
    /// What the outermost steps hold. Fitting leaves bodies as they are.
    pub(crate) held: Vec<HeldWeight>,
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
    /// The weights of some steps and of their bodies, which are numbered as [`Plan::parts`] are.
    pub(crate) fn new(graph: &Graph, steps: &[Step]) -> Self {
        let bodies = steps.iter().flat_map(Step::bodies).flat_map(Plan::parts);
        let parts = std::iter::once((graph, steps)).chain(bodies.map(|body| (&body.graph, &body.steps[..])));
        let mut plan = Self::default();
        let mut seen: FxHashMap<(Root<'_>, Vec<&View>, &Form), usize> = FxHashMap::default();
        let mut read_in_place: FxHashMap<Root<'_>, usize> = FxHashMap::default();
        let steps = parts.enumerate().flat_map(|(part, (graph, steps))| {
            steps.iter().enumerate().map(move |(number, step)| (part, graph, number, step))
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
                let mut read_bytes = 0;
                let held_bytes = match (form, stretch(&weight, form)) {
                    (Form::Packed { format, .. }, _) => Some(format.bytes()),
                    (_, Some(data)) if stays_in_place(&data, form) => {
                        let read = read_in_place.entry(root(graph, &weight)).or_default();
                        read_bytes = data.bytes().len().min(weight.data.bytes().len() - *read);
                        *read += read_bytes;
                        None
                    }
                    (_, Some(data)) => Some(data.bytes().len()),
                    (_, None) => Some(graph[tensor].ty().byte_len()),
                };
                let bytes = held_bytes.unwrap_or(read_bytes);
                plan.bytes = plan.bytes.saturating_add(bytes);
                plan.held.extend((part == 0).then(|| HeldWeight::new(weight.root, step.op, bytes)));
                plan.entries.push(Entry { part, tensor, form: form.clone(), held_bytes });
            }
        }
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
