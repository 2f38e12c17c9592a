//! Saved programs with valid checksums and wrong contents. Each must be refused, or run within its steps' own bytes.

use std::io::Write;
use std::ops::Range;

use ciborium::Value;
use fastrand::Rng;
use popfit::{Model, Options, SimdLevel};
use runtime::file::{Entry, FileWriter, ProgramFile};
use runtime::{Action, Executable, Program, Runner, Step, ThreadPool};

use crate::trial::Verdict;

/// A program with a larger arena or operand is loaded, but not run.
const MAX_BYTES: usize = 1 << 20;
/// The bytes on each side of the arena, which must stay as they are.
const MARGIN: usize = 4096;

/// A sample as a file, with a range for its inputs' first axis or a limit if it takes them.
pub(crate) fn compiled(model: Vec<u8>, random: &mut Rng) -> Option<Vec<u8>> {
    let (model, path) =
        (Model::from_bytes(model).ok()?, tempfile::NamedTempFile::new().ok()?.into_temp_path());
    let mut options =
        Options::default().threads(random.usize(1..=2)).simd(random.choice(SimdLevel::available())?);
    if model
        .inputs()
        .iter()
        .flat_map(|input| input.dims.iter().flatten())
        .any(|dim| *dim == popfit::Dim::Named("n".into()))
    {
        options = options.dim_range("n", 1..=random.usize(2..20));
    }
    if let (true, Err(popfit::Error::DoesNotFit { least, .. })) =
        (random.bool(), model.explain(&options.clone().memory_limit(0)))
    {
        options = options.memory_limit(least.total());
    }
    model.save(&path, &options).ok().and_then(|_| std::fs::read(&path).ok())
}

/// A file's program as it is stored, with where its weights lie, and the bytes that hold those.
#[derive(Clone)]
pub(crate) struct Contents {
    entry: Entry,
    tree: Value,
    weights: Vec<u8>,
}

impl Contents {
    pub(crate) fn of(bytes: Vec<u8>) -> Option<Self> {
        let file = ProgramFile::from_bytes(bytes.clone().into()).ok()?;
        let saved = file.program(0).ok()?;
        let offsets: Vec<_> = saved.segments.iter().map(|bytes| bytes.start).collect();
        Some(Self {
            entry: file.entries()[0].clone(),
            tree: Value::serialized(&(&*saved.program, offsets)).ok()?,
            weights: bytes,
        })
    }

    /// Changes a few of its numbers, flags, names or lists, and gives the file unless it cannot be decoded.
    pub(crate) fn change(&mut self, random: &mut Rng) -> Option<Vec<u8>> {
        for _ in 0..random.usize(1..=2) {
            let mut paths = Vec::new();
            list_paths(&self.tree, &mut Vec::new(), &mut paths);
            // Most of a program is addresses, which the checker refuses. What an action says reaches further.
            let in_actions: Vec<_> = paths.iter().filter(|(_, is_action)| *is_action).cloned().collect();
            let paths = if random.bool() && !in_actions.is_empty() { in_actions } else { paths };
            let [target, other] = [(); 2].map(|()| paths[random.usize(..paths.len())].0.clone());
            let other = node(&mut self.tree, &other).clone();
            change(node(&mut self.tree, &target), other, random);
        }
        let (program, offsets): (Program, Vec<usize>) = self.tree.deserialized().ok()?;
        let mut file = FileWriter::new(Vec::new()).ok()?;
        let start = file.align().ok()?;
        file.write_all(&self.weights[start..]).ok()?;
        file.add_entry(self.entry.clone(), &program, offsets).and_then(|()| file.finish()).ok()
    }
}

fn list_paths(value: &Value, path: &mut Vec<(usize, bool)>, found: &mut Vec<(Vec<usize>, bool)>) {
    let is_action = path.iter().any(|&(_, is_action)| is_action);
    let children: Vec<_> = match value {
        Value::Array(items) => items.iter().map(|item| (item, false)).collect(),
        Value::Map(fields) => {
            let fields = fields.iter().map(|(key, value)| {
                (value, matches!(key.as_text(), Some("Kernel" | "Reference" | "format" | "machine")))
            });
            fields.collect()
        }
        _ => Vec::new(),
    };
    found.push((path.iter().map(|&(position, _)| position).collect(), is_action));
    for (position, (child, is_action)) in children.into_iter().enumerate() {
        path.push((position, is_action));
        list_paths(child, path, found);
        path.pop();
    }
}

fn node<'a>(tree: &'a mut Value, path: &[usize]) -> &'a mut Value {
    path.iter().fold(tree, |value, &position| match value {
        Value::Array(items) => &mut items[position],
        Value::Map(fields) => &mut fields[position].1,
        leaf => leaf,
    })
}

