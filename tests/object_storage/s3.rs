//! An S3 server in memory, with small limits and with faults to order. It ignores conditions, and of a signature it
//! checks only the key id.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use crate::http::{Reply, Request};
use crate::rig::KEY_ID;

const PUT_BYTES_MAX: usize = 6 << 20;
const PART_BYTES_MIN: usize = 5 << 20;
const PARTS_MAX: usize = 8;
const PAGE_KEYS: usize = 10;

static BUCKETS: Mutex<BTreeMap<String, Arc<Mutex<Bucket>>>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Put,
    Get,
    Head,
    List,
    Delete,
    Begin,
    Part(usize),
    Complete,
    Abort,
}

#[derive(Clone, Copy)]
pub enum Fault {
    /// Answers with this status and code, and does nothing.
    Refuse(u16, &'static str),
    /// Does what was asked, and closes the connection.
    DropReply,
    /// Does what was asked, and sends half of the reply.
    CutReply,
    /// Does nothing, and stays silent until the client has timed out.
    Stall,
    /// Stores this empty object as well.
    AlsoStore(&'static str),
}

type Script = Box<dyn FnMut(Op, &str) -> Option<Fault> + Send>;

#[derive(Default)]
pub struct Bucket {
    pub objects: BTreeMap<String, Vec<u8>>,
    pub uploads: HashMap<String, BTreeMap<usize, Vec<u8>>>,
    /// Each request, with its key.
    pub log: Vec<(Op, String)>,
    /// The keys of each bulk delete.
    pub deletes: Vec<Vec<String>>,
    pub faults: u64,
    pub script: Option<Script>,
}

pub fn create_bucket(name: &str) -> Arc<Mutex<Bucket>> {
    BUCKETS.lock().unwrap().entry(name.to_owned()).or_default().clone()
}

/// Like S3, it quotes the credentials.
fn refusal(request: &Request, status: u16, code: &str) -> Reply {
    let quoted = ["authorization", "x-amz-security-token"].map(|name| request.headers.get(name));
    Reply::new(status, format!("<Error><Code>{code}</Code><Message>{quoted:?}</Message></Error>"))
}

pub fn handle(request: &Request) -> Option<Reply> {
    let (name, key) = request.path[1..].split_once('/').unwrap_or((&request.path[1..], ""));
    if !request.headers.get("authorization").is_some_and(|it| it.contains(&format!("Credential={KEY_ID}/"))) {
        return Some(refusal(request, 403, "InvalidAccessKeyId"));
    }
    let Some(bucket) = BUCKETS.lock().unwrap().get(name).cloned() else {
        return Some(refusal(request, 404, "NoSuchBucket"));
    };
    let op = match (request.method.as_str(), request.query.contains_key("uploadId")) {
        ("PUT", true) => Op::Part(request.query["partNumber"].parse().unwrap()),
        ("POST", true) => Op::Complete,
        ("DELETE", true) => Op::Abort,
        ("PUT", _) => Op::Put,
        ("HEAD", _) => Op::Head,
        ("GET", _) if key.is_empty() => Op::List,
        ("GET", _) => Op::Get,
        ("POST", _) if key.is_empty() => Op::Delete,
        ("POST", _) => Op::Begin,
        other => panic!("unexpected request {other:?}"),
    };
    let mut bucket = bucket.lock().unwrap();
    bucket.log.push((op, key.to_owned()));
    let fault = bucket.script.as_mut().and_then(|script| script(op, key));
    bucket.faults += u64::from(fault.is_some());
    match fault {
        Some(Fault::Refuse(status, code)) => return Some(refusal(request, status, code)),
        Some(Fault::Stall) => {
            drop(bucket);
            std::thread::sleep(std::time::Duration::from_secs(60));
            return None;
        }
        Some(Fault::AlsoStore(key)) => _ = bucket.objects.insert(key.to_owned(), Vec::new()),
        _ => {}
    }
    let reply = bucket.apply(op, key, request).unwrap_or_else(|(status, code)| refusal(request, status, code));
    let reply = Reply { is_cut: matches!(fault, Some(Fault::CutReply)), ..reply };
    let reply = reply.with("ETag", "\"0\"").with("Last-Modified", "Thu, 01 Jan 2026 00:00:00 GMT");
    (!matches!(fault, Some(Fault::DropReply))).then_some(reply)
}

fn elements(request: &Request, tag: &str) -> Vec<String> {
    let (body, open) = (String::from_utf8_lossy(&request.body), format!("<{tag}>"));
    body.split(&open).skip(1).map(|rest| rest.split('<').next().unwrap().to_owned()).collect()
}

type Answer = Result<Reply, (u16, &'static str)>;

impl Bucket {
    fn apply(&mut self, op: Op, key: &str, request: &Request) -> Answer {
        let (id, no_upload) = (request.query.get("uploadId").map_or("", String::as_str), (404, "NoSuchUpload"));
        let mut result = String::new();
        match op {
            Op::Get | Op::Head => return self.get(key, request),
            Op::List => result = self.list(request),
            Op::Put if request.body.len() > PUT_BYTES_MAX => return Err((400, "EntityTooLarge")),
            Op::Put => self.store(key, request.body.clone()),
            Op::Delete => {
                let keys = elements(request, "Key");
                self.objects.retain(|key, _| !keys.contains(key));
                result = keys.iter().map(|key| format!("<Deleted><Key>{key}</Key></Deleted>")).collect();
                self.deletes.push(keys);
            }
            Op::Begin => {
                self.uploads.insert(self.log.len().to_string(), BTreeMap::new());
                result = format!("<UploadId>{}</UploadId>", self.log.len());
            }
            Op::Part(number) if number > PARTS_MAX => return Err((400, "InvalidArgument")),
            Op::Part(number) => _ = self.uploads.get_mut(id).ok_or(no_upload)?.insert(number, request.body.clone()),
            Op::Abort => _ = self.uploads.remove(id).ok_or(no_upload)?,
            Op::Complete => {
                let parts = self.uploads.remove(id).ok_or(no_upload)?;
                assert!(parts.keys().map(usize::to_string).eq(elements(request, "PartNumber")));
                assert!(parts.values().rev().skip(1).all(|part| part.len() >= PART_BYTES_MIN));
                self.store(key, Vec::from_iter(parts.into_values()).concat());
                result = "<ETag>0</ETag>".to_owned();
            }
        }
        Ok(Reply::new(200, format!("<Result>{result}</Result>")))
    }

    fn store(&mut self, key: &str, bytes: Vec<u8>) {
        assert!(self.objects.get(key).is_none_or(|old| *old == bytes), "{key} holds two contents");
        self.objects.insert(key.to_owned(), bytes);
    }

    fn get(&self, key: &str, request: &Request) -> Answer {
        let object = self.objects.get(key).ok_or((404, "NoSuchKey"))?;
        let Some(range) = request.headers.get("range") else { return Ok(Reply::new(200, &object[..])) };
        let (first, last) = range.trim_start_matches("bytes=").split_once('-').unwrap();
        let (first, last): (usize, usize) = (first.parse().unwrap(), last.parse().unwrap());
        if first >= object.len() {
            return Err((416, "InvalidRange"));
        }
        let last = last.min(object.len() - 1);
        let range = format!("bytes {first}-{last}/{}", object.len());
        Ok(Reply::new(206, &object[first..=last]).with("Content-Range", &range))
    }

    fn list(&self, request: &Request) -> String {
        let (prefix, after) = (&request.query["prefix"], request.query.get("continuation-token"));
        let is_listed = |key: &String| key.strip_prefix(prefix).is_some_and(|name| !name.contains('/'));
        let rest = Vec::from_iter(self.objects.iter().filter(|(key, _)| is_listed(key) && Some(*key) > after));
        let mut page = String::new();
        for (key, bytes) in rest.iter().take(PAGE_KEYS) {
            page += &format!("<Contents><Key>{key}</Key><Size>{}</Size>", bytes.len());
            page += "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>";
        }
        if rest.len() > PAGE_KEYS {
            page += &format!("<NextContinuationToken>{}</NextContinuationToken>", rest[PAGE_KEYS - 1].0);
        }
        page
    }
}
