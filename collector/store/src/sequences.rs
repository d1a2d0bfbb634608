//! The set of reports that a host has had stored, as ranges of sequence numbers.
//!
//! Stored, little-endian: for each range the agent's digest, its first and last number (u64 each).
//! The range extended longest ago comes first.

/// Each start of an agent adds a range. This many covers a restart a minute for three days.
const MOST_RANGES: usize = 4320;
/// Ranges beyond these are forgotten once the host is up to date, to keep its ledger small.
const SETTLED_RANGES: usize = 32;

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Sequences(Vec<SequenceRange>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct SequenceRange {
    agent: u64,
    first: u64,
    last: u64,
}

/// Once the latest range is this long (30 days at the default interval), no spool still holds
/// reports from the ranges before it.
const SETTLED_LENGTH: u64 = 259_200;

impl Sequences {
    pub(crate) fn decode(bytes: &[u8]) -> Self {
        let numbers: Vec<_> = bytes.as_chunks().0.iter().map(|n| u64::from_le_bytes(*n)).collect();
        let ranges = numbers.as_chunks().0.iter();
        Self(ranges.map(|&[agent, first, last]| SequenceRange { agent, first, last }).collect())
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let settled = self.0.last().is_some_and(|range| range.last - range.first > SETTLED_LENGTH);
        let kept = if settled { SETTLED_RANGES } else { MOST_RANGES };
        let ranges = self.0[self.0.len().saturating_sub(kept)..].iter();
        ranges
            .flat_map(|range| [range.agent, range.first, range.last])
            .flat_map(u64::to_le_bytes)
            .collect()
    }

    /// Adds a number below 2^63, and says whether it was new.
    pub(crate) fn insert(&mut self, agent: u64, sequence: u64) -> bool {
        let holds = |range: &SequenceRange| {
            range.agent == agent && (range.first..=range.last).contains(&sequence)
        };
        if self.0.iter().any(holds) {
            return false;
        }
        let mut grown = SequenceRange { agent, first: sequence, last: sequence };
        self.0.retain(|range| {
            let touches = range.last + 1 == sequence || sequence + 1 == range.first;
            let joins = range.agent == agent && touches;
            if joins {
                (grown.first, grown.last) =
                    (grown.first.min(range.first), grown.last.max(range.last));
            }
            !joins
        });
        self.0.push(grown);
        true
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_agrees_with_a_plain_set_through_storage() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut bytes, mut model) = (Vec::new(), BTreeSet::new());
        for _ in 0..5000 {
            let (agent, sequence) = (rng.u64(..2), rng.u64(..200));
            let mut sequences = Sequences::decode(&bytes);
            assert_eq!(sequences.insert(agent, sequence), model.insert((agent, sequence)));
            bytes = sequences.encode();
        }
        assert_eq!(Sequences::decode(&bytes).0.len(), 2, "a full run is one range an agent");
    }

    #[test]
    fn endless_restarts_forget_only_the_oldest() {
        let mut sequences = Sequences::default();
        (0..5000).for_each(|start| assert!(sequences.insert(0, start * 10)));
        let mut kept = Sequences::decode(&sequences.encode());
        assert_eq!(kept.0.len(), MOST_RANGES);
        assert!(!kept.insert(0, 49_990));
    }
}
