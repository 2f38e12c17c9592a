//! Whole numbers that depend on lengths which are known only at run time.
//!
//! A [`Size`] is a polynomial in variables, quotients and clamps. It is kept in one normal form, so that two ways to
//! work out a length, such as a tile of a convolution and a slice of its result, give equal values.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Ordering;
use core::fmt;
use core::ops::{Add, Mul, Neg, RangeInclusive, Sub};

use serde::{Deserialize, Serialize};

/// The bounds of a size that does not simply grow with its variables are found by trying up to this many values.
const MAX_TRIED: i64 = 1 << 12;

/// A length that may differ from run to run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Variable {
    /// Tells it from the other variables of a model.
    pub key: u64,
    /// Its name, for people.
    pub name: String,
    /// Its least value.
    pub low: i64,
    /// Its greatest value.
    pub high: i64,
    /// Whether a step finds it in data. If not, an input's shape gives it.
    pub is_measured: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
enum Factor {
    Variable(Arc<Variable>),
    /// Rounded down. The divisor is above one.
    Quotient(Size, i64),
    /// What is clamped has no constant, and its coefficients no common divisor.
    Clamp(Size, i64, i64),
}

/// Factors in descending order. Products are ordered by degree first, which division relies on.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Product(Vec<Factor>);

impl Ord for Product {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.0.len(), &self.0).cmp(&(other.0.len(), &other.0))
    }
}

impl PartialOrd for Product {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Sum {
    /// In ascending order, with their coefficients.
    terms: Vec<(Product, i64)>,
    low: i64,
    high: i64,
    /// Whether it never falls as a variable rises, so that those bounds are reached.
    is_rising: bool,
    factors: usize,
}

/// A whole number that may depend on [`Variable`]s. Its arithmetic saturates.
///
/// ```
/// use tensor::{Size, Variable};
///
/// let height = Size::from(Variable { key: 0, name: "h".into(), low: 32, high: 320, is_measured: false });
/// let halved = (height + 1).div_floor(2);
/// assert_eq!((halved.to_string(), halved.range()), ("(h + 1) / 2".into(), 16..=160));
/// assert_eq!(halved.at(&|_| 97), 49);
/// ```
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "Terms", into = "Terms")]
pub struct Size {
    constant: i64,
    sum: Option<Arc<Sum>>,
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.saturating_abs() } else { gcd(b, a.wrapping_rem(b)) }
}

impl Factor {
    fn inner(&self) -> Option<&Size> {
        if let Self::Quotient(inner, _) | Self::Clamp(inner, ..) = self { Some(inner) } else { None }
    }

    fn bounds(&self) -> [i64; 2] {
        match self {
            Self::Variable(variable) => [variable.low, variable.high],
            Self::Quotient(inner, divisor) => [inner.low(), inner.high()].map(|end| end.div_euclid(*divisor)),
            &Self::Clamp(_, low, high) => [low, high],
        }
    }

    fn at(&self, value: &dyn Fn(&Variable) -> i64) -> i64 {
        match self {
            Self::Variable(variable) => value(variable),
            Self::Quotient(inner, divisor) => inner.at(value).div_euclid(*divisor),
            Self::Clamp(inner, low, high) => inner.at(value).max(*low).min(*high),
        }
    }
}

impl Product {
    fn times(&self, other: &Self) -> Self {
        let mut factors = [&self.0[..], &other.0].concat();
        factors.sort_unstable_by(|a, b| b.cmp(a));
        Self(factors)
    }

    fn over(&self, other: &Self) -> Option<Self> {
        let mut left = self.0.clone();
        for factor in &other.0 {
            left.remove(left.iter().position(|own| own == factor)?);
        }
        Some(Self(left))
    }
}

