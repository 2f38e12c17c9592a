//! Ops that combine the elements along some axes.

use ir_core::{DType, Data, Permutation, TensorType};
use ops::{
    Attention, Cumulative, CumulativeKind, GridSample, Interpolation, Mask, Norm, OpKind, PaddingMode,
    ReduceKind, Resample, RoiKind, RoiPool, Scalar, TopK, ZeroedRows,
};

use super::indexing::only;
use super::writer::{Name, Value, Writer, axis, float, int, ints, text};
use crate::proto;

impl Writer {
    pub(super) fn layer(&mut self, kind: &OpKind, inputs: &[Value], result: &TensorType) -> Option<Name> {
        let names: Vec<_> = inputs.iter().map(|input| &input.name).collect();
        Some(match kind {
            OpKind::MatMul(_) => self.node("MatMul", &names),
            OpKind::Softmax(op) => {
                self.node_with(if op.log { "LogSoftmax" } else { "Softmax" }, &names, [axis(op.axis)])
            }
            OpKind::Reduce(reduce) => {
                let op = match reduce.kind {
                    ReduceKind::Sum => "ReduceSum",
                    ReduceKind::Mean => "ReduceMean",
                    ReduceKind::Product => "ReduceProd",
                    ReduceKind::Max => "ReduceMax",
                    ReduceKind::Min => "ReduceMin",
                    _ => return None,
                };
                self.with_list(
                    op,
                    names[0],
                    &reduce.axes,
                    &[int("noop_with_empty_axes", reduce.axes.is_empty().into())],
                )
            }
            OpKind::TopK(op) => self.top(names[0], *op)[1].clone(),
            OpKind::Attention(op) => self.attention(op, inputs)?,
            OpKind::Conv(op) => self.conv(op, inputs, result)?,
            OpKind::Cumulative(op) => self.cumulative(op, &inputs[0])?,
            OpKind::GridSample(op) => self.node_with("GridSample", &names, sampling(op)?),
            OpKind::Norm(op) => self.norm(op, &inputs[0]),
            OpKind::Pool(op) => self.pool(op, &inputs[0], result)?,
            OpKind::Resample(op) => self.resample(op, names[0], result)?,
            OpKind::RoiPool(op) => self.roi_pool(op, inputs, result)?,
            _ => return None,
        })
    }

    fn attention(&mut self, op: &Attention, inputs: &[Value]) -> Option<Name> {
        let (dtype, rank) = (inputs[0].ty.dtype, inputs[1].ty.shape.len());
        let keys = self
            .transpose(&inputs[1].name, &Permutation::new((0..rank - 2).chain([rank - 1, rank - 2])).ok()?);
        let mut scores = self.node("MatMul", &[&inputs[0].name, &keys]);
        if op.scale.to_f64() != 1.0 {
            scores = self.with_number("Mul", &scores, dtype, op.scale);
        }
        for (mask, Value { name, .. }) in op.masks.iter().zip(&inputs[3..]) {
            scores = match *mask {
                Mask::Add => self.node("Add", &[&scores, name]),
                Mask::Replace { when, fill } => {
                    let fill = self.number(dtype, fill);
                    self.node("Where", &if when { [name, &fill, &scores] } else { [name, &scores, &fill] })
                }
                _ => return None,
            };
        }
        let mut weights = self.node_with("Softmax", &[&scores], [int("axis", -1)]);
        let zeroed = match op.zeroed {
            ZeroedRows::None => None,
            ZeroedRows::Hidden => {
                // Runtimes disagree on the maximum of a row that holds a NaN, so the visible keys are counted.
                let lowest = self.with_number("Equal", &scores, dtype, f64::NEG_INFINITY);
                let seen = self.node("Not", &[&lowest]);
                let (seen, last) = (self.cast(&seen, DType::Bool, DType::F32), self.list([-1]));
                let count = self.node("ReduceSum", &[&seen, &last]);
                Some(self.with_number("Equal", &count, DType::F32, 0.0))
            }
            ZeroedRows::Nan => Some(self.node("IsNaN", &[&weights])),
        };
        if let Some(zeroed) = zeroed {
            let zero = self.number(dtype, 0.0);
            weights = self.node("Where", &[&zeroed, &zero, &weights]);
        }
        Some(self.node("MatMul", &[&weights, &inputs[2].name]))
    }

