//! Lengths from the values that decide a shape: constants, sizes, or numbers that are measured in each run.

use std::ops::RangeInclusive;

use ir_core::{DType, Scalar, Size, TensorId, Variable};
use reference::{Function, Measure, ReduceKind, View};

use crate::op::Built;
use crate::{Builder, Error, Graph, OpKind};

/// How many ops back a bound is sought. Each op is followed along all its inputs.
const MAX_DEPTH: usize = 12;
/// A bound above this is only that of an element type, and no use.
const MAX_DERIVED: f64 = (1 << 24) as f64;
/// Sets the keys of measured variables apart from those of the inputs.
const MEASURED: u64 = 1 << 63;

type Interval = [f64; 2];

fn hull(values: impl IntoIterator<Item = f64>) -> Interval {
    values
        .into_iter()
        .fold([f64::INFINITY, f64::NEG_INFINITY], |[low, high], own| [low.min(own), high.max(own)])
}

/// The least and the greatest that an element can be. A run checks the length that follows, so rounding is no danger.
fn interval(graph: &Graph, tensor: TensorId, depth: usize) -> Interval {
    let dtype = graph[tensor].dtype();
    let of_type = match dtype.bounds() {
        Some((low, high)) => [low as f64, high as f64],
        None if dtype == DType::Bool => return [0.0, 1.0],
        None => [f64::NEG_INFINITY, f64::INFINITY],
    };
    if let Some(value) = graph[tensor].constant() {
        return hull(value.scalars().map(Scalar::to_f64));
    }
    let Some(node) = graph[tensor].producer().filter(|_| depth > 0).map(|op| &graph[op]) else {
        return of_type;
    };
    let of = |input: usize| interval(graph, node.inputs()[input], depth - 1);
    let pairs = |combine: fn(f64, f64) -> f64| {
        let [a, b] = [of(0), of(1)];
        hull([0, 1, 2, 3].map(|corner| combine(a[corner / 2], b[corner % 2])))
    };
    let input_shape = graph[node.inputs()[0]].shape();
    let [low, high] = match node.op().kind() {
        OpKind::Sizes(sizes) => {
            hull(sizes.values.iter().flat_map(|size| [size.low() as f64, size.high() as f64]))
        }
        OpKind::Iota(iota) => [0.0, iota.0.bound as f64],
        OpKind::TrueIndices(_) => [0.0, input_shape[0] as f64],
        OpKind::TopK(op) => [0.0, input_shape[op.axis] as f64 - 1.0],
        OpKind::View(_) | OpKind::Gather(_) | OpKind::GatherElements(_) | OpKind::Repack(_) => of(0),
        OpKind::Reduce(reduce) if reduce.kind == ReduceKind::Sum => {
            let terms: f64 = reduce.axes.iter().map(|&axis| input_shape[axis] as f64).product();
            hull(of(0).map(|end| end * terms).into_iter().chain([0.0]))
        }
        OpKind::Reduce(reduce) if reduce.kind != ReduceKind::Product => of(0),
        OpKind::Function(function) => match function {
            Function::Cast(_) | Function::Floor | Function::Ceil | Function::Round => {
                let [low, high] = of(0);
                [low.floor(), high.ceil()]
            }
            Function::Sqrt => of(0).map(|end| end.max(0.0).sqrt()),
            Function::Relu => of(0).map(|end| end.max(0.0)),
            Function::Neg => hull(of(0).map(|end| -end)),
            Function::Sigmoid | Function::Uniform => [0.0, 1.0],
            Function::Add => pairs(|a, b| a + b),
            Function::Sub => pairs(|a, b| a - b),
            Function::Mul => pairs(|a, b| a * b),
            Function::Div if of(1)[0] > 0.0 => pairs(|a, b| a / b),
            Function::Min => pairs(f64::min),
            Function::Max => pairs(f64::max),
            Function::Clip => {
                let [x, low, high] = [0, 1, 2].map(of);
                [0, 1].map(|end| x[end].max(low[end]).min(high[end]))
            }
            Function::Select => hull(of(1).into_iter().chain(of(2))),
            _ => of_type,
        },
        _ => of_type,
    };
    [low.max(of_type[0]), high.min(of_type[1])]
}

