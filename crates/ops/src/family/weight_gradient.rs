//! The gradient of a convolution's weights.

use std::ops::Range;

use ir_core::{Shape, TensorType};
use ndarray::{Axis, Zip, indices};
use regions::Reads;

use super::window::{self, Window, overlaps, three};
use crate::cut::TiledOp;
use crate::error::require;
use crate::rules::{exactly, joined, same_float};
use crate::scalar::{Number, with_float};
use crate::{Error, Evaluator, Operator, ReductionAxes, Signature, array, array_mut};

/// From the input `[batch, channels, ..]` of a [`Conv`](super::Conv) and the gradient `[batch, outputs, ..]` of
/// its result, the gradient `[outputs, channels / groups, ..]` of its weights.
///
/// The windows take as many positions as that gradient has. For a transposed convolution the two change places.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WeightGradient {
    /// One window for each of the one to three spatial axes.
    pub windows: Vec<Window>,
    /// Channels fall into this many groups, which do not mix.
    pub groups: usize,
}

impl WeightGradient {
    fn evaluator_for<T: Number<Wide = f64>>(&self, signature: &Signature<'_>) -> Evaluator {
        let [images, gradients, result] =
            [signature.inputs()[0], signature.inputs()[1], &signature.outputs()[0]]
                .map(|ty| window::five(&ty.shape));
        let (windows, group_outputs) = (three(&self.windows, Window::new(1)), result[0] / self.groups);
        Evaluator::new(signature, move |io| {
            let (input, gradient) =
                (array::<T, _>(io.inputs[0], images)?, array::<T, _>(io.inputs[1], gradients)?);
            let mut weights = array_mut::<T, _>(io.outputs[0], result)?;
            weights.fill(T::narrow(0.0));
            for ([z, y, x], at, met) in overlaps(windows, three(&gradients[2..], 1), three(&images[2..], 1)) {
                let (mut input, mut gradient) = (input.view(), gradient.view());
                for axis in 0..3 {
                    input.slice_axis_inplace(Axis(2 + axis), met[axis]);
                    gradient.slice_axis_inplace(Axis(2 + axis), at[axis]);
                }
                for (to, member) in indices((result[0], result[1])) {
                    let from = to / group_outputs * result[1] + member;
                    let terms =
                        Zip::from(input.index_axis(Axis(1), from)).and(gradient.index_axis(Axis(1), to));
                    weights[[to, member, z, y, x]] =
                        T::narrow(terms.fold(0.0, |sum, a, b| sum + a.widen() * b.widen()));
                }
            }
            Ok(())
        })
    }
}

impl Operator for WeightGradient {
    fn name(&self) -> &str {
        "WeightGradient"
    }

    fn attributes(&self) -> String {
        let groups = (self.groups != 1).then(|| format!(", {} groups", self.groups));
        window::describe(&self.windows) + &groups.unwrap_or_default()
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [input, gradient] = exactly(inputs)?;
        inputs.iter().try_for_each(|ty| window::check_spatial(&self.windows, &ty.shape))?;
        let divides = |ty: &&TensorType| ty.shape[1].is_multiple_of(self.groups);
        require!(
            self.groups > 0 && input.shape[0] == gradient.shape[0] && inputs.iter().all(divides),
            "{input} and {gradient} are not one batch with channels in {} groups",
            self.groups
        );
        let taps: Shape = self.windows.iter().map(|window| window.size).collect();
        let shape = joined(&[gradient.shape[1], input.shape[1] / self.groups], &taps);
        Ok(vec![TensorType::new(same_float(inputs)?, shape)])
    }

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, Error> {
        Ok(with_float!(signature.outputs()[0].dtype, T => self.evaluator_for::<T>(signature)))
    }

    fn reads(&self, signature: &Signature<'_>, input: usize, axis: usize) -> Option<Reads> {
        let result = &signature.outputs()[0].shape;
        Some(match (input, axis) {
            (0, 1) if self.groups > 1 => {
                Reads::Groups { axis: 0, outputs: result[0] / self.groups, inputs: result[1] }
            }
            (_, 1) => Reads::Same(1 - input),
            _ => Reads::All,
        })
    }

    fn piece(&self, signature: &Signature<'_>, window: &[Range<usize>]) -> Option<TiledOp> {
        let result = &signature.outputs()[0].shape;
        let (outputs, members, per_group) = (&window[0], &window[1], result[0] / self.groups);
        let groups = outputs.start / per_group..outputs.end.div_ceil(per_group);
        if groups.len() > 1 && (groups.len() * per_group, result[1]) != (outputs.len(), members.len()) {
            return None;
        }
        let mut inputs: Vec<_> = signature.inputs().iter().map(|ty| ty.shape.whole_box()).collect();
        inputs[0][1] = groups.start * result[1] + members.start..(groups.end - 1) * result[1] + members.end;
        inputs[1][1] = outputs.clone();
        Some(TiledOp { op: Self { groups: groups.len(), ..self.clone() }.into(), inputs })
    }

    fn terms(&self, _signature: &Signature<'_>) -> Vec<ReductionAxes> {
        vec![ReductionAxes::summed([0, 0])]
    }

    fn flops(&self, signature: &Signature<'_>) -> u64 {
        let terms = Shape::from(&signature.outputs()[0].shape[1..]).element_count();
        (signature.inputs()[1].shape.element_count() as u64).saturating_mul(2 * terms as u64)
    }
}
