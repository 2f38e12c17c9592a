//! Running a program on simulated tiles.

mod codelets;
mod indexing;
mod products;
mod tile;
mod training;
mod validity;

use std::fmt;
use std::sync::Arc;

use ir_core::{Data, Layout, TensorType};
use rustc_hash::FxHashSet;

pub(crate) use codelets::scratch_bytes;

use crate::strided::{self, Indexed};
use crate::{Action, Contents, Error, Message, Place, Program, Recipients, Step, Vertex};
use codelets::Prepared;
use tile::Tile;
use validity::ValidShares;

/// A thread is not started for fewer.
const FEWEST_VERTICES: usize = 32;

/// Simulated IPUs with a program loaded.
///
/// Each tile has bytes of its own. A vertex is given only its tile, and bytes get from one tile to another only by
/// the program's messages. Reading a variable that its tile was never sent, or has written over, is an error.
pub struct Simulator {
    program: Arc<Program>,
    codelets: Vec<Prepared>,
    tiles: Vec<Tile>,
    valid: ValidShares,
    threads: usize,
}

/// The host's side of a run.
struct Host<'a> {
    inputs: &'a [Data],
    outputs: Vec<Vec<u8>>,
    /// What the last test of a branch or a loop found.
    condition: bool,
}

impl Simulator {
    /// Allocates the tiles and loads the weights. The vertices of a step will be shared among so many threads.
    pub fn new(program: Arc<Program>, threads: usize) -> Result<Self, Error> {
        let mut simulator = Self {
            codelets: program.codelets.iter().map(Prepared::new).collect::<Result<_, _>>()?,
            tiles: program.tiles.iter().map(|used| Tile::new(used.data_bytes)).collect::<Result<_, _>>()?,
            valid: ValidShares::new(&program),
            threads: threads.max(1),
            program: Arc::clone(&program),
        };
        for (number, variable) in program.variables.iter().enumerate() {
            if let Contents::Weight(data, layout) = &variable.contents {
                simulator.fill(number, data.bytes(), layout);
                data.evict();
            }
        }
        Ok(simulator)
    }

    /// The outputs for these inputs, both in the [program's](Program::inputs) order.
    ///
    /// # Errors
    /// If the inputs have other types, or an op refuses a value, such as an index that is out of range.
    pub fn run(&mut self, inputs: &[Data]) -> Result<Vec<Data>, Error> {
        let program = Arc::clone(&self.program);
        let types =
            |ports: &[(String, TensorType)]| ports.iter().map(|(_, ty)| ty.clone()).collect::<Vec<_>>();
        let (expected, given) = (types(&program.inputs), inputs.iter().map(Data::ty).collect::<Vec<_>>());
        if !expected.iter().eq(given.iter().copied()) {
            return Err(Error::BadInputs(format!("the program takes {expected:?}, not {given:?}")));
        }
        let mut host = Host { inputs, outputs: vec![Vec::new(); program.outputs.len()], condition: false };
        for (tick, stages) in program.ticks().enumerate() {
            for stage in stages.clone() {
                self.follow(&program, &program.stages[stage].body, tick - stage, &mut host)?;
            }
            for (stage, step) in stages.filter_map(|stage| Some((stage, program.stages[stage].handover?))) {
                self.step(&program.steps[step], tick - stage, &mut host)?;
            }
        }
        let outputs = types(&program.outputs).into_iter().zip(host.outputs);
        outputs.map(|(ty, bytes)| Ok(Data::from_bytes(ty, bytes)?)).collect()
    }

