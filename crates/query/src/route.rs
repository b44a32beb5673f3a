//! The URLs, in both directions. Names and keys are parameters, since a path cannot hold every text: `..` for one.

use std::collections::BTreeSet;

use hyper::http::uri::PathAndQuery;
use hyper::{StatusCode, Uri};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use siltstone::codec::Shape;
use siltstone::inspect::{Request, StateInfo};

use crate::error::{Error, Result};
use crate::reply::Refusal;

pub(crate) const OPERATORS: &str = "/v1/operators";
const GET: &str = "/v1/get";
const ROW: &str = "/v1/row";
const PARAMETERS: [&str; 6] = ["operator", "state", "key", "namespace", "map_key", "fresh"];

/// The uid of a store that was given none.
pub(crate) const DEFAULT_OPERATOR: &str = "main";

pub(crate) enum Route {
    Operators,
    Read(Read),
}

pub(crate) struct Read {
    /// As it came, for a proxy to pass on.
    pub(crate) target: PathAndQuery,
    /// Whether keys and items are stored bytes in hex, rather than text and JSON.
    pub(crate) exact: bool,
    pub(crate) fresh: bool,
    pub(crate) operator: String,
    pub(crate) state: String,
    key: String,
    namespace: Option<String>,
    map_key: Option<String>,
}

/// The keys of a [`Read`], as they are stored.
pub(crate) struct Keys {
    key: Vec<u8>,
    namespace: Vec<u8>,
    map_key: Option<Vec<u8>>,
}

impl Route {
    pub(crate) fn parse(uri: &Uri) -> Result<Self, Refusal> {
        match (uri.path(), uri.path_and_query()) {
            (OPERATORS, _) => Ok(Self::Operators),
            (GET | ROW, Some(target)) => Read::parse(target).map(Self::Read),
            _ => Err(Refusal::new(
                StatusCode::NOT_FOUND,
                format!("there is no such route; try {OPERATORS}, or {GET}?operator=UID&state=NAME&key=KEY"),
            )),
        }
    }
}

fn unescape(text: &str) -> Result<String, Refusal> {
    // A lossy decoding would answer for another key.
    let decoded = percent_decode_str(&text.replace('+', " ")).decode_utf8().map(String::from);
    decoded.map_err(|_| Refusal::bad_request("a parameter is not UTF-8; escape its UTF-8 bytes"))
}

impl Read {
    fn parse(target: &PathAndQuery) -> Result<Self, Refusal> {
        let mut values: [Option<String>; PARAMETERS.len()] = Default::default();
        for pair in target.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let unknown = || Refusal::bad_request(format!("there is no parameter {name:?}; use {PARAMETERS:?}"));
            let at = PARAMETERS.iter().position(|it| *it == name).ok_or_else(unknown)?;
            if values[at].replace(unescape(value)?).is_some() {
                return Err(Refusal::bad_request(format!("`{name}` is given twice; ask for one row at a time")));
            }
        }
        let [operator, Some(state), Some(key), namespace, map_key, fresh] = values else {
            return Err(Refusal::bad_request(format!("give both `state` and `key`; {OPERATORS} lists the states")));
        };
        let fresh = match fresh.as_deref() {
            None | Some("false") => false,
            Some("" | "true") => true,
            Some(_) => return Err(Refusal::bad_request("`fresh` stands alone, or is `true` or `false`")),
        };
        let (operator, exact) = (operator.unwrap_or_else(|| DEFAULT_OPERATOR.to_owned()), target.path() == ROW);
        Ok(Self { target: target.clone(), exact, fresh, operator, state, key, namespace, map_key })
    }

    /// Where a client asks for exact bytes.
    pub(crate) fn target_of(operator: &str, request: Request<'_>, fresh: bool) -> Result<PathAndQuery> {
        let [operator, state] = [operator, request.state].map(|name| utf8_percent_encode(name, NON_ALPHANUMERIC));
        let [key, namespace] = [request.key, request.namespace].map(hex::encode);
        let map_key = request.map_key.map(|it| format!("&map_key={}", hex::encode(it))).unwrap_or_default();
        let target =
            format!("{ROW}?operator={operator}&state={state}&key={key}&namespace={namespace}{map_key}&fresh={fresh}");
        let too_long = |_| Error::Invalid("the keys are too long for a URL, which holds about 32,000 bytes".into());
        target.try_into().map_err(too_long)
    }

    pub(crate) fn keys(&self, state: &StateInfo) -> Result<Keys, Refusal> {
        let encode = |name: &str, shape: &Shape, text: &str| {
            let bytes = if self.exact {
                hex::decode(text).map_err(|error| format!("expected hex digits, but: {error}"))
            } else {
                shape.key_from_text(text).map_err(|error| error.to_string())
            };
            bytes.map_err(|reason| Refusal::bad_request(format!("cannot use `{name}`: {reason}")))
        };
        let refuse = |problem: &str| Refusal::bad_request(format!("state {:?} {problem}", state.name));
        let namespace = match &self.namespace {
            Some(text) if self.exact || !state.namespace.is_unit() => encode("namespace", &state.namespace, text)?,
            Some(_) => return Err(refuse("has no namespaces; leave out `namespace`")),
            None if state.namespace.is_unit() => Vec::new(),
            None => return Err(refuse(&format!("has namespaces of type {}; give `namespace`", state.namespace))),
        };
        let map_key = match (&self.map_key, &state.map_key) {
            (Some(text), Some(shape)) => Some(encode("map_key", shape, text)?),
            (Some(_), None) => return Err(refuse("is not a map; leave out `map_key`")),
            (None, _) => None,
        };
        Ok(Keys { key: encode("key", &state.key, &self.key)?, namespace, map_key })
    }

    pub(crate) fn request<'a>(&'a self, keys: &'a Keys) -> Request<'a> {
        let mut request = Request::new(&self.state, &keys.key, &keys.namespace);
        request.map_key = keys.map_key.as_deref();
        request
    }

    pub(crate) fn unknown_operator<'a>(&self, uids: impl Iterator<Item = &'a str>) -> Refusal {
        let (uid, uids) = (&self.operator, Vec::from_iter(BTreeSet::from_iter(uids)));
        Refusal::new(StatusCode::NOT_FOUND, format!("there is no operator {uid:?}; set `operator` to one of {uids:?}"))
    }

    /// It is the same whether the state is absent or only not marked.
    pub(crate) fn unknown_state<'a>(&self, queryable: impl Iterator<Item = &'a StateInfo>) -> Refusal {
        let names = Vec::from_iter(BTreeSet::from_iter(queryable.map(|state| &state.name)));
        let message = format!(
            "operator {:?} has no queryable state {:?}; choose among {names:?}, or mark it `queryable` in the job and \
             wait for a checkpoint",
            self.operator, self.state
        );
        Refusal::new(StatusCode::NOT_FOUND, message)
    }
}
