//! Random networks on images, in floats or with a quantiser after each layer.

use fastrand::Rng;
use ir_core::{DType, Data, Permutation, Scalar, TensorId, TensorType};
use ops::Function::{Add, Dequantise, Mul, Quantise, Relu, Sigmoid, Sub};
use ops::{
    Builder, Concat, Conv, Graph, MatMul, Op, Pool, PoolKind, Reduce, ReduceKind, Softmax, View, Window,
};

/// Its tensors are floats. In a quantised one, each comes straight from a dequantiser.
pub(crate) struct Network {
    graph: Graph,
    random: Rng,
    is_quantised: bool,
}

impl Network {
    pub(crate) fn new(random: Rng, is_quantised: bool) -> Self {
        Self { graph: Graph::new("network"), random, is_quantised }
    }

    pub(crate) fn values(&mut self, ty: &TensorType) -> Data {
        let element = || match ty.dtype.is_float() {
            true => Scalar::Float(2.0 * self.random.f64() - 1.0),
            false => self.random.i64(..).into(),
        };
        Data::from_scalars(ty.clone(), std::iter::repeat_with(element)).unwrap()
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn op(&mut self, op: impl Into<Op>, inputs: &[TensorId]) -> TensorId {
        Builder::new(&mut self.graph).apply(op, inputs).unwrap()
    }

    fn dtype(&mut self) -> DType {
        if self.is_quantised { self.pick(&[DType::I8, DType::I8, DType::U8]) } else { DType::F32 }
    }

    fn parameters(&mut self, dtype: DType, about: f32) -> [TensorId; 2] {
        let zero = self.random.i64(-20..20) + if dtype == DType::U8 { 128 } else { 0 };
        let zero = Data::from_scalars(TensorType::new(dtype, []), [zero.into()]).unwrap();
        [Data::scalar(about * (0.5 + self.random.f32())), zero]
            .map(|value| self.graph.add_constant("c", value))
    }

    fn widened(&mut self, stored: TensorId, about: f32) -> TensorId {
        if !self.is_quantised {
            return stored;
        }
        let [scale, zero] = self.parameters(self.graph[stored].dtype(), about);
        self.op(Dequantise, &[stored, scale, zero])
    }

    fn rounded(&mut self, x: TensorId) -> TensorId {
        if !self.is_quantised {
            return x;
        }
        let dtype = self.dtype();
        let [scale, zero] = self.parameters(dtype, 0.02);
        let steps = self.op(Quantise(dtype), &[x, scale, zero]);
        self.op(Dequantise, &[steps, scale, zero])
    }

    pub(crate) fn input(&mut self, shape: &[usize]) -> TensorId {
        let ty = TensorType::new(self.dtype(), shape);
        let stored = self.graph.add_input("x", ty).unwrap();
        self.widened(stored, 0.01)
    }

    fn weights(&mut self, shape: &[usize]) -> TensorId {
        let ty = TensorType::new(self.dtype(), shape);
        let values = self.values(&ty);
        let stored = self.graph.add_constant("w", values);
        self.widened(stored, 0.003)
    }

    fn window(&mut self, len: usize) -> Window {
        let size = self.random.usize(1..=3);
        let window = Window {
            stride: self.pick(&[1, 1, 2, 3]),
            dilation: self.pick(&[1, 1, 1, 2]),
            before: self.random.usize(..size),
            after: self.random.usize(..size),
            ..Window::new(size)
        };
        if window.extent() <= len { window } else { Window::new(1) }
    }

    pub(crate) fn conv(
        &mut self,
        x: TensorId,
        windows: [Window; 2],
        channels: usize,
        groups: usize,
    ) -> TensorId {
        let w =
            self.weights(&[channels, self.graph[x].shape()[1] / groups, windows[0].size, windows[1].size]);
        let sums = self.op(Conv { windows: windows.into(), groups, transposed: None }, &[x, w]);
        let active = if self.random.bool() { self.op(Relu, &[sums]) } else { sums };
        self.rounded(active)
    }

    /// One more, on the last of these tensors.
    pub(crate) fn layer(&mut self, tensors: &[TensorId]) -> TensorId {
        let x = tensors[tensors.len() - 1];
        let shape = self.graph[x].shape().clone();
        let alike =
            Vec::from_iter(tensors.iter().copied().filter(|&other| *self.graph[other].shape() == shape));
        let (other, axis, channels) = (self.pick(&alike), self.random.usize(1..4), self.random.usize(2..10));
        let windows = [self.window(shape[2]), self.window(shape[3])];
        let result = match self.random.u8(..14) {
            0..=2 => return self.conv(x, windows, channels, 1),
            // A layer's only weight would be folded to a float, as any single number is.
            3 | 4 => return self.conv(x, windows, (shape[1] * (1 + channels / 8)).max(2), shape[1]),
            5 => {
                let kind = self.pick(&[PoolKind::Max, PoolKind::Average, PoolKind::AverageWithPadding]);
                self.op(Pool { kind, windows: windows.into(), ceil_mode: false }, &[x])
            }
            6 | 7 => {
                let function = self.pick(&[Add, Add, Sub, Mul]);
                self.op(function, &[x, other])
            }
            8 => self.op(Concat { axis }, &[x, other]),
            9 => self.op(Sigmoid, &[x]),
            10 => self.op(Softmax { axis, log: false }, &[x]),
            11 => self.op(Reduce { kind: ReduceKind::Mean, axes: (axis..4).collect() }, &[x]),
            12 => {
                let w = self.weights(&[shape[3], channels]);
                self.op(MatMul, &[x, w])
            }
            _ if self.random.bool() => {
                self.op(View::Transpose(Permutation::sorted_by_key(4, |own| own == axis)), &[x])
            }
            _ => self.op(View::slice(&shape, [(axis, (shape[axis] / 3..shape[axis]).into())]).unwrap(), &[x]),
        };
        self.rounded(result)
    }

    /// Takes its graph, whose outputs are these tensors as they are stored.
    pub(crate) fn finish(&mut self, outputs: &[TensorId]) -> Graph {
        let mut graph = std::mem::replace(&mut self.graph, Graph::new("network"));
        for (number, &output) in outputs.iter().enumerate() {
            let stored =
                if self.is_quantised { graph[graph[output].producer().unwrap()].inputs()[0] } else { output };
            graph.add_output(format!("y{number}"), stored).unwrap();
        }
        graph.prune();
        graph
    }

    pub(crate) fn random(&mut self) -> Graph {
        let mut shape = [
            self.pick(&[1, 1, 1, 2]),
            self.random.usize(1..9),
            self.random.usize(1..12),
            self.random.usize(1..9),
        ];
        // Some are lines, as sound is.
        if let Some(long) = self.pick(&[None, None, Some(2), Some(3)]) {
            (shape[long], shape[5 - long]) = (self.random.usize(9..70), 1);
        }
        let mut tensors = vec![self.input(&shape)];
        for _ in 0..self.random.usize(1..8) {
            let next = self.layer(&tensors);
            tensors.push(next);
        }
        let outputs = [tensors[tensors.len() - 1], self.pick(&tensors)];
        let count = self.pick(&[1, 1, 2]);
        self.finish(&outputs[..count])
    }
}
