//! Execution phases: weights stay in remote memory, and each phase loads its own.

use std::collections::hash_map::Entry;

use ir_core::{OpId, Port};
use ops::{Graph, Ir};
use rustc_hash::FxHashMap;
use topocons::{Constraint, TopoCons};

use super::{Transfer, order};
use crate::{Error, TransformBuilder, Weight, cut_weights, phases, stored_bytes};

/// Makes each phase of a [sharded](crate::shard) graph [load](Transfer::Load) its weights before its first op,
/// and says how many phases there are. Unless ops have priorities, the loads of a phase are tied to each other, so that
/// a back end can make them one transfer.
///
/// Unless the ops have phases, they are cut into phases with about equal weights, of at most `phase_bytes`.
/// An op that reads more is [cut](cut_weights) first, if it can be. A weight that is broadcast stays on the device, as loading it would enlarge it.
pub fn stream_weights(ir: &mut Ir, constraints: &mut TopoCons, phase_bytes: usize) -> Result<usize, Error> {
    ops::verify_types(ir.main())?;
    let has_phases = ir.main().nodes().any(|(_, node)| node.placement().execution_phase.is_some());
    if !has_phases {
        cut_weights(ir.main_mut(), constraints, phase_bytes, &stored_bytes)?;
    }
    let order = order::by_placement(ir.main(), constraints);
    if !has_phases {
        assign(ir.main_mut(), &order, phase_bytes)?;
    }

    // Priorities outrank ties, and would put other ops between loads whose order the ties have fixed.
    let ties_loads = ir.main().nodes().all(|(_, node)| node.priority() == 0.0);
    let mut builder = TransformBuilder::new(ir);
    let (mut firsts, mut loads) = (FxHashMap::default(), FxHashMap::default());
    let (mut reads, mut orderings, mut last_loads) = (Vec::new(), Vec::new(), FxHashMap::default());
    for op in order {
        let node = builder.ir().main()[op].clone();
        let first = *firsts.entry(node.placement()).or_insert(op);
        builder.set_placement(node.placement());
        for (index, &input) in node.inputs().iter().enumerate() {
            let graph = builder.ir().main();
            if Weight::of(graph, input)
                .is_none_or(|weight| weight.data.bytes().len() < graph[input].ty().byte_len())
            {
                continue;
            }
            let loaded = match loads.entry((input, first)) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(slot) => {
                    let name = builder.unique_name(&format!("{}_loaded", graph[input].name()));
                    let loaded = builder.op(Transfer::Load, &[input], name)?;
                    let load = builder.producer(loaded).expect("the load was just added");
                    orderings.push(Constraint::new(load, first));
                    let previous = last_loads.insert(first, load).filter(|_| ties_loads);
                    orderings.extend(previous.map(|last| Constraint::tied(last, load)));
                    *slot.insert(loaded)
                }
            };
            reads.push((Port { op, index }, loaded));
        }
    }
    reads.into_iter().try_for_each(|(port, loaded)| ir.main_mut().set_input(port, loaded))?;
    constraints.insert_all(ir.main(), orderings)?;
    Ok(firsts.len())
}

fn assign(graph: &mut Graph, order: &[OpId], limit: usize) -> Result<(), Error> {
    let weights: Vec<_> = order.iter().map(|&op| order::weight_bytes(graph, op)).collect();
    let placement = |position: usize| graph[order[position]].placement();
    let steps: Vec<_> =
        (0..order.len()).map(|at| (weights[at], at > 0 && placement(at) != placement(at - 1))).collect();
    for (&op, phase) in order.iter().zip(phases(&steps, limit)) {
        graph.set_placement(op, graph[op].placement().with_execution_phase(phase as _))?;
    }
    Ok(())
}
