//! Through a proxy, every answer equals a completed checkpoint while a job of several processes writes, is killed and
//! rescales. The processes are this test, run again with `SETUP` in their environment.
//!
//! Each write adds an amount that is never used again, so a value that was not committed equals no checkpoint.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Lines, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use siltstone::inspect::{Request, Row, Source};
use siltstone::{CheckpointId, Coordinator, Prepared, Query, Store, Ticket, ValueState, key_group};
use siltstone_query::{Client, Error, Proxy, Server};

use crate::support::{PATIENCE, Port, client, eventually, get, patient, url};

const TEST: &str = "processes::every_answer_is_a_completed_checkpoint_through_kills_and_rescales";
const SETUP: &str = "SILTSTONE_TEST_SUBTASK";
/// Tells a subtask's replies from what the test harness prints.
const MARK: &str = "reply: ";

const TOTALS: ValueState<u64> = ValueState::new("totals").queryable();
const KEYS: u64 = 300;
const KEY_GROUPS: u16 = 128;

#[derive(Serialize, Deserialize)]
struct Setup {
    work: PathBuf,
    checkpoints: PathBuf,
    ticket: Ticket,
    subtask: (u16, u16),
    address: SocketAddr,
}

#[derive(Serialize, Deserialize)]
enum Order {
    /// Adds this, times its number, to each key, and publishes that.
    Add(u64),
    /// Writes until it is killed.
    Churn,
    Prepare(CheckpointId),
    Committed(CheckpointId),
}

fn reply(value: &impl Serialize) {
    println!("{MARK}{}", serde_json::to_string(value).unwrap());
}

/// Follows orders until its input ends.
fn run_subtask(Setup { work, checkpoints, ticket, subtask: (index, parallelism), address }: Setup) {
    let builder = Store::<u64>::builder(work).checkpoints(checkpoints).subtask(index, parallelism);
    let mut store = builder.join(&ticket).open().unwrap();
    let (totals, groups) = (store.register(TOTALS).unwrap(), store.key_groups());
    let _server = Server::builder().listen(address).limits(patient()).reader(store.reader().unwrap()).start().unwrap();
    // This process's proxy variables name a dead port.
    assert_eq!(client(address).list().unwrap().operators[0].key_groups, groups);
    let add = |store: &mut Store<u64>, amount: u64| {
        for key in (1..=KEYS).filter(|key| groups.contains(key_group(key, KEY_GROUPS).unwrap())) {
            store.key(&key).state(totals).update(|total| total.unwrap_or(0) + amount * key).unwrap();
        }
        store.publish().unwrap().wait().unwrap();
    };
    reply(&());
    for line in std::io::stdin().lines() {
        match serde_json::from_str(&line.unwrap()).unwrap() {
            Order::Add(amount) => add(&mut store, amount),
            Order::Committed(id) => store.notify_committed(id),
            Order::Prepare(id) => {
                reply(&store.prepare(id, &()).unwrap().wait().unwrap());
                continue;
            }
            Order::Churn => loop {
                add(&mut store, 1 << 32);
                // This panics once the test is gone, and blocks once the pipe is full.
                reply(&());
            },
        }
        reply(&());
    }
}

/// Dropping this kills the process with SIGKILL.
struct Subtask {
    process: Child,
    replies: Lines<BufReader<ChildStdout>>,
}

impl Subtask {
    fn start(setup: &Setup, dead: &Port) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([TEST, "--exact", "--nocapture"]).env(SETUP, serde_json::to_string(setup).unwrap());
        command.envs(["http_proxy", "HTTP_PROXY", "ALL_PROXY"].map(|name| (name, url(dead.address))));
        command.env_remove("no_proxy").env_remove("NO_PROXY");
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut subtask = Self { replies: BufReader::new(process.stdout.take().unwrap()).lines(), process };
        subtask.next_reply::<()>();
        subtask
    }

    fn next_reply<T: DeserializeOwned>(&mut self) -> T {
        let reply = self.replies.find_map(|line| Some(line.unwrap().split_once(MARK)?.1.to_owned()));
        serde_json::from_str(&reply.expect("the subtask has died")).unwrap()
    }

    fn order<T: DeserializeOwned>(&mut self, order: &Order) -> T {
        writeln!(self.process.stdin.as_ref().unwrap(), "{}", serde_json::to_string(order).unwrap()).unwrap();
        self.next_reply()
    }
}

