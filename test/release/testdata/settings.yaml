# The documented settings and forms that configs/dispatcher.yaml leaves out. Nothing is sent with it.
database: {url_file: url}
listen: 127.0.0.1:0
admin_token_file: token

destinations:
  email:
    type: Resend
    api_key: "${RESEND_API_KEY}"
    base_url: https://resend.acme.test
    from: reports@acme.test
    key_window: 1.5h
    settle: 250ms
    retention: 1d12h
  billing: &stripe
    type: stripe
    api_key_file: key
    base_url: https://stripe.acme.test
    rate: 0.5
    retry: {initial: 2s, max: 1m, give_up_after: 1d}
    retention: 400d
    on_no_match: hold
    look_first: 35d
  billing.eu:
    <<: *stripe
    concurrency: 1
  crm:
    type: webhook
    url: https://crm.acme.test/$${literal}
    secret_file: secret
    rate: 10
    retention: 1d

endpoints:
  timeout: 5s
  rate: 1
  retry: {initial: 2s, max: 1m, give_up_after: 1d}
  retention: 7d
  allow_networks: [127.0.0.0/8]

notify:
  - destination: email
    to: [ana@acme.test, bo@acme.test]
    events:
      [message.sent, message.processing, message.declined, message.failed, message.unknown, message.cancelled,
       job.missed, job.failed, job.stuck, job.short, endpoint.disabled]

jobs:
  minutely: {schedule: "* * * * *", period: minute}
  hourly: {schedule: "@hourly", period: hour}
  daily: {schedule: "@daily", period: day}
  weekly: {schedule: "@weekly", period: week}
  yearly: {schedule: "@yearly"}
