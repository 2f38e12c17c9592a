//! Whether each element of a result is one that rounding could have made.
//!
//! The interpreter is run again and again with [other roundings](crate::rounding). An element must lie near the values
//! that it takes in those runs. Where they all agree, as they do on whatever is exact, it must be that very value.

use ir_core::{Data, TensorId};
use ops::{Error, Graph, Ir, OpKind, Scalar};

use crate::rounding::{Orders, Rounding};

/// An element that no fewer runs can explain is wrong. One in two runs may put a value on either side of a
/// threshold, and many thresholds may decide one element.
const MAX_RUNS: u64 = 96;
/// How far an element may lie outside the range of the runs, in widths of that range.
const MARGIN: f64 = 3.0;

/// What one element has been in the runs so far.
#[derive(Clone)]
struct Seen {
    expected: Scalar,
    low: f64,
    high: f64,
    /// Whether it has been both a finite number and something else, so that it may be anything.
    is_unstable: bool,
}

impl Seen {
    fn new(expected: Scalar) -> Self {
        Self { expected, low: expected.to_f64(), high: expected.to_f64(), is_unstable: false }
    }

    fn add(&mut self, value: Scalar) {
        if !is_same(value, self.expected) {
            let value = value.to_f64();
            self.is_unstable |= !value.is_finite() || !self.expected.to_f64().is_finite();
            (self.low, self.high) = (self.low.min(value), self.high.max(value));
        }
    }

    fn admits(&self, found: Scalar) -> bool {
        let margin = MARGIN * (self.high - self.low);
        let is_near = margin > 0.0 && (self.low - margin..=self.high + margin).contains(&found.to_f64());
        self.is_unstable || is_near || is_same(found, self.expected)
    }
}

fn is_same(a: Scalar, b: Scalar) -> bool {
    a.compare(b).map_or(a.to_f64().is_nan() && b.to_f64().is_nan(), |order| order.is_eq())
}

pub(crate) struct Judge<'g> {
    graph: &'g Graph,
    inputs: Vec<Data>,
    /// By output.
    seen: Vec<Vec<Seen>>,
    runs: u64,
    orders: Orders,
}

fn evaluate(graph: &Graph, inputs: &[Data]) -> Result<Vec<Data>, Error> {
    ops::evaluate(&Ir::try_from(graph.clone())?, inputs)
}

impl<'g> Judge<'g> {
    /// Fails if the interpreter refuses these inputs.
    pub(crate) fn new(graph: &'g Graph, inputs: Vec<Data>) -> Result<Self, Error> {
        let expected = evaluate(graph, &inputs)?;
        let seen = expected.iter().map(|value| value.scalars().map(Seen::new).collect()).collect();
        Ok(Self { graph, inputs, seen, runs: 0, orders: Orders::new() })
    }

    /// Names the first output, or element of one, that is wrong.
    pub(crate) fn check(&mut self, found: &[Data]) -> Result<(), String> {
        let graph = self.graph;
        if found.len() != graph.outputs().len() {
            return Err(format!("the outputs: there are {}, not {}", found.len(), graph.outputs().len()));
        }
        for (index, (output, found)) in graph.outputs().iter().zip(found).enumerate() {
            let (name, ty) = (&output.name, graph[output.tensor].ty());
            if found.ty() != ty {
                return Err(format!("{name:?}: it is {}, not {ty}", found.ty()));
            }
            for (at, element) in found.scalars().enumerate() {
                while !self.seen[index][at].admits(element) && self.runs < MAX_RUNS {
                    self.run_again();
                }
                let seen = &self.seen[index][at];
                if !seen.admits(element) {
                    let Seen { expected, low, high, .. } = seen;
                    let fault = format!(
                        "{name:?} of {ty}: element {at} is {element}, not {expected} ({low} to {high})"
                    );
                    return if self.masks_what_is_not_finite() { Ok(()) } else { Err(fault) };
                }
            }
        }
        Ok(())
    }

    fn run_again(&mut self) {
        self.runs += 1;
        // Another rounding can put an index out of range, and then says nothing.
        let Ok(outputs) = Rounding::new(self.runs, &mut self.orders).outputs(self.graph, &self.inputs) else {
            return;
        };
        for (seen, output) in self.seen.iter_mut().zip(&outputs) {
            seen.iter_mut().zip(output.scalars()).for_each(|(seen, value)| seen.add(value));
        }
    }

    /// Whether attention has a mask and a key or a value that is not finite. It need not read those that are masked
    /// out, though the interpreter does. The backward pass skips their products with queries and gradients too.
    fn masks_what_is_not_finite(&self) -> bool {
        let mut graph = self.graph.clone();
        if transforms::simplify(&mut graph).is_err() {
            return false;
        }
        let skipped = graph.nodes().flat_map(|(_, node)| match (node.op().kind(), node.inputs()) {
            (OpKind::Attention(_), [_, keys, values, _, ..]) => vec![*keys, *values],
            (OpKind::AttentionGradient(_), [q, keys, values, _, .., gradient]) => {
                vec![*q, *keys, *values, *gradient]
            }
            _ => Vec::new(),
        });
        let (skipped, first): (Vec<TensorId>, _) = (skipped.collect(), graph.outputs().len());
        let are_shown = (0..)
            .zip(skipped)
            .all(|(index, tensor)| graph.add_output(format!("skipped {index}"), tensor).is_ok());
        let is_finite = |value: &Data| value.scalars().all(|element| element.to_f64().is_finite());
        are_shown && evaluate(&graph, &self.inputs).is_ok_and(|values| !values[first..].iter().all(is_finite))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Judges `found` as the result of a model on `x`.
    fn admits(model: &str, x: &[f32], found: &[f32]) -> bool {
        let file = onnx_io::Model::from_bytes(onnx_text::parse(model).encode()).unwrap();
        let ir = file.import(&Default::default(), &Default::default()).unwrap().ir;
        let mut judge = Judge::new(ir.main(), vec![Data::vector(x.to_vec())]).unwrap();
        judge.check(&[Data::vector(found.to_vec())]).is_ok()
    }

    #[test]
    fn a_nan_or_an_outlier_excuses_no_other_element() {
        let (model, x) = ("m (float[3] x) => (y) { y = Sqrt(x) }", [-1.0, 1e16, 2.0]);
        assert!(admits(model, &x, &[f32::NAN, 1e8, 2f32.sqrt().next_up()]));
        assert!(!admits(model, &x, &[f32::NAN, 1e8, 1.415]));
        assert!(!admits(model, &x, &[0.0, 1e8, 2f32.sqrt()]));
        assert!(!admits(model, &x, &[f32::NAN, 1e8]));
    }

    #[test]
    fn only_numbers_that_rounding_can_bring_together_may_be_equal() {
        let model = "m (float[3] x) => (y) <float near = {0.125}> { s = ReduceSum(x)  e = Equal(s, near)  y = Cast<to = 1>(e) }";
        assert!(admits(model, &[1e6, 0.1, -1e6], &[1.0]));
        assert!(!admits(model, &[1.0, 0.1, -1.0], &[1.0]));
    }

    #[test]
    fn a_sum_may_round_by_its_own_terms_unless_it_is_exact() {
        let model = "m (float[3] x) => (y) { y = ReduceSum(x) }";
        assert!(admits(model, &[1e6, 0.1, -1e6], &[0.125]));
        assert!(!admits(model, &[1.0, 0.1, -1.0], &[0.125]));
        assert!(!admits(model, &[1e6, 3.0, -1e6], &[3f32.next_down()]));
    }
}
