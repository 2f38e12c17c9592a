//! The stages from a graph to a program.

use ops::Graph;
use transforms::{Budget, PassLog, State};

use crate::arena::Arena;
use crate::calls::Calls;
use crate::lower::{Lowered, lower};
use crate::program::{Buffer, Port, Program, Step};
use crate::{Error, adapt, check, schedule};

/// The work of the scheduler and of the packer in each try. All but the first are made only for a budget.
const EFFORTS: [(u64, u64); 2] = [(30_000_000, 100_000_000), (1_000_000_000, 3_000_000_000)];
/// Addresses have 32 bits, and a stride has a sign.
const MAX_BYTES: usize = 1 << 30;

impl Program {
    /// Compiles a [simplified](transforms::simplify) graph of fixed shapes that has no calls.
    ///
    /// Every budget gives the same calls of the same kernels, and so the same bits and the same speed. It decides only how long the
    /// search for their order and their addresses goes on. [`Budget::Whole`] runs one layer after another, on whole tensors.
    pub fn compile(
        mut graph: Graph,
        states: &[State],
        budget: Budget,
        log: &mut PassLog,
    ) -> Result<Self, Error> {
        if let Some((_, tensor)) =
            graph.tensors().find(|(_, tensor)| tensor.is_used() && tensor.shape().is_ranged())
        {
            return Err(Error::Unsupported(format!("the varying shape of {:?}", tensor.name())));
        }
        State::check(&graph, states)?;
        log.run("fixed point", || {
            transforms::to_fixed_point(&mut graph).map(|rewrites| ((), rewrites.to_string()))
        })?;
        log.run("adapt", || adapt::adapt(&mut graph).map(|count| ((), format!("{count} ops replaced"))))?;
        let lowered = log.run("lower", || {
            lower(&graph, states).map(|all| {
                let summary = format!("{} calls of {} kernels", all.calls.calls.len(), all.kernels.len());
                (all, summary)
            })
        })?;
        let arena = log.run("fit", || {
            fit(&lowered.calls, budget).map(|arena| {
                let summary = format!("{} pieces in {} bytes", arena.offsets.len(), arena.bytes);
                (arena, summary)
            })
        })?;
        if arena.bytes + lowered.constants.bytes().len() + lowered.weights.bytes().len() > MAX_BYTES {
            return Err(Error::TooLarge(format!("its arena and its weights take over {MAX_BYTES} bytes")));
        }
        log.run("check", || {
            check::check(&lowered.calls, &arena).map(|()| ((), "every read sees its value".into()))
        })?;
        Ok(assemble(lowered, &arena))
    }
}

fn fit(all: &Calls, budget: Budget) -> Result<Arena, Error> {
    let attempt = |(ordering, packing)| Arena::new(all, schedule::order(all, ordering)?, false, packing);
    let enough = match budget {
        Budget::Whole => return Arena::new(all, (0..all.calls.len()).collect(), true, EFFORTS[0].1),
        Budget::Bytes(bytes) => bytes,
        Budget::Min => 0,
        _ => usize::MAX,
    };
    let mut best = attempt(EFFORTS[0])?;
    for &effort in &EFFORTS[1..] {
        if best.bytes > enough {
            best = std::cmp::min_by_key(best, attempt(effort)?, |arena| arena.bytes);
        }
    }
    match budget {
        Budget::Bytes(budget) if best.bytes > budget => Err(Error::OverBudget { budget, least: best.bytes }),
        _ => Ok(best),
    }
}

fn assemble(
    Lowered { calls: all, kernels, layers, constants, weights, ports }: Lowered,
    arena: &Arena,
) -> Program {
    let steps = arena.order.iter().map(|&call| &all.calls[call]).map(|call| Step {
        layer: call.layer,
        instructions: call.instructions,
        kernel: call.kernel,
        addresses: call.operands.iter().map(|access| arena.address(&all, access)).collect(),
    });
    let buffers = all.tensors.iter().flat_map(|tensor| {
        tensor.pieces().map(|(piece, bytes)| Buffer {
            bytes: arena.offsets[piece]..arena.offsets[piece] + bytes.len(),
            live_range: arena.live_ranges[piece].clone(),
            tensor: tensor.name.clone().map(|name| (name, tensor.ty.clone())),
        })
    });
    let [inputs, outputs] = ports.map(|ports| {
        Vec::from_iter(ports.into_iter().map(|(name, ty, tensor, is_state)| {
            let start = arena.offset(&all.tensors[tensor], 0);
            Port { name, bytes: start..start + ty.byte_len(), ty, is_state }
        }))
    });
    Program {
        kernels,
        steps: steps.collect(),
        layers,
        buffers: buffers.collect(),
        inputs,
        outputs,
        arena_bytes: arena.bytes,
        alignment: arena.alignment,
        constants: constants.finished(),
        weights: weights.finished(),
    }
}
