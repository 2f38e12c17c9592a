//! Giving every share of every variable an address on its tile.

use std::cmp::Reverse;
use std::ops::Range;

use memplan::pack::{self, Buffer};

use crate::{Contents, Error, Machine, Overflow, Place, Program, Step, Variable};

const ALIGNMENT: usize = 8;
/// The allowance for code: this part of a tile for codelets and stacks, and so much for each distinct step of its IPU.
const FIXED_CODE_SHARE: usize = 32;
const STEP_CODE_BYTES: usize = 64;
/// What packing may spend on a tile that its first attempt leaves too full.
const SEARCH_WORK: u64 = 5_000_000;

/// The memory that a program needs on one tile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TileUse {
    /// Its variables as they are packed, weights and exchange buffers included. They start at address zero.
    pub data_bytes: usize,
    /// The weights among them that stay on the tile.
    pub weight_bytes: usize,
    /// The most that is alive at one step. The data exceeds it only by the gaps between variables.
    pub live_bytes: usize,
    /// The allowance for code.
    pub code_bytes: usize,
}

/// The fullest tile, at the step where most is alive on it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Peak {
    /// The IPU.
    pub ipu: usize,
    /// The tile, counted on that IPU.
    pub tile: usize,
    /// The step, for people.
    pub step: String,
    /// The weights that stay on the tile.
    pub weight_bytes: usize,
    /// Its allowance for code.
    pub code_bytes: usize,
    /// The name and bytes of everything that is alive there, the largest first.
    pub variables: Vec<(String, usize)>,
}

impl Peak {
    pub(crate) fn new(
        machine: &Machine,
        tile: usize,
        step: String,
        mut variables: Vec<(String, usize)>,
    ) -> Self {
        variables.sort_by_key(|&(_, bytes)| Reverse(bytes));
        Self { ipu: tile / machine.tiles, tile: tile % machine.tiles, step, variables, ..Self::default() }
    }
}

/// When a variable holds something that will be read. Time counts the steps of one tick.
#[derive(Clone, Debug, Default)]
struct Life {
    /// It is read before it is written, so it comes from an earlier tick, or is a weight.
    is_permanent: bool,
    /// One for each write: a function's variables have one for each call.
    spans: Vec<Range<i64>>,
}

impl Life {
    fn read(&mut self, now: i64) {
        match self.spans.last_mut() {
            Some(span) => span.end = now + 1,
            None => self.is_permanent = true,
        }
    }

    fn write(&mut self, now: i64) {
        if self.spans.last().is_none_or(|span| span.end <= now) {
            self.spans.push(now..now + 1);
        }
    }

    fn buffer(&self, bytes: usize) -> Option<Buffer> {
        let whole = self.spans.first().filter(|_| !self.is_permanent)?.start..self.spans.last()?.end;
        let gaps = self.spans.windows(2).map(|pair| pair[0].end..pair[1].start).filter(|gap| !gap.is_empty());
        Some(gaps.fold(Buffer::new(whole, bytes as u64).aligned(ALIGNMENT as u64), Buffer::with_gap))
    }
}

impl Program {
    /// Packs each tile, and refuses the program if one overflows.
    pub(crate) fn allocate(&mut self) -> Result<(), Error> {
        let bodies = (0..self.stages.len()).flat_map(|stage| self.steps_of(stage));
        let timeline: Vec<_> = bodies
            .chain(self.stages.iter().filter_map(|stage| stage.handover))
            .chain(self.update_steps())
            .collect();
        let stays = |variable: &Variable| matches!(variable.contents, Contents::Weight(..) | Contents::Stash);
        let life = |variable| Life { is_permanent: stays(variable), spans: Vec::new() };
        let mut lives: Vec<_> = self.variables.iter().map(life).collect();
        (0..).zip(&timeline).for_each(|(now, &step)| note_uses(&self.steps[step], now, &mut lives));

        let machine = self.options.machine.clone();
        let mut residents = vec![Vec::new(); self.options.ipus * machine.tiles];
        for (variable, held) in (0..).zip(&self.variables) {
            (0..)
                .zip(&held.shares)
                .for_each(|(share, at)| residents[at.tile as usize].push(Place { variable, share }));
        }
        let mut code = vec![machine.tile_bytes / FIXED_CODE_SHARE; self.options.ipus];
        self.steps.iter().for_each(|step| code[step.ipu] += STEP_CODE_BYTES);

        let mut fits = true;
        for (tile, places) in residents.iter().enumerate() {
            let code_bytes = code[tile / machine.tiles];
            let room = machine.tile_bytes.saturating_sub(code_bytes);
            let mut used = self.pack(places, &lives, room, 0)?;
            // Once a tile is beyond help, the others need only be measured.
            if fits && used.data_bytes > room {
                used = self.pack(places, &lives, room, SEARCH_WORK)?;
            }
            fits &= used.data_bytes + code_bytes <= machine.tile_bytes;
            self.tiles.push(TileUse { code_bytes, ..used });
        }

        let needed = |used: &TileUse| used.data_bytes + used.code_bytes;
        let tile = (0..self.tiles.len()).min_by_key(|&tile| Reverse(needed(&self.tiles[tile]))).unwrap_or(0);
        self.peak = self.peak_of(tile, &residents[tile], &lives, &timeline);
        if fits {
            return Ok(());
        }
        let (peak, needed_bytes) = (self.peak.clone(), needed(&self.tiles[tile]));
        Err(Box::new(Overflow { peak, needed_bytes, tile_bytes: machine.tile_bytes, is_one_vertex: false })
            .into())
    }

