//! How agents name their tools and word their results. To teach trimtab an agent, add its rows here,
//! and a session in its shape to `tests/fixtures/agents`.
//!
//! A pattern is a regular expression, matched without regard to case. The rows of one [`Sign`] are
//! alternatives, and hold for every request, since a request does not say which agent sent it.

use std::ops::Range;
use std::sync::LazyLock;

use foldhash::HashMap;
use regex::bytes::{Regex, RegexBuilder};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Sign {
    // A tool's name, as words with spaces between them. `call.rs` tries them in this order.
    PlanTool,
    /// Such as `list_skills`, which loads none, and `create_question`, which asks nobody.
    ManagingTool,
    AskingTool,
    SkillTool,
    StoppingTool,
    PollingTool,
    WritingTool,
    ChangingTool,
    PatchTool,
    ReadingTool,
    SearchingTool,
    HarmlessTool,

    // The key of an argument.
    CommandKey,
    CommandsKey,
    PathKey,
    PathsKey,
    FolderKey,
    QueryKey,
    DescriptionKey,
    OldKey,
    NewKey,
    AllKey,
    ContentKey,
    /// The call is about a part of its file.
    RangeKey,
    BackgroundKey,
    InputKey,

    // A key in a result that is JSON.
    OutputKey,
    ExitCodeKey,
    SuccessKey,
    StatusKey,
    ErrorKey,
    JobKey,
    MetadataKey,

    // What an agent puts before and after a tool's output, and what stands in those parts.
    Header,
    Trailer,
    ExitCode,
    ScriptDone,
    ScriptFailed,

    // What a result says at its start. A group holds a job's id.
    Refusal,
    Error,
    Running,
    Over,
    /// How tools that change a file say that they did, and that they did not.
    Changed,
    NotChanged,
    /// An edit was turned down before anything was written.
    Mismatch,
    Unchanged,
    /// Anywhere in what would be a file's text: a part is missing, or the tool has added words.
    NotVerbatim,

    // Messages.
    /// It opens a result that is sent in the user's role.
    ResultHeading,
    /// The name of a tag around the user's own words.
    UsersTag,
    /// The user's words inside a result, or inside the client's markup.
    RelayedWords,
    /// The client tells that a job has ended. A group holds its id.
    JobNotice,
    /// The client tells that a file has changed by other means.
    ChangeNotice,
    WorkingFolder,
    SummaryOrder,

    // A command line, with its words unquoted. `shell.rs` tries them in this order.
    /// Words before the command that really runs.
    Wrapper,
    /// It changes the files and folders that it names, and no others.
    Rewriter,
    /// A flag or a script that makes one of the programs below write files.
    WritesAfterAll,
    Printer,
    Finder,
    /// It runs something, and changes no source file.
    Checker,

    // What people type.
    /// The name of a day, a month or a half of the day.
    Calendar,
    Retraction,
    Negation,

    // A line of a command's output, or of source code.
    Failure,
    Complaint,
    Verdict,
    Definition,
}

use Sign::*;

