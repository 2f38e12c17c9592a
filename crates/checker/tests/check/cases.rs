//! One plan for each fault, and plans too large to check by elements.

use checker::{Fault, Place, Selection, Step, Subject, Trace, ValueId};

fn trace_of<const N: usize>(arena: usize, places: [Place; N]) -> (Trace, [ValueId; N]) {
    let mut trace = Trace::new(arena);
    let ids = places.map(|place| trace.value(place));
    trace.given(ids[0]);
    (trace, ids)
}

fn fault(trace: &Trace) -> Option<Fault> {
    trace.check().err().map(|error| error.fault())
}

fn floats(offset: usize, count: usize) -> Place {
    Place::dense(offset, 4, &[count])
}

#[test]
fn bad_places_are_refused() {
    for (place, expected) in [
        (floats(36, 8), Some(Fault::OutsideArena)),
        (floats(usize::MAX - 3, 8), Some(Fault::OutsideArena)),
        (Place::strided(8, 4, &[4], &[-1]), Some(Fault::OutsideArena)),
        (Place::strided(0, usize::MAX, &[9, 9], &[isize::MIN, isize::MAX]), Some(Fault::OutsideArena)),
        (floats(2, 8), Some(Fault::Misaligned)),
        (Place::dense(0, 0, &[]), Some(Fault::Malformed)),
        (Place::strided(0, 4, &[2, 2], &[1]), Some(Fault::Malformed)),
        (Place::strided(0, 4, &[usize::MAX; 3], &[0; 3]), Some(Fault::Malformed)),
        (Place::strided(0, 4, &[2, 2], &[0, 1]), Some(Fault::RepeatsElement)),
        (Place::strided(0, 4, &[4, 3], &[2, 3]), Some(Fault::RepeatsElement)),
        (Place::strided(0, 4, &[3, 3], &[2, 3]), None),
        (Place::dense(1001, 4, &[usize::MAX, 0]), None),
    ] {
        assert_eq!(fault(&trace_of(64, [place.clone()]).0), expected, "{place:?}");
    }
}

#[test]
fn bad_steps_are_refused() {
    let transposed = Place::strided(0, 4, &[2, 2], &[1, 2]);
    let (start, [x, same, turned, apart]) =
        trace_of(64, [floats(0, 4), Place::dense(0, 4, &[2, 2]), transposed, floats(16, 4)]);
    for (step, expected) in [
        (Step::new().overwrite(same, x), None),
        (Step::new().read(x).write(same), Some(Fault::Overlaps(x.into()))),
        (Step::new().overwrite(turned, x), Some(Fault::NotInPlaceOf(x))),
        (Step::new().write(same).write(turned), Some(Fault::Overlaps(same.into()))),
        (Step::new().read(x).scratch(15..16), Some(Fault::Overlaps(x.into()))),
        (Step::new().write(apart).scratch(31..40), Some(Fault::Overlaps(apart.into()))),
        (Step::new().scratch(60..65), Some(Fault::OutsideArena)),
        (Step::new().read(apart), Some(Fault::NotMade)),
        (Step::new().write(x), Some(Fault::MadeTwice)),
    ] {
        let mut trace = start.clone();
        trace.step(step.clone());
        assert_eq!(fault(&trace), expected, "{step:?}");
    }
}

#[test]
fn an_error_names_both_steps() {
    let (mut trace, [x]) = trace_of(64, [floats(0, 4)]);
    trace.step(Step::new().scratch(12..20));
    trace.step(Step::new().read(x));
    let error = trace.check().unwrap_err();
    assert_eq!((error.step(), error.subject()), (Some(1), Subject::Value(x)));
    assert_eq!(
        error.describe(|_| "image".into(), |step| ["conv", "add"][step].into()),
        "at add, image is still needed, but conv wrote scratch over it"
    );
}

const SIDE: usize = 1 << 13;
const PIXELS: usize = SIDE * SIDE;

/// `channels` of a channels-last image with 12, from `first` on.
fn window(first: usize, channels: usize) -> Place {
    Place::strided(first, 1, &[channels, SIDE, SIDE], &[1, 12 * SIDE as isize, 12])
}

