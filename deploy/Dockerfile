# From the top of the repository:
#   docker build -f deploy/Dockerfile -t wood-monitor:cpu .
#   docker build -f deploy/Dockerfile -t wood-monitor:cuda --build-arg TORCH_BACKEND=cu132 .
# torch's CUDA wheels bring their own libraries, so both have the same base.
# --build-arg EXTRAS=dicom-gpl,msk,s3,schemas adds the decoders for JPEG Lossless and JPEG-LS, one of which is under the GPL.
FROM python:3.12-slim AS build
ARG TORCH_BACKEND=cpu
ARG EXTRAS=dicom,msk,s3,schemas
RUN pip install --no-cache-dir uv==0.13.15 && uv venv /opt/wood-monitor
WORKDIR /source
COPY pyproject.toml README.md LICENSE deploy/constraints.txt ./
COPY monitor monitor
COPY trainer trainer
RUN uv pip install --python /opt/wood-monitor --no-cache --compile-bytecode --torch-backend "$TORCH_BACKEND" \
    --constraints constraints.txt ".[$EXTRAS]"

FROM python:3.12-slim
ARG TORCH_BACKEND=cpu
# On a GPU, the `light` and `paper` presets use Triton, which compiles C at run time.
RUN if [ "$TORCH_BACKEND" != cpu ]; then \
        apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*; \
    fi
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/wood-monitor wood
COPY --from=build /opt/wood-monitor /opt/wood-monitor
ENV PATH=/opt/wood-monitor/bin:$PATH
# Where GKE mounts the GPU's driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
ENV HF_HOME=/var/lib/wood-monitor/huggingface
ENV WOOD_HTTP_HOST=0.0.0.0
USER 10001:10001
WORKDIR /var/lib/wood-monitor
EXPOSE 9108
CMD ["wood-monitor", "run", "--model", "/var/lib/wood-monitor/registry", "--http-port", "9108"]
