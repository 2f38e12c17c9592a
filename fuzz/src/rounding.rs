//! The interpreter, with each result rounded at random as a right kernel might round it.
//!
//! Floats are held as `f64`. Each op's result is moved by a few last bits of its own type, measured against its own
//! terms, unless it is exact. Half precision may also stay as wide as `f32`.

use std::cmp::Ordering;
use std::collections::HashMap;

use fastrand::Rng;
use ir_core::{DType, Data, Permutation, Source, TensorType, bf16, f16};
use ops::{
    Attention, AttentionGradient, Blend, Control, CumulativeKind, Error, Flow, Function, Graph, Mask,
    NormScale, Op, OpKind, PoolKind, ReduceKind, Resample, Scalar, Signature, evaluate_op,
};

/// The most last bits by which `f32` and `f64` are moved.
const LAST_BITS: f64 = 16.0;
/// The operations of a sum whose rounding may be twice that.
const LONG_SUM: f64 = 512.0;
/// Terms below this may have been rounded to subnormal numbers, or to zero.
const TINY: f64 = 1e-30;
/// The squares of numbers above this, or below its reciprocal, are out of the range of `f32`.
const HUGE: f64 = 1e18;

/// How the two sides of each test of floats for equality were first ordered, by the test's place in a run.
pub(crate) type Orders = HashMap<(*const Op, usize), Vec<Option<Ordering>>>;

pub(crate) struct Rounding<'o> {
    orders: &'o mut Orders,
    /// How many of those tests this run has made.
    tests: usize,
    random: Rng,
    /// Whether ops move their results by little, or not at all. That matters where a result is divided by its own error.
    is_gentle: bool,
    /// The share of the largest move that the op at hand makes.
    reach: f64,
    /// Whether results that would overflow are kept, as an op that does several steps may keep them.
    is_unbounded: bool,
    /// Whether whatever may overflow on the way does so, and in one direction, which gives an infinity and no NaN.
    overflows: bool,
}

/// One element of a result, before it is rounded.
#[derive(Clone, Copy)]
struct Unrounded {
    value: f64,
    /// What its rounding errors are in proportion to. It is infinite if something may have overflowed.
    size: f64,
    /// Whether nothing was rounded on the way, so that a value that fits its type must stay.
    is_exact: bool,
}

fn numbers(data: &Data) -> Vec<f64> {
    data.scalars().map(Scalar::to_f64).collect()
}

fn converted(data: &Data, dtype: DType) -> Result<Data, Error> {
    Ok(Data::from_scalars(TensorType::new(dtype, data.ty().shape.clone()), data.scalars())?)
}

/// Floats as `f64`, each changed by a function. Anything else stays as it is.
fn mapped(data: &Data, change: impl FnMut(f64) -> f64) -> Result<Data, Error> {
    if !data.ty().dtype.is_float() {
        return Ok(data.clone());
    }
    Ok(Data::new(data.ty().shape.clone(), numbers(data).into_iter().map(change).collect())?)
}

fn widened(data: &Data) -> Result<Data, Error> {
    mapped(data, |value| value)
}

fn nearest(value: f64, dtype: DType) -> f64 {
    match dtype {
        DType::F16 => f16::from_f64(value).into(),
        DType::BF16 => bf16::from_f64(value).into(),
        DType::F64 => value,
        _ => (value as f32).into(),
    }
}

fn precision(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => f16::EPSILON.into(),
        DType::BF16 => bf16::EPSILON.into(),
        DType::F64 => LAST_BITS * f64::EPSILON,
        _ => LAST_BITS * f64::from(f32::EPSILON),
    }
}

/// The largest power of two that every finite element is a multiple of.
fn grid(values: &[f64]) -> f64 {
    let last_bit = |value: &f64| {
        let bits = value.to_bits();
        2f64.powi((bits >> 52 & 0x7ff) as i32 - 1075 + bits.trailing_zeros().min(52) as i32)
    };
    values.iter().filter(|value| value.is_normal()).map(last_bit).fold(f64::INFINITY, f64::min)
}

fn largest(values: &[f64]) -> f64 {
    values.iter().filter(|value| value.is_finite()).fold(0.0, |largest, value| value.abs().max(largest))
}

fn first_result(op: &Op, inputs: &[Data]) -> Result<Vec<f64>, Error> {
    Ok(numbers(&evaluate_op(&**op, inputs)?[0]))
}

