# `deploy/image/build` assembles the context. No step needs a registry or the network.
FROM scratch
COPY root/ /
COPY entrypoint kelpie /usr/local/bin/
ENV PATH=/usr/local/bin:/usr/bin:/bin KELPIE_DATA_DIR=/var/lib/kelpie container=docker
ENTRYPOINT ["entrypoint"]
CMD ["kelpie", "--help"]
