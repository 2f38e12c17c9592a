//! Strided copies, and how one is followed through views to the tiles that hold its elements.
//!
//! A copy is kept as a few loops, never element by element. It is cut only where strides can no longer describe
//! it: where a reshape carries from one axis into the next, and at the edges of cells.

use ir_core::{Layout, Shape};
use regions::IndexBox;
use smallvec::{SmallVec, smallvec};

/// One loop of a strided copy. Its steps count elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Loop {
    /// How many iterations it takes.
    pub(crate) len: usize,
    /// The step in the source. Zero repeats an element.
    pub(crate) from: usize,
    /// The step in the destination.
    pub(crate) to: isize,
}

pub(crate) type Loops = SmallVec<[Loop; 4]>;

/// A copy whose source is given by row-major positions.
#[derive(Clone, Debug)]
pub(crate) struct Strided {
    pub(crate) from: usize,
    pub(crate) to: usize,
    pub(crate) loops: Loops,
}

/// A copy whose source is given by indices. Each loop moves along one axis.
#[derive(Clone, Debug)]
pub(crate) struct Indexed {
    pub(crate) first: Shape,
    to: usize,
    loops: Loops,
    axes: SmallVec<[usize; 4]>,
}

impl Loop {
    fn reach(&self) -> usize {
        (self.len - 1) * self.from
    }
}

/// If these loops together reach `room` or further, the widest of them and how many of its iterations to cut off.
fn excess(loops: &[Loop], chosen: impl Fn(usize) -> bool, room: usize) -> Option<(usize, usize)> {
    let chosen = (0..loops.len()).filter(|&number| loops[number].len > 1 && chosen(number));
    let reach: usize = chosen.clone().map(|number| loops[number].reach()).sum();
    let widest = chosen.max_by_key(|&number| loops[number].from).filter(|_| reach >= room)?;
    let others = reach - loops[widest].reach();
    Some((widest, (room - 1).saturating_sub(others) / loops[widest].from + 1))
}

impl Strided {
    /// The same copy as parts that never carry from one axis of `shape` into the next.
    pub(crate) fn index(self, shape: &Shape, mut emit: impl FnMut(Indexed)) {
        let mut strides = shape.clone();
        strides.iter_mut().rev().fold(1, |stride, slot| stride * std::mem::replace(slot, stride));
        let mut pending: SmallVec<[Self; 2]> = smallvec![self];
        while let Some(mut copy) = pending.pop() {
            copy.loops.retain(|each| each.len > 1);
            let carries = strides.iter().find_map(|&row| {
                let is_inner = |number: usize| !copy.loops[number].from.is_multiple_of(row);
                excess(&copy.loops, is_inner, row - copy.from % row)
                    .map(|(number, iterations)| (row, number, iterations))
            });
            let Some((row, number, iterations)) = carries else {
                emit(copy.indexed(shape, &strides));
                continue;
            };
            let Loop { len, from, to } = copy.loops[number];
            // A loop that covers whole rows becomes two, so that it is not cut at each.
            let rows = if iterations * from == row { len / iterations } else { 1 };
            let mut rest = copy.clone();
            rest.loops[number].len -= rows * iterations;
            rest.from += rows * iterations * from;
            rest.to = rest.to.wrapping_add_signed((rows * iterations) as isize * to);
            pending.extend((rest.loops[number].len > 0).then_some(rest));
            copy.loops[number].len = iterations;
            copy.loops.insert(number, Loop { len: rows, from: row, to: iterations as isize * to });
            pending.push(copy);
        }
    }

    fn indexed(mut self, shape: &Shape, strides: &Shape) -> Indexed {
        let axis_of = |each: &mut Loop| {
            let axis = strides.iter().position(|&stride| each.from.is_multiple_of(stride)).unwrap_or(0);
            each.from /= strides.get(axis).unwrap_or(&1);
            axis
        };
        let axes = self.loops.iter_mut().map(axis_of).collect();
        Indexed { first: crate::grid::unravel(self.from, shape), to: self.to, loops: self.loops, axes }
    }

