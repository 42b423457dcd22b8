//! The agents whose sessions are replayed.

use std::fmt;

use clap::ValueEnum;

use crate::api::Api;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Agent {
    Claude,
    Codex,
    /// Codex, with a script in every call
    CodeMode,
    Opencode,
}

impl Agent {
    pub const ALL: [Self; 4] = [Self::Claude, Self::Codex, Self::CodeMode, Self::Opencode];

    pub(super) fn api(self) -> Api {
        match self {
            Self::Claude => Api::Messages,
            Self::Codex | Self::CodeMode => Api::Responses,
            Self::Opencode => Api::Chat,
        }
    }
}

impl fmt::Display for Agent {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
