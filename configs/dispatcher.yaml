# An example with one destination of each type. Tuning values are the defaults.
# Reference: docs/configuration.md. Try it with:
#
#   dispatcher check --config configs/dispatcher.yaml
#
# ${NAME} takes a value from the environment. Every secret also has a _file form
# (url_file, api_key_file, secret_file) that names a file holding it.

database:
  url: ${DATABASE_URL}
  schema: outbox
  max_connections: 4      # per process, under load; an idle one holds 1 or 2

# Stamps the outbox, so that a copy of the database sends nothing. See docs/testing.md.
# environment: production

# Serves /healthz, /readyz and /metrics. Left out, it is DISPATCHER_LISTEN or:
# listen: 127.0.0.1:9464

# A second address, for providers' signed events and jobs' claims. See docs/provider-events.md.
# public_listen: ":8081"
# claim_token: ${CLAIM_TOKEN}   # lets jobs claim their periods over HTTP there

# Turns on the dashboard, at the listen address. Make a token with: openssl rand -hex 24
# admin_token: ${DISPATCHER_ADMIN_TOKEN}
# reader_token: ${DISPATCHER_READER_TOKEN}   # another, for people who only look

lease_margin: 15s         # a lease lasts the destination's timeout plus this
reconcile_interval: 1m    # how often messages in doubt are looked up
retention: 30d            # then sent, declined, cancelled and dismissed rows are erased; their keys stay
shutdown_timeout: 20s     # how long requests in flight may take to finish on shutdown

# Each name is a value for the destination column of outbox.messages.
destinations:
  email:
    type: resend
    api_key: ${RESEND_API_KEY}
    # webhook_secret: ${RESEND_WEBHOOK_SECRET}   # verifies events at public_listen
    from: Reports <reports@acme.test>   # for payloads that have no "from"
    timeout: 30s          # for one request, with its reply
    concurrency: 8        # requests in flight per process
    rate: 5               # requests per second across all processes; 0 is no limit
    # batch: 100          # sends up to 100 priority 3 emails in one request; read docs/email.md first
    retry: {initial: 1s, max: 10m, give_up_after: 3d}

  billing:
    type: stripe
    api_key: ${STRIPE_SECRET_KEY}
    # api_key_file: /run/secrets/stripe   # instead; a rotated key needs no restart
    # webhook_secret: ${STRIPE_WEBHOOK_SECRET}   # verifies events at public_listen
    timeout: 80s
    concurrency: 32
    rate: 20
    key_window: 23h       # past this, look at Stripe before sending
    settle: 10m           # how long Stripe's lists may take to show a charge
    on_no_match: send     # or hold, to leave a charge that is not listed to a person
    look_first: off       # 35d looks that far back before every first send
    # A charge over a limit waits for "dispatcher approve". Limits are off unless set. Amounts are
    # in the smallest unit, and a currency that is not listed is over the limit. See docs/limits.md.
    max_amount: {usd: 50000}    # one charge: 500.00 USD
    max_total: {usd: 6000000}   # in any 24 hours, by all processes: 60,000.00 USD
    repeat_window: 20d          # the same customer, amount and currency under another key
    # retry_declined: [3d, 5d, 7d]   # tries a declined charge again, this long after its first decline
    # watch_declined: 30d            # notices a declined charge that the customer pays by hand

  crm:
    type: webhook
    url: https://crm.acme.test/hooks
    secret: ${CRM_WEBHOOK_SECRET}   # echo "whsec_$(openssl rand -base64 32)"
    timeout: 15s
    concurrency: 64
    retry: {initial: 5s, max: 6h, give_up_after: 3d}

# Shared by customers' webhook endpoints, the rows of outbox.endpoints.
endpoints:
  serve: true             # false leaves them to other processes
  concurrency: 8          # for each endpoint
  max_in_flight: 1024     # for all endpoints together, per process; tenants share it
  disable_after: 5d       # an endpoint that keeps failing this long is disabled
  allow_networks: []      # private ranges (CIDR) that they may reach; plain http only there
  # proxy: http://egress.acme.test:3128   # for endpoints alone. See docs/egress.md.

# Outcomes and alerts, sent as messages through this same outbox.
notify:
  - destination: crm
    events: [message.declined, message.failed]
  - destination: email
    to: oncall@acme.test
    events: [message.unknown, message.needs_approval, job.missed, job.failed]

# Applications on MySQL or Cloudflare D1. See docs/sources.md.
# sources:
#   shop: {type: mysql, url: "${SHOP_URL}"}

# Scheduled jobs. Your scheduler starts them; the daemon reports the periods that did not run.
jobs:
  monthly-billing:
    schedule: "0 2 1 * *"
    timezone: Europe/Berlin   # UTC unless set
    period: month             # minute, hour, day, week or month
    offset: -1                # the run covers the period before its scheduled time
    timeout: 2h               # none unless set
    grace: 30m                # not claimed this long after its time: missed; 10m unless set
    min_records: 1            # done with fewer: short
