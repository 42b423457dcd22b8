//! Lists of messages in headers, by their index in the request: `3,7-9`.

use std::ops::RangeInclusive;

use trimtab_core::{MessageFate, Stretch};

/// A request may pin this many ranges.
pub(super) const MAX_PINS: usize = 1_024;
/// A response lists this many, in under 2 KiB. Gateways commonly allow 4 KiB for all its headers.
const MAX_LISTED: usize = 128;

/// `None` unless every part is an index or a rising range of them.
pub(super) fn parse(list: &str) -> Option<Vec<RangeInclusive<u32>>> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|it| !it.is_empty())
    };
    list.split(',').filter(|it| !it.trim().is_empty()).map(range).collect()
}

/// Such as `dropped=2-40;cleared=41,43`. Of too many ranges the longest are listed, and `unlisted`
/// counts the messages in the others.
pub(super) fn of_cut(stretches: &[Stretch]) -> String {
    let mut listed = stretches.to_vec();
    listed.sort_by_key(|it| std::cmp::Reverse((it.last - it.first, it.first)));
    let unlisted: u32 =
        listed.drain(listed.len().min(MAX_LISTED)..).map(|it| it.last - it.first + 1).sum();
    listed.sort_by_key(|it| it.first);
    let range = |it: &Stretch| match it.first == it.last {
        true => it.first.to_string(),
        false => format!("{}-{}", it.first, it.last),
    };
    let list = |fate: MessageFate| {
        let ranges = Vec::from_iter(listed.iter().filter(|it| it.fate == fate).map(range));
        (!ranges.is_empty()).then(|| format!("{}={}", fate.label(), ranges.join(",")))
    };
    let lists = [MessageFate::Dropped, MessageFate::Cleared, MessageFate::Clipped].map(list);
    let rest = (unlisted > 0).then(|| format!("unlisted={unlisted}"));
    Vec::from_iter(lists.into_iter().flatten().chain(rest)).join(";")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_indexes_and_rising_ranges_are_read() {
        assert_eq!(parse(" 3, 7 - 9,"), Some(vec![3..=3, 7..=9]));
        assert_eq!(parse(""), Some(Vec::new()));
        for wrong in ["first", "-1", "9-7", "1-", "1-2-3", "1.5", "3 4", "4294967296"] {
            assert_eq!(parse(wrong), None, "{wrong}");
        }
    }

    #[test]
    fn a_long_list_keeps_its_longest_ranges_and_counts_the_rest() {
        let cleared = (0..4_000).map(|at| 90_000 + 2 * at);
        let cleared = cleared.map(|at| Stretch { first: at, last: at, fate: MessageFate::Cleared });
        let dropped = Stretch { first: 2, last: 40, fate: MessageFate::Dropped };
        let list = of_cut(&Vec::from_iter([dropped].into_iter().chain(cleared)));
        assert!(
            list.starts_with("dropped=2-40;cleared=") && list.ends_with(",97998;unlisted=3873"),
            "{list}"
        );
        assert!(list.len() < 2_048);
    }
}