    fn norm(&mut self, op: &Norm, x: &Value) -> Name {
        let (dtype, shape, mut x) = (x.ty.dtype, &x.ty.shape, x.name.clone());
        if op.centred && op.axis + 1 == shape.len() && dtype == DType::F32 && !shape.contains(&0) {
            let one = self.number(dtype, 1.0);
            let ones = self.with_list("Expand", &one, &shape[op.axis..], &[]);
            return self.node_with("LayerNormalization", &[&x, &ones], [float("epsilon", op.epsilon)]);
        }
        // The second round takes away what the first mean was rounded by, so a constant line gives zeros.
        for _ in 0..if op.centred { 2 } else { 0 } {
            let mean = self.with_list("ReduceMean", &x, &[op.axis], &[]);
            x = self.node("Sub", &[&x, &mean]);
        }
        let squares = self.node("Mul", &[&x, &x]);
        let mean = self.with_list("ReduceMean", &squares, &[op.axis], &[]);
        let raised = self.with_number("Add", &mean, dtype, op.epsilon);
        let root = self.node("Sqrt", &[&raised]);
        self.node("Div", &[&x, &root])
    }

    /// Only sums have an op this old. For the others, each round doubles how far back an element has looked.
    fn cumulative(&mut self, op: &Cumulative, x: &Value) -> Option<Name> {
        if op.kind == CumulativeKind::Sum {
            return Some(self.with_number("CumSum", &x.name, DType::I64, op.axis as f64));
        }
        let (len, dtype, mut x) = (x.ty.shape[op.axis], x.ty.dtype, x.name.clone());
        for reach in (0..usize::BITS).map(|round| 1 << round).take_while(|&reach| reach < len) {
            let [done, earlier, later] =
                [0..reach, 0..len - reach, reach..len].map(|run| self.slice(&x, [(op.axis, run.into())]));
            let combined = match op.kind {
                CumulativeKind::Product => self.node("Mul", &[&earlier, &later]),
                CumulativeKind::LogSumExp => self.log_of_sum([&earlier, &later], dtype),
                _ => return None,
            };
            x = self.node_with("Concat", &[&done, &combined], [axis(op.axis)]);
        }
        Some(x)
    }

    fn log_of_sum(&mut self, logs: [&Name; 2], dtype: DType) -> Name {
        let [high, low, is_tied] = ["Max", "Min", "Equal"].map(|op| self.node(op, &logs));
        let (gap, zero) = (self.node("Sub", &[&low, &high]), self.number(dtype, 0.0));
        // Two equal infinities have no difference.
        let gap = self.node("Where", &[&is_tied, &zero, &gap]);
        let ratio = self.node("Exp", &[&gap]);
        let excess = self.log_of_one_plus(&ratio, dtype);
        self.node("Add", &[&high, &excess])
    }

    /// A gather and a product for each tap.
    fn resample(&mut self, op: &Resample, x: &Name, result: &TensorType) -> Option<Name> {
        let taps = op.blends.iter().map(|blend| blend.weights.len()).max().unwrap_or_default().max(1);
        let mut sum = None;
        for tap in 0..taps {
            let index =
                |blend: &ops::Blend| (blend.start + tap.min(blend.weights.len().saturating_sub(1))) as i64;
            let indices = self.constant(Data::vector(op.blends.iter().map(index).collect()));
            let weights =
                op.blends.iter().map(|blend| blend.weights.get(tap).copied().unwrap_or(Scalar::Int(0)));
            let weights =
                Data::from_scalars(TensorType::new(result.dtype, only(&result.shape, op.axis)), weights);
            let (taken, weights) =
                (self.node_with("Gather", &[x, &indices], [axis(op.axis)]), self.constant(weights.ok()?));
            let mut term = self.node("Mul", &[&taken, &weights]);
            // A blend that has no such tap must not make a NaN of an infinity that it multiplies by zero.
            let has_tap = op.blends.iter().map(|blend| tap < blend.weights.len());
            if has_tap.clone().any(|has_tap| !has_tap) {
                let ty = TensorType::new(DType::Bool, only(&result.shape, op.axis));
                let has_tap = self.constant(Data::from_scalars(ty, has_tap.map(Scalar::from)).ok()?);
                let zero = self.number(result.dtype, 0.0);
                term = self.node("Where", &[&has_tap, &term, &zero]);
            }
            sum = Some(sum.map_or(term.clone(), |sum| self.node("Add", &[&sum, &term])));
        }
        sum
    }

