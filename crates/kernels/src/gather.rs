//! Picking along an axis by indices that are known only in a run.

use serde::{Deserialize, Serialize};
use tensor::DType;

use crate::address::Address;
use crate::blocks::Blocks;
use crate::error::{Error, Result, ensure};
use crate::kernel::{KernelInfo, Tasks};
use crate::list::List;
use crate::matrix::{Matrix, Site, convert_matrix};
use crate::nest::{Axis, Cursor, OUTPUT, simplified, volume};
use crate::simd::Simd;
use crate::view::exact_inputs;
use crate::{Kernel, Machine, View};

const SOURCE: usize = 1;
const INDICES: usize = 2;

/// Replaces an axis of its first input by the axes of its second, which holds `i64` or `i32` indices. A negative index
/// counts from the end. It takes any strides and any element type.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gather {
    /// The axis.
    pub axis: usize,
}

impl Gather {
    pub(crate) fn plan(&self, inputs: &[View], output: &View, machine: &Machine) -> Result<Kernel> {
        let (axis, [source, indices]) = (self.axis, exact_inputs(inputs)?);
        let info = KernelInfo::new(output, inputs)?.named("gather", &[0]);
        let is_typed = source.element == output.element && matches!(indices.element, DType::I32 | DType::I64);
        let fits = axis < source.dims.len()
            && output.dims == List::joined([&source.dims[..axis], &indices.dims, &source.dims[axis + 1..]]);
        ensure!(
            is_typed && fits,
            "cannot gather {:?} by {:?} into {:?}",
            source.dims,
            indices.dims,
            output.dims
        );
        let (own, listed) = (
            Axis::of(&source.dims, [None, Some(source)]),
            Axis::of(&indices.dims, [None, None, Some(indices)]),
        );
        let mut axes = List::joined([&own[..axis], &listed, &own[axis + 1..]]);
        for (axis, written) in axes.iter_mut().zip(Axis::of(&output.dims, [Some(output)])) {
            axis.steps[OUTPUT] = written.steps[OUTPUT];
        }
        let blocks = Blocks::new(axes, 3, machine);
        let (is_wide, element_bytes) = (indices.element == DType::I64, output.element.size());
        Ok(info.finish(
            machine,
            blocks.threads,
            Plan { blocks, along: own[axis], listed: simplified(listed), is_wide, element_bytes },
        ))
    }
}

struct Plan {
    blocks: Blocks,
    /// The axis of the source.
    along: Axis,
    /// The axes of the indices.
    listed: List<Axis>,
    is_wide: bool,
    element_bytes: usize,
}

impl Plan {
    #[inline(always)]
    unsafe fn index(&self, at: *mut u8) -> i64 {
        if self.is_wide {
            at.cast::<i64>().read_unaligned()
        } else {
            at.cast::<i32>().read_unaligned().into()
        }
    }

    unsafe fn block<T>(&self, site: Site<'_>, [rows, columns]: [usize; 2]) {
        let ([from, to], indices): ([Matrix<T>; 2], _) =
            ([site.matrix(SOURCE), site.matrix(OUTPUT)], site.matrix::<u8>(INDICES));
        let picked = |row: usize, column: usize| {
            let index = self.index(indices.at(row, column));
            let index = (index + if index < 0 { self.along.len as i64 } else { 0 }) as usize;
            from.at(row, column).cast::<u8>().step(index, self.along.steps[SOURCE]).cast::<T>()
        };
        for row in 0..rows {
            if indices.column == 0 {
                convert_matrix(
                    Matrix { start: picked(row, 0), ..from },
                    to.from(row, 0),
                    [1, columns],
                    |element| element,
                );
            } else {
                (0..columns).for_each(|column| {
                    to.at(row, column).write_unaligned(picked(row, column).read_unaligned())
                });
            }
        }
    }
}

impl Tasks for Plan {
    fn count(&self) -> usize {
        self.blocks.tasks.parts
    }

    unsafe fn check(&self, origin: &Cursor) -> Result<()> {
        let (len, (inner, outer)) = (self.along.len, self.listed.split_last().unwrap_or((&Axis::ONCE, &[])));
        let lines = (0..volume(outer)).map(|line| origin.within(outer, line).0[INDICES]);
        let mut indices = lines
            .flat_map(|line| (0..inner.len).map(move |at| self.index(line.step(at, inner.steps[INDICES]))));
        indices
            .find(|index| !(-(len as i64)..len as i64).contains(index))
            .map_or(Ok(()), |index| Err(Error::IndexOutOfRange { index, len }))
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, _scratch: *mut f32) {
        self.blocks.visit(task, origin, |site, size| match self.element_bytes {
            1 => self.block::<u8>(site, size),
            2 => self.block::<u16>(site, size),
            4 => self.block::<u32>(site, size),
            _ => self.block::<u64>(site, size),
        });
    }
}
