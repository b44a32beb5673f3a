//! Queries a second on loopback, and what a reader thread costs a writer. As a test, it runs at a tiny size.

use std::hint::black_box;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use siltstone::inspect::Source;
use siltstone::{Budget, Query, Reader, Store, ValueHandle, ValueState, key_group};
use siltstone_query::{Client, Proxy, Server};

/// A key's own number, by which each answer is checked, and a count.
type Value = (u64, u64);
const COUNTS: ValueState<Value> = ValueState::new("counts").queryable();
const KEY_GROUPS: u16 = 128;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Clone, Copy)]
struct Size {
    keys: u64,
    query_time: Duration,
    updates_per_phase: u64,
    rounds: usize,
}

fn main() -> Result {
    let size = if std::env::args().any(|argument| argument == "--bench") {
        Size { keys: 1_000_000, query_time: Duration::from_secs(3), updates_per_phase: 1_000_000, rounds: 21 }
    } else {
        Size { keys: 1_000, query_time: Duration::from_millis(20), updates_per_phase: 1_000, rounds: 1 }
    };
    println!("{} keys, read at random; load average {}", size.keys, load_average());
    over_loopback(size)?;
    beside_a_writer(size)?;
    println!("\nload average {}", load_average());
    Ok(())
}

fn load_average() -> String {
    let text = std::fs::read_to_string("/proc/loadavg").unwrap_or("unknown".to_owned());
    Vec::from_iter(text.split(' ').take(3)).join(" ")
}

/// A subtask with its share of the keys in a completed checkpoint.
fn filled(dir: &Path, index: u16, parallelism: u16, keys: u64) -> Result<(Store<u64>, ValueHandle<Value>, Reader)> {
    let builder = Store::builder(dir.join(format!("{index}-of-{parallelism}"))).budget(&Budget::new(1 << 30));
    let mut store = builder.max_parallelism(KEY_GROUPS).subtask(index, parallelism).open()?;
    let (counts, reader) = (store.register(COUNTS)?, store.reader()?);
    for key in 0..keys {
        if store.key_groups().contains(key_group(&key, KEY_GROUPS)?) {
            store.key(&key).state(counts).set(&(key, 0))?;
        }
    }
    store.checkpoint(&())?.wait()?;
    Ok((store, counts, reader))
}

fn read_until(source: &impl Source<Error: std::fmt::Debug>, keys: u64, stop: &AtomicBool) -> u64 {
    let (query, mut random, mut reads) = (Query::new(COUNTS).unwrap(), fastrand::Rng::new(), 0);
    while !stop.load(Ordering::Relaxed) {
        let key = random.u64(..keys);
        assert_eq!(query.get(source, &key).unwrap().map(|value| value.0), Some(key));
        reads += 1;
    }
    reads
}

fn over_loopback(size: Size) -> Result {
    let (dir, mut stores, mut servers) = (tempfile::tempdir()?, Vec::new(), Vec::new());
    for (index, parallelism) in [(0, 1), (0, 3), (1, 3), (2, 3)] {
        let (store, _, reader) = filled(dir.path(), index, parallelism, size.keys)?;
        stores.push(store);
        servers.push(Server::builder().reader(reader).start()?);
    }
    let proxy = Proxy::builder().servers(servers[1..].iter().map(|it| it.address().to_string())).start()?;

    println!("\nQueries a second, with the client in the same process (target: 20,000)");
    println!("{:>14} {:>10} {:>28}", "client threads", "direct", "through a proxy to 3 servers");
    for threads in [1, 8, 32] {
        let [direct, proxied] = [servers[0].address(), proxy.address()].map(|address| {
            let (client, stop) = (Client::new(&address.to_string()).unwrap(), AtomicBool::new(false));
            let started = Instant::now();
            let reads: u64 = thread::scope(|scope| {
                let readers =
                    Vec::from_iter((0..threads).map(|_| scope.spawn(|| read_until(&client, size.keys, &stop))));
                thread::sleep(size.query_time);
                stop.store(true, Ordering::Relaxed);
                readers.into_iter().map(|reader| reader.join().unwrap()).sum()
            });
            reads as f64 / started.elapsed().as_secs_f64()
        });
        println!("{threads:>14} {direct:>10.0} {proxied:>28.0}");
    }
    Ok(())
}

/// What a second thread does while the writer is timed.
#[derive(Clone, Copy)]
enum Beside {
    Nothing,
    Reader,
    /// The control: it shares no memory with the writer, only the hardware.
    Spinner,
}

fn quartiles(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[values.len() * quarter / 4])
}

fn beside_a_writer(size: Size) -> Result {
    let dir = tempfile::tempdir()?;
    let ((mut store, counts, reader), mut random) = (filled(dir.path(), 0, 1, size.keys)?, fastrand::Rng::new());
    // Returns the seconds that the writer took, and the reads that were done meanwhile.
    let mut phase = |beside: Beside, checkpoints: bool| {
        let stop = AtomicBool::new(false);
        thread::scope(|scope| {
            let other = scope.spawn(|| match beside {
                Beside::Nothing => 0,
                Beside::Reader => read_until(&reader, size.keys, &stop),
                Beside::Spinner => {
                    (0_u64..).take_while(|_| !stop.load(Ordering::Relaxed)).for_each(|turn| _ = black_box(turn));
                    0
                }
            });
            let started = Instant::now();
            let mut write = || {
                let checkpoint = checkpoints.then(|| store.checkpoint(&())).transpose()?;
                for _ in 0..size.updates_per_phase {
                    let key = random.u64(..size.keys);
                    store.key(&key).state(counts).update(|old| (key, old.map_or(0, |old| old.1) + 1))?;
                }
                Ok::<_, siltstone::Error>((checkpoint, started.elapsed().as_secs_f64()))
            };
            let written = write();
            stop.store(true, Ordering::Relaxed);
            let (checkpoint, seconds) = written?;
            // No background work may spill over into the next phase.
            if let Some(checkpoint) = checkpoint {
                checkpoint.wait()?;
                store.settle()?;
            }
            Ok::<_, siltstone::Error>((seconds, other.join().unwrap() as f64))
        })
    };

    println!("\nThe writer's added time for each read-modify-write: median and quartiles of {} rounds", size.rounds);
    for (checkpoints, title) in [(false, "without checkpoints"), (true, "with a checkpoint begun in each phase")] {
        phase(Beside::Nothing, checkpoints)?;
        let mut rounds = vec![[(0.0, 0.0); 3]; size.rounds];
        for (number, round) in rounds.iter_mut().enumerate() {
            let mut order = [Beside::Nothing, Beside::Reader, Beside::Spinner];
            order.rotate_left(number % 3);
            for beside in order {
                round[beside as usize] = phase(beside, checkpoints)?;
            }
        }
        let alone_ns = quartiles(rounds.iter().map(|[alone, ..]| alone.0 * 1e9 / size.updates_per_phase as f64))[1];
        let reads = quartiles(rounds.iter().map(|[_, (seconds, reads), _]| reads / seconds))[1];
        println!("{title}: {alone_ns:.0} ns alone; the reader does {reads:.0} reads a second");
        for (beside, name) in [(Beside::Reader, "a reader (target: under 10%)"), (Beside::Spinner, "a spinning thread")]
        {
            let [low, median, high] =
                quartiles(rounds.iter().map(|it| 100.0 * (it[beside as usize].0 / it[0].0 - 1.0)));
            println!("  beside {name:<30} {median:+6.1}%  ({low:+.1}% to {high:+.1}%)");
        }
    }
    Ok(())
}
