//! Building graphs by hand, with names and placement.

mod methods;
mod names;

use ir_core::{Data, GraphId, OpId, Placement, Source, TensorId, TensorType};
use ops::{Builder, Graph, Ir, Op, Registry, Request, View};

use crate::Error;
use names::Names;

/// Where an op's result goes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Destination {
    /// A new tensor of this name, which no other tensor of the IR may have.
    New(String),
    /// A tensor that has no source yet, such as one whose producer was [detached](TransformBuilder::detach).
    Existing(TensorId),
    /// A new tensor with a generated name, `scope/Op`, which its op gets too. See [`TransformBuilder::set_scope`].
    Auto,
}

impl From<&str> for Destination {
    fn from(name: &str) -> Self {
        Self::New(name.into())
    }
}

impl From<String> for Destination {
    fn from(name: String) -> Self {
        Self::New(name)
    }
}

impl From<TensorId> for Destination {
    fn from(tensor: TensorId) -> Self {
        Self::Existing(tensor)
    }
}

/// Adds ops to the graphs of an IR, inferring their shapes. A call that fails changes nothing.
///
/// Every method takes a [`Destination`]: a name for a new tensor, a generated name, or an existing tensor to
/// become the producer of. The op that is asked for is added as it is; only what stands for several ops, such as a
/// [`named_op`](Self::named_op) or a product of vectors, is folded on constants.
///
/// ```
/// use ir_core::{DType, Placement, TensorType};
/// use transforms::TransformBuilder;
///
/// let mut ir = ops::Ir::new("example");
/// let mut builder = TransformBuilder::new(&mut ir);
/// builder.set_placement(Placement::default().with_virtual_graph(1));
/// let x = builder.input("x", TensorType::new(DType::F32, [4, 6]))?;
/// let halves = builder.split(x, 1, &[3, 3])?;
///
/// let total = builder.declare("total", TensorType::new(DType::F32, [4, 3]))?;
/// builder.output(total)?;
/// builder.sum(&halves, total)?;
/// assert!(builder.producer(total).is_some());
/// ops::verify(&ir)?;
/// # Ok::<(), transforms::Error>(())
/// ```
#[derive(Debug)]
pub struct TransformBuilder<'ir> {
    ir: &'ir mut Ir,
    graph: GraphId,
    names: Names,
    placement: Placement,
    scope: String,
}

impl<'ir> TransformBuilder<'ir> {
    /// Builds in the main graph, with no placement. It reads every name, so use one builder for a whole pass.
    pub fn new(ir: &'ir mut Ir) -> Self {
        Self {
            names: Names::of(ir),
            ir,
            graph: GraphId::MAIN,
            placement: Placement::default(),
            scope: String::new(),
        }
    }

    /// The IR so far.
    pub fn ir(&self) -> &Ir {
        self.ir
    }

    /// The type of a tensor of any graph.
    pub fn ty(&self, tensor: TensorId) -> Result<TensorType, Error> {
        Ok(self.ir.graph(tensor.graph())?.tensor(tensor)?.ty().clone())
    }

    /// Adds an empty subgraph, to [`enter`](Self::enter) and then to [`call`](Self::call).
    pub fn add_graph(&mut self, name: &str) -> GraphId {
        self.ir.add_graph(name).id()
    }

    /// Builds in this graph from now on.
    pub fn enter(&mut self, graph: GraphId) -> Result<(), Error> {
        self.graph = self.ir.graph(graph)?.id();
        Ok(())
    }

    /// Places the ops that are built from now on. Nothing is inherited from their inputs.
    pub fn set_placement(&mut self, placement: Placement) {
        self.placement = placement;
    }

    /// Starts the [generated](Destination::Auto) names with `scope/` from now on. By default there is no prefix.
    pub fn set_scope(&mut self, scope: impl Into<String>) {
        self.scope = scope.into();
    }

    /// A name that no tensor has: `stem`, or else `stem/1`, `stem/2` and so on. It is reserved, so no
    /// later call gives it again.
    pub fn unique_name(&mut self, stem: &str) -> String {
        self.names.reserve(stem)
    }

    /// The tensor of this name, in any graph.
    pub fn tensor(&self, name: &str) -> Option<TensorId> {
        self.names.tensor(name)
    }

    /// The op that produces a tensor of any graph, if one does.
    pub fn producer(&self, tensor: TensorId) -> Option<OpId> {
        self.ir.graph(tensor.graph()).ok()?.tensor(tensor).ok()?.producer()
    }

