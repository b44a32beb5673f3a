//! Routing, with servers in this process.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::thread;
use std::time::Duration;

use serde_json::json;
use siltstone::{Query, ValueState};
use siltstone_query::{Limits, Proxy, Server};

use crate::support::{Job, Port, VISITS, client, eventually, get, mock, patient, url, visits};

fn proxy(limits: Limits, servers: &[SocketAddr]) -> Proxy {
    Proxy::builder().limits(limits).servers(servers.iter().copied().map(url)).start().unwrap()
}

/// For tests in which the proxy has to give up.
fn hasty() -> Limits {
    patient().time(Duration::from_millis(200))
}

/// A busy machine can make a hasty proxy give up for other reasons first. It must never answer, though.
fn assert_gives_up(proxy: &Proxy, key: &str, part: &str) {
    eventually(part, || {
        let response = visits(proxy.address(), key);
        assert!(matches!(response.status, 503 | 504), "{response:?}");
        response.status == 503 && response.body.contains(part)
    });
}

/// A job in which `ada` has as many visits as there have been checkpoints.
fn job_at(checkpoint: u64) -> Job {
    let mut job = Job::new();
    (1..=checkpoint).for_each(|id| job.set("ada", id).checkpoint());
    job
}

#[test]
fn each_key_goes_to_its_operator_and_subtask() {
    let mut jobs = [("main", 0, 2), ("main", 1, 2), ("other", 0, 1)]
        .map(|(uid, index, parallelism)| Job::with(|builder| builder.uid(uid).subtask(index, parallelism)));
    let keys = jobs.each_ref().map(Job::own_key);
    (0..3).for_each(|at| jobs[at].set(&keys[at], at as u64).checkpoint());
    jobs[1].set(&keys[1], 10).store.publish().unwrap().wait().unwrap();
    let servers = jobs.each_ref().map(Job::serve);
    let proxy = proxy(patient(), &servers.each_ref().map(Server::address));

    let (query, client) = (Query::new(VISITS).unwrap(), client(proxy.address()));
    for (at, uid) in ["main", "main", "other"].into_iter().enumerate() {
        let answer = visits(proxy.address(), &format!("{}&operator={uid}", keys[at])).json();
        assert_eq!(answer, json!({"checkpoint": 1, "value": at, "found": true}));
        assert_eq!(query.get(&client.operator(uid), &*keys[at]).unwrap(), Some(at as u64));
    }
    assert_eq!(query.get(&client.fresh(), &*keys[1]).unwrap(), Some(10));
    let listed = Vec::from_iter(client.list().unwrap().operators.into_iter().map(|it| it.server.unwrap()));
    assert_eq!(listed, servers.each_ref().map(|server| url(server.address())));
}

