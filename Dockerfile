# Serves the project mounted at /project. See docs/serving.md.
FROM python:3.11-slim
COPY requirements.lock /source/
RUN pip install --no-cache-dir --no-deps --requirement /source/requirements.lock
COPY . /source
RUN pip install --no-cache-dir --no-deps --no-build-isolation /source \
    && useradd --create-home --uid 1000 vitrail
USER vitrail
WORKDIR /project
EXPOSE 8000 11112
ENTRYPOINT ["vitrail"]
CMD ["serve", "--host", "0.0.0.0", "--tls-cert", "/tls/cert.pem", "--tls-key", "/tls/key.pem"]
