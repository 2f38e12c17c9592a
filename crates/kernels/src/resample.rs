//! Weighted sums of neighbours along one axis: resizing, and picking by a fixed table.

use serde::{Deserialize, Serialize};

use crate::address::Address;
use crate::blocks::Blocks;
use crate::error::{Result, ensure};
use crate::kernel::{KernelInfo, Tasks};
use crate::list::{List, list};
use crate::matrix::{Matrix, Site};
use crate::nest::{Axis, Cursor, OUTPUT};
use crate::simd::{Simd, for_vectors, vectorised};
use crate::view::exact_inputs;
use crate::{Constant, Kernel, Machine, View};

const INPUT: usize = 1;
/// No operand has this slot. Its address counts the indices along the axis.
const INDEX: usize = 2;

/// Makes each index along an axis of the output from some of the input's, with any strides. It is fastest if
/// both have another axis contiguous. Their shapes differ only in that axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Resample {
    axis: usize,
    pub(crate) terms: List<(usize, Constant)>,
    /// Where the terms of each index end.
    ends: List<usize>,
}

impl Resample {
    /// `blends` has, for each index of the output along `axis`, the indices of the input with their weights.
    pub fn new<T: IntoIterator<Item = (usize, f32)>>(
        axis: usize,
        blends: impl IntoIterator<Item = T>,
    ) -> Self {
        let (mut terms, mut ends) = (List::new(), list![0]);
        for blend in blends {
            terms.extend(blend.into_iter().map(|(index, weight)| (index, weight.into())));
            ends.push(terms.len());
        }
        Self { axis, terms, ends }
    }

    pub(crate) fn plan(&self, inputs: &[View], output: &View, machine: &Machine) -> Result<Kernel> {
        let (axis, [input]) = (self.axis, exact_inputs(inputs)?);
        input.check_floats("what is resampled", axis.saturating_add(1))?;
        output.check_floats("what is resampled", 0)?;
        let is_whole = self.ends.first() == Some(&0) && self.ends.last() == Some(&self.terms.len());
        ensure!(is_whole && self.ends.is_sorted(), "the terms of a resampling are not in order");
        let mut line = input.clone();
        (line.dims[axis], line.strides[axis]) = (self.ends.len() - 1, 0);
        ensure!(line.dims == output.dims, "resampling gives {:?}, not {:?}", line.dims, output.dims);
        let len = input.dims[axis];
        ensure!(self.terms.iter().all(|&(index, _)| index < len), "resampling reads past index {len}");
        let taps = self.terms.len().div_ceil(line.dims[axis].max(1));
        let info = KernelInfo::new(output, [input])?.named("resample", &[2, taps, output.len()]);
        let mut axes = Axis::of(&output.dims, [Some(output), Some(&line)]);
        axes[axis].steps[INDEX] = 1;
        let terms =
            self.terms.iter().map(|&(index, weight)| (index as isize * input.strides[axis], weight.get()));
        let blocks = Blocks::new(axes, 2 + 2 * taps, machine);
        Ok(info.finish(
            machine,
            blocks.threads,
            Plan { blocks, terms: terms.collect(), ends: self.ends.clone() },
        ))
    }
}

/// An offset in the input, with its weight.
type Term = (isize, f32);

struct Plan {
    blocks: Blocks,
    terms: List<Term>,
    ends: List<usize>,
}

impl Plan {
    /// The first term, and the others. Starting from it rather than from zero keeps the sign of a zero.
    #[inline(always)]
    fn terms(&self, index: *mut u8) -> Option<(&Term, &[Term])> {
        self.terms[self.ends[index.addr()]..self.ends[index.addr() + 1]].split_first()
    }

    unsafe fn block<V: Simd>(&self, site: Site<'_>, [rows, columns]: [usize; 2]) {
        let ([from, to], indices): ([Matrix; 2], _) =
            ([site.matrix(INPUT), site.matrix(OUTPUT)], site.matrix::<u8>(INDEX));
        vectorised!(V, {
            for row in 0..rows {
                let in_vectors = (from.column, to.column, indices.column) == (1, 1, 0);
                if let Some((&(offset, weight), rest)) = self.terms(indices.at(row, 0)).filter(|_| in_vectors)
                {
                    for_vectors!(V, columns, |at, count| {
                        let from = from.in_row(row, at);
                        let mut sum =
                            V::load_up_to(from.wrapping_offset(offset), count).mul(V::splat(weight));
                        for &(offset, weight) in rest {
                            sum = V::load_up_to(from.wrapping_offset(offset), count)
                                .mul_add(V::splat(weight), sum);
                        }
                        sum.store_up_to(to.in_row(row, at), count);
                    });
                    continue;
                }
                for column in 0..columns {
                    let term = |&(offset, weight): &Term| {
                        from.at(row, column).step(1, offset).read_unaligned() * weight
                    };
                    let sum = |(first, rest): (_, &[_])| {
                        rest.iter().fold(term(first), |sum, next| sum + term(next))
                    };
                    to.at(row, column).write_unaligned(self.terms(indices.at(row, column)).map_or(0.0, sum));
                }
            }
        });
    }
}

impl Tasks for Plan {
    fn count(&self) -> usize {
        self.blocks.tasks.parts
    }

    unsafe fn run<V: Simd>(&self, task: usize, origin: &Cursor, _scratch: *mut f32) {
        self.blocks.visit(task, origin, |site, size| self.block::<V>(site, size));
    }
}
