//! A compiled model as plain data: it outlives the compiler, and depends on its input alone.

use popfit::{Error, Model, Options, SimdLevel};
use runtime::{Executable, ThreadPool};

const DIGITS: &[u8] = include_bytes!("../../../examples/digits/model.onnx");

fn batch(size: usize) -> Options {
    Options::default().dim("batch", size).threads(2)
}

#[test]
fn a_program_runs_after_everything_that_compiled_it_is_dropped() {
    // The model owns this copy of the file, and the weights are copied out, so only plain data is left.
    let (program, weights) = {
        let compiled = Model::from_bytes(DIGITS.to_vec()).unwrap().compile(&batch(1)).unwrap();
        let executable = compiled.executable().unwrap();
        let weights: Vec<_> = executable.weights().iter().map(|segment| segment.to_vec().into()).collect();
        (executable.program().clone(), weights)
    };
    let digit = program.outputs.iter().position(|port| port.name == "digit").unwrap();
    let mut memory = vec![u64::MAX; program.arena_bytes.div_ceil(8)];
    let (arena, pool) = (bytemuck::cast_slice_mut(&mut memory), ThreadPool::new(2));
    let executable = Executable::new(program.check().unwrap(), weights, Vec::new()).unwrap();

    let stroke = [0.0, 0.0, 0.0, 16.0, 16.0, 0.0, 0.0, 0.0f32].repeat(8);
    let mut runner = popfit::Runner::new(&executable);
    runner.write_input(0, &[1, 8, 8], bytemuck::cast_slice(&stroke), arena, &pool).unwrap();
    runner.run(arena, &pool).unwrap();
    assert_eq!(runner.output(digit, arena).unwrap(), 1i64.to_ne_bytes());
}

#[test]
fn a_program_does_not_depend_on_what_else_is_compiled() {
    let alone = Model::from_bytes(DIGITS).unwrap().program(&batch(1)).unwrap();
    let model = Model::from_bytes(DIGITS).unwrap();
    let larger = model.compile(&batch(64)).unwrap().executable().unwrap();
    let smaller = model.compile(&batch(1)).unwrap().executable().unwrap();
    assert_eq!(*smaller.program(), alone);
    assert_ne!(*larger.program(), alone);

    let segments = smaller.program().weights.iter().zip(smaller.weights());
    let packed: Vec<_> = segments.filter(|(segment, _)| segment.format.is_some()).collect();
    let is_shared = |bytes: &[u8]| larger.weights().iter().any(|other| other.as_ptr() == bytes.as_ptr());
    assert!(!packed.is_empty() && packed.iter().all(|(_, bytes)| is_shared(bytes)));
}

#[test]
fn any_instruction_set_can_be_planned_for_but_only_this_processor_s_run() {
    let model = Model::from_bytes(DIGITS).unwrap();
    for level in SimdLevel::ALL {
        let options = batch(8).simd(level);
        let program = model.program(&options).unwrap();
        assert_eq!(program.machine.level(), level);
        assert_eq!(program.arena_bytes, model.explain(&options).unwrap().arena_bytes);
        match model.compile(&options) {
            Ok(_) => assert!(level.is_available()),
            Err(error @ Error::Backend(_)) => assert!(error.to_string().contains("is not available here")),
            Err(other) => panic!("{other}"),
        }
    }
}
