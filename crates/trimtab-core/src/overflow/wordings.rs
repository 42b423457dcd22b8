//! How upstreams word their refusals. To teach trimtab a new one, add a row.
//!
//! A pattern is a regular expression, matched without regard to case against all the text in an
//! error body. It may hold these figures; of several rows that give one, the first counts:
//!
//! - `{window}`: the context window
//! - `{input}`: a limit on the prompt alone
//! - `{prompt}`: the prompt's exact size, without the output allowance
//! - `{guess}`: the upstream's own estimate of that size; `{tools}` is added to it
//! - `{most}`, `{found}`: a limit on something other than tokens, and how much of that the request has
//! - `{n}`: a number that is of no use
//!
//! `{q}` is a quotation mark of any kind, which may take several bytes.

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Meaning {
    /// Not an overflow, whatever else matches.
    LookAlike,
    Overflow,
    /// An overflow that other requests may have caused, which says nothing about the window.
    SharedCache,
    /// One request is larger than a whole minute's allowance, so waiting would not help.
    BeyondTier,
    /// The body has too many bytes.
    TooLarge,
    /// There are too many attachments, or one is too large.
    TooMuchMedia,
    /// There are too many messages or characters.
    TooMuchText,
    /// Supplies figures, but is no sign of an overflow by itself.
    Figures,
    UsageOption,
    SignedReasoning,
    MissingReasoning,
    /// Speaks of size, and so may be an overflow in unknown words.
    Size,
    /// Speaks of another limit or fault, so `Size` alone means nothing.
    OtherMatter,
}

use Meaning::*;