impl Sum {
    fn new(terms: Vec<(Product, i64)>) -> Self {
        let (mut ends, mut is_rising, mut factors) = ([0i64; 2], true, 0usize);
        for (product, coefficient) in &terms {
            let mut own = [*coefficient; 2];
            is_rising &= *coefficient > 0;
            for factor in &product.0 {
                let (bounds, inner) = (factor.bounds(), factor.inner().and_then(|inner| inner.sum.as_ref()));
                let corners = [0, 1, 2, 3].map(|corner| own[corner / 2].saturating_mul(bounds[corner % 2]));
                own = corners
                    .iter()
                    .fold([i64::MAX, i64::MIN], |[low, high], &end| [low.min(end), high.max(end)]);
                is_rising &=
                    (product.0.len() == 1 || bounds[0] >= 0) && inner.is_none_or(|inner| inner.is_rising);
                factors = factors.saturating_add(inner.map_or(0, |inner| inner.factors)).saturating_add(1);
            }
            ends = [0, 1].map(|end| ends[end].saturating_add(own[end]));
        }
        let mut sum = Self { terms, low: ends[0], high: ends[1], is_rising, factors };
        if let Some(exact) =
            (!is_rising && factors <= Size::MAX_FACTORS).then(|| sum.tried_bounds()).flatten()
        {
            [sum.low, sum.high] = exact;
        }
        sum
    }

    fn tried_bounds(&self) -> Option<[i64; 2]> {
        let mut variables = Vec::new();
        self.collect_variables(&mut variables);
        let count = |variable: &Variable| variable.high.saturating_sub(variable.low).saturating_add(1).max(1);
        let choices = variables.iter().fold(1i64, |all, variable| all.saturating_mul(count(variable)));
        let value = |choice: i64| {
            self.at(&|wanted| {
                let earlier: i64 =
                    variables.iter().take_while(|own| own.key != wanted.key).map(|own| count(own)).product();
                wanted.low + choice / earlier % count(wanted)
            })
        };
        (choices <= MAX_TRIED).then(|| {
            (0..choices)
                .map(value)
                .fold([i64::MAX, i64::MIN], |[low, high], own| [low.min(own), high.max(own)])
        })
    }

    fn at(&self, value: &dyn Fn(&Variable) -> i64) -> i64 {
        self.terms.iter().fold(0, |sum: i64, (product, coefficient)| {
            sum.saturating_add(
                product.0.iter().fold(*coefficient, |so_far, factor| so_far.saturating_mul(factor.at(value))),
            )
        })
    }

    fn collect_variables<'a>(&'a self, found: &mut Vec<&'a Variable>) {
        for factor in self.terms.iter().flat_map(|(product, _)| &product.0) {
            match factor {
                Factor::Variable(own) if found.iter().all(|other| other.key != own.key) => found.push(own),
                _ => factor
                    .inner()
                    .iter()
                    .flat_map(|inner| &inner.sum)
                    .for_each(|sum| sum.collect_variables(found)),
            }
        }
    }
}

impl Size {
    /// A size with more [factors](Self::factor_count) than this is better computed from data.
    pub const MAX_FACTORS: usize = 512;

    fn from_terms(terms: impl IntoIterator<Item = (Product, i64)>) -> Self {
        let mut merged = BTreeMap::<_, i64>::new();
        for (product, coefficient) in terms {
            let own = merged.entry(product).or_default();
            *own = own.saturating_add(coefficient);
        }
        let constant = merged.remove(&Product::default()).unwrap_or(0);
        match Sum::new(merged.into_iter().filter(|&(_, coefficient)| coefficient != 0).collect()) {
            sum if sum.low == sum.high => constant.saturating_add(sum.low).into(),
            sum => Self { constant, sum: Some(sum.into()) },
        }
    }

    fn of_factor(factor: Factor) -> Self {
        Self::from_terms([(Product(vec![factor]), 1)])
    }

    fn varying_terms(&self) -> &[(Product, i64)] {
        self.sum.as_ref().map_or(&[], |sum| &sum.terms)
    }

