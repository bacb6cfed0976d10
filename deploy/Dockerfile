# docker build -f deploy/Dockerfile -t weir .
# docker run -p 127.0.0.1:8080:8080 -v weir:/var/lib/weir weir
#
# For a GPU, give BUILD an image that has nvcc, BASE one of the same distribution, and run with --gpus all.
ARG BUILD=debian:12-slim
ARG BASE=debian:12-slim

FROM ${BUILD} AS build
COPY . /weir
RUN /weir/scripts/package

FROM ${BASE}
COPY --from=build /weir/build-package/*.deb /tmp/
RUN apt-get update && apt-get install -y --no-install-recommends /tmp/*.deb && rm -r /tmp/*.deb /var/lib/apt/lists/* \
    && useradd --system --create-home --home-dir /var/lib/weir weir
USER weir
ENV HF_HOME=/var/lib/weir
VOLUME /var/lib/weir
EXPOSE 8080
ENTRYPOINT ["weir"]
CMD ["serve", "--host", "0.0.0.0"]
