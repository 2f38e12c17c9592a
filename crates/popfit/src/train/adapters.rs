//! The matrices that get low-rank updates, and what those come to.

use std::io::{self, Write};

use ir_core::{DType, Data, Scalar, Source as Origin, TensorId, TensorType};
use onnx_io::{Bindings, QuantisedProduct};
use ops::{Function, Graph, OpKind};
use transforms::Lora;

use super::error::TrainError;
use super::selection::{ParameterRole, TensorStatus};
use crate::Error;

/// About how many elements of a matrix are merged at a time.
const SLAB_ELEMENTS: usize = 1 << 16;

/// A matrix with an update.
#[derive(Clone, Debug)]
pub(super) struct Adapter {
    /// Its factors are named after this.
    pub(super) name: String,
    pub(super) base: Base,
}

#[derive(Clone, Debug)]
pub(super) enum Base {
    Floats(Data),
    /// With the type of the product.
    Quantised(QuantisedProduct, DType),
}

/// What a model is adapted at.
pub(super) struct Sites {
    pub(super) lora: Lora,
    matrices: Vec<String>,
    products: Vec<QuantisedProduct>,
}

impl Sites {
    pub(super) fn new(lora: Lora, tensors: &[TensorStatus], mut products: Vec<QuantisedProduct>) -> Self {
        let adapted = || tensors.iter().filter(|tensor| tensor.role == ParameterRole::Adapted);
        products.retain(|product| adapted().any(|tensor| tensor.name == product.weight));
        Self {
            lora,
            matrices: adapted()
                .filter(|tensor| tensor.ty.dtype.is_float())
                .map(|tensor| tensor.name.clone())
                .collect(),
            products,
        }
    }

    /// Has the importer keep them in sight.
    pub(super) fn bind(&self, bindings: Bindings) -> Bindings {
        let bindings = self.matrices.iter().fold(bindings, Bindings::parameter);
        self.products
            .iter()
            .flat_map(|product| [&product.input, &product.output])
            .fold(bindings, Bindings::expose)
    }

    /// Adds the factors to a graph that was imported so.
    pub(super) fn adapt(&self, graph: &mut Graph) -> Result<Vec<Adapter>, Error> {
        let (mut adapters, first_factor) = (Vec::<Adapter>::new(), graph.tensor_bound());
        let matrices = graph.tensors().filter_map(|(id, tensor)| match tensor.source() {
            Origin::Parameter(value) if self.matrices.iter().any(|own| own == tensor.name()) => {
                Some((id, value.clone()))
            }
            _ => None,
        });
        for (matrix, value) in Vec::from_iter(matrices) {
            adapters.push(Adapter { name: graph[matrix].name().into(), base: Base::Floats(value) });
            self.lora.adapt_matrix(graph, matrix)?;
        }
        for (number, product) in self.products.iter().enumerate() {
            let exposed = |name: &String| {
                graph.outputs().iter().find(|own| own.name == *name).expect("it was bound").tensor
            };
            let (ends, earlier) = (
                [&product.input, &product.output].map(exposed),
                self.products[..number].iter().filter(|own| own.weight == product.weight).count(),
            );
            let name = if earlier == 0 {
                product.weight.clone()
            } else {
                format!("{}.{}", product.weight, earlier + 1)
            };
            adapters.push(Adapter {
                name: name.clone(),
                base: Base::Quantised(product.clone(), graph[ends[1]].dtype()),
            });
            self.lora.adapt_product(graph, &name, ends)?;
        }
        transforms::unquantise_activations(graph)?;
        check_gradients_pass(graph, first_factor).map(|()| adapters)
    }
}

/// A quantiser would silently cut the factors before it off from the loss.
fn check_gradients_pass(graph: &Graph, first_factor: usize) -> Result<(), Error> {
    let is_factor = |tensor: TensorId| {
        tensor.index() >= first_factor && matches!(graph[tensor].source(), Origin::Parameter(_))
    };
    // For each tensor that depends on a factor, the first quantiser on the way.
    let mut cut_by = std::collections::HashMap::new();
    for op in graph.topological_order() {
        let node = &graph[op];
        let before = node
            .inputs()
            .iter()
            .filter_map(|&input| if is_factor(input) { Some(None) } else { cut_by.get(&input).copied() })
            .max();
        let own = matches!(node.op().kind(), OpKind::Function(Function::Quantise(_))).then_some(op);
        cut_by.extend(
            before
                .into_iter()
                .flat_map(|before| node.outputs().iter().map(move |&output| (output, before.or(own)))),
        );
    }
    graph.outputs().first().and_then(|output| *cut_by.get(&output.tensor)?).map_or(Ok(()), |op| {
        let why = format!("no gradient passes the quantiser {:?}; freeze the weights before it, or quantise only the weights", graph[op].name());
        Err(TrainError::BadSettings(why).into())
    })
}

/// Writes `matrix + scale * B A`, in the matrix's type.
pub(super) fn write_merged(
    matrix: &Data,
    [b, a]: &[Data; 2],
    scale: f64,
    out: &mut dyn Write,
) -> io::Result<()> {
    let [b, a] = [b, a].map(|factor| Vec::from_iter(factor.scalars().map(Scalar::to_f64)));
    let (TensorType { dtype, shape }, mut bytes) = (matrix.ty(), Vec::new());
    let (columns, rank) = (shape[1], a.len() / shape[1]);
    let rows = (SLAB_ELEMENTS / columns).max(1);
    for (number, b) in b.chunks(rows * rank).enumerate() {
        let start = number * rows * columns;
        let slab =
            matrix.flat_slice(start..start + b.len() / rank * columns).expect("B has the matrix's rows");
        let mut sums = Vec::from_iter(slab.scalars().map(Scalar::to_f64));
        slab.evict();
        for (row, b) in sums.chunks_mut(columns).zip(b.chunks(rank)) {
            for (&b, a) in b.iter().zip(a.chunks(columns)) {
                row.iter_mut().zip(a).for_each(|(sum, a)| *sum += scale * b * a);
            }
        }
        bytes.resize(sums.len() * dtype.size(), 0);
        Scalar::fill(*dtype, &mut bytes, sums.into_iter().map(Scalar::Float));
        if !super::divergence::is_finite(*dtype, &bytes) {
            return Err(io::Error::other(format!("a merged weight is not finite as {dtype}")));
        }
        out.write_all(&bytes)?;
    }
    Ok(())
}

/// `A` and `scale * B`, transposed and in this type. An input is multiplied by them in turn.
pub(super) fn as_operands([b, a]: &[Data; 2], scale: f64, dtype: DType) -> Result<[Data; 2], Error> {
    let turned = |factor: &Data, scale: f64| {
        let (elements, [rows, columns]) =
            (Vec::from_iter(factor.scalars()), [0, 1].map(|axis| factor.ty().shape[axis]));
        let element = |at: usize| Scalar::Float(scale * elements[at % rows * columns + at / rows].to_f64());
        Data::from_scalars(TensorType::new(dtype, [columns, rows]), (0..elements.len()).map(element))
    };
    Ok([turned(a, 1.0)?, turned(b, scale)?])
}
