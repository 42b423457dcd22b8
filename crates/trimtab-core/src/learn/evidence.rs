//! What one caller's refusals, truncations and successes have shown about one model's window.

use serde::{Deserialize, Serialize};

use crate::overflow::MIN_LIMIT;
use crate::types::budget::{Source, Window};

/// No window is guessed below this. A server that always reports some tiny count is not truncating.
const MIN_GUESS: u32 = 256;

/// A smaller request is not taken for an overflow on a vague wording.
const MIN_SUSPECTED: u32 = 1_024;
/// The search for an unstated window stops within this share of the smallest refused size.
const CLOSE_ENOUGH: f64 = 0.94;
/// A guess is raised once a request this near to it has been accepted.
const TRIED: f64 = 0.85;

/// Times are in seconds since the Unix epoch. A *size* is a prompt plus its output allowance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Evidence {
    /// The window that was otherwise known when this was gathered.
    known: Option<u32>,
    largest_whole: u32,
    largest_accepted: u32,
    stated: Option<Stated>,
    bounded: Option<Bounded>,
    truncated: Option<Truncated>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    body: Option<BodyLimit>,
}

/// The upstream refused a body for its size, and then accepted one within this many bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct BodyLimit {
    bytes: usize,
    expires: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Stated {
    limit: u32,
    limits_input_only: bool,
    expires: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Bounded {
    smallest_refused: u32,
    guess: u32,
    expires: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Truncated {
    smallest_prompt: u32,
    largest_count: u32,
    sightings: u32,
    guess: Option<u32>,
    expires: u64,
}

impl Evidence {
    /// Forgets what has expired, and all that was gathered under another configured or published
    /// window, as when a server has restarted.
    pub(crate) fn refresh(&mut self, base: Window, now: u64) {
        if base.source != Source::Fallback && self.known != Some(base.tokens) {
            *self = Self { known: Some(base.tokens), ..Self::default() };
        }
        self.stated.take_if(|it| it.expires <= now);
        self.bounded.take_if(|it| it.expires <= now);
        self.truncated.take_if(|it| it.expires <= now);
        self.body.take_if(|it| it.expires <= now);
    }

    pub(crate) fn window(&self, base: Window) -> Window {
        let mut window = base;
        let is_guessed = base.source == Source::Fallback;
        match self.stated {
            Some(Stated { limit, limits_input_only: true, .. }) if !is_guessed => {
                // A limit on input alone says nothing of the window, so it never falls to the next arm.
                let is_lower = limit < base.input_limit.unwrap_or(base.tokens);
                if is_lower {
                    (window.input_limit, window.source) = (Some(limit), Source::OverflowError);
                }
            }
            Some(Stated { limit, .. }) => {
                let may_rise = base.source != Source::Explicit;
                if is_guessed || limit < base.tokens || may_rise && limit > base.tokens {
                    (window.tokens, window.source) = (limit, Source::OverflowError);
                }
            }
            None => {}
        }
        let guesses = [
            (self.bounded.map(|it| it.guess), Source::OverflowError),
            (self.truncated.and_then(|it| it.guess), Source::ObservedTruncation),
        ];
        for (guess, source) in guesses {
            if let Some(guess) = guess.filter(|&guess| guess < window.tokens) {
                (window.tokens, window.source) = (guess, source);
            }
        }
        window
    }

    pub(crate) fn largest_whole(&self) -> u32 {
        self.largest_whole
    }

    pub(crate) fn has_seen_truncation(&self) -> bool {
        self.truncated.is_some_and(|it| it.guess.is_some())
    }

    pub(crate) fn has_findings(&self) -> bool {
        self.stated.is_some()
            || self.bounded.is_some()
            || self.truncated.is_some()
            || self.body.is_some()
    }

    /// The largest body that the upstream is believed to take, in bytes.
    pub(crate) fn max_size(&self) -> Option<usize> {
        self.body.map(|it| it.bytes)
    }

    pub(crate) fn note_max_size(&mut self, bytes: usize, expires: u64) {
        self.body = Some(BodyLimit { bytes, expires });
    }

    pub(crate) fn note_limit(&mut self, limit: u32, limits_input_only: bool, expires: u64) {
        self.stated = Some(Stated { limit, limits_input_only, expires });
        self.bounded = None;
    }

    /// The window to try after a refusal that states none. Later attempts are bolder.
    pub(crate) fn guess_below(&self, refused: u32, attempt: u32) -> u32 {
        let (near_enough, blind) = match attempt {
            0 => (refused / 3, refused / 2),
            1 => (refused / 10, refused / 4),
            _ => (0, refused / 4),
        };
        let accepted = self.largest_accepted;
        let guess = if (near_enough.max(MIN_GUESS)..refused).contains(&accepted) {
            accepted
        } else {
            blind
        };
        guess.max(MIN_GUESS)
    }

    /// A size was refused, and a resend within `guess` went through.
    pub(crate) fn note_bounds(&mut self, refused: u32, guess: u32, expires: u64) {
        if self.largest_accepted >= refused {
            self.largest_accepted = 0;
        }
        self.bounded = Some(Bounded { smallest_refused: refused, guess, expires });
    }

    /// A prompt went through whole, with this output allowance.
    pub(crate) fn note_success(&mut self, prompt: u32, allowance: u32) {
        self.largest_whole = self.largest_whole.max(prompt);
        self.largest_accepted = self.largest_accepted.max(prompt.saturating_add(allowance));
        self.stated.take_if(|it| prompt > it.limit);
        self.bounded.take_if(|it| prompt > it.smallest_refused);
        self.truncated.take_if(|it| prompt > it.smallest_prompt);
        if let Some(Bounded { smallest_refused, guess, .. }) = &mut self.bounded
            && f64::from(self.largest_accepted) >= TRIED * f64::from(*guess)
            && f64::from(*guess) < CLOSE_ENOUGH * f64::from(*smallest_refused)
        {
            *guess = guess.midpoint(*smallest_refused);
        }
    }

    /// Whether a size is beyond all that have been accepted.
    pub(crate) fn is_largest_yet(&self, size: u32) -> bool {
        size > self.largest_accepted.max(MIN_SUSPECTED)
    }

    /// Whether a window is guessed from truncations, and has held a prompt of this size.
    pub(crate) fn would_hold(&self, prompt: u32) -> bool {
        let floor = |it: Truncated| it.largest_count.max(self.largest_whole);
        self.truncated.is_some_and(|it| it.guess.is_some() && prompt <= floor(it))
    }

    pub(crate) fn withdraw_truncation(&mut self) {
        self.truncated = None;
    }

    /// Whether it holds only what could have been gathered.
    pub(crate) fn is_sound(&self) -> bool {
        let guesses = [self.bounded.map(|it| it.guess), self.truncated.and_then(|it| it.guess)];
        self.stated.is_none_or(|it| it.limit >= MIN_LIMIT)
            && guesses.into_iter().flatten().all(|guess| guess >= MIN_GUESS)
    }

    /// Forgets a single sign of truncation that has turned out to be something else.
    pub(crate) fn retract_sighting(&mut self) {
        self.truncated.take_if(|it| it.sightings == 1);
    }

    /// A prompt of about `prompt` tokens was counted as `counted`.
    pub(crate) fn note_truncation(
        &mut self,
        prompt: u32,
        counted: u32,
        sightings: u32,
        expires: u64,
    ) {
        let earlier = self.truncated;
        let smallest_prompt = earlier.map_or(prompt, |it| it.smallest_prompt.min(prompt));
        let largest_count = earlier.map_or(counted, |it| it.largest_count.max(counted));
        let sightings = earlier.map_or(0, |it| it.sightings).saturating_add(sightings);
        if self.largest_whole >= smallest_prompt {
            self.largest_whole = 0;
        }
        // What was left of a prompt is no window, but the window held it.
        let floor = self.largest_whole.max(largest_count);
        let is_floor_loose = largest_count < floor / 2 && floor < smallest_prompt / 2;
        let between = (f64::from(floor) * f64::from(smallest_prompt)).sqrt() as u32;
        let guess = if is_floor_loose { between } else { floor };
        let guess = (sightings >= 2 && floor >= MIN_GUESS).then_some(guess);
        self.truncated =
            Some(Truncated { smallest_prompt, largest_count, sightings, guess, expires });
    }
}
