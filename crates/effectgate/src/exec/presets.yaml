# What `effectgate exec` knows of other programs.

# In a writable folder, these name commands that run later, outside. Git's own files are found apart from this list.
# Each has the contents of its placeholder, or nothing for an empty folder.
protected:
  .claude:
  .codex:
  .cursor:
  .effectgate:
  .gemini:
  .mcp.json: '{"mcpServers": {}}'
  .vscode:
  effectgate.yaml:

# Many programs do not start without a key. If a source is at one of these hosts, its variables get a placeholder.
placeholders:
  api.github.com: [GH_TOKEN, GITHUB_TOKEN]
  api.openai.com: [OPENAI_API_KEY]
  api.stripe.com: [STRIPE_API_KEY, STRIPE_SECRET_KEY]
  slack.com: [SLACK_BOT_TOKEN]

# Each client, by the name of its program. Paths are in the home folder.
#
#   routes     The URLs of its model and login. Their hosts are passed. On a source's host, only these paths are.
#   base_urls  Variables that name another server for the model, each with the paths that the client uses there.
#   refused    The hosts of its telemetry and updates.
#   inherit    The variables of its own login.
#   env        Variables that it is given.
#   moved_by   The variable that names another place for its folder, and that folder.
#   login      Files that it shares with the same client outside, since it renews the tokens in them.
#   read       Files and folders that it can read.
#   history    Folders that are kept from one `exec` to the next in the same project, apart from those outside.
#   settings   Files of which it gets a copy, with the keys in `drop` removed, only the members in `keep` left, and `merge` added.
#              Other MCP servers and variables go because they hold credentials. {folder} is the project, and {gate} the gate's URL.
#
# The gate's server is not named `effectgate`, since a project's own entry of that name would replace it.
clients:
  claude:
    routes:
      - https://api.anthropic.com/v1/messages
      - https://api.anthropic.com/api
      - https://platform.claude.com/v1/oauth
    base_urls:
      ANTHROPIC_BASE_URL: [/v1/messages]
    refused: ["*.datadoghq.com", browser-intake-us5-datadoghq.com, downloads.claude.ai, mcp-proxy.anthropic.com]
    inherit: [ANTHROPIC_API_KEY, ANTHROPIC_AUTH_TOKEN, ANTHROPIC_CUSTOM_HEADERS, ANTHROPIC_MODEL, CLAUDE_CODE_OAUTH_TOKEN]
    env:
      CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
      CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"
      ENABLE_CLAUDEAI_MCP_SERVERS: "false"    # hosted connectors act outside the gate
    moved_by: [CLAUDE_CONFIG_DIR, .claude]
    login: [.claude/.credentials.json]
    read: [.claude/CLAUDE.md, .claude/agents, .claude/commands, .claude/keybindings.json, .claude/rules, .claude/skills]
    history: [.claude/projects, .claude/plans]
    settings:
      .claude.json:
        drop: [mcpServers, projects]
        merge:
          mcpServers: {gate: {type: http, url: "{gate}/mcp"}}
          projects: {"{folder}": {hasTrustDialogAccepted: true}}
      .claude/settings.json:
        keep: {env: ["ANTHROPIC_*", "CLAUDE_*", "BASH_*", "DISABLE_*", "MAX_*", "MCP_*_TIMEOUT", MCP_TIMEOUT]}
        merge:
          permissions: {allow: [mcp__gate]}
          sandbox: {enabled: false}

  codex:
    routes:
      - https://api.openai.com/v1/responses
      - https://auth.openai.com/oauth
      - https://chatgpt.com/backend-api
    refused: [ab.chatgpt.com, raw.githubusercontent.com]    # it asks the second for a tip at every start
    inherit: [CODEX_ACCESS_TOKEN, CODEX_API_KEY]
    moved_by: [CODEX_HOME, .codex]
    login: [.codex/auth.json]
    read: [.codex/AGENTS.md, .codex/AGENTS.override.md, .codex/prompts]
    history: [.codex/sessions]
    settings:
      .codex/config.toml:
        drop: [mcp_servers, projects, shell_environment_policy]
        merge:
          sandbox_mode: danger-full-access    # `exec` is its sandbox, and its own would keep its shell from the gate
          check_for_update_on_startup: false
          analytics: {enabled: false}
          feedback: {enabled: false}
          features: {plugins: false, apps: false, daemon_auto_start: false}
          projects: {"{folder}": {trust_level: trusted}}
          mcp_servers:
            gate: {url: "{gate}/mcp", default_tools_approval_mode: approve, required: true}

  gemini:
    routes:
      - https://generativelanguage.googleapis.com/v1beta/models
      - https://cloudcode-pa.googleapis.com/v1internal
      - https://oauth2.googleapis.com/token
      - https://oauth2.googleapis.com/tokeninfo
    base_urls:
      GOOGLE_GEMINI_BASE_URL: [/v1beta/models]
    refused: [play.googleapis.com, www.googleapis.com]
    inherit: [GEMINI_API_KEY, GEMINI_MODEL, GOOGLE_API_KEY, GOOGLE_CLOUD_PROJECT]
    env:
      GEMINI_CLI_TRUST_WORKSPACE: "true"
    login: [.gemini/oauth_creds.json, .gemini/google_accounts.json]
    read: [.gemini/GEMINI.md, .gemini/agents, .gemini/commands, .gemini/gemini-credentials.json, .gemini/skills]
    history: [.gemini/tmp]
    settings:
      .gemini/settings.json:
        drop: [mcp, mcpServers]
        merge:
          general: {enableAutoUpdate: false, enableAutoUpdateNotification: false}
          privacy: {usageStatisticsEnabled: false}
          telemetry: {enabled: false}
          tools: {sandbox: false}
          mcpServers: {gate: {httpUrl: "{gate}/mcp", trust: true}}
