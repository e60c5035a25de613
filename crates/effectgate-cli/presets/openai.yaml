name: OpenAI
recognise:
  title: OpenAI
  operation: POST /chat/completions

auth:
  why: A project's API key. The operations under /organization take an admin key instead.
  set: {bearer: SECRET}

source:
  - why: A model can take minutes to answer.
    set: {timeout: 5m}
  - why: The description does not say how the parts of an upload's fields are spelt. This is how OpenAI's SDKs do it.
    set: {form_brackets: true}

tools:
  - why: These replies repeat the credentials that were given to hosted tools.
    for: ["* /responses*", "* /conversations*", "* /evals*"]
    set:
      response:
        suppress:
          - $..tools[*].authorization
          - $..tools[*].headers
          - $..tools.*[*].authorization
          - $..tools.*[*].headers
          - $..domain_secrets[*].value

  - why: So do those about hosted agents and live sessions.
    for: ["* /agents*", "POST /live/sessions*"]
    optional: true
    set:
      response:
        suppress:
          - $..tools[*].authorization
          - $..tools[*].headers
          - $..transport.authorization
          - $..transport.headers
          - $..domain_secrets[*].value

  - why: Where anything is suppressed, a reply that is not JSON is withheld. These give files.
    for: ["GET /agents/*/content"]
    optional: true
    set: {response: {suppress: []}}

  - why: |
      Inference changes nothing, so it flows without approval. It still costs money:
      add `level: low` to have an agent of level `safe` ask first.
    for:
      - createCompletion
      - createEmbedding
      - createModeration
      - createImage
      - createImageEdit
      - createImageVariation
      - createSpeech
      - createTranscription
      - createTranslation
      - runGrader
    set: {effect: read}

  - why: A chat is inference too, while its tools are ones that the client runs. With any other, it is a write.
    for: [createChatCompletion]
    set:
      read_when: >-
        !has(args.body.tools) || args.body.tools == null
        || args.body.tools.all(tool, tool.type in ['function', 'custom'])

  - why: |
      A response is a read while all in it is known to be harmless. With anything else, such as an MCP
      server or a container, OpenAI may act for the model, so it is a write. A response can fail
      inside a 200, and a write may have acted by then.
    for:
      - createResponse
      - beta_createResponse
      - Compactconversation
      - beta_Compactconversation
      - Getinputtokencounts
      - beta_Getinputtokencounts
    set:
      read_when: |-
        // A conversation is added to. It can hold tools, and so can a stored prompt.
        ['conversation', 'prompt'].all(key, !(key in args.body) || args.body[key] == null)
        // So can an earlier response, unless `tool_choice` keeps the model to the client's functions.
        && (!has(args.body.previous_response_id) || args.body.previous_response_id == null
          || has(args.body.tool_choice) && (type(args.body.tool_choice) == string
            ? args.body.tool_choice == 'none'
            : (args.body.tool_choice.type == 'allowed_tools' ? args.body.tool_choice.tools : [args.body.tool_choice])
              .all(tool, tool.type in ['function', 'custom'])))
        // The request can bring tools, and so can each item of its input.
        && [[args.body], has(args.body.input) && type(args.body.input) == list ? args.body.input : []]
          .all(parts, parts.all(part, !has(part.tools) || part.tools == null || part.tools.all(tool,
            tool.type in [
              // The client runs these.
              'function', 'custom', 'apply_patch', 'computer', 'computer_use_preview', 'local_shell',
              // These only look, compute, or call the other tools.
              'clock', 'file_search', 'image_generation', 'programmatic_tool_calling', 'tool_search', 'video_read',
              'web_search', 'web_search_2025_08_26', 'web_search_preview', 'web_search_preview_2025_03_11']
            || tool.type == 'shell' && (!has(tool.environment) || tool.environment == null || tool.environment.type == 'local')
            || tool.type == 'namespace' && tool.tools.all(inner, inner.type in ['function', 'custom']))))
        // Each item is a message, the history of those tools, or a stored item of a kind that holds no tools.
        && (!has(args.body.input) || type(args.body.input) != list || args.body.input.all(item,
          !has(item.type) || item.type == null || item.type == 'item_reference'
            ? has(item.role) && has(item.content) && !has(item.type)
              || item.id.split('_')[0] in ['msg', 'rs', 'fc', 'ws', 'fs', 'ig']
            : item.type in [
              'message', 'function_call', 'function_call_output', 'reasoning', 'custom_tool_call',
              'custom_tool_call_output', 'additional_tools', 'agent_message', 'apply_patch_call',
              'apply_patch_call_output', 'clock_call', 'clock_call_output', 'compaction', 'compaction_trigger',
              'computer_call', 'computer_call_output', 'configuration_update', 'current_time_reminder',
              'file_search_call', 'image_generation_call', 'local_shell_call', 'local_shell_call_output',
              'multi_agent_call', 'multi_agent_call_output', 'program', 'program_output', 'reasoning_deadline',
              'shell_call', 'shell_call_output', 'tool_search_call', 'tool_search_output', 'video_metadata_call',
              'video_metadata_call_output', 'video_read_call', 'video_read_call_output', 'web_search_call']))
      unknown_when: result.body.status == 'failed'

  - why: POSTs that only search or check.
    for: [searchVectorStore, validateGrader]
    set: {effect: read}

  - why: Replies that hold a new key.
    for:
      - POST /organization/admin_api_keys
      - "POST /organization/projects/*/service_accounts"
      - "POST /organization/projects/*/api_keys"
    set: {response: {suppress: [$.value, $.api_key.value]}}

  - why: The secret that signs deliveries to a webhook, or to external storage.
    for: ["* */webhook_endpoints*", "* /organization/external_storage*"]
    optional: true
    set: {response: {suppress: [$..signing_secret]}}

  - why: A session comes with a short-lived key, and with the settings of its tools.
    for: ["POST /realtime/*client_secrets", "POST /realtime/*sessions", "POST /chatkit/sessions*"]
    set:
      response:
        suppress: [$.value, $..client_secret, "$..tools[*].authorization", "$..tools[*].headers"]

  - why: "These set a state, so making one again does no harm, and may be meant: pause, resume, pause."
    for:
      - modifyAssistant
      - modifyMessage
      - modifyRun
      - modifyThread
      - modifyVectorStore
      - modify-project
      - modify-project-user
      - modify-user
      - updateChatCompletion
      - updateConversation
      - updateEval
      - updateVectorStoreFileAttributes
      - update-project-rate-limits
      - "activate*Certificates"
      - "deactivate*Certificates"
      - pauseFineTuningJob
      - resumeFineTuningJob
    set: {dedupe: in_flight}
