//! Writing the bytes. A message is encoded without its weights, which then follow it straight from where they lie.

use std::io::{self, Write};

use ir_core::Data;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};

use super::Export;
use super::writer::type_number;
use crate::{MappedFiles, proto};

/// The largest message that Protocol Buffers can read.
pub(crate) const MAX_FILE_BYTES: usize = i32::MAX as usize;
/// A smaller tensor stays in the model, where shape inference can read it.
const MIN_EXTERNAL_BYTES: usize = 1024;
/// A cache line, so that mapped weights suit any kernel.
pub(crate) const ALIGNMENT: usize = 64;

/// How much of a mapped weight is in memory at once.
const RUN_ELEMENTS: usize = 1 << 22;

const GRAPH_FIELD: u32 = 7;
const INITIALIZER_FIELD: u32 = 5;
const RAW_DATA_FIELD: u32 = 9;

/// Encoded bytes, and the value whose own follow them.
type Chunk<'a> = (Vec<u8>, Option<&'a Data>);

impl Export {
    /// Whether it is under the 2 GB that one file can hold.
    pub fn fits_one_file(&self) -> bool {
        length(&self.chunks(|_| None)) <= MAX_FILE_BYTES
    }

    /// Writes it as one file.
    ///
    /// # Errors
    /// Besides the writer's own, if it does not [fit](Self::fits_one_file), or a file that its weights lie in has
    /// changed. What was written must then be thrown away.
    pub fn write(&self, model: &mut dyn Write) -> io::Result<()> {
        self.files().write(|| write_model(&self.chunks(|_| None), model))
    }

    /// Writes its weights to `data`, which must end up beside the model under the name `location`.
    pub fn write_with_data(
        &self,
        model: &mut dyn Write,
        location: &str,
        data: &mut dyn Write,
    ) -> io::Result<()> {
        let (mut external, mut end) = (Vec::new(), 0usize);
        let chunks = self.chunks(|value| {
            let (start, len) = (end.next_multiple_of(ALIGNMENT), value.bytes().len());
            (len >= MIN_EXTERNAL_BYTES).then(|| {
                external.push((vec![0; start - end], Some(value)));
                end = start + len;
                [
                    ("location", location.to_owned()),
                    ("offset", start.to_string()),
                    ("length", len.to_string()),
                ]
                .map(|(key, value)| proto::Entry { key: key.into(), value })
                .into()
            })
        });
        self.files().write(|| write_model(&chunks, model).and_then(|()| write_chunks(&external, data)))
    }

    fn files(&self) -> MappedFiles {
        MappedFiles::holding(self.weights.iter().map(|(_, value)| value.bytes()))
    }

    /// `place` says where a weight is, if that is not in the model.
    fn chunks<'a>(&'a self, mut place: impl FnMut(&'a Data) -> Option<Vec<proto::Entry>>) -> Vec<Chunk<'a>> {
        let mut graph = vec![(self.graph.encode_to_vec(), None)];
        for (name, value) in &self.weights {
            let external = place(value);
            let inline = external.is_none().then_some(value);
            let tensor = proto::Tensor {
                name: name.clone(),
                dims: value.ty().shape.iter().map(|&len| len as i64).collect(),
                data_type: type_number(value.ty().dtype),
                data_location: if inline.is_some() { 0 } else { proto::Tensor::EXTERNAL },
                external_data: external.unwrap_or_default(),
                ..Default::default()
            };
            let raw = inline.map(|value| heading(RAW_DATA_FIELD, value.bytes().len()));
            let chunk = ([tensor.encode_to_vec(), raw.unwrap_or_default()].concat(), inline);
            graph.extend([(heading(INITIALIZER_FIELD, length(std::slice::from_ref(&chunk))), None), chunk]);
        }
        let model = proto::Model {
            // The versions that came out with these operator sets.
            ir_version: if self.opset > 22 { 13 } else { 10 },
            producer_name: "popfit".into(),
            opset_import: vec![proto::OperatorSet { domain: String::new(), version: self.opset.into() }],
            ..Default::default()
        };
        graph.insert(0, ([model.encode_to_vec(), heading(GRAPH_FIELD, length(&graph))].concat(), None));
        graph
    }
}

/// What comes before a field's bytes.
pub(crate) fn heading(field: u32, len: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_key(field, WireType::LengthDelimited, &mut bytes);
    encode_varint(len as u64, &mut bytes);
    bytes
}

fn length(chunks: &[Chunk<'_>]) -> usize {
    chunks.iter().map(|(bytes, value)| bytes.len() + value.map_or(0, |value| value.bytes().len())).sum()
}

fn write_model(chunks: &[Chunk<'_>], writer: &mut dyn Write) -> io::Result<()> {
    if length(chunks) > MAX_FILE_BYTES {
        return Err(io::Error::other("it is over the 2 GB that one ONNX file can hold"));
    }
    write_chunks(chunks, writer)
}

fn write_chunks(chunks: &[Chunk<'_>], writer: &mut dyn Write) -> io::Result<()> {
    for (bytes, value) in chunks {
        writer.write_all(bytes)?;
        if let Some(value) = value {
            let len = value.ty().shape.element_count();
            let runs = (0..len).step_by(RUN_ELEMENTS).map(|start| start..len.min(start + RUN_ELEMENTS));
            for run in runs.filter_map(|run| value.flat_slice(run)) {
                writer.write_all(run.bytes())?;
                run.evict();
            }
        }
    }
    writer.flush()
}
