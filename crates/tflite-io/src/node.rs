//! One operator, and the steps that many share.

use ir_core::{DType, Data, Permutation, TensorId};
use ops::Function::{Clip, Relu, Tanh};
use ops::{Builder, Error, Multiplier, Rounding, Saturation, View};

use crate::table::{Table, invalid};
use crate::tensor::{Declared, Tensor};

pub(crate) type Built = Result<TensorId, Error>;

/// The schema's `ActivationFunctionType`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Activation(pub(crate) i8);

impl Activation {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const RELU: Self = Self(1);
    pub(crate) const RELU_N1_TO_1: Self = Self(2);
    pub(crate) const RELU6: Self = Self(3);
    pub(crate) const TANH: Self = Self(4);

    fn bounds(self) -> Result<[f32; 2], Error> {
        match self {
            Self::NONE => Ok([f32::NEG_INFINITY, f32::INFINITY]),
            Self::RELU => Ok([0.0, f32::INFINITY]),
            Self::RELU_N1_TO_1 => Ok([-1.0, 1.0]),
            Self::RELU6 => Ok([0.0, 6.0]),
            _ => Err(Error::Unsupported(format!("the activation function number {} here", self.0))),
        }
    }

    pub(crate) fn apply(self, b: &mut Builder<'_>, x: TensorId) -> Built {
        match self {
            Self::NONE => Ok(x),
            Self::RELU => b.apply(Relu, &[x]),
            Self::TANH => b.apply(Tanh, &[x]),
            _ => self.bounds().and_then(|[low, high]| clamped(b, x, [low.into(), high.into()])),
        }
    }

    /// The same as a range of a quantised result.
    pub(crate) fn saturation(self, result: &Declared) -> Result<Saturation, Error> {
        let [low, high] = self.bounds()?;
        Ok(Saturation { low: result.element(low)?, high: result.element(high)?, ..result.saturation() })
    }
}

pub(crate) fn clamped(b: &mut Builder<'_>, x: TensorId, [low, high]: [f64; 2]) -> Built {
    let inputs = [x, b.scalar_like(low, x)?, b.scalar_like(high, x)?];
    b.apply(Clip, &inputs)
}

pub(crate) fn permuted(b: &mut Builder<'_>, x: TensorId, axes: impl IntoIterator<Item = usize>) -> Built {
    b.apply(View::Transpose(Permutation::new(axes)?), &[x])
}

/// `(x + offset) * multiplier`
pub(crate) fn requantised(
    b: &mut Builder<'_>,
    x: TensorId,
    offset: i32,
    multiplier: Multiplier,
    to: Saturation,
) -> Built {
    let offset = b.constant(Data::scalar(offset));
    b.requantise([x, offset], 0, (&[multiplier], &[]), Rounding::Twice, to)
}

/// A tensor with the scale and the zero point of a result, and in a range of that.
pub(crate) fn rescaled(b: &mut Builder<'_>, x: &Tensor, result: &Declared, activation: Activation) -> Built {
    if !x.is_quantised() || !result.is_quantised() {
        return activation.apply(b, x.id);
    }
    let to = activation.saturation(result)?;
    match (x.ty.dtype, x.scale()?, x.zero()) == (to.dtype, result.scale()?, to.zero) {
        true if to == result.saturation() => Ok(x.id),
        true => clamped(b, x.id, [to.low.into(), to.high.into()]),
        false => requantised(
            b,
            x.id,
            -x.zero(),
            Multiplier::of(f64::from(x.scale()?) / f64::from(result.scale()?)),
            to,
        ),
    }
}

pub(crate) struct Node<'a> {
    pub(crate) name: String,
    /// `None` for one that is left out.
    pub(crate) inputs: Vec<Option<Tensor>>,
    /// There is at least one.
    pub(crate) outputs: Vec<Declared>,
    pub(crate) options: Table<'a>,
    /// The new values of the inputs that are variables, by their positions.
    pub(crate) updates: Vec<(usize, TensorId)>,
}

impl Node<'_> {
    pub(crate) fn optional(&self, input: usize) -> Option<&Tensor> {
        self.inputs.get(input)?.as_ref()
    }

    pub(crate) fn input(&self, input: usize) -> Result<&Tensor, Error> {
        self.optional(input).ok_or_else(|| invalid(format!("it lacks input {input}")))
    }

    pub(crate) fn all_inputs(&self) -> Result<Vec<&Tensor>, Error> {
        (0..self.inputs.len().max(1)).map(|input| self.input(input)).collect()
    }

    /// An input with its lengths, which must be so many.
    pub(crate) fn shaped<const N: usize>(&self, input: usize) -> Result<(&Tensor, [usize; N]), Error> {
        let own = self.input(input)?;
        Ok((
            own,
            own.ty.shape[..]
                .try_into()
                .map_err(|_| invalid(format!("input {input} is {}, and needs {N} axes", own.ty)))?,
        ))
    }

    pub(crate) fn result(&self) -> &Declared {
        &self.outputs[0]
    }

    pub(crate) fn activation(&self, field: usize) -> Result<Activation, Error> {
        self.options.get(field).map(Activation)
    }

    /// An option that is a count of at least one.
    pub(crate) fn count(&self, field: usize, default: i32) -> Result<usize, Error> {
        let count = self.options.optional(field)?.unwrap_or(default);
        usize::try_from(count)
            .ok()
            .filter(|&count| count > 0)
            .ok_or_else(|| invalid(format!("{count} is no stride, size or rank")))
    }

    /// The integers of an input that must be known beforehand.
    pub(crate) fn known(&self, b: &Builder<'_>, input: usize) -> Result<Vec<i64>, Error> {
        Ok(b.known(self.input(input)?.id, &format!("input {input}"))?
            .scalars()
            .map(|own| own.to_int() as i64)
            .collect())
    }

    /// The same as axes of a tensor.
    pub(crate) fn axes(&self, b: &Builder<'_>, input: usize, of: &Declared) -> Result<Vec<usize>, Error> {
        self.known(b, input)?.into_iter().map(|own| axis(own, of.ty.shape.len())).collect()
    }

    /// Computes on what the first inputs stand for, for an operator that has no fixed-point form.
    pub(crate) fn in_floats(
        &self,
        b: &mut Builder<'_>,
        inputs: usize,
        compute: impl FnOnce(&mut Builder<'_>, &[TensorId]) -> Built,
    ) -> Built {
        let inputs = (0..inputs).map(|input| self.input(input)?.real(b)).collect::<Result<Vec<_>, _>>()?;
        compute(b, &inputs).and_then(|result| self.result().quantise(b, result))
    }

    /// Whether it computes on bytes, rather than on floats or plain integers.
    pub(crate) fn is_on_bytes(&self, input: usize) -> Result<bool, Error> {
        match self.input(input)? {
            own if own.is_quantised() && own.ty.dtype == DType::I16 => {
                Err(Error::Unsupported("this operator on 16-bit activations".into()))
            }
            own => Ok(own.is_quantised()),
        }
    }
}

/// A negative one counts from the end.
pub(crate) fn axis(given: i64, rank: usize) -> Result<usize, Error> {
    let own = if given < 0 { given + rank as i64 } else { given };
    usize::try_from(own)
        .ok()
        .filter(|&own| own < rank)
        .ok_or_else(|| invalid(format!("there is no axis {given} among {rank}")))
}
