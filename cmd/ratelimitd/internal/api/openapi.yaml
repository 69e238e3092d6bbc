openapi: 3.0.3
info:
  title: ratelimitd
  version: "1"
  description: A request is a map of attributes. Every limit that matches applies, all or nothing.
security: [{}, {token: []}]
paths:
  /v1/allow:
    post:
      operationId: allow
      summary: Charge the request if it fits
      requestBody: {$ref: "#/components/requestBodies/Request"}
      responses: &decisions
        "200": {$ref: "#/components/responses/Decision"}
        "429": {$ref: "#/components/responses/Decision"}
        "400": {$ref: "#/components/responses/Problem"}
        "401": {$ref: "#/components/responses/Problem"}
        "403": {$ref: "#/components/responses/Problem"}
        "413": {$ref: "#/components/responses/Problem"}
        "500": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/Problem"}
  /v1/peek:
    post:
      operationId: peek
      summary: Say whether allow would pass, and charge nothing
      requestBody: {$ref: "#/components/requestBodies/Request"}
      responses: *decisions
  /v1/charge:
    post:
      operationId: charge
      summary: Record usage even past the limit. A 429 was recorded too, so do not retry it
      requestBody: {$ref: "#/components/requestBodies/Request"}
      responses: *decisions
  /v1/usage:
    post:
      operationId: usage
      summary: Give each limit's figures, with a 200 even if the quota is spent
      requestBody: {$ref: "#/components/requestBodies/Request"}
      responses: *decisions
  /v1/settle:
    post:
      operationId: settle
      summary: Correct a receipt's costs, free its slots and reset the limits named. A repeat changes nothing
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [receipt]
              properties:
                receipt: {type: string}
                cost: {type: integer, format: int64, minimum: 0, description: The real cost under the limits that costs does not price. The default is what was charged.}
                costs: &costs
                  type: object
                  description: The cost under the limits that name it.
                  additionalProperties: {type: integer, format: int64, minimum: 0}
                reset: {type: array, items: {type: string}, description: Limits under which to forget the key's usage and bans.}
      responses:
        "200": {$ref: "#/components/responses/Decision"}
        "400": {$ref: "#/components/responses/Problem"}
        "401": {$ref: "#/components/responses/Problem"}
        "403": {$ref: "#/components/responses/Problem"}
        "410": {$ref: "#/components/responses/Problem"}
        "413": {$ref: "#/components/responses/Problem"}
        "500": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/Problem"}
  /v1/renew:
    post:
      operationId: renew
      summary: Keep a receipt's slots for another period. A 410 means that they are lost
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [receipt]
              properties:
                receipt: {type: string}
      responses:
        "200":
          description: The slots are kept.
          content:
            application/json:
              schema: {type: object, additionalProperties: false, required: [renewed], properties: {renewed: {type: boolean}}}
        "400": {$ref: "#/components/responses/Problem"}
        "401": {$ref: "#/components/responses/Problem"}
        "403": {$ref: "#/components/responses/Problem"}
        "410": {$ref: "#/components/responses/Problem"}
        "413": {$ref: "#/components/responses/Problem"}
        "500": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/Problem"}
  /v1/refund:
    post:
      operationId: refund
      summary: Give back what a receipt charged and still counts, once
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [receipt]
              properties:
                receipt: {type: string}
                cost: {type: integer, format: int64, minimum: 0, description: How much to give back. The default is all of it.}
      responses:
        "200": {$ref: "#/components/responses/Decision"}
        "400": {$ref: "#/components/responses/Problem"}
        "401": {$ref: "#/components/responses/Problem"}
        "403": {$ref: "#/components/responses/Problem"}
        "409": {$ref: "#/components/responses/Problem"}
        "410": {$ref: "#/components/responses/Problem"}
        "413": {$ref: "#/components/responses/Problem"}
        "500": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/Problem"}
  /v1/auth:
    parameters: &forwarded
      - {name: X-Forwarded-For, in: header, schema: {type: string}}
      - {name: X-Forwarded-Method, in: header, schema: {type: string}}
      - {name: X-Forwarded-Host, in: header, schema: {type: string}}
      - {name: X-Forwarded-Uri, in: header, schema: {type: string}}
    get:
      operationId: auth
      summary: Forward auth for Caddy and Traefik, with any method. A 403 means that the peer is not a trusted proxy
      security: []
      responses: &authResponses
        "200": {description: Let the request through.}
        "429": {$ref: "#/components/responses/Problem"}
        "400": {$ref: "#/components/responses/Problem"}
        "403": {$ref: "#/components/responses/Problem"}
        "501": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/Problem"}
  /v1/auth/nginx:
    parameters: *forwarded
    get:
      operationId: authNginx
      summary: Forward auth in which a denial is 403, and an untrusted peer 421
      security: []
      responses: &nginxResponses
        "200": {description: Let the request through.}
        "403": {$ref: "#/components/responses/Problem"}
        "400": {$ref: "#/components/responses/Problem"}
        "421": {$ref: "#/components/responses/Problem"}
        "501": {$ref: "#/components/responses/Problem"}
        "503": {$ref: "#/components/responses/Problem"}
  /v1/auth/ingress-nginx:
    parameters:
      - {name: X-Forwarded-For, in: header, schema: {type: string}}
      - {name: X-Original-Method, in: header, schema: {type: string}}
      - {name: X-Original-URL, in: header, schema: {type: string}}
    get:
      operationId: authIngressNginx
      summary: Forward auth for ingress-nginx's auth-url, with nginx's statuses
      security: []
      responses: *nginxResponses
  /v1/auth/envoy/{path}:
    parameters:
      - {name: path, in: path, required: true, description: "The client's path, slashes and all.", schema: {type: string}}
      - {name: X-Forwarded-For, in: header, schema: {type: string}}
    get:
      operationId: authEnvoy
      summary: Forward auth for Envoy's ext_authz, which sends the client's own method and host
      security: []
      responses: *authResponses
  /healthz:
    get:
      operationId: health
      security: []
      responses:
        "200": {description: The process is up.}
  /readyz:
    get:
      operationId: ready
      security: []
      responses:
        "200": {description: "The replica decides, through Redis or on its fallback."}
        "503": {description: "The replica has never reached Redis, and was given no --instances."}
components:
  securitySchemes:
    token: {type: http, scheme: bearer}
  requestBodies:
    Request:
      required: true
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            properties:
              attributes:
                type: object
                maxProperties: 64
                description: A number or a boolean counts as its text, and null as no attribute.
                additionalProperties:
                  nullable: true
                  oneOf: [{type: string, maxLength: 8192}, {type: integer}, {type: boolean}]
              cost: {type: integer, format: int64, minimum: 0, default: 1, description: The cost under the limits that costs does not price.}
              costs: *costs
              up_to: {type: boolean, description: For allow only. Charges as much of the cost as fits now.}
              max_wait:
                type: string
                example: 250ms
                description: For allow only. Books a place in a bucket up to this far ahead; the caller then waits for delay_ms.
  responses:
    Problem:
      description: Why the request was refused.
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [code, message]
            properties:
              code: {type: integer}
              message: {type: string}
    Decision:
      description: The strictest limit's figures, and each limit's. Times are rounded up.
      headers:
        Retry-After: {schema: {type: integer}}
        RateLimit: {schema: {type: string}}
        RateLimit-Policy: {schema: {type: string}}
        X-RateLimit-Limit: {schema: {type: integer, format: int64}}
        X-RateLimit-Remaining: {schema: {type: integer, format: int64}}
        X-RateLimit-Reset: {schema: {type: integer, format: int64}, description: Seconds from now.}
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [allowed, remaining, retry_after_ms, reset_after_ms, delay_ms, degraded, limits]
            properties:
              code: {type: integer, description: Only in a 429.}
              message: {type: string, description: Only in a 429.}
              allowed: {type: boolean}
              never: {type: boolean, description: "Denied, and waiting cannot help."}
              granted: {type: integer, format: int64, description: "With up_to, how much was charged."}
              repeat: {type: boolean, description: The receipt had been settled already.}
              banned_for_ms: {type: integer, format: int64}
              remaining: {type: integer, format: int64, nullable: true, description: Null if no limit is enforced.}
              retry_after_ms: {type: integer, format: int64}
              reset_after_ms: {type: integer, format: int64}
              delay_ms: {type: integer, format: int64}
              degraded: {type: boolean, description: The fallback answered.}
              receipt: {type: string, description: "For settle, renew and refund, if any limit applied. Keep it from end users."}
              limits:
                type: array
                items:
                  type: object
                  additionalProperties: false
                  required: [name, allowed, count, period_ms, used, remaining, retry_after_ms, reset_after_ms]
                  properties:
                    name: {type: string}
                    allowed: {type: boolean}
                    shadow: {type: boolean}
                    count: {type: integer, format: int64}
                    period_ms: {type: integer, format: int64}
                    calendar: {type: string, enum: [day, week, month, year]}
                    resets_at: {type: string, format: date-time, description: When the calendar period ends.}
                    banned_for_ms: {type: integer, format: int64}
                    used: {type: integer, format: int64, description: Charges can take it past the count.}
                    remaining: {type: integer, format: int64}
                    retry_after_ms: {type: integer, format: int64}
                    reset_after_ms: {type: integer, format: int64}
