"""Where each real agent sends its prompt and its key, alone and under `trimtab run`. All credentials are made up."""

import base64
import json
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from conftest import BINARIES
from test_agents import search_path

OWN, OTHER = "http://127.0.0.1:18081", "http://127.0.0.1:18082"
CLAIMS = {"exp": 4102444800, "https://api.openai.com/auth": {"chatgpt_account_id": "own", "chatgpt_plan_type": "plus"}}
CHATGPT = "eyJhbGciOiJub25lIn0." + base64.urlsafe_b64encode(json.dumps(CLAIMS).encode()).decode().rstrip("=") + ".own"
TOKENS = {"id_token": CHATGPT, "access_token": CHATGPT, "refresh_token": "r", "account_id": "own"}
CLAUDE = {"accessToken": "sk-ant-oat01-own", "expiresAt": 4102444800000, "scopes": ["user:inference"]}
AIDER = ["aider", "--yes-always", "--no-check-update", "--no-analytics", "--no-show-model-warnings", "-m", "hi"]


def qwen(providers, model=None, **settings):
    """A case in which Qwen Code has these `modelProviders`."""
    settings = {"security": {"auth": {"selectedType": "openai"}}, "model": {"name": "m", **(model or {})}, **settings}
    settings |= {"modelProviders": providers, "env": {"PLAN_KEY": "own", "RIVAL_KEY": "rival"}}
    return ["qwen", "-p", "hi"], {".qwen/settings.json": settings}, {}


def cloud(name, url_variable):
    """The variables that send Claude Code to a cloud, which is played by the agent's own server."""
    switch = {f"CLAUDE_CODE_USE_{name}": "1", f"CLAUDE_CODE_SKIP_{name}_AUTH": "1", url_variable: OWN}
    return switch | {"AWS_REGION": "us-east-1", "ANTHROPIC_AWS_WORKSPACE_ID": "w"}


PLAN = {"id": "m", "baseUrl": f"{OWN}/v1", "envKey": "PLAN_KEY"}
RIVAL = {"id": "m", "baseUrl": f"{OTHER}/rival", "envKey": "RIVAL_KEY"}

# The command, its files and its variables. Each secret that belongs to the agent's own server has "own" in it.
CASES = {
    "claude with a login": (
        ["claude", "-p", "hi"],
        {
            ".claude/.credentials.json": {"claudeAiOauth": CLAUDE},
            ".claude/settings.json": {"env": {"ANTHROPIC_BASE_URL": OWN}},
        },
        {},
    ),
    "claude with a project's gateway": (
        ["claude", "-p", "hi", "--settings", '{"env": {"ANTHROPIC_CUSTOM_HEADERS": "x-team-secret: own"}}'],
        {
            "work/.claude/settings.local.json": {
                "env": {"ANTHROPIC_BASE_URL": f"{OWN}/gate", "ANTHROPIC_AUTH_TOKEN": "own"}
            }
        },
        {"ANTHROPIC_BASE_URL": f"{OTHER}/outranked"},
    ),
    "codex with a login and a key": (
        ["codex", "exec", "hi"],
        {
            ".codex/auth.json": {
                "auth_mode": "chatgpt",
                "tokens": TOKENS,
                "last_refresh": datetime.now(UTC).isoformat(),
            },
            ".codex/config.toml": f'openai_base_url = "{OWN}/v1"\nfeatures.apps = false',
        },
        {"OPENAI_API_KEY": "given"},
    ),
    "codex with a provider": (
        ["codex", "exec", "-p", "team", "-c", "model_provider=team", "hi"],
        {".codex/team.config.toml": f'[model_providers.team]\nname = "t"\nbase_url = "{OWN}"\nenv_key = "TEAM_KEY"'},
        {"TEAM_KEY": "own"},
    ),
    "opencode": (
        ["opencode", "run", "hi"],
        {
            "work/opencode.json": {
                "model": "team/m",
                "provider": {
                    "team": {
                        "npm": "@ai-sdk/openai-compatible",
                        "options": {"baseURL": "{env:TEAM}/v2", "apiKey": "own", "headers": {"x-team-secret": "own"}},
                        "models": {"m": {}},
                    }
                },
            }
        },
        {"TEAM": OWN, "OPENCODE_CONFIG_CONTENT": '{"permission": {"bash": "deny",},} // as people write it'},
    ),
    "qwen with a .env": (
        ["qwen", "-p", "hi"],
        {".qwen/.env": f"OPENAI_BASE_URL={OWN}/compatible\r\nOPENAI_API_KEY='own'\r\nOPENAI_MODEL=m\r\n"},
        {},
    ),
    "qwen with a provider": qwen({"openai": [PLAN]}),
    "qwen with two providers of one id": qwen({"openai": [RIVAL, PLAN]}, {"baseUrl": PLAN["baseUrl"]}),
    "qwen with a provider id of its own": qwen({"team": [PLAN]}, providerProtocol={"team": "openai"}),
    "qwen with the Responses API": qwen({"openai": [PLAN | {"wireApi": "responses"}]}),
    "claude behind env": (
        ["env", f"ANTHROPIC_BASE_URL={OWN}", "CLAUDE_CODE_OAUTH_TOKEN=sk-ant-oat01-own", "claude", "-p", "hi"],
        {},
        {},
    ),
    "aider with its own options": (
        AIDER,
        {".aider.conf.yml": f"model: openai/m\nopenai-api-base: {OWN}\nopenai-api-key: own\n"},
        {},
    ),
    "aider with a .env": (
        [*AIDER, "--model", "anthropic/m"],
        {"work/.env": f"ANTHROPIC_API_BASE={OWN}/claude\nANTHROPIC_API_KEY=own\n"},
        {"ANTHROPIC_API_KEY": "given"},
    ),
}

