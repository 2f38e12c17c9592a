//! Convolutions, matrix products and pools.

use ir_core::{Data, TensorId};
use ops::Function::Add;
use ops::{
    Builder, Concat, Conv, Error, IntegerConv, IntegerMatMul, MatMul, Multiplier, Pool, PoolKind, Rounding,
    Saturation, Window,
};

use crate::node::{Activation, Built, Node, clamped, permuted};
use crate::table::invalid;
use crate::tensor::Tensor;

const CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];
const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

/// The windows over an image of these lengths. Every such operator has its padding and its strides as its first options.
fn windows(
    node: &Node<'_>,
    lens: [usize; 2],
    sizes: [usize; 2],
    dilations: [usize; 2],
) -> Result<Vec<Window>, Error> {
    let is_same = node.options.get::<i8>(0)? == 0;
    let along = |axis: usize| {
        let window = Window {
            stride: node.count(2 - axis, 0)?,
            dilation: dilations[axis],
            ..Window::new(sizes[axis])
        };
        window.check()?;
        let reach = lens[axis].saturating_sub(1) / window.stride * window.stride + window.extent();
        let total = if is_same { reach.saturating_sub(lens[axis]) } else { 0 };
        Ok(Window { before: total / 2, after: total - total / 2, ..window })
    };
    (0..2).map(along).collect()
}

/// What follows the sums of a product, whose channels are followed by so many axes.
pub(super) struct Epilogue<'a> {
    pub(super) input: &'a Tensor,
    pub(super) weights: &'a Tensor,
    pub(super) biases: Option<&'a Tensor>,
    pub(super) axes_after: usize,
}

impl Epilogue<'_> {
    fn by_channel(&self, count: usize) -> Vec<usize> {
        [vec![count], vec![1; self.axes_after]].concat()
    }

    fn biases(&self, b: &mut Builder<'_>) -> Result<Option<TensorId>, Error> {
        self.biases
            .map(|own| {
                own.real(b)
                    .and_then(|biases| b.reshape(biases, self.by_channel(own.ty.shape.element_count())))
            })
            .transpose()
    }

    pub(super) fn of_floats(&self, b: &mut Builder<'_>, sums: TensorId, activation: Activation) -> Built {
        let biased = self.biases(b)?.map_or(Ok(sums), |biases| b.apply(Add, &[sums, biases]))?;
        activation.apply(b, biased)
    }

    pub(super) fn of_integers(
        &self,
        b: &mut Builder<'_>,
        sums: TensorId,
        scale: f32,
        to: Saturation,
    ) -> Built {
        let input = self.input.scale()?;
        // TensorFlow Lite multiplies a matrix's one scale in single precision.
        let product = |own: f32| {
            if self.axes_after == 0 && self.weights.scales.len() == 1 {
                f64::from(input * own)
            } else {
                f64::from(input) * f64::from(own)
            }
        };
        let multipliers = Vec::from_iter(
            self.weights.scales.iter().map(|&own| Multiplier::of(product(own) / f64::from(scale))),
        );
        if multipliers.is_empty() {
            return Err(invalid("its input is quantised, but not its weights"));
        }
        let offset = self.biases(b)?.unwrap_or_else(|| b.constant(Data::scalar(0i32)));
        b.requantise(
            [sums, offset],
            0,
            (&multipliers, &self.by_channel(multipliers.len())),
            Rounding::Twice,
            to,
        )
    }

    /// The inputs of an integer product, given its two sides.
    pub(super) fn with_zero_points(
        &self,
        b: &mut Builder<'_>,
        [x, weights]: [TensorId; 2],
    ) -> Result<[TensorId; 4], Error> {
        Ok([
            x,
            weights,
            self.input.zero_points(b, &[])?,
            self.weights.zero_points(b, &[self.weights.zeros.len()])?,
        ])
    }

    /// The two sides as they are multiplied. Floats meet quantised weights as floats.
    fn sides(&self, b: &mut Builder<'_>) -> Result<[TensorId; 2], Error> {
        Ok([self.input.id, if self.input.is_quantised() { self.weights.id } else { self.weights.real(b)? }])
    }

    /// A convolution, or else a matrix product, with all that follows it.
    fn product(
        &self,
        b: &mut Builder<'_>,
        node: &Node<'_>,
        conv: Option<Conv>,
        sides: [TensorId; 2],
        activation: Activation,
    ) -> Built {
        if !self.input.is_quantised() {
            let sums = b.apply(conv.map_or(MatMul.into(), ops::Op::from), &sides)?;
            return self.of_floats(b, sums, activation);
        }
        let inputs = self.with_zero_points(b, sides)?;
        let sums =
            b.apply(conv.map_or(IntegerMatMul.into(), |conv| ops::Op::from(IntegerConv(conv))), &inputs)?;
        self.of_integers(b, sums, node.result().scale()?, activation.saturation(node.result())?)
    }
}

