# shellcheck shell=bash
# For scripts/test: finds or installs the tools that tests need. Each provide_TOOL names its tool in
# the environment if it can. If it cannot, the tests that need the tool are skipped, and say so.

readonly gh_version=2.102.0
readonly gitea_version=1.25.5
readonly node_version=22
readonly postgres_version=17
readonly tools=$PWD/target/test-tools
readonly venv=$tools/venv

has() {
    command -v "$1" >/dev/null
}

# Prints why `cargo $1` cannot run, if it cannot.
without_component() {
    cargo "$1" --version &>/dev/null || echo "it is not installed; run: rustup component add $2"
}

# Fills the virtual environment, or prints why it cannot.
install_python_tools() {
    local python=${PYTHON:-python3} wanted
    # A virtual environment stops working when it is moved, so its place is part of the stamp.
    wanted=$(echo "$venv" && cat scripts/requirements.txt)
    if [[ -x $venv/bin/python && -f $venv/stamp && $(<"$venv/stamp") == "$wanted" ]]; then
        return
    fi
    echo "Installing scripts/requirements.txt into $venv" >&2
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
        echo "$python is missing or older than 3.11; name another in PYTHON"
    elif ! "$python" -m venv --clear "$venv" >&2; then
        echo "$python cannot make a virtual environment; on Debian, install python3-venv"
    elif ! "$venv/bin/python" -m pip install --quiet -r scripts/requirements.txt >&2; then
        echo "pip could not install scripts/requirements.txt"
    else
        echo "$wanted" >"$venv/stamp"
    fi
}

# install_from_conda PREFIX PACKAGE=VERSION
install_from_conda() {
    [[ ! -f $1/stamp ]] || return 0
    has micromamba || return
    echo "Installing $2 into $1"
    rm -rf "$1"
    (umask 022 && micromamba create --quiet --yes --prefix "$1" --channel conda-forge "$2") &&
        touch "$1/stamp"
}

# Installs scripts/$1 as $tools/$1, if it can. The lock file pins all of it, and names no registry.
install_from_npm() {
    local prefix=$tools/$1
    has npm || return
    if ! cmp -s "scripts/$1/package-lock.json" "$prefix/stamp"; then
        echo "Installing scripts/$1 into $prefix"
        rm -rf "$prefix"
        cp -R "scripts/$1" "$prefix"
        npm install --ignore-scripts --no-audit --no-fund --prefix "$prefix" || return
        cp "scripts/$1/package-lock.json" "$prefix/stamp"
    fi
}

# Only root can, on Debian.
install_from_debian() {
    if (($# == 0 || EUID != 0)) || ! has apt-get; then
        return
    fi
    echo "Installing Debian's $*"
    apt-get update -qq || true
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" || true
}

provide_gitea() {
    local prefix=$tools/gitea-$gitea_version
    if [[ -z ${GITEA:-} ]] && install_from_conda "$prefix" "gitea=$gitea_version"; then
        export GITEA=$prefix/bin/gitea
    fi
}

provide_prism() {
    if [[ -z ${PRISM:-} ]] && install_from_npm prism; then
        export PRISM=$tools/prism/node_modules/.bin/prism
    fi
}

provide_oauth() {
    if [[ -z ${OAUTH_SERVERS:-} ]] && install_from_npm oauth; then
        export OAUTH_SERVERS=$tools/oauth
    fi
}

# A GraphQL server, and GitHub's published schema.
provide_graphql() {
    if [[ -z ${GRAPHQL_TOOLS:-} ]] && install_from_npm graphql; then
        export GRAPHQL_TOOLS=$tools/graphql
    fi
}

provide_gh() {
    local prefix=$tools/gh-$gh_version
    if [[ -z ${GH:-} ]] && install_from_conda "$prefix" "gh=$gh_version"; then
        export GH=$prefix/bin/gh
    fi
}

# The conformance runner needs a newer Node than Debian has.
provide_mcp() {
    local node=$tools/node-$node_version
    [[ -z ${MCP_TOOLS:-} ]] || return 0
    if install_from_conda "$node" "nodejs=$node_version" && install_from_npm mcp; then
        ln -sfn "$node" "$tools/mcp/node"
        export MCP_TOOLS=$tools/mcp
    fi
}

# Claude Code, Codex and Gemini CLI. Installing them runs none of their code.
provide_agents() {
    if [[ -z ${AGENTS:-} ]] && install_from_npm agents; then
        export AGENTS=$tools/agents
    fi
}

# For the tests that make a network of their own.
provide_network() {
    has ip || [[ -x /usr/sbin/ip ]] || install_from_debian iproute2
}

# ESLint, TypeScript and axe-core.
provide_console() {
    if install_from_npm console; then
        export CONSOLE_TOOLS=$tools/console AXE=$tools/console/node_modules/axe-core/axe.min.js
    fi
}

provide_chromium() {
    [[ -n ${CHROMIUM:-} ]] || has chromium || has chromium-browser || install_from_debian chromium
}

# A sandbox sees only the system's own programs, whatever else is on the PATH.
provide_sandbox() {
    local missing=()
    has bwrap || missing+=(bubblewrap)
    [[ -x /usr/bin/curl ]] || missing+=(curl)
    [[ -x /usr/bin/python3 ]] || missing+=(python3)
    install_from_debian "${missing[@]}"
}

# provide_postgres SCRATCH: SCRATCH is a temporary folder that any user can enter.
provide_postgres() {
    local found prefix=$tools/postgresql-$postgres_version
    found=$(command -v pg_ctl || printf '%s\n' /usr/lib/postgresql/*/bin/pg_ctl | sort -V | tail -1)
    # Root's server runs as `nobody`, who may be unable to enter the checkout.
    ((EUID != 0)) || prefix=$1/postgresql
    if [[ -n ${PG_BIN:-} ]]; then
        export EFFECTGATE_TEST_PG_BIN=$PG_BIN
    elif [[ -x $found ]]; then
        found=$(realpath "$found")
        export EFFECTGATE_TEST_PG_BIN=${found%/*}
    elif install_from_conda "$prefix" "postgresql=$postgres_version"; then
        export EFFECTGATE_TEST_PG_BIN=$prefix/bin
    fi
}