    fn follow(
        &mut self,
        program: &Program,
        actions: &[Action],
        batch: usize,
        host: &mut Host<'_>,
    ) -> Result<(), Error> {
        let call = |own: &mut Self, function: usize, host: &mut Host<'_>| {
            own.follow(program, &program.functions[function], batch, host)
        };
        let holds = |own: &mut Self, test: usize, host: &mut Host<'_>| {
            own.step(&program.steps[test], batch, host).map(|()| host.condition)
        };
        for &action in actions {
            match action {
                Action::Step(step) => self.step(&program.steps[step], batch, host)?,
                Action::Ring { first, len } => self.step(&program.steps[first + batch % len], batch, host)?,
                Action::Call(function) => call(self, function, host)?,
                Action::Repeat { trips, body } => (0..trips).try_for_each(|_| call(self, body, host))?,
                Action::If { test, branches: [then, otherwise] } => {
                    let chosen = if holds(self, test, host)? { then } else { otherwise };
                    call(self, chosen, host)?;
                }
                Action::While { test, body } => {
                    while holds(self, test, host)? {
                        call(self, body, host)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn step(&mut self, step: &Step, batch: usize, host: &mut Host<'_>) -> Result<(), Error> {
        let program = Arc::clone(&self.program);
        for &number in &step.fills {
            let variable = &program.variables[number];
            match (&variable.contents, &variable.grid) {
                (Contents::Streamed(data, layout), _) => self.fill(number, data.bytes(), layout),
                (&Contents::Input(input), Some(grid)) => {
                    let bytes = host.inputs[input].bytes();
                    let share = &bytes[bytes.len() / program.options.micro_batches * batch..];
                    self.fill(number, share, &Layout::dense(&grid.shape));
                }
                _ => (0..variable.shares.len() as u32)
                    .for_each(|share| self.valid.write(&program, Place { variable: number as u32, share })),
            }
        }
        self.audit(step).map_err(|fault| Error::Fault(format!("{} {fault}", step.describe())))?;
        let mut wire = Vec::new();
        for message in &step.messages {
            self.send(message, &mut wire, host)?;
        }
        Ok(self.compute(&step.vertices).map_err(|error| error.at(step.describe()))?)
    }

    /// Writes each share of a variable from outside the chip.
    fn fill(&mut self, number: usize, source: &[u8], layout: &Layout) {
        let variable = &self.program.variables[number];
        let windows = variable.grid.iter().flat_map(|grid| grid.windows());
        for ((share, window), &at) in (0..).zip(windows).zip(&variable.shares) {
            let copy = Indexed::of_box(&window).at(layout.offset(), layout.strides()).joined();
            let destination = self.tiles[at.tile as usize].bytes_mut(at);
            strided::copy(variable.element_bytes, &copy.loops, (source, copy.from), (destination, copy.to));
            self.valid.write(&self.program, Place { variable: number as u32, share });
        }
    }

    /// Checks that all that a step reads is there. Its writes count first, since the tiles work at once.
    fn audit(&mut self, step: &Step) -> Result<(), String> {
        let program = &*self.program;
        let mut sources = step.messages.iter().flat_map(|message| &message.blocks);
        step.messages.iter().flat_map(Message::places).for_each(|&place| self.valid.write(program, place));
        sources.try_for_each(|block| self.valid.check(program, block.place))?;
        let mut busy = FxHashSet::default();
        for vertex in &step.vertices {
            if !busy.insert(vertex.tile) {
                return Err(format!("has two vertices on tile {}", vertex.tile));
            }
            if !program.codelets[vertex.codelet as usize].updates_output() {
                vertex.outputs.iter().for_each(|&place| self.valid.write(program, place));
            }
            for place in
                vertex.inputs.iter().flatten().map(|block| block.place).chain(vertex.outputs.iter().copied())
            {
                if program.share(place).tile != vertex.tile {
                    return Err(format!("has a vertex on tile {} that reaches for another", vertex.tile));
                }
                self.valid.check(program, place)?;
            }
        }
        Ok(())
    }

    fn send(&mut self, message: &Message, wire: &mut Vec<u8>, host: &mut Host<'_>) -> Result<(), Error> {
        let program = &*self.program;
        wire.clear();
        wire.try_reserve(message.bytes).map_err(|_| Error::OutOfMemory(message.bytes))?;
        wire.resize(message.bytes, 0);
        for block in &message.blocks {
            self.tiles[program.share(block.place).tile as usize].read(program, block, wire);
        }
        match &message.to {
            Recipients::Tiles(places) => {
                let shares = places.iter().map(|&place| program.share(place));
                shares
                    .for_each(|share| self.tiles[share.tile as usize].bytes_mut(share).copy_from_slice(wire));
            }
            // Micro-batches arrive in order.
            Recipients::Output(output) => host.outputs[*output].extend_from_slice(wire),
            Recipients::Control => host.condition = wire[0] != 0,
        }
        Ok(())
    }

    fn compute(&mut self, vertices: &[Vertex]) -> Result<(), ops::Error> {
        let (program, codelets) = (&*self.program, &self.codelets);
        let mut idle: Vec<_> = self.tiles.iter_mut().map(Some).collect();
        let mut work: Vec<_> =
            vertices.iter().filter_map(|vertex| Some((vertex, idle[vertex.tile as usize].take()?))).collect();
        let run = |share: &mut [(&Vertex, &mut Tile)]| {
            let mut registers = Vec::new();
            share.iter_mut().try_for_each(|(vertex, tile)| {
                tile.run(program, vertex, &codelets[vertex.codelet as usize], &mut registers)
            })
        };
        let mut shares = work.chunks_mut(vertices.len().div_ceil(self.threads).max(FEWEST_VERTICES));
        let first = shares.next().unwrap_or_default();
        std::thread::scope(|scope| {
            let others: Vec<_> = shares.map(|share| scope.spawn(|| run(share))).collect();
            run(first)?;
            others
                .into_iter()
                .try_for_each(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }
}

impl fmt::Debug for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulator")
            .field("tiles", &self.tiles.len())
            .field("threads", &self.threads)
            .finish_non_exhaustive()
    }
}