impl Drop for Subtask {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// What the job has done, for the askers to check against.
#[derive(Default)]
struct History {
    /// The sum of all amounts in each completed checkpoint.
    sums: Mutex<HashMap<Option<CheckpointId>, u64>>,
    last_amount: AtomicU64,
    answers: AtomicU64,
    has_ended: AtomicBool,
}

/// One run of the job, from a restore to a failure.
struct Run<'a> {
    history: &'a History,
    coordinator: Coordinator,
    subtasks: Vec<Subtask>,
    id: CheckpointId,
    sum: u64,
}

impl<'a> Run<'a> {
    fn start(history: &'a History, dir: &Path, ports: &[Port], dead: &Port) -> Self {
        let checkpoints = dir.join("checkpoints");
        let coordinator = Coordinator::builder(&checkpoints).operator("main", KEY_GROUPS).open().unwrap();
        let (ticket, id) = (coordinator.ticket(), coordinator.ticket().last_id());
        let start = |(port, index): (&Port, u16)| {
            let (work, subtask) = (dir.join(port.address.port().to_string()), (index, ports.len() as u16));
            let (checkpoints, ticket) = (checkpoints.clone(), ticket.clone());
            Subtask::start(&Setup { work, checkpoints, ticket, subtask, address: port.address }, dead)
        };
        let subtasks = ports.iter().zip(0..).map(start).collect();
        let sum = history.sums.lock()[&Some(id).filter(|id| id.0 > 0)];
        Self { history, coordinator, subtasks, id, sum }
    }

    fn order_all<T: DeserializeOwned>(&mut self, order: Order) -> Vec<T> {
        self.subtasks.iter_mut().map(|subtask| subtask.order(&order)).collect()
    }

    fn write(&mut self) {
        let amount = self.history.last_amount.fetch_add(1, Ordering::Relaxed) + 1;
        self.order_all::<()>(Order::Add(amount));
        self.sum += amount;
    }

    /// Returns the parts and their sum. The job has written on by then.
    fn prepare(&mut self) -> (Vec<Prepared>, u64) {
        self.write();
        self.id.0 += 1;
        let prepared = (self.order_all(Order::Prepare(self.id)), self.sum);
        self.write();
        prepared
    }

    fn commit(&mut self, (parts, sum): (Vec<Prepared>, u64)) {
        self.coordinator.commit(parts).unwrap();
        self.history.sums.lock().insert(Some(self.id), sum);
    }
}

/// Notes which checkpoint a typed query was answered from.
struct Noting<'a>(&'a Client, std::cell::Cell<Option<CheckpointId>>);

impl Source for Noting<'_> {
    type Error = Error;

    fn row(&self, request: Request<'_>) -> Result<Row, Error> {
        self.0.read(request).inspect(|answer| self.1.set(answer.checkpoint)).map(|answer| answer.row)
    }
}

/// Asks for all keys over and over, typed or as `curl` would. No query may fail.
fn keep_asking(history: &History, proxy: SocketAddr, typed: bool, seen: &Mutex<Vec<Option<CheckpointId>>>) {
    let (query, client) = (Query::new(TOTALS).unwrap(), client(proxy));
    for key in (1..=KEYS).cycle().take_while(|_| !history.has_ended.load(Ordering::Relaxed)) {
        let floor = seen.lock()[key as usize - 1];
        let (total, checkpoint) = if typed {
            let source = Noting(&client, None.into());
            (query.get(&source, &key).unwrap(), source.1.get())
        } else {
            let answer = get(proxy, &format!("/v1/get?state=totals&key={key}")).json();
            (answer["value"].as_u64(), answer["checkpoint"].as_u64().map(CheckpointId))
        };
        let sum = *history.sums.lock().get(&checkpoint).unwrap_or_else(|| panic!("{checkpoint:?} is not complete"));
        assert_eq!(total, checkpoint.map(|_| sum * key), "key {key} in {checkpoint:?}");
        assert!(checkpoint >= floor, "key {key} went back from {floor:?} to {checkpoint:?}");
        let mut seen = seen.lock();
        seen[key as usize - 1] = checkpoint.max(seen[key as usize - 1]);
        history.answers.fetch_add(1, Ordering::Relaxed);
    }
}

