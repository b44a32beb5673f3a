//! What the proxy knows: who claims which key groups, and how far each group has come.
//!
//! What must stay true: a group's floor only rises, and outlives the server that raised it. Claims may be stale, since
//! a server checks for itself that a key is its own.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use siltstone::inspect::StateInfo;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use crate::error::Result;
use crate::listing::{Listing, Operator};
use crate::reply::Refusal;
use crate::route::{Keys, OPERATORS, Read};
use crate::upstream::Url;

/// A server's word that it has some key groups of an operator.
struct Claim {
    operator: Operator,
    states: Vec<StateInfo>,
}

impl Claim {
    fn new(operator: Operator, url: &Url) -> Option<Self> {
        let (groups, states) = (operator.key_groups, operator.states.iter().map(|state| state.info()));
        let states = states.collect::<Option<_>>()?;
        let is_sound = groups.first() <= groups.last() && groups.last().0 < operator.max_parallelism;
        is_sound.then(|| Self { operator: Operator { server: Some(url.to_string()), ..operator }, states })
    }
}

/// A server, as of the last time that it was asked. Dropping this stops the asking.
pub(super) struct Member {
    url: Url,
    watcher: AbortHandle,
    wake: Arc<Notify>,
    asked_at: Option<Instant>,
    is_down: bool,
    claims: Vec<Claim>,
    problems: Vec<String>,
}

impl Member {
    pub(super) fn new(url: Url, watcher: AbortHandle, wake: Arc<Notify>) -> Self {
        let problems = vec![format!("{url} has not answered yet")];
        Self { url, watcher, wake, asked_at: None, is_down: false, claims: Vec::new(), problems }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.watcher.abort();
    }
}

/// Where a read goes.
pub(super) struct Owner {
    pub(super) url: Url,
    pub(super) keys: Keys,
    pub(super) max_parallelism: u16,
}

#[derive(Default)]
pub(super) struct Table {
    members: Vec<Member>,
    /// For each uid, the highest checkpoint that has been seen in each key group. A rewritten savepoint can change the
    /// number of groups, so there is a list for each number.
    floors: HashMap<String, BTreeMap<u16, Vec<u64>>>,
}

impl Table {
    pub(super) fn set_members(&mut self, urls: Vec<Url>, mut new: impl FnMut(Url) -> Member) {
        self.members.retain(|member| urls.contains(&member.url));
        for url in urls {
            if self.members.iter().all(|member| member.url != url) {
                self.members.push(new(url));
            }
        }
    }

    pub(super) fn learn(&mut self, url: &Url, asked_at: Instant, listing: Result<Listing>) {
        let Some(member) = self.members.iter_mut().find(|member| member.url == *url) else { return };
        let learned = listing.and_then(|Listing { operators, unavailable }| {
            let claims: Option<Vec<_>> = operators.into_iter().map(|it| Claim::new(it, url)).collect();
            let problems = unavailable.iter().map(|reason| format!("at {url}, {reason}")).collect();
            Ok((claims.ok_or_else(|| url.not_siltstone())?, problems))
        });
        match &learned {
            Err(error) if !member.is_down => tracing::warn!(%error, "a query server is down"),
            Ok(_) if member.is_down => tracing::info!(%url, "a query server is up"),
            _ => {}
        }
        (member.asked_at, member.is_down) = (Some(asked_at), learned.is_err());
        (member.claims, member.problems) = learned.unwrap_or_else(|error| (Vec::new(), vec![error.to_string()]));
        for Claim { operator, .. } in &member.claims {
            let (count, checkpoint) = (operator.max_parallelism, operator.checkpoint.map_or(0, |id| id.0));
            let floors = self.floors.entry(operator.uid.clone()).or_default();
            let floors = floors.entry(count).or_insert_with(|| vec![0; count.into()]);
            for group in operator.key_groups.iter().map(|group| usize::from(group.0)) {
                floors[group] = floors[group].max(checkpoint);
            }
        }
    }

    /// Has every server asked again soon.
    pub(super) fn refresh(&self) {
        self.members.iter().for_each(|member| member.wake.notify_one());
    }

    /// Whether every server that is not known to be down has been asked since `time`.
    pub(super) fn is_newer_than(&self, time: Instant) -> bool {
        self.members.iter().all(|member| member.is_down || member.asked_at >= Some(time))
    }

