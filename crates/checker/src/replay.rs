//! The rules of a trace, applied event by event.
//!
//! No contents are tracked. Each value has a time at which its bytes held it, and it is intact
//! for as long as no later write touches them. A view has the time of its source.

use alloc::vec::Vec;

use crate::footprint::Footprint;
use crate::layout::Layout;
use crate::limits::LARGEST;
use crate::trace::Event;
use crate::write_log::{Time, WriteLog};
use crate::{CheckError, Fault, Selection, Step, Subject, Trace, ValueId};

type Checked<T = ()> = Result<T, CheckError>;

fn about(subject: impl Into<Subject>) -> impl FnOnce(Fault) -> CheckError {
    move |fault| CheckError::new(subject, fault)
}

fn ensure(holds: bool, subject: impl Into<Subject>, fault: Fault) -> Checked {
    if holds { Ok(()) } else { Err(CheckError::new(subject, fault)) }
}

struct Value {
    layout: Layout,
    footprint: Option<Footprint>,
    made: Option<Time>,
}

struct Replay<'a> {
    trace: &'a Trace,
    values: Vec<Value>,
    /// Each write with its step. Given values count as step 0's, but can overwrite nothing.
    writes: WriteLog<(usize, Subject)>,
    step: usize,
}

impl Trace {
    /// Replays the trace.
    ///
    /// # Errors
    /// The first fault found.
    pub fn check(&self) -> Result<(), CheckError> {
        replay(self)
    }
}

fn replay(trace: &Trace) -> Checked {
    let values = trace.values().map(|(id, place)| {
        let layout = Layout::of_place(place, trace.arena_bytes).map_err(about(id))?;
        Ok(Value { footprint: Footprint::of(&layout), layout, made: None })
    });
    let mut replay =
        Replay { trace, values: values.collect::<Checked<_>>()?, writes: WriteLog::new(), step: 0 };
    trace.borrowed.iter().try_for_each(|&value| replay.make(value, Time::START))?;
    replay.write_all(&trace.given)?;
    for event in &trace.events {
        match event {
            Event::Step(step) => {
                replay.run(step).map_err(|error| CheckError { step: Some(replay.step), ..error })?;
                replay.step += 1;
            }
            Event::View { view, source, selection } => replay.view(*view, *source, selection)?,
            Event::Join { joined, parts } => replay.join(*joined, parts)?,
        }
    }
    trace.kept.iter().try_for_each(|&value| replay.read(value))
}

impl Replay<'_> {
    fn value(&self, id: ValueId) -> Checked<&Value> {
        self.values.get(id.index()).ok_or(CheckError::new(id, Fault::NotMade))
    }

    fn made(&self, id: ValueId) -> Checked<Time> {
        self.value(id)?.made.ok_or(CheckError::new(id, Fault::NotMade))
    }

    fn make(&mut self, id: ValueId, time: Time) -> Checked {
        ensure(self.value(id)?.made.is_none(), id, Fault::MadeTwice)?;
        self.values[id.index()].made = Some(time);
        Ok(())
    }

    fn read(&self, id: ValueId) -> Checked {
        let made = self.made(id)?;
        let Some(footprint) = &self.value(id)?.footprint else { return Ok(()) };
        match self.writes.writer_since(made, footprint).map_err(about(id))? {
            Some((step, by)) => Err(CheckError::new(id, Fault::Overwritten { step, by })),
            None => Ok(()),
        }
    }

    /// Records a write, which must not meet any other since `together`.
    fn write(&mut self, subject: Subject, footprint: Option<Footprint>, together: Time) -> Checked {
        let Some(footprint) = footprint else { return Ok(()) };
        if let Some((_, other)) = self.writes.writer_since(together, &footprint).map_err(about(subject))? {
            return Err(CheckError::new(subject, Fault::Overlaps(other)));
        }
        self.writes.record(footprint, (self.step, subject));
        Ok(())
    }

    /// Makes values at the same time as each other.
    fn write_all(&mut self, ids: &[ValueId]) -> Checked {
        let together = self.writes.now();
        for &id in ids {
            let value = self.value(id)?;
            ensure(value.made.is_none(), id, Fault::MadeTwice)?;
            ensure(!value.layout.repeats_an_element().map_err(about(id))?, id, Fault::RepeatsElement)?;
            self.write(id.into(), value.footprint.clone(), together)?;
            self.make(id, self.writes.now())?;
        }
        Ok(())
    }

    fn run(&mut self, step: &Step) -> Checked {
        step.reads.iter().try_for_each(|&id| self.read(id))?;
        for &(write, read) in &step.in_place {
            let same = self.value(write)?.layout.coalesced() == self.value(read)?.layout.coalesced();
            ensure(same, write, Fault::NotInPlaceOf(read))?;
        }
        let start = self.writes.now();
        self.write_all(&step.writes)?;
        for bytes in &step.scratch {
            ensure(bytes.start <= bytes.end, Subject::Scratch, Fault::Malformed)?;
            if !bytes.is_empty() {
                let inside = bytes.end <= self.trace.arena_bytes && bytes.end as u64 <= LARGEST as u64;
                ensure(inside, Subject::Scratch, Fault::OutsideArena)?;
                self.write(
                    Subject::Scratch,
                    Footprint::contiguous(bytes.start as i64..bytes.end as i64),
                    start,
                )?;
            }
        }
        // A read that is overwritten in place has the bytes of one write, which no other one meets.
        for &id in step.reads.iter().filter(|&&id| step.in_place.iter().all(|&(_, read)| read != id)) {
            if let Some(footprint) = &self.value(id)?.footprint
                && let Some((_, writer)) = self.writes.writer_since(start, footprint).map_err(about(id))?
            {
                return Err(CheckError::new(writer, Fault::Overlaps(id.into())));
            }
        }
        Ok(())
    }

    /// Checks that `part` lies where the elements that it selects of `whole` do, and gives their indices.
    fn select(&self, part: ValueId, whole: ValueId, selection: &Selection) -> Checked<Layout> {
        let (part_layout, whole_layout) = (&self.value(part)?.layout, &self.value(whole)?.layout);
        let indices = Layout::of_selection(selection, &self.trace.places[part.index()].dims, whole_layout)
            .map_err(|fault| if fault == Fault::OutsideArena { Fault::SelectsOutside(whole) } else { fault })
            .map_err(about(part))?;
        let placed = part_layout.is_selection_of(whole_layout, &indices).map_err(about(part))?;
        ensure(placed, part, Fault::MisplacedIn(whole))?;
        Ok(indices)
    }

    fn view(&mut self, view: ValueId, source: ValueId, selection: &Selection) -> Checked {
        let made = self.made(source)?;
        self.select(view, source, selection)?;
        self.make(view, made)
    }

    fn join(&mut self, joined: ValueId, parts: &[(ValueId, Selection)]) -> Checked {
        let mut missing = self.value(joined)?.layout.count();
        let mut selected = WriteLog::new();
        for (part, selection) in parts {
            self.read(*part)?;
            let indices = self.select(*part, joined, selection)?;
            let Some(footprint) = Footprint::of(&indices) else { continue };
            let twice = indices.repeats_an_element().map_err(about(*part))?
                || selected.writer_since(Time::START, &footprint).map_err(about(*part))?.is_some();
            ensure(!twice, joined, Fault::NotCovered)?;
            selected.record(footprint, ());
            missing -= indices.count();
        }
        ensure(missing == 0, joined, Fault::NotCovered)?;
        self.make(joined, self.writes.now())
    }
}
