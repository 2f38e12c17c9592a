//! What is saved runs as it did, and what is damaged does not run.

use std::fs;

use popfit::{Budget, Data, Error, Model, Options, SimdLevel};
use runtime::file::ProgramFile;

use crate::{assert_near, model, options, place, run};

#[test]
fn every_sample_gives_the_same_bits_and_the_same_plan_from_its_file() {
    let (_folder, path) = place();
    for sample in onnx_text::samples() {
        let (model, options) = (Model::from_bytes(sample.encode()).unwrap(), Options::default().threads(2));
        model.save(&path, &options).unwrap();
        let saved = Model::open(&path).unwrap();
        assert_eq!(saved.program(&options).unwrap(), model.program(&options).unwrap());
        let [mut stored, planned] = [&saved, &model].map(|model| model.explain(&options).unwrap());
        // A file has equal weights once.
        assert!(std::mem::replace(&mut stored.memory, planned.memory).total() <= planned.memory.total());
        assert_eq!(stored.to_html("", &[]), planned.to_html("", &[]));
        let [found, expected] = [saved, model].map(|model| {
            let compiled = model.compile(&options).unwrap();
            let mut instance = compiled.instance().unwrap();
            compiled
                .inputs()
                .for_each(|(name, ty)| instance.set_input_data(name, &onnx_text::seeded(ty, 1)).unwrap());
            instance.run().and_then(|()| instance.into_outputs()).map_err(|error| error.to_string())
        });
        assert!(found == expected, "{}", sample.graph.name);
    }
}

#[test]
fn the_same_input_gives_the_same_bytes() {
    let ((_first, a), (_second, b), options) = (place(), place(), options().dim_range("batch", 1..=3));
    let busy = model();
    let _other = busy.compile(&options.clone().dim("batch", 2)).unwrap();
    busy.save(&a, &options).unwrap();
    model().save(&b, &options).unwrap();
    assert!(fs::read(a).unwrap() == fs::read(b).unwrap());
}

#[test]
fn entry_points_share_their_weights_and_keep_their_states_seeds_and_fixed_inputs() {
    let (_folder, path) = place();
    let [one, many] = [1..=1, 2..=5].map(|batch| options().seed(7).dim_range("batch", batch));
    let alone = model().save(&path, &many).unwrap().weight_bytes;
    let both = model().save_entries(&path, &[("many", &many), ("again", &many), ("one", &one)]).unwrap();
    assert!(both.weight_bytes < alone + both.entries[2].1.weight_bytes * 9 / 10);

    let saved = Model::open(&path).unwrap();
    let by_name = saved.compile(&Options::default().threads(2).entry("many")).unwrap();
    assert!(run(&by_name, 3) == run(&model().compile(&many).unwrap(), 3));
    let by_shape = saved
        .compile(&Options::default().threads(1).value("ids", Data::new([1, 3], vec![0i64; 3]).unwrap()))
        .unwrap();
    assert!(run(&by_shape, 1) == run(&model().compile(&one).unwrap(), 1));

    let mut instance = by_shape.instance().unwrap();
    instance.set_input("shape", &[-1i64, 32]).unwrap();
    assert!(matches!(instance.set_input("shape", &[32i64, -1]), Err(Error::InputBound(_))));
    let refusal = |options| saved.compile(&options).unwrap_err().to_string();
    assert!(refusal(Options::default().entry("none")).contains("no entry point \"none\""));
    assert!(
        refusal(Options::default().value("ids", Data::new([9, 3], vec![0i64; 27]).unwrap()))
            .contains("no entry point takes")
    );
    assert!(refusal(Options::default().budget(Budget::Min)).contains("cannot be planned for a budget"));
}

#[test]
fn a_file_in_memory_runs_wherever_it_starts() {
    let ((_folder, path), options) = (place(), options().dim("batch", 1));
    model().save(&path, &options).unwrap();
    let shifted = bytes::Bytes::from([&[0], &fs::read(&path).unwrap()[..]].concat()).slice(1..);
    let compiled = Model::from_bytes(shifted).unwrap().compile(&Options::default()).unwrap();
    assert!(run(&compiled, 1) == run(&model().compile(&options).unwrap(), 1));
}

#[test]
fn any_changed_byte_and_any_cut_is_refused() {
    let (_folder, path) = place();
    model().save(&path, &options().dim("batch", 1)).unwrap();
    let intact = fs::read(&path).unwrap();
    let loads = |bytes: Vec<u8>| ProgramFile::from_bytes(bytes.into()).and_then(|file| file.load(0)).is_ok();
    assert!(loads(intact.clone()));
    for at in (0..80).chain((80..intact.len()).step_by(211)).chain(intact.len() - 80..intact.len()) {
        let mut changed = intact.clone();
        changed[at] ^= 1 << (at % 8);
        assert!(!loads(changed) && !loads(intact[..at].to_vec()), "at byte {at}");
    }
}

#[test]
fn a_file_that_is_written_to_ends_its_runs_and_one_that_is_replaced_does_not() {
    for limit in [None, Some(300_000)] {
        let (_folder, path) = place();
        let options = limit.into_iter().fold(options().dim("batch", 1), Options::memory_limit);
        model().save(&path, &options).unwrap();
        let first = Model::open(&path).unwrap().into_compiled(&Options::default()).unwrap();
        let expected = run(&first, 1);
        model().save(&path, &options).unwrap();
        assert!(run(&first, 1) == expected);

        let second = Model::open(&path).unwrap().into_compiled(&Options::default()).unwrap();
        let mut instance = second.instance().unwrap();
        fs::write(&path, "cut").unwrap();
        second
            .inputs()
            .for_each(|(name, ty)| instance.set_input_data(name, &crate::wavy(ty.clone())).unwrap());
        assert!(instance.run().unwrap_err().to_string().contains("was changed while it was in use"));
    }
}

#[test]
fn a_program_for_another_processor_is_refused_until_it_is_written_again() {
    let (folder, path) = place();
    let (options, new) = (options().dim("batch", 1), folder.path().join("new.popfit"));
    let other = SimdLevel::ALL.into_iter().find(|level| !level.is_available()).unwrap();
    model().save(&path, &options.clone().simd(other)).unwrap();
    let saved = Model::open(&path).unwrap();
    assert!(
        matches!(saved.compile(&Options::default()), Err(Error::OtherProcessor { level, .. }) if level == other)
    );
    assert_eq!(saved.explain(&Options::default()).unwrap().machine.unwrap().level(), other);

    saved.save(&new, &Options::default().simd(SimdLevel::detect())).unwrap();
    let compiled = Model::open(&new).unwrap().compile(&Options::default()).unwrap();
    assert_near(&run(&compiled, 1), &run(&model().compile(&options).unwrap(), 1));
}
