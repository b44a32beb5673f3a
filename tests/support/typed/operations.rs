//! Random calls on each kind of state, made on the store and on the model.

use std::collections::BTreeSet;
use std::ops::{Bound, RangeBounds};

use siltstone::{Clock, Result, key_group};

use super::job::Job;
use super::model::{AGGREGATING, EVENT, LIST, MAP, Name, REDUCING, VALUE, reduce};
use super::{Driver, NAMESPACES};

impl Driver {
    fn values(&mut self) -> Vec<i64> {
        let count = if self.rng.u32(..20) == 0 { self.rng.usize(..100) } else { self.rng.usize(..4) };
        (0..count).map(|_| self.rng.i64(..) >> self.rng.u32(..64)).collect()
    }

    fn map_key(&mut self) -> i32 {
        self.rng.i32(-self.mix.map_keys / 2..self.mix.map_keys / 2)
    }

    /// Reads a whole row, which refreshes it if its TTL says so.
    pub fn check(&mut self, kind: usize, name: &Name) -> Result<()> {
        let (job, mut cell) = (self.job.as_mut().unwrap(), self.model.cell(kind, name));
        let (mut keyed, namespace) = (job.store.key(&name.0), &name.1);
        let found: Vec<i64> = match kind {
            VALUE => keyed.state_in(job.value, namespace).get()?.into_iter().collect(),
            LIST => keyed.state_in(job.list, namespace).to_vec()?,
            REDUCING => keyed.state_in(job.reducing, namespace).get()?.into_iter().collect(),
            AGGREGATING => keyed.state_in(job.aggregating, namespace).get()?.into_iter().flatten().collect(),
            _ => {
                let (map_keys, values): (Vec<_>, _) =
                    keyed.state_in(job.map, namespace).iter().collect::<Result<_>>()?;
                assert_eq!(map_keys, Vec::from_iter(cell.row.keys().copied()), "{name:?}");
                values
            }
        };
        assert_eq!(found, cell.get_all(), "state {kind}, {name:?}");
        Ok(())
    }

    pub fn check_keys(&mut self) -> Result<()> {
        let Job { store, value, list, map, reducing, aggregating, .. } = self.job.as_mut().unwrap();
        let (first, second) = ([store.keys(*value)?, store.keys(*list)?], [store.keys(*map)?, store.keys(*reducing)?]);
        for (keys, state) in first.into_iter().chain(second).chain([store.keys(*aggregating)?]).zip(&self.model.states)
        {
            let mut found = keys.collect::<Result<Vec<_>>>()?;
            found.sort();
            let live = state.rows.iter().filter(|(_, row)| !row.is_empty()).map(|((key, _), _)| key.clone());
            assert_eq!(found, Vec::from_iter(BTreeSet::from_iter(live)));
        }
        Ok(())
    }

    pub fn clear(&mut self, kind: usize, name: &Name) -> Result<()> {
        self.model.cell(kind, name).row.clear();
        let job = self.job.as_mut().unwrap();
        let (mut keyed, namespace) = (job.store.key(&name.0), &name.1);
        match kind {
            VALUE => keyed.state_in(job.value, namespace).clear(),
            LIST => keyed.state_in(job.list, namespace).clear(),
            MAP => keyed.state_in(job.map, namespace).clear(),
            REDUCING => keyed.state_in(job.reducing, namespace).clear(),
            _ => keyed.state_in(job.aggregating, namespace).clear(),
        }
    }

    /// The sources may repeat, and may include the target.
    fn merge(&mut self, kind: usize, name: &Name) -> Result<()> {
        let sources: Vec<_> = (0..self.rng.u32(..5)).map(|_| self.rng.u8(..NAMESPACES)).collect();
        self.model.merge(kind, name, &sources);
        let job = self.job.as_mut().unwrap();
        let mut keyed = job.store.key(&name.0);
        match kind {
            LIST => keyed.merge_namespaces(job.list, &name.1, sources),
            REDUCING => keyed.merge_namespaces(job.reducing, &name.1, sources),
            _ => keyed.merge_namespaces(job.aggregating, &name.1, sources),
        }
    }

