//! The reference interpreter, which runs a graph op by op and gives every tensor its own memory.

use ir_core::{DType, Data, OpId, Source, TensorId, TensorType};
use rustc_hash::FxHashMap;

use crate::error::{invalid, require};
use crate::{Error, Graph, Ir, OpKind, Operands, Operator, Signature, describe};

/// How deeply calls may nest, since each takes room on the stack.
const MAX_CALL_DEPTH: usize = 64;

/// The outputs of an IR's main graph, by each op's reference evaluation. In-place decisions play no part.
pub fn evaluate(ir: &Ir, inputs: &[Data]) -> Result<Vec<Data>, Error> {
    Interpreter { ir: Some(ir), depth: 0 }.run(ir.main(), inputs)
}

/// The outputs of one op, by its reference evaluation.
pub fn evaluate_op(op: &dyn Operator, inputs: &[Data]) -> Result<Vec<Data>, Error> {
    let signature = Signature::infer(op, inputs.iter().map(Data::ty))?;
    let evaluator = op.evaluator(&signature)?;
    let inputs =
        inputs.iter().map(|data| if evaluator.needs_alignment() { data.aligned() } else { Ok(data.clone()) });
    let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
    let mut results =
        signature.outputs().iter().map(|ty| zeroed_words(ty.byte_len())).collect::<Result<Vec<_>, _>>()?;
    let outputs = results.iter_mut().zip(signature.outputs());
    evaluator.run(Operands {
        inputs: &inputs.iter().map(Data::bytes).collect::<Vec<_>>(),
        outputs: &mut outputs
            .map(|(words, ty)| &mut bytemuck::cast_slice_mut(words)[..ty.byte_len()])
            .collect::<Vec<_>>(),
        scratch: bytemuck::cast_slice_mut(&mut zeroed_words(evaluator.scratch_bytes())?),
    })?;
    results.into_iter().zip(signature.outputs()).map(|(words, ty)| into_data(words, ty)).collect()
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

#[derive(Clone, Copy)]
pub(crate) struct Interpreter<'a> {
    ir: Option<&'a Ir>,
    depth: usize,
}

impl Interpreter<'_> {
    /// For a graph that calls no other.
    pub(crate) fn standalone() -> Self {
        Self { ir: None, depth: 0 }
    }

    pub(crate) fn run(self, graph: &Graph, inputs: &[Data]) -> Result<Vec<Data>, Error> {
        require!(
            inputs.len() == graph.inputs().len(),
            "there are {} inputs, not {}",
            graph.inputs().len(),
            inputs.len()
        );
        for (tensor, value) in graph.inputs().iter().map(|&input| &graph[input]).zip(inputs) {
            require!(
                tensor.ty() == value.ty(),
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
        self,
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
            let results = match (node.op().kind(), self.ir) {
                (OpKind::Call(call), Some(ir)) => {
                    require!(self.depth < MAX_CALL_DEPTH, "calls nest more than {MAX_CALL_DEPTH} deep");
                    Self { depth: self.depth + 1, ..self }.run(ir.graph(call.callee())?, &inputs)
                }
                _ => evaluate_op(&**node.op(), &inputs),
            };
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
