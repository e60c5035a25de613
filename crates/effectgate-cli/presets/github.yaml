name: GitHub
recognise:
  title: GitHub
  operation: GET /repos/{owner}/{repo}/pulls

auth:
  why: A personal access token, or an app's installation token. The description names no scheme.
  set: {bearer: SECRET}

credential_origins:
  why: Release assets are uploaded to another host, which needs the token too.
  set: ["https://uploads.github.com"]

source:
  - why: Renamed repositories, archives, logs and artifacts are reached by a redirect.
    set: {follow_redirects: true}

companions:
  - suffix: git
    purpose: "`git clone` and `git push`"
    why: Clones and pushes, with the same token.
    endings: [[//api.github.com, //github.com], [/api/v3, ""]]
    set: {git: URL, auth: {basic: {username: x-access-token, password: SECRET}}}

  - suffix: gql
    purpose: the GraphQL API, which `gh` uses
    why: The GraphQL API, which `gh` uses. The gate asks for its schema when it is first needed.
    endings: [[/api/v3, /api/graphql], ["", /graphql]]
    set: {graphql: introspect, url: URL, auth: {bearer: SECRET}}
    tools:
      - why: |
          A repository's clone token, an identity provider's recovery codes and the signed URLs of logs and archives get round the gate.
          When a mutation times out, GitHub leaves `data` out as if it had never begun.
        for: ["*"]
        set:
          response: {suppress: [$..tempCloneToken, $..recoveryCodes, $..migrationLogUrl, $..tarballUrl, $..zipballUrl]}
          unknown_when: result.body.errors.exists(e, e.message.startsWith('Something went wrong'))
      - why: These can force or delete a ref, which rules about pushes do not see.
        for: ["Mutation.updateRef*"]
        set: {level: high}

tools:
  - why: Many replies embed a repository, and with it a token that can clone it.
    for: ["*"]
    set: {response: {suppress: [$..temp_clone_token]}}

  - why: Where anything is suppressed, a reply that is not JSON is withheld. These give files or text.
    for:
      - "*/download-*"
      - code-scanning/get-codeql-database
      - dependency-graph/fetch-sbom-report
      - meta/get-octocat
      - meta/get-zen
      - migrations/get-archive-for-authenticated-user
      - repos/compare-commits-with-basehead
      - repos/get-commit
      - repos/get-content
      - repos/get-release-asset
    set: {response: {suppress: []}}

  - why: In a private repository, a file's `download_url` has a token that fetches it around the gate.
    for: ["* /repos/{owner}/{repo}/contents/*", "GET /repos/{owner}/{repo}/readme*"]
    set: {response: {patterns: ['\?token=[A-Z0-9]{29,}']}}

  - why: A GET that starts a job.
    for: [dependency-graph/generate-sbom-report]
    set: {effect: write}

  - why: POSTs that only render, and answer in HTML.
    for: [markdown/render, markdown/render-raw]
    set: {effect: read, response: {suppress: []}}

  - why: POSTs that only draft or look up, and save nothing.
    for: [repos/generate-release-notes, orgs/list-attestations-bulk, users/list-attestations-bulk]
    set: {effect: read}

  - why: A POST that only looks a token up, and repeats it in the reply.
    for: [apps/check-token]
    set: {effect: read, response: {suppress: [$.token, $.hashed_token]}}

  - why: Replies that hold a new access token.
    for: [apps/create-installation-access-token, apps/reset-token, apps/scope-token]
    set: {response: {suppress: [$.token, $.hashed_token, $..temp_clone_token]}}

  - why: A new app comes with its private key and its secrets.
    for: [apps/create-from-manifest]
    set: {response: {suppress: [$.pem, $.client_secret, $.webhook_secret]}}

  - why: Whoever can register a runner is handed jobs, and the secrets that they use.
    for:
      - actions/create-registration-token-for-org
      - actions/create-registration-token-for-repo
      - actions/create-remove-token-for-org
      - actions/create-remove-token-for-repo
      - actions/generate-runner-jitconfig-for-org
      - actions/generate-runner-jitconfig-for-repo
    set: {response: {suppress: [$.token, $.encoded_jit_config]}}

  - why: Each download of the runner comes with a bearer token.
    for: [actions/list-runner-applications-for-org, actions/list-runner-applications-for-repo]
    set: {response: {suppress: [$..temp_download_token]}}

  - why: The secret that signs a webhook's deliveries.
    for: ["apps/*webhook*", "orgs/*webhook*", "repos/*webhook*"]
    set: {response: {suppress: [$..secret, $..temp_clone_token]}}

  - why: An alert quotes the leaked secret itself.
    for: ["secret-scanning/*alert*"]
    set: {response: {suppress: [$..secret]}}

  - why: "These set a state, so making one again does no harm, and may be meant: close, reopen, close."
    for:
      - "PATCH /gists/*"
      - "PATCH /notifications/*"
      - "PATCH /orgs/*"
      - "PATCH /repos/*"
      - "PATCH /teams/*"
      - "PATCH /user*"
      - "actions/add-custom-labels-*"
      - "codespaces/start-*"
      - "codespaces/stop-*"
      - "issues/add-*"
      - pulls/request-reviewers
      - "reactions/create-*"
      - "repos/add-*-restrictions"
      - repos/add-status-check-contexts
      - repos/set-admin-branch-protection
    set: {dedupe: in_flight}

  - why: |
      Whoever approves this sees the repository. That the token could see it is also what lets the gate
      take a 404 for a deletion, should the reply be lost.
    for: [repos/delete]
    set: {confirm: {tool: repos/get, arguments: {owner: args.owner, repo: args.repo}}}

  - why: |
      An issue ends in a hidden comment with its call's id. If the reply is lost, it is looked for among
      the issues changed since five minutes before the call, which allows for clocks that differ.
      There is no `absent`: an issue can be edited or deleted, and numbered pages can shift,
      so not finding one proves nothing. A person settles that.
    for: [issues/create]
    set:
      stamp: {append_to: body.body, text: "\n\n<!-- {id} -->"}
      reconcile:
        tool: issues/list-for-repo
        arguments:
          owner: args.owner
          repo: args.repo
          state: "'all'"
          since: timestamp(call.created_at.substring(0, 19) + 'Z') - duration('5m')
          per_page: "100"
        happened: >-
          result.body.exists(i, has(i.body) && i.body != null
          && i.body.trim().endsWith('<!-- ' + call.id + ' -->'))
        result: >-
          result.body.filter(i, has(i.body) && i.body != null
          && i.body.trim().endsWith('<!-- ' + call.id + ' -->'))[0]
        next_page:
          when: has(result.headers.link) && result.headers.link.contains('rel="next"')
          arguments:
            page: >-
              int(result.headers.link.split(',').filter(l, l.contains('rel="next"'))[0]
              .replace('?', '&').replace('>', '&').split('&page=')[1].split('&')[0])
