//! Building branches and loops.

use ir_core::{DType, Data, Extent, Shape, Size, TensorId, TensorType};
use reference::{Append, Function, View};

use super::known::SHAPE_ELEMENTS;
use super::random::{RANDOM_KEY, TRIP};
use crate::{Builder, Control, Error, Flow, Graph};

type Built = Result<Vec<TensorId>, Error>;

/// What the body of a loop starts from. These are tensors of the body, not of the graph around it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Trip<'a> {
    /// How many trips came before: an `i64` with no axes.
    pub number: TensorId,
    /// The values that the last trip gave.
    pub carried: &'a [TensorId],
    /// The outer values. Those that are constants there are constants here.
    pub captured: &'a [TensorId],
}

/// What a body is given for an outer tensor.
enum Capture {
    Input(String),
    Constant(Data),
    Sizes(Vec<Size>),
}

/// The outer tensors of a body. Those that were asked for come first, and then the tokens and any random key.
struct Captures {
    all: Vec<(TensorId, Capture)>,
    asked: usize,
}

/// Builds a body from its own inputs and its captures.
type BuildBody<'a> = dyn FnMut(&mut Builder<'_>, &[TensorId], &[TensorId]) -> Built + 'a;

impl Builder<'_> {
    /// A choice at run time, by a `bool` with no axes. `build` is called for either value of it, with the
    /// branch's own tensors for `captured`, and gives that branch's outputs.
    pub fn branch(
        &mut self,
        condition: TensorId,
        captured: &[TensorId],
        mut build: impl FnMut(&mut Builder<'_>, bool, &[TensorId]) -> Built,
    ) -> Built {
        let captures = self.captures(captured)?;
        let mut bodies = Vec::new();
        for side in [true, false] {
            bodies.push(self.body(&[], &captures, &mut |b, _, captured| build(b, side, captured))?);
        }
        self.control(Flow::If, bodies, &[condition], &captures)
    }

    /// A loop of so many `trips` or, with none, one that runs while the last of `carried` is true.
    /// `build` gives the next carried values, and then any to stack: see [`Flow`].
    ///
    /// ```
    /// use ir_core::Data;
    /// use ops::{Builder, Function, Gather, Ir};
    ///
    /// let mut ir = Ir::new("running sums");
    /// let values = Data::vector(vec![1f32, 2.0, 3.0]);
    /// let x = ir.main_mut().add_input("x", values.ty().clone())?;
    /// let mut builder = Builder::new(ir.main_mut());
    /// let zero = builder.constant(Data::scalar(0f32));
    /// let results = builder.repeat(Some(3), &[zero], &[x], |b, trip| {
    ///     let element = b.apply(Gather { axis: 0 }, &[trip.captured[0], trip.number])?;
    ///     let sum = b.apply(Function::Add, &[trip.carried[0], element])?;
    ///     Ok(vec![sum, sum])
    /// })?;
    /// ir.main_mut().add_output("sums", results[1])?;
    /// assert_eq!(ops::evaluate(&ir, &[values])?, [Data::vector(vec![1f32, 3.0, 6.0])]);
    /// # Ok::<(), ops::Error>(())
    /// ```
    pub fn repeat(
        &mut self,
        trips: Option<usize>,
        carried: &[TensorId],
        captured: &[TensorId],
        mut build: impl FnMut(&mut Builder<'_>, Trip<'_>) -> Built,
    ) -> Built {
        self.build_loop(trips, carried, captured, &mut build)
    }

    /// A loop whose number of trips varies from run to run. It runs while the last of `carried` is true, and each further
    /// result of `build` becomes the next row of a stack of this length, in which the other rows are zeros.
    pub(crate) fn repeat_stacking(
        &mut self,
        rows: &Extent,
        carried: &[TensorId],
        captured: &[TensorId],
        build: &mut dyn FnMut(&mut Builder<'_>, Trip<'_>) -> Built,
    ) -> Built {
        // The rows have no types until the body has been built once. That loop is left unused.
        let trial = self.build_loop(Some(1), carried, captured, build)?;
        let mut all = Vec::new();
        for &stack in &trial[carried.len()..] {
            let TensorType { dtype, shape } = self.ty(stack)?;
            all.push(self.filled(dtype, Shape::from([1]).then(shape.with(0, rows.clone())), 0.0)?);
        }
        let stacks = all.len();
        all.extend(carried);
        let mut results = self.build_loop(None, &all, captured, &mut |b, trip| {
            let mut results = build(b, Trip { carried: &trip.carried[stacks..], ..trip })?;
            let (new, start) = (results.split_off(carried.len()), b.reshape(trip.number, [1])?);
            let appended = trip.carried.iter().zip(new).map(|(&stack, row)| {
                let row = b.reshape(row, Shape::from([1, 1]).then(b.shape_of(row)?))?;
                b.apply(Append { axis: 1, len: rows.clone() }, &[stack, row, start])
            });
            appended.chain(results.into_iter().map(Ok)).collect()
        })?;
        for stack in &mut results[..stacks] {
            *stack = self.apply(View::squeeze(&self.shape_of(*stack)?, &[0])?, &[*stack])?;
        }
        results.rotate_left(stacks);
        Ok(results)
    }

    /// As [`repeat`](Self::repeat), for a number of trips that may vary from run to run.
    pub(crate) fn repeat_for(
        &mut self,
        trips: &Extent,
        carried: &[TensorId],
        captured: &[TensorId],
        mut build: impl FnMut(&mut Builder<'_>, Trip<'_>) -> Built,
    ) -> Built {
        if trips.is_fixed() {
            return self.build_loop(Some(trips.bound), carried, captured, &mut build);
        }
        let go_on = |b: &mut Builder<'_>, number, done: i64| {
            b.with_size(Function::Less, number, trips.size.clone() + -done)
        };
        let starts = self.size_value(Size::default()).and_then(|first| go_on(self, first, 0))?;
        let mut results =
            self.repeat_stacking(trips, &[carried, &[starts]].concat(), captured, &mut |b, trip| {
                let mut results = build(b, Trip { carried: &trip.carried[..carried.len()], ..trip })?;
                results.insert(carried.len(), go_on(b, trip.number, 1)?);
                Ok(results)
            })?;
        results.remove(carried.len());
        Ok(results)
    }

    /// Not generic, so that it is compiled once for all loops.
    fn build_loop(
        &mut self,
        trips: Option<usize>,
        carried: &[TensorId],
        captured: &[TensorId],
        build: &mut dyn FnMut(&mut Builder<'_>, Trip<'_>) -> Built,
    ) -> Built {
        let captures = self.captures(captured)?;
        let mut own = vec![(TRIP.to_owned(), TensorType::new(DType::I64, []))];
        for &value in carried {
            own.push((self.graph.tensor(value)?.name().to_owned(), self.ty(value)?));
        }
        let body = self.body(&own, &captures, &mut |b, own, captured| {
            build(b, Trip { number: own[0], carried: &own[1..], captured })
        })?;
        let flow = match trips {
            Some(trips) => Flow::For { trips, carried: carried.len() },
            None => Flow::While { carried: carried.len() },
        };
        self.control(flow, vec![body], carried, &captures)
    }

    fn captures(&mut self, captured: &[TensorId]) -> Result<Captures, Error> {
        let key = self.random_key()?.map(|key| Ok((key, Capture::Input(RANDOM_KEY.into()))));
        let capture = |id: TensorId| {
            let tensor = self.graph.tensor(id)?;
            let is_list = tensor.shape().element_count() <= SHAPE_ELEMENTS;
            let value = tensor.constant().cloned().or_else(|| is_list.then(|| self.known(id, "").ok())?);
            let known = value.map(Capture::Constant).or_else(|| self.sizes_in(id).map(Capture::Sizes));
            Ok((id, known.unwrap_or_else(|| Capture::Input(tensor.name().into()))))
        };
        let all = captured
            .iter()
            .copied()
            .chain(self.tokens())
            .map(capture)
            .chain(key)
            .collect::<Result<_, Error>>()?;
        Ok(Captures { all, asked: captured.len() })
    }

    fn body(
        &self,
        own: &[(String, TensorType)],
        captures: &Captures,
        build: &mut BuildBody<'_>,
    ) -> Result<Graph, Error> {
        let mut graph = Graph::nested_in(self.graph.id(), &self.label);
        let own = own.iter().map(|(name, ty)| graph.add_input(name, ty.clone()));
        let own = own.collect::<Result<Vec<_>, _>>()?;
        let inputs = captures.all.iter().map(|(outer, capture)| match capture {
            Capture::Input(name) => graph.add_input(name, self.graph[*outer].ty().clone()).map(Some),
            Capture::Constant(value) => {
                Ok(Some(graph.add_constant(self.graph[*outer].name(), value.clone())))
            }
            Capture::Sizes(_) => Ok(None),
        });
        let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
        let mut builder = Builder { graph: &mut graph, label: self.label.clone(), priority: 0.0, ..*self };
        let captured =
            captures.all[..captures.asked].iter().zip(inputs).filter_map(|((outer, capture), input)| {
                match capture {
                    Capture::Sizes(values) => {
                        Some(builder.sizes(self.graph[*outer].ty().clone(), values.clone()))
                    }
                    _ => input.map(Ok),
                }
            });
        let captured = captured.collect::<Result<Vec<_>, _>>()?;
        let outputs = build(&mut builder, &own, &captured).map_err(|mut error| {
            if let Error::NotConstant { inputs, .. } = error.cause_mut() {
                let outside = |input| Some(captures.all[captured.iter().position(|own| own == input)?].0);
                let sources: Option<Vec<_>> = inputs.iter().map(outside).collect();
                *inputs = sources.and_then(|sources| self.inputs_to_bind(&sources)).unwrap_or_default();
            }
            error
        })?;
        for (position, output) in outputs.into_iter().enumerate() {
            graph.add_output(position.to_string(), output)?;
        }
        graph.prune();
        Ok(graph.standing_alone())
    }

    /// The graph inputs that would make all these tensors known, if any would.
    fn inputs_to_bind(&self, tensors: &[TensorId]) -> Option<Vec<TensorId>> {
        let mut all = Vec::new();
        for &tensor in tensors {
            match self.known(tensor, "") {
                Err(Error::NotConstant { inputs, .. }) if !inputs.is_empty() => all.extend(inputs),
                _ => return None,
            }
        }
        all.sort();
        all.dedup();
        Some(all)
    }

    fn control(&mut self, flow: Flow, bodies: Vec<Graph>, own: &[TensorId], captures: &Captures) -> Built {
        let passed = captures
            .all
            .iter()
            .filter(|(_, capture)| matches!(capture, Capture::Input(_)))
            .map(|&(outer, _)| outer);
        let inputs: Vec<_> = own.iter().copied().chain(passed).collect();
        let control = Control::new(flow, bodies)?;
        let is_outer = |key: u64| {
            inputs.iter().any(|&input| self.graph[input].shape().variables().any(|own| own.key == key))
        };
        if let Some(ty) = control
            .outputs
            .iter()
            .find(|ty| ty.shape.variables().any(|own| own.is_measured && !is_outer(own.key)))
        {
            return Err(Error::Ranged(format!("its result {ty}, whose length its body measures,")));
        }
        let op = self.insert(control, &inputs)?;
        Ok(self.graph[op].outputs().to_vec())
    }
}
