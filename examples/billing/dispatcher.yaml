# The billing application's dispatcher, in production. It also reads DATABASE_URL.
environment: production
public_listen: 127.0.0.1:8081 # Put your HTTPS proxy in front, and point Stripe's events at /hooks/billing.

destinations:
  billing:
    type: stripe
    api_key: ${STRIPE_SECRET_KEY}
    webhook_secret: ${STRIPE_WEBHOOK_SECRET}
    retry_declined: [3d, 5d, 7d]
    watch_declined: 30d
    # A charge over one of these waits for "dispatcher approve".
    max_amount: {usd: 20000}    # 200.00 USD: twice the dearest plan
    max_total: {usd: 15000000}  # 150,000.00 USD in 24 hours: a month's run, and some room
    repeat_window: 20d          # the same customer and amount under another key
  email:
    type: resend
    api_key: ${RESEND_API_KEY}
    from: Acme <billing@acme.test>

notify:
  - destination: email
    to: finance@acme.test
    from_destinations: [billing]
    events: [message.needs_approval, message.failed, message.unknown, refund.failed, charge.disputed, job.missed]

# The crontab's schedule, so that the daemon reports a month that nobody billed.
jobs:
  bill:
    schedule: "0 2 1 * *"
    period: month
    grace: 1h
