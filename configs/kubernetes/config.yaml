# The settings for deployment.yaml and sidecar.yaml. The files that they name are
# the keys of a Secret, which you make:
#
#   kubectl create secret generic dispatcher \
#     --from-file=DATABASE_URL --from-file=RESEND_API_KEY --from-file=STRIPE_SECRET_KEY
apiVersion: v1
kind: ConfigMap
metadata:
  name: dispatcher
data:
  dispatcher.yaml: |
    database:
      url_file: /run/secrets/dispatcher/DATABASE_URL
    listen: ":9464"        # Probes come to the pod's address, not to loopback.
    shutdown_timeout: 20s  # Raise terminationGracePeriodSeconds with it.
    # public_listen: ":8081"  # For providers' events.
    destinations:
      email:
        type: resend
        api_key_file: /run/secrets/dispatcher/RESEND_API_KEY
        # webhook_secret_file: /run/secrets/dispatcher/RESEND_WEBHOOK_SECRET
        from: Reports <reports@acme.test>
      billing:
        type: stripe
        api_key_file: /run/secrets/dispatcher/STRIPE_SECRET_KEY
        # webhook_secret_file: /run/secrets/dispatcher/STRIPE_WEBHOOK_SECRET
