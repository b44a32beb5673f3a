//! Totals per aircraft for a year of flights. Kill it and run it again with the same `--dir`: it resumes.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "an application opens its own files")]

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use csv::ByteRecord;
use serde::{Deserialize, Serialize};
use siltstone::{ManualClock, Store, Ttl, ValueState};

const TOTALS: ValueState<Totals> = ValueState::new("totals").queryable();
const SEEN: ValueState<()> = ValueState::new("seen").ttl(Ttl::after_write(Duration::from_hours(7 * 24)));
const CHECKPOINT_ROWS: usize = 50_000;
const SHIPPED_INPUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/data/flights.csv.zst");
const COLUMNS: [&str; 4] = ["departure", "tailnum", "miles", "delay"];

/// Prints each aircraft's flights, miles, worst delay and stints (runs of flights less than 7 days apart).
#[derive(Parser)]
struct Args {
    /// A .csv or .csv.zst file with the columns departure (Unix seconds), tailnum, miles and delay
    #[arg(long, value_name = "FILE", default_value = SHIPPED_INPUT)]
    input: PathBuf,
    /// Keep the state in DIR/work and DIR/checkpoints, and resume from it [default: a temporary folder]
    #[arg(long)]
    dir: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Flight<'a> {
    departure: i64,
    tailnum: &'a str,
    miles: u64,
    delay: Option<i64>,
}

#[derive(Default, Serialize, Deserialize)]
struct Totals {
    flights: u64,
    miles: u64,
    worst_delay: Option<i64>,
    stints: u64,
}

/// Saved with each checkpoint: which input the state belongs to, and how much of it has been counted.
#[derive(Serialize, Deserialize)]
struct Position {
    digest: u128,
    rows: usize,
}

fn main() -> Result<()> {
    let Args { input, dir } = Args::parse();
    let table = match dir {
        Some(dir) => run(&input, &dir)?,
        None => run(&input, tempfile::tempdir()?.path())?,
    };
    match io::stdout().write_all(&table) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

fn run(input: &Path, dir: &Path) -> Result<Vec<u8>> {
    let digest = digest(input).with_context(|| format!("cannot read {input:?}"))?;
    let mut csv = csv::ReaderBuilder::new().trim(csv::Trim::All).flexible(true).from_reader(open(input)?);
    let header = csv.byte_headers()?.clone();
    let has = |column: &&str| header.iter().any(|name| name == column.as_bytes());
    ensure!(COLUMNS.iter().all(has), "line 1 of {input:?} must name the comma-separated columns {}", COLUMNS.join(","));

    let (work, checkpoints, clock) = (dir.join("work"), dir.join("checkpoints"), ManualClock::new(i64::MIN));
    let mut store = Store::<str>::builder(&work)
        .checkpoints(&checkpoints)
        .clock(clock.clone())
        .on_checkpoint(|report| _ = writeln!(io::stderr(), "{report}"))
        .open()?;
    let (totals, seen) = (store.register(TOTALS)?, store.register(SEEN)?);
    let mut position = store.position()?.unwrap_or(Position { digest, rows: 0 });
    ensure!(
        position.digest == digest,
        "{dir:?} holds the state of another input, or of this one before it was edited; \
         to start over, choose another --dir or delete {work:?} and {checkpoints:?}"
    );
    if position.rows > 0 {
        _ = writeln!(io::stderr(), "resuming after row {}", position.rows);
    }

    for record in csv.byte_records().skip(position.rows) {
        let record = record?;
        let bad_row = || format!("bad row on line {} of {input:?}", line_of(&record, input).unwrap_or_default());
        let flight = parse(&record, &header).with_context(bad_row)?;
        if !flight.tailnum.is_empty() {
            // The store's time never decreases and is part of each checkpoint, so late rows replay alike.
            clock.set(flight.departure.checked_mul(1000).context("departure is out of range").with_context(bad_row)?);
            let mut aircraft = store.key(flight.tailnum);
            let mut sum = aircraft.state(totals).get().with_context(bad_row)?.unwrap_or_default();
            sum.flights += 1;
            sum.miles = sum.miles.checked_add(flight.miles).context("total miles overflow").with_context(bad_row)?;
            sum.worst_delay = sum.worst_delay.max(flight.delay);
            sum.stints += u64::from(aircraft.state(seen).get()?.is_none());
            aircraft.state(totals).set(&sum)?;
            aircraft.state(seen).set(&())?;
        }
        position.rows += 1;
        if position.rows.is_multiple_of(CHECKPOINT_ROWS) {
            store.checkpoint(&position)?; // Returns at once; the files are written in the background.
        }
    }
    store.checkpoint(&position)?;

    let mut tailnums = store.keys(totals)?.collect::<Result<Vec<_>, _>>()?;
    tailnums.sort();
    let mut table = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
    table.write_record(["tailnum", "flights", "miles", "worst_delay", "stints"])?;
    for tailnum in &tailnums {
        table.serialize((tailnum, store.key(tailnum).state(totals).get()?))?;
    }
    store.close()?; // Waits for the checkpoints, and reports one that failed.
    Ok(table.into_inner()?)
}

fn open(input: &Path) -> io::Result<Box<dyn BufRead>> {
    let (file, compressed) = (File::open(input)?, input.extension().is_some_and(|extension| extension == "zst"));
    Ok(if compressed { Box::new(BufReader::new(zstd::Decoder::new(file)?)) } else { Box::new(BufReader::new(file)) })
}

fn digest(input: &Path) -> Result<u128> {
    ensure!(input.metadata()?.is_file(), "it must be a regular file, since it is read twice");
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    io::copy(&mut open(input)?, &mut hasher)?;
    Ok(hasher.digest128())
}

fn parse<'a>(record: &'a ByteRecord, header: &'a ByteRecord) -> Result<Flight<'a>> {
    ensure!(record.len() == header.len(), "expected {} fields, found {}", header.len(), record.len());
    record.deserialize(Some(header)).map_err(|error| match error.kind() {
        csv::ErrorKind::Deserialize { err, .. } => match err.field().map(|field| field as usize) {
            Some(at) => anyhow!("{} is \"{}\": {}", header[at].escape_ascii(), record[at].escape_ascii(), err.kind()),
            None => anyhow!("{err}"),
        },
        _ => error.into(),
    })
}

/// The line that `record` starts on. The csv crate's own count falls short after a CRLF or a blank line.
fn line_of(record: &ByteRecord, input: &Path) -> Option<usize> {
    let (start, bytes) = (record.position()?.byte(), open(input).ok()?.bytes().map_while(Result::ok));
    let before = bytes.zip(0..).take_while(|(byte, at)| *at < start || b"\r\n".contains(byte));
    Some(1 + before.filter(|(byte, _)| *byte == b'\n').count())
}
