# docker build -t flowsight .                       every role, on ONNX Runtime
# docker build -t flowsight:cuda --target cuda .    adds PyTorch, for inference on an NVIDIA GPU

FROM python:3.13-slim-bookworm AS base
# Numba keys its kernels by processor model. "generic" lets those of the build machine serve any other.
ENV PATH=/opt/flowsight/bin:$PATH \
    NUMBA_CACHE_DIR=/opt/flowsight/kernels \
    NUMBA_CPU_NAME=generic

FROM base AS build
WORKDIR /src
COPY pyproject.toml README.md ./
COPY capture capture
COPY models models
COPY service service
COPY training training
RUN python3 -m venv --without-pip /opt/flowsight \
    && pip --python /opt/flowsight install --no-cache-dir . \
    && /opt/flowsight/bin/python -m flowsight.service.precompile

# PyTorch's wheels bring CUDA's libraries, and the container runtime brings the driver.
FROM build AS build-cuda
RUN pip --python /opt/flowsight install --no-cache-dir '.[torch]' \
    && /opt/flowsight/bin/python -m flowsight.service.precompile

FROM base AS runtime
# libpcap compiles --filter. LightGBM, which comes with the cuda target, needs libgomp.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 libpcap0.8 \
    && rm -rf /var/lib/apt/lists/*
RUN groupadd --gid 65532 flowsight \
    && useradd --uid 65532 --gid 65532 --no-log-init --home-dir /nonexistent --shell /usr/sbin/nologin flowsight \
    && install -d -o 65532 -g 65532 -m 0700 /var/lib/flowsight
# That address needs FLOWSIGHT_TOKEN. Change it by its variable, since the health check reads that.
ENV FLOWSIGHT_LISTEN=0.0.0.0:8000 \
    FLOWSIGHT_STATE=/var/lib/flowsight
USER 65532:65532
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-S", "-c", "import http.client, os; c = http.client.HTTPConnection(os.environ['FLOWSIGHT_LISTEN']); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["flowsight"]
CMD ["serve"]

FROM runtime AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=build-cuda /opt/flowsight /opt/flowsight

FROM runtime AS cpu
COPY --from=build /opt/flowsight /opt/flowsight
