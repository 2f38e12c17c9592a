//! The nodes of a file that change when it has been trained: batch norms, dropout, and products with low-rank updates.

use bytes::Bytes;
use ir_core::{Data, TensorType};
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::import::statistics::{RUNNING_INPUTS, unique};
use crate::products::{QuantisedProduct, constant};
use crate::wire::{Field, fields};
use crate::{RunningStatistic, proto};

/// Fields of a node.
const INPUT: u32 = 1;
const OUTPUT: u32 = 2;
const ATTRIBUTE: u32 = 5;

pub(crate) struct InferenceMode<'a> {
    /// The names that anything in the file reads, and those that it defines.
    read: FxHashSet<String>,
    defined: FxHashSet<String>,
    /// By a node's first output and the number of its input, the statistics that have no initializer.
    constants: FxHashMap<(&'a str, usize), (&'a TensorType, &'a [u8])>,
    /// By the name of the product's output.
    updates: FxHashMap<&'a str, (&'a QuantisedProduct, [Data; 2])>,
}

impl<'a> InferenceMode<'a> {
    pub(crate) fn new(
        model: impl bytes::Buf,
        statistics: &[(&'a RunningStatistic, &'a [u8])],
        updates: Vec<(&'a QuantisedProduct, [Data; 2])>,
    ) -> Result<Self, prost::DecodeError> {
        let each = statistics.iter().flat_map(|&(statistic, value)| {
            statistic
                .readers
                .iter()
                .map(move |(node, input)| ((&**node, *input), (statistic.initial.ty(), value)))
        });
        let updates = updates.into_iter().map(|update| (&*update.0.output, update)).collect();
        let mut mode = Self {
            read: FxHashSet::default(),
            defined: FxHashSet::default(),
            constants: each.collect(),
            updates,
        };
        let model = proto::Model::decode(model)?;
        let (mut graphs, mut nodes) = (Vec::from_iter(model.graph), Vec::new());
        for function in model.functions {
            mode.read.extend(function.output);
            nodes.extend(function.node);
        }
        while !(graphs.is_empty() && nodes.is_empty()) {
            for graph in graphs.drain(..) {
                mode.read.extend(graph.output.into_iter().map(|output| output.name));
                mode.defined.extend(graph.input.into_iter().map(|input| input.name));
                mode.defined.extend(graph.initializer.into_iter().map(|tensor| tensor.name));
                nodes.extend(graph.node);
            }
            for node in nodes.drain(..) {
                mode.read.extend(node.input.into_iter().filter(|name| !name.is_empty()));
                mode.defined.extend(node.output);
                graphs.extend(node.attribute.into_iter().filter_map(|attribute| Some(*attribute.g?)));
            }
        }
        Ok(mode)
    }

    /// The encoded nodes that take the place of one. `None` if it stays as it is.
    pub(crate) fn nodes_for(
        &self,
        encoded: Bytes,
        is_main: bool,
    ) -> Result<Option<Vec<Vec<u8>>>, prost::DecodeError> {
        let proto = proto::Node::decode(encoded.clone())?;
        let trains = |attribute: &proto::Attribute| {
            is_mode(attribute) && (attribute.i.unwrap_or(0) != 0 || !attribute.reference.is_empty())
        };
        let Some((result, others)) = proto.output.split_first() else { return Ok(None) };
        if proto.is_dropout() && proto.input.len() > 2 {
            return Ok(Some(vec![rewired(encoded, proto.input[..2].into(), proto.output)?]));
        }
        if let Some((product, factors)) = self.updates.get(&**result).filter(|_| is_main) {
            let (base, after) = product.with_update(factors, &|name| self.defined.contains(name));
            return Ok(Some([vec![rewired(encoded, proto.input, vec![base])?], after].concat()));
        }
        if !proto.is_batch_norm()
            || proto.input.len() != 5
            || (others.is_empty() && !proto.attribute.iter().any(trains))
        {
            return Ok(None);
        }
        let (mut nodes, mut inputs) = (Vec::new(), proto.input.clone());
        for (input, kind) in RUNNING_INPUTS.into_iter().zip(["mean", "var"]) {
            if let Some(&(ty, value)) = self.constants.get(&(result, input)).filter(|_| is_main) {
                inputs[input] =
                    unique(format!("{result}.running_{kind}"), |name| self.defined.contains(name));
                nodes.push(constant(&inputs[input], ty, value).encode_to_vec());
            }
        }

        nodes.push(rewired(encoded, inputs.clone(), vec![result.clone()])?);

        // Its other outputs are means and variances by turns. What reads one gets the running one.
        for (output, input) in others.iter().zip(RUNNING_INPUTS.into_iter().cycle()) {
            if self.read.contains(output) {
                let (input, output) = (vec![inputs[input].clone()], vec![output.clone()]);
                nodes.push(
                    proto::Node { op_type: "Identity".into(), input, output, ..Default::default() }
                        .encode_to_vec(),
                );
            }
        }
        Ok(Some(nodes))
    }
}

fn is_mode(attribute: &proto::Attribute) -> bool {
    attribute.name == "training_mode"
}

/// An encoded node with these operands, no training mode, and all else as it was.
fn rewired(encoded: Bytes, input: Vec<String>, output: Vec<String>) -> Result<Vec<u8>, prost::DecodeError> {
    let mut node = proto::Node { input, output, ..Default::default() }.encode_to_vec();
    for field in fields(encoded) {
        let Field { number, whole, contents } = field?;

        let attribute = contents.filter(|_| number == ATTRIBUTE).map(proto::Attribute::decode).transpose()?;
        if ![INPUT, OUTPUT].contains(&number) && !attribute.as_ref().is_some_and(is_mode) {
            node.extend(whole);
        }
    }
    Ok(node)
}