    /// Adds an input.
    pub fn input(&mut self, name: &str, ty: TensorType) -> Result<TensorId, Error> {
        self.add_tensor(name, |graph| graph.add_input(name, ty))
    }

    /// Adds a constant.
    pub fn constant(&mut self, name: &str, value: Data) -> Result<TensorId, Error> {
        self.add_tensor(name, |graph| Ok(graph.add_constant(name, value)))
    }

    /// Adds a scalar constant with the element type of another tensor, under a generated name.
    pub fn scalar_like(&mut self, value: f64, like: TensorId) -> Result<TensorId, Error> {
        let value = Data::from_scalars(TensorType::new(self.ty(like)?.dtype, []), [value.into()])?;
        let name = self.names.reserve(&scoped(&self.scope, "constant"));
        self.constant(&name, value)
    }

    /// Adds a tensor that training changes.
    pub fn parameter(&mut self, name: &str, initial: Data) -> Result<TensorId, Error> {
        self.add_tensor(name, |graph| Ok(graph.add_parameter(name, initial)))
    }

    /// Removes an op of any graph. Its outputs stay, with their readers, for later calls to produce.
    pub fn detach(&mut self, op: OpId) -> Result<Op, Error> {
        Ok(self.ir.graph_mut(op.graph())?.detach_op(op)?)
    }

    /// Sets the [priority](ir_core::Node::priority) of an op of any graph.
    pub fn set_priority(&mut self, op: OpId, priority: f32) -> Result<(), Error> {
        Ok(self.ir.graph_mut(op.graph())?.set_priority(op, priority)?)
    }

    /// Adds a tensor for a later call to produce. Ops may read it meanwhile.
    pub fn declare(&mut self, name: &str, ty: TensorType) -> Result<TensorId, Error> {
        self.add_tensor(name, |graph| graph.add_pending(name, ty))
    }

    /// Makes a tensor an output of its graph, under its own name.
    pub fn output(&mut self, tensor: TensorId) -> Result<(), Error> {
        let graph = self.ir.graph_mut(tensor.graph())?;
        Ok(graph.add_output(graph.tensor(tensor)?.name().to_owned(), tensor)?)
    }

    /// Adds any op that has one output.
    pub fn op(
        &mut self,
        op: impl Into<Op>,
        inputs: &[TensorId],
        to: impl Into<Destination>,
    ) -> Result<TensorId, Error> {
        Ok(self.multi_output_op(op, inputs, [to])?[0])
    }

    /// Adds any op, with a destination for each of its outputs.
    pub fn multi_output_op(
        &mut self,
        op: impl Into<Op>,
        inputs: &[TensorId],
        to: impl IntoIterator<Item = impl Into<Destination>>,
    ) -> Result<Vec<TensorId>, Error> {
        let op = op.into();
        self.build(to, |builder| {
            let op = builder.insert(op, inputs)?;
            Ok(builder.graph()[op].outputs().to_vec())
        })
    }

    /// Adds an op by its domain, name and version, with attributes. It may come to several ops, or, on
    /// constants, be folded.
    pub fn named_op(
        &mut self,
        registry: &Registry,
        request: Request,
        to: impl IntoIterator<Item = impl Into<Destination>>,
    ) -> Result<Vec<TensorId>, Error> {
        let to: Vec<_> = to.into_iter().collect();
        let request = request.with_outputs(to.len());
        self.build(to, |builder| {
            let mut outputs = registry.build(builder, &request)?;
            outputs.truncate(request.outputs());
            Ok(outputs)
        })
    }

    fn current(&self) -> Result<&Graph, Error> {
        Ok(self.ir.graph(self.graph)?)
    }

    fn remove_unused(&mut self, tensor: TensorId) -> Result<(), Error> {
        let graph = self.ir.graph_mut(tensor.graph())?;
        self.names.unbind(graph.tensor(tensor)?.name());
        graph.remove_tensor(tensor)?;
        Ok(())
    }

    fn check_free(&self, name: &str) -> Result<(), Error> {
        self.names.tensor(name).map_or(Ok(()), |_| Err(Error::NameTaken(name.into())))
    }

    fn add_tensor(
        &mut self,
        name: &str,
        add: impl FnOnce(&mut Graph) -> Result<TensorId, ir_core::Error>,
    ) -> Result<TensorId, Error> {
        self.check_free(name)?;
        let tensor = add(self.ir.graph_mut(self.graph)?)?;
        self.names.bind(name, tensor);
        Ok(tensor)
    }

