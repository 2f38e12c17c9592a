//! A model's own file, with new values for some initializers.
//!
//! Decoding drops every field that we do not declare, so this walks the encoded bytes instead, and copies whatever
//! it need not change.

use std::io::{self, Write};
use std::path::Path;
use std::sync::PoisonError;

use bytes::Bytes;
use ir_core::{DType, Data, TensorType};
use prost::Message;
use rustc_hash::FxHashMap;

use crate::export::file::{ALIGNMENT, MAX_FILE_BYTES, heading};
use crate::inference::InferenceMode;
use crate::tensors::{self, Files};
use crate::wire::{Field, Kind, fields};
use crate::{Error, MappedFiles, Model, QuantisedProduct, RunningStatistic, limits, proto, text};
use mapping::Mapping;

/// The fields of a tensor that may hold real numbers, and the one that says where else they are.
const FLOAT_DATA: u32 = 4;
const INT32_DATA: u32 = 5;
const RAW_DATA: u32 = 9;
const DOUBLE_DATA: u32 = 10;
const EXTERNAL_DATA: u32 = 13;

/// The elements that an initializer gets, in its own type.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum NewValue<'v> {
    /// All of them.
    Bytes(&'v [u8]),
    /// So many bytes, which this writes when the file is written. They are then never held at once.
    Written(usize, &'v dyn Fn(&mut dyn Write) -> io::Result<()>),
}

impl NewValue<'_> {
    fn len(self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Written(len, _) => len,
        }
    }

    fn write(self, writer: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Bytes(bytes) => writer.write_all(bytes),
            Self::Written(_, write) => write(writer),
        }
    }
}

impl std::fmt::Debug for NewValue<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "NewValue({} bytes)", self.len())
    }
}

/// What training changes in a file. Unless that is only values, its batch norms and its dropout are put into inference mode.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Revision<'v> {
    /// For initializers of the main graph, by name.
    pub values: Vec<(&'v str, NewValue<'v>)>,
    /// For the model's [statistics](crate::Imported::statistics).
    pub statistics: Vec<(&'v RunningStatistic, &'v [u8])>,
    /// Each of these gets nodes beside it that add its input times the two matrices.
    pub updates: Vec<(&'v QuantisedProduct, [Data; 2])>,
    /// Whether the model may have dropout in training mode.
    pub has_dropout: bool,
}

enum Chunk<'v> {
    /// Bytes of the old model, or a few new ones.
    Bytes(Bytes),
    /// Bytes of a file of external data.
    External(Bytes, Option<Mapping>),
    Value(NewValue<'v>),
}

impl Chunk<'_> {
    /// Those that may lie in a mapped file.
    fn old_bytes(&self) -> &[u8] {
        if let Self::Bytes(bytes) | Self::External(bytes, _) = self { bytes } else { &[] }
    }

    fn len(&self) -> usize {
        if let Self::Value(value) = self { value.len() } else { self.old_bytes().len() }
    }
}

fn length(chunks: &[Chunk<'_>]) -> usize {
    chunks.iter().map(Chunk::len).sum()
}

fn field<'v>(number: u32, contents: Vec<Chunk<'v>>) -> impl Iterator<Item = Chunk<'v>> {
    [Chunk::Bytes(heading(number, length(&contents)).into())].into_iter().chain(contents)
}

/// A model's file with new values for some initializers, ready to be written. Every other byte is kept, except
/// that tensors with external data now name one new file.
pub struct RevisedModel<'v> {
    model: Vec<Chunk<'v>>,
    data: Vec<Chunk<'v>>,
    mapping: Option<Mapping>,
}

impl RevisedModel<'_> {
    /// Whether the model has external data, which [`write_data`](Self::write_data) writes.
    pub fn has_data(&self) -> bool {
        !self.data.is_empty()
    }

    /// Writes the model's own file.
    pub fn write(&self, model: &mut dyn Write) -> io::Result<()> {
        self.write_chunks(&self.model, model)
    }

    /// Writes its external data, which must end up beside the model under the name that it was revised with.
    pub fn write_data(&self, data: &mut dyn Write) -> io::Result<()> {
        self.write_chunks(&self.data, data)
    }

    fn write_chunks(&self, chunks: &[Chunk<'_>], writer: &mut dyn Write) -> io::Result<()> {
        MappedFiles::holding(chunks.iter().map(Chunk::old_bytes)).write(|| {
            for chunk in chunks {
                let mut copy = |mapping: &Option<Mapping>, bytes| {
                    Mapping::chunks(mapping.as_ref(), bytes).try_for_each(|bytes| writer.write_all(bytes))
                };
                match chunk {
                    Chunk::Bytes(bytes) => copy(&self.mapping, bytes),
                    Chunk::External(bytes, mapping) => copy(mapping, bytes),
                    Chunk::Value(value) => value.write(writer),
                }?;
            }
            writer.flush()
        })
    }
}

