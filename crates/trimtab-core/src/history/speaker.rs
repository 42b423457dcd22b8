//! Tells the user's own words from what a program has put around them, or in their role.

use super::conventions::Sign;
use super::step;
use super::text::Text;
use crate::base::hash::{self, join};
use crate::types::facts::{Facts, Retraction, Speaker};
use crate::types::position::Quote;

/// The user's words are looked for within this many bytes of either end of a result.
const RELAYED_WITHIN: usize = 8 << 10;
/// A tool's output can imitate their wrapper, so a result passes on only this many of the user's texts.
const MAX_RELAYED: usize = 4;
/// Only this much of a text is judged line by line. A longer one is pasted, whatever it holds.
const MAX_JUDGED: usize = 32 << 10;

/// The facts of a message in the user's role.
pub(super) fn of_message(texts: &[Text]) -> Facts {
    if texts.first().is_some_and(|first| Sign::ResultHeading.is_in(first.trim_start())) {
        return Facts { speaker: Speaker::Tool, typed: relayed_words(texts), ..Facts::default() };
    }
    let mut facts = Facts { likeness: likeness(texts), ..Facts::default() };
    for text in texts {
        let (own, has_markup) = without_markup(text);
        facts.has_markup |= has_markup;
        facts.prose +=
            own.iter().map(|it| prose(&it[..it.floor_char_boundary(MAX_JUDGED)])).sum::<usize>();
        if own.is_empty() {
            facts.typed.extend(relayed_words(std::slice::from_ref(text)));
            facts.jobs.extend(Sign::JobNotice.groups(text).take(MAX_RELAYED).map(step::job));
        } else {
            facts.typed.push(text.quote());
        }
    }
    let is_clients = facts.has_markup && facts.typed.is_empty();
    let speaker = if is_clients { Speaker::Client } else { Speaker::User };
    Facts { speaker, ends_jobs: true, ..facts }
}

/// A hash of the words of these texts, without numbers and dates.
pub(super) fn likeness(texts: &[Text]) -> u64 {
    let words = texts.iter().flat_map(|it| it.split(|it: char| !it.is_alphanumeric()));
    let is_varied = |word: &str| {
        // A script without spaces has whole sentences for words.
        word.is_ascii() && word.contains(|it: char| it.is_ascii_digit())
            || word.starts_with(|it: char| it.is_ascii_uppercase()) && Sign::Calendar.is_in(word)
    };
    let parts = words.filter(|it| !is_varied(it)).flat_map(|it| it.split(char::is_numeric));
    parts.filter(|it| !it.is_empty()).map(|it| hash::name(it.as_bytes())).fold(0, join)
}

/// For words of the user's.
pub(crate) fn retraction(text: &str) -> Retraction {
    // "What if I don't?" takes nothing back.
    let statements = || text.split_inclusive(['.', '!', '?', '\n']).filter(|it| !it.ends_with('?'));
    match () {
        () if statements().any(|it| Sign::Retraction.is_in(it)) => Retraction::Outright,
        () if statements().any(|it| Sign::Negation.is_in(it)) => Retraction::Negation,
        () => Retraction::None,
    }
}

/// What the user typed during a call or in answer to one, each with the wrapper that says so.
pub(super) fn relayed_words(texts: &[Text]) -> Vec<Quote> {
    let ends = texts.iter().flat_map(|text| match text.len() > 2 * RELAYED_WITHIN {
        true => vec![text.head(RELAYED_WITHIN), text.tail(RELAYED_WITHIN)],
        false => vec![text.clone()],
    });
    let found = |end: Text| {
        Vec::from_iter(Sign::RelayedWords.find_all(&end).map(|it| end.slice(it).quote()))
    };
    let mut all = Vec::from_iter(ends.flat_map(found));
    all.split_off(all.len().saturating_sub(MAX_RELAYED))
}

/// The user's own parts of a text, and whether the client has put elements of its own before them.
pub(super) fn without_markup(text: &str) -> (Vec<&str>, bool) {
    let (mut rest, mut own, mut has_markup) = (text.trim(), Vec::new(), false);
    while let Some(tag) = rest.strip_prefix('<').and_then(|it| it.split(['>', ' ', '\n']).next())
        && let Some((element, after)) = rest.split_once(&format!("</{tag}>"))
    {
        let is_users = Sign::UsersTag.is_in(tag);
        own.extend(is_users.then_some(element));
        (rest, has_markup) = (after.trim_start(), has_markup || !is_users);
    }
    own.extend(Some(rest).filter(|it| !it.is_empty()));
    (own, has_markup)
}

/// The bytes of a text that read like a person's sentences. Code, logs and tracebacks do not.
fn prose(text: &str) -> usize {
    let (mut bytes, mut is_fenced, mut is_report) = (0, false, false);
    for line in text.lines() {
        is_fenced ^= line.trim_start().starts_with("```");
        // A failure's report has sentences too, and goes on to the next blank line.
        is_report = !line.trim().is_empty()
            && (is_report || Sign::Failure.is_in(line) || Sign::Complaint.is_in(line));
        let is_word = |word: &&str| {
            let word = word.trim_matches(|it: char| it.is_ascii_punctuation());
            word.chars().all(|it| !it.is_ascii() || it.is_ascii_alphabetic() || "-'".contains(it))
        };
        let in_words: usize = line.split_whitespace().filter(is_word).map(|it| it.len() + 1).sum();
        if !is_fenced && !is_report && 2 * in_words > line.len() {
            bytes += line.len() + 1;
        }
    }
    bytes
}
