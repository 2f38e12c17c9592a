//! Building on ranged tensors, whose axes may be shorter in a run than their bounds.

use ir_core::{Condition, Extent, Shape, Size, TensorId};
use reference::{Append, Concat, Function, Gather, InputAxis, Iota, Repack, TrueIndices, View};

use crate::error::require;
use crate::op::Built;
use crate::{Builder, Error, Op, OpKind};

impl Builder<'_> {
    pub(super) fn meets_ranges(&self, op: &Op, inputs: &[TensorId]) -> bool {
        matches!(op.kind(), OpKind::View(View::Reshape(shape) | View::Expand(shape)) if shape.is_ranged())
            || inputs
                .iter()
                .any(|&input| self.graph.tensor(input).is_ok_and(|tensor| tensor.shape().is_ranged()))
    }

    pub(super) fn apply_to_ranged(&mut self, op: Op, inputs: &[TensorId]) -> Result<Vec<TensorId>, Error> {
        let mut inputs = inputs.to_vec();
        if let Some(own) = op.kind().to_reference().filter(|_| self.adds_conditions) {
            self.reconcile(&own, &mut inputs)?;
        }
        let result = match (op.kind(), &inputs[..]) {
            (OpKind::View(View::Reshape(shape)), &[x]) => self.reshape_ranged(x, shape),
            (OpKind::View(View::Expand(shape)), &[x]) => self.expand_ranged(x, shape),
            (OpKind::Concat(concat), [_, ..]) => self.concat_ranged(concat.axis, &inputs),
            (OpKind::Pad(pad), &[x, value]) if pad.margins.len() == self.ty(x)?.shape.len() => {
                let margins = pad.margins.iter().map(|&(before, after)| [before, after].map(Size::from));
                self.pad_by(x, &margins.collect::<Vec<_>>(), value)
            }
            _ => return self.apply_as_it_is(op, &inputs),
        };
        Ok(vec![result?])
    }

    fn one(&mut self, op: impl Into<Op>, inputs: &[TensorId]) -> Built {
        Ok(self.apply_as_it_is(op.into(), inputs)?[0])
    }

    /// Gives one name to each group of lengths that an op needs equal, on the condition that they are.
    fn reconcile(&mut self, op: &reference::Op, inputs: &mut [TensorId]) -> Result<(), Error> {
        let types = inputs.iter().map(|&input| self.ty(input)).collect::<Result<Vec<_>, _>>()?;
        for group in op.tied_axes(&types.iter().collect::<Vec<_>>()) {
            let extent = |&(input, axis): &InputAxis| types[input].shape.extent(axis);
            // A large tensor keeps its name for the length, so that no view comes between the ops that make and read it.
            let elements = |&(input, _): &InputAxis| types[input].shape.element_count();
            let is_small = |own: &InputAxis| group.iter().any(|other| elements(other) / 2 >= elements(own));
            let Some(wanted) = group
                .iter()
                .min_by_key(|own| (!extent(own).is_fixed(), is_small(own), extent(own).bound))
                .map(extent)
            else {
                continue;
            };
            for &(input, axis) in group.iter().filter(|own| !extent(own).is_fixed()) {
                inputs[input] = self.with_len(inputs[input], axis, wanted.clone())?;
            }
        }
        let fitting =
            op.positions(&types[0].shape).into_iter().filter(|positions| positions.fixed().is_none());
        inputs[0] =
            self.requiring(inputs[0], fitting.map(|positions| Condition::AtMost(1i64.into(), positions)))?;
        Ok(())
    }

    /// `x`, with another name for the length of an axis. A run fails unless they are equal.
    pub(crate) fn with_len(&mut self, x: TensorId, axis: usize, len: Extent) -> Built {
        let shape = self.shape_of(x)?;
        let equal = Condition::Equal(shape.size(axis), len.size.clone());
        require!(equal.decided() != Some(false), "axis {axis} of {} is never {} long", self.ty(x)?, len.size);
        if len.bound <= shape[axis] {
            return self.truncate(x, &shape.with(axis, len), vec![equal]);
        }
        let places = self.counting(len, 1)?;
        self.apply(Gather { axis }, &[x, places]).and_then(|copy| self.requiring(copy, [equal]))
    }

    /// `x`, for a run in which these conditions on its lengths hold. Any other run fails.
    pub(crate) fn requiring(
        &mut self,
        x: TensorId,
        conditions: impl IntoIterator<Item = Condition>,
    ) -> Built {
        self.truncate(x, &self.shape_of(x)?, conditions.into_iter().collect())
    }

    /// Whether a tensor is sure to be computed after all that a size depends on has been measured.
    fn follows(&self, x: TensorId, size: &Size) -> bool {
        let is_known = |key: u64| self.graph[x].shape().variables().any(|own| own.key == key);
        size.variables().iter().all(|variable| !variable.is_measured || is_known(variable.key))
    }

    /// The first indices of each axis, as many as a shape has. A run fails unless they exist and the conditions hold.
    pub fn truncate(&mut self, mut x: TensorId, shape: &Shape, mut conditions: Vec<Condition>) -> Built {
        conditions.retain(|condition| condition.decided() != Some(true));
        if let Some(never) = conditions.iter().find(|condition| condition.decided() == Some(false)) {
            return Err(crate::error::invalid!("it needs {never}, which is never so"));
        }
        let own = self.shape_of(x)?;
        require!(own.len() == shape.len(), "{own} has no part of the shape {shape}");
        if conditions.is_empty() && own.window(&regions::IndexBox::full(shape)) == *shape {
            return self.one(View::window(&regions::IndexBox::full(shape)), &[x]);
        }
        for (axis, extent) in shape.extents().enumerate() {
            if !self.follows(x, &extent.size) {
                x = self.counting(extent, 1).and_then(|places| self.apply(Gather { axis }, &[x, places]))?;
            }
        }
        self.one(View::Truncate(shape.clone(), conditions), &[x])
    }

    /// `x` with zeros added to an axis, up to this length.
    pub(crate) fn extend(&mut self, x: TensorId, axis: usize, len: Extent) -> Built {
        if self.shape_of(x)?.extent(axis) == len {
            return Ok(x);
        }
        let nothing = self.filled(self.ty(x)?.dtype, self.shape_of(x)?.with(axis, 0), 0.0)?;
        self.one(Append { axis, len }, &[x, nothing])
    }

    /// The `i64` numbers from zero on, in the row-major order of a shape.
    pub(crate) fn iota(&mut self, shape: &Shape) -> Built {
        let len = shape.flattened();
        let tokens = self.tokens_for(shape.variables())?;
        self.one(Iota(len), &tokens).and_then(|flat| self.reshape(flat, shape))
    }

    /// So many indices along an axis, a step apart from a start that is an `i64` with no axes.
    pub(crate) fn run_of(
        &mut self,
        x: TensorId,
        axis: usize,
        (start, step): (TensorId, i64),
        len: Extent,
    ) -> Built {
        let first = self.sizes_in(start).and_then(|sizes| usize::try_from(sizes[0].fixed()?).ok());
        let room = first
            .filter(|_| step > 0)
            .map(|first| self.graph[x].shape()[axis].saturating_sub(first).div_ceil(step as usize));
        if let Some((first, _)) = first.zip(room).filter(|&(_, room)| room >= len.bound && len.bound > 0) {
            let rest = self.slice(
                x,
                axis,
                ir_core::AxisSlice { start: first, step: step as isize, len: len.bound },
            )?;
            return self.truncate(rest, &self.shape_of(rest)?.with(axis, len), Vec::new());
        }
        let steps = self.counting(len, 1).and_then(|steps| self.affine(steps, step as f64, 0.0))?;
        self.apply(Function::Add, &[steps, start])
            .and_then(|places| self.apply(Gather { axis }, &[x, places]))
    }

    fn reshape_ranged(&mut self, x: TensorId, shape: &Shape) -> Built {
        let own = self.shape_of(x)?;
        let meant = if own.total() == shape.total() {
            Some(shape.clone())
        } else {
            own.regrouped(shape).filter(|_| !shape.is_ranged())
        };
        match meant.ok_or_else(|| Error::Ranged(format!("the shape {own}, which is reshaped to {shape},")))? {
            shape if shape.lies_like(&own) => self.one(View::Reshape(shape), &[x]),
            shape => self.one(Repack::Reshape(shape), &[x]),
        }
    }

    fn expand_ranged(&mut self, mut x: TensorId, shape: &Shape) -> Built {
        for (axis, extent) in shape.extents().enumerate() {
            let own = self.shape_of(x)?;
            if own.len() <= shape.len() && !self.follows(x, &extent.size) {
                // A view cannot wait for a length to be measured, but a gather can.
                let firsts = self
                    .counting(extent, 1)
                    .and_then(|places| self.with_scalar(Function::Mul, places, 0.0))?;
                x = self.reshape(x, Shape::from(vec![1; shape.len() - own.len()]).then(own))?;
                require!(self.shape_of(x)?[axis] == 1, "{} does not broadcast to {shape}", self.ty(x)?);
                x = self.apply(Gather { axis }, &[x, firsts])?;
            }
        }
        self.one(View::Expand(shape.clone()), &[x])
    }

    /// The parts that leave no gap are concatenated where they lie, and each later one is appended.
    fn concat_ranged(&mut self, axis: usize, parts: &[TensorId]) -> Built {
        let shapes = parts.iter().map(|&part| self.shape_of(part)).collect::<Result<Vec<_>, _>>()?;
        require!(shapes.iter().all(|shape| axis < shape.len()), "the parts {shapes:?} have no axis {axis}");
        let joined = shapes.iter().scan(Extent::from(0), |so_far, shape| {
            *so_far = so_far.followed_by(&shape.extent(axis))?;
            Some(())
        });
        let (first, rest) = parts.split_at(joined.count());
        let total = shapes.iter().fold(Size::default(), |total, shape| total + shape.size(axis));
        rest.iter().try_fold(self.one(Concat { axis }, first)?, |old, &new| {
            let (own, added) = (self.shape_of(old)?, self.shape_of(new)?.size(axis));
            let len = Extent { bound: total.bound().max(own[axis]), size: own.size(axis) + added };
            self.apply(Append { axis, len }, &[old, new])
        })
    }

    /// `x` with copies of a number before and after each axis. None of the margins may be negative.
    pub(crate) fn pad_by(&mut self, mut x: TensorId, margins: &[[Size; 2]], value: TensorId) -> Built {
        let mut fixed = vec![(0, 0); margins.len()];
        for (axis, sides) in
            margins.iter().enumerate().filter(|(_, sides)| **sides != [0i64; 2].map(Size::from))
        {
            let shape = self.shape_of(x)?;
            if !shape.varies(axis) && sides.iter().all(|side| side.fixed().is_some()) {
                fixed[axis] = (sides[0].bound(), sides[1].bound());
                continue;
            }
            let [before, after] = sides
                .clone()
                .map(|side| (side.high() > 0).then(|| self.expand(value, shape.with(axis, side))));
            let parts = before.into_iter().chain([Ok(x)]).chain(after).collect::<Result<Vec<_>, _>>()?;
            x = self.apply(Concat { axis }, &parts)?;
        }
        self.one(reference::Pad { margins: fixed }, &[x, value])
    }

    /// The indices of the true elements of a list, in order.
    pub(crate) fn true_places(&mut self, flags: TensorId) -> Built {
        let (room, listed) = (self.shape_of(flags)?[0], self.apply(TrueIndices, &[flags])?);
        let count = self
            .slice(listed, 0, 0..1)
            .and_then(|count| self.length(count, Some(room), "its number of elements"))?;
        let first = self.size_value(1i64.into())?;
        self.run_of(listed, 0, (first, 1), count.into())
    }
}
