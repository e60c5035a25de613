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

companions:
  - suffix: git
    purpose: "`git clone` and `git push`"
    why: Clones and pushes, with the same token.
    endings: [[/api/v1, ""]]
    set: {git: URL, auth: {basic: {username: token, password: SECRET}}}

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

  - why: "These set a state, so making one again does no harm, and may be meant: close, reopen, close."
    for:
      - "PATCH *"
      - issueAddLabel
      - issueCreateIssueBlocking
      - issueCreateIssueDependencies
      - issueEditIssueDeadline
      - issuePostCommentReaction
      - issuePostIssueReaction
      - linkPackage
      - unlinkPackage
      - pinIssue
      - repoCreatePullReviewRequests
      - repoDismissPullReview
      - repoUnDismissPullReview
    set: {dedupe: in_flight}

  - why: |
      Whoever approves this sees the repository. That the token could see it is also what lets the gate
      take a 404 for a deletion, should the reply be lost.
    for: [repoDelete]
    set: {confirm: {tool: repoGet, arguments: {owner: args.owner, repo: args.repo}}}

  - why: |
      An issue ends in a hidden comment with its call's id. If the reply is lost, it is looked for among
      the issues changed since five minutes before the call, which allows for clocks that differ.
      There is no `absent`: an issue can be edited or deleted, and numbered pages can shift,
      so not finding one proves nothing. A person settles that.
    for: [issueCreateIssue]
    set:
      stamp: {append_to: body.body, text: "\n\n<!-- {id} -->"}
      reconcile:
        tool: issueListIssues
        arguments:
          owner: args.owner
          repo: args.repo
          state: "'all'"
          since: timestamp(call.created_at.substring(0, 19) + 'Z') - duration('5m')
          limit: "50"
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
