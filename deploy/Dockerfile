# Build from the repository's root:  docker build -f deploy/Dockerfile --target cpu -t troupe .

# Both must be Debian or its kin, and the second no older than the first.
ARG RUST_IMAGE=rust:1.94-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE} AS python
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libstdc++6 python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/python \
    && useradd --uid 10001 --create-home troupe \
    && install -d -o troupe -g troupe /runs /task /data
ENV PATH=/opt/python/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /task

# libtorch is kept off the envs' import path, so a simulator may bring any torch of its own.
FROM python AS libtorch-cpu
COPY requirements/torch.txt /tmp/
RUN pip install --no-deps --no-compile --target /opt/libtorch -r /tmp/torch.txt \
    && cd /opt/libtorch/torch \
    && rm -r bin lib/libtorch_cuda* lib/libtorch_python.so

# So that a change to the envs' requirements compiles nothing.
FROM python AS source
COPY . /source
RUN rm -r /source/deploy

FROM ${RUST_IMAGE} AS build
COPY --from=libtorch-cpu /opt/libtorch /opt/libtorch
COPY --from=source /source /source
RUN LIBTORCH=/opt/libtorch/torch CARGO_PROFILE_RELEASE_STRIP=true \
    cargo install --locked --path /source/cli --root /built \
    && rm -rf /source/target

FROM python AS envs
COPY deploy/requirements.txt /tmp/
RUN pip install -r /tmp/requirements.txt
COPY --from=build /built/bin /usr/local/bin
EXPOSE 7460
CMD ["troupe", "--help"]

FROM envs AS cpu
COPY --from=libtorch-cpu /opt/libtorch /opt/libtorch
USER 10001

FROM python AS tensorboard
RUN pip install tensorboard
USER 10001
CMD ["tensorboard", "--logdir=/runs", "--host=0.0.0.0"]

# torch brings its own CUDA libraries, and NVIDIA's container toolkit the driver.
FROM python AS libtorch-cuda
COPY requirements/torch.txt /tmp/
RUN pip install --no-compile --target /opt/libtorch -r /tmp/torch.txt

FROM envs AS cuda
COPY --from=libtorch-cuda /opt/libtorch /opt/libtorch
USER 10001
