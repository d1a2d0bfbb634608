//! Reading a `real[]` as Postgres sends it.
//!
//! A verdict reads some twenty million of these numbers, and sqlx's general array decoder would take
//! about 8% of its CPU. The layout is that of `array_send` in Postgres's `arrayfuncs.c`.

/// Before the elements: the dimensions, flags and element type, then one length and lower bound.
const HEAD_BYTES: usize = 20;
/// An array with no dimension has no length or bound either.
const EMPTY_BYTES: usize = 12;

/// Appends the elements of an array of one dimension, with NaN for null. `None` if it is not one.
pub(crate) fn append_reals(array: &[u8], values: &mut Vec<f32>) -> Option<()> {
    if array.len() == EMPTY_BYTES {
        return Some(());
    }
    let elements = array.strip_prefix(&1_u32.to_be_bytes()).and(array.get(HEAD_BYTES..))?;
    let (words, []) = elements.as_chunks() else { return None };
    values.reserve(words.len() / 2);
    let mut words = words.iter();
    while let Some(length) = words.next() {
        values.push(match i32::from_be_bytes(*length) {
            -1 => f32::NAN,
            4 => f32::from_be_bytes(*words.next()?),
            _ => return None,
        });
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(words: &[u32]) -> Option<String> {
        let (bytes, mut values) = (words.iter().flat_map(|word| word.to_be_bytes()), Vec::new());
        append_reals(&Vec::from_iter(bytes), &mut values).map(|()| format!("{values:?}"))
    }

    /// The words are those of `SELECT array_send('{1.5,NULL,-2}'::real[])`, and of an empty one.
    #[test]
    fn what_postgres_sends_is_read_and_damage_is_refused() {
        let mut words = [1, 1, 700, 3, 1, 4, 0x3fc0_0000, u32::MAX, 4, 0xc000_0000];
        assert_eq!(read(&words).unwrap(), "[1.5, NaN, -2.0]");
        assert_eq!(read(&[0, 0, 700]).unwrap(), "[]");
        assert_eq!(read(&words[..9]), None);
        words[0] = 2;
        assert_eq!(read(&words), None);
    }

    #[test]
    fn any_values_come_back_and_no_bytes_cause_a_panic() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let values = Vec::from_iter((0..rng.u32(1..9)).map(|_| rng.bool().then(|| rng.f32())));
            let mut words = vec![1, 1, 700, values.len() as u32, 1];
            for value in &values {
                words.extend(value.map_or(vec![u32::MAX], |value| vec![4, value.to_bits()]));
            }
            let expected = Vec::from_iter(values.iter().map(|value| value.unwrap_or(f32::NAN)));
            assert_eq!(read(&words), Some(format!("{expected:?}")));
            let at = rng.usize(..words.len());
            words[at] = rng.u32(..6);
            read(&words[..rng.usize(..=words.len())]);
        }
    }
}
