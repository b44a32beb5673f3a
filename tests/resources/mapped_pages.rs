//! Pages that only bulk work has touched leave the process, and pages that reads need stay.

use anyhow::Result;
use siltstone::Budget;

use crate::MIB;
use crate::process::{file_bytes, mib, peak_of};
use crate::tenant::{Tenant, keys_for};

fn tick(budget: &Budget) {
    budget.fire_timers();
    while budget.run_job(0) {}
}

fn resident_bytes(budget: &Budget) -> usize {
    budget.mapped_resident_bytes().expect("Linux tells") as usize
}

scenario!(bulk_work_releases_its_pages, bulk_work(16 * MIB, 96 * MIB), bulk_work(256 * MIB, 4096 * MIB));

fn bulk_work(budget_bytes: usize, load_bytes: usize) -> Result<()> {
    let (dir, budget, keys) = (tempfile::tempdir()?, Budget::simulated(budget_bytes), keys_for(load_bytes));
    let (mut tenant, before) = (Tenant::on_disk(&dir, &budget)?, file_bytes());
    let mut phase = |name: &str, work: &dyn Fn(&mut Tenant) -> Result<()>| -> Result<()> {
        let peak = peak_of(file_bytes, || work(&mut tenant))?.saturating_sub(before);
        tick(&budget);
        let (left, mapped) = (resident_bytes(&budget), budget.mapped_bytes() as usize);
        eprintln!("{name}: of {} mapped, at most {} resident and {} afterwards", mib(mapped), mib(peak), mib(left));
        assert!(mapped >= load_bytes / 2 && budget.peak_bytes() <= budget_bytes);
        // Indexes and filters stay.
        assert!(left <= load_bytes / 16);
        assert!(peak <= load_bytes / 8 + 48 * MIB);
        Ok(())
    };
    phase("load", &|tenant| Ok(tenant.load(0..keys)?))?;
    phase("checkpoint", &|tenant| Ok(tenant.store.checkpoint(&())?.wait().map(drop)?))?;
    phase("compact", &|tenant| Ok(tenant.store.compact()?))?;
    phase("scan", &|tenant| {
        assert_eq!(tenant.store.keys(tenant.state)?.flatten().count() as u64, keys);
        Ok(())
    })
}

#[test]
fn pages_stay_while_reads_need_them() -> Result<()> {
    let (dir, budget, keys) = (tempfile::tempdir()?, Budget::simulated(4 * MIB), keys_for(8 * MIB));
    let mut tenant = Tenant::on_disk(&dir, &budget)?;
    tenant.load(0..keys)?;
    tenant.store.compact()?;
    tenant.verify(0..keys)?;
    tenant.load(keys..keys + keys / 4)?;
    assert_eq!(tenant.store.keys(tenant.state)?.count() as u64, keys + keys / 4);
    tick(&budget);
    assert!(resident_bytes(&budget) >= 9 * MIB, "{} are left", mib(resident_bytes(&budget)));

    (0..20).for_each(|_| tick(&budget));
    assert!(resident_bytes(&budget) < MIB, "{} are left", mib(resident_bytes(&budget)));
    tenant.verify(0..keys + keys / 4)
}
