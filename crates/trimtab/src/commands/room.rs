//! Whether a window leaves a known agent enough room, which can be told before it sends anything.

use trimtab_core::{Budget, Policy, Warning, Window};

/// The names that each is run by, the allowance that it sends, and about how many tokens precede
/// its history in a fresh installation, once the tools that it has not used are folded.
const AGENTS: [(&[&str], Option<u32>, u32); 4] = [
    (&["claude", "claude-code"], Some(32_000), 7_000),
    (&["codex"], None, 6_500),
    (&["opencode", "opencode-ai"], Some(32_000), 4_500),
    (&["qwen", "qwen-code"], Some(8_000), 11_000),
];

/// A warning for each agent that would have too little, or only for the one that is `named`.
pub(super) fn warnings(window: Window, policy: &Policy, named: Option<&str>) -> Vec<String> {
    let agents = AGENTS.iter().filter(|(names, ..)| named.is_none_or(|it| names.contains(&it)));
    let warning = |&(names, allowance, fixed): &(&[&str], _, _)| {
        let warning = Warning::of_room(fixed, allowance, &Budget::new(window, allowance, policy))?;
        Some(format!("for {}, {warning}", names[0]))
    };
    agents.filter_map(warning).collect()
}