const AGENTS: &[(&str, &[(Sign, &str)])] = &[
    ("any", ANY),
    ("any", PROGRAMS),
    (
        "claude-code",
        &[
            (PollingTool, r"^(bash|task|agent) output$"),
            (HarmlessTool, r"^task (create|update)$"),
            (Header, r"\AExit code -?\d+(\n|\z)"),
            (Trailer, r"(?s)<system-reminder>.*</system-reminder>\s*\z"),
            (Trailer, r"\nShell cwd was reset to .*\z|\A\(Bash completed with no output\)\z"),
            (Error, r"\A<tool_use_error>"),
            (Refusal, r"\A\[Request interrupted by user"),
            (Running, r"(?s)agent launched.{0,200}?agentId: (\w+)"),
            (NotChanged, r"user modified"),
            (NotVerbatim, r"<persisted-output>"),
            (UsersTag, r"^command-args$"),
            (
                RelayedWords,
                r"(?s)<system-reminder>\s*(?:the )?user (?:has )?(?:sent|said|says|typed|wrote)\b.*?</system-reminder>",
            ),
            (JobNotice, r"<task-id>([\w-]+)</task-id>"),
            (ChangeNotice, r"(?:was modified, either by|changed on disk since)"),
            (SummaryOrder, r"<summary> block"),
        ],
    ),
    (
        "codex",
        &[
            (PollingTool, r"^write stdin$"),
            (PatchTool, r"^apply patch$"),
            (InputKey, r"^chars$"),
            (MetadataKey, r"^metadata$"),
            (
                Header,
                r"(?s)\A(?:(?:Command: .*?\n)?(?:Chunk ID: |Wall time|Exit code: |Process (?:exited|running))(?-s:.*\n){1,8}?)?Output:(\n|\z)",
            ),
            (Error, r"\A(\w+ failed|apply_patch verification failed)"),
            (WorkingFolder, r"<cwd>(.+?)</cwd>"),
        ],
    ),
    (
        "codex-code-mode",
        &[
            (
                Header,
                r"\AScript (?:completed|failed|running|terminated).*\n(?:.*\n){0,3}?Output:(\n|\z)",
            ),
            (ScriptDone, r"\AScript completed"),
            (ScriptFailed, r"\AScript (failed|terminated)"),
        ],
    ),
    (
        "opencode",
        &[
            (Trailer, r"(?s)<(?:bash|shell)_metadata>.*</\w+>\s*\z|\A\(no output\)\z"),
            (NotVerbatim, r"\A<path>"),
            (SummaryOrder, r"</conversation>|<prior-summary>"),
        ],
    ),
    (
        "pi",
        &[
            (NotVerbatim, r"\[(?:showing lines \d|\d+ more lines in file)"),
            (
                SummaryOrder,
                r"you are an? (\w+ ){0,2}(context|conversation) summari[sz]|<previous-summary>",
            ),
        ],
    ),
    (
        "qwen-code",
        &[
            (Header, r"(?s)\ACommand: .*?\nDirectory: [^\n]*\nOutput: "),
            (Trailer, r"(?s)(?:\A\(empty\))?\n(?:Error: [^\n]*\n)?Exit Code: \S+\nSignal: .*\z"),
            (NotVerbatim, r"\AShowing lines \d"),
        ],
    ),
    (
        "cline",
        &[
            (ResultHeading, r"\A\[[^\n]{1,400}?\] Result:"),
            (Error, r"\AThe tool execution failed"),
            (UsersTag, r"^(task|feedback|answer|user_message)$"),
            (
                RelayedWords,
                r"(?s)<(?:feedback|answer|user_message)>.*?</(?:feedback|answer|user_message)>",
            ),
        ],
    ),
    ("cline-sdk", &[(CommandsKey, r"^commands$"), (PathsKey, r"^(files|file_?paths|paths)$")]),
    (
        "roo",
        &[(
            RelayedWords,
            r#""status":\s*"(?:denied|approved|guidance)"[^{}]*?"feedback":\s*"(?:[^"\\]|\\.)*""#,
        )],
    ),
    ("copilot", &[(UsersTag, r"^(userRequest|user_query)$"), (ChangingTool, r"^multi replace")]),
    (
        "goose",
        &[
            (OldKey, r"^before$"),
            (NewKey, r"^after$"),
            (NotChanged, r"no match"),
            (NotVerbatim, r"\A### /"),
        ],
    ),
    (
        "openhands",
        &[
            (Error, r"\A\[An error occurred during execution"),
            (
                Trailer,
                r"(?:\n?\[(?:the command completed|command finished|current working|python interpreter).*\])+\s*\z",
            ),
        ],
    ),
    ("smolagents", &[(ResultHeading, r"\A(?:Observations?|Execution logs|Call id):")]),
];

