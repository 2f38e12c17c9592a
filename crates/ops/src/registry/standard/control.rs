//! If, Loop and Scan.
//!
//! Each becomes a [`Control`](crate::Control). Branches may give different lengths, and a loop may stack as many rows as
//! its data decide. What a loop carries must keep its shape, or else the loop is unrolled at compile time.

use ir_core::{DType, Data, Extent, TensorId, TensorType};
use reference::{Concat, Function, Gather, View};

use crate::error::{invalid, require};
use crate::registry::arguments::{axis, required, sizes};
use crate::registry::request::preferred;
use crate::registry::subgraph::Outputs;
use crate::{Builder, Error, OpName, Registry, Request, Subgraph, Trip};

/// The most trips that are unrolled.
const MAX_UNROLLED: usize = 4096;

pub(super) fn register(registry: &mut Registry) {
    registry.register(OpName::new("", "If", 1), choose);
    registry.register(OpName::new("", "Loop", 1), |b, node| Loop::read(b, node)?.build(b, node));
    registry.register(OpName::new("", "Scan", 8), batched_scan);
    registry.register(OpName::new("", "Scan", 9), |b, node| {
        let scan = Scan::read(node, node.inputs()?.len(), "scan_input_directions")?;
        scan.build(b, &node.inputs()?)
    });
}

/// A tensor of one element, without its axes.
fn lone(b: &mut Builder<'_>, tensor: TensorId, dtype: DType, what: &str) -> Result<TensorId, Error> {
    let ty = b.ty(tensor)?;
    require!(ty.dtype == dtype && ty.shape.element_count() == 1, "{what} is {ty}, not one {dtype}");
    b.reshape(tensor, [])
}

/// Floats that a condition depends on are data, however few they are, and so are never compiled in.
fn is_true(b: &Builder<'_>, condition: TensorId) -> Result<bool, Error> {
    let mut known = b.known(condition, "its condition");
    if let Err(Error::NotConstant { inputs, .. }) = &mut known
        && inputs.iter().any(|&input| b.graph()[input].dtype().is_float())
    {
        inputs.clear();
    }
    Ok(known?.bytes() != [0])
}

/// Whether giving values to some graph inputs would get past this error.
fn needs_binding(error: &Error) -> bool {
    matches!(error.cause(), Error::NotConstant { inputs, .. } if !inputs.is_empty())
}

fn choose(b: &mut Builder<'_>, node: &Request) -> Outputs {
    let (then, otherwise) = (node.graph("then_branch")?, node.graph("else_branch")?);
    let (then, otherwise) = (required(then, "then_branch")?, required(otherwise, "else_branch")?);
    let condition = lone(b, node.input(0)?, DType::Bool, "its condition")?;
    let unknown = match is_true(b, condition) {
        Ok(side) => return if side { then } else { otherwise }.inline(b, &[]),
        Err(unknown) => unknown,
    };
    let captured = [then.captured(), otherwise.captured()].concat();
    let build = |b: &mut Builder<'_>, side: bool, captured: &[TensorId]| {
        let (first, second) = captured.split_at(then.captured().len());
        if side { then.build(b, &[], first) } else { otherwise.build(b, &[], second) }
    };
    let mut types = Vec::new();
    let mut branched = b.branch(condition, &captured, |b, side, captured| {
        build(b, side, captured).inspect(|results| {
            types.push(results.iter().map(|&own| b.graph()[own].ty().clone()).collect::<Vec<_>>())
        })
    });
    if let ([first, second], true) = (&types[..], branched.is_err() && !needs_binding(&unknown))
        && let Some(rooms) = common_rooms(first, second)
    {
        branched = branch_of_any_length(b, condition, &captured, &rooms, &build);
    }
    branched.map_err(|error| match (needs_binding(&unknown), needs_binding(&error)) {
        (_, true) => error,
        (true, _) => unknown,
        _ => with_limit(error, &unknown),
    })
}

/// For each result of two branches, the axes on which they may differ, each with room for either. `None` if they differ
/// in more than lengths.
fn common_rooms(first: &[TensorType], second: &[TensorType]) -> Option<Vec<Vec<(usize, usize)>>> {
    let rooms = |(a, b): (&TensorType, &TensorType)| {
        let is_measured =
            |axis: usize| a.shape.size(axis).variables().iter().any(|variable| variable.is_measured);
        let differing = (0..a.shape.len())
            .filter(|&axis| a.shape.extent(axis) != b.shape.extent(axis) || is_measured(axis));
        ((a.dtype, a.shape.len()) == (b.dtype, b.shape.len()))
            .then(|| differing.map(|axis| (axis, a.shape[axis].max(b.shape[axis]))).collect())
    };
    first.iter().zip(second).map(rooms).collect::<Option<_>>().filter(|_| first.len() == second.len())
}

