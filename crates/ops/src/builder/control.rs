//! Building branches and loops.

use ir_core::{DType, Data, TensorId, TensorType};

use super::known::SHAPE_ELEMENTS;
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

/// Each captured tensor, with its value if it has one at compile time.
type Captures = [(TensorId, Option<Data>)];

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

    /// Not generic, so that it is compiled once for all loops.
    fn build_loop(
        &mut self,
        trips: Option<usize>,
        carried: &[TensorId],
        captured: &[TensorId],
        build: &mut dyn FnMut(&mut Builder<'_>, Trip<'_>) -> Built,
    ) -> Built {
        let captures = self.captures(captured)?;
        let mut own = vec![("trip".to_owned(), TensorType::new(DType::I64, []))];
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

    fn captures(&self, captured: &[TensorId]) -> Result<Vec<(TensorId, Option<Data>)>, Error> {
        let capture = |&id: &TensorId| {
            let tensor = self.graph.tensor(id)?;
            let is_list = tensor.shape().element_count() <= SHAPE_ELEMENTS;
            Ok((id, tensor.constant().cloned().or_else(|| is_list.then(|| self.known(id, "").ok())?)))
        };
        captured.iter().map(capture).collect()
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
        let captured = captures.iter().map(|(outer, value)| match (&self.graph[*outer], value) {
            (outer, Some(value)) => Ok(graph.add_constant(outer.name(), value.clone())),
            (outer, None) => graph.add_input(outer.name(), outer.ty().clone()),
        });
        let captured = captured.collect::<Result<Vec<_>, _>>()?;

        let mut builder = Builder::new(&mut graph).with_label(&self.label).with_placement(self.placement);
        let outputs = build(&mut builder, &own, &captured).map_err(|mut error| {
            if let Error::NotConstant { inputs, .. } = error.cause_mut() {
                let outside = |input| Some(captures[captured.iter().position(|own| own == input)?].0);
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
        let passed = captures.iter().filter(|(_, value)| value.is_none()).map(|&(outer, _)| outer);
        let inputs: Vec<_> = own.iter().copied().chain(passed).collect();
        let op = self.insert(Control::new(flow, bodies)?, &inputs)?;
        Ok(self.graph[op].outputs().to_vec())
    }
}