    /// The same copy, with loops that continue each other joined.
    pub(crate) fn joined(mut self) -> Self {
        self.loops.dedup_by(|inner, outer| {
            let continues = outer.from == inner.from * inner.len && outer.to == inner.to * inner.len as isize;
            if continues {
                *outer = Loop { len: outer.len * inner.len, ..*inner };
            }
            continues
        });
        self
    }
}

impl Indexed {
    /// The copy of a box, which is not empty, into row-major order.
    pub(crate) fn of_box(window: &IndexBox) -> Self {
        let dense = Layout::dense(window.shape());
        let each = |(range, &to): (&std::ops::Range<usize>, &isize)| Loop { len: range.len(), from: 1, to };
        Self {
            first: window.iter().map(|range| range.start).collect(),
            to: 0,
            loops: window.iter().zip(dense.strides()).map(each).collect(),
            axes: (0..window.len()).collect(),
        }
    }

    /// The same copy as parts that stay in one cell each. `end` gives where the cell of an index ends on an axis.
    pub(crate) fn cut(self, end: impl Fn(usize, usize) -> usize, mut emit: impl FnMut(Self)) {
        let mut pending: SmallVec<[(usize, Self); 4]> = smallvec![(0, self)];
        while let Some((settled, mut copy)) = pending.pop() {
            let crosses = (settled..copy.first.len()).find_map(|axis| {
                let room = end(axis, copy.first[axis]) - copy.first[axis];
                excess(&copy.loops, |number| copy.axes[number] == axis, room).map(|excess| (axis, excess))
            });
            let Some((axis, (number, iterations))) = crosses else {
                emit(copy);
                continue;
            };
            let mut rest = copy.clone();
            rest.loops[number].len -= iterations;
            rest.first[axis] += iterations * rest.loops[number].from;
            rest.to = rest.to.wrapping_add_signed(iterations as isize * rest.loops[number].to);
            copy.loops[number].len = iterations;
            pending.extend([(axis, rest), (axis, copy)]);
        }
    }

    /// The same copy from a source whose elements lie at `offset` and `strides`.
    pub(crate) fn at(&self, offset: usize, strides: &[isize]) -> Strided {
        let start = self.first.iter().zip(strides).map(|(&index, &stride)| index as isize * stride).sum();
        let mut copy = Strided { from: offset.wrapping_add_signed(start), to: self.to, loops: Loops::new() };
        for (&Loop { len, from, mut to }, &axis) in
            self.loops.iter().zip(&self.axes).filter(|(each, _)| each.len > 1)
        {
            let from = from as isize * strides.get(axis).unwrap_or(&0);
            // A loop that would read backwards starts at its other end and writes backwards instead.
            if from < 0 {
                copy.from -= (len - 1) * from.unsigned_abs();
                copy.to = copy.to.wrapping_add_signed((len - 1) as isize * to);
                to = -to;
            }
            copy.loops.push(Loop { len, from: from.unsigned_abs(), to });
        }
        copy
    }
}

/// Copies elements of `size` bytes, starting at the positions given beside the source and the destination.
pub(crate) fn copy(size: usize, loops: &[Loop], source: (&[u8], usize), destination: (&mut [u8], usize)) {
    let ((source, from), (destination, to)) = (source, destination);
    let mut run = |len: usize| {
        destination[to * size..][..len * size].copy_from_slice(&source[from * size..][..len * size])
    };
    match *loops {
        [] => run(1),
        [Loop { len, from: 1, to: 1 }] => run(len),
        [each] if size == 4 => {
            let (source, destination) = (source.as_chunks::<4>().0, destination.as_chunks_mut::<4>().0);
            for iteration in 0..each.len {
                destination[to.wrapping_add_signed(iteration as isize * each.to)] =
                    source[from + iteration * each.from];
            }
        }
        [each, ref inner @ ..] => {
            for iteration in 0..each.len {
                let to = to.wrapping_add_signed(iteration as isize * each.to);
                copy(size, inner, (source, from + iteration * each.from), (destination, to));
            }
        }
    }
}
