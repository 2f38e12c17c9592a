//! Layers with states. They are unrolled, and each step shares the weights.

use ir_core::{DType, Data, TensorId};
use ops::Function::{Add, Mul, Sigmoid, Sub};
use ops::{
    Builder, Concat, Error, FixedPoint, IntegerMatMul, MatMul, Multiplier, Reduce, ReduceKind, Rounding,
    Saturation,
};

use super::layers::Epilogue;
use crate::node::{Activation, Built, Node, clamped, requantised};
use crate::table::invalid;

const MAX_STEPS: usize = 2048;
/// The positions of an LSTM's inputs. Each list of four is for the input, forget, cell and output gates.
const INPUT_WEIGHTS: usize = 1;
const RECURRENT_WEIGHTS: usize = 5;
const BIASES: usize = 12;
const HIDDEN: usize = 18;
const CELL: usize = 19;
/// The bits of fraction of a quantised gate, before its activation and after.
const GATE_BITS: u32 = 12;
const ACTIVATED_BITS: i32 = 15;

/// The two ways to compute an LSTM's step.
enum Arithmetic {
    Floats(Activation),
    /// With the bits of fraction of the cell.
    Integers(u32),
}

impl Arithmetic {
    /// What one side gives a gate.
    fn product(&self, b: &mut Builder<'_>, x: TensorId, epilogue: &Epilogue<'_>) -> Built {
        if let Self::Floats(_) = self {
            let weights = epilogue.weights.real(b).and_then(|weights| b.transpose_matrices(weights))?;
            return b
                .apply(MatMul, &[x, weights])
                .and_then(|sums| epilogue.of_floats(b, sums, Activation::NONE));
        }
        let inputs = b
            .transpose_matrices(epilogue.weights.id)
            .and_then(|weights| epilogue.with_zero_points(b, [x, weights]))?;
        let sums = b.apply(IntegerMatMul, &inputs)?;
        epilogue.of_integers(b, sums, 0.5f32.powi(GATE_BITS as i32), Saturation::new(DType::I16, 0))
    }

    /// A sum that is clamped to this size.
    fn add(&self, b: &mut Builder<'_>, terms: [TensorId; 2], most: Option<f64>) -> Built {
        let Self::Integers(bits) = *self else {
            return b
                .apply(Add, &terms)
                .and_then(|sum| most.map_or(Ok(sum), |most| clamped(b, sum, [-most, most])));
        };
        let whole = Saturation::new(DType::I16, 0);
        let to = most
            .map(|most| whole.of((most * f64::from(1 << bits)) as i64) as i32)
            .map_or(whole, |high| Saturation { low: -high, high, ..whole });
        b.apply(
            FixedPoint::Add {
                zeros: [0; 2],
                left_shift: 0,
                multipliers: [Multiplier::of(1.0); 3],
                subtracts: false,
                to,
            },
            &terms,
        )
    }

    fn activate(&self, b: &mut Builder<'_>, x: TensorId, is_tanh: bool, fraction_bits: u32) -> Built {
        match *self {
            Self::Floats(activation) if is_tanh => activation.apply(b, x),
            Self::Floats(_) => b.apply(Sigmoid, &[x]),
            Self::Integers(_) => {
                let table = b.constant(Data::vector(FixedPoint::logistic_table()));
                b.apply(FixedPoint::Logistic { is_tanh, fraction_bits }, &[x, table])
            }
        }
    }

    /// For integers, the product is also multiplied by `ratio`.
    fn multiply(&self, b: &mut Builder<'_>, factors: [TensorId; 2], ratio: f64, to: Saturation) -> Built {
        match self {
            Self::Floats(_) => b.apply(Mul, &factors),
            Self::Integers(_) => {
                b.apply(FixedPoint::Mul { zeros: [0; 2], multiplier: Multiplier::of(ratio), to }, &factors)
            }
        }
    }
}

