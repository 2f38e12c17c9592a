//! Reading the weights from where they lie, and packing them.

use std::ops::Range;
use std::sync::Arc;

use ir_core::Data;
use kernels::{Pages, Pool};
use transforms::Weight;

use super::cache::{Offer, Recipe, Shared};
use super::{Entry, WeightCache, stretch};
use crate::lower::Form;
use crate::{Error, Plan};

/// Each weight starts on a cache line.
const ALIGNMENT: usize = 64;
/// A smaller copy is not shared, since it would keep all of another executable's block alive.
const LEAST_SHARED_BYTES: usize = 16 << 10;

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
    Shared(Shared),
    Unmoved(Arc<Data>),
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

    /// How it is packed, if it is.
    fn recipe(&self, parts: &[&Plan]) -> Result<Option<Recipe>, Error> {
        let Form::Packed { format, .. } = &self.form else { return Ok(None) };
        let weight = self.weight(parts)?;
        let (source, views) = match stretch(&weight, &self.form) {
            Some(source) => (source, Vec::new()),
            None => (weight.data.clone(), weight.views.into_iter().cloned().collect()),
        };
        Ok(Some(Recipe { source, views, format: (**format).clone() }))
    }

    /// Where another executable holds it, packed or copied to so many bytes.
    fn shared(&self, parts: &[&Plan], cache: &WeightCache, bytes: usize) -> Result<Option<Shared>, Error> {
        let (shared, source) = match self.recipe(parts)? {
            Some(recipe) => (cache.packed(&recipe), recipe.source),
            None if bytes < LEAST_SHARED_BYTES => return Ok(None),
            None => self.source(parts).map(|source| (cache.copy_of(&source), source))?,
        };
        source.evict();
        Ok(shared)
    }
}

impl Weights {
    pub(crate) fn load(plan: &Plan, cache: &WeightCache, pool: &Pool) -> Result<Self, Error> {
        let (parts, plan) = (plan.parts(), &plan.weights);
        let mut end: usize = 0;
        let is_first = cache.is_empty();
        let place = |entry: &Entry| {
            let Some(bytes) = entry.held_bytes else {
                return Ok(Place::Unmoved(cache.unmoved(entry.source(&parts)?)));
            };
            if !is_first && let Some(shared) = entry.shared(&parts, cache, bytes)? {
                return Ok(Place::Shared(shared));
            }
            let start = end.next_multiple_of(ALIGNMENT);
            end = start.saturating_add(bytes).min(isize::MAX as usize);
            Ok(Place::Own(start..end))
        };
        let places = plan.entries.iter().map(place).collect::<Result<Vec<_>, Error>>()?;

        let (mut own, mut offer) = (Pages::zeroed(end)?, Offer::default());
        for (entry, place) in plan.entries.iter().zip(&places) {
            match place {
                Place::Own(range) => {
                    let (source, destination) = (entry.source(&parts)?, &mut own[range.clone()]);
                    if let Some(recipe) = entry.recipe(&parts)? {
                        recipe.format.pack(pool, source.bytes(), None, destination)?;
                        offer.packed(recipe, range.clone());
                    } else {
                        destination.copy_from_slice(source.bytes());
                        if range.len() >= LEAST_SHARED_BYTES {
                            offer.copied(&source, range.clone());
                        }
                    }
                    source.evict();
                }
                Place::Unmoved(data) => offer.unmoved(data),
                Place::Shared(_) => {}
            }
        }
        let own = Arc::new(own);
        cache.offer(&own, offer);
        Ok(Self { own, places })
    }

    pub(crate) fn unmoved(&self) -> impl Iterator<Item = &Data> {
        self.places
            .iter()
            .filter_map(|place| if let Place::Unmoved(data) = place { Some(&**data) } else { None })
    }

    pub(crate) fn get(&self, number: usize) -> &[u8] {
        match &self.places[number] {
            Place::Own(range) => &self.own[range.clone()],
            Place::Shared((block, range)) => &block[range.clone()],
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

    #[test]
    fn plans_share_weights_that_are_copied_or_that_each_compilation_makes_anew() {
        // Copied, read where it lies, and packed.
        for (rows, columns) in [(1, 100), (1, 600), (40, 100)] {
            let options = Options::new(Machine::detect());
            let ending_in = |last: f32| {
                let values = std::iter::repeat_n(1.0, 600 * columns - 1).chain([last]);
                loaded(rows, &Data::new([600, columns], values.collect()).unwrap(), &options)
            };
            let [first, equal, other] = [2.0, 2.0, 3.0].map(ending_in);
            assert_eq!(equal.get(0).as_ptr(), first.get(0).as_ptr());
            assert_ne!(other.get(0), first.get(0));
        }
    }
}
