//! Has the checker replay a program's reads and writes, at the addresses that its kernels are given.

use checker::{Place, Selection, Step, Trace, ValueId};

use crate::arena::Arena;
use crate::calls::{Access, Calls, Tensor};
use crate::error::{Error, wrong_plan};

struct Replay<'a> {
    trace: Trace,
    arena: &'a Arena,
    /// What each piece holds by now.
    values: Vec<Option<ValueId>>,
}

impl Replay<'_> {
    fn new_value(&mut self, tensor: &Tensor, piece: usize, bytes: usize) -> ValueId {
        let size = tensor.ty.dtype.size();
        self.trace.value(Place::dense(self.arena.offsets[piece], size, &[bytes / size]))
    }

    /// The parts of some bytes of a tensor, where they would be if the first lay at this address. Each is held against its piece.
    fn parts(
        &mut self,
        tensor: &Tensor,
        wanted: &std::ops::Range<usize>,
        address: usize,
    ) -> Result<Vec<ValueId>, Error> {
        let size = tensor.ty.dtype.size();
        let part = |(piece, bytes): (usize, std::ops::Range<usize>)| {
            let (start, end) = (bytes.start.max(wanted.start), bytes.end.min(wanted.end));
            let whole = self.values[piece].ok_or_else(|| wrong_plan("a row is read before it is written"))?;
            let part = self.trace.value(Place::dense(
                address.wrapping_add(start - wanted.start),
                size,
                &[(end - start) / size],
            ));
            self.trace.view(part, whole, Selection::strided((start - bytes.start) / size, &[1]));
            Ok(part)
        };
        tensor.pieces_in(wanted).map(part).collect()
    }
}

pub(crate) fn check(all: &Calls, arena: &Arena) -> Result<(), Error> {
    let mut replay = Replay { trace: Trace::new(arena.bytes), arena, values: vec![None; all.piece_count] };
    for tensor in all.tensors.iter().filter(|tensor| tensor.lifetime.from_start) {
        for (piece, bytes) in tensor.pieces() {
            let value = replay.new_value(tensor, piece, bytes.len());
            replay.trace.given(value);
            replay.values[piece] = Some(value);
        }
        replay.parts(tensor, &(0..tensor.ty.byte_len()), arena.offset(tensor, 0))?;
    }
    for call in arena.order.iter().map(|&call| &all.calls[call]) {
        let (mut step, mut written) = (Step::new(), Vec::new());
        for (number, access) in call.operands.iter().enumerate() {
            let Access::Arena { tensor, first, bytes } = access else { continue };
            let (tensor, start) = (
                &all.tensors[*tensor],
                (arena.address(all, access) as usize).wrapping_sub(first - bytes.start),
            );
            if number >= call.writes {
                step = replay.parts(tensor, bytes, start)?.into_iter().fold(step, Step::read);
                continue;
            }
            for (piece, whole) in tensor.pieces_in(bytes) {
                // What an earlier call left in the piece may still count.
                let new = replay.new_value(tensor, piece, whole.len());
                step = match replay.values[piece].replace(new) {
                    Some(old) => step.overwrite(new, old),
                    None => step.write(new),
                };
            }
            written.push((tensor, bytes, start));
        }
        replay.trace.step(step);
        written
            .into_iter()
            .try_for_each(|(tensor, bytes, start)| replay.parts(tensor, bytes, start).map(drop))?;
    }
    for tensor in all.tensors.iter().filter(|tensor| tensor.lifetime.to_end) {
        let parts = replay.parts(tensor, &(0..tensor.ty.byte_len()), arena.offset(tensor, 0))?;
        parts.into_iter().for_each(|part| replay.trace.keep(part));
    }
    replay.trace.check().map_err(wrong_plan)
}
