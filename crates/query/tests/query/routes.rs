//! What `curl` sees.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use siltstone::inspect::Saved;
use siltstone::{ListState, ManualClock, MapState, Store, Ttl, ValueState};
use siltstone_query::Server;

use crate::support::{Job, VISITS, get, patient, visits};

#[derive(Serialize, Deserialize)]
struct Window {
    flights: u32,
    worst: Option<i32>,
}

fn job_with_each_kind() -> Job {
    let mut job = Job::new();
    let store = &mut job.store;
    let windows = store.register(ValueState::<Window, (i64, i64)>::new("windows").queryable()).unwrap();
    let pages = store.register(ListState::<String>::new("pages").queryable()).unwrap();
    let cart = store.register(MapState::<u32, bool>::new("cart").queryable()).unwrap();
    let nickname = store.register(ValueState::<Option<String>>::new("nickname").queryable()).unwrap();
    let password = store.register(ValueState::<String>::new("password")).unwrap();
    let mut ada = store.key("ada");
    ada.state_in(windows, &(-5, 10)).set(&Window { flights: 2, worst: None }).unwrap();
    ada.state(pages).add_all(["/".to_owned(), "\"a\"\n".to_owned()]).unwrap();
    ada.state(cart).put_all([(20, false), (3, true)]).unwrap();
    ada.state(nickname).set(&None).unwrap();
    ada.state(password).set(&"hunter2".to_owned()).unwrap();
    drop(ada);
    job.set("ada", 7).set("a b&c=d/é+", 8).set("", 9).checkpoint();
    job
}

#[test]
fn each_kind_of_state_is_decoded() {
    let job = job_with_each_kind();
    let server = job.serve();
    for (parameters, value, found) in [
        ("operator=main&state=visits&key=ada", json!(7), true),
        ("state=visits&key=bob", json!(null), false),
        ("state=visits&key=a+b%26c%3Dd/%C3%A9%2B", json!(8), true),
        ("state=visits&key=", json!(9), true),
        ("state=nickname&key=ada", json!(null), true),
        ("state=windows&key=ada&namespace=[-5,10]", json!({"flights": 2, "worst": null}), true),
        ("state=windows&key=ada&namespace=[0,10]", json!(null), false),
        ("state=pages&key=ada", json!(["/", "\"a\"\n"]), true),
        ("state=pages&key=bob", json!([]), false),
        ("state=cart&key=ada", json!([[3, true], [20, false]]), true),
        ("state=cart&key=ada&map_key=20", json!(false), true),
        ("state=cart&key=ada&map_key=4", json!(null), false),
    ] {
        let answer = get(server.address(), &format!("/v1/get?{parameters}")).json();
        assert_eq!(answer, json!({"checkpoint": 1, "value": value, "found": found}), "{parameters}");
    }
}

#[test]
fn the_listing_has_the_types() {
    let job = job_with_each_kind();
    let mut listing = get(job.serve().address(), "/v1/operators").json();
    let states = listing["operators"][0]["states"].take();
    let groups = json!({"first": 0, "last": 127});
    let main = json!({"uid": "main", "max_parallelism": 128, "key_groups": groups, "checkpoint": 1, "states": null});
    assert_eq!(listing, json!({"operators": [main], "unavailable": []}));
    let types = |name: &str| {
        let state = states.as_array().unwrap().iter().find(|state| state["name"] == name).unwrap();
        json!(["kind", "key", "namespace", "map_key", "value"].map(|field| &state[field]))
    };
    assert_eq!(types("cart"), json!(["map", "String", null, "u32", "bool"]));
    assert_eq!(
        types("windows"),
        json!(["value", "String", "(i64, i64)", null, "{ flights: u32, worst: Option<i32> }"])
    );
}

