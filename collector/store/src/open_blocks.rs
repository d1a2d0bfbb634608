//! Adding up the rows that await rollup into one total for each host and block, in any order.

use std::collections::BTreeMap;

use patchwatch_summary::Total;

use crate::HostId;

/// Rows come nearly in time order. So only each host's last block is at hand, and the others are packed
/// to save memory.
#[derive(Default)]
pub(crate) struct OpenBlocks {
    at_hand: BTreeMap<HostId, (i64, Total)>,
    packed: BTreeMap<(HostId, i64), Vec<u8>>,
}

impl OpenBlocks {
    pub(crate) fn add(&mut self, host: HostId, block: i64, mut sums: Total) {
        if let Some((_, total)) = self.at_hand.get_mut(&host).filter(|(at, _)| *at == block) {
            return total.merge(&sums);
        }
        if let Some(earlier) =
            self.packed.remove(&(host, block)).and_then(|one| Total::unpack(&one))
        {
            sums.merge(&earlier);
        }
        if let Some((other, total)) = self.at_hand.insert(host, (block, sums)) {
            self.packed.insert((host, other), total.pack());
        }
    }

    pub(crate) fn finish(self) -> impl Iterator<Item = (HostId, i64, Total)> {
        let unpack =
            |((host, block), bytes): (_, Vec<u8>)| Some((host, block, Total::unpack(&bytes)?));
        let at_hand = self.at_hand.into_iter().map(|(host, (block, total))| (host, block, total));
        self.packed.into_iter().filter_map(unpack).chain(at_hand)
    }
}

#[cfg(test)]
mod tests {
    use patchwatch_proto::Measurements;

    use super::*;

    #[test]
    fn a_late_row_among_current_ones_splits_no_block() {
        let mut blocks = OpenBlocks::default();
        for (host, block, millis) in [(1, 10, 1), (1, 10, 2), (1, 9, 4), (2, 10, 8), (1, 10, 16)] {
            blocks.add(host, block, Total::of(&Measurements { millis, ..Measurements::default() }));
        }
        let found =
            blocks.finish().map(|(host, block, total)| (host, block, total.counters().millis));
        assert_eq!(Vec::from_iter(found), [(1, 9, 4), (1, 10, 19), (2, 10, 8)]);
    }
}
