//! A data set in an `.npz` archive, read a batch at a time.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use ir_core::{Shape, TensorType};
use mapping::FileWatch;
use npyz::{NpyHeader, Order};
use zip::{CompressionMethod, ZipArchive};

use super::dataset::{Column, DataFile, Dataset, Store};

use crate::{Error, npz};

impl Dataset {
    /// Opens the arrays of these names: those of the inputs, and any [labels](crate::Batch::LABELS). It also gives the names of the archive's other arrays.
    ///
    /// Each is read through once, which compares its checksum. One that is stored uncompressed then stays in the file,
    /// and can be of any size. `limit` is the most bytes of any other, which is unpacked into memory.
    pub fn open_npz(path: &Path, arrays: &[&str], limit: usize) -> Result<(Self, Vec<String>), Error> {
        let (columns, unused) = open_all(path, arrays, limit).map_err(npz::public_error)?;
        Ok((Self::of_columns(columns)?, unused))
    }
}

fn open_all(path: &Path, needed: &[&str], limit: usize) -> Result<(Vec<Column>, Vec<String>)> {
    let unreadable =
        || format!("cannot read {} as an .npz archive, which numpy.savez writes", path.display());
    let list = || -> Result<_> {
        let file = File::open(path)?;
        let source =
            Arc::new(DataFile { watch: FileWatch::new(path, &file)?, file: file.try_clone()?.into() });
        let mut archive = ZipArchive::new(BufReader::new(file))?;
        let archive_len = archive.len();
        let name = |index| Ok(npz::name_of(&archive.by_index_raw(index)?.name()?));
        let names = (0..archive_len).map(name).collect::<Result<Vec<_>>>()?;
        Ok((source, archive, names))
    };
    let (source, mut archive, names) = list().with_context(unreadable)?;
    let is_for = |key: &str, input: &str| key == input || key == npz::key_of(input);
    let indices = needed.iter().map(|needed| names.iter().position(|name| is_for(name, needed)));
    let indices = indices.collect::<Option<Vec<_>>>();
    let indices =
        indices.with_context(|| format!("the data must have the arrays {needed:?}, but has {names:?}"))?;
    let unused =
        names.iter().filter(|name| !needed.iter().any(|needed| is_for(name, needed))).cloned().collect();
    let column = |(index, name): (usize, &&str)| {
        let name = name.to_string();
        let (ty, store) =
            open(&source, &mut archive, index, limit).with_context(|| format!("array {name:?}"))?;
        Ok(Column { name, ty, store })
    };
    let columns = indices.into_iter().zip(needed).map(column).collect::<Result<_>>();
    source.watch.check()?;
    Ok((columns.with_context(unreadable)?, unused))
}

fn open(
    source: &Arc<DataFile>,
    archive: &mut ZipArchive<BufReader<File>>,
    index: usize,
    limit: usize,
) -> Result<(TensorType, Store)> {
    npz::checked_start(archive.by_index(index)?)?;
    let mut entry = archive.by_index(index)?;
    let header = NpyHeader::from_reader(&mut entry)?;
    let shape = header.shape().iter().map(|&len| usize::try_from(len)).collect::<Result<Shape, _>>()?;
    let is_raw = entry.compression() == CompressionMethod::Stored && header.order() == Order::C;
    if let (true, Some(dtype), Some(start)) = (is_raw, npz::native_type(&header), entry.data_start()) {
        let (ty, size) = (TensorType::new(dtype, shape), entry.size());
        ty.check()?;
        let bytes = io::copy(&mut BufReader::with_capacity(1 << 18, entry), &mut io::sink())?;
        ensure!(bytes == ty.byte_len() as u64, "it is cut off or damaged");
        return Ok((ty, Store::File(Arc::clone(source), start + size - bytes)));
    }
    drop(entry);
    let value = npz::read(BufReader::new(archive.by_index(index)?), limit)?;
    Ok((value.ty().clone(), Store::Memory(value)))
}
