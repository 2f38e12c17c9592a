//! Each pass, on small graphs written as text and held against the interpreter.

mod autodiff;
mod autodiff_layers;
mod builder;
mod data_parallel;
mod devices;
mod fit;
mod simplify;
mod storage;

use std::collections::HashMap;

use fastrand::Rng;
use ir_core::{DType, Data, Shape, TensorId, TensorType};
use ops::{Attribute, Builder, Ir, OpName, Registry, Request, Scalar};

fn random(ty: &TensorType, random: &mut Rng) -> Data {
    let element =
        || if ty.dtype.is_float() { Scalar::Float(4.0 * random.f64() - 2.0) } else { random.bool().into() };
    Data::from_scalars(ty.clone(), std::iter::repeat_with(element)).unwrap()
}

/// Builds a graph from statements such as `x = input 2,3; t = Transpose x perm=1,0; y = Mul t 0.5`.
///
/// Besides ONNX's ops there are `input`, `mask`, `weight` and `parameter`. `[2,-1]` is a constant list, and
/// tensors whose names start with `y` are the outputs.
fn parse(text: &str) -> Ir {
    parse_as(DType::F32, text)
}

fn parse_as(float: DType, text: &str) -> Ir {
    let (mut ir, registry, mut seeded) = (Ir::new("test"), Registry::default(), Rng::with_seed(0));
    let graph = ir.main_mut();
    let mut names: HashMap<&str, TensorId> = HashMap::new();
    let list =
        |text: &str| text.split_terminator(',').map(|number| number.parse().unwrap()).collect::<Vec<i64>>();
    for statement in text.split([';', '\n']).filter(|statement| !statement.trim().is_empty()) {
        let words: Vec<_> = statement.split_whitespace().collect();
        let ty = |dtype| {
            TensorType::new(dtype, list(words[3]).into_iter().map(|len| len as usize).collect::<Shape>())
        };
        let tensor = match words[2] {
            "input" => graph.add_input(words[0], ty(float)).unwrap(),
            "mask" => graph.add_input(words[0], ty(DType::Bool)).unwrap(),
            "weight" => graph.add_constant(words[0], random(&ty(float), &mut seeded)),
            "parameter" => graph.add_parameter(words[0], random(&ty(float), &mut seeded)),
            op => {
                let (attributes, inputs): (Vec<&str>, Vec<_>) =
                    words[3..].iter().partition(|word| word.contains('='));
                let inputs = inputs.into_iter().map(|word| match word.strip_prefix('[') {
                    Some(rest) => graph.add_constant("", Data::vector(list(rest.trim_end_matches(']')))),
                    None => names.get(word).copied().unwrap_or_else(|| {
                        let number = Scalar::Float(word.parse().unwrap());
                        graph.add_constant(
                            "",
                            Data::from_scalars(TensorType::new(float, []), [number]).unwrap(),
                        )
                    }),
                });
                let mut request = Request::new(OpName::onnx(op), inputs.collect::<Vec<_>>());
                for (name, value) in attributes.iter().filter_map(|word| word.split_once('=')) {
                    request = request.with(
                        name,
                        match value.parse() {
                            Ok(number) => Attribute::Int(number),
                            Err(_) if value.starts_with(char::is_alphabetic) => Attribute::Text(value.into()),
                            Err(_) => Attribute::Ints(list(value)),
                        },
                    );
                }
                let result = registry
                    .build(&mut Builder::new(graph), &request)
                    .unwrap_or_else(|error| panic!("{statement}: {error}"))[0];
                if op != "Identity" {
                    graph.rename_tensor(result, words[0]).unwrap();
                }
                result
            }
        };
        names.insert(words[0], tensor);
        if words[0].starts_with('y') {
            graph.add_output(words[0], tensor).unwrap();
        }
    }
    ir
}

/// Checks that a pass left a sound graph with the same values.
#[track_caller]
fn assert_same_values(before: &Ir, after: &Ir) {
    ops::verify(after).unwrap();
    let mut seeded = Rng::with_seed(1);
    let inputs: Vec<_> =
        before.main().inputs().iter().map(|&input| random(before.main()[input].ty(), &mut seeded)).collect();
    for (old, new) in
        ops::evaluate(before, &inputs).unwrap().iter().zip(&ops::evaluate(after, &inputs).unwrap())
    {
        assert_eq!(old.ty(), new.ty());
        for (old, new) in old.scalars().map(Scalar::to_f64).zip(new.scalars().map(Scalar::to_f64)) {
            assert!(
                old == new || (old - new).abs() <= 1e-4 * (1.0 + old.abs()) || (old.is_nan() && new.is_nan()),
                "{old} became {new} in\n{after}"
            );
        }
    }
}

fn op_names(ir: &Ir) -> String {
    ir.main().topological_order().iter().map(|&op| ir.main()[op].op().name()).collect::<Vec<_>>().join(" ")
}
