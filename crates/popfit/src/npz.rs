//! NumPy's `.npy` and `.npz` files.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ir_core::{DType, Data, Element, Permutation, Shape, TensorType, bf16, f16};
use mapping::FileWatch;
use npyz::{AutoSerialize, Deserialize, NpyFile, NpyHeader, Order, TypeChar, TypeStr, WriterBuilder};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::{Error, Model, write_atomically};

/// What `numpy.savez` calls an array that has no name.
pub const UNNAMED: &str = "arr_0";

/// As much as NumPy itself will read.
const MAX_HEADER_BYTES: usize = 10_000;
const MAX_KEY_BYTES: usize = u16::MAX as usize - ".npy".len();

#[derive(Debug, thiserror::Error)]
#[error("it claims {bytes} bytes, and the limit is {limit}")]
struct OverLimit {
    bytes: usize,
    limit: usize,
}

/// The message has every cause. Only the limit is told apart, as a caller can raise it.
pub(crate) fn public_error(error: anyhow::Error) -> Error {
    let message = format!("{error:#}");
    if error.is::<OverLimit>() { Error::ArrayOverLimit(message) } else { Error::BadValue(message) }
}

/// Reads an `.npy` file. `limit` is the most bytes that its array may claim.
pub fn read_npy(path: &Path, limit: usize) -> Result<Data, Error> {
    let array = read_file(path, |file| read(file, limit));
    array.with_context(|| format!("cannot read {} as an .npy array", path.display())).map_err(public_error)
}

/// Refuses a file that changes meanwhile. A pipe is expected to.
fn read_file<T>(path: &Path, read: impl FnOnce(BufReader<File>) -> Result<T>) -> Result<T> {
    let file = File::open(path)?;
    let watch = file.metadata()?.is_file().then(|| FileWatch::new(path, &file)).transpose()?;
    let outcome = read(BufReader::new(file));
    watch.iter().try_for_each(FileWatch::check)?;
    outcome
}

/// The arrays of an `.npz` archive by name, or the one of an `.npy` file as [`UNNAMED`].
///
/// `limit` is the most bytes that an array may claim, since a small archive can unpack to any size.
pub fn read_npz(path: &Path, limit: usize) -> Result<Vec<(String, Data)>, Error> {
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy")) {
        return Ok(vec![(UNNAMED.into(), read_npy(path, limit)?)]);
    }
    let attempt = |file| {
        let mut archive = ZipArchive::new(file)?;
        let entries = (0..archive.len()).map(|index| {
            let entry = archive.by_index(index)?;
            let name = name_of(&entry.name()?);
            let value = read(BufReader::new(entry), limit).with_context(|| format!("array {name:?}"))?;
            Ok((name, value))
        });
        entries.collect()
    };
    let arrays = read_file(path, attempt);
    arrays.with_context(|| format!("cannot read {} as an .npz archive", path.display())).map_err(public_error)
}

/// Gives arrays the names of the inputs that they are for: one whose key is percent-encoded as
/// [`write_npz`] would, and an [unnamed](UNNAMED) one for a model's only input.
pub fn match_inputs(arrays: &mut [(String, Data)], model: &Model) -> Result<(), Error> {
    let inputs = || model.inputs().iter().chain(model.optional_inputs());
    for input in inputs() {
        if arrays.iter().all(|(name, _)| *name != input.name) {
            let key = key_of(&input.name);
            arrays
                .iter_mut()
                .filter(|(name, _)| *name == key)
                .for_each(|(name, _)| name.clone_from(&input.name));
        }
    }
    let is_own = |name: &str| inputs().any(|input| input.name == name);
    let values = arrays.iter().filter(|(name, _)| is_own(name) || !name.ends_with(".grad")).count();
    for (name, _) in arrays.iter_mut().filter(|(name, _)| name == UNNAMED && !is_own(name)) {
        let ([only], 1) = (model.inputs(), values) else {
            let why =
                "an array has no name, which will do only as the one value for a model's one input; name it";
            return Err(Error::BadValue(why.into()));
        };
        name.clone_from(&only.name);
    }
    Ok(())
}

pub(crate) fn name_of(entry: &str) -> String {
    entry.strip_suffix(".npy").unwrap_or(entry).into()
}

