//! From a decoded model to a graph whose shapes are fixed or bounded.

mod retries;
mod scope;
pub(crate) mod statistics;
mod survey;

use std::sync::Arc;

use ir_core::{DType, Data, TensorId, TensorType};
use ops::{Graph, Ir, Registry};

use crate::contents::Contents;
use crate::{Bindings, DeclaredInput, Error, Model, proto, tensors};
use scope::{Context, Frame, Scope};
use statistics::RunningStatistic;

/// A model as a graph whose shapes are fixed or bounded.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Imported {
    /// The graph. Its inputs are those of [`Model::inputs_for`], less the bound ones. If it has random ops,
    /// the [key](ops::RANDOM_KEY) of those follows.
    pub ir: Ir,
    /// Inputs that decide shapes, with the values that were compiled in.
    pub bound: Vec<(String, Data)>,
    /// What training must keep up to date. Empty unless the bindings [ask](Bindings::batch_statistics).
    pub statistics: Vec<RunningStatistic>,
}

impl Model {
    /// Builds the graph for these inputs, folding shape arithmetic and expanding functions as it goes.
    pub fn import(&self, bindings: &Bindings, registry: &Registry) -> Result<Imported, Error> {
        self.files().read(|| self.import_unchecked(bindings, registry))
    }

    fn import_unchecked(&self, bindings: &Bindings, registry: &Registry) -> Result<Imported, Error> {
        let mut is_random = survey::survey(&self.contents, registry)?;
        let inputs = self.inputs_for(bindings);
        let types = bindings.resolve(&inputs)?;
        let parameters = self.parameters(bindings)?;
        let start = |has_run_time_offsets| {
            Frame::new(Context::new(
                Arc::clone(&self.contents),
                registry.clone(),
                bindings,
                has_run_time_offsets,
            ))
        };
        // A slice whose offset is compiled in may also be cut short by the end of its axis, so that is tried first.
        let mut frame = start(false);

        // Which inputs decide shapes shows only while building, so start again once they are constants.
        let mut bound = bindings.constants.clone();
        loop {
            let mut ir = Ir::new(&self.contents.main.name);
            let add =
                |(name, value): &(_, Data)| (*name, Some(ir.main_mut().add_parameter(*name, value.clone())));
            let given = parameters.iter().map(add).collect();
            let error = match self.build(ir.main_mut(), &frame, given, (&inputs, &types), &bound, is_random) {
                Ok(statistics) => return Ok(Imported { ir, bound, statistics }),
                Err(error) => error,
            };
            // Whether a Dropout is in training mode shows only while building too.
            if matches!(&error, Error::Op(error) if *error.cause() == ops::Error::NoRandomKey) && !is_random {
                is_random = true;
                frame.context.retries.reset();
                continue;
            }
            let has_other_way = frame.context.may_gain_by_run_time_offsets();
            let value = |name: &String| {
                let value = bindings.value_of(name).filter(|_| !has_other_way || !bindings.varies(name))?;
                Some((name.clone(), value.clone()))
            };
            let values: Option<Vec<_>> = match &error {
                Error::NeedsValues { inputs, .. } => inputs.iter().map(value).collect(),
                _ => None,
            };
            match values {
                Some(values) => {
                    bound.extend(values);
                    frame.context.retries.reset();
                }
                None if has_other_way => frame = start(true),
                None => return Err(error),
            }
        }
    }

    fn parameters(&self, bindings: &Bindings) -> Result<Vec<(&str, Data)>, Error> {
        let Contents { main, files, .. } = &*self.contents;
        if let Some(name) = bindings.parameters.iter().find(|&name| !main.weights.contains_key(name)) {
            return Err(Error::BadBinding(format!("the model has no initializer {name:?}")));
        }
        let named = main.initializers().filter(|tensor| bindings.parameters.contains(&tensor.name));
        named.map(|tensor| Ok((&*tensor.name, tensors::value(tensor, files)?))).collect()
    }

    fn build<'a>(
        &'a self,
        graph: &mut Graph,
        frame: &Frame,
        mut given: Vec<(&'a str, Option<TensorId>)>,
        (inputs, types): (&'a [DeclaredInput], &[TensorType]),
        bound: &[(String, Data)],
        is_random: bool,
    ) -> Result<Vec<RunningStatistic>, Error> {
        let main = &self.contents.main;
        for (input, ty) in inputs.iter().zip(types) {
            let tensor = match bound.iter().find(|(name, _)| *name == input.name) {
                Some((name, value)) => graph.add_constant(name, value.clone()),
                None => graph
                    .add_input(&input.name, ty.clone())
                    .map_err(|error| ops::Error::from(error).at(format!("input {:?}", input.name)))?,
            };
            given.push((&*input.name, Some(tensor)));
        }
        if is_random {
            graph.add_input(ops::RANDOM_KEY, TensorType::new(DType::U64, []))?;
        }
        let built = Scope::new(frame, main, graph, given).build_with(&frame.context.exposed);
        let batch_norms = frame.context.take_batch_norms();
        frame.check_limits()?;
        let results = built.map_err(|error| match (&error, error.cause()) {
            (ops::Error::At { node, .. }, ops::Error::NotConstant { inputs, .. }) if !inputs.is_empty() => {
                let inputs = inputs.iter().map(|&input| graph[input].name().to_owned()).collect();
                Error::NeedsValues { node: node.clone(), inputs }
            }
            _ => error.into(),
        })?;
        for (output, &tensor) in main.outputs.iter().zip(&results) {
            if self.class_labels().iter().all(|labels| labels.output != output.name) {
                check_declared_type(output, graph[tensor].ty())?;
            }
            match graph.add_output(&output.name, tensor) {
                Err(ir_core::Error::DuplicateOutput(_)) => {}
                added => added?,
            }
        }
        let statistics = statistics::expose(&self.contents, graph, &batch_norms)?;
        for (name, &tensor) in frame.context.exposed.iter().zip(&results[main.outputs.len()..]) {
            match graph.add_output(name, tensor) {
                Err(ir_core::Error::DuplicateOutput(_)) => {}
                added => added?,
            }
        }
        graph.prune();
        Ok(statistics)
    }
}

/// A declared shape is only a hint: exporters leave in those that they traced with.
fn check_declared_type(output: &proto::ValueInfo, found: &TensorType) -> Result<(), Error> {
    let Some(code) = output.tensor_type().map(|ty| ty.elem_type).filter(|&code| code != 0) else {
        return Ok(());
    };
    match ops::onnx_dtype(code.into()).map_err(|error| error.at(format!("output {:?}", output.name)))? {
        declared if declared == found.dtype => Ok(()),
        declared => Err(Error::Malformed(format!(
            "output {:?} is declared as {declared}, but is {found}",
            output.name
        ))),
    }
}