    /// In ascending order.
    fn terms(&self) -> impl DoubleEndedIterator<Item = (Product, i64)> + Clone {
        let constant = (self.constant != 0).then(|| (Product::default(), self.constant));
        constant.into_iter().chain(self.varying_terms().iter().cloned())
    }

    /// Its one factor and that factor's coefficient, if it has nothing else but a constant.
    fn lone_factor(&self) -> Option<(&Factor, i64)> {
        let [(Product(factors), coefficient)] = self.varying_terms() else { return None };
        (factors.len() == 1).then(|| (&factors[0], *coefficient))
    }

    fn common_divisor(&self) -> i64 {
        self.varying_terms().iter().fold(0, |divisor, &(_, coefficient)| gcd(divisor, coefficient))
    }

    /// Its value, if that is the same in every run.
    pub fn fixed(&self) -> Option<i64> {
        self.sum.is_none().then_some(self.constant)
    }

    /// The variable that it is, if it is just one.
    pub fn variable(&self) -> Option<&Variable> {
        match (self.lone_factor()?, self.constant) {
            ((Factor::Variable(variable), 1), 0) => Some(variable),
            _ => None,
        }
    }

    /// The variables that it depends on, each once.
    pub fn variables(&self) -> Vec<&Variable> {
        let mut found = Vec::new();
        self.sum.iter().for_each(|sum| sum.collect_variables(&mut found));
        found
    }

    /// How many variables, quotients and clamps it takes to write it.
    pub fn factor_count(&self) -> usize {
        self.sum.as_ref().map_or(0, |sum| sum.factors)
    }

    /// It is never below this.
    pub fn low(&self) -> i64 {
        self.constant.saturating_add(self.sum.as_ref().map_or(0, |sum| sum.low))
    }

    /// It is never above this.
    pub fn high(&self) -> i64 {
        self.constant.saturating_add(self.sum.as_ref().map_or(0, |sum| sum.high))
    }

    /// From [`low`](Self::low) to [`high`](Self::high).
    pub fn range(&self) -> RangeInclusive<i64> {
        self.low()..=self.high()
    }

    /// The room that an axis of this length needs.
    pub fn bound(&self) -> usize {
        self.high().max(0).try_into().unwrap_or(usize::MAX)
    }

    /// Its value for these values of its variables. It allocates nothing.
    pub fn at(&self, value: &dyn Fn(&Variable) -> i64) -> i64 {
        self.constant.saturating_add(self.sum.as_ref().map_or(0, |sum| sum.at(value)))
    }

    /// What it clamps and the limits, which are its own bounds if it clamps nothing.
    fn unclamped(&self) -> (Self, i64, i64) {
        let inner = match self.lone_factor() {
            Some((Factor::Clamp(inner, ..), coefficient @ 1..)) => {
                inner.clone() * coefficient + self.constant
            }
            _ => self.clone(),
        };
        (inner, self.low(), self.high())
    }

    /// The nearest number from `low` to `high`.
    pub fn clamped(&self, low: i64, high: i64) -> Self {
        let [low, high] = [self.low(), self.high()].map(|own| own.max(low).min(high));
        if low == high {
            return low.into();
        }
        let (inner, ..) = self.unclamped();
        if inner.range() == (low..=high) {
            return inner;
        }
        let [low, high] = [low, high].map(|end| end.saturating_sub(inner.constant));
        let scale = gcd(gcd(inner.common_divisor(), low), high);
        let reduced =
            inner.varying_terms().iter().map(|(product, coefficient)| (product.clone(), coefficient / scale));
        Self::of_factor(Factor::Clamp(Self::from_terms(reduced), low / scale, high / scale)) * scale
            + inner.constant
    }

    /// The smaller of two.
    pub fn least(&self, other: &Self) -> Self {
        match (self.fixed(), other.fixed()) {
            (_, Some(limit)) => self.clamped(i64::MIN, limit),
            (Some(limit), _) => other.clamped(i64::MIN, limit),
            _ => {
                let excess = (self.clone() - other.clone()).clamped(0, i64::MAX);
                (self.clone() - excess).clamped(self.low().min(other.low()), self.high().min(other.high()))
            }
        }
    }