    fn claims(&self) -> impl Iterator<Item = (&Url, &Claim)> {
        self.members.iter().flat_map(|member| member.claims.iter().map(|claim| (&member.url, claim)))
    }

    fn problems(&self) -> Vec<String> {
        let none = self.members.is_empty().then(|| "the proxy has no servers; give it their URLs".to_owned());
        self.members.iter().flat_map(|member| member.problems.clone()).chain(none).collect()
    }

    pub(super) fn list(&self) -> Listing {
        let operators = self.claims().map(|(_, claim)| claim.operator.clone()).collect();
        Listing { operators, unavailable: self.problems() }
    }

    fn unavailable(&self, message: String) -> Refusal {
        Refusal::unavailable([vec![message], self.problems()].concat().join("; "))
    }

    /// Whether the servers that are up have all key groups of an operator, each as far as it has come. Otherwise one
    /// that is down may know of more states.
    fn sees_all_of(&self, uid: &str) -> bool {
        self.floors.get(uid).into_iter().flatten().any(|(count, floors)| {
            let mut seen = vec![false; floors.len()];
            let operators = self.claims().map(|(_, claim)| &claim.operator);
            for operator in operators.filter(|it| it.uid == uid && it.max_parallelism == *count) {
                for group in operator.key_groups.iter().map(|group| usize::from(group.0)) {
                    seen[group] |= operator.checkpoint.map_or(0, |id| id.0) >= floors[group];
                }
            }
            !seen.contains(&false)
        })
    }

    /// Of several servers that claim the key, the one with the highest checkpoint, and then the last to be added.
    pub(super) fn owner(&self, read: &Read) -> Result<Owner, Refusal> {
        let claims = || self.claims().filter(|(_, claim)| claim.operator.uid == read.operator);
        if claims().next().is_none() {
            // An operator that has been seen before is probably restarting.
            return Err(if self.floors.contains_key(&read.operator) || !self.problems().is_empty() {
                self.unavailable(format!("no server that is up has operator {:?}; see {OPERATORS}", read.operator))
            } else {
                read.unknown_operator(self.claims().map(|(_, claim)| claim.operator.uid.as_str()))
            });
        }
        let states = claims().flat_map(|(_, it)| it.states.iter().map(|state| (it.operator.checkpoint, state)));
        let newest = states.filter(|(_, state)| state.name == read.state).max_by_key(|(checkpoint, _)| *checkpoint);
        let Some((_, state)) = newest else {
            let Read { operator, state, .. } = read;
            return Err(if self.problems().is_empty() || self.sees_all_of(operator) {
                read.unknown_state(claims().flat_map(|(_, claim)| &claim.states))
            } else {
                self.unavailable(format!("no server that is up has state {state:?} of operator {operator:?}"))
            });
        };
        let keys = read.keys(state)?;
        let group = |claim: &Claim| read.request(&keys).group(claim.operator.max_parallelism);
        let owners = claims().filter(|(_, claim)| claim.operator.key_groups.contains(group(claim)));
        match owners.max_by_key(|(_, claim)| claim.operator.checkpoint) {
            Some((url, claim)) => Ok(Owner { url: url.clone(), keys, max_parallelism: claim.operator.max_parallelism }),
            None => Err(self.unavailable(format!("no server has the key's group of operator {:?}", read.operator))),
        }
    }

    /// Lets an answer from checkpoint `completed` pass, unless a later one has been seen for its key.
    pub(super) fn pass(&mut self, read: &Read, owner: &Owner, completed: u64) -> Result<(), Refusal> {
        let request = read.request(&owner.keys);
        let group = |count: u16| usize::from(request.group(count).0);
        let floors = self.floors.get_mut(&read.operator).expect("each claim has made its floors");
        let floor = floors.iter().map(|(count, floors)| floors[group(*count)]).max().unwrap_or(0);
        if completed < floor {
            return Err(self.unavailable(format!(
                "{} is at checkpoint {completed}, and the key has been at {floor}; wait for the job, or restart the \
                 proxy if the job has begun anew",
                owner.url
            )));
        }
        floors.entry(owner.max_parallelism).and_modify(|floors| floors[group(owner.max_parallelism)] = completed);
        Ok(())
    }
}
