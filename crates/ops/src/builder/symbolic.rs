//! Arithmetic on the shapes of ranged tensors, done on the [`Size`]s themselves as a graph is built.

use ir_core::{Condition, DType, Data, Layout, Scalar, Size, TensorId, TensorType, Variable};
use reference::{Function, ReduceKind, Sizes};

use super::known::SHAPE_ELEMENTS;
use crate::op::Built;
use crate::{Builder, Error, Op, OpKind, evaluate_op};

/// Sums and products of sizes up to this are far from saturating.
const MAX_SIZE: i64 = 1 << 48;

/// Whether a type holds every value of a size exactly.
fn holds(dtype: DType, size: &Size) -> bool {
    let whole = |digits: u32| (-1 << digits, 1 << digits);
    let (low, high) = dtype.bounds().unwrap_or(match dtype {
        DType::Bool => (0, 1),
        DType::F64 => whole(f64::MANTISSA_DIGITS),
        DType::F32 => whole(f32::MANTISSA_DIGITS),
        _ => whole(8),
    });
    low <= size.low().into() && high >= size.high().into()
}

fn is_modest(size: &Size) -> bool {
    -MAX_SIZE <= size.low() && size.high() <= MAX_SIZE && size.factor_count() <= Size::MAX_FACTORS
}

/// One if `a < b`, and otherwise zero.
fn is_less(a: &Size, b: &Size) -> Size {
    match Condition::AtMost(b.clone(), a.clone()).decided() {
        Some(is_not) => i64::from(!is_not).into(),
        None => (b.clone() - a.clone()).clamped(0, 1),
    }
}

/// The quotient, rounded towards zero.
fn truncated(a: &Size, divisor: i64) -> Size {
    a.clamped(0, i64::MAX).div_floor(divisor) - (-a.clone()).clamped(0, i64::MAX).div_floor(divisor)
}

fn function(function: Function, arguments: &[Size], dtype: DType) -> Option<Size> {
    use Function::*;
    let one = || Size::from(1i64);
    let divisor = |size: &Size| size.fixed().filter(|&divisor| divisor > 0 && dtype.is_integer());
    Some(match (function, arguments) {
        (Cast(DType::Bool), [a]) => is_less(&0i64.into(), a) + is_less(a, &0i64.into()),
        (Cast(_) | Floor | Ceil | Round, [a]) => a.clone(),
        (Min, [a, b]) => a.least(b),
        (Max, [a, b]) => a.greatest(b),
        (Clip, [a, low, high]) => a.greatest(low).least(high),
        (Less, [a, b]) => is_less(a, b),
        (LessOrEqual, [a, b]) => one() - is_less(b, a),
        (Equal, [a, b]) => one() - is_less(a, b) - is_less(b, a),
        (Select, [choice, a, b]) if choice.fixed().is_some() => if choice.low() == 1 { a } else { b }.clone(),
        _ if !arguments.iter().all(is_modest) => return None,
        (Select, [choice, a, b]) => b.clone() + choice.clone() * (a.clone() - b.clone()),
        (Add, [a, b]) => a.clone() + b.clone(),
        (Sub, [a, b]) => a.clone() - b.clone(),
        (Mul | And, [a, b]) => a.clone() * b.clone(),
        (Or, [a, b]) => (a.clone() + b.clone()).clamped(0, 1),
        (Not, [a]) => one() - a.clone(),
        (Neg, [a]) => -a.clone(),
        (Abs, [a]) => a.clamped(0, i64::MAX) - a.clamped(i64::MIN, 0),
        (Relu, [a]) => a.clamped(0, i64::MAX),
        (Div, [a, b]) => divisor(b).map(|by| truncated(a, by)).or_else(|| a.div_exact(b))?,
        (Mod, [a, b]) => a.clone() - a.div_floor(divisor(b)?) * b.clone(),
        (Rem, [a, b]) => a.clone() - truncated(a, divisor(b)?) * b.clone(),
        _ => return None,
    })
}