/// Each branch fills its results up to their rooms, and also gives their lengths.
fn branch_of_any_length(
    b: &mut Builder<'_>,
    condition: TensorId,
    captured: &[TensorId],
    rooms: &[Vec<(usize, usize)>],
    build: &dyn Fn(&mut Builder<'_>, bool, &[TensorId]) -> Outputs,
) -> Outputs {
    let mut results = b.branch(condition, captured, |b, side, captured| {
        let (mut results, mut lens) = (build(b, side, captured)?, Vec::new());
        for (result, rooms) in results.iter_mut().zip(rooms) {
            for &(axis, room) in rooms {
                lens.push(b.size_value(b.shape_of(*result)?.size(axis))?);
                *result = b.extend(*result, axis, room.into())?;
            }
        }
        Ok([results, lens].concat())
    })?;
    let mut lens = results.split_off(rooms.len()).into_iter();
    for (result, rooms) in results.iter_mut().zip(rooms) {
        for (&(axis, room), len) in rooms.iter().zip(lens.by_ref()) {
            let len = b.measure(len, 0..=room, false)?;
            *result = b.truncate(*result, &b.shape_of(*result)?.with(axis, len), Vec::new())?;
        }
    }
    Ok(results)
}

/// Why it could not stay a branch or a loop, and the limit that kept it from being resolved at compile time instead.
/// If that only depends on data, the first says it all.
fn with_limit(error: Error, unresolved: &Error) -> Error {
    match unresolved {
        Error::NotConstant { .. } | Error::Ranged(_) => error,
        limit => invalid!("{error}; and {limit}"),
    }
}

/// The trips of a loop, written out one after another.
struct Unrolled {
    trips: usize,
    carried: Vec<TensorId>,
    /// For each stacked output, what each trip gave.
    layers: Vec<Vec<TensorId>>,
}

impl Unrolled {
    fn new(carried: &[TensorId], stacked: usize) -> Self {
        Self { trips: 0, carried: carried.to_vec(), layers: vec![Vec::new(); stacked] }
    }

    fn add(
        &mut self,
        b: &mut Builder<'_>,
        captured: &[TensorId],
        build: impl FnOnce(&mut Builder<'_>, Trip<'_>) -> Outputs,
    ) -> Result<(), Error> {
        require!(
            self.trips < MAX_UNROLLED,
            "it must be unrolled, but makes over {MAX_UNROLLED} trips, which is the limit"
        );
        let number = b.constant(Data::scalar(self.trips as i64));
        let mut results = build(b, Trip { number, carried: &self.carried, captured })?;
        let stacked = results.split_off(self.carried.len());
        self.layers.iter_mut().zip(stacked).for_each(|(layers, layer)| layers.push(layer));
        (self.trips, self.carried) = (self.trips + 1, results);
        Ok(())
    }

    fn finish(self, b: &mut Builder<'_>) -> Outputs {
        self.carried.into_iter().map(Ok).chain(self.layers.iter().map(|layers| stack(b, layers))).collect()
    }
}

fn stack(b: &mut Builder<'_>, layers: &[TensorId]) -> Result<TensorId, Error> {
    require!(!layers.is_empty(), "it has nothing to stack, so the shape of an output is not known");
    let layers = layers.iter().map(|&layer| b.apply(View::unsqueeze(&b.ty(layer)?.shape, &[0])?, &[layer]));
    let layers = layers.collect::<Result<Vec<_>, _>>()?;
    b.apply(Concat { axis: 0 }, &layers)
}

struct Loop<'a> {
    body: &'a Subgraph,
    limit: Option<TensorId>,
    condition: TensorId,
    carried: Vec<TensorId>,
    /// How many of the body's outputs to stack are wanted.
    stacked: usize,
}

impl<'a> Loop<'a> {
    fn read(b: &mut Builder<'_>, node: &'a Request) -> Result<Self, Error> {
        let body = required(node.graph("body")?, "body")?;
        let limit = node.optional_input(0).map(|limit| lone(b, limit, DType::I64, "its trip count"));
        let condition = node.optional_input(1).unwrap_or_else(|| truth(b));
        let carried = node.inputs_from(2)?;
        require!(body.outputs() > carried.len(), "its body gives too few outputs");
        Ok(Self {
            body,
            limit: limit.transpose()?,
            condition: lone(b, condition, DType::Bool, "its condition")?,
            stacked: node.outputs().min(body.outputs() - 1).saturating_sub(carried.len()),
            carried,
        })
    }

