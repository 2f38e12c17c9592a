//! Programs whose lengths vary: what the checker proves of every run, and what a run refuses.

use kernels::Binary;
use runtime::{
    Alias, AliasKind, BufferView, Error, Instruction, Memory, Program, Requirement, Runner, ThreadPool,
    ValueId,
};
use tensor::{Condition, DType, Extent, Layout, Size, Variable};

use crate::{assert_refused, binary, bytes, last_step, load, output, step, with_inputs};

fn length(key: u64) -> Size {
    Variable { key, name: format!("n{key}"), low: 1, high: 8, is_measured: false }.into()
}

fn list(offset: usize, size: Size) -> BufferView {
    BufferView::new(Memory::Arena, offset, DType::F32, &Layout::dense(Extent { bound: 8, size }))
}

/// Adds two lists, of which the second is cut to the length of the first.
fn sum(kind: AliasKind, is_required: bool) -> (Program, ValueId) {
    let (mut program, [a, b]) = with_inputs([list(0, length(0)), list(32, length(1))]);
    let requirement =
        Requirement { label: "the sum".into(), condition: Condition::AtMost(length(0), length(1)) };
    program.main.instructions.extend(is_required.then_some(Instruction::Require(requirement)));
    let cut = program.main.add_value("cut", list(32, length(0)));
    program.main.instructions.push(Instruction::Alias(Alias { result: cut, sources: vec![b], kind }));
    let total = step(&mut program.main, binary(Binary::Add), &[a, cut], list(64, length(0)));
    output(&mut program, total);
    (program, b)
}

#[test]
fn a_run_touches_only_its_own_lengths() {
    let executable = load(sum(AliasKind::Truncate, true).0, Vec::new()).unwrap();
    let (mut runner, mut memory, pool) = (Runner::new(&executable), [0u64; 32], ThreadPool::new(1));
    let arena: &mut [u8] = bytemuck::cast_slice_mut(&mut memory);
    runner.write_input(0, &[2], bytes(&[1.0, 2.0]), arena, &pool).unwrap();
    runner.write_input(1, &[3], bytes(&[10.0, 20.0, 30.0]), arena, &pool).unwrap();
    runner.run(arena, &pool).unwrap();
    assert_eq!((runner.output(0, arena).unwrap(), &arena[72..96]), (bytes(&[11.0, 22.0]), &[0; 24][..]));
    runner.write_input(1, &[1], bytes(&[10.0]), arena, &pool).unwrap();
    assert!(matches!(runner.run(arena, &pool), Err(Error::BadShape(cause)) if cause.contains("n0 <= n1")));
}

#[test]
fn a_program_that_is_right_only_at_its_bounds_is_refused() {
    assert_refused(sum(AliasKind::Truncate, false).0, "does not have the lengths");
    assert_refused(sum(AliasKind::Reshape, true).0, "does not have the lengths");
    let (mut program, whole) = sum(AliasKind::Truncate, true);
    last_step(&mut program.main).inputs[1].value = Some(whole);
    assert_refused(program, "which has other lengths");
    let (mut program, [a]) = with_inputs([list(0, length(0))]);
    step(&mut program.main, binary(Binary::Add), &[a, a], list(64, length(2)));
    assert_refused(program, "before that is known");
}