impl std::fmt::Debug for RevisedModel<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RevisedModel").field("has_data", &self.has_data()).finish_non_exhaustive()
    }
}

impl Model {
    /// The file with these initializers of the main graph replaced, each by the bytes of a value of its own type.
    /// `location` is the name of the file that will hold any external data.
    ///
    /// # Errors
    /// If there is no such initializer, a value has another size, or a file of external data cannot be read.
    pub fn revised<'v>(
        &self,
        values: impl IntoIterator<Item = (&'v str, &'v [u8])>,
        location: &str,
    ) -> Result<RevisedModel<'v>, Error> {
        let values = values.into_iter().map(|(name, bytes)| (name, NewValue::Bytes(bytes))).collect();
        self.trained(Revision { values, ..Revision::default() }, location)
    }

    /// As [`revised`](Self::revised), with all that training changes.
    pub fn trained<'v>(&self, revision: Revision<'v>, location: &str) -> Result<RevisedModel<'v>, Error> {
        let Revision { mut values, statistics, updates, has_dropout } = revision;
        for &(RunningStatistic { name, initial, readers, .. }, value) in &statistics {
            if value.len() != initial.bytes().len() {
                return Err(Error::BadBinding(format!("{name:?} does not take {} bytes", value.len())));
            }
            values.extend(readers.is_empty().then_some((&**name, NewValue::Bytes(value))));
        }
        let inference = (has_dropout || !statistics.is_empty() || !updates.is_empty())
            .then(|| InferenceMode::new(self.reader(), &statistics, updates));
        if let Some((name, _)) =
            values.iter().find(|(name, _)| !self.contents.main.weights.contains_key(*name))
        {
            return Err(Error::BadBinding(format!("the model has no initializer {name:?}")));
        }
        let mapping = self.contents.files.model.clone();
        let files = self.files();
        let mut reviser = Reviser {
            values: values.into_iter().collect(),
            inference: inference.transpose().map_err(damaged)?,
            location,
            origin: self.path().zip(mapping.clone()),
            files: &self.contents.files,
            unread_files: &mut self.unread_files.lock().unwrap_or_else(PoisonError::into_inner),
            data: Vec::new(),
            data_bytes: 0,
        };
        let model = files.read(|| reviser.message(Kind::Model, self.bytes.clone(), 0))?;
        mapping.iter().for_each(|mapping| mapping.evict(mapping.as_ref()));
        let model = model.unwrap_or_else(|| vec![Chunk::Bytes(self.bytes.clone())]);
        limits::check(length(&model), MAX_FILE_BYTES.max(self.bytes.len()), "bytes in one file")?;
        Ok(RevisedModel { model, data: reviser.data, mapping })
    }
}

fn damaged(error: prost::DecodeError) -> Error {
    Error::Malformed(error.to_string())
}

