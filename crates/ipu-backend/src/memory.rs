//! Giving every share of every variable an address on its tile.

use std::cmp::Reverse;
use std::ops::Range;

use memplan::pack::{self, Buffer};
use topocons::{LiveBytes, LiveRange};

use crate::{Contents, Culprit, Error, Overflow, Peak, Place, Program, Step, TileUse, Variable};

const ALIGNMENT: usize = 8;
/// The allowance for code: this part of a tile for codelets and stacks, and so much for each distinct step of its IPU.
const FIXED_CODE_SHARE: usize = 32;
const STEP_CODE_BYTES: usize = 64;
/// What packing may spend on a tile that its first attempt leaves too full.
const SEARCH_WORK: u64 = 5_000_000;

/// When a variable is live. Program points are the steps of one tick.
struct Liveness {
    /// It is a weight or a stash.
    persists: bool,
    /// A function's variables have a segment for each call.
    range: LiveRange,
}

impl Liveness {
    /// A variable that is live-in comes from an earlier tick, so it needs its memory throughout too.
    fn is_permanent(&self) -> bool {
        self.persists || self.range.is_live_in()
    }

    /// What the packer is to place, unless the variable is permanent.
    fn buffer(&self, bytes: usize) -> Option<Buffer> {
        let times = |points: Range<usize>| points.start as i64..points.end as i64;
        let whole = Buffer::new(times(self.range.span().filter(|_| !self.is_permanent())?), bytes as u64);
        let holes = self.range.segments().windows(2).map(|pair| times(pair[0].end..pair[1].start));
        Some(holes.filter(|hole| !hole.is_empty()).fold(whole.aligned(ALIGNMENT as u64), Buffer::with_gap))
    }
}

impl Program {
    /// Packs each tile, and refuses the program if one overflows.
    pub(crate) fn allocate(&mut self) -> Result<(), Error> {
        let mut timeline = Vec::new();
        self.stages.iter().for_each(|stage| self.unroll(&stage.body, true, &mut timeline));
        timeline.extend(self.stages.iter().filter_map(|stage| stage.handover).chain(self.update_steps()));
        let stays = |variable: &Variable| matches!(variable.contents, Contents::Weight(..) | Contents::Stash);
        let life = |variable| Liveness { persists: stays(variable), range: LiveRange::default() };
        let mut liveness: Vec<_> = self.variables.iter().map(life).collect();
        (0..)
            .zip(&timeline)
            .for_each(|(now, &step)| self.record_accesses(&self.steps[step], now, &mut liveness));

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
            let mut used = self.pack(places, &liveness, room, 0)?;
            // Once one tile overflows, the others are only measured.
            if fits && used.data_bytes > room {
                used = self.pack(places, &liveness, room, SEARCH_WORK)?;
            }
            fits &= used.data_bytes + code_bytes <= machine.tile_bytes;
            self.tiles.push(TileUse { code_bytes, ..used });
        }

        let needed = |used: &TileUse| used.data_bytes + used.code_bytes;
        let tile = (0..self.tiles.len()).min_by_key(|&tile| Reverse(needed(&self.tiles[tile]))).unwrap_or(0);
        self.peak = self.peak_of(tile, &residents[tile], &liveness, &timeline);
        if fits {
            return Ok(());
        }
        let overflowing =
            (0..self.tiles.len()).filter(|&tile| needed(&self.tiles[tile]) > machine.tile_bytes);
        let peaks = overflowing.map(|tile| self.peak_of(tile, &residents[tile], &liveness, &timeline));
        Err(Box::new(Overflow {
            peak: self.peak.clone(),
            needed_bytes: needed(&self.tiles[tile]),
            tile_bytes: machine.tile_bytes,
            is_one_vertex: false,
            ipus: self.options.ipus,
            tiles: self.tiles.clone(),
            culprits: Culprit::among(peaks),
        })
        .into())
    }

    /// Lays what is permanent end to end, and packs the rest above it.
    fn pack(
        &mut self,
        places: &[Place],
        liveness: &[Liveness],
        room: usize,
        work: u64,
    ) -> Result<TileUse, Error> {
        let (mut used, mut temporaries, mut buffers) = (TileUse::default(), Vec::new(), Vec::new());
        for &place in places {
            let variable = &mut self.variables[place.variable as usize];
            let share = &mut variable.shares[place.share as usize];
            let bytes = share.bytes.next_multiple_of(ALIGNMENT);
            if let Some(buffer) = liveness[place.variable as usize].buffer(bytes) {
                temporaries.push(place);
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
        for (place, &offset) in temporaries.iter().zip(packing.offsets()) {
            self.variables[place.variable as usize].shares[place.share as usize].address =
                used.data_bytes + offset as usize;
        }
        let [data_bytes, live_bytes] =
            [packing.height(), packing.lower_bound()].map(|bytes| used.data_bytes + bytes as usize);
        Ok(TileUse { data_bytes, live_bytes, ..used })
    }

    fn peak_of(&self, tile: usize, places: &[Place], liveness: &[Liveness], timeline: &[usize]) -> Peak {
        let life = |place: &Place| &liveness[place.variable as usize];
        let temporaries = places.iter().filter(|place| !life(place).is_permanent());
        let segments = temporaries.flat_map(|place| {
            life(place).range.segments().iter().map(|points| (points.clone(), self.share(*place).bytes))
        });
        let (now, _) = LiveBytes::new(timeline.len(), segments).peak();
        let is_alive = |place: &&Place| life(place).is_permanent() || life(place).range.contains(now);
        let named =
            |&place: &Place| (self.variables[place.variable as usize].name.clone(), self.share(place).bytes);
        let step = timeline.get(now).map_or("the start".into(), |&step| self.steps[step].describe());
        let TileUse { weight_bytes, code_bytes, .. } = self.tiles[tile];
        let variables = places.iter().filter(is_alive).map(named).collect();
        Peak { weight_bytes, code_bytes, ..Peak::new(&self.options.machine, tile, step, variables) }
    }

    fn record_accesses(&self, step: &Step, now: usize, liveness: &mut [Liveness]) {
        let life = |place: &Place| place.variable as usize;
        step.fills.iter().for_each(|&variable| liveness[variable].range.add_def(now));
        for message in &step.messages {
            message.blocks.iter().for_each(|block| liveness[life(&block.place)].range.add_use(now));
            message.places().iter().for_each(|place| liveness[life(place)].range.add_def(now));
        }
        for vertex in &step.vertices {
            vertex.inputs.iter().flatten().for_each(|block| liveness[life(&block.place)].range.add_use(now));
            if self.codelets[vertex.codelet as usize].updates_output() {
                liveness[life(&vertex.outputs[0])].range.add_use(now);
            }
            vertex.outputs.iter().for_each(|place| liveness[life(place)].range.add_def(now));
        }
    }
}
