//! Matrix products.

use ir_core::TensorId;

use crate::error::require;
use crate::rules::stretched;
use crate::{Builder, Error, Function, MatMul, Registry, Request};

pub(super) fn register(registry: &mut Registry) {
    registry.define("MatMul", 1, |b, node| b.matmul(node.input(0)?, node.input(1)?));
    registry.define("Gemm", 7, gemm);
}

fn gemm(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let mut side = |index: usize, flag: &str| {
        let matrix = node.input(index)?;
        require!(b.ty(matrix)?.shape.len() == 2, "{} is not a matrix", b.ty(matrix)?);
        if node.flag(flag, false)? { b.transpose_matrices(matrix) } else { Ok(matrix) }
    };
    let sides = [side(0, "transA")?, side(1, "transB")?];
    let product = b.apply(MatMul, &sides)?;
    let product = scaled(b, product, node.float("alpha", 1.0)?)?;
    let beta = node.float("beta", 1.0)?;
    let Some(addend) = node.optional_input(2).filter(|_| beta != 0.0) else { return Ok(product) };
    stretched(&b.ty(addend)?.shape, &b.ty(product)?.shape)?;
    let addend = scaled(b, addend, beta)?;
    b.apply(Function::Add, &[product, addend])
}

fn scaled(b: &mut Builder<'_>, x: TensorId, factor: f64) -> Result<TensorId, Error> {
    if !b.ty(x)?.dtype.is_float() && factor.fract() != 0.0 {
        return Err(Error::Unsupported(format!("scaling integers by {factor}")));
    }
    if factor == 1.0 { Ok(x) } else { b.with_scalar(Function::Mul, x, factor) }
}
