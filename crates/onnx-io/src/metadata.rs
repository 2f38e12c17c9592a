//! What a model says of itself, none of which changes what it computes.

use prost::Message;

use crate::{Dim, Error, Model, proto};

/// What a model says of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// The tool that wrote it.
    pub producer_name: String,
    /// Its namespace.
    pub domain: String,
    /// Its version.
    pub version: i64,
    /// Its documentation.
    pub description: String,
    /// The name of its main graph.
    pub graph_name: String,
    /// That graph's documentation.
    pub graph_description: String,
    /// Any keys with their values.
    pub properties: Vec<(String, String)>,
    /// Its inputs, with those that have a value in the file.
    pub inputs: Vec<ValueInfo>,
    /// Its outputs.
    pub outputs: Vec<ValueInfo>,
    /// Whether a node of its main graph has a seed of its own, and so is meant to give the same values in every process.
    pub has_seeds: bool,
}

/// An input or an output, as it is declared.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ValueInfo {
    /// Its name.
    pub name: String,
    /// ONNX's number for the type of its elements. Zero if it is no tensor, or has no type.
    pub element_type: i32,
    /// Its axes, if they are given.
    pub dims: Option<Vec<Dim>>,
}

#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "crate::text::codec")]
struct Header {
    #[prost(string, tag = "2")]
    producer_name: String,
    #[prost(string, tag = "4")]
    domain: String,
    #[prost(int64, tag = "5")]
    model_version: i64,
    #[prost(string, tag = "6")]
    doc_string: String,
    #[prost(message, optional, tag = "7")]
    graph: Option<GraphHeader>,
    #[prost(message, repeated, tag = "14")]
    metadata_props: Vec<proto::Entry>,
}

#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "crate::text::codec")]
struct GraphHeader {
    #[prost(message, repeated, tag = "1")]
    node: Vec<NodeHeader>,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, tag = "10")]
    doc_string: String,
    #[prost(message, repeated, tag = "11")]
    input: Vec<proto::ValueInfo>,
    #[prost(message, repeated, tag = "12")]
    output: Vec<proto::ValueInfo>,
}

#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "crate::text::codec")]
struct NodeHeader {
    #[prost(message, repeated, tag = "5")]
    attribute: Vec<AttributeHeader>,
}

#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "crate::text::codec")]
struct AttributeHeader {
    #[prost(string, tag = "1")]
    name: String,
}

impl Model {
    /// Reads what it says of itself.
    pub fn metadata(&self) -> Result<Metadata, Error> {
        let header = self.files().read(|| {
            let header = match &self.contents.files.model {
                Some(file) => Header::decode(file.reader()),
                None => Header::decode(self.bytes.clone()),
            };
            header.map_err(|error| Error::Malformed(error.to_string()))
        })?;
        let graph = header.graph.unwrap_or_default();
        let info = |info: &proto::ValueInfo| ValueInfo {
            name: info.name.clone(),
            element_type: info.tensor_type().map_or(0, |tensor| tensor.elem_type),
            dims: info.tensor_type().and_then(Dim::of_tensor),
        };
        Ok(Metadata {
            has_seeds: graph.node.iter().flat_map(|node| &node.attribute).any(|own| own.name == "seed"),
            producer_name: header.producer_name,
            domain: header.domain,
            version: header.model_version,
            description: header.doc_string,
            graph_name: graph.name,
            graph_description: graph.doc_string,
            properties: header.metadata_props.into_iter().map(|entry| (entry.key, entry.value)).collect(),
            inputs: graph.input.iter().map(info).collect(),
            outputs: graph.output.iter().map(info).collect(),
        })
    }
}
