//! How the lengths of an op's result follow from those of ranged inputs.
//!
//! A family's own shape rule gives the bounds. The role of each axis gives the lengths in a run.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::vec::Vec;

use tensor::{Extent, Shape, Size, TensorType};

use crate::family::check_tokens;
use crate::op::Op;
use crate::{Conv, Error, IntegerConv, MaxPoolIndices, Scatter};

/// What an axis of an input is to its op.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    /// This axis of the result.
    Result(usize),
    /// As long as the other axes with this number, such as the depth of a product.
    Tied(usize),
    /// Of any length.
    Free,
    /// The op's attributes hold its length, so it cannot vary.
    Fixed,
}

/// An input and one of its axes.
pub type InputAxis = (usize, usize);

impl Op {
    fn role(&self, inputs: &[&TensorType], (input, axis): InputAxis) -> Role {
        let rank = |input: usize| inputs.get(input).map_or(0, |ty| ty.shape.len());
        let from_end = rank(input) - axis;
        let broadcast = Role::Result((0..inputs.len()).map(rank).max().unwrap_or(0) - from_end);
        let same_unless = |is_special: bool, role: Role| if is_special { role } else { Role::Result(axis) };
        match self {
            Self::Function(_) | Self::Softmax(_) | Self::Norm(_) | Self::Cumulative(_) => broadcast,
            Self::MatMul(_) | Self::IntegerMatMul(_) if input < 2 && from_end == 1 + input => Role::Tied(0),
            Self::MatMul(_) | Self::IntegerMatMul(_) => broadcast,
            Self::Attention(_) => match (input, from_end) {
                (0 | 1, 1) => Role::Tied(0),
                (1 | 2, 2) | (3.., 1) => Role::Tied(1),
                _ => broadcast,
            },
            Self::BlockMatMul(_) => same_unless(input > 0 || from_end == 1, Role::Fixed),
            Self::BlockDequantise(_) => same_unless(axis + 2 >= rank(0), Role::Fixed),
            Self::TreeEnsemble(_) => same_unless((input, axis) != (0, 0), Role::Fixed),
            Self::Reduce(op) => same_unless(op.axes.contains(&axis), Role::Free),
            Self::NormScale(op) => same_unless(axis == op.0.axis, Role::Free),
            Self::TopK(op) => same_unless(axis == op.axis, Role::Free),
            Self::Concat(op) => same_unless(axis == op.axis, Role::Free),
            Self::Append(op) => same_unless(axis == op.axis && input < 2, Role::Free),
            Self::Resample(op) => same_unless(axis == op.axis, Role::Fixed),
            Self::Pad(op) => same_unless(op.margins.get(axis) != Some(&(0, 0)), Role::Fixed),
            Self::Dynamic(op) if input != 1 && !op.axes.contains(&axis) => Role::Result(axis),
            Self::Gather(op) if input == 1 => Role::Result(op.axis + axis),
            Self::Gather(op) if axis > op.axis => Role::Result(axis + rank(1) - 1),
            Self::Gather(op) => same_unless(axis == op.axis, Role::Free),
            Self::GatherElements(_) => same_unless(input == 0, Role::Free),
            Self::Scatter(Scatter::Elements { .. }) => same_unless(input > 0, Role::Tied(axis)),
            Self::Scatter(Scatter::Rows { axis: along, .. }) => same_unless(axis == *along, Role::Fixed),
            Self::Scatter(Scatter::Slices { order, .. }) => match input {
                0 => Role::Result(axis),
                _ if axis + 1 < rank(1) => Role::Tied(axis),
                1 => Role::Fixed,
                _ => order.iter().nth_back(from_end - 1).map_or(Role::Fixed, |&axis| Role::Result(axis)),
            },
            Self::Conv(_) | Self::IntegerConv(_) if input > 0 || axis == 1 => Role::Fixed,
            Self::Conv(_) | Self::IntegerConv(_) | Self::Pool(_) | Self::MaxPoolIndices(_) => {
                same_unless(axis > 1, Role::Free)
            }
            Self::Unpool(_) => same_unless(axis > 1, Role::Tied(axis)),
            Self::WeightGradient(_) => [Role::Tied(0), Role::Fixed, Role::Free][axis.min(2)],
            Self::GridSample(_) => match (input, axis) {
                (_, 0) | (0, 1) => Role::Result(axis),
                (0, _) => Role::Free,
                _ if from_end > 1 => Role::Result(axis + 1),
                _ => Role::Fixed,
            },
            Self::RoiPool(_) => match (input, axis) {
                (0, 1) | (1 | 2, 0) => Role::Result(axis),
                (0, _) => Role::Free,
                _ => Role::Fixed,
            },
            Self::Suppress(_) if input < 2 => match (input, axis) {
                (_, 0) => Role::Tied(0),
                (0, 1) | (1, 2) => Role::Tied(1),
                _ => [Role::Fixed, Role::Free][input],
            },
            Self::SortRows(_) => same_unless(axis > 0, Role::Free),
            Self::View(_) | Self::Repack(_) | Self::Sizes(_) | Self::Iota(_) | Self::TrueIndices(_) => {
                Role::Free
            }
            _ => Role::Fixed,
        }
    }

