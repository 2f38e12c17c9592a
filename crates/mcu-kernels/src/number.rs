//! Elements of any type, as floats or as integers.

pub use Type::*;

/// The type of an operand's elements.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Bool,
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    F32,
}

/// Reads an integer of up to 32 bits.
#[inline]
pub unsafe fn load(from: *mut u8, ty: Type) -> i32 {
    match ty {
        I8 => (*from.cast::<i8>()).into(),
        U8 => (*from).into(),
        Bool => (*from != 0).into(),
        I16 => (*from.cast::<i16>()).into(),
        U16 => (*from.cast::<u16>()).into(),
        _ => *from.cast::<i32>(),
    }
}

/// Writes the low bits of one.
#[inline]
pub unsafe fn store(to: *mut u8, ty: Type, value: i32) {
    match ty {
        I8 | U8 | Bool => *to = value as u8,
        I16 | U16 => *to.cast() = value as u16,
        _ => *to.cast() = value,
    }
}

/// What a kernel computes in.
pub trait Domain: core::fmt::Debug {
    /// The type of a value.
    type Value: Copy + Default + PartialOrd;

    /// Reads an element.
    unsafe fn load(from: *mut u8, ty: Type) -> Self::Value;
    /// Writes one.
    unsafe fn store(to: *mut u8, ty: Type, value: Self::Value);
}

/// `i64`, which holds every integer type.
#[derive(Clone, Copy, Debug)]
pub struct Integers;

impl Domain for Integers {
    type Value = i64;

    #[inline]
    unsafe fn load(from: *mut u8, ty: Type) -> i64 {
        match ty {
            I64 => *from.cast(),
            U32 => (*from.cast::<u32>()).into(),
            _ => load(from, ty).into(),
        }
    }

    #[inline]
    unsafe fn store(to: *mut u8, ty: Type, value: i64) {
        match ty {
            I64 => *to.cast() = value,
            Bool => *to = (value != 0).into(),
            _ => store(to, ty, value as i32),
        }
    }
}

/// `f32`
#[derive(Clone, Copy, Debug)]
pub struct Floats;

impl Domain for Floats {
    type Value = f32;

    #[inline]
    unsafe fn load(from: *mut u8, ty: Type) -> f32 {
        #[inline(never)]
        unsafe fn converted(from: *mut u8, ty: Type) -> f32 {
            if matches!(ty, I64 | U32) { Integers::load(from, ty) as f32 } else { load(from, ty) as f32 }
        }
        if ty == F32 { *from.cast() } else { converted(from, ty) }
    }

    #[inline]
    unsafe fn store(to: *mut u8, ty: Type, value: f32) {
        #[inline(never)]
        unsafe fn converted(to: *mut u8, ty: Type, value: f32) {
            Integers::store(to, ty, if ty == Bool { (value != 0.0).into() } else { value as i64 });
        }
        if ty == F32 { *to.cast() = value } else { converted(to, ty, value) }
    }
}
