//! Products with weights that are known beforehand.

use ir_core::{DType, OpId, Scalar, TensorId};
use mcu_kernels::depthwise::{Depthwise, MAX_TAPS, UsualForm, WiderForm};
use mcu_kernels::product::Product;
use mcu_kernels::requantise::{Epilogue, Once, Rounding, Twice};
use ops::{FixedPoint, Function, Graph, IntegerConv, OpKind};

use super::elementwise::saturation;
use super::floats;
use super::state::Lowering;
use super::windows::{Filters, Row, image_rows, matrix_rows, operands};
use crate::{Error, cost_model};

/// The ops that are fused so far, and the axis of their result that the channels lie along.
struct Chain {
    ops: Vec<OpId>,
    axis: usize,
}

impl Chain {
    fn result(&self, graph: &Graph) -> TensorId {
        graph[self.ops[self.ops.len() - 1]].outputs()[0]
    }

    /// Takes in the only op that reads the result, if its other inputs are constants by channel from which `suits` makes something.
    fn fuse<T>(
        &mut self,
        all: &Lowering<'_>,
        suits: impl Fn(&OpKind, &[Vec<Scalar>]) -> Option<T>,
    ) -> Option<T> {
        let (graph, result) = (all.graph, self.result(all.graph));
        let (reader, shape) = (
            graph[result].consumers().next().filter(|_| graph[result].consumers().count() == 1)?,
            graph[result].shape(),
        );
        let node = &graph[reader.op];
        let may_be_second = matches!(node.op().kind(), OpKind::Function(Function::Add | Function::Mul));
        let is_alone = graph.outputs().iter().all(|output| output.tensor != result)
            && (node.inputs()[0] == result || may_be_second);
        let others = node
            .inputs()
            .iter()
            .filter(|&&input| input != result)
            .map(|input| all.values.get(input)?.along(shape, self.axis));
        let found = suits(node.op().kind(), &others.collect::<Option<Vec<_>>>().filter(|_| is_alone)?)?;
        self.ops.push(reader.op);
        Some(found)
    }
}

/// Says whether it could lower the op, which it can if the weights and the zero points are constants.
pub(super) fn with_packed_weights(all: &mut Lowering<'_>, op: OpId) -> Result<bool, Error> {
    let (graph, inputs) = (all.graph, all.inputs(op));
    let (shape, weights) = (graph[graph[op].outputs()[0]].shape(), &inputs[1]);
    let conv = match graph[op].op().kind() {
        OpKind::Conv(conv) | OpKind::IntegerConv(IntegerConv(conv)) => Some(conv),
        _ => None,
    };
    let (rank, axis) = (weights.shape().len(), if conv.is_some() { 1 } else { shape.len() - 1 });
    let known = || {
        let ordered = match conv {
            Some(_) => weights.transposed([0].into_iter().chain(2..rank).chain([1])),
            None => weights.shape()[..rank - 2]
                .iter()
                .all(|&len| len == 1)
                .then(|| weights.transposed((0..rank).rev()))?,
        };
        let filters = Filters {
            values: ordered.scalars()?.collect(),
            count: shape[axis],
            groups: conv.map_or(1, |conv| conv.groups),
        };
        let zeros = match &inputs[2..] {
            [of_input, of_weights] => Some((
                of_input.single()?,
                of_weights.along(&[shape[axis]], 0).or_else(|| of_weights.along(shape, axis))?,
            )),
            _ => None,
        };
        (zeros.is_some() || weights.dtype == DType::F32).then_some((filters, zeros))
    };
    let Some((filters, zeros)) = known() else {
        let what = match inputs[1..].iter().position(|own| !own.is_constant()) {
            Some(0) => "a convolution whose weights are not known beforehand".into(),
            Some(_) => {
                "a convolution whose zero points are found as it runs, as after dynamic quantisation".into()
            }
            None => format!("a convolution of {}", weights.dtype),
        };
        return conv.map_or(Ok(false), |_| Err(Error::Unsupported(what)));
    };
    let mut chain = Chain { ops: vec![op], axis };
    let rows_of = |all: &mut Lowering<'_>, ops: &[OpId]| match conv {
        Some(conv) => image_rows(all, ops, &conv.windows),
        None => matrix_rows(all, ops),
    };
    let result = match zeros {
        None => {
            let [scales, biases] = [Function::Mul, Function::Add].map(|function| {
                chain.fuse(all, |op, others| {
                    (*op == OpKind::Function(function)).then(|| others.first().cloned())?
                })
            });
            let bounds = chain.fuse(all, clamp_bounds).unwrap_or([f32::NEG_INFINITY, f32::INFINITY]);
            let (result, rows) = rows_of(all, &chain.ops)?;
            let biases = biases.unwrap_or_else(|| vec![0.0.into(); filters.count]);
            floats::lower(all, &filters, &floats::Epilogue { scales, biases, bounds }, &rows).map(|()| result)
        }
        Some((input_zero, filter_zeros)) => {
            let requantisation = chain.fuse(all, |op, others| match *op {
                OpKind::FixedPoint(FixedPoint::Requantise { left_shift: 0, rounding, to })
                    if to.dtype.size() <= 2 =>
                {
                    Some((rounding, (others.to_vec(), to)))
                }
                _ => None,
            });
            let (result, rows) = rows_of(all, &chain.ops)?;
            let bytes = Bytes::new(&filters, [inputs[0].dtype, weights.dtype], input_zero, &filter_zeros);
            let only_sums = || {
                (
                    ops::Rounding::Once,
                    (vec![vec![0.into(); filters.count]; 3], ops::Saturation::new(DType::I32, 0)),
                )
            };
            match requantisation.unwrap_or_else(only_sums) {
                (ops::Rounding::Once, numbers) => bytes.lower(all, Once, numbers, &rows),
                (ops::Rounding::Twice, numbers) => bytes.lower(all, Twice, numbers, &rows),
            }
            .map(|()| result)
        }
    }?;
    // The results inside the chain are never read, but show that their ops are done.
    all.values.extend(chain.ops.iter().map(|&op| (graph[op].outputs()[0], result.clone())));
    Ok(true)
}

