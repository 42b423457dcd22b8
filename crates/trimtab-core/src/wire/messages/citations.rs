//! A citation names its source by its position among all that the request holds.

use crate::base::patch::Patch;
use crate::types::request::Request;
use crate::types::transcript::Landmark;

/// Once a source is cut, later citations would point at nothing or at another, so they are taken
/// out. They cannot be renumbered, since the replies made after the cut count without that source.
pub(super) fn remove_stale(request: &Request, patches: &[Patch]) -> Vec<Patch> {
    let is_lost_source = |landmark: &Landmark| {
        let at = request.list_start + landmark.start() as usize;
        matches!(landmark, Landmark::Source(_)) && patches.iter().any(|it| it.span.contains(&at))
    };
    let later = request.transcript.landmarks().iter().skip_while(|it| !is_lost_source(it));
    let removal = |landmark: &Landmark| match landmark {
        Landmark::Citations(list) => Some(Patch::new(request.span(list), "null")),
        _ => None,
    };
    later.filter_map(removal).collect()
}
