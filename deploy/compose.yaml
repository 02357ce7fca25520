# Start it with deploy/up, which makes the token. docs/deploy.md describes the variables.
x-common: &common
  image: ${TROUPE_IMAGE:-${COMPOSE_PROJECT_NAME}:cpu}
  # The name is a local one, and must not be taken from a registry.
  pull_policy: never
  # Reaps whatever a simulator leaves behind.
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  secrets: [token]
  environment:
    TROUPE_TOKEN_FILE: /run/secrets/token
  # The end of a run is an exit with 0. The limit is for mistakes, which would only come again.
  restart: on-failure:50

x-task: &task
  type: bind
  source: ${TROUPE_TASK:-./task}
  target: /task
  read_only: true
  bind: { create_host_path: false }

x-build: &build
  context: ..
  dockerfile: deploy/Dockerfile
  # Each is passed on only if it is set.
  args: [RUST_IMAGE, BASE_IMAGE]

services:
  learner:
    <<: *common
    build:
      <<: *build
      target: cpu
    command:
      - troupe-learner
      - ${TROUPE_CONFIG:-task.toml}
      - --run-dir=/runs/${TROUPE_RUN:-run}
      - --listen=0.0.0.0:7460
      - --cores=all
      # Every actor mounts the same folder, so a change to it is meant.
      - --accept-env-change
    cpus: ${TROUPE_LEARNER_CPUS:-1}
    ports: ["127.0.0.1:${TROUPE_PORT:-7460}:7460"]
    volumes:
      - runs:/runs
      - *task
    healthcheck:
      test: [CMD, troupe, status]
      interval: 10s
      timeout: 15s
      start_period: 60s
    # Time to end a minibatch and save.
    stop_grace_period: 60s

  actor:
    <<: *common
    command:
      - troupe-actor
      - --learner=learner:7460
      - --cores=all
      - --data-root=/data
      - --give-up-after=${TROUPE_GIVE_UP_AFTER:-600}
      - --rest-if-alone
    cpus: ${TROUPE_ACTOR_CPUS:-1}
    scale: ${TROUPE_ACTORS:-3}
    volumes:
      - *task
      - <<: *task
        source: ${TROUPE_DATA:-${TROUPE_TASK:-./task}}
        target: /data
    depends_on: [learner]

  tensorboard:
    profiles: [tensorboard]
    build:
      <<: *build
      target: tensorboard
    init: true
    ports: ["127.0.0.1:${TROUPE_TENSORBOARD_PORT:-6006}:6006"]
    volumes: ["runs:/runs:ro"]
    restart: unless-stopped

volumes:
  runs:

secrets:
  token:
    file: ./secrets/token