impl<'o> Rounding<'o> {
    pub(crate) fn new(seed: u64, orders: &'o mut Orders) -> Self {
        Self {
            orders,
            tests: 0,
            random: Rng::with_seed(seed),
            is_gentle: seed.is_multiple_of(2),
            reach: 1.0,
            is_unbounded: seed % 4 == 3,
            overflows: seed % 8 == 5,
        }
    }

    /// The outputs of a graph that calls no other, in their own types.
    pub(crate) fn outputs(&mut self, graph: &Graph, inputs: &[Data]) -> Result<Vec<Data>, Error> {
        let outputs = self.run(graph, inputs.iter().map(widened).collect::<Result<_, _>>()?)?;
        graph
            .outputs()
            .iter()
            .zip(&outputs)
            .map(|(output, value)| converted(value, graph[output.tensor].dtype()))
            .collect()
    }

    fn run(&mut self, graph: &Graph, inputs: Vec<Data>) -> Result<Vec<Data>, Error> {
        let mut values: HashMap<_, _> = graph.inputs().iter().copied().zip(inputs).collect();
        for (id, tensor) in graph.tensors() {
            if let Source::Constant(value) | Source::Parameter(value) = tensor.source() {
                values.insert(id, widened(value)?);
            }
        }
        for node in graph.topological_order().into_iter().map(|op| &graph[op]) {
            let inputs: Vec<_> = node.inputs().iter().map(|input| values[input].clone()).collect();
            let types: Vec<_> = node.outputs().iter().map(|&output| graph[output].ty()).collect();
            let op = node.op().clone().with_in_place(None);
            let results = match op.kind() {
                OpKind::Control(control) => self.control(control, inputs, &types)?,
                OpKind::Function(Function::BitCast(_)) => {
                    vec![widened(
                        &evaluate_op(&*op, &[converted(&inputs[0], graph[node.inputs()[0]].dtype())?])?[0],
                    )?]
                }
                OpKind::Function(Function::Equal) if inputs[0].ty().dtype.is_float() => {
                    vec![self.equal(node.op(), &inputs)?]
                }
                _ => self.op(&op, &inputs, types[0].dtype)?,
            };
            values.extend(node.outputs().iter().copied().zip(results));
        }
        Ok(graph.outputs().iter().map(|output| values[&output.tensor].clone()).collect())
    }

    /// Rounding at random hardly ever makes two numbers equal. Where it has swapped their order, it could have.
    fn equal(&mut self, op: &Op, inputs: &[Data]) -> Result<Data, Error> {
        let ty = evaluate_op(&Function::Equal, inputs)?[0].ty().clone();
        let side =
            |index: usize| first_result(&ops::View::Expand(ty.shape.clone()).into(), &inputs[index..=index]);
        let orders: Vec<_> = side(0)?.iter().zip(&side(1)?).map(|(a, b)| a.partial_cmp(b)).collect();
        self.tests += 1;
        let first = self.orders.entry((std::ptr::from_ref(op), self.tests)).or_insert_with(|| orders.clone());
        let is_equal = |(now, first): (&Option<Ordering>, &Option<Ordering>)| {
            Scalar::from(now.is_some_and(|now| now.is_eq() || Some(now.reverse()) == *first))
        };
        Ok(Data::from_scalars(ty, orders.iter().zip(first.iter()).map(is_equal))?)
    }

    fn control(
        &mut self,
        control: &Control,
        mut inputs: Vec<Data>,
        types: &[&TensorType],
    ) -> Result<Vec<Data>, Error> {
        let (flow, bodies) = (control.flow(), control.bodies());
        let captured = inputs.split_off(flow.op_inputs());
        let is_true = |values: &[Data]| values.last().is_some_and(|last| last.scalars().any(Scalar::is_true));
        if flow == Flow::If {
            return self.run(&bodies[usize::from(!is_true(&inputs))], captured);
        }
        let (mut carried, mut stacks) = (inputs, vec![Vec::new(); types.len() - flow.carried()]);
        for trip in 0.. {
            if !if let Flow::For { trips, .. } = flow { trip < trips } else { is_true(&carried) } {
                break;
            }
            carried =
                self.run(&bodies[0], [&[Data::scalar(trip as i64)], &carried[..], &captured].concat())?;
            for (stack, row) in stacks.iter_mut().zip(carried.split_off(flow.carried())) {
                stack.extend(row.scalars());
            }
        }
        for (stack, ty) in stacks.into_iter().zip(&types[flow.carried()..]) {
            let dtype = if ty.dtype.is_float() { DType::F64 } else { ty.dtype };
            carried.push(Data::from_scalars(TensorType::new(dtype, ty.shape.clone()), stack)?);
        }
        Ok(carried)
    }

