//! The typed client.

use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use siltstone::inspect::Request;
use siltstone::{CheckpointId, ListState, MapState, Query, ValueState};
use siltstone_query::{Client, Error, Server};

use crate::support::{Job, PATIENCE, Port, VISITS, client, mock, patient, url};

#[test]
fn queries_get_exact_values_under_any_names() {
    const NAME: &str = "a/../b?c=d&e+f #%41\r\né";
    const FLOATS: ListState<f64> = ListState::new(NAME).queryable();
    const MAP: MapState<str, u128, i64> = MapState::new("map").queryable();
    let mut job = Job::with(|builder| builder.uid(NAME));
    let (floats, map) = (job.store.register(FLOATS).unwrap(), job.store.register(MAP).unwrap());
    let values = [-0.0, f64::from_bits(0x7ff8_0000_0000_0123), f64::MIN_POSITIVE];
    job.store.key(NAME).state(floats).add_all(values).unwrap();
    for (map_key, value) in [("", u128::MAX), ("b", 2)] {
        job.store.key(NAME).state_in(map, &-1).put(map_key, &value).unwrap();
    }
    job.set(NAME, 1).checkpoint();
    job.set(NAME, 2).store.publish().unwrap().wait().unwrap();
    let server = job.serve();
    let client = client(server.address()).operator(NAME);

    let read = Query::new(FLOATS).unwrap().get(&client, NAME).unwrap();
    assert_eq!(Vec::from_iter(read.into_iter().map(f64::to_bits)), values.map(f64::to_bits));
    let (map, visits) = (Query::new(MAP).unwrap(), Query::new(VISITS).unwrap());
    assert_eq!(map.get_in(&client, NAME, &-1).unwrap(), [(String::new(), u128::MAX), ("b".to_owned(), 2)]);
    assert_eq!(["", "c"].map(|map_key| map.entry_in(&client, NAME, &-1, map_key).unwrap()), [Some(u128::MAX), None]);
    assert_eq!([&client, &client.fresh()].map(|client| visits.get(client, NAME).unwrap()), [Some(1), Some(2)]);
    assert_eq!(visits.get(&client, "bob").unwrap(), None);
    assert_eq!(client.read(Request::new("visits", b"", b"")).unwrap().checkpoint, Some(CheckpointId(1)));
    assert_eq!(client.list().unwrap().operators[0].uid, NAME);
}

#[test]
fn other_types_than_the_stored_ones_are_an_error() {
    let mut job = Job::new();
    job.set("ada", 1).checkpoint();
    let server = job.serve();
    let client = client(server.address());
    for error in [
        Query::new(ValueState::<i64>::new("visits")).unwrap().get(&client, "ada").unwrap_err(),
        Query::new(ListState::<u64>::new("visits")).unwrap().get(&client, "ada").unwrap_err(),
        Query::new(VISITS).unwrap().get(&client, &7_u32).unwrap_err(),
    ] {
        assert!(matches!(error, Error::Store(siltstone::Error::Incompatible(_))), "{error}");
    }
    let error = Query::new(VISITS.named("vists")).unwrap().get(&client, "ada").unwrap_err();
    assert!(matches!(&error, Error::Refused { status: 404, message, .. } if message.contains("visits")), "{error}");
}

#[test]
fn it_works_inside_a_runtime_too() {
    let job = Job::new();
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let server = job.serve();
        assert_eq!(client(server.address()).list().unwrap().operators.len(), 1);
    });
}

#[test]
fn it_outlives_a_server() {
    let (job, port) = (Job::new(), Port::reserve());
    let client = client(port.address);
    assert!(matches!(client.list(), Err(Error::Unreachable { .. })));
    for _ in 0..2 {
        let builder = Server::builder().reader(job.reader.clone()).limits(patient());
        let _server = port.start(builder);
        assert_eq!(client.list().unwrap().operators.len(), 1);
    }
}

#[test]
fn a_url_is_a_host_and_a_port() {
    for good in ["http://127.0.0.1:9069", "http://localhost/", "localhost:9069", "http://[::1]:9069"] {
        assert!(Client::new(good).is_ok(), "{good}");
    }
    for bad in ["", "/", "https://localhost", "http://localhost/v1", "http://localhost:99999", "http://:1", "a b"] {
        assert!(Client::new(bad).unwrap_err().to_string().contains("write http://HOST:PORT"), "{bad}");
    }
}

#[test]
fn a_redirect_is_not_followed() {
    let job = Job::new();
    let server = job.serve();
    let address = mock(&format!("307 Elsewhere\r\nlocation: {}/v1/operators", url(server.address())), "");
    assert!(matches!(client(address).list(), Err(Error::Refused { status: 307, .. })));
}

#[test]
fn foreign_and_oversized_replies_are_errors() {
    for (status, body, part) in [
        ("200 OK", "<html>", "not that of a Siltstone query server"),
        ("200 OK", r#"{"checkpoint":1,"schema":"zz","items":[]}"#, "not that of a Siltstone query server"),
        ("200 OK", &" ".repeat(101), "larger than 100 bytes"),
        ("404 Not Found", "<html>", "it gave no reason"),
        ("500 Oops", r#"{"error":"a\u001b[2Jb"}"#, "500: a [2Jb"),
    ] {
        let client = Client::builder(&url(mock(status, body))).timeout(PATIENCE).reply_bytes_max(100).build().unwrap();
        let error = Query::new(VISITS).unwrap().get(&client, "ada").unwrap_err().to_string();
        assert!(error.contains(part), "{error}");
    }
}

#[test]
fn a_server_that_says_nothing_runs_into_the_timeout() {
    let silent = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let client = Client::builder(&url(silent.local_addr().unwrap())).timeout(Duration::from_millis(50));
    let error = client.build().unwrap().list().unwrap_err().to_string();
    assert!(error.contains("the time limit of 50ms has passed"), "{error}");
}
