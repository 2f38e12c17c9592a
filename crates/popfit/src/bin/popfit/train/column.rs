//! One array of the data set, read an example at a time.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use npyz::{NpyHeader, Order};
use onnx_io::FileWatch;
use ops::Scalar;
use popfit::{DType, Data, Shape, TensorType};
use zip::{CompressionMethod, ZipArchive};

use crate::{arrays, output};

/// An array with examples along its first axis.
pub(super) struct Column {
    pub(super) name: String,
    pub(super) ty: TensorType,
    store: Store,
}

/// The file that the arrays are in. It is opened once, so it stays the same file whatever takes its name.
struct Archive {
    file: File,
    watch: FileWatch,
}

enum Store {
    /// It lies in the archive as it would in memory, from this offset on, and so can be of any size.
    File(Rc<Archive>, u64),
    /// It was compressed, or in another order.
    Memory(Data),
}

/// The arrays of these names. Each is read through once, which compares its checksum. `limit` is the most
/// bytes of one that is unpacked into memory.
pub(super) fn open_all(path: &Path, needed: &[&str], limit: usize) -> Result<Vec<Column>> {
    let unreadable =
        || format!("cannot read {} as an .npz archive, which numpy.savez writes", path.display());
    let list = || -> Result<_> {
        let file = File::open(path)?;
        let source = Rc::new(Archive { watch: FileWatch::new(path, &file)?, file: file.try_clone()? });
        let mut archive = ZipArchive::new(BufReader::new(file))?;
        let archive_len = archive.len();
        let name = |index| Ok(arrays::name_of(&archive.by_index_raw(index)?.name()?));
        let names = (0..archive_len).map(name).collect::<Result<Vec<_>>>()?;
        Ok((source, archive, names))
    };
    let (source, mut archive, names) = list().with_context(unreadable)?;
    let is_for = |key: &str, input: &str| key == input || key == arrays::key_of(input);
    let indices = needed.iter().map(|needed| names.iter().position(|name| is_for(name, needed)));
    let indices = indices.collect::<Option<Vec<_>>>();
    let indices =
        indices.with_context(|| format!("the data must have the arrays {needed:?}, but has {names:?}"))?;
    let unused: Vec<_> =
        names.iter().filter(|name| !needed.iter().any(|needed| is_for(name, needed))).collect();
    if !unused.is_empty() {
        output::note(format_args!("note: the arrays {unused:?} are not used"));
    }
    let column = |(index, name): (usize, &&str)| {
        let name = name.to_string();
        let (ty, store) =
            open(&source, &mut archive, index, limit).with_context(|| format!("array {name:?}"))?;
        Ok(Column { name, ty, store })
    };
    let columns = indices.into_iter().zip(needed).map(column).collect::<Result<_>>();
    source.watch.check()?;
    columns.with_context(unreadable)
}

fn open(
    source: &Rc<Archive>,
    archive: &mut ZipArchive<BufReader<File>>,
    index: usize,
    limit: usize,
) -> Result<(TensorType, Store)> {
    arrays::checked_start(archive.by_index(index)?)?;
    let mut entry = archive.by_index(index)?;
    let header = NpyHeader::from_reader(&mut entry)?;
    let shape = header.shape().iter().map(|&len| usize::try_from(len)).collect::<Result<Shape, _>>()?;
    let is_plain = entry.compression() == CompressionMethod::Stored && header.order() == Order::C;
    if let (true, Some(dtype), Some(start)) = (is_plain, native_type(&header), entry.data_start()) {
        let (ty, size) = (TensorType::new(dtype, shape), entry.size());
        ty.check()?;
        let bytes = io::copy(&mut BufReader::with_capacity(1 << 18, entry), &mut io::sink())?;
        ensure!(bytes == ty.byte_len() as u64, "it is cut off or damaged");
        return Ok((ty, Store::File(Rc::clone(source), start + size - bytes)));
    }
    drop(entry);
    let value = arrays::read(BufReader::new(archive.by_index(index)?), limit)?;
    Ok((value.ty().clone(), Store::Memory(value)))
}

fn native_type(header: &NpyHeader) -> Option<DType> {
    let npyz::DType::Plain(code) = header.dtype() else { return None };
    Some(match &*code.to_string() {
        "|i1" => DType::I8,
        "<i2" => DType::I16,
        "<i4" => DType::I32,
        "<i8" => DType::I64,
        "|u1" => DType::U8,
        "<u2" => DType::U16,
        "<u4" => DType::U32,
        "<u8" => DType::U64,
        "<f2" => DType::F16,
        "<f4" => DType::F32,
        "<f8" => DType::F64,
        "|b1" => DType::Bool,
        _ => return None,
    })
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
    pub(super) fn read(&self, first: usize, bytes: &mut [u8]) -> Result<()> {
        let start = first * self.example_bytes();
        match &self.store {
            Store::Memory(value) => bytes.copy_from_slice(&value.bytes()[start..start + bytes.len()]),
            Store::File(source, offset) => {
                let mut file = &source.file;
                let read =
                    file.seek(SeekFrom::Start(offset + start as u64)).and_then(|_| file.read_exact(bytes));
                if read.is_err() {
                    source.watch.check()?;
                }
                read.with_context(|| format!("cannot read the array {:?} any more", self.name))?;
            }
        }
        Ok(())
    }

    /// Succeeds if all that has been [read](Self::read) came from the file as it was opened.
    pub(super) fn check_unchanged(&self) -> Result<()> {
        if let Store::File(source, _) = &self.store { Ok(source.watch.check()?) } else { Ok(()) }
    }

    /// Refuses the first element of which `complaint` has something to say.
    pub(super) fn check(&self, complaint: impl Fn(Scalar) -> Option<String>) -> Result<()> {
        let (dtype, example_bytes) = (self.ty.dtype, self.example_bytes().max(1));
        let (at_once, mut bytes) = (((1 << 18) / example_bytes).max(1), Vec::new());
        for first in (0..self.examples()).step_by(at_once) {
            bytes.resize(at_once.min(self.examples() - first) * self.example_bytes(), 0);
            self.read(first, &mut bytes)?;
            for (index, element) in Scalar::in_bytes(dtype, &bytes).enumerate() {
                if let Some(complaint) = complaint(element) {
                    let example = first + index * dtype.size() / example_bytes;
                    self.check_unchanged()?;
                    bail!("example {example} of {:?} has {element}, {complaint}", self.name);
                }
            }
        }
        Ok(())
    }
}