pub(super) const WORDINGS: &[(Meaning, &str)] = &[
    (
        BeyondTier,
        r"(?:tokens per min\w*|\bI?TPM\b)\W+(?:\(?I?TPM\W+)?limit:? {window},? requested:? {guess}",
    ),
    (LookAlike, r"rate.?limit|throttl|quota|tokens per (min|hour|day)|\bTP[MD]\b|credits"),
    (LookAlike, r"invalid '(tools|functions|metadata|stop)\b"),
    (
        TooMuchMedia,
        r"too (?:many|much) (?:\w+ )?(?:media|images|documents|files|attachments|pages|videos)",
    ),
    (
        TooMuchMedia,
        r"(?:at most|more than|up to|max(?:imum)?(?: of)?|limit of) (?:{most}|one) (?:\w+ )?(?:image|document|file|attachment|page|video|audio)",
    ),
    (
        TooMuchMedia,
        r"\b(?:image|pdf|document|file|attachment|video|audio|media)s?\b.{0,60}(?:exceed|too (?:large|big|long))",
    ),
    (
        TooMuchMedia,
        r"(?:exceed\w*|maximum|max) .{0,40}number of (?:\w+ )?(?:images|documents|files|pages)",
    ),
    (
        TooMuchText,
        r"(?:string|array) too long|too many (?:\w+ ){0,2}(?:bytes|characters|messages|items|blocks)",
    ),
    (
        TooMuchText,
        r"\b(?:messages|input|content)\b.{0,60}(?:at most|more than|maximum of|limit of) {most} (?:items|messages|characters|blocks)",
    ),
    (TooMuchText, r"number of (?:messages|characters) .{0,40}exceed"),
    (Figures, r"maximum length {most}, but got an? \w+ with length {found}"),
    (Figures, r"(?:{found}|\w) > {most}"),
    (Figures, r"max(?:imum)?(?: allowed)?(?: is|:) {most}"),
    (TooLarge, r"request_too_large|(entity|payload|body) (is )?too large|to buffer the request"),
    (UsageOption, r"stream_?options|include_usage"),
    (
        SignedReasoning,
        r"bound to a different conversation|invalid {q}?signature{q}? in {q}?thinking",
    ),
    (MissingReasoning, r"must be passed back|expected {q}?thinking{q}? or {q}?redacted_thinking"),
    // llama.cpp
    (SharedCache, r"context size has been exceeded"),
    (Overflow, r"exceed_context_size|exceeds the available context size(?: \({window})?"),
    (Figures, r"n_ctx[=( ]+{window}"),
    (Figures, r"n_prompt_tokens={prompt}"),
    (Figures, r"request \({prompt} tokens\)"),
    // OpenAI, and the many that copy it: Azure, DeepSeek, vLLM, SGLang, OpenRouter
    (Overflow, r"context_(length|window)_exceeded|reduce the length of the messages"),
    (Overflow, r"max(?:imum)? context (?:length|window|size)(?: is| of|:)? \(?{window}"),
    (Overflow, r"input tokens exceed the configured limit of {input}"),
    (Figures, r"messages resulted in {prompt} tokens"),
    (Figures, r"{prompt} in the messages, {n} in the completion"),
    (Figures, r"\({prompt} in your prompt"),
    (Figures, r"{guess} of text input(?:, {tools} of tool input)?"),
    // vLLM and SGLang
    (Overflow, r"max_tokens must be at least 1, got -\d"),
    (
        Overflow,
        r"(?:\(length {prompt}\) is )?longer than the maximum model length(?: of {window})?",
    ),
    (Overflow, r"exceeds the maximum allowed length \({window} tokens"),
    (Overflow, r"longer than the model{q}s context length(?: \({window})?"),
    (Figures, r"your request has {prompt} input tokens"),
    (Figures, r"input(?: length)? \({prompt}(?: tokens)?\)"),
    (Figures, r"{prompt} tokens from the input messages"),
    // Anthropic and Bedrock
    (Overflow, r"prompt is too long(?:: {prompt} tokens > {window})?"),
    (Overflow, r"exceed context limit: {prompt} \+ {n} > {window}"),
    (Overflow, r"input is too long|input tokens exceeded"),
    // oMLX
    (Figures, r"prompt too long: {prompt} tokens"),
    // Gemini
    (
        Overflow,
        r"token count (?:\({prompt}\) )?exceeds the maximum number of tokens allowed(?: \(?{window})?",
    ),
    // TGI and Together
    (Overflow, r"max_new_tokens{q}? must be <= {window}\.? given: {prompt}"),
    (Overflow, r"inputs{q}? must have less than {input} tokens(?:\. given: {prompt})?"),
    // LM Studio
    (Overflow, r"loaded with (?:a )?context length of only {window}|n_keep \({n}\) >= n_ctx"),
    // Cerebras, Mistral, xAI, Cohere, Perplexity, Kimi, z.ai, DashScope, Copilot, llama-cpp-python
    (Figures, r"current length is {prompt} while limit is {window}"),
    (Overflow, r"too large for model with {window} maximum context length"),
    (Figures, r"prompt contains {prompt} tokens"),
    (Overflow, r"maximum prompt length is {window}(?: but the request contains {prompt})?"),
    (Overflow, r"too_many_(prompt_)?tokens|too many tokens:|length of all messages is too long"),
    (Figures, r"limit for this model is {window} tokens"),
    (Overflow, r"input tokens exceeds {window} tokens"),
    (Overflow, r"exceeded model token limit(?:: {window})?"),
    (Overflow, r"prompt (exceeds max length|too long)"),
    (Overflow, r"range of input length should be \[1, ?{window}"),
    (Overflow, r"prompt token count of {prompt} exceeds the limit of {input}"),
    (Figures, r"context (?:window|length|size|limit) (?:of |is |\(){window}"),
    (Figures, r"requested tokens \({prompt}\)"),
    // LiteLLM, which checks by a count of its own, and GitHub Models
    (Overflow, r"max input tokens=\d|ContextWindowExceededError"),
    (Figures, r"max input tokens={input}(?:, got={guess})?"),
    (Overflow, r"tokens_limit_reached|too large for \S+ model\. max size"),
    (Figures, r"max size: {input} tokens"),
    // Anything else that says so in plain words
    (
        Overflow,
        r"(exceed\w*|longer than|greater than|too (long|large) for) (\S+ ){0,4}context.(window|length|size|limit)",
    ),
    (Overflow, r"context.(window|length|size|limit) (\S+ ){0,2}(exceed|overflow|full\b)"),
    (
        Size,
        r"tokens|token.(count|limit|budget)|context|length|too (long|large|big)|上下文|长度|过长",
    ),
    (
        OtherMatter,
        r"max_?(completion_?|output_?|new_?)?tokens|(completion|output|reasoning) tokens",
    ),
    (
        OtherMatter,
        r"^token limit reached|budget_tokens|thinking|signature|image|audio|video|\bfile",
    ),
    (
        OtherMatter,
        r"bytes|\d ?[kmg]i?b\b|request_too_large|entity too large|to buffer|content.length",
    ),
    (OtherMatter, r"tool|function|schema|\brole\b|(minimum|zero|invalid) length|too short|empty"),
    (
        OtherMatter,
        r"deadline|cancel|timed? ?out|auth|api.?key|billing|balance|policy|filter|safety",
    ),
    (OtherMatter, r"unknown|unrecogni|unsupported|not (supported|permitted|found)|special token"),
];
