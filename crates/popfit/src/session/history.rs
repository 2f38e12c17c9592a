//! From the inputs that a session has been given to what its next plan should take.

use ir_core::{DType, Extent, Scalar, Shape, Size, Variable};

/// An input of up to this many elements may decide a shape.
pub(super) const MAX_DECIDING: usize = 64;
/// How many of the latest shapes are kept to find relations in.
const MAX_SEEN: usize = 16;
/// An input that decides a shape gets a plan for each of so many values, and is then read at run time if it can be.
const MAX_VALUES: usize = 2;
/// A plan is for all its axes at their longest at once. That may be so many times the largest input that was seen, or have
/// so many positions along the axes that vary.
const MAX_EXCESS: usize = 8;
const FEW_POSITIONS: usize = 1024;

/// A value for one input of a run.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    /// The input's name.
    pub name: &'a str,
    /// The type of the elements.
    pub dtype: DType,
    /// The shape.
    pub shape: &'a [usize],
    /// The elements, in row-major order.
    pub bytes: &'a [u8],
}

/// What a plan is compiled for, beside the values of the run that needs it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Scope {
    /// For each input in the order of their names.
    pub(super) shapes: Vec<Shape>,
    /// The inputs whose values are not to be compiled in.
    pub(super) varying: Vec<String>,
    /// A length that those may ask for.
    pub(super) largest_value: usize,
}

/// How far a plan reaches beyond what has been seen. Not every model can be compiled for the widest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Reach {
    #[default]
    ShapesAndValues,
    Shapes,
    /// From the least length that was seen, to little more than the greatest.
    NearShapes,
    Exact,
}

impl Reach {
    pub(super) fn narrower(self) -> Self {
        match self {
            Self::ShapesAndValues => Self::Shapes,
            Self::Shapes => Self::NearShapes,
            Self::NearShapes | Self::Exact => Self::Exact,
        }
    }
}

/// What the runs of a history have in common.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Kind {
    names_and_ranks: Vec<(String, usize)>,
    /// Which axes have the length one, if that matters. A plan does not broadcast an axis that varies.
    ones: Option<Vec<bool>>,
}

impl Kind {
    pub(super) fn of(inputs: &[Input<'_>], tells_ones_apart: bool) -> Self {
        let ones = || inputs.iter().flat_map(|input| input.shape).map(|&len| len == 1).collect();
        Self {
            names_and_ranks: inputs.iter().map(|input| (input.name.into(), input.shape.len())).collect(),
            ones: tells_ones_apart.then(ones),
        }
    }
}

/// Some runs that needed a new plan, and that one plan may serve.
#[derive(Clone, Debug, Default)]
pub(super) struct History {
    pub(super) kind: Kind,
    /// The number of its first run, which tells it from the others.
    pub(super) id: u64,
    /// The most elements that each input has had.
    largest: Vec<usize>,
    pub(super) reach: Reach,
    /// For each run, the lengths of all axes of all inputs.
    seen: Vec<Vec<usize>>,
    /// The least and the greatest of each, also of runs that are no longer listed.
    ends: Vec<[usize; 2]>,
    /// The distinct values of each input that has been compiled in.
    values: Vec<(String, Vec<Vec<u8>>)>,
    largest_value: usize,
}

/// A bound for a length that has reached this. Short ones grow faster, since their room costs less than a compilation.
pub(super) fn room_for(len: usize) -> usize {
    [4, 16, 64, 256].into_iter().find(|&room| room >= len).unwrap_or_else(|| len.next_power_of_two())
}

impl History {
    pub(super) fn new(kind: Kind, id: u64) -> Self {
        Self { kind, id, ..Self::default() }
    }

