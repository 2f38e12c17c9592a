//! RNN, GRU and LSTM, unrolled or as a loop. The inputs of all steps are projected by one product.

use ir_core::{DType, Shape, TensorId};
use reference::Function::{Add, Less, Mul, Select, Sub, Tanh};
use reference::{Concat, Gather, MatMul};

use crate::error::require;
use crate::registry::arguments::{sizes, unsupported_value};
use crate::registry::table::STANDARD;
use crate::{Attribute, Builder, Error, OpName, Registry, Request};

/// A longer sequence becomes a loop, which compiles in the same time at any length.
const MAX_UNROLLED: usize = 64;

pub(super) fn register(registry: &mut Registry) {
    registry.register(OpName::new("", "RNN", 7), |b, node| recurrent(b, node, Cell::Elman));
    registry.register(OpName::new("", "GRU", 7), |b, node| {
        recurrent(b, node, Cell::Gru { resets_product: node.flag("linear_before_reset", false)? })
    });
    registry.register(OpName::new("", "LSTM", 7), |b, node| {
        recurrent(b, node, Cell::Lstm { is_coupled: node.flag("input_forget", false)? })
    });
}

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    Elman,
    Gru { resets_product: bool },
    Lstm { is_coupled: bool },
}

impl Cell {
    /// The number of gates, the number of states, and the default activations.
    fn outline(self) -> (usize, usize, &'static [&'static str]) {
        match self {
            Self::Elman => (1, 1, &["Tanh"]),
            Self::Gru { .. } => (3, 1, &["Sigmoid", "Tanh"]),
            Self::Lstm { .. } => (4, 2, &["Sigmoid", "Tanh", "Tanh"]),
        }
    }
}

/// An activation's name, with its `alpha` and `beta` if they are given.
struct Activation(String, [Option<f64>; 2]);

/// The activations of all directions. Each takes from the lists of parameters only those that it has.
fn activations(node: &Request, defaults: &[&str], directions: usize) -> Result<Vec<Activation>, Error> {
    let given = node.texts("activations")?.map(|names| names.iter().map(String::as_str).collect());
    let names = given.unwrap_or_else(|| defaults.repeat(directions));
    // RNN's own default lists two, whatever the direction.
    let fits = [directions, 2].contains(&(names.len() / defaults.len())) && names.len() % defaults.len() == 0;
    require!(fits, "it has {} activations, not {}", names.len(), directions * defaults.len());
    let mut lists = [node.floats("activation_alpha")?, node.floats("activation_beta")?]
        .map(|list| list.into_iter().flatten());
    #[rustfmt::skip]
    let known = [
        ("Relu", 0), ("Tanh", 0), ("Sigmoid", 0), ("Softsign", 0), ("Softplus", 0), ("LeakyRelu", 1),
        ("ThresholdedRelu", 1), ("Elu", 1), ("HardSigmoid", 2), ("Affine", 2), ("ScaledTanh", 2),
    ];
    let activation = |given: &str| {
        let found = known.iter().find(|(name, _)| name.eq_ignore_ascii_case(given));
        let &(name, count) = found.ok_or_else(|| unsupported_value("activations", given))?;
        let parameters = [0, 1].map(|index| (index < count).then(|| lists[index].next()).flatten());
        Ok(Activation(name.into(), parameters))
    };
    names.into_iter().map(activation).collect()
}

/// The weights of one direction, and how to take a step with them. States are `[1, batch, hidden]`.
#[derive(Clone, Copy)]
struct Direction<'a> {
    cell: Cell,
    hidden: usize,
    /// `[hidden, gates * hidden]`
    recurrence: TensorId,
    /// The bias of the recurrence, where it cannot join that of the input.
    late_bias: Option<TensorId>,
    peepholes: Option<TensorId>,
    clip: f64,
    is_reversed: bool,
    activations: &'a [Activation],
}