#[test]
fn mistakes_are_named_and_a_new_state_is_found_at_once() {
    let mut job = job_at(1);
    let server = job.serve();
    let proxy = proxy(patient(), &[server.address()]);
    visits(proxy.address(), "ada&operator=mian").assert_refused(404, r#"one of ["main"]"#);
    visits(proxy.address(), "ada&map_key=1").assert_refused(400, "is not a map");
    get(proxy.address(), "/v1/get?state=late&key=ada").assert_refused(404, r#"among ["visits"]"#);
    job.store.register(ValueState::<u8>::new("late").queryable()).unwrap();
    job.checkpoint();
    assert_eq!(get(proxy.address(), "/v1/get?state=late&key=ada").json()["checkpoint"], 2);
}

#[test]
fn a_read_waits_for_servers_that_start_late_or_swap_their_key_groups() {
    let mut jobs = [0, 1].map(|index| Job::with(|builder| builder.subtask(index, 2)));
    let (key, ports) = (jobs[0].own_key(), [Port::reserve(), Port::reserve()]);
    jobs[0].set(&key, 5).checkpoint();
    jobs[1].checkpoint();
    let proxy = proxy(patient(), &ports.each_ref().map(|port| port.address));
    let start = |job: usize, port: usize| {
        ports[port].start(Server::builder().limits(patient()).reader(jobs[job].reader.clone()))
    };
    let servers = thread::scope(|scope| {
        let early = scope.spawn(|| visits(proxy.address(), &key));
        let servers = [start(0, 0), start(1, 1)];
        assert_eq!(early.join().unwrap().json()["value"], 5);
        servers
    });
    drop(servers);
    let _servers = [start(0, 1), start(1, 0)];
    assert_eq!(visits(proxy.address(), &key).json()["value"], 5);
}

#[test]
fn the_higher_checkpoint_wins_even_if_the_leftover_answers_well() {
    let (leftover, mut current) = (job_at(2), job_at(1));
    let servers = [current.serve(), leftover.serve()];
    let proxy = proxy(patient(), &servers.each_ref().map(Server::address));
    assert_eq!(visits(proxy.address(), "ada").json()["value"], 2);
    (2..=3).for_each(|id| current.set("ada", id).checkpoint());
    eventually("the proxy moves on", || visits(proxy.address(), "ada").json()["value"] == 3);
}

#[test]
fn it_does_not_go_back_to_an_older_checkpoint() {
    let (mut leftover, current, port) = (job_at(1), job_at(2), Port::reserve());
    let (old, new) = (leftover.serve(), port.start(Server::builder().reader(current.reader.clone())));
    let proxy = proxy(hasty(), &[new.address()]);
    eventually("it answers", || visits(proxy.address(), "ada").status == 200);
    proxy.set_servers(vec![url(new.address()), url(old.address())]).unwrap();
    drop(new);
    assert_gives_up(&proxy, "ada", "is at checkpoint 1, and the key has been at 2");
    proxy.set_servers(vec![url(old.address())]).unwrap();
    assert_gives_up(&proxy, "ada&fresh", "is at checkpoint 1, and the key has been at 2");
    leftover.checkpoint();
    eventually("it answers again", || visits(proxy.address(), "ada").status == 200);
}

#[test]
fn it_says_why_it_gives_up() {
    let (half, dead) = (Job::with(|builder| builder.subtask(0, 2)), Port::reserve());
    let (server, foreign_key) = (half.serve(), Job::with(|builder| builder.subtask(1, 2)).own_key());
    let proxy = proxy(hasty(), &[]);
    assert_gives_up(&proxy, "ada", "the proxy has no servers");
    proxy.set_servers(vec![url(server.address()), url(dead.address)]).unwrap();
    assert_gives_up(
        &proxy,
        &foreign_key,
        &format!(r#"group of operator \"main\"; no answer from {}"#, url(dead.address)),
    );
    assert!(proxy.set_servers(vec!["ftp://localhost".to_owned()]).is_err());
    eventually("the other half answers", || visits(proxy.address(), &half.own_key()).status == 200);
}

#[test]
fn a_state_that_only_a_down_server_may_have_is_unavailable_and_not_unknown() {
    let mut jobs = [0, 1].map(|index| Job::with(|builder| builder.subtask(index, 2)));
    jobs[1].store.register(ValueState::<u8>::new("late").queryable()).unwrap();
    jobs.iter_mut().for_each(Job::checkpoint);
    let (first, port, dead) = (jobs[0].serve(), Port::reserve(), Port::reserve());
    let proxy = proxy(hasty(), &[first.address(), port.address, dead.address]);
    let ask = |state: &str| get(proxy.address(), &format!("/v1/get?state={state}&key={}", jobs[1].own_key()));
    eventually("it says that the state is unavailable", || {
        let response = ask("late");
        assert!(matches!(response.status, 503 | 504), "{response:?}");
        response.status == 503 && response.body.contains(r#"no server that is up has state \"late\""#)
    });

    let _second = port.start(Server::builder().reader(jobs[1].reader.clone()));
    eventually("it answers", || ask("late").status == 200);
    // All key groups are served now, so the server that is still down cannot have it.
    eventually("it names the mistake", || ask("ltae").status == 404);
}

#[test]
fn a_server_that_hangs_holds_up_no_other() {
    let (job, silent) = (job_at(1), TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    let server = job.serve();
    let proxy = proxy(hasty(), &[server.address(), silent.local_addr().unwrap()]);
    eventually("it answers", || visits(proxy.address(), "ada").status == 200);
    assert!(get(proxy.address(), "/v1/operators").body.contains("the time limit of 100ms has passed"));
}

#[test]
fn a_listing_that_cannot_be_true_is_not_believed() {
    for (count, first, last) in [(0, 0, 0), (128, 0, 128), (128, 9, 8)] {
        let operator = json!({"uid": "main", "max_parallelism": count, "key_groups": {"first": first, "last": last}, "states": []});
        let address = mock("200 OK", &json!({"operators": [operator], "unavailable": []}).to_string());
        let proxy = proxy(patient(), &[address]);
        assert!(get(proxy.address(), "/v1/operators").body.contains("not that of a Siltstone query server"));
    }
}
