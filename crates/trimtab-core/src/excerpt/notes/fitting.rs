//! What `cargo sim fit-weights` needs to see of the ranking. It may change in any release.

use super::history::History;
use super::usage::Usage;
use super::{rank, runs};
use crate::base::escape;
use crate::edit::add;
use crate::types::addition::{Gaps, Piece, Style};
use crate::types::plan::Fate;
use crate::types::request::Request;

/// The notes of a large window, so that there are candidates of every age.
const NOTES_TOKENS: f64 = 20_000.0;

/// Something that notes could quote.
pub struct Candidate {
    /// What it says.
    pub text: String,
    /// What it is ranked by, each with its name.
    pub features: Vec<(&'static str, f32)>,
}

/// The runs of lines and the names, if all were dropped but the steps in the last `kept` bytes.
pub fn candidates(request: &Request, kept: usize) -> [Vec<Candidate>; 2] {
    let transcript = &request.transcript;
    let fate = |index: usize| {
        let step = transcript[index].step as usize;
        let start = request.span(&transcript.message_of(&transcript[step]).place).start;
        if start + kept >= request.body.len() || index >= transcript.ending() {
            Fate::Kept
        } else {
            Fate::Dropped
        }
    };
    let history = History::of(
        request,
        &Vec::from_iter((transcript.lead()..transcript.len()).map(fate)),
        NOTES_TOKENS,
    );
    let usage = Usage::of(&history);
    let candidate = |piece: Piece, features: &[_]| Candidate {
        text: escape::characters(&add::quote(request, &piece).unwrap_or_default()).collect(),
        features: features.to_vec(),
    };
    let mut runs = Vec::new();
    for view in runs::views(&history, &usage) {
        for (run, features) in view.runs.iter().zip(rank::runs(&history, &usage, &view)) {
            let source = history.texts[view.text].source;
            runs.push(candidate(
                source.piece(run.range.clone(), view.style, Gaps::NONE),
                &features,
            ));
        }
    }
    let names = usage.names.iter().filter_map(|name| {
        let (text, place) = name.place.clone().filter(|_| !name.is_kept)?;
        let source = history.texts[text].source;
        let features = rank::name(&history, &usage, name, text, &source[&place]);
        Some(candidate(source.piece(place, Style::Name, Gaps::NONE), &features))
    });
    [runs, names.collect()]
}
