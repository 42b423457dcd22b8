//! The counts of one message, as they are remembered.

use std::ops::AddAssign;

use super::{Counts, FEATURES, Feature};

/// Counts take most of a remembered message's memory, and nearly always fit half their width.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Packed {
    Narrow([u16; FEATURES]),
    Wide(Box<Counts>),
}

impl Packed {
    #[inline]
    pub(crate) fn unpack(&self) -> Counts {
        match self {
            Self::Narrow(counts) => Counts(std::array::from_fn(|at| counts[at].into())),
            Self::Wide(counts) => Counts::clone(counts),
        }
    }

    pub(crate) fn get(&self, feature: Feature) -> u32 {
        match self {
            Self::Narrow(counts) => counts[feature as usize].into(),
            Self::Wide(counts) => counts[feature],
        }
    }
}

impl From<&Counts> for Packed {
    fn from(counts: &Counts) -> Self {
        if counts.0.iter().fold(0, |bits, count| bits | count) <= u16::MAX.into() {
            Self::Narrow(std::array::from_fn(|at| counts.0[at] as u16))
        } else {
            Self::Wide(Box::new(counts.clone()))
        }
    }
}

impl AddAssign<&Packed> for Counts {
    #[inline(always)]
    fn add_assign(&mut self, other: &Packed) {
        match other {
            Packed::Narrow(other) => {
                for (count, &other) in self.0.iter_mut().zip(other) {
                    *count = count.saturating_add(other.into());
                }
            }
            Packed::Wide(other) => *self += &**other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packing_loses_nothing_at_any_size() {
        for &feature in Feature::ALL {
            for amount in [0, 1, 65_535, 65_536, u32::MAX] {
                let mut counts = Counts([3; FEATURES]);
                counts[feature] = amount;
                let packed = Packed::from(&counts);
                assert_eq!((packed.unpack(), packed.get(feature)), (counts.clone(), amount));

                let (mut sum, mut expected) = (counts.clone(), counts.clone());
                sum += &packed;
                expected += &counts;
                assert_eq!(sum, expected);
            }
        }
    }
}
