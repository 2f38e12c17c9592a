//! Gives a program its inputs, runs it, and finds its outputs.
#![allow(unsafe_code)]

use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::{Deref, Range};

use kernels::{RawBuffer, ThreadPool};
use tensor::Shape;

use crate::gaps::Runs;
use crate::lengths::{GivenShape, check_range};
use crate::steps::{Run, Workspace};
use crate::{Error, Executable};

/// Runs an [`Executable`], which it owns, shares or borrows, in an arena that the caller gives.
///
/// It remembers the shapes of the inputs, and the steps as they were prepared for the last lengths. Once it is made it
/// allocates only to report an error, whatever the lengths.
#[derive(Debug)]
pub struct Runner<E = Arc<Executable>> {
    executable: E,
    shapes: Vec<GivenShape>,
    workspace: Workspace,
}

impl<E: Deref<Target = Executable>> Runner<E> {
    /// Each input whose shape varies is [blank](Self::clear_input) at first.
    pub fn new(executable: E) -> Self {
        let program = executable.program();
        let shapes = program.inputs.iter().map(|port| &program.view(port).shape);
        let shapes =
            shapes.map(|shape| GivenShape { dims: shape.to_vec(), is_blank: shape.is_ranged() }).collect();
        Self { shapes, workspace: Workspace::new(&executable), executable }
    }

    /// What it runs.
    pub fn executable(&self) -> &Executable {
        &self.executable
    }

    /// Gives an input its shape for the next runs, for a caller that writes its elements where they lie.
    ///
    /// # Errors
    /// If there is no such input, or the shape is outside its range.
    pub fn set_shape(&mut self, input: usize, shape: &[usize]) -> Result<(), Error> {
        let program = self.executable.program();
        let port = program.inputs.get(input).ok_or(Error::BadInput(input, 0))?;
        check_range(&port.name, &program.view(port).shape, shape)?;
        self.shapes[input].dims.copy_from_slice(shape);
        self.shapes[input].is_blank = false;
        Ok(())
    }

    /// The shape that an input was given, or that the last run left a state with. `None` if it is blank.
    pub fn input_shape(&self, input: usize) -> Option<&[usize]> {
        self.shapes.get(input).filter(|given| !given.is_blank).map(|given| &given.dims[..])
    }

    /// Copies an input, given in row-major order, to its place in the arena.
    pub fn write_input(
        &mut self,
        input: usize,
        shape: &[usize],
        bytes: &[u8],
        arena: &mut [u8],
        pool: &ThreadPool,
    ) -> Result<(), Error> {
        self.executable.check_arena(arena)?;
        let len = |port| {
            shape
                .iter()
                .fold(self.executable.program().view(port).dtype.size(), |len, &own| len.saturating_mul(own))
        };
        if self.executable.program().inputs.get(input).map(len) != Some(bytes.len()) {
            return Err(Error::BadInput(input, bytes.len()));
        }
        self.set_shape(input, shape)?;
        let view = self.executable.program().view(&self.executable.program().inputs[input]);
        let Some(copy) = &self.executable.input_copies[input] else {
            Runs::new(view, |axis| shape[axis])
                .each()
                .for_each(|(run, at)| arena[run.clone()].copy_from_slice(&bytes[at..][..run.len()]));
            return Ok(());
        };
        let (from, to) = (RawBuffer::new(bytes), RawBuffer::new_mut(&mut arena[view.bytes()]));
        // SAFETY: the buffers come from separate, live borrows, the checker saw that an input repeats no element,
        // and a copy takes no scratch.
        Ok(unsafe { copy.run(pool, &[from], to, RawBuffer::new_mut::<u8>(&mut [])) }?)
    }

    /// Makes an input all zeros, as a state is at first. If its shape varies it becomes blank: the next run gives it the
    /// lengths that the other inputs have, and otherwise the least that it can have.
    pub fn clear_input(&mut self, input: usize, arena: &mut [u8]) -> Result<(), Error> {
        self.executable.check_arena(arena)?;
        let program = self.executable.program();
        let view = program.view(program.inputs.get(input).ok_or(Error::BadInput(input, 0))?);
        self.shapes[input].is_blank = view.shape.is_ranged();
        if !view.shape.is_ranged() {
            Runs::new(view, |axis| view.shape[axis]).each().for_each(|(run, _)| arena[run].fill(0));
        }
        Ok(())
    }

    /// Runs every step. Afterwards each state has the shape of its output.
    ///
    /// # Errors
    /// If the arena or the inputs' shapes will not do, or a step refuses a value, such as an index that is out of range.
    pub fn run(&mut self, arena: &mut [u8], pool: &ThreadPool) -> Result<(), Error> {
        self.run_with_callback(arena, pool, &mut |_, _| {})
    }

