# How each MCP client is told to start the gate, and to use its tools without asking: the gate does the asking.
#
# command    What starts the client, if it is an agent for the terminal
# paste      Where the snippet goes
# format     `json`, the default, or `toml`
# servers    The key under which the client lists its servers
# server     What the gate's entry has besides its command
# beside     What the snippet has besides the servers
# variable   How a value in `env` passes on the client's own variable NAME
# variables  In place of `variable`: the entry's key that lists such variables

claude:
  command: claude
  paste: Put its `mcpServers` into .mcp.json, and its other two keys into .claude/settings.local.json.
  servers: mcpServers
  beside:
    enabledMcpjsonServers: [effectgate]
    permissions: {allow: [mcp__effectgate]}
  variable: "${NAME}"

codex:
  command: codex
  paste: Add it to ~/.codex/config.toml.
  format: toml
  servers: mcp_servers
  # Unless a server is required, Codex begins its first turn without waiting for that server's tools.
  server: {default_tools_approval_mode: approve, required: true, startup_timeout_sec: 60, tool_timeout_sec: 300}
  variables: env_vars

gemini:
  command: gemini
  paste: Add it to ~/.gemini/settings.json, or to .gemini/settings.json in a folder that you trust.
  servers: mcpServers
  server: {trust: true}
  variable: "${NAME}"

claude-desktop:
  paste: Add it to claude_desktop_config.json, and restart Claude.
  servers: mcpServers

cursor:
  paste: Add it to .cursor/mcp.json or ~/.cursor/mcp.json.
  servers: mcpServers
  variable: "${env:NAME}"

vscode:
  paste: Add it to .vscode/mcp.json.
  servers: servers
  server: {type: stdio}
  variable: "${env:NAME}"
