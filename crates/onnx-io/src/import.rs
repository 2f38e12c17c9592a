//! From a decoded model to a graph with fixed shapes.

use std::collections::BTreeSet;

use ir_core::{Data, Placement, TensorId, TensorType};
use ops::{Attribute, Builder, Ir, OpName, Registry, Request};
use rustc_hash::FxHashMap;

use crate::{Bindings, Error, Model, order, proto, tensors};

/// A model as a graph with fixed shapes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Imported {
    /// The graph. Its inputs are the model's, less the bound ones.
    pub ir: Ir,
    /// Inputs that decide shapes, with the values that were compiled in.
    pub bound: Vec<(String, Data)>,
}

impl Model {
    /// Builds the graph for these inputs, folding shape arithmetic as it goes.
    pub fn import(&self, bindings: &Bindings, registry: &Registry) -> Result<Imported, Error> {
        let nodes = order::needed_nodes(&self.graph)?;
        let names = nodes.iter().map(|node| self.op_name(node)).collect::<Result<BTreeSet<_>, _>>()?;
        let missing: Vec<_> = names.into_iter().filter(|name| !registry.contains(name)).collect();
        if !missing.is_empty() {
            return Err(Error::MissingOps(missing));
        }
        let types = bindings.resolve(self.inputs())?;

        // Which inputs decide shapes shows only while building, so start again once they are constants.
        let mut bound = Vec::new();
        loop {
            match Importer::new(self, registry).build(&nodes, &types, &bound) {
                Err(Error::NeedsValues { node, inputs }) => {
                    let values =
                        inputs.iter().map(|name| Some((name.clone(), bindings.value_of(name)?.clone())));
                    let values: Option<Vec<_>> = values.collect();
                    bound.extend(values.ok_or(Error::NeedsValues { node, inputs })?);
                }
                result => return result.map(|ir| Imported { ir, bound }),
            }
        }
    }

    fn op_name(&self, node: &proto::Node) -> Result<OpName, Error> {
        let is_standard = |domain: &str| matches!(domain, "" | "ai.onnx");
        let standard = is_standard(&node.domain);
        let opset = self
            .opsets
            .iter()
            .find(|opset| opset.domain == node.domain || (standard && is_standard(&opset.domain)));
        let version = opset.and_then(|opset| u32::try_from(opset.version).ok());
        let version = version.ok_or_else(|| {
            Error::Malformed(format!("it gives no version for the domain {:?}", node.domain))
        })?;
        if standard && version > OpName::NEWEST_ONNX {
            return Err(ops::Error::Unsupported(format!(
                "opset {version}, which is newer than {},",
                OpName::NEWEST_ONNX
            ))
            .into());
        }
        Ok(OpName::new(&node.domain, &node.op_type, version))
    }
}

struct Importer<'m> {
    model: &'m Model,
    registry: &'m Registry,
    ir: Ir,
    tensors: FxHashMap<&'m str, TensorId>,
}

impl<'m> Importer<'m> {
    fn new(model: &'m Model, registry: &'m Registry) -> Self {
        Self { model, registry, ir: Ir::new(&model.graph.name), tensors: FxHashMap::default() }
    }