pub(super) fn conv(b: &mut Builder<'_>, node: &Node<'_>) -> Built {
    let ((input, [_, height, width, channels]), (weights, [_, rows, columns, depth])) =
        (node.shaped(0)?, node.shaped(1)?);
    node.is_on_bytes(0)?;
    // A depthwise one has one more option, and its channels last.
    let (first, order, groups) = if node.name == "CONV_2D" {
        (3, CHANNELS_FIRST, channels / depth.max(1))
    } else {
        (4, [3, 0, 1, 2], channels)
    };
    let windows = windows(
        node,
        [height, width],
        [rows, columns],
        [node.count(first + 2, 1)?, node.count(first + 1, 1)?],
    )?;
    let epilogue = Epilogue { input, weights, biases: node.optional(2), axes_after: 2 };
    let [x, weights] = epilogue.sides(b)?;
    let sides = [permuted(b, x, CHANNELS_FIRST)?, permuted(b, weights, order)?];
    let result = epilogue.product(
        b,
        node,
        Some(Conv { windows, groups, transposed: None }),
        sides,
        node.activation(first)?,
    )?;
    permuted(b, result, CHANNELS_LAST)
}

pub(super) fn transposed_conv(b: &mut Builder<'_>, node: &Node<'_>) -> Built {
    let ((input, _), (weights, [_, rows, columns, _])) = (node.shaped::<4>(2)?, node.shaped(1)?);
    let [_, height, width, _] = node.result().ty.shape[..] else {
        return Err(invalid("its result needs 4 axes"));
    };
    if node.is_on_bytes(2)? && weights.zeros.iter().any(|&zero| zero != 0) {
        return Err(Error::Unsupported("a zero point for its weights".into()));
    }
    let conv = Conv {
        windows: windows(node, [height, width], [rows, columns], [1; 2])?,
        groups: 1,
        transposed: None,
    };
    let (epilogue, activation) =
        (Epilogue { input, weights, biases: node.optional(3), axes_after: 2 }, node.activation(3)?);
    let [x, weights] = epilogue.sides(b)?;
    let sides = [permuted(b, x, CHANNELS_FIRST)?, permuted(b, weights, [3, 0, 1, 2])?];
    let result = b.convolved_by_phases(&conv, sides, &[height, width], &mut |b, phase, sides| {
        epilogue.product(b, node, Some(phase), sides, activation)
    })?;
    permuted(b, result, CHANNELS_LAST)
}

pub(super) fn fully_connected(b: &mut Builder<'_>, node: &Node<'_>) -> Built {
    let (input, (weights, [_, depth])) = (node.input(0)?, node.shaped(1)?);
    node.is_on_bytes(0)?;
    if node.options.get::<i8>(1)? != 0 {
        return Err(Error::Unsupported("shuffled weights".into()));
    }
    let epilogue = Epilogue { input, weights, biases: node.optional(2), axes_after: 0 };
    let [x, weights] = epilogue.sides(b)?;
    let sides = [
        b.reshape(x, [input.ty.shape.element_count() / depth.max(1), depth])?,
        b.transpose_matrices(weights)?,
    ];
    epilogue
        .product(b, node, None, sides, node.activation(0)?)
        .and_then(|rows| b.reshape(rows, &node.result().ty.shape))
}

