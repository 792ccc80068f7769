# dispatcher.yaml for a trial against "dispatcher fakes", with seconds in place of days.
public_listen: 127.0.0.1:8081
reconcile_interval: 500ms

destinations:
  billing:
    type: stripe
    base_url: http://127.0.0.1:9470/stripe
    api_key: sk_test_fake
    webhook_secret: whsec_fakeStripeSigningSecret
    retry_declined: [1s, 2s, 3s]
    watch_declined: 30d
    max_amount: {usd: 20000}
    max_total: {usd: 15000000}
    repeat_window: 20d
  email:
    type: resend
    base_url: http://127.0.0.1:9470/resend
    api_key: re_fake
    from: Acme <billing@acme.test>
    rate: 0

notify:
  - destination: email
    to: finance@acme.test
    from_destinations: [billing]
    events: [message.needs_approval, message.failed, message.unknown, refund.failed, charge.disputed]
