//! Worked examples, known pitfalls, huge shapes and bad input.

use ir_core::{AxisSlice, Permutation, Shape};
use regions::{Access, Accesses, Error, IndexBox, Reads, Region, RegionMap, Stripe};

type Outcome = Result<(), Error>;

const SIDE: usize = 1 << 20;

fn window(axis: usize, stride: usize, size: usize, padding: usize) -> Reads {
    Reads::Window { axis, stride, dilation: 1, size, padding }
}

/// A perfect shuffle of `rows * columns` elements. Two of them seldom fuse.
fn shuffle(rows: usize, columns: usize) -> Result<RegionMap, Error> {
    let transpose = RegionMap::transpose([rows, columns], &Permutation::reversal(2))?;
    transpose.then(&RegionMap::reshape([columns, rows], [rows, columns])?)
}

#[test]
fn empty_regions_are_equal_whatever_their_bounds() -> Outcome {
    assert_eq!(Region::from_box([4, 4], &[1..1, 0..4])?, Region::from_box([4, 4], &[0..3, 4..4])?);
    assert_eq!(Region::full([4, 0]), Region::empty([4, 0]));
    assert_eq!(Region::empty([4]).into_approximate(), Region::empty([4]));
    Ok(())
}

#[test]
fn a_scalar_is_full_or_empty() -> Outcome {
    let (full, empty) = (Region::full([]), Region::empty([]));
    assert_eq!((full.count(), empty.count()), (1, 0));
    assert_eq!((full.bounding_box(), empty.bounding_box()), (Some(IndexBox::default()), None));
    assert_eq!(RegionMap::broadcast([], [2, 2])?.forward(&full)?, Region::full([2, 2]));
    Ok(())
}

#[test]
fn each_element_keeps_its_access_through_a_merge_and_a_reshape() -> Outcome {
    let read = Accesses::new(&Region::along([8], 0, 0..4)?, Access::Read);
    let written = Accesses::new(&Region::along([8], 0, 3..6)?, Access::Write);
    let merged = read.union(&written)?.map(|region| region.reshaped([2, 4]))?;
    let types = [Access::Read, Access::ReadWrite, Access::Write, Access::None];
    assert_eq!([[0, 0], [0, 3], [1, 0], [1, 3]].map(|index| merged.at(&index)), types);
    assert_eq!(types.map(|access| merged.with(access).count()), [3, 1, 2, 2]);
    assert_eq!(Access::Read | Access::Write, Access::default());
    assert!(read.conflicts_with(&written)? && !read.conflicts_with(&read)?);
    Ok(())
}

#[test]
fn the_two_ways_back_from_a_concatenation_with_itself_stay_distinct() -> Outcome {
    let [first, second] = [0, 1].map(|half| RegionMap::concat([[3], [3]], 0).unwrap()[half].inverse());
    assert_eq!(first.contains(&second), Some(false));
    let both = first.union(&second)?;
    assert!(both.backward(&Region::along([3], 0, 1..2)?)?.positions().eq([1, 4]));
    Ok(())
}

#[test]
fn maps_with_one_domain_and_range_can_differ() -> Outcome {
    let same = RegionMap::identity([SIDE, SIDE]);
    let flipped = RegionMap::transpose([SIDE, SIDE], &Permutation::reversal(2))?;
    assert_eq!(same.same_pairs(&flipped), Some(false));
    assert_eq!(same.union(&flipped)?.link_count(), 2);
    assert!(flipped.then(&flipped)?.is_identity());

    let everything = RegionMap::everything([SIDE, SIDE], [SIDE, SIDE]);
    assert_eq!(everything.contains(&flipped), Some(true));
    assert_eq!(flipped.union(&everything)?, everything);
    Ok(())
}

#[test]
fn a_map_in_pieces_has_the_same_pairs_as_the_whole() -> Outcome {
    let piece = |range| Region::along([SIDE, SIDE], 1, range).map(|region| RegionMap::filter(&region));
    let pieces = piece(0..5)?.union(&piece(9..SIDE)?)?.union(&piece(4..10)?)?;
    assert_eq!(pieces.same_pairs(&RegionMap::identity([SIDE, SIDE])), Some(true));
    assert!(piece(0..5)?.then(&piece(5..9)?)?.is_empty());
    Ok(())
}

