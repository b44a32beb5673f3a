//! Limits on size, time and connections.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use siltstone::inspect::Saved;
use siltstone::{Clock, ListState, MapState, Query, Ttl, ValueState};
use siltstone_query::{Error, Limits, Proxy, Server};

use crate::support::{
    Job, PATIENCE, VISITS, client, connect, eventually, exchange, get, patient, request, url, visits,
};

#[test]
fn a_limit_that_cannot_work_is_refused() {
    let (job, base) = (Job::new(), Limits::default());
    for limits in [base.connections(0), base.request_bytes(0), base.time(Duration::ZERO), base.idle(Duration::MAX)] {
        let outcome = Server::builder().reader(job.reader.clone()).limits(limits).start();
        assert!(matches!(outcome, Err(Error::Invalid(_))), "{limits:?}");
    }
}

#[test]
fn a_request_is_a_small_get() {
    let job = Job::new();
    let server = job.serve_within(patient().request_bytes(500));
    let send = |request: &str| exchange(&connect(server.address()), request);
    assert_eq!([400, 500].map(|bytes| visits(server.address(), &"k".repeat(bytes)).status), [200, 431]);
    assert_eq!(send(&format!("GET /v1/operators HTTP/1.1\r\nPadding: {}\r\n\r\n", "x".repeat(500))).status, 431);
    assert_eq!(send("nonsense\r\n\r\n").status, 400);
    send("DELETE /v1/operators HTTP/1.1\r\n\r\n").assert_refused(405, "use GET");
    send("GET /v1/operators HTTP/1.1\r\nContent-Length: 1000000000\r\n\r\n").assert_refused(413, "no body");

    let ask = |bytes| Query::new(VISITS).unwrap().get(&client(server.address()), &*"k".repeat(bytes)).unwrap_err();
    assert!(ask(500).to_string().contains("431: the request is too large"));
    assert!(ask(40_000).to_string().contains("too long for a URL"));
}

#[test]
fn a_row_over_the_reply_limit_is_refused_but_its_entries_can_be_read() {
    let mut job = Job::new();
    let map = job.store.register(MapState::<u32, u32>::new("map").queryable()).unwrap();
    let text = job.store.register(ValueState::<String>::new("text").queryable()).unwrap();
    job.store.key("ada").state(map).put_all((0..1000).map(|number| (number, number))).unwrap();
    let fitting = 1000 - "{\"checkpoint\":1,\"value\":\"\",\"found\":true}\n".len();
    for (key, bytes) in [("fits", fitting), ("over", fitting + 1), ("huge", 1 << 20)] {
        job.store.key(key).state(text).set(&"x".repeat(bytes)).unwrap();
    }
    job.checkpoint();
    let limits = patient().reply_bytes(1000);
    let server = job.serve_within(limits);
    let ask = |parameters| get(server.address(), &format!("/v1/get?{parameters}"));
    ask("state=map&key=ada").assert_refused(422, "ask for one `map_key`");
    assert_eq!(ask("state=map&key=ada&map_key=999").json()["value"], 999);
    assert_eq!(ask("state=text&key=fits").body.len(), 1000);
    ask("state=text&key=over").assert_refused(422, "larger than 1000 bytes");
    ask("state=text&key=huge").assert_refused(422, "larger than 1000 bytes");

    let generous = job.serve();
    let proxy = Proxy::builder().limits(limits).servers(vec![url(generous.address())]).start().unwrap();
    get(proxy.address(), "/v1/get?state=text&key=huge").assert_refused(502, "larger than 1000 bytes");
}

#[track_caller]
fn assert_closed(mut stream: &TcpStream) {
    let outcome = stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
    assert!(matches!(outcome, Ok(_) | Err(ErrorKind::ConnectionReset)), "{outcome:?}");
}

