import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// Makes one attempt at one job: builds its request, sends it through the executor, and stores the response.
struct Courier: Sendable {
    /// How an attempt went.
    struct Result: Sendable {
        var outcome: Outcome
        var response: (summary: QueuedJob.Response, payload: Payload)?
        var policy = RetryPolicy()
        /// Whether it was stopped by something that every job for its destination would meet too.
        var isDestinationAtFault = false
    }

    private struct Unsendable: Error {
        var reason: EndReason
        var note: String
    }

    let journal: Journal
    let pipeline: JobQueue.Pipeline

    private var spool: any Spool { journal.traits.spool }

    func attempt(_ job: QueuedJob, payload: Payload?, settings: QueueSettings) async -> Result {
        guard !job.isDamaged else { return Result(outcome: .unsendable(.damaged, "its record is damaged")) }
        guard job.intent == nil, let route = try? settings.route(to: job.target, publicOnly: job.options.publicOnly)
        else { return Result(outcome: .skipped) }

        let policy = route.delivery.retry.applying(job.options)
        let redirects = RedirectPolicy.delivering(
            otherOrigins: route.delivery.redirectOrigins, stoppingAt: policy.successOn + policy.retryOn)
        let executor = pipeline(job.scope.identity, redirects)
        var hasStarted = false
        do {
            var request = try await request(for: job, payload: payload, along: route)
            if job.options.atMostOnce {
                guard try await prepareOnlyAttempt(at: job, &request, through: executor) else {
                    return Result(outcome: .skipped)
                }
            }
            try Task.checkCancellation()
            hasStarted = true
            return try await result(of: try await executor.send(request), to: request.url, policy: policy)
        } catch let error as Unsendable {
            return Result(outcome: .unsendable(error.reason, error.note))
        } catch var error as RequestError {
            if !hasStarted { error.mayHaveBeenSent = false }
            let isAtDestination = error.request?.url.origin == route.url.origin && error.kind != .local
            return Result(outcome: Outcome(error), policy: policy, isDestinationAtFault: isAtDestination)
        } catch {
            if hasStarted { return Result(outcome: Outcome(error), policy: policy) }
            return Result(outcome: error is CancellationError ? .skipped : .unreachable(.offline, "\(error)"))
        }
    }

    private func request(for job: QueuedJob, payload: Payload?, along route: Route) async throws -> RawRequest {
        if let expiresAt = job.expiresAt, expiresAt <= journal.traits.clock.now {
            throw Unsendable(reason: .expired, note: job.expiryNote)
        }
        var request = RawRequest(job.method, route.url)
        do {
            let payload = try payload.orThrow(RecordError.damaged)
            request.headers = try payload.headers()
            request.body = try await spool.load(job.body, from: payload)
        } catch  where error as? RecordError == .damaged || error is QueueError {
            throw Unsendable(reason: .damaged, note: "its stored request no longer matches its checksum")
        }
        request.headers.append(Header(.idempotencyKey, job.key))
        request.identity = job.scope.identity
        request.cachePolicy = .bypass
        request.transfer = route.delivery.transfer
        if job.options.publicOnly { request.transfer.publicOnly = true }
        if job.options.after != nil {
            do {
                try await journal.fillPlaceholders(in: &request, of: job)
            } catch let error as InputError {
                throw Unsendable(reason: .dependency, note: error.description)
            }
        }
        return request
    }

    /// An at-most-once job is marked on disk before it is sent. Connecting first keeps an outage from costing writes,
    /// and a crash during one from making the job uncertain.
    private func prepareOnlyAttempt(at job: QueuedJob, _ request: inout RawRequest, through executor: any Transport)
        async throws -> Bool
    {
        request.transfer.usesFreshConnection = true
        var probe = request
        (probe.method, probe.body, probe.transfer.connectsOnly) = (.head, .empty, true)
        _ = try await executor.send(probe)
        return try await journal.write { try $0.markSending(job.id) }
    }

    private func result(of response: RawResponse, to url: RawURL, policy: RetryPolicy) async throws -> Result {
        let status = response.status
        var outcome = Outcome.answered(
            status: status,
            retryAfter: RetryPolicy.retryAfter(in: response.headers, now: journal.traits.clock.source.now))
        if !policy.successOn.contains(status), !policy.retryOn.contains(status) {
            if response.needsLogin { return Result(outcome: .loginNeeded("the server answered \(status)")) }
            if status == 511 { return Result(outcome: .intercepted("a captive portal answered 511")) }
            if response.suggestsPortal(at: url),
                let other = response.redirectLocation(from: response.redirectedTo ?? url)
            {
                outcome = .intercepted("redirected (\(status)) to \(other.origin)", redirect: status)
            }
        }
        var (body, inline, isTruncated) = (StoredBody.empty, Data(), true)
        do {
            (body, inline, isTruncated) = try await spool.store(response.body, limit: Limits.storedResponse)
        } catch  where error is SystemError || error is StoreUnavailable {
            // The server has answered. Losing its body to a full disk is better than sending the job again.
        } catch let error as RequestError where error.kind == .decoding {
            // The same goes for a body that claims a content coding which it does not have.
        } catch var error as RequestError {
            error.mayHaveBeenSent = true
            throw error
        }
        let summary = QueuedJob.Response(status: status, body: body, isTruncated: isTruncated)
        return Result(
            outcome: outcome, response: (summary, Payload(headers: response.headers, inlineBody: inline)),
            policy: policy)
    }
}
