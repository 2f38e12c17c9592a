//! Walking an encoded model field by field, without decoding it.

use bytes::{Buf, Bytes};
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

/// The messages that a tensor can be inside.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Model,
    Graph { is_main: bool },
    Function,
    TrainingInfo,
    Node,
    Attribute,
    Sparse,
    Tensor { is_main: bool },
}

impl Kind {
    /// Field numbers are those of `onnx.proto`.
    pub(crate) fn of_field(self, field: u32) -> Option<Self> {
        Some(match (self, field) {
            (Self::Model, 7) => Self::Graph { is_main: true },
            (Self::Model, 20) => Self::TrainingInfo,
            (Self::Model, 25) => Self::Function,
            (Self::Graph { is_main }, 5) => Self::Tensor { is_main },
            (Self::Graph { .. }, 1) | (Self::Function, 7) => Self::Node,
            (Self::Graph { .. }, 15) | (Self::Attribute, 22 | 23) => Self::Sparse,
            (Self::Node, 5) | (Self::Function, 11) => Self::Attribute,
            (Self::Attribute, 6 | 11) | (Self::TrainingInfo, 1 | 2) => Self::Graph { is_main: false },
            (Self::Attribute, 5 | 10) | (Self::Sparse, 1 | 2) => Self::Tensor { is_main: false },
            _ => return None,
        })
    }
}

/// One field of an encoded message.
pub(crate) struct Field {
    pub(crate) number: u32,
    pub(crate) whole: Bytes,
    /// What follows its length, if it has one.
    pub(crate) contents: Option<Bytes>,
}

/// Each is read only when it is asked for. Nothing follows one that is damaged.
pub(crate) fn fields(mut message: Bytes) -> impl Iterator<Item = Result<Field, prost::DecodeError>> {
    std::iter::from_fn(move || {
        message.has_remaining().then(|| take_field(&mut message).inspect_err(|_| message.clear()))
    })
}

fn take_field(message: &mut Bytes) -> Result<Field, prost::DecodeError> {
    let mut whole = message.clone();
    let (number, wire) = decode_key(message)?;
    let mut contents = (wire == WireType::LengthDelimited).then(|| message.clone());
    skip_field(wire, number, message, DecodeContext::default())?;
    whole.truncate(whole.len() - message.len());
    if let Some(contents) = &mut contents {
        decode_varint(contents)?;
        contents.truncate(contents.len() - message.len());
    }
    Ok(Field { number, whole, contents })
}

/// Whether a model has more than this many levels of subgraphs inside each other.
pub(crate) fn nests_deeper_than(model: &Bytes, levels: usize) -> bool {
    let mut pending = vec![(Kind::Model, model.clone(), 0)];
    while let Some((kind, message, depth)) = pending.pop() {
        if depth > levels {
            return true;
        }
        for field in fields(message).flatten() {
            if let Some((inner, contents)) = kind.of_field(field.number).zip(field.contents) {
                pending.push((inner, contents, depth + usize::from(inner == Kind::Graph { is_main: false })));
            }
        }
    }
    false
}
