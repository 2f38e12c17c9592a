//! The files in `models`, through the interpreter, against what TensorFlow Lite Micro gave for them.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use ir_core::{Data, TensorType};
use tflite_io::{Model, is_tflite};

const RUNS: usize = 4;

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/models")
}

fn files() -> Vec<PathBuf> {
    let paths = fs::read_dir(folder()).unwrap().map(|entry| entry.unwrap().path());
    let mut files = Vec::from_iter(paths.filter(|path| path.extension().is_some_and(|own| own == "tflite")));
    files.sort();
    assert!(files.len() > 20);
    files
}

fn contents(name: &str) -> Vec<u8> {
    fs::read(folder().join(name).with_extension("tflite")).unwrap()
}

fn recorded(model: &Path, name: &str, ty: &TensorType, run: usize) -> Data {
    let mut archive = zip::ZipArchive::new(File::open(model.with_extension("npz")).unwrap()).unwrap();
    let (mut entry, mut bytes) = (archive.by_name(&format!("{name}.npy")).unwrap(), Vec::new());
    npyz::NpyHeader::from_reader(&mut entry).unwrap();
    entry.read_to_end(&mut bytes).unwrap();
    Data::from_bytes(ty.clone(), bytes.chunks(bytes.len() / RUNS).nth(run).unwrap().to_vec()).unwrap()
}

#[test]
fn every_operator_gives_the_recorded_values_with_its_states_carried_along() {
    for path in files() {
        let model = Model::read(&fs::read(&path).unwrap().into()).unwrap();
        let (graph, mut last) = (model.ir.main(), Vec::<Data>::new());
        // These round through a table of their own.
        let steps = f64::from(u8::from(path.ends_with("arithmetic-int8.tflite")));
        for run in 0..RUNS {
            let inputs = Vec::from_iter(graph.inputs().iter().map(|&input| {
                let (name, ty) = (graph[input].name(), graph[input].ty());
                let Some((output, _)) = model.states.iter().find(|state| state.1 == name) else {
                    return recorded(&path, name, ty, run);
                };
                let number = graph.outputs().iter().position(|own| own.name == *output).unwrap();
                last.get(number)
                    .cloned()
                    .unwrap_or_else(|| Data::from_bytes(ty.clone(), vec![0; ty.byte_len()]).unwrap())
            }));
            last = ops::evaluate(&model.ir, &inputs).unwrap();
            for (number, found) in last[..last.len() - model.states.len()].iter().enumerate() {
                let expected = recorded(&path, &format!("expected{number}"), found.ty(), run);
                let gaps =
                    found.scalars().zip(expected.scalars()).map(|(a, b)| (a.to_f64() - b.to_f64()).abs());
                let limit = if found.ty().dtype.is_float() { 1e-5 } else { steps };
                assert!(gaps.into_iter().all(|gap| gap <= limit), "output {number} of run {run} of {path:?}");
            }
        }
    }
}

#[test]
fn variables_are_states_and_quantised_ports_have_their_scales() {
    let model = Model::read(&contents("streaming-int8").into()).unwrap();
    assert_eq!(model.states.len(), 1);
    let (scale, zero_point) = model.quantisations[model.ir.main()[model.ir.main().inputs()[0]].name()];
    assert!((0.02..0.04).contains(&scale) && zero_point.abs() <= 30);
    assert!(Model::read(&contents("streaming-float32").into()).unwrap().quantisations.is_empty());
}

#[test]
fn another_operator_is_refused_by_its_name() {
    let (softmax, skip_gram) = (25, 30);
    let file = contents("reductions-int8");
    // The code is one of the file's bytes with that value, and it counts if it is the larger of an operator's two.
    let refusals = (0..file.len()).filter(|&at| file[at] == softmax).filter_map(|at| {
        let mut changed = file.clone();
        changed[at] = skip_gram;
        Model::read(&changed.into()).err().map(|error| error.to_string())
    });
    assert!(Vec::from_iter(refusals).iter().any(|refusal| refusal.contains("SKIP_GRAM")));
}

#[test]
fn a_damaged_file_is_refused_or_read_as_a_valid_graph() {
    let (mut random, mut refused) = (fastrand::Rng::with_seed(0), 0);
    for path in files() {
        let file = fs::read(&path).unwrap();
        assert!(is_tflite(&file) && Model::read(&Bytes::copy_from_slice(&file[..file.len() / 2])).is_err());
        for _ in 0..if std::env::var_os("POPFIT_LONG").is_some() { 20_000 } else { 200 } {
            let mut changed = file.clone();
            for _ in 0..random.usize(1..4) {
                let choices = [0, 1, 2, 0x7f, 0x80, 0xff, random.u8(..)];
                changed[random.usize(..file.len())] = random.choice(choices).unwrap();
            }
            match Model::read(&changed.into()) {
                Ok(model) => ops::verify(&model.ir).unwrap(),
                Err(_) => refused += 1,
            }
        }
    }
    assert!(refused > 1000, "{refused}");
}
