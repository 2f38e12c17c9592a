//! Small ONNX files from text, for tests, benchmarks and the fuzzer. It shares no code with the importer, and writes
//! whatever it is told to, however wrong.
//!
//! The syntax is ONNX's own, with three liberties. The header may be left out. `{...}` gives a tensor seeded
//! values. An output needs no type.
//!
//! ```
//! let model = onnx_text::parse("layer (float[batch, 2] x) => (y) <float[2, 3] w = {...}> { y = MatMul(x, w) }");
//! assert_eq!(model.graph.nodes[0].op, "MatMul");
//! assert!(model.encode().len() > 2 * 3 * 4);
//! ```

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "the fields are those of ONNX's messages")]

mod encode;
mod networks;
mod parse;
mod values;

use ops::Scalar;

pub use networks::networks;
pub use parse::parse;
pub use values::{difference, seeded};

#[derive(Clone, Debug)]
pub struct Model {
    pub opsets: Vec<(String, i64)>,
    pub graph: Graph,
    pub functions: Vec<Function>,
}

#[derive(Clone, Debug)]
pub struct Function {
    pub domain: String,
    pub opsets: Vec<(String, i64)>,
    /// Each attribute, with its default.
    pub parameters: Vec<(String, Option<Attribute>)>,
    pub body: Graph,
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub name: String,
    pub inputs: Vec<Declaration>,
    pub outputs: Vec<Declaration>,
    pub weights: Vec<(String, Tensor)>,
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug)]
pub struct Declaration {
    pub name: String,
    /// The element type's number, and each axis's length or name.
    pub ty: Option<(i64, Vec<Result<i64, String>>)>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub domain: String,
    pub op: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attributes: Vec<(String, Attribute)>,
}

#[derive(Clone, Debug)]
pub enum Attribute {
    Number(Scalar),
    Numbers(Vec<Scalar>),
    Text(String),
    Texts(Vec<String>),
    Tensor(Tensor),
    Graph(Graph),
    /// An attribute of the function around it.
    Reference(String),
}

#[derive(Clone, Debug)]
pub struct Tensor {
    pub dtype: i64,
    pub dims: Vec<i64>,
    pub values: Values,
}

#[derive(Clone, Debug)]
pub enum Values {
    Listed(Vec<Scalar>),
    /// As many as the shape needs, from this seed.
    Seeded(u64),
    External(Vec<(String, String)>),
}

/// The project's own small models, which between them use every core op. Each has fixed shapes, and runs on
/// [`seeded`] inputs. Where one lists no outputs, they are all the results that no node reads.
pub fn samples() -> Vec<Model> {
    let files = [
        include_str!("../samples/control.txt"),
        include_str!("../samples/elementwise.txt"),
        include_str!("../samples/indexing.txt"),
        include_str!("../samples/layers.txt"),
        include_str!("../samples/sequences.txt"),
    ];
    let mut models: Vec<_> = files.into_iter().flat_map(|file| file.split("\n\n")).map(parse).collect();
    for Graph { outputs, nodes, .. } in models.iter_mut().map(|model| &mut model.graph) {
        if outputs.is_empty() {
            let is_unread = |name: &&String| nodes.iter().all(|node| !node.inputs.contains(name));
            let unread = nodes.iter().flat_map(|node| &node.outputs).filter(is_unread);
            outputs.extend(unread.map(|name| Declaration { name: name.clone(), ty: None }));
        }
    }
    models
}
