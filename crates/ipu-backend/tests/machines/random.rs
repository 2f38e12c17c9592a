//! Random graphs on random machines.

use ipu_backend::Options;
use ir_core::{AxisSlice, DType, Data, Permutation, Placement, Shape, TensorId};
use ops::{
    Attention, Concat, Conv, Dynamic, DynamicKind, Function, Gather, Mask, MatMul, Norm, Pad, Pool, PoolKind,
    Reduce, ReduceKind, Softmax, View, Window,
};

use crate::{Draft, tiny};

const MAX_ELEMENTS: usize = 1500;

fn seeds(count: u64) -> std::ops::Range<u64> {
    0..if std::env::var_os("POPFIT_LONG").is_some() { 30 * count } else { count }
}

impl Draft {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    /// Free syncs and fast starts make it worth spreading even small ops.
    fn machine(&mut self) -> Options {
        let mut options = tiny(self.pick(&[1, 2, 5, 6, 12, 17, 32]), 1 << 20);
        (options.machine.sync_cycles, options.machine.start_cycles) = (self.pick(&[0, 0, 150]), 0);
        options.machine.matrix_flops_per_cycle = self.pick(&[1, 32]);
        options.machine.exchange_bytes_per_cycle = self.pick(&[4, 64]);
        options
    }

    fn view(&mut self, x: TensorId) -> TensorId {
        let shape = self.shape(x);
        let view = match self.random.u8(..6) {
            0 | 1 => View::Transpose(Permutation::new(self.shuffled(0..shape.len())).unwrap()),
            2 | 3 if !shape.contains(&0) => {
                let mut lens = vec![shape.element_count()];
                for _ in 0..self.random.usize(..4) {
                    let divisors: Vec<_> = (1..=lens[0]).filter(|&len| lens[0].is_multiple_of(len)).collect();
                    lens.push(self.pick(&divisors));
                    lens[0] /= lens[lens.len() - 1];
                }
                View::Reshape(lens.into())
            }
            4 => View::Expand(
                [2].into_iter().chain(shape.iter().map(|&len| if len == 1 { 3 } else { len })).collect(),
            ),
            _ => View::Slice(shape.iter().map(|&len| self.slice(len)).collect()),
        };
        self.op(view, &[x])
    }

    fn shuffled(&mut self, range: std::ops::Range<usize>) -> Vec<usize> {
        let mut numbers: Vec<_> = range.collect();
        self.random.shuffle(&mut numbers);
        numbers
    }

    fn slice(&mut self, len: usize) -> AxisSlice {
        let (step, skipped): (isize, _) = (self.pick(&[1, 1, 1, 2, -1, -3]), self.random.usize(..=len / 3));
        let start = if step > 0 { skipped } else { len.saturating_sub(skipped + 1) };
        let taken = if self.random.u8(..40) == 0 { 0 } else { (len - skipped).div_ceil(step.unsigned_abs()) };
        AxisSlice { start, step, len: taken }
    }

    fn window(&mut self, len: usize) -> Window {
        let (size, dilation) = (self.random.usize(1..=3), self.pick(&[1, 1, 2]));
        let before = self.random.usize(..size);
        let after = ((size - 1) * dilation + 1).saturating_sub(len + before).max(self.random.usize(..size));
        Window { size, stride: self.pick(&[1, 1, 2]), dilation, before, after, slack: 0 }
    }

    fn sliding(&mut self, x: TensorId) -> TensorId {
        let (shape, dtype) = (self.shape(x), self.graph[x].dtype());
        let mut windows: Vec<_> = shape[2..].iter().map(|&len| self.window(len)).collect();
        let groups = self.pick(&[1, 1, shape[1], if shape[1].is_multiple_of(2) { 2 } else { 1 }]);
        let (outputs, transposed) = (self.random.usize(1..=3), self.random.u8(..4) == 0);
        if self.random.u8(..4) == 0 {
            return self.op(Pool { kind: PoolKind::AverageWithPadding, windows, ceil_mode: false }, &[x]);
        }
        let channels = if transposed { [shape[1], outputs] } else { [groups * outputs, shape[1] / groups] };
        let weights: Vec<_> = channels.into_iter().chain(windows.iter().map(|window| window.size)).collect();
        let weights = self.weight(dtype, &weights);
        windows.iter_mut().filter(|_| transposed).for_each(|window| window.after = 0);
        let transposed = transposed.then(|| windows.iter().map(|_| 0).collect());
        self.op(Conv { windows, groups, transposed }, &[x, weights])
    }

