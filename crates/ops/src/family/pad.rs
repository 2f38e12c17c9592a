//! Surrounding a tensor with one value.

use std::ops::Range;

use ir_core::{Layout, TensorType};
use regions::RegionMap;

use crate::cut::{TiledOp, within};
use crate::error::{invalid, require};
use crate::rules::{exactly, same_dtype};
use crate::{Backward, Error, Evaluator, InPlace, Operator, Signature, View};

/// Surrounds its first input with copies of its second, a scalar.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pad {
    /// For each axis, how many elements come before the input and how many after.
    pub margins: Vec<(usize, usize)>,
}

impl Operator for Pad {
    fn name(&self) -> &str {
        "Pad"
    }

    fn attributes(&self) -> String {
        format!("{:?}", self.margins)
    }

    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>, Error> {
        let [input, value] = exactly(inputs)?;
        require!(value.shape.is_empty(), "the value to pad with is {value}, not a scalar");
        require!(
            self.margins.len() == input.shape.len(),
            "{input} has margins for {} axes",
            self.margins.len()
        );
        let lens = input.shape.iter().zip(&self.margins);
        let shape =
            lens.map(|(len, &(before, after))| len.saturating_add(before).saturating_add(after)).collect();
        Ok(vec![TensorType { dtype: same_dtype(inputs)?, shape }])
    }

    fn evaluator(&self, signature: &Signature<'_>) -> Result<Evaluator, Error> {
        let (input, size) = (signature.inputs()[0], signature.inputs()[0].dtype.size());
        let whole = Layout::dense(&signature.outputs()[0].shape);
        let inside = self.margins.iter().enumerate().try_fold(whole, |layout, (axis, &(before, _))| {
            layout.sliced(axis, (before..before + input.shape[axis]).into())
        });
        let inside = inside.ok_or_else(|| invalid!("{input} does not fit inside its margins"))?;
        Ok(Evaluator::new(signature, move |io| {
            io.outputs[0].chunks_exact_mut(size).for_each(|element| element.copy_from_slice(io.inputs[1]));
            for (element, position) in io.inputs[0].chunks_exact(size).zip(inside.positions()) {
                io.outputs[0][position * size..][..size].copy_from_slice(element);
            }
            Ok(())
        }))
    }

    fn backward(&self, b: &mut Backward<'_>) -> Result<(), Error> {
        let (x, gradient, shape) = (b.input(0), b.gradient(), b.input_shape(0));
        let inside =
            self.margins.iter().zip(shape.iter()).map(|(&(before, _), len)| (before..before + len).into());
        b.give(0, |b| b.apply(View::Slice(inside.collect()), &[gradient]))?;
        b.give(1, |b| {
            let inputs = [b.zeros_like(x)?, b.scalar_like(1.0, x)?];
            let margin = b.apply(self.clone(), &inputs)?;
            b.mul(gradient, margin)
        })
    }

    fn region_map(&self, signature: &Signature<'_>, input: usize, _output: usize) -> Option<RegionMap> {
        let corner: Vec<_> = self.margins.iter().map(|&(before, _)| before).collect();
        RegionMap::place(&signature.inputs()[0].shape, &signature.outputs()[0].shape, &corner)
            .ok()
            .filter(|_| input == 0)
    }

    fn piece(&self, signature: &Signature<'_>, window: &[Range<usize>]) -> Option<TiledOp> {
        let axes = window.iter().zip(&self.margins).zip(signature.inputs()[0].shape.iter());
        let (taken, margins) = axes
            .map(|((run, &(before, _)), &len)| {
                let (taken, kept) = (within(run, before, len), within(run, 0, before).len());
                let after = run.len() - kept - taken.len();
                (taken, (kept, after))
            })
            .unzip();
        Some(TiledOp { op: Self { margins }.into(), inputs: vec![taken, Vec::new()] })
    }

    fn in_place_modes(&self, _signature: &Signature<'_>) -> Vec<InPlace> {
        vec![InPlace::View]
    }

    fn is_identity(&self, _signature: &Signature<'_>) -> bool {
        self.margins.iter().all(|&margins| margins == (0, 0))
    }

    fn flops(&self, _signature: &Signature<'_>) -> u64 {
        0
    }
}