    fn broadcasts(&self, role: Role, input: usize) -> bool {
        match self {
            Self::Function(_) => true,
            Self::MatMul(_) | Self::IntegerMatMul(_) => matches!(role, Role::Result(_)),
            Self::Attention(_) => input > 2 || matches!(role, Role::Result(_)),
            _ => false,
        }
    }

    /// The axes of the inputs by their roles, less those that are only broadcast.
    fn roles(&self, inputs: &[&TensorType]) -> BTreeMap<Role, Vec<InputAxis>> {
        let mut roles = BTreeMap::<_, Vec<_>>::new();
        for (input, ty) in inputs.iter().enumerate() {
            for (axis, extent) in ty.shape.extents().enumerate() {
                let role = self.role(inputs, (input, axis));
                if extent != 1.into() || !self.broadcasts(role, input) {
                    roles.entry(role).or_default().push((input, axis));
                }
            }
        }
        roles
    }

    /// The groups of axes that must be equally long.
    pub fn tied_axes(&self, inputs: &[&TensorType]) -> Vec<Vec<InputAxis>> {
        let roles = self.roles(inputs).into_iter();
        roles
            .filter(|(role, _)| matches!(role, Role::Result(_) | Role::Tied(_)))
            .map(|(_, axes)| axes)
            .collect()
    }

    /// How many positions a convolution or a pool takes along each spatial axis of its input. Too short an axis gives
    /// zero or less.
    pub fn positions(&self, input: &Shape) -> Vec<Size> {
        let (windows, ceil_mode, added) = match self {
            Self::Conv(Conv { windows, transposed, .. })
            | Self::IntegerConv(IntegerConv(Conv { windows, transposed, .. })) => {
                (windows, false, transposed.as_ref())
            }
            Self::Pool(pool) | Self::MaxPoolIndices(MaxPoolIndices(pool)) => {
                (&pool.windows, pool.ceil_mode, None)
            }
            _ => return Vec::new(),
        };
        let along = |(axis, (window, own)): (usize, (&crate::Window, Extent))| {
            let [stride, before, after, extent] =
                [window.stride, window.before, window.after, window.extent()].map(|len| len as i64);
            match added {
                Some(added) => {
                    let added = added.get(axis).map_or(0, |&len| len as i64);
                    (own.size + -1) * stride + (extent + added - before - after + window.slack as i64)
                }
                None => {
                    let rest = after + window.slack as i64 - extent;
                    let rest = if ceil_mode { (rest + stride - 1).min(-1) } else { rest };
                    (own.size + (before + rest)).div_floor(stride) + 1
                }
            }
        };
        windows.iter().zip(input.extents().skip(2)).enumerate().map(along).collect()
    }

    /// The types of the outputs, for inputs that may be [ranged](Shape::is_ranged).
    ///
    /// # Errors
    /// Besides those of its [definition](Self::definition), [`Error::Ranged`] if axes that must be equally long are not
    /// sure to be, or if an axis that the op needs fixed varies.
    pub fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        if let Self::Append(op) = self {
            check_tokens(op.len.size.variables().into_iter(), inputs)?;
        }
        let knows_sizes = matches!(self, Self::View(_) | Self::Repack(_) | Self::Sizes(_) | Self::Iota(_));
        if knows_sizes || !inputs.iter().any(|ty| ty.shape.is_ranged()) {
            return self.family().infer(inputs);
        }
        let extent = |(input, axis): InputAxis| inputs[input].shape.extent(axis);
        let roles = self.roles(inputs);
        for (role, axes) in &roles {
            let fault = match role {
                Role::Free => None,
                Role::Fixed => axes.iter().find(|&&own| !extent(own).is_fixed()),
                _ => axes.iter().find(|&&own| {
                    extent(own) != extent(axes[0]) && !(extent(own).is_fixed() && extent(axes[0]).is_fixed())
                }),
            };
            if let Some(&(input, axis)) = fault {
                return Err(Error::Ranged(format!("axis {axis} of {}", inputs[input])));
            }
        }
        let bounded: Vec<_> = inputs.iter().map(|ty| ty.at_bounds()).collect();
        let mut outputs = self.family().infer(&bounded.iter().collect::<Vec<_>>())?;
        let (first, shape) = (&inputs[0].shape, &mut outputs[0].shape);
        let mut set = |axis: usize, size: Size| {
            *shape = shape.with(axis, Extent { bound: shape[axis], size: size.window(0, shape[axis]) })
        };
        for (role, axes) in roles {
            if let (Role::Result(axis), false) = (role, extent(axes[0]).is_fixed()) {
                set(axis, extent(axes[0]).size);
            }
        }
        (2..)
            .zip(self.positions(first))
            .filter(|&(axis, _)| first.varies(axis))
            .for_each(|(axis, size)| set(axis, size));
        match self {
            Self::TopK(op) => set(op.axis, first.size(op.axis)),
            Self::Concat(op) => {
                let joined = inputs
                    .iter()
                    .try_fold(Extent::from(0), |so_far, ty| so_far.followed_by(&ty.shape.extent(op.axis)));
                set(
                    op.axis,
                    joined
                        .ok_or_else(|| Error::Ranged(format!("axis {} of the parts {inputs:?}", op.axis)))?
                        .size,
                );
            }
            _ => {}
        }
        Ok(outputs)
    }
}