fn clamp_bounds(op: &OpKind, others: &[Vec<Scalar>]) -> Option<[f32; 2]> {
    let single = |all: &[Scalar]| all.iter().all(|&own| own == all[0]).then(|| all[0].to_f64() as f32);
    match op {
        OpKind::Function(Function::Relu) => Some([0.0, f32::INFINITY]),
        OpKind::Function(Function::Clip) => Some([single(&others[0])?, single(&others[1])?]),
        _ => None,
    }
}

/// Filters and zero points as signed bytes, which is what the kernels multiply.
struct Bytes {
    filters: Vec<Vec<i8>>,
    zeros: Vec<i8>,
    groups: usize,
    flip: u8,
    input_zero: i8,
}

impl Bytes {
    fn new(filters: &Filters, types: [DType; 2], input_zero: Scalar, zeros: &[Scalar]) -> Self {
        let [flip, filter_flip] = types.map(|dtype| if dtype == DType::U8 { 0x80 } else { 0 });
        let signed = |values: &[Scalar]| {
            Vec::from_iter(values.iter().map(|own| (own.to_int() as u8 ^ filter_flip) as i8))
        };
        Self {
            filters: filters.values.chunks(filters.values.len() / filters.count).map(signed).collect(),
            zeros: signed(zeros),
            groups: filters.groups,
            flip,
            input_zero: (input_zero.to_int() as u8 ^ flip) as i8,
        }
    }

