//! What a weight segment is made from, without the graph that it was in.

use ir_core::{Data, Layout, TensorType};
use kernels::WeightFormat;
use ops::{Graph, View};
use transforms::Weight;

use super::table::{Entry, WeightTable, source_span};
use crate::Error;
use crate::lower::Form;

/// About how much of a weight is resident at once while it is read from its file.
pub(super) const SLAB_ELEMENTS: usize = 1 << 18;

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
        let layout = self
            .views
            .iter()
            .try_fold(Layout::dense(&self.data.ty().shape), |layout, view| view.layout(&layout));
        match layout.filter(|layout| layout.span().len() > SLAB_ELEMENTS && !layout.is_dense()) {
            Some(layout) => {
                Ok(Data::build(TensorType::new(self.data.ty().dtype, layout.shape()), |dense| {
                    self.gather(&layout, dense).expect("the slabs lie within the layout")
                })?)
            }
            None => Ok(Weight::viewed(&self.data, &self.views.iter().collect::<Vec<_>>())?),
        }
    }

    /// Copies a slab at a time, since some columns of a matrix lie all over its file's pages.
    fn gather(&self, layout: &Layout, dense: &mut [u8]) -> Option<()> {
        let (shape, strides, size) = (layout.shape(), layout.strides(), self.data.ty().dtype.size());
        let outer = (0..shape.len())
            .filter(|&axis| shape[axis] > 1)
            .max_by_key(|&axis| strides[axis].unsigned_abs())?;
        let (last, step) = (shape.len() - 1, (SLAB_ELEMENTS / strides[outer].unsigned_abs().max(1)).max(1));
        let run = if strides[last] == 1 && outer != last { shape[last] } else { 1 };
        for start in (0..shape[outer]).step_by(step) {
            let slab = |whole: &Layout| whole.sliced(outer, (start..shape[outer].min(start + step)).into());
            let firsts =
                |slab: &Layout| if run > 1 { slab.sliced(last, (0..1).into()) } else { Some(slab.clone()) };
            let (from, to) = (slab(layout)?, slab(&Layout::dense(shape))?);
            for (from, to) in firsts(&from)?.positions().zip(firsts(&to)?.positions()) {
                dense[to * size..][..run * size]
                    .copy_from_slice(&self.data.bytes()[from * size..][..run * size]);
            }
            self.data.flat_slice(from.span())?.evict();
        }
        Some(())
    }
}