    fn build(
        mut self,
        nodes: &[&'m proto::Node],
        types: &[TensorType],
        bound: &[(String, Data)],
    ) -> Result<Ir, Error> {
        let model = self.model;
        for (input, ty) in model.inputs().iter().zip(types) {
            let graph = self.ir.main_mut();
            let tensor = match bound.iter().find(|(name, _)| *name == input.name) {
                Some((name, value)) => graph.add_constant(name, value.clone()),
                None => graph
                    .add_input(&input.name, ty.clone())
                    .map_err(|error| ops::Error::from(error).at(format!("input {:?}", input.name)))?,
            };
            self.define(&input.name, tensor)?;
        }
        for initializer in &model.graph.initializer {
            let tensor = self
                .ir
                .main_mut()
                .add_constant(&initializer.name, tensors::value(initializer, &model.files)?);
            self.define(&initializer.name, tensor)?;
        }
        nodes.iter().try_for_each(|node| self.add_node(node))?;
        if model.graph.output.is_empty() {
            return Err(Error::Malformed("it has no outputs".into()));
        }
        for output in &model.graph.output {
            let tensor = self.look_up(&output.name, || "the list of outputs".into())?;
            if self.ir.main().outputs().iter().all(|listed| listed.name != output.name) {
                self.ir.main_mut().add_output(&output.name, tensor)?;
            }
        }
        self.ir.main_mut().prune();
        Ok(self.ir)
    }

    fn define(&mut self, name: &'m str, tensor: TensorId) -> Result<(), Error> {
        match self.tensors.insert(name, tensor) {
            Some(_) => Err(Error::Malformed(format!("tensor {name:?} is defined twice"))),
            None => Ok(()),
        }
    }

    fn look_up(&self, name: &str, reader: impl Fn() -> String) -> Result<TensorId, Error> {
        let missing =
            || Error::Malformed(format!("{} names the tensor {name:?}, which nothing defines", reader()));
        self.tensors.get(name).copied().ok_or_else(missing)
    }

    fn add_node(&mut self, node: &'m proto::Node) -> Result<(), Error> {
        let inputs = node
            .input
            .iter()
            .map(|name| (!name.is_empty()).then(|| self.look_up(name, || node.describe())).transpose());
        let wanted = node.output.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let mut request = Request::new(self.model.op_name(node)?, inputs.collect::<Result<Vec<_>, _>>()?)
            .with_outputs(wanted);
        let (mut placement, mut priority) = (Placement::default(), 0.0);
        for attribute in &node.attribute {
            let value = self.attribute(attribute, node)?;
            let number = if let Attribute::Int(number) = value { u32::try_from(number).ok() } else { None };
            match (&*attribute.name, number, value) {
                ("__ipu_number", Some(device), _) => placement = placement.with_virtual_graph(device),
                ("__pipeline_stage", Some(stage), _) => placement = placement.with_pipeline_stage(stage),
                ("__execution_phase", Some(phase), _) => placement = placement.with_execution_phase(phase),
                ("__schedule_priority", _, Attribute::Float(given)) => priority = given,
                (name, _, value) => request = request.with(name, value),
            }
        }

        let first_new = self.ir.main().tensor_bound();
        let label = if node.name.is_empty() { &node.output[wanted - 1] } else { &node.name };
        let mut builder = Builder::new(self.ir.main_mut())
            .with_label(label)
            .with_placement(placement)
            .with_priority(priority);
        let outputs = self.registry.build(&mut builder, &request).map_err(|error| match error {
            ops::Error::NotConstant { inputs, .. } if !inputs.is_empty() => {
                let inputs = inputs.iter().map(|&input| self.ir.main()[input].name().to_owned()).collect();
                Error::NeedsValues { node: node.describe(), inputs }
            }
            other => other.at(node.describe()).into(),
        })?;
        for (name, tensor) in node.output.iter().zip(outputs).filter(|(name, _)| !name.is_empty()) {
            // An op that changes nothing gives back its input, which keeps its own name.
            if tensor.index() >= first_new {
                self.ir.main_mut().rename_tensor(tensor, name)?;
            }
            self.define(name, tensor)?;
        }
        Ok(())
    }

    fn attribute(&self, attribute: &proto::Attribute, node: &proto::Node) -> Result<Attribute, Error> {
        Ok(match (attribute.kind, &attribute.t) {
            (proto::Attribute::FLOAT, _) => Attribute::Float(attribute.f),
            (proto::Attribute::INT, _) => Attribute::Int(attribute.i),
            (proto::Attribute::STRING, _) => Attribute::Text(String::from_utf8_lossy(&attribute.s).into()),
            (proto::Attribute::TENSOR, Some(tensor)) => {
                Attribute::Tensor(tensors::value(tensor, &self.model.files)?)
            }
            (proto::Attribute::FLOATS, _) => Attribute::Floats(attribute.floats.clone()),
            (proto::Attribute::INTS, _) => Attribute::Ints(attribute.ints.clone()),
            _ => {
                return Err(ops::Error::Unsupported(format!("attribute {:?}", attribute.name))
                    .at(node.describe())
                    .into());
            }
        })
    }
}