/// What an archive calls a tensor. That is its name, slashes and all, as exporters' names are full of them. But one
/// that would lead a program that unpacks it to a parent folder, a drive or a server is percent-encoded, as is one
/// that NumPy would cut off at a NUL.
pub(crate) fn key_of(name: &str) -> String {
    let is_separator = |c| c == '/' || c == '\\';
    let has_root = match name.as_bytes() {
        [b'\\', ..] | [b'/', b'/' | b'\\', ..] => true,
        [drive, b':', b'/' | b'\\', ..] => drive.is_ascii_alphabetic(),
        _ => false,
    };
    if !has_root && !name.contains('\0') && name.split(is_separator).all(|part| part.trim_end() != "..") {
        return name.into();
    }
    let encoded = |c: char| if "%/\\:.\0".contains(c) { format!("%{:02X}", c as u8) } else { c.into() };
    name.chars().map(encoded).collect()
}

pub(crate) fn read(mut reader: impl Read, limit: usize) -> Result<Data> {
    let start = checked_start(&mut reader)?;
    let mut reader = start.chain(reader);
    let header = NpyHeader::from_reader(&mut reader)?;
    let (native, file) = (native_type(&header), NpyFile::with_header(header, &mut reader));
    let is_fortran = file.order() == Order::Fortran;
    let mut shape = file.shape().iter().map(|&len| usize::try_from(len)).collect::<Result<Shape, _>>()?;
    if is_fortran {
        shape.reverse();
    }
    TensorType::new(DType::F64, &shape).check()?;
    let npyz::DType::Plain(code) = file.dtype() else { bail!("it holds records, not numbers") };
    let bytes = shape.element_count().saturating_mul(code.size_field().try_into()?);
    ensure!(bytes <= limit, OverLimit { bytes, limit });
    let stored = match native.filter(|&dtype| dtype != DType::Bool) {
        Some(dtype) => {
            let mut elements = Vec::new();
            // Growing would hold the old bytes beside the new. A header may claim more than there is, or than can be had.
            let _ = elements.try_reserve_exact(bytes);
            let read = (&mut reader)
                .take(bytes as u64)
                .read_to_end(&mut elements)
                .context("it is cut off or damaged")?;
            ensure!(read == bytes, "it is cut off or damaged");
            Data::from_bytes(TensorType::new(dtype, shape), elements)?
        }
        None => converted(file, &code, shape)?,
    };
    // An archive compares its checksum only once the entry has been read to its end.
    io::copy(&mut reader, &mut io::sink())?;
    let reversal = ops::View::Transpose(Permutation::reversal(stored.ty().shape.len()));
    Ok(if is_fortran { ops::evaluate_op(&reversal, &[stored])?.remove(0) } else { stored })
}

/// The type of an array whose elements lie in the file as they would in memory.
pub(crate) fn native_type(header: &NpyHeader) -> Option<DType> {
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

/// Reads an array an element at a time.
fn converted(file: NpyFile<impl Read>, code: &TypeStr, shape: Shape) -> Result<Data> {
    Ok(match (code.type_char(), code.size_field()) {
        (TypeChar::Bool, _) => {
            let flags: Vec<u8> =
                file.data::<bool>()?.map(|flag| flag.map(u8::from)).collect::<Result<_, _>>()?;
            Data::from_bytes(TensorType::new(DType::Bool, shape), flags)?
        }
        (TypeChar::Int, 1) => elements::<i8>(file, shape)?,
        (TypeChar::Int, 2) => elements::<i16>(file, shape)?,
        (TypeChar::Int, 4) => elements::<i32>(file, shape)?,
        (TypeChar::Int, 8) => elements::<i64>(file, shape)?,
        (TypeChar::Uint, 1) => elements::<u8>(file, shape)?,
        (TypeChar::Uint, 2) => elements::<u16>(file, shape)?,
        (TypeChar::Uint, 4) => elements::<u32>(file, shape)?,
        (TypeChar::Uint, 8) => elements::<u64>(file, shape)?,
        (TypeChar::Float, 2) => elements::<f16>(file, shape)?,
        (TypeChar::Float, 4) => elements::<f32>(file, shape)?,
        (TypeChar::Float, 8) => elements::<f64>(file, shape)?,
        _ => bail!("its element type '{code}' is not a boolean, an integer or a real number"),
    })
}

/// The header's parser takes exponential time over nested brackets, which an array of numbers never has.
pub(crate) fn checked_start(reader: impl Read) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    reader.take(MAX_HEADER_BYTES as u64).read_to_end(&mut start)?;
    let (len, rest) = match start.strip_prefix(b"\x93NUMPY") {
        Some(&[1, _, low, high, ref rest @ ..]) => (u16::from_le_bytes([low, high]).into(), rest),
        Some(&[_, _, a, b, c, d, ref rest @ ..]) => (u32::from_le_bytes([a, b, c, d]), rest),
        _ => bail!("it does not begin as one does"),
    };
    let limit = MAX_HEADER_BYTES - (start.len() - rest.len());
    ensure!(len as usize <= limit, "its header has {len} bytes, and the limit is {limit}");
    let header = rest.get(..len as usize).context("its header is cut off")?;
    ensure!(
        header.iter().filter(|byte| b"([{".contains(byte)).count() <= 2,
        "it does not hold plain numbers"
    );
    Ok(start)
}

