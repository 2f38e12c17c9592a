//! Version 1 of the format, which every later release must open. Its files are never written again.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use popfit::{Data, Model, Options, SimdLevel};
use runtime::file::{Entry, FileWriter, ProgramFile};
use serde_reflection::{Tracer, TracerConfig};

use crate::{assert_near, model, options, place, run};

/// Between them they have every width of vector, panel and product of bytes.
const LEVELS: [SimdLevel; 4] =
    [SimdLevel::Portable, SimdLevel::NeonDot, SimdLevel::Avx2, SimdLevel::Avx512Vnni];

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/saved/version-1").join(name)
}

/// The outputs of both entry points. They are stored as JSON, since the model's weights come from a generator that may change.
fn outputs(saved: &Model) -> Vec<(String, Data)> {
    // The least limit streams the most. Other kernels may need a larger arena than the file says.
    let run = |entry: &Entry| {
        let mut limit = entry.memory_limit.map(|_| 0);
        loop {
            let options =
                limit.into_iter().fold(Options::default().entry(&entry.name), Options::memory_limit);
            match saved.compile(&options) {
                Err(popfit::Error::DoesNotFit { least, .. }) if Some(least.total()) > limit => {
                    limit = Some(least.total())
                }
                compiled => return run(&compiled.unwrap(), 2),
            }
        }
    };
    saved.entries().iter().flat_map(run).collect()
}

fn assert_as_stored(found: &[(String, Data)]) {
    let stored: Vec<Vec<f64>> = serde_json::from_slice(&fs::read(fixture("outputs.json")).unwrap()).unwrap();
    assert_eq!(stored.len(), found.len());
    let typed = |((name, like), numbers): (&(String, Data), Vec<f64>)| {
        assert_eq!(numbers.len(), like.scalars().len());
        (name.clone(), Data::from_scalars(like.ty().clone(), numbers.into_iter().map(Into::into)).unwrap())
    };
    assert_near(found, &Vec::from_iter(found.iter().zip(stored).map(typed)));
}

#[test]
#[ignore = "it writes the files of a new version of the format, which are then kept"]
fn write_fixtures() {
    for level in LEVELS {
        let options = options().simd(level).cache_bytes(1 << 20).seed(5);
        let (ranged, fixed) = (
            options.clone().dim_range("batch", 1..=3),
            options.dim("batch", 1).budget(popfit::Budget::Whole),
        );
        let streamed = fixed.clone().memory_limit(crate::limits::least(&model(), &fixed).total());
        model()
            .save_entries(
                fixture(&format!("{level}.popfit")),
                &[("ranged", &ranged), ("streamed", &streamed)],
            )
            .unwrap();
    }
    let found = outputs(&Model::open(fixture("portable.popfit")).unwrap());
    let numbers =
        found.iter().map(|(_, value)| Vec::from_iter(value.scalars().map(|own| own.to_f64() as f32)));
    fs::write(fixture("outputs.json"), serde_json::to_string(&Vec::from_iter(numbers)).unwrap()).unwrap();
    fs::write(fixture("names.txt"), Vec::from_iter(stored_names()).join("\n") + "\n").unwrap();
}

#[test]
fn the_files_of_version_1_give_their_outputs() {
    let (_folder, path) = place();
    for level in LEVELS {
        let saved = Model::open(fixture(&format!("{level}.popfit"))).unwrap();
        let plan = saved.explain(&Options::default().entry("streamed")).unwrap();
        assert!(
            plan.streamed_weight_bytes() > 0 && plan.steps.iter().any(|step| step.method == "gather rows")
        );
        let segments = format!("{:?}", saved.program(&Options::default().entry("ranged")).unwrap().weights);
        assert!(
            ["Taps", "Whole", "Bytes", "F16"].iter().all(|packing| segments.contains(packing)),
            "{segments}"
        );
        assert!(segments.contains("Winograd") || level == SimdLevel::Avx512Vnni);
        if level.is_available() {
            assert_as_stored(&outputs(&saved));
        }
        saved.save(&path, &Options::default().simd(SimdLevel::detect()).memory_limit(4 << 20)).unwrap();
        assert_as_stored(&outputs(&Model::open(&path).unwrap()));
    }
}

