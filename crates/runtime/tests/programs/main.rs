//! Programs that are written by hand, checked and run with the runtime alone.

mod control;
mod faults;
mod lengths;
mod running;

use kernels::{Binary, Elementwise, Expression};
use runtime::{
    Action, BufferView, Bytes, Error, Executable, Instruction, Machine, Memory, Operand, Port, Program,
    Runner, Step, ThreadPool, ValueId,
};
use tensor::{DType, Layout};

fn floats(offset: usize, dims: &[usize]) -> BufferView {
    BufferView::new(Memory::Arena, offset, DType::F32, &Layout::dense(dims))
}

/// A program with an arena of 256 bytes and these inputs.
fn with_inputs<const N: usize>(views: [BufferView; N]) -> (Program, [ValueId; N]) {
    let mut program = Program::new(Machine::detect(), 256);
    let values = views.map(|view| {
        let name = format!("input {}", program.inputs.len());
        let value = program.main.add_value(&name, view);
        program.inputs.push(Port { name, value });
        value
    });
    (program, values)
}

fn output(program: &mut Program, value: ValueId) {
    program.outputs.push(Port { name: format!("output {}", program.outputs.len()), value });
}

fn binary(function: Binary) -> Action {
    let mut expression = Expression::new();
    let (a, b) = (expression.input(0), expression.input(1));
    expression.binary(function, a, b);
    Action::Kernel(Elementwise { expression, on_integers: false }.into())
}

/// Appends a step with one output, and gives that.
fn step(block: &mut runtime::Block, action: Action, inputs: &[ValueId], result: BufferView) -> ValueId {
    let inputs: Vec<Operand> = inputs.iter().map(|&input| block.operand(input)).collect();
    let number = block.steps().count();
    let result = block.add_value(format!("result {number}"), result);
    let step = Step::new(format!("step {number}"), action, inputs, vec![block.operand(result)]);
    block.instructions.push(Instruction::Step(step));
    result
}

fn last_step(block: &mut runtime::Block) -> &mut Step {
    match block.instructions.last_mut() {
        Some(Instruction::Step(step)) => step,
        other => panic!("{other:?} is no step"),
    }
}

fn load(program: Program, weights: Vec<Bytes>) -> Result<Executable, Error> {
    Executable::new(program.check()?, weights, Vec::new())
}

/// Runs in an arena full of NaNs, and gives each output as floats.
fn run(executable: &Executable, inputs: &[&[u8]]) -> Result<Vec<Vec<f32>>, Error> {
    let (mut memory, pool) = ([u64::MAX; 32], ThreadPool::new(1));
    let arena: &mut [u8] = bytemuck::cast_slice_mut(&mut memory);
    let (mut runner, program) = (Runner::new(executable), executable.program());
    for (input, bytes) in inputs.iter().enumerate() {
        let shape = program.inputs.get(input).map_or(&[][..], |port| &program.view(port).shape);
        runner.write_input(input, shape, bytes, arena, &pool)?;
    }
    runner.run(arena, &pool)?;
    let outputs = 0..executable.program().outputs.len();
    outputs.map(|output| Ok(bytemuck::cast_slice(runner.output(output, arena)?).to_vec())).collect()
}

fn bytes(values: &[f32]) -> &[u8] {
    bytemuck::cast_slice(values)
}

#[track_caller]
fn assert_refused(program: Program, cause: &str) {
    let weights = program.weights.iter().map(|segment| vec![0; segment.bytes].into()).collect();
    let message = load(program, weights).unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}
