//! Checkpoints. `docs/training.md` gives the format, which every later version must go on reading.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use ir_core::{Source as Origin, TensorType};
use mapping::FileWatch;
use safetensors::tensor::Metadata;
use xxhash_rust::xxh3::Xxh3;

use super::error::TrainError;
use super::files::{self, stored_type};
use super::trainer::Trainer;
use crate::Error;
use crate::atomic_file::Draft;
use crate::model::Source;

const FORMAT: &str = "popfit-checkpoint";
const VERSION: &str = "1";
/// The limit that safetensors sets.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// What a checkpoint's header says, once it is known to suit a trainer.
struct Contents {
    steps: u64,
    examples: u64,
    /// Where in the file the tensors begin.
    start: u64,
    /// Where each of them goes, in the file's order.
    places: Vec<Place>,
}

/// Where the trainer has a tensor.
enum Place {
    TrainingEngine(Range<usize>),
    Statistics(Range<usize>),
}

fn checksum_from(steps: u64, examples: u64) -> Xxh3 {
    let mut hasher = Xxh3::new();
    [steps, examples].iter().for_each(|count| hasher.update(&count.to_le_bytes()));
    hasher
}

fn hex(hasher: &Xxh3) -> String {
    format!("{:032x}", hasher.digest128())
}

impl Trainer {
    /// Writes the trained weights, the optimiser's moments, any running statistics, and the counts of steps and
    /// examples, as safetensors.
    /// Whatever happens meanwhile, the file is the old one or the new one, whole.
    ///
    /// # Errors
    /// If any of them is not finite, or if there is an old file and training has
    /// [diverged](Self::check_divergence). The old file then stays.
    pub fn save_checkpoint(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        if path.is_file() {
            self.check_divergence()?;
        }
        files::commit(path, self.draft_checkpoint(path)?)
    }

    /// A checkpoint that is written, but has not yet replaced the file.
    pub(super) fn draft_checkpoint(&self, path: &Path) -> Result<Draft, Error> {
        self.check_sound()?;
        self.check_not_source(path)?;
        let entries = self.entries();
        let contents = |place: &Place| match place {
            Place::TrainingEngine(bytes) => &self.engine.memory()[bytes.clone()],
            Place::Statistics(bytes) => &self.statistics.memory[bytes.clone()],
        };
        let tensors =
            Vec::from_iter(entries.into_iter().map(|(name, (ty, place))| (name, ty, contents(&place))));
        let mut checksum = checksum_from(self.steps, self.examples);
        tensors.iter().for_each(|(.., bytes)| checksum.update(bytes));
        let mut metadata = vec![
            ("format", FORMAT.into()),
            ("version", VERSION.into()),
            ("model", self.fingerprint.clone()),
            ("steps", self.steps.to_string()),
            ("examples", self.examples.to_string()),
            ("checksum", hex(&checksum)),
        ];
        metadata.extend(self.lora_alpha().map(|alpha| ("lora_alpha", alpha)));
        files::draft(path, |file| files::write_tensors(file, &tensors, metadata))
    }

    fn lora_alpha(&self) -> Option<String> {
        self.training.lora.map(|lora| lora.alpha.to_string())
    }

    /// Gives every rank what the first has restored, so that they need no shared files.
    pub(super) fn copy_first_rank(&mut self) -> Result<(), Error> {
        let Some(world) = self.training.world else { return Ok(()) };
        let mut counts = [self.steps, self.examples];
        world.broadcast(bytemuck::cast_slice_mut(&mut counts))?;
        [self.steps, self.examples] = counts;
        for bytes in Vec::from_iter(self.engine.learned.iter().flat_map(|own| own.kept.clone())) {
            world.broadcast(&mut self.engine.memory_mut()[bytes])?;
        }
        Ok(world.broadcast(&mut self.statistics.memory)?)
    }

    /// Goes back, or on, to a checkpoint. With the same batches, the steps that follow are then the same bit for bit.
    ///
    /// # Errors
    /// If the file is damaged, or is of another model, another optimiser or other trained tensors. Nothing has
    /// changed then. A file that is written to while it is being loaded leaves the trainer
    /// [corrupted](TrainError::Corrupted).
    pub fn restore_checkpoint(&mut self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        let mut attempt = || -> io::Result<()> {
            if !path.metadata()?.is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            let mut file = File::open(path)?;
            let watch = FileWatch::new(path, &file)?;
            let Contents { steps, examples, start, places } = self.verified(&mut file)?;
            file.seek(SeekFrom::Start(start))?;
            self.is_corrupted = true;
            self.engine.instance.reset_states();
            self.statistics.reset();
            for place in places {
                file.read_exact(match place {
                    Place::TrainingEngine(bytes) => &mut self.engine.memory_mut()[bytes],
                    Place::Statistics(bytes) => &mut self.statistics.memory[bytes],
                })?;
            }
            watch.check().map_err(io::Error::other)?;
            self.history = Default::default();
            (self.steps, self.examples, self.is_corrupted) = (steps, examples, false);
            Ok(())
        };
        attempt().map_err(|why| TrainError::BadCheckpoint { path: path.into(), why: why.to_string() }.into())
    }

