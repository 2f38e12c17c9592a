//! From a model to its bytes. Field numbers are those of `onnx.proto`.

use ir_core::{DType, Data, Scalar, TensorType};

use crate::{Attribute, Declaration, Function, Graph, Model, Node, Tensor, Values, seeded};

const IR_VERSION: i64 = 10;
/// A larger tensor gets only this many seeded values, which makes it too short.
const MAX_SEEDED: i64 = 1 << 20;

#[derive(Default)]
struct Message(Vec<u8>);

fn message() -> Message {
    Message::default()
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Message {
    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    fn int(self, field: u64, value: i64) -> Self {
        self.varint(field << 3).varint(value as u64)
    }

    fn number(mut self, int_field: u64, float_field: u64, value: Scalar) -> Self {
        let Scalar::Float(value) = value else { return self.int(int_field, value.to_int() as i64) };
        self = self.varint(float_field << 3 | 5);
        self.0.extend((value as f32).to_le_bytes());
        self
    }

    fn bytes(mut self, field: u64, value: impl AsRef<[u8]>) -> Self {
        self = self.varint(field << 3 | 2).varint(value.as_ref().len() as u64);
        self.0.extend(value.as_ref());
        self
    }

    fn each(self, field: u64, values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        values.into_iter().fold(self, |message, value| message.bytes(field, value))
    }
}

impl Model {
    /// The bytes of its file.
    pub fn encode(&self) -> Vec<u8> {
        let start = message().int(1, IR_VERSION).bytes(7, graph(&self.graph));
        start.each(8, self.opsets.iter().map(opset)).each(25, self.functions.iter().map(function)).0
    }
}

fn opset((domain, version): &(String, i64)) -> Message {
    message().bytes(1, domain).int(2, *version)
}

fn function(Function { domain, opsets, parameters, body }: &Function) -> Message {
    message()
        .bytes(1, &body.name)
        .each(4, body.inputs.iter().map(|input| &input.name))
        .each(5, body.outputs.iter().map(|output| &output.name))
        .each(6, parameters.iter().filter(|(_, default)| default.is_none()).map(|(name, _)| name))
        .each(7, body.nodes.iter().map(node))
        .each(9, opsets.iter().map(opset))
        .bytes(10, domain)
        .each(11, parameters.iter().filter_map(|(name, default)| Some(attribute(name, default.as_ref()?))))
}

fn graph(graph: &Graph) -> Message {
    message()
        .each(1, graph.nodes.iter().map(node))
        .bytes(2, &graph.name)
        .each(5, graph.weights.iter().map(|(name, value)| tensor(value).bytes(8, name)))
        .each(11, graph.inputs.iter().map(declaration))
        .each(12, graph.outputs.iter().map(declaration))
}

fn declaration(Declaration { name, ty }: &Declaration) -> Message {
    let dim = |dim: &Result<i64, String>| match dim {
        Ok(len) => message().int(1, *len),
        Err(name) => message().bytes(2, name),
    };
    let ty = ty.iter().map(|(dtype, dims)| {
        message().bytes(1, message().int(1, *dtype).bytes(2, message().each(1, dims.iter().map(dim))))
    });
    message().bytes(1, name).each(2, ty)
}

fn node(node: &Node) -> Message {
    message()
        .each(1, &node.inputs)
        .each(2, &node.outputs)
        .bytes(4, &node.op)
        .each(5, node.attributes.iter().map(|(name, value)| attribute(name, value)))
        .bytes(7, &node.domain)
}

fn attribute(name: &str, value: &Attribute) -> Message {
    let (named, is_float) = (message().bytes(1, name), |number: &Scalar| matches!(number, Scalar::Float(_)));
    let (message, kind) = match value {
        Attribute::Number(number) => (named.number(3, 2, *number), if is_float(number) { 1 } else { 2 }),
        Attribute::Numbers(numbers) => (
            numbers.iter().fold(named, |message, &number| message.number(8, 7, number)),
            if numbers.iter().any(is_float) { 6 } else { 7 },
        ),
        Attribute::Text(text) => (named.bytes(4, text), 3),
        Attribute::Texts(texts) => (named.each(9, texts), 8),
        Attribute::Tensor(value) => (named.bytes(5, tensor(value)), 4),
        Attribute::Graph(body) => (named.bytes(6, graph(body)), 5),
        Attribute::Reference(outer) => (named.bytes(21, outer), 0),
    };
    message.int(20, kind)
}

fn tensor(Tensor { dtype, dims, values }: &Tensor) -> Message {
    let typed = dims.iter().fold(message(), |message, &len| message.int(1, len)).int(2, *dtype);
    let list = |len: usize| TensorType::new(ops::onnx_dtype(*dtype).unwrap_or(DType::U8), [len]);
    match values {
        Values::Listed(values) => {
            let data = Data::from_scalars(list(values.len()), values.iter().copied());
            typed.bytes(9, data.expect("the tensor is small").bytes())
        }
        Values::Seeded(seed) => {
            let len = dims.iter().fold(1i64, |count, &len| count.saturating_mul(len)).clamp(0, MAX_SEEDED);
            typed.bytes(9, seeded(&list(len as usize), *seed).bytes())
        }
        Values::External(entries) => typed
            .each(13, entries.iter().map(|(key, value)| message().bytes(1, key).bytes(2, value)))
            .int(14, 1),
    }
}
