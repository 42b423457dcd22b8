//! Finds near-copies of one exchange, such as a program's polls. They are worth one.

use foldhash::HashMap;

use super::facts;
use super::speaker::likeness;
use super::text::Text;
use crate::base::hash::join;
use crate::types::request::Request;
use crate::types::transcript::Role;

/// A person may well say nearly the same a few times, and mean something else by each.
const MIN_COPIES: usize = 8;
/// An exchange of more items has done some work.
const MAX_LENGTH: usize = 6;

/// The indexes of the items in each exchange of which there are many copies, but for the newest copy.
pub(crate) fn repeats(request: &Request) -> impl Iterator<Item = usize> {
    let transcript = &request.transcript;
    let is_users = |&at: &usize| transcript[at].role == Role::User;
    let starts = Vec::from_iter((transcript.first_shown()..transcript.len()).filter(is_users));
    let exchanges = starts.windows(2).map(|it| it[0]..it[1]).filter(|it| it.len() <= MAX_LENGTH);
    // Replies are read only where the user's messages are alike.
    let asked_alike = copies(exchanges, |it| facts(request, it.start).likeness).flatten();
    let of_item = |at| likeness(&Vec::from_iter(Text::prose(request, at)));
    let answered_alike = copies(asked_alike, |it| {
        it.clone().skip(1).map(of_item).fold(facts(request, it.start).likeness, join)
    });
    answered_alike.flat_map(|all| all.into_iter().rev().skip(1)).flatten()
}

/// The groups of many that share a key, each in order.
fn copies<T>(all: impl Iterator<Item = T>, key: impl Fn(&T) -> u64) -> std::vec::IntoIter<Vec<T>> {
    let mut groups = HashMap::<u64, Vec<T>>::default();
    all.for_each(|it| groups.entry(key(&it)).or_default().push(it));
    Vec::from_iter(groups.into_values().filter(|it| it.len() >= MIN_COPIES)).into_iter()
}