    fn roi_pool(&mut self, op: &RoiPool, inputs: &[Value], result: &TensorType) -> Option<Name> {
        let ([x, regions, examples], scale) = (inputs.first_chunk()?, float("spatial_scale", op.scale));
        Some(match op.kind {
            RoiKind::Aligned { samples, largest, half_pixel } => {
                let attributes = [
                    scale,
                    int("output_height", op.bins[0] as i64),
                    int("output_width", op.bins[1] as i64),
                    int("sampling_ratio", samples as i64),
                    text("mode", if largest { "max" } else { "avg" }),
                    text(
                        "coordinate_transformation_mode",
                        if half_pixel { "half_pixel" } else { "output_half_pixel" },
                    ),
                ];
                let examples = self.indices(examples);
                self.node_with("RoiAlign", &[&x.name, &regions.name, &examples], attributes)
            }
            RoiKind::Rounded if x.ty.dtype == DType::F64 => {
                self.roi_pool_by_rank(op, inputs.first_chunk()?, result)?
            }
            RoiKind::Rounded => {
                let column = self.reshape(&examples.name, &[regions.ty.shape[0], 1]);
                let column = self.cast(&column, examples.ty.dtype, regions.ty.dtype);
                let rows = self.node_with("Concat", &[&column, &regions.name], [axis(1)]);
                self.node_with("MaxRoiPool", &[&x.name, &rows], [scale, ints("pooled_shape", op.bins)])
            }
            _ => return None,
        })
    }

    /// ONNX Runtime has `MaxRoiPool` only in `f32`. That pools each element's rank in its plane, which is then looked
    /// up. Rank zero is what an empty bin gives, and a NaN ranks above all.
    fn roi_pool_by_rank(
        &mut self,
        op: &RoiPool,
        [x, regions, examples]: &[Value; 3],
        result: &TensorType,
    ) -> Option<Name> {
        use DType::{F32, F64, I64};
        let &[batch, channels, height, width] = &x.ty.shape[..] else { return None };
        let len = Some(height * width).filter(|&len| len < 1 << f32::MANTISSA_DIGITS)?;
        let planes = self.reshape(&x.name, &[batch * channels, len]);
        let (is_nan, [zero, nan]) =
            (self.node("IsNaN", &[&planes]), [0.0, f64::NAN].map(|fill| self.number(F64, fill)));
        let numbers = self.node("Where", &[&is_nan, &zero, &planes]);
        let [mut table, order] = self.top(&numbers, TopK { axis: 1, count: len, largest: false });
        let [_, places] = self.top(&order, TopK { axis: 1, count: len, largest: false });
        let (places, highest) = (self.cast(&places, I64, F32), self.number(F32, len as f64));
        let places = self.node("Where", &[&is_nan, &highest, &places]);
        let ranks = self.with_number("Add", &places, F32, 1.0);
        for (margins, fill) in [([0, 1, 0, 0], &zero), ([0, 0, 0, 1], &nan)] {
            let margins = self.list(margins);
            table = self.node("Pad", &[&table, &margins, fill]);
        }

        let corners = self.with_number("Mul", &regions.name, F64, op.scale);
        let inputs = [
            Value { name: self.reshape(&ranks, &x.ty.shape), ty: TensorType::new(F32, &x.ty.shape) },
            Value { name: self.cast(&corners, F64, F32), ty: TensorType::new(F32, &regions.ty.shape) },
            Value { name: examples.name.clone(), ty: examples.ty.clone() },
        ];
        let pooled = self.roi_pool(&RoiPool { scale: 1.0.into(), ..*op }, &inputs, result)?;

        let examples = self.cast(&examples.name, examples.ty.dtype, I64);
        let examples = self.reshape(&examples, &only(&result.shape, 0));
        let images = self.with_number("Mul", &examples, I64, (channels * (len + 2)) as i64);
        let starts = (0..channels).map(|channel| (channel * (len + 2)) as i64).collect();
        let starts = self.constant(Data::new([channels, 1, 1], starts).ok()?);
        let (starts, pooled) = (self.node("Add", &[&images, &starts]), self.cast(&pooled, F32, I64));
        let (indices, table) =
            (self.node("Add", &[&starts, &pooled]), self.reshape(&table, &[batch * channels * (len + 2)]));
        Some(self.node("Gather", &[&table, &indices]))
    }

    /// The chosen elements, and their places.
    fn top(&mut self, x: &Name, op: TopK) -> [Name; 2] {
        let (count, outputs) = (self.list([op.count as i64]), ["top", "places"].map(|name| self.fresh(name)));
        self.push("TopK", &[x, &count], outputs.to_vec(), [axis(op.axis), int("largest", op.largest.into())]);
        outputs
    }
}

fn sampling(op: &GridSample) -> Option<[proto::Attribute; 3]> {
    let mode = match op.interpolation {
        Interpolation::Nearest => "nearest",
        Interpolation::Linear => "linear",
        Interpolation::Cubic => "cubic",
        _ => return None,
    };
    let padding = match op.padding {
        PaddingMode::Zeros => "zeros",
        PaddingMode::Edge => "border",
        PaddingMode::Mirror => "reflection",
        _ => return None,
    };
    Some([text("mode", mode), text("padding_mode", padding), int("align_corners", op.align_corners.into())])
}
