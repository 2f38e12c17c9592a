//! Activations, alone or fused with a bias, a convolution or a matrix product.

use ir_core::TensorId;
use reference::Function::{Add, Gelu, GeluTanh};

use crate::error::require;
use crate::registry::arguments::unsupported_value;
use crate::registry::standard::activations::swish;
use crate::registry::standard::sliding::{add_bias, conv_op};
use crate::registry::table::STANDARD;
use crate::{Attribute, Builder, Error, OpName, Registry, Request};

pub(super) fn register(registry: &mut Registry) {
    for (name, function) in [("Gelu", Gelu), ("BiasGelu", Gelu), ("FastGelu", GeluTanh)] {
        registry.define(&format!("com.microsoft.{name}"), 1, move |b, node| {
            let x = node.input(0)?;
            let x = node.optional_input(1).map_or(Ok(x), |bias| b.apply(Add, &[x, bias]))?;
            b.apply(function, &[x])
        });
    }
    registry.define("com.microsoft.QuickGelu", 1, |b, node| {
        b.widened(node.input(0)?, |b, x| swish(b, x, node.float("alpha", 1.702)?))
    });
    registry.define("com.microsoft.FusedConv", 1, |b, node| {
        let operands = [node.input(0)?, node.input(1)?];
        let sums = b.apply(conv_op(b, node, operands, false)?, &operands)?;
        let x = add_bias(b, sums, node.optional_input(2))?;
        let x = node.optional_input(3).map_or(Ok(x), |residual| b.apply(Add, &[x, residual]))?;
        let given = node.floats("activation_params")?.unwrap_or_default();
        activated(b, node, x, given.into_iter().map(|value| Some(Attribute::Float(value as f32))).collect())
    });
    registry.define("com.microsoft.FusedGemm", 1, |b, node| {
        let inputs = [0, 1, 2].map(|input| node.optional_input(input));
        let gemm =
            node.forwarded(OpName::new("", "Gemm", 13), inputs, &["alpha", "beta", "transA", "transB"]);
        let x = STANDARD.build(b, &gemm)?[0];
        let given = ["activation_alpha", "activation_beta", "activation_gamma"]
            .map(|name| node.attribute(name).cloned());
        activated(b, node, x, given.into())
    });
    registry.define("com.microsoft.FusedMatMul", 1, transposing_matmul);
    registry.define("com.microsoft.TransposeMatMul", 1, transposing_matmul);
}

/// The activation that the node names, with its alpha, beta and gamma.
fn activated(
    b: &mut Builder<'_>,
    node: &Request,
    x: TensorId,
    parameters: Vec<Option<Attribute>>,
) -> Result<TensorId, Error> {
    let (name, names) = match node.text("activation", "")? {
        "" => return Ok(x),
        "Clip" => ("Clip", &["min", "max"][..]),
        name => (name, &["alpha", "beta", "gamma"][..]),
    };
    // In the first of these versions Clip has its bounds as attributes.
    let op = [10, OpName::NEWEST_ONNX]
        .map(|version| OpName::new("", name, version))
        .into_iter()
        .find(|op| STANDARD.contains(op));
    let request = Request::new(op.ok_or_else(|| unsupported_value("activation", name))?, [x]);
    let given = names.iter().zip(parameters).filter_map(|(&name, value)| Some((name, value?)));
    Ok(STANDARD.build(b, &given.fold(request, |request, (name, value)| request.with(name, value)))?[0])
}

fn transposing_matmul(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let mut side = |input: usize, [matrices, batch]: [&str; 2]| {
        let (mut x, rank) = (node.input(input)?, b.shape_of(node.input(input)?)?.len());
        if node.flag(batch, false)? {
            require!(rank > 2, "{batch:?} needs at least three axes, but its input is {}", b.ty(x)?);
            x = b.move_axis(x, 0, rank - 2)?;
        }
        if node.flag(matrices, false)? && rank > 1 { b.transpose_matrices(x) } else { Ok(x) }
    };
    let (left, right) = (side(0, ["transA", "transBatchA"])?, side(1, ["transB", "transBatchB"])?);
    b.matmul(left, right).and_then(|product| b.affine(product, node.float("alpha", 1.0)?, 0.0))
}
