//! Types other than `f32`: narrow weights, half precision throughout, and integers.

use fastrand::Rng;
use host_backend::{Options, Plan};
use ir_core::{DType, Data, Permutation, Shape, TensorId, TensorType};
use kernels::Machine;
use ops::Function::{self, *};
use ops::{Conv, Gather, MatMul, Norm, Scalar, Softmax, View};

use crate::generate::Draft;
use crate::kernels::each;
use crate::seeds;

const NARROW: [DType; 4] = [DType::F16, DType::BF16, DType::U8, DType::I8];

/// Floats below one, or integers of any size.
fn constant(d: &mut Draft, dtype: DType, shape: &[usize]) -> TensorId {
    let element = || match dtype.is_float() {
        true => Scalar::Float(d.random.f64() - 0.5),
        false => Scalar::from(d.random.i64(..) >> d.random.u32(..64)),
    };
    let value = Data::from_scalars(TensorType::new(dtype, shape), std::iter::repeat_with(element)).unwrap();
    d.graph.add_constant("w", value)
}

/// Narrow weights as `f32`. Integers get a zero point and a scale, each whole or along `axis`.
fn widened(d: &mut Draft, dtype: DType, shape: &[usize], axis: usize) -> TensorId {
    let stored = constant(d, dtype, shape);
    let mut weights = d.op(Cast(DType::F32), &[stored]);
    for function in [Sub, Mul].into_iter().filter(|_| dtype.is_integer()) {
        let len = d.pick(&[1, shape[axis]]);
        let along: Shape = (axis..shape.len()).map(|other| if other == axis { len } else { 1 }).collect();
        let parameter = d.weight(&along);
        weights = d.op(function, &[weights, parameter]);
    }
    weights
}

#[test]
fn products_with_narrow_weights() {
    each(100, "matmul", |d| {
        let ([rows, depth, columns], dtype) = ([33, 130, 65].map(|most| d.awkward(most)), d.pick(&NARROW));
        let (x, axis) = (d.operand(&[rows, depth], false), d.random.usize(..2));
        let mut weights = widened(d, dtype, &[depth, columns], axis);
        if d.random.bool() {
            let stored = widened(d, dtype, &[columns, depth], axis);
            weights = d.op(View::Transpose(Permutation::reversal(2)), &[stored]);
        }
        d.op(MatMul, &[x, weights])
    });
    each(100, "conv", |d| {
        let (len, dtype, is_transposed) = (d.awkward(13) + 9, d.pick(&NARROW), d.random.u8(..4) == 0);
        let [groups, inputs, outputs] = d.pick(&[[1, 9, 17], [2, 3, 8], [19, 1, 1], [5, 1, 2]]);
        let (window, x) = (d.window(len), d.operand(&[1, groups * inputs, len], false));
        let [a, b] = if is_transposed { [groups * inputs, outputs] } else { [groups * outputs, inputs] };
        let axis = d.random.usize(..2);
        let weights = widened(d, dtype, &[a, b, window.size], axis);
        d.op(
            Conv { windows: vec![window], groups, transposed: is_transposed.then(|| [0].into()) },
            &[x, weights],
        )
    });
}

#[test]
fn a_narrow_table_that_is_also_a_product_s_weights_is_never_widened_whole() {
    for (dtype, rows) in NARROW.into_iter().flat_map(|dtype| [(dtype, 1), (dtype, 12)]) {
        let mut d = Draft::new(Rng::with_seed(0));
        let (table, ids) = (widened(&mut d, dtype, &[2048, 64], 0), d.typed_input(DType::I64, &[rows]));
        let found = d.op(Gather { axis: 0 }, &[table, ids]);
        let turned = d.op(View::Transpose(Permutation::reversal(2)), &[table]);
        let scores = d.op(MatMul, &[found, turned]);
        let mut graph = d.graph.clone();
        graph.add_output("y", scores).unwrap();
        transforms::simplify(&mut graph).unwrap();
        let plan = Plan::new(graph, &Options::new(Machine::detect()), &mut Default::default()).unwrap();
        let (table_bytes, parameter_bytes) = (2048 * 64 * dtype.size(), 4 * 2048 * 4);
        assert!(
            plan.weight_bytes() <= 2 * table_bytes + parameter_bytes,
            "{} for {dtype}",
            plan.weight_bytes()
        );
        assert!(plan.arena_bytes() < 2048 * 64 * 2, "{} for {dtype}", plan.arena_bytes());
        d.check(&[scores]);
    }
}

