# From the repository's root:  docker build -f deploy/Dockerfile -t churnwatch .
# For CUDA, add:               --build-arg TORCH_BACKEND=cu130  (whichever build suits the host's driver)
FROM python:3.11-slim AS build
ARG TORCH_BACKEND=cpu
ENV VIRTUAL_ENV=/opt/churnwatch UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
RUN pip install --no-cache-dir uv && uv venv $VIRTUAL_ENV
WORKDIR /src
COPY . .
RUN uv pip install --torch-backend "$TORCH_BACKEND" --constraints requirements.txt ".[demo]"

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group churnwatch && install -d -o churnwatch -g churnwatch /data
COPY --from=build /opt/churnwatch /opt/churnwatch
ENV PATH=/opt/churnwatch/bin:$PATH NUMBA_CACHE_DIR=/tmp/numba CHURNWATCH_DATA_DIR=/data
USER 10001
WORKDIR /data
ENTRYPOINT ["churnwatch"]
CMD ["worker"]
