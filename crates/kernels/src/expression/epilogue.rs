//! An expression applied to sums before they leave the cache, its usual first steps in registers.

use tensor::DType;

use super::activation::Activation;
use super::compile::{Code, needed};
use super::nodes::{Binary, Expression, Function, Node, Source, Value};
use super::requantise::Requantiser;
use crate::View;
use crate::error::Result;
use crate::list::{List, list};
use crate::matrix::{Matrix, Site, copy_matrix};
use crate::nest::{Axis, OUTPUT};

use crate::simd::{Simd, for_tile, for_vectors, vectorised};

/// What is done to each sum of a matmul or convolution before it is stored.
///
/// A leading multiplication by a constant, up to four multiplications by operands or additions of them (a bias, a batch
/// norm, a residual) and a clamp, a leaky ReLU or a hard swish, in that order, cost next to nothing.
#[derive(Clone, Copy)]
pub(crate) struct Epilogue<'a> {
    /// Its input 0 is the sum, and its input `i + 1` is `inputs[i]`, broadcast to the sums' shape.
    pub(crate) expression: &'a Expression,
    pub(crate) inputs: &'a [View],
}

impl Epilogue<'_> {
    /// The axes of `output`, with the steps of the output and of these inputs, from `first_slot` on.
    pub(crate) fn axes(&self, output: &View, first_slot: usize) -> Result<List<Axis>> {
        self.expression.tidied(self.inputs.len() + 1)?;
        let inputs: List<_> =
            self.inputs.iter().map(|view| view.broadcast(&output.dims)).collect::<Result<_>>()?;
        let others = (1..first_slot).map(|_| None);
        Ok(Axis::of(&output.dims, [Some(output)].into_iter().chain(others).chain(inputs.iter().map(Some))))
    }

    /// Compiles for sites whose columns run along `columns`.
    pub(crate) fn compile(&self, first_slot: usize, columns: &Axis) -> Result<CompiledEpilogue> {
        self.compile_to(DType::F32, first_slot, columns)
    }

    /// The same, for an output of any type.
    pub(crate) fn compile_to(
        &self,
        output: DType,
        first_slot: usize,
        columns: &Axis,
    ) -> Result<CompiledEpilogue> {
        let mut nodes = self.expression.tidied(self.inputs.len() + 1)?;
        let mut sources = Source::of(self.inputs, first_slot);
        sources.insert(0, Source::Accumulator);
        let mut prefix = Prefix::default();
        let is_one_pass = Requantiser::new(&nodes, &sources, output).is_some();
        while let Some((sum, user)) = sole_use_of_sum(&nodes).filter(|_| !is_one_pass) {
            let Node::Apply(function, [a, b, _]) = nodes[user] else { break };
            let other = nodes[if a == sum { b.0 } else { a.0 }];
            let in_rows = match other {
                Node::Input(input) => match sources[input] {
                    Source::Operand(slot, DType::F32) => Some(slot),
                    _ => None,
                },
                _ => None,
            };
            let in_rows = in_rows.filter(|&slot| matches!(columns.stride(slot), 0 | 1) || columns.len == 1);
            let unscaled = prefix == Prefix::default();
            match (function, other, in_rows) {
                _ if prefix.activation.is_some() => break,
                (Function::Clamp(low, high), ..) => {
                    prefix.activation = Some(Activation::Clamp([low.get(), high.get()]))
                }
                (Function::Binary(Binary::Mul), Node::Constant(by), _) if unscaled => {
                    prefix.scale = Some(by.get())
                }
                (Function::Binary(binary @ (Binary::Mul | Binary::Add)), _, Some(slot))
                    if prefix.steps.len() < MAX_STEPS =>
                {
                    prefix.steps.push((binary, slot));
                }
                _ => break,
            }
            nodes[user] = Node::Input(0);
            nodes = needed(&nodes);
        }
        if let Some(activation) =
            Activation::of(&nodes).filter(|_| prefix.activation.is_none() && !is_one_pass)
        {
            (prefix.activation, nodes) = (Some(activation), list![Node::Input(0)]);
        }
        let is_all = output == DType::F32
            && nodes[..] == [Node::Input(0)]
            && (columns.stride(OUTPUT) == 1 || columns.len == 1);
        Ok(CompiledEpilogue {
            prefix,
            rest: if is_all { None } else { Some(Code::from_nodes(nodes, &sources, output)?) },
        })
    }
}

