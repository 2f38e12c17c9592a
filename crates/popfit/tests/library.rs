//! The library, as a program that embeds it would use it.

use ops::{
    Builder, Concat, Custom, Evaluator, Function, Gather, Ir, OpName, Operator, Registry, Signature, array,
    array_mut,
};
use popfit::{Compiled, DType, Data, Error, Model, Options, TensorType};

const DIGITS: &[u8] = include_bytes!("../../../examples/digits/model.onnx");

fn digits(options: Options) -> Compiled {
    Model::from_bytes(DIGITS).unwrap().compile(&options.dim("batch", 1)).unwrap()
}

/// Pixels from a row of eight, repeated, with its top and bottom rows replaced.
fn drawing(ends: &str, middle: &str) -> Vec<f32> {
    [ends, &middle.repeat(6), ends]
        .concat()
        .chars()
        .map(|pixel| if pixel == '#' { 16.0 } else { 0.0 })
        .collect()
}

fn zero() -> Vec<f32> {
    drawing("...##...", "..#..#..")
}

fn one() -> Vec<f32> {
    drawing("...##...", "...##...")
}

#[test]
fn instances_on_several_threads_share_one_model() {
    fn is_send_and_sync<T: Send + Sync>(value: T) -> T {
        value
    }
    let compiled = is_send_and_sync(digits(Options::default()));
    std::thread::scope(|scope| {
        for (pixels, digit) in [(zero(), 0), (one(), 1)] {
            let mut instance = compiled.instance().unwrap();
            scope.spawn(move || {
                for _ in 0..100 {
                    instance.set_input("pixels", &pixels).unwrap();
                    instance.run().unwrap();
                    assert_eq!(instance.output::<i64>("digit").unwrap(), [digit]);
                }
            });
        }
    });
}

#[test]
fn a_caller_may_supply_the_arena() {
    let compiled = digits(Options::default());
    let (needed, mut words) = (compiled.arena_bytes(), vec![u64::MAX; compiled.arena_bytes() / 8 + 2]);
    let memory: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
    for unfit in [0..needed - 1, 1..needed + 1] {
        assert!(
            compiled
                .instance_in(&mut memory[unfit])
                .unwrap_err()
                .to_string()
                .contains(&format!("needs {needed} bytes"))
        );
    }
    let mut instance = compiled.instance_in(&mut memory[..needed]).unwrap();
    instance.input_mut::<f32>("pixels").unwrap().as_slice_mut().unwrap().copy_from_slice(&one());
    instance.run().unwrap();
    assert_eq!(instance.output::<i64>("digit").unwrap(), [1]);
    drop(instance);
    assert!(memory[needed..].iter().all(|&byte| byte == 0xff));
}

#[test]
fn used_up_inputs_and_stale_outputs_are_errors() {
    let mut instance = digits(Options::default()).instance().unwrap();
    assert!(matches!(instance.run(), Err(Error::InputNotSet(name)) if name == "pixels"));
    assert!(matches!(instance.output::<i64>("digit"), Err(Error::NoOutputs)));
    instance.set_input("pixels", &one()).unwrap();
    instance.run().unwrap();
    assert!(matches!(instance.run(), Err(Error::InputNotSet(_))));
    instance.set_input("pixels", &zero()).unwrap();
    assert!(matches!(instance.output::<i64>("digit"), Err(Error::NoOutputs)));
}

#[test]
fn a_kept_input_lasts() {
    let compiled = digits(Options::default().keep("pixels"));
    assert_eq!(compiled.outputs().map(|(name, _)| name).collect::<Vec<_>>(), ["probabilities", "digit"]);
    let mut instance = compiled.instance().unwrap();
    instance.set_input("pixels", &zero()).unwrap();
    for _ in 0..2 {
        instance.run().unwrap();
        assert_eq!(instance.output::<i64>("digit").unwrap(), [0]);
    }
    assert_eq!(instance.input_mut::<f32>("pixels").unwrap().as_slice(), Some(&zero()[..]));
}

