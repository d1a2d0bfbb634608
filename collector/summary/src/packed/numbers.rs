//! Whole numbers in as few bits as their size needs.
//!
//! A list is cut into groups, and each group gets the Rice code that suits its mean. Before a group
//! comes its scale, as the change from the scale before: 0 for a group of zeros, which takes no further
//! bits, or else one more than the number of low bits that each number spells out.

use dsi_bitstream::prelude::*;

pub(super) struct Writer {
    bits: BufBitWriter<LE, MemWordWriterVec<u64, Vec<u64>>>,
    scale: u64,
}

/// Each method gives `None` if the bytes are not what a [`Writer`] wrote.
pub(super) struct Reader {
    bits: BufBitReader<LE, MemWordReader<u32, Vec<u32>>>,
    scale: u64,
    length_bits: u64,
}

const GROUP: usize = 16;
/// Enough to say how many of 64 bits a number has.
const WIDTH_BITS: usize = 7;
/// Longer than any list that is written, so that damaged bytes cannot ask for much memory.
const LONGEST: u64 = 1 << 20;

impl Writer {
    pub(super) fn new() -> Self {
        Self { bits: BufBitWriter::new(MemWordWriterVec::new(Vec::with_capacity(256))), scale: 0 }
    }

    pub(super) fn number(&mut self, number: u64) {
        let width = u64::BITS - number.leading_zeros();
        let Ok(_) = self.bits.write_bits(width.into(), WIDTH_BITS);
        let Ok(_) = self.bits.write_bits(number, width as usize);
    }

    /// For numbers that are mostly small. The reader must know how many there are.
    pub(super) fn list(&mut self, numbers: &[u64]) {
        for group in numbers.chunks(GROUP) {
            let sum: u128 = group.iter().map(|number| u128::from(*number)).sum();
            let mean = (sum / group.len() as u128) as u64;
            let scale = if sum == 0 { 0 } else { u64::from(mean.max(1).ilog2()) + 1 };
            let Ok(_) = self.bits.write_gamma(difference(scale, self.scale));
            self.scale = scale;
            if scale > 0 {
                for number in group {
                    let Ok(_) = self.bits.write_rice(*number, scale as usize - 1);
                }
            }
        }
    }

    /// For numbers that are each close to the one before.
    pub(super) fn series(&mut self, mut numbers: impl Iterator<Item = u64>) {
        let Some(mut last) = numbers.next() else { return };
        self.number(last);
        let steps = numbers.map(|number| difference(number, std::mem::replace(&mut last, number)));
        self.list(&Vec::from_iter(steps));
    }

    pub(super) fn append_to(self, bytes: &mut Vec<u8>) {
        let Ok(words) = self.bits.into_inner();
        bytes.extend(words.into_inner().into_iter().flat_map(u64::to_le_bytes));
    }
}

impl Reader {
    pub(super) fn new(bytes: &[u8]) -> Self {
        // The library looks ahead of what it reads, so a spare word follows the last.
        let words = bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).chain([0]);
        let bits = BufBitReader::new(MemWordReader::new(Vec::from_iter(words)));
        Self { bits, scale: 0, length_bits: 32 * (bytes.len() / 4) as u64 }
    }

    /// Whether all that was read came from the bytes, and none from the spare word.
    pub(super) fn was_whole(mut self) -> bool {
        self.bits.bit_pos().is_ok_and(|read| read <= self.length_bits)
    }

    pub(super) fn number(&mut self) -> Option<u64> {
        let width = self.bits.read_bits(WIDTH_BITS).ok().filter(|width| *width <= 64)?;
        self.bits.read_bits(width as usize).ok()
    }

    /// A number that says how many things follow.
    pub(super) fn length(&mut self) -> Option<usize> {
        self.number().filter(|length| *length <= LONGEST).map(|length| length as usize)
    }

    pub(super) fn list(&mut self, length: usize) -> Option<Vec<u64>> {
        let mut numbers = vec![0; length];
        self.fill(&mut numbers)?;
        Some(numbers)
    }

    pub(super) fn series(&mut self, length: usize) -> Option<Vec<u64>> {
        let mut numbers = vec![0; length];
        if let Some((first, rest)) = numbers.split_first_mut() {
            *first = self.number()?;
            self.fill(rest)?;
        }
        for at in 1..length {
            numbers[at] = apply(numbers[at], numbers[at - 1]);
        }
        Some(numbers)
    }

    fn fill(&mut self, numbers: &mut [u64]) -> Option<()> {
        for group in numbers.chunks_mut(GROUP) {
            // The gamma code, read in two parts so that its width can be checked.
            let width = self.bits.read_unary().ok().filter(|width| *width <= WIDTH_BITS as u64)?;
            let change = (1 << width) + self.bits.read_bits(width as usize).ok()? - 1;
            self.scale = Some(apply(change, self.scale)).filter(|scale| *scale <= 64)?;
            if self.scale > 0 {
                for number in group {
                    *number = self.bits.read_rice(self.scale as usize - 1).ok()?;
                }
            }
        }
        Some(())
    }
}

/// How far `number` is from `expected`, as a number that is small whichever of them is larger.
#[inline]
pub(super) fn difference(number: u64, expected: u64) -> u64 {
    (number.wrapping_sub(expected) as i64).to_nat()
}

/// The reverse of [`difference`].
#[inline]
pub(super) fn apply(difference: u64, expected: u64) -> u64 {
    expected.wrapping_add_signed(difference.to_int())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_any_size_come_back_as_they_were() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (length, most) = (rng.usize(..70), rng.u32(..=64));
            let any = |_| match rng.u32(..20) {
                0 => u64::MAX,
                _ => rng.u64(..).unbounded_shr(64 - rng.u32(..=most)),
            };
            let (numbers, mut writer) = (Vec::from_iter((0..length).map(any)), Writer::new());
            writer.list(&numbers);
            writer.series(numbers.iter().copied());
            writer.number(u64::MAX);
            let mut bytes = Vec::new();
            writer.append_to(&mut bytes);
            let mut reader = Reader::new(&bytes);
            assert_eq!(reader.list(length).as_ref(), Some(&numbers));
            assert_eq!(reader.series(length), Some(numbers));
            assert_eq!(reader.number(), Some(u64::MAX));
        }
    }
}
