use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;
use siltstone::{Builder, Reader, Store, ValueState, key_group};
use siltstone_query::{Client, Limits, Server, ServerBuilder};
use tempfile::TempDir;
use tokio::net::TcpSocket;

pub const VISITS: ValueState<u64> = ValueState::new("visits").queryable();
pub const TOKEN: &str = "open-sesame";

/// Only a test that would otherwise hang waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Limits that a busy machine does not reach.
pub fn patient() -> Limits {
    Limits::default().time(PATIENCE).idle(2 * PATIENCE)
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

pub struct Job {
    pub store: Store<str>,
    pub reader: Reader,
    pub dir: TempDir,
}

impl Job {
    pub fn new() -> Self {
        Self::with(|builder| builder)
    }

    pub fn with(options: impl FnOnce(Builder<str>) -> Builder<str>) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let builder = Store::builder(dir.path().join("work")).checkpoints(dir.path().join("checkpoints"));
        let mut store = options(builder).open().unwrap();
        store.register(VISITS).unwrap();
        Self { reader: store.reader().unwrap(), store, dir }
    }

    /// A key that this store owns.
    pub fn own_key(&self) -> String {
        let is_own = |key: &String| self.store.key_groups().contains(key_group(key.as_str(), 128).unwrap());
        (0..).map(|number| format!("user{number}")).find(is_own).unwrap()
    }

    pub fn set(&mut self, key: &str, visits: u64) -> &mut Self {
        let state = self.store.register(VISITS).unwrap();
        self.store.key(key).state(state).set(&visits).unwrap();
        self
    }

    pub fn checkpoint(&mut self) {
        self.store.checkpoint(&()).unwrap().wait().unwrap();
    }

    pub fn serve(&self) -> Server {
        self.serve_within(patient())
    }

    pub fn serve_within(&self, limits: Limits) -> Server {
        Server::builder().reader(self.reader.clone()).limits(limits).start().unwrap()
    }
}

pub fn url(address: SocketAddr) -> String {
    format!("http://{address}")
}

pub fn client(address: SocketAddr) -> Client {
    Client::builder(&url(address)).timeout(2 * PATIENCE).build().unwrap()
}

/// A port that refuses connections until a server listens on it, and that is given to nobody else meanwhile.
pub struct Port {
    pub address: SocketAddr,
    _holder: TcpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        Self { address: socket.local_addr().unwrap(), _holder: socket }
    }

    /// Starts a server here. A process that another test is starting may hold the last one's socket for a moment.
    pub fn start(&self, builder: ServerBuilder) -> Server {
        let mut server = None;
        eventually("the port is free", || {
            server = builder.clone().listen(self.address).start().ok();
            server.is_some()
        });
        server.unwrap()
    }
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Response {
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{self:?}");
        serde_json::from_str(&self.body).unwrap()
    }

    #[track_caller]
    pub fn assert_refused(&self, status: u16, part: &str) {
        let body: Value = serde_json::from_str(&self.body).unwrap();
        assert!(self.status == status && body["error"].as_str().is_some_and(|it| it.contains(part)), "{self:?}");
    }
}

pub fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

fn read_head(reader: &mut impl BufRead) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(reader.read_line(&mut head).unwrap(), 0, "the connection was closed after {head:?}");
    }
    head
}

pub fn exchange(mut stream: &TcpStream, request: &str) -> Response {
    stream.write_all(request.as_bytes()).unwrap();
    let mut reader = BufReader::new(stream);
    let head = read_head(&mut reader);
    let length =
        head.lines().find_map(|line| line.strip_prefix("content-length: ")).map_or(0, |it| it.parse().unwrap());
    let mut body = String::new();
    reader.take(length).read_to_string(&mut body).unwrap();
    Response { status: head[9..12].parse().unwrap(), head, body }
}

pub fn request(target: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: localhost\r\n\r\n")
}

pub fn get(address: SocketAddr, target: &str) -> Response {
    exchange(&connect(address), &request(target))
}

pub fn visits(address: SocketAddr, key: &str) -> Response {
    get(address, &format!("/v1/get?state=visits&key={key}"))
}

/// Something else than Siltstone, which gives one answer to every request until the tests end.
pub fn mock(status_and_headers: &str, body: &str) -> SocketAddr {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let (address, length) = (listener.local_addr().unwrap(), body.len());
    let response =
        format!("HTTP/1.1 {status_and_headers}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}");
    thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            _ = stream.write_all(response.as_bytes());
        }
    });
    address
}
