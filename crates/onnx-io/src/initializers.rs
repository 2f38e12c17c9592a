//! Telling a model's learned weights from its exporter's constants.
//!
//! ONNX does not mark them, so this goes by how each tensor is read, and by its values.

use std::fmt;

use ir_core::{Data, TensorType};
use ops::Scalar;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::block::Block;
use crate::contents::Contents;
use crate::{Error, Model, proto, tensors};

/// No learned weight is this large, but the number that hides a position from a softmax is.
const MASKING: f64 = 1e4;

/// What an initializer of real numbers is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Role {
    /// It was learned.
    Weight,
    /// One number, which is no layer's weight or bias.
    Scalar,
    /// It hides or selects positions.
    Mask,
    /// A mean or a spread that values are normalised by.
    Statistic,
    /// It tells an op what to do, as a bound, an exponent or a scale of quantisation does.
    Setting,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Weight => "weight",
            Self::Scalar => "scalar",
            Self::Mask => "mask",
            Self::Statistic => "statistic",
            Self::Setting => "setting",
        })
    }
}

/// A tensor of real numbers whose value is in the file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Initializer {
    /// Its name.
    pub name: String,
    /// Its type.
    pub ty: TensorType,
    /// What it seems to be for.
    pub role: Role,
    /// Whether it seems to stand for several tensors that were equal, such as the scales of fresh layer norms.
    /// PyTorch's exporters merge those.
    pub is_merged: bool,
    /// An earlier weight that it is the exact transpose of, as when an exporter has folded a tied embedding.
    pub transpose_of: Option<String>,
}

impl Model {
    /// The main graph's initializers of real numbers, in the order that they are first read.
    pub fn initializers(&self) -> Result<Vec<Initializer>, Error> {
        let (contents, wiring) = (&*self.contents, Wiring::new(&self.contents));
        let is_float = |tensor: &&proto::Tensor| {
            ops::onnx_dtype(tensor.data_type.into()).is_ok_and(ir_core::DType::is_float)
        };
        let mut matrices = FxHashMap::<_, Vec<(&str, Data)>>::default();
        let mut all = Vec::new();
        for tensor in contents.main.initializers().filter(is_float) {
            let (name, value) = (&*tensor.name, tensors::value(tensor, &contents.files)?);
            let (role, is_merged) = (wiring.role(name, &value), wiring.is_merged(name, &value));
            let mut transpose_of = None;
            if let (Role::Weight, &[rows, columns]) = (role, &value.ty().shape[..]) {
                // Only one that has the same first number can be its transpose.
                let first = value.scalars().next().filter(|_| value.splat_value().is_none());
                let mut earlier = matrices.get(&(first, columns, rows)).into_iter().flatten();
                transpose_of =
                    earlier.find(|(_, other)| is_transpose(&value, other)).map(|&(name, _)| name.into());
                if first.is_some() {
                    matrices.entry((first, rows, columns)).or_default().push((name, value.clone()));
                }
            }
            value.evict();
            all.push(Initializer {
                name: name.into(),
                ty: value.ty().clone(),
                role,
                is_merged,
                transpose_of,
            });
        }
        Ok(all)
    }
}

fn is_transpose(matrix: &Data, other: &Data) -> bool {
    let (size, [rows, columns]) = (matrix.ty().dtype.size(), [0, 1].map(|axis| matrix.ty().shape[axis]));
    let is_mirrored = |(index, element): (usize, &[u8])| {
        other.bytes()[(index % columns * rows + index / columns) * size..].starts_with(element)
    };
    let is_same =
        matrix.ty().dtype == other.ty().dtype && matrix.bytes().chunks(size).enumerate().all(is_mirrored);
    other.evict();
    is_same
}

/// A tensor's name, within the main graph (0) or a function. Subgraphs share the names around them.
type Name<'a> = (usize, &'a str);

#[derive(Clone, Copy)]
struct Read<'a> {
    scope: usize,
    node: &'a proto::Node,
    input: usize,
}

