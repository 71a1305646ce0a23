FROM python:3.11-slim AS base
# The kernel is compiled when the image is built, as a container may have nowhere to keep it. numba would compile for
# the builder's own processor, and then again on any other. "generic" is for every processor of the architecture.
ENV PATH=/opt/rackfit/bin:$PATH RACKFIT_CACHE=/opt/rackfit/kernel NUMBA_CPU_NAME=generic

FROM base AS build
COPY . /source
RUN python -m venv /opt/rackfit \
    && /opt/rackfit/bin/pip install --no-cache-dir --constraint /source/.ci/constraints.txt "/source[kube,postgres]"
RUN python -c "from rackfit.cluster import generate; from rackfit.engine import Engine; Engine(generate(1))"

FROM base
COPY --from=build /opt/rackfit /opt/rackfit
USER 65532:65532
ENTRYPOINT ["rackfit"]
CMD ["--help"]