impl Builder<'_> {
    /// The elements of a short tensor, if they are whole numbers or sizes.
    pub(crate) fn sizes_in(&self, tensor: TensorId) -> Option<Vec<Size>> {
        let Some(value) = self.graph[tensor].constant() else {
            let OpKind::Sizes(sizes) = self.graph[self.graph[tensor].producer()?].op().kind() else {
                return None;
            };
            return Some(sizes.values.to_vec());
        };
        let whole = |element: Scalar| {
            i64::try_from(element.to_int()).ok().filter(|_| element.to_f64().fract() == 0.0)
        };
        let scalars = Some(value.scalars()).filter(|scalars| scalars.len() <= SHAPE_ELEMENTS)?;
        scalars.map(|element| whole(element).map(Size::from)).collect()
    }

    /// A tensor of these sizes, which is a constant if they are fixed.
    pub(crate) fn sizes(&mut self, ty: TensorType, values: Vec<Size>) -> Built {
        if let Some(fixed) = values.iter().map(Size::fixed).collect::<Option<Vec<_>>>() {
            return Ok(self.constant(Data::from_scalars(ty, fixed.into_iter().map(Scalar::from))?));
        }
        let tokens = self.tokens_for(values.iter().flat_map(Size::variables))?;
        let op = self.insert(Sizes { ty, values: values.into() }, &tokens)?;
        Ok(self.graph[op].outputs()[0])
    }

    /// An `i64` with no axes.
    pub fn size_value(&mut self, size: Size) -> Built {
        self.sizes(TensorType::new(DType::I64, []), vec![size])
    }

    /// As [`with_scalar`](Self::with_scalar), for a number that may vary from run to run.
    pub fn with_size(&mut self, function: Function, x: TensorId, size: Size) -> Built {
        if let Some(number) = size.fixed() {
            return self.with_scalar(function, x, number as f64);
        }
        let dtype = self.ty(x)?.dtype;
        let working = if dtype.is_float() && dtype.size() < 4 { DType::F32 } else { dtype };
        let sides =
            [self.convert(x, working)?, self.size_value(size).and_then(|size| self.convert(size, working))?];
        let result = self.apply(function, &sides)?;
        if self.ty(result)?.dtype.is_float() { self.convert(result, dtype) } else { Ok(result) }
    }

    /// The token of each length that has been measured in this graph, or in one around it.
    pub(super) fn tokens(&self) -> Vec<TensorId> {
        let measures = self.graph.nodes().filter(|(_, node)| matches!(node.op().kind(), OpKind::Measure(_)));
        let is_token = |&input: &TensorId| {
            let shape = self.graph[input].shape();
            shape.first() == Some(&0) && shape.variables().any(|variable| variable.is_measured)
        };
        self.graph
            .inputs()
            .iter()
            .copied()
            .filter(is_token)
            .chain(measures.map(|(_, node)| node.outputs()[0]))
            .collect()
    }

    /// The inputs of an op that uses these variables. There is always one, as passes expect of every op.
    pub(super) fn tokens_for<'v>(
        &mut self,
        variables: impl Iterator<Item = &'v Variable>,
    ) -> Result<Vec<TensorId>, Error> {
        let keys: Vec<_> =
            variables.filter(|variable| variable.is_measured).map(|variable| variable.key).collect();
        if keys.is_empty() {
            return Ok(vec![self.constant(Data::build(TensorType::new(DType::Bool, [0]), |_| {})?)]);
        }
        let is_needed =
            |&token: &TensorId| self.graph[token].shape().variables().any(|own| keys.contains(&own.key));
        Ok(self.tokens().into_iter().filter(is_needed).collect())
    }

    /// The elements of an op's result, if they follow from sizes alone.
    pub(super) fn fold_sizes(
        &self,
        op: &Op,
        inputs: &[TensorId],
        outputs: &[TensorType],
    ) -> Option<Vec<Size>> {
        let [result] = outputs else { return None };
        let is_list = result.shape.element_count() <= SHAPE_ELEMENTS && !op.needs_run(outputs);
        is_list.then_some(())?;
        let values = self.rounded_fraction(op, inputs).or_else(|| self.computed(op, inputs, result))?;
        values
            .iter()
            .all(|size| holds(result.dtype, size) && (size.fixed().is_some() || is_modest(size)))
            .then_some(values)
    }

    fn computed(&self, op: &Op, inputs: &[TensorId], result: &TensorType) -> Option<Vec<Size>> {
        let lists: Vec<_> = inputs.iter().map(|&input| self.sizes_in(input)).collect::<Option<_>>()?;
        lists.iter().flatten().find(|size| size.fixed().is_none())?;
        match op.kind() {
            &OpKind::Function(own) => {
                let spread = |(&input, list): (&TensorId, &Vec<Size>)| {
                    let layout = Layout::dense(self.graph[input].shape()).broadcast(&result.shape)?;
                    Some(layout.positions().map(|at| list[at].clone()).collect::<Vec<_>>())
                };
                let lists: Vec<_> = inputs.iter().zip(&lists).map(spread).collect::<Option<_>>()?;
                let arguments = |at: usize| lists.iter().map(|list| list[at].clone()).collect::<Vec<_>>();
                (0..result.shape.element_count())
                    .map(|at| function(own, &arguments(at), result.dtype))
                    .collect()
            }
            OpKind::Reduce(reduce)
                if result.shape.element_count() == 1 && reduce.kind != ReduceKind::Mean =>
            {
                let (first, rest) = lists[0].split_first()?;
                let combine = |so_far, next: &Size| {
                    function(reduce.kind.function(), &[so_far, next.clone()], result.dtype)
                };
                rest.iter().try_fold(first.clone(), combine).map(|total| vec![total])
            }
            // What only moves elements is run on their positions.
            kind @ (OpKind::View(_) | OpKind::Concat(_) | OpKind::Gather(_) | OpKind::Pad(_)) => {
                let (moved, mut positions) =
                    (if let OpKind::Gather(_) = kind { 1 } else { inputs.len() }, 0i64..);
                let stand_in = |(index, &input): (usize, &TensorId)| match &self.graph[input] {
                    tensor if index >= moved => tensor.constant().cloned(),
                    tensor => {
                        Data::new(tensor.shape(), positions.by_ref().take(lists[index].len()).collect()).ok()
                    }
                };
                let picked =
                    evaluate_op(&**op, &inputs.iter().enumerate().map(stand_in).collect::<Option<Vec<_>>>()?)
                        .ok()?;
                let all = lists.concat();
                Some(picked[0].scalars().map(|at| all[at.to_int() as usize].clone()).collect())
            }
            _ => None,
        }
    }

    /// Exporters divide or scale a size as a float, and round it. That is exact for a small one and a short fraction.
    fn rounded_fraction(&self, op: &Op, inputs: &[TensorId]) -> Option<Vec<Size>> {
        const DENOMINATOR: f64 = 256.0;
        let &OpKind::Function(rounding @ (Function::Floor | Function::Ceil | Function::Cast(_))) = op.kind()
        else {
            return None;
        };
        let node = &self.graph[self.graph[inputs[0]].producer()?];
        let (&OpKind::Function(scaling), &[a, b]) = (node.op().kind(), node.inputs()) else { return None };
        let (sizes, by) =
            if scaling == Function::Mul && self.graph[a].constant().is_some() { (b, a) } else { (a, b) };
        let (sizes, by) = (self.sizes_in(sizes)?, self.graph[by].constant()?);
        let is_exact = by.ty().dtype.is_float()
            && by.ty().dtype.size() >= 4
            && [1, sizes.len()].contains(&by.scalars().len());
        let rounded = |(size, by): (Size, f64)| {
            let (times, over) = match scaling {
                Function::Div => (1.0, by),
                Function::Mul => (by * DENOMINATOR, DENOMINATOR),
                _ => return None,
            };
            let scaled =
                Some(size * times as i64).filter(|scaled| scaled.low().min(-scaled.high()) > -1 << 23)?;
            (times.fract() == 0.0 && over.fract() == 0.0 && (1.0..1e6).contains(&over)).then_some(())?;
            match rounding {
                Function::Floor => Some(scaled.div_floor(over as i64)),
                Function::Ceil => Some(scaled.div_ceil(over as i64)),
                Function::Cast(dtype) if dtype.is_integer() => Some(truncated(&scaled, over as i64)),
                _ => None,
            }
        };
        let factors: Vec<_> = by.scalars().map(Scalar::to_f64).collect();
        let is_whole_list = sizes.len() == self.graph[inputs[0]].shape().element_count();
        sizes
            .into_iter()
            .zip(factors.into_iter().cycle())
            .map(rounded)
            .collect::<Option<_>>()
            .filter(|_| is_exact && is_whole_list)
    }
}
