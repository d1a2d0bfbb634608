//! Time in which some task stalled on CPU, I/O or memory.

use patchwatch_proto::{Count, Pressure, Unavailable};

use super::{Baseline, HostSample, Sampler, unavailable};
use crate::root::Root;

pub(super) struct Stalls {
    root: Root,
    baseline: Baseline<[Option<u64>; 3]>,
}

impl Stalls {
    pub(super) fn new(root: &Root) -> Self {
        Self { root: root.clone(), baseline: Baseline::new(read(root)) }
    }
}

impl Sampler for Stalls {
    fn name(&self) -> &str {
        "pressure"
    }

    fn sample(&mut self, sample: &mut HostSample) -> Result<(), Unavailable> {
        let now = read(&self.root)?;
        let Some((before, millis)) = self.baseline.replace(&now) else { return Ok(()) };
        let stalled = |at: usize| Some(Count::exact(now[at]?.checked_sub(before[at]?)?, millis));
        sample.measurements.pressure =
            Some(Pressure { cpu: stalled(0), io: stalled(1), memory: stalled(2) });
        Ok(())
    }
}

fn read(root: &Root) -> Result<[Option<u64>; 3], Unavailable> {
    let paths = ["proc/pressure/cpu", "proc/pressure/io", "proc/pressure/memory"];
    let totals = paths.map(|path| parse(&root.read_often(path).ok()?));
    if totals == [None; 3] {
        let remedy = "run Linux 4.20 or later, booted with psi=1";
        return Err(unavailable("the kernel gives no /proc/pressure", remedy));
    }
    Ok(totals)
}

/// Microseconds since boot.
fn parse(text: &str) -> Option<u64> {
    let some = text.lines().find(|line| line.starts_with("some "))?;
    some.split_once("total=")?.1.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::root::testing::captured;

    #[test]
    fn stall_time_is_read_from_a_captured_host() {
        assert_eq!(read(&captured("6.1-hotplug-offline")).unwrap()[0], Some(3_559_577));
    }
}
