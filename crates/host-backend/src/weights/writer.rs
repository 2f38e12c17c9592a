//! Writing weights to a saved program, one at a time and each once.

use std::io::Write;

use ir_core::Data;
use kernels::ThreadPool;
use runtime::file::FileWriter;
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::Xxh3;

use super::source::{SLAB_ELEMENTS, SegmentSource};
use crate::Error;

/// Remembers the weights that a file has, so that all the programs in it share them.
#[derive(Debug, Default)]
pub struct WeightWriter {
    /// The offset of each run of bytes, by its length and its hash.
    written: FxHashMap<(usize, u128), usize>,
}

/// Segments that are read as they lie in one constant, and overlap there.
struct Overlap {
    /// Their elements, each once.
    parts: Vec<Data>,
    start: usize,
    end: usize,
}

fn address(data: &Data) -> usize {
    data.bytes().as_ptr().addr()
}

/// The overlaps among some segments, and the number of each segment's, unless it must be gathered or packed.
fn overlaps(sources: &[SegmentSource]) -> (Vec<Overlap>, Vec<Option<usize>>) {
    let is_plain = |source: &SegmentSource| source.format.is_none() && source.views.is_empty();
    let mut plain: Vec<_> = sources.iter().enumerate().filter(|(_, source)| is_plain(source)).collect();
    plain.sort_by_key(|(_, source)| (source.data.ty().dtype, address(&source.data)));
    let (mut all, mut numbers) = (Vec::<Overlap>::new(), vec![None; sources.len()]);
    for (segment, SegmentSource { data, .. }) in plain {
        let (start, end, dtype) = (address(data), address(data) + data.bytes().len(), data.ty().dtype);
        let continues = |last: &&mut Overlap| {
            last.parts[0].ty().dtype == dtype
                && start < last.end
                && (start - last.start).is_multiple_of(dtype.size())
        };
        match all.last_mut().filter(continues) {
            Some(last) => {
                last.parts
                    .extend(data.flat_slice((last.end - start) / dtype.size()..(end - start) / dtype.size()));
                last.end = last.end.max(end);
            }
            None => all.push(Overlap { parts: vec![data.clone()], start, end }),
        }
        numbers[segment] = Some(all.len() - 1);
    }
    (all, numbers)
}

/// Shows the bytes of some values a slab at a time, and leaves none of their files' pages resident.
fn visit(parts: &[Data], visit: &mut dyn FnMut(&[u8]) -> std::io::Result<()>) -> Result<(), Error> {
    for part in parts {
        let count = part.ty().shape.element_count();
        for slab in (0..count)
            .step_by(SLAB_ELEMENTS)
            .filter_map(|start| part.flat_slice(start..count.min(start + SLAB_ELEMENTS)))
        {
            visit(slab.bytes()).map_err(Error::Write)?;
            slab.evict();
        }
    }
    Ok(())
}

impl WeightWriter {
    /// The size of the weights that it has written.
    pub fn bytes(&self) -> usize {
        self.written.keys().map(|(len, _)| len).sum()
    }

    /// Gives the offset of each segment. They go in the order that a run reads them.
    pub(crate) fn write(
        &mut self,
        sources: &[SegmentSource],
        file: &mut FileWriter<&mut dyn Write>,
        pool: &ThreadPool,
    ) -> Result<Vec<usize>, Error> {
        let (overlaps, numbers) = overlaps(sources);
        let mut starts = vec![None; overlaps.len()];
        let place = |(source, number): (&SegmentSource, Option<usize>)| {
            let Some(number) = number else { return self.place(&[made(source, pool)?], file) };
            let start = starts[number].map_or_else(|| self.place(&overlaps[number].parts, file), Ok)?;
            starts[number] = Some(start);
            Ok(start + address(&source.data) - overlaps[number].start)
        };
        sources.iter().zip(numbers).map(place).collect()
    }

    fn place(&mut self, parts: &[Data], file: &mut FileWriter<&mut dyn Write>) -> Result<usize, Error> {
        let mut hasher = Xxh3::new();
        visit(parts, &mut |bytes| hasher.write_all(bytes))?;
        let key = (parts.iter().map(|part| part.bytes().len()).sum(), hasher.digest128());
        if let Some(&offset) = self.written.get(&key) {
            return Ok(offset);
        }
        let offset = file.align().map_err(Error::Write)?;
        visit(parts, &mut |bytes| file.write_all(bytes))?;
        self.written.insert(key, offset);
        Ok(offset)
    }
}

/// A segment that is gathered or packed.
fn made(source: &SegmentSource, pool: &ThreadPool) -> Result<Data, Error> {
    let (elements, mut outcome) = (source.gathered()?, Ok(()));
    let made = match &source.format {
        Some(format) => {
            let ty = ir_core::TensorType::new(ir_core::DType::U8, [format.bytes()]);
            Data::build(ty, |packed| outcome = format.pack(pool, elements.bytes(), packed))?
        }
        None => elements,
    };
    source.data.evict();
    Ok(outcome.map(|()| made)?)
}
