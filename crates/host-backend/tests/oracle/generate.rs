//! The pieces that random graphs are made of.

use fastrand::Rng;
use ir_core::{AxisSlice, DType, Data, Permutation, Shape, TensorId, TensorType};
use ops::{Builder, Function, Graph, Op, Scalar, View, Window};
use transforms::State;

pub(crate) fn values(ty: &TensorType, random: &mut Rng) -> Data {
    let element =
        || if ty.dtype.is_float() { Scalar::Float(2.0 * random.f64() - 1.0) } else { random.bool().into() };
    Data::from_scalars(ty.clone(), std::iter::repeat_with(element)).unwrap()
}

pub(crate) struct Draft {
    pub(crate) graph: Graph,
    pub(crate) random: Rng,
}

impl Draft {
    pub(crate) fn new(random: Rng) -> Self {
        Self { graph: Graph::new(format!("seed {}", random.get_seed())), random }
    }

    pub(crate) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    /// Lengths around those of vectors and tiles.
    pub(crate) fn awkward(&mut self, most: usize) -> usize {
        let lens = [1, 2, 3, 5, 6, 7, 8, 9, 13, 15, 16, 17, 24, 31, 33, 47, 65, 130];
        self.pick(&lens[..lens.partition_point(|&len| len <= most)])
    }

    pub(crate) fn shape(&self, tensor: TensorId) -> Shape {
        self.graph[tensor].shape().clone()
    }

    pub(crate) fn op(&mut self, op: impl Into<Op>, inputs: &[TensorId]) -> TensorId {
        let op = Builder::new(&mut self.graph).insert(op, inputs).unwrap();
        self.graph[op].outputs()[0]
    }

    pub(crate) fn typed_input(&mut self, dtype: DType, shape: &[usize]) -> TensorId {
        self.graph.add_input("x", TensorType::new(dtype, shape)).unwrap()
    }

    pub(crate) fn weight(&mut self, shape: &[usize]) -> TensorId {
        let value = values(&TensorType::new(DType::F32, shape), &mut self.random);
        // Mapped weights are rarely aligned.
        let shifted = Data::vector([&[0], value.bytes()].concat()).flat_slice(1..1 + value.bytes().len());
        self.graph.add_constant("w", shifted.unwrap().reinterpreted(value.ty().clone()).unwrap())
    }

    pub(crate) fn number(&mut self, value: f32) -> TensorId {
        self.graph.add_constant("n", Data::scalar(value))
    }

    pub(crate) fn permutation(&mut self, rank: usize) -> Permutation {
        let mut axes: Vec<_> = (0..rank).collect();
        self.random.shuffle(&mut axes);
        Permutation::new(axes).unwrap()
    }

    /// An input or a weight, often seen through a transpose or a stepped slice.
    pub(crate) fn operand(&mut self, shape: &[usize], is_weight: bool) -> TensorId {
        let source = |draft: &mut Self, shape: &[usize]| {
            if is_weight { draft.weight(shape) } else { draft.typed_input(DType::F32, shape) }
        };
        match self.random.u8(..4) {
            0 => {
                let permutation = self.permutation(shape.len());
                let stored = source(self, &permutation.inverse().apply::<_, Shape>(shape).unwrap());
                self.op(View::Transpose(permutation), &[stored])
            }
            1 if !shape.is_empty() => {
                let (axis, step, mut longer) =
                    (self.random.usize(..shape.len()), self.pick(&[1, 2, -1]), Shape::from(shape));
                longer[axis] = 2 * shape[axis] + 1;
                let slice =
                    AxisSlice { start: if step < 0 { shape[axis] } else { 1 }, step, len: shape[axis] };
                let stored = source(self, &longer);
                self.op(View::slice(&longer, [(axis, slice)]).unwrap(), &[stored])
            }
            _ => source(self, shape),
        }
    }

    /// A shape that broadcasts to this one.
    pub(crate) fn thinned(&mut self, shape: &[usize]) -> Shape {
        shape[self.random.usize(..=shape.len())..]
            .iter()
            .map(|&len| if self.random.bool() { 1 } else { len })
            .collect()
    }

    pub(crate) fn window(&mut self, len: usize) -> Window {
        let size = self.pick(&[1, 1, 2, 3, 3, 3, 5]);
        let (stride, dilation) = (self.pick(&[1, 1, 2, 3]), self.pick(&[1, 1, 1, 2]));
        let window = Window {
            size,
            stride,
            dilation,
            before: self.random.usize(..size),
            after: self.random.usize(..size),
            slack: 0,
        };
        if window.extent() <= len { window } else { Window::new(1) }
    }

    /// What models put after a linear op whose channels are along `axis`, and some things that they do not.
    pub(crate) fn epilogue(&mut self, mut x: TensorId, axis: usize) -> TensorId {
        let shape = self.shape(x);
        let channels: Shape =
            (axis..shape.len()).map(|other| if other == axis { shape[axis] } else { 1 }).collect();
        for function in [Function::Mul, Function::Add] {
            if self.random.bool() {
                let vector = self.weight(&channels);
                x = self.op(function, &[x, vector]);
            }
        }
        for _ in 0..self.random.usize(..3) {
            x = match self.random.u8(..4) {
                0 => {
                    let residual = self.operand(&shape, false);
                    self.op(Function::Add, &[residual, x])
                }
                1 => {
                    let (thin, function) =
                        (self.thinned(&shape), self.pick(&[Function::Sub, Function::Mul, Function::Max]));
                    let other = self.operand(&thin, false);
                    self.op(function, &[other, x])
                }
                _ => self.activation(x),
            };
        }
        x
    }

    pub(crate) fn activation(&mut self, x: TensorId) -> TensorId {
        use Function::*;
        match self.pick(&[Relu, Relu, Clip, Mul, Select, Gelu, GeluTanh, Tanh, Erf, Neg, Abs, Sin, Atan]) {
            Clip => {
                let (low, high) = (self.number(-0.25), self.number(0.5));
                self.op(Clip, &[x, low, high])
            }
            Mul => {
                let gate = self.op(Sigmoid, &[x]);
                self.op(Mul, &[x, gate])
            }
            Select => {
                let (zero, slope) = (self.number(0.0), self.number(0.1));
                let (negative, scaled) = (self.op(Less, &[x, zero]), self.op(Mul, &[x, slope]));
                self.op(Select, &[negative, scaled, x])
            }
            function => self.op(function, &[x]),
        }
    }

    pub(crate) fn check(mut self, outputs: &[TensorId]) -> Vec<&'static str> {
        outputs
            .iter()
            .enumerate()
            .for_each(|(index, &output)| self.graph.add_output(format!("y{index}"), output).unwrap());
        let mut states: Vec<State> = Vec::new();
        for output in self.graph.outputs() {
            let is_free = |input: &&TensorId| states.iter().all(|state| state.input != **input);
            let fitting = self
                .graph
                .inputs()
                .iter()
                .filter(is_free)
                .find(|&&input| self.graph[input].ty() == self.graph[output.tensor].ty());
            states
                .extend(fitting.filter(|_| self.random.bool()).map(|&input| State::new(&output.name, input)));
        }
        crate::check(&self.graph, &states, &mut self.random)
    }
}
