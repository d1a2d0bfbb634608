//! TCP segments that were sent, and those that had to be sent again.

use patchwatch_proto::{Tcp, Unavailable};

use super::{Baseline, HostSample, Sampler, read, unavailable};
use crate::root::Root;

pub(super) struct Segments {
    root: Root,
    baseline: Baseline<Tcp>,
}

impl Segments {
    pub(super) fn new(root: &Root) -> Self {
        Self { root: root.clone(), baseline: Baseline::new(since_boot(root)) }
    }
}

impl Sampler for Segments {
    fn name(&self) -> &str {
        "tcp"
    }

    fn sample(&mut self, sample: &mut HostSample) -> Result<(), Unavailable> {
        let now = since_boot(&self.root)?;
        sample.measurements.tcp = self.baseline.replace(&now).and_then(|(before, _)| {
            let segments = now.segments.checked_sub(before.segments)?;
            Some(Tcp { segments, retransmits: now.retransmits.checked_sub(before.retransmits)? })
        });
        Ok(())
    }
}

/// One line has the counters' names, and the next their values.
fn since_boot(root: &Root) -> Result<Tcp, Unavailable> {
    let snmp = read(root, "proc/net/snmp")?;
    let counter = |wanted| {
        let mut lines = snmp.lines().filter(|line| line.starts_with("Tcp:"));
        let mut pairs = lines.next()?.split(' ').zip(lines.next()?.split(' '));
        pairs.find(|(name, _)| *name == wanted)?.1.parse().ok()
    };
    let both = counter("OutSegs").zip(counter("RetransSegs"));
    let lacking =
        || unavailable("/proc/net/snmp has no TCP counters", "let the agent read the host's /proc");
    both.map(|(segments, retransmits)| Tcp { segments, retransmits }).ok_or_else(lacking)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::root::testing::{tree, write};
    use crate::samplers::sampled;

    #[test]
    fn only_the_intervals_segments_count_and_a_reset_is_no_reading() {
        let snmp = |out, again| {
            format!("Ip: OutSegs\nIp: 1\nTcp: MaxConn OutSegs RetransSegs\nTcp: -1 {out} {again}\n")
        };
        let (_dir, root) = tree(&[("proc/net/snmp", &snmp(100, 1))]);
        let mut sampler = Segments::new(&root);
        for (text, expected) in
            [(snmp(350, 5), Some(Tcp { segments: 250, retransmits: 4 })), (snmp(9, 0), None)]
        {
            write(&root, "proc/net/snmp", &text);
            assert_eq!(sampled(&mut sampler).measurements.tcp, expected);
        }
    }
}
