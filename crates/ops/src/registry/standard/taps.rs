//! Ops that need to know which element each tap of a window meets.

use ir_core::{DType, Permutation, Shape, TensorId};
use reference::Function::Add;
use reference::shapes::joined;
use reference::{Gather, GatherElements, Scatter, TopK, Window};

use super::windows::windows;
use crate::error::{invalid, require};
use crate::registry::arguments::{required, sizes};
use crate::registry::steps::check_table;
use crate::{Builder, Error, Registry, Request};

pub(super) fn register(registry: &mut Registry) {
    registry.define("Col2Im", 18, columns_to_image);
    registry.define("MaxUnpool", 9, unpool);
}

/// Windows over the spatial axes of an image. Taps and positions are numbered in row-major order.
pub(super) struct Taps {
    windows: Vec<Window>,
    sizes: Shape,
    lens: Shape,
    pub(super) positions: Shape,
}

/// The index along one axis of the element with this row-major number.
fn digit(number: usize, shape: &[usize], axis: usize) -> usize {
    number / shape[axis + 1..].iter().product::<usize>() % shape[axis]
}

impl Taps {
    pub(super) fn new(windows: Vec<Window>, lens: &[usize]) -> Result<Self, Error> {
        let positions =
            windows.iter().zip(lens).map(|(window, &len)| Ok(window.max_offset(len)? / window.stride + 1));
        let positions = positions.collect::<Result<_, Error>>()?;
        Self::at(windows, lens, positions)
    }

    fn at(windows: Vec<Window>, lens: &[usize], positions: Shape) -> Result<Self, Error> {
        require!(!windows.is_empty(), "it has no spatial axis");
        let sizes: Shape = windows.iter().map(|window| window.size).collect();
        check_table(sizes.element_count().saturating_mul(positions.element_count().max(1)))?;
        Ok(Self { windows, sizes, lens: lens.into(), positions })
    }

    /// How many taps a window has.
    pub(super) fn size(&self) -> usize {
        self.sizes.element_count()
    }

    /// The index along one axis that a tap meets, which may be in the padding.
    pub(super) fn index(&self, tap: usize, position: usize, axis: usize) -> i64 {
        let Window { stride, dilation, before, .. } = self.windows[axis];
        (digit(position, &self.positions, axis) * stride + digit(tap, &self.sizes, axis) * dilation) as i64
            - before as i64
    }

    /// The number of the element that a tap meets, if it meets one.
    fn element(&self, tap: usize, position: usize) -> Option<usize> {
        self.lens.iter().enumerate().try_fold(0, |number, (axis, &len)| {
            let index = usize::try_from(self.index(tap, position, axis)).ok().filter(|&index| index < len)?;
            Some(number * len + index)
        })
    }
}

/// Where in all of `x` each element of its max pool is. Of equal elements it is the first.
pub(super) fn max_pool_indices(
    b: &mut Builder<'_>,
    x: TensorId,
    windows: Vec<Window>,
    pooled: &Shape,
    column_major: bool,
) -> Result<TensorId, Error> {
    let shape = b.shape_of(x)?;
    let taps = Taps::at(windows, &shape[2..], pooled[2..].into())?;
    let (planes, area) = (shape[0] * shape[1], taps.lens.element_count());
    let (size, positions) = (taps.size(), taps.positions.element_count());
    // A tap in the padding stands in for the first one that is not.
    let firsts = (0..positions).map(|position| (0..size).find_map(|tap| taps.element(tap, position)));
    let firsts: Vec<_> =
        firsts.collect::<Option<_>>().ok_or_else(|| invalid!("a window meets only padding"))?;
    let element = |at: usize| taps.element(at % size, at / size).unwrap_or(firsts[at / size]);
    let elements = b.table(DType::I64, [positions, size], |at| element(at) as i64)?;
    let flat = b.reshape(x, [planes, area])?;
    let candidates = b.apply(Gather { axis: 1 }, &[flat, elements])?;
    let best = b.apply(TopK { axis: 2, count: 1, largest: true }, &[candidates])?;
    let best = b.reshape(best, [planes, positions])?;
    let best = b.transpose_matrices(best)?;

    let transposed = |number: usize| {
        (0..taps.lens.len())
            .rev()
            .fold(0, |total, axis| total * taps.lens[axis] + digit(number, &taps.lens, axis))
    };
    let numbers = if column_major {
        b.table(DType::I64, [positions, size], |at| transposed(element(at)) as i64)?
    } else {
        elements
    };
    let found = b.apply(GatherElements { axis: 1 }, &[numbers, best])?;
    let terms = [b.transpose_matrices(found)?, b.counting([planes, 1], area)?];
    let places = b.apply(Add, &terms)?;
    b.reshape(places, pooled)
}

fn columns_to_image(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let x = node.input(0)?;
    let known = |index: usize, what: &str| sizes(&required(node.known_ints(b, index, what)?, what)?, what);
    let ([batch, depth, positions], lens) = (b.lens(x, "input")?, known(1, "image_shape")?);
    let area = Shape::from(&lens[..]).element_count();
    check_table(lens.iter().fold(area, |most, &len| most.max(len)))?;
    let taps = Taps::new(windows(node, &known(2, "block_shape")?, &joined(&[1, 1], &lens))?, &lens)?;
    let size = taps.size();
    require!(
        depth.is_multiple_of(size) && positions == taps.positions.element_count(),
        "{} is not blocks of {size} elements at {} positions",
        b.ty(x)?,
        taps.positions
    );
    let (planes, entries) = (batch * (depth / size), size * positions);
    // What falls in the padding is added to one spare element.
    let target = |at: usize| taps.element(at / positions, at % positions).unwrap_or(area) as i64;
    let columns = b.reshape(x, [planes, entries])?;
    let inputs = [
        b.filled(b.ty(x)?.dtype, [planes, area + 1], 0.0)?,
        b.table(DType::I64, [entries, 1], target)?,
        b.transpose_matrices(columns)?,
    ];
    let sums = b.apply(Scatter::Slices { order: Permutation::reversal(2), combine: Some(Add) }, &inputs)?;
    let image = b.slice(sums, 1, 0..area)?;
    b.reshape(image, joined(&[batch, depth / size], &lens))
}

fn unpool(b: &mut Builder<'_>, node: &Request) -> Result<TensorId, Error> {
    let ty = b.ty(node.input(0)?)?;
    let kernel = sizes(&required(node.ints("kernel_shape")?, "kernel_shape")?, "kernel_shape")?;
    let windows = windows(node, &kernel, &ty.shape)?;
    let shape: Shape = match node.known_ints(b, 2, "output_shape")? {
        Some(stated) => sizes(&stated, "output_shape")?.into(),
        None => {
            let lens = windows.iter().zip(&ty.shape[2..]).map(|(window, len)| {
                let spread = len.checked_sub(1)?.checked_mul(window.stride)?.checked_add(window.size)?;
                spread.checked_sub(window.before + window.after)
            });
            let lens: Option<Shape> = lens.collect();
            joined(&ty.shape[..2], &lens.ok_or_else(|| invalid!("its windows leave no output for {ty}"))?)
        }
    };
    let (indices, count) = (b.shaped(node.input(1)?, "I", &ty.shape)?, ty.shape.element_count());
    let inputs = [
        b.filled(ty.dtype, [shape.element_count()], 0.0)?,
        b.reshape(indices, [count])?,
        b.reshape(node.input(0)?, [count])?,
    ];
    let flat = b.apply(Scatter::Elements { axis: 0, combine: None }, &inputs)?;
    b.reshape(flat, shape)
}
