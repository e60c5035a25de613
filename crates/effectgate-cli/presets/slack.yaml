name: Slack
recognise:
  title: Slack
  operation: POST /chat.postMessage

auth:
  why: A bot token (xoxb-) or a user token (xoxp-). It stands in for every `token` parameter.
  set: {bearer: SECRET}

tools:
  - why: |
      Slack answers 200 even when it refuses, and says so in `ok`.
      After its own faults, part of the work may have been done. A page of text is not its answer at all.
    for: ["*"]
    set:
      failed_when: result.body.ok == false
      unknown_when: >-
        (result.status == 200 && type(result.body) == string)
        || result.body.error in ['fatal_error', 'internal_error', 'service_unavailable']

  - why: GETs that change something, or put something in front of a person.
    for:
      - apps_permissions_request
      - apps_permissions_users_request
      - dialog_open
      - files_remote_share
      - views_open
      - views_push
      - workflows_stepCompleted
      - workflows_stepFailed
      - workflows_updateStep
    set: {effect: write}

  - why: GETs that set what a view shows, which may well be what it showed a moment ago.
    for: [views_publish, views_update]
    set: {effect: write, dedupe: in_flight}

  - why: GETs that end the gate's own access.
    for: [apps_uninstall, auth_revoke]
    set: {effect: write, level: high}

  - why: GETs that spend a one-time code, and answer with tokens and a webhook's address.
    for: [oauth_access, oauth_token, oauth_v2_access]
    set:
      effect: write
      response:
        suppress: [$..access_token, $..bot_access_token, $..refresh_token, $.incoming_webhook.url]

  - why: Other methods that issue or rotate tokens.
    for:
      - "* /oauth.v2.exchange"
      - "* /oauth.v2.user.access"
      - "* /oauth.v2.*Rotation"
      - "* /openid.connect.token"
      - "* /tooling.tokens.rotate"
    optional: true
    set:
      effect: write
      response:
        suppress: [$..access_token, $..refresh_token, $.id_token, $.token, $.new_token]

  - why: A new app comes with its secrets.
    for: ["* /apps.manifest.create"]
    optional: true
    set:
      effect: write
      response: {suppress: [$..client_secret, $..signing_secret, $..verification_token]}

  - why: A user's token for another service.
    for: ["* /apps.auth.external.get"]
    optional: true
    set: {response: {suppress: [$.external_token]}}

  - why: Addresses that need no token, of a session or of an invitation to a channel.
    for: ["* /apps.connections.open", "* /rtm.start", "* /conversations.inviteShared"]
    optional: true
    set:
      effect: write
      response: {suppress: [$.url, $.conf_code, $..enterprise_mdm_token]}

  - why: A GET that opens a session. Its address needs no token, and so leads around the gate.
    for: [rtm_connect]
    set: {effect: write, response: {suppress: [$.url]}}

  - why: Despite its name, it only translates user ids.
    for: [migration_exchange]
    set: {effect: read}

  - why: "These set a state, so making one again does no harm, and may be meant: pin, unpin, pin."
    for:
      - chat_update
      - conversations_archive
      - conversations_close
      - conversations_invite
      - conversations_join
      - conversations_kick
      - conversations_leave
      - conversations_mark
      - conversations_open
      - conversations_rename
      - "conversations_set*"
      - conversations_unarchive
      - "dnd_end*"
      - dnd_setSnooze
      - pins_add
      - pins_remove
      - reactions_add
      - reactions_remove
      - stars_add
      - stars_remove
      - usergroups_disable
      - usergroups_enable
      - usergroups_update
      - usergroups_users_update
      - users_profile_set
      - users_setPresence
    set: {dedupe: in_flight}