    /// Whether to go on after a trip, and the values that it carries and stacks.
    fn trip(&self, b: &mut Builder<'_>, trip: Trip<'_>) -> Result<(TensorId, Vec<TensorId>), Error> {
        let inputs = [&[trip.number, truth(b)], trip.carried].concat();
        let outputs = self.body.build(b, &inputs, trip.captured)?;
        let condition = lone(b, outputs[0], DType::Bool, "the condition that its body gives")?;
        Ok((condition, outputs[1..][..self.carried.len() + self.stacked].to_vec()))
    }

    /// The most trips that it makes, if it has a limit or never starts.
    fn most_trips(&self, b: &Builder<'_>) -> Result<Option<usize>, Error> {
        let starts = is_true(b, self.condition);
        if starts == Ok(false) {
            return Ok(Some(0));
        }
        // The limit is asked for first, since the condition often follows from the same inputs.
        let limit = self.limit.map(|limit| b.known(limit, "its trip count")).transpose()?;
        starts?;
        Ok(limit.as_ref().and_then(Data::splat_value).map(|limit| limit.to_int().try_into().unwrap_or(0)))
    }

    fn build(&self, b: &mut Builder<'_>, node: &Request) -> Outputs {
        let most = self.most_trips(b);
        let counted = if let Ok(Some(trips)) = most { self.counted(b, trips) } else { None };
        let rolled = counted.or_else(|| (self.stacked == 0).then(|| self.open_ended(b)));
        let first = match rolled {
            // Only following the trips can tell how much it stacks.
            None => {
                return match most.and_then(|most| self.unrolled(b, most, true)) {
                    Err(unknown) if node.is_left_to_run(&unknown) => {
                        self.stacking(b).map_err(|error| preferred(unknown, error))
                    }
                    followed => followed,
                };
            }
            Some(Err(error)) if !needs_binding(&error) => error,
            Some(outcome) => return outcome,
        };
        let is_in_body = |error: &Error| matches!(error, Error::At { .. });
        most.and_then(|most| self.unrolled(b, most, false)).map_err(|second| match second {
            _ if is_in_body(&second) || needs_binding(&second) => second,
            _ => with_limit(first, &second),
        })
    }

    /// `None` if its condition may end it sooner.
    fn counted(&self, b: &mut Builder<'_>, trips: usize) -> Option<Outputs> {
        let mut may_stop_early = false;
        let rolled = b.repeat(Some(trips), &self.carried, self.body.captured(), |b, trip| {
            let (condition, results) = self.trip(b, trip)?;
            may_stop_early = trips > 1 && is_true(b, condition) != Ok(true);
            require!(!may_stop_early, "it may stop early");
            Ok(results)
        });
        (!may_stop_early).then_some(rolled)
    }

