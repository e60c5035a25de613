name: Gitea
recognise:
  title: Gitea
  operation: POST /repos/migrate

auth:
  why: An access token. The description mentions its prefix only in prose.
  set: {header: Authorization, prefix: "token ", secret: SECRET}

source:
  - why: Renamed repositories and users, and artifacts, are reached by a redirect.
    set: {follow_redirects: true}

tools:
  - why: The header that a webhook authenticates with.
    for: ["* /admin/hooks*", "* /orgs/{org}/hooks*", "* /repos/{owner}/{repo}/hooks*", "* /user/hooks*"]
    set: {response: {suppress: [$..authorization_header]}}

  - why: An OAuth application's secret.
    for: ["* /user/applications/oauth2*"]
    set: {response: {suppress: [$..client_secret]}}

  - why: POSTs that only render or fetch, and save nothing.
    for: [renderMarkdown, renderMarkdownRaw, renderMarkup, repoGetFileContentsPost]
    set: {effect: read}

  - why: |
      Whoever can register a runner is handed jobs, and the secrets that they use.
      Even the GETs make a token if there is none.
    for: ["* */runners/registration-token"]
    set: {effect: write, response: {suppress: [$.token]}}

  - why: An access token comes in a field named `sha1`, which elsewhere is a checksum.
    for: [userCreateToken, userGetTokens]
    set: {response: {suppress: [$..sha1]}}
