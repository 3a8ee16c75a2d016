# The image for `scull launch kubernetes`: docker build --tag NAME .
ARG BASE=node:20-bookworm-slim

FROM ${BASE} AS build
WORKDIR /opt/scull
COPY . .
# Installing also builds.
RUN npm ci --no-audit --no-fund && npm prune --omit=dev --ignore-scripts --no-audit --no-fund

FROM ${BASE}
# Vulkan's loader, and the libraries that NVIDIA's driver links to. The container runtime brings the driver itself.
# Mesa is left out, so a GPU of AMD or Intel needs an image that adds it: see docs/clusters.md.
RUN apt-get update \
  && apt-get install -y --no-install-recommends libvulkan1 libegl1 libxext6 \
  && rm -rf /var/lib/apt/lists/*
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics
# GKE mounts the driver here, and leaves it to the image to look there.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
COPY --from=build /opt/scull/package.json /opt/scull/LICENSE /opt/scull/
COPY --from=build /opt/scull/node_modules /opt/scull/node_modules
COPY --from=build /opt/scull/proto/*.proto /opt/scull/proto/
COPY --from=build /opt/scull/examples /opt/scull/examples
COPY --from=build /opt/scull/dist /opt/scull/dist
RUN ln -s /opt/scull/dist/cli/main.js /usr/local/bin/scull
USER 1000:1000
WORKDIR /tmp
# There is no init: as process 1, scull gets only the signals that it has handlers for.
ENTRYPOINT ["scull"]
