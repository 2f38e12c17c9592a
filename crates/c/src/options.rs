//! What a model is compiled for.

use std::ffi::c_char;

use c_runtime::{Failure, elements, free, guarded, made, popfit_status, popfit_tensor, required, text};
use popfit::text::{parse_budget, parse_size};
use popfit::{Data, Options, TensorType};

/// What a model is compiled for. It and its functions are not in the runtime alone.
pub struct popfit_options(pub(crate) Options);

fn change(
    options: Option<&mut popfit_options>,
    change: impl FnOnce(Options) -> Result<Options, Failure>,
) -> popfit_status {
    guarded(|| {
        let options = required(options, "the options")?;
        change(options.0.clone()).map(|changed| options.0 = changed)
    })
}

/// Makes the default options.
#[unsafe(no_mangle)]
pub extern "C" fn popfit_options_new(options: Option<&mut *mut popfit_options>) -> popfit_status {
    made(options, || Ok(popfit_options(Options::default())))
}

/// Frees options, which may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn popfit_options_free(options: *mut popfit_options) {
    // SAFETY: the header asks for options of ours.
    unsafe { free(options) }
}

/// Lets a named dimension have any size from `low` to `high`, which may be equal.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn popfit_options_dim(
    options: Option<&mut popfit_options>,
    name: *const c_char,
    low: usize,
    high: usize,
) -> popfit_status {
    // SAFETY: the header asks for text.
    change(options, |options| Ok(options.dim_range(unsafe { text(name, "the name") }?, low..=high)))
}

/// The same for each of an input's `rank` axes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn popfit_options_shape(
    options: Option<&mut popfit_options>,
    input: *const c_char,
    rank: usize,
    low: *const usize,
    high: *const usize,
) -> popfit_status {
    change(options, |options| {
        // SAFETY: the header asks for text, and for so many lengths.
        let (input, low, high) = unsafe {
            (text(input, "the input")?, elements(low, rank, "low")?, elements(high, rank, "high")?)
        };
        Ok(options.shape_range(input, low.iter().zip(high).map(|(&low, &high)| low..=high)))
    })
}

/// Gives an input the shape of a value. The value is compiled in if it decides a shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn popfit_options_value(
    options: Option<&mut popfit_options>,
    input: *const c_char,
    value: Option<&popfit_tensor>,
) -> popfit_status {
    change(options, |options| {
        // SAFETY: the header asks for text.
        let input = unsafe { text(input, "the input") }?;
        // SAFETY: and for a value that has its bytes.
        let (dtype, shape, bytes) = unsafe { required(value, "the value")?.parts(input) }?;
        Ok(options.value(
            input,
            Data::build(TensorType::new(dtype, shape), |copy| copy.copy_from_slice(bytes))
                .map_err(Failure::argument)?,
        ))
    })
}

/// Keeps an output in an input's memory, so that it is that input at the next run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn popfit_options_state(
    options: Option<&mut popfit_options>,
    output: *const c_char,
    input: *const c_char,
) -> popfit_status {
    change(options, |options| {
        // SAFETY: the header asks for text.
        Ok(unsafe { options.state(text(output, "the output")?, text(input, "the input")?) })
    })
}

/// Sets an option as on the command line, as with "budget" and "4MiB". The keys are "budget", "max-memory", "max-length",
/// "threads", "simd", "cache-bytes", "seed" and "entry". "max-memory" limits what the program holds, with one arena.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn popfit_options_set(
    options: Option<&mut popfit_options>,
    key: *const c_char,
    value: *const c_char,
) -> popfit_status {
    change(options, |options| {
        // SAFETY: the header asks for text.
        let (key, value) = unsafe { (text(key, "the key")?, text(value, "the value")?) };
        let refuse = |cause: &dyn std::fmt::Display| {
            Failure::argument(format_args!("{key} cannot be {value:?}: {cause}"))
        };
        let (size, number) = (
            || parse_size(value).map_err(|cause| refuse(&cause)),
            || value.trim().parse::<usize>().map_err(|cause| refuse(&cause)),
        );
        Ok(match key {
            "budget" => options.budget(parse_budget(value).map_err(|cause| refuse(&cause))?),
            "max-memory" => options.memory_limit(size()?),
            "max-length" => options.max_length(number()?),
            "threads" => options.threads(number()?),
            "simd" => options.simd(value.parse().map_err(|cause| refuse(&cause))?),
            "cache-bytes" => options.cache_bytes(size()?),
            "seed" => options.seed(value.trim().parse().map_err(|cause| refuse(&cause))?),
            "entry" => options.entry(value),
            _ => return Err(Failure::argument(format_args!("there is no option {key:?}"))),
        })
    })
}
