//! Reading the weights from where they lie, and packing them.

use std::ops::Range;
use std::sync::Arc;

use ir_core::Data;
use kernels::{Pages, Pool};
use transforms::Weight;

use super::cache::Recipe;
use super::{Entry, WeightCache, stretch};
use crate::lower::Form;
use crate::{Error, Plan};

/// Each weight starts on a cache line.
const ALIGNMENT: usize = 64;

/// The weights, ready to be read.
#[derive(Debug)]
pub(crate) struct Weights {
    own: Arc<Pages>,
    places: Vec<Place>,
}

#[derive(Debug)]
enum Place {
    Own(Range<usize>),
    /// In another executable's block.
    Shared(Arc<Pages>, Range<usize>),
    Unmoved(Data),
}

impl Entry {
    fn weight<'g>(&self, parts: &[&'g Plan]) -> Result<Weight<'g>, Error> {
        let graph = &parts[self.part].graph;
        Weight::of(graph, self.tensor)
            .ok_or_else(|| Error::BadPlan(format!("{:?} is no weight", graph[self.tensor].name())))
    }

    fn source(&self, parts: &[&Plan]) -> Result<Data, Error> {
        let weight = self.weight(parts)?;
        Ok(stretch(&weight, &self.form).map_or_else(|| weight.value(), Ok)?)
    }

    /// How it is packed, if another plan could be packing the very same bytes.
    fn recipe(&self, parts: &[&Plan]) -> Option<Recipe> {
        let Form::Packed { format, .. } = &self.form else { return None };
        Some(Recipe { source: stretch(&self.weight(parts).ok()?, &self.form)?, format: (**format).clone() })
    }
}

impl Weights {
    pub(crate) fn load(plan: &Plan, cache: &WeightCache, pool: &Pool) -> Result<Self, Error> {
        let (parts, plan) = (plan.parts(), &plan.weights);
        let mut end: usize = 0;
        let place = |entry: &Entry| match (
            entry.held_bytes,
            entry.recipe(&parts).and_then(|recipe| cache.find(&recipe)),
        ) {
            (None, _) => Ok(Place::Unmoved(entry.source(&parts)?)),
            (_, Some((block, range))) => Ok(Place::Shared(block, range)),
            (Some(bytes), None) => {
                let start = end.next_multiple_of(ALIGNMENT);
                end = start.saturating_add(bytes).min(isize::MAX as usize);
                Ok(Place::Own(start..end))
            }
        };
        let places = plan.entries.iter().map(place).collect::<Result<Vec<_>, Error>>()?;

        let (mut own, mut packed) = (Pages::zeroed(end)?, Vec::new());
        for (entry, place) in plan.entries.iter().zip(&places) {
            let Place::Own(range) = place else { continue };
            let (source, destination) = (entry.source(&parts)?, &mut own[range.clone()]);
            match &entry.form {
                Form::Packed { format, .. } => {
                    format.pack(pool, source.bytes(), None, destination)?;
                }
                _ => destination.copy_from_slice(source.bytes()),
            }
            source.evict();
            packed.extend(entry.recipe(&parts).map(|recipe| (recipe, range.clone())));
        }
        let own = Arc::new(own);
        cache.offer(&own, packed);
        Ok(Self { own, places })
    }

    pub(crate) fn unmoved(&self) -> impl Iterator<Item = &Data> {
        self.places
            .iter()
            .filter_map(|place| if let Place::Unmoved(data) = place { Some(data) } else { None })
    }

    pub(crate) fn get(&self, number: usize) -> &[u8] {
        match &self.places[number] {
            Place::Own(range) => &self.own[range.clone()],
            Place::Shared(block, range) => &block[range.clone()],
            Place::Unmoved(data) => data.bytes(),
        }
    }
}

#[cfg(test)]
mod tests {
    use ir_core::{DType, TensorType};
    use kernels::Machine;
    use ops::{Builder, Graph, MatMul};

    use super::*;
    use crate::Options;

    fn loaded(rows: usize, matrix: &Data, options: &Options) -> Weights {
        let mut graph = Graph::new("test");
        let x = graph.add_input("x", TensorType::new(DType::F32, [rows, 600])).unwrap();
        let w = graph.add_constant("w", matrix.clone());
        let y = Builder::new(&mut graph).apply(MatMul, &[x, w]).unwrap();
        graph.add_output("y", y).unwrap();
        let plan = Plan::new(graph, options, &mut Default::default()).unwrap();
        Weights::load(&plan, &options.weights, &Pool::new(1)).unwrap()
    }

    #[test]
    fn plans_for_other_shapes_share_what_is_packed_while_it_lives() {
        let (matrix, options) =
            (Data::new([600, 600], vec![1f32; 360_000]).unwrap(), Options::new(Machine::detect()));
        let prompt = loaded(40, &matrix, &options);
        assert_ne!(prompt.get(0).as_ptr(), matrix.bytes().as_ptr());
        for rows in [1, 100] {
            assert_eq!(loaded(rows, &matrix, &options).get(0).as_ptr(), prompt.get(0).as_ptr());
        }
        drop(prompt);
        assert_eq!(loaded(1, &matrix, &options).get(0).as_ptr(), matrix.bytes().as_ptr());
    }
}
