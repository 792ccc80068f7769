destinations:
  billing:
    type: stripe
    api_key: ${STRIPE_SECRET_KEY}
  crm:
    type: webhook
    url: http://127.0.0.1:8080/
    secret: ${WEBHOOK_SECRET}
