//! Runs the `flights` example as a process, the way a user does.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "real processes need real files and time")]

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::Instant;

use tempfile::tempdir;

const EXPECTED: &str = include_str!("../examples/data/expected.csv");
const HEADER: &str = "departure,tailnum,origin,dest,miles,delay\n";
const TABLE_HEADER: &str = "tailnum,flights,miles,worst_delay,stints\n";

/// `cargo test --test flights` builds no examples, so ask Cargo for this one.
static EXAMPLE: LazyLock<PathBuf> = LazyLock::new(|| {
    // What Cargo has set for this test would make some build scripts run again.
    let is_own = |name: &str| ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.starts_with(prefix));
    let build = Command::new(env!("CARGO"))
        .env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| !is_own(&name.to_string_lossy())))
        .args(["build", "--example", "flights", "--message-format=json-render-diagnostics", "--profile"])
        .arg(if cfg!(debug_assertions) { "dev" } else { "release" })
        // With the features of the whole workspace, a build that has made it already is reused.
        .args(if cfg!(feature = "object-store") { &["--workspace", "--all-features"][..] } else { &[] })
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    assert!(build.status.success(), "{}", String::from_utf8_lossy(&build.stderr));
    let messages = serde_json::Deserializer::from_slice(&build.stdout).into_iter::<serde_json::Value>();
    messages.map(Result::unwrap).find_map(|message| message["executable"].as_str().map(PathBuf::from)).unwrap()
});