    pub fn operate(&mut self, kind: usize, name: &Name) -> Result<()> {
        let (dice, value, values) = (self.rng.u32(..10), self.rng.i64(..), self.values());
        match (kind, dice) {
            (MAP, _) => return self.operate_on_map(name),
            (LIST | REDUCING | AGGREGATING, 0 | 1) => return self.merge(kind, name),
            _ => {}
        }
        let (job, mut cell) = (self.job.as_mut().unwrap(), self.model.cell(kind, name));
        let (mut keyed, namespace) = (job.store.key(&name.0), &name.1);
        match (kind, dice) {
            (VALUE, ..5) => {
                keyed.state_in(job.value, namespace).set(&value)?;
                cell.put(0, value);
            }
            (VALUE, _) => {
                let new =
                    keyed.state_in(job.value, namespace).update(|old| old.map_or(value, |old| reduce(old, value)));
                assert_eq!(new?, cell.fold(0, value, reduce));
            }
            (LIST, 2) => {
                keyed.state_in(job.list, namespace).set(&values)?;
                cell.row.clear();
                cell.append(&values);
            }
            (LIST, 3) => {
                // However little is read, the whole list is refreshed.
                let first = keyed.state_in(job.list, namespace).iter()?.next().transpose()?;
                assert_eq!(first, cell.get_all().first().copied());
            }
            (LIST, 4 | 5) => {
                keyed.state_in(job.list, namespace).add_all(&values)?;
                cell.append(&values);
            }
            (LIST, _) => {
                keyed.state_in(job.list, namespace).add(&value)?;
                cell.append(&[value]);
            }
            (REDUCING, _) => {
                keyed.state_in(job.reducing, namespace).add(value)?;
                cell.fold(0, value, reduce);
            }
            _ => {
                keyed.state_in(job.aggregating, namespace).add(value)?;
                cell.fold(0, value, i64::wrapping_add);
                cell.fold(1, 1, i64::wrapping_add);
            }
        }
        Ok(())
    }

    fn operate_on_map(&mut self, name: &Name) -> Result<()> {
        let (at, value) = (self.map_key(), self.rng.i64(..));
        let entries: Vec<_> = self.values().into_iter().map(|value| (self.map_key(), value)).collect();
        let range: (Bound<i32>, Bound<i32>) = [(); 2]
            .map(|()| [Bound::Included, Bound::Excluded, |_| Bound::Unbounded][self.rng.usize(..3)](self.map_key()))
            .into();
        let (job, mut cell) = (self.job.as_mut().unwrap(), self.model.cell(MAP, name));
        let mut keyed = job.store.key(&name.0);
        let mut map = keyed.state_in(job.map, &name.1);
        match self.rng.u32(..24) {
            0..3 => assert_eq!(map.get(&at)?, cell.get(at)),
            3 => assert_eq!(map.contains(&at)?, cell.get(at).is_some()),
            4 => assert_eq!(map.is_empty()?, cell.row.is_empty()),
            5 => assert_eq!(map.first()?, cell.row.keys().next().copied().map(|at| (at, cell.get(at).unwrap()))),
            6 => assert_eq!(
                map.update(&at, |old| old.map_or(value, |old| reduce(old, value)))?,
                cell.fold(at, value, reduce)
            ),
            7 | 8 => {
                map.remove(&at)?;
                cell.row.remove(&at);
            }
            9 => {
                map.remove_below(&at)?;
                *cell.row = cell.row.split_off(&at);
            }
            10 => {
                map.retain(|at, value| (i64::from(*at) ^ value) % 3 != 0)?;
                cell.get_all();
                cell.row.retain(|at, (value, _)| (i64::from(*at) ^ *value) % 3 != 0);
            }
            11..14 => {
                let expected: Vec<_> = cell.row.keys().copied().filter(|at| range.contains(at)).collect();
                let (count, mut found) = (self.rng.usize(..=2 * expected.len()), map.range::<i32>(range)?);
                for at in expected.iter().take(count) {
                    assert_eq!(found.next().transpose()?, Some((*at, cell.get(*at).unwrap())), "{range:?}");
                    if self.rng.u32(..5) == 0 {
                        found.remove()?;
                        cell.row.remove(at);
                    }
                }
                if count >= expected.len() {
                    assert_eq!(found.next().transpose()?, None, "{range:?}");
                    found.remove()?;
                }
            }
            14..19 => {
                map.put_all(entries.iter().copied())?;
                entries.into_iter().for_each(|(at, value)| cell.put(at, value));
            }
            _ => {
                map.put(&at, &value)?;
                cell.put(at, value);
            }
        }
        Ok(())
    }