#[test]
fn a_state_that_is_not_marked_looks_like_one_that_does_not_exist() {
    let job = job_with_each_kind();
    let server = job.serve();
    assert!(!get(server.address(), "/v1/operators").body.contains("password"));
    for route in ["get?key=ada", "get?fresh&key=ada", "row?key=00", "row?key=00&map_key=00"] {
        let ask = |state| get(server.address(), &format!("/v1/{route}&state={state}"));
        let (unmarked, absent) = (ask("password"), ask("absent"));
        absent.assert_refused(404, r#"["cart", "nickname", "pages", "visits", "windows"]"#);
        assert_eq!((unmarked.status, unmarked.body.replace("password", "absent")), (absent.status, absent.body));
    }
}

#[test]
fn each_mistake_is_named() {
    let job = job_with_each_kind();
    let server = job.serve();
    for (target, status, part) in [
        ("/", 404, "try /v1/operators"),
        ("/v1/get", 400, "give both `state` and `key`"),
        ("/v1/get?state=visits&key=ada&operator=mian", 404, r#"one of ["main"]"#),
        ("/v1/get?state=visits&key=ada&frsh", 400, r#"no parameter "frsh""#),
        ("/v1/get?state=visits&key=ada&fresh=no", 400, "`true` or `false`"),
        ("/v1/get?state=visits&key=ada&key=bob", 400, "`key` is given twice"),
        ("/v1/get?state=visits&key=%FF", 400, "not UTF-8"),
        ("/v1/get?state=visits&key=ada&namespace=1", 400, "leave out `namespace`"),
        ("/v1/get?state=visits&key=ada&map_key=1", 400, "leave out `map_key`"),
        ("/v1/get?state=windows&key=ada", 400, "namespaces of type (i64, i64)"),
        ("/v1/get?state=cart&key=ada&map_key=-1", 400, "`map_key`: expected u32"),
        ("/v1/get?state=%1B%5B2J&key=ada", 404, r"\u{1b}[2J"),
        ("/v1/row?state=visits&key=ada", 400, "expected hex digits"),
    ] {
        get(server.address(), target).assert_refused(status, part);
    }
}

#[test]
fn only_a_fresh_read_sees_what_is_published() {
    let mut job = Job::new();
    let server = job.serve();
    let ask = |key| visits(server.address(), key).json();
    assert_eq!(ask("ada"), json!({"checkpoint": null, "value": null, "found": false}));
    job.set("ada", 1).checkpoint();
    job.set("ada", 2).store.publish().unwrap().wait().unwrap();
    job.set("ada", 3);
    assert_eq!(ask("ada&fresh=false"), json!({"checkpoint": 1, "value": 1, "found": true}));
    assert_eq!(ask("ada&fresh"), json!({"checkpoint": null, "value": 2, "found": true}));
    job.checkpoint();
    assert_eq!([ask("ada"), ask("ada&fresh")], [(); 2].map(|()| json!({"checkpoint": 2, "value": 3, "found": true})));
}

#[test]
fn items_expire_without_a_new_checkpoint_and_a_query_does_not_refresh_them() {
    let clock = ManualClock::new(0);
    let mut job = Job::with(|builder| builder.clock(clock.clone()));
    let ttl = Ttl::after_access(Duration::from_millis(100));
    let seen = job.store.register(ListState::<u8>::new("seen").ttl(ttl).queryable()).unwrap();
    job.store.key("ada").state(seen).add(&1).unwrap();
    clock.set(50);
    job.store.key("ada").state(seen).add(&2).unwrap();
    job.checkpoint();
    let server = job.serve();
    for (now_ms, live) in [(99, json!([1, 2])), (101, json!([2])), (151, json!([]))] {
        clock.set(now_ms);
        assert_eq!(get(server.address(), "/v1/get?state=seen&key=ada").json()["value"], live, "at {now_ms}");
    }
}

#[test]
fn a_key_of_another_subtask_is_misdirected() {
    let mut jobs = [0, 1, 2].map(|index| Job::with(|builder| builder.subtask(index, 3)));
    let keys = jobs.each_ref().map(Job::own_key);
    (0..3).for_each(|at| jobs[at].set(&keys[at], at as u64).checkpoint());
    let builder = Server::builder().limits(patient());
    let server = builder.reader(jobs[0].reader.clone()).reader(jobs[1].reader.clone()).start().unwrap();
    assert_eq!([0, 1].map(|at| visits(server.address(), &keys[at]).json()["value"].take()), [0, 1]);
    visits(server.address(), &keys[2]).assert_refused(421, "this server has 0 to 42, 43 to 85");
}

#[test]
fn a_store_is_unavailable_before_its_first_checkpoint_and_once_it_is_closed() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = Store::<str>::builder(dir.path()).open().unwrap();
    let state = store.register(VISITS).unwrap();
    store.key("ada").state(state).set(&1).unwrap();
    let server = Server::builder().limits(patient()).reader(store.reader().unwrap()).start().unwrap();
    visits(server.address(), "ada").assert_refused(503, "until its next checkpoint");
    assert_eq!(get(server.address(), "/v1/operators").json()["unavailable"].as_array().unwrap().len(), 1);
    store.checkpoint(&()).unwrap().wait().unwrap();
    assert_eq!(visits(server.address(), "ada").json()["value"], 1);
    drop(store);
    visits(server.address(), "ada").assert_refused(503, "is closed");
}

#[test]
fn saved_checkpoints_are_served_with_their_marks() {
    let (main, mut other) = (job_with_each_kind(), Job::with(|builder| builder.uid("other one")));
    other.set("ada", 70).checkpoint();
    let views = [(&main, "main"), (&other, "other one")].map(|(job, uid)| {
        let saved = Saved::open(job.dir.path().join("checkpoints"), None).unwrap();
        Arc::new(saved.fetch(uid, None, &job.dir.path().join("scratch")).unwrap())
    });
    let server = Server::builder().limits(patient()).views(views).start().unwrap();
    assert_eq!(visits(server.address(), "ada&fresh").json(), json!({"checkpoint": 1, "value": 7, "found": true}));
    assert_eq!(visits(server.address(), "ada&operator=other+one").json()["value"], 70);
    get(server.address(), "/v1/get?state=password&key=ada").assert_refused(404, "no queryable state");
}
