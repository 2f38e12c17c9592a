//! A run or a step of training allocates nothing on any thread, and every run is right.

use std::alloc::System;

use ir_core::TensorId;
use ops::Attribute::{Int, Ints, Text};
use ops::{Attribute, Builder, Ir, OpName, Registry, Request, Scalar};
use popfit::{DType, Data, Loss, Model, Optimizer, Options, SimdLevel, TensorType, Training};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn wavy(ty: &TensorType, phase: usize) -> Data {
    let element = |index: usize| {
        if ty.dtype.is_float() {
            Scalar::Float((index as f64).sin() / 4.0)
        } else {
            Scalar::Int(index as i128 % 3)
        }
    };
    Data::from_scalars(ty.clone(), (phase..).map(element)).unwrap()
}

/// Every kernel, large enough to be shared between threads, and every plain evaluation, some at a high rank.
fn model() -> Model {
    let (mut ir, registry) = (Ir::new("test"), Registry::default());
    let graph = ir.main_mut();
    let image = graph.add_input("image", TensorType::new(DType::F32, [1, 16, 32, 32])).unwrap();
    let ids = graph.add_input("ids", TensorType::new(DType::I64, [1])).unwrap();
    let doubles = graph.add_input("doubles", TensorType::new(DType::F64, [2, 1, 2, 1, 2, 3, 3])).unwrap();
    let mut weight =
        |dtype, shape: &[usize]| graph.add_constant("w", wavy(&TensorType::new(dtype, shape), 0));
    let [dense, depthwise, growing, matrix, scale] =
        [&[32, 16, 3, 3][..], &[32, 1, 3, 3], &[32, 8, 2, 2], &[256, 256], &[256]]
            .map(|shape| weight(DType::F32, shape));
    let double_kernel = weight(DType::F64, &[2, 2, 2, 2]);
    let [rows, planes] =
        [vec![32i64, 256], vec![4, 2, 3, 3]].map(|shape| graph.add_constant("shape", Data::vector(shape)));
    let [scales, region, two] = [
        Data::vector(vec![1f32, 1.0, 2.0, 1.5]),
        Data::new([1, 4], vec![0f64, 0.0, 2.0, 1.5]).unwrap(),
        Data::scalar(2i64),
    ]
    .map(|value| graph.add_constant("c", value));
    let mut op = |name: &str, inputs: &[TensorId], attributes: &[(&str, Attribute)]| {
        let name = if name.starts_with("Dynamic") {
            OpName::new("ai.graphcore", name, 1)
        } else {
            OpName::onnx(name)
        };
        let request =
            attributes.iter().fold(Request::new(name, inputs.to_vec()), |request, (name, value)| {
                request.with(*name, value.clone())
            });
        registry.build(&mut Builder::new(graph), &request).unwrap()[0]
    };
    let (same, halving) =
        (("pads", Ints(vec![1; 4])), [("kernel_shape", Ints(vec![2, 2])), ("strides", Ints(vec![2, 2]))]);

    let x = op("Conv", &[image, dense], std::slice::from_ref(&same));
    let x = op("Conv", &[x, depthwise], &[same, ("group", Int(32))]);
    let x = op("MaxPool", &[x], &halving);
    let x = op("ConvTranspose", &[x, growing], &halving);
    let x = op("Reshape", &[x, rows], &[]);
    let x = op("MatMul", &[x, matrix], &[]);
    let x = op("Concat", &[x, x], &[("axis", Int(0))]);
    let x = op("DynamicZero", &[x, ids], &[("axes", Ints(vec![0])), ("sizes", Ints(vec![2]))]);
    let row = op("Gather", &[matrix, ids], &[]);
    let x = op("Add", &[x, row], &[]);
    let mut outputs = Vec::new();
    for (x, scale) in [(x, scale), (doubles, doubles)] {
        let x = op("LayerNormalization", &[x, scale], &[]);
        let keys = op(
            "Transpose",
            &[x],
            &[("perm", Ints(if scale == doubles { vec![0, 1, 2, 3, 4, 6, 5] } else { vec![1, 0] }))],
        );
        let scores = op("MatMul", &[x, keys], &[]);
        let weights = op("Softmax", &[scores], &[]);
        let x = op("MatMul", &[weights, x], &[]);
        let x = op("LogSoftmax", &[x], &[]);
        outputs.push(op("ReduceMean", &[x], &[]));
    }
    let x = op("MatMul", &[doubles, doubles], &[]);
    let x = op("Reshape", &[x, planes], &[]);
    let x = op("Conv", &[x, double_kernel], &[]);
    outputs.push(op("AveragePool", &[x], &halving));
    let grid = op("Resize", &[x, scales, scales], &[("mode", Text("cubic".into()))]);
    outputs.push(op("GridSample", &[grid, x], &[]));
    outputs.push(op("RoiAlign", &[x, region, ids], &[]));
    let totals = op("LogCumSumExp", &[doubles], &[("axis", Int(-1))]);
    outputs.push(op("TopK", &[totals, two], &[]));
    let found = op("ArgMax", &[totals], &[]);
    let best = op("GatherElements", &[doubles, found], &[]);
    outputs.push(op("ScatterElements", &[totals, found, best], &[("reduction", Text("add".into()))]));
    outputs
        .into_iter()
        .enumerate()
        .for_each(|(index, output)| graph.add_output(index.to_string(), output).unwrap());
    Model::from_ir(ir)
}

