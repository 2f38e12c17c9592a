//! Ops that move elements, and so take any type.

use ir_core::{AxisSlice, DType, Permutation, TensorType};
use ops::{Dynamic, DynamicKind, Function, OpKind, Scatter, View};

use super::elementwise::working;
use super::writer::{Name, Value, Writer, axis, int, ints, text};

impl Writer {
    /// `None` for any other op.
    pub(super) fn rearranging(
        &mut self,
        kind: &OpKind,
        inputs: &[Value],
        result: &TensorType,
    ) -> Option<Name> {
        let x = &inputs.first()?.name;
        Some(match kind {
            OpKind::View(View::Copy) => self.node("Identity", &[x]),
            OpKind::View(View::Reshape(shape)) => self.reshape(x, shape),
            OpKind::View(View::Transpose(order)) => self.transpose(x, order),
            OpKind::View(View::Slice(slices)) => self.slice(x, slices.iter().copied().enumerate()),
            OpKind::View(View::Expand(shape)) => self.expand(x, result.dtype, shape),
            OpKind::Concat(concat) => {
                let parts: Vec<_> = inputs.iter().map(|part| &part.name).collect();
                self.node_with("Concat", &parts, [axis(concat.axis)])
            }
            OpKind::Pad(pad) => {
                let (before, after): (Vec<_>, Vec<_>) = pad.margins.iter().copied().unzip();
                let margins = self.list(before.into_iter().chain(after).map(|len| len as i64));
                let value = self.reshaped(&inputs[1], &[]);
                // ONNX Runtime's lacks 16-bit integers.
                let dtype = result.dtype;
                let wide = if dtype.is_integer() && dtype.size() == 2 { DType::I32 } else { dtype };
                let [x, value] = [x, &value].map(|operand| self.cast(operand, dtype, wide));
                let padded = self.node("Pad", &[&x, &margins, &value]);
                self.cast(&padded, wide, dtype)
            }
            OpKind::Gather(gather) => {
                let indices = self.indices(&inputs[1]);
                self.node_with("Gather", &[x, &indices], [axis(gather.axis)])
            }
            OpKind::GatherElements(gather) => {
                let indices = self.indices(&inputs[1]);
                self.node_with("GatherElements", &[x, &indices], [axis(gather.axis)])
            }
            // ONNX Runtime combines in few of the narrow types.
            OpKind::Scatter(
                scatter @ (Scatter::Slices { combine: Some(_), .. }
                | Scatter::Elements { combine: Some(_), .. }),
            ) => {
                let (dtype, mut inputs) = (result.dtype, inputs.to_vec());
                let wide = if dtype == DType::F16 { DType::F32 } else { working(dtype) };
                for input in inputs.iter_mut().step_by(2) {
                    (input.name, input.ty.dtype) = (self.cast(&input.name, dtype, wide), wide);
                }
                let combined = self.scatter(scatter, &inputs)?;
                self.cast(&combined, wide, dtype)
            }
            OpKind::Scatter(scatter) => self.scatter(scatter, inputs)?,
            OpKind::Append(append) => self.append(append.axis, inputs, result)?,

            OpKind::Dynamic(dynamic) => self.dynamic(dynamic, inputs, result)?,
            _ => return None,
        })
    }

    pub(super) fn reshape(&mut self, x: &Name, shape: &[usize]) -> Name {
        self.with_list("Reshape", x, shape, &[int("allowzero", 1)])
    }

    fn reshaped(&mut self, x: &Value, shape: &[usize]) -> Name {
        if x.ty.shape[..] == *shape { x.name.clone() } else { self.reshape(&x.name, shape) }
    }

    pub(super) fn transpose(&mut self, x: &Name, order: &Permutation) -> Name {
        if order.is_identity() {
            x.clone()
        } else {
            self.node_with("Transpose", &[x], [ints("perm", order.iter().copied())])
        }
    }

    pub(super) fn slice(&mut self, x: &Name, cuts: impl IntoIterator<Item = (usize, AxisSlice)>) -> Name {
        let bounds = |(axis, AxisSlice { start, step, len }): (usize, AxisSlice)| {
            let (start, step) = (start as i64, if len > 1 { step as i64 } else { 1 });
            // A negative end would count from the other side.
            let end = Some(start + step * len as i64).filter(|&end| end >= 0).unwrap_or(i64::MIN);
            [start, end, axis as i64, step]
        };
        let bounds: Vec<_> = cuts.into_iter().map(bounds).collect();
        if bounds.is_empty() {
            return x.clone();
        }
        let [starts, ends, axes, steps] =
            [0, 1, 2, 3].map(|which| self.list(bounds.iter().map(|bounds| bounds[which])));
        self.node("Slice", &[x, &starts, &ends, &axes, &steps])
    }

    pub(super) fn indices(&mut self, indices: &Value) -> Name {
        self.cast(&indices.name, indices.ty.dtype, DType::I64)
    }

    pub(super) fn counting(&mut self, len: usize) -> Name {
        let [zero, end, one] =
            [0, len as i128, 1].map(|number| self.number(DType::I64, ops::Scalar::Int(number)));
        self.node("Range", &[&zero, &end, &one])
    }

    /// `len` indices from `start` on.
    fn run_from(&mut self, start: &Name, len: usize) -> Name {
        let run = self.counting(len);
        self.node("Add", &[start, &run])
    }

