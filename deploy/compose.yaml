# Start it with deploy/up, which makes the token. docs/deploy.md describes the variables.
name: troupe

x-common: &common
  image: ${TROUPE_IMAGE:-troupe:cpu}
  # The name is a local one, and must not be taken from a registry.
  pull_policy: never
  # Reaps whatever a simulator leaves behind.
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  secrets: [token]
  environment:
    TROUPE_TOKEN_FILE: /run/secrets/token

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
      - ${TROUPE_TASK:-./task}:/task:ro
    healthcheck:
      test: [CMD, troupe, status]
      interval: 10s
      timeout: 15s
      start_period: 60s
    # Time to end a minibatch and save.
    stop_grace_period: 60s
    # A finished run exits with 0. The limit is for a mistake in the config.
    restart: on-failure:50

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
      - ${TROUPE_TASK:-./task}:/task:ro
      - ${TROUPE_DATA:-./task}:/data:ro
    depends_on: [learner]
    restart: on-failure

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
