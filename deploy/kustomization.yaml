# The Kubernetes base, with the task and the token that Compose uses too.
resources: [kubernetes]

images:
  - name: troupe
    # Where you have pushed the image. Nodes keep what they have, so give each build a new tag.
    newName: registry.example/troupe
    newTag: cpu

configMapGenerator:
  - name: troupe-task
    # Add the env's own modules.
    files: [task/task.toml]

secretGenerator:
  - name: troupe-token
    files: [secrets/token]

# A Job's pods cannot be changed, so these names must not follow the contents.
generatorOptions:
  disableNameSuffixHash: true

patches:
  - target: { name: troupe-learner, kind: Job }
    patch: |
      # The run directory. Another env or network needs a new one.
      - { op: replace, path: /spec/template/spec/containers/0/env/0/value, value: run }
      # For a GPU, with an image of the cuda target:
      # - { op: add, path: /spec/template/spec/containers/0/resources/limits/nvidia.com~1gpu, value: 1 }
  - target: { name: troupe-actors }
    patch: |
      - { op: replace, path: /spec/parallelism, value: 3 }
      # For a dataset, or more code than a ConfigMap's 1 MiB, in a claim of yours:
      # - { op: add, path: /spec/template/spec/volumes/-, value: { name: data, persistentVolumeClaim: { claimName: my-data } } }
      # - { op: add, path: /spec/template/spec/containers/0/volumeMounts/-, value: { name: data, mountPath: /data, readOnly: true } }
      # - { op: add, path: /spec/template/spec/containers/0/command/-, value: --data-root=/data }
