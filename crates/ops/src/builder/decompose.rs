//! Quantised ops and trees in terms of simpler ops, for what has no counterpart of them.

use ir_core::{DType, TensorId, TensorType};
use reference::Function::{
    self, Add, And, Cast, Div, Equal, IsNan, Less, LessOrEqual, Max, Mul, Round, Select, Sub,
};
use reference::shapes::joined;
use reference::{
    BlockDequantise, BlockMatMul, Gather, GatherElements, MatMul, ReduceKind, Scatter, TreeEnsemble,
};

use crate::op::Built;
use crate::{Builder, Error, OpKind};

impl Builder<'_> {
    /// Builds a quantised op or a tree ensemble from simpler ops. `None` for any other op.
    ///
    /// Integer products are summed in the float type `sums`: `f64` is exact, and `f32` is so up to 2^24.
    pub fn decomposed(
        &mut self,
        op: &OpKind,
        inputs: &[TensorId],
        sums: DType,
    ) -> Result<Option<TensorId>, Error> {
        Ok(Some(match (op, inputs) {
            (&OpKind::Function(Function::Quantise(dtype)), &[x, scale, zero]) => {
                self.quantised(dtype, [x, scale, zero])?
            }
            (OpKind::Function(Function::Dequantise), &[q, scale, zero]) => {
                self.dequantised([q, scale, zero])?
            }
            (OpKind::FixedPoint(op), _) => self.in_wide_integers(op, inputs)?,
            (OpKind::IntegerMatMul(_), &[a, b, a_zero, b_zero]) => {
                let sides = [self.centred(a, a_zero, sums)?, self.centred(b, b_zero, sums)?];
                self.apply(MatMul, &sides).and_then(|sums| self.convert(sums, DType::I32))?
            }
            (OpKind::IntegerConv(conv), &[x, weights, x_zero, zeros]) => {
                let count = self.shape_of(zeros)?.element_count();
                let zeros = self.reshape(zeros, joined(&[count], &vec![1; conv.0.windows.len() + 1]))?;
                let sides = [self.centred(x, x_zero, sums)?, self.centred(weights, zeros, sums)?];
                self.apply(conv.0.clone(), &sides).and_then(|sums| self.convert(sums, DType::I32))?
            }
            (&OpKind::BlockDequantise(op), &[codes, scales, zeros]) => {
                self.unpacked_blocks(op, [codes, scales, zeros])?
            }
            (&OpKind::BlockMatMul(op), &[a, codes, ..]) => {
                let run = (self.shape_of(codes)?[2] * 8 / op.bits).min(32);
                let a = if op.rounds_input { self.widened(a, |b, a| b.rounded_to_bytes(a, run))? } else { a };
                let weights =
                    self.block_weights(op, inputs).and_then(|weights| self.transpose_matrices(weights))?;
                self.apply(MatMul, &[a, weights])?
            }
            (&OpKind::TreeEnsemble(op), &[x, roots, links, bounds, targets, weights]) => {
                let leaves = self.tree_leaves(op, [x, roots, links, bounds], self.shape_of(targets)?[0])?;
                self.tree_votes(op, leaves, [targets, weights])?
            }
            _ => return Ok(None),
        }))
    }

    /// `Cast(q) - zero`, which is the form in which a back end reads narrow weights as they lie.
    fn centred(&mut self, q: TensorId, zero: TensorId, wide: DType) -> Built {
        // It is not folded, however small.
        let cast = self.insert(Cast(wide), &[q])?;
        let terms = [self.graph()[cast].outputs()[0], self.convert(zero, wide)?];
        self.apply(Sub, &terms)
    }

    fn dequantised(&mut self, [q, scale, zero]: [TensorId; 3]) -> Built {
        let dtype = self.ty(scale)?.dtype;
        // Half precision holds the difference of two bytes, but no more.
        let wide = if dtype.size() == 2 && self.ty(q)?.dtype.size() > 1 { DType::F32 } else { dtype };
        let factors = [self.centred(q, zero, wide)?, self.convert(scale, wide)?];
        self.apply(Mul, &factors).and_then(|product| self.convert(product, dtype))
    }

    fn quantised(&mut self, dtype: DType, [x, scale, zero]: [TensorId; 3]) -> Built {
        let (low, high) = dtype.bounds().map_or((0.0, 0.0), |(low, high)| (low as f64, high as f64));
        let rounded = self.apply(Div, &[x, scale]).and_then(|quotient| self.apply(Round, &[quotient]))?;
        let steps = self.convert(zero, DType::F32).and_then(|zero| self.apply(Add, &[rounded, zero]))?;
        let (is_number, bounded) = (self.apply(Equal, &[steps, steps])?, self.clamp(steps, low, high)?);
        self.only_where(is_number, bounded, low).and_then(|steps| self.convert(steps, dtype))
    }

    fn unpacked_blocks(&mut self, op: BlockDequantise, [codes, scales, zeros]: [TensorId; 3]) -> Built {
        let TensorType { dtype, shape } = self.ty(scales)?;
        let (last, bytes) = (shape.len() - 1, self.shape_of(codes)?[shape.len()]);
        let (block, count) = (bytes * 8 / op.bits, 8 / op.bits);
        let bytes = self
            .reshape(codes, joined(&shape, &[bytes, 1]))
            .and_then(|bytes| self.convert(bytes, DType::F32))?;
        let places = self.table(DType::F32, [count], |place| f64::from(1 << (place * op.bits)))?;
        let shifted =
            self.apply(Div, &[bytes, places]).and_then(|shifted| self.apply(Function::Floor, &[shifted]))?;
        let codes = self.with_scalar(Function::Rem, shifted, f64::from(1 << op.bits))?;
        let mut by_block = |x: TensorId| {
            let shape = joined(&self.shape_of(x)?, &[1, 1]);
            self.reshape(x, shape).and_then(|x| self.convert(x, DType::F32))
        };
        let (scales, zeros) = (by_block(scales)?, by_block(zeros)?);
        let values = self.apply(Sub, &[codes, zeros]).and_then(|steps| self.apply(Mul, &[steps, scales]))?;
        self.convert(values, dtype)
            .and_then(|values| self.reshape(values, joined(&shape[..last], &[shape[last] * block])))
    }

    /// The `[N, K]` matrix of a product with packed weights, in the type of its first input.
    pub fn block_weights(&mut self, op: BlockMatMul, inputs: &[TensorId]) -> Built {
        let TensorType { dtype, shape } = self.ty(inputs[0])?;
        let padded = self.apply(BlockDequantise { bits: op.bits }, &inputs[1..])?;
        self.slice(padded, 1, 0..shape[shape.len() - 1]).and_then(|weights| self.convert(weights, dtype))
    }

    fn rounded_to_bytes(&mut self, x: TensorId, run: usize) -> Built {
        let shape = self.shape_of(x)?;
        let (last, runs) = (shape.len() - 1, shape[shape.len() - 1].div_ceil(run));
        let padded = self.fit_axis(x, last, runs * run)?;
        let by_runs = self.reshape(padded, joined(&shape[..last], &[runs, run]))?;
        let largest = self
            .apply(Function::Abs, &[by_runs])
            .and_then(|sizes| self.reduce(ReduceKind::Max, sizes, [last + 1]))?;
        let step = self.with_scalar(Div, largest, 127.0)?;
        let divisor = self.with_scalar(Max, step, f32::MIN_POSITIVE.into())?;
        let steps = self.apply(Div, &[by_runs, divisor]).and_then(|steps| self.apply(Round, &[steps]))?;
        let rounded = self.apply(Mul, &[steps, step])?;
        self.reshape(rounded, joined(&shape[..last], &[runs * run]))
            .and_then(|x| self.fit_axis(x, last, shape[last]))
    }

    /// The leaf of each row in each tree. All rows take one branch of every tree at a time.
    fn tree_leaves(
        &mut self,
        op: TreeEnsemble,
        [x, roots, links, bounds]: [TensorId; 4],
        leaves: usize,
    ) -> Built {
        let shape = [self.shape_of(x)?[0], self.shape_of(roots)?[0]];
        let links = self.convert(links, DType::I64)?;
        let mut nodes = self.convert(roots, DType::I64).and_then(|roots| self.expand(roots, shape))?;
        for _ in 0..op.depth {
            let branches = self
                .with_scalar(Sub, nodes, leaves as f64)
                .and_then(|own| self.with_scalar(Max, own, 0.0))?;
            let mut look_up = |table: TensorId, column: usize| {
                let list = self.slice(table, 1, column..column + 1)?;
                self.apply(Gather { axis: 0 }, &[list, branches]).and_then(|found| self.reshape(found, shape))
            };
            let [features, outside, inside, missing] = [0, 1, 2, 3].map(|column| look_up(links, column));
            let (low, high) = (look_up(bounds, 0)?, look_up(bounds, 1)?);
            let values = self.apply(GatherElements { axis: 1 }, &[x, features?])?;
            let tests = [self.apply(LessOrEqual, &[low, values])?, self.apply(LessOrEqual, &[values, high])?];
            let (is_inside, is_nan) = (self.apply(And, &tests)?, self.apply(IsNan, &[values])?);
            let next = self.apply(Select, &[is_inside, inside?, outside?])?;
            let (next, is_leaf) = (
                self.apply(Select, &[is_nan, missing?, next])?,
                self.with_scalar(Less, nodes, leaves as f64)?,
            );
            nodes = self.apply(Select, &[is_leaf, nodes, next])?;
        }
        Ok(nodes)
    }

    fn tree_votes(&mut self, op: TreeEnsemble, leaves: TensorId, [targets, weights]: [TensorId; 2]) -> Built {
        let (shape, TensorType { dtype, shape: table }) = (self.shape_of(leaves)?, self.ty(weights)?);
        let targets = self.convert(targets, DType::I64)?;
        let [targets, weights] = [targets, weights].map(|votes| {
            self.apply(Gather { axis: 0 }, &[votes, leaves])
                .and_then(|votes| self.reshape(votes, [shape[0], shape[1] * table[1]]))
        });
        let start = self.filled(dtype, [shape[0], op.targets], op.combine.identity(dtype).to_f64())?;
        self.apply(
            Scatter::Elements { axis: 1, combine: Some(op.combine.function()) },
            &[start, targets?, weights?],
        )
    }
}