#[test]
fn every_answer_is_a_completed_checkpoint_through_kills_and_rescales() {
    if let Ok(setup) = std::env::var(SETUP) {
        return run_subtask(serde_json::from_str(&setup).unwrap());
    }
    let (dir, history) = (tempfile::tempdir().unwrap(), Arc::new(History::default()));
    let (dead, ports) = (Port::reserve(), [(); 9].map(|()| Port::reserve()));
    let urls = |ports: &[Port]| Vec::from_iter(ports.iter().map(|port| url(port.address)));
    let limits = patient().time(PATIENCE / 2);
    let proxy = Proxy::builder().limits(limits).servers(urls(&ports[..3])).start().unwrap();
    let (address, seen) = (proxy.address(), Arc::new(Mutex::new(vec![None; KEYS as usize])));
    history.sums.lock().insert(None, 0);
    let askers = [true, false].map(|typed| {
        let (history, seen) = (history.clone(), seen.clone());
        thread::spawn(move || keep_asking(&history, address, typed, &seen))
    });
    let wait_until = |what: &str, holds: &dyn Fn() -> bool| {
        eventually(what, || {
            assert!(!askers.iter().any(|asker| asker.is_finished()), "an asker has failed");
            holds()
        });
    };
    let let_them_ask = || {
        let enough = history.answers.load(Ordering::Relaxed) + 2 * KEYS;
        wait_until("all keys have been asked for", &|| history.answers.load(Ordering::Relaxed) > enough);
    };
    let work = |run: &mut Run<'_>| {
        for commits in [true, false, true] {
            let prepared = run.prepare();
            let_them_ask();
            if commits {
                run.commit(prepared);
                run.order_all::<()>(Order::Committed(run.id));
                wait_until("all keys have moved on", &|| seen.lock().iter().all(|id| *id == Some(run.id)));
            }
        }
    };
    let start = |ports: &[Port]| Run::start(&history, dir.path(), ports, &dead);

    // Killed while writing, with a checkpoint prepared whose id the next run uses again.
    let mut run = start(&ports[..3]);
    work(&mut run);
    run.prepare();
    run.order_all::<()>(Order::Churn);
    let_them_ask();
    drop(run);

    // Restarted in place. Then the only subtask that has heard of a commit is killed, and the others are left over.
    let mut leftover = start(&ports[..3]);
    work(&mut leftover);
    let prepared = leftover.prepare();
    leftover.commit(prepared);
    leftover.subtasks[1].order::<()>(&Order::Committed(leftover.id));
    let_them_ask();
    leftover.subtasks.remove(1);

    // Rescaled to two at new addresses, while the leftovers still claim their key groups.
    proxy.set_servers(urls(&ports[..5])).unwrap();
    let mut run = start(&ports[3..5]);
    work(&mut run);
    drop(run);

    // Rescaled to four. Until they are up, only the leftovers answer, from an old checkpoint.
    proxy.set_servers(urls(&ports)).unwrap();
    let mut run = start(&ports[5..]);
    work(&mut run);
    drop((run, leftover));

    // Back to three, at addresses that had other key groups.
    let mut run = start(&ports[4..7]);
    work(&mut run);
    history.has_ended.store(true, Ordering::Relaxed);
    askers.into_iter().for_each(|asker| asker.join().unwrap());
    println!("{} answers from {} checkpoints", history.answers.load(Ordering::Relaxed), history.sums.lock().len() - 1);
}