    fn op(&mut self, op: &Op, inputs: &[Data], dtype: DType) -> Result<Vec<Data>, Error> {
        if self.is_gentle {
            self.reach = [0.0, 0.0, 1.0 / LAST_BITS, 0.25][self.random.usize(..4)];
        }
        let results = evaluate_op(&**op, inputs)?;
        let values = numbers(&results[0]);
        let unrounded = match op.kind() {
            _ if !dtype.is_float() || only_picks(op.kind()) => return results.iter().map(widened).collect(),
            OpKind::Function(function) => of_function(*function, inputs, &results[0], values)?,
            OpKind::Softmax(softmax) => {
                let size =
                    |value: f64| value.abs() * if softmax.log { 1.0 } else { 1.0 - value.max(TINY).ln() };
                values
                    .into_iter()
                    .map(|value| Unrounded { value, size: size(value), is_exact: true })
                    .collect()
            }
            _ => match sum_of_sizes(op, inputs, values.len()) {
                Some((op, count)) => of_sum(&op, count, inputs, values, self.random.bool())?,
                None => self.of_any_other(op, inputs, values, dtype)?,
            },
        };
        let stored = if dtype.size() < 4 && self.random.bool() { DType::F32 } else { dtype };
        let rounded = unrounded.into_iter().map(|element| self.round(element, dtype, stored));
        Ok(vec![Data::new(results[0].ty().shape.clone(), rounded.collect::<Vec<_>>())?])
    }

    /// Within the reach either way, and mostly near its end.
    fn shift(&mut self) -> f64 {
        (2.0 * self.random.f64() - 1.0).cbrt() * self.reach
    }

    fn round(&mut self, Unrounded { value, size, is_exact }: Unrounded, dtype: DType, stored: DType) -> f64 {
        let is_short = nearest(value, if dtype == DType::F64 { DType::F32 } else { dtype }) == value;
        let is_ranged = dtype != DType::F64;
        if size == f64::INFINITY && value.is_finite()
            || is_ranged && size > f32::MAX.into() && size > value.abs()
        {
            if self.overflows {
                return f64::INFINITY.copysign(value);
            }
            return if self.random.bool() { f64::NAN } else { nearest(value, stored) };
        }
        if self.is_unbounded && nearest(value, stored).is_infinite() {
            return value;
        }
        if !value.is_finite() || size == 0.0 || (is_exact && is_short) {
            return nearest(value, stored);
        }
        if is_ranged && size < TINY {
            // Each term may have been lost or doubled, however they cancel.
            return nearest([0.0, value, value - size, value + size][self.random.usize(..4)], stored);
        }
        nearest(value + self.shift() * precision(dtype) * size, stored)
    }

    /// An op of many steps is right if it is so for inputs that are a few last bits away.
    fn of_any_other(
        &mut self,
        op: &Op,
        inputs: &[Data],
        plain: Vec<f64>,
        dtype: DType,
    ) -> Result<Vec<Unrounded>, Error> {
        let nudged =
            inputs.iter().map(|input| mapped(input, |value| value * (1.0 + self.shift() * precision(dtype))));
        let mut nudged = nudged.collect::<Result<Vec<_>, _>>()?;
        let op = &if dtype == DType::F64 { op.clone() } else { with_rounded_scores(op, &mut nudged)? };
        let mut values = first_result(op, &nudged)?;
        let mut sizes = vec![largest(&values); values.len()];
        match op.kind() {
            OpKind::Attention(_) => {
                if dtype != DType::F64 && values.iter().any(|value| value.is_infinite()) {
                    let flushed = without_tiny_weights(op, &nudged)?;
                    values
                        .iter_mut()
                        .zip(flushed)
                        .filter(|(_, flushed)| flushed.is_nan())
                        .for_each(|(value, nan)| *value = nan);
                }
                nudged[2] = mapped(&nudged[2], f64::abs)?;
                sizes = first_result(op, &nudged)?;
            }
            // Its terms are products of a gradient, a value and a key or a query, which may cancel entirely.
            OpKind::AttentionGradient(AttentionGradient(forward)) => {
                let [q, k, v, gradient] =
                    [0, 1, 2, inputs.len() - 1].map(|input| largest(&numbers(&inputs[input])));
                // The rows of the queries and the keys have the scale as a factor too.
                let [[queries, depth], [keys, width]] =
                    [0, 2].map(|input| *inputs[input].ty().shape.last_chunk().expect("they are matrices"));
                let scale = forward.scale.to_f64().abs().max(1.0);
                for (index, size) in sizes.iter_mut().enumerate() {
                    let is_scaled = index / depth.max(width) % (queries + 2 * keys) < queries + keys;
                    *size += gradient * v * q.max(k) * if is_scaled { scale } else { 1.0 };
                }
            }
            // The mean is rounded as an element is, but a constant line has nothing to round.
            OpKind::Norm(norm) => {
                let shape = &inputs[0].ty().shape;
                let (len, inner) = (shape[norm.axis], shape[norm.axis + 1..].iter().product::<usize>());
                let (x, scales) = (numbers(&inputs[0]), first_result(&NormScale(*norm).into(), inputs)?);
                for index in 0..values.len() {
                    sizes[index] += x[index].abs() * scales[index / inner / len * inner + index % inner];
                    let first = index - index / inner % len * inner;
                    if (0..len).all(|place| plain[first + place * inner] == 0.0) {
                        (values[index], sizes[index]) = (0.0, 0.0);
                    }
                }
            }
            _ => {}
        }
        let is_extreme = |value: &f64| value.is_normal() && !(HUGE.recip()..HUGE).contains(&value.abs());
        if inputs.iter().take(2).any(|input| numbers(input).iter().any(is_extreme)) {
            sizes.fill(f64::INFINITY);
        }
        Ok(values
            .into_iter()
            .zip(sizes)
            .map(|(value, size)| Unrounded { value, size, is_exact: false })
            .collect())
    }
}

