//! Whether a window leaves a known agent enough room, which can be told before it sends anything.

use trimtab_core::{Budget, Policy, Warning, Window};

use super::run::{PROFILES, Profile};

/// A warning for each agent that would have too little, or only for the one that is `named`.
pub(super) fn warnings(window: Window, policy: &Policy, named: Option<&str>) -> Vec<String> {
    let agents = PROFILES.iter().filter(|it| named.is_none_or(|name| it.names.contains(&name)));
    let warning = |profile: &Profile| {
        let prompt = profile.prompt?;
        let budget = Budget::new(window, prompt.allowance, policy);
        let warning = Warning::of_room(prompt.fixed, prompt.allowance, &budget)?;
        Some(format!("for {}, {warning}", profile.names[0]))
    };
    agents.filter_map(warning).collect()
}