impl Builder<'_> {
    /// One element of a list, with no axes. It is taken from where the list got it, so that a size stays one.
    pub(crate) fn element(&mut self, list: TensorId, mut at: usize) -> Built {
        let node = self.graph[list].producer().map(|op| &self.graph[op]);
        match node.map(|node| (node.op().kind(), node.inputs().to_vec())) {
            Some((OpKind::View(View::Reshape(_)), inputs)) => return self.element(inputs[0], at),
            Some((&OpKind::Function(cast @ Function::Cast(_)), inputs))
                if self.graph[list].shape().element_count() > 1 =>
            {
                return self.element(inputs[0], at).and_then(|element| self.apply(cast, &[element]));
            }
            Some((OpKind::Concat(concat), parts)) if concat.axis == 0 => {
                for part in parts {
                    match at.checked_sub(self.graph[part].shape().element_count()) {
                        Some(rest) => at = rest,
                        None => return self.element(part, at),
                    }
                }
            }
            _ => {}
        }
        let count = self.graph[list].shape().element_count();
        let one = if count == 1 {
            list
        } else {
            self.reshape(list, [count]).and_then(|flat| self.slice(flat, 0, at..at + 1))?
        };
        self.reshape(one, [])
    }

    /// The one number in a tensor as a length, which is measured in each run unless it is a constant or a size.
    ///
    /// Its bound is `most`, or else follows from how it is computed, or else is the
    /// [maximum length](Self::with_max_length). `what` names it in an error.
    pub(crate) fn length(
        &mut self,
        number: TensorId,
        most: Option<usize>,
        what: &str,
    ) -> Result<Size, Error> {
        if let Some(size) = self.sizes_in(number).and_then(|mut sizes| sizes.pop()) {
            return Ok(size);
        }
        if let Some(value) = self.known(number, what).ok().and_then(|value| value.splat_value()) {
            return Ok(i64::try_from(value.to_int()).unwrap_or(i64::MAX).into());
        }
        let ([low, _], derived) =
            (interval(self.graph, number, MAX_DEPTH), most.into_iter().chain(self.bound_of(number)).min());
        let bound = derived.or(self.max_length).ok_or_else(|| Error::Unbounded(what.into()))?;
        self.measure(number, (low.floor() as usize).min(bound.saturating_sub(1))..=bound, derived.is_none())
    }

    /// The most that an element can be, if that follows from how it is computed.
    pub(crate) fn bound_of(&self, tensor: TensorId) -> Option<usize> {
        Some(interval(self.graph, tensor, MAX_DEPTH)[1])
            .filter(|&high| high <= MAX_DERIVED)
            .map(|high| high.ceil() as usize)
    }

    /// A new variable for the one number in a tensor, or the one that it has already.
    pub(crate) fn measure(
        &mut self,
        number: TensorId,
        range: RangeInclusive<usize>,
        is_limited: bool,
    ) -> Result<Size, Error> {
        let key = MEASURED | (self.graph.id().index() as u64) << 32 | number.index() as u64;
        let earlier = self.tokens().into_iter().map(|token| self.graph[token].shape().size(1));
        if let Some(size) = earlier.into_iter().find(|size| size.variable().is_some_and(|own| own.key == key))
        {
            return Ok(size);
        }
        let [low, high] = [range.start(), range.end()].map(|&end| Size::from(end).high());
        let name = if self.label.is_empty() { self.graph[number].name() } else { &self.label }.to_owned();
        let variable = Variable { key, name, low, high: high.max(low.saturating_add(1)), is_measured: true };
        let number = self.reshape(number, []).and_then(|number| self.convert(number, DType::I64))?;
        self.insert(Measure { variable: variable.clone().into(), is_limited }, &[number])?;
        Ok(variable.into())
    }
}
