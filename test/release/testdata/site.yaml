# PROVIDERS is replaced by the address of the fakes. Retries and looks are an
# hour apart, so a message stays as it is until a test moves it on.
admin_token: ${ADMIN_TOKEN}
reconcile_interval: 1h

destinations:
  billing:
    type: stripe
    api_key: sk_test_release
    base_url: PROVIDERS
    settle: 100ms
    rate: 0
    timeout: 5m
    retry: &hourly {initial: 1h, max: 1h}
  email:
    type: resend
    api_key: re_release
    base_url: PROVIDERS
    from: Reports <reports@acme.test>
    settle: 100ms
    rate: 0
    timeout: 5m
    retry: *hourly
  crm: &webhook
    type: webhook
    url: PROVIDERS/hooks/crm
    secret: ${WEBHOOK_SECRET}
    timeout: 5m
    retry: *hourly
  paused: *webhook
  busy: *webhook

endpoints:
  allow_networks: [127.0.0.0/8]

notify:
  - destination: crm
    events: [message.declined, message.unknown]

jobs:
  nightly: {schedule: "0 2 29 2 *", period: day}