const ANY: &[(Sign, &str)] = &[
    (PlanTool, r"\btodo(s|write)?\b|^(update|write|exit|enter) plan\b|^plan$"),
    (ManagingTool, r"\b(list|search|create|manage)\b"),
    (AskingTool, r"\b(ask|questions?|clarify|user input|confirm|approval|human|elicit|respond)\b"),
    (SkillTool, r"\bskills?\b"),
    (StoppingTool, r"\b(kill|stop|close|cancel)\b"),
    (PollingTool, r"\b(wait|poll)\b|\b(process|job|command|terminal) (output|status)$"),
    (WritingTool, r"^(write|create)$|\b(write|create|save) (to |new )?file$"),
    (ChangingTool, r"edit|write|replace|insert|append|patch|diff|delete|remove|move|rename|undo"),
    (ReadingTool, r"^(read|view|open|cat)$|\b(read|view|open) (text )?files?$"),
    (
        SearchingTool,
        r"^(grep|glob|ls|list|find|rg|search)\b|\b(grep|glob|file search|search files?|list dir)",
    ),
    (HarmlessTool, r"\b(get|read|view|fetch|list|search|lookup|find|web|think|completion)\b|^web"),
    (CommandKey, r"^(command|cmd|script|command_?line)$"),
    (PathKey, r"^((file|absolute|target|notebook|relative)_?)?(path|file)$|^file_?name$"),
    (FolderKey, r"^(workdir|cwd|directory|dir_path|working_?dir(ectory)?)$"),
    (QueryKey, r"^(pattern|regex|query|url)$"),
    (DescriptionKey, r"^(description|subject|title)$"),
    (OldKey, r"^old_?(string|str|text)$"),
    (NewKey, r"^new_?(string|str|text)$"),
    (AllKey, r"^(replace_?all|allow_multiple|expected_replacements)$"),
    (ContentKey, r"^(contents?|file_?text)$"),
    (RangeKey, r"offset|limit|range|line|start|^end|^head|^tail|^mode|^append"),
    (BackgroundKey, r"background"),
    (InputKey, r"^(input|text|message)$"),
    (OutputKey, r"^(output|stdout|stderr|result|content)$"),
    (ExitCodeKey, r"^(exit|return)_?(code|status)$"),
    (SuccessKey, r"^(success|ok)$"),
    (StatusKey, r"^status$"),
    (ErrorKey, r"^error$"),
    (JobKey, r"^((session|agent|job|process|shell|task_run)_?id|pid)$"),
    (Header, r"\A<returncode>-?\d+</returncode>\n"),
    (
        Trailer,
        r"(?:\A|\n)\[?(?:exit(?: code| status)?|(?:command|process) (?:exited|failed|finished) with (?:exit )?code)[:= ]+-?\d+\.?\]?\s*\z",
    ),
    (
        ExitCode,
        r"(?:exit(?:ed with)?(?: code| status)?|with (?:exit )?code|<returncode)[:=> ]+(-?\d+)",
    ),
    (
        Refusal,
        r"\A(?:error: |<tool_use_error>)?(?:the )?user (?:has )?(?:rejected|denied|declined|refused|cancell?ed|disapproved|(?:did|does)(?: not|n't) (?:want|allow|approve))",
    ),
    (
        Refusal,
        r"\A\W*(?:(?:error|tool|call|operation|command|exec|request|execution|action|edit|patch|permission|the|this|was|has been)\W+){0,6}(?:rejected|denied|declined|cancell?ed|aborted|not approved) by (?:the )?user|\A\[Operation cancelled\]",
    ),
    (
        Error,
        r"\A(?:error:|(?-i:Error )|failed:|failed to |mcp error|<error>|file not found|aborted|invalid \w+|missing (?:required|argument|parameter|field)|\w*validation ?error|(?-i:E[A-Z]{4,}:))",
    ),
    (Error, r"\A(?:cat|sed|head|tail|nl|ls|cd|rg|grep|bash|zsh|sh|/bin/\w+):(?:\d+:)? "),
    (
        Running,
        r"\A[^\n]{0,40}\b(?:running|started|launched|spawned|background\w*)\b[^\n]{0,80}?\b(?:id|pid)\b[:=#( ]+([\w-]+)",
    ),
    (Running, r"(?m)^Process running with session ID (\w+)"),
    (Over, r"\b(?:completed|finished|exited|killed|terminated|stopped|failed|errored)\b"),
    (
        Changed,
        r"\b(?:success\w*|updated|created|wrote|written|applied|edited|replaced|saved|modified|done|ok)\b",
    ),
    (
        Mismatch,
        r"not (?:found|find|been read)|failed to find|found (?:\d+|multiple) matches|must read|no changes to (?:make|apply)",
    ),
    (
        NotChanged,
        r"(?:^| )(?:error|failed|not|no changes|no space|cannot|can't|couldn't|must|unable|denied|invalid|(?-i:E[A-Z]{4,}))(?:[:.,]| |$)",
    ),
    (
        Unchanged,
        r"(?:unchanged|not changed|not been modified)\b.{0,60}\b(?:since|last read|earlier|previous)",
    ),
    (
        NotVerbatim,
        r"\d+ (?:lines|tokens|chars|characters|bytes) (?:truncated|omitted)|truncated output|(?:output|content|file) (?:was |has been )?truncated|\[truncated",
    ),
    (
        ResultHeading,
        r"\A(?:<(?:tool_response|tool_result|returncode|observation)>|(?:tool|function) (?:response|result|output)s?\b[^\n]{0,60}:)",
    ),
    (UsersTag, r"^(query|question)$"),
    (WorkingFolder, r"working directory(?: is)?: (/[^\n]+|\w:[^\n]+)"),
    // An order starts its sentence, unlike "Add a button to summarize the conversation".
    (
        SummaryOrder,
        r"(?:\A|[.:!>\n]|\b(?:please|now|task is to|tasked with|(?:can|could) you))\s*(?:summari[sz](?:e|ing) (?:the|this|our) (?:\w+ ){0,2}?(?:conversation|session|transcript|chat)|(?:create|write|provide|produce|give|generate|update) (?:me )?(?:an?|the) (?:[\w-]+,? ){0,3}?(?:(?:handoff|checkpoint|anchored) summary|summary (?:of|from) (?:the|this|our) (?:\w+ ){0,2}?(?:conversation|session|transcript|chat)))",
    ),
];

