openapi: 3.1.0
info:
  title: netqueue socket API
  version: "1"
  license: {name: MIT, identifier: MIT}
  description: |
    `netqueued` speaks HTTP/1.1 on a Unix socket. Whoever can open the socket is an operator.

        curl --unix-socket /run/netqueue/netqueue.sock http://netqueue/v1/status

    Later releases may add routes, fields, reasons and states of a destination. Requests are described in their plain
    form; the daemon also takes some others, such as words in any case. A query parameter with an empty value is left
    out when reading, and gets 400 in a change.
servers:
  - url: http://netqueue
    description: The daemon's Unix socket. The host's name does not matter.
security: []
tags:
  - {name: Sending, description: Queueing a request.}
  - {name: Job, description: One job.}
  - {name: Jobs, description: The jobs that match a filter.}
  - {name: Flow, description: Stopping and starting deliveries.}
  - {name: Health, description: How things stand.}
  - {name: Cache, description: Reads through the cache.}
  - {name: Credentials, description: "Secrets go in, and none comes out."}

paths:
  /v1/send/{target}:
    description: |
      The request is the job, also with methods that are not listed here. Its method, target, headers and body are
      kept byte for byte, less `Host`, `Expect`, hop-by-hop headers and the options. An unknown `Netqueue-*` header
      gets 400.
    parameters:
      - $ref: "#/components/parameters/Target"
      - name: Idempotency-Key
        in: header
        description: Sent to the server, and random if absent. It is unique for a server, group and credential.
        schema: {$ref: "#/components/schemas/Name"}
      - name: Netqueue-Lane
        in: header
        description: The jobs of a lane go one at a time, in the order accepted.
        schema: {$ref: "#/components/schemas/Name"}
      - name: Netqueue-Strict
        in: header
        description: If the job fails, it blocks its lane. It needs a lane.
        schema: {type: boolean, default: false}
      - name: Netqueue-Group
        in: header
        description: Gives tenants that share a host their own throttling, limits and keys.
        schema: {$ref: "#/components/schemas/Name"}
      - name: Netqueue-Replace
        in: header
        description: Cancels older unfinished jobs with this tag.
        schema: {$ref: "#/components/schemas/Name"}
      - name: Netqueue-After
        in: header
        description: Waits for that job's delivery, and fills `{{after/POINTER}}` from its response.
        schema: {$ref: "#/components/schemas/JobID"}
      - name: Netqueue-Delay
        in: header
        description: Is not sent until this long after acceptance.
        schema: {$ref: "#/components/schemas/Duration"}
      - name: Netqueue-At
        in: header
        description: Is not sent before this time.
        schema: {$ref: "#/components/schemas/Time"}
      - name: Netqueue-Expire
        in: header
        description: Fails if it is not delivered this long after acceptance. It must be due before then.
        schema: {$ref: "#/components/schemas/Duration"}
      - name: Netqueue-Metered
        in: header
        description: What the job does while the link is metered.
        schema: {$ref: "#/components/schemas/Metered"}
      - name: Netqueue-Priority
        in: header
        description: Higher first, within a destination.
        schema: {$ref: "#/components/schemas/Priority"}
      - name: Netqueue-Max-Attempts
        in: header
        schema: {$ref: "#/components/schemas/MaxAttempts"}
      - name: Netqueue-Retry-On
        in: header
        description: More statuses to retry, joined by commas.
        schema: {$ref: "#/components/schemas/Statuses"}
      - name: Netqueue-Success-On
        in: header
        description: More statuses that count as delivered, joined by commas.
        schema: {$ref: "#/components/schemas/Statuses"}
      - name: Netqueue-At-Most-Once
        in: header
        description: Is never sent again by itself once the server may have acted.
        schema: {type: boolean, default: false}
      - $ref: "#/components/parameters/Credential"
      - $ref: "#/components/parameters/PublicOnly"
      - $ref: "#/components/parameters/Needs"
      - $ref: "#/components/parameters/Substitute"
      - $ref: "#/components/parameters/Literal"
      - $ref: "#/components/parameters/IfMatchAfter"
      - name: Netqueue-Record
        in: header
        description: What a gateway knows of a write to a collection. Such a job is never batched, and keeps its body.
        schema: {type: string, minLength: 1}
      - name: Netqueue-Upload
        in: header
        description: Uploads the body of a PUT or a POST in pieces, by this protocol, and resumes it after a break.
        schema: {$ref: "#/components/schemas/UploadProtocol"}
      - name: Netqueue-Download
        in: header
        description: Keeps the whole response, however large, and resumes it after a break.
        schema: {type: boolean, default: false}
      - name: Netqueue-Sha256
        in: header
        description: Fails a download that does not have this hash.
        schema: {$ref: "#/components/schemas/SHA256"}
      - name: Netqueue-Label
        in: header
        description: Text by whose start the submitter can list its jobs.
        schema: {type: string, minLength: 1, maxLength: 8702}
      - name: Netqueue-User-Info
        in: header
        description: Text that is kept for the submitter.
        schema: {type: string, minLength: 1}
    post:
      operationId: sendPost
      tags: [Sending]
      summary: Queue a POST
      requestBody: {$ref: "#/components/requestBodies/Job"}
      responses: &sent
        "200":
          description: The key is known, with the same method, target and body. This is the existing job.
          headers: &location
            Location:
              required: true
              description: The job's route.
              schema: {type: string, pattern: "^/v1/jobs/[0-9a-z]+$"}
          content: {application/json: {schema: {$ref: "#/components/schemas/Receipt"}}}
        "202":
          description: The job is on disk.
          headers: *location
          content: {application/json: {schema: {$ref: "#/components/schemas/Receipt"}}}
        "400": {$ref: "#/components/responses/BadInput"}
        "409":
          description: The key is known, with other content.
          headers: &problemHeader {Netqueue-Problem: {$ref: "#/components/headers/Problem"}}
          content: &problem {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
        "507": {$ref: "#/components/responses/Full"}
        default: {$ref: "#/components/responses/Refusal"}
    put:
      operationId: sendPut
      tags: [Sending]
      summary: Queue a PUT
      requestBody: {$ref: "#/components/requestBodies/Job"}
      responses: *sent
    patch:
      operationId: sendPatch
      tags: [Sending]
      summary: Queue a PATCH
      requestBody: {$ref: "#/components/requestBodies/Job"}
      responses: *sent
    delete: {operationId: sendDelete, tags: [Sending], summary: Queue a DELETE, responses: *sent}
    get: {operationId: sendGet, tags: [Sending], summary: Queue a GET, responses: *sent}

  /v1/jobs/{id}:
    parameters: &id [{$ref: "#/components/parameters/JobID"}]
    get:
      operationId: showJob
      tags: [Job]
      summary: Show a job, with its headers
      parameters:
        - name: wait
          in: query
          description: Answer as soon as the job has ended, or else after this long.
          schema: {$ref: "#/components/schemas/Duration"}
        - $ref: "#/components/parameters/Reveal"
      responses:
        "200": {$ref: "#/components/responses/Job"}
        "400": {$ref: "#/components/responses/BadInput"}
        "404": {$ref: "#/components/responses/NotFound"}
        default: {$ref: "#/components/responses/Refusal"}
    delete:
      operationId: removeJob
      tags: [Job]
      summary: Delete a job, and its key
      responses:
        "204": {description: It is gone.}
        "400": {$ref: "#/components/responses/BadInput"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {description: It is running., content: *problem}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/jobs/{id}/request:
    parameters: *id
    get:
      operationId: getRequestBody
      tags: [Job]
      summary: Get a job's body
      responses:
        "200":
          description: The body, with the `Content-Type` and `Content-Encoding` that it was queued with, if any.
          content: {"*/*": {}}
        "400": {$ref: "#/components/responses/BadInput"}
        "404": {$ref: "#/components/responses/NotFound"}
        "410": {$ref: "#/components/responses/Gone"}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/jobs/{id}/response:
    parameters: *id
    get:
      operationId: getResponseBody
      tags: [Job]
      summary: Get the body of a job's last response
      responses:
        "200":
          description: The body, with the server's `Content-Type` and `Content-Encoding`, if any.
          headers:
            Netqueue-Status:
              required: true
              description: The server's status.
              schema: {$ref: "#/components/schemas/HTTPStatus"}
            Netqueue-Truncated:
              description: The body was cut, because it was over 16 MiB or arrived too slowly.
              schema: {type: string, const: "true"}
          content: {"*/*": {}}
        "400": {$ref: "#/components/responses/BadInput"}
        "404": {description: "There is no such job, or it has no response.", content: *problem}
        "410": {$ref: "#/components/responses/Gone"}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/jobs/{id}/retry:
    parameters: *id
    post:
      operationId: retryJob
      tags: [Job]
      summary: Send a job again, at its old place in its lane
      requestBody: {$ref: "#/components/requestBodies/Edit"}
      responses: &changedJob
        "200": {$ref: "#/components/responses/Job"}
        "400": {$ref: "#/components/responses/BadInput"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {description: "The job's state does not allow it, or its key is taken.", content: *problem}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/jobs/{id}/cancel:
    parameters: *id
    post:
      operationId: cancelJob
      tags: [Job]
      summary: Stop a job from being sent
      description: A running job is cancelled when its attempt ends, unless that delivers it.
      responses: *changedJob

  /v1/jobs/{id}/hold:
    parameters: *id
    post:
      operationId: holdJob
      tags: [Job]
      summary: Keep a job back, with its lane
      description: A running job is held when its attempt ends, unless that delivers it.
      responses: *changedJob

  /v1/jobs/{id}/release:
    parameters: *id
    post: {operationId: releaseJob, tags: [Job], summary: Let a held job go, responses: *changedJob}

  /v1/jobs:
    parameters: &filters
      - name: state
        in: query
        description: Any of these, joined by commas. `waiting` includes jobs that are running.
        explode: false
        schema: {type: array, minItems: 1, items: {$ref: "#/components/schemas/JobState"}}
      - name: reason
        in: query
        description: "`replaced` also finds failed jobs that a newer one has replaced."
        schema: {$ref: "#/components/schemas/Reason"}
      - name: status
        in: query
        description: The HTTP status of the last attempt, or `none`.
        schema: {type: string, pattern: "^([1-9][0-9]{2}|none)$"}
      - {name: lane, in: query, schema: {type: string, minLength: 1}}
      - $ref: "#/components/parameters/Destination"
      - {name: group, in: query, schema: {type: string, minLength: 1}}
      - {name: identity, in: query, description: The name of the credential., schema: {type: string, minLength: 1}}
      - {name: label, in: query, description: The start of the label., schema: {type: string, minLength: 1}}
      - {name: key, in: query, description: The idempotency key., schema: {type: string, minLength: 1}}
      - name: since
        in: query
        description: Accepted from then on, or for a replay delivered. A duration counts back from now.
        schema: &when {anyOf: [{$ref: "#/components/schemas/Duration"}, {$ref: "#/components/schemas/Time"}]}
      - {name: until, in: query, description: The same for the span's end., schema: *when}
    get:
      operationId: listJobs
      tags: [Jobs]
      summary: List jobs, oldest first
      parameters:
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/Cursor"
        - $ref: "#/components/parameters/Reveal"
      responses:
        "200":
          description: A page of jobs, without their headers.
          content: {application/json: {schema: {$ref: "#/components/schemas/JobPage"}}}
        "400": {$ref: "#/components/responses/BadInput"}
        default: {$ref: "#/components/responses/Refusal"}
    delete:
      operationId: removeJobs
      tags: [Jobs]
      summary: Delete jobs that are not running
      parameters: &all
        - name: all
          in: query
          description: It must be true if there is no filter.
          schema: {type: boolean, default: false}
      responses: &changedJobs
        "200":
          description: How many jobs changed. Those whose state does not allow it are passed over.
          content: &count {application/json: {schema: {$ref: "#/components/schemas/ChangeCount"}}}
        "400": {$ref: "#/components/responses/BadInput"}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/jobs/retry:
    parameters: *filters
    post:
      operationId: retryJobs
      tags: [Jobs]
      summary: Send jobs again
      description: A `url` with a path is taken only if all the jobs have one path and query. A lone `/` is no path.
      parameters: *all
      requestBody: {$ref: "#/components/requestBodies/Edit"}
      responses: *changedJobs

  /v1/jobs/cancel:
    parameters: *filters
    post: {operationId: cancelJobs, tags: [Jobs], summary: Cancel jobs, parameters: *all, responses: *changedJobs}

  /v1/jobs/hold:
    parameters: *filters
    post: {operationId: holdJobs, tags: [Jobs], summary: Hold jobs, parameters: *all, responses: *changedJobs}

  /v1/jobs/release:
    parameters: *filters
    post: {operationId: releaseJobs, tags: [Jobs], summary: Release jobs, parameters: *all, responses: *changedJobs}

  /v1/export:
    parameters: *filters
    get:
      operationId: exportJobs
      tags: [Jobs]
      summary: Export jobs, oldest first
      description: Without `state`, `reason` or `all`, it gives the unfinished and failed jobs. Nothing is masked.
      parameters:
        - {name: all, in: query, description: Jobs in every state., schema: {type: boolean, default: false}}
      responses:
        "200":
          description: JSON Lines. Each line is a `JobLine`.
          content: {application/x-ndjson: {}}
        "400": {$ref: "#/components/responses/BadInput"}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/import:
    post:
      operationId: importJobs
      tags: [Jobs]
      summary: Import jobs
      description: The whole file is checked first. Jobs whose keys are known are skipped.
      requestBody:
        description: JSON Lines, each a `JobLine`, or one array of them; at most 4 GiB. The media type is not looked at.
        content:
          application/x-ndjson:
            schema: {type: string, format: binary}
          application/json:
            schema: {type: array, items: {$ref: "#/components/schemas/JobLine"}}
            example: [{url: "shop:/orders", json: {sku: 7}, key: order-7}]
      responses:
        "200":
          description: The jobs are on disk.
          content: {application/json: {schema: {$ref: "#/components/schemas/ImportCount"}}}
        "400": {description: "A line is bad, and `detail` names it.", content: *problem}
        "507": {$ref: "#/components/responses/Full"}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/replay:
    parameters: *filters
    post:
      operationId: replay
      tags: [Jobs]
      summary: Send delivered jobs again
      description: It takes either ids or filters. Each lane goes in its first order, and a batch goes whole.
      parameters:
        - {name: all, in: query, description: Every delivered job., schema: {type: boolean, default: false}}
        - {name: id, in: query, schema: {type: array, items: {$ref: "#/components/schemas/JobID"}}}
        - {name: new_key, in: query, description: Give each a fresh key., schema: {type: boolean, default: false}}
        - {name: dry_run, in: query, description: Only count them., schema: {type: boolean, default: false}}
      responses:
        "200":
          description: How many jobs wait again, and which were skipped.
          content:
            application/json:
              schema:
                type: object
                required: [replayed, skipped]
                properties:
                  replayed: {$ref: "#/components/schemas/Count"}
                  skipped:
                    type: array
                    items:
                      type: object
                      required: [reason, count, ids]
                      properties:
                        reason: {type: string, enum: [body_gone, at_most_once, superseded, got_error, parent_skipped]}
                        count: {$ref: "#/components/schemas/Count"}
                        ids:
                          description: The first 10,000.
                          type: array
                          items: {$ref: "#/components/schemas/JobID"}
        "400": {$ref: "#/components/responses/BadInput"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {description: A job that was named is not delivered. Nothing was changed., content: *problem}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/flush:
    parameters: *filters
    post:
      operationId: flush
      tags: [Flow]
      summary: Probe and retry now
      description: "`Retry-After` and delays still hold."
      parameters:
        - name: wait
          in: query
          description: Then wait, at most this long, until no job that matches is unfinished.
          schema: {$ref: "#/components/schemas/Duration"}
      responses:
        "200":
          description: What was done. Only a reply to `wait` has `outcome` and `failed`.
          content:
            application/json:
              schema:
                type: object
                required: [changed]
                properties:
                  changed: {$ref: "#/components/schemas/Count", description: Jobs whose backoff was cut short.}
                  outcome:
                    description: "`unreachable` means that all that is left waits for servers that are out of reach."
                    type: string
                    enum: [finished, timeout, unreachable]
                  failed: {$ref: "#/components/schemas/Count", description: Jobs that failed meanwhile.}
        "400": {$ref: "#/components/responses/BadInput"}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/pause:
    parameters: &destination
      - $ref: "#/components/parameters/Destination"
      - name: group
        in: query
        description: Only this group's share of the destination. It needs a destination.
        schema: {$ref: "#/components/schemas/Name"}
    post:
      operationId: pause
      tags: [Flow]
      summary: Stop sending to a destination, or without one to all
      responses: &switched
        "200": {description: "`changed` is 1, or 0 if it was so already.", content: *count}
        "400": {$ref: "#/components/responses/BadInput"}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/resume:
    parameters: *destination
    post: {operationId: resume, tags: [Flow], summary: End a pause, responses: *switched}

  /v1/link:
    get:
      operationId: link
      tags: [Flow]
      summary: Get whether the link is metered, and the bytes used
      responses: &link
        "200":
          description: The link.
          content: {application/json: {schema: {$ref: "#/components/schemas/Link"}}}
        "400": {$ref: "#/components/responses/BadInput"}
        default: {$ref: "#/components/responses/Refusal"}
    put:
      operationId: setLink
      tags: [Flow]
      summary: Set whether the link is metered, for every destination and across restarts
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [mode]
              properties:
                mode: {$ref: "#/components/schemas/LinkMode"}
      responses: *link

  /v1/status:
    get:
      operationId: status
      tags: [Health]
      summary: Get counts, destinations, and problems with their cures
      responses:
        "200":
          description: How things stand.
          content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
        "400": {$ref: "#/components/responses/BadInput"}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/events:
    get:
      operationId: events
      tags: [Health]
      summary: Follow changes until the daemon stops
      responses:
        "200":
          description: |
            Server-sent events, after the comment `: listening`. The data of each is an `Event`, and its name is
            that event's `type`.
          content: {text/event-stream: {}}
        "400": {$ref: "#/components/responses/BadInput"}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/doctor:
    get:
      operationId: doctor
      tags: [Health]
      summary: Check the installation
      description: It changes nothing. It connects to each configured upstream, and may read the store for 20 s.
      responses:
        "200":
          description: The checks, passed or not.
          content: {application/json: {schema: {$ref: "#/components/schemas/DoctorReport"}}}
        "400": {$ref: "#/components/responses/BadInput"}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/key:
    put:
      operationId: rotateKey
      tags: [Credentials]
      summary: Begin a change of the daemon's key
      description: Both keys open the store, until the daemon has started with the new one. No job is rewritten.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [key]
              properties:
                key: {type: string, pattern: "^([0-9a-fA-F]{64}|[0-9a-zA-Z+/]{43}=)$", description: 32 random bytes.}
            example: {key: 8d4f6a0c1b2e3d4f5a6b7c8d9e0f1a2b3c4d5e6f708192a3b4c5d6e7f8091a2b}
      responses:
        "200":
          description: The new key now opens the store too.
          content:
            application/json:
              schema:
                type: object
                required: [key_file]
                properties:
                  key_file: {type: string, description: The file from which the daemon read its key.}
        "400": {$ref: "#/components/responses/BadInput"}
        "409": {$ref: "#/components/responses/Refusal"}
        "413": {$ref: "#/components/responses/Refusal"}
        default: {$ref: "#/components/responses/Refusal"}

  /metrics:
    get:
      operationId: metrics
      tags: [Health]
      summary: Get metrics
      responses:
        "200": {description: Prometheus text., content: {text/plain: {}}}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/fetch/{target}:
    description: Other headers go on to the server. Redirects are not followed, and nothing is retried.
    parameters:
      - $ref: "#/components/parameters/Target"
      - $ref: "#/components/parameters/Credential"
      - $ref: "#/components/parameters/PublicOnly"
      - name: Netqueue-Offline
        in: header
        description: Answer from the cache alone.
        schema: {type: boolean, default: false}
    get:
      operationId: fetch
      tags: [Cache]
      summary: Make a GET through the cache
      responses: &fetched
        "200": &relayed
          description: The server's response, whatever its status, or the stored copy.
          headers:
            Cache-Status: {required: true, description: RFC 9211., schema: {type: string}}
            Netqueue-Pending:
              description: How many of a gateway's queued writes name the same path.
              schema: {type: integer, minimum: 1}
            Netqueue-Framed:
              description: |
                The length of the body before framing, or `unknown`. It is sent only if the request has
                `TE: netqueue-frames` and the body is streamed. The body is then a series of frames: one byte for the
                kind, a 32-bit big-endian length, and that many bytes. Kind 0 is data. Kind 1 is the last frame, and
                says in text why the body ends early.
              schema: {type: string, pattern: "^([0-9]+|unknown)$"}
          content: {"*/*": {}}
        "400":
          description: A bad target, option or credential.
          headers: &own
            Netqueue-Error:
              description: Marks the daemon's own errors. Without it, the response is the server's.
              schema: {type: string, const: "true"}
            Netqueue-Problem: {$ref: "#/components/headers/Problem"}
          content: &eitherBody
            application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}
            "*/*": {}
        "502":
          description: "The request failed in another way, such as at an address that is not public."
          headers: *own
          content: *eitherBody
        "504":
          description: "The server is out of reach, and no usable copy is cached."
          headers: *own
          content: *eitherBody
        default: *relayed
    head: {operationId: fetchHead, tags: [Cache], summary: Make a HEAD through the cache, responses: *fetched}

  /v1/cache:
    get:
      operationId: listCache
      tags: [Cache]
      summary: List cached responses
      parameters:
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/Cursor"
      responses:
        "200":
          description: A page of entries.
          content: {application/json: {schema: {$ref: "#/components/schemas/CachePage"}}}
        "400": {$ref: "#/components/responses/BadInput"}
        default: {$ref: "#/components/responses/Refusal"}
    delete:
      operationId: clearCache
      tags: [Cache]
      summary: Empty the cache
      responses: &cleared
        "200": {description: How many responses were dropped., content: *count}
        "400": {$ref: "#/components/responses/BadInput"}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/cache/{target}:
    parameters: [{$ref: "#/components/parameters/Target"}]
    delete:
      operationId: clearTarget
      tags: [Cache]
      summary: Drop the cached responses at and beneath a target
      responses: *cleared

  /v1/credentials:
    get:
      operationId: listCredentials
      tags: [Credentials]
      summary: List credentials, by name
      responses:
        "200":
          description: All of them.
          content: {application/json: {schema: {$ref: "#/components/schemas/CredentialList"}}}
        "400": {$ref: "#/components/responses/BadInput"}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/credentials/{name}:
    parameters: &name [{name: name, in: path, required: true, schema: {$ref: "#/components/schemas/Name"}}]
    get:
      operationId: showCredential
      tags: [Credentials]
      summary: Show a credential
      responses:
        "200": {$ref: "#/components/responses/Credential"}
        "400": {$ref: "#/components/responses/BadInput"}
        "404": {$ref: "#/components/responses/NotFound"}
        default: {$ref: "#/components/responses/Refusal"}
    put:
      operationId: setCredential
      tags: [Credentials]
      summary: Set a credential
      description: Setting a name again keeps its jobs and its cache.
      requestBody:
        required: true
        description: At most 8 MiB.
        content:
          application/json:
            schema: {$ref: "#/components/schemas/NewCredential"}
            example: {kind: bearer, origins: ["https://shop.example"], secret: the-token}
      responses:
        "200": {$ref: "#/components/responses/Credential"}
        "400": {$ref: "#/components/responses/BadInput"}
        default: {$ref: "#/components/responses/Refusal"}
    delete:
      operationId: removeCredential
      tags: [Credentials]
      summary: Remove a credential, with its cookies and cached responses
      responses:
        "204": {description: It is gone.}
        "400": {$ref: "#/components/responses/BadInput"}
        "404": {$ref: "#/components/responses/NotFound"}
        default: {$ref: "#/components/responses/Refusal"}

  /v1/credentials/{name}/cookies:
    parameters: *name
    get:
      operationId: listCookies
      tags: [Credentials]
      summary: List a jar's cookies, without their values
      responses:
        "200":
          description: All of them.
          content: {application/json: {schema: {$ref: "#/components/schemas/CookieList"}}}
        "400": {description: "The credential is not a cookie jar, or is damaged.", content: *problem}
        "404": {$ref: "#/components/responses/NotFound"}
        default: {$ref: "#/components/responses/Refusal"}

components:
  parameters:
    Target:
      name: target
      in: path
      required: true
      description: |
        The whole rest of the request's target, query included, and **not percent-encoded again**, as in
        `/v1/send/https://shop.example/sales?till=7`. A generated client must be told to leave it as it is.
      schema: {$ref: "#/components/schemas/Target"}
    JobID: {name: id, in: path, required: true, schema: {$ref: "#/components/schemas/JobID"}}
    Credential:
      name: Netqueue-Credential
      in: header
      description: A named credential. It must exist, and be for the target's origin.
      schema: {$ref: "#/components/schemas/Name"}
    Needs:
      name: Netqueue-Needs
      in: header
      description: Up to 256 jobs, with commas between them. It waits for all, fails with any, and is revived with it.
      schema: {type: string, minLength: 1}
    Substitute:
      name: Netqueue-Substitute
      in: header
      description: A JSON array of the tokens to replace with values from the responses of earlier jobs.
      schema: {type: string, minLength: 1, examples: ['[{"token":"x1","job":"4k7m2p9qa1","pointer":"/id"}]']}
    IfMatchAfter:
      name: Netqueue-If-Match-After
      in: header
      description: A job that must end first. If it is delivered, its response's `ETag` replaces this job's `If-Match`.
      schema: {type: string, minLength: 1}
    Literal:
      name: Netqueue-Literal
      in: header
      description: Whether `{{after/…}}` in the request is only text.
      schema: {type: boolean, default: false}
    PublicOnly:
      name: Netqueue-Public-Only
      in: header
      description: For URLs from strangers. Each address must be public, and no upstream or cached copy is used.
      schema: {type: boolean, default: false}
    Destination:
      name: destination
      in: query
      description: An origin, or the name of a configured upstream.
      schema: {type: string, minLength: 1, examples: ["https://shop.example", shop]}
    Limit:
      name: limit
      in: query
      description: The most that a page may have. More than 1,000 counts as 1,000.
      schema: {type: integer, format: int64, minimum: 1, default: 100}
    Cursor: {name: cursor, in: query, description: The `next` of the page before., schema: {type: string}}
    Reveal:
      name: reveal
      in: query
      description: Do not mask query values and header values.
      schema: {type: boolean, default: false}

  headers:
    Problem:
      description: The error's JSON, which is otherwise the body. Only the reply to a HEAD has it.
      schema: {type: string, contentMediaType: application/problem+json}

  requestBodies:
    Job:
      description: Anything, up to 4 GiB.
      content: {"*/*": {schema: {type: string, format: binary}}}
    Edit:
      description: Changes to make first.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Edit"}
          example: {url: "https://new.example", headers: [[X-Version, "2"], [X-Debug]]}

  responses:
    Job:
      description: The job as it now is.
      content: {application/json: {schema: {$ref: "#/components/schemas/Job"}}}
    Credential:
      description: The credential, without its secret.
      content: {application/json: {schema: {$ref: "#/components/schemas/Credential"}}}
    BadInput:
      description: "A bad or unknown parameter, header or body. Nothing was changed."
      headers: *problemHeader
      content: *problem
    NotFound: {description: There is nothing by that id or name., content: *problem}
    Gone: {description: "The body is no longer kept, or is damaged.", content: *problem}
    Full:
      description: "The disk is full, or `max_size` or `max_backlog` is reached."
      headers: *problemHeader
      content: *problem
    Refusal:
      description: |
        What any route may answer:

        | Status | Meaning |
        |---|---|
        | 405 | The route takes other methods, which `Allow` lists |
        | 408 | The request stalled for 60 s |
        | 413, 414, 431 | The body, the target (8 KiB) or the headers (32 KiB) are over their limit |
        | 503 | The daemon is stopping, its store is not working, or 1,024 connections are open |
        | 507 | A change does not fit on the disk |

        What is not valid HTTP, or has a head over 64 KiB, is refused in HTML.
      headers: *problemHeader
      content: *problem

  schemas:
    Problem:
      description: RFC 9457.
      type: object
      required: [status, title, detail]
      properties:
        status: {type: integer, minimum: 400, maximum: 599}
        title: {type: string}
        detail: {type: string, description: "What went wrong, and what to do."}

    JobID: {type: string, pattern: "^[0-9a-hjkmnp-tv-z]{10,21}$", description: Opaque, examples: [k3f9x2m7q1]}
    JobState: {type: string, enum: [waiting, running, held, delivered, failed, cancelled]}
    Reason:
      description: Why a job failed, or, for the last three, was cancelled.
      type: string
      enum: [rejected, exhausted, expired, uncertain, dependency, damaged, mismatch, too_large, operator, replaced,
             dropped]
    Target:
      description: An `http://` or `https://` URL, or `NAME:/path` under a configured upstream. At most 8 KiB.
      type: string
      pattern: "^[A-Za-z0-9._~-]+:/"
      examples: ["https://shop.example/api/sales", "shop:/sales"]
    Name:
      description: At most 255 bytes, with no control character and no space at either end.
      type: string
      minLength: 1
      maxLength: 255
    Duration:
      description: At most 36,500 days.
      type: string
      pattern: "^([0-9]+(\\.[0-9]+)?(ms|s|m|h|d))+$"
      examples: [250ms, 1h30m]
    Time: {type: string, format: date-time, description: "RFC 3339. The daemon writes UTC, to the millisecond."}
    TimeOrNull: {type: [string, "null"], format: date-time}
    TextOrNull: {type: [string, "null"]}
    Count: {type: integer, format: int64, minimum: 0}
    HTTPStatus: {type: integer, minimum: 100, maximum: 999}
    UploadProtocol: {type: string, enum: [tus, s3]}
    SHA256: {type: string, pattern: "^[0-9a-fA-F]{64}$"}
    Progress:
      description: How far an upload or a download has come, in bytes.
      type: object
      required: [done, total, rate, seconds_left]
      properties:
        done: {$ref: "#/components/schemas/Count"}
        total: {type: [integer, "null"], description: Null while the length of a download is not known.}
        rate: {type: [integer, "null"], description: "Bytes a second, while it runs."}
        seconds_left: {type: [integer, "null"]}
    Priority: {type: integer, minimum: -1000000, maximum: 1000000, default: 0}
    MaxAttempts: {type: integer, minimum: 1, maximum: 1000000}
    Statuses: {type: array, minItems: 1, items: {type: integer, minimum: 200, maximum: 599}}
    Metered:
      description: "`wait` for an unmetered link, or at most for a duration; `allow` within the budget; or `always`."
      anyOf: [{type: string, enum: [wait, allow, always]}, {$ref: "#/components/schemas/Duration"}]
    LinkMode: {type: string, enum: [metered, unmetered, auto], description: "`auto` follows NetworkManager."}
    Headers:
      description: Pairs of name and value, in order. Only `GET /v1/jobs/{id}` gives them.
      type: array
      items: {type: array, minItems: 2, maxItems: 2, items: {type: string}}
    Next: {type: [string, "null"], description: "The cursor of the next page, or null after the last."}

    Receipt:
      type: object
      required: [id, state]
      properties:
        id: {$ref: "#/components/schemas/JobID"}
        state: {$ref: "#/components/schemas/JobState"}

    Job:
      type: object
      required:
        [id, state, reason, note, method, url, target, key, lane, group, credential, options, body_size, attempts,
         created_at, next_attempt_at, ended_at, response, history]
      properties:
        id: {$ref: "#/components/schemas/JobID"}
        state: {$ref: "#/components/schemas/JobState"}
        reason: {oneOf: [{$ref: "#/components/schemas/Reason"}, {type: "null"}]}
        note: {$ref: "#/components/schemas/TextOrNull", description: "What it waits for, or why it ended as it did."}
        offline: {const: true, description: "Present while it waits or runs and its server is out of reach, unless `login_needed` is."}
        login_needed: {const: true, description: Present while it waits or runs and its credential needs a login.}
        method: {type: string}
        url: {type: string, description: "Where it goes now; `target` if its upstream is no longer configured."}
        target: {type: string, description: As it was submitted.}
        key: {type: string}
        lane: {$ref: "#/components/schemas/TextOrNull"}
        group: {$ref: "#/components/schemas/TextOrNull"}
        credential: {$ref: "#/components/schemas/TextOrNull"}
        options:
          description: The other options that are set, as the text of their headers.
          type: object
          propertyNames:
            enum:
              [strict, replace, after, delay, at, expire, priority, max_attempts, retry_on, success_on, at_most_once,
               public_only, needs, substitute, literal, if_match_after, record, upload, download, sha256, metered,
               label, user_info]
          additionalProperties: {type: string}
        headers: {$ref: "#/components/schemas/Headers"}
        body_size: {$ref: "#/components/schemas/Count"}
        progress: {$ref: "#/components/schemas/Progress"}
        batch:
          type: object
          description: The batch that it is in, or in which it ended.
          required: [key, leader, jobs]
          properties:
            key: {$ref: "#/components/schemas/TextOrNull", description: "Its Idempotency-Key, once every job has joined."}
            leader: {$ref: "#/components/schemas/JobID", description: The job that stores the whole response.}
            jobs: {$ref: "#/components/schemas/Count"}
        attempts: {$ref: "#/components/schemas/Count", description: Those that the server may have seen.}
        created_at: {$ref: "#/components/schemas/Time"}
        next_attempt_at: {$ref: "#/components/schemas/TimeOrNull", description: Null unless it waits only for a time.}
        ended_at: {$ref: "#/components/schemas/TimeOrNull"}
        response:
          description: The last response.
          type: [object, "null"]
          required: [status, size, truncated]
          properties:
            status: {$ref: "#/components/schemas/HTTPStatus"}
            headers: {$ref: "#/components/schemas/Headers"}
            size: {$ref: "#/components/schemas/Count"}
            truncated: {type: boolean, description: "Whether the body was cut, at 16 MiB or for arriving too slowly."}
        history:
          description: The first attempt and the latest 19, oldest first.
          type: array
          maxItems: 20
          items:
            type: object
            required: [at, status, error]
            properties:
              at: {$ref: "#/components/schemas/Time"}
              status: {oneOf: [{$ref: "#/components/schemas/HTTPStatus"}, {type: "null"}]}
              error: {$ref: "#/components/schemas/TextOrNull"}

    JobPage:
      type: object
      required: [jobs, next]
      properties:
        jobs: {type: array, maxItems: 1000, items: {$ref: "#/components/schemas/Job"}}
        next: {$ref: "#/components/schemas/Next"}

    Edit:
      type: object
      additionalProperties: false
      properties:
        url: {type: string, description: "A target; or an origin or an upstream's name alone, which keeps the path."}
        headers:
          description: A name and a value replace the headers of that name. A name alone removes them.
          type: array
          items: {type: array, minItems: 1, maxItems: 2, items: {type: string}}
        credential: {$ref: "#/components/schemas/Name"}
        new_key:
          description: Give each job a fresh idempotency key, so that the server takes it for a new request.
          type: boolean
          default: false

    ChangeCount:
      type: object
      required: [changed]
      properties:
        changed: {$ref: "#/components/schemas/Count"}

    JobLine:
      description: |
        A job in an export or an import. Its options mean what the headers of `/v1/send` do. It has at most one of
        `body`, `body_base64` and `json`.
      type: object
      required: [url]
      additionalProperties: false
      properties:
        url: {$ref: "#/components/schemas/Target"}
        method: {type: string, description: "By default POST with a body, and otherwise GET."}
        headers:
          description: Pairs of name and value, or an object.
          oneOf:
            - type: array
              items:
                type: array
                minItems: 2
                maxItems: 2
                prefixItems: [{type: string}, {$ref: "#/components/schemas/HeaderValue"}]
            - {type: object, additionalProperties: {$ref: "#/components/schemas/HeaderValue"}}
        body: {type: string}
        body_base64: {type: string, contentEncoding: base64}
        json: {description: "Any value. It is sent compactly with sorted keys, by default as `application/json`."}
        id: {type: string, description: What later lines call this one. The job gets a new id.}
        after: {type: string, description: "The `id` of an earlier line, or of a job in the queue."}
        key: {$ref: "#/components/schemas/Name"}
        lane: {$ref: "#/components/schemas/Name"}
        strict: {type: boolean}
        group: {$ref: "#/components/schemas/Name"}
        replace: {$ref: "#/components/schemas/Name"}
        delay: {$ref: "#/components/schemas/Duration"}
        at: {$ref: "#/components/schemas/Time"}
        expire: {$ref: "#/components/schemas/Duration"}
        priority: {$ref: "#/components/schemas/Priority"}
        max_attempts: {$ref: "#/components/schemas/MaxAttempts"}
        retry_on: {$ref: "#/components/schemas/Statuses"}
        success_on: {$ref: "#/components/schemas/Statuses"}
        at_most_once: {type: boolean}
        credential: {$ref: "#/components/schemas/Name"}
        metered: {$ref: "#/components/schemas/Metered"}
        public_only: {type: boolean}
        needs: {type: string, description: "Like `after`, for several jobs, with commas between them."}
        substitute: {type: string, description: "As in `Netqueue-Substitute`. Each job is named as in `after`."}
        literal: {type: boolean}
        if_match_after: {type: string, description: A job that is named as in `after`.}
        record: {type: string, description: What a gateway knows of a write to a collection.}
        upload: {$ref: "#/components/schemas/UploadProtocol"}
        download: {type: boolean}
        sha256: {$ref: "#/components/schemas/SHA256"}
        label: {type: string, minLength: 1}
        user_info: {type: string, minLength: 1}
        format: {type: integer, const: 1, description: An export writes this and the fields below.}
        state: {$ref: "#/components/schemas/JobState"}
        reason: {$ref: "#/components/schemas/Reason"}
        note: {type: string}
        attempts: {type: integer, minimum: 0, maximum: 1000000000}
        forgiven_attempts:
          {type: integer, minimum: 0, maximum: 1000000000, description: Those that no longer count against the limit.}
        last_status: {$ref: "#/components/schemas/HTTPStatus", description: That of the last attempt.}
        last_attempt_at: {$ref: "#/components/schemas/Time"}
        superseded: {type: boolean, description: A newer job has its replace tag.}
        batch:
          description: >-
            The batch that the server may have stored it from, which is formed again. Otherwise true if its attempts
            were those of batches, and false if it must go alone, as it was given.
          oneOf:
            - type: boolean
            - type: object
              required: [key, jobs, position, format, gzip]
              properties:
                key: {type: string}
                jobs: {type: integer, minimum: 1, maximum: 100000}
                position: {type: integer, minimum: 0}
                format: {type: string, enum: [lines, json, bytes]}
                wrap: {type: string}
                to: {type: string}
                gzip: {type: boolean}
        created_at: {$ref: "#/components/schemas/Time"}
        exported_at: {$ref: "#/components/schemas/Time", description: The time since counts against delay and expiry.}

    HeaderValue:
      description: Text, or the bytes of a value that is not UTF-8.
      oneOf:
        - type: string
        - {type: object, required: [base64], properties: {base64: {type: string, contentEncoding: base64}}}

    ImportCount:
      type: object
      required: [imported, skipped]
      properties:
        imported: {$ref: "#/components/schemas/Count"}
        skipped: {$ref: "#/components/schemas/Count", description: Jobs whose keys were known.}

    Status:
      type: object
      required:
        [version, now, started_at, jobs, totals, paused, destinations, destination_count, destination_limit, problems,
         storage, cache]
      properties:
        version: {type: string}
        now: {$ref: "#/components/schemas/Time"}
        started_at: {$ref: "#/components/schemas/Time"}
        jobs:
          description: The stored jobs, by state.
          type: object
          required: [waiting, running, held, delivered, failed, cancelled]
          propertyNames: {$ref: "#/components/schemas/JobState"}
          additionalProperties: {$ref: "#/components/schemas/Count"}
        totals:
          description: Since the daemon started.
          type: object
          required: [accepted, attempts, delivered, failed]
          properties:
            accepted: {$ref: "#/components/schemas/Count"}
            attempts: {$ref: "#/components/schemas/Count"}
            delivered: {$ref: "#/components/schemas/Count"}
            failed: {$ref: "#/components/schemas/Count"}
            refused: {$ref: "#/components/schemas/Count", description: Jobs refused for want of room.}
            dropped: {$ref: "#/components/schemas/Count", description: Jobs cancelled to make room at `max_backlog`.}
        paused: {type: boolean, description: Whether all destinations are.}
        destinations:
          description: Those with unfinished jobs or a pause, worst first, up to `destination_limit`.
          type: array
          items: {$ref: "#/components/schemas/Destination"}
        destination_count: {$ref: "#/components/schemas/Count"}
        destination_limit: {$ref: "#/components/schemas/Count"}
        problems: {type: array, items: {$ref: "#/components/schemas/Trouble"}}
        storage:
          type: object
          required: [backend, transient, size, max_size, disk_free, disk_size]
          properties:
            backend: {type: string, examples: [sqlite, file, transient, postgres]}
            transient: {type: boolean, description: Whether everything is lost when the daemon stops.}
            size: {$ref: "#/components/schemas/Count", description: Bytes of unfinished and failed jobs.}
            max_size: {$ref: "#/components/schemas/Count"}
            delivered_size: {$ref: "#/components/schemas/Count", description: Bytes that delivered jobs take.}
            keep_delivered_size: {type: [integer, "null"], format: int64}
            disk_free: {type: [integer, "null"], format: int64}
            disk_size: {type: [integer, "null"], format: int64}
        cache:
          type: object
          required: [entries, size, max_size]
          properties:
            entries: {$ref: "#/components/schemas/Count"}
            size: {$ref: "#/components/schemas/Count"}
            max_size: {$ref: "#/components/schemas/Count"}
            prefetch:
              description: The copies that each upstream with `prefetch` keeps ready, one for each path and identity.
              type: array
              items:
                type: object
                required: [upstream, copies, missing, oldest_at]
                properties:
                  upstream: {type: string}
                  copies: {$ref: "#/components/schemas/Count"}
                  missing: {$ref: "#/components/schemas/Count"}
                  oldest_at: {$ref: "#/components/schemas/TimeOrNull"}
        link: {$ref: "#/components/schemas/Link"}
        daemons:
          description: Those that share the queue. Only the postgres backend has this.
          type: array
          items:
            type: object
            required: [host, process, version, started_at, running, is_self]
            properties:
              host: {type: string}
              process: {type: integer}
              version: {type: string}
              started_at: {$ref: "#/components/schemas/Time"}
              running: {$ref: "#/components/schemas/Count", description: How many jobs it holds.}
              is_self: {type: boolean}

    Destination:
      type: object
      required:
        [origin, group, state, since, waiting, running, held, bytes, oldest_at, next_try_at, rate, drain_seconds, error]
      properties:
        origin: {type: string}
        group: {$ref: "#/components/schemas/TextOrNull"}
        state: {type: string, enum: [untrusted, portal, offline, failing, throttled, paused, online]}
        since: {$ref: "#/components/schemas/TimeOrNull"}
        waiting: {$ref: "#/components/schemas/Count"}
        running: {$ref: "#/components/schemas/Count"}
        held: {$ref: "#/components/schemas/Count"}
        waiting_for_link: {$ref: "#/components/schemas/Count", description: The waiting jobs that the link holds back.}
        bytes: {$ref: "#/components/schemas/Count", description: The size of its unfinished jobs.}
        oldest_at: {$ref: "#/components/schemas/TimeOrNull", description: When the oldest of them was accepted.}
        next_try_at: {$ref: "#/components/schemas/TimeOrNull"}
        rate: {type: number, minimum: 0, description: "Deliveries a second, lately."}
        filling: {$ref: "#/components/schemas/Count", description: Waiting jobs that wait for their batch to fill.}
        batched: {$ref: "#/components/schemas/Count", description: Waiting jobs in a batch that another job leads.}
        drain_seconds: {type: [number, "null"], description: How long the backlog would take at that rate.}
        error: {$ref: "#/components/schemas/TextOrNull", description: "What was last seen, if it is not online."}

    Link:
      type: object
      required:
        [metered, mode, reason, used, sent, received, period_seconds, budget, over_budget, budget_returns_at, bandwidth]
      properties:
        metered: {type: boolean}
        mode: {$ref: "#/components/schemas/LinkMode"}
        reason: {type: string, description: "Why it is metered or not, in words."}
        used: {$ref: "#/components/schemas/Count", description: "Bytes while metered, within the period."}
        sent: {$ref: "#/components/schemas/Count"}
        received: {$ref: "#/components/schemas/Count"}
        period_seconds: {type: number, minimum: 0}
        budget: {type: [integer, "null"], format: int64}
        over_budget: {type: boolean, description: Whether it is metered and its budget is used up.}
        budget_returns_at: {$ref: "#/components/schemas/TimeOrNull", description: When a used budget has room again.}
        bandwidth: {type: [integer, "null"], format: int64, description: Bytes a second.}

    Trouble:
      description: Something that is wrong, and its cure.
      type: object
      required: [kind, cause, cure, command, since]
      properties:
        kind:
          description: |
            A destination's state, or `retrying`, `silent`, `slow`, `login_needed`, `unknown_upstream`,
            `blocked_lane`, `failed`, `low_disk`, `full`, `dropped`, `metered`, `budget`, `storage` or `loss`.
            Later releases may add more.
          type: string
        cause: {type: string}
        cure: {type: string, description: It ends with `command` if there is one.}
        command: {$ref: "#/components/schemas/TextOrNull", description: A shell command to paste.}
        since: {$ref: "#/components/schemas/TimeOrNull"}
        destination: {type: string}
        lane: {type: string}
        credential: {type: string}
        jobs: {$ref: "#/components/schemas/Count", description: How many it affects.}

    Event:
      description: It names an origin, never a path or a query. After `gap`, a slow reader has missed some.
      type: object
      required: [type, at]
      properties:
        type: {type: string, enum: [job, progress, destination, storage, gap]}
        at: {$ref: "#/components/schemas/Time"}
        id: {$ref: "#/components/schemas/JobID"}
        state:
          description: A job's state or `removed`; or a destination's state, `resumed`, `login_needed` or `login_retried`.
          type: string
        reason: {$ref: "#/components/schemas/Reason"}
        origin: {type: string, description: A pause of all destinations has none.}
        group: {type: string}
        lane: {type: string}
        attempts: {$ref: "#/components/schemas/Count"}
        status: {$ref: "#/components/schemas/HTTPStatus"}
        error: {type: string}
        progress: {$ref: "#/components/schemas/Progress"}

    DoctorReport:
      type: object
      required: [checks]
      properties:
        checks:
          type: array
          items:
            type: object
            required: [name, ok, detail, cure, command]
            properties:
              name: {type: string, examples: [socket, store, upstream shop]}
              ok: {type: boolean}
              warning: {type: boolean, description: Only on a check that passed and has a cure all the same.}
              detail: {type: string}
              cure: {$ref: "#/components/schemas/TextOrNull", description: It ends with `command` if there is one.}
              command: {$ref: "#/components/schemas/TextOrNull", description: A shell command to paste.}

    CachePage:
      type: object
      required: [entries, next]
      properties:
        entries:
          type: array
          maxItems: 1000
          items:
            type: object
            required: [url, identity, status, size, stored_at, fresh, usable_offline]
            properties:
              url: {type: string, description: With its query values masked.}
              identity: {$ref: "#/components/schemas/TextOrNull", description: Whose copy it is.}
              status: {$ref: "#/components/schemas/HTTPStatus"}
              size: {$ref: "#/components/schemas/Count"}
              stored_at: {$ref: "#/components/schemas/Time"}
              fresh: {type: boolean}
              usable_offline: {type: boolean}
        next: {$ref: "#/components/schemas/Next"}

    NewCredential:
      type: object
      additionalProperties: false
      required: [kind, origins, secret]
      properties:
        kind: {type: string, enum: [bearer, basic, header, cookies, oauth2, webhook_secret, aws_sigv4]}
        origins: {type: array, minItems: 1, items: {type: string}, description: Where it may be sent.}
        header: {type: string, description: "The header's name, for the kind `header` and no other."}
        secret:
          description: |
            By kind: the token; `USER:PASSWORD`; the header's value; a Netscape cookies.txt or nothing; the text of a
            JSON object with `token_url` and the grant; `whsec_` and base64, one secret a line; the text of a JSON object
            with `access_key_id`, `secret_access_key`, `region`, `service` and optionally `session_token`.
          type: string

    Credential:
      type: object
      required: [name, kind, origins, updated_at, problem]
      properties:
        name: {type: string}
        kind:
          description: "`learned` is a gateway caller's newest login. A damaged credential is `unknown`."
          type: string
          enum: [bearer, basic, header, cookies, oauth2, webhook_secret, aws_sigv4, learned, unknown]
        origins: {type: array, items: {type: string}}
        updated_at: {$ref: "#/components/schemas/TimeOrNull"}
        problem: {$ref: "#/components/schemas/TextOrNull", description: Why it cannot be used.}

    CredentialList:
      type: object
      required: [credentials]
      properties:
        credentials: {type: array, items: {$ref: "#/components/schemas/Credential"}}

    CookieList:
      type: object
      required: [cookies]
      properties:
        cookies:
          type: array
          items:
            type: object
            required: [name, domain, path, expires_at]
            properties:
              name: {type: string}
              domain: {type: string}
              path: {type: string}
              expires_at: {$ref: "#/components/schemas/TimeOrNull", description: Null for a session cookie.}