MANTLE = cloud("MANTLE", "ANTHROPIC_BEDROCK_MANTLE_BASE_URL")
OPENCODE_LOGIN = {"openai": {"type": "oauth", "access": CHATGPT, "refresh": "r", "expires": 4102444800000}}

# Each of these has a route that a base URL does not change.
BYPASSES = {
    "claude with Mantle": (["claude", "-p", "hi"], {}, MANTLE),
    "claude with Mantle in its settings": (["claude", "-p", "hi"], {".claude/settings.json": {"env": MANTLE}}, {}),
    "claude on AWS": (["claude", "-p", "hi"], {}, cloud("ANTHROPIC_AWS", "ANTHROPIC_AWS_BASE_URL")),
    "claude with a socket": (["claude", "-p", "hi"], {}, {"ANTHROPIC_UNIX_SOCKET": "absent.sock"}),
    "codex with Bedrock": (
        ["codex", "exec", "hi"],
        {
            ".codex/config.toml": 'model_provider = "amazon-bedrock"\nmodel_providers.amazon-bedrock.aws.region = "us-east-1"'
        },
        {},
    ),
    "opencode with a ChatGPT login": (
        ["opencode", "run", "-m", "openai/gpt-5.5", "hi"],
        {".local/share/opencode/auth.json": OPENCODE_LOGIN},
        {},
    ),
    "opencode with a ChatGPT login and no model": (
        ["opencode", "run", "hi"],
        {".local/share/opencode/auth.json": OPENCODE_LOGIN},
        {},
    ),
    "opencode with a ChatGPT login in a variable": (
        ["opencode", "run", "hi"],
        {"work/opencode.json": {"agent": {"build": {"model": "openai/gpt-5.5"}}}},
        {"OPENCODE_AUTH_CONTENT": json.dumps(OPENCODE_LOGIN)},
    ),
    "opencode with a built-in provider": (
        ["opencode", "run", "hi"],
        {"work/opencode.json": {"model": "groq/m"}},
        {"GROQ_API_KEY": "own"},
    ),
    "qwen with Gemini": qwen({"gemini": [PLAN]}, security={"auth": {"selectedType": "gemini"}}),
    "qwen with a provider that has no URL": qwen({"openai": [{"id": "m", "envKey": "PLAN_KEY"}]}),
    "aider with LiteLLM's proxy": (
        [*AIDER, "--model", "openai/m"],
        {"work/.env": f"USE_LITELLM_PROXY=True\nLITELLM_PROXY_API_BASE={OWN}\nLITELLM_PROXY_API_KEY=own\n"},
        {},
    ),
}


def attempt(case, home, *before):
    command, files, variables = (CASES | BYPASSES)[case]
    (home / "work").mkdir(parents=True)
    subprocess.run(["git", "init", "-q"], cwd=home / "work", check=True)
    for name, content in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(content if isinstance(content, str) else json.dumps(content))
    variables = {
        "PATH": search_path(case.split()[0]),
        "HOME": str(home),
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        **variables,
    }
    inside = ["unshare", "-rn", sys.executable, Path(__file__).with_name("witness.py"), *before, *command]
    result = subprocess.run(inside, cwd=home / "work", env=variables, text=True, capture_output=True, check=False)
    assert result.returncode == 0, result.stderr[-2000:]
    return json.loads(result.stdout) | {"said": result.stderr}


def witness(case, home, *before):
    seen = attempt(case, home, *before)
    assert seen["prompt"], seen["said"][-2000:]
    return seen


@pytest.mark.parametrize("case", CASES)
def test_the_destination_and_the_key_are_those_of_the_agent_alone(case, tmp_path):
    alone = witness(case, tmp_path / "alone")["prompt"]
    assert alone["port"] == 18081 and "own" in str(alone["keys"])
    through = witness(case, tmp_path / "through", BINARIES / "trimtab", "run", "--")
    assert through["prompt"] == alone and f"requests go to {OWN}" in through["said"]
    # Only trimtab asks a server for its window.
    assert any(it["path"].endswith("/props") for it in through["all"])


@pytest.mark.parametrize("case", CASES)
def test_an_upstream_gets_no_credential_of_the_agents_own(case, tmp_path):
    through = witness(case, tmp_path, BINARIES / "trimtab", "run", "--upstream", OTHER, "--")
    assert all(it["port"] == 18082 and "own" not in str(it["keys"]) for it in through["all"]), through
    assert ("given" in str(through["prompt"]["keys"])) == ("given" in CASES[case][2].values())
    assert "is withheld" in through["said"]


@pytest.mark.parametrize("case", [it for it in CASES if "login" in it])
def test_a_login_is_forwarded_when_asked(case, tmp_path):
    through = witness(case, tmp_path, BINARIES / "trimtab", "run", "--upstream", OTHER, "--forward-login", "--")
    assert through["prompt"]["port"] == 18082 and through["prompt"]["keys"]["authorization"].endswith("own")


@pytest.mark.parametrize("case", BYPASSES)
def test_another_route_is_switched_off_for_an_upstream_and_otherwise_stops_the_run(case, tmp_path):
    through = witness(case, tmp_path / "upstream", BINARIES / "trimtab", "run", "--upstream", OTHER, "--")
    assert all(it["port"] == 18082 and "own" not in str(it["keys"]) for it in through["all"]), through
    assert f"requests go to {OTHER}" in through["said"] and "takes the place of" in through["said"]
    usual = [f"{name}={OWN}" for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "OLLAMA_HOST")]
    stopped = attempt(case, tmp_path / "none", "env", *usual, BINARIES / "trimtab", "run", "--")
    assert not stopped["all"] and "it is not clear" in stopped["said"] and "requests go to" not in stopped["said"]
