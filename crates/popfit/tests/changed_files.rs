//! A model whose files someone else changes while it is in use.

#![cfg(unix)]

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use popfit::{Error, ImportError, Instance, Loss, Model, Optimizer, Options, Trainer, Training};
use tempfile::TempDir;

const ROWS: usize = 9000;

/// The table is large enough to be read from its file at every run. Row `i` is all `i`.
struct Files {
    folder: TempDir,
    table: PathBuf,
}

impl Files {
    fn new() -> (Self, Model) {
        let text = format!(
            "g (int64[1] id) => (y, row) <float[{ROWS}, 64] table = [\"location\": \"table\"], float[64, 3] head = {{...}}>
            {{ row = Gather(table, id)  small = Sin(row)  y = MatMul(small, head) }}"
        );
        let folder = TempDir::new().unwrap();
        let (path, table) = (folder.path().join("model.onnx"), folder.path().join("table"));
        let elements: Vec<_> = (0..ROWS * 64).map(|index| (index / 64) as f32).collect();
        fs::write(&path, onnx_text::parse(&text).encode())
            .and(fs::write(&table, bytemuck::cast_slice(&elements)))
            .unwrap();
        (Self { folder, table }, Model::open(path).unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

fn overwrite(path: &Path) {
    let zeros = vec![0; path.metadata().unwrap().len() as usize];
    File::options().write(true).open(path).unwrap().write_all(&zeros).unwrap();
}

fn overwrite_keeping_the_time(path: &Path) {
    let time = path.metadata().unwrap().modified().unwrap();
    overwrite(path);
    File::open(path).unwrap().set_modified(time).unwrap();
}

fn overwrite_and_delete(path: &Path) {
    overwrite(path);
    fs::remove_file(path).unwrap();
}

fn truncate(path: &Path) {
    File::create(path).unwrap();
}

fn replace(path: &Path) {
    let other = path.with_extension("new");
    fs::copy(path, &other).unwrap();
    overwrite(&other);
    fs::rename(other, path).unwrap();
}

const CHANGES: [fn(&Path); 4] = [overwrite, overwrite_keeping_the_time, overwrite_and_delete, truncate];

fn options() -> Options {
    Options::default().threads(2)
}

fn last_row(instance: &mut Instance<'_>) -> Result<f32, Error> {
    instance.set_input("id", &[ROWS as i64 - 1])?;
    instance.run()?;
    Ok(instance.output::<f32>("row")?[0])
}

#[track_caller]
fn assert_changed<T>(outcome: Result<T, Error>) {
    let error = outcome.err();
    assert!(matches!(error, Some(Error::Import(ImportError::Changed { .. }))), "{error:?}");
}

#[test]
fn nothing_is_handed_out_that_was_read_from_a_changed_file() {
    for change in CHANGES {
        let (files, model) = Files::new();
        let (mut instance, export) =
            (model.compile(&options()).unwrap().instance().unwrap(), model.export(&options()).unwrap());
        assert_eq!(last_row(&mut instance).unwrap(), 8999.0);
        change(&files.table);

        assert_changed(last_row(&mut instance));
        assert!(matches!(instance.output::<f32>("row"), Err(Error::NoOutputs)));
        assert_changed(model.compile(&options()));
        assert_changed(model.explain(&options()));
        assert_changed(model.export(&options()));
        assert_changed(model.evaluate(&options(), &[("id".into(), popfit::Data::vector(vec![0i64]))]));
        assert_changed(model.trainer(&options(), &Training::new(Loss::CrossEntropy, Optimizer::adamw())));
        for written in
            [export.write(&mut Vec::new()), export.write_with_data(&mut io::sink(), "data", &mut Vec::new())]
        {
            assert!(written.unwrap_err().to_string().contains("table was changed while it was in use"));
        }
    }
}

#[test]
fn a_file_may_be_replaced_renamed_linked_protected_or_deleted() {
    let harmless: [fn(&Path); 5] = [
        replace,
        |path| fs::rename(path, path.with_extension("old")).unwrap(),
        |path| fs::hard_link(path, path.with_extension("link")).unwrap(),
        |path| fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o400)).unwrap(),
        |path| fs::remove_file(path).unwrap(),
    ];
    for change in harmless {
        let (files, model) = Files::new();
        change(&files.table);
        change(&files.path("model.onnx"));
        assert_eq!(last_row(&mut model.compile(&options()).unwrap().instance().unwrap()).unwrap(), 8999.0);
    }
}

#[test]
fn a_run_that_needs_nothing_more_from_the_file_is_unaffected() {
    let folder = TempDir::new().unwrap();
    for sample in onnx_text::samples() {
        let path = folder.path().join("model.onnx");
        fs::write(&path, sample.encode()).unwrap();
        let compiled = Model::open(&path).unwrap().compile(&Options::default().threads(1)).unwrap();
        let outputs = || {
            let mut instance = compiled.instance().unwrap();
            compiled
                .inputs()
                .for_each(|(name, ty)| instance.set_input_data(name, &onnx_text::seeded(ty, 0)).unwrap());
            instance.run().unwrap();
            compiled
                .outputs()
                .map(|(name, _)| instance.output_data(name).unwrap().bytes().to_vec())
                .collect::<Vec<_>>()
        };
        let expected = outputs();
        overwrite(&path);
        assert_eq!(outputs(), expected, "{}", sample.graph.name);
    }
}

#[test]
fn the_simulator_does_not_load_changed_weights() {
    let (files, model) = Files::new();
    let mut machine = popfit::ipu::Machine::MK2;
    machine.tiles = 16;
    let compiled = model.compile(&options().ipu(popfit::ipu::Options::new(machine))).unwrap();
    truncate(&files.table);
    assert_changed(compiled.instance().and_then(|mut instance| last_row(&mut instance)));
}

#[test]
fn a_trainer_and_what_it_saves_are_unaffected() {
    let results = |change: fn(&Path)| {
        let (files, model) = Files::new();
        let training = Training::new(Loss::CrossEntropy, Optimizer::adamw()).freeze("table");
        let step = |trainer: &mut Trainer| {
            trainer
                .step(0.1, |batch| batch.set_input("id", &[8999i64]).and(batch.set_input("labels", &[1i64])))
                .unwrap()
        };
        let mut trainer = model.trainer(&options(), &training).unwrap();
        step(&mut trainer);
        change(&files.table);
        change(&files.path("model.onnx"));
        step(&mut trainer);
        trainer.save_checkpoint(files.path("saved")).and(trainer.save_model(files.path("out"))).unwrap();
        ["saved", "out", "out.data"].map(|name| fs::read(files.path(name)).unwrap())
    };
    let expected = results(|_| {});
    for (number, change) in CHANGES.into_iter().chain([replace as fn(&Path)]).enumerate() {
        assert!(results(change) == expected, "change {number}");
    }
}
