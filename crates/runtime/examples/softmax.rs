//! Writes a program of one step by hand, and runs it with the runtime alone.

use kernels::Softmax;
use runtime::{
    Action, BufferView, Executable, Instruction, Machine, Memory, Port, Program, Runner, Step, ThreadPool,
};
use tensor::{DType, Layout};

fn main() -> Result<(), runtime::Error> {
    // The result takes the input's place, so four floats are the whole arena.
    let mut program = Program::new(Machine::detect(), 16);
    let view = BufferView::new(Memory::Arena, 0, DType::F32, &Layout::dense([4]));
    let [x, y] = ["x", "y"].map(|name| program.main.add_value(name, view.clone()));
    let softmax = Action::Kernel(Softmax::default().into());
    let step = Step::new("softmax", softmax, vec![program.main.operand(x)], vec![program.main.operand(y)]);
    program.main.instructions.push(Instruction::Step(Step { in_place: Some(0), ..step }));
    program.inputs.push(Port { name: "x".into(), value: x });
    program.outputs.push(Port { name: "y".into(), value: y });
    print!("{program}");

    let executable = Executable::new(program.check()?, Vec::new(), Vec::new())?;
    let (mut memory, pool) = ([0u64; 2], ThreadPool::new(1));
    let arena: &mut [u8] = bytemuck::cast_slice_mut(&mut memory);
    let mut runner = Runner::new(&executable);
    runner.write_input(0, &[4], bytemuck::cast_slice(&[7.0f32; 4]), arena, &pool)?;
    runner.run(arena, &pool)?;
    assert_eq!(bytemuck::cast_slice::<u8, f32>(runner.output(0, arena)?), [0.25; 4]);
    Ok(())
}