    /// The limit becomes a part of the condition.
    fn open_ended(&self, b: &mut Builder<'_>) -> Outputs {
        let go_on = |b: &mut Builder<'_>, condition, trips, limit: Option<&TensorId>| {
            let Some(&limit) = limit else { return Ok(condition) };
            let is_below = b.apply(Function::Less, &[trips, limit])?;
            b.apply(Function::And, &[condition, is_below])
        };
        let zero = b.constant(Data::scalar(0i64));
        let carried = [&self.carried[..], &[go_on(b, self.condition, zero, self.limit.as_ref())?]].concat();
        let captured = [self.body.captured(), self.limit.as_slice()].concat();
        b.repeat(None, &carried, &captured, |b, trip| {
            let (captured, limit) = trip.captured.split_at(self.body.captured().len());
            let carried = &trip.carried[..self.carried.len()];
            let (condition, mut results) = self.trip(b, Trip { carried, captured, ..trip })?;
            require!(!limit.is_empty() || is_true(b, condition) != Ok(true), "it would never end");
            let trips = b.with_scalar(Function::Add, trip.number, 1.0)?;
            results.push(go_on(b, condition, trips, limit.first())?);
            Ok(results)
        })
        .map(|results| results[..self.carried.len()].to_vec())
    }

    /// Stacks have room for the most trips, and are then cut back to those that were made.
    fn stacking(&self, b: &mut Builder<'_>) -> Outputs {
        let limit = self.limit.map(|limit| b.with_scalar(Function::Max, limit, 0.0)).transpose()?;
        // Exporters give a loop with no limit the largest integer as one.
        let stated = limit.and_then(|limit| b.bound_of(limit));
        let room = stated.or(b.max_length).ok_or_else(|| Error::Unbounded("its number of trips".into()))?;
        let limit = limit.map_or_else(|| b.size_value(i64::MAX.into()), Ok)?;
        // The trip after the last that has room is not made, but is counted, so that the run fails.
        let next = |b: &mut Builder<'_>, condition, made, limit| {
            let goes_on = b
                .apply(Function::Less, &[made, limit])
                .and_then(|is_below| b.apply(Function::And, &[condition, is_below]))?;
            let count =
                b.convert(goes_on, DType::I64).and_then(|one| b.apply(Function::Add, &[made, one]))?;
            let has_room = b.with_scalar(Function::Less, made, room as f64)?;
            Ok::<_, Error>([count, b.apply(Function::And, &[goes_on, has_room])?])
        };
        let (own, none) = (self.carried.len(), b.constant(Data::scalar(0i64)));
        let (carried, captured) = (
            [&self.carried[..], &next(b, self.condition, none, limit)?].concat(),
            [self.body.captured(), &[limit]].concat(),
        );
        let mut results = b.repeat_stacking(&room.max(1).into(), &carried, &captured, &mut |b, trip| {
            let (captured, limit) = trip.captured.split_at(self.body.captured().len());
            let (condition, mut results) =
                self.trip(b, Trip { carried: &trip.carried[..own], captured, ..trip })?;
            let made = b.with_scalar(Function::Add, trip.number, 1.0)?;
            results.splice(own..own, next(b, condition, made, limit[0])?);
            Ok(results)
        })?;
        let trips = b.measure(results[own], 0..=room, stated.is_none())?;
        results.drain(own..own + 2);
        for stack in &mut results[own..] {
            *stack = b.truncate(*stack, &b.shape_of(*stack)?.with(0, trips.clone()), Vec::new())?;
        }
        Ok(results)
    }

    /// If it is unrolled only to `count` its trips, it is rolled up again where that works.
    fn unrolled(&self, b: &mut Builder<'_>, most: Option<usize>, count: bool) -> Outputs {
        let (mut unrolled, mut condition) = (Unrolled::new(&self.carried, self.stacked), self.condition);
        while most.is_none_or(|most| unrolled.trips < most) && is_true(b, condition)? {
            unrolled.add(b, self.body.captured(), |b, trip| {
                let results;
                (condition, results) = self.trip(b, trip)?;
                Ok(results)
            })?;
        }
        let roll = |b: &mut Builder<'_>, trip: Trip<'_>| Ok(self.trip(b, trip)?.1);
        let rolled = count.then(|| b.repeat(Some(unrolled.trips), &self.carried, self.body.captured(), roll));
        rolled.and_then(Result::ok).map_or_else(|| unrolled.finish(b), Ok)
    }
}

fn truth(b: &mut Builder<'_>) -> TensorId {
    let ty = TensorType::new(DType::Bool, []);
    b.constant(Data::from_bytes(ty, [1]).expect("a flag is one byte"))
}

struct Scan<'a> {
    body: &'a Subgraph,
    carried: usize,
    /// The axis of each scanned input, and whether it is taken backwards.
    inputs: Vec<(i64, bool)>,
    outputs: Vec<(i64, bool)>,
}

impl<'a> Scan<'a> {
    fn read(node: &'a Request, given: usize, input_directions: &str) -> Result<Self, Error> {
        let body = required(node.graph("body")?, "body")?;
        let scanned = required(node.int("num_scan_inputs")?, "num_scan_inputs")?;
        let scanned = usize::try_from(scanned).ok().filter(|scanned| (1..=given).contains(scanned));
        let carried = given - scanned.ok_or_else(|| invalid!("it must scan from 1 to {given} inputs"))?;
        require!(body.outputs() >= carried, "its body gives too few outputs");
        let list = |name: &str, len: usize| {
            let list = node.ints(name)?.unwrap_or(vec![0; len]);
            require!(list.len() == len, "{name:?} must have {len} entries");
            Ok::<_, Error>(list.into_iter())
        };
        let ways = |axes: &str, directions: &str, len: usize| {
            Ok::<_, Error>(list(axes, len)?.zip(list(directions, len)?.map(|flag| flag != 0)).collect())
        };
        Ok(Self {
            body,
            carried,
            inputs: ways("scan_input_axes", input_directions, given - carried)?,
            outputs: ways("scan_output_axes", "scan_output_directions", body.outputs() - carried)?,
        })
    }

