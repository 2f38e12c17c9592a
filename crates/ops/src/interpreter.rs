//! The reference interpreter, which runs a graph op by op and gives every tensor its own memory.

use ir_core::{DType, Data, OpId, Source, TensorId, TensorType, Variable};
use rustc_hash::FxHashMap;

use crate::error::{invalid, require};
use crate::{Control, Error, Evaluator, Flow, Graph, Ir, OpKind, Operands, Operator, Signature, describe};

/// How deeply calls may nest, since each takes room on the stack.
const MAX_CALL_DEPTH: usize = 64;

/// The outputs of an IR's main graph, by each op's reference evaluation. In-place decisions play no part.
///
/// The shapes of the values give the lengths of ranged inputs.
pub fn evaluate(ir: &Ir, inputs: &[Data]) -> Result<Vec<Data>, Error> {
    let mut interpreter = Interpreter { ir: Some(ir), ..Interpreter::standalone() };
    for (&input, value) in ir.main().inputs().iter().zip(inputs) {
        for (own, &len) in ir.main()[input].shape().extents().zip(value.ty().shape.iter()) {
            let given = own.size.variable().filter(|_| own.size.range().contains(&(len as i64)));
            interpreter.lengths.extend(given.map(|variable| (variable.key, len as i64)));
        }
    }
    interpreter.run(ir.main(), inputs)
}

/// The outputs of one op, by its reference evaluation.
pub fn evaluate_op(op: &dyn Operator, inputs: &[Data]) -> Result<Vec<Data>, Error> {
    let signature = Signature::infer(op, inputs.iter().map(Data::ty))?;
    run_evaluator(&op.evaluator(&signature)?, inputs, signature.outputs())
}

fn run_evaluator(evaluator: &Evaluator, inputs: &[Data], types: &[TensorType]) -> Result<Vec<Data>, Error> {
    let inputs =
        inputs.iter().map(|data| if evaluator.needs_alignment() { data.aligned() } else { Ok(data.clone()) });
    let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
    let mut results = types.iter().map(|ty| zeroed_words(ty.byte_len())).collect::<Result<Vec<_>, _>>()?;
    let outputs = results.iter_mut().zip(types);
    evaluator.run(Operands {
        inputs: &inputs.iter().map(Data::bytes).collect::<Vec<_>>(),
        outputs: &mut outputs
            .map(|(words, ty)| &mut bytemuck::cast_slice_mut(words)[..ty.byte_len()])
            .collect::<Vec<_>>(),
        scratch: bytemuck::cast_slice_mut(&mut zeroed_words(evaluator.scratch_bytes())?),
    })?;
    results.into_iter().zip(types).map(|(words, ty)| into_data(words, ty)).collect()
}

/// Zeroed memory that suits any element type.
fn zeroed_words(bytes: usize) -> Result<Vec<u64>, Error> {
    bytemuck::allocation::try_zeroed_vec(bytes.div_ceil(8))
        .map_err(|()| invalid!("there is no memory for {bytes} bytes"))
}

fn into_data(words: Vec<u64>, ty: &TensorType) -> Result<Data, Error> {
    let bytes = TensorType::new(DType::U8, [size_of_val(&words[..])]);
    let used = Data::vector(words).reinterpreted(bytes)?.flat_slice(0..ty.byte_len());
    Ok(used.ok_or_else(|| invalid!("{ty} has too few bytes"))?.reinterpreted(ty.clone())?)
}

pub(crate) struct Interpreter<'a> {
    ir: Option<&'a Ir>,
    depth: usize,
    /// The value of each variable, by its key.
    lengths: FxHashMap<u64, i64>,
}