    fn dynamic(&mut self, x: TensorId, axis: usize) -> TensorId {
        let (axes, sizes) = (vec![axis], vec![self.shape(x)[axis] - 1]);
        let mut op = Dynamic { kind: DynamicKind::Slice, axes, sizes, no_overlap: false };
        let [from, to] = [(); 2].map(|()| self.input(DType::U32, &[1]));
        let part = self.op(op.clone(), &[x, from]);
        op.kind = self.pick(&[DynamicKind::Update, DynamicKind::Add]);
        self.op(op, &[x, to, part])
    }

    /// One more op, on tensors that exist already.
    fn grow(&mut self, tensors: &[TensorId]) -> TensorId {
        let oldest = self.pick(&[0, tensors.len().saturating_sub(2), tensors.len() - 1]);
        let x = self.pick(&tensors[oldest..]);
        let (shape, dtype) = (self.shape(x), self.graph[x].dtype());
        let axis = self.random.usize(..shape.len().max(1));
        let alike = |d: &Self, fits: &dyn Fn(&Shape) -> bool| -> Vec<_> {
            tensors.iter().copied().filter(|&other| fits(&d.shape(other))).collect()
        };
        match (self.random.u8(..22), &shape[..]) {
            (0, _) => self.op(Function::Tanh, &[x]),
            (1..=3, _) => {
                let other = self.pick(&alike(self, &|other| {
                    shape.broadcast(other).is_some_and(|both| both.element_count() <= MAX_ELEMENTS)
                }));
                self.op(Function::Sub, &[x, other])
            }
            (4 | 5, [_, ..]) => {
                let fits = |other: &Shape| {
                    other.len() == shape.len()
                        && (0..shape.len()).all(|own| own == axis || other[own] == shape[own])
                };
                let parts = [x, self.pick(&alike(self, &fits)), self.pick(&alike(self, &fits))];
                self.op(Concat { axis }, &parts)
            }
            (6, _) => {
                let margins = shape.iter().map(|_| (self.pick(&[0, 0, 1]), self.pick(&[0, 0, 4]))).collect();
                let value = self.weight(dtype, &[]);
                self.op(Pad { margins }, &[x, value])
            }
            (7, [_, ..]) => self.op(Softmax { axis, log: false }, &[x]),
            (8, [_, ..]) if !shape.contains(&0) => {
                let kind = self.pick(&[ReduceKind::Sum, ReduceKind::Mean, ReduceKind::Max]);
                let last = self.pick(&[axis, shape.len() - 1]);
                self.op(Reduce { kind, axes: (axis..=last).collect() }, &[x])
            }
            (9 | 10, &[.., _, depth]) => {
                let columns = self.random.usize(1..12);
                let weights = self.weight(dtype, &[columns, depth]);
                let turned = self.op(View::Transpose(Permutation::reversal(2)), &[weights]);
                self.op(MatMul, &[x, turned])
            }
            (11..=13, [_, _, _] | [_, _, _, _]) if !shape.contains(&0) => self.sliding(x),
            (14, [_, ..]) if shape[axis] > 1 => self.dynamic(x, axis),
            (15, [_, ..]) if shape[axis] > 1 => {
                let indices = match self.random.bool() {
                    true => self.input(DType::I32, &[2, 2]),
                    false => {
                        self.graph.add_constant("i", Data::vector(vec![-1i64, 0, shape[axis] as i64 / 2]))
                    }
                };
                self.op(Gather { axis }, &[x, indices])
            }
            (16, &[.., keys @ ..=24, _]) => {
                let masks = vec![Mask::Replace { when: self.random.bool(), fill: f64::NEG_INFINITY.into() }];
                let mask = self.input(DType::Bool, &[keys, keys]);
                self.op(
                    Attention { scale: 0.1.into(), masks, zeroed: ops::ZeroedRows::Hidden },
                    &[x, x, x, mask],
                )
            }
            _ => self.view(x),
        }
    }

    fn random_graph(seed: u64) -> Self {
        let mut d = Self::new(seed);
        let rank = d.pick(&[1, 2, 2, 3, 3, 4, 4]);
        let shape: Shape = (0..rank).map(|_| d.random.usize(1..=[200, 24, 9, 6][rank - 1])).collect();
        let dtype = d.pick(&[DType::F32, DType::F32, DType::F32, DType::F64]);
        let mut tensors = vec![d.weight(dtype, &shape), d.input(dtype, &shape), d.input(dtype, &shape)];
        for _ in 0..d.random.usize(1..16) {
            let new = d.grow(&tensors);
            tensors.extend(
                (d.shape(new).element_count() <= MAX_ELEMENTS && d.shape(new).len() < 7).then_some(new),
            );
        }
        let again = d.pick(&tensors);
        let unused: Vec<_> =
            tensors[3..].iter().copied().filter(|&tensor| !d.graph[tensor].is_used()).collect();
        unused.into_iter().chain([again]).for_each(|tensor| d.output(tensor));
        d
    }

