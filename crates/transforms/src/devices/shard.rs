//! Giving every op a device, and a stage in a pipeline.

use std::collections::BTreeMap;

use ir_core::{OpId, Placement};
use ops::{Graph, Ir, describe};
use topocons::TopoCons;

use super::{Sharding, balance, copies, order};
use crate::Error;

/// One of the three parts of a placement.
type Level = fn(&mut Placement) -> &mut Option<u32>;
const DEVICE: Level = |placement| &mut placement.virtual_graph;
const STAGE: Level = |placement| &mut placement.pipeline_stage;
const PHASE: Level = |placement| &mut placement.execution_phase;

/// Gives every op of the main graph a device, and joins the devices by [copies](crate::Transfer::Copy). Says
/// how many copies it made.
///
/// If no op has a device or a stage, the graph is cut into one stage for each device. Otherwise an op that has
/// none follows its inputs, or else its readers. Stages default to devices in a pipeline, and devices to stages.
///
/// A tensor is copied once to each other device that reads it, as `<name>_c<device>`. In a pipeline it is handed
/// through every stage on the way instead, so that it keeps step with its micro-batch. Once it is on its reader's
/// device it waits there, to be [restored](crate::Transfer::Restore).
///
/// # Errors
/// [`Error::Placement`] if an op is on a device that does not exist, a stage is on two devices, or an op needs one
/// of a later stage or phase. The graph is then unchanged.
pub fn shard(ir: &mut Ir, constraints: &TopoCons, sharding: &Sharding) -> Result<usize, Error> {
    ops::verify_types(ir.main())?;
    let graph = ir.main();
    let order = order::by_flow(graph, constraints);
    let placements = order.iter().map(|&op| (op, graph[op].placement())).collect();
    let mut placer = Placer { graph, constraints, order, placements };

    if placer.gives(STAGE) {
        placer.inherit(STAGE);
        placer.put_stages_on_devices(sharding.devices)?;
    } else if placer.gives(DEVICE) {
        placer.inherit(DEVICE);
        for placement in placer.placements.values_mut().filter(|_| sharding.pipelined) {
            placement.pipeline_stage = placement.virtual_graph;
        }
    } else {
        placer.inherit(PHASE);
        placer.check_ascending(PHASE, "phase")?;
        placer.order.sort_by_key(|op| placer.placements[op].execution_phase);
        for (op, device) in placer.order.iter().zip(balance::devices(graph, &placer.order, sharding)) {
            placer
                .placements
                .entry(*op)
                .and_modify(|at| *at = at.with_virtual_graph(device).with_pipeline_stage(device));
        }
    }
    placer.inherit(PHASE);
    placer.check(sharding.devices)?;

    for (op, placement) in placer.placements {
        ir.main_mut().set_placement(op, placement)?;
    }
    copies::insert(ir, constraints, sharding.pipelined)
}

struct Placer<'a> {
    graph: &'a Graph,
    constraints: &'a TopoCons,
    order: Vec<OpId>,
    placements: BTreeMap<OpId, Placement>,
}

impl Placer<'_> {
    fn get(&self, op: OpId, level: Level) -> Option<u32> {
        *level(&mut self.placements.get(&op).copied()?)
    }

    fn set_default(&mut self, op: OpId, level: Level, default: Option<u32>) {
        self.placements.entry(op).and_modify(|placement| *level(placement) = level(placement).or(default));
    }

    fn gives(&self, level: Level) -> bool {
        self.order.iter().any(|&op| self.get(op, level).is_some())
    }

    fn befores(&self, op: OpId) -> impl Iterator<Item = OpId> {
        self.graph.predecessors(op).chain(self.constraints.befores(op))
    }

    fn name(&self, op: OpId) -> String {
        describe(self.graph, &self.graph[op])
    }

    /// If any op has this part of a placement, gives it to all.
    fn inherit(&mut self, level: Level) {
        let Some(lowest) = self.order.iter().filter_map(|&op| self.get(op, level)).min() else { return };
        for op in self.order.clone() {
            self.set_default(op, level, self.befores(op).filter_map(|before| self.get(before, level)).max());
        }
        for op in self.order.clone().into_iter().rev() {
            let afters = self.graph.successors(op).chain(self.constraints.afters(op));
            self.set_default(
                op,
                level,
                afters.filter_map(|after| self.get(after, level)).min().or(Some(lowest)),
            );
        }
    }

    fn put_stages_on_devices(&mut self, devices: u32) -> Result<(), Error> {
        let mut devices_of_stages = BTreeMap::new();
        for &op in &self.order {
            let (Some(stage), Some(device)) = (self.get(op, STAGE), self.get(op, DEVICE)) else { continue };
            let &mut (first, known) = devices_of_stages.entry(stage).or_insert((op, device));
            if known != device {
                let (first, second) = (self.name(first), self.name(op));
                return Err(Error::Placement(format!(
                    "{first} and {second} are both in stage {stage}, but on devices {known} and {device}"
                )));
            }
        }
        for op in self.order.clone() {
            let device_of =
                |stage| devices_of_stages.get(&stage).map_or(stage % devices.max(1), |&(_, device)| device);
            self.set_default(op, DEVICE, self.get(op, STAGE).map(device_of));
        }
        Ok(())
    }

    fn check(&self, devices: u32) -> Result<(), Error> {
        // An op that asked for its device is named before one that only followed.
        let beyond = self.order.iter().filter(|&&op| self.get(op, DEVICE) >= Some(devices));
        if let Some(&op) = beyond.min_by_key(|&&op| self.graph[op].placement().virtual_graph.is_none()) {
            let (name, device) = (self.name(op), self.get(op, DEVICE).unwrap_or_default());
            return Err(Error::Placement(format!(
                "{name} is on device {device}, counted from 0, but the number of devices is {devices}"
            )));
        }
        self.check_ascending(STAGE, "stage")?;
        self.check_ascending(PHASE, "phase")?;

        let mut order = self.order.clone();
        order.sort_by_key(|&op| (self.get(op, STAGE), self.get(op, PHASE)));
        match order.windows(2).find(|pair| self.get(pair[0], PHASE) > self.get(pair[1], PHASE)) {
            Some(pair) => Err(Error::Placement(format!(
                "{} is in an earlier stage than {}, but in a later phase",
                self.name(pair[0]),
                self.name(pair[1])
            ))),
            None => Ok(()),
        }
    }

    fn check_ascending(&self, level: Level, what: &str) -> Result<(), Error> {
        for (op, own) in self.order.iter().filter_map(|&op| Some((op, self.get(op, level)?))) {
            let mut befores = self.befores(op).filter_map(|before| Some((before, self.get(before, level)?)));
            if let Some((before, later)) = befores.find(|&(_, theirs)| theirs > own) {
                let (name, before) = (self.name(op), self.name(before));
                return Err(Error::Placement(format!(
                    "{name} is in {what} {own}, but must follow {before}, which is in {what} {later}"
                )));
            }
        }
        Ok(())
    }
}