    /// Runs `make`, and sends its results to their destinations or else rolls back all that it made.
    fn build(
        &mut self,
        to: impl IntoIterator<Item = impl Into<Destination>>,
        make: impl FnOnce(&mut Builder<'_>) -> Result<Vec<TensorId>, ops::Error>,
    ) -> Result<Vec<TensorId>, Error> {
        self.build_into(to.into_iter().map(Into::into).collect(), Box::new(make))
    }

    /// The part of [`build`](Self::build) that is not generic.
    fn build_into(&mut self, to: Vec<Destination>, make: Make<'_>) -> Result<Vec<TensorId>, Error> {
        for (index, destination) in to.iter().enumerate() {
            match destination {
                Destination::Auto => {}
                Destination::New(name) if to[..index].contains(destination) => {
                    return Err(Error::NameTaken(name.clone()));
                }
                Destination::New(name) => self.check_free(name)?,
                Destination::Existing(tensor) => {
                    let tensor = self.current()?.tensor(*tensor)?;
                    if !matches!(tensor.source(), Source::Pending) || to[..index].contains(destination) {
                        return Err(ir_core::Error::AlreadyDefined(tensor.name().into()).into());
                    }
                }
            }
        }
        let graph = self.ir.graph_mut(self.graph)?;
        let mut transaction = Transaction {
            first_op: graph.op_bound(),
            first_tensor: graph.tensor_bound(),
            graph,
            placement: self.placement,
        };
        let results = make(&mut transaction.builder()).and_then(|results| transaction.deliver(results, &to));
        let results = results.inspect_err(|_| transaction.roll_back())?;

        let graph = transaction.graph;
        let new = graph.tensors_since(transaction.first_tensor);
        for (destination, &result) in to.iter().zip(&results) {
            let name = match destination {
                Destination::Existing(_) => continue,
                Destination::New(name) => name.clone(),
                Destination::Auto => {
                    let op = graph[result].producer();
                    let what = op.map_or("constant", |op| graph[op].op().name());
                    let name = self.names.reserve(&scoped(&self.scope, what));
                    op.into_iter().try_for_each(|op| graph.rename_op(op, &name))?;
                    name
                }
            };
            self.names.bind(&name, result);
            graph.rename_tensor(result, name)?;
        }
        for tensor in new.into_iter().filter(|tensor| !results.contains(tensor)) {
            let name = self.names.reserve(graph[tensor].name());
            graph.rename_tensor(tensor, &name)?;
            self.names.bind(&name, tensor);
        }
        Ok(results)
    }
}

type Make<'a> = Box<dyn FnOnce(&mut Builder<'_>) -> Result<Vec<TensorId>, ops::Error> + 'a>;

fn scoped(scope: &str, name: &str) -> String {
    if scope.is_empty() { name.to_owned() } else { format!("{scope}/{name}") }
}

/// What one call has added to a graph so far.
struct Transaction<'g> {
    graph: &'g mut Graph,
    first_op: usize,
    first_tensor: usize,
    placement: Placement,
}

impl Transaction<'_> {
    fn builder(&mut self) -> Builder<'_> {
        Builder::new(self.graph).with_placement(self.placement)
    }

    fn deliver(
        &mut self,
        mut results: Vec<TensorId>,
        to: &[Destination],
    ) -> Result<Vec<TensorId>, ops::Error> {
        if results.len() != to.len() {
            return Err(ops::Error::Invalid(format!(
                "the op has {} outputs, not {}",
                results.len(),
                to.len()
            )));
        }
        for index in 0..results.len() {
            // A destination needs a tensor that is its own, and an existing one needs a producer.
            let result = results[index];
            let is_own = result.index() >= self.first_tensor && !results[..index].contains(&result);
            if !is_own
                || (matches!(to[index], Destination::Existing(_)) && self.graph[result].producer().is_none())
            {
                let copy = self.builder().insert(View::Copy, &[result])?;
                results[index] = self.graph[copy].outputs()[0];
            }
        }
        for (result, destination) in results.iter_mut().zip(to) {
            if let Destination::Existing(existing) = *destination {
                self.graph.redirect_output(*result, existing)?;
                *result = existing;
            }
        }
        Ok(results)
    }

    fn roll_back(&mut self) {
        self.graph.ops_since(self.first_op).into_iter().for_each(|op| drop(self.graph.detach_op(op)));
        self.graph
            .tensors_since(self.first_tensor)
            .into_iter()
            .for_each(|tensor| drop(self.graph.remove_tensor(tensor)));
    }
}
