//! Every kernel against scalar `f64` loops, at every level, on buffers of exactly the needed size.

mod attention;
mod blocks;
mod conv;
mod elementwise;
mod expressions;
mod gradients;
mod integer;
mod matmul;
mod packing;
mod refusals;
mod resample;
mod rows;
mod scan;
mod winograd;

use fastrand::Rng;
use half::{bf16, f16};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use tensor::DType;

use crate::element::with_integer;
use crate::{Kernel, Level, Machine, RawBuffer, Spec, ThreadPool, View};

/// Fills the bytes of a buffer that are not elements. As a float it is NaN.
const GUARD: u8 = 0xff;

/// One random case: a machine, and the choices made so far.
struct Case<'a> {
    rng: Rng,
    machine: Machine,
    pool: &'a ThreadPool,
}

/// Every level that runs here, or only those that `POPFIT_SIMD` lists.
fn machines() -> impl Iterator<Item = Machine> {
    let levels = match std::env::var("POPFIT_SIMD") {
        Ok(names) => names.split(',').map(|name| name.parse().unwrap()).collect(),
        Err(_) => [Level::available(), vec![Level::Emulated512]].concat(),
    };
    levels.into_iter().map(|level| Machine::detect().with_level(level))
}

/// Runs a property on this many cases at each level.
fn for_cases(cases: u32, property: impl Fn(&mut Case<'_>)) {
    let pool = ThreadPool::new(3);
    let cases = cases * std::env::var("POPFIT_LONG").map_or(1, |_| 30);
    for (machine, seed) in machines().zip(0..) {
        let rng_seed = RngSeed::Fixed(seed);
        let config =
            Config { cases, rng_seed, failure_persistence: None, max_shrink_iters: 0, ..Config::default() };
        let outcome = TestRunner::new(config).run(&proptest::num::u64::ANY, |seed| {
            let mut rng = Rng::with_seed(seed);
            let machine =
                machine.clone().with_threads(rng.usize(1..=3)).with_cache_bytes(1 << rng.usize(11..20));
            property(&mut Case { rng, machine, pool: &pool });
            Ok(())
        });
        outcome.unwrap_or_else(|failure| panic!("at level {}: {failure}", machine.level()));
    }
}

/// All the indices of a shape, in row-major order.
fn indices(dims: &[usize]) -> impl Iterator<Item = Vec<usize>> + use<> {
    let dims = dims.to_vec();
    (0..dims.iter().product()).map(move |mut flat: usize| {
        let mut index = dims.clone();
        for place in index.iter_mut().rev() {
            (*place, flat) = (flat % *place, flat / *place);
        }
        index
    })
}

/// A view with its buffer, which starts at an odd address.
#[derive(Clone)]
struct Array {
    view: View,
    storage: Vec<u8>,
}

impl Array {
    fn new(view: View) -> Self {
        Self { storage: vec![GUARD; view.buffer_bytes().unwrap() + 1], view }
    }

    /// The bytes of an element. The index may be of a shape that this one broadcasts to.
    fn place(&self, index: &[usize]) -> std::ops::Range<usize> {
        let (View { dims, strides, offset, .. }, element_bytes) = (&self.view, self.view.element.size());
        let axes = dims.iter().zip(strides).zip(&index[index.len() - dims.len()..]);
        let moved: isize =
            axes.map(|((&dim, stride), &at)| if dim == 1 { 0 } else { at as isize * stride }).sum();
        let start = 1 + offset.strict_add_signed(moved) * element_bytes;
        start..start + element_bytes
    }

    fn get(&self, index: &[usize]) -> f64 {
        let bytes = &self.storage[self.place(index)];
        match self.view.element {
            DType::F16 => f16::from_ne_bytes(bytes.try_into().unwrap()).into(),
            DType::BF16 => bf16::from_ne_bytes(bytes.try_into().unwrap()).into(),
            DType::F32 => f32::from_ne_bytes(bytes.try_into().unwrap()).into(),
            DType::F64 => f64::from_ne_bytes(bytes.try_into().unwrap()),
            other => {
                with_integer!(other, T => T::from_ne_bytes(bytes.try_into().unwrap()) as f64, bytes[0].into())
            }
        }
    }

    /// Each value is converted as a cast would, but only a positive one is true.
    fn fill(&mut self, mut value: impl FnMut(&[usize]) -> f32) {
        for index in indices(&self.view.dims) {
            let (place, value) = (self.place(&index), value(&index));
            let bytes = &mut self.storage[place];
            match self.view.element {
                DType::F16 => bytes.copy_from_slice(&f16::from_f32(value).to_ne_bytes()),
                DType::BF16 => bytes.copy_from_slice(&bf16::from_f32(value).to_ne_bytes()),
                DType::F32 => bytes.copy_from_slice(&value.to_ne_bytes()),
                DType::F64 => bytes.copy_from_slice(&f64::from(value).to_ne_bytes()),
                DType::Bool => bytes[0] = u8::from(value > 0.0),
                _ => bytes.copy_from_slice(&(value as i128).to_le_bytes()[..bytes.len()]),
            }
        }
    }

    /// How many times larger than usual its elements are, and so the errors of their sums.
    fn magnitude(&self) -> f64 {
        if self.view.element.is_float() { 1.0 } else { 256.0 }
    }

    fn bytes(&self) -> &[u8] {
        &self.storage[1..]
    }

    /// Checks every element to within `tolerance * (1 + |expected|)`, and that nothing else was written.
    fn assert_is(&self, spec: &impl std::fmt::Debug, tolerance: f64, expected: impl Fn(&[usize]) -> f64) {
        let mut rest = self.storage.clone();
        for index in indices(&self.view.dims) {
            let (got, wanted) = (self.get(&index), expected(&index));
            let close = wanted.is_finite() && (got - wanted).abs() <= tolerance * (1.0 + wanted.abs());
            assert!(
                close || got == wanted || (got.is_nan() && wanted.is_nan()),
                "{got} for {wanted} at {index:?} of {spec:?}"
            );
            rest[self.place(&index)].fill(GUARD);
        }
        assert!(rest.iter().all(|&byte| byte == GUARD), "a gap was written by {spec:?}");
    }
}

impl Case<'_> {
    fn one_in(&mut self, chances: usize) -> bool {
        self.rng.usize(..chances) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// A length up to `most`: sometimes empty, often tiny or a round number.
    fn len(&mut self, most: usize) -> usize {
        match self.rng.usize(..40) {
            0 => 0,
            1..8 => self.rng.usize(1..=most.min(3)),
            8..18 => self.rng.usize(1..=most).next_multiple_of(16).min(most),
            _ => self.rng.usize(1..=most),
        }
    }

    fn dims(&mut self, most_axes: usize, most: usize) -> Vec<usize> {
        (0..self.rng.usize(..=most_axes)).map(|_| self.len(most)).collect()
    }

    /// A shape that broadcasts to `dims`.
    fn narrowed(&mut self, dims: &[usize]) -> Vec<usize> {
        let dropped = if self.one_in(3) { self.rng.usize(..=dims.len()) } else { 0 };
        dims[dropped..].iter().map(|&dim| if self.one_in(3) { 1 } else { dim }).collect()
    }

    /// A view with its axes in any order, gaps and reversals, except that axis `unit` is contiguous.
    fn view(&mut self, dims: &[usize], unit: Option<usize>) -> View {
        let mut order: Vec<_> = (0..dims.len()).rev().collect();
        let is_odd = self.rng.bool();
        if is_odd {
            self.rng.shuffle(&mut order);
        }
        order.sort_by_key(|&axis| Some(axis) != unit);
        let (mut view, mut stride) = (View::contiguous(dims).with_offset(self.rng.usize(..3)), 1);
        for axis in order {
            let is_free = is_odd && Some(axis) != unit;
            stride += if is_free && self.one_in(3) { self.rng.usize(1..4) } else { 0 };
            view.strides[axis] = stride as isize;
            if is_free && self.one_in(6) {
                view.strides[axis] *= -1;
                view.offset += dims[axis].saturating_sub(1) * stride;
            }
            stride *= dims[axis].max(1);
        }
        view
    }

    fn random(&mut self, view: View) -> Array {
        let mut array = Array::new(view);
        let size = if array.view.element.is_float() { 1.0 } else { 128.0 };
        array.fill(|_| (self.rng.f32() * 2.0 - 1.0) * size);
        array
    }

    fn array(&mut self, dims: &[usize], unit: Option<usize>) -> Array {
        let view = self.view(dims, unit);
        self.random(view)
    }

    /// Weights of any type that may be narrow, and perhaps zero points for this many channels.
    fn weights(&mut self, view: View, channels: usize, may_be_narrow: bool) -> (Array, Option<Array>) {
        let narrow = self.pick(&[DType::F16, DType::BF16, DType::U8, DType::I8]);
        let element = if may_be_narrow && self.one_in(3) { narrow } else { DType::F32 };
        let zeros = (!element.is_float() && self.rng.bool()).then(|| {
            let mut zeros = Array::new(View::contiguous([self.pick(&[1, channels])]));
            zeros.fill(|_| self.rng.i8(..).into());
            zeros
        });
        (self.random(view.with_element(element)), zeros)
    }

    fn plan(&self, spec: &(impl Clone + Into<Spec>), inputs: &[&Array], output: &Array) -> Kernel {
        let views: Vec<_> = inputs.iter().map(|input| input.view.clone()).collect();
        spec.clone().into().plan(&views, &output.view, &self.machine).unwrap()
    }

    /// Plans, packs input 1 if the kernel asks, and runs. An input with the output's address is run in place.
    fn run(&self, spec: &(impl Clone + Into<Spec>), inputs: &[&Array], output: &Array) -> Array {
        let kernel = self.plan(spec, inputs, output);
        for (position, _) in inputs.iter().enumerate().filter(|&(_, &input)| std::ptr::eq(input, output)) {
            assert!(spec.clone().into().may_overwrite(position));
        }
        let packed = kernel.weight_format().map(|format| {
            let mut packed = vec![GUARD; format.bytes()];
            format.pack(self.pool, inputs[1].bytes(), &mut packed).unwrap();
            let (mut unpacked, mut again) = (vec![GUARD; inputs[1].bytes().len()], vec![GUARD; packed.len()]);
            format
                .unpack(&packed, &mut unpacked)
                .and_then(|()| format.pack(self.pool, &unpacked, &mut again))
                .unwrap();
            assert!(again == packed, "{format:?} does not unpack");
            packed
        });
        let [result, alone] = [self.pool, &ThreadPool::new(1)].map(|pool| {
            let (mut result, mut scratch) = (output.clone(), vec![GUARD; kernel.scratch_bytes()]);
            let target = RawBuffer::new_mut(&mut result.storage[1..]);
            let mut buffers: Vec<_> = inputs
                .iter()
                .map(
                    |&input| if std::ptr::eq(input, output) { target } else { RawBuffer::new(input.bytes()) },
                )
                .collect();
            if let Some(packed) = &packed {
                buffers[1] = RawBuffer::new(packed);
            }
            // SAFETY: the buffers are separate, except where a test runs in place as its kernel allows.
            unsafe { kernel.run(pool, &buffers, target, RawBuffer::new_mut(&mut scratch)) }.unwrap();
            result
        });
        assert!(result.storage == alone.storage, "{kernel:?} depends on its threads");
        result
    }
}
