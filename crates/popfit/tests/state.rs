//! States that last from run to run, and plans for several shapes.

use ops::{Builder, Function, Ir, Reduce, ReduceKind, Scatter};
use popfit::{Compiled, DType, Error, Instance, Model, Options, TensorType};

const CAPACITY: usize = 1000;

/// Writes `len` numbers into a cache, from `position` on, and gives the cache's total.
fn recorder(len: usize) -> Model {
    let mut ir = Ir::new("recorder");
    let graph = ir.main_mut();
    let new = graph.add_input("new", TensorType::new(DType::F32, [1, len])).unwrap();
    let position = graph.add_input("position", TensorType::new(DType::I64, [1])).unwrap();
    let past = graph.add_input("past", TensorType::new(DType::F32, [1, CAPACITY])).unwrap();
    let mut builder = Builder::new(graph);
    let magnitudes = builder.apply(Function::Abs, &[new]).unwrap();
    let present =
        builder.apply(Scatter::Rows { axis: 1, circular: false }, &[past, position, magnitudes]).unwrap();
    let total = builder.apply(Reduce { kind: ReduceKind::Sum, axes: vec![1] }, &[present]).unwrap();
    graph.add_output("total", total).unwrap();
    graph.add_output("present", present).unwrap();
    Model::from_ir(ir)
}

fn with_state(len: usize) -> Compiled {
    recorder(len).compile(&Options::default().state("present", "past")).unwrap()
}

fn record(instance: &mut Instance<'_>, position: i64, numbers: &[f32]) -> Result<f32, Error> {
    instance.set_input("new", numbers)?;
    instance.set_input("position", &[position])?;
    instance.run()?;
    Ok(instance.output::<f32>("total")?[0])
}

#[test]
fn a_cache_starts_as_zeros_is_held_once_and_is_never_copied() {
    let compiled = with_state(1);
    assert!(compiled.arena_bytes() < 4 * CAPACITY + 512);
    assert!(compiled.explain().steps.iter().all(|step| step.op != "Copy"));
    let mut memory = vec![u64::MAX; compiled.arena_bytes().div_ceil(8)];
    let mut instance = compiled.instance_in(bytemuck::cast_slice_mut(&mut memory)).unwrap();
    let totals = [(0, 1.0), (1, -2.0), (0, 10.0)]
        .map(|(position, number)| record(&mut instance, position, &[number]).unwrap());
    assert_eq!(totals, [1.0, 3.0, 12.0]);
    instance.reset_states();
    assert_eq!(record(&mut instance, 5, &[4.0]).unwrap(), 4.0);
}

#[test]
fn a_state_goes_along_to_a_plan_for_another_shape() {
    let (short, long) = (with_state(1), with_state(500));
    let mut instance = short.instance().unwrap();
    record(&mut instance, 0, &[7.0]).unwrap();
    instance.switch_to(&long).unwrap();
    assert_eq!(record(&mut instance, 1, &[1.0; 500]).unwrap(), 507.0);
    instance.switch_to(&short).unwrap();
    assert_eq!(record(&mut instance, 501, &[3.0]).unwrap(), 510.0);
    assert!(matches!(
        instance.switch_to(&recorder(1).compile(&Options::default()).unwrap()),
        Err(Error::OtherStates)
    ));
}

#[test]
fn a_failed_run_uses_up_the_state() {
    let mut instance = with_state(1).instance().unwrap();
    assert!(record(&mut instance, CAPACITY as i64, &[1.0]).unwrap_err().to_string().contains("out of range"));
    assert!(matches!(record(&mut instance, 0, &[1.0]), Err(Error::InputNotSet(name)) if name == "past"));
}

#[test]
fn a_state_that_cannot_be_is_named() {
    let refusal = |output, input| {
        recorder(1).compile(&Options::default().state(output, input)).unwrap_err().to_string()
    };
    assert!(refusal("future", "past").starts_with("the model has no output \"future\""));
    assert!(refusal("present", "cache").starts_with("the model has no input \"cache\""));
    assert!(refusal("total", "past").ends_with("the output is f32[1,1], and the input f32[1,1000]"));
}

#[test]
fn a_kept_input_lasts_though_it_also_becomes_a_state() {
    let mut ir = Ir::new("delay");
    let graph = ir.main_mut();
    let [x, previous] =
        ["x", "previous"].map(|name| graph.add_input(name, TensorType::new(DType::F32, [1])).unwrap());
    let change = Builder::new(graph).apply(Function::Sub, &[x, previous]).unwrap();
    graph.add_output("change", change).unwrap();
    graph.add_output("latest", x).unwrap();
    let mut instance = Model::from_ir(ir)
        .compile(&Options::default().keep("x").state("latest", "previous"))
        .unwrap()
        .instance()
        .unwrap();
    instance.set_input("x", &[3f32]).unwrap();
    for expected in [3.0, 0.0] {
        instance.run().unwrap();
        assert_eq!(instance.output::<f32>("change").unwrap(), [expected]);
    }
}
