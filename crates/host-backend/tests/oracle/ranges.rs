//! Random graphs whose shapes vary, each planned once and run at several sizes, under random budgets.

use fastrand::Rng;
use host_backend::Plan;
use ir_core::{AxisSlice, DType, Data, Extent, Shape, Size, TensorId, TensorType, Variable};
use ops::{
    Attention, Builder, Concat, Conv, Error, Function, Gather, Mask, MatMul, Norm, OpName, Pad, Pool,
    PoolKind, Reduce, ReduceKind, Registry, Request, Softmax, View, Window, ZeroedRows,
};

use crate::generate::Draft;
use crate::{budgets, check_plans, seeds};

type Built = Result<TensorId, Error>;

fn length(key: u64, low: usize, high: usize) -> Extent {
    Size::from(Variable {
        key,
        name: format!("n{key}"),
        low: low as i64,
        high: high as i64,
        is_measured: false,
    })
    .into()
}

impl Draft {
    fn build(&mut self) -> Builder<'_> {
        Builder::new(&mut self.graph)
    }

    /// A window that fits the shortest that an axis can be.
    fn fitting_window(&mut self, axis: Extent) -> Window {
        self.window(axis.size.low().max(1) as usize)
    }

    fn image_layer(&mut self, x: TensorId) -> Built {
        let shape = self.shape(x);
        let windows: Vec<_> = shape.extents().skip(2).map(|axis| self.fitting_window(axis)).collect();
        if shape.extents().any(|axis| axis.size.low() < 1) {
            return Ok(x);
        }
        let (taps, channels): (Shape, _) =
            (windows.iter().map(|window| window.size).collect(), self.pick(&[3, 8, 17]));
        match self.random.u8(..6) {
            0 => {
                let kind = self.pick(&[PoolKind::Max, PoolKind::Average, PoolKind::AverageWithPadding]);
                let windows = windows.into_iter().map(|window| Window { dilation: 1, ..window }).collect();
                let ceil_mode = self.random.bool();
                self.build().apply(Pool { kind, windows, ceil_mode }, &[x])
            }
            1 => {
                let weights = self.weight(&Shape::from([shape[1], 1]).then(taps));
                self.build().apply(Conv { windows, groups: shape[1], transposed: None }, &[x, weights])
            }
            2 => {
                let windows = windows
                    .into_iter()
                    .map(|own| Window { before: 0, after: 0, stride: own.stride.min(2), ..own })
                    .collect();
                let weights = self.weight(&Shape::from([shape[1], channels]).then(taps));
                self.build()
                    .apply(Conv { windows, groups: 1, transposed: Some([0, 0].into()) }, &[x, weights])
            }
            3 => {
                let (window, weights) =
                    (Window { before: 1, after: 1, ..Window::new(3) }, self.weight(&[16, shape[1], 3, 3]));
                self.build()
                    .apply(Conv { windows: vec![window; 2], groups: 1, transposed: None }, &[x, weights])
            }
            _ => {
                let weights = self.weight(&Shape::from([channels, shape[1]]).then(taps));
                self.build().apply(Conv { windows, groups: 1, transposed: None }, &[x, weights])
            }
        }
    }

    fn sequence_layer(&mut self, x: TensorId) -> Built {
        let (shape, width) = (self.shape(x), self.awkward(65));
        match self.random.u8(..5) {
            0 => self.build().apply(Norm { axis: 2, centred: true, epsilon: 0.1.into() }, &[x]),
            1 => {
                let axis = self.random.usize(..3);
                self.build().apply(Softmax { axis, log: false }, &[x])
            }
            2 => {
                let turned = self.build().transpose_matrices(x)?;
                let scores = self.build().apply(MatMul, &[x, turned])?;
                let mask = self.build().with_scalar(Function::Mul, scores, 0.01)?;
                self.build().apply(
                    Attention { scale: 0.1.into(), masks: vec![Mask::Add], zeroed: ZeroedRows::None },
                    &[x, x, x, mask],
                )
            }
            _ if shape.varies(2) => Ok(x),
            _ => {
                let weights = self.weight(&[shape[2], width]);
                self.build().apply(MatMul, &[x, weights])
            }
        }
    }

    /// An op that any tensor can have, which keeps its rank and leaves its axis `kept` alone.
    fn any_layer(&mut self, x: TensorId, kept: usize) -> Built {
        let shape = self.shape(x);
        let axis = (kept + self.random.usize(1..shape.len())) % shape.len();
        match self.random.u8(..9) {
            0 => {
                let (other, axis) = (self.activation(x), self.pick(&[axis, kept]));
                self.build().apply(Concat { axis }, &[x, other])
            }
            1 if shape.size(axis).low() > 1 => {
                let step = self.random.usize(1..=2);
                self.build().slice(
                    x,
                    axis,
                    AxisSlice { start: 1, step: step as isize, len: (shape[axis] - 1).div_ceil(step) },
                )
            }
            2 => {
                let margins = (0..shape.len())
                    .map(|own| if own == axis { (self.random.usize(..3), 1) } else { (0, 0) })
                    .collect();
                let value = self.number(0.5);
                self.build().apply(Pad { margins }, &[x, value])
            }
            3 => {
                let kind = self.pick(&[ReduceKind::Mean, ReduceKind::Max]);
                let summary = self.build().apply(Reduce { kind, axes: vec![axis] }, &[x])?;
                self.build().apply(Function::Sub, &[x, summary])
            }
            4 => {
                let flat = self.build().reshape(x, shape.flattened())?;
                let changed = self.activation(flat);
                self.build().reshape(changed, shape)
            }
            5 => {
                let order = self.permutation(shape.len());
                let turned = self.build().apply(View::Transpose(order.clone()), &[x])?;
                let changed = self.activation(turned);
                self.build().apply(View::Transpose(order.inverse()), &[changed])
            }
            6 => {
                let ends = self.build().constant(Data::vector(vec![-1i64]));
                let last = self.build().apply(Gather { axis }, &[x, ends])?;
                self.build().apply(Function::Mul, &[x, last])
            }
            _ => {
                let changed = self.activation(x);
                self.build().apply(Function::Add, &[x, changed])
            }
        }
    }

    /// The slices along an axis that flags from the caller choose, so that their number depends on data.
    fn selected(&mut self, x: TensorId, axis: usize) -> Built {
        let flags =
            self.graph.add_input("flags", TensorType::new(DType::Bool, self.shape(x).select([axis])))?;
        let request =
            Request::new(OpName::onnx("Compress"), [x, flags]).with("axis", ops::Attribute::Int(axis as i64));
        Ok(Registry::default().build(&mut self.build(), &request)?[0])
    }
}

