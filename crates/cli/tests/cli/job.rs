//! A job with every kind of state, and the lines that a dump of it should have.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use siltstone::codec::Raw;
use siltstone::{
    AggregatingState, BroadcastState, CheckpointId, Coordinator, ListState, ManualClock, MapState, OperatorListState,
    ReducingState, Start, Store, TimerState, Ttl, ValueState, key_group,
};

use self::sum_and_count::SumAndCount;
use crate::site::Site;

#[path = "../../../../tests/support/sum_and_count.rs"]
mod sum_and_count;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub age: u32,
    pub city: Option<String>,
}

pub const PROFILE: ValueState<Profile> = ValueState::new("profile").queryable();
pub const SEEN: ValueState<u32> =
    ValueState::new("seen").ttl(Ttl::after_write(Duration::from_mins(15)).without_cleanup()).queryable();
pub const PAGES: ListState<u32, (i64, i64)> = ListState::new("pages");
pub const ORDERS: MapState<i64, String> = MapState::new("orders");
pub const DEADLINES: TimerState<()> = TimerState::event_time("deadlines");
pub const OFFSETS: OperatorListState<(u16, u32)> = OperatorListState::split("offsets");

pub const ROUNDS: u32 = 3;
pub const USERS: u32 = 20 * ROUNDS;

/// Each round is a checkpoint. By the last, the TTL of the first has passed.
pub fn time_ms(round: u32) -> i64 {
    1_700_000_000_000 + i64::from(round) * 600_000
}

fn users(round: u32) -> Range<u32> {
    20 * (round - 1)..20 * round
}

pub fn profile(user: u32) -> Profile {
    Profile { age: user, city: user.is_multiple_of(2).then(|| "Oslo".to_owned()) }
}

/// Operator `shop` has two subtasks and `audit` has one. Both have a state `profile`.
pub fn job() -> Result<Site> {
    let (site, clock) = (Site::new(), ManualClock::new(time_ms(1)));
    let location = site.path("checkpoints");
    let mut coordinator = Coordinator::builder(&location).operator("shop", 16).operator("audit", 4).retain(3).open()?;
    let mut shops = Vec::new();
    for index in 0..2 {
        let builder = Store::<str>::builder(site.path(&format!("work-{index}"))).checkpoints(&location).uid("shop");
        shops.push(
            builder.max_parallelism(16).subtask(index, 2).clock(clock.clone()).join(coordinator.ticket()).open()?,
        );
    }
    let mut audit = site.builder::<i64>().uid("audit").max_parallelism(4).join(coordinator.ticket()).open()?;
    let audited = audit.register(ValueState::<bool>::new("profile"))?;
    for round in 1..=ROUNDS {
        clock.set(time_ms(round));
        audit.key(&-i64::from(round)).state(audited).set(&true)?;
        let mut parts = vec![audit.prepare(CheckpointId(round.into()), &())?.wait()?];
        for (index, shop) in (0..).zip(&mut shops) {
            write(shop, index, round)?;
            parts.push(shop.prepare(CheckpointId(round.into()), &(index, round))?.wait()?);
        }
        coordinator.commit(parts)?;
    }
    Ok(site)
}

fn write(store: &mut Store<str>, index: u16, round: u32) -> Result<()> {
    let (profiles, seen, pages) = (store.register(PROFILE)?, store.register(SEEN)?, store.register(PAGES)?);
    let (orders, deadlines) = (store.register(ORDERS)?, store.register(DEADLINES)?);
    let largest = store.register(ReducingState::<u32>::new("largest", u32::max))?;
    let mean = store.register(AggregatingState::<SumAndCount>::new("mean", SumAndCount))?;
    let blob = store.register(ValueState::<Vec<u8>>::new("blob").codec(Raw))?;
    let alarms = store.register(TimerState::<u8>::processing_time("alarms"))?;
    for user in users(round) {
        let name = format!("user-{user}");
        if !store.key_groups().contains(key_group(name.as_str(), 16)?) {
            continue;
        }
        let mut key = store.key(&name);
        key.state(profiles).set(&profile(user))?;
        key.state(seen).set(&round)?;
        key.state_in(pages, &(0, 30)).add_all([9, user, 9])?;
        key.state_in(pages, &(-5, 5)).add(&1)?;
        key.state(orders).put_all([(7, "tea".to_owned()), (-2, "jam".to_owned()), (0, "gone".to_owned())])?;
        key.state(orders).remove(&0)?;
        [user, 0].into_iter().try_for_each(|it| key.state(largest).add(it))?;
        [user.into(), 1].into_iter().try_for_each(|it| key.state(mean).add(it))?;
        key.state(blob).set(&vec![0xff, user as u8])?;
        key.state(deadlines).set(user.into())?;
        key.state_in(alarms, &3).set(-1)?;
    }
    let (offsets, all) = (store.register_list(OFFSETS)?, store.register_list(OperatorListState::<u32>::union("all"))?);
    store.list(offsets).set([(index, round)])?;
    store.list(all).set([round])?;
    let limits = store.register_broadcast(BroadcastState::<str, u32>::new("limits"))?;
    Ok(store.broadcast_mut(limits).put("daily", &round)?)
}

/// What checkpoint `last` holds, with what has expired.
pub fn expected(last: u32) -> Vec<Value> {
    let mut lines = Vec::new();
    for round in 1..=last {
        lines.push(json!({ "operator": "audit", "state": "profile", "key": -i64::from(round), "value": true }));
        for user in users(round) {
            let mut seen = json!({ "state": "seen", "value": round, "stamp_ms": time_ms(round) });
            if last - round > 1 {
                seen["expired"] = true.into();
            }
            let page =
                |namespace: [i64; 2], page: u32| json!({ "state": "pages", "namespace": namespace, "value": page });
            let others = [
                json!({ "state": "profile", "value": profile(user) }),
                json!({ "state": "orders", "map_key": -2, "value": "jam" }),
                json!({ "state": "orders", "map_key": 7, "value": "tea" }),
                json!({ "state": "largest", "value": user }),
                json!({ "state": "mean", "value": [user + 1, 2] }),
                json!({ "state": "blob", "value": format!("ff{user:02x}") }),
                json!({ "state": "deadlines", "due_ms": user }),
                json!({ "state": "alarms", "namespace": 3, "due_ms": -1 }),
            ];
            let pages = [page([0, 30], 9), page([0, 30], user), page([0, 30], 9), page([-5, 5], 1)];
            for mut line in others.into_iter().chain(pages).chain([seen]) {
                (line["operator"], line["key"]) = ("shop".into(), format!("user-{user}").into());
                lines.push(line);
            }
        }
    }
    for index in 0..2 {
        lines.extend([
            json!({ "operator": "shop", "state": "offsets", "subtask": index, "value": [index, last] }),
            json!({ "operator": "shop", "state": "all", "subtask": index, "value": last }),
            json!({ "operator": "shop", "state": "limits", "subtask": index, "map_key": "daily", "value": last }),
        ]);
    }
    crate::site::by_row(lines)
}

pub fn live(last: u32) -> Vec<Value> {
    expected(last).into_iter().filter(|line| line["expired"].is_null()).collect()
}

/// One store that starts from a savepoint of the job, with all that `shop` had.
pub fn restore(site: &Site, savepoint: &str, uid: &str, groups: u16, clock: &ManualClock) -> Result<Store<str>> {
    let builder = Store::builder(site.path("restored")).uid(uid).max_parallelism(groups).clock(clock.clone());
    Ok(builder.start(Start::Savepoint(site.path(savepoint).into())).skip_unmatched_state(true).open()?)
}