impl Direction<'_> {
    fn activate(&self, b: &mut Builder<'_>, index: usize, x: TensorId) -> Result<TensorId, Error> {
        let Activation(name, [alpha, beta]) = &self.activations[index];
        match name.as_str() {
            "Affine" => b.widened(x, |b, x| b.affine(x, alpha.unwrap_or(1.0), beta.unwrap_or(0.0))),
            "ScaledTanh" => b.widened(x, |b, x| {
                let scaled = b.affine(x, beta.unwrap_or(1.0), 0.0)?;
                let bounded = b.apply(Tanh, &[scaled])?;
                b.affine(bounded, alpha.unwrap_or(1.0), 0.0)
            }),
            _ => {
                let given = [("alpha", alpha), ("beta", beta)].into_iter();
                let request = given
                    .filter_map(|(name, value)| Some((name, (*value)?)))
                    .fold(Request::new(OpName::onnx(name), [x]), |request, (name, value)| {
                        request.with(name, Attribute::Float(value as f32))
                    });
                Ok(STANDARD.build(b, &request)?[0])
            }
        }
    }

    /// Clips a gate's sum and activates it.
    fn gate(&self, b: &mut Builder<'_>, activation: usize, sum: TensorId) -> Result<TensorId, Error> {
        let sum = if self.clip.is_finite() { b.clamp(sum, -self.clip, self.clip)? } else { sum };
        self.activate(b, activation, sum)
    }

    /// The columns of some gates.
    fn part(&self, b: &mut Builder<'_>, all: TensorId, [first, end]: [usize; 2]) -> Result<TensorId, Error> {
        b.slice(all, b.ty(all)?.shape.len() - 1, first * self.hidden..end * self.hidden)
    }

    /// The new states, and then the step's output. An example that is not `active` keeps its states, and gives zeros.
    fn step(
        &self,
        b: &mut Builder<'_>,
        input: TensorId,
        active: Option<TensorId>,
        old: &[TensorId],
    ) -> Result<Vec<TensorId>, Error> {
        let mut new = match self.cell {
            Cell::Elman => {
                let sum = product_plus(b, old[0], self.recurrence, Some(input))?;
                vec![self.gate(b, 0, sum)?]
            }
            Cell::Gru { resets_product } => vec![self.gru(b, input, old[0], resets_product)?],
            Cell::Lstm { is_coupled } => self.lstm(b, input, [old[0], old[1]], is_coupled)?.into(),
        };
        new.push(new[0]);
        let Some(active) = active else { return Ok(new) };
        let idle = old.iter().copied().chain([b.scalar_like(0.0, input)?]);
        new.into_iter().zip(idle).map(|(new, idle)| b.apply(Select, &[active, new, idle])).collect()
    }

    /// The gates are update, reset and candidate.
    fn gru(
        &self,
        b: &mut Builder<'_>,
        input: TensorId,
        old: TensorId,
        resets_product: bool,
    ) -> Result<TensorId, Error> {
        let weights = self.part(b, self.recurrence, [0, if resets_product { 3 } else { 2 }])?;
        let product = product_plus(b, old, weights, self.late_bias)?;
        let mut gate = |index: usize| {
            let both = [self.part(b, product, [index, index + 1])?, self.part(b, input, [index, index + 1])?];
            let sum = b.apply(Add, &both)?;
            self.gate(b, 0, sum)
        };
        let (update, reset) = (gate(0)?, gate(1)?);
        let input = self.part(b, input, [2, 3])?;
        let sum = if resets_product {
            let product = self.part(b, product, [2, 3])?;
            let kept = b.apply(Mul, &[reset, product])?;
            b.apply(Add, &[kept, input])?
        } else {
            let (kept, weights) = (b.apply(Mul, &[reset, old])?, self.part(b, self.recurrence, [2, 3])?);
            product_plus(b, kept, weights, Some(input))?
        };
        let candidate = self.gate(b, 1, sum)?;
        let distance = b.apply(Sub, &[old, candidate])?;
        let kept = b.apply(Mul, &[update, distance])?;
        b.apply(Add, &[candidate, kept])
    }

    /// The gates are input, output, forget and candidate.
    fn lstm(
        &self,
        b: &mut Builder<'_>,
        input: TensorId,
        [hidden, cell]: [TensorId; 2],
        is_coupled: bool,
    ) -> Result<[TensorId; 2], Error> {
        let sums = product_plus(b, hidden, self.recurrence, Some(input))?;
        let gate = |b: &mut Builder<'_>, index: usize, seen: TensorId| {
            let mut sum = self.part(b, sums, [index, index + 1])?;
            if let Some(peepholes) = self.peepholes.filter(|_| index < 3) {
                let weights = self.part(b, peepholes, [index, index + 1])?;
                let glimpse = b.apply(Mul, &[seen, weights])?;
                sum = b.apply(Add, &[sum, glimpse])?;
            }
            self.gate(b, index / 3, sum)
        };
        let (admit, candidate) = (gate(b, 0, cell)?, gate(b, 3, cell)?);
        let keep = if is_coupled {
            let one = b.scalar_like(1.0, admit)?;
            b.apply(Sub, &[one, admit])?
        } else {
            gate(b, 2, cell)?
        };
        let terms = [b.apply(Mul, &[keep, cell])?, b.apply(Mul, &[admit, candidate])?];
        let cell = b.apply(Add, &terms)?;
        let factors = [gate(b, 1, cell)?, self.activate(b, 2, cell)?];
        Ok([b.apply(Mul, &factors)?, cell])
    }

    /// The last states, and then the outputs of all steps.
    fn unrolled(
        &self,
        b: &mut Builder<'_>,
        inputs: TensorId,
        active: Option<TensorId>,
        mut states: Vec<TensorId>,
    ) -> Result<Vec<TensorId>, Error> {
        let steps = b.ty(inputs)?.shape[0];
        let mut all = vec![b.slice(states[0], 0, 0..0)?; steps.max(1)];
        for step in (0..steps).map(|step| if self.is_reversed { steps - 1 - step } else { step }) {
            let mut row = |all: TensorId| b.slice(all, 0, step..step + 1);
            let (input, active) = (row(inputs)?, active.map(row).transpose()?);
            states = self.step(b, input, active, &states)?;
            all[step] = states.remove(states.len() - 1);
        }
        states.push(b.apply(Concat { axis: 0 }, &all)?);
        Ok(states)
    }

    /// Gives what [`unrolled`](Self::unrolled) does.
    fn looped(
        &self,
        b: &mut Builder<'_>,
        inputs: TensorId,
        active: Option<TensorId>,
        states: Vec<TensorId>,
    ) -> Result<Vec<TensorId>, Error> {
        let steps = b.shape_of(inputs)?.extent(0);
        let captured = [Some(inputs), Some(self.recurrence), active, self.late_bias, self.peepholes];
        let listed: Vec<_> = captured.into_iter().flatten().collect();
        let mut results = b.repeat_for(&steps, &states, &listed, |b, trip| {
            let mut own = trip.captured.iter().copied();
            let [.., active, late_bias, peepholes] = captured.map(|outer| outer.and_then(|_| own.next()));
            let mut step = trip.number;
            if self.is_reversed {
                let last = b.size_value(steps.size.clone() + -1)?;
                step = b.apply(Sub, &[last, step])?;
            }
            let mut row = |all: TensorId| b.apply(Gather { axis: 0 }, &[all, step]);
            let (input, active) = (row(trip.captured[0])?, active.map(row).transpose()?);
            Self { recurrence: trip.captured[1], late_bias, peepholes, ..*self }.step(
                b,
                input,
                active,
                trip.carried,
            )
        })?;
        if self.is_reversed {
            results[states.len()] = b.reversed(results[states.len()], 0)?;
        }
        Ok(results)
    }
}

