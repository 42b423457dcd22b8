//! Keeps a body under the upstream's limit in bytes. Images are nearly all of such a body, so the
//! oldest of them go first, and the text around them stays.

use super::planner::{Candidate, Planner};
use crate::edit;
use crate::types::plan::Fate;

/// `None` if the body is small enough already, or has no image that may go.
pub(super) fn shed(planner: &Planner, candidate: &Candidate) -> Option<Candidate> {
    let (request, plan) = (planner.estimator.request, &candidate.plan);
    let limit = planner.max_size.filter(|&limit| request.body.len() > limit)?;
    let mut size = Some(edit::size(request, plan)).filter(|&size| size > limit)?;
    // As with tokens, there is room to grow afterwards, so that the prompt does not change with each image.
    let goal = (planner.policy.trim_to.unwrap_or(super::depth::SHALLOWEST) * limit as f64) as usize;
    let (transcript, lead) = (&request.transcript, request.transcript.lead());
    let (old, mut images_from) = (lead + plan.images_from()..transcript.ending(), None);
    for (index, place, _) in transcript.images().filter(|(index, ..)| old.contains(index)) {
        let is_sent = plan
            .fates(lead, index..index + 1)
            .all(|(_, fate)| matches!(fate, Fate::Kept | Fate::Clipped(_)));
        if size > goal && is_sent {
            (size, images_from) = (size.saturating_sub(place.len()), Some(index + 1 - lead));
        }
    }
    Some(planner.with_images_from(candidate, images_from?))
}