const PROGRAMS: &[(Sign, &str)] = &[
    (
        Wrapper,
        r"^(?:(?:env|timeout \S+|time|command|npx(?: -y)?|bunx|(?:uv|poetry|pipenv|pdm) run|bundle exec|(?:pnpm|yarn|npm)(?: --?\S+)* exec|python[\d.]* -m|\w+=\S*|[\w./-]*/bin/|\./node_modules/\.bin/) ?)+",
    ),
    (
        Rewriter,
        r"^(?:cp|mv|rm|rmdir|touch|tee|gofmt|goimports|prettier|black|ruff format|git (?:mv|rm))\b",
    ),
    (Rewriter, r"^sed(?: \S+)*? (?:-\w*i|--in-place)"),
    (
        WritesAfterAll,
        r" --(?:fix|write|update|bless|in-place|inplace|output|snapshot-update)|[: ](?:fix|fmt|format)\b",
    ),
    (
        WritesAfterAll,
        r"^(?:sed .*\b(?-i:w) |sed .* -f |g?awk .*(?:>|system| -i)|sort .*-o|find .* -(?:delete|exec|ok|fprint)|curl .*(?:-\w*o\b|-O)|yq .*-i|(?:jest|vitest|go test|\S+ test)\b.* -u(?:pdate)?\b|uniq \S+ [^-])",
    ),
    (Printer, r"^(?:cat|nl|head|tail|sed|bat|Get-Content)(?: |$)"),
    (
        Finder,
        r"^(?:xargs (?:-\S+ )*)?(?:rg|[ef]?grep|find|fd|ls|tree|wc|jq|yq|g?awk|sort|uniq|cut|tr|diff|cmp|stat|file|du|df|od|xxd|echo|printf|pwd|which|type|date|ps|lsof|uname|whoami|basename|dirname|realpath|readlink|true|false|test|cd|export|set|sleep|exit|mkdir|chmod)(?: |$)",
    ),
    (
        Finder,
        r"^(?:git(?: -C \S+| --no-pager)* (?:status|log|diff|show|grep|blame|branch|remote|config|describe|reflog|shortlog|ls-\S+|rev-\S+|cat-file|merge-base|check-ignore|(?:stash|worktree) list)|go (?:doc|list|env|version)|pip3? (?:list|show))(?: |$)|^\S+ --(?:version|help)$",
    ),
    (
        Checker,
        r"^(?:pytest|unittest|mypy|pyright|flake8|pylint|ruff check|py_compile|jest|vitest|mocha|tsc|eslint|biome (?:check|lint|ci)|rspec|phpunit|ctest|golangci-lint run|shellcheck|curl|kill|pkill)(?: |$)",
    ),
    (
        Checker,
        r"^(?:go|cargo|dotnet|swift|mix|deno|mvn|gradle|\./gradlew|make|just|(?:npm|pnpm|yarn|bun|mise)(?: --?\S+)*(?: run)?) (?:test|tests|nextest|check|build|compile|vet|clippy|lint|type-?check)(?:[: ]|$)",
    ),
    (
        Checker,
        r"^git(?: -C \S+)* (?:add|commit|push|fetch|tag)(?: |$)|^gh (?:api|auth|issue|run|pr (?:view|list|create|edit|comment|checks|diff|status))(?: |$)",
    ),
    (
        Failure,
        r"(?m)^\s*(?:(?-i:(?:--- )?FAIL(?:ED)?\b)|\(fail\)|Traceback \(most|panic:|npm ERR|fatal: |error(?:\[\w+\])?: )|(?:^|[ (])[1-9]\d* (?:failed|failing|failures?)(?:[,;.]| in | \||\)| \(|$)",
    ),
    (
        Calendar,
        r"^(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?|(?:jan|febr?)(?:uary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|(?:sept?|nov|dec)(?:ember)?|oct(?:ober)?|[ap]m)$",
    ),
    (
        Retraction,
        r"never ?mind|(?:scratch|forget|cancel|ignore|disregard|undo|skip)(?: about)? (?:that|it|what|my)\b|changed? (?:of plan|my mind)|second thought|take (?:that|it) back|actually\W+(?:no|don|do not|leave|keep)|don(?:'|’)t do (?:that|it)",
    ),
    (
        Negation,
        r"\b(?:don(?:'|’)?t|do not|never|no longer|not any ?more|stop|cancel|instead|actually|after all|hold off|correction|nicht|keine?|pas|não)\b|Не | не |不要|别|取消|ないで|やめ|지 마|취소",
    ),
    (Complaint, r"^(?:error\b|\w+(?:Error|Exception)\b|(?-i:E) {2,})|^\S+\.\w+[:(]\d+"),
    (
        Verdict,
        r"\b\d+ (?:passed|failed|passing|failing|errors?|issues?|problems?)\b|^(?-i:ok|OK|PASS|FAIL|FAILED)\b|^test result:|^Ran \d+ tests|^\[\S+ (?:\(root-commit\) )?[0-9a-f]{7,}\]|^Finished\b|^All checks passed",
    ),
    (
        Definition,
        r"(?m)^[+\t ]*(?-i:(?:(?:export|pub(?:\(\w+\))?|async|default|static|public|private) )*(?:def|class|fn|func(?: \([^)\n]*\))?|function|struct|enum|trait|interface|type) +([A-Za-z_]\w*) *[({<:=\[s]|(?:it|test)\(['\x22]([^'\x22\n]{1,80}))",
    ),
];