    fn append(&mut self, along: usize, inputs: &[Value], result: &TensorType) -> Option<Name> {
        let ([old, new], starts) = inputs.split_first_chunk()?;
        let mut parts = vec![&old.name];
        parts.extend(starts.is_empty().then_some(&new.name));
        let filled = old.ty.shape[along] + if starts.is_empty() { new.ty.shape[along] } else { 0 };
        let zero = self.number(result.dtype, 0.0);
        let rest = self.expand(
            &zero,
            result.dtype,
            &result.shape.with(along, result.shape[along].checked_sub(filled)?),
        );
        parts.push(&rest);
        let name = self.node_with("Concat", &parts, [axis(along)]);
        let Some(starts) = starts.first() else { return Some(name) };
        let inputs = [Value { name, ty: result.clone() }, starts.clone(), new.clone()];
        self.scatter(&Scatter::Rows { axis: along, circular: false }, &inputs)
    }

    /// Writes `part` over `x`, at indices along an axis. They have the `lens` that broadcast to the part's `shape`.
    fn put(
        &mut self,
        x: &Name,
        along: usize,
        (indices, lens): (&Name, &[usize]),
        (part, shape): (&Name, &[usize]),
    ) -> Name {
        let indices = self.reshape(indices, lens);
        let indices = self.with_list("Expand", &indices, shape, &[]);
        self.node_with("ScatterElements", &[x, &indices, part], [axis(along)])
    }

    fn scatter(&mut self, scatter: &Scatter, inputs: &[Value]) -> Option<Name> {
        let (x, indices, updates) = (&inputs[0], self.indices(&inputs[1]), &inputs[2]);
        let reduction = |combine: Option<Function>| {
            let names = [
                (Function::Add, "add"),
                (Function::Mul, "mul"),
                (Function::Max, "max"),
                (Function::Min, "min"),
            ];
            let name = combine
                .map_or(Some("none"), |combine| Some(names.iter().find(|(own, _)| *own == combine)?.1));
            Some(text("reduction", name?))
        };
        Some(match *scatter {
            Scatter::Slices { ref order, combine } => {
                let turned = self.transpose(&x.name, order);
                let done =
                    self.node_with("ScatterND", &[&turned, &indices, &updates.name], [reduction(combine)?]);
                self.transpose(&done, &order.inverse())
            }
            Scatter::Elements { axis: along, combine } => self.node_with(
                "ScatterElements",
                &[&x.name, &indices, &updates.name],
                [axis(along), reduction(combine)?],
            ),
            Scatter::Rows { axis: along, circular } => {
                let shape = &updates.ty.shape;
                let starts = self.reshape(&indices, &[shape[0], 1]);
                let mut rows = self.run_from(&starts, shape[along]);
                if circular {
                    rows = self.with_number("Mod", &rows, DType::I64, x.ty.shape[along].max(1) as f64);
                }
                let lens: Vec<_> = (0..shape.len())
                    .map(|own| if own == 0 || own == along { shape[own] } else { 1 })
                    .collect();
                self.put(&x.name, along, (&rows, &lens), (&updates.name, shape))
            }
            _ => return None,
        })
    }

    /// Gathers the window one axis at a time, and scatters it back in the reverse order. A `Slice` would hide its shape.
    fn dynamic(&mut self, op: &Dynamic, inputs: &[Value], result: &TensorType) -> Option<Name> {
        let starts = self.indices(&inputs[1]);
        let starts = self.reshape(&starts, &[op.axes.len()]);
        let (mut window, mut shape, mut cuts) =
            (inputs[0].name.clone(), inputs[0].ty.shape.clone(), Vec::new());
        for (position, (&along, &size)) in op.axes.iter().zip(&op.sizes).enumerate() {
            let start = self.slice(&starts, [(0, (position..position + 1).into())]);
            // A negative start is out of range, but `Gather` would count it from the end.
            let (is_negative, beyond) = (
                self.with_number("Less", &start, DType::I64, 0.0),
                self.number(DType::I64, shape[along] as f64),
            );
            let start = self.node("Where", &[&is_negative, &beyond, &start]);
            let (indices, whole) = (self.run_from(&start, size), window.clone());
            shape[along] = size;
            if position + 1 < op.axes.len() || matches!(op.kind, DynamicKind::Slice | DynamicKind::Add) {
                window = self.node_with("Gather", &[&whole, &indices], [axis(along)]);
            }
            cuts.push((whole, along, indices, shape.clone()));
        }
        let window = Value { name: window, ty: TensorType::new(result.dtype, &shape) };
        let mut part = match op.kind {
            DynamicKind::Slice => return Some(self.reshaped(&window, &result.shape)),
            DynamicKind::Update => self.reshaped(&inputs[2], &shape),
            DynamicKind::Add => self.arithmetic(
                &OpKind::Function(Function::Add),
                &[window.clone(), inputs[2].clone()],
                &window.ty,
            )?,
            DynamicKind::Zero => {
                let zero = self.number(result.dtype, 0.0);
                self.expand(&zero, result.dtype, &shape)
            }
            _ => return None,
        };
        for (whole, along, indices, shape) in cuts.into_iter().rev() {
            part = self.put(&whole, along, (&indices, &only(&shape, along)), (&part, &shape));
        }
        Some(part)
    }
}

/// A shape with every axis but one of length one.
pub(super) fn only(shape: &[usize], axis: usize) -> Vec<usize> {
    (0..shape.len()).map(|own| if own == axis { shape[own] } else { 1 }).collect()
}
