# Scaled to 1, this gives a way to the volume once the learner has ended.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: troupe-results
spec:
  replicas: 0
  selector:
    matchLabels: &labels
      app.kubernetes.io/component: troupe-results
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: results
          image: troupe
          command: [sleep, infinity]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: runs, mountPath: /runs, readOnly: true }
      volumes:
        - { name: runs, persistentVolumeClaim: { claimName: troupe-runs } }
