name: Stripe
recognise:
  title: Stripe
  operation: POST /v1/payment_intents

auth:
  why: A secret key or, better, a restricted one.
  set: {bearer: SECRET}

credential_origins:
  why: Files are uploaded to another host, which needs the key too.
  set: ["https://files.stripe.com"]

tools:
  - why: |
      A client secret lets its holder complete a payment, and `expand` can bring one into almost any reply.
      `secret` is a webhook's signing secret, an ephemeral key or a Terminal connection token, and the passwords
      are those of a Terminal's Wi-Fi. An event can hold any object, so the last paths know one by its `object`.
    for: ["*"]
    set:
      response:
        suppress:
          - $..client_secret
          - $..client_token
          - $..secret
          - $..cvc
          - $..signing_secret
          - $..password
          - $..private_key_file_password
          - $..authentication_token
          - $..secret_key.token
          - $..onboarding_link_details.url
          - $..[?@.object == 'issuing.card'].number
          - $..[?@.object == 'billing_portal.session' || @.object == 'identity.verification_session'].url

  - why: Where anything is suppressed, a reply that is not JSON is withheld. This one is a PDF.
    for: [GetQuotesQuotePdf]
    set: {response: {suppress: []}}

  - why: The number and the code of an issued card, which `expand` reveals.
    for: ["* /v1/issuing/cards*", "* /v1/test_helpers/issuing/cards*"]
    set: {response: {suppress: [$..number, $..cvc]}}

  - why: What an app keeps in the secret store.
    for: ["* /v1/apps/secrets*"]
    set: {response: {suppress: [$..payload]}}

  - why: Links that sign their holder in, as an account's owner or as a customer.
    for:
      - PostAccountLinks
      - PostAccountsAccountLoginLinks
      - PostBillingPortalSessions
      - "POST /v1/identity/verification_sessions*"
      - "GET /v1/identity/verification_sessions/*"
    set: {response: {suppress: [$.url]}}

  - why: Links that let their holder complete an account's onboarding.
    for: [POST /v2/core/account_links, POST /v1/terminal/onboarding_links]
    optional: true
    set: {response: {suppress: [$.url, $.redirect_url]}}

  - why: "These set a state and move no money, so making one again may be meant: freeze a card, thaw it, freeze it."
    for:
      - PostCouponsCoupon
      - PostCustomersCustomer
      - PostIssuingCardholdersCardholder
      - PostIssuingCardsCard
      - PostPaymentLinksPaymentLink
      - PostPaymentMethodsPaymentMethod
      - PostPlansPlan
      - PostPricesPrice
      - PostProductsId
      - PostPromotionCodesPromotionCode
      - PostShippingRatesShippingRateToken
      - PostTaxRatesTaxRate
      - PostWebhookEndpointsWebhookEndpoint
    set: {dedupe: in_flight}

  - why: |
      A refund carries its call's id in `metadata`. If the reply is lost, it is looked for among the
      refunds of its charge or payment intent. Absence is sound there: a refund cannot be deleted, the
      cursor skips none, and a second try has the same idempotency key. It counts only after an hour,
      because Stripe may still complete a request that it answered with a 500.
    for: [PostRefunds, PostChargesChargeRefunds]
    set:
      stamp: body.metadata.effectgate_call
      reconcile:
        tool: GetRefunds
        arguments:
          charge: "has(args.charge) ? args.charge : args.body.charge"
          payment_intent: args.body.payment_intent
          limit: "100"
        happened: >-
          result.body.data.exists(r, r.metadata != null && has(r.metadata.effectgate_call)
          && r.metadata.effectgate_call == call.id)
        absent: >-
          (has(args.charge) || has(args.body.charge) || has(args.body.payment_intent))
          && !result.body.has_more
          && !result.body.data.exists(r, r.metadata != null && has(r.metadata.effectgate_call)
          && r.metadata.effectgate_call == call.id)
        result: >-
          result.body.data.filter(r, r.metadata != null && has(r.metadata.effectgate_call)
          && r.metadata.effectgate_call == call.id)[0]
        next_page:
          when: result.body.has_more
          arguments:
            starting_after: result.body.data[size(result.body.data) - 1].id
        absent_after: 1h
