# Gives the learner a GPU. It needs NVIDIA's container toolkit, and a driver for CUDA 13.
services:
  learner:
    image: &image ${TROUPE_IMAGE:-${COMPOSE_PROJECT_NAME}:cuda}
    build:
      target: cuda
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              device_ids: ["${TROUPE_GPU:-0}"]
              capabilities: [gpu]

  actor:
    image: *image
