//! `savepoint` and `rewrite`. What they write is dumped, and restored by the library.

use std::fs;

use anyhow::Result;
use siltstone::{ManualClock, Store};

use crate::job::{DEADLINES, OFFSETS, ORDERS, PAGES, PROFILE, ROUNDS, SEEN, USERS};
use crate::job::{expected, job, live, profile, restore, time_ms};
use crate::site::by_row;

fn check(store: &mut Store<str>, clock: &ManualClock) -> Result<()> {
    let (profiles, seen, pages) = (store.register(PROFILE)?, store.register(SEEN)?, store.register(PAGES)?);
    let (deadlines, offsets) = (store.register(DEADLINES)?, store.register_list(OFFSETS)?);
    assert_eq!(store.list(offsets).to_vec()?, [(0, ROUNDS), (1, ROUNDS)]);
    assert_eq!(store.positions::<(u16, u32)>()?, [(0, ROUNDS), (1, ROUNDS)]);
    store.advance_watermark(i64::MAX)?;
    for user in 0..USERS {
        let name = format!("user-{user}");
        assert_eq!(store.fire(deadlines)?.map(|it| (it.time_ms, it.key)), Some((user.into(), name.clone())));
        let mut key = store.key(&name);
        assert_eq!(key.state(profiles).get()?, Some(profile(user)));
        assert_eq!(key.state(seen).get()?, Some(user / 20 + 1).filter(|round| *round > 1));
        assert_eq!(key.state_in(pages, &(0, 30)).to_vec()?, [9, user, 9]);
    }
    // The TTL goes on from the old stamps.
    clock.set(time_ms(ROUNDS + 1));
    assert_eq!(store.key("user-39").state(seen).get()?, None);
    assert_eq!(store.key("user-40").state(seen).get()?, Some(ROUNDS));
    Ok(())
}

#[test]
fn a_savepoint_stands_alone() -> Result<()> {
    let (site, clock) = (job()?, ManualClock::new(time_ms(ROUNDS)));
    assert!(site.run("savepoint checkpoints saved").text().starts_with("wrote savepoint 3"));
    assert_eq!(site.run("savepoint checkpoints older --checkpoint 1 --json").json()["id"], 1);
    site.run("savepoint checkpoints saved").fails(2, &["already", "a new directory"]);
    fs::remove_dir_all(site.path("checkpoints"))?;
    assert_eq!(by_row(site.run("dump older").lines()), expected(1));
    check(&mut restore(&site, "saved", "shop", 16, &clock)?, &clock)
}

#[test]
fn each_rewrite_changes_only_what_it_names() -> Result<()> {
    let site = job()?;
    let cases: [(&str, &str, u16, &[&str]); 5] = [
        ("--rename-to store", "store", 16, &[]),
        ("--max-parallelism 300", "shop", 300, &[]),
        ("--drop-state limits", "shop", 16, &["limits"]),
        ("--drop-state orders --drop-state alarms", "shop", 16, &["orders", "alarms"]),
        ("--drop-state blob --rename-to a --max-parallelism 2", "a", 2, &["blob"]),
    ];
    for (at, (changes, uid, groups, dropped)) in cases.into_iter().enumerate() {
        let (target, clock) = (format!("saved-{at}"), ManualClock::new(time_ms(ROUNDS)));
        site.run(&format!("rewrite checkpoints {target} --operator shop {changes}")).text();
        site.run(&format!("verify {target}")).text();

        let mut lines = live(ROUNDS);
        lines.retain(|line| dropped.iter().all(|state| line["state"] != *state));
        lines.iter_mut().filter(|line| line["operator"] == "shop").for_each(|line| line["operator"] = uid.into());
        assert_eq!(by_row(site.run(&format!("dump {target}")).lines()), by_row(lines), "{changes}");
        assert_eq!(site.run(&format!("get {target} largest user-9")).json()["value"], 9);

        let mut store = restore(&site, &target, uid, groups, &clock)?;
        assert!(store.state_names().iter().all(|name| !dropped.contains(&name.as_str())));
        let orders = store.register(ORDERS)?;
        assert_eq!(store.key("user-9").state(orders).contains(&7)?, !dropped.contains(&"orders"));
        check(&mut store, &clock)?;
        drop(store);
        fs::remove_dir_all(site.path("restored"))?;
    }
    Ok(())
}

#[test]
fn a_rewrite_that_is_refused_writes_nothing() -> Result<()> {
    let site = job()?;
    let cases = [
        ("-o shop", "--drop-state"),
        ("--drop-state seen", "--operator: \"audit\", \"shop\""),
        ("-o shop --drop-state sen", "did you mean \"seen\""),
        ("-o shop --rename-to audit", "two operators"),
        ("-o shop --max-parallelism 1", "2 or more"),
        ("-o shop --max-parallelism 40000", "32768"),
    ];
    for (changes, phrase) in cases {
        site.run(&format!("rewrite checkpoints saved {changes}")).fails(2, &[phrase]);
    }
    assert!(!site.path("saved").exists());
    Ok(())
}