    /// The larger of two.
    pub fn greatest(&self, other: &Self) -> Self {
        match (self.fixed(), other.fixed()) {
            (_, Some(limit)) => self.clamped(limit, i64::MAX),
            (Some(limit), _) => other.clamped(limit, i64::MAX),
            _ => {
                let lack = (other.clone() - self.clone()).clamped(0, i64::MAX);
                (self.clone() + lack).clamped(self.low().max(other.low()), self.high().max(other.high()))
            }
        }
    }

    /// The quotient, rounded down. A divisor below one counts as one.
    pub fn div_floor(&self, divisor: i64) -> Self {
        if divisor <= 1 || self.sum.is_none() {
            return Self { constant: self.constant.div_euclid(divisor.max(1)), sum: self.sum.clone() };
        }
        let (inner, low, high) = self.unclamped();
        if inner != *self {
            return inner.div_floor(divisor).clamped(low.div_euclid(divisor), high.div_euclid(divisor));
        }
        let (whole, rest): (Vec<_>, Vec<_>) =
            self.varying_terms().iter().cloned().partition(|(_, own)| own % divisor == 0);
        let whole = Self::from_terms(whole.into_iter().map(|(product, own)| (product, own / divisor)));
        let shared = rest.iter().fold(divisor, |shared, &(_, own)| gcd(shared, own));
        let rest = Self::from_terms(rest.into_iter().map(|(product, own)| (product, own / shared)));
        let (rest, divisor) = (rest + self.constant.div_euclid(shared), divisor / shared);
        whole
            + match rest.lone_factor() {
                Some((Factor::Quotient(inner, first), 1)) => (inner.clone()
                    + rest.constant.saturating_mul(*first))
                .div_floor(first.saturating_mul(divisor)),
                _ => {
                    let remainder =
                        Self { constant: rest.constant.rem_euclid(divisor), sum: rest.sum.clone() };
                    Self::of_factor(Factor::Quotient(remainder, divisor)) + rest.constant.div_euclid(divisor)
                }
            }
    }

    /// The quotient, rounded up.
    pub fn div_ceil(&self, divisor: i64) -> Self {
        (self.clone() + (divisor.max(1) - 1)).div_floor(divisor)
    }

    /// The quotient, if the divisor is a factor of it as a polynomial.
    pub fn div_exact(&self, divisor: &Self) -> Option<Self> {
        let ((leading, scale), mut rest, mut quotient) =
            (divisor.terms().next_back()?, self.clone(), Self::default());
        for _ in 0..Self::MAX_FACTORS {
            let Some((product, coefficient)) = rest.terms().next_back() else { return Some(quotient) };
            (coefficient.checked_rem(scale)? == 0).then_some(())?;
            let term = Self::from_terms([(product.over(&leading)?, coefficient / scale)]);
            (rest, quotient) = (rest - term.clone() * divisor.clone(), quotient + term);
        }
        None
    }

    /// How many of the indices `start..start + len` an axis of this length has.
    pub fn window(&self, start: usize, len: usize) -> Self {
        (self.clone() - Self::from(start)).clamped(0, len.try_into().unwrap_or(i64::MAX))
    }

    /// The length of an axis whose first `bound` indices have this length, and whose others have `next`. `None` unless
    /// the first are sure to be full whenever the others are not empty.
    pub fn followed_by(&self, bound: usize, next: &Self) -> Option<Self> {
        let bound = Self::from(bound);
        if *self == bound || next.fixed() == Some(0) {
            return Some(self.clone() + next.clone());
        }
        let ((whole, low, high), (rest, start, len)) = (self.unclamped(), next.unclamped());
        (bound.constant == high && start == 0 && whole.clone() - bound == rest)
            .then(|| whole.clamped(low, high.saturating_add(len)))
    }
}

