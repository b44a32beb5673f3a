//! Tokens, addresses and host names.

use std::net::SocketAddr;

use siltstone::Query;
use siltstone_query::{Client, Error, Proxy, Server};

use crate::support::{Job, PATIENCE, Port, Response, TOKEN, VISITS, connect, exchange, get, patient, url, visits};

fn list_with(address: SocketAddr, headers: &str) -> Response {
    exchange(&connect(address), &format!("GET /v1/operators HTTP/1.1\r\n{headers}\r\n\r\n"))
}

#[test]
fn the_default_address_is_loopback_and_any_other_needs_a_token() {
    let job = Job::new();
    assert!(job.serve().address().ip().is_loopback());
    assert!(Proxy::builder().start().unwrap().address().ip().is_loopback());
    // These are reserved for documentation, so they could not be bound even if the check failed.
    for address in ["192.0.2.1:0", "[2001:db8::1]:0"].map(|it| it.parse().unwrap()) {
        let server = Server::builder().reader(job.reader.clone()).listen(address).start().unwrap_err();
        for error in [server, Proxy::builder().listen(address).start().unwrap_err()] {
            assert!(matches!(&error, Error::Invalid(message) if message.contains("needs a token")), "{error}");
        }
    }
}

#[test]
fn a_server_and_a_proxy_answer_only_to_their_token() {
    let mut job = Job::new();
    job.set("ada", 1).checkpoint();
    let server = Server::builder().limits(patient()).reader(job.reader.clone()).token(TOKEN).start().unwrap();
    let proxy = Proxy::builder().limits(patient()).servers(vec![url(server.address())]).token(TOKEN).start().unwrap();
    for address in [server.address(), proxy.address()] {
        for wrong in ["", "Bearer", "Bearer open", "Bearer open-sesame!", "Bearer OPEN-SESAME", "Basic open-sesame"] {
            let response = list_with(address, &format!("Authorization: {wrong}"));
            response.assert_refused(401, "Authorization: Bearer TOKEN");
            assert!(response.head.contains("www-authenticate: Bearer") && !response.body.contains("sesame"));
        }
        get(address, "/no/such/route").assert_refused(401, "token");
        assert_eq!(list_with(address, &format!("Host: state.example\r\nAuthorization: bearer {TOKEN}")).status, 200);
        let client = Client::builder(&url(address)).timeout(PATIENCE).token(TOKEN).build().unwrap();
        assert_eq!(Query::new(VISITS).unwrap().get(&client, "ada").unwrap(), Some(1));
    }
}

#[test]
fn a_proxy_says_when_a_server_refuses_its_token() {
    let job = Job::new();
    let server = Server::builder().reader(job.reader.clone()).token(TOKEN).start().unwrap();
    let proxy = Proxy::builder().limits(patient()).servers(vec![url(server.address())]).start().unwrap();
    let listing = get(proxy.address(), "/v1/operators").json();
    assert!(listing["unavailable"][0].as_str().unwrap().contains("401: the token is missing or wrong"), "{listing}");
}

#[test]
fn the_token_is_never_printed() {
    let (job, port) = (Job::new(), Port::reserve());
    let server = Server::builder().reader(job.reader.clone()).token(TOKEN);
    let (proxy, client) = (Proxy::builder().token(TOKEN), Client::builder(&url(port.address)).token(TOKEN));
    let (with_newline, in_url) = (format!("{TOKEN}\n"), format!("http://me:{TOKEN}@{}", port.address));
    let texts = [
        format!("{server:?} {proxy:?} {client:?}"),
        format!("{:?}", server.clone().start().unwrap()),
        format!("{:?}", proxy.clone().start().unwrap()),
        format!("{:?}", client.clone().build().unwrap()),
        format!("{:?}", client.clone().build().unwrap().list().unwrap_err()),
        format!("{:?}", server.token(&with_newline).start().unwrap_err()),
        format!("{:?}", client.token(&with_newline).build().unwrap_err()),
        format!("{:?} {:?}", Client::builder(&in_url), Client::new(&in_url).unwrap_err()),
        format!("{:?}", proxy.servers(vec![in_url]).start().unwrap_err()),
        visits(job.serve().address(), &format!("ada&token={TOKEN}")).body,
    ];
    texts.iter().for_each(|text| assert!(!text.contains(TOKEN), "{text}"));
}

#[test]
fn without_a_token_only_local_host_names_are_served() {
    let (server, proxy) = (Job::new().serve(), Proxy::builder().start().unwrap());
    for address in [server.address(), proxy.address()] {
        for host in ["localhost", "LocalHost:80", "127.0.0.1:9069", "[::1]:9069"] {
            assert_eq!(list_with(address, &format!("Host: {host}")).status, 200, "{host}");
        }
        for host in ["rebound.example", "localhost.example", "127.0.0.1.example:80", "192.0.2.1", ""] {
            list_with(address, &format!("Host: {host}")).assert_refused(403, "must be localhost");
        }
    }
}

#[test]
fn a_server_that_cannot_start_says_why_and_a_dropped_one_frees_its_address() {
    let (job, port) = (Job::new(), Port::reserve());
    assert!(Server::builder().start().unwrap_err().to_string().contains("nothing to serve"));
    let builder = Server::builder().reader(job.reader.clone()).listen(port.address);
    assert!(builder.clone().token("").start().unwrap_err().to_string().contains("not empty"));
    let first = builder.clone().start().unwrap();
    assert!(matches!(builder.clone().start(), Err(Error::Listen { address, .. }) if address == port.address));
    drop(first);
    assert_eq!(port.start(builder).address(), port.address);
}