#[test]
fn boxes_follow_a_transpose_and_a_reversal() -> Outcome {
    let region = Region::from_box([2, 3, 4], &[0..1, 1..3, 2..4])?;
    let transpose = RegionMap::transpose([2, 3, 4], &Permutation::new([2, 0, 1]).unwrap())?;
    let image = transpose.forward(&region)?;
    assert_eq!(image.to_boxes()?, [[2..4, 0..1, 1..3]]);
    assert_eq!(transpose.backward(&image)?, region);
    assert_eq!(RegionMap::reverse([2, 3, 4], &[1])?.forward(&region)?.to_boxes()?, [[0..1, 0..2, 2..4]]);
    assert_eq!(region.cut(2, &[3, 1, 9])?.len(), 2);
    Ok(())
}

#[test]
fn stripes_nest_on_any_axis() -> Outcome {
    let nest = [Stripe { on: 5, off: 3, phase: 14 }, Stripe { on: 2, off: 1, phase: 0 }];
    assert!(Region::striped([10, 1], 0, &nest)?.positions().eq([1, 2, 6, 7, 9]));
    assert_eq!(Region::striped([SIDE, SIDE], 1, &nest)?.count(), SIDE * SIDE / 2);
    assert!(Region::striped([3], 0, &[])?.is_full());
    Ok(())
}

#[test]
fn rows_added_one_by_one_come_to_one_box() -> Outcome {
    let mut band = Region::empty([64, 500, 30]);
    for row in (0..400).rev() {
        band = band.union(&Region::from_box([64, 500, 30], &[3..60, row..row + 1, 2..9])?)?;
    }
    assert_eq!(band.to_boxes()?, [[3..60, 0..400, 2..9]]);
    Ok(())
}

#[test]
fn huge_regions_are_exact() -> Outcome {
    let every = |step: usize| AxisSlice { start: 0, step: step as isize, len: (SIDE * SIDE).div_ceil(step) };
    let [thirds, fifths] = [3, 5].map(|step| Region::along([SIDE * SIDE], 0, every(step)).unwrap());
    let fifteenths = thirds.intersection(&fifths)?;
    assert_eq!(fifteenths.as_slices(), Some(vec![every(15)]));

    let transpose = RegionMap::transpose([SIDE, SIDE], &Permutation::reversal(2))?;
    let square = fifteenths.reshaped([SIDE, SIDE])?;
    assert_eq!(transpose.backward(&transpose.forward(&square)?)?, square);
    assert_eq!(square.to_boxes(), Err(Error::TooManyBoxes));
    Ok(())
}

#[test]
fn a_deep_stack_of_windows_is_exact() -> Outcome {
    let shape = [SIDE / 2, SIDE, SIDE];
    let conv = RegionMap::reads(shape, shape, [Reads::All, window(1, 1, 3, 1), window(2, 1, 3, 1)])?;
    let stack = (1..50).try_fold(conv.clone(), |stack, _| stack.then(&conv))?;
    let needed = stack.backward(&Region::from_box(shape, &[7..8, 20..100, 1000..2000])?)?;
    assert_eq!(needed, Region::from_box(shape, &[0..SIDE / 2, 0..150, 950..2050])?);
    Ok(())
}

#[test]
fn a_set_with_no_short_description_says_that_it_is_approximate() -> Outcome {
    let antidiagonal = AxisSlice { start: SIDE - 1, step: SIDE as isize - 1, len: SIDE };
    let line = Region::along([SIDE * SIDE], 0, antidiagonal)?.reshaped([SIDE, SIDE])?;
    let rough = RegionMap::reverse([SIDE, SIDE], &[1])?.forward(&line)?;
    assert!(line.is_exact() && !rough.is_exact() && rough.contains_index(&[77, 77]));

    // It is not known to hold anything, so it cannot take anything away.
    let corner = Region::from_box([SIDE, SIDE], &[0..2, 0..2])?;
    assert_eq!(corner.difference(&rough)?, corner.clone().into_approximate());
    assert!(!rough.contains(&corner)? && !rough.is_full());
    Ok(())
}

#[test]
fn a_map_that_grows_too_long_says_that_it_is_approximate() -> Outcome {
    let step = shuffle(5, 7)?;
    let long = (1..1000).try_fold(step.clone(), |map, _| map.then(&step))?;
    assert!(!long.is_exact() && long.link_count() <= 4);
    assert_eq!(long.forward(&Region::along([5, 7], 0, 0..1)?)?.count(), 35);
    assert_eq!(long.contains(&step), None);

    let twice = step.then(&step)?;
    assert!(twice.then(&twice.inverse())?.is_identity());
    Ok(())
}