impl<'a> Read<'a> {
    fn op(&self) -> &'a str {
        &self.node.op_type
    }

    fn operand(&self, input: usize) -> Name<'a> {
        (self.scope, self.node.input.get(input).map_or("", |name| name))
    }

    fn results(self) -> impl Iterator<Item = Name<'a>> {
        self.node.output.iter().map(move |name| (self.scope, &**name))
    }

    /// Whether the node is a layer that has weights.
    fn is_layers(&self) -> bool {
        const LAYERS: [&str; 8] = ["Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu", "LSTM", "GRU", "RNN"];
        LAYERS.contains(&self.op()) || self.op().ends_with("Normalization")
    }

    /// Whether the node only hands the tensor's elements on.
    fn passes_on(&self) -> bool {
        const VIEWS: [&str; 11] = [
            "Identity",
            "Transpose",
            "Reshape",
            "Flatten",
            "Squeeze",
            "Unsqueeze",
            "Expand",
            "Tile",
            "Slice",
            "Split",
            "Cast",
        ];
        self.op() == "Concat" || (self.input == 0 && (VIEWS.contains(&self.op()) || self.op() == "CastLike"))
    }
}

#[derive(Default)]
pub(crate) struct Wiring<'a> {
    readers: FxHashMap<Name<'a>, Vec<Read<'a>>>,
    producers: FxHashMap<Name<'a>, &'a str>,
    /// By domain and name, each overload's scope and body.
    functions: FxHashMap<[&'a str; 2], Vec<(usize, &'a Block)>>,
}

impl<'a> Wiring<'a> {
    pub(crate) fn new(contents: &'a Contents) -> Self {
        let (mut wiring, mut pending) = (Self::default(), vec![(0, &contents.main)]);
        for (scope, ([domain, name, _], function)) in (1..).zip(&contents.functions) {
            wiring.functions.entry([domain, name]).or_default().push((scope, &function.body));
            pending.push((scope, &function.body));
        }
        while let Some((scope, block)) = pending.pop() {
            for node in &block.nodes {
                pending.extend(node.graphs.iter().map(|(_, graph)| (scope, &**graph)));
                let node = &node.proto;
                wiring.producers.extend(node.output.iter().map(|name| ((scope, &**name), &*node.op_type)));
                for (input, name) in node.input.iter().enumerate() {
                    wiring.readers.entry((scope, name)).or_default().push(Read { scope, node, input });
                }
            }
        }
        wiring
    }

    fn readers(&self, name: Name<'a>) -> &[Read<'a>] {
        self.readers.get(&name).map_or(&[], |readers| readers)
    }