fn elements<T: Element + Deserialize>(file: NpyFile<impl Read>, shape: Shape) -> Result<Data> {
    Ok(Data::new(shape, file.data::<T>()?.collect::<Result<_, _>>().context("it is cut off or damaged")?)?)
}

/// Writes an `.npz` archive, which appears whole or not at all.
///
/// A name that would lead out of the folder that the archive is unpacked in is percent-encoded. It gives each such
/// name with its key.
pub fn write_npz<'a>(path: &Path, arrays: &'a [(String, Data)]) -> Result<Vec<(&'a str, String)>, Error> {
    let mut renamed = Vec::new();
    let mut write_archive = |file: &mut File| -> Result<()> {
        let mut archive = ZipWriter::new_stream(BufWriter::new(file));
        let mut taken: BTreeSet<_> = arrays.iter().map(|(name, _)| name.clone()).collect();
        for (name, value) in arrays {
            let is_large = value.bytes().len() > i32::MAX as usize;
            let options = SimpleFileOptions::default()
                .compression_method(CompressionMethod::Stored)
                .large_file(is_large);
            let mut key = key_of(name);
            if key != *name {
                while !taken.insert(key.clone()) {
                    key.push('_');
                }
                renamed.push((&**name, key.clone()));
            }
            ensure!(
                key.len() <= MAX_KEY_BYTES,
                "the name of output \"{name:.40}...\" has {} bytes, and an archive's limit is {MAX_KEY_BYTES}",
                key.len()
            );
            archive.start_file(format!("{key}.npy"), options)?;
            write(BufWriter::new(&mut archive), value).with_context(|| format!("output {name:?}"))?;
        }
        Ok(archive.finish()?.flush()?)
    };
    write_atomically(path, |file| {
        write_archive(file).map_err(|error| io::Error::other(format!("{error:#}")))
    })?;
    Ok(renamed)
}

fn write(writer: impl Write, value: &Data) -> Result<()> {
    fn list<T: Element, N: AutoSerialize>(
        writer: impl Write,
        value: &Data,
        convert: fn(T) -> N,
    ) -> Result<()> {
        let shape: Vec<_> = value.ty().shape.iter().map(|&len| len as u64).collect();
        let mut array = npyz::WriteOptions::new().default_dtype().shape(&shape).writer(writer).begin_nd()?;
        array.extend(
            value.values::<T>().context("it has another element type")?.iter().copied().map(convert),
        )?;
        Ok(array.finish()?)
    }
    match value.ty().dtype.storage() {
        DType::Bool => list(writer, value, |flag: u8| flag != 0),
        DType::I8 => list::<i8, _>(writer, value, |x| x),
        DType::I16 => list::<i16, _>(writer, value, |x| x),
        DType::I32 => list::<i32, _>(writer, value, |x| x),
        DType::I64 => list::<i64, _>(writer, value, |x| x),
        DType::U8 => list::<u8, _>(writer, value, |x| x),
        DType::U16 => list::<u16, _>(writer, value, |x| x),
        DType::U32 => list::<u32, _>(writer, value, |x| x),
        DType::U64 => list::<u64, _>(writer, value, |x| x),
        DType::F16 => list::<f16, _>(writer, value, |x| x),
        // NumPy has no such type, and this one holds it exactly.
        DType::BF16 => list(writer, value, bf16::to_f32),
        DType::F32 => list::<f32, _>(writer, value, |x| x),
        DType::F64 => list::<f64, _>(writer, value, |x| x),
        other => bail!("NumPy has no type for {other}"),
    }
}
