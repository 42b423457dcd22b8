//! `trimtab enable` and `trimtab disable`, in a home of their own and with a stand-in for systemd.
#![cfg(target_os = "linux")]

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};

use trimtab_sim::proxy::command_without_upstream;

use crate::support::*;

const CLAUDE: &str = "my home/.claude/settings.json";
const CODEX: &str = "my home/.codex/config.toml";
const OPENCODE: &str = "my home/.config/opencode/opencode.jsonc";
const SETTINGS: &str = "my home/.config/trimtab/config.toml";

struct Home {
    folder: Folder,
    /// A loopback address that no other test has, so that its ports stay free between starts.
    host: String,
    /// The servers of Claude Code, Codex and opencode.
    servers: [Mock; 3],
}

impl Home {
    fn new() -> Self {
        static COUNT: AtomicU8 = AtomicU8::new(2);
        let [.., high, low] = std::process::id().to_be_bytes();
        let host = format!("127.{high}.{low}.{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let home =
            Self { folder: Folder::new(), host, servers: [(); 3].map(|()| Mock::accepting()) };
        let [claude, codex, opencode] = home.servers.each_ref().map(Mock::url);
        home.folder.write(CLAUDE, format!(
            "\u{feff}{{\r\n\t\"theme\": \"dark\",\r\n\t\"env\": {{\r\n\t\t\"ANTHROPIC_BASE_URL\": \"{claude}/gate\",\r\n\t\t\"ANTHROPIC_AUTH_TOKEN\": \"own\"\r\n\t}}\r\n}}"
        ));
        home.folder.write(CODEX, format!(
            "# dark\nmodel_provider = 'team'\n\n[model_providers.team]\n  base_url = \"{codex}/v2\" # ours\n  experimental_bearer_token = 'own'\n"
        ));
        home.folder.write(OPENCODE, format!(
            "{{\n    // dark\n    \"model\": \"team/m\",\n    \"provider\": {{\"team\": {{\"options\": {{\"baseURL\": \"{opencode}/v1\", \"apiKey\": \"own\"}}}}}},\n}}\n"
        ));
        fs::create_dir(home.folder.path("bin")).unwrap();
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/systemctl.sh");
        symlink(script, home.folder.path("bin/systemctl")).unwrap();
        home
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(command_without_upstream().get_program());
        command.env_clear().args(arguments).current_dir(self.folder.path(""));
        command.env("HOME", self.folder.path("my home"));
        command.env("PATH", format!("{}:/usr/bin:/bin", self.folder.path("bin")));
        command
    }

    fn enabling(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(&["enable", "--max-prompt-tokens", "2k"]);
        let [listen, admin] = [18484, 18485].map(|port| format!("{}:{port}", self.host));
        command.args(["--listen", &listen, "--admin-listen", &admin]).args(arguments);
        command
    }

    async fn enable(&self, arguments: &[&str]) -> String {
        succeeds(self.enabling(arguments)).await
    }

    /// Every file and folder, but for the state that the service has learned.
    fn contents(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let (mut left, mut found) =
            (vec![PathBuf::from(self.folder.path("my home"))], BTreeMap::new());
        while let Some(path) = left.pop() {
            left.extend(fs::read_dir(&path).into_iter().flatten().map(|it| it.unwrap().path()));
            if !path.iter().any(|it| it == ".local") || path.ends_with("enabled.json") {
                found.insert(path.clone(), fs::read(path).unwrap_or_default());
            }
        }
        found
    }

    /// The URL of the service that an agent's file holds.
    fn url_in(&self, name: &str) -> String {
        let text = self.folder.read(name);
        text.split('"').find(|it| it.contains("/trimtab/")).expect(&text).to_owned()
    }

    fn kill(&self) {
        if let Ok(pid) = fs::read_to_string(self.folder.path("pid")) {
            Command::new("sh").args(["-c", &format!("kill -9 {pid}")]).status().unwrap();
            fs::remove_file(self.folder.path("pid")).unwrap();
        }
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        self.kill();
    }
}

async fn succeeds(command: Command) -> String {
    let (code, out, error) = finish(command).await;
    assert_eq!(code, Some(0), "{out}{error}");
    out + &error
}

async fn post(base: &str, key: &str) -> Answer {
    let (url, key) = (format!("{base}/chat/completions"), format!("Bearer {key}"));
    let headers = [("authorization", key.as_str())];
    soon(Client::default().post(&url, &headers, turns(40).to_string())).await.unwrap()
}

#[tokio::test]
async fn each_agent_keeps_its_server_and_key_and_gets_its_bytes_back() {
    let home = Home::new();
    let before = home.contents();
    let said = home.enable(&["--dry-run", "claude", "codex", "opencode"]).await;
    assert!(
        said.contains("set model_providers.team.base_url") && home.contents() == before,
        "{said}"
    );

    home.enable(&["claude", "codex", "opencode"]).await;
    let paths = [(CLAUDE, "/gate"), (CODEX, "/v2"), (OPENCODE, "/v1")];
    for ((file, path), server) in paths.into_iter().zip(&home.servers) {
        assert_eq!(post(&home.url_in(file), "own").await.status, 200);
        let received = server.last();
        assert_eq!(received.path(), format!("{path}/chat/completions"));
        assert_eq!(received.header("authorization"), Some("Bearer own"));
        assert!(received.body.len() < turns(40).to_string().len() / 2);
    }
    let (enabled, pid) = (home.contents(), home.folder.read("pid"));
    assert!(home.enable(&["claude", "codex", "opencode"]).await.contains("nothing to change"));
    assert!(home.contents() == enabled && home.folder.read("pid") == pid);

    succeeds(home.command(&["disable"])).await;
    assert_eq!(home.contents(), before);
    assert!(TcpStream::connect(format!("{}:18484", home.host)).await.is_err());
    let state = fs::read_dir(home.folder.path("my home/.local/state/trimtab")).unwrap();
    assert!(state.count() > 0);
}

#[tokio::test]
async fn doctor_finds_a_dead_service_and_disable_keeps_later_edits() {
    let home = Home::new();
    let files = [CLAUDE, CODEX, OPENCODE];
    let before = files.map(|it| home.folder.read(it));
    home.enable(&["claude", "codex", "opencode"]).await;
    home.kill();
    let doctor = || finish(home.command(&["doctor", "--upstream", &home.servers[0].url()]));
    eventually(async || doctor().await.0 == Some(1)).await;
    let said = doctor().await.1;
    assert!(
        said.contains("error: codex points at it") && said.contains("`trimtab enable`"),
        "{said}"
    );
    succeeds(home.command(&["enable"])).await;
    assert_eq!(doctor().await.0, Some(0));

    home.kill();
    for file in files {
        home.folder.write(file, home.folder.read(file).replace("dark", "light"));
    }
    succeeds(home.command(&["disable", "codex"])).await;
    assert!(
        !home.folder.read(CODEX).contains("trimtab")
            && home.folder.read(CLAUDE).contains("trimtab")
    );
    succeeds(home.command(&["disable"])).await;
    assert_eq!(files.map(|it| home.folder.read(it)), before.map(|it| it.replace("dark", "light")));
}

#[tokio::test]
async fn an_upstream_gets_only_the_key_that_was_meant_for_it() {
    let (home, upstream) = (Home::new(), Mock::accepting());
    home.enable(&["claude"]).await;
    let old = home.url_in(CLAUDE);
    let (code, _, said) = finish(home.enabling(&["--upstream", &upstream.url(), "codex"])).await;
    assert!(code == Some(2) && said.contains("would move claude too"), "{said}");
    home.enable(&["--upstream", &upstream.url()]).await;
    assert_eq!(post(&old, "own").await.status, 400);
    let base = format!("{}/v1", home.url_in(CLAUDE));
    post(&base, "own").await;
    assert_eq!(upstream.last().header("authorization"), None);

    let mut holding = home.enabling(&["--api-key-env", "KEY"]);
    holding.env("KEY", "held");
    succeeds(holding).await;
    post(&base, "own").await;
    assert_eq!(upstream.last().header("authorization"), Some("Bearer held"));

    let other = &home.servers[1];
    finish(home.command(&["doctor", "--upstream", &other.url()])).await;
    home.enable(&["--upstream", &other.url()]).await;
    post(&base, "own").await;
    assert!(other.take().iter().all(|it| it.header("authorization").is_none()));
    assert!(home.servers[0].take().is_empty());
}

#[tokio::test]
async fn a_failure_leaves_nothing_behind() {
    let home = Home::new();
    let before = home.contents();
    for (step, expected) in
        [("status", "no service manager"), ("enable", "cannot install"), ("start", "cannot start")]
    {
        let marker = home.folder.write(&format!("refuse-{step}"), "");
        let (code, _, said) = finish(home.enabling(&["claude", "codex"])).await;
        assert!(code == Some(2) && said.contains(expected), "{said}");
        assert_eq!(home.contents(), before);
        fs::remove_file(marker).unwrap();
    }
    let _taken = TcpListener::bind(format!("{}:18484", home.host)).await.unwrap();
    assert!(finish(home.enabling(&["claude"])).await.2.contains("cannot listen on"));
    assert_eq!(home.contents(), before);

    home.folder.write("my home/.config/systemd/user/trimtab.service", "# mine");
    let before = home.contents();
    assert!(finish(home.enabling(&[])).await.2.contains("has no record of it"));
    let (code, _, said) = finish(home.command(&["disable"])).await;
    assert!(code == Some(2) && said.contains("XDG_STATE_HOME"), "{said}");
    assert_eq!(home.contents(), before);
}

#[tokio::test]
async fn run_goes_past_the_service_and_reads_the_saved_settings() {
    let home = Home::new();
    home.folder.write(SETTINGS, "# mine\nMax-Prompt-Tokens = 9000\n");
    home.enable(&["claude", "codex", "opencode"]).await;
    for (name, server) in ["claude", "codex", "opencode"].into_iter().zip(&home.servers) {
        symlink("/bin/true", home.folder.path(&format!("bin/{name}"))).unwrap();
        let said = succeeds(home.command(&["run", "--", name])).await;
        assert!(said.contains(&format!("requests go to {}", server.url())), "{said}");
        assert!(said.contains("the cap is 2000"), "{said}");
    }
    let mut inside = home.command(&["run", "--", "true"]);
    inside.env("ANTHROPIC_BASE_URL", home.url_in(CLAUDE));
    let said = succeeds(inside).await;
    assert!(said.contains(&format!("leads to {}/gate", home.servers[0].url())), "{said}");
    succeeds(home.command(&["disable"])).await;
    assert_eq!(home.folder.read(SETTINGS), "# mine\nMax-Prompt-Tokens = 9000\n");
}

#[tokio::test]
async fn a_key_that_an_agents_route_would_hold_keeps_the_service_on_loopback() {
    let home = Home::new();
    let upstream = home.servers[1].url();
    for (listen, is_refused) in [("0.0.0.0:18484", true), ("127.0.0.1:18484", false)] {
        let flags = ["enable", "--dry-run", "--listen", listen, "--upstream", &upstream, "claude"];
        let mut command = home.command(&flags);
        command.env("ANTHROPIC_API_KEY", "given");
        let (code, out, error) = finish(command).await;
        let got = (code != Some(0), error.contains("could spend it"));
        assert_eq!(got, (is_refused, is_refused), "{out}{error}");
    }
}
