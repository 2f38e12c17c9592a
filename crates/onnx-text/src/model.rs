//! A model, as ONNX's messages describe it.

use ir_core::Scalar;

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
