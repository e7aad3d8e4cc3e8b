"""The pinned agent programs, and the settings that point each one at the mock model."""

import json
import os
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
# EYRIE_TEST_AGENTS=latest tries what `tools/install-agents --latest` installed in place of the pins.
INSTALLED = CHECKOUT / ".agents" / os.environ.get("EYRIE_TEST_AGENTS", "")
AGENTS_BIN = INSTALLED / "node_modules/.bin"
ADAPTER_BIN = INSTALLED / "codex-acp/node_modules/.bin"
OLDEST_BIN = CHECKOUT / ".agents/oldest/node_modules/.bin"
ACP_SCHEMA = INSTALLED / "node_modules/@agentclientprotocol/sdk/schema/v1/schema.json"
CLAUDE_SDK = INSTALLED / "claude-sdk/node_modules/@anthropic-ai/claude-agent-sdk"
AGENTS = {
    "claude-code": "claude",
    "codex": "codex",
    "gemini": "gemini",
    "opencode": "opencode",
    "qwen": "qwen",
}
OLDEST_AGENTS = ("claude-code", "codex", "opencode")  # The others are pinned at their minimum.
PROGRAMS = AGENTS | {"acpx": "acpx", "codex-acp": "codex-acp", "node": "node"}
DUMMY_KEY = "mock-key"


def agent_variables(url):
    return {
        "ANTHROPIC_API_KEY": DUMMY_KEY,
        "ANTHROPIC_BASE_URL": url,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
        "MOCK_API_KEY": DUMMY_KEY,
        "GEMINI_API_KEY": DUMMY_KEY,
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
        "GOOGLE_GEMINI_BASE_URL": url,
        "OPENAI_API_KEY": DUMMY_KEY,
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_MODEL": "mock",
        "OPENCODE_DISABLE_AUTOUPDATE": "1",
        "OPENCODE_DISABLE_CLAUDE_CODE": "1",
        "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
        "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
        "OPENCODE_PURE": "1",
        "NODE_COMPILE_CACHE": str(CHECKOUT / ".pytest_cache/node"),  # It shortens an agent's start.
        "npm_config_offline": "true",
    }


def write_agent_settings(home, url):
    files = {
        ".codex/config.toml": _codex(url),
        ".config/opencode/opencode.json": json.dumps(_opencode(url)),
        # OpenCode would try at each start to install this package, which only plugins need.
        ".config/opencode/package-lock.json": json.dumps(
            {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
        ),
        ".config/opencode/node_modules/.keep": "",
        ".gemini/settings.json": json.dumps(_gemini()),
        ".qwen/settings.json": json.dumps(_qwen()),
    }
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)


def _codex(url):
    return f"""\
model_provider = "mock"
check_for_update_on_startup = false
analytics.enabled = false
features = {{ plugins = false, apps = false }}

[model_providers.mock]
name = "mock"
base_url = "{url}/v1"
wire_api = "responses"
env_key = "MOCK_API_KEY"
request_max_retries = 0
stream_max_retries = 2
"""


def _opencode(url):
    model = {
        "limit": {"context": 100_000, "output": 4000},
        "modalities": {"input": ["text", "image"], "output": ["text"]},
    }
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": DUMMY_KEY},
        "models": {"mock": model, "mock-2": model},
    }
    return {
        "autoupdate": False,
        "share": "disabled",
        "model": "mock/mock",
        "enabled_providers": ["mock"],
        "provider": {"mock": provider},
    }


def _gemini():
    return {
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "model": {"name": "gemini-2.5-flash"},  # The default asks a model which model to ask.
    }


def _qwen():
    return _gemini() | {
        "security": {"auth": {"selectedType": "openai"}},
        "model": {"name": "mock", "generationConfig": {"modalities": {"image": True}}},
        "memory": {"enableManagedAutoMemory": False, "enableManagedAutoDream": False},
        "ui": {"enableFollowupSuggestions": False},
    }