pub(super) fn batch_matmul(b: &mut Builder<'_>, node: &Node<'_>) -> Built {
    node.is_on_bytes(0)?;
    let epilogue = Epilogue { input: node.input(0)?, weights: node.input(1)?, biases: None, axes_after: 0 };
    let mut sides = epilogue.sides(b)?;
    for (field, side) in sides.iter_mut().enumerate() {
        *side = if node.options.get(field)? { b.transpose_matrices(*side)? } else { *side };
    }
    epilogue.product(b, node, None, sides, Activation::NONE)
}

pub(super) fn pool(b: &mut Builder<'_>, node: &Node<'_>) -> Built {
    let ((input, [_, height, width, _]), activation) = (node.shaped(0)?, node.activation(5)?);
    let kind = if node.name == "MAX_POOL_2D" { PoolKind::Max } else { PoolKind::Average };
    let pool = Pool {
        kind,
        windows: windows(node, [height, width], [node.count(4, 0)?, node.count(3, 0)?], [1; 2])?,
        ceil_mode: false,
    };
    let x = permuted(b, input.id, CHANNELS_FIRST)?;
    let result = match kind {
        _ if !input.is_quantised() => b.apply(pool, &[x]).and_then(|pooled| activation.apply(b, pooled))?,
        PoolKind::Max if activation == Activation::NONE => b.apply(pool, &[x])?,
        PoolKind::Max => {
            let Saturation { low, high, .. } = activation.saturation(node.result())?;
            b.apply(pool, &[x]).and_then(|pooled| clamped(b, pooled, [low.into(), high.into()]))?
        }
        _ => node.is_on_bytes(0).and_then(|_| {
            average(b, &pool, x, Saturation { zero: 0, ..activation.saturation(node.result())? })
        })?,
    };
    permuted(b, result, CHANNELS_LAST)
}

/// The mean of the elements as they are, with a half rounded away from zero. The sums are of four times each, so that the first of a
/// multiplier's two roundings decides nothing.
fn average(b: &mut Builder<'_>, pool: &Pool, x: TensorId, to: Saturation) -> Built {
    let ty = b.ty(x)?;
    let (four, no_zero) = (b.constant(Data::scalar(4i8)), b.constant(Data::scalar(0i8)));
    let inputs = [
        x,
        b.expand(four, [ty.shape[1], 1, pool.windows[0].size, pool.windows[1].size])?,
        b.scalar_like(0, x)?,
        no_zero,
    ];
    let sums = b.apply(IntegerConv(pool.summing_conv(&ty.shape)?), &inputs)?;
    let (shape, offset) = (b.ty(sums)?.shape, b.constant(Data::scalar(0i32)));
    let [down, across] = [0, 1].map(|axis| {
        Vec::from_iter(
            (0..shape[2 + axis]).map(|at| pool.divisor(pool.windows[axis], at, ty.shape[2 + axis])),
        )
    });
    // Rows that meet equally many share their multipliers.
    let (mut bands, mut start) = (Vec::new(), 0);
    for rows in down.chunk_by(usize::eq) {
        let multipliers = Vec::from_iter(
            across.iter().map(|columns| Multiplier::of(0.25 / (rows[0] * columns).max(1) as f64)),
        );
        let band = b.slice(sums, 2, start..start + rows.len())?;
        bands.push(b.requantise([band, offset], 0, (&multipliers, &shape[3..]), Rounding::Twice, to)?);
        start += rows.len();
    }
    if let [whole] = bands[..] { Ok(whole) } else { b.apply(Concat { axis: 2 }, &bands) }
}
