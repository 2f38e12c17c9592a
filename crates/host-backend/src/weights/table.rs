//! The distinct weights that a plan's steps read, before any is loaded.

use ir_core::{Data, OpId, TensorId, TensorType};
use ops::{Graph, View};
use runtime::{Residency, WeightSegment};
use rustc_hash::FxHashMap;
use transforms::{ResidentWeight, Weight};

use crate::graph_plan::{PlannedStep, blocks};
use crate::lower::{Form, WeightSource};

/// A weight up to this size is copied out of its file, which would keep far more than that in memory around it.
const MAX_COPIED_BYTES: usize = 1 << 20;

/// Has one entry for each of the program's weight segments.
#[derive(Debug, Default)]
pub(crate) struct WeightTable {
    pub(crate) entries: Vec<Entry>,
    /// The entry for each input that is a weight, by block, step and position.
    numbers: FxHashMap<[usize; 3], usize>,
    /// What the main block's steps hold. The search for a budget leaves bodies as they are.
    pub(crate) held: Vec<ResidentWeight>,
    bytes: usize,
}

#[derive(Debug)]
pub(crate) struct Entry {
    /// The [block](blocks) whose graph has the tensor.
    pub(crate) block: usize,
    pub(crate) tensor: TensorId,
    /// The first step that reads it.
    pub(crate) reader: OpId,
    pub(super) form: Form,
    pub(super) bytes: usize,
    /// Those of them that no earlier entry shares.
    pub(crate) own_bytes: usize,
    /// Whether it is read where it lies, as in a mapped file, rather than packed or copied.
    pub(super) is_in_place: bool,
}

impl WeightTable {
    /// The weights of some steps and of their bodies.
    pub(crate) fn new(graph: &Graph, steps: &[PlannedStep]) -> Self {
        let mut table = Self::default();
        let mut seen: FxHashMap<(Root<'_>, Contents<'_>), usize> = FxHashMap::default();
        let mut read_in_place: FxHashMap<*const [u8], usize> = FxHashMap::default();
        let steps = blocks(graph, steps).into_iter().enumerate().flat_map(|(block, (graph, steps))| {
            steps.iter().enumerate().map(move |(number, step)| (block, graph, number, step))
        });
        for (block, graph, step_number, step) in steps {
            for (position, input) in step.lowered.inputs.iter().enumerate() {
                let (tensor, form) = (graph[step.op].inputs()[input.port], &input.form);
                let Some(weight) = Weight::of(graph, tensor) else { continue };
                let contents = match (form, source_span(&weight, form)) {
                    (&Form::Weight { aligned, .. }, Some(span)) => Contents::Span(span.bytes(), aligned),
                    _ => Contents::Made(weight.views.clone(), form),
                };
                let number = *seen.entry((root(graph, &weight), contents)).or_insert(table.entries.len());
                table.numbers.insert([block, step_number, position], number);
                if number < table.entries.len() {
                    continue;
                }
                let bytes = segment_bytes(graph, tensor, form).unwrap_or(0);
                let is_in_place = !matches!(form, Form::Packed { .. })
                    && source_span(&weight, form).is_some_and(|data| stays_in_place(&data, form));
                // Views that overlap in one constant count for no more than that constant.
                let mut added = bytes;
                if is_in_place {
                    let read = read_in_place.entry(weight.data.bytes()).or_default();
                    added = bytes.min(weight.data.bytes().len() - *read);
                    *read += added;
                }
                table.bytes = table.bytes.saturating_add(added);
                table.held.extend((block == 0).then(|| ResidentWeight::new(weight.root, step.op, added)));
                table.entries.push(Entry {
                    block,
                    tensor,
                    reader: step.op,
                    form: form.clone(),
                    bytes,
                    own_bytes: added,
                    is_in_place,
                });
            }
        }
        table
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The segment that a step's input is, if it is a weight.
    pub(crate) fn segment(&self, block: usize, step: usize, position: usize) -> Option<usize> {
        self.numbers.get(&[block, step, position]).copied()
    }

    pub(crate) fn segments(&self) -> impl Iterator<Item = WeightSegment> {
        self.entries.iter().map(|entry| WeightSegment {
            bytes: entry.bytes,
            residency: Residency::Resident,
            format: if let Form::Packed { format, .. } = &entry.form {
                Some((**format).clone())
            } else {
                None
            },
        })
    }
}

/// What a segment holds of a weight.
#[derive(PartialEq, Eq, Hash)]
enum Contents<'g> {
    /// These bytes of it, perhaps aligned. A matrix and its transpose share them.
    Span(*const [u8], bool),
    Made(Vec<&'g View>, &'g Form),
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

/// The size of the segment that holds a tensor in some form, if it is a weight.
pub(crate) fn segment_bytes(graph: &Graph, tensor: TensorId, form: &Form) -> Option<usize> {
    let weight = Weight::of(graph, tensor)?;
    Some(match form {
        Form::Packed { format, .. } => format.bytes(),
        _ => source_span(&weight, form).map_or(graph[tensor].ty().byte_len(), |data| data.bytes().len()),
    })
}

/// The bytes of the constant that a form refers to, unless they must first be gathered.
pub(super) fn source_span(weight: &Weight<'_>, form: &Form) -> Option<Data> {
    let (Form::Weight { source, .. } | Form::Packed { source, .. }) = form else { return None };
    let layout = weight.layout().filter(|layout| *source == WeightSource::Span || layout.is_dense())?;
    weight.data.flat_slice(layout.span())
}

fn stays_in_place(data: &Data, form: &Form) -> bool {
    let is_aligned = data.bytes().as_ptr().addr().is_multiple_of(data.ty().dtype.size());
    data.bytes().len() > MAX_COPIED_BYTES
        && (is_aligned || matches!(form, Form::Weight { aligned: false, .. }))
}
