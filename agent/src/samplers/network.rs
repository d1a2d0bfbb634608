//! Packets and bytes through the host's network cards.

use std::collections::BTreeMap;

use patchwatch_proto::{Network, Unavailable};

use super::{Baseline, Cached, HostSample, Sampler, read};
use crate::root::Root;

/// Bytes and packets received, then bytes and packets sent, by interface.
type InterfaceCounters = BTreeMap<String, [u64; 4]>;

pub(super) struct Interfaces {
    root: Root,
    baseline: Baseline<InterfaceCounters>,
    cards: Cached<Vec<String>>,
}

impl Interfaces {
    pub(super) fn new(root: &Root) -> Self {
        let baseline = Baseline::new(read(root, "proc/net/dev").map(|text| parse(&text)));
        Self { root: root.clone(), baseline, cards: Cached::for_intervals(30) }
    }
}

impl Sampler for Interfaces {
    fn name(&self) -> &str {
        "network"
    }

    fn sample(&mut self, sample: &mut HostSample) -> Result<(), Unavailable> {
        let now = parse(&read(&self.root, "proc/net/dev")?);
        let Some((before, millis)) = self.baseline.replace(&now) else { return Ok(()) };
        // Bridges, bonds and veths repeat a card's packets, so they count only without a card.
        let cards = self.cards.get(|_| cards(&self.root));
        let counts =
            |name: &String| if cards.is_empty() { name != "lo" } else { cards.contains(name) };
        let rises = now.iter().filter(|(name, _)| counts(name)).filter_map(|(name, now)| {
            let before = before.get(name)?;
            let rise = |at: usize| now[at].checked_sub(before[at]);
            Some([rise(0)?, rise(1)?, rise(2)?, rise(3)?])
        });
        let total = rises.reduce(|a, b| std::array::from_fn(|at| a[at].saturating_add(b[at])));
        sample.measurements.network = total.map(|[rx_bytes, rx_packets, tx_bytes, tx_packets]| {
            Network { millis, rx_packets, tx_packets, rx_bytes, tx_bytes }
        });
        Ok(())
    }
}

/// The interfaces that have a device behind them. On Azure a virtual function is enslaved to another
/// card, which counts its packets too.
pub(super) fn cards(root: &Root) -> Vec<String> {
    let mut names = root.list("sys/class/net").unwrap_or_default();
    names.retain(|name| root.path(&format!("sys/class/net/{name}/device")).exists());
    names.retain(|name| {
        let master = root.path(&format!("sys/class/net/{name}/master"));
        let is_software = |sign| master.join(sign).exists();
        let is_virtual = std::fs::read_link(&master).is_ok() && !master.join("device").exists();
        !master.exists() || is_virtual || is_software("bonding") || is_software("bridge")
    });
    names
}

fn parse(text: &str) -> InterfaceCounters {
    let interface = |line: &str| {
        let (name, numbers) = line.rsplit_once(':')?;
        let number = |at| numbers.split_ascii_whitespace().nth(at)?.parse().ok();
        Some((name.trim().to_owned(), [number(0)?, number(1)?, number(8)?, number(9)?]))
    };
    text.lines().filter_map(interface).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::root::testing::{tree, write};
    use crate::samplers::sampled;

    #[test]
    fn a_packet_through_a_bridge_and_a_card_counts_once() {
        let text = |n: u32| {
            let line =
                |name| format!("{name}:{} {n} 0 0 0 0 0 0 {} {} 0 0\n", n * 100, n * 7, n * 2);
            ["    lo", "  eth0", "   br0"].map(line).concat()
        };
        let (_dir, root) = tree(&[("proc/net/dev", &text(1)), ("sys/class/net/eth0/device", "")]);
        let mut interfaces = Interfaces::new(&root);
        write(&root, "proc/net/dev", &text(4));
        let seen = sampled(&mut interfaces).measurements.network.unwrap();
        assert_eq!(
            (seen.rx_packets, seen.rx_bytes, seen.tx_packets, seen.tx_bytes),
            (3, 300, 6, 21)
        );
    }

    #[test]
    fn a_virtual_function_is_left_out_and_a_bonds_member_is_not() {
        let (_dir, root) = tree(&[
            ("sys/class/net/eth0/device/id", ""),
            ("sys/class/net/enP1s1/device/id", ""),
            ("sys/class/net/enP1s1/master/device/id", ""),
            ("sys/class/net/eno1/device/id", ""),
            ("sys/class/net/eno1/master/bonding/mode", ""),
        ]);
        assert_eq!(cards(&root), ["eno1", "eth0"]);
    }
}
