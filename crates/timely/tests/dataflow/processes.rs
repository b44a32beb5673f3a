//! Real processes on loopback, killed at the two worst moments and restarted with other numbers of workers.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::{env, fs, thread};

use siltstone::Location;
use siltstone_timely::Options;
use timely::{CommunicationConfig, Config};

use crate::source::Generator;
use crate::{dataflow, files, hash_maps};

/// Forty seconds of event time, so twenty checkpoints. Their frontiers fall inside panes, sessions and joins.
const EVENTS: u64 = 400_000;
const CHECKPOINT_MS: u64 = 1_900;
const STALLED: &str = "stalled at checkpoint ";

fn stall(id: u64) -> ! {
    println!("\n{STALLED}{id}");
    loop {
        thread::park();
    }
}

/// What a process that [`start`] has started does.
fn be_worker(dir: PathBuf) {
    // A process whose peer never comes would wait for ever.
    thread::spawn(|| {
        thread::sleep(std::time::Duration::from_mins(2));
        std::process::exit(1);
    });
    let variable = |name| env::var(name).unwrap();
    let (process, addresses) =
        (variable("PROCESS").parse().unwrap(), variable("HOSTS").split(',').map(Into::into).collect());
    let communication = CommunicationConfig::Cluster { threads: 1, process, addresses, report: false, zerocopy: false };
    let [in_upload, in_sink] =
        ["IN_UPLOAD", "IN_SINK"].map(|name| env::var(name).map_or(u64::MAX, |id| id.parse().unwrap()));
    let uploads = Arc::new(AtomicU64::new(0));
    let options =
        Options::new(dir.join("work"), dir.join("checkpoints"), dataflow::UIDS).on_progress(move |progress| {
            // Some of this worker's stores have uploaded their part by then.
            if !progress.restoring && progress.id.0 == in_upload && uploads.fetch_add(1, Ordering::Relaxed) == 2 {
                stall(in_upload);
            }
        });
    let workers = timely::execute(Config { communication, worker: Default::default() }, move |worker| {
        let (place, results) = ((worker.index(), worker.peers()), dir.join("results"));
        let source = |saved: &[_]| Generator::new(EVENTS, place, saved);
        dataflow::run(worker, options.clone(), CHECKPOINT_MS, source, move |batch| {
            let id = batch.epoch / CHECKPOINT_MS + 1;
            if id >= in_sink {
                stall(id);
            }
            files::write(&results, batch)
        })
    });
    workers.unwrap().join().into_iter().for_each(|outcome| outcome.unwrap().unwrap());
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// The last process gets the variable `stall`.
fn start(dir: &Path, workers: usize, stall: Option<(&str, u64)>) -> Vec<Process> {
    let listeners = Vec::from_iter((0..workers).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()));
    let hosts = Vec::from_iter(listeners.into_iter().map(|it| it.local_addr().unwrap().to_string())).join(",");
    let spawn = |process: usize| {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]).stdout(Stdio::piped());
        command.env("JOB_DIR", dir).env("HOSTS", &hosts).env("PROCESS", process.to_string());
        command.envs(stall.filter(|_| process == workers - 1).map(|(name, id)| (name, id.to_string())));
        Process(command.spawn().unwrap())
    };
    (0..workers).map(spawn).collect()
}

/// Kills the process that stalls and then the others, and returns the checkpoint that it stalled at.
fn kill_when_stalled(mut processes: Vec<Process>) -> u64 {
    let mut victim = processes.pop().unwrap();
    let mut lines = BufReader::new(victim.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    let id = lines.find_map(|line| line.strip_prefix(STALLED)?.parse().ok()).expect("it ended without stalling");
    drop(victim);
    id
}

fn newest(dir: &Path) -> u64 {
    Location::from(dir.join("checkpoints")).list().unwrap()[0].id.0
}

fn results(dir: &Path) -> Vec<String> {
    let paths = fs::read_dir(dir.join("results")).unwrap().map(|entry| entry.unwrap().path());
    let texts =
        paths.filter(|path| !path.file_name().unwrap().to_str().unwrap().starts_with('.')).map(fs::read_to_string);
    let mut rows = Vec::from_iter(texts.flat_map(|text| Vec::from_iter(text.unwrap().lines().map(String::from))));
    rows.sort();
    rows
}

fn uninterrupted() -> Vec<String> {
    let (sender, rows) = mpsc::channel();
    timely::execute_directly(move |worker| {
        hash_maps::run(worker, Generator::new(EVENTS, (0, 1), &[]), move |row| {
            sender.send(format!("{row:?}")).unwrap()
        });
    });
    let mut rows = Vec::from_iter(rows);
    rows.sort();
    rows
}

#[test]
fn kills_and_rescales_lose_and_double_nothing() {
    if let Some(dir) = env::var_os("JOB_DIR") {
        return be_worker(dir.into());
    }
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    fs::create_dir(dir.join("results")).unwrap();

    for (workers, moment, id) in [(2, "IN_UPLOAD", 6), (2, "IN_SINK", 8), (3, "IN_UPLOAD", 20)] {
        let stalled_at = kill_when_stalled(start(dir, workers, Some((moment, id))));
        let committed = newest(dir);
        assert_eq!(committed >= stalled_at, moment == "IN_SINK", "{committed} after a kill at {stalled_at}");
        println!(
            "{workers} workers, killed {moment} at {stalled_at}: {committed} checkpoints, {} rows",
            results(dir).len()
        );
    }
    let before = results(dir).len();
    // The last worker starts on a new machine.
    fs::remove_dir_all(dir.join("work")).unwrap();
    let expected = uninterrupted();
    assert!(0 < before && before < expected.len());
    for kind in ["Hot", "Match", "Session"] {
        assert!(expected.iter().filter(|row| row.starts_with(kind)).count() > 20, "{kind}");
    }
    // A job that has ended repeats only its last batches, under the same names.
    for workers in [1, 2] {
        assert!(start(dir, workers, None).iter_mut().all(|process| process.0.wait().unwrap().success()));
        let found = results(dir);
        assert_eq!(found.iter().zip(&expected).find(|(found, expected)| found != expected), None);
        assert_eq!(found.len(), expected.len());
    }
    println!("all {} rows are equal", expected.len());
}