#[test]
fn silent_idle_and_slow_connections_are_closed() {
    let job = Job::new();
    let server = job.serve_within(patient().idle(Duration::from_millis(200)));
    let [silent, mut idle, mut slow] = [(); 3].map(|()| connect(server.address()));
    _ = idle.write_all(request("/v1/operators").as_bytes());
    _ = slow.write_all(b"GET /v1/operators HTTP/1.1\r\nPadding: ");
    eventually("the headers that trickle are cut off", || slow.write_all(b"x").is_err());
    assert_closed(&silent);
    assert_closed(&idle);
}

#[test]
fn a_client_that_does_not_take_its_replies_is_cut_off() {
    let mut job = Job::new();
    let text = job.store.register(ValueState::<String>::new("text").queryable()).unwrap();
    job.store.key("ada").state(text).set(&"x".repeat(1 << 20)).unwrap();
    job.checkpoint();
    let server = job.serve_within(patient().idle(Duration::from_millis(200)));
    let (mut stream, request) = (connect(server.address()), request("/v1/get?state=text&key=ada"));
    eventually("it is cut off", || stream.write_all(request.as_bytes()).is_err());
}

#[test]
fn a_connection_over_the_limit_is_told_so() {
    let job = Job::new();
    let server = job.serve_within(patient().connections(2));
    let [first, second, third] = [(); 3].map(|()| connect(server.address()));
    let list = |stream| exchange(stream, &request("/v1/operators"));
    list(&third).assert_refused(503, "all 2 connections are in use");
    assert_closed(&third);
    assert_eq!([list(&first).status, list(&second).status, list(&first).status], [200; 3]);
    drop(second);
    eventually("its place is free", || visits(server.address(), "ada").status == 200);
}

/// Stands in for a slow disk: a read of a state with a TTL looks at the clock, and waits there.
#[derive(Debug)]
struct Gate {
    reached: mpsc::Sender<()>,
    opened: Mutex<mpsc::Receiver<()>>,
}

impl Clock for Gate {
    fn now_ms(&self) -> i64 {
        _ = self.reached.send(());
        _ = self.opened.lock().recv();
        0
    }
}

/// Its state `slow` cannot be read until the sender is dropped. The receiver hears of each try.
fn slow_server(job: &mut Job, limits: Limits) -> (Server, mpsc::Receiver<()>, mpsc::Sender<()>) {
    let ttl = Ttl::after_write(Duration::from_hours(1));
    let slow = job.store.register(ListState::<u8>::new("slow").ttl(ttl).queryable()).unwrap();
    job.store.key("ada").state(slow).add(&5).unwrap();
    job.set("ada", 1).checkpoint();
    let ((reached, has_reached), (closed, opened)) = (mpsc::channel(), mpsc::channel());
    let saved = Saved::open(job.dir.path().join("checkpoints"), None).unwrap();
    let saved = saved.expiring_by(Gate { reached, opened: Mutex::new(opened) });
    let view = saved.fetch("main", None, &job.dir.path().join("scratch")).unwrap();
    (Server::builder().views(vec![Arc::new(view)]).limits(limits).start().unwrap(), has_reached, closed)
}

#[test]
fn slow_reads_hold_up_no_other() {
    let mut job = Job::new();
    let (server, has_reached, closed) = slow_server(&mut job, patient());
    let address = server.address();
    let slow = [(); 8].map(|()| thread::spawn(move || get(address, "/v1/get?state=slow&key=ada")));
    slow.iter().for_each(|_| has_reached.recv_timeout(PATIENCE).unwrap());
    assert_eq!(visits(address, "ada").json()["value"], 1);
    drop(closed);
    slow.into_iter().for_each(|read| assert_eq!(read.join().unwrap().json()["value"][0], 5));
}

#[test]
fn a_read_that_hangs_ends_at_the_time_limit() {
    let mut job = Job::new();
    let (server, _, _closed) = slow_server(&mut job, patient().time(Duration::from_millis(50)));
    get(server.address(), "/v1/get?state=slow&key=ada").assert_refused(504, "no answer within 50ms");
}