fn product_plus(
    b: &mut Builder<'_>,
    rows: TensorId,
    weights: TensorId,
    addend: Option<TensorId>,
) -> Result<TensorId, Error> {
    let product = b.apply(MatMul, &[rows, weights])?;
    addend.map_or(Ok(product), |addend| b.apply(Add, &[product, addend]))
}

/// `[steps, batch, 1]`: whether a step lies within an example's length.
fn within_lengths(b: &mut Builder<'_>, lengths: TensorId, shape: &Shape) -> Result<TensorId, Error> {
    let (steps, batch) = (shape.size(0), shape[1]);
    let lengths = b.reshape(b.shaped(lengths, "sequence_lens", &[batch])?, [batch, 1])?;
    let (lengths, places) = (b.convert(lengths, DType::I64)?, b.counting(shape.select([0]).then([1, 1]), 1)?);
    // Looking each length up refuses those out of range. A negative one must not count from the end.
    let (zero, possible) =
        (b.scalar_like(0.0, lengths)?, b.counting(ir_core::Extent::from(steps.clone() + 1), 1)?);
    let choice = [b.apply(Less, &[lengths, zero])?, b.with_size(Sub, lengths, steps + 1)?, lengths];
    let indices = b.apply(Select, &choice)?;
    let lengths = b.apply(Gather { axis: 0 }, &[possible, indices])?;
    b.apply(Less, &[places, lengths])
}