    /// Sets or cancels a timer: a new one, which may be late, or one that is already set.
    pub fn change_timer(&mut self, name: Name) -> Result<()> {
        let domain = self.rng.usize(..2);
        let (job, timers) = (self.job.as_mut().unwrap(), &mut self.model.timers[domain]);
        let time_ms = self.clock.now_ms() + self.rng.i64(-100..self.mix.timer_span_ms);
        let mut timer = (time_ms, key_group(&name.0, self.key_groups)?, name);
        let dice = self.rng.u32(..10);
        if dice < 3 {
            let existing =
                if self.rng.bool() { timers.range(&timer..).next() } else { timers.iter().nth(dice as usize) };
            timer = existing.cloned().unwrap_or(timer);
        }
        let (time_ms, _, (key, namespace)) = &timer;
        let mut keyed = job.store.key(key);
        if (1..4).contains(&dice) {
            keyed.state_in(job.timers[domain], namespace).cancel(*time_ms)?;
            timers.remove(&timer);
        } else {
            keyed.state_in(job.timers[domain], namespace).set(*time_ms)?;
            timers.insert(timer);
        }
        Ok(())
    }

    /// Fires one timer if it is due, and reads some state of its key.
    pub fn fire(&mut self, domain: usize) -> Result<bool> {
        if domain == EVENT {
            self.follow_watermark();
        }
        let (job, timers) = (self.job.as_mut().unwrap(), &mut self.model.timers[domain]);
        let now_ms = if domain == EVENT { self.watermark_ms } else { self.clock.now_ms() };
        let next_ms = timers.first().map(|timer| timer.0);
        assert_eq!(job.store.next_timer_ms(job.timers[domain])?, next_ms);
        let due = next_ms.filter(|next_ms| *next_ms <= now_ms).and_then(|_| timers.pop_first());
        let fired = job.store.fire(job.timers[domain])?.map(|timer| (timer.time_ms, (timer.key, timer.namespace)));
        assert_eq!(fired, due.map(|(time_ms, _, name)| (time_ms, name)));
        let Some((_, name)) = fired else { return Ok(false) };
        let kind = self.rng.usize(..5);
        self.check(kind, &name).map(|()| true)
    }

    pub fn change_operator_state(&mut self) -> Result<()> {
        let (at, value, values, which) = (self.rng.i32(-5..5), self.rng.i64(..), self.values(), self.rng.usize(..2));
        let Job { store, lists, broadcast, .. } = self.job.as_mut().unwrap();
        let (list, map) = (&mut self.model.lists[which], &mut self.model.broadcast);
        match self.rng.u32(..20) {
            0 => store.list(lists[which]).clear().map(|()| list.clear()),
            1 | 2 => store.list(lists[which]).set(&values).map(|()| *list = values.clone()),
            3..10 => store.list(lists[which]).add(&value).map(|()| list.push(value)),
            10 => store.broadcast_mut(*broadcast).clear().map(|()| map.clear()),
            11..14 => store.broadcast_mut(*broadcast).remove(&at).map(|()| _ = map.remove(&at)),
            _ => store.broadcast_mut(*broadcast).put(&at, &value).map(|()| _ = map.insert(at, value)),
        }?;
        assert_eq!(store.key("").broadcast(*broadcast).get(&-at)?, map.get(&-at).copied());
        assert_eq!(store.broadcast(*broadcast).contains(&at)?, map.contains_key(&at));
        self.check_operator_state()
    }

    pub fn check_operator_state(&mut self) -> Result<()> {
        let Job { store, lists, broadcast, .. } = self.job.as_mut().unwrap();
        assert_eq!([store.list(lists[0]).to_vec()?, store.list(lists[1]).to_vec()?], self.model.lists);
        assert_eq!(store.broadcast(*broadcast).to_vec()?, Vec::from_iter(self.model.broadcast.clone()));
        Ok(())
    }
}