    /// The reads that compute with a tensor, seen through views and into functions.
    fn uses(&self, name: &'a str) -> Vec<Read<'a>> {
        let (mut uses, mut pending, mut seen) = (Vec::new(), vec![(0, name)], FxHashSet::default());
        while let Some(name) = pending.pop() {
            if !seen.insert(name) {
                continue;
            }
            for &read in self.readers(name) {
                if let Some(overloads) = self.functions.get(&[&*read.node.domain, read.op()]) {
                    let inner = |&(scope, body): &(usize, &'a Block)| {
                        Some((scope, &*body.inputs.get(read.input)?.name))
                    };
                    pending.extend(overloads.iter().filter_map(inner));
                } else if read.passes_on() {
                    pending.extend(read.results());
                } else if !matches!(read.op(), "Shape" | "Size" | "CastLike") {
                    uses.push(read);
                }
            }
        }
        uses
    }

    /// Each node that computes with an initializer, and which of its inputs that is.
    pub(crate) fn computing_readers(&self, name: &'a str) -> impl Iterator<Item = (&'a proto::Node, usize)> {
        self.uses(name).into_iter().map(|read| (read.node, read.input))
    }

    fn role(&self, name: &'a str, value: &Data) -> Role {
        let uses = self.uses(name);
        let is_layers = uses.iter().any(|read| read.is_layers());
        let is_statistic = ["running_mean", "running_var", "moving_mean", "moving_variance"]
            .iter()
            .any(|ending| name.trim_end_matches(":0").ends_with(ending));
        let is_single = value.ty().shape.element_count() <= 1;
        let is_bias = || uses.iter().any(|read| self.is_bias(read));
        // One read as a constant outweighs all others: an exporter may have merged it with an equal weight.
        match uses.iter().find_map(|read| self.constant_role(read, value)) {
            _ if value.ty().shape.is_empty() || (is_single && !is_layers && !is_bias()) => Role::Scalar,
            Some(role) => role,
            None if is_statistic => Role::Statistic,
            None if !is_layers && is_mask(value) => Role::Mask,
            None => Role::Weight,
        }
    }

    /// One exporter leaves Identity nodes. After the other, only a value that is the same throughout gives it away.
    fn is_merged(&self, name: &'a str, value: &Data) -> bool {
        let (readers, uses) = (self.readers((0, name)), self.uses(name));
        let is_learned = |read: &Read<'a>| self.constant_role(read, value).is_none();
        (readers.len() > 1 && readers.iter().any(|read| read.op() == "Identity"))
            || (uses.len() > 1 && uses.iter().any(is_learned) && value.splat_value().is_some())
    }

    fn is_bias(&self, read: &Read<'a>) -> bool {
        read.op() == "Add" && (0..2).any(|side| self.producers.get(&read.operand(side)) == Some(&"MatMul"))
    }

    fn feeds(&self, read: &Read<'a>, op: &str) -> bool {
        read.results().flat_map(|result| self.readers(result)).any(|next| next.op() == op && next.input == 0)
    }

    fn constant_role(&self, read: &Read<'a>, value: &Data) -> Option<Role> {
        Some(match (read.op(), read.input) {
            ("BatchNormalization", 3..) | ("Div", 1) => Role::Statistic,
            ("Sub", 1) if self.feeds(read, "Div") => Role::Statistic,
            ("Attention", 3) | ("Less" | "LessOrEqual" | "Greater" | "GreaterOrEqual" | "Equal", _) => {
                Role::Mask
            }
            ("RNN" | "GRU" | "LSTM", 5 | 6) if value.scalars().all(|first| first.to_f64() == 0.0) => {
                Role::Setting
            }
            // Group norm is exported as a bare instance norm between reshapes, with its own weights afterwards.
            ("InstanceNormalization", 1..)
                if self.producers.get(&read.operand(0)) == Some(&"Reshape")
                    && self.feeds(read, "Reshape")
                    && value.splat_value().is_some() =>
            {
                Role::Setting
            }
            ("Range" | "OneHot" | "NonMaxSuppression" | "ConstantOfShape", _)
            | (
                "Resize" | "Upsample" | "Clip" | "Pad" | "Pow" | "Dropout" | "RotaryEmbedding" | "STFT",
                1..,
            )
            | ("QuantizeLinear" | "DequantizeLinear" | "QLinearConv" | "QLinearMatMul" | "RoiAlign", 1..)
            | (
                "Reshape" | "Expand" | "Tile" | "Slice" | "Split" | "Gather" | "GatherElements" | "GatherND",
                1..,
            )
            | ("MatMulNBits", 1..5)
            | ("GatherBlockQuantized" | "QGemm", 1..)
            | ("DynamicQuantizeMatMul", 1..4)
            | ("MatMulIntegerToFloat", 1..6)
            | ("NegativeLogLikelihoodLoss" | "SoftmaxCrossEntropyLoss", 1..) => Role::Setting,
            _ => return None,
        })
    }
}

/// Whether its elements are zeros with ones, or zeros with a number that is far too large for a weight.
fn is_mask(value: &Data) -> bool {
    let mut others = value.scalars().map(Scalar::to_f64).filter(|&element| element != 0.0);
    let Some(first) = others.next() else { return false };
    let has_zeros = || value.scalars().any(|element| element.to_f64() == 0.0);
    others.all(|other| other == first) && (first.abs() >= MASKING || (first == 1.0 && has_zeros()))
}
