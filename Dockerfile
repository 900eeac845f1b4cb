FROM python:3.12-slim

COPY pyproject.toml README.md LICENSE /source/
COPY connectors /source/connectors
COPY streams /source/streams
COPY topostream /source/topostream
RUN pip install --no-cache-dir /source && rm -r /source

# Without Kafka the topics are kept here. Any user may write to it, since some clusters choose the user themselves.
RUN mkdir -p -m 1777 /var/lib/topostream
ENV TOPOSTREAM_DATA=/var/lib/topostream

WORKDIR /app
COPY examples examples
COPY config config

USER 65532:65532
ENTRYPOINT ["topostream"]
CMD ["--help"]
