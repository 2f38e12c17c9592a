//! Calling a subgraph.

use aliases::{Alias, Aliases, Origin};
use ir_core::{GraphId, TensorType};
use regions::Region;
use rustc_hash::FxHashSet;

use crate::error::require;
use crate::{Call, Error, Evaluator, Graph, InPlace, Operator, Signature};

impl Call {
    /// A call of `callee` as it is now.
    pub fn new(callee: &Graph) -> Result<Self, Error> {
        let analysis = Aliases::new(callee)?;
        let mut aliases = Vec::new();
        let mut modified: Vec<_> =
            callee.inputs().iter().map(|&input| Region::empty(callee[input].shape())).collect();
        for (input, &parameter) in callee.inputs().iter().enumerate() {
            for (output, result) in callee.outputs().iter().enumerate() {
                let map = analysis.chains(parameter, result.tensor)?;
                aliases.extend((!map.is_empty()).then(|| Alias::new(input, output, map)));
            }
            for (alias, _) in analysis.aliases_of(parameter)? {
                for port in callee[alias].consumers() {
                    let written =
                        analysis.overlap_of(alias, analysis.accesses(port)?.written(), parameter)?;
                    modified[input] = modified[input].union(&written)?;
                }
            }
        }
        let (mut allocations, mut owns_results) = (FxHashSet::default(), true);
        for result in callee.outputs() {
            let origins = analysis.origins(result.tensor)?;
            for allocation in origins
                .iter()
                .map(Origin::allocation)
                .filter(|allocation| !callee.inputs().contains(allocation))
            {
                owns_results &= allocations.insert(allocation)
                    && callee[allocation].producer().is_some()
                    && !analysis.repeats(result.tensor)?;
            }
        }
        Ok(Self {
            owns_results,
            aliases,
            modified,
            callee: callee.id(),
            inputs: callee.inputs().iter().map(|&input| callee[input].ty().clone()).collect(),
            outputs: callee.outputs().iter().map(|output| callee[output.tensor].ty().clone()).collect(),
        })
    }

    /// The graph that it runs.
    pub fn callee(&self) -> GraphId {
        self.callee
    }

    /// Which elements of the callee's outputs are elements of its inputs.
    pub fn aliases(&self) -> &[Alias] {
        &self.aliases
    }

    /// The elements of each input that the callee overwrites.
    pub fn modified(&self) -> &[Region] {
        &self.modified
    }
}

impl Operator for Call {
    fn name(&self) -> &str {
        "Call"
    }

    fn attributes(&self) -> String {
        self.callee.to_string()
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        require!(
            self.inputs.iter().eq(inputs.iter().copied()),
            "{} takes {:?}, not {inputs:?}",
            self.callee,
            self.inputs
        );
        Ok(self.outputs.clone())
    }

    fn in_place_modes(&self, _signature: &Signature<'_>) -> Vec<InPlace> {
        self.owns_results.then_some(InPlace::ByReference).into_iter().collect()
    }

    fn evaluator(&self, _signature: &Signature<'_>) -> Result<Evaluator, Error> {
        Err(Error::Unsupported("evaluating a call apart from its IR".into()))
    }
}
