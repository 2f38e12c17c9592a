//! The weights that the steps read, each held once in the form that its kernel wants.

use std::ops::Range;

use ir_core::{Data, TensorId};
use kernels::{Pages, Pool};
use ops::{Graph, View};
use rustc_hash::FxHashMap;
use transforms::Weight;

use crate::Error;
use crate::lower::{Form, WeightSource};
use crate::plan::Step;

/// Packed weights start on a cache line.
const ALIGNMENT: usize = 64;
/// A weight up to this size is copied out of its file, which would keep far more than that in memory around it.
const MAX_COPIED_BYTES: usize = 1 << 20;

/// The distinct weights of a plan, before any is read.
#[derive(Debug, Default)]
pub(crate) struct WeightPlan {
    entries: Vec<Entry>,
    /// The entry for each step's arguments that are weights, by step and position.
    numbers: FxHashMap<(usize, usize), usize>,
    /// The bytes that are read where they lie, as in a mapped file.
    unpacked_bytes: usize,
    packed_bytes: usize,
}

#[derive(Debug)]
struct Entry {
    tensor: TensorId,
    form: Form,
    /// Where it lies in the packed block, if it does.
    packed: Option<Range<usize>>,
}

impl WeightPlan {
    pub(crate) fn new(graph: &Graph, steps: &[Step]) -> Self {
        let mut plan = Self::default();
        let mut seen: FxHashMap<(TensorId, Vec<&View>, &Form), usize> = FxHashMap::default();
        let mut read_in_place: FxHashMap<TensorId, (usize, usize)> = FxHashMap::default();
        for (step_number, step) in steps.iter().enumerate() {
            for (position, argument) in step.lowered.arguments.iter().enumerate() {
                let tensor = graph[step.op].inputs()[argument.input];
                let Some(weight) = Weight::of(graph, tensor) else { continue };
                let number = *seen
                    .entry((weight.root, weight.views.clone(), &argument.form))
                    .or_insert(plan.entries.len());
                plan.numbers.insert((step_number, position), number);
                if number < plan.entries.len() {
                    continue;
                }
                let copied = match &argument.form {
                    Form::Packed { format, .. } => Some(format.bytes()),
                    form => match stretch(&weight, form).filter(|data| stays_in_place(data, form)) {
                        Some(data) => {
                            let (read, whole) =
                                read_in_place.entry(weight.root).or_insert((0, weight.data.bytes().len()));
                            *read = (*read + data.bytes().len()).min(*whole);
                            None
                        }
                        None => Some(
                            stretch(&weight, form)
                                .map_or(graph[tensor].ty().byte_len(), |data| data.bytes().len()),
                        ),
                    },
                };
                let packed = copied.map(|bytes| {
                    let start = plan.packed_bytes.next_multiple_of(ALIGNMENT);
                    plan.packed_bytes = start.saturating_add(bytes).min(isize::MAX as usize);
                    start..plan.packed_bytes
                });
                plan.entries.push(Entry { tensor, form: argument.form.clone(), packed });
            }
        }
        plan.unpacked_bytes = read_in_place.values().map(|(read, _)| read).sum();
        plan
    }

    pub(crate) fn bytes(&self) -> usize {
        self.packed_bytes + self.unpacked_bytes
    }

    pub(crate) fn number(&self, step: usize, position: usize) -> Option<usize> {
        self.numbers.get(&(step, position)).copied()
    }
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

/// The weights, ready to be read.
#[derive(Debug)]
pub(crate) struct Weights {
    packed: Pages,
    places: Vec<Place>,
}

#[derive(Debug)]
enum Place {
    Packed(Range<usize>),
    InPlace(Data),
}

impl Weights {
    pub(crate) fn load(plan: &WeightPlan, graph: &Graph, pool: &Pool) -> Result<Self, Error> {
        let mut packed = Pages::zeroed(plan.packed_bytes)?;
        let mut places = Vec::new();
        for Entry { tensor, form, packed: range } in &plan.entries {
            let weight = Weight::of(graph, *tensor)
                .ok_or_else(|| Error::BadPlan(format!("{:?} is no weight", graph[*tensor].name())))?;
            let source = stretch(&weight, form).map_or_else(|| weight.value(), Ok)?;
            let Some(range) = range.clone() else {
                places.push(Place::InPlace(source));
                continue;
            };
            match form {
                Form::Packed { format, scale, .. } => {
                    let factors = scale.as_ref().and_then(Data::values::<f32>);
                    format.pack(pool, source.bytes(), factors.as_deref(), &mut packed[range.clone()])?;
                }
                _ => packed[range.clone()].copy_from_slice(source.bytes()),
            }
            source.evict();
            places.push(Place::Packed(range));
        }
        Ok(Self { packed, places })
    }

    pub(crate) fn get(&self, number: usize) -> &[u8] {
        match &self.places[number] {
            Place::Packed(range) => &self.packed[range.clone()],
            Place::InPlace(data) => data.bytes(),
        }
    }
}
