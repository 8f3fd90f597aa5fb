# From the repository's root: docker build -f examples/container/Dockerfile -t fairgate .
FROM node:24-trixie AS build
WORKDIR /opt/fairgate
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts
COPY tsconfig.json ./
COPY etc/licenses etc/licenses
COPY native native
COPY scripts scripts
COPY src src
RUN node scripts/build-native.js --strict && npm run build
RUN npm ci --ignore-scripts --omit=dev --omit=optional

FROM node:24-trixie-slim
WORKDIR /opt/fairgate
COPY --from=build /opt/fairgate/package.json package.json
COPY --from=build /opt/fairgate/node_modules node_modules
COPY --from=build /opt/fairgate/native/build native/build
COPY --from=build /opt/fairgate/dist dist
USER 1000:1000
EXPOSE 6432 9127
# Docker sends TERM, and kills 10 s later.
ENTRYPOINT ["node", "dist/cli/main.js", "proxy", "--listen", "*", "--metrics-port", "9127", "--set", "shutdown_timeout=8"]
# An empty URL takes everything from PGHOST, PGUSER, PGPASSWORD and the rest.
CMD ["postgres://"]