/// Branches and loops are among these, and every op that has no kernel.
fn run_samples() {
    let options = Options::default().threads(1);
    for sample in onnx_text::samples() {
        let compiled = Model::from_bytes(sample.encode()).unwrap().compile(&options).unwrap();
        let mut instance = compiled.instance().unwrap();
        for seed in 0..4 {
            compiled
                .inputs()
                .for_each(|(name, ty)| instance.set_input_data(name, &onnx_text::seeded(ty, seed)).unwrap());
            let counter = Region::new(ALLOCATOR);
            instance.run().unwrap();
            assert_eq!(counter.change().allocations, 0, "{}", sample.graph.name);
        }
    }
}

/// Each run has a size that no earlier one had. The kernels change their methods on the way.
fn new_sizes() {
    let text = "layers (float[batch, 16, height, width] x) => (y, found)
        <float[16, 16, 3, 3] w = {...}, float[16, 1, 5, 5] d = {...}, float[16] s = {...}, float[16, 40] m = {...}, int64[3] rows = {0, 16, -1},
         float[4] twice = {1, 1, 2, 2}, int64[1] one = {1}>
        { c = Conv<pads = [1, 1, 1, 1]>(x, w)  e = Conv<pads = [2, 2, 2, 2], group = 16>(c, d)  u = Resize<mode = \"linear\">(e, , twice)
          p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(u)  j = Concat<axis = 2>(p, x)  f = Reshape(j, rows)  t = Transpose<perm = [0, 2, 1]>(f)
          n = LayerNormalization(t, s)  k = MatMul(n, f)  a = Softmax(k)  v = MatMul(a, n)  z = MatMul(v, m)  y = CumSum(z, one)
          r = Relu(x)  found = NonZero(r) }";
    let options = Options::default().shape_range("x", [1..=2, 16..=16, 1..=20, 1..=24]);
    for threads in [1, 3] {
        let compiled = Model::from_bytes(onnx_text::parse(text).encode())
            .unwrap()
            .compile(&options.clone().threads(threads))
            .unwrap();
        let mut instance = compiled.instance().unwrap();
        for size in 0..120 {
            let x = wavy(
                &TensorType::new(DType::F32, [1 + size / 60, 16, 1 + size % 20, 1 + size * 7 % 24]),
                size,
            );
            let counter = Region::new(ALLOCATOR);
            instance.set_input_data("x", &x).and_then(|()| instance.run()).unwrap();
            assert_eq!(instance.output::<f32>("y").unwrap().len(), x.ty().shape.element_count() * 5);
            let counted = counter.change();
            assert_eq!(
                (counted.allocations, counted.reallocations),
                (0, 0),
                "{} on {threads} threads",
                x.ty()
            );
        }
    }
}

/// A convolution, a norm, attention and a matmul, forwards and backwards.
fn training_steps() {
    let text = "layers (float[8, 8, 64] x) => (y)
        <float[8, 8, 3] kernel = {...}, float[64] scale = {...}, float[512, 10] last = {...}>
        { c = Conv<pads = [1, 1]>(x, kernel)  r = Relu(c)  n = LayerNormalization(r, scale)
          t = Transpose<perm = [0, 2, 1]>(n)  s = MatMul(n, t)  p = Softmax(s)  a = MatMul(p, n)
          f = Flatten(a)  y = MatMul(f, last) }";
    let (model, x) = (
        Model::from_bytes(onnx_text::parse(text).encode()).unwrap(),
        wavy(&TensorType::new(DType::F32, [4096]), 0),
    );
    for (optimizer, batches) in [(Optimizer::adamw(), 1), (Optimizer::sgd(0.9), 2)] {
        let training = Training::new(Loss::CrossEntropy, optimizer).accumulate(batches);
        let mut trainer = model.trainer(&Options::default().threads(3), &training).unwrap();
        let counter = Region::new(ALLOCATOR);
        let losses = [0; 4].map(|_| {
            let loss = trainer.step(1e-3, |batch| {
                batch.input_mut::<i64>("labels")?.fill(3);
                batch.set_input_bytes("x", x.bytes())
            });
            loss.unwrap()
        });
        let counted = counter.change();
        assert_eq!((counted.allocations, counted.reallocations), (0, 0), "{optimizer:?}");
        assert!(losses[3] < losses[0]);
    }
}

fn main() {
    run_samples();
    training_steps();
    new_sizes();
    let model = model();
    let values = |phase| {
        let types = model.input_types(&Options::default()).unwrap();
        model
            .inputs()
            .iter()
            .zip(types)
            .map(|(input, ty)| (input.name.clone(), wavy(&ty, phase)))
            .collect::<Vec<_>>()
    };
    let runs =
        [values(1), values(2)].map(|inputs| (model.evaluate(&Options::default(), &inputs).unwrap(), inputs));
    assert_ne!(runs[0].0, runs[1].0);

    let mut passed = 0;
    for (level, threads) in
        SimdLevel::available().into_iter().flat_map(|level| [1, 3].map(|threads| (level, threads)))
    {
        let compiled = model.compile(&Options::default().simd(level).threads(threads)).unwrap();
        let mut instance = compiled.instance().unwrap();
        for (expected, inputs) in &runs {
            let counter = Region::new(ALLOCATOR);
            inputs.iter().for_each(|(name, value)| instance.set_input_data(name, value).unwrap());
            instance.run().unwrap();
            instance.output::<f32>("0").unwrap();
            let counted = counter.change();
            assert_eq!((counted.allocations, counted.reallocations), (0, 0), "{level} on {threads} threads");

            for (name, expected) in expected {
                let result = instance.output_data(name).unwrap();
                let mut pairs = result.scalars().zip(expected.scalars());
                assert!(
                    pairs.all(|(a, b)| (a.to_f64() - b.to_f64()).abs() < 1e-4),
                    "output {name} at {level} on {threads} threads"
                );
            }
            passed += 1;
        }
    }
    println!("{passed} runs were right and allocated nothing");
}
