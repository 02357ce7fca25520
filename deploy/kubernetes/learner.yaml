apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: troupe-runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 10Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: troupe-learner
spec:
  selector:
    app.kubernetes.io/component: troupe-learner
  # A learner whose run is finished is up for only five seconds, to tell the actors so.
  publishNotReadyAddresses: true
  ports:
    - { name: grpc, port: 7460 }
---
# A Job, so that it is started again after a failure and not after the run's end.
apiVersion: batch/v1
kind: Job
metadata:
  name: troupe-learner
spec:
  backoffLimit: 50
  # An eviction is no failure.
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{ type: DisruptionTarget }]
  # The old learner holds the run's lock until it has saved.
  podReplacementPolicy: Failed
  template:
    metadata:
      labels:
        app.kubernetes.io/component: troupe-learner
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: learner
          image: troupe
          command:
            - troupe-learner
            - /task/task.toml
            - --run-dir=/runs/$(TROUPE_RUN)
            - --listen=0.0.0.0:7460
            - --cores=all
            - --accept-env-change
          ports:
            - { name: grpc, containerPort: 7460 }
          startupProbe: { grpc: { port: 7460 }, periodSeconds: 2, failureThreshold: 150 }
          readinessProbe: { grpc: { port: 7460 }, timeoutSeconds: 5 }
          livenessProbe: { grpc: { port: 7460 }, timeoutSeconds: 5, failureThreshold: 6 }
          resources:
            requests: { memory: 1Gi }
            limits: { cpu: "2" }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          env:
            - { name: TROUPE_RUN, value: run }
            - { name: TROUPE_TOKEN_FILE, value: /token/token }
          volumeMounts:
            - { name: task, mountPath: /task, readOnly: true }
            - { name: token, mountPath: /token, readOnly: true }
            - { name: runs, mountPath: /runs }
      volumes:
        - { name: task, configMap: { name: troupe-task } }
        - { name: token, secret: { secretName: troupe-token } }
        - { name: runs, persistentVolumeClaim: { claimName: troupe-runs } }
