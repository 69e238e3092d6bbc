FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /out/ratelimitd ./cmd/ratelimitd
# Under this name it takes the settings of envoyproxy/ratelimit.
RUN mkdir /out/bin && ln -s /ratelimitd /out/bin/ratelimit

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ /
USER 65532:65532
# Nothing outside a container reaches its loopback. The admin listener stays there until it has a token.
ENV RATELIMITD_LISTEN=:8080 RATELIMITD_GRPC_LISTEN=:8081
EXPOSE 8080 8081
ENTRYPOINT ["/ratelimitd"]
CMD ["serve"]
