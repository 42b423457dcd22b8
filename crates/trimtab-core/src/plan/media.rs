//! Keeps a request within the upstream's limits on bytes and on attachments. Attachments are nearly
//! all of a large body, so in both cases the oldest of them go, and the text around them stays.

use super::planner::{Candidate, Planner};
use crate::edit;
use crate::types::plan::{Fate, Plan};
use crate::types::request::Request;

/// Each attachment that a plan leaves in: the index of its item, and its size in bytes.
pub(crate) fn sent(request: &Request, plan: &Plan) -> impl Iterator<Item = (usize, usize)> {
    let lead = request.transcript.lead();
    let is_sent = move |&(index, _): &(usize, usize)| {
        !(lead..plan.media_from().index(lead)).contains(&index)
            && matches!(plan.fate(lead, index), Fate::Kept | Fate::Clipped(_))
    };
    request.transcript.media().map(|(index, place, _)| (index, place.len())).filter(is_sent)
}

/// `None` if the request is within the limits already, or has no attachment that may go.
pub(super) fn shed(planner: &Planner, candidate: &Candidate) -> Option<Candidate> {
    let (request, plan) = (planner.estimator.request, &candidate.plan);
    // As with tokens, there is room to grow afterwards, so that the prompt does not change with each image.
    let share = planner.policy.trim_to.unwrap_or(super::depth::SHALLOWEST);
    let excess = |limit: usize, amount: usize| {
        if amount > limit { amount - (share * limit as f64) as usize } else { 0 }
    };
    let max_size = planner.max_size.filter(|&limit| request.body.len() > limit);
    let mut bytes = max_size.map_or(0, |limit| excess(limit, edit::size(request, plan)));
    let mut count =
        planner.max_media.map_or(0, |most| excess(most as usize, sent(request, plan).count()));
    if bytes == 0 && count == 0 {
        return None;
    }
    let (lead, mut media_from) = (request.transcript.lead(), None);
    let old = lead..request.transcript.ending();
    for (index, size) in sent(request, plan).filter(|(index, _)| old.contains(index)) {
        if bytes > 0 || count > 0 {
            (bytes, count) = (bytes.saturating_sub(size), count.saturating_sub(1));
            media_from = Some(index + 1);
        }
    }
    Some(planner.with_media_from(candidate, media_from?))
}
