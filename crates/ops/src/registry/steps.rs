//! Builder methods that the definitions and the gradients share.

use ir_core::{AxisSlice, DType, Data, Extent, Permutation, Scalar, Shape, Size, TensorId, TensorType};
use reference::shapes::same_float;
use reference::{Function, Gather, Pad, Reduce, ReduceKind, View};

use crate::error::require;
use crate::{Builder, Error};

/// The most elements in a table that a definition works out, so that no attribute can ask for endless work.
const MAX_TABLE: usize = 1 << 26;

pub(super) fn check_table(elements: usize) -> Result<(), Error> {
    require!(elements <= MAX_TABLE, "it needs a table of {elements} elements, and the limit is {MAX_TABLE}");
    Ok(())
}

/// The type that a chain of arithmetic on floats of this type is done in, so that it rounds only once.
pub(super) fn working_type(dtype: DType) -> DType {
    if dtype.is_float() && dtype.size() < 4 { DType::F32 } else { dtype }
}

/// The shape of a list that lies along one of `rank` axes.
pub(super) fn along(rank: usize, axis: usize, len: impl Into<Extent>) -> Shape {
    Shape::from(vec![1; rank]).with(axis, len)
}

impl Builder<'_> {
    pub(crate) fn shape_of(&self, x: TensorId) -> Result<Shape, Error> {
        Ok(self.ty(x)?.shape)
    }

    /// The lengths of a tensor that must have `N` axes.
    pub(super) fn lens<const N: usize>(&self, x: TensorId, what: &str) -> Result<[usize; N], Error> {
        let ty = self.ty(x)?;
        require!(ty.shape.len() == N, "its input {what:?} is {ty}, but must have {N} axes");
        Ok(std::array::from_fn(|axis| ty.shape[axis]))
    }

    /// An input that must have just this shape.
    pub(super) fn shaped(&self, x: TensorId, what: &str, shape: &[usize]) -> Result<TensorId, Error> {
        let ty = self.ty(x)?;
        require!(*ty.shape == *shape, "its input {what:?} is {ty}, but must have the shape {shape:?}");
        Ok(x)
    }

    /// A constant whose elements follow from their row-major positions.
    pub(crate) fn table<T: Into<Scalar>>(
        &mut self,
        dtype: DType,
        shape: impl Into<Shape>,
        element: impl Fn(usize) -> T,
    ) -> Result<TensorId, Error> {
        self.scalar_table(TensorType::new(dtype, shape), &|position| element(position).into())
    }

    /// Not generic, so that it is compiled once for all tables.
    fn scalar_table(&mut self, ty: TensorType, element: &dyn Fn(usize) -> Scalar) -> Result<TensorId, Error> {
        check_table(ty.shape.element_count())?;
        Ok(self.constant(Data::from_scalars(ty, (0..).map(element))?))
    }

    /// The `i64` numbers 0, `step`, twice `step` and so on.
    pub(crate) fn counting(&mut self, shape: impl Into<Shape>, step: usize) -> Result<TensorId, Error> {
        match shape.into() {
            shape if shape.is_ranged() => {
                self.iota(&shape).and_then(|numbers| self.affine(numbers, step as f64, 0.0))
            }
            shape => self.table(DType::I64, shape, |position| position.wrapping_mul(step) as i64),
        }
    }

    pub(crate) fn filled(
        &mut self,
        dtype: DType,
        shape: impl Into<Shape>,
        value: f64,
    ) -> Result<TensorId, Error> {
        let value = self.table(dtype, [], |_| value)?;
        self.expand(value, shape)
    }

    pub(crate) fn convert(&mut self, x: TensorId, dtype: DType) -> Result<TensorId, Error> {
        self.apply(Function::Cast(dtype), &[x])
    }

    /// Does `steps` on a float in its [`working_type`].
    pub(crate) fn widened(
        &mut self,
        x: TensorId,
        steps: impl FnOnce(&mut Self, TensorId) -> Result<TensorId, Error>,
    ) -> Result<TensorId, Error> {
        let dtype = same_float(&[&self.ty(x)?])?;
        let wide = self.convert(x, working_type(dtype))?;
        let result = steps(self, wide)?;
        self.convert(result, dtype)
    }

    /// As [`widened`](Self::widened), but an integer is done in `f64`.
    pub(super) fn in_floats(
        &mut self,
        x: TensorId,
        steps: impl FnOnce(&mut Self, TensorId) -> Result<TensorId, Error>,
    ) -> Result<TensorId, Error> {
        let dtype = self.ty(x)?.dtype;
        let x = self.convert(x, if dtype.is_integer() { DType::F64 } else { dtype })?;
        let result = self.widened(x, steps)?;
        self.convert(result, dtype)
    }

    /// `x * factor + offset`, without the steps that change nothing.
    pub(crate) fn affine(&mut self, x: TensorId, factor: f64, offset: f64) -> Result<TensorId, Error> {
        let scaled = if factor == 1.0 { x } else { self.with_scalar(Function::Mul, x, factor)? };
        if offset == 0.0 { Ok(scaled) } else { self.with_scalar(Function::Add, scaled, offset) }
    }

    pub(crate) fn clamp(&mut self, x: TensorId, low: f64, high: f64) -> Result<TensorId, Error> {
        let inputs = [x, self.scalar_like(low, x)?, self.scalar_like(high, x)?];
        self.apply(Function::Clip, &inputs)
    }

    /// `x` where the condition holds, and elsewhere a number.
    pub(crate) fn only_where(
        &mut self,
        condition: TensorId,
        x: TensorId,
        other: f64,
    ) -> Result<TensorId, Error> {
        let other = self.scalar_like(other, x)?;
        self.apply(Function::Select, &[condition, x, other])
    }

    pub(crate) fn reduce(
        &mut self,
        kind: ReduceKind,
        x: TensorId,
        axes: impl IntoIterator<Item = usize>,
    ) -> Result<TensorId, Error> {
        self.apply(Reduce { kind, axes: axes.into_iter().collect() }, &[x])
    }

    pub(crate) fn permute(
        &mut self,
        x: TensorId,
        axes: impl IntoIterator<Item = usize>,
    ) -> Result<TensorId, Error> {
        self.apply(View::Transpose(Permutation::new(axes)?), &[x])
    }

    /// `x` with one axis taken out and put back so that it is axis `to`.
    pub(crate) fn move_axis(&mut self, x: TensorId, from: usize, to: usize) -> Result<TensorId, Error> {
        let mut axes: Vec<_> = (0..self.shape_of(x)?.len()).filter(|&axis| axis != from).collect();
        axes.insert(to, from);
        self.permute(x, axes)
    }

    pub(crate) fn reversed(&mut self, x: TensorId, axis: usize) -> Result<TensorId, Error> {
        let extent = self.shape_of(x)?.extent(axis);
        match extent.bound {
            0 | 1 => Ok(x),
            _ if !extent.is_fixed() => self
                .size_value(extent.size.clone() + -1)
                .and_then(|last| self.run_of(x, axis, (last, -1), extent)),
            len => self.slice(x, axis, AxisSlice { start: len - 1, step: -1, len }),
        }
    }

    /// `x` with copies of a number before and after it along one axis.
    pub(crate) fn pad_axis(
        &mut self,
        x: TensorId,
        axis: usize,
        margin: (usize, usize),
        value: f64,
    ) -> Result<TensorId, Error> {
        let mut margins = vec![(0, 0); self.shape_of(x)?.len()];
        margins[axis] = margin;
        let value = self.scalar_like(value, x)?;
        self.apply(Pad { margins }, &[x, value])
    }

    /// `x` cut off, or filled up with zeros, to a length along one axis.
    pub(crate) fn fit_axis(&mut self, x: TensorId, axis: usize, len: usize) -> Result<TensorId, Error> {
        let own = self.shape_of(x)?[axis];
        if len <= own { self.slice(x, axis, 0..len) } else { self.pad_axis(x, axis, (0, len - own), 0.0) }
    }

    /// These indices along an axis: a view if they are evenly spaced.
    pub(super) fn take(&mut self, x: TensorId, axis: usize, indices: &[usize]) -> Result<TensorId, Error> {
        let gap = |pair: &[usize]| pair[1] as isize - pair[0] as isize;
        let (start, step) = (indices.first().copied().unwrap_or(0), indices.get(..2).map_or(1, gap));
        if !indices.windows(2).all(|pair| gap(pair) == step) {
            let indices = self.constant(Data::vector(indices.iter().map(|&index| index as i64).collect()));
            return self.apply(Gather { axis }, &[x, indices]);
        }
        if step != 0 {
            return self.slice(x, axis, AxisSlice { start, step, len: indices.len() });
        }
        let one = self.slice(x, axis, start..start + 1)?;
        self.expand(one, self.shape_of(x)?.with(axis, indices.len()))
    }

    /// `x` with each axis stretched: all of it repeated `.0` times, and each element within that `.1` times.
    pub(super) fn repeated(&mut self, x: TensorId, times: &[(Size, usize)]) -> Result<TensorId, Error> {
        let (shape, one) = (self.shape_of(x)?, || Extent::from(1));
        let axes = || {
            shape
                .extents()
                .zip(times)
                .map(|(own, (whole, each))| [whole.clone().into(), own, Extent::from(*each)])
        };
        let parts = axes().flat_map(|[whole, own, each]| [(one(), whole), (own.clone(), own), (one(), each)]);
        let (narrow, wide): (Vec<_>, Vec<_>) = parts.filter(|(_, wide)| *wide != one()).unzip();
        let wide = self
            .reshape(x, Shape::from_iter(narrow))
            .and_then(|narrow| self.expand(narrow, Shape::from_iter(wide)))?;
        self.reshape(wide, axes().map(|parts| Shape::from_iter(parts).flattened()).collect::<Shape>())
    }
}