/// Gives attention one more mask, which rounds its scores to `f32`. Large ones then tie, as no nudge would make them.
fn with_rounded_scores(op: &Op, inputs: &mut Vec<Data>) -> Result<Op, Error> {
    let mut attention = match op.kind() {
        OpKind::Attention(own) | OpKind::AttentionGradient(AttentionGradient(own))
            if own.masks.len() < Attention::MAX_MASKS =>
        {
            own.clone()
        }
        _ => return Ok(op.clone()),
    };
    let rank = inputs[1].ty().shape.len();
    let swap = Permutation::new((0..rank - 2).chain([rank - 1, rank - 2])).expect("it has each axis once");
    let keys = evaluate_op(&ops::View::Transpose(swap), &inputs[1..2])?.remove(0);
    let products = evaluate_op(&ops::MatMul, &[inputs[0].clone(), keys])?.remove(0);
    let error = |product: f64| {
        let score = product * attention.scale.to_f64();
        Some(nearest(score, DType::F32) - score).filter(|error| error.is_finite()).unwrap_or(0.0)
    };
    inputs.insert(3, mapped(&products, error)?);
    attention.masks.insert(0, Mask::Add);
    Ok(if let OpKind::Attention(_) = op.kind() {
        attention.into()
    } else {
        AttentionGradient(attention).into()
    })
}

/// Attention whose tiny weights have underflowed, so that they make a NaN of an infinite value.
fn without_tiny_weights(attention: &Op, inputs: &[Data]) -> Result<Vec<f64>, Error> {
    let mut shape = inputs[2].ty().shape.to_vec();
    let (last, keys) = (shape.len() - 1, shape[shape.len() - 2]);
    shape[last] = keys;
    let identity =
        (0..shape.iter().product()).map(|index: usize| f64::from(index / keys % keys == index % keys));
    let mut probe = inputs.to_vec();
    probe[2] = Data::new(shape, identity.collect())?;
    let weights =
        mapped(&evaluate_op(&**attention, &probe)?[0], |weight| if weight < TINY { 0.0 } else { weight })?;
    first_result(&ops::MatMul.into(), &[weights, inputs[2].clone()])
}

/// Whether each element of the result is one of the inputs', or is rounded in just one way.
fn only_picks(kind: &OpKind) -> bool {
    use Function::{Abs, Cast, Clip, Max, Min, Neg, Relu, Select};
    match kind {
        OpKind::Function(function) => {
            matches!(function, Abs | Cast(_) | Clip | Max | Min | Neg | Relu | Select)
        }
        OpKind::Pool(pool) => pool.kind == PoolKind::Max,
        OpKind::Reduce(reduce) => matches!(reduce.kind, ReduceKind::Max | ReduceKind::Min),
        _ => matches!(
            kind,
            OpKind::View(_)
                | OpKind::Gather(_)
                | OpKind::GatherElements(_)
                | OpKind::Concat(_)
                | OpKind::Pad(_)
        ),
    }
}