    /// Lays what is permanent end to end, and packs the rest above it.
    fn pack(&mut self, places: &[Place], lives: &[Life], room: usize, work: u64) -> Result<TileUse, Error> {
        let (mut used, mut passing, mut buffers) = (TileUse::default(), Vec::new(), Vec::new());
        for &place in places {
            let variable = &mut self.variables[place.variable as usize];
            let share = &mut variable.shares[place.share as usize];
            let bytes = share.bytes.next_multiple_of(ALIGNMENT);
            if let Some(buffer) = lives[place.variable as usize].buffer(bytes) {
                passing.push(place);
                buffers.push(buffer);
            } else {
                share.address = used.data_bytes;
                used.data_bytes += bytes;
                used.weight_bytes +=
                    if matches!(variable.contents, Contents::Weight(..)) { bytes } else { 0 };
            }
        }
        let options =
            pack::Options::default().capacity(room.saturating_sub(used.data_bytes) as u64).work_limit(work);
        let packing = pack::pack(&buffers, &options)?;
        for (place, &offset) in passing.iter().zip(packing.offsets()) {
            self.variables[place.variable as usize].shares[place.share as usize].address =
                used.data_bytes + offset as usize;
        }
        let [data_bytes, live_bytes] =
            [packing.height(), packing.lower_bound()].map(|bytes| used.data_bytes + bytes as usize);
        Ok(TileUse { data_bytes, live_bytes, ..used })
    }

    fn peak_of(&self, tile: usize, places: &[Place], lives: &[Life], timeline: &[usize]) -> Peak {
        let life = |place: &Place| &lives[place.variable as usize];
        let mut live = vec![0; timeline.len()];
        for place in places.iter().filter(|place| !life(place).is_permanent) {
            life(place)
                .spans
                .iter()
                .cloned()
                .flatten()
                .for_each(|now| live[now as usize] += self.share(*place).bytes);
        }
        let now = (0..live.len()).min_by_key(|&now| Reverse(live[now]));
        let is_alive = |place: &&Place| {
            life(place).is_permanent
                || now.is_some_and(|now| life(place).spans.iter().any(|span| span.contains(&(now as i64))))
        };
        let named =
            |&place: &Place| (self.variables[place.variable as usize].name.clone(), self.share(place).bytes);
        let step = now.map_or("the start".into(), |now| self.steps[timeline[now]].describe());
        let TileUse { weight_bytes, code_bytes, .. } = self.tiles[tile];
        let variables = places.iter().filter(is_alive).map(named).collect();
        Peak { weight_bytes, code_bytes, ..Peak::new(&self.options.machine, tile, step, variables) }
    }
}

fn note_uses(step: &Step, now: i64, lives: &mut [Life]) {
    let life = |place: &Place| place.variable as usize;
    step.fills.iter().for_each(|&variable| lives[variable].write(now));
    for message in &step.messages {
        message.blocks.iter().for_each(|block| lives[life(&block.place)].read(now));
        message.places().iter().for_each(|place| lives[life(place)].write(now));
    }
    for vertex in &step.vertices {
        vertex.inputs.iter().flatten().for_each(|block| lives[life(&block.place)].read(now));
        vertex.outputs.iter().for_each(|place| lives[life(place)].write(now));
    }
}
