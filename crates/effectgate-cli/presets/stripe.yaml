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
      `secret` is a webhook's signing secret, an ephemeral key or a Terminal connection token.
    for: ["*"]
    set: {response: {suppress: [$..client_secret, $..client_token, $..secret, $..cvc]}}

  - why: Where anything is suppressed, a reply that is not JSON is withheld. This one is a PDF.
    for: [GetQuotesQuotePdf]
    set: {response: {suppress: []}}

  - why: The number and the code of an issued card, which `expand` reveals.
    for: ["* /v1/issuing/cards*"]
    set: {response: {suppress: [$..number, $..cvc]}}

  - why: What an app keeps in the secret store.
    for: ["* /v1/apps/secrets*"]
    set: {response: {suppress: [$..payload]}}

  - why: Links that sign their holder in, as an account's owner or as a customer.
    for: [PostAccountLinks, PostAccountsAccountLoginLinks, PostBillingPortalSessions]
    set: {response: {suppress: [$.url]}}