#[test]
fn wrong_names_and_types_are_named() {
    let mut instance = digits(Options::default()).instance().unwrap();
    let message = |result: Result<(), Error>| result.unwrap_err().to_string();
    assert_eq!(
        message(instance.set_input("image", &one())),
        "the model has no input \"image\"; it has [\"pixels\"]"
    );
    assert_eq!(
        message(instance.set_input("pixels", &[0f32; 3])),
        "\"pixels\" is f32[1,8,8], not 3 elements of f32"
    );
    assert_eq!(message(instance.input_mut::<i32>("pixels").map(drop)), "\"pixels\" is f32[1,8,8], not i32");
}

#[test]
fn an_input_inside_a_concatenation_is_filled_through_its_strides() {
    let mut ir = Ir::new("cache");
    let graph = ir.main_mut();
    let parts = [("past", 3), ("new", 1)]
        .map(|(name, len)| graph.add_input(name, TensorType::new(DType::I32, [2, len])).unwrap());
    let present = Builder::new(graph).apply(Concat { axis: 1 }, &parts).unwrap();
    graph.add_output("present", present).unwrap();
    let mut instance = Model::from_ir(ir).compile(&Options::default()).unwrap().instance().unwrap();
    let mut past = instance.input_mut::<i32>("past").unwrap();
    assert_eq!(past.strides(), [4, 1]);
    past.iter_mut().zip(1..).for_each(|(element, value)| *element = value);
    instance.set_input("new", &[-1, -2]).unwrap();
    instance.run().unwrap();
    assert_eq!(instance.output::<i32>("present").unwrap(), [1, 2, 3, -1, 4, 5, 6, -2]);
}

#[test]
fn a_bad_index_names_its_node_and_the_instance_recovers() {
    let mut ir = Ir::new("lookup");
    let graph = ir.main_mut();
    let index = graph.add_input("index", TensorType::new(DType::I64, [])).unwrap();
    let table = graph.add_constant("table", Data::vector(vec![5f32, 6.0]));
    let found = Builder::new(graph).with_label("embed").apply(Gather { axis: 0 }, &[table, index]).unwrap();
    graph.add_output("found", found).unwrap();
    let mut instance = Model::from_ir(ir).compile(&Options::default()).unwrap().instance().unwrap();
    instance.set_input("index", &[2i64]).unwrap();
    assert_eq!(
        instance.run().unwrap_err().to_string(),
        "Gather node \"embed\": index 2 is out of range for an axis of length 2"
    );
    instance.set_input("index", &[-1i64]).unwrap();
    instance.run().unwrap();
    assert_eq!(instance.output::<f32>("found").unwrap(), [6.0]);
}

/// `max(x, 0)`, as an op of another crate.
#[derive(Debug)]
struct Ramp;

impl Operator for Ramp {
    fn name(&self) -> &str {
        "Ramp"
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, ops::Error> {
        Function::Relu.infer(inputs)
    }

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, ops::Error> {
        let len = signature.outputs()[0].shape.element_count();
        Ok(Evaluator::new(signature, move |io| {
            array_mut::<f32, _>(io.outputs[0], len)?
                .zip_mut_with(&array::<f32, _>(io.inputs[0], len)?, |y, x| *y = x.max(0.0));
            Ok(())
        }))
    }
}

#[test]
fn a_registered_op_is_imported_and_run() {
    let mut file = DIGITS.to_vec();
    let name = file.windows(4).position(|bytes| bytes == b"Relu").unwrap();
    file[name..name + 4].copy_from_slice(b"Ramp");
    let (model, options) = (Model::from_bytes(file).unwrap(), Options::default().dim("batch", 1));
    assert!(model.compile(&options).unwrap_err().to_string().ends_with("Ramp (opset 17)"));

    let mut registry = Registry::default();
    registry.register(OpName::new("", "Ramp", 1), |builder, node| {
        builder.apply_all(Custom::new(Ramp), &node.inputs()?)
    });
    let compiled = model.compile(&options.registry(registry)).unwrap();
    assert!(compiled.explain().steps.iter().any(|step| step.op == "Ramp"));
    let mut instance = compiled.instance().unwrap();
    instance.set_input("pixels", &zero()).unwrap();
    instance.run().unwrap();
    assert_eq!(instance.output::<i64>("digit").unwrap(), [0]);
}
