# Debian, as google-re2 has no wheel for musl.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
WORKDIR /src
COPY requirements.txt ./
RUN python3 -m venv /opt/scaler && /opt/scaler/bin/pip install --no-cache-dir -r requirements.txt
COPY pyproject.toml README.md ./
COPY matchers matchers
COPY scaler scaler
RUN /opt/scaler/bin/pip install --no-cache-dir --no-deps . && /opt/scaler/bin/pip check

FROM ${BASE}
COPY --from=build /opt/scaler /opt/scaler
ENV PATH=/opt/scaler/bin:$PATH
USER 65532:65532
EXPOSE 9090 8080
ENTRYPOINT ["keda-azure-scaler"]
CMD ["serve", "--listen=:9090", "--http-listen=:8080"]
