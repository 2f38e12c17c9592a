//! Putting one file through everything, with inputs and options that its bytes choose.

use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;
use ir_core::Data;
use onnx_io::Bindings;
use ops::{Graph, OpKind, Registry, Signature};
use popfit::{Budget, Compiled, Model, Options, SimdLevel};

use crate::inputs;
use crate::judge::Judge;

/// Small, so that a file which asks for much is still quick to try.
const MEMORY_LIMIT: usize = 16 << 20;
/// A graph with more work or more elements than this is compiled, but not run.
const MAX_WORK: u64 = 12_000_000;
/// What the interpreter takes over an element of a result, in operations of a product.
const ELEMENT_WORK: u64 = 24;

#[derive(Debug)]
pub(crate) enum Verdict {
    Accepted,
    #[expect(dead_code, reason = "the message is printed")]
    Refused(String),
    Fault(String),
}

/// Any refusal will do, unless popfit blames itself or an earlier stage took the same graph.
pub(crate) fn verdict(bytes: Vec<u8>) -> Verdict {
    attempt(bytes).err().unwrap_or(Verdict::Accepted)
}

fn refused(error: impl ToString) -> Verdict {
    let message = error.to_string();
    let is_own = ["fault in popfit", "the target cannot run"].iter().any(|words| message.contains(words));
    if is_own { Verdict::Fault(message) } else { Verdict::Refused(message) }
}

fn fault<E: ToString>(stage: &str) -> impl Fn(E) -> Verdict {
    move |error| Verdict::Fault(format!("{stage} at {}", error.to_string()))
}

/// The names of an output and an input that a state joins.
type State = (String, String);

fn attempt(bytes: Vec<u8>) -> Result<(), Verdict> {
    let mut hasher = DefaultHasher::new();
    bytes.hash(&mut hasher);
    let random = &mut Rng::with_seed(hasher.finish());
    let ir = import(bytes, random)?;
    let (mut graph, model) = (transforms::inline_calls(&ir).map_err(refused)?, Model::from_ir(ir));

    // A limit lets a plan split such a tensor, but the judge would hold it whole.
    if has_large_tensor(&graph) {
        return Err(refused("a tensor is too large"));
    }
    let level = random.choice(SimdLevel::available()).expect("the portable level is always there");
    let plain = Options::default().memory_limit(MEMORY_LIMIT).threads(random.usize(1..=3)).simd(level);
    let (mut options, mut state) = (plain.clone(), None);
    let has_gradients = random.u8(..4) == 0;
    if has_gradients {
        options = options.gradients();
    } else if random.u8(..3) == 0 {
        state = random.choice(possible_states(&graph));
        options = state.iter().fold(options, |options, (output, input)| options.state(output, input));
    }
    let compiled = compile(&model, options, random)?;
    if has_gradients {
        // As the model does it. Other trials hold the simplified graph against the imported one.
        transforms::simplify(&mut graph).map_err(refused)?;
        transforms::expose_gradients(&mut graph).map_err(refused)?;
        graph.prune();
    }
    let types: Vec<_> = graph.inputs().iter().map(|&input| graph[input].ty()).collect();
    if work(&graph) > MAX_WORK || types.iter().any(|ty| ty.byte_len() > MEMORY_LIMIT / 16) {
        return Ok(());
    }
    let values: Vec<_> = types.iter().map(|ty| inputs::any(ty, random)).collect();
    let mut judge = run(&compiled, &graph, &values, state)?;
    if has_gradients {
        return Ok(());
    }

    let mut exported = Vec::new();
    model.export(&plain).map_err(refused)?.write(&mut exported).map_err(refused)?;
    let named: Vec<_> =
        graph.inputs().iter().map(|&input| graph[input].name().to_owned()).zip(values).collect();
    // A pool or a convolution may be written as a tensor of all its taps, which only the work bounds.
    let roomy = plain.memory_limit(MEMORY_LIMIT + 2 * MAX_WORK as usize * size_of::<f64>());
    let again = Model::from_bytes(exported).and_then(|again| again.evaluate(&roomy, &named));
    let (_, found): (Vec<_>, Vec<_>) = again.map_err(fault("the export does not run"))?.into_iter().unzip();
    judge.check(&found).map_err(fault("the export differs"))
}

/// Inputs that decide a shape get small values, which are built in.
fn import(bytes: Vec<u8>, random: &mut Rng) -> Result<ops::Ir, Verdict> {
    let file = onnx_io::Model::from_bytes(bytes).map_err(refused)?;
    let types = Bindings::default().resolve(file.inputs()).map_err(refused)?;
    let small = file
        .inputs()
        .iter()
        .zip(types)
        .filter(|(_, ty)| ty.check().is_ok() && ty.byte_len() <= MEMORY_LIMIT / 16);
    let bindings = small.fold(Bindings::default(), |bindings, (input, ty)| {
        bindings.value(&input.name, onnx_text::seeded(&ty, random.u64(..)))
    });
    let imported = file.import(&bindings, &Registry::default()).map_err(refused)?;
    ops::verify(&imported.ir).map_err(fault("the import is unsound"))?;
    Ok(imported.ir)
}

