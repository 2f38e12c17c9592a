//! Putting one file through everything, and judging the outcome.

use ir_core::{DType, Data};
use onnx_io::Bindings;
use ops::{OpKind, Registry, Scalar, Signature};
use popfit::{Budget, Model, Options, SimdLevel};

/// Small, so that a file which asks for much is still quick to try.
const MEMORY_LIMIT: usize = 16 << 20;
/// A graph with more work or more elements than this is compiled, but not run.
const MAX_WORK: u64 = 200_000;
const NUDGES: u64 = 16;

#[derive(Debug)]
pub(crate) enum Verdict {
    Accepted,
    #[expect(dead_code, reason = "the message is printed")]
    Refused(String),
    Fault(String),
}

/// Any refusal will do, unless popfit blames itself or an earlier stage took the same graph.
pub(crate) fn judge(bytes: Vec<u8>) -> Verdict {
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

fn attempt(bytes: Vec<u8>) -> Result<(), Verdict> {
    let choice = bytes.len();
    let file = onnx_io::Model::from_bytes(bytes).map_err(refused)?;
    let types = Bindings::default().resolve(file.inputs()).map_err(refused)?;
    let small = file
        .inputs()
        .iter()
        .zip(types)
        .filter(|(_, ty)| ty.check().is_ok() && ty.byte_len() <= MEMORY_LIMIT / 16);
    let mut inputs: Vec<_> = (0..)
        .zip(small)
        .map(|(seed, (input, ty))| (input.name.clone(), onnx_text::seeded(&ty, seed)))
        .collect();
    let bindings = inputs
        .iter()
        .fold(Bindings::default(), |bindings, (name, value)| bindings.value(name, value.clone()));
    let imported = file.import(&bindings, &Registry::default()).map_err(refused)?;
    inputs.retain(|(name, _)| imported.bound.iter().all(|(bound, _)| bound != name));
    ops::verify(&imported.ir).map_err(fault("the import is unsound"))?;

    let levels = SimdLevel::available();
    let options =
        Options::default().memory_limit(MEMORY_LIMIT).threads(1).simd(levels[choice % levels.len()]);
    let options = if choice.is_multiple_of(5) { options.budget(Budget::Min) } else { options };
    let is_quick = work(imported.ir.main()) <= MAX_WORK && inputs.len() == imported.ir.main().inputs().len();
    let precision = coarsest_precision(imported.ir.main());
    let model = Model::from_ir(imported.ir);
    let compiled = model.compile(&options).map_err(refused)?;
    if !is_quick {
        return Ok(());
    }

    // An op that refuses a value may have been optimised away, but none may come in.
    let expected = model.evaluate(&options, &inputs);
    let mut instance = compiled.instance().map_err(refused)?;
    let ran = inputs
        .iter()
        .try_for_each(|(name, value)| instance.set_input_data(name, value))
        .and_then(|()| instance.run());
    let expected = expected.map_err(refused)?;
    ran.map_err(fault("only the compiled model fails"))?;
    let found = expected.iter().map(|(name, _)| instance.output_data(name)).collect::<Result<Vec<_>, _>>();
    // Where a last bit of the inputs changes the interpreter's own answer, so may the order of rounding.
    let is_sensitive = |output: usize| {
        (0..NUDGES).any(|seed| {
            let nudged: Vec<_> =
                inputs.iter().map(|(name, value)| (name.clone(), nudged(value, precision, seed))).collect();
            let again = model.evaluate(&options, &nudged);
            again.is_ok_and(|again| onnx_text::difference(&again[output].1, &expected[output].1).is_some())
        })
    };
    compare("compiled", &expected, &found.map_err(fault("an output is missing"))?, &is_sensitive)?;

    let mut exported = Vec::new();
    model.export(&options).map_err(refused)?.write(&mut exported).map_err(refused)?;
    let again = Model::from_bytes(exported).and_then(|again| again.evaluate(&options, &inputs));
    let (_, found): (Vec<_>, Vec<_>) = again.map_err(fault("the export does not run"))?.into_iter().unzip();
    compare("exported", &expected, &found, &is_sensitive)
}

fn compare(
    stage: &str,
    expected: &[(String, Data)],
    found: &[Data],
    is_sensitive: &dyn Fn(usize) -> bool,
) -> Result<(), Verdict> {
    for (output, ((name, expected), found)) in expected.iter().zip(found).enumerate() {
        // Past the range of ordinary numbers, the order of rounding decides the result.
        let is_tame = Scalar::elements(expected).all(|element| element.to_f64().abs() < 1e4);
        if let Some(difference) =
            onnx_text::difference(found, expected).filter(|_| is_tame && !is_sensitive(output))
        {
            return Err(Verdict::Fault(format!(
                "{stage}, {name:?} of type {} differs: {difference}",
                expected.ty()
            )));
        }
    }
    Ok(())
}

/// The gap from 1 to the next number, in the narrowest type of float that a graph has.
fn coarsest_precision(graph: &ops::Graph) -> f64 {
    let gap = |dtype| match dtype {
        DType::BF16 => ir_core::bf16::EPSILON.into(),
        DType::F16 => ir_core::f16::EPSILON.into(),
        _ => f32::EPSILON.into(),
    };
    graph.tensors().map(|(_, tensor)| gap(tensor.dtype())).fold(0.0, f64::max)
}

/// Each float moved up or down by this share of itself, or left.
fn nudged(value: &Data, share: f64, seed: u64) -> Data {
    let mut random = fastrand::Rng::with_seed(seed);
    let nudge = |element| match element {
        Scalar::Float(number) => Scalar::Float(number * (1.0 + share * f64::from(random.i8(-1..=1)))),
        whole => whole,
    };
    Scalar::collect(value.ty().clone(), Scalar::elements(value).map(nudge)).unwrap_or_else(|_| value.clone())
}

fn work(graph: &ops::Graph) -> u64 {
    let each = graph.nodes().map(|(op, node)| {
        let elements = node.outputs().iter().map(|&output| graph[output].shape().element_count() as u64);
        let flops = Signature::of(graph, op).map_or(u64::MAX, |signature| node.op().flops(&signature));
        match node.op().kind() {
            OpKind::Control(control) if !control.is_bounded() => u64::MAX,
            OpKind::Control(control) => {
                control.bodies().iter().map(work).fold(flops.saturating_mul(64), u64::saturating_add)
            }
            _ => elements.fold(flops, u64::saturating_add),
        }
    });
    each.fold(0, u64::saturating_add)
}
