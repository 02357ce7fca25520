# With no `completions`, a Job keeps `parallelism` pods going until one of them succeeds. An actor
# does that only when the run is over.
apiVersion: batch/v1
kind: Job
metadata:
  name: troupe-actors
spec:
  parallelism: 3
  backoffLimit: 100
  # An eviction is no failure.
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{ type: DisruptionTarget }]
  template:
    metadata:
      labels:
        app.kubernetes.io/component: troupe-actor
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: actor
          image: troupe
          command:
            - troupe-actor
            - --learner=troupe-learner:7460
            - --cores=all
            # Longer than the ten minutes that a Job may wait before it replaces the learner.
            - --give-up-after=1200
          resources:
            requests: { memory: 512Mi }
            limits: { cpu: "1" }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          env:
            - { name: TROUPE_TOKEN_FILE, value: /token/token }
          volumeMounts:
            - { name: task, mountPath: /task, readOnly: true }
            - { name: token, mountPath: /token, readOnly: true }
      volumes:
        - { name: task, configMap: { name: troupe-task } }
        - { name: token, secret: { secretName: troupe-token } }