pub(super) fn lstm(b: &mut Builder<'_>, node: &mut Node<'_>) -> Built {
    let (x, hidden, cell, activation) =
        (node.input(0)?, node.input(HIDDEN)?, node.input(CELL)?, node.activation(0)?);
    if [9, 10, 11, 16, 17, 20, 21, 22, 23].into_iter().any(|input| node.optional(input).is_some())
        || node.optional(INPUT_WEIGHTS).is_none()
    {
        return Err(Error::Unsupported(
            "an LSTM with peepholes, a projection, layer norm or no input gate".into(),
        ));
    }
    let (arithmetic, cell_bits, hidden_scale) = match node.is_on_bytes(0)? {
        false => (Arithmetic::Floats(activation), 0, 1.0),
        true => {
            let bits = -cell.scale()?.log2().round();
            if !(0.0..16.0).contains(&bits) || activation != Activation::TANH || cell.ty.dtype != DType::I16 {
                return Err(Error::Unsupported(
                    "a quantised LSTM whose cell is not of 16 bits, or whose activation is not tanh,".into(),
                ));
            }
            (Arithmetic::Integers(bits as u32), bits as u32, f64::from(hidden.scale()?))
        }
    };
    let (sequence, time) = match x.ty.shape[..] {
        [batch, depth] if node.name == "LSTM" => (b.reshape(x.id, [1, batch, depth])?, 0),
        [_, _, _] if node.name != "LSTM" => (x.id, usize::from(!node.options.get::<bool>(3)?)),
        _ => return Err(invalid(format!("its input is {}", x.ty))),
    };
    let (shape, units) = (b.ty(sequence)?.shape, node.shaped::<2>(INPUT_WEIGHTS)?.1[0]);
    if shape[time] > MAX_STEPS {
        return Err(Error::Unsupported(format!("an LSTM of over {MAX_STEPS} steps")));
    }
    let (batch, clip) =
        (shape[1 - time], Some(f64::from(node.options.get::<f32>(1)?)).filter(|&clip| clip > 0.0));
    let (mut state, mut memory, mut outputs) =
        (b.reshape(hidden.id, [batch, units])?, b.reshape(cell.id, [batch, units])?, Vec::new());
    let (unit, wide) = (0.5f64.powi(ACTIVATED_BITS), Saturation::new(DType::I16, 0));
    for step in 0..shape[time] {
        let now =
            b.slice(sequence, time, step..step + 1).and_then(|now| b.reshape(now, [batch, shape[2]]))?;
        let mut gate = |gate: usize| {
            let (weights, recurrent) =
                (node.input(INPUT_WEIGHTS + gate)?, node.input(RECURRENT_WEIGHTS + gate)?);
            let terms = [
                arithmetic.product(
                    b,
                    now,
                    &Epilogue { input: x, weights, biases: node.optional(BIASES + gate), axes_after: 0 },
                )?,
                arithmetic.product(
                    b,
                    state,
                    &Epilogue { input: hidden, weights: recurrent, biases: None, axes_after: 0 },
                )?,
            ];
            arithmetic.add(b, terms, None).and_then(|sum| arithmetic.activate(b, sum, gate == 2, GATE_BITS))
        };
        let [admitted, kept, new, shown] = [gate(0)?, gate(1)?, gate(2)?, gate(3)?];
        let terms = [
            arithmetic.multiply(b, [kept, memory], unit, wide)?,
            arithmetic.multiply(b, [admitted, new], unit * unit * f64::from(1 << cell_bits), wide)?,
        ];
        memory = arithmetic.add(b, terms, clip)?;
        let factors = [arithmetic.activate(b, memory, true, cell_bits)?, shown];
        state = arithmetic.multiply(b, factors, unit * unit / hidden_scale, hidden.saturation())?;
        outputs.push(b.reshape(state, if time == 0 { [1, batch, units] } else { [batch, 1, units] })?);
    }
    node.updates =
        vec![(HIDDEN, b.reshape(state, &hidden.ty.shape)?), (CELL, b.reshape(memory, &cell.ty.shape)?)];
    b.apply(Concat { axis: time }, &outputs)
}

/// Filters each input, remembers the last few results, and filters those over time.
pub(super) fn svdf(b: &mut Builder<'_>, node: &mut Node<'_>) -> Built {
    let ((x, [batch, _]), features, (over_time, [filters, len]), state) =
        (node.shaped(0)?, node.input(1)?, node.shaped(2)?, node.input(4)?);
    let (rank, result) = (node.count(0, 0)?, node.result());
    let epilogue = Epilogue { input: x, weights: features, biases: node.optional(3), axes_after: 0 };
    let newest = match node.is_on_bytes(0)? {
        false => features
            .real(b)
            .and_then(|weights| b.transpose_matrices(weights))
            .and_then(|weights| b.apply(MatMul, &[x.id, weights]))?,
        true => {
            let inputs = b
                .transpose_matrices(features.id)
                .and_then(|weights| epilogue.with_zero_points(b, [x.id, weights]))?;
            let (sums, ratio) =
                (b.apply(IntegerMatMul, &inputs)?, x.scale()? * features.scale()? / state.scale()?);
            requantised(b, sums, 0, Multiplier::of(ratio.into()), state.saturation())?
        }
    };
    let older = b.reshape(state.id, [batch, filters, len]).and_then(|all| b.slice(all, 2, 1..len.max(1)))?;
    let parts = [older, b.reshape(newest, [batch, filters, 1])?];
    let (memory, by_unit) = (b.apply(Concat { axis: 2 }, &parts)?, [filters / rank, rank * len]);
    let remembered = b.reshape(memory, [batch, by_unit[0], by_unit[1]])?;
    let output = if x.is_quantised() {
        let (weights, zero) = (b.reshape(over_time.id, by_unit)?, b.constant(Data::scalar(state.zero())));
        let mut sums = b.apply(FixedPoint::Sum(vec![2]), &[remembered, weights])?;
        if state.zero() != 0 {
            sums = b
                .apply(FixedPoint::Sum(vec![1]), &[weights, zero])
                .and_then(|excess| b.apply(Sub, &[sums, excess]))?;
        }
        let inputs = [
            b.reshape(sums, [batch, by_unit[0]])?,
            epilogue.biases.map_or_else(|| b.constant(Data::scalar(0i32)), |own| own.id),
        ];
        let ratio = state.scale()? * over_time.scale()? / result.scale()?;
        // TensorFlow Lite leaves the activation of a quantised one to the range of its result.
        b.requantise(inputs, 0, (&[Multiplier::of(ratio.into())], &[]), Rounding::Twice, result.saturation())?
    } else {
        let terms = over_time
            .real(b)
            .and_then(|weights| b.reshape(weights, by_unit))
            .and_then(|weights| b.apply(Mul, &[remembered, weights]))?;
        let sums = b
            .apply(Reduce { kind: ReduceKind::Sum, axes: vec![2] }, &[terms])
            .and_then(|sums| b.reshape(sums, [batch, by_unit[0]]))?;
        epilogue.of_floats(b, sums, node.activation(1)?)?
    };
    node.updates = vec![(4, b.reshape(memory, &state.ty.shape)?)];
    Ok(output)
}
