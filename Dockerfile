ARG BASE=python:3.13-slim

FROM $BASE AS build
RUN pip install --no-cache-dir --quiet uv && python -m venv --without-pip /opt/toolcrib
ENV UV_PYTHON=/opt/toolcrib/bin/python UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 UV_SYSTEM_CERTS=1
WORKDIR /source
COPY pyproject.toml constraints.txt ./
# Only `toolcrib up` needs py-rattler.
RUN echo py-rattler > unwanted.txt && uv pip install --quiet -c constraints.txt --excludes unwanted.txt -r pyproject.toml
COPY . .
RUN uv pip install --quiet --no-deps .

FROM $BASE
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends libseccomp2 \
    && apt-get clean && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/toolcrib /opt/toolcrib
ENV PATH=/opt/toolcrib/bin:$PATH PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["toolcrib"]
CMD ["--help"]
