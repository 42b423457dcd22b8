//! Every setting, once. Flags, variables, file keys and help all come from this table.

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Group {
    Connection,
    /// These can also be set for each model.
    Fitting,
    Output,
    Limits,
    Security,
}

impl Group {
    pub(super) fn heading(self) -> &'static str {
        match self {
            Self::Connection => "Connection",
            Self::Fitting => "Fitting",
            Self::Output => "Events, logs and state",
            Self::Limits => "Limits",
            Self::Security => "Security",
        }
    }
}

pub(super) struct Setting {
    pub(super) group: Group,
    pub(super) key: &'static str,
    pub(super) value_name: &'static str,
    /// The default value, or empty for none.
    pub(super) default: &'static str,
    pub(super) help: &'static str,
}

impl Setting {
    pub(super) fn flag(&self) -> String {
        self.key.replace('_', "-")
    }

    pub(super) fn variable(&self) -> String {
        format!("TRIMTAB_{}", self.key.to_uppercase())
    }
}

macro_rules! settings {
    ($($group:ident { $($key:ident $value_name:literal = $default:literal, $help:literal;)* })*) => {
        pub(super) const SETTINGS: &[Setting] = &[$($(Setting {
            group: Group::$group,
            key: stringify!($key),
            value_name: $value_name,
            default: $default,
            help: $help,
        },)*)*];
    };
}

settings! {
    Connection {
        upstream "URL" = "https://api.openai.com/v1", "The server to forward to; unless it is set, Messages requests go to Anthropic";
        listen "ADDR" = "127.0.0.1:8484", "Where clients connect; port 0 picks a free one";
        admin_listen "ADDR" = "127.0.0.1:8485", "Where the status page and metrics are served";
        config "PATH" = "", "A TOML file of settings, upstreams, models and clients [default: trimtab/config.toml in the user's config directory]";
        websockets "auto|refuse|tunnel" = "auto", "WebSockets to a fitted path; `auto` refuses clients that are known to fall back to HTTP";
        threads "N" = "", "Worker threads [default: all cores]";
    }
    Fitting {
        window "N" = "", "The model's context window in tokens [default: found or learned]";
        reserve "N" = "", "Tokens kept for the reply if a request sets no limit, or one of over 8192 or half the window [default: an eighth to a quarter of the window, and more after a reply is cut off]";
        max_prompt_tokens "N" = "", "A cap on the prompt, whatever the window";
        fallback_window "N" = "200000", "The window assumed when none is known";
        trim_to "F" = "", "The share of its room that history takes after a cut [default: by the room, and for an agent by what it has in hand]";
        notes "F" = "0.85", "The most of that room for excerpts of what is cut; 0 for none";
        recall "F" = "0.2", "The share of that room for dropped passages that bear on the newest message; 0 for none";
        oversize "forward|clip|reject" = "", "If what is always kept does not fit; `reject` also makes a cap strict [default: forward; clip after a refusal, or where the server would truncate]";
        mode "trim|observe" = "trim", "`observe` reports what it would cut and cuts nothing";
        keep_first "BOOL" = "true", "Keep the conversation's opening: its rules, files and task";
        keep_text "TEXTS" = "", "A message in which the user types one of these is never cut; separated by commas";
        keep_tools "NAMES" = "", "Tools that are never folded, whose results are never cleared and whose newest step is kept, separated by commas";
        fold_tools "BOOL" = "true", "Shorten the descriptions of unused tools in a request that has to be cut";
        clear_after_turns "N" = "1", "User turns before old tool results may be cleared";
        margin "F" = "3", "Standard deviations that an estimate must stay under the budget by";
        ask_usage "BOOL" = "true", "Ask streams for usage, and hide the extra chunk";
        capture "DIR" = "", "Save each conversation's newest request there, prompts and all, for `explain` and `replay`";
        evidence_ttl "TIME" = "1h", "How long a window learned from an error or a truncation is believed";
    }
    Output {
        events "PATH" = "", "Append events as JSON Lines; - for standard output";
        state "PATH|redis://…|off" = "", "Where what is learned is kept [default: a file in the user's state directory]";
        log_format "text|json" = "text", "The format of the log, on standard error";
        log_level "LEVEL" = "info", "error, warn, info, debug or trace";
    }
    Limits {
        connect_timeout "TIME" = "10s", "To connect to an upstream";
        first_byte_timeout "TIME" = "15m", "For an upstream's response to begin";
        idle_timeout "TIME" = "15m", "For the next bytes of a request or response body";
        pool_idle_timeout "TIME" = "30s", "For an unused upstream connection to be kept";
        header_timeout "TIME" = "60s", "For a client to send its next request's headers";
        redis_timeout "TIME" = "50ms", "For a request to hear from Redis, before it is fitted from memory";
        shutdown_timeout "TIME" = "30s", "For open requests to finish after SIGTERM";
        max_body_size "SIZE" = "64MiB", "Of a request that is fitted, after decoding";
        max_buffered_size "SIZE" = "1GiB", "Of all bodies held in memory together";
        max_connections "N" = "16384", "Open client connections";
    }
    Security {
        api_key_env "NAME" = "", "The variable with a key to send upstream in place of the caller's";
        api_key_file "PATH" = "", "The file with such a key";
        forward_login "BOOL" = "false", "Pass a ChatGPT or Claude login on to an upstream that is not its vendor";
        client_keys "KEYS" = "", "Keys that clients must present, separated by commas";
        allowed_endpoints "NAMES" = "", "Endpoints that store things, such as files, which named clients may use with a key that trimtab holds; * for all";
        admin_token "TOKEN" = "", "A token that the admin port requires, except for its probes";
        allowed_hosts "NAMES" = "", "Host names accepted besides localhost and IP addresses";
        allowed_origins "ORIGINS" = "", "Web origins that may use a key that trimtab holds";
        ca_file "PATH" = "", "PEM certificates to trust for upstreams, besides the system's";
        tls_cert "PATH" = "", "A PEM certificate chain, to serve clients over TLS";
        tls_key "PATH" = "", "Its PEM private key";
    }
}