impl Interpreter<'_> {
    /// For a graph that calls no other.
    pub(crate) fn standalone() -> Self {
        Self { ir: None, depth: 0, lengths: FxHashMap::default() }
    }

    fn value(&self) -> impl Fn(&Variable) -> i64 {
        |variable| self.lengths.get(&variable.key).copied().unwrap_or(variable.low)
    }

    fn in_this_run(&self, ty: &TensorType) -> TensorType {
        TensorType::new(ty.dtype, ty.shape.at(&self.value()))
    }

    pub(crate) fn control(&mut self, control: &Control, mut values: Vec<Data>) -> Result<Vec<Data>, Error> {
        let (flow, is_true) = (control.flow, |flag: &Data| flag.bytes() != [0]);
        let (carried, captured) = (flow.carried(), values.split_off(flow.op_inputs()));
        if flow == Flow::If {
            return self.run(&control.bodies[usize::from(!is_true(&values[0]))], &captured);
        }
        let mut stacks = vec![Vec::new(); control.outputs.len() - carried];
        for trip in 0.. {
            if !if let Flow::For { trips, .. } = flow { trip < trips } else { is_true(&values[carried - 1]) }
            {
                break;
            }
            values = self
                .run(&control.bodies[0], &[&[Data::scalar(trip as i64)], &values[..], &captured].concat())?;
            stacks
                .iter_mut()
                .zip(values.split_off(carried))
                .for_each(|(stack, row)| stack.extend_from_slice(row.bytes()));
        }
        let stacks = stacks
            .into_iter()
            .zip(&control.outputs[carried..])
            .map(|(bytes, ty)| Ok(Data::from_bytes(self.in_this_run(ty), bytes)?));
        values.into_iter().map(Ok).chain(stacks).collect()
    }

    fn op(&mut self, graph: &Graph, op: OpId, inputs: Vec<Data>) -> Result<Vec<Data>, Error> {
        let (payload, signature) = (graph[op].op(), Signature::of(graph, op)?);
        let is_ranged = payload.needs_run(signature.outputs())
            || signature.inputs().iter().any(|ty| ty.shape.is_ranged());
        match (payload.kind(), self.ir) {
            (OpKind::Call(call), Some(ir)) => {
                require!(self.depth < MAX_CALL_DEPTH, "calls nest more than {MAX_CALL_DEPTH} deep");
                return Self { ir: self.ir, depth: self.depth + 1, lengths: self.lengths.clone() }
                    .run(ir.graph(call.callee())?, &inputs);
            }
            (OpKind::Control(control), _) => return self.control(control, inputs),
            (OpKind::Fused(fused), _) => return self.run(&fused.body, &inputs),
            (OpKind::Sizes(sizes), _) => {
                return Ok(vec![Data::build(sizes.ty.clone(), |bytes| sizes.write(&self.value(), bytes))?]);
            }
            (OpKind::Measure(measure), _) => {
                _ = self.lengths.insert(measure.variable.key, measure.read(inputs[0].bytes())?)
            }
            (OpKind::View(view), _) => {
                let conditions = view.conditions(&signature.inputs()[0].shape);
                conditions
                    .iter()
                    .try_for_each(|condition| condition.check(&self.value()))
                    .map_err(Error::Invalid)?;
            }
            _ => {}
        }
        let Some(mut evaluation) = is_ranged.then(|| payload.reference(&signature)).transpose()?.flatten()
        else {
            return evaluate_op(&**payload, &inputs);
        };
        let outputs = [self.in_this_run(&signature.outputs()[0])];
        evaluation.resize(&|operand, axis| inputs.get(operand).map_or(&outputs[0], Data::ty).shape[axis])?;
        run_evaluator(&evaluation.into(), &inputs, &outputs)
    }

    pub(crate) fn run(&mut self, graph: &Graph, inputs: &[Data]) -> Result<Vec<Data>, Error> {
        require!(
            inputs.len() == graph.inputs().len(),
            "there are {} inputs, not {}",
            graph.inputs().len(),
            inputs.len()
        );
        for (tensor, value) in graph.inputs().iter().map(|&input| &graph[input]).zip(inputs) {
            require!(
                self.in_this_run(tensor.ty()) == *value.ty(),
                "input {:?} is {}, not {}",
                tensor.name(),
                tensor.ty(),
                value.ty()
            );
        }
        let given = graph.inputs().iter().copied().zip(inputs.iter().cloned()).collect();
        let wanted: Vec<_> = graph.outputs().iter().map(|output| output.tensor).collect();
        self.compute(graph, &graph.topological_order(), given, &wanted)
    }

    /// Runs `ops` in order, dropping each value after its last reader.
    pub(crate) fn compute(
        &mut self,
        graph: &Graph,
        ops: &[OpId],
        mut values: FxHashMap<TensorId, Data>,
        wanted: &[TensorId],
    ) -> Result<Vec<Data>, Error> {
        let value = |values: &FxHashMap<_, Data>, id: TensorId| match graph[id].source() {
            Source::Constant(data) | Source::Parameter(data) => Ok(data.clone()),
            _ => values.get(&id).cloned().ok_or_else(|| ir_core::Error::Undefined(graph[id].name().into())),
        };
        let mut last_reader: FxHashMap<_, _> =
            ops.iter().flat_map(|&op| graph[op].inputs().iter().map(move |&input| (input, op))).collect();
        for tensor in wanted {
            last_reader.remove(tensor);
        }
        for &op in ops {
            let node = &graph[op];
            let inputs =
                node.inputs().iter().map(|&input| value(&values, input)).collect::<Result<Vec<_>, _>>()?;
            let results = self.op(graph, op, inputs);
            values.extend(
                node.outputs().iter().copied().zip(results.map_err(|error| error.at(describe(graph, node)))?),
            );
            for input in node.inputs().iter().filter(|input| last_reader.get(input) == Some(&op)) {
                values.remove(input);
            }
        }
        wanted.iter().map(|&tensor| Ok(value(&values, tensor)?)).collect()
    }
}
