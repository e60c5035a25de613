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
  - why: |
      These replies repeat the credentials that were given to hosted tools.
    for: ["* /responses*", "* /conversations*", "* /evals*"]
    set:
      response:
        suppress:
          - $..tools[*].authorization
          - $..tools[*].headers
          - $..domain_secrets[*].value

  - why: |
      Inference changes nothing, so it flows without approval. It still costs money:
      add `level: low` to have an agent of level `safe` ask first.
    for:
      - createChatCompletion
      - createCompletion
      - createEmbedding
      - createModeration
      - createImage
      - createImageEdit
      - createImageVariation
      - createSpeech
      - createTranscription
      - createTranslation
      - Compactconversation
      - beta_Compactconversation
      - runGrader
    set: {effect: read}

  - why: |
      Inference too, and it can fail inside a 200. It needs a write's level where it adds to a conversation,
      or where the model may act through an MCP server, which a stored prompt can also name.
      Such a response may have acted before it failed.
      If your agents do that, remove `effect`: only a write is sent at most once.
    for: [createResponse, beta_createResponse]
    set:
      effect: read
      level: >-
        has(args.body.conversation) || has(args.body.prompt) ||
        (has(args.body.tools) && args.body.tools.exists(t, t.type == 'mcp')) ? 'medium' : 'safe'
      failed_when: result.body.status == 'failed'
      unknown_when: >-
        result.body.status == 'failed' && (has(args.body.conversation) || has(args.body.prompt) ||
        (has(args.body.tools) && args.body.tools.exists(t, t.type == 'mcp')))

  - why: POSTs that only search, count or check.
    for: [searchVectorStore, Getinputtokencounts, beta_Getinputtokencounts, validateGrader]
    set: {effect: read}

  - why: Replies that hold a new key.
    for: [admin-api-keys-create, create-project-service-account, CreateanAPIkeyforaserviceaccount]
    set: {response: {suppress: [$.value, $.api_key.value]}}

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
