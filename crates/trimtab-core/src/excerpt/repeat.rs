//! Some clients answer a second read of a file with a line that says it is unchanged. That is of no
//! use once the first read has been cut, so the first is brought back.

use std::sync::Arc;

use memchr::memmem;

use super::Block;
use crate::content::call::Kind;
use crate::content::outcome::Outcome;
use crate::content::source::Source;
use crate::estimate::Estimator;
use crate::types::addition::{Addition, Gaps, Purpose, Style};
use crate::types::plan::{Fate, Plan};
use crate::types::request::Request;

const MAX_NOTICE_BYTES: usize = 512;
/// A notice says both, unlike the report of a command that found nothing to change.
const NOTICE: [&[&str]; 2] = [
    &["unchanged", "not changed", "not been modified"],
    &["since", "last read", "earlier", "previous"],
];
/// How many items back the earlier result is looked for.
const MAX_DISTANCE: usize = 4_096;

/// For the first unread result that needs it, in so many tokens at most.
pub(crate) fn take(estimator: &Estimator, plan: &Plan, tokens: f64) -> Option<Arc<Addition>> {
    let (request, transcript) = (estimator.request, &estimator.request.transcript);
    let lead = transcript.lead();
    let is_served = |at: &usize| plan.recalls().any(|it| lead + it.carrier as usize == *at);
    let mut notices = (transcript.ending()..transcript.len())
        .filter(|&at| is_notice(request, at) && !is_served(&at));
    let (carrier, earlier) = notices.find_map(|notice| {
        let call = call_of(request, notice)?;
        let mut earlier = (lead..notice)
            .rev()
            .take(MAX_DISTANCE)
            .filter(|&at| call_of(request, at) == Some(call));
        let earlier = earlier
            .find(|&at| is_served(&at) || !is_notice(request, at))
            .filter(|at| !is_served(at))?;
        let (_, fate) = plan.fates(lead, earlier..earlier + 1).next()?;
        matches!(fate, Fate::Cleared | Fate::Dropped).then_some((notice - lead, earlier - lead))
    })?;
    Block { estimator, purpose: Purpose::Repeat, carrier, tokens }.fill(|mut left| {
        let start = |source: Source| {
            let output = Outcome::of(source, false, Kind::Other).output;
            let most = source.start_of(output.clone(), left);
            let end = if most == output {
                Some(most.end)
            } else {
                source.lines(most.clone()).last().map(|it| it.start)
            };
            left -= most.len();
            let piece = match end.filter(|&end| end > most.start) {
                Some(end) => {
                    let lines = most.start..source.trimmed(most.start..end).end;
                    source.piece(lines, Style::Lines, Gaps { before: false, after: most != output })
                }
                // Not even one line fits.
                None => source.part(most, output, Style::Result),
            };
            Some(piece).filter(|it| it.len() > 0)
        };
        Source::prose(request, earlier).map_while(start).collect()
    })
}

fn is_notice(request: &Request, index: usize) -> bool {
    let (transcript, item) = (&request.transcript, &request.transcript[index]);
    let first = transcript.call_of(item).and_then(|_| transcript.prose_of(item).next());
    let text = first
        .filter(|it| it.place.len() <= MAX_NOTICE_BYTES)
        .map(|it| request.body[request.span(&it.place)].to_ascii_lowercase());
    text.is_some_and(|text| {
        let says = |words: &&str| memmem::find(&text, words.as_bytes()).is_some();
        NOTICE.iter().all(|wordings| wordings.iter().any(says))
    })
}

/// The tool and the arguments of the call that a result answers.
fn call_of(request: &Request, result: usize) -> Option<(u32, &[u8])> {
    let transcript = &request.transcript;
    let call = transcript.call_of(&transcript[result])?;
    let arguments =
        transcript.texts_of(&transcript[call.item as usize]).get(usize::from(call.arguments?))?;
    Some((call.tool, &request.body[request.span(&arguments.place)]))
}
