//! The examples that a model is trained on.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::sync::{Arc, Mutex, PoisonError};

use ir_core::{Data, Shape, TensorType};
use mapping::FileWatch;
use ops::Scalar;
use transforms::Loss;

use crate::{Error, Options};

use crate::train::batch::Batch;
use crate::train::error::TrainError;

/// An array for each input of a model and one for any [labels](Batch::LABELS), with examples along their first axes.
#[derive(Debug)]
pub struct Dataset {
    pub(super) columns: Vec<Column>,
}

/// One of the arrays.
#[derive(Debug)]
pub(super) struct Column {
    pub(super) name: String,
    pub(super) ty: TensorType,
    pub(super) store: Store,
}

/// A file that arrays lie in. It is opened once, so it stays the same file whatever takes its name.
#[derive(Debug)]
pub(super) struct DataFile {
    pub(super) file: Mutex<File>,
    pub(super) watch: FileWatch,
}

#[derive(Debug)]
pub(super) enum Store {
    /// It lies in the file as it would in memory, from this offset on, and so can be of any size.
    #[cfg_attr(not(feature = "npz"), expect(dead_code))]
    File(Arc<DataFile>, u64),
    Memory(Data),
}

impl Dataset {
    /// A data set in memory.
    ///
    /// # Errors
    /// Unless there is an array, and every one has the same number of examples, and at least one.
    pub fn new(arrays: impl IntoIterator<Item = (String, Data)>) -> Result<Self, Error> {
        let column = |(name, value): (String, Data)| Column {
            name,
            ty: value.ty().clone(),
            store: Store::Memory(value),
        };
        Self::of_columns(arrays.into_iter().map(column).collect())
    }

    /// What it holds, with one batch as it is stored and any shuffled order of its examples.
    pub(super) fn memory_bytes(&self, batch: usize, is_shuffled: bool) -> usize {
        let held =
            |column: &Column| if let Store::Memory(value) = &column.store { value.bytes().len() } else { 0 };
        let columns = self
            .columns
            .iter()
            .map(|column| held(column).saturating_add(column.example_bytes().saturating_mul(batch)));
        let order = if is_shuffled { self.examples().saturating_mul(size_of::<usize>()) } else { 0 };
        columns.fold(order, usize::saturating_add)
    }

    pub(super) fn of_columns(columns: Vec<Column>) -> Result<Self, Error> {
        let first = columns.first().ok_or_else(|| bad_data("the data has no arrays".into()))?;
        for column in &columns {
            let (name, own, theirs) = (&column.name, column.examples(), first.examples());
            if own == 0 {
                return Err(bad_data(format!("the array {name:?} is {}, so it has no examples", column.ty)));
            }
            if own != theirs {
                return Err(bad_data(format!(
                    "{:?} has {theirs} examples, but {name:?} has {own}",
                    first.name
                )));
            }
        }
        Ok(Self { columns })
    }

    /// How many examples it has.
    pub fn examples(&self) -> usize {
        self.columns[0].examples()
    }

    /// The options for batches of so many examples, and the shape of their labels.
    pub(super) fn shapes(
        &self,
        mut options: Options,
        loss: Loss,
        batch: usize,
    ) -> Result<(Options, Option<Shape>), Error> {
        let mut labels = None;
        for column in &self.columns {
            match &*column.name {
                Batch::LABELS if loss.has_labels() => labels = Some(column.shape_of(batch)),
                input => options = options.shape(input, column.shape_of(batch)),
            }
        }
        if loss.has_labels() && labels.is_none() {
            Err(bad_data("the data has no labels".into()))
        } else {
            Ok((options, labels))
        }
    }

    /// A hash of all that it holds.
    pub(super) fn fingerprint(&self) -> Result<u128, Error> {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        for column in &self.columns {
            hasher.update(format!("{} {}", column.name, column.ty).as_bytes());
            column.read_all(&mut |_, bytes| {
                hasher.update(bytes);
                Ok(())
            })?;
        }
        Ok(hasher.digest128())
    }

    /// The mean squared error if the labels are floats, and otherwise cross-entropy.
    pub fn default_loss(&self) -> Loss {
        let has_float_labels =
            self.columns.iter().any(|own| own.name == Batch::LABELS && own.ty.dtype.is_float());
        if has_float_labels { Loss::MeanSquaredError } else { Loss::CrossEntropy }
    }
}

pub(super) fn bad_data(why: String) -> Error {
    TrainError::BadData(why).into()
}

impl Column {
    pub(super) fn examples(&self) -> usize {
        self.ty.shape.first().copied().unwrap_or(0)
    }

    /// The shape of so many examples.
    pub(super) fn shape_of(&self, examples: usize) -> Shape {
        [examples].into_iter().chain(self.ty.shape.iter().copied().skip(1)).collect()
    }

    pub(super) fn example_bytes(&self) -> usize {
        self.ty.byte_len() / self.examples().max(1)
    }

    /// Fills `bytes` with examples from `first` on.
    pub(super) fn read(&self, first: usize, bytes: &mut [u8]) -> Result<(), Error> {
        let start = first * self.example_bytes();
        match &self.store {
            Store::Memory(value) => bytes.copy_from_slice(&value.bytes()[start..start + bytes.len()]),
            Store::File(source, offset) => {
                let mut file = source.file.lock().unwrap_or_else(PoisonError::into_inner);
                let read =
                    file.seek(SeekFrom::Start(offset + start as u64)).and_then(|_| file.read_exact(bytes));
                if read.is_err() {
                    source.watch.check()?;
                }
                read.map_err(|error| {
                    bad_data(format!("cannot read the array {:?} any more: {error}", self.name))
                })?;
            }
        }
        Ok(())
    }

    /// Succeeds if all that has been [read](Self::read) came from the file as it was opened.
    pub(super) fn check_unchanged(&self) -> Result<(), Error> {
        if let Store::File(source, _) = &self.store { Ok(source.watch.check()?) } else { Ok(()) }
    }

    /// Gives `visit` a few examples at a time, with the number of the first.
    fn read_all(&self, visit: &mut impl FnMut(usize, &[u8]) -> Result<(), Error>) -> Result<(), Error> {
        let (at_once, mut bytes) = (((1 << 18) / self.example_bytes().max(1)).max(1), Vec::new());
        for first in (0..self.examples()).step_by(at_once) {
            bytes.resize(at_once.min(self.examples() - first) * self.example_bytes(), 0);
            self.read(first, &mut bytes)?;
            visit(first, &bytes)?;
        }
        Ok(())
    }

    /// Refuses the first element for which `complaint` gives a reason.
    pub(super) fn check(&self, complaint: impl Fn(Scalar) -> Option<String>) -> Result<(), Error> {
        self.read_all(&mut |first, bytes| {
            let mut elements = Scalar::in_bytes(self.ty.dtype, bytes).enumerate();
            let Some((index, element, complaint)) =
                elements.find_map(|(index, element)| Some((index, element, complaint(element)?)))
            else {
                return Ok(());
            };
            let example = first + index * self.ty.dtype.size() / self.example_bytes();
            self.check_unchanged()?;
            Err(bad_data(format!("example {example} of {:?} has {element}, {complaint}", self.name)))
        })
    }
}
