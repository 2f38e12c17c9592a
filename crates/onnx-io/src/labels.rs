//! The labels of a classifier. Tensors hold only numbers, so text and dictionaries are kept beside the graph.

use std::fmt;

use bytes::Bytes;
use ir_core::Data;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::block::{Block, Node};
use crate::proto;

/// The label of each class.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Labels {
    /// Integers.
    Ints(Vec<i64>),
    /// Text.
    Texts(Vec<String>),
}

/// An output that stands for dictionaries or for text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClassLabels {
    /// The output's name.
    pub output: String,
    /// The labels.
    pub labels: Labels,
    /// Whether the output has a column of scores for each label, in place of a ZipMap's dictionaries. If not, it has
    /// indices into the labels, in place of their text.
    pub is_zip_map: bool,
}

impl fmt::Display for ClassLabels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let form =
            if self.is_zip_map { "is a tensor with a column for each of" } else { "holds indices into" };
        let labels: &dyn fmt::Debug = match &self.labels {
            Labels::Ints(labels) => labels,
            Labels::Texts(labels) => labels,
        };
        write!(f, "output {:?} {form} the labels {labels:?}", self.output)
    }
}

/// Where labels go in a main graph.
#[derive(Default)]
pub(crate) struct LabelFlow {
    pub(crate) outputs: Vec<ClassLabels>,
    /// The tensors of labels that are only picked from and handed on to outputs, so that indices can stand for them.
    sources: FxHashSet<String>,
}

fn texts(listed: &[Bytes]) -> Labels {
    Labels::Texts(listed.iter().map(|text| String::from_utf8_lossy(text).into_owned()).collect())
}

/// The labels of a node's first output, unless they are integers in a tensor.
fn labels_of(node: &proto::Node) -> Option<Labels> {
    node.attribute.iter().filter(|_| node.domain == "ai.onnx.ml").find_map(|attribute| {
        match &*attribute.name {
            "classlabels_strings" if !attribute.strings.is_empty() => Some(texts(&attribute.strings)),
            "classlabels_int64s" if !attribute.ints.is_empty() && node.op_type == "ZipMap" => {
                Some(Labels::Ints(attribute.ints.clone()))
            }
            _ => None,
        }
    })
}

/// Whether a node's output is some elements of this input.
fn hands_on(node: &proto::Node, name: &str) -> bool {
    const PICKING: [&str; 7] =
        ["ArrayFeatureExtractor", "Flatten", "Gather", "Identity", "Reshape", "Squeeze", "Unsqueeze"];
    PICKING.contains(&&*node.op_type) && node.input.iter().rposition(|input| input == name) == Some(0)
}

impl LabelFlow {
    pub(crate) fn new(main: &Block) -> Self {
        let listed = main.initializers().filter(|tensor| {
            tensor.data_type == proto::Tensor::STRING && tensor.dims == [tensor.string_data.len() as i64]
        });
        let listed = listed.map(|tensor| (&tensor.name, texts(&tensor.string_data), false));
        let nodes = main.nodes.iter().map(|node| &node.proto);
        let made =
            nodes.filter_map(|node| Some((node.output.first()?, labels_of(node)?, node.op_type == "ZipMap")));
        let sources: Vec<_> = listed.chain(made).collect();

        let mut origins: FxHashMap<_, _> =
            sources.iter().enumerate().map(|(number, (name, ..))| (*name, number)).collect();
        let mut flow = Self { sources: origins.keys().copied().cloned().collect(), ..Self::default() };
        for node @ Node { proto, .. } in main.nodes.iter().filter(|_| !sources.is_empty()) {
            for name in node.reads() {
                let Some(&origin) = origins.get(name) else { continue };
                match proto.output.first().filter(|_| hands_on(proto, name)) {
                    Some(output) => _ = origins.insert(output, origin),
                    None => _ = flow.sources.remove(sources[origin].0),
                }
            }
        }
        for output in &main.outputs {
            let source = origins.get(&output.name).map(|&origin| sources[origin].clone());
            flow.outputs.extend(source.map(|(_, labels, is_zip_map)| ClassLabels {
                output: output.name.clone(),
                labels,
                is_zip_map,
            }));
        }
        flow
    }

    /// The indices that stand for an initializer, if it is a list of labels.
    pub(crate) fn as_indices(&self, tensor: &proto::Tensor) -> Option<Data> {
        self.sources
            .contains(&tensor.name)
            .then(|| Data::vector((0..tensor.string_data.len() as i64).collect()))
    }

    /// Refuses a node whose text or dictionaries something computes with.
    pub(crate) fn check(&self, node: &proto::Node, is_in_main: bool) -> Result<(), ops::Error> {
        let is_handed_on = is_in_main && node.output.first().is_some_and(|name| self.sources.contains(name));
        match labels_of(node) {
            Some(_) if !is_handed_on => {
                Err(ops::Error::Unsupported("computing with text or dictionaries".into()))
            }
            _ => Ok(()),
        }
    }
}