    /// Reads the whole file once, and keeps only its header.
    fn verified(&self, file: &mut File) -> io::Result<Contents> {
        let refuse = |why: &str| Err(io::Error::other(why));
        let mut length = [0; 8];
        let length = file.read_exact(&mut length).map_or(0, |()| u64::from_le_bytes(length));
        let mut header = Vec::new();
        file.take(if length <= MAX_HEADER_BYTES { length } else { 0 }).read_to_end(&mut header)?;
        let Ok(header) = serde_json::from_slice::<Metadata>(&header) else {
            return refuse("it is no safetensors file, or it is damaged");
        };
        let says =
            |key: &str| header.metadata().as_ref().and_then(|all| all.get(key)).map_or("", |value| value);
        if says("format") != FORMAT {
            return refuse("it is not a checkpoint of popfit's");
        }
        if says("version") != VERSION {
            return refuse(&format!(
                "it has version {:?} of the format, and needs a newer popfit",
                says("version")
            ));
        }
        if says("model") != self.fingerprint {
            return refuse("it is a checkpoint of another model");
        }

        let (mut entries, mut places) = (self.entries(), Vec::new());
        let advice = "use the optimiser, the frozen weights and any LoRA rank that it was made with";
        for name in header.offset_keys() {
            let suits = |(ty, _): &(&TensorType, _)| {
                header
                    .info(&name)
                    .is_some_and(|info| info.dtype == stored_type(ty) && info.shape == ty.shape[..])
            };
            match entries.remove(&name).filter(suits) {
                Some((_, place)) => places.push(place),
                None => return refuse(&format!("it holds {name:?}, which has no place here; {advice}")),
            }
        }
        // A checkpoint from before statistics were kept has none, and resumes from the model's.
        if places.iter().all(|place| matches!(place, Place::TrainingEngine(_))) {
            entries.retain(|_, (_, place)| matches!(place, Place::TrainingEngine(_)));
        }
        if let Some(name) = entries.keys().next() {
            return refuse(&format!("it lacks {name:?}; {advice}"));
        }
        if says("lora_alpha") != self.lora_alpha().unwrap_or_default() {
            return refuse(&format!("it was made with LoRA's alpha {:?}", says("lora_alpha")));
        }
        // No run gets near these counts, and adding to them must not overflow.
        let [steps, examples] =
            ["steps", "examples"].map(|key| says(key).parse().ok().filter(|&count| count < 1 << 62));
        if let (Some(steps), Some(examples)) = (steps, examples) {
            let mut checksum = checksum_from(steps, examples);
            if io::copy(file, &mut checksum)? == header.data_len() as u64
                && hex(&checksum) == says("checksum")
            {
                return Ok(Contents { steps, examples, start: 8 + length, places });
            }
        }
        refuse("it is cut off or damaged")
    }

    /// What a checkpoint holds, by name.
    fn entries(&self) -> BTreeMap<String, (&TensorType, Place)> {
        let kinds = || ["weight"].iter().chain(self.training.optimizer.moments());
        let each = self.engine.learned.iter().flat_map(|own| {
            kinds().zip(&own.kept).map(|(kind, bytes)| {
                (format!("{kind}/{}", own.name), (&own.ty, Place::TrainingEngine(bytes.clone())))
            })
        });
        let statistics = self.statistics.all.iter().map(|own| {
            (format!("statistic/{}", own.source.name), (&own.ty, Place::Statistics(own.bytes.clone())))
        });
        each.chain(statistics).collect()
    }
}

pub(super) fn fingerprint(source: &Source) -> String {
    let mut hasher = Xxh3::new();
    match source {
        Source::Onnx(model) => model.visit_bytes(|bytes| hasher.update(bytes)),
        Source::Saved(_) => {}
        // Only what a later version would build in the same way.
        Source::Built(ir) => {
            for (_, tensor) in ir.graphs().flat_map(|graph| graph.tensors()) {
                if let Origin::Parameter(value) = tensor.source() {
                    [tensor.name().as_bytes(), value.bytes()].iter().for_each(|bytes| hasher.update(bytes));
                }
            }
        }
    }
    hex(&hasher)
}