fn network(random: Rng) -> Result<Draft, Error> {
    let mut draft = Draft::new(random);
    let mut axis =
        |key: u64, low: usize, most: usize| match (draft.random.usize(1..=low), draft.random.u8(..4)) {
            (_, 0) if key != 1 => Extent::from(most / 2),
            (low, _) => length(key, low, draft.random.usize(low + 1..=most)),
        };
    let [batch, height, width] = [axis(0, 1, 3), axis(1, 9, 40), axis(2, 9, 20)];
    let (is_image, channels) = (draft.random.bool(), Extent::from(draft.awkward(17)));
    let shape = if is_image {
        Shape::from_iter([batch, channels, height, width])
    } else {
        Shape::from_iter([batch, height, channels])
    };
    let mut x = draft.graph.add_input("x", TensorType::new(DType::F32, shape))?;
    for _ in 0..draft.random.usize(1..=6) {
        x = match (draft.random.bool(), is_image) {
            _ if draft.shape(x).element_count() > 60_000 => break,
            (true, true) => draft.image_layer(x)?,
            (true, false) => draft.sequence_layer(x)?,
            (false, _) => draft.any_layer(x, if is_image { 1 } else { 2 })?,
        };
    }
    draft.graph.add_output("y", x)?;
    Ok(draft)
}

fn check(mut draft: Draft) {
    let has_budget = draft.random.bool();
    check_plans(&draft.graph, &[], &mut draft.random, |graph, options, random| match has_budget {
        true => budgets::plan_within_a_random_budget(graph, options, random),
        false => Plan::new(graph.clone(), options, &mut Default::default()),
    });
}

#[test]
fn one_plan_serves_every_size() {
    seeds(80).for_each(|random| check(network(random).unwrap()));
}

#[test]
fn gradients_follow_the_sizes() {
    for random in seeds(30) {
        let mut draft = network(random).unwrap();
        transforms::expose_gradients(&mut draft.graph)
            .unwrap_or_else(|error| panic!("{error}\n{}", draft.graph));
        check(draft);
    }
}

#[test]
fn lengths_may_depend_on_data() {
    for random in seeds(30) {
        let mut draft = network(random).unwrap();
        let y = draft.graph.outputs()[0].tensor;
        let axis = draft.random.usize(..draft.shape(y).len());
        let picked = draft.selected(y, axis).unwrap();
        let changed = draft.activation(picked);
        let joined = draft.build().apply(Concat { axis }, &[changed, y, picked]).unwrap();
        let total =
            draft.build().apply(Reduce { kind: ReduceKind::Sum, axes: vec![axis] }, &[changed]).unwrap();
        draft.graph.add_output("joined", joined).and(draft.graph.add_output("total", total)).unwrap();
        check(draft);
    }
}