    /// `by_channel` has the offsets, and the multipliers' values and shifts.
    fn lower(
        &self,
        all: &mut Lowering<'_>,
        rounding: impl Rounding + Send + Sync + 'static,
        (by_channel, to): (Vec<Vec<Scalar>>, ops::Saturation),
        rows: &[Row],
    ) -> Result<(), Error> {
        let (count, depth, window) = (self.filters.len(), self.filters[0].len(), rows[0].0);
        let has_zeros = self.zeros.iter().any(|&zero| zero != 0);
        let is_depthwise = [self.groups, window.channels] == [count; 2]
            && count >= 4
            && depth <= MAX_TAPS[1]
            && !has_zeros
            && to.dtype.is_byte();
        // The general kernel leaves the input's zero point out, and its share of each sum is known.
        let share = |channel: usize| match is_depthwise {
            true => 0,
            false => self.filters[channel].iter().fold(0i32, |sum, &weight| {
                sum.wrapping_add(
                    (i32::from(weight) - i32::from(self.zeros[channel])) * i32::from(self.input_zero),
                )
            }),
        };
        let number = |input: usize, channel: usize| by_channel[input][channel].to_int() as i32;
        let biases = Vec::from_iter(
            (0..count).map(|channel| number(0, channel).wrapping_sub(share(channel))).chain([0]),
        );
        let mut multipliers =
            Vec::from_iter((0..count).map(|channel| [number(1, channel), number(2, channel).clamp(-31, 30)]));
        let is_shared = multipliers.iter().all(|own| *own == multipliers[0]);
        multipliers.truncate(if is_shared { 1 } else { count });
        let [biases, multipliers] = [&biases[..], multipliers.as_flattened()]
            .map(|numbers| all.weights.add(bytemuck::cast_slice(numbers), 4));
        let epilogue = Epilogue {
            biases,
            multipliers,
            multiplier_step: (!is_shared).into(),
            rounding,
            to: saturation(to)?,
        };
        if is_depthwise {
            let by_taps = Vec::from_iter(
                (0..depth).flat_map(|tap| self.filters.iter().map(move |filter| filter[tap] as u8)),
            );
            let (flip, zero, filters) = (self.flip, self.input_zero, all.weights.add(&by_taps, 4));
            return rows.iter().try_for_each(|&(window, ref output, ref inputs)| {
                let (operands, cost) = (
                    operands(&[Some(output)], inputs),
                    cost_model::DEPTHWISE.instructions(depth, output.count()),
                );
                match depth <= MAX_TAPS[0] && count.is_multiple_of(4) {
                    true => all.call_writing(
                        Depthwise { form: UsualForm, window, flip, zero, filters, epilogue },
                        1,
                        &operands,
                        cost,
                    ),
                    false => all.call_writing(
                        Depthwise { form: WiderForm, window, flip, zero, filters, epilogue },
                        1,
                        &operands,
                        cost,
                    ),
                }
            });
        }
        let (groups, words, filters) = (self.groups, depth.div_ceil(4), all.weights.add(&self.in_pairs(), 4));
        let filter_zeros = has_zeros.then(|| all.weights.add(bytemuck::cast_slice(&self.zeros), 1));
        for &(window, ref output, ref inputs) in rows {
            let is_inside = inputs[0].is_some()
                && window.before == 0
                && window.pixel(window.output_width - 1, 0).is_some();
            let reads_in_place = (window.height, window.width, groups, self.flip) == (1, 1, 1, 0)
                && depth.is_multiple_of(4)
                && is_inside;
            let is_in_pairs = window.output_width > 1 && !has_zeros && to.dtype.is_byte();
            let scratch = (!reads_in_place).then(|| all.scratch(4 * words * (1 + usize::from(is_in_pairs))));
            let (group_inputs, group_outputs, padding) =
                (window.channels / groups, count / groups, self.input_zero as u8);
            let kernel = Product {
                window,
                groups,
                group_inputs,
                group_outputs,
                words,
                reads_in_place,
                flip: self.flip,
                padding,
                filters,
                filter_zeros,
                epilogue,
            };
            let patches = window.output_width * groups;
            let copying = if reads_in_place {
                0
            } else {
                cost_model::PATCH.instructions(window.height * window.width, patches)
            };
            let cost = if is_in_pairs { cost_model::PRODUCT_IN_PAIRS } else { cost_model::PRODUCT };
            all.call_writing(
                kernel,
                2,
                &operands(&[Some(output), scratch.as_ref()], inputs),
                cost.instructions(4 * words, output.count()) + copying,
            )?;
        }
        Ok(())
    }

    /// The filters of each group two by two, which alternate four bytes at a time.
    fn in_pairs(&self) -> Vec<u8> {
        let pairs = self.filters.chunks(self.filters.len() / self.groups).flat_map(|group| group.chunks(2));
        let byte = |pair: &[Vec<i8>], at: usize| {
            pair.get(at / 4 % 2)
                .and_then(|filter| filter.get(at / 8 * 4 + at % 4))
                .map_or(0, |&weight| weight as u8)
        };
        pairs.flat_map(|pair| (0..8 * pair[0].len().div_ceil(4)).map(move |at| byte(pair, at))).collect()
    }
}