#[test]
fn a_join_of_channel_windows_needs_every_channel_once() {
    for (second, expected) in
        [((4, 8), None), ((4, 7), Some(Fault::NotCovered)), ((5, 7), Some(Fault::NotCovered))]
    {
        let (mut trace, [a, b, joined]) =
            trace_of(12 * PIXELS, [window(0, 4), window(second.0, second.1), window(0, 12)]);
        trace.step(Step::new().read(a).write(b));
        trace.join(joined, [(a, Selection::dense(0)), (b, Selection::dense(second.0 * PIXELS))]);
        trace.keep(joined);
        assert_eq!(fault(&trace), expected);
    }
}

#[test]
fn a_view_of_a_permuted_source_is_right_only_if_its_strides_are() {
    let side = SIDE as isize;
    let every_other = Selection::strided(1, &[side * side, 2 * side, 2]);
    for (view, selection, right) in [
        (Place::strided(0, 1, &[3, 4, PIXELS], &[4, 1, 12]), Selection::dense(0), true),
        (Place::strided(0, 1, &[PIXELS, 12], &[12, 1]), Selection::strided(0, &[1, side * side]), true),
        (Place::strided(12, 1, &[12, SIDE / 2, SIDE / 2], &[1, 24 * side, 24]), every_other, true),
        (Place::dense(0, 1, &[12, PIXELS]), Selection::dense(0), false),
        // All but the last column lie within a channel.
        (Place::strided(12, 1, &[2, PIXELS / 2], &[6 * side * side, 12]), Selection::dense(1), false),
    ] {
        let (mut trace, [source, view]) = trace_of(13 * PIXELS, [window(0, 12), view]);
        trace.view(view, source, selection);
        assert_eq!(fault(&trace), (!right).then_some(Fault::MisplacedIn(source)));
    }
}

#[test]
fn values_with_different_pitches_interleave() {
    for (offset, overlaps) in [(4, false), (8, true)] {
        let places = [Place::strided(0, 4, &[PIXELS], &[6]), Place::strided(offset, 4, &[PIXELS], &[4])];
        let (mut trace, [a, b]) = trace_of(24 * PIXELS, places);
        trace.step(Step::new().read(a).write(b));
        assert_eq!(fault(&trace), overlaps.then_some(Fault::Overlaps(a.into())));
    }
}

#[test]
fn selections_follow_the_definitions_of_their_views() {
    let whole = [4, 1, 6];
    assert_eq!(Selection::transpose(&whole, &[2, 0, 1]), Some(Selection::strided(0, &[1, 6, 6])));
    assert_eq!(Selection::transpose(&whole, &[2, 0, 0]), None);
    let slice = |last_axis| Selection::slice(&whole, [(3, -2, 2), (0, 1, 1), last_axis]);
    assert_eq!(slice((1, 2, 3)), Some(Selection::strided(19, &[-12, 0, 2])));
    // Index 7 of the last axis would be an element of the next row.
    assert_eq!(slice((1, 2, 4)), None);
    assert_eq!(Selection::broadcast(&whole, &[2, 4, 5, 6]), Some(Selection::strided(0, &[0, 6, 0, 1])));
    assert_eq!(Selection::broadcast(&whole, &[8, 1, 6]), None);
}

#[test]
fn places_are_compared_by_their_elements_or_their_order() {
    let window = Place::strided(8, 4, &[3, 4], &[10, 1]);
    let compare = |place: Place| (place.has_elements_of(&window), place.has_order_of(&window));
    assert_eq!(compare(Place::strided(8, 4, &[3, 1, 2, 2], &[10, 0, 2, 1])), (true, true));
    assert_eq!(compare(Place::strided(20, 4, &[4, 5, 3], &[-1, 0, 10])), (true, false));
    assert_eq!(compare(Place::strided(8, 4, &[3, 4], &[9, 1])), (false, false));
    assert_eq!(compare(Place::strided(12, 4, &[3, 4], &[10, 1])), (false, false));
    assert_eq!(compare(Place::strided(8, 4, &[2, 4], &[10, 1])), (false, false));
}

#[test]
fn borrowed_values_may_overlap_but_are_still_protected() {
    let mut trace = Trace::new(64);
    let [whole, half, result] =
        [(0, 8), (16, 4), (28, 2)].map(|(offset, len)| trace.value(Place::dense(offset, 4, &[len])));
    [whole, half].into_iter().for_each(|value| trace.borrowed(value));
    trace.keep(half);
    assert_eq!(trace.check(), Ok(()));
    trace.step(Step::new().write(result));
    assert!(matches!(trace.check().unwrap_err().fault(), Fault::Overwritten { .. }));
}
