//! How each model is fitted: the general values, overridden by the entries that match its name.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use trimtab_core::{Mode, Oversize, Policy, Source, Window};
use wildmatch::WildMatch;

use super::values::{self, Values};

pub(crate) const MODES: &[(&str, Mode)] = &[("trim", Mode::Trim), ("observe", Mode::Observe)];
const OVERSIZES: &[(&str, Oversize)] =
    &[("forward", Oversize::Forward), ("clip", Oversize::Clip), ("reject", Oversize::Reject)];

/// Matches model names, with `*` and `?` and without regard to case.
#[derive(Clone, PartialEq)]
pub(crate) struct Glob {
    pattern: WildMatch,
    /// An exact name beats any pattern, and a longer pattern beats a shorter.
    rank: (bool, usize),
}

impl Glob {
    pub(super) fn new(pattern: &str) -> Self {
        let literals = pattern.chars().filter(|it| !"*?".contains(*it)).count();
        let rank = (literals == pattern.chars().count(), literals);
        Self { pattern: WildMatch::new_case_insensitive(pattern), rank }
    }

    /// How specific the match is, if there is one.
    pub(crate) fn rank(&self, model: &str) -> Option<(bool, usize)> {
        self.pattern.matches(model).then_some(self.rank)
    }
}

#[derive(Clone)]
pub(crate) struct ModelSettings {
    pub(crate) window: Option<Window>,
    pub(crate) has_set_fallback: bool,
    pub(crate) policy: Policy,
    pub(crate) capture: Option<PathBuf>,
}

pub(crate) struct Models {
    general: ModelSettings,
    entries: Vec<(Glob, ModelSettings)>,
}

impl Models {
    pub(super) fn new(
        general: &Values,
        entries: &[(String, Values)],
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let mut models =
            Self { general: ModelSettings::new(general, warnings)?, entries: Vec::new() };
        for (pattern, own) in entries {
            let settings = ModelSettings::new(&general.overridden_by(own), warnings)?;
            models.entries.push((Glob::new(pattern), settings));
        }
        Ok(models)
    }

    pub(crate) fn capture_folders(&self) -> BTreeSet<&Path> {
        self.all().filter_map(|it| it.capture.as_deref()).collect()
    }

    /// The settings for a model that no entry matches.
    pub(crate) fn general(&self) -> &ModelSettings {
        &self.general
    }

    pub(crate) fn has_cap(&self) -> bool {
        self.all().any(|it| it.policy.max_prompt_tokens.is_some())
    }

    pub(crate) fn has_window(&self) -> bool {
        self.all().any(|it| it.window.is_some())
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &ModelSettings> {
        self.entries.iter().map(|(_, it)| it).chain([&self.general])
    }

    /// The settings for the first of a model's names that any entry matches.
    pub(crate) fn get(&self, names: [&str; 2]) -> &ModelSettings {
        let best = |name| {
            let matches = self.entries.iter().filter_map(|(glob, it)| Some((glob.rank(name)?, it)));
            Some(matches.max_by_key(|&(rank, _)| rank)?.1)
        };
        names.into_iter().find_map(best).unwrap_or(&self.general)
    }
}

impl ModelSettings {
    fn new(values: &Values, warnings: &mut Vec<String>) -> Result<Self> {
        let mut policy = Policy::default();
        policy.mode = values.required("mode", values::one_of(MODES))?;
        policy.reserve = values.optional("reserve", values::whole)?;
        policy.fallback_window = values.required("fallback_window", values::positive)?;
        policy.trim_to = values.optional("trim_to", values::share)?;
        policy.notes = values.required("notes", values::minor_share)?;
        policy.recall = values.required("recall", values::minor_share)?;
        policy.oversize = values.optional("oversize", values::one_of(OVERSIZES))?;
        policy.fold_tools = values.required("fold_tools", values::boolean)?;
        policy.keep_first = values.required("keep_first", values::boolean)?;
        policy.keep_tools = values.list("keep_tools");
        policy.keep_text = values.list("keep_text");
        policy.clear_after_turns = values.required("clear_after_turns", values::whole)?;
        policy.margin = values.required("margin", values::deviations)?;
        policy.ask_usage = values.required("ask_usage", values::boolean)?;
        policy.evidence_ttl = values.required("evidence_ttl", values::duration)?;
        match values.optional("max_prompt_tokens", values::tokens) {
            Ok(cap) => policy.max_prompt_tokens = cap,
            // Whoever asks for a strict cap would rather have no proxy than no cap.
            Err(error) if policy.oversize == Some(Oversize::Reject) => return Err(error),
            Err(error) => {
                let warning = format!("{error}; max_prompt_tokens is ignored and there is no cap");
                if !warnings.contains(&warning) {
                    warnings.push(warning);
                }
            }
        }
        let window = values.optional("window", values::positive)?;
        if let Some((reserve, window)) =
            policy.reserve.zip(window).filter(|(reserve, window)| reserve >= window)
        {
            warnings.push(format!("a reserve of {reserve} fills the window of {window}, so half the window is reserved"));
        }
        let capture =
            values.text("capture").filter(|it| values::boolean(it) != Ok(false)).map(PathBuf::from);
        Ok(Self {
            capture,
            has_set_fallback: values.origin("fallback_window").is_some(),
            window: window.map(|tokens| Window::new(tokens, Source::Explicit)),
            policy,
        })
    }
}