fn of_function(
    function: Function,
    inputs: &[Data],
    result: &Data,
    values: Vec<f64>,
) -> Result<Vec<Unrounded>, Error> {
    let arguments = first_result(&ops::View::Expand(result.ty().shape.clone()).into(), &inputs[..1])?;
    let element = |(value, x): (f64, f64)| {
        let size = match function {
            // These are sums in which `x` or its angle is a term.
            Function::Gelu | Function::GeluTanh => x.abs(),
            Function::Sin | Function::Cos => value.abs() + x.abs() * f64::from(f32::EPSILON),
            Function::Sigmoid => value * (1.0 + (-x).clamp(0.0, 100.0)),
            _ => value.abs(),
        };
        // Even in `f64`, the far tail of GELU cancels to zero.
        Unrounded { value, size, is_exact: !matches!(function, Function::Gelu | Function::GeluTanh) }
    };
    Ok(values.into_iter().zip(arguments).map(element).collect())
}

/// If an op sums products of its inputs: the op that sums their sizes, and how many it then divides by at most.
fn sum_of_sizes(op: &Op, inputs: &[Data], results: usize) -> Option<(Op, usize)> {
    let count = match op.kind() {
        OpKind::Conv(_) | OpKind::MatMul(_) | OpKind::WeightGradient(_) | OpKind::Unpool(_) => 1,
        OpKind::Cumulative(cumulative) if cumulative.kind == CumulativeKind::Sum => 1,
        OpKind::Reduce(reduce) if reduce.kind == ReduceKind::Sum => 1,
        OpKind::Reduce(reduce) if reduce.kind == ReduceKind::Mean => {
            inputs[0].ty().shape.element_count() / results.max(1)
        }
        OpKind::Pool(pool) => pool.windows.iter().map(|window| window.size).product(),
        OpKind::Resample(resample) => {
            let sizes =
                |blend: &Blend| blend.weights.iter().map(|weight| weight.to_f64().abs().into()).collect();
            let blends =
                resample.blends.iter().map(|blend| Blend { start: blend.start, weights: sizes(blend) });
            // Its weights are rounded too, so it is never exact.
            return Some((Resample { axis: resample.axis, blends: blends.collect() }.into(), 0));
        }
        _ => return None,
    };
    Some((op.clone(), count))
}

/// A sum is exact, in any order, if the sizes of its terms come to under 2^24 steps of their grid.
fn of_sum(
    of_sizes: &Op,
    count: usize,
    inputs: &[Data],
    values: Vec<f64>,
    reads_padding: bool,
) -> Result<Vec<Unrounded>, Error> {
    let sizes = inputs.iter().map(|input| mapped(input, f64::abs)).collect::<Result<Vec<_>, _>>()?;
    let floats = inputs.iter().filter(|input| input.ty().dtype.is_float());
    let step: f64 = floats.map(|input| grid(&numbers(input))).product();
    // A kernel may skip the padding or multiply by its zeros, which differs if the other factor is not finite.
    let signature = Signature::infer(&**of_sizes, inputs.iter().map(Data::ty))?;
    let (windows, has_filters) = match of_sizes.kind() {
        OpKind::Conv(conv) => (&conv.windows[..], conv.transposed.is_none()),
        OpKind::WeightGradient(gradient) => (&gradient.windows[..], false),
        _ => (&[][..], false),
    };
    let (mut spoilt, mut plane) = (vec![false], 1);
    if reads_padding && windows.iter().any(|window| window.before + window.after > 0) {
        // A filter spoils only its own channel.
        let (factors, shape) = (numbers(&inputs[1]), &signature.outputs()[0].shape);
        let filters = if has_filters { shape[1].max(1) } else { 1 };
        let len = factors.len() / filters;
        spoilt = (0..filters)
            .map(|at| factors[at * len..][..len].iter().any(|value| !value.is_finite()))
            .collect();
        plane = shape[2..].iter().product();
    }
    // Equal terms all round the same way, so the error of a long sum grows with its length.
    let work = of_sizes.flops(&signature);
    let growth = 1.0 + work as f64 / values.len().max(1) as f64 / LONG_SUM;
    let element = |(index, (value, size)): (usize, (f64, f64))| {
        let is_ambiguous = spoilt[index / plane % spoilt.len()];
        let total = if is_ambiguous { f64::INFINITY } else { size * count as f64 };
        let size = if total > f32::MAX.into() { f64::INFINITY } else { size * growth };
        let value = if is_ambiguous && value.is_infinite() { f64::NAN } else { value };
        Unrounded { value, size, is_exact: count > 0 && step > TINY && total < step * f64::from(1 << 24) }
    };
    Ok(values.into_iter().zip(first_result(of_sizes, &sizes)?).enumerate().map(element).collect())
}
