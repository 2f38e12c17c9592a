//! Resizing an axis whose length varies from run to run. Each run works out the coordinates, and gathers by them.

use ir_core::{Condition, DType, Size, TensorId};
use reference::Function::{Abs, Add, Ceil, Div, Equal, Floor, Less, LessOrEqual, Max, Min, Mul, Select, Sub};
use reference::Gather;

use super::method::{AxisScale, Filter, Mapping, Method, Rounding, repeats};
use crate::op::Built;
use crate::registry::steps::{along, check_table};
use crate::{Builder, Error};

/// As an [`AxisScale`], with a length that varies.
pub(super) struct VaryingAxis {
    pub(super) axis: usize,
    pub(super) from: Size,
    pub(super) to: Size,
    pub(super) scale: Option<f64>,
}

impl VaryingAxis {
    /// `most` is the length that it comes to at its bound.
    pub(super) fn scaled(
        b: &mut Builder<'_>,
        axis: usize,
        from: Size,
        scale: f64,
        most: usize,
    ) -> Result<Self, Error> {
        let len = b.size_value(from.clone()).and_then(|len| b.convert(len, DType::F32))?;
        let len = b.with_scalar(Mul, len, scale).and_then(|len| b.convert(len, DType::I64))?;
        Ok(Self { axis, from, to: b.length(len, Some(most), "its length")?, scale: Some(scale) })
    }

    /// How often each element is repeated, if that is all that happens at any length.
    pub(super) fn repeats(&self, mapping: Mapping, rounding: Rounding) -> Option<usize> {
        let times = self.to.div_exact(&self.from)?.fixed().filter(|_| mapping != Mapping::AlignCorners)?;
        let len = self.from.bound().max(2);
        let to = len.checked_mul(times.try_into().ok()?).filter(|&to| check_table(to).is_ok())?;
        repeats(
            &rounding
                .indices(&AxisScale { scale: self.scale, ..AxisScale::sized(self.axis, len, to) }, mapping),
            len,
        )
    }