#[test]
fn half_precision_models_have_no_reference_step() {
    for random in seeds(20) {
        let mut d = Draft::new(random);
        let (dtype, rows, width) = (d.pick(&NARROW[..2]), d.awkward(17), d.awkward(130) + 4);
        let (x, weights) = (d.typed_input(dtype, &[rows, width]), constant(&mut d, dtype, &[width, width]));
        let normalised = d.op(Norm { axis: 1, centred: true, epsilon: 0.1.into() }, &[x]);
        let product = d.op(MatMul, &[normalised, weights]);
        let sum = d.op(Add, &[product, x]);
        let turned = d.op(View::Transpose(Permutation::reversal(2)), &[sum]);
        let outputs = [d.op(Softmax { axis: 0, log: false }, &[turned]), d.op(Floor, &[x]), sum];
        assert!(!d.check(&outputs).contains(&"reference"));
    }
}

#[test]
fn a_value_that_one_reader_sees_rounded_is_so_for_all() {
    for dtype in &NARROW[..2] {
        let mut d = Draft::new(Rng::with_seed(0));
        let x = d.typed_input(*dtype, &[64, 64]);
        let factor = Data::from_scalars(TensorType::new(*dtype, []), [Scalar::Float(997.0)]).unwrap();
        let factor = d.graph.add_constant("factor", factor);
        let large = d.op(Mul, &[x, factor]);
        let flat = d.op(View::Reshape([4096].into()), &[large]);
        let floor = d.op(Floor, &[flat]);
        let floor = d.op(View::Reshape([64, 64].into()), &[floor]);
        let fraction = d.op(Sub, &[large, floor]);
        let sign = d.op(Sign, &[fraction]);
        d.check(&[sign]);
    }
}

#[test]
fn integer_arithmetic_and_casts_are_exact_and_tuned() {
    const TYPES: [DType; 7] =
        [DType::U8, DType::I8, DType::U16, DType::I16, DType::I32, DType::U32, DType::I64];
    for random in seeds(200) {
        let mut d = Draft::new(random);
        let (mut dtype, shape) = (d.pick(&TYPES), [d.awkward(3), d.awkward(33)]);
        let mut x = d.typed_input(dtype, &shape);
        for _ in 0..d.random.usize(1..6) {
            let (own, next) = (d.thinned(&shape), d.pick(&TYPES));
            let other = constant(&mut d, dtype, &own);
            let function: Function = d.pick(&[Add, Sub, Mul, Max, Neg, Abs, Div, Mod, Rem, Less, Cast(next)]);
            x = match function {
                Neg | Abs | Cast(_) => d.op(function, &[x]),
                Div | Mod | Rem => {
                    let divisor = d.pick(&[3i64, 100, if dtype == DType::U32 { 1 } else { -7 }]);
                    let divisor = Data::from_scalars(TensorType::new(dtype, []), [divisor.into()]).unwrap();
                    let divisor = d.graph.add_constant("n", divisor);
                    d.op(function, &[x, divisor])
                }
                Less => {
                    let is_less = d.op(Less, &[x, other]);
                    d.op(Select, &[is_less, other, x])
                }
                _ => d.op(function, &[x, other]),
            };
            dtype = d.graph[x].dtype();
        }
        let outputs = [d.op(Cast(DType::F32), &[x]), d.op(Cast(DType::I16), &[x])];
        assert!(!d.check(&outputs).contains(&"reference"));
    }
}
