//! Convolutions and pools. ONNX Runtime has few of them in `f64`, and no pool whose padding is as wide as its window.
//! Those gather what each tap meets instead.

use ir_core::{DType, Data, Permutation, TensorType};
use ops::{Conv, Pool, PoolKind, Scalar, Window};

use super::indexing::only;
use super::writer::{Name, Value, Writer, axis, int, ints};
use crate::proto;

/// The operator set from which a pool drops a last position that starts beyond its input.
const DROPPING_OPSET: u32 = 22;
/// The most indices in the table of one axis.
const MAX_TAPS: usize = 1 << 26;

impl Writer {
    pub(super) fn conv(&mut self, op: &Conv, inputs: &[Value], result: &TensorType) -> Option<Name> {
        if result.dtype == DType::F64 {
            return self.conv_by_product(op, inputs.first_chunk()?, result);
        }
        Some(self.plain_conv(op, &[&inputs[0].name, &inputs[1].name]))
    }

    fn plain_conv(&mut self, op: &Conv, inputs: &[&Name]) -> Name {
        let group = int("group", op.groups as i64);
        let Some(added) = &op.transposed else {
            return self.node_with("Conv", inputs, [&sliding(&op.windows)[..], &[group]].concat());
        };
        // `output_padding` must be under the stride, so what is added undoes cropping first, and the rest is zeros.
        let (mut windows, mut zeros) = (op.windows.clone(), vec![0; op.windows.len() + 4]);
        for (window, &added) in windows.iter_mut().zip(added.iter()) {
            zeros.push(added.saturating_sub(window.after) as i64);
            window.after = window.after.saturating_sub(added);
        }
        let spread = self.node_with("ConvTranspose", inputs, [&sliding(&windows)[..], &[group]].concat());
        if zeros.iter().all(|&len| len == 0) {
            return spread;
        }
        let margins = self.list(zeros);
        self.node("Pad", &[&spread, &margins])
    }

    pub(super) fn pool(&mut self, op: &Pool, input: &Value, result: &TensorType) -> Option<Name> {
        let Value { name: x, ty } = input;
        let has_wide_padding = op.windows.iter().any(|window| window.before.max(window.after) >= window.size);
        if has_wide_padding || (ty.dtype == DType::F64 && op.kind != PoolKind::Max) {
            return self.pool_by_reduction(op, input, result);
        }
        let drops_last = |(axis, window): (usize, &Window)| {
            let travel = (window.before + ty.shape[axis] + window.after).saturating_sub(window.extent());
            result.shape[axis] <= travel.div_ceil(window.stride)
        };
        if op.ceil_mode && (2..).zip(&op.windows).any(drops_last) {
            self.opset = self.opset.max(DROPPING_OPSET);
        }
        let mut attributes = [&sliding(&op.windows)[..], &[int("ceil_mode", op.ceil_mode.into())]].concat();
        match op.kind {
            PoolKind::Max => return Some(self.node_with("MaxPool", &[x], attributes)),
            PoolKind::Average => {}
            PoolKind::AverageWithPadding => attributes.push(int("count_include_pad", 1)),
            _ => return None,
        }
        Some(self.node_with("AveragePool", &[x], attributes))
    }

    /// What each tap meets at each position, or else `fill`: `[batch, channels, taps, positions, taps, positions, ..]`.
    fn taps(
        &mut self,
        x: &Value,
        windows: &[Window],
        result: &[usize],
        transposed: bool,
        fill: f64,
    ) -> Option<Name> {
        // One more element on each axis stands for all the padding.
        let rank = x.ty.shape.len();
        let (margins, fill) =
            (self.list((0..2 * rank).map(|at| (at >= rank + 2).into())), self.number(x.ty.dtype, fill));
        let mut taps = self.node("Pad", &[&x.name, &margins, &fill]);
        for (along, &Window { size, stride, dilation, before, .. }) in (2..rank).zip(windows).rev() {
            let (len, positions) = (x.ty.shape[along], result[along]);
            let index = |at: usize| {
                let (reach, position) = (at / positions * dilation, at % positions);
                let met = if transposed {
                    (position + before)
                        .checked_sub(reach)
                        .filter(|spread| spread % stride == 0)
                        .map(|spread| spread / stride)
                } else {
                    (position * stride + reach).checked_sub(before)
                };
                met.map_or(len, |met| met.min(len)) as i64
            };
            let count = size.checked_mul(positions).filter(|&count| count <= MAX_TAPS)?;
            let indices = self.constant(Data::new([size, positions], (0..count).map(index).collect()).ok()?);
            taps = self.node_with("Gather", &[&taps, &indices], [axis(along)]);
        }
        Some(taps)
    }

    fn conv_by_product(&mut self, op: &Conv, [x, weights]: &[Value; 2], result: &TensorType) -> Option<Name> {
        let (shape, spatial, groups) = (&result.shape, op.windows.len(), op.groups);
        let taps = self.taps(x, &op.windows, shape, op.transposed.is_some(), 0.0)?;
        let every_other = |first: usize| (0..spatial).map(move |axis| first + 2 * axis);
        let columns = self
            .transpose(&taps, &Permutation::new((0..2).chain(every_other(2)).chain(every_other(3))).ok()?);
        let (size, sources, targets) =
            (weights.ty.shape[2..].iter().product(), x.ty.shape[1] / groups, shape[1] / groups);
        let columns =
            self.reshape(&columns, &[shape[0], groups, sources * size, shape[2..].iter().product()]);
        let mut rows = weights.name.clone();
        if op.transposed.is_some() {
            rows = self.reshape(&rows, &[groups, sources, targets, size]);
            rows = self.transpose(&rows, &Permutation::new([0, 2, 1, 3]).ok()?);
        }
        let rows = self.reshape(&rows, &[groups, targets, sources * size]);
        let product = self.node("MatMul", &[&rows, &columns]);
        Some(self.reshape(&product, shape))
    }

    fn pool_by_reduction(&mut self, op: &Pool, x: &Value, result: &TensorType) -> Option<Name> {
        let (reduction, fill) = match op.kind {
            PoolKind::Max => ("ReduceMax", f64::NEG_INFINITY),
            PoolKind::Average | PoolKind::AverageWithPadding => ("ReduceSum", 0.0),
            _ => return None,
        };
        let taps = self.taps(x, &op.windows, &result.shape, false, fill)?;
        let axes: Vec<_> = (1..=op.windows.len()).map(|axis| 2 * axis).collect();
        let reduced = self.with_list(reduction, &taps, &axes, &[]);
        let reduced = self.reshape(&reduced, &result.shape);
        if op.kind == PoolKind::Max {
            return Some(reduced);
        }
        let mut divisor = self.number(result.dtype, 1.0);
        for (along, window) in (2..).zip(&op.windows) {
            let count = |position| Scalar::Float(op.divisor(*window, position, x.ty.shape[along]) as f64);
            let counts = Data::from_scalars(
                TensorType::new(result.dtype, only(&result.shape, along)),
                (0..).map(count),
            );
            let counts = self.constant(counts.ok()?);
            divisor = self.node("Mul", &[&divisor, &counts]);
        }
        Some(self.node("Div", &[&reduced, &divisor]))
    }
}

fn sliding(windows: &[Window]) -> [proto::Attribute; 4] {
    let each = |field: fn(&Window) -> usize| windows.iter().map(field);
    [
        ints("kernel_shape", each(|window| window.size)),
        ints("strides", each(|window| window.stride)),
        ints("dilations", each(|window| window.dilation)),
        ints("pads", each(|window| window.before).chain(each(|window| window.after))),
    ]
}
