FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/rackfit \
    && /opt/rackfit/bin/pip install --no-cache-dir --constraint /source/.ci/constraints.txt "/source[kube,postgres]"

FROM python:3.11-slim
COPY --from=build /opt/rackfit /opt/rackfit
ENV PATH=/opt/rackfit/bin:$PATH
USER 65532:65532
ENTRYPOINT ["rackfit"]
CMD ["--help"]