fn has_large_tensor(graph: &Graph) -> bool {
    let is_nested = |node: &ir_core::Node<ops::Op>| matches!(node.op().kind(), ops::OpKind::Control(own) if own.bodies().iter().any(has_large_tensor));
    graph.tensors().any(|(_, tensor)| tensor.ty().byte_len() > MEMORY_LIMIT)
        || graph.nodes().any(|(_, node)| is_nested(node))
}

fn possible_states(graph: &Graph) -> Vec<State> {
    let pairs =
        graph.outputs().iter().flat_map(|output| graph.inputs().iter().map(move |&input| (output, input)));
    pairs
        .filter(|&(output, input)| graph[output.tensor].ty() == graph[input].ty())
        .map(|(output, input)| (output.name.clone(), graph[input].name().to_owned()))
        .collect()
}

/// Compiles with no budget, the least one, or a size between those, which must be met.
fn compile(model: &Model, options: Options, random: &mut Rng) -> Result<Compiled, Verdict> {
    if random.u8(..3) > 0 {
        return model.compile(&options).map_err(refused);
    }
    let least = model.compile(&options.clone().budget(Budget::Min)).map_err(refused)?;
    if random.bool() {
        return Ok(least);
    }
    let size = least.arena_bytes() + random.usize(..=least.arena_bytes());
    let options = options.memory_limit(4 * MEMORY_LIMIT).budget(Budget::Bytes(size));
    match model.compile(&options).map_err(fault("a larger budget is refused"))? {
        compiled if compiled.arena_bytes() <= size => Ok(compiled),
        compiled => {
            Err(Verdict::Fault(format!("a budget is exceeded: {} for {size}", compiled.arena_bytes())))
        }
    }
}

/// Runs and judges the compiled model, and again from its state if it has one. Gives the judge of the first run.
fn run<'g>(
    compiled: &Compiled,
    graph: &'g Graph,
    values: &[Data],
    state: Option<State>,
) -> Result<Judge<'g>, Verdict> {
    let mut instance = compiled.instance().map_err(refused)?;
    let names: Vec<_> = graph.inputs().iter().map(|&input| graph[input].name()).collect();
    let mut step = |values: &[Data], kept: Option<&str>| {
        // An op that refuses a value may have been optimised away, but none may come in.
        let judge = Judge::new(graph, values.to_vec());
        let mut given = names.iter().zip(values).filter(|(name, _)| Some(**name) != kept);
        let ran = given
            .try_for_each(|(name, value)| instance.set_input_data(name, value))
            .and_then(|()| instance.run());
        let mut judge = judge.map_err(refused)?;
        ran.map_err(fault("only the compiled model fails"))?;
        let found = graph.outputs().iter().map(|output| instance.output_data(&output.name));
        let found = found.collect::<Result<Vec<_>, _>>().map_err(fault("an output is missing"))?;
        judge.check(&found).map_err(fault("the compiled model differs"))?;
        Ok((judge, found))
    };
    let (judge, found) = step(values, None)?;
    if let Some((output, input)) = state {
        let carried =
            graph.outputs().iter().zip(&found).find(|(own, _)| own.name == output).map(|(_, value)| value);
        let next =
            names.iter().zip(values).map(|(&name, value)| carried.filter(|_| name == input).unwrap_or(value));
        step(&next.cloned().collect::<Vec<_>>(), Some(&input))?;
    }
    Ok(judge)
}

fn work(graph: &Graph) -> u64 {
    let each = graph.nodes().map(|(op, node)| {
        let elements = node.outputs().iter().map(|&output| graph[output].shape().element_count() as u64);
        let elements = elements.map(|count| count.saturating_mul(ELEMENT_WORK));
        let flops = Signature::of(graph, op).map_or(u64::MAX, |signature| node.op().flops(&signature));
        match node.op().kind() {
            OpKind::Control(control) if !control.is_bounded() => u64::MAX,
            OpKind::Control(control) => {
                control.bodies().iter().map(work).fold(flops.saturating_mul(64 * 64), u64::saturating_add)
            }
            OpKind::Attention(_) | OpKind::AttentionGradient(_) => {
                elements.fold(flops.saturating_mul(4), u64::saturating_add)
            }
            _ => elements.fold(flops, u64::saturating_add),
        }
    });
    each.fold(0, u64::saturating_add)
}
