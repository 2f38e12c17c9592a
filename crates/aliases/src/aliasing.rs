//! What an op says about memory.

use ir_core::TensorType;
use regions::{Region, RegionMap};

/// Some elements of an op's output that are elements of one of its inputs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Alias {
    /// The position among the op's inputs.
    pub input: usize,
    /// The position among the op's outputs.
    pub output: usize,
    /// From the input's shape to the output's.
    pub map: RegionMap,
}

impl Alias {
    /// The targets of `map`, in this output, are its sources, in this input.
    pub fn new(input: usize, output: usize, map: RegionMap) -> Self {
        Self { input, output, map }
    }
}

/// How an op payload treats memory. The defaults describe an op that reads all of its inputs and
/// makes new outputs. Each method is given the types of the op's inputs and outputs.
///
/// | Op | `aliases` | `uses` | `modifies` |
/// |---|---|---|---|
/// | A view | its map | nothing | nothing |
/// | A concatenation or pad in place | each input, [placed](RegionMap::place) | nothing | nothing |
/// | Element-wise, over input `k` | `k`, by the [identity](RegionMap::identity) | all | all of `k` |
///
/// The answers must depend on nothing but the payload and the types.
pub trait Aliasing {
    /// Which elements of its outputs are elements of its inputs. All others are newly allocated.
    ///
    /// If the choice is made at run time, give every possibility, or an
    /// [over-approximation](RegionMap::into_approximate). An output element with several sources is
    /// taken to be perhaps any of them, or perhaps new.
    fn aliases(&self, inputs: &[&TensorType], outputs: &[&TensorType]) -> Result<Vec<Alias>, regions::Error> {
        let _ = (inputs, outputs);
        Ok(Vec::new())
    }

    /// The elements of one input whose values it reads.
    fn uses(
        &self,
        inputs: &[&TensorType],
        outputs: &[&TensorType],
        input: usize,
    ) -> Result<Region, regions::Error> {
        let _ = outputs;
        Ok(Region::full(&inputs.get(input).ok_or(regions::Error::NoSuchInput(input))?.shape))
    }

    /// The elements of one input whose old values are lost once it has run.
    fn modifies(
        &self,
        inputs: &[&TensorType],
        outputs: &[&TensorType],
        input: usize,
    ) -> Result<Region, regions::Error> {
        let _ = outputs;
        Ok(Region::empty(&inputs.get(input).ok_or(regions::Error::NoSuchInput(input))?.shape))
    }
}
