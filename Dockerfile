FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY proxy proxy
RUN python -m venv --without-pip /opt/warmfront \
    && pip --python /opt/warmfront/bin/python install --no-cache-dir --constraint constraints.txt '.[otel]' numpy

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --create-home warmfront \
    && install --directory --owner warmfront --group warmfront /home/warmfront/.cache /var/lib/warmfront
COPY --from=build /opt/warmfront /opt/warmfront
ENV PATH=/opt/warmfront/bin:$PATH \
    WARMFRONT_HOST=0.0.0.0 \
    WARMFRONT_STATE_DIR=/var/lib/warmfront
VOLUME /var/lib/warmfront
USER 10001
EXPOSE 8400
HEALTHCHECK --interval=10s --timeout=5s --start-period=20s CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ.get('WARMFRONT_PORT') or 8400)); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["warmfront"]
CMD ["serve"]
