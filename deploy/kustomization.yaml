# The Kubernetes base, with the task and the token that Compose uses too.
resources: [kubernetes]

images:
  - name: troupe
    # Where you have pushed the image.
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
