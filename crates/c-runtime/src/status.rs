//! Status codes and messages, and the checks that every call makes of its pointers.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

/// What a call came to. After any but `POPFIT_OK`, `popfit_last_error` names the cause.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum popfit_status {
    /// It succeeded.
    POPFIT_OK = 0,
    /// A pointer is null, a name or a number is unknown, or a size, a type or a shape is wrong.
    POPFIT_BAD_ARGUMENT = 1,
    /// Another call must come first, as when an input has not been set or there has been no run.
    POPFIT_BAD_ORDER = 2,
    /// A file cannot be read or written, is damaged, or was changed while it was in use.
    POPFIT_BAD_FILE = 3,
    /// The model cannot be compiled, or the program cannot run on this processor.
    POPFIT_UNSUPPORTED = 4,
    /// A budget or a limit cannot be met, or the system has no more memory.
    POPFIT_NO_MEMORY = 5,
    /// A step refused a value, such as an index that is out of range.
    POPFIT_BAD_VALUE = 6,
    /// A fault in popfit. The objects that the call was given should only be freed.
    POPFIT_INTERNAL_ERROR = 7,
}

use popfit_status::*;

/// Why a call failed.
#[derive(Debug)]
pub struct Failure(pub popfit_status, pub String);

impl Failure {
    /// With the status `POPFIT_BAD_ARGUMENT`.
    pub fn argument(message: impl Display) -> Self {
        Self(POPFIT_BAD_ARGUMENT, message.to_string())
    }
}

impl From<runtime::Error> for Failure {
    fn from(error: runtime::Error) -> Self {
        use runtime::Error::*;
        let status = match &error {
            BadFile { .. } | Io(_) | BadProgram(_) => POPFIT_BAD_FILE,
            Kernel(runtime::KernelError::OutOfMemory(_)) => POPFIT_NO_MEMORY,
            Kernel(_) => POPFIT_UNSUPPORTED,
            Step { .. } | TooLong(_) => POPFIT_BAD_VALUE,
            _ => POPFIT_BAD_ARGUMENT,
        };
        Self(status, error.to_string())
    }
}

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

/// Does the work of a call, and lets no panic out.
pub fn guarded(work: impl FnOnce() -> Result<(), Failure>) -> popfit_status {
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let cause =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Failure(
            POPFIT_INTERNAL_ERROR,
            format!("a fault in popfit: {}", cause.unwrap_or("no more is known")),
        ))
    });
    let Err(Failure(status, message)) = outcome else { return POPFIT_OK };
    // The thread may be ending.
    let _ =
        MESSAGE.try_with(|own| own.replace(CString::new(message.replace('\0', "\\0")).unwrap_or_default()));
    status
}

/// The message of this thread's last call that failed, as UTF-8, or an empty one. It lasts until the next that fails.
#[unsafe(no_mangle)]
pub extern "C" fn popfit_last_error() -> *const c_char {
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The version of the library, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn popfit_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// An argument that must not be null.
pub fn required<T>(argument: Option<T>, name: &str) -> Result<T, Failure> {
    argument.ok_or_else(|| Failure::argument(format_args!("{name} is null")))
}

/// Some elements, which may be null if there are none.
///
/// # Safety
/// Unless it is null, it points to so many, which last for `'a`.
pub unsafe fn elements<'a, T>(start: *const T, count: usize, name: &str) -> Result<&'a [T], Failure> {
    if count == 0 {
        return Ok(&[]);
    }
    if !start.is_aligned() || count > isize::MAX as usize / size_of::<T>() {
        return Err(Failure::argument(format_args!("{name} is not aligned, or is absurdly long")));
    }
    // SAFETY: as the caller promises.
    required((!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start, count) }), name)
}

/// # Safety
/// It is null, or ends in a NUL and lasts for `'a`.
pub unsafe fn text<'a>(start: *const c_char, name: &str) -> Result<&'a str, Failure> {
    // SAFETY: as the caller promises.
    let text = required((!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }), name)?;
    text.to_str().map_err(|_| Failure::argument(format_args!("{name} is not UTF-8")))
}

/// # Safety
/// As for [`text`].
pub unsafe fn path(start: *const c_char) -> Result<PathBuf, Failure> {
    // SAFETY: as the caller promises.
    #[cfg(unix)]
    return required((!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }), "the path")
        .map(|path| <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(path.to_bytes()).into());
    // SAFETY: as above.
    #[cfg(not(unix))]
    unsafe { text(start, "the path") }.map(PathBuf::from)
}

/// Makes an object for the caller. Its place holds null if that fails.
pub fn made<T>(place: Option<&mut *mut T>, make: impl FnOnce() -> Result<T, Failure>) -> popfit_status {
    guarded(|| {
        let place = required(place, "the place for the result")?;
        *place = std::ptr::null_mut();
        *place = Box::into_raw(Box::new(make()?));
        Ok(())
    })
}

/// # Safety
/// It is null, or came from [`made`] and is not used again.
pub unsafe fn free<T>(object: *mut T) {
    guarded(|| {
        // SAFETY: as the caller promises.
        drop((!object.is_null()).then(|| unsafe { Box::from_raw(object) }));
        Ok(())
    });
}
