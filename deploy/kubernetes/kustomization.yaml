# An overlay supplies the image, the ConfigMap troupe-task and the Secret troupe-token.
resources: [learner.yaml, actors.yaml, results.yaml]

labels:
  - pairs: { app.kubernetes.io/name: troupe }
    includeTemplates: true
