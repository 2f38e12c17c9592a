//! `popfit pack`

mod buffers;
mod table;

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use memplan::pack::{Buffer, Options, PackError, Packing, pack_with};
use serde_json::json;

use self::table::Table;
use crate::cli::output::{self, against_bound};
use crate::cli::text;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The buffers, in MiniMalloc's format: columns id, lower, upper and size, and optionally alignment,
    /// offset, hint and gaps
    #[arg(value_name = "IN.csv")]
    file: PathBuf,
    /// Where to write the same rows with their offsets
    #[arg(long, value_name = "OUT.csv")]
    pub(crate) out: PathBuf,
    /// Stop at the first packing this low, and fail if none is found: 1500000, 4MiB, 4MB [default: find
    /// the lowest]
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| parse_size::parse_size(text.trim()))]
    capacity: Option<u64>,
    /// Search for at most this long [default: a fixed amount of work, which takes several seconds and
    /// always gives the same result]
    #[arg(long, value_name = "S", value_parser = seconds)]
    seconds: Option<Duration>,
    /// What separates the columns, or `tab` [default: detected]
    #[arg(long, value_name = "CHAR", value_parser = separator)]
    separator: Option<u8>,
    /// Print one JSON object instead of text
    #[arg(long)]
    json: bool,
}

fn seconds(text: &str) -> Result<Duration> {
    let number = text.trim().strip_suffix(['s', 'S']).unwrap_or(text);
    let seconds = number.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.context("expected a number of seconds, such as 10 or 0.5")
}

fn separator(text: &str) -> Result<u8> {
    match text.as_bytes() {
        name if name.eq_ignore_ascii_case(b"tab") || name == b"\\t" => Ok(b'\t'),
        &[byte] => Ok(byte),
        _ => bail!("expected one ASCII character, or `tab`"),
    }
}

pub(crate) fn pack(args: &Args) -> Result<String> {
    let (start, text) = (Instant::now(), text::read(&args.file)?);
    let attempt = || -> Result<_> {
        let table = Table::parse(&text, args.separator)?;
        let packing =
            search(&buffers::read(&table)?, args, start)?.map_err(|error| buffers::blame(&table, error))?;
        check_fit(&packing, args)?;
        Ok((table, packing))
    };
    let (table, packing) = attempt().with_context(|| args.file.display().to_string())?;
    crate::write_atomically(&args.out, |file| {
        table.write(file, packing.offsets()).map_err(std::io::Error::other)
    })?;

    let unread = table.unread_columns();
    if !unread.is_empty() {
        output::note(format_args!("note: these columns were copied, but play no part: {unread:?}"));
    }
    if !args.json {
        return Ok(against_bound("height", packing.height(), packing.lower_bound()));
    }
    let report = json!({
        "height": packing.height(),
        "lower_bound": packing.lower_bound(),
        "proven_best": packing.is_optimal(),
        "buffers": packing.offsets().len(),
    });
    Ok(report.to_string())
}

fn search(buffers: &[Buffer], args: &Args, start: Instant) -> Result<Result<Packing, PackError>> {
    const TICKS: u64 = 1000;
    let work_limit = if args.seconds.is_some() { u64::MAX } else { Options::DEFAULT_WORK_LIMIT };
    let options =
        args.capacity.into_iter().fold(Options::default().work_limit(work_limit), Options::capacity);
    let bar = output::progress_with_message(TICKS)?;
    Ok(pack_with(buffers, &options, |progress| {
        let spent = match args.seconds {
            Some(limit) => start.elapsed().div_duration_f64(limit),
            None => progress.work as f64 / work_limit as f64,
        };
        bar.set_message(format!("height {}, lower bound {}", progress.height, progress.lower_bound));
        bar.set_position((spent * TICKS as f64) as u64);
        if spent < 1.0 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }))
}

fn check_fit(packing: &Packing, args: &Args) -> Result<()> {
    let Some(capacity) = args.capacity.filter(|_| !packing.fits()) else { return Ok(()) };
    let best = format!(
        "the best height found is {} and the lower bound is {}",
        packing.height(),
        packing.lower_bound()
    );
    if packing.cannot_fit() {
        bail!("no packing fits in {capacity} bytes: {best}; raise --capacity");
    }
    bail!(
        "the search ended before anything fitted in {capacity} bytes: {best}; raise --seconds or --capacity"
    )
}
