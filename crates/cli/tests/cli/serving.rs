//! `serve` and `proxy`, on free ports of loopback.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command};

use anyhow::Result;
use serde_json::{Value, json};
use siltstone::ValueState;

use crate::job::job;
use crate::site::Site;

struct Running {
    child: Child,
    address: String,
}

impl Running {
    fn start(command: &mut Command) -> Result<Self> {
        let child = command.args(["--listen", "127.0.0.1:0", "--json"]).spawn()?;
        let (mut running, mut line) = (Self { child, address: String::new() }, String::new());
        BufReader::new(running.child.stdout.as_mut().unwrap()).read_line(&mut line)?;
        running.address = serde_json::from_str::<Value>(&line)?["address"].as_str().unwrap().to_owned();
        Ok(running)
    }

    fn get(&self, parameters: &str, token: &str) -> Result<(u16, Value)> {
        let (mut stream, mut reply) = (TcpStream::connect(&self.address)?, String::new());
        let headers = format!("Host: {}\r\nAuthorization: Bearer {token}\r\nConnection: close", self.address);
        stream.write_all(format!("GET /v1/get?{parameters} HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes())?;
        stream.read_to_string(&mut reply)?;
        Ok((reply[9..12].parse()?, serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1)?))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

#[test]
fn a_checkpoint_is_served_directly_and_through_a_proxy() -> Result<()> {
    let site = job()?;
    fs::write(site.path("token"), "sesame\n")?;
    let server = Running::start(&mut site.command(&["serve", "checkpoints", "--token-file", "token"]))?;
    let url = format!("http://{}", server.address);
    let proxy = Running::start(site.command(&["proxy", &url]).env("SILTSTONE_TOKEN", "sesame"))?;
    for running in [&server, &proxy] {
        let get = |state: &str, token| running.get(&format!("operator=shop&state={state}&key=user-58"), token);
        let (status, reply) = get("profile", "sesame")?;
        assert_eq!((status, &reply["value"]), (200, &json!({ "age": 58, "city": "Oslo" })));
        assert_eq!(get("profile", "wrong")?.0, 401);
        assert_eq!(get("largest", "sesame")?.0, 404);
        // It was live at the checkpoint, but the wall clock is years ahead of the job's.
        assert_eq!(get("seen", "sesame")?.1["found"], false);
    }
    let taken = site.command(&["proxy", &url, "--listen", &server.address]).output()?;
    assert!(taken.status.code() == Some(4) && String::from_utf8(taken.stderr)?.contains("another address"));
    Ok(())
}

#[cfg(unix)]
#[test]
fn an_interrupt_removes_the_private_scratch_folder() -> Result<()> {
    use std::os::unix::fs::PermissionsExt;
    use std::os::unix::process::ExitStatusExt;

    let site = job()?;
    for (name, signal) in [("INT", 2), ("TERM", 15)] {
        let mut server = Running::start(&mut site.command(&["serve", "checkpoints"]))?;
        let scratch = fs::read_dir(site.path("tmp"))?.next().unwrap()?.path();
        assert_eq!(scratch.metadata()?.permissions().mode() & 0o777, 0o700);
        Command::new("sh").args(["-c", &format!("kill -{name} {}", server.child.id())]).status()?;
        assert_eq!(server.child.wait()?.signal(), Some(signal));
        assert!(!scratch.exists());
    }
    Ok(())
}

#[test]
fn serve_says_what_it_lacks() -> Result<()> {
    let site = Site::new();
    let mut store = site.builder::<u8>().open()?;
    store.register(ValueState::<u8>::new("private"))?;
    store.checkpoint(&())?.wait()?;
    fs::write(site.path("blank"), "\n")?;
    // With nothing to serve, none of these could get as far as listening.
    let cases = [
        ("127.0.0.1:0", "`.queryable()`"),
        ("0.0.0.0:0", "SILTSTONE_TOKEN"),
        ("127.0.0.1:0 --token-file blank", "the token is empty"),
        ("127.0.0.1:0 --token-file absent", "cannot read \"absent\""),
        ("127.0.0.1:0 --token sesame", "--token-file"),
    ];
    for (options, phrase) in cases {
        site.run(&format!("serve checkpoints --listen {options}")).fails(2, &[phrase]);
    }
    Ok(())
}