/// A size as it is stored: each term's factors, with its coefficient.
#[derive(Serialize, Deserialize)]
struct Terms(Vec<(Vec<Factor>, i64)>);

impl From<Size> for Terms {
    fn from(size: Size) -> Self {
        Self(size.terms().map(|(Product(factors), coefficient)| (factors, coefficient)).collect())
    }
}

impl TryFrom<Terms> for Size {
    type Error = &'static str;

    fn try_from(Terms(terms): Terms) -> Result<Self, Self::Error> {
        let is_sound = |factor: &Factor| match factor {
            Factor::Variable(own) => own.low <= own.high && own.high.checked_sub(own.low).is_some(),
            Factor::Quotient(_, divisor) => *divisor > 0,
            Factor::Clamp(_, low, high) => low <= high,
        };
        if !terms.iter().flat_map(|(factors, _)| factors).all(is_sound) {
            return Err("a size has an empty range, or a divisor below one");
        }
        let sorted = |(factors, coefficient)| (Product(factors).times(&Product::default()), coefficient);
        Ok(Self::from_terms(terms.into_iter().map(sorted)))
    }
}

impl From<i64> for Size {
    fn from(constant: i64) -> Self {
        Self { constant, sum: None }
    }
}

impl From<usize> for Size {
    fn from(len: usize) -> Self {
        len.try_into().unwrap_or(i64::MAX).into()
    }
}

impl From<Variable> for Size {
    fn from(variable: Variable) -> Self {
        Self::of_factor(Factor::Variable(variable.into()))
    }
}

impl Add<i64> for Size {
    type Output = Self;

    fn add(self, other: i64) -> Self {
        Self { constant: self.constant.saturating_add(other), ..self }
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        match (self.fixed(), other.fixed()) {
            (_, Some(constant)) => self + constant,
            (Some(constant), _) => other + constant,
            _ => Self::from_terms(self.terms().chain(other.terms())),
        }
    }
}

impl Mul<i64> for Size {
    type Output = Self;

    fn mul(self, by: i64) -> Self {
        match self.fixed() {
            Some(constant) => constant.saturating_mul(by).into(),
            None if by == 1 => self,
            None => Self::from_terms(self.terms().map(|(product, own)| (product, own.saturating_mul(by)))),
        }
    }
}

impl Mul for Size {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        match (self.fixed(), other.fixed()) {
            (_, Some(constant)) => self * constant,
            (Some(constant), _) => other * constant,
            _ => Self::from_terms(self.terms().flat_map(|(a, left)| {
                other.terms().map(move |(b, right)| (a.times(&b), left.saturating_mul(right)))
            })),
        }
    }
}

impl Neg for Size {
    type Output = Self;

    fn neg(self) -> Self {
        self * -1
    }
}

impl Sub for Size {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl core::iter::Product for Size {
    fn product<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(1i64.into(), Mul::mul)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.sum.is_none() {
            return self.constant.fmt(f);
        }
        for (position, (Product(factors), coefficient)) in self.terms().rev().enumerate() {
            f.write_str(["", "-", " + ", " - "][2 * position.min(1) + usize::from(coefficient < 0)])?;
            let has_number = coefficient.unsigned_abs() != 1 || factors.is_empty();
            if has_number {
                write!(f, "{}", coefficient.unsigned_abs())?;
            }
            for (index, factor) in factors.iter().rev().enumerate() {
                f.write_str(if has_number || index > 0 { " * " } else { "" })?;
                let (open, close) = if has_number || factors.len() > 1 { ("(", ")") } else { ("", "") };
                match factor {
                    Factor::Variable(variable) => write!(f, "{}", variable.name.escape_debug()),
                    Factor::Quotient(inner, by) if inner.variable().is_some() => {
                        write!(f, "{open}{inner} / {by}{close}")
                    }
                    Factor::Quotient(inner, by) => write!(f, "{open}({inner}) / {by}{close}"),
                    Factor::Clamp(inner, low, high) => write!(f, "clamp({inner}, {low}, {high})"),
                }?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