struct Reviser<'a, 'v> {
    values: FxHashMap<&'v str, NewValue<'v>>,
    inference: Option<InferenceMode<'v>>,
    location: &'a str,
    origin: Option<(&'a Path, Mapping)>,
    files: &'a Files,
    /// By location. A tensor that nothing reads is kept too, and may be in a file that was not mapped before.
    unread_files: &'a mut FxHashMap<String, Files>,
    data: Vec<Chunk<'v>>,
    data_bytes: usize,
}

impl<'v> Reviser<'_, 'v> {
    /// `None` if the message stays as it is.
    fn message(&mut self, kind: Kind, bytes: Bytes, depth: usize) -> Result<Option<Vec<Chunk<'v>>>, Error> {
        if let Kind::Tensor { is_main } = kind {
            return self.tensor(bytes, is_main);
        }
        limits::check_nesting(depth)?;
        let (mut chunks, mut kept_from, mut end) = (Vec::new(), 0, 0);
        for next in fields(bytes.clone()) {
            let Field { number, whole, contents } = next.map_err(damaged)?;

            end += whole.len();
            let Some((inner, contents)) = kind.of_field(number).zip(contents) else { continue };
            let depth = depth + usize::from(inner == Kind::Graph { is_main: false });
            let nodes = self.inference.as_ref().filter(|_| inner == Kind::Node);
            let nodes =
                nodes.map(|mode| mode.nodes_for(contents.clone(), kind == Kind::Graph { is_main: true }));
            let revised: Vec<_> = match nodes.transpose().map_err(damaged)?.flatten() {
                Some(nodes) => nodes.into_iter().map(|node| vec![Chunk::Bytes(node.into())]).collect(),
                None => self.message(inner, contents, depth)?.into_iter().collect(),
            };
            // The system maps far more of the file than a weight's heading.
            self.origin
                .iter()
                .filter(|_| matches!(inner, Kind::Tensor { is_main: true }))
                .for_each(|(_, file)| file.evict(&whole));
            if !revised.is_empty() {
                chunks.push(Chunk::Bytes(bytes.slice(kept_from..end - whole.len())));
                chunks.extend(revised.into_iter().flat_map(|message| field(number, message)));
                kept_from = end;
            }
        }
        Ok((!chunks.is_empty())
            .then(|| chunks.into_iter().chain([Chunk::Bytes(bytes.slice(kept_from..))]).collect()))
    }

    fn tensor(&mut self, bytes: Bytes, is_main: bool) -> Result<Option<Vec<Chunk<'v>>>, Error> {
        let tensor = proto::Tensor::decode(bytes.clone()).map_err(damaged)?;
        let value = self.values.get(&*tensor.name).copied().filter(|_| is_main);
        let ty = tensors::stored_type(&tensor);
        let (replaced, new): (_, Vec<_>) = match value {
            Some(value)
                if !ty.as_ref().is_ok_and(|ty| ty.dtype.is_float() && ty.byte_len() == value.len()) =>
            {
                let (name, len) = (&tensor.name, value.len());
                return Err(Error::BadBinding(format!("{name:?} does not take {len} bytes of real numbers")));
            }
            _ if tensors::is_external(&tensor) => (EXTERNAL_DATA, self.relocated(&tensor, ty.ok(), value)?),
            Some(value) => {
                let (number, contents) = listing(&tensor, ty?.dtype, value)?;
                (number, field(number, vec![contents]).collect())
            }
            None => return Ok(None),
        };
        let (mut chunks, mut new) = (Vec::new(), Some(new));
        for next in fields(bytes) {
            let Field { number, whole, .. } = next.map_err(damaged)?;

            match number == replaced {
                true => chunks.extend(new.take().into_iter().flatten()),
                false => chunks.push(Chunk::Bytes(whole)),
            }
        }
        Ok(Some(chunks))
    }

    /// Puts a tensor's bytes in the new file of data, and gives the entries that say where.
    fn relocated(
        &mut self,
        tensor: &proto::Tensor,
        ty: Option<TensorType>,
        value: Option<NewValue<'v>>,
    ) -> Result<Vec<Chunk<'v>>, Error> {
        let chunk = match value {
            Some(value) => Chunk::Value(value),
            None => {
                let location = tensors::entry(tensor, "location").unwrap_or_default();
                // To open a file again could give another one, which has since taken its name.
                if self.files.holding(tensor).is_none() && !self.unread_files.contains_key(location) {
                    self.unread_files.insert(location.into(), Files::map(&[tensor], self.origin.clone())?);
                }
                let files = self.unread_files.get(location).unwrap_or(self.files);
                let bytes = files.external_bytes(tensor, ty.map_or(usize::MAX, |ty| ty.byte_len()))?;
                Chunk::External(bytes, files.holding(tensor).cloned())
            }
        };
        let (start, len) = (self.data_bytes.next_multiple_of(ALIGNMENT), chunk.len());
        self.data.extend([Chunk::Value(NewValue::Bytes(&[0; ALIGNMENT][..start - self.data_bytes])), chunk]);
        self.data_bytes = start + len;

        let place = [
            ("location", text::from_bytes(self.location.as_bytes())),
            ("offset", start.to_string()),
            ("length", len.to_string()),
        ];
        // A checksum is that of the whole of the old file.
        let is_kept =
            |entry: &&proto::Entry| entry.key != "checksum" && place.iter().all(|(key, _)| entry.key != *key);
        let kept: Vec<_> = tensor.external_data.iter().filter(is_kept).cloned().collect();
        let entries =
            place.into_iter().map(|(key, value)| proto::Entry { key: key.into(), value }).chain(kept);
        let encoded = entries.map(|entry| vec![Chunk::Bytes(entry.encode_to_vec().into())]);
        Ok(encoded.flat_map(|entry| field(EXTERNAL_DATA, entry)).collect())
    }
}

/// The field that a tensor has its elements in, and these elements as that field's contents.
fn listing<'v>(tensor: &proto::Tensor, dtype: DType, value: NewValue<'v>) -> Result<(u32, Chunk<'v>), Error> {
    Ok(match dtype {
        _ if !tensor.raw_data.is_empty() => (RAW_DATA, Chunk::Value(value)),
        // A packed list of floats is their little-endian bytes.
        DType::F32 => (FLOAT_DATA, Chunk::Value(value)),
        DType::F64 => (DOUBLE_DATA, Chunk::Value(value)),
        _ => {
            let (mut bytes, mut list) = (Vec::new(), Vec::new());
            value.write(&mut bytes).map_err(|error| Error::BadBinding(error.to_string()))?;
            for &bits in bytes.as_chunks().0 {
                prost::encoding::encode_varint(u16::from_le_bytes(bits).into(), &mut list);
            }
            (INT32_DATA, Chunk::Bytes(list.into()))
        }
    })
}
