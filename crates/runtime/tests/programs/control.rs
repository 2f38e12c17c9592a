//! Branches and loops.

use runtime::{Block, Body};

use crate::*;

fn scalar(offset: usize, dtype: DType) -> BufferView {
    BufferView::new(Memory::Arena, offset, dtype, &Layout::dense([]))
}

/// `if flag { x + x } else { x }`, with the sum at this offset. The step's scratch is at 128.
fn branch(sum_offset: usize) -> Program {
    let (mut program, inputs) = with_inputs([scalar(0, DType::Bool), floats(8, &[2])]);
    let bodies = [true, false].map(|adds| {
        let mut block = Block::default();
        let x = block.add_value("x", floats(8, &[2]));
        let result =
            if adds { step(&mut block, binary(Binary::Add), &[x, x], floats(sum_offset, &[2])) } else { x };
        Body { arguments: vec![x], block, results: vec![result] }
    });
    let y = step(&mut program.main, Action::If(bodies), &inputs, floats(64, &[2]));
    last_step(&mut program.main).scratch = 128..136;
    output(&mut program, y);
    program
}

#[test]
fn a_branch_leaves_its_result_in_its_output_from_wherever_it_is_computed() {
    for sum_offset in [64, 128] {
        let (executable, x) = (load(branch(sum_offset), Vec::new()).unwrap(), bytes(&[1.0, 2.0]));
        assert_eq!(run(&executable, &[&[1], x]).unwrap(), [[2.0, 4.0]]);
        assert_eq!(run(&executable, &[&[0], x]).unwrap(), [[1.0, 2.0]]);
    }
}

#[test]
fn a_body_may_write_only_to_its_outputs_and_scratch() {
    for sum_offset in [16, 60, 132] {
        assert_refused(branch(sum_offset), "writes outside the memory of step 0");
    }
}

/// Three trips of `sum += x`, with the next sum at this offset. Each trip's sum is stacked too.
fn running_sums(next_offset: usize) -> Program {
    let (mut program, inputs) = with_inputs([floats(0, &[2]), floats(8, &[2])]);
    let mut block = Block::default();
    let arguments = [scalar(128, DType::I64), floats(64, &[2]), floats(8, &[2])]
        .map(|view| block.add_value("argument", view));
    let next = step(&mut block, binary(Binary::Add), &arguments[1..], floats(next_offset, &[2]));
    last_step(&mut block).in_place = (next_offset == 64).then_some(0);
    let body = Body { arguments: arguments.into(), block, results: vec![next, next] };
    let sum =
        step(&mut program.main, Action::Loop { trips: Some(3), carried: 1, body }, &inputs, floats(64, &[2]));
    let stack = program.main.add_value("stack", floats(96, &[3, 2]));
    let (operand, last) = (program.main.operand(stack), last_step(&mut program.main));
    last.outputs.push(operand);
    last.scratch = 128..144;
    [sum, stack].into_iter().for_each(|value| output(&mut program, value));
    program
}

#[test]
fn a_loop_carries_and_stacks_its_results() {
    let outputs =
        run(&load(running_sums(64), Vec::new()).unwrap(), &[bytes(&[0.0, 10.0]), bytes(&[1.0, 2.0])]);
    assert_eq!(outputs.unwrap(), [vec![3.0, 16.0], vec![1.0, 12.0, 2.0, 14.0, 3.0, 16.0]]);
}

#[test]
fn a_loop_must_leave_what_it_carries_in_place_and_fit_its_stacks() {
    assert_refused(running_sums(136), "has f32[2] arena+136 for f32[2] arena+64");
    for (count, cause) in [(Some(4), "cannot stack"), (None, "must carry a condition")] {
        let mut program = running_sums(64);
        let Action::Loop { trips, .. } = &mut last_step(&mut program.main).action else { unreachable!() };
        *trips = count;
        assert_refused(program, cause);
    }
}