fn change(value: &mut Value, other: Value, random: &mut Rng) {
    const EXTREMES: [i128; 9] =
        [0, 1, -1, 255, 1 << 16, 1 << 31, 1 << 40, i64::MAX as i128, u64::MAX as i128];
    match value {
        Value::Integer(old) => {
            let old = i128::from(*old);
            let new = [
                old + 1,
                old - 1,
                old * 2,
                old / 2,
                -old,
                old + 64,
                random.i128(0..9),
                EXTREMES[random.usize(..9)],
            ][random.usize(..8)];
            *value = new.try_into().map_or(Value::Null, Value::Integer);
        }
        Value::Bool(flag) => *flag = !*flag,
        Value::Array(items) if !items.is_empty() && random.u8(..4) > 0 => {
            let [a, b] = [(); 2].map(|()| random.usize(..items.len()));
            match random.u8(..3) {
                0 => drop(items.remove(a)),
                1 => items.insert(a, items[b].clone()),
                _ => items.swap(a, b),
            }
        }
        _ => *value = other,
    }
}

pub(crate) fn verdict(bytes: Vec<u8>) -> Verdict {
    let path = tempfile::NamedTempFile::new()
        .and_then(|mut file| file.write_all(&bytes).map(|()| file.into_temp_path()))
        .expect("there is a folder");
    let loaded = ProgramFile::open(&path).and_then(|file| {
        let is_small = |program: &Program| {
            program.arena_bytes <= MAX_BYTES
                && program.blocks().iter().flat_map(|block| block.steps()).all(is_quick)
        };
        match is_small(&file.program(0)?.program) {
            true => file.load(0).map(Some),
            false => Ok(None),
        }
    });
    match loaded {
        Ok(Some(executable)) => run(&executable, &mut Rng::with_seed(bytes.len() as u64)),
        Ok(None) => Verdict::Refused("it is too large to try".into()),
        Err(error) => Verdict::Refused(error.to_string()),
    }
}

/// A loop that ends on a condition may rightly never end.
fn is_quick(step: &Step) -> bool {
    let ends = !matches!(step.action, Action::Loop { trips, .. } if trips.is_none_or(|trips| trips > 100));
    ends && step.inputs.iter().chain(&step.outputs).all(|operand| {
        operand.view.shape.iter().fold(1, |count: usize, &len| count.saturating_mul(len.max(1))) <= MAX_BYTES
    })
}

fn run(executable: &Executable, random: &mut Rng) -> Verdict {
    let (program, pool) = (executable.program(), ThreadPool::new(2));
    let mut memory = vec![0u64; (program.arena_bytes + 2 * MARGIN).div_ceil(8)];
    let (before, rest) = bytemuck::cast_slice_mut::<_, u8>(&mut memory).split_at_mut(MARGIN);
    let (arena, after) = rest.split_at_mut(program.arena_bytes);
    let (mut runner, steps) = (Runner::new(executable), Vec::from_iter(program.main.steps()));
    for _ in 0..2 {
        let len = random.i64(0..20);
        for (input, port) in program.inputs.iter().enumerate() {
            let view = program.view(port);
            let ty = ir_core::TensorType::new(view.dtype, view.shape.at(&|own| len.clamp(own.low, own.high)));
            if ty.check().is_ok() {
                let _ = runner.write_input(
                    input,
                    &ty.shape,
                    onnx_text::seeded(&ty, random.u64(..)).bytes(),
                    arena,
                    &pool,
                );
            }
        }
        let (mut last, mut fault) = (None, None);
        let _ = runner.run_with_callback(arena, &pool, &mut |number, arena| {
            let mut expected: Vec<u8> = last.take().unwrap_or_else(|| arena.to_vec());
            let spare = arena.len().saturating_sub(program.spare_bytes)..arena.len();
            let written = steps[number]
                .outputs
                .iter()
                .map(|output| output.view.bytes())
                .chain([steps[number].scratch.clone(), spare]);
            written
                .filter(|bytes: &Range<usize>| !bytes.is_empty())
                .for_each(|bytes| expected[bytes.clone()].copy_from_slice(&arena[bytes]));
            fault = fault.take().or((expected != arena)
                .then(|| format!("a step writes outside its bytes: {}", steps[number].label)));
            last = Some(expected);
        });
        (0..program.outputs.len()).for_each(|output| _ = runner.output(output, arena));
        if let Some(fault) = fault.or(before
            .iter()
            .chain(&*after)
            .any(|&byte| byte != 0)
            .then(|| "a step writes outside the arena".into()))
        {
            return Verdict::Fault(fault);
        }
    }
    Verdict::Accepted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changed_programs_are_refused_or_stay_within_their_bytes() {
        let mut accepted = 0;
        for (seed, sample) in (0..).zip(onnx_text::samples()) {
            let random = &mut Rng::with_seed(seed);
            let original = Contents::of(compiled(sample.encode(), random).unwrap()).unwrap();
            for bytes in (0..8).filter_map(|_| original.clone().change(random)) {
                match verdict(bytes) {
                    Verdict::Fault(fault) => panic!("{}: {fault}", sample.graph.name),
                    verdict => accepted += usize::from(matches!(verdict, Verdict::Accepted)),
                }
            }
        }
        assert!(accepted > 20, "{accepted}");
    }
}