/// The accumulator and the one node that reads it, if there is just one.
fn sole_use_of_sum(nodes: &[Node]) -> Option<(Value, usize)> {
    let sum = Value(nodes.iter().position(|node| *node == Node::Input(0))?);
    let mut users = (0..nodes.len()).filter(|&i| matches!(nodes[i], Node::Apply(_, of) if of.contains(&sum)));
    users.next().filter(|_| users.next().is_none()).map(|user| (sum, user))
}

/// The most operands that are applied in registers.
const MAX_STEPS: usize = 4;

/// The steps of an epilogue that are done in registers, in this order.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Prefix {
    scale: Option<f32>,
    /// Multiplications and additions, with the slots of operands whose rows are contiguous or one value.
    steps: List<(Binary, usize)>,
    activation: Option<Activation>,
}

impl Prefix {
    /// Finds the operands once, for all the tiles of a site.
    #[inline(always)]
    pub(crate) fn bind(&self, site: Site<'_>) -> BoundPrefix {
        let mut steps = [None; MAX_STEPS];
        for (bound, &(binary, slot)) in steps.iter_mut().zip(&self.steps) {
            *bound = Some((binary, site.matrix(slot)));
        }
        BoundPrefix { scale: self.scale, steps, activation: self.activation }
    }
}

/// A [`Prefix`] at a site.
#[derive(Clone, Copy, Default)]
pub(crate) struct BoundPrefix {
    scale: Option<f32>,
    steps: [Option<(Binary, Matrix)>; MAX_STEPS],
    activation: Option<Activation>,
}

impl BoundPrefix {
    /// Applies the steps to a tile of `R` rows of `C` vectors, of which the last has `last` floats.
    ///
    /// # Safety
    /// The site's operands are valid for that size, from row and column `first`.
    #[inline(always)]
    pub(crate) unsafe fn apply<V: Simd, const R: usize, const C: usize>(
        &self,
        tile: &mut [[V; C]; R],
        first: [usize; 2],
        last: usize,
    ) {
        if let Some(scale) = self.scale {
            for_tile!(tile, |sum, _row, _vector| *sum = sum.mul(V::splat(scale)));
        }
        macro_rules! combine {
            ($method:ident, $operand:expr) => {
                if $operand.column == 0 {
                    let operand = $operand.corner(first[0], 0);
                    for_tile!(tile, |sum, row, _vector| *sum =
                        sum.$method(V::broadcast(operand.in_row(row, 0))));
                } else {
                    let operand = $operand.corner(first[0], first[1]);
                    for_tile!(tile, |sum, row, vector| {
                        let count = if vector + 1 == C { last } else { V::LANES };
                        *sum = sum.$method(V::load_up_to(operand.in_row(row, vector * V::LANES), count));
                    });
                }
            };
        }
        for step in &self.steps {
            let Some((binary, operand)) = step else { break };
            if *binary == Binary::Mul { combine!(mul, operand) } else { combine!(add, operand) }
        }
        if let Some(activation) = &self.activation {
            activation.apply(tile);
        }
    }
}

/// A compiled [`Epilogue`].
#[derive(Clone, Debug)]
pub(crate) struct CompiledEpilogue {
    pub(crate) prefix: Prefix,
    /// What follows the prefix. Without it the output's rows are contiguous.
    pub(crate) rest: Option<Code>,
}

impl CompiledEpilogue {
    /// Whether it is all done in registers and treats all columns alike, so that it can run past the last.
    pub(crate) fn ignores_columns(&self, columns: &Axis) -> bool {
        self.rest.is_none() && self.prefix.steps.iter().all(|&(_, slot)| columns.steps[slot] == 0)
    }

    /// Applies the whole epilogue to sums in memory, which it may overwrite, and stores the results.
    ///
    /// # Safety
    /// `sums` has contiguous rows, and it and the site's operands are valid for `size`.
    pub(crate) unsafe fn run<V: Simd>(&self, sums: Matrix, site: Site<'_>, size: [usize; 2]) {
        let to = if self.rest.is_some() { sums } else { site.matrix(OUTPUT) };
        if to.start != sums.start || self.prefix != Prefix::default() {
            vectorised!(V, {
                let prefix = self.prefix.bind(site);
                for row in 0..size[0] {
                    for_vectors!(V, size[1], |at, count| {
                        let mut tile = [[V::load_up_to(sums.in_row(row, at), count)]];
                        prefix.apply(&mut tile, [row, at], count);
                        tile[0][0].store_up_to(to.in_row(row, at), count);
                    });
                }
            });
        }
        match &self.rest {
            Some(rest) if rest.is_identity() => copy_matrix::<V>(sums, site.matrix(OUTPUT), size),
            Some(rest) => rest.run::<V>(site, sums, size),
            None => {}
        }
    }
}