    /// Where each index of the output lies in the input, as [`AxisScale::source`] has it.
    fn coordinates(&self, b: &mut Builder<'_>, mapping: Mapping) -> Built {
        let (from, to) = (|| self.from.clone(), || self.to.clone());
        let x = b.counting(ir_core::Extent::from(to()), 1).and_then(|x| b.convert(x, DType::F64))?;
        let ratio = |b: &mut Builder<'_>, x: TensorId, less: i64| {
            let product = b.with_size(Mul, x, from() + -less)?;
            b.with_size(Div, product, (to() + -less).clamped(1, i64::MAX))
        };
        let unscaled = |b: &mut Builder<'_>, x: TensorId, added: f64| {
            let x = b.affine(x, 1.0, added)?;
            let Some(scale) = self.scale else { return ratio(b, x, 0) };
            let quotient = b.convert(x, DType::F32).and_then(|x| b.with_scalar(Div, x, scale))?;
            b.convert(quotient, DType::F64)
        };
        match mapping {
            Mapping::Asymmetric => unscaled(b, x, 0.0),
            Mapping::HalfPixelAhead => unscaled(b, x, 0.5),
            Mapping::AlignCorners => ratio(b, x, 1),
            Mapping::HalfPixelSymmetric => {
                let doubled = b.affine(x, 2.0, 1.0).and_then(|x| b.with_size(Sub, x, to()))?;
                let doubled = unscaled(b, doubled, 0.0).and_then(|x| b.with_size(Add, x, from() + -1))?;
                b.affine(doubled, 0.5, 0.0)
            }
            _ => {
                let centres = unscaled(b, x, 0.5).and_then(|x| b.affine(x, 1.0, -0.5))?;
                match mapping {
                    Mapping::HalfPixelOrFirst => b.with_size(Mul, centres, (to() + -1).clamped(0, 1)),
                    _ => Ok(centres),
                }
            }
        }
    }

    /// The elements at whole coordinates. One beyond an edge falls on the edge.
    fn gathered(&self, b: &mut Builder<'_>, x: TensorId, places: TensorId) -> Built {
        let places =
            b.with_size(Min, places, self.from.clone() + -1).and_then(|low| b.with_scalar(Max, low, 0.0))?;
        let is_fed = Condition::AtMost(self.to.clamped(0, 1), self.from.clone());
        let inputs = [b.requiring(x, [is_fed])?, b.convert(places, DType::I64)?];
        b.apply(Gather { axis: self.axis }, &inputs)
    }

    pub(super) fn nearest(
        &self,
        b: &mut Builder<'_>,
        x: TensorId,
        mapping: Mapping,
        rounding: Rounding,
    ) -> Built {
        let (added, is_up) = rounding.steps(self.scale.unwrap_or(1.0));
        let places = self.coordinates(b, mapping).and_then(|places| b.affine(places, 1.0, added))?;
        let places = b.apply(if is_up { Ceil } else { Floor }, &[places])?;
        self.gathered(b, x, places)
    }

    pub(super) fn interpolated(&self, b: &mut Builder<'_>, x: TensorId, method: &Method) -> Built {
        if method.antialias && Condition::AtMost(self.from.clone(), self.to.clone()).decided() != Some(true) {
            return Err(Error::Ranged("an axis that shrinks with antialiasing".into()));
        }
        let centres = self.coordinates(b, method.mapping)?;
        let (first, ty) = (b.apply(Floor, &[centres])?, b.ty(x)?);
        let mut taps = Vec::new();
        for step in if matches!(method.filter, Filter::Cubic(_)) { -1..3 } else { 0..2 } {
            let place = b.affine(first, 1.0, step.into())?;
            let distance = b.apply(Sub, &[place, centres]).and_then(|offset| b.apply(Abs, &[offset]))?;
            let mut weight = weights(b, distance, method.filter)?;
            if method.exclude_outside {
                let (is_before, is_inside) =
                    (b.with_scalar(Less, place, 0.0)?, b.with_size(Less, place, self.from.clone())?);
                let inputs = [is_before, b.scalar_like(0.0, weight)?, b.only_where(is_inside, weight, 0.0)?];
                weight = b.apply(Select, &inputs)?;
            }
            taps.push((place, weight));
        }
        let total =
            taps[1..].iter().try_fold(taps[0].1, |total, &(_, weight)| b.apply(Add, &[total, weight]))?;
        let mut terms = Vec::new();
        for (place, weight) in taps {
            let weight = b.apply(Div, &[weight, total]).and_then(|weight| b.convert(weight, ty.dtype))?;
            let weight = b.reshape(weight, along(ty.shape.len(), self.axis, self.to.clone()))?;
            // An element with no weight must not spread its NaN.
            let term = self.gathered(b, x, place).and_then(|elements| b.apply(Mul, &[elements, weight]))?;
            let inputs = [b.with_scalar(Equal, weight, 0.0)?, b.scalar_like(0.0, term)?, term];
            terms.push(b.apply(Select, &inputs)?);
        }
        terms[1..].iter().try_fold(terms[0], |sum, &term| b.apply(Add, &[sum, term]))
    }
}

/// The weights of taps at these distances, which are within the filter's reach.
fn weights(b: &mut Builder<'_>, distance: TensorId, filter: Filter) -> Built {
    let Filter::Cubic(a) = filter else { return b.affine(distance, -1.0, 1.0) };
    let mut cubic = |[first, second, third, last]: [f64; 4]| {
        [third, last].into_iter().try_fold(b.affine(distance, first, second)?, |so_far, next| {
            b.apply(Mul, &[so_far, distance]).and_then(|product| b.affine(product, 1.0, next))
        })
    };
    let (near, far) = (cubic([a + 2.0, -a - 3.0, 0.0, 1.0])?, cubic([a, -5.0 * a, 8.0 * a, -4.0 * a])?);
    let is_near = b.with_scalar(LessOrEqual, distance, 1.0)?;
    b.apply(Select, &[is_near, near, far])
}