/// To a later release an older packing looks like this: the machine is right, but the kernels want other panels and scratch.
#[test]
fn a_file_whose_packing_the_kernels_no_longer_want_is_repacked_as_it_loads() {
    let (_folder, path) = place();
    for level in LEVELS {
        let bytes = fs::read(fixture(&format!("{level}.popfit"))).unwrap();
        let (old, mut new) = (
            ProgramFile::from_bytes(bytes.clone().into()).unwrap(),
            FileWriter::new(File::create(&path).unwrap()).unwrap(),
        );
        let start = new.align().unwrap();
        new.write_all(&bytes).unwrap();
        for (number, entry) in old.entries().iter().enumerate() {
            let saved = old.program(number).unwrap();
            let mut program = runtime::Program::clone(&saved.program);
            program.machine = program.machine.with_level(SimdLevel::detect());
            program
                .main
                .steps_mut()
                .filter(|step| matches!(step.action, runtime::Action::Kernel(_)))
                .for_each(|step| step.scratch = 0..0);

            new.add_entry(
                entry.clone(),
                &program,
                saved.segments.iter().map(|bytes| start + bytes.start).collect(),
            )
            .unwrap();
        }
        new.finish().unwrap();
        assert_as_stored(&outputs(&Model::open(&path).unwrap()));
    }
}

/// Each variant and each field that a file may name.
fn stored_names() -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    macro_rules! trace {
        ($prefix:literal: $($ty:ty),*) => {{
            let mut tracer = Tracer::new(TracerConfig::default());
            $(tracer.trace_simple_type::<$ty>().unwrap();)*
            list($prefix, &serde_json::to_value(tracer.registry_unchecked()).unwrap(), &mut names);
        }};
    }
    fn list(path: &str, value: &serde_json::Value, names: &mut BTreeSet<String>) {
        match value {
            // Variants are listed by their numbers, which a file does not hold.
            serde_json::Value::Object(fields) => fields.iter().for_each(|(key, value)| {
                let is_name = key.chars().any(|c| c.is_ascii_lowercase())
                    || key.chars().any(|c| c.is_ascii_digit()) && key.parse::<u32>().is_err();
                list(&if is_name { format!("{path}.{key}") } else { path.into() }, value, names);
            }),
            serde_json::Value::Array(items) if !items.is_empty() => {
                items.iter().for_each(|item| list(path, item, names))
            }
            _ => _ = names.insert(path.into()),
        }
    }
    {
        use kernels::*;
        trace!("kernels": Spec, Unary, Binary, Level, PoolingKind, Reduction, WinogradUse, Machine, WeightFormat, popfit::DType);
    }
    {
        use reference::*;
        trace!("reference": Op, Function, Mask, ZeroedRows, CumulativeKind, DynamicKind, Interpolation, PaddingMode, PoolKind, ReduceKind,
            Repack, RoiKind, SampleGradient, Scatter, View, ops::Scalar, ir_core::Condition);
    }
    {
        use runtime::*;
        trace!("runtime": Program, Instruction, Action, AliasKind, Memory, Residency, Entry, popfit::Explanation, popfit::RewriteKind, popfit::ClassLabels, popfit::Labels);
    }
    names
}

#[test]
fn every_name_of_version_1_is_still_read() {
    let (names, old) = (stored_names(), fs::read_to_string(fixture("names.txt")).unwrap());
    let lost: Vec<_> = old.lines().filter(|&name| !names.contains(name)).collect();
    assert!(lost.is_empty() && old.lines().count() > 300, "keep these names with #[serde(rename)]: {lost:?}");
}