    fn build(&self, b: &mut Builder<'_>, inputs: &[TensorId]) -> Outputs {
        let (carried, scanned) = inputs.split_at(self.carried);
        let (mut captured, mut lens) = (Vec::new(), Vec::new());
        for (&input, &(along, backwards)) in scanned.iter().zip(&self.inputs) {
            let sequence = b.move_axis(input, axis(along, b.ty(input)?.shape.len())?, 0)?;
            let len = b.shape_of(sequence)?.extent(0);
            let sequence = lens
                .first()
                .filter(|_| !len.is_fixed())
                .map_or(Ok(sequence), |first: &Extent| b.with_len(sequence, 0, first.clone()))?;
            lens.push(b.shape_of(sequence)?.extent(0));
            captured.push(if backwards { b.reversed(sequence, 0)? } else { sequence });
        }
        require!(
            lens.iter().all(|len| *len == lens[0]),
            "it scans sequences of the lengths {:?}",
            lens.iter().map(|len| &len.size).collect::<Vec<_>>()
        );
        captured.extend(self.body.captured());

        let step = |b: &mut Builder<'_>, trip: Trip<'_>| {
            let (sequences, captured) = trip.captured.split_at(scanned.len());
            let mut inputs = trip.carried.to_vec();
            for &sequence in sequences {
                inputs.push(b.apply(Gather { axis: 0 }, &[sequence, trip.number])?);
            }
            self.body.build(b, &inputs, captured)
        };
        let mut results = match b.repeat_for(&lens[0], carried, &captured, step) {
            Err(error) if lens[0].is_fixed() && lens[0].bound > 0 && !needs_binding(&error) => {
                let mut unrolled = Unrolled::new(carried, self.outputs.len());
                (0..lens[0].bound).try_for_each(|_| unrolled.add(b, &captured, step))?;
                unrolled.finish(b)?
            }
            rolled => rolled?,
        };
        for (result, &(along, backwards)) in results[self.carried..].iter_mut().zip(&self.outputs) {
            let sequence = if backwards { b.reversed(*result, 0)? } else { *result };
            *result = b.move_axis(sequence, 0, axis(along, b.ty(sequence)?.shape.len())?)?;
        }
        Ok(results)
    }
}

/// Scan's first form has a batch axis in front, and a length for each example. Zeros follow what is shorter.
fn batched_scan(b: &mut Builder<'_>, node: &Request) -> Outputs {
    let inputs = node.inputs_from(1)?;
    let scan = Scan::read(node, inputs.len(), "directions")?;
    let shapes = inputs.iter().map(|&input| Ok(b.ty(input)?.shape)).collect::<Result<Vec<_>, Error>>()?;
    let [batch, longest, ..] = shapes[scan.carried][..] else {
        return Err(invalid!("what it scans needs a batch axis and a sequence axis"));
    };
    require!(batch <= MAX_UNROLLED, "its batch has over {MAX_UNROLLED} examples, which is the limit");
    let lens = node.known_ints(b, 0, "sequence_lens")?.unwrap_or(vec![longest as i64; batch]);
    require!(
        lens.len() == batch && shapes.iter().all(|shape| shape.first() == Some(&batch)),
        "its inputs do not all have a batch of {batch}"
    );
    let mut examples = vec![Vec::new(); scan.body.outputs()];
    for (example, len) in sizes(&lens, "sequence_lens")?.into_iter().enumerate() {
        let mut own = Vec::new();
        for (position, (&input, shape)) in inputs.iter().zip(&shapes).enumerate() {
            let row = b.slice(input, 0, example..example + 1)?;
            let row = b.reshape(row, &shape[1..])?;
            own.push(if position < scan.carried { row } else { b.slice(row, 0, 0..len)? });
        }
        for (position, mut result) in scan.build(b, &own)?.into_iter().enumerate() {
            if position >= scan.carried && len < longest {
                let (zero, mut shape) = (b.scalar_like(0.0, result)?, b.ty(result)?.shape);
                shape[0] = longest - len;
                let padding = b.expand(zero, shape)?;
                result = b.apply(Concat { axis: 0 }, &[result, padding])?;
            }
            examples[position].push(result);
        }
    }
    examples.iter().map(|results| stack(b, results)).collect()
}
