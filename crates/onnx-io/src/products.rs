//! Matrix products whose weights are quantised, and so cannot take in a small change.

use bytes::Bytes;
use ir_core::{Data, TensorType};
use prost::Message;
use rustc_hash::FxHashMap;

use crate::export::type_number;
use crate::import::statistics::unique;

use crate::{Model, proto, tensors};

/// A product in the main graph of floats and quantised weights. It may be several nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QuantisedProduct {
    /// The name of the weights' initializer.
    pub weight: String,
    /// Its type as it is stored.
    pub ty: TensorType,
    /// The name of the floats that it takes.
    pub input: String,
    /// The name of the floats that it gives.
    pub output: String,
}

impl Model {
    /// Each such product, in the order of the nodes.
    pub fn quantised_products(&self) -> Vec<QuantisedProduct> {
        let main = &self.contents.main;
        let (mut producers, mut readers) = (FxHashMap::default(), FxHashMap::<_, Vec<_>>::default());
        for node in main.nodes.iter().map(|node| &node.proto) {
            producers.extend(node.output.iter().map(|name| (name, node)));
            node.input.iter().for_each(|name| readers.entry(name).or_default().push(node));
        }
        let before = |name: &String, ops: &[&str]| {
            producers.get(name).filter(|node| ops.contains(&&*node.op_type))?.input.first()
        };
        let after = |name: &String, op: &str| match readers.get(name)?[..] {
            [node] if node.op_type == op => node.output.first(),
            _ => None,
        };
        let product = |node: &proto::Node| {
            let ([input, weight, ..], output) = (&node.input[..], node.output.first()?) else { return None };
            let unquantised = || before(input, &["DynamicQuantizeLinear"]);
            let is_turned =
                |attribute: &proto::Attribute| attribute.name == "transA" && attribute.i.unwrap_or(0) != 0;
            let (input, weight, output) = match &*node.op_type {
                "MatMulNBits" | "DynamicQuantizeMatMul" => (input, weight, output),
                "MatMulIntegerToFloat" => (unquantised()?, weight, output),
                "MatMulInteger" => (unquantised()?, weight, after(after(output, "Cast")?, "Mul")?),
                "MatMul" | "Gemm" if !node.attribute.iter().any(is_turned) => {
                    let views = std::iter::successors(Some(weight), |name| {
                        before(name, &["Transpose", "Reshape", "Cast", "Identity"])
                    });
                    (input, before(views.take(main.nodes.len()).last()?, &["DequantizeLinear"])?, output)
                }
                _ => return None,
            };
            let ty = tensors::stored_type(main.weights.get(weight)?.as_ref()?).ok()?;
            Some(QuantisedProduct {
                weight: weight.clone(),
                ty,
                input: input.clone(),
                output: output.clone(),
            })
        };
        main.nodes.iter().filter_map(|node| product(&node.proto)).collect()
    }
}

impl QuantisedProduct {
    /// The name that its result gets, and the encoded nodes that then make `output = result + input factors[0] factors[1]`.
    pub(crate) fn with_update(
        &self,
        factors: &[Data; 2],
        is_taken: &dyn Fn(&str) -> bool,
    ) -> (String, Vec<Vec<u8>>) {
        let [base, down, up, narrow, update] = ["base", "lora_down", "lora_up", "lora_narrow", "lora_update"]
            .map(|part| unique(format!("{}.{part}", self.output), is_taken));
        let node = |op: &str, inputs: [&String; 2], output: &String| proto::Node {
            op_type: op.into(),
            input: inputs.map(String::clone).into(),
            output: vec![output.clone()],
            ..Default::default()
        };
        let nodes = [
            constant(&down, factors[0].ty(), factors[0].bytes()),
            constant(&up, factors[1].ty(), factors[1].bytes()),
            node("MatMul", [&self.input, &down], &narrow),
            node("MatMul", [&narrow, &up], &update),
            node("Add", [&base, &update], &self.output),
        ];
        (base, nodes.iter().map(Message::encode_to_vec).collect())
    }
}

pub(crate) fn constant(name: &str, ty: &TensorType, value: &[u8]) -> proto::Node {
    let tensor = proto::Tensor {
        dims: ty.shape.iter().map(|&len| len as i64).collect(),
        data_type: type_number(ty.dtype),
        raw_data: Bytes::copy_from_slice(value),
        ..Default::default()
    };
    let (kind, t) = (proto::Attribute::TENSOR, Some(Box::new(tensor)));
    let attribute = vec![proto::Attribute { name: "value".into(), kind, t, ..Default::default() }];
    proto::Node { op_type: "Constant".into(), output: vec![name.into()], attribute, ..Default::default() }
}