fn recurrent(b: &mut Builder<'_>, node: &Request, cell: Cell) -> Result<Vec<TensorId>, Error> {
    let (gates, state_count, defaults) = cell.outline();
    let reversals: &[bool] = match node.text("direction", "forward")? {
        "forward" => &[false],
        "reverse" => &[true],
        "bidirectional" => &[false, true],
        other => return Err(unsupported_value("direction", other)),
    };
    let is_batch_first = node.flag("layout", false)?;
    let turned = |b: &mut Builder<'_>, x: TensorId, axes: &[usize]| {
        if is_batch_first { b.permute(x, axes.iter().copied()) } else { Ok(x) }
    };
    let x = turned(b, node.input(0)?, &[1, 0, 2])?;
    let ([steps, batch, width], [_, _, hidden]) = (b.lens(x, "X")?, b.lens(node.input(2)?, "R")?);
    if let Some(stated) = node.int("hidden_size")? {
        require!(sizes(&[stated], "hidden_size")? == [hidden], "\"hidden_size\" is {stated}, not {hidden}");
    }
    let (columns, count) = (gates.saturating_mul(hidden), reversals.len());
    let activations = activations(node, defaults, count)?;
    let clip = node.float("clip", f32::INFINITY)?;
    require!(clip >= 0.0, "\"clip\" is {clip}");
    let shape = b.shape_of(x)?;
    let active = node.optional_input(4).map(|lens| within_lengths(b, lens, &shape)).transpose()?;

    let mut outputs = vec![Vec::new(); 1 + state_count];
    for (index, &is_reversed) in reversals.iter().enumerate() {
        let own = |b: &mut Builder<'_>, all: TensorId, name: &str, shape: &[usize]| {
            let own = b.slice(b.shaped(all, name, &[&[count], shape].concat())?, 0, index..index + 1)?;
            b.reshape(own, shape)
        };
        let mut matrix = |input: usize, name: &str, rows: usize| {
            let matrix = own(b, node.input(input)?, name, &[columns, rows])?;
            b.transpose_matrices(matrix)
        };
        let (projection, recurrence) = (matrix(1, "W", width)?, matrix(2, "R", hidden)?);
        let (mut bias, mut late_bias) = (None, None);
        if let Some(all) = node.optional_input(3) {
            let both = own(b, all, "B", &[2 * columns])?;
            let both = [b.slice(both, 0, 0..columns)?, b.slice(both, 0, columns..2 * columns)?];
            (bias, late_bias) = match cell {
                Cell::Gru { resets_product: true } => (Some(both[0]), Some(both[1])),
                _ => (Some(b.apply(Add, &both)?), None),
            };
        }
        let peepholes = (state_count == 2).then(|| node.optional_input(7)).flatten();
        let direction = Direction {
            cell,
            hidden,
            recurrence,
            late_bias,
            peepholes: peepholes.map(|all| own(b, all, "P", &[3 * hidden])).transpose()?,
            clip,
            is_reversed,
            activations: &activations[index * defaults.len()..],
        };
        let initial = |(state, name): (usize, &str)| {
            let start = match node.optional_input(5 + state) {
                Some(all) => {
                    turned(b, all, &[1, 0, 2]).and_then(|all| own(b, all, name, &[batch, hidden]))?
                }
                None => b.scalar_like(0.0, x)?,
            };
            let start =
                if b.shape_of(start)?.is_empty() { start } else { b.with_len(start, 0, shape.extent(1))? };
            b.expand(start, Shape::from([1]).then(shape.extent(1)).then([hidden]))
        };
        let states =
            (0..state_count).zip(["initial_h", "initial_c"]).map(initial).collect::<Result<_, _>>()?;
        let projected = product_plus(b, x, projection, bias)?;
        let run =
            if steps <= MAX_UNROLLED && !shape.varies(0) { Direction::unrolled } else { Direction::looped };
        let mut results = run(&direction, b, projected, active, states)?;
        if let Some(active) = active.filter(|_| steps > 0) {
            // An example of no steps has no last state. ONNX leaves it open, and ONNX Runtime gives zeros.
            let has_steps = b.slice(active, 0, 0..1)?;
            for state in &mut results[..state_count] {
                *state = b.only_where(has_steps, *state, 0.0)?;
            }
        }
        outputs[0].push(b.reshape(results[state_count], [steps, 1, batch, hidden])?);
        outputs[1..].iter_mut().zip(results).for_each(|(output, state)| output.push(state));
    }
    let join = |(output, parts): (usize, &Vec<TensorId>)| {
        let whole = b.apply(Concat { axis: usize::from(output == 0) }, parts)?;
        turned(b, whole, if output == 0 { &[2, 0, 1, 3] } else { &[1, 0, 2] })
    };
    outputs.iter().enumerate().map(join).collect()
}
