//! The maps of ops that compute: which input elements each output element reads.

use ir_core::Shape;

use super::strided::{Axes, Axis, StridedMap};
use super::{Chain, Link, RegionMap, axis_strides};
use crate::error::check_rank;
use crate::region::len_of;
use crate::{Error, Reads};

impl RegionMap {
    /// Every target reads every source.
    pub fn everything(source: impl Into<Shape>, target: impl Into<Shape>) -> Self {
        let (source, target) = (source.into().at_bounds(), target.into().at_bounds());
        let strided = StridedMap::complete(0..len_of(&source), 0..len_of(&target));
        Self::of(source, target, strided)
    }

    /// What each output element reads, by one rule for each input axis. No two rules may name one
    /// output axis. The [`inverse`](Self::inverse) describes an op that scatters, such as a
    /// transposed convolution.
    ///
    /// ```
    /// use regions::{Reads, Region, RegionMap};
    ///
    /// // The left side of a matrix product.
    /// let left = RegionMap::reads([8, 5], [8, 3], [Reads::Same(0), Reads::All])?;
    /// let corner = Region::from_box([8, 3], &[0..2, 0..1])?;
    /// assert_eq!(left.backward(&corner)?.to_string(), "[0:2, 0:5] of [8,5]");
    /// # Ok::<(), regions::Error>(())
    /// ```
    pub fn reads(
        input: impl Into<Shape>,
        output: impl Into<Shape>,
        rules: impl IntoIterator<Item = Reads>,
    ) -> Result<Self, Error> {
        let (input, output, rules) =
            (input.into().at_bounds(), output.into().at_bounds(), rules.into_iter().collect::<Vec<_>>());
        check_rank(rules.len(), &input)?;
        let mut named = vec![false; output.len()];
        let (mut offsets, mut padded) = (input.clone(), input.clone());
        for (axis, &rule) in rules.iter().enumerate() {
            let refuse = |why| Error::BadReads(axis, rule, why);
            let out = match rule.output_axis() {
                None => 1,
                Some(out) if out >= output.len() => return Err(Error::NoSuchAxis(out, output)),
                Some(out) if named[out] => return Err(refuse("another axis follows that output axis")),
                Some(out) => {
                    named[out] = true;
                    output[out]
                }
            };
            (offsets[axis], padded[axis]) = rule.padded(input[axis], out).map_err(refuse)?;
        }

        let (from, to) = (axis_strides(&padded)?, axis_strides(&output)?);
        let Some(pad) = Self::place(&input, &padded, &offsets)?.chains.pop().filter(|_| !output.contains(&0))
        else {
            return Ok(Self::nothing(input, output));
        };
        let unnamed = (0..output.len()).filter(|&out| !named[out]);
        let mut axes: Axes = unnamed.map(|out| Axis { len: output[out], from: 0, to: to[out] }).collect();
        let mut windows = Vec::new();
        for ((rule, &len), from) in rules.into_iter().zip(input.iter()).zip(from) {
            let (out, to) = rule.output_axis().map_or((1, 0), |out| (output[out], to[out]));
            // The stride of an axis with one index is never used, and may overflow.
            let by = |count: usize, stride: isize| stride.wrapping_mul(count as isize);
            match rule {
                Reads::All => axes.push(Axis { len, from, to }),
                Reads::Same(_) => axes.push(Axis { len: out, from: if len == 1 { 0 } else { from }, to }),
                Reads::Groups { outputs, inputs, .. } => axes.extend([
                    Axis { len: out / outputs, from: by(inputs, from), to: by(outputs, to) },
                    Axis { len: inputs, from, to: 0 },
                    Axis { len: outputs, from: 0, to },
                ]),
                Reads::Window { stride, dilation, size, .. } => {
                    axes.push(Axis { len: out, from: by(stride, from), to });
                    if out == 1 || stride > (size - 1) * dilation {
                        axes.push(Axis { len: size, from: by(dilation, from), to: 0 });
                    } else {
                        // Windows overlap: each tap is first sent to the start of every window it could be in.
                        windows.push(Link::Window { len: size, step: -by(dilation, from) });
                    }
                }
            }
        }
        let chain =
            StridedMap::new(0, 0, axes).and_then(|pick| Chain::new(pad.ends().0.clone(), windows, pick));
        Ok(Self::of(input, output, chain))
    }
}
