# Creates or upgrades the schema. Run it with each new image, before the daemons:
#
#   kubectl create secret generic dispatcher-owner --from-file=DATABASE_URL=OWNER_URL
#   kubectl wait --for=condition=complete --timeout=10m "$(kubectl create -f migrate.yaml -o name)"
#
# Only this Job holds the owner's password. The daemons connect as the role
# "dispatcher" and the application as "app"; create both first.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: dispatcher-migrate-  # A Job's image cannot change, so each run is a new Job.
spec:
  backoffLimit: 3
  ttlSecondsAfterFinished: 86400
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: migrate
          image: registry.example.com/acme/dispatcher:v1.0.0
          args: [migrate, --grant=dispatcher=dispatcher, --grant=producer=app]
          env:
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef: {name: dispatcher-owner, key: DATABASE_URL}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 128Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
