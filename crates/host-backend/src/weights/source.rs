//! What a weight segment is made from, without the graph that it was in.

use ir_core::Data;
use kernels::WeightFormat;
use ops::{Graph, View};
use transforms::Weight;

use super::table::{Entry, WeightTable, source_span};
use crate::Error;
use crate::lower::Form;

#[derive(Clone, Debug)]
pub(crate) struct SegmentSource {
    pub(super) data: Data,
    /// What gathers its elements from the data, if they cannot be taken from where they lie.
    pub(super) views: Vec<View>,
    /// How it is packed, if it is.
    pub(super) format: Option<WeightFormat>,
    pub(super) bytes: usize,
    /// Whether it is read where it lies, as in a mapped file.
    pub(super) is_in_place: bool,
}

impl SegmentSource {
    /// One for each segment. `graphs` has the graph of each block.
    pub(crate) fn all(table: &WeightTable, graphs: &[&Graph]) -> Result<Vec<Self>, Error> {
        table.entries.iter().map(|entry| Self::new(entry, graphs[entry.block])).collect()
    }

    fn new(entry: &Entry, graph: &Graph) -> Result<Self, Error> {
        let weight = Weight::of(graph, entry.tensor)
            .ok_or_else(|| Error::BadPlan(format!("{:?} is no weight", graph[entry.tensor].name())))?;
        let (data, views) = match source_span(&weight, &entry.form) {
            Some(span) => (span, Vec::new()),
            None => (weight.data.clone(), weight.views.into_iter().map(View::at_bounds).collect()),
        };
        let format =
            if let Form::Packed { format, .. } = &entry.form { Some((**format).clone()) } else { None };
        Ok(Self { data, views, format, bytes: entry.bytes, is_in_place: entry.is_in_place })
    }

    /// Its elements before they are packed.
    pub(super) fn gathered(&self) -> Result<Data, Error> {
        Ok(Weight::viewed(&self.data, &self.views.iter().collect::<Vec<_>>())?)
    }
}
