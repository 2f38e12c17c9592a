//! Each kind of step gives its values.

use kernels::{MatMul, Spec, View};
use runtime::{CustomKernel, Level, WeightSegment};

use crate::*;

/// `x w` for a 3 by 2 `x` and packed 2 by 2 weights.
fn product(machine: Machine) -> (Program, Bytes) {
    let (mut program, [x]) = with_inputs([floats(0, &[3, 2])]);
    let spec = Spec::MatMul(MatMul { constant_b: true, ..MatMul::default() });
    let (rows, square) = (View::contiguous([3, 2]), View::contiguous([2, 2]));
    let format =
        spec.plan(&[rows.clone(), square], &rows, &machine).unwrap().weight_format().unwrap().clone();
    let mut packed = vec![0; format.bytes()];
    format.pack(&ThreadPool::new(1), bytes(&[1.0, 2.0, 3.0, 4.0]), &mut packed).unwrap();
    program.weights.push(WeightSegment { format: Some(format), ..WeightSegment::plain(packed.len()) });
    program.machine = machine;

    let y = step(&mut program.main, Action::Kernel(spec), &[x], floats(64, &[3, 2]));
    let view = BufferView { memory: Memory::Weight(0), ..floats(0, &[2, 2]) };
    last_step(&mut program.main).inputs.push(Operand { value: None, view });
    output(&mut program, y);
    (program, packed.into())
}

#[test]
fn a_kernel_reads_packed_weights_at_each_level_that_the_processor_has() {
    for level in Level::ALL {
        let (program, packed) = product(Machine::detect().with_level(level));
        let x = bytes(&[1.0, 0.0, 0.0, 1.0, 1.0, 1.0]);
        match load(program, vec![packed]) {
            Ok(executable) => assert_eq!(run(&executable, &[x]).unwrap(), [[1.0, 2.0, 3.0, 4.0, 4.0, 6.0]]),
            Err(error) => {
                assert!(!level.is_available() && error.to_string().contains("is not available here"))
            }
        }
    }
}

#[test]
fn weights_of_another_size_or_packing_are_refused() {
    let (mut program, packed) = product(Machine::detect().with_level(Level::Portable));
    assert!(
        load(program.clone(), vec![packed.slice(1..)]).unwrap_err().to_string().contains("not of the sizes")
    );
    program.weights[0].format = None;
    assert_refused(program, "reads its input 1 in another packing");
}

#[test]
fn a_reference_op_runs_and_names_its_step_when_it_refuses_a_value() {
    let indices = BufferView::new(Memory::Arena, 64, DType::I8, &Layout::dense([2]));
    let (mut program, inputs) = with_inputs([floats(0, &[3]), indices]);
    let gather = Action::Reference(reference::Gather { axis: 0 }.into());
    let y = step(&mut program.main, gather, &inputs, floats(128, &[2]));
    output(&mut program, y);
    let (executable, table) = (load(program, Vec::new()).unwrap(), bytes(&[1.5, 2.5, 3.5]));
    assert_eq!(run(&executable, &[table, &[2, 0]]).unwrap(), [[3.5, 1.5]]);
    let refusal = run(&executable, &[table, &[2, 3]]).unwrap_err();
    assert_eq!(refusal.to_string(), "step 0: index 3 is out of range for an axis of length 3");
    assert_eq!(run(&executable, &[table, &[2]]), Err(Error::BadInput(1, 1)));
}

#[test]
fn a_custom_op_runs_the_kernel_that_the_caller_gives() {
    struct Reverse;
    impl CustomKernel for Reverse {
        fn run(&self, inputs: &[&[u8]], outputs: &mut [&mut [u8]], _: &mut [u8]) -> Result<(), String> {
            assert!(inputs[0].is_empty());
            bytemuck::cast_slice_mut::<u8, f32>(outputs[0]).reverse();
            Ok(())
        }
    }
    let (mut program, inputs) = with_inputs([floats(0, &[3])]);
    program.custom_ops.push("Reverse".into());
    let y = step(&mut program.main, Action::Custom(0), &inputs, floats(0, &[3]));
    last_step(&mut program.main).in_place = Some(0);
    output(&mut program, y);
    assert_refused(program.clone(), "needs kernels for 1 custom ops");
    let executable = Executable::new(program.check().unwrap(), Vec::new(), vec![Box::new(Reverse)]).unwrap();
    assert_eq!(run(&executable, &[bytes(&[1.0, 2.0, 3.0])]).unwrap(), [[3.0, 2.0, 1.0]]);
}

#[test]
fn a_short_or_misaligned_arena_is_refused() {
    let executable = load(with_inputs([]).0, Vec::new()).unwrap();
    let mut memory = [0u64; 33];
    let arena: &mut [u8] = bytemuck::cast_slice_mut(&mut memory);
    for bytes in [0..255, 4..260] {
        let outcome = runtime::Runner::new(&executable).run(&mut arena[bytes], &ThreadPool::new(1));
        assert!(matches!(outcome, Err(Error::BadArena { needed: 256, .. })));
    }
}

#[test]
fn a_program_prints_and_equals_its_copy_even_with_a_nan() {
    let (mut program, [x]) = with_inputs([BufferView { strides: vec![1, 2], ..floats(8, &[2, 3]) }]);
    program.machine = program.machine.with_level(Level::Neon).with_cache_bytes(4096);
    let mut expression = Expression::new();
    let (element, nan) = (expression.input(0), expression.constant(f32::NAN));
    expression.binary(Binary::Max, element, nan);
    let kernel = Action::Kernel(Elementwise { expression, on_integers: false }.into());
    let y = step(&mut program.main, kernel, &[x], floats(64, &[2, 3]));
    output(&mut program, y);
    assert_eq!(program, program.clone());
    assert_eq!(
        program.to_string(),
        r#"machine: neon, 1 threads, 4096 bytes of cache
arena: 256 bytes
input "input 0": %0 f32[2, 3] arena+8 strides [1, 2]
step 0: kernel Elementwise { expression: [input 0, NaN, Max(#0, #1)], on_integers: false }
  read %0 f32[2, 3] arena+8 strides [1, 2]
  write %1 f32[2, 3] arena+64
output "output 0": %1
"#
    );
}
