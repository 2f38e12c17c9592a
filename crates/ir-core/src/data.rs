//! The value of a tensor.

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tensor::{Element, Scalar, Shape, TensorType};

use crate::Error;

/// An immutable value: elements in row-major order. Clones share the bytes.
///
/// The bytes may lie in a mapped file, so they need not be aligned.
#[derive(Clone)]
pub struct Data {
    /// Behind a pointer, because every tensor of a graph has room for a value.
    ty: Arc<TensorType>,
    bytes: Bytes,
    evict: Option<Arc<Evict>>,
}

type Evict = dyn Fn(&[u8]) + Send + Sync;

/// The first `len` bytes of a vector.
struct Elements<T> {
    values: Vec<T>,
    len: usize,
}

impl<T: Element> AsRef<[u8]> for Elements<T> {
    fn as_ref(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.values)[..self.len]
    }
}

impl Data {
    /// Takes over a vector with one value per element of `shape`.
    pub fn new<T: Element>(shape: impl Into<Shape>, values: Vec<T>) -> Result<Self, Error> {
        let len = size_of_val(&values[..]);
        Self::from_bytes(TensorType::new(T::DTYPE, shape), Elements { values, len })
    }

    /// One element and no axes.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self::new([], vec![value]).expect("a scalar has one element")
    }

    /// One axis.
    pub fn vector<T: Element>(values: Vec<T>) -> Self {
        Self::new([values.len()], values).expect("the shape is the vector's length")
    }

    /// Keeps `owner` alive and reads its bytes where they are.
    pub fn from_bytes(ty: TensorType, owner: impl AsRef<[u8]> + Send + 'static) -> Result<Self, Error> {
        Self::checked(ty, Bytes::from_owner(owner))
    }

    /// Hands zeroed, aligned bytes to `fill`, and keeps what it writes.
    pub fn build(ty: TensorType, fill: impl FnOnce(&mut [u8])) -> Result<Self, Error> {
        ty.check()?;
        let len = ty.byte_len();
        let mut values = bytemuck::allocation::try_zeroed_vec::<u64>(len.div_ceil(8))
            .map_err(|()| Error::OutOfMemory(ty.clone()))?;
        fill(&mut bytemuck::cast_slice_mut(&mut values)[..len]);
        Self::from_bytes(ty, Elements { values, len })
    }

    /// A value of type `ty` with these elements, each converted as a cast would. Any that are missing are zero.
    pub fn from_scalars(ty: TensorType, elements: impl IntoIterator<Item = Scalar>) -> Result<Self, Error> {
        let dtype = ty.dtype;
        Self::build(ty, |bytes| Scalar::fill(dtype, bytes, elements))
    }

    fn checked(ty: TensorType, bytes: Bytes) -> Result<Self, Error> {
        ty.check()?;
        if bytes.len() != ty.byte_len() {
            return Err(Error::WrongLength(ty, bytes.len()));
        }
        Ok(Self { ty: Arc::new(ty), bytes, evict: None })
    }

    /// Says how [`evict`](Self::evict) can give back the memory under some of these bytes.
    pub fn with_eviction(self, evict: impl Fn(&[u8]) + Send + Sync + 'static) -> Self {
        Self { evict: Some(Arc::new(evict)), ..self }
    }

    /// Hints that the bytes will not be read soon. If they are in a mapped file, they stop taking up memory.
    pub fn evict(&self) {
        if let Some(evict) = &self.evict {
            evict(&self.bytes);
        }
    }

    /// Its type.
    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    /// Its bytes, in the machine's order.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Its elements, if they are stored as `T`. They are copied only if they are not aligned.
    pub fn values<T: Element>(&self) -> Option<Cow<'_, [T]>> {
        self.ty.dtype.is_stored_as::<T>().then(|| match bytemuck::try_cast_slice(&self.bytes) {
            Ok(values) => Cow::Borrowed(values),
            Err(_) => Cow::Owned(bytemuck::pod_collect_to_vec(&self.bytes)),
        })
    }

    /// Its elements in row-major order, whatever their type.
    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> + Clone {
        Scalar::in_bytes(self.ty.dtype, &self.bytes)
    }

    /// The value that all its elements have, if there are any and they have the same bits.
    pub fn splat_value(&self) -> Option<Scalar> {
        let count = self.ty.shape.element_count();
        let first = self.scalars().next()?;
        (count == 1 || self.flat_slice(1..count)? == self.flat_slice(0..count - 1)?).then_some(first)
    }

    /// The same value with its elements aligned: a copy, unless they already are.
    pub fn aligned(&self) -> Result<Self, Error> {
        if self.bytes.as_ptr().addr().is_multiple_of(self.ty.dtype.size()) {
            return Ok(self.clone());
        }
        Self::build(self.ty().clone(), |bytes| bytes.copy_from_slice(&self.bytes))
    }

    /// The same bytes, seen as another type of the same size.
    pub fn reinterpreted(&self, ty: TensorType) -> Result<Self, Error> {
        Ok(Self { evict: self.evict.clone(), ..Self::checked(ty, self.bytes.clone())? })
    }

    /// A run of elements in row-major order, sharing these bytes. `None` if it is out of range.
    pub fn flat_slice(&self, elements: Range<usize>) -> Option<Self> {
        let size = self.ty.dtype.size();
        let range = elements.start.checked_mul(size)?..elements.end.checked_mul(size)?;
        self.bytes.get(range.clone())?;
        let ty = Arc::new(TensorType::new(self.ty.dtype, [elements.len()]));
        Some(Self { ty, bytes: self.bytes.slice(range), evict: self.evict.clone() })
    }
}

/// Compares types and bytes, so NaN equals itself.
impl PartialEq for Data {
    fn eq(&self, other: &Self) -> bool {
        const AT_ONCE: usize = 1 << 20;
        let mut pairs = self.bytes.chunks(AT_ONCE).zip(other.bytes.chunks(AT_ONCE));
        let are_equal = |(ours, theirs): (&[u8], &[u8])| {
            let are_equal = ours == theirs;
            // Two large weights would otherwise both become resident.
            for (evict, bytes) in [(&self.evict, ours), (&other.evict, theirs)]
                .into_iter()
                .filter(|_| self.bytes.len() > AT_ONCE)
            {
                evict.iter().for_each(|evict| evict(bytes));
            }
            are_equal
        };
        self.ty == other.ty && (std::ptr::eq(self.bytes(), other.bytes()) || pairs.all(are_equal))
    }
}

impl Eq for Data {}

impl Hash for Data {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.ty, &self.bytes).hash(state);
    }
}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Data({})", self.ty)
    }
}
