//! Each fault that a planner could make is caught before anything runs.

use kernels::{MatMul, Spec};
use runtime::{Alias, AliasKind, State};
use tensor::AxisSlice;

use crate::*;

/// `(a + b) * a`, with the sum at this offset.
fn sum_and_product(sum_offset: usize) -> Program {
    let (mut program, [a, b]) = with_inputs([floats(0, &[4]), floats(16, &[4])]);
    let sum = step(&mut program.main, binary(Binary::Add), &[a, b], floats(sum_offset, &[4]));
    let product = step(&mut program.main, binary(Binary::Mul), &[sum, a], floats(64, &[4]));
    output(&mut program, product);
    program
}

#[test]
fn a_result_is_accepted_exactly_where_it_overlaps_nothing_live() {
    for offset in (0..=256).step_by(4) {
        let is_free = (32..=48).contains(&offset) || (80..=240).contains(&offset);
        let outcome = load(sum_and_product(offset), Vec::new());
        assert_eq!(outcome.is_ok(), is_free, "at {offset}");
        if let Ok(executable) = outcome {
            let result = run(&executable, &[bytes(&[1.0, 2.0, 3.0, 4.0]), bytes(&[1.0; 4])]);
            assert_eq!(result.unwrap(), [[2.0, 6.0, 12.0, 20.0]]);
        }
    }
}

#[test]
fn running_in_place_is_refused_before_the_last_read_or_where_the_kernel_cannot() {
    let mut program = sum_and_product(0);
    let Instruction::Step(first) = &mut program.main.instructions[0] else { unreachable!() };
    first.in_place = Some(0);
    assert_refused(program, r#""input 0" is still needed, but step 0 wrote "result 0" over it"#);

    let (mut program, inputs) = with_inputs([floats(0, &[2, 2]), floats(16, &[2, 2])]);
    step(&mut program.main, Action::Kernel(MatMul::default().into()), &inputs, floats(0, &[2, 2]));
    last_step(&mut program.main).in_place = Some(0);
    assert_refused(program.clone(), "cannot run in place on its input 0");

    // An elementwise kernel may, but not if it reads the elements in another order.
    let last = last_step(&mut program.main);
    last.action = binary(Binary::Add);
    last.inputs[0].view.strides = vec![1, 2];
    assert_refused(program, "cannot run in place on its input 0");
}

#[test]
fn an_operand_must_address_the_elements_of_its_value() {
    let changed = |change: fn(&mut Step)| {
        let mut program = sum_and_product(32);
        change(last_step(&mut program.main));
        program
    };
    assert_refused(changed(|step| step.inputs[1].view.offset = 16), "takes f32[4] arena+16 for %0");
    assert_refused(changed(|step| step.inputs[1].view.dtype = DType::I32), "takes i32[4]");
    assert_refused(changed(|step| step.inputs[1].value = None), "names no value");
    assert_refused(changed(|step| step.inputs[1].value = Some(ValueId(9))), "there is no value %9");
    assert_refused(changed(|step| step.outputs[0].view.shape[0] = 0), "does not write each element");
    assert_refused(changed(|step| step.scratch = 250..260), "scratch of step 1 reaches outside the arena");
    assert_refused(changed(|step| step.scratch = 0..1), "scratch overlaps");
    assert_refused(changed(|step| step.action = Action::Kernel(Spec::Copy)), "takes 1 inputs, not 2");
}

#[test]
fn too_little_scratch_is_refused() {
    let (mut program, inputs) = with_inputs([floats(0, &[3, 2]), floats(32, &[2, 2])]);
    step(&mut program.main, Action::Kernel(MatMul::default().into()), &inputs, floats(64, &[3, 2]));
    assert_refused(program, "bytes of scratch, but has 0");
}

#[test]
fn an_alias_must_lie_where_its_definition_says() {
    let with_alias = |kind: AliasKind, offset, dims: &[usize], strides: &[isize]| {
        let (mut program, [x]) = with_inputs([floats(0, &[2, 3])]);
        let result =
            program.main.add_value("alias", BufferView { strides: strides.into(), ..floats(offset, dims) });
        program.main.instructions.push(Instruction::Alias(Alias { result, sources: vec![x], kind }));
        program.check().is_ok()
    };
    let transpose = || AliasKind::Transpose(vec![1, 0]);
    assert!(with_alias(transpose(), 0, &[3, 2], &[1, 3]));
    assert!(!with_alias(transpose(), 0, &[3, 2], &[2, 1]));
    let reversed = || AliasKind::Slice(vec![(1..2).into(), AxisSlice { start: 2, step: -2, len: 2 }]);
    assert!(with_alias(reversed(), 20, &[1, 2], &[0, -2]));
    assert!(!with_alias(reversed(), 12, &[1, 2], &[0, 2]));
    assert!(with_alias(AliasKind::Broadcast, 0, &[5, 2, 3], &[0, 3, 1]));
    assert!(!with_alias(AliasKind::Broadcast, 0, &[5, 2, 3], &[0, 0, 1]));
    assert!(with_alias(AliasKind::Reshape, 0, &[6], &[1]));
    assert!(!with_alias(AliasKind::Reshape, 0, &[5], &[1]));
}

#[test]
fn a_concatenation_needs_its_parts_in_their_order() {
    for (order, is_right) in [([0, 1], true), ([1, 0], false)] {
        let (mut program, parts) = with_inputs([floats(0, &[2]), floats(8, &[2])]);
        let (result, sources) =
            (program.main.add_value("joined", floats(0, &[4])), order.map(|part| parts[part]).into());
        program.main.instructions.push(Instruction::Alias(Alias {
            result,
            sources,
            kind: AliasKind::Concat(0),
        }));
        assert_eq!(program.check().is_ok(), is_right);
    }
}

#[test]
fn a_state_must_end_up_in_its_input() {
    let mut program = sum_and_product(32);
    program.states.push(State { input: 0, output: 0 });
    assert_refused(program, "does not end up in its input");
}