fn flights(dir: &Path) -> Command {
    let mut command = Command::new(&*EXAMPLE);
    command.arg("--dir").arg(dir).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn flights_on(dir: &Path, input: &str) -> Command {
    let path = dir.join("input.csv");
    fs::write(&path, input).unwrap();
    let mut command = flights(dir);
    command.arg("--input").arg(path);
    command
}

/// Returns standard error.
#[track_caller]
fn prints(command: &mut Command, expected: &str) -> String {
    let output = command.output().unwrap();
    let (stdout, stderr) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert!(output.status.success(), "{stderr}");
    let difference = stdout.lines().zip(expected.lines()).find(|(found, expected)| found != expected);
    assert!(stdout == expected, "first difference: {difference:?}\n{stderr}");
    stderr
}

#[track_caller]
fn refuses(command: &mut Command, message: &str) {
    let output = command.output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{stderr}");
    assert!(output.stdout.is_empty());
    assert!(stderr.contains(message), "{message:?} is not in: {stderr}");
}

fn resumed_row(stderr: &str) -> Option<usize> {
    stderr.lines().find_map(|line| line.strip_prefix("resuming after row ")).map(|row| row.parse().unwrap())
}

/// Sends SIGKILL, and then perhaps loses the working directory.
fn kill(mut child: Child, dir: &Path, keep_work: bool) {
    child.kill().unwrap();
    child.wait().unwrap();
    if !keep_work && dir.join("work").exists() {
        fs::remove_dir_all(dir.join("work")).unwrap();
    }
}

#[test]
fn prints_the_expected_table_and_a_line_per_checkpoint() {
    let stderr = prints(&mut Command::new(&*EXAMPLE), EXPECTED);
    assert_eq!(stderr.lines().map(|line| line.starts_with("checkpoint ")).collect::<Vec<_>>(), [true; 7], "{stderr}");
}

#[test]
fn resumes_when_killed_right_after_a_checkpoint() {
    for (checkpoints, keep_work) in [(1, true), (3, false)] {
        let dir = tempdir().unwrap();
        // Nobody reads the table, which is larger than a pipe's usual buffer, so the process is there to be killed.
        let mut child = flights(dir.path()).spawn().unwrap();
        let line = BufReader::new(child.stderr.as_mut().unwrap()).lines().nth(checkpoints - 1).unwrap().unwrap();
        kill(child, dir.path(), keep_work);
        assert!(line.starts_with("checkpoint "), "{line}");
        let stderr = prints(&mut flights(dir.path()), EXPECTED);
        assert!(resumed_row(&stderr) >= Some(checkpoints * 50_000), "{stderr}");
    }
}

#[test]
fn resumes_when_killed_at_random_moments() {
    let seed = std::env::var("SEED").map_or(2013, |seed| seed.parse().unwrap());
    println!("SEED={seed}");
    let (mut rng, dir) = (fastrand::Rng::with_seed(seed), tempdir().unwrap());
    let (mut command, started) = (flights(dir.path()), Instant::now());
    prints(&mut command, EXPECTED);
    let (mut span, mut resumed) = (started.elapsed(), [0, 0]);
    for round in 0..20 {
        let (dir, keep_work) = (tempdir().unwrap(), round % 2 == 0);
        // The second kill can land in the recovery from the first.
        for share in [1.0, 0.3] {
            let child = flights(dir.path()).spawn().unwrap();
            std::thread::sleep(span.mul_f64(share * rng.f64()));
            kill(child, dir.path(), keep_work);
        }
        match resumed_row(&prints(&mut flights(dir.path()), EXPECTED)) {
            Some(_) => resumed[round % 2] += 1,
            // The machine may have become slower since the run was timed.
            None => span = span.mul_f64(1.3),
        }
        if resumed.iter().all(|&runs| runs >= 2) {
            return;
        }
    }
    panic!("too few runs resumed, with and without the working directory: {resumed:?}");
}

#[test]
fn late_rows_count_alike_after_a_restart() {
    // The first checkpoint falls just before B's rows. They are 8 days apart, but both earlier than the store's time.
    let input = format!("{HEADER}{}0,B,,,1,\n691200,B,,,1,\n", "9000000,A,,,1,\n".repeat(50_000));
    let expected = format!("{TABLE_HEADER}A,50000,50000,,1\nB,2,2,,1\n");
    // Rows without a tailnum keep the process busy, so that the kill comes before the next checkpoint.
    let input = input + &"99000000,,,,1,\n".repeat(49_000);
    prints(&mut flights_on(tempdir().unwrap().path(), &input), &expected);

    let dir = tempdir().unwrap();
    let mut child = flights_on(dir.path(), &input).spawn().unwrap();
    BufReader::new(child.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    kill(child, dir.path(), false);
    assert!(resumed_row(&prints(&mut flights_on(dir.path(), &input), &expected)).is_some());
}

#[test]
fn a_bad_row_is_named_by_its_line() {
    for (row, reason) in [
        ("2,A,,,far,0", "miles is \"far\""),
        ("2,A,,,1,1.5", "delay is \"1.5\""),
        ("soon,,,,1,0", "departure is \"soon\""),
        ("2,A,,,1", "expected 6 fields, found 5"),
        ("2,\"A,,,1,0", "expected 6 fields, found 2"),
        ("2,A,,,18446744073709551615,0", "total miles overflow"),
        ("9223372036854775807,A,,,1,0", "departure is out of range"),
    ] {
        for newline in ["\n", "\r\n"] {
            let dir = tempdir().unwrap();
            let input = format!("{HEADER}1,A,,,1,0\n\n{row}\n3,A,,,1,0\n").replace('\n', newline);
            refuses(&mut flights_on(dir.path(), &input), "line 4 ");
            refuses(&mut flights_on(dir.path(), &input), reason);
        }
    }
}

#[test]
fn the_state_of_another_input_is_refused_and_kept() {
    let dir = tempdir().unwrap();
    let (first, second) = (format!("{HEADER}1,A,,,1,0\n"), format!("{HEADER}1,A,,,2,0\n"));
    let expected = format!("{TABLE_HEADER}A,1,1,0,1\n");
    prints(&mut flights_on(dir.path(), &first), &expected);
    refuses(&mut flights_on(dir.path(), &second), "choose another --dir");
    assert_eq!(resumed_row(&prints(&mut flights_on(dir.path(), &first), &expected)), Some(1));

    // What the message advises works.
    for name in ["work", "checkpoints"] {
        fs::remove_dir_all(dir.path().join(name)).unwrap();
    }
    prints(&mut flights_on(dir.path(), &second), &format!("{TABLE_HEADER}A,1,2,0,1\n"));
}

#[test]
fn an_input_without_rows_gives_an_empty_table() {
    prints(&mut flights_on(tempdir().unwrap().path(), HEADER), TABLE_HEADER);
}

#[test]
fn a_missing_or_wrong_header_is_refused() {
    let title = format!("Flights\n{HEADER}");
    for input in ["", &title, &HEADER.replace(',', ";"), "departure,tailnum,miles\n1,A,1\n", "departure,miles,delay"] {
        refuses(&mut flights_on(tempdir().unwrap().path(), input), "departure,tailnum,miles,delay");
    }
}

#[test]
fn reads_and_writes_csv_as_spreadsheets_do() {
    let input = "\u{feff}tailnum, delay, miles, departure\r\n\"A,1\", -3, 5, -604800\r\n\r\n\"A,1\",,5,0";
    prints(&mut flights_on(tempdir().unwrap().path(), input), &format!("{TABLE_HEADER}\"A,1\",2,10,-3,2\n"));
}

#[test]
fn closed_pipes_end_quietly() {
    let (dir, (reader, writer)) = (tempdir().unwrap(), std::io::pipe().unwrap());
    drop(reader);
    let status = flights_on(dir.path(), HEADER).stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
    assert!(status.success());
}