    /// The elements of all inputs at their longest, if these join it. `None` if that is far more than any run has had, as
    /// for one long text beside a batch of short ones.
    pub(super) fn size_with(&self, inputs: &[Input<'_>]) -> Option<usize> {
        let (mut ends, mut total) = (self.ends.iter(), 0usize);
        for (input, &largest) in inputs.iter().zip(&self.largest) {
            let (mut all, mut varying) = (1usize, 1usize);
            for (&len, &[low, high]) in input.shape.iter().zip(&mut ends) {
                all = all.saturating_mul(high.max(len));
                varying = varying.saturating_mul(if (low, high) == (len, len) { 1 } else { high.max(len) });
            }
            let seen = largest.max(input.shape.iter().product());
            (varying <= FEW_POSITIONS || all <= seen.saturating_mul(MAX_EXCESS)).then_some(())?;
            total = total.saturating_add(all);
        }
        Some(total)
    }

    /// The inputs are in the order of their names.
    pub(super) fn add(&mut self, inputs: &[Input<'_>]) {
        let lens: Vec<_> = inputs.iter().flat_map(|input| input.shape).copied().collect();
        self.largest.resize(inputs.len(), 0);
        self.largest
            .iter_mut()
            .zip(inputs)
            .for_each(|(most, input)| *most = input.shape.iter().product::<usize>().max(*most));
        self.ends.resize(lens.len(), [usize::MAX, 0]);
        self.ends
            .iter_mut()
            .zip(&lens)
            .for_each(|([low, high], &len)| (*low, *high) = (len.min(*low), len.max(*high)));
        if !self.seen.contains(&lens) {
            self.seen.drain(..self.seen.len().saturating_sub(MAX_SEEN - 1));
            self.seen.push(lens);
        }
        for input in inputs {
            if self.values.iter().any(|(name, _)| name == input.name) {
                self.add_value(input);
            }
        }
    }

    /// Notes that an input's value was compiled in.
    pub(super) fn add_value(&mut self, input: &Input<'_>) {
        if self.values.iter().all(|(name, _)| name != input.name) {
            self.values.push((input.name.into(), Vec::new()));
        }
        for (_, values) in
            self.values.iter_mut().filter(|(name, values)| name == input.name && values.len() <= MAX_VALUES)
        {
            values.extend((!values.iter().any(|own| own == input.bytes)).then(|| input.bytes.to_vec()));
        }
        // The ends of a slice are often absurdly large, and then say nothing.
        let lens = Scalar::in_bytes(input.dtype, input.bytes)
            .map(|number| number.to_f64().abs())
            .filter(|&len| len < 1e9);
        self.largest_value = lens.fold(self.largest_value, |largest, len| largest.max(len as usize));
    }

    /// What to compile for, so that these inputs and all before them are taken. `label` names an axis of an input.
    pub(super) fn scope(
        &self,
        inputs: &[Input<'_>],
        reach: Reach,
        label: &dyn Fn(&str, usize) -> String,
    ) -> Scope {
        if reach == Reach::Exact {
            return Scope {
                shapes: inputs.iter().map(|input| input.shape.into()).collect(),
                varying: Vec::new(),
                largest_value: 0,
            };
        }
        let labels: Vec<_> = inputs
            .iter()
            .flat_map(|input| (0..input.shape.len()).map(|axis| label(input.name, axis)))
            .collect();
        let sizes = &mut self.sizes(reach, &labels).into_iter().map(Extent::from);
        let varies =
            |(_, values): &&(String, Vec<_>)| reach == Reach::ShapesAndValues && values.len() > MAX_VALUES;
        let varying: Vec<_> = self.values.iter().filter(varies).map(|(name, _)| name.clone()).collect();
        Scope {
            shapes: inputs.iter().map(|input| sizes.take(input.shape.len()).collect()).collect(),
            largest_value: if varying.is_empty() { 0 } else { room_for(self.largest_value) },
            varying,
        }
    }

    /// An axis that has always been as long as another, as another and a constant, or as two others together, is taken to
    /// be so. A model needs that to be compiled at all, as for a mask over a past and its new tokens.
    fn sizes(&self, reach: Reach, labels: &[String]) -> Vec<Size> {
        let column = |axis: usize| self.seen.iter().map(move |lens| lens[axis] as i64);
        let mut order = Vec::from_iter(0..labels.len());
        order.sort_by_key(|&axis| column(axis).sum::<i64>());
        let (mut sizes, mut roots) = (vec![Size::default(); labels.len()], Vec::<usize>::new());
        for axis in order {
            let [low, high] = self.ends[axis];
            let sum_of = |parts: &[usize]| {
                let rest = |lens: &Vec<usize>| {
                    lens[axis] as i64 - parts.iter().map(|&part| lens[part] as i64).sum::<i64>()
                };
                let offset = Some(rest(&self.seen[0]))
                    .filter(|&first| first >= 0 && self.seen.iter().all(|lens| rest(lens) == first))?;
                let size = parts.iter().fold(Size::from(offset), |size, &part| size + sizes[part].clone());
                (parts.len() == 1 || offset == 0).then_some(size)
            };
            let pairs =
                || roots.iter().enumerate().flat_map(|(at, &a)| roots[..at].iter().map(move |&b| [a, b]));
            let related = || {
                roots
                    .iter()
                    .find_map(|&root| sum_of(&[root]))
                    .or_else(|| pairs().find_map(|pair| sum_of(&pair)))
            };
            sizes[axis] = if low == high {
                low.into()
            } else if let Some(size) = related() {
                size
            } else {
                roots.push(axis);
                let [low, high] = if reach == Reach::NearShapes {
                    [low, high + high / 4]
                } else {
                    [low.min(1), room_for(high)]
                };
                Variable {
                    key: axis as u64,
                    name: labels[axis].clone(),
                    low: low as i64,
                    high: high as i64,
                    is_measured: false,
                }
                .into()
            };
        }
        sizes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_over_a_past_is_found_to_be_their_sum() {
        let (mut history, names) = (History::default(), ["ids", "mask", "past"]);
        let mut shapes = Vec::new();
        for lens in [[[1, 5], [1, 5], [1, 0]], [[1, 1], [1, 6], [1, 5]]] {
            let inputs = [0, 1, 2].map(|at| Input {
                name: names[at],
                dtype: DType::I64,
                shape: &lens[at],
                bytes: &[],
            });
            history.add(&inputs);
            shapes = history.scope(&inputs, Reach::Shapes, &|name, _| name.into()).shapes;
        }
        assert_eq!(shapes[1].size(1), shapes[0].size(1) + shapes[2].size(1));
        assert_eq!(
            (shapes[0].size(1).range(), shapes[2].size(1).range(), shapes[0].size(0)),
            (1..=16, 0..=16, 1usize.into())
        );
    }
}
