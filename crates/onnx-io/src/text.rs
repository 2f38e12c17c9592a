//! Strings of the file, which need not be UTF-8.
//!
//! A byte that is not becomes the private-use character U+10FF00 plus its value, and is that byte again when it is
//! written. Those characters themselves are read as their four bytes, so two strings that differ stay different.

use std::borrow::Cow;
use std::path::PathBuf;

const ESCAPES: u32 = 0x10_ff00;

fn escape(byte: u8) -> char {
    char::from_u32(ESCAPES + u32::from(byte)).expect("the last plane has room for every byte")
}

fn escaped_byte(character: char) -> Option<u8> {
    u8::try_from(u32::from(character).checked_sub(ESCAPES)?).ok().filter(|byte| !byte.is_ascii())
}

pub(crate) fn from_bytes(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match escaped_byte(character) {
                Some(_) => text.extend(character.encode_utf8(&mut [0; 4]).bytes().map(escape)),
                None => text.push(character),
            }
        }
        text.extend(chunk.invalid().iter().copied().map(escape));
    }
    text
}

fn to_bytes(text: &str) -> Cow<'_, [u8]> {
    if text.is_ascii() {
        return text.as_bytes().into();
    }
    let mut bytes = Vec::new();
    for character in text.chars() {
        match escaped_byte(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    bytes.into()
}

/// The file that a string names.
pub(crate) fn to_path(text: &str) -> PathBuf {
    #[cfg(unix)]
    return <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(&to_bytes(text)).into();
    #[cfg(not(unix))]
    return text.into();
}

/// What the derived messages use in place of `prost`, whose own strings must be UTF-8.
pub(crate) mod codec {
    pub(crate) use prost::*;

    pub(crate) mod encoding {
        pub(crate) use prost::encoding::*;

        pub(crate) mod string {
            use bytes::{Buf, BufMut, Bytes};
            use prost::DecodeError;
            use prost::encoding::{self, DecodeContext, WireType};

            use crate::text::{from_bytes, to_bytes};

            pub(crate) fn merge(
                wire: WireType,
                value: &mut String,
                buffer: &mut impl Buf,
                context: DecodeContext,
            ) -> Result<(), DecodeError> {
                let mut bytes = Bytes::new();
                encoding::bytes::merge(wire, &mut bytes, buffer, context)
                    .map(|()| *value = from_bytes(&bytes))
            }

            pub(crate) fn merge_repeated(
                wire: WireType,
                values: &mut Vec<String>,
                buffer: &mut impl Buf,
                context: DecodeContext,
            ) -> Result<(), DecodeError> {
                let mut value = String::new();
                merge(wire, &mut value, buffer, context).map(|()| values.push(value))
            }

            pub(crate) fn encode(field: u32, value: &str, buffer: &mut impl BufMut) {
                let bytes = to_bytes(value);
                encoding::encode_key(field, WireType::LengthDelimited, buffer);
                encoding::encode_varint(bytes.len() as u64, buffer);
                buffer.put_slice(&bytes);
            }

            pub(crate) fn encode_repeated(field: u32, values: &[String], buffer: &mut impl BufMut) {
                values.iter().for_each(|value| encode(field, value, buffer));
            }

            pub(crate) fn encoded_len(field: u32, value: &str) -> usize {
                let len = to_bytes(value).len();
                encoding::key_len(field) + encoding::encoded_len_varint(len as u64) + len
            }

            pub(crate) fn encoded_len_repeated(field: u32, values: &[String]) -> usize {
                values.iter().map(|value| encoded_len(field, value)).sum()
            }
        }
    }
}