    /// As [`run`](Self::run). After each step of the main block, it calls `after_step` with the step's number.
    pub fn run_with_callback(
        &mut self,
        arena: &mut [u8],
        pool: &ThreadPool,
        after_step: &mut dyn FnMut(usize, &mut [u8]),
    ) -> Result<(), Error> {
        let Self { executable, shapes, workspace } = self;
        let (program, lengths) = (executable.program(), &mut workspace.lengths);
        executable.check_arena(arena)?;
        if !lengths.values.is_empty() {
            lengths.read(program, shapes)?;
        }
        for own in &executable.templates.first_requirements {
            let refusal = |cause| Error::BadShape(format!("{} cannot take these shapes: {cause}", own.label));
            own.condition.check(&lengths.value()).map_err(refusal)?;
        }
        for (port, _) in program.inputs.iter().zip(&*shapes).filter(|(_, given)| given.is_blank) {
            Runs::of(program.view(port), lengths).each().for_each(|(run, _)| arena[run].fill(0));
        }
        let outcome = Run { executable, workspace, arena, pool }.block(&executable.main, after_step);
        // Whatever a step made of wrong weights, they are the cause.
        executable.store.iter().try_for_each(|store| store.check()).and(outcome)?;
        for state in &program.states {
            let (given, shape) =
                (&mut shapes[state.input], &program.view(&program.outputs[state.output]).shape);
            given
                .dims
                .iter_mut()
                .enumerate()
                .for_each(|(axis, len)| *len = workspace.lengths.len(shape, axis));
            given.is_blank = false;
        }
        Ok(())
    }

    /// The shape of an output after a run.
    pub fn output_shape(&self, output: usize) -> Result<Shape, Error> {
        Ok(self.output_lens(output)?.collect())
    }

    /// The same as the length of each axis, which allocates nothing at any rank.
    pub fn output_lens(&self, output: usize) -> Result<impl Iterator<Item = usize>, Error> {
        let program = self.executable.program();
        let shape = &program.view(program.outputs.get(output).ok_or(Error::BadOutput(output))?).shape;
        Ok((0..shape.len()).map(|axis| self.workspace.lengths.len(shape, axis)))
    }

    /// The bytes of an output after a run, in row-major order.
    ///
    /// # Errors
    /// [`Error::Gaps`] for a state that is shorter than its bound along an inner axis. [`copy_output`](Self::copy_output)
    /// takes any output.
    pub fn output<'a>(&self, output: usize, arena: &'a [u8]) -> Result<&'a [u8], Error> {
        self.output_unless_in_pieces(output, arena)?
            .ok_or_else(|| Error::Gaps(self.executable.program().outputs[output].name.clone()))
    }

    /// The same, with `None` in place of that error.
    pub fn output_unless_in_pieces<'a>(
        &self,
        output: usize,
        arena: &'a [u8],
    ) -> Result<Option<&'a [u8]>, Error> {
        self.runs(output, arena).map(|(runs, has_gaps)| (!has_gaps).then(|| &arena[runs.packed()]))
    }

    /// Copies an output after a run, in row-major order.
    pub fn copy_output(&self, output: usize, arena: &[u8], to: &mut [u8]) -> Result<(), Error> {
        match self.runs(output, arena)? {
            (runs, _) if runs.packed().len() != to.len() => return Err(Error::BadOutput(output)),
            (runs, false) => to.copy_from_slice(&arena[runs.packed()]),
            (runs, true) => runs.gather(arena, to),
        }
        Ok(())
    }

    /// Closes the gaps of an output where it lies, and gives its bytes. That spoils it as a state, and any output that overlaps it.
    pub fn pack_output(&self, output: usize, arena: &mut [u8]) -> Result<Range<usize>, Error> {
        let (runs, has_gaps) = self.runs(output, arena)?;
        if has_gaps {
            runs.pack(arena, runs.packed().start);
        }
        Ok(runs.packed())
    }

    /// Where an output lies, and whether it has gaps.
    fn runs(&self, output: usize, arena: &[u8]) -> Result<(Runs, bool), Error> {
        self.executable.check_arena(arena)?;
        let program = self.executable.program();
        let port = program.outputs.get(output).ok_or(Error::BadOutput(output))?;
        let runs = Runs::of(program.view(port), &self.workspace.lengths);
        let has_gaps = runs.has_gaps() && !self.executable.is_packed[output];
        Ok((runs, has_gaps))
    }
}
