//! From a graph to a file of standard ONNX.

mod doubles;
mod elementwise;
pub(crate) mod file;
mod indexing;
mod layers;
mod windows;
mod writer;

use ir_core::Data;
use ops::Graph;

use crate::{Error, proto};
use writer::Writer;
pub(crate) use writer::type_number;

/// A graph as standard ONNX, ready to be written. Its weights are still where they were.
///
/// Shapes are fixed, and inputs and outputs keep their names. Placement, priorities and in-place decisions are
/// left out.
///
/// ```
/// use onnx_io::{Bindings, Export, Model};
///
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits/model.onnx");
/// let imported = Model::open(path)?.import(&Bindings::default().dim("batch", 4), &Default::default())?;
/// let mut bytes = Vec::new();
/// Export::new(imported.ir.main())?.write(&mut bytes)?;
/// assert_eq!(Model::from_bytes(bytes)?.inputs()[0].to_string(), "\"pixels\": f32[4,8,8]");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Export {
    /// Less its initializers.
    graph: proto::Graph,
    weights: Vec<(String, Data)>,
    opset: u32,
}

impl Export {
    /// # Errors
    /// If the graph has a call, a custom op, a random op or a length that varies, or its inputs' and outputs' names clash.
    pub fn new(graph: &Graph) -> Result<Self, Error> {
        ops::verify_types(graph)?;
        let mut writer = Writer::default();
        let graph = writer.main_graph(graph)?;
        Ok(Self { graph, opset: writer.opset, weights: writer.weights })
    }

    /// Whether it has an input of this name.
    pub fn has_input(&self, name: &str) -> bool {
        self.graph.input.iter().any(|input| input.name == name)
    }

    /// How many nodes its main graph has.
    pub fn nodes(&self) -> usize {
        self.graph.node.len()
    }

    /// The version of ONNX's operator set that it needs.
    pub fn opset(&self) -> u32 {
        self.opset
    }

    /// The size of its initializers.
    pub fn weight_bytes(&self) -> usize {
        self.weights.iter().map(|(_, value)| value.bytes().len()).sum()
    }
}