static PATTERNS: LazyLock<HashMap<Sign, Regex>> = LazyLock::new(|| {
    let mut rows = HashMap::<Sign, Vec<String>>::default();
    for &(sign, pattern) in AGENTS.iter().flat_map(|(_, rows)| *rows) {
        rows.entry(sign).or_default().push(format!("(?:{pattern})"));
    }
    let compile = |rows: Vec<String>| {
        let pattern =
            RegexBuilder::new(&rows.join("|")).case_insensitive(true).unicode(false).build();
        pattern.expect("the tests compile every row")
    };
    rows.into_iter().map(|(sign, rows)| (sign, compile(rows))).collect()
});

impl Sign {
    pub(super) fn is_in(self, text: &str) -> bool {
        PATTERNS[&self].is_match(text.as_bytes())
    }

    pub(super) fn find(self, text: &str) -> Option<Range<usize>> {
        self.find_all(text).next()
    }

    pub(super) fn find_all(self, text: &str) -> impl Iterator<Item = Range<usize>> {
        PATTERNS[&self].find_iter(text.as_bytes()).map(|it| it.range())
    }

    /// For each match, what the row's first group holds.
    pub(super) fn groups(self, text: &str) -> impl Iterator<Item = &str> {
        let matches = PATTERNS[&self].captures_iter(text.as_bytes());
        matches.filter_map(|groups| text.get(groups.iter().skip(1).flatten().next()?.range()))
    }
}
