//! Proves that a program is right, from the program alone.
//!
//! Each block becomes a [`checker::Trace`], whose replay shows that every read sees the value that was meant. The
//! rules here add what a trace does not know: that operands address their values, that an action runs in place only
//! where it can, and that a body stays within its step's memory. All that is shown at the bounds, and `lengths` carries
//! it over to every shorter run.

mod addresses;
mod block;
mod control;
mod lengths;

use core::ops::Deref;

use addresses::Addresses;
use block::BlockTrace;

use crate::error::{bad_program, ensure};
use crate::{Block, Error, Memory, Program};

/// A program that has passed [`Program::check`]. It dereferences to that program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CheckedProgram(Program);

impl Deref for CheckedProgram {
    type Target = Program;

    fn deref(&self) -> &Program {
        &self.0
    }
}

impl Program {
    /// Proves that no step leaves its memory, and that every read sees the value that was meant.
    ///
    /// It shares no code with any planner, and its time follows the number of steps, not of elements.
    ///
    /// # Errors
    /// [`Error::BadProgram`], with the first fault found.
    pub fn check(self) -> Result<CheckedProgram, Error> {
        let addresses = Addresses::new(&self)?;
        let mut main = BlockTrace::new(&self.main, &addresses)?;
        for port in &self.inputs {
            ensure!(
                main.view(port.value)?.memory == Memory::Arena,
                "input {:?} is not in the arena",
                port.name
            );
            main.given(port.value)?;
        }
        for port in &self.outputs {
            let view = main.view(port.value)?;
            ensure!(
                view.memory == Memory::Arena && view.is_dense(),
                "output {:?} is not dense in the arena",
                port.name
            );
            main.keep(port.value)?;
        }
        for state in &self.states {
            let ports = self.inputs.get(state.input).zip(self.outputs.get(state.output));
            let (input, output) =
                ports.ok_or_else(|| bad_program!("{state:?} names no input or no output"))?;
            let is_carried = addresses.is_same_place(self.view(input), self.view(output))?;
            ensure!(is_carried, "the state {:?} does not end up in its input", output.name);
        }
        main.add_instructions()?;
        main.replay()?;
        check_bodies(&self.main, &addresses)?;
        lengths::check(&self)?;
        Ok(CheckedProgram(self))
    }
}

fn check_bodies(block: &Block, addresses: &Addresses<'_>) -> Result<(), Error> {
    for step in block.steps() {
        control::check(step, addresses)?;
        step.action.bodies().iter().try_for_each(|body| check_bodies(&body.block, addresses))?;
    }
    Ok(())
}