    /// Blocks that keep the examples of a batch apart, mostly alike, with branches that skip some of them.
    fn random_layers(seed: u64, batch: usize) -> Self {
        let mut d = Self::new(seed);
        let (rows, width) = (d.random.usize(1..4), d.random.usize(2..10));
        let mut earlier =
            vec![d.input(DType::F32, &[batch, rows, width]), d.input(DType::F32, &[batch, 1, width])];
        let (shared, mut x) = (d.weight(DType::F32, &[width, width]), earlier[0]);
        for _ in 0..d.random.usize(2..9) {
            let weights = if d.random.u8(..4) == 0 { shared } else { d.weight(DType::F32, &[width, width]) };
            let flat = d.op(View::Reshape([batch * rows, width].into()), &[x]);
            let product = d.op(MatMul, &[flat, weights]);
            let product = d.op(View::Reshape([batch, rows, width].into()), &[product]);
            let skipped = d.pick(&earlier);
            let sum = d.op(Function::Add, &[product, skipped]);
            let normal = d.op(Norm { axis: 2, centred: false, epsilon: 0.1.into() }, &[sum]);
            let function = d.pick(&[Function::Tanh, Function::Tanh, Function::Tanh, Function::Relu]);
            x = d.op(function, &[normal]);
            earlier.push(d.pick(&[x, x, product]));
        }
        let again = d.pick(&earlier);
        [x, again].into_iter().for_each(|tensor| d.output(tensor));
        d
    }
}

#[test]
fn random_graphs_give_the_interpreter_s_values() {
    let mut merges = 0;
    for seed in seeds(400) {
        let mut d = Draft::random_graph(seed);
        let mut options = d.machine();
        options.ipus = d.pick(&[1, 1, 2, 3]);
        if d.random.u8(..4) == 0 {
            // Phases that are given are streamed even though the weights would fit.
            options.phases = true;
            for (number, op) in (0..).zip(d.graph.ops_since(0)) {
                d.graph.set_placement(op, Placement::default().with_execution_phase(number / 3)).unwrap();
            }
        }
        merges += d.check(&options).steps().iter().filter(|step| step.op.ends_with("(merge)")).count();
    }
    assert!(merges > 20, "only {merges} ops were cut along their depth");
}

#[test]
fn random_layers_give_them_when_pipelined_and_outlined() {
    let (mut functions, mut stashes) = (0, 0);
    for seed in seeds(150) {
        let micro_batches = [1, 4, 6][seed as usize % 3];
        let mut d = Draft::random_layers(seed, 12);
        let mut options = d.machine();
        (options.micro_batches, options.ipus, options.pipeline) =
            (micro_batches, d.random.usize(1..=4), d.random.u8(..4) > 0);
        if d.random.u8(..4) == 0 {
            // Stages that are given wrap round the IPUs.
            let ops = d.graph.ops_since(0);
            for (number, &op) in ops.iter().enumerate().step_by(2) {
                d.graph
                    .set_placement(
                        op,
                        Placement::default().with_pipeline_stage(3 * (4 * number / ops.len()) as u32),
                    )
                    .unwrap();
            }
        }
        let program = d.check(&options);
        functions += program.functions().len();
        stashes += program.steps().iter().filter(|step| step.op == "Stash").count();
    }
    assert!(functions > 10 && stashes > 10, "{functions} functions and {stashes} stashes");
}

#[test]
fn on_tiles_too_small_a_graph_is_right_or_refused() {
    let (mut fitted, mut refused) = (0, 0);
    for seed in seeds(150) {
        let mut d = Draft::random_graph(seed + 1_000_000);
        let mut options = tiny(d.pick(&[4, 16, 50]), d.pick(&[1024, 2048, 4096]));
        options.phases = d.random.bool();
        match d.compile(&options) {
            Err(ipu_backend::Error::DoesNotFit(overflow)) => {
                assert!(overflow.needed_bytes > options.machine.tile_bytes);
                refused += 1;
            }
            _ => {
                d.check(&options);
                fitted += 1;
            }
        }
    }
    assert!(fitted > 20 && refused > 5, "{fitted} fitted and {refused} were refused");
}