#[test]
fn regions_and_maps_print() -> Outcome {
    let odd = Region::from_slices([4, 6], &[(0..2).into(), AxisSlice { start: 5, step: -2, len: 3 }])?;
    let region = odd.union(&Region::along([4, 6], 0, 3..4)?)?;
    assert_eq!(region.to_string(), "[0:2, 1:6:2] + [3, 0:6] of [4,6]");
    assert_eq!(Region::full([2]).into_approximate().to_string(), "at most all of [2]");
    assert_eq!(shuffle(2, 3)?.to_string(), "[2,3] -> [2,3]: (3i + j -> i + 2j for i<2, j<3)");
    assert_eq!(RegionMap::reverse([4], &[0])?.to_string(), "[4] -> [4]: (i -> 3 - i for i<4)");
    Ok(())
}

#[test]
fn bad_input_is_refused_by_name() {
    let (low, high) = (1, 3);
    let reads = |rules: [Reads; 2]| RegionMap::reads([4, 6], [4, 5], rules).err();
    let groups = Reads::Groups { axis: 1, outputs: 1, inputs: 2 };
    let cases = [
        (Region::from_box([4, 4], &[0..4, high..low]).err(), "the range 3..1 runs backwards"),
        (Region::along([4], 0, 2..5).err(), "3 indices from 2 by 1 do not fit axis 0 of [4]"),
        (Region::along([4], 1, 0..1).err(), "shape [4] has no axis 1"),
        (Region::from_box([4], &[]).err(), "0 axes were given for shape [4]"),
        (Region::full([4]).union(&Region::full([5])).err(), "shape [5] was given where [4] is needed"),
        (Region::along([usize::MAX, 2], 1, 0..1).err(), "is too large to address"),
        (Region::striped([4], 0, &[Stripe { on: 0, off: 0, phase: 0 }]).err(), "has no usable period"),
        (RegionMap::reshape([4], [5]).err(), "[4] cannot be reshaped to [5]"),
        (RegionMap::broadcast([4], [4, 1]).err(), "[4] cannot be broadcast to [4,1]"),
        (RegionMap::place([4], [5], &[usize::MAX]).err(), "do not fit axis 0 of [5]"),
        (RegionMap::concat([[2, 3], [2, 4]], 0).err(), "shape [2,4] was given where [2,3] is needed"),
        (reads([Reads::Same(0), Reads::Same(0)]), "another axis follows that output axis"),
        (reads([Reads::Same(0), Reads::Same(1)]), "the axes differ in length"),
        (reads([Reads::All, Reads::Same(2)]), "shape [4,5] has no axis 2"),
        (reads([Reads::All, groups]), "the same number of whole blocks"),
        (reads([Reads::All, window(1, 0, 3, 0)]), "must not be zero"),
        (reads([Reads::All, window(1, usize::MAX, 3, usize::MAX)]), "is too large to address"),
    ];
    for (error, expected) in cases {
        let message = error.map(|error| error.to_string()).unwrap_or_default();
        assert!(message.contains(expected), "{message:?} lacks {expected:?}");
    }

    let oversized = Region::full(Shape::from([usize::MAX; 3]));
    assert!(oversized.complement().is_empty() && oversized.contains_index(&[usize::MAX - 1; 3]));
}

#[test]
fn boxes_agree_with_regions() -> Outcome {
    let shape = [4, 3];
    let ranges = |len: usize| (0..=len).flat_map(move |end| (0..=end).map(move |start| start..end));
    let boxes: Vec<IndexBox> =
        ranges(4).flat_map(|a| ranges(3).map(move |b| [a.clone(), b].into())).collect();
    let rules = [Reads::Same(1), Reads::All, Reads::Same(0)];
    let map = RegionMap::reads([3, 2, 1], shape, rules)?;
    for a in &boxes {
        let region = Region::from_box(shape, a)?;
        assert_eq!(a.count(), region.count());
        for b in &boxes {
            let other = Region::from_box(shape, b)?;
            assert_eq!(a.overlaps(b), region.overlaps(&other)?);
            if a.count() > 0 && b.count() > 0 {
                assert_eq!(a.encloses(b), region.contains(&other)?);
                assert_eq!(Some(a.hull(b)), region.union(&other)?.bounding_box());
            }
        }
        if a.count() > 0 {
            assert_eq!(
                a.preimage(&[3, 2, 1], |axis| Some(rules[axis])),
                map.backward(&region)?.bounding_box()
            );
        }
    }
    let rows = IndexBox::from([2..9, 0..3]);
    assert_eq!([0, 1, 2].map(|number| rows.part(0, 3, number)[0].clone()), [2..4, 4..6, 6..9]);
    assert_eq!(rows.part(0, 3, 1).relative_to(&rows), [2..4, 0..3]);
    assert_eq!((rows.differing_axis(&rows), rows.differing_axis(&rows.with_range(1, 1..2))), (None, Some(1)));
    Ok(())
}
